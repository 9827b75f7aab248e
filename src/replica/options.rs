//! What a run of `sync` is to do.

use std::path::PathBuf;
use std::time::Duration;

use super::mapping::Mapping;
use crate::connect::Endpoint;
use crate::error::{Error, Result};
use crate::mongo::Namespace;
use crate::mongo::changes::ClusterTime;
use crate::mongo::classify::code;
use crate::pipeline::Summary;
use crate::runtime::retry::RetryPolicy;
use crate::runtime::trace;
use crate::stage::Shaping;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Task {
    Follow,
    /// Catch up to the present, and stop.
    Once,
    Verify,
    /// `Once` and `Verify`, with no write at the source meanwhile.
    Cutover,
}

/// What becomes of a target whose source is dropped or renamed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnDrop {
    Stop,
    Follow,
    Keep,
}

/// What to do with targets that the checkpoint says are loaded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Resume,
    /// Make them equal to their sources afresh.
    Reload,
    /// Where they must be compared afresh, overwrite, and delete nothing.
    Merge,
}

/// The errors that a user may have counted and skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ignorable {
    NoOpException,
    DuplicateKey,
    TableNotFound,
}

pub enum CheckpointPlace {
    Default,
    File(PathBuf),
    Collection(Namespace),
}

pub struct SyncOptions {
    pub source: Endpoint,
    pub target: Endpoint,
    pub mapping: Mapping,
    pub filter: Option<Vec<u8>>,
    /// Its settings include the filter as it was written.
    pub shaping: Shaping,
    pub task: Task,
    pub start: Start,
    pub on_drop: OnDrop,
    pub creates: bool,
    pub changes_only: bool,
    /// Where the changes begin without a load. The inner `None` is now.
    pub changes_from: Option<Option<ClusterTime>>,
    pub idle_limit: Option<Duration>,
    /// How far the target may be behind while it is verified.
    pub max_lag: Option<Duration>,
    pub batch_events: u32,
    pub checkpoint: CheckpointPlace,
    pub retry: RetryPolicy,
    pub overload_retry: RetryPolicy,
    pub ignored: Vec<Ignorable>,
    pub upserts: bool,
    pub is_ordered: bool,
    pub threads: usize,
    pub metrics: Option<String>,
}

impl Ignorable {
    pub fn name(self) -> &'static str {
        match self {
            Self::NoOpException => "NO_OP_EXCEPTION",
            Self::DuplicateKey => "DUPLICATE_KEY",
            Self::TableNotFound => "TABLE_NOT_FOUND",
        }
    }

    pub(super) fn explain(self, error: Error) -> Error {
        let name = self.name();
        let remedy = match self {
            Self::TableNotFound => "-CREATE makes it",
            _ if error.has_code(code::DUPLICATE_KEY) => {
                "Two documents share a key. If it is that of a unique index which the source lacks, drop the index"
            }
            _ if error.cause::<OnTwoShards>().is_some() => {
                "Give one of them another _id at the source"
            }
            _ => {
                "Where the target has strayed from the source, -UPSERT overwrites it, and -RELOAD makes it equal"
            }
        };
        error.at(name).then(format_args!("{remedy}; -IGNORE {name} counts these and goes on"))
    }
}

/// A sharded source keeps an `_id` unique only within each shard.
#[derive(Debug, thiserror::Error)]
#[error("two shards have a document with this _id")]
pub(super) struct OnTwoShards;

impl SyncOptions {
    pub fn ends_when_caught_up(&self) -> bool {
        self.task != Task::Follow
    }

    /// Following a drop means following the collection's return as well.
    pub(super) fn may_create(&self) -> bool {
        self.creates || self.on_drop == OnDrop::Follow
    }

    /// Counts the error if the user ignores its sort, and otherwise fails with it.
    pub(super) fn ignore(
        &self,
        sort: Ignorable,
        error: Error,
        summary: &mut Summary,
    ) -> Result<()> {
        if !self.ignored.contains(&sort) {
            return Err(sort.explain(error));
        }
        trace::info(format_args!("ignored: {error}"));
        *summary.ignored.entry(sort.name()).or_default() += 1;
        Ok(())
    }
}
