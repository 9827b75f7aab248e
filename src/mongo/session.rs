//! Commands, cursors and transactions on one server session.

use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use bson::RawDocumentBuf;
use futures_util::StreamExt;
use mongodb::ClientSession;
use mongodb::error::UNKNOWN_TRANSACTION_COMMIT_RESULT;
use mongodb::options::{ReadPreference, SelectionCriteria};
use mongodb::raw_batch_cursor::{RawBatch, SessionRawBatchCursor};

use super::classify::{self, is_passing};
use super::server::Server;
use crate::error::{Error, Kind, Result};
use crate::format::raw::{self, Value};
use crate::retry::{Retries, RetryPolicy};
use crate::trace;

/// Above any number that the driver gave this server session in an earlier life.
const FIRST_WRITE_NUMBER: i64 = 1 << 32;

/// A command under construction.
#[derive(Clone)]
pub struct Command {
    database: String,
    name: &'static str,
    /// An open document, for adding elements with [`raw`].
    pub body: Vec<u8>,
}

impl Command {
    /// A command on a collection.
    pub fn on(namespace: &super::Namespace, name: &'static str) -> Self {
        Self::with(&namespace.database, name, |body| {
            raw::put_string(body, name, &namespace.collection)
        })
    }

    /// A command on a database.
    pub fn on_database(database: &str, name: &'static str) -> Self {
        Self::with(database, name, |body| raw::put_integer(body, name, 1))
    }

    /// A command whose first element, `name`, is written by `first`.
    pub fn with(database: &str, name: &'static str, first: impl FnOnce(&mut Vec<u8>)) -> Self {
        let mut body = Vec::new();
        raw::open(&mut body);
        first(&mut body);
        Self { database: database.to_owned(), name, body }
    }

    fn put_serialized(&mut self, key: &str, value: &impl serde::Serialize) -> Result<()> {
        let document = bson::serialize_to_vec(value)
            .map_err(|error| Error::usage(format!("{key}: {error}")))?;
        raw::put(&mut self.body, key, Value::document(&document));
        Ok(())
    }

    fn close(mut self) -> Result<RawDocumentBuf> {
        raw::close(&mut self.body, 0);
        RawDocumentBuf::from_bytes(self.body).map_err(|error| Error::local(error.to_string()))
    }
}

/// How a cursor is read.
#[derive(Clone, Copy, Default)]
pub struct Pace {
    pub batch_size: u32,
    /// How long a tailing cursor waits for news.
    pub wait: Option<Duration>,
}

pub struct Cursor(SessionRawBatchCursor);

/// One reply of a cursor, exactly as it came off the wire.
pub struct Reply(RawBatch);

impl Reply {
    pub fn bytes(&self) -> &[u8] {
        self.0.as_raw_document().as_bytes()
    }

    pub fn documents(&self) -> impl Iterator<Item = &[u8]> {
        let batch = ["cursor.nextBatch", "cursor.firstBatch"]
            .iter()
            .find_map(|path| raw::get_path(self.bytes(), path));
        batch.unwrap_or(Value::NULL).items().map(|document| document.bytes)
    }

    pub fn is_last(&self) -> bool {
        raw::get_path(self.bytes(), "cursor.id").and_then(Value::as_integer) == Some(0)
    }
}

pub struct Session {
    pub server: Arc<Server>,
    /// Taken only on drop.
    driver: Option<ClientSession>,
    /// The number of the last write; `None` in a transaction, which the driver numbers.
    write_number: Option<i64>,
    /// Set once it has written, so that it then reads its own writes.
    reads_from_primary: bool,
}

impl Drop for Session {
    fn drop(&mut self) {
        if let (Some(driver), Some(number)) = (self.driver.take(), self.write_number) {
            self.server
                .idle_sessions
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .push((driver, number));
        }
    }
}

impl Session {
    pub async fn start(server: &Arc<Server>) -> Result<Self> {
        let idle = server.idle_sessions.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let (driver, number) = match idle {
            Some(idle) => idle,
            None => {
                (server.client.start_session().causal_consistency(false).await?, FIRST_WRITE_NUMBER)
            }
        };
        Ok(Self {
            server: server.clone(),
            driver: Some(driver),
            write_number: Some(number),
            reads_from_primary: false,
        })
    }

    /// A session that reads from the primary whatever the URI prefers, since writes hang on what it reads.
    pub async fn for_writing(server: &Arc<Server>) -> Result<Self> {
        let mut session = Self::start(server).await?;
        session.reads_from_primary = true;
        Ok(session)
    }

