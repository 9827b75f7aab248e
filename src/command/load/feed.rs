//! The two things that `load` does with what it reads.

use std::sync::mpsc;

use super::Load;
use super::send::Message;
use super::source::{Item, Rows};
use crate::error::{Error, Result};
use crate::format::spool::Spool;
use crate::monetdb::rows::{Encoder, Misfit};
use crate::monetdb::schema::Proposal;
use crate::rejects::{Body, Reject};
use crate::runtime::progress::Progress;

/// Sets the data aside while its table is worked out.
pub struct Surveying {
    pub proposal: Proposal,
    pub spool: Spool,
    pub others: Vec<Message>,
}

impl Rows for Surveying {
    fn take(&mut self, item: Item) -> Result<()> {
        match item {
            Item::Document(document, origin) => {
                self.proposal.observe(document).and_then(|()| self.spool.push(document, origin))
            }
            Item::Other(message) => {
                self.others.push(message);
                Ok(())
            }
        }
    }
}

/// Encodes rows, and queues them for the sender.
pub struct Feeding {
    pub encoder: Encoder,
    pub buffer_rows: usize,
    pub queue: mpsc::SyncSender<Message>,
    pub read: u64,
    pub progress: Progress,
}

impl Feeding {
    fn send(&self, message: Message) -> Result<()> {
        self.queue.send(message).map_err(|_| Error::interrupted())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.progress.set(0, crate::error::plural(self.read, "row"));
        self.encoder.take().try_for_each(|chunk| self.send(Message::Chunk(chunk)))
    }
}

impl Rows for Feeding {
    fn take(&mut self, item: Item) -> Result<()> {
        let (document, origin) = match item {
            Item::Document(document, origin) => (document, origin),
            Item::Other(message) => {
                self.read += u64::from(matches!(message, Message::Reject(_)));
                return self.send(message);
            }
        };
        self.read += 1;
        match self.encoder.add(document, origin) {
            Ok(()) if self.encoder.is_full(self.buffer_rows) => self.flush(),
            Ok(()) => Ok(()),
            Err(Misfit::Table(error)) => Err(error),
            Err(Misfit::Row(reason)) => self.send(Message::Reject(Reject {
                file: "".into(),
                origin,
                cause: Error::input(reason),
                body: Body::Document(document.to_vec()),
            })),
        }
    }
}

/// A misspelt path loads only nulls. An optional field may do the same, which is no reason to stop unless rows are lost for it.
pub fn check_map_is_used(load: &Load, rows: &Feeding) -> Result<()> {
    let unused = rows.encoder.unused_paths();
    if unused.is_empty() || rows.read == 0 {
        return Ok(());
    }
    let error = Error::input(format!(
        "no record has {}, which -MAP names; paths keep their letter case",
        unused.join(" or ")
    ));
    if load.truncates || unused.len() == load.map.len() {
        return Err(error);
    }
    crate::runtime::trace::error(error);
    Ok(())
}

pub fn replay(mut surveyed: Surveying, rows: &mut impl Rows) -> Result<()> {
    surveyed.others.into_iter().try_for_each(|message| rows.take(Item::Other(message)))?;
    surveyed.spool.batches()?.try_for_each(|batch| {
        let batch = batch?;
        (0..batch.len()).try_for_each(|index| {
            rows.take(Item::Document(batch.document(index), batch.origin(index)))
        })
    })
}
