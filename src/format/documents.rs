//! What passes from a source to a sink: documents as raw BSON.

use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::error::Result;
use crate::runtime::task::joined;

/// Large enough to hide a round trip, small enough to stay in the processor's cache.
pub const FULL_BYTES: usize = 1024 * 1024;
pub const FULL_RECORDS: usize = 5000;

/// Where a record came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    /// Counts every record of the run from 0, rejected ones too.
    pub number: u64,
    pub line: u64,
}

#[derive(Default)]
pub struct Documents {
    bytes: Vec<u8>,
    /// Where each document ends in `bytes`.
    ends: Vec<usize>,
    origins: Vec<Origin>,
}

impl Documents {
    pub fn push(&mut self, document: &[u8], origin: Origin) {
        self.push_with(origin, |out| out.extend_from_slice(document));
    }

    /// Adds the document that `append` writes.
    pub fn push_with(&mut self, origin: Origin, append: impl FnOnce(&mut Vec<u8>)) {
        append(&mut self.bytes);
        self.ends.push(self.bytes.len());
        self.origins.push(origin);
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= FULL_BYTES || self.len() >= FULL_RECORDS
    }

    pub fn document(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.bytes[start..self.ends[index]]
    }

    pub fn origin(&self, index: usize) -> Origin {
        self.origins[index]
    }

    pub fn documents(&self) -> Vec<&[u8]> {
        (0..self.len()).map(|index| self.document(index)).collect()
    }
}

/// Takes fetched documents.
pub trait Accept: Send + 'static {
    fn accept(&mut self, document: &[u8]) -> Result<()>;
}

/// A thread that feeds items to some state, behind a short queue.
pub struct Consumer<T, S> {
    pub queue: mpsc::Sender<T>,
    thread: JoinHandle<Result<S>>,
}

impl<T: Send + 'static, S: Send + 'static> Consumer<T, S> {
    /// A reply is at most 16 MiB. Producers reserve a place before they fetch, so this many
    /// replies and the one being consumed are all that is ever held.
    const PLACES: usize = 2;

    pub fn start(state: S, consume: impl FnMut(&mut S, T) -> Result<()> + Send + 'static) -> Self {
        Self::with_places(Self::PLACES, state, consume)
    }

    pub fn with_places(
        places: usize,
        mut state: S,
        mut consume: impl FnMut(&mut S, T) -> Result<()> + Send + 'static,
    ) -> Self {
        let (queue, mut items) = mpsc::channel(places);
        let thread = tokio::task::spawn_blocking(move || {
            while let Some(item) = items.blocking_recv() {
                consume(&mut state, item)?;
            }
            Ok(state)
        });
        Self { queue, thread }
    }

    /// Waits until the queue is empty and gives the state back.
    pub async fn finish(self) -> Result<S> {
        drop(self.queue);
        joined(self.thread).await
    }
}
