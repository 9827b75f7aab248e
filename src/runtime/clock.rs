//! The time that `now` and `new Date()` stand for in a command line.
//!
//! A checkpoint is bound to its query, so a resumed run must read `now` as the first run did.

use std::sync::OnceLock;

static PINNED: OnceLock<i64> = OnceLock::new();

/// In milliseconds since 1970.
pub fn now() -> i64 {
    pinned().unwrap_or_else(|| jiff::Timestamp::now().as_millisecond())
}

/// Stops the clock for the rest of the run, unless it has been stopped already.
pub fn pin(millis: i64) {
    PINNED.get_or_init(|| millis);
}

pub fn pinned() -> Option<i64> {
    PINNED.get().copied()
}
