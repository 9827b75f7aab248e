//! mongopipe moves data in and out of MongoDB. `docs/architecture.md` is the map of this crate.

mod checkpoint;
pub mod cli;
mod command;
pub mod connect;
pub mod error;
mod folder;
pub mod format;
mod handler;
mod monetdb;
mod mongo;
mod pipeline;
mod replica;
pub mod runtime;
mod sink;
mod source;
mod stage;
mod storage;

use std::ffi::OsString;

use error::{IoContext, Result};
use runtime::signal;

/// Runs one command line, given without the program's name.
pub fn run(arguments: impl Iterator<Item = OsString>) -> Result<()> {
    let job = cli::parse(arguments)?;
    runtime::platform::tune_allocator(job.largest_reused_buffer());
    // One thread does the network and starts quickly; decoding and encoding get threads of their own.
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().cannot("start")?;
    let outcome = runtime.block_on(async {
        signal::listen()?;
        let outcome = tokio::select! {
            outcome = job.run() => outcome,
            error = signal::cancelled() => Err(error),
        };
        if outcome.is_err() {
            mongo::server::close_all().await;
        }
        outcome
    });
    // Dropping it would wait for threads that are blocked on standard input.
    std::mem::forget(runtime);
    outcome
}
