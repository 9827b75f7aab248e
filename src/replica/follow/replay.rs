//! What a batch of events makes of the documents that the target holds.

use crate::error::{Error, Result};
use crate::format::json::describe;
use crate::format::oplog_diff;
use crate::format::raw::Value;
use crate::replica::options::{Ignorable, SyncOptions};
use crate::replica::state::Tracked;
use crate::replica::target::Target;

#[derive(Clone, Copy)]
pub enum What<'a> {
    Insert(&'a [u8]),
    Replace(&'a [u8]),
    /// With the update as the oplog has it, if the server tells that.
    Update(Option<&'a [u8]>),
    Delete,
}

#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub id: Value<'a>,
    pub what: What<'a>,
    /// Its collection is sharded by another key, so an insert and a delete may be one move, in either order.
    pub may_be_a_move: bool,
    /// It is part of a transaction on shards, which a snapshot shows a moment before the stream does.
    pub may_be_applied: bool,
}

/// A source document, after the changes so far.
pub enum Version {
    /// The one that the target's documents were made from.
    Stored,
    Present(Vec<u8>),
    Absent,
    /// Only the source can tell.
    Unknown,
}

pub struct Replay<'a> {
    pub options: &'a SyncOptions,
    pub target: &'a Target,
    pub tracked: &'a Tracked,
}

impl Replay<'_> {
    pub fn start(&self, stored: &[Vec<u8>]) -> Version {
        // A capped target also drops documents by itself, and no event says whether one matches a filter.
        let is_untold =
            self.tracked.is_ahead || self.target.is_capped || self.target.route.filter.is_some();
        match stored {
            _ if is_untold => Version::Unknown,
            [] => Version::Absent,
            _ => Version::Stored,
        }
    }

    /// Fails with the error of a change that the target's documents contradict.
    pub fn apply(
        &self,
        change: &Change,
        stored: &[Vec<u8>],
        version: &mut Version,
    ) -> Result<(), (Ignorable, Error)> {
        let Self { options, target, tracked } = self;
        let contradiction = |sort, cause| {
            Err((
                sort,
                Error::refused(format!(
                    "{} {cause} with _id {}",
                    target.route.target,
                    describe(change.id)
                )),
            ))
        };
        let overwrites = options.upserts || tracked.overwrites;
        *version = match (change.what, &*version) {
            (_, Version::Unknown) => return Ok(()),
            // A move is a transaction, and its delete names no shard key if the document had none.
            (What::Delete, _) if change.may_be_a_move || change.may_be_applied => Version::Unknown,
            (What::Delete, _) => Version::Absent,
            (What::Insert(document), Version::Absent) => Version::Present(document.to_vec()),
            (What::Insert(_), _) if change.may_be_applied => Version::Unknown,
            (What::Insert(_), _)
                if change.may_be_a_move && (overwrites || !tracked.has_foreign_documents) =>
            {
                Version::Unknown
            }
            (What::Insert(_), _) if !overwrites => {
                return contradiction(Ignorable::DuplicateKey, "already has the inserted document");
            }
            (_, Version::Absent) if change.may_be_applied || target.expires => Version::Unknown,
            (_, Version::Absent) if !overwrites => {
                return contradiction(Ignorable::NoOpException, "lacks the updated document");
            }
            (What::Insert(document) | What::Replace(document), _) => {
                Version::Present(document.to_vec())
            }
            (What::Update(update), version) => {
                let patch = |document: &[u8]| oplog_diff::apply(document, update?);
                let patched = match (version, stored) {
                    (Version::Present(document), _) => patch(document),
                    (Version::Stored, [only]) => {
                        target.route.original(only).and_then(|document| patch(&document))
                    }
                    _ => None,
                };
                patched.map_or(Version::Unknown, Version::Present)
            }
        };
        Ok(())
    }
}