    /// A session that is one transaction. Dropping it without a commit aborts.
    pub async fn transaction(server: &Arc<Server>) -> Result<Self> {
        let mut driver = server.client.start_session().causal_consistency(false).await?;
        driver
            .start_transaction()
            .write_concern(server.write_concern.clone())
            .selection_criteria(ReadPreference::Primary.into())
            .await?;
        Ok(Self {
            server: server.clone(),
            driver: Some(driver),
            write_number: None,
            reads_from_primary: true,
        })
    }

    pub fn in_transaction(&self) -> bool {
        self.write_number.is_none()
    }

    /// Whether the server recognises a write that is sent again, and answers as it did before.
    pub fn replays_writes(&self) -> bool {
        self.server.replays_writes && !self.in_transaction()
    }

    fn driver(&mut self) -> Result<&mut ClientSession> {
        self.driver.as_mut().ok_or_else(|| Error::local("the session has ended"))
    }

    /// In a transaction nothing is retried alone: the whole transaction is.
    pub fn retries(&self) -> Retries {
        let never = RetryPolicy { interval: None, max_retries: Some(0) };
        if self.in_transaction() { never } else { self.server.retry }.start()
    }

    fn read_preference(&self) -> SelectionCriteria {
        let preferred =
            self.server.client.selection_criteria().filter(|_| !self.reads_from_primary);
        preferred.cloned().unwrap_or(ReadPreference::Primary.into())
    }

    /// Sends a command once.
    pub async fn send(&mut self, command: Command) -> Result<RawDocumentBuf> {
        let (server, name, preference) =
            (self.server.clone(), command.name, self.read_preference());
        let database = server.client.database(&command.database);
        let request = database.run_raw_command(command.close()?).selection_criteria(preference);
        timed(server.socket_timeout, name, request.session(self.driver()?).as_raw()).await
    }

    /// Sends a command that changes nothing, again if the connection breaks.
    pub async fn ask(&mut self, command: Command) -> Result<RawDocumentBuf> {
        let mut retries = self.retries();
        loop {
            match self.send(command.clone()).await {
                Err(error) if is_passing(&error) => retries.pause(error).await?,
                reply => return reply,
            }
        }
    }

    /// Adds the URI's read concern, which a transaction has already.
    pub fn with_read_concern(&self, mut command: Command) -> Result<Command> {
        if let Some(concern) =
            self.server.client.read_concern().filter(|_| {
                !self.in_transaction() && raw::get(&command.body, "readConcern").is_none()
            })
        {
            command.put_serialized("readConcern", concern)?;
        }
        Ok(command)
    }

    /// Opens a cursor, again if the connection breaks.
    pub async fn open(&mut self, command: Command, pace: Pace) -> Result<Cursor> {
        let (server, name, preference) =
            (self.server.clone(), command.name, self.read_preference());
        let database = server.client.database(&command.database);
        let command = command.close()?;
        let mut retries = self.retries();
        loop {
            let mut request = database
                .run_raw_cursor_command(command.clone())
                .selection_criteria(preference.clone())
                .batch_size(pace.batch_size);
            if let Some(wait) = pace.wait {
                request = request.max_time(wait);
            }
            match timed(server.socket_timeout, name, request.session(self.driver()?).batch()).await
            {
                Err(error) if is_passing(&error) => retries.pause(error).await?,
                cursor => return cursor.map(Cursor),
            }
        }
    }

    /// The cursor's next reply. A lost one cannot be asked for again.
    pub async fn next_reply(&mut self, cursor: &mut Cursor) -> Result<Option<Reply>> {
        let timeout = self.server.socket_timeout;
        let mut replies = cursor.0.stream(self.driver()?);
        timed(timeout, "batch", async { replies.next().await.transpose() })
            .await
            .map(|reply| reply.map(Reply))
    }

    /// The `lsid` that the server knows it by.
    pub fn id(&mut self) -> Result<Vec<u8>> {
        bson::serialize_to_vec(self.driver()?.id()).map_err(|error| Error::local(error.to_string()))
    }

    /// A cursor lives as long as its session, and an unused session for 30 minutes.
    pub async fn keep_alive(&mut self) {
        let Ok(id) = self.id() else { return };
        let name = "refreshSessions";
        let refresh =
            Command::with("admin", name, |body| raw::put_array(body, name, [Value::document(&id)]));
        // Any failure that matters will show at the next fetch.
        if !self.in_transaction() {
            let _ = self.send(refresh).await;
        }
    }

