//! Following the source's change stream.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::Replica;
use super::apply::{Change, What};
use super::mapping::Route;
use crate::error::{Error, Result, plural};
use crate::format::raw::{self, Value};
use crate::mongo::Namespace;
use crate::mongo::changes::{Changes, ClusterTime, Page, Position, Scope, Watched};
use crate::mongo::session::Pace;
use crate::runtime::progress::Progress;
use crate::runtime::{signal, trace};

/// How often the checkpoint moves while there is nothing to write.
const IDLE_SAVE: Duration = Duration::from_secs(5);
const STATUS_IN_LOGS: Duration = Duration::from_secs(10);

type KnownRoutes = HashMap<Vec<u8>, Option<Rc<Route>>>;

fn namespace_in(value: Value) -> Option<Namespace> {
    let name = |key| raw::get(value.as_document()?, key)?.as_str().map(str::to_owned);
    Some(Namespace { database: name("db")?, collection: name("coll")? })
}

/// The line that shows rate and lag: on a terminal all the time, and in a log now and then.
struct Status {
    progress: Progress,
    since: Instant,
    events: u64,
}

impl Status {
    fn add(&mut self, events: u64, last: Option<&[u8]>, total: u64) {
        self.events += events;
        let elapsed = self.since.elapsed();
        if elapsed < if Progress::is_wanted() { Duration::from_secs(1) } else { STATUS_IN_LOGS } {
            return;
        }
        let wall_time =
            |event| raw::get(event, "wallTime").map(|time| i64::from_le_bytes(time.fixed()));
        let time = last.and_then(|event| {
            wall_time(event).or(Some(
                ClusterTime::of(raw::get(event, "clusterTime")?)?.instant().as_millisecond(),
            ))
        });
        let lag = time.map_or(0, |time| (jiff::Timestamp::now().as_millisecond() - time).max(0));
        let line = format!(
            "{} applied, {:.0} a second, lag {lag} ms",
            plural(total, "change"),
            self.events as f64 / elapsed.as_secs_f64()
        );
        self.progress.set(0, &line);
        if !Progress::is_wanted() && self.events > 0 {
            trace::note(line);
        }
        (self.since, self.events) = (Instant::now(), 0);
    }
}

