//! What waits until the stream has caught up with the target: refused documents, and new indexes.

use super::batch::Batch;
use crate::error::Result;
use crate::format::raw;
use crate::mongo::changes::ClusterTime;
use crate::mongo::classify::code;
use crate::replica::Replica;
use crate::replica::side::Parts;
use crate::replica::state::{Tracked, deferred_source};
use crate::replica::status::Phase;
use crate::replica::target::prepare::Request;
use crate::replica::target::{Crowded, Sequence};

impl Replica<'_> {
    /// At `time` the stream has passed the horizon, so every other document is as the source had it
    /// then, and a conflict is a real one.
    pub(in crate::replica) async fn settle(&mut self, time: Option<ClusterTime>) -> Result<()> {
        let (horizon, deferred) = (self.state.horizon, self.state.deferred.clone());
        let (mut parts, mut refusals) = (Parts::of(&deferred), Vec::new());
        let mut is_in_parts = false;
        while let Some(part) = parts.next() {
            let mut batch = Batch::default();
            for entry in part {
                let target = deferred_source(entry).and_then(|source| self.targets.get(&source));
                if let Some((target, id)) = target.zip(raw::get(&entry.0, "_id")) {
                    batch.add(target, id, None, Sequence::Grouped);
                }
            }
            let Some(mut twins) = self.work_out(&mut batch, time).await? else {
                parts.halve(part);
                is_in_parts = true;
                continue;
            };
            // A restart must know how far ahead these are.
            self.state.horizon = self.state.horizon.max(time);
            self.save_changes().await?;
            let mut written = self.writer.write(&batch.writes(), Sequence::Grouped).await?;
            self.summary.counts += written.counts;
            refusals.append(&mut written.refusals);
            refusals.append(&mut twins);
        }
        if self.state.horizon > horizon.max(time) {
            return self.save_changes().await;
        }
        for refusal in refusals {
            let may_rebuild =
                self.targets.get(&refusal.source).is_some_and(|it| it.may_rebuild_indexes);
            // Documents that swap unique values can be written only together.
            if is_in_parts && may_rebuild && refusal.error.has_code(code::DUPLICATE_KEY) {
                return Err(refusal.error.caused_by(Crowded(refusal.source)));
            }
            refusal.give_up(self.options, &mut self.summary)?;
        }
        (self.state.horizon, self.state.deferred, self.rebuilt) = Default::default();
        for tracked in self.state.collections.values_mut() {
            tracked.is_ahead = false;
        }
        self.load_incomplete().await?;
        self.save_changes().await
    }

    /// No drop or rename has come for these, so their source has only changed its UUID, as by resharding.
    async fn load_incomplete(&mut self) -> Result<()> {
        let names = self.state.names_where(|it| it.is_incomplete && it.is_copied());
        for source in &names {
            let found = self.ends.describe_source(source).await?;
            let tracked = self.state.tracked(source);
            (tracked.is_incomplete, tracked.source_uuid) =
                (false, found.and_then(|it| it.uuid_text()));
            tracked.load_again();
        }
        self.prepare(names.into_iter().map(Request::of).collect()).await
    }

    pub(in crate::replica) async fn build_indexes(&mut self) -> Result<()> {
        let due = self.state.names_where(is_due);
        if !due.is_empty() {
            self.show(Some(Phase::Indexing));
        }
        self.prepare(
            due.into_iter()
                .map(|source| Request { builds_indexes: true, ..Request::of(source) })
                .collect(),
        )
        .await?;
        self.save_changes().await
    }
}

pub fn is_due(tracked: &Tracked) -> bool {
    tracked.is_schema_due && tracked.is_copied()
}