    /// Sends a write and waits for its write concern. After a lost reply it is sent again only
    /// if it is `replayable` and the server replays; otherwise the error is [`Kind::Lost`], and
    /// the write may have happened. [`Kind::Unreachable`] means that it did not.
    pub async fn write(
        &mut self,
        mut command: Command,
        replayable: bool,
    ) -> Result<RawDocumentBuf> {
        self.reads_from_primary = true;
        let replays = replayable && self.replays_writes();
        let Some(number) = &mut self.write_number else {
            return acknowledged(self.send(command).await?);
        };
        if replays {
            *number += 1;
            raw::put_integer(&mut command.body, "txnNumber", *number);
        }
        command.put_serialized("writeConcern", &self.server.write_concern)?;
        let mut retries = self.retries();
        let mut maybe_applied = false;
        loop {
            let mut error = match self.send(command.clone()).await.and_then(acknowledged) {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            let may_resend =
                error.kind == Kind::Unreachable || (error.kind == Kind::Lost && replays);
            maybe_applied |= error.kind == Kind::Lost;
            if maybe_applied {
                error.kind = Kind::Lost;
            }
            if !may_resend {
                return Err(error);
            }
            retries.pause(error).await?;
        }
    }

    /// Sends a command that changes the catalog and does no harm twice, again if its reply is lost.
    /// Also returns whether it was sent again.
    pub async fn alter(&mut self, command: Command) -> (Result<()>, bool) {
        let (mut retries, mut was_resent) = (self.retries(), false);
        loop {
            match self.write(command.clone(), false).await {
                Err(error) if error.kind == Kind::Lost => match retries.pause(error).await {
                    Ok(()) => was_resent = true,
                    Err(error) => return (Err(error.outcome_unknown()), was_resent),
                },
                reply => return (reply.map(drop), was_resent),
            }
        }
    }

    /// Commits, asking again for as long as the answer is unknown and retries remain.
    pub async fn commit(mut self) -> Result<()> {
        let mut retries = self.server.retry.start();
        loop {
            let started = Instant::now();
            let Err(failure) = self.driver()?.commit_transaction().await else {
                trace::info(format_args!("committed in {:.1?}", started.elapsed()));
                return Ok(());
            };
            let is_unknown = failure.contains_label(UNKNOWN_TRANSACTION_COMMIT_RESULT);
            let error = Error::from(failure);
            if !is_unknown && !is_passing(&error) {
                return Err(error);
            }
            retries.pause(error).await.map_err(Error::outcome_unknown)?;
        }
    }

    pub async fn abort(mut self) {
        // The server aborts an abandoned transaction by itself, so a failure here loses nothing.
        if let Ok(driver) = self.driver() {
            let _ = tokio::time::timeout(
                Duration::from_secs(2),
                driver.abort_transaction().into_future(),
            )
            .await;
        }
        trace::info(format_args!("rolled back"));
    }
}

async fn timed<T>(
    limit: Option<Duration>,
    name: &str,
    work: impl Future<Output = mongodb::error::Result<T>>,
) -> Result<T> {
    let started = Instant::now();
    let outcome = match limit {
        None => work.await.map_err(Error::from),
        Some(limit) => match tokio::time::timeout(limit, work).await {
            Ok(outcome) => outcome.map_err(Error::from),
            Err(_) => {
                Err(Error::new(Kind::Lost, format!("no reply within {limit:?} (socketTimeoutMS)")))
            }
        },
    };
    let word = if outcome.is_ok() { "done" } else { "failed" };
    trace::verbose(format_args!("{name}: {word} in {:.1?}", started.elapsed()));
    outcome
}

/// The error that an entry of `writeErrors`, or a `writeConcernError`, stands for.
pub fn error_in(entry: &[u8]) -> Error {
    let code = raw::get(entry, "code").and_then(Value::as_integer).unwrap_or_default();
    let message = raw::get(entry, "errmsg")
        .map(|text| String::from_utf8_lossy(text.text()))
        .unwrap_or_default();
    let error = classify::from_reply(code as i32, &message);
    match raw::get_path(entry, "errInfo.details") {
        Some(details) => {
            Error::new(error.kind, format!("{error}: {}", crate::format::json::describe(details)))
        }
        None => error,
    }
}

/// A reply of `ok: 1` can still say that the primary went away, or that too few members have the write.
fn acknowledged(reply: RawDocumentBuf) -> Result<RawDocumentBuf> {
    let refusals = raw::get(reply.as_bytes(), "writeErrors").unwrap_or(Value::NULL);
    if let Some(lost) = refusals.items().map(|entry| error_in(entry.bytes)).find(is_passing) {
        return Err(lost);
    }
    match raw::get(reply.as_bytes(), "writeConcernError").map(|entry| error_in(entry.bytes)) {
        None => Ok(reply),
        Some(error) if is_passing(&error) => Err(error),
        Some(error) => Err(error.at("the write was not acknowledged").outcome_unknown()),
    }
}
