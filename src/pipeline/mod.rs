//! The one way in which records move. A [`Source`] yields chunks, workers decode them and apply
//! the [`Stage`]s, a [`Sink`] writes them, and the [`Tracker`] takes its acknowledgements.

mod batch;
mod rejects;
mod run;
mod summary;
#[cfg(test)]
mod tests;
mod tracker;

use std::sync::Arc;

pub use batch::{Batch, Builder, File, reshape};
use futures_util::future::BoxFuture;
pub use rejects::{Reject, Rejects};
pub use run::{Feed, run};
pub use summary::{Count, Summary};
pub use tracker::{Job, OnReject, Saved, Tracker};

use crate::error::Result;
use crate::format::FieldChanges;
use crate::format::documents::Documents;
use crate::mongo::write::Counts;

pub trait Source {
    /// Where a later run would go on.
    type Position: Send + 'static;

    /// Sends its chunks in order. When the run stops, this future is dropped.
    async fn feed(self, feed: Feed<Self::Position>) -> Result<()>;
}

pub type Decode = Box<dyn FnOnce(&mut Builder) -> Result<()> + Send>;

/// A stretch of the input that has yet to be decoded. It may be empty, and only move the position.
pub struct Chunk<P> {
    pub decode: Decode,
    /// The position after its last record.
    pub position: P,
    /// About how much memory it takes, which counts against the run's budget.
    pub bytes: usize,
    /// For the progress bar, if that does not count records.
    pub progress: Option<u64>,
}

impl<P> Chunk<P> {
    /// Documents that a server has sent. `name` is what a reject calls their source.
    pub fn of(name: &Arc<str>, documents: Documents, position: P) -> Self {
        Self::from(File::named(name.clone()), documents, position)
    }

    pub fn from(file: File, documents: Documents, position: P) -> Self {
        let bytes = documents.size();
        let decode = Box::new(move |builder: &mut Builder| {
            builder.enter(file);
            builder.add_all(documents);
            Ok(())
        });
        Self { decode, position, bytes, progress: None }
    }
}

/// Reshapes documents, on any worker and in any order.
pub trait Stage: Send + Sync {
    /// Appends the documents that `document` becomes, end to end. An error rejects it.
    fn apply(&self, document: &[u8], out: &mut Vec<u8>) -> Result<()>;

    /// What takes its place for the records of the file or collection of this name.
    fn for_source(&self, _name: &str) -> Option<Arc<dyn Stage>> {
        None
    }

    /// Whether it may make many documents of one, so that chunks must be small.
    fn multiplies(&self) -> bool {
        false
    }

    /// Adds what it does to the names of fields.
    fn describe(&self, _: &mut FieldChanges) {}

    /// What the user should be told once the input has ended.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }
}

pub type Stages = Vec<Arc<dyn Stage>>;

pub fn changes_of(stages: &[Arc<dyn Stage>]) -> FieldChanges {
    let mut changes = FieldChanges::default();
    stages.iter().for_each(|stage| stage.describe(&mut changes));
    changes
}

/// The part of a sink's work that runs on the workers, before records have their numbers. It may
/// reject documents. If the run then leaves some out, it is called again on the rest.
pub type Encode<E> = Arc<dyn Fn(&mut Batch) -> Result<E> + Send + Sync>;

pub trait Sink {
    type Encoded: Send + 'static;

    fn encoder(&self) -> Encode<Self::Encoded>;

    /// Whether a batch can start while the last `unacknowledged` ones, at least one, are under way.
    fn has_room_for(&mut self, _: &Self::Encoded, _unacknowledged: usize) -> bool {
        false
    }

    /// Takes the batches in the order of the input. None is empty.
    async fn write(&mut self, batch: Batch, encoded: Self::Encoded) -> Result<Write>;

    /// Writes what it has held back, once the whole input has been written.
    async fn flush(&mut self) -> Result<Ack> {
        Ok(Ack::default())
    }

    /// Whether now is a good time for one of the regular saves of the checkpoint.
    fn may_sync(&self) -> bool {
        true
    }

    /// Whether the checkpoint must be saved before this batch is written.
    fn needs_sync_before(&self, _: &Self::Encoded) -> bool {
        false
    }

    /// Makes all that it has acknowledged durable, for a checkpoint. A file returns its length.
    async fn sync(&mut self) -> Result<u64> {
        Ok(0)
    }
}

pub enum Write {
    Done(Ack),
    /// The runner drives it while later batches start.
    Started(BoxFuture<'static, Result<Ack>>),
}

/// A sink's word that each document of a batch is written or rejected.
#[derive(Default)]
pub struct Ack {
    pub counts: Counts,
    pub rejects: Vec<Reject>,
}
