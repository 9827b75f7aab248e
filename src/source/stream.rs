//! A change stream as a source.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use crate::error::Result;
use crate::format::documents::{Documents, FULL_RECORDS};
use crate::mongo::changes::{self, Changes, ClusterTime, Page, Position};
use crate::pipeline::{Chunk, Feed, Source};
use crate::runtime::trace;

/// When a stream ends.
#[derive(Clone, Copy)]
pub struct StreamLimits {
    pub quantity: Option<u64>,
    pub idle_limit: Option<Duration>,
    /// Whether it ends at the time when the run began.
    pub is_once: bool,
    /// Whether it goes on after a drop or rename.
    pub keeps_alive: bool,
}

pub struct StreamSource {
    pub changes: Changes,
    pub limits: StreamLimits,
    /// When the run began. Until the stream is there, silence only means that the server is still searching.
    pub present: ClusterTime,
    /// The events in each chunk, if they are handed over in calls.
    pub events_per_call: Option<usize>,
    /// Else their size.
    pub chunk_bytes: usize,
}

pub enum EventsPassed {
    /// Each event holds its own position.
    Events(Documents),
    /// The stream has moved on with no event, and has read the changes up to that time.
    Quiet(Position, jiff::Timestamp),
}

impl Source for StreamSource {
    type Position = EventsPassed;

    async fn feed(self, feed: Feed<EventsPassed>) -> Result<()> {
        let Self { mut changes, limits, present, events_per_call, chunk_bytes } = self;
        let (records, bytes) =
            events_per_call.map_or((FULL_RECORDS, chunk_bytes), |it| (it, usize::MAX));
        let (name, mut left) = ("the stream".into(), limits.quantity.unwrap_or(u64::MAX));
        let mut quiet_since = Some(Instant::now());
        let take = async |Page { mut events, end, is_invalidated, read_up_to, .. }| {
            let is_quiet = events.is_empty() && !is_invalidated && end.time() >= Some(present);
            let is_late =
                |event: &[u8]| Position::after(event).and_then(|it| it.time()) > Some(present);
            let has_late = limits.is_once && events.last().is_some_and(is_late);
            let is_done = limits.is_once && (is_quiet || end.time() > Some(present));
            events.retain(|event, _| !has_late || !is_late(event));
            events.retain(|_, _| left.checked_sub(1).map(|less| left = less).is_some());
            for events in events.split(records, bytes) {
                quiet_since = None;
                feed.send(Chunk::of(&name, events.clone(), EventsPassed::Events(events))).await?;
            }
            if left == 0 || has_late {
                return Ok(ControlFlow::Break(()));
            }
            let passed = EventsPassed::Quiet(end, read_up_to);
            feed.send(Chunk::of(&name, Documents::default(), passed)).await?;
            let mut ends = is_invalidated && !limits.keeps_alive;
            if is_invalidated {
                feed.drain().await?;
                trace::note(match ends {
                    true => "a drop or rename ended the stream",
                    false => "a drop or rename invalidated the stream; going on after it",
                });
            } else if let Some(limit) = limits.idle_limit.filter(|_| is_quiet) {
                // The time that a handler takes is not idle.
                feed.drain().await?;
                ends = quiet_since.get_or_insert_with(Instant::now).elapsed() >= limit;
            }
            Ok(if ends || is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        };
        changes::forward(async || changes.next().await, take).await
    }
}
