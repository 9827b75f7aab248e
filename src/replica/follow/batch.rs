//! Applying a batch of changes: reading what the target has, working out what it is to have, and
//! writing the difference together with the checkpoint.

use std::sync::Arc;

use foldhash::HashMap;

use super::replay::{Change, Replay, Version};
use crate::checkpoint::Store;
use crate::error::{Error, Result};
use crate::format::raw::Value;
use crate::mongo::changes::{ClusterTime, Position};
use crate::mongo::classify::code;
use crate::mongo::key::identity;
use crate::mongo::query::ReadAt;
use crate::replica::Replica;
use crate::replica::side::{Found, Room, Side};
use crate::replica::target::{Refusal, Sequence, Target, Write};
use crate::runtime::{metrics, trace};

/// With a checkpoint in a file, one save covers the changes of this long.
const SECONDS_IN_A_SAVE: u32 = 2;

const WIRE_VERSION_7_0: i32 = 21;

/// A source document that the batch is about.
pub struct Subject<'a> {
    id: Value<'a>,
    changes: Vec<Change<'a>>,
    /// The place of its first change in the batch.
    place: usize,
    stored: Vec<Vec<u8>>,
    version: Version,
    /// What the target is to hold for it, if that is to change.
    wanted: Option<Vec<Vec<u8>>>,
}

/// The subjects of one target.
pub struct Group<'a> {
    target: Arc<Target>,
    subjects: Vec<Subject<'a>>,
    /// The index of each subject, by the identity of its `_id`.
    indexes: HashMap<Vec<u8>, usize>,
}

#[derive(Default)]
pub struct Batch<'a> {
    groups: Vec<Group<'a>>,
    pub changes: usize,
    /// The group and the subject of the last change.
    last: Option<(usize, usize)>,
}

impl<'a> Batch<'a> {
    /// Adds a change, or with `None` a document to look up. With [`Sequence::AsGiven`], returns false
    /// rather than join it to an earlier change across that of another document.
    pub fn add(
        &mut self,
        target: &Arc<Target>,
        id: Value<'a>,
        change: Option<Change<'a>>,
        sequence: Sequence,
    ) -> bool {
        let known = self.groups.iter().rposition(|group| Arc::ptr_eq(&group.target, target));
        let group_index = known.unwrap_or_else(|| {
            self.groups.push(Group {
                target: target.clone(),
                subjects: Vec::new(),
                indexes: HashMap::default(),
            });
            self.groups.len() - 1
        });
        let Group { subjects, indexes, .. } = &mut self.groups[group_index];
        let index = *indexes.entry(identity([Some(id)])).or_insert(subjects.len());
        if index == subjects.len() {
            let (changes, stored, place) = (Vec::new(), Vec::new(), self.changes);
            subjects.push(Subject {
                id,
                changes,
                place,
                stored,
                version: Version::Unknown,
                wanted: None,
            });
        } else if sequence == Sequence::AsGiven && self.last != Some((group_index, index)) {
            return false;
        }
        subjects[index].changes.extend(change);
        (self.changes, self.last) = (self.changes + 1, Some((group_index, index)));
        true
    }

    fn subject_count(&self) -> usize {
        self.groups.iter().map(|group| group.subjects.len()).sum()
    }

    pub fn sources(&self) -> impl Iterator<Item = &crate::mongo::Namespace> {
        self.groups.iter().map(|group| &group.target.route.source)
    }

    /// In the order of the changes.
    pub fn writes(&self) -> Vec<Write<'_>> {
        let mut subjects: Vec<_> = self
            .groups
            .iter()
            .flat_map(|group| group.subjects.iter().map(|it| (&*group.target, it)))
            .collect();
        subjects.sort_by_key(|(_, subject)| subject.place);
        let mut writes = Vec::new();
        for (target, Subject { stored, wanted, .. }) in subjects {
            if let Some(wanted) = wanted {
                target.add_writes(stored, wanted.iter().map(Vec::as_slice), &mut writes);
            }
        }
        writes
    }
}

