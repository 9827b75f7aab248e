//! Following the source's change stream.

mod batch;
mod lifecycle;
mod queue;
mod replay;
mod settle;

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use batch::Batch;
use foldhash::HashMap;
use queue::{Cut, Fields, Queue};
use replay::{Change, What};

use super::Replica;
use super::ends::Ends;
use super::status::Phase;
use crate::checkpoint::Store;
use crate::error::{Kind, Result};
use crate::format::raw::{self, Value};
use crate::mongo::changes::{self, ClusterTime, Position};
use crate::mongo::merged_changes::{Event, Events};
use crate::mongo::{Namespace, classify};
use crate::runtime::throttle::Throttle;
use crate::runtime::{metrics, signal, trace};

/// How often the checkpoint moves, and the targets are looked at, while there is nothing to write.
const IDLE_CHECK: Duration = Duration::from_secs(5);
/// How long after the last change a checkpoint file is brought up to date.
const PAUSE_BEFORE_SAVE: Duration = Duration::from_millis(250);

/// What following keeps between two pages of the stream.
struct Follower {
    queue: Queue,
    throttle: Throttle,
    /// The most events in the next batch. It falls while their documents are too large to hold.
    limit: usize,
    /// The source's time when following began.
    present: ClusterTime,
    /// The time of the last event that was applied.
    applied: ClusterTime,
    /// The source's time when indexes were found to be due.
    indexes_due_at: Option<ClusterTime>,
    is_time_series_due: bool,
    last_change: Instant,
    last_check: Instant,
    /// A write has begun, and has not been seen to end.
    is_writing: bool,
}

