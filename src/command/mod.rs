//! The verbs. Each takes checked options, picks a source and a sink, and joins them.

pub mod adapter;
pub mod database_command;
pub mod export;
pub mod import;
pub mod ingest;
pub mod load;
pub mod sync;
pub mod watch;

use std::io::Write;

use crate::error::{Error, IoContext, Result};
use crate::format::print::WRITING;

/// A command line, understood.
pub enum Job {
    /// Help, the version or completions.
    Show(Vec<u8>),
    /// `get`, `put` or `rule`.
    Adapter(Vec<adapter::Rule<adapter::Call>>),
    Command(Box<database_command::DatabaseCommand>),
    Export(Box<export::Export>),
    /// An export to standard output, with the mistake in its command line.
    RefusedExport(Error),
    Import(Box<import::Import>),
    Watch(Box<watch::Watch>),
    Sync(Box<crate::replica::options::SyncOptions>),
    SyncStatus(Box<crate::replica::status::StatusOptions>),
    Ingest(Box<ingest::Ingest>),
    Discover(Box<ingest::Discover>),
    Load(Box<load::Load>),
}

impl Job {
    /// Reusing the buffers of full replies takes a quarter off the time to read large documents.
    /// Other work holds several copies of each document, and has no room to keep such buffers too.
    pub fn largest_reused_buffer(&self) -> i32 {
        let only_queries = match self {
            Self::Adapter(rules) => rules.iter().all(adapter::is_plain_query),
            job => matches!(job, Self::Export(_)),
        };
        if only_queries { 32 << 20 } else { 3 << 20 }
    }

    /// Each verb's future is boxed, so that a short run does not page in room for the largest.
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Show(text) => std::io::stdout().write_all(&text).cannot(WRITING),
            Self::Adapter(rules) => Box::pin(adapter::run(rules)).await,
            Self::Command(command) => Box::pin(database_command::run(*command)).await,
            Self::Export(export) => Box::pin(export::run(*export)).await,
            Self::RefusedExport(error) => export::refuse(error),
            Self::Import(import) => Box::pin(import::run(*import)).await,
            Self::Watch(watch) => Box::pin(watch::run(*watch)).await,
            Self::Sync(sync) => Box::pin(sync::run(*sync)).await,
            Self::SyncStatus(options) => Box::pin(crate::replica::status::print(*options)).await,
            Self::Ingest(ingest) => Box::pin(ingest::run(*ingest)).await,
            Self::Discover(options) => Box::pin(ingest::discover(*options)).await,
            Self::Load(load) => Box::pin(load::run(*load)).await,
        }
    }
}
