//! One server session. Reads and cursors are here; writes and transactions have a file each.

mod command;
pub mod reserved;
mod transaction;
mod write;

use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use bson::RawDocumentBuf;
pub use command::Command;
use futures_util::StreamExt;
use mongodb::ClientSession;
use mongodb::options::{ReadPreference, SelectionCriteria};
use mongodb::raw_batch_cursor::{RawBatch, SessionRawBatchCursor};
pub use transaction::TransactionRetries;
pub use write::Reach;

use super::classify;
use super::server::Server;
use crate::error::{Effect, Error, Result};
use crate::format::documents::Documents;
use crate::format::raw::{self, Value};
use crate::runtime::retry::{self, Retries, RetryPolicy};
use crate::runtime::trace;

/// Above any number that the driver gave this server session in an earlier life.
const FIRST_WRITE_NUMBER: i64 = 1 << 32;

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

impl AsRef<[u8]> for Reply {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

impl Reply {
    pub fn into_documents(self) -> Documents {
        let reply = Arc::new(self);
        Documents::within(reply.clone(), reply.documents())
    }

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
    /// Taken only when the session ends.
    driver: Option<ClientSession>,
    /// The number of the last write; `None` in a transaction, which the driver numbers.
    write_number: Option<i64>,
    /// Set once it has written, so that it then reads its own writes.
    reads_from_primary: bool,
    /// The last command was abandoned or lost its connection, so the server may still be running it.
    is_unanswered: bool,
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
            is_unanswered: false,
        })
    }

    /// A session that reads from the primary whatever the URI prefers, since writes hang on what it reads.
    pub async fn for_writing(server: &Arc<Server>) -> Result<Self> {
        let mut session = Self::start(server).await?;
        session.reads_from_primary = true;
        Ok(session)
    }

    pub fn read_from_primary(&mut self) {
        self.reads_from_primary = true;
    }

    pub fn in_transaction(&self) -> bool {
        self.write_number.is_none()
    }

    fn driver(&mut self) -> Result<&mut ClientSession> {
        self.driver.as_mut().ok_or_else(|| Error::local("the session has ended"))
    }

    /// In a transaction nothing is retried alone: the whole transaction is.
    pub fn retries(&self) -> Retries {
        if self.in_transaction() { RetryPolicy::NEVER } else { self.server.retry }.start()
    }

    fn read_preference(&self) -> SelectionCriteria {
        let preferred =
            self.server.client.selection_criteria().filter(|_| !self.reads_from_primary);
        preferred.cloned().unwrap_or(ReadPreference::Primary.into())
    }

    /// Runs one request of the driver, within `socketTimeoutMS`. A failure has the effect of a write.
    async fn request<T>(
        &mut self,
        name: &str,
        send: impl AsyncFnOnce(&mut ClientSession) -> mongodb::error::Result<T>,
    ) -> Result<T> {
        let (started, limit) = (Instant::now(), self.server.socket_timeout);
        self.is_unanswered = true;
        let reply = send(self.driver()?);
        let outcome = retry::explain_wait(AnswerTo(name), async {
            match tokio::time::timeout(limit.unwrap_or(Duration::MAX), reply).await {
                Ok(reply) => reply.map_err(classify::of_command),
                Err(_) => Err(classify::lost_reply("no reply within socketTimeoutMS")),
            }
        });
        let outcome = outcome.await;
        self.is_unanswered =
            outcome.as_ref().is_err_and(|error| error.is_in_doubt() && error.code().is_none());
        let word = if outcome.is_ok() { "done" } else { "failed" };
        trace::verbose(format_args!("{name}: {word} in {:.1?}", started.elapsed()));
        outcome
    }

    /// Sends a command once.
    pub async fn send(&mut self, command: Command) -> Result<RawDocumentBuf> {
        let (name, preference) = (command.name.clone(), self.read_preference());
        let database = self.server.client.database(&command.database);
        let request = database.run_raw_command(command.close()?).selection_criteria(preference);
        self.request(&name, async move |driver| request.session(driver).as_raw().await).await
    }

    /// Sends a command that changes nothing, again after a transient failure.
    pub async fn ask(&mut self, command: Command) -> Result<RawDocumentBuf> {
        let mut retries = self.retries();
        loop {
            match self.send(command.clone()).await.map_err(without_effect) {
                Err(error) if error.is_transient() => retries.pause(error).await?,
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

    /// Opens a cursor, again after a transient failure.
    pub async fn open(&mut self, command: Command, pace: Pace) -> Result<Cursor> {
        let mut retries = self.retries();
        loop {
            match self.open_once(command.clone(), pace).await.map_err(without_effect) {
                Err(error) if error.allows_new_cursor() => retries.pause(error).await?,
                cursor => return cursor,
            }
        }
    }

    pub async fn open_once(&mut self, command: Command, pace: Pace) -> Result<Cursor> {
        let (name, preference) = (command.name.clone(), self.read_preference());
        let database = self.server.client.database(&command.database);
        let mut request = database
            .run_raw_cursor_command(command.close()?)
            .selection_criteria(preference)
            .batch_size(pace.batch_size);
        if let Some(wait) = pace.wait {
            request = request.max_time(wait);
        }
        let cursor = self.request(&name, async move |driver| request.session(driver).batch().await);
        cursor.await.map(Cursor)
    }

    /// The cursor's next reply. A lost one cannot be asked for again.
    pub async fn next_reply(&mut self, cursor: &mut Cursor) -> Result<Option<Reply>> {
        let next = async |driver: &mut _| cursor.0.stream(driver).next().await.transpose();
        Ok(self.request("batch", next).await.map_err(without_effect)?.map(Reply))
    }

    /// The `lsid` that the server knows it by.
    pub fn id(&mut self) -> Result<Vec<u8>> {
        id_of(self.driver()?)
    }

    /// A cursor lives as long as its session, and an unused session for 30 minutes.
    pub async fn keep_alive(&mut self) {
        let Ok(id) = self.id() else { return };
        // Any failure that matters will show at the next fetch.
        if !self.in_transaction() {
            let _ = self.send(about_sessions("refreshSessions", &[&id])).await;
        }
    }

    /// Stops what another session is running, and rolls its transaction back, as far as that is possible.
    pub async fn kill(server: &Arc<Server>, id: &[u8]) {
        let kill = async {
            Self::for_writing(server).await?.send(about_sessions("killSessions", &[id])).await
        };
        // The server ends an abandoned session by itself in time, and Firestore lacks the command.
        let _ = tokio::time::timeout(Duration::from_secs(1), kill).await;
    }
}

fn id_of(driver: &ClientSession) -> Result<Vec<u8>> {
    bson::serialize_to_vec(driver.id()).map_err(|error| Error::local(error.to_string()))
}

fn about_sessions(name: &'static str, ids: &[&[u8]]) -> Command {
    let ids = ids.iter().map(|id| Value::document(id));
    Command::with("admin", name, |body| raw::put_array(body, name, ids))
}

fn without_effect(error: Error) -> Error {
    error.with_effect(Effect::None)
}

struct AnswerTo<'a>(&'a str);

impl std::fmt::Display for AnswerTo<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "the server to answer ({})", self.0)
    }
}
