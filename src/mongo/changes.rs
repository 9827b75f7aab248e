//! Change streams, as raw cursors. The driver's own resuming is unsafe when a wait is cancelled,
//! so the position is kept here, and each page says where it ends.

use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::maybe_done;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Namespace;
use super::SavedBson;
use super::classify::{self, code};
use super::query::{stage, with_pipeline};
use super::server::Server;
use super::session::{Command, Cursor, Pace, Reply, Session};
use crate::error::{Error, Result};
use crate::format::documents::{Documents, Origin};
use crate::format::raw::{self, EMPTY_DOCUMENT, Value, kind};
use crate::runtime::retry::RetryPolicy;
use crate::runtime::task::alongside;
use crate::runtime::{signal, trace};

/// A getMore that takes this long is on a link that has died without a word.
const SILENCE: Duration = Duration::from_secs(120);

/// The server's clock: seconds in the high half, a counter in the low.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClusterTime(pub u64);

impl ClusterTime {
    pub fn of(value: Value) -> Option<Self> {
        (value.kind == kind::TIMESTAMP).then(|| Self(u64::from_le_bytes(value.fixed())))
    }

    pub fn put(self, out: &mut Vec<u8>, key: &str) {
        raw::put(out, key, Value { kind: kind::TIMESTAMP, bytes: &self.0.to_le_bytes() });
    }

    pub fn instant(self) -> Timestamp {
        Timestamp::from_second((self.0 >> 32) as i64).unwrap_or_default()
    }

    pub fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    pub fn plus_seconds(self, seconds: u32) -> Self {
        Self(self.0.saturating_add(u64::from(seconds) << 32))
    }