impl Replica<'_> {
    /// Works out the batch's documents as the source had them at `time`. Gives the ids that two
    /// shards had then, or `None` if the documents are too large to hold at once.
    pub(super) async fn work_out(
        &mut self,
        batch: &mut Batch<'_>,
        time: Option<ClusterTime>,
    ) -> Result<Option<Vec<Refusal>>> {
        let (options, count) = (self.options, batch.subject_count());
        let (mut stored_room, mut source_room) = (Room::for_ids(count), Room::for_ids(count));
        let (mut ignored, mut twins) = (Vec::new(), Vec::new());
        for Group { target, subjects, .. } in &mut batch.groups {
            let route = &target.route;
            let ids: Vec<_> = subjects.iter().map(|subject| subject.id).collect();
            let Some(mut found) =
                Side::target(&self.ends.target, route).documents(&ids, &mut stored_room).await?
            else {
                return Ok(None);
            };
            let replay = Replay { options, target, tracked: self.state.tracked(&route.source) };
            for Subject { id, changes, stored, version, .. } in subjects.iter_mut() {
                *stored = found.take(*id);
                if !changes.is_empty() {
                    *version = replay.start(stored);
                }
                ignored.extend(
                    changes.iter().filter_map(|change| replay.apply(change, stored, version).err()),
                );
            }
            let is_unknown = |subject: &&Subject| matches!(subject.version, Version::Unknown);
            let unknown: Vec<_> =
                subjects.iter().filter(is_unknown).map(|subject| subject.id).collect();
            let Some(mut found) = self.look_up(target, &unknown, time, &mut source_room).await?
            else {
                return Ok(None);
            };
            let is_incomplete = self.state.tracked(&route.source).is_incomplete;
            for Subject { id, version, wanted, .. } in subjects {
                let mut originals = match std::mem::replace(version, Version::Unknown) {
                    Version::Present(document) => vec![document],
                    Version::Absent => Vec::new(),
                    Version::Unknown if !is_incomplete => found.take(*id),
                    Version::Unknown | Version::Stored => continue,
                };
                match originals.pop() {
                    Some(_) if !originals.is_empty() => twins.push(Refusal::of_twins(route, *id)),
                    original => {
                        *wanted = Some(original.map_or(Ok(Vec::new()), |it| route.convert(it))?)
                    }
                }
            }
        }
        if !ignored.is_empty() {
            // The cause may be that the whole target has gone.
            if ignored.iter().any(|(sort, _)| !options.ignored.contains(sort)) {
                self.check_targets().await?;
            }
            metrics::ERRORS.add(ignored.len() as u64);
            ignored
                .into_iter()
                .try_for_each(|(sort, error)| options.ignore(sort, error, &mut self.summary))?;
        }
        Ok(Some(twins))
    }

    /// The source's documents at `time`, or if the target is ahead of that or must get so, at the horizon.
    async fn look_up(
        &mut self,
        target: &Target,
        ids: &[Value<'_>],
        time: Option<ClusterTime>,
        room: &mut Room,
    ) -> Result<Option<Found>> {
        let (ends, source) = (self.ends, &target.route.source);
        if ids.is_empty() || self.state.tracked(source).is_incomplete {
            return Ok(Some(Found::default()));
        }
        let mut read =
            async |at| Side::source(&ends.source, &target.route, at).documents(ids, room).await;
        let horizon = self.state.horizon.filter(|_| self.state.collections[source].is_ahead);
        let mut at = time.max(horizon);
        // Before server 8.0 a capped collection has no snapshots. No change is ever replayed on one.
        let mut found =
            read(at.map(if target.is_capped { ReadAt::After } else { ReadAt::Exactly })).await;
        if found.as_ref().is_err_and(is_snapshot_gone) {
            // A server keeps snapshots for five minutes. Whatever changes up to the new horizon is read again.
            at = ends.now().await?;
            self.state.mark_ahead(source, at);
            found = read(self.state.horizon.map(ReadAt::Exactly)).await;
        }
        if found.as_ref().is_err_and(is_snapshot_gone) {
            found = read(at.map(ReadAt::After)).await;
            self.state.mark_ahead(source, ends.now().await?);
        }
        let found = found?;
        // Later than the changes, the name may be another collection's, or no collection's. Before
        // server 7.0, and through a router, even an earlier snapshot shows nothing of a dropped one.
        let forgets = ends.source.is_router() || ends.source.wire_version < WIRE_VERSION_7_0;
        let lacks_some = found.as_ref().is_some_and(|found| found.len() < ids.len());
        let is_doubtful = at > time || target.is_capped || (forgets && lacks_some);
        if is_doubtful && !self.is_same_source(source).await? {
            self.state.tracked(source).is_incomplete = true;
            self.state.mark_ahead(source, ends.now().await?);
        }
        Ok(found)
    }

    /// Writes a batch that ends at `time`, and moves the position to `end`.
    pub(super) async fn commit(
        &mut self,
        batch: &Batch<'_>,
        mut refusals: Vec<Refusal>,
        time: ClusterTime,
        end: Position,
    ) -> Result<()> {
        let (writes, sequence) = (batch.writes(), self.sequence());
        self.defer(std::mem::take(&mut refusals)).await?;
        self.save_changes().await?;
        if let Store::Collection(checkpoint) = &self.store {
            let patch = serde_json::json!({ "position": end });
            if let Some(written) =
                self.writer.write_whole(&writes, Some((checkpoint, &patch))).await?
            {
                self.summary.counts += written.counts;
                self.state.position = Some(end);
                return Ok(());
            }
        }
        // A restart must know that these may have been written.
        if !writes.is_empty() && self.state.written_until < Some(time) {
            self.state.written_until = Some(time.plus_seconds(SECONDS_IN_A_SAVE));
            self.save().await?;
        }
        let written = self.writer.write(&writes, sequence).await?;
        self.summary.counts += written.counts;
        self.defer(written.refusals).await?;
        self.state.position = Some(end);
        if matches!(self.store, Store::Collection(_)) {
            if writes.len() > 1 {
                trace::note(
                    "a batch could not be one transaction of the target, and was written in parts",
                );
            }
            self.state.written_until = None;
            self.save().await?;
        }
        Ok(())
    }

    async fn defer(&mut self, refusals: Vec<Refusal>) -> Result<()> {
        let now = if refusals.is_empty() { None } else { self.ends.now().await? };
        for refusal in refusals {
            self.state.mark_ahead(&refusal.source, now);
            refusal.defer(&mut self.state, self.options, &mut self.summary)?;
        }
        Ok(())
    }

    /// Inside a transaction no reader can see the order.
    pub(super) fn sequence(&self) -> Sequence {
        match self.options.is_ordered && !self.ends.target.has_transactions() {
            true => Sequence::AsGiven,
            false => Sequence::Grouped,
        }
    }
}

fn is_snapshot_gone(error: &Error) -> bool {
    matches!(
        error.code(),
        Some(
            code::SNAPSHOT_TOO_OLD
                | code::SNAPSHOT_UNAVAILABLE
                | code::INVALID_OPTIONS
                | code::STALE_CHUNK_HISTORY
        )
    )
}
