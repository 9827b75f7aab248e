//! Everything that is not data: messages on standard error, and events for the trace.

mod file;
mod layer;
pub mod redact;

use std::fmt::{Arguments, Display};
use std::io::Write;

pub use file::Opening;
pub use layer::open;

use crate::error::{Kind, Result};
use crate::runtime::progress;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Error,
    Info,
    Verbose,
}

pub fn info(message: Arguments) {
    tracing::info!("{message}");
}

pub fn verbose(message: Arguments) {
    tracing::debug!("{message}");
}

/// Tells the user something on standard error, and traces it.
pub fn note(message: impl Display) {
    if !progress::is_quiet() {
        show(&message);
    }
    tracing::info!("{message}");
}

/// A note about a probable mistake of the user's, which even a quiet run shows.
pub fn warn(message: impl Display) {
    show(&message);
    tracing::warn!("{message}");
}

/// Tells the user of something that failed.
pub fn error(message: impl Display) {
    show(&message);
    tracing::error!("{message}");
}

fn show(message: &impl Display) {
    let text = format!("mongopipe: {message}\n");
    progress::around(|| drop(std::io::stderr().write_all(text.as_bytes())));
}

/// Reports how the run ended and returns its exit code.
pub fn finish(outcome: &Result<()>) -> i32 {
    let code = outcome.as_ref().map_or_else(|failure| failure.exit_code(), |()| 0);
    match outcome {
        Err(failure) if failure.kind != Kind::ClosedPipe => error(failure.report()),
        _ => {}
    }
    layer::close(code);
    code
}