    /// No earlier than any write that this server has acknowledged. A router knows of writes through
    /// other routers only once it has asked the shards, as it does to open a change stream.
    pub async fn now(session: &mut Session) -> Result<Self> {
        let reply = session.ask(Command::on_database("admin", "ping")).await?;
        raw::get(reply.as_bytes(), "operationTime")
            .and_then(Self::of)
            .ok_or_else(|| Error::local("the server tells no cluster time"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Position {
    At(ClusterTime),
    After(SavedBson),
}

impl Position {
    pub fn after(event: &[u8]) -> Option<Self> {
        raw::get(event, "_id")?.as_document().map(|token| Self::After(SavedBson(token.to_vec())))
    }

    /// A key string in hexadecimal. These sort in the order of the stream.
    pub(super) fn data(&self) -> Option<&str> {
        let Self::After(token) = self else { return None };
        raw::get(&token.0, "_data")?.as_str()
    }

    /// For the token of a split event's last fragment, what the tokens of that event start with.
    /// It ends with the event's identifier (00), the fragment's number (2B and a byte) and 04.
    fn split_event(&self) -> Option<&str> {
        let data = self.data()?.strip_suffix("04")?;
        let (event, fragment) = data.split_at_checked(data.len().checked_sub(4)?)?;
        (event.ends_with("00") && fragment.starts_with("2B") && fragment != "2B00").then_some(event)
    }

    /// A token's first value is the time (type 0x82).
    pub fn time(&self) -> Option<ClusterTime> {
        match self {
            Self::At(time) => Some(*time),
            Self::After(_) => {
                let digits = self.data()?.strip_prefix("82")?.get(..16)?;
                u64::from_str_radix(digits, 16).ok().map(ClusterTime)
            }
        }
    }
}

#[derive(Clone)]
pub enum Scope {
    Collection(Namespace),
    Database(String),
    Cluster,
}

#[derive(Clone)]
pub struct Watched {
    pub scope: Scope,
    /// Elements for the `$changeStream` stage.
    pub options: Vec<u8>,
    pub stages: Vec<Vec<u8>>,
    pub pace: Pace,
    pub retry: RetryPolicy,
}

pub struct Page {
    /// Whole events, however the server split them.
    pub events: Documents,
    /// Past these events, and past all that the stream's filter has left out so far.
    pub end: Position,
    /// A drop or rename has ended the cursor. The stream goes on after it, if it is read further.
    pub is_invalidated: bool,
    /// No later page has an event of this time or an earlier one.
    pub complete_through: ClusterTime,
    /// About when the last change was made that the stream has read, or the present if it has read all.
    pub read_up_to: Timestamp,
}

pub struct Changes {
    server: Arc<Server>,
    watched: Watched,
    /// `None` until the server has said when now is.
    position: Option<Position>,
    open: Option<(Session, Cursor)>,
    /// The elements of a split event so far.
    fragments: Vec<u8>,
    splits_events: bool,
    /// Where the cursor was opened. The server may not have got there yet.
    opened_at: Option<Position>,
}

pub fn require_streams(server: &Server) -> Result<()> {
    if server.has_transactions() {
        return Ok(());
    }
    Err(Error::usage(format!("{} is a standalone server, which has no change streams", server.hosts))
        .then("Make it a replica set of one: start mongod with --replSet rs0, and run rs.initiate() in mongosh once"))
}

impl Changes {
    /// Also returns where the stream starts, which is now if `start` is `None`.
    pub async fn open(
        server: &Arc<Server>,
        watched: Watched,
        start: Option<Position>,
    ) -> Result<(Self, Position)> {
        require_streams(server)?;
        let mut changes = Self {
            server: server.clone(),
            watched,
            position: start,
            open: None,
            fragments: Vec::new(),
            splits_events: true,
            opened_at: None,
        };
        changes.open = Some(changes.reopen().await.map_err(explain)?);
        let position = changes.position()?;
        Ok((changes, position))
    }

    fn position(&self) -> Result<Position> {
        self.position.clone().ok_or_else(|| Error::local("the server gave no resume token"))
    }

    fn command(&self) -> Command {
        let options = raw::build(|options| {
            options.extend_from_slice(&self.watched.options);
            match &self.position {
                Some(Position::At(time)) => time.put(options, "startAtOperationTime"),
                // With a looked-up document, the event may now split differently, and the server
                // would refuse the token or send stray fragments. `read` skips what comes again.
                Some(position) if let Some(time) = position.split_event().and(position.time()) => {
                    time.put(options, "startAtOperationTime")
                }
                Some(Position::After(token)) => {
                    raw::put(options, "startAfter", Value::document(&token.0))
                }
                None => {}
            }
            if matches!(self.watched.scope, Scope::Cluster) {
                raw::put_bool(options, "allChangesForCluster", true);
            }
        });
        let mut stages = vec![stage("$changeStream", &options)];
        stages.extend_from_slice(&self.watched.stages);
        stages.extend(
            self.splits_events.then(|| stage("$changeStreamSplitLargeEvent", EMPTY_DOCUMENT)),
        );
        let command = match &self.watched.scope {
            Scope::Collection(namespace) => Command::on(namespace, "aggregate"),
            Scope::Database(database) => Command::on_database(database, "aggregate"),
            Scope::Cluster => Command::on_database("admin", "aggregate"),
        };
        with_pipeline(command, &stages, 0)
    }

    async fn reopen(&mut self) -> Result<(Session, Cursor)> {
        self.fragments.clear();
        let mut session = Session::start(&self.server).await?;
        let mut cursor = match session.open(self.command(), self.watched.pace).await {
            // Servers before 6.0.9 cannot split.
            Err(error) if classify::is_unknown_stage(&error, "SplitLargeEvent") => {
                self.splits_events = false;
                session.open(self.command(), self.watched.pace).await?
            }
            cursor => cursor?,
        };
        let first = session.next_reply(&mut cursor).await?;
        self.position = self.position.take().or(first.as_ref().and_then(end_of));
        self.opened_at = self.position.clone();
        Ok((session, cursor))
    }

    /// `before` is the position before these events.
    fn page(
        &self,
        events: Documents,
        before: Option<Position>,
        is_invalidated: bool,
    ) -> Result<Page> {
        let end = self.position()?;
        let time = end.time().unwrap_or_default();
        // The events of one transaction share a time, so only an empty page shows that they are all
        // in. A router may also be holding back an event of that time from another shard.
        let is_quiet = events.is_empty() && self.fragments.is_empty() && !self.server.is_router();
        let has_moved = match &self.opened_at {
            Some(Position::At(start)) => time > *start,
            start => start.as_ref() != Some(&end),
        };
        let wall_time = events.last().and_then(|last| raw::get(last, "wallTime"));
        let wall_time = wall_time
            .and_then(|it| Timestamp::from_millisecond(i64::from_le_bytes(it.fixed())).ok());
        Ok(Page {
            complete_through: if is_quiet && has_moved { time } else { time.previous() },
            // While the position moves with no events, the server may be searching through old changes.
            read_up_to: match is_quiet && before.as_ref() == Some(&end) {
                true => Timestamp::now(),
                false => wall_time.unwrap_or(time.instant()),
            },
            events,
            end,
            is_invalidated,
        })
    }

    async fn read(&mut self) -> Result<Page> {
        let (mut session, mut cursor) = match self.open.take() {
            Some(open) => open,
            None => self.reopen().await?,
        };
        let reply = tokio::time::timeout(SILENCE, session.next_reply(&mut cursor)).await;
        let reply = reply
            .unwrap_or(Ok(None))?
            .ok_or_else(|| Error::disconnected("the stream fell silent"))?;
        let (mut events, before) = (Documents::default(), self.position.clone());
        let split = self.position.as_ref().and_then(Position::split_event).map(str::to_owned);
        let is_new = |position: &Position| match (split.as_deref(), position.data()) {
            (Some(split), Some(data)) => data > split && !data.starts_with(split),
            _ => true,
        };
        for event in reply.documents() {
            if split.is_none() || Position::after(event).is_none_or(|it| is_new(&it)) {
                self.collect(event, &mut events);
            }
        }
        // Before server 6.0, a filter that hides the invalidate may also keep the position from passing it.
        let shows_invalidate = || {
            events.documents().last().and_then(|last| raw::get(last, "operationType")?.as_str())
                == Some("invalidate")
        };
        if reply.is_last()
            && self.server.wire_version < 17
            && !shows_invalidate()
            && !self.watched.stages.is_empty()
        {
            self.position = Some(self.next_invalidate().await?);
            return self.page(events, before, true);
        }
        let last = || Position::after(events.document(events.len().checked_sub(1)?));
        self.position = end_of(&reply)
            .filter(|end| self.fragments.is_empty() && is_new(end))
            .or_else(last)
            .or(self.position.take());
        self.open = (!reply.is_last()).then_some((session, cursor));
        self.page(events, before, reply.is_last())
    }

    async fn next_invalidate(&self) -> Result<Position> {
        let unfiltered =
            Watched { stages: Vec::new(), options: Vec::new(), ..self.watched.clone() };
        let (mut changes, _) = Self::open(&self.server, unfiltered, self.position.clone()).await?;
        loop {
            let page = Box::pin(changes.read()).await?;
            if page.is_invalidated {
                return Ok(page
                    .events
                    .documents()
                    .last()
                    .and_then(|last| Position::after(last))
                    .unwrap_or(page.end));
            }
        }
    }

    fn collect(&mut self, event: &[u8], events: &mut Documents) {
        // The server puts `splitEvent` straight after `_id`, or before it.
        let Some((_, split)) = raw::elements(event).take(2).find(|(key, _)| *key == b"splitEvent")
        else {
            return events.push(event, Origin::default());
        };
        let content =
            raw::elements(event).filter(|(key, _)| !matches!(*key, b"_id" | b"splitEvent"));
        content.for_each(|(key, value)| raw::put(&mut self.fragments, key, value));
        let number = |key| raw::get(split.bytes, key).and_then(Value::as_integer);
        if number("fragment") == number("of") {
            events.push_with(Origin::default(), |out| {
                raw::push_document(out, |out| {
                    raw::put(out, "_id", raw::get(event, "_id").unwrap_or(Value::NULL));
                    out.extend_from_slice(&std::mem::take(&mut self.fragments));
                });
            });
        }
    }

    /// The next page, which is empty if nothing happened within the wait. Outlasts elections and breaks.
    pub async fn next(&mut self) -> Result<Page> {
        let (mut retries, mut is_broken) = (self.watched.retry.start(), false);
        loop {
            match self.read().await {
                Err(error) if classify::can_resume(&error) => {
                    if !std::mem::replace(&mut is_broken, true) {
                        trace::note(format_args!(
                            "the stream broke, and is being resumed: {error}"
                        ));
                    }
                    retries.pause(error).await?;
                }
                page => return page.map_err(explain),
            }
        }
    }
}

/// Gives each page to `take` until that breaks, and fetches the next meanwhile. A signal ends the
/// wait for a page, and nothing cancels `take`.
pub async fn forward<P>(
    mut fetch: impl AsyncFnMut() -> Result<P>,
    mut take: impl AsyncFnMut(P) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let mut page = signal::unless_raised(fetch()).await??;
    loop {
        let mut next = pin!(maybe_done(fetch()));
        if alongside(take(page), next.as_mut()).await?.is_break() {
            return Ok(());
        }
        signal::unless_raised(next.as_mut()).await?;
        let Some(fetched) = next.take_output() else { return Ok(()) };
        page = fetched?;
    }
}

fn end_of(reply: &Reply) -> Option<Position> {
    raw::get_path(reply.bytes(), "cursor.postBatchResumeToken")?
        .as_document()
        .map(|token| Position::After(SavedBson(token.to_vec())))
}

fn explain(error: Error) -> Error {
    if !error.has_code(code::HISTORY_LOST) {
        return error;
    }
    error.with_message(
        "events were lost: the point to resume from has left the server's oplog (error 286)",
    )
}
