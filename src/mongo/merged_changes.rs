//! Several change streams read as one, for a user who may not watch all that they cover at once.
//!
//! A resume token is valid only in the stream that gave it, so these go on from a token's time, and
//! skip the events of that time that are done. That also lets the filter change between two runs.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::future::try_join_all;
use jiff::Timestamp;

use super::changes::{Changes, ClusterTime, Page, Position, Watched};
use super::server::Server;
use crate::error::{Error, Result};
use crate::format::raw;

pub struct Event {
    pub time: ClusterTime,
    /// The position after it.
    pub position: Position,
    pub bytes: Vec<u8>,
}

impl Event {
    fn order(&self) -> (ClusterTime, &str) {
        (self.time, self.position.data().unwrap_or_default())
    }
}

pub struct Events {
    pub events: Vec<Event>,
    /// No later event has this time or an earlier one.
    pub complete_through: ClusterTime,
    /// See [`Page::read_up_to`].
    pub read_up_to: Timestamp,
}

struct Stream {
    changes: Changes,
    waiting: VecDeque<Event>,
    complete_through: ClusterTime,
    read_up_to: Timestamp,
}

pub struct MergedChanges {
    streams: Vec<Stream>,
    start: Position,
}

impl Stream {
    async fn fetch(&mut self, start: &Position) -> Result<()> {
        let Page { events, complete_through, read_up_to, .. } = self.changes.next().await?;
        for (bytes, _) in events.iter() {
            let time = raw::get(bytes, "clusterTime").and_then(ClusterTime::of);
            let Some((time, position)) = time.zip(Position::after(bytes)) else {
                return Err(Error::local("the server sent an event with no position"));
            };
            if (Some(time), position.data()) > (start.time(), start.data()) {
                self.waiting.push_back(Event { time, position, bytes: bytes.to_vec() });
            }
        }
        self.complete_through = self.complete_through.max(complete_through);
        self.read_up_to = read_up_to;
        Ok(())
    }

    /// It has given every event up to this time.
    fn given_through(&self) -> ClusterTime {
        self.waiting.front().map_or(self.complete_through, |next| next.time.previous())
    }
}

impl MergedChanges {
    pub async fn open(
        server: &Arc<Server>,
        watched: Vec<Watched>,
        start: Position,
    ) -> Result<Self> {
        // A stream shows that it has read a time only by moving there, so it starts just before.
        let before = start.time().unwrap_or_default().previous();
        let open = async |watched| {
            let (changes, _) = Changes::open(server, watched, Some(Position::At(before))).await?;
            let (waiting, read_up_to) = (VecDeque::new(), before.instant());
            Ok::<_, Error>(Stream { changes, waiting, complete_through: before, read_up_to })
        };
        Ok(Self { streams: try_join_all(watched.into_iter().map(open)).await?, start })
    }

    /// The next events, in the order that one stream would give them. There may be none.
    pub async fn next(&mut self) -> Result<Events> {
        // A quiet stream takes its whole wait to answer, so one that is well ahead is not asked.
        let near = self.given_through().plus_seconds(2);
        let due = self
            .streams
            .iter_mut()
            .filter(|it| it.waiting.is_empty() && it.complete_through <= near);
        try_join_all(due.map(|stream| stream.fetch(&self.start))).await?;
        let mut events = Vec::new();
        while let Some(event) = self.pop_first() {
            events.push(event);
        }
        let read_up_to = |stream: &Stream| {
            stream.waiting.front().map_or(stream.read_up_to, |next| next.time.instant())
        };
        let read_up_to = self.streams.iter().map(read_up_to).min().unwrap_or_default();
        Ok(Events { events, complete_through: self.given_through(), read_up_to })
    }

    fn given_through(&self) -> ClusterTime {
        self.streams.iter().map(Stream::given_through).min().unwrap_or_default()
    }

    /// The earliest event that waits, unless another stream may yet give an earlier one.
    fn pop_first(&mut self) -> Option<Event> {
        let fronts = self
            .streams
            .iter()
            .enumerate()
            .filter_map(|(at, it)| Some((it.waiting.front()?.order(), at)));
        let ((time, _), first) = fronts.min()?;
        let is_first =
            self.streams.iter().all(|it| !it.waiting.is_empty() || it.complete_through >= time);
        self.streams[first].waiting.pop_front_if(|_| is_first)
    }
}
