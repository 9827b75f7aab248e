//! What every part needs from the process: messages, signals, retries, threads and the clock.

pub mod clock;
pub mod metrics;
pub mod platform;
pub mod progress;
pub mod retry;
pub mod signal;
pub mod task;
pub mod throttle;
pub mod trace;