impl Replica<'_> {
    pub(super) async fn follow(&mut self, start: Position) -> Result<()> {
        let options = self.options;
        let mut stream_options = Vec::new();
        if self.marks_dots() {
            raw::put_bool(&mut stream_options, "showExpandedEvents", true);
        }
        let watched = Watched {
            scope: if let [only] = options.mapping.source_databases()[..] {
                Scope::Database(only.into())
            } else {
                Scope::Cluster
            },
            options: stream_options,
            stages: vec![options.mapping.filter()],
            // A reply holds what is waiting, up to a batch, so a source that is caught up flushes at once.
            pace: Pace {
                batch_size: options.batch_events,
                wait: Some(Duration::from_millis(if options.once { 10 } else { 250 })),
            },
            retry: self.source.retry,
        };
        let present = self.now().await?;
        let (changes, _) = Changes::open(&self.source, watched, Some(start.clone())).await?;
        trace::note(format_args!(
            "following changes from {}",
            start.time().unwrap_or_default().instant()
        ));
        let mut status = Status { progress: Progress::new(None), since: Instant::now(), events: 0 };
        let (mut known, mut last_event, mut saved) =
            (KnownRoutes::new(), Instant::now(), Instant::now());
        let (mut is_unsaved, mut is_applying) = (false, false);
        let take = async |page: Page| {
            signal::check()?;
            is_applying = true;
            let events = page.events.documents();
            let count = self.take(&events, &page.end, &mut known).await?;
            status.add(count, events.last().copied(), self.summary.events);
            if count > 0 {
                (last_event, saved, is_unsaved) =
                    (Instant::now(), Instant::now(), !self.commits_batches());
            }
            // The indexes that the source has now may not hold for what it had at the stream's position.
            if !self.state.indexes_due.is_empty() && self.state.horizon.is_none() {
                self.raise_horizon().await?;
            }
            // The events of one transaction share a time, so only an empty page shows that they are all in.
            let has_passed = |time: ClusterTime| {
                page.end.time().is_some_and(|end| end > time || (end == time && events.is_empty()))
            };
            if self.state.horizon.is_some_and(has_passed) {
                self.settle().await?;
            }
            let is_idle = events.is_empty()
                && self.options.idle_limit.is_some_and(|limit| last_event.elapsed() >= limit);
            if self.state.horizon.is_none() && has_passed(present) && (is_idle || self.options.once)
            {
                return Ok(ControlFlow::Break(()));
            }
            if count == 0 && (std::mem::take(&mut is_unsaved) || saved.elapsed() > IDLE_SAVE) {
                self.store.save(&self.state).await?;
                saved = Instant::now();
            }
            is_applying = false;
            Ok(ControlFlow::Continue(()))
        };
        // A page that has failed midway may have left the state ahead of what was written.
        match changes.forward(take).await {
            Err(error) if is_applying => Err(error),
            outcome => self.store.save(&self.state).await.and(outcome),
        }
    }

    /// Applies a page, in batches that each lie on one side of the horizon. Returns how many changes it had.
    async fn take(
        &mut self,
        events: &[&[u8]],
        end: &Position,
        known: &mut KnownRoutes,
    ) -> Result<u64> {
        let before = self.summary.events;
        let mut batch: Vec<Change> = Vec::new();
        let mut previous = None;
        for event in events {
            let change = self.read(event, known).await;
            let is_behind = |change: &Change| Some(change.time) <= self.state.horizon;
            let crosses = matches!((&change, batch.last()), (Ok(Some(next)), Some(last)) if is_behind(last) && !is_behind(next));
            if (crosses || change.is_err())
                && let Some(position) = previous.and_then(Position::after)
            {
                self.flush(&mut batch, position).await?;
            }
            let change = change?;
            if change.as_ref().is_some_and(|change| {
                self.state.horizon.is_some_and(|horizon| change.time > horizon)
            }) {
                self.settle().await?;
            }
            batch.extend(change);
            previous = Some(event);
        }
        self.flush(&mut batch, end.clone()).await?;
        Ok(self.summary.events - before)
    }

    async fn flush(&mut self, batch: &mut Vec<Change<'_>>, end: Position) -> Result<()> {
        if batch.is_empty() {
            self.state.position = Some(end);
            return Ok(());
        }
        self.apply(batch, end).await?;
        self.summary.events += batch.drain(..).len() as u64;
        Ok(())
    }

    /// The change that an event stands for, if it is one to write.
    async fn read<'a>(
        &mut self,
        event: &'a [u8],
        known: &mut KnownRoutes,
    ) -> Result<Option<Change<'a>>> {
        const FIELDS: [&[u8]; 6] = [
            b"operationType",
            b"clusterTime",
            b"ns",
            b"documentKey",
            b"fullDocument",
            b"updateDescription",
        ];
        let mut found = [Value::NULL; FIELDS.len()];
        for (key, value) in raw::elements(event) {
            FIELDS
                .iter()
                .position(|field| *field == key)
                .into_iter()
                .for_each(|index| found[index] = value);
        }
        let [operation, time, namespace, key, document, description] = found;
        let what = match operation.text() {
            b"insert" => Some(What::Insert(document.bytes)),
            b"replace" => Some(What::Replace(document.bytes)),
            b"update" => Some(What::Update(description.bytes)),
            b"delete" => Some(What::Delete),
            b"create" | b"createIndexes"
                if self.options.creates
                    && raw::get_path(event, "operationDescription.viewOn").is_none() =>
            {
                None
            }
            b"drop" | b"rename" => {
                return self.check_still_there(event, operation.text() == b"drop").map(|()| None);
            }
            _ => return Ok(None),
        };
        let route = match known.get(namespace.bytes) {
            Some(route) => route.clone(),
            None => {
                let Some(route) = namespace_in(namespace)
                    .map(|source| self.routes.find(self.options, &source))
                    .transpose()?
                    .flatten()
                else {
                    known.insert(namespace.bytes.to_vec(), None);
                    return Ok(None);
                };
                if !self.prepare(&route).await? {
                    return Ok(None);
                }
                known.entry(namespace.bytes.to_vec()).or_insert(Some(Rc::new(route))).clone()
            }
        };
        if let (b"createIndexes", Some(route)) = (operation.text(), &route) {
            self.state.indexes_due.insert(route.source.to_string());
        }
        let id = key.as_document().and_then(|key| raw::get(key, "_id"));
        Ok(route.zip(what).zip(id).map(|((route, what), id)| Change {
            route,
            id,
            what,
            time: ClusterTime::of(time).unwrap_or_default(),
        }))
    }

    fn check_still_there(&self, event: &[u8], is_drop: bool) -> Result<()> {
        for (field, fate) in
            [("ns", if is_drop { "dropped" } else { "renamed" }), ("to", "replaced by a rename")]
        {
            if let Some(source) = raw::get(event, field).and_then(namespace_in)
                && let Some(route) = self.routes.find(self.options, &source)?
            {
                return Err(Error::refused(format!(
                    "the source {source} was {fate}; {} is left as it was just before",
                    route.target
                ))
                .then("-RELOAD loads afresh"));
            }
        }
        Ok(())
    }
}