impl Replica<'_> {
    pub(super) async fn follow(&mut self, start: Position) -> Result<()> {
        let mut stream = self.ends.open_stream(start.clone()).await?;
        let (options, time) = (self.options, start.time().unwrap_or_default());
        let mut follower = Follower {
            queue: Queue::default(),
            throttle: Throttle::new(options.shaping.rate),
            limit: options.batch_events as usize,
            present: self.ends.now().await?.unwrap_or_default(),
            applied: if matches!(start, Position::At(_)) { time.previous() } else { time },
            indexes_due_at: None,
            is_time_series_due: self.copies_time_series(),
            last_change: Instant::now(),
            last_check: Instant::now(),
            is_writing: false,
        };
        follower.queue.has_shards = self.ends.source.is_router();
        trace::note(format_args!("following changes from {}", time.instant()));
        let take = async |events| self.take(&mut follower, events).await;
        match changes::forward(async || stream.next().await, take).await {
            Ok(()) => self.save_at_rest().await,
            Err(error) if follower.is_writing || error.is_in_doubt() => Err(error),
            Err(error) if error.kind == Kind::Interrupted => {
                self.save_at_rest().await.and(Err(error))
            }
            Err(error) if classify::can_resume(&error) || super::is_start_over(&error) => {
                Err(error)
            }
            // The next run then meets the same event in the same state. This error is the one to report.
            Err(error) => self.save_at_rest().await.or(Ok(())).and(Err(error)),
        }
    }

    async fn take(&mut self, follower: &mut Follower, events: Events) -> Result<ControlFlow<()>> {
        let read_up_to = events.read_up_to;
        follower.queue.add(events);
        loop {
            signal::check()?;
            follower.is_writing = true;
            self.catch_up(follower).await?;
            follower.is_writing = false;
            let Some(cut) = follower.queue.cut(follower.throttle.burst(follower.limit)) else {
                break;
            };
            let count = self.apply(follower, cut).await?;
            if let Some(last) = follower.queue.first(count).last() {
                follower.applied = last.time;
                metrics::set_current_as_of(last.time.instant());
            }
            follower.queue.remove(count);
        }
        let done_through = follower.queue.done_through();
        if follower.queue.is_empty() {
            metrics::set_current_as_of(read_up_to);
        }
        if done_through >= follower.applied {
            self.state.position = Some(Position::At(done_through.next()));
        }
        let idle = follower.last_change.elapsed();
        let is_idle =
            follower.queue.is_empty() && self.options.idle_limit.is_some_and(|limit| idle >= limit);
        let has_caught_up = self.state.horizon.is_none()
            && follower.indexes_due_at.is_none()
            && done_through >= follower.present;
        if has_caught_up && (is_idle || self.options.ends_when_caught_up()) {
            if std::mem::take(&mut follower.is_time_series_due) {
                self.take_in_time_series().await?;
            }
            if !self.state.has_loads() {
                return self.check_targets().await.map(ControlFlow::Break);
            }
        }
        let is_check_due = follower.last_check.elapsed() > IDLE_CHECK;
        if is_check_due || (self.state.written_until.is_some() && idle > PAUSE_BEFORE_SAVE) {
            self.save_position().await?;
        }
        if is_check_due {
            self.check_targets().await?;
            follower.last_check = Instant::now();
        }
        Ok(ControlFlow::Continue(()))
    }

    async fn save_position(&mut self) -> Result<()> {
        self.state.written_until = None;
        match &self.store {
            Store::File(_) => self.save().await,
            Store::Collection(checkpoint) => {
                checkpoint.patch(&serde_json::json!({ "position": self.state.position })).await
            }
        }
    }

    /// Does what has been waiting for the stream to get this far.
    async fn catch_up(&mut self, follower: &mut Follower) -> Result<()> {
        let through = follower.queue.done_through();
        // Only between two times is the target as the source once was.
        if through >= follower.applied
            && self.state.horizon.is_some_and(|horizon| through >= horizon)
        {
            self.state.position = Some(Position::At(through.next()));
            self.settle(Some(through)).await?;
        }
        if self.state.horizon.is_none()
            && follower.indexes_due_at.take_if(|time| through >= *time).is_some()
        {
            self.build_indexes().await?;
        }
        self.load().await?;
        if follower.indexes_due_at.is_none() && self.state.collections.values().any(settle::is_due)
        {
            follower.indexes_due_at = self.ends.now().await?;
        }
        self.show(Some(Phase::Following));
        Ok(())
    }

    /// Applies the events of `cut`, or fewer if their documents are large, and returns how many.
    async fn apply(&mut self, follower: &mut Follower, cut: Cut) -> Result<usize> {
        let (mut count, mut is_whole) = match cut {
            Cut::Barrier => (1, true),
            Cut::Whole(count) => (count, true),
            Cut::Partial(count) => (count, false),
        };
        if cut == Cut::Barrier {
            for event in follower.queue.first(1) {
                // After a kill, no change from before it is then applied again.
                self.save_position().await?;
                self.pass_barrier(event).await?;
            }
            return Ok(1);
        }
        let mut routes = HashMap::default();
        let events: Vec<_> =
            follower.queue.first(count).map(|event| (event, Fields::of(&event.bytes))).collect();
        self.prepare_for(&events, &mut routes).await?;
        if self.state.has_loads() {
            self.load().await?;
        }
        let (batch, twins, last) = loop {
            let mut batch = Batch::default();
            let taken = events[..count]
                .iter()
                .take_while(|(event, fields)| self.add_to(&mut batch, event, fields, &routes))
                .count();
            is_whole &= taken == count || events[taken].1.transaction.is_none();
            let (last, _) = events[taken - 1];
            count = taken;
            if let Some(twins) = self.work_out(&mut batch, Some(last.time)).await? {
                break (batch, twins, last);
            }
            follower.limit = count / 2;
            match follower.queue.cut(follower.limit) {
                Some(Cut::Whole(fewer)) if fewer < count => count = fewer,
                _ => (count, is_whole) = (count / 2, false),
            }
        };
        // Saving for these would never end where the stream also covers the checkpoint collection.
        if batch.changes == 0 {
            self.save_changes().await?;
            self.state.position = Some(last.position.clone());
            return Ok(count);
        }
        if !is_whole {
            self.note_split(&batch, last.time);
        }
        follower.throttle.admit(batch.changes as u64).await?;
        follower.is_writing = true;
        self.commit(&batch, twins, last.time, last.position.clone()).await?;
        (follower.is_writing, follower.last_change) = (false, Instant::now());
        follower.limit =
            (follower.limit + follower.limit / 8 + 1).min(self.options.batch_events as usize);
        self.summary.events += batch.changes as u64;
        metrics::EVENTS.add(batch.changes as u64);
        Ok(count)
    }

    /// A document that was looked up has the rest of the transaction in it already.
    fn note_split(&mut self, batch: &Batch, time: ClusterTime) {
        if self.ends.target.has_transactions() && self.state.horizon < Some(time) {
            trace::note(format_args!(
                "a transaction at {} is too large for one batch, and is applied in parts",
                time.instant()
            ));
        }
        batch.sources().for_each(|source| self.state.mark_ahead(source, Some(time)));
    }

    /// Follows the schema changes among the events, and has a target ready for each of their collections.
    async fn prepare_for<'e>(
        &mut self,
        events: &[(&'e Event, Fields<'e>)],
        routes: &mut Sources<'e>,
    ) -> Result<()> {
        let mut requests = BTreeMap::new();
        for (event, fields) in events {
            let is_about_a_document = fields.key != Value::NULL;
            let is_followed = is_about_a_document
                || matches!(
                    fields.operation,
                    b"create" | b"createIndexes" | b"dropIndexes" | b"modify"
                );
            if !is_followed || (is_about_a_document && routes.contains_key(fields.namespace.bytes))
            {
                continue;
            }
            if let Some(route) = self.route_at(fields.namespace, event.time)? {
                self.note(&route, fields, &mut requests).await?;
                routes
                    .extend(is_about_a_document.then_some((fields.namespace.bytes, route.source)));
            }
        }
        self.prepare(requests.into_values().collect()).await
    }

    /// Returns false if the event must wait for the next batch.
    fn add_to<'e>(
        &self,
        batch: &mut Batch<'e>,
        event: &Event,
        fields: &Fields<'e>,
        sources: &Sources,
    ) -> bool {
        let what = match fields.operation {
            b"insert" => What::Insert(fields.document.bytes),
            b"replace" => What::Replace(fields.document.bytes),
            b"update" => What::Update(fields.update.as_document()),
            b"delete" => What::Delete,
            _ => return true,
        };
        let was_mapped =
            |source: &&_| self.state.was_mapped_at(source, event.time, &self.options.mapping);
        let target = sources
            .get(fields.namespace.bytes)
            .filter(was_mapped)
            .and_then(|source| self.targets.get(source));
        let Some((target, id)) = target.zip(raw::get(fields.key.bytes, "_id")) else { return true };
        let may_be_a_move = fields.key.items().count() > 1;
        let may_be_applied = fields.transaction.is_some() && self.ends.source.is_router();
        batch.add(
            target,
            id,
            Some(Change { id, what, may_be_a_move, may_be_applied }),
            self.sequence(),
        )
    }
}

/// The sources that a batch changes documents of, by the bytes of their `ns`.
type Sources<'e> = HashMap<&'e [u8], Namespace>;

impl Ends<'_> {
    /// The first mapped collection that the source has changed after `start`.
    pub async fn first_change_after(&self, start: ClusterTime) -> Result<Option<Namespace>> {
        let mut stream = self.open_stream(Position::At(start.next())).await?;
        let present = self.now().await?;
        loop {
            let Events { events, complete_through, .. } = stream.next().await?;
            for fields in events.iter().map(|event| Fields::of(&event.bytes)) {
                for name in
                    [fields.namespace, fields.to].into_iter().filter_map(queue::namespace_in)
                {
                    if self.route(&name)?.is_some() {
                        return Ok(Some(name));
                    }
                }
            }
            if Some(complete_through) >= present {
                return Ok(None);
            }
        }
    }
}
