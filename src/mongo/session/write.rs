//! Sending a write, and sending it again only where that cannot apply it twice.

use bson::RawDocumentBuf;

use super::{Command, Session, without_effect};
use crate::error::{Effect, Error, Result, Retry};
use crate::format::raw;
use crate::mongo::classify;
use crate::runtime::signal;

/// How much a write command can change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    OneDocument,
    /// One document for each of its statements.
    Statements,
    /// Any number of documents, or the catalog. The server keeps no record by which to replay it.
    Unbounded,
}

impl Session {
    /// Whether the server recognises a write that is sent again, and answers as it did before.
    pub fn replays_writes(&self) -> bool {
        self.server.replays_writes && !self.in_transaction()
    }

    /// Sends a write and waits for its write concern. It is sent again after a transient failure
    /// if it had no effect, or if the server replays it.
    pub async fn write(&mut self, mut command: Command, reach: Reach) -> Result<RawDocumentBuf> {
        self.reads_from_primary = true;
        let replays = reach != Reach::Unbounded && self.replays_writes();
        let Some(number) = &mut self.write_number else {
            // Without a commit, a write in a transaction has no effect.
            return self.send(command).await.and_then(acknowledged).map_err(without_effect);
        };
        if replays {
            *number += 1;
            raw::put_integer(&mut command.body, "txnNumber", *number);
        }
        command.put_serialized("writeConcern", &self.server.write_concern)?;
        let (mut retries, mut effect) = (self.retries(), Effect::None);
        loop {
            let mut error = match self.write_once(command.clone()).await.and_then(acknowledged) {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            // A throttled command may have done a part of its work, but one document has no parts.
            if reach == Reach::OneDocument && error.retry == Retry::Overload {
                error = without_effect(error);
            }
            error = error.after(effect);
            effect = error.effect;
            if !error.is_transient() || (error.is_in_doubt() && !replays) {
                return Err(error);
            }
            retries.pause(error).await?;
        }
    }

    /// Sends a command that may write, exactly as it is.
    pub async fn write_once(&mut self, command: Command) -> Result<RawDocumentBuf> {
        let outcome = signal::await_write(&command.name.clone(), self.send(command)).await;
        // The server goes on with a write after its client has gone, unless it is told to stop.
        if outcome.is_err() {
            let id = self.id()?;
            Self::kill(&self.server, &id).await;
        }
        outcome?
    }

    /// Whether a write that does no harm twice should be repeated after `error`. Where the
    /// server replays writes, [`Session::write`] has used up the retries already.
    pub fn should_repeat(&self, error: &Error) -> bool {
        error.is_in_doubt() && error.is_transient() && !self.replays_writes()
    }

    /// Sends a command that changes the catalog and does no harm twice, again if its reply is lost.
    /// Also returns whether it was sent again.
    pub async fn alter(&mut self, command: Command) -> (Result<()>, bool) {
        let (mut retries, mut effect) = (self.retries(), Effect::None);
        loop {
            let was_resent = effect == Effect::Unknown;
            match self.write(command.clone(), Reach::Unbounded).await {
                Err(error) if error.is_in_doubt() && error.is_transient() => {
                    effect = Effect::Unknown;
                    if let Err(error) = retries.pause(error).await {
                        return (Err(error), was_resent);
                    }
                }
                reply => return (reply.map(drop).map_err(|error| error.after(effect)), was_resent),
            }
        }
    }
}

fn acknowledged(reply: RawDocumentBuf) -> Result<RawDocumentBuf> {
    classify::check_acknowledged(reply.as_bytes()).map(|()| reply)
}
