//! How far a backfill has got, kept so that no burst is applied twice.
//!
//! With transactions, the position is a document that commits with each burst, and the checkpoint
//! file only names it. Otherwise the file names each burst before it is sent.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{BACKFILLS, Checkpoint, CollectionCheckpoint, Identity, new_run_id};
use crate::error::{Effect, Error, Result};
use crate::format::json::describe;
use crate::format::raw::{self, Value};
use crate::mongo::classify::code;
use crate::mongo::server::Server;
use crate::mongo::session::Session;
use crate::mongo::write::Counts;
use crate::mongo::{Namespace, SavedBson};
use crate::runtime::trace;

/// How a backfill continues after a kill.
#[derive(Clone)]
pub struct Resume {
    pub checkpoint: PathBuf,
    pub in_doubt: Option<InDoubt>,
}

/// The user's decision about a burst that may have been applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InDoubt {
    Redo,
    Skip,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Position {
    /// `{_id: …}` of the last document that is done.
    pub after: Option<SavedBson>,
    pub counts: Counts,
}

/// The first and the last `_id` of a burst.
#[derive(Clone, Serialize, Deserialize)]
pub struct Span {
    first: SavedBson,
    pub last: SavedBson,
}

impl Span {
    pub fn of(ids: &[Value]) -> Self {
        let bound = |id: Option<&Value>| {
            SavedBson(raw::build(|bound| id.into_iter().for_each(|id| raw::put(bound, "_id", *id))))
        };
        Self { first: bound(ids.first()), last: bound(ids.last()) }
    }

    pub fn warn_of_repeat(&self) {
        trace::warn(format_args!(
            "{self} is sent again, so the counts may leave out what it did before"
        ));
    }
}

impl std::fmt::Display for Span {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [first, last] = [&self.first, &self.last].map(describe_bound);
        write!(f, "the burst from _id {first} to {last}")
    }
}

/// What the checkpoint file holds.
#[derive(Default, Serialize, Deserialize)]
struct Saved {
    position: Position,
    /// The `_id` of the document that has the true position, if there is one.
    document: Option<String>,
    /// A burst past the position that may have been applied.
    sent: Option<Span>,
    is_finished: bool,
}

#[derive(Default)]
pub struct Journal {
    pub position: Position,
    file: Option<Checkpoint>,
    document: Option<(String, CollectionCheckpoint)>,
    sent: Option<Span>,
    /// An earlier run may have applied part of `sent`, so no failure of this run clears it.
    is_redoing: bool,
    is_finished: bool,
}

impl Journal {
    pub async fn open(
        Resume { checkpoint, in_doubt }: &Resume,
        identity: Identity,
        server: &Arc<Server>,
        database: &str,
        is_idempotent: bool,
        has_transactions: bool,
    ) -> Result<Self> {
        let identity = identity.on("the deployment", &mut Session::start(server).await?).await?;
        let (file, saved) = Checkpoint::open::<Saved>(checkpoint, identity.clone())?;
        let is_new = saved.is_none();
        let Saved { position, document, sent, is_finished } = saved.unwrap_or_default();
        let namespace = Namespace { database: database.into(), collection: BACKFILLS.into() };
        let id = document
            .or_else(|| (is_new && has_transactions).then(|| format!("backfill-{}", new_run_id())));
        let document = id.map(|id| {
            (id.clone(), CollectionCheckpoint::new(server, namespace.clone(), id, identity))
        });
        let mut journal =
            Self { position, file: Some(file), document, sent, is_redoing: false, is_finished };
        if let Some((_, document)) = journal.document.as_mut().filter(|_| !is_finished) {
            match document.claim().await {
                Ok(Some(position)) => journal.position = position,
                Ok(None) if is_new => document.save(&journal.position).await?,
                Ok(None) => {
                    return Err(Error::usage(format!(
                        "the checkpoint's position is gone from {namespace}, so there is no \
                         telling what is done"
                    )));
                }
                // A user may have rights on one collection alone.
                Err(error) if is_new && error.has_code(code::UNAUTHORIZED) => {
                    journal.document = None
                }
                Err(error) => return Err(error),
            }
        }
        journal.resolve(in_doubt.or(is_idempotent.then_some(InDoubt::Redo)))?;
        journal.write_file().map(|()| journal)
    }

    fn resolve(&mut self, decision: Option<InDoubt>) -> Result<()> {
        let Some(sent) = &self.sent else { return Ok(()) };
        match decision {
            Some(InDoubt::Redo) => {
                sent.warn_of_repeat();
                self.is_redoing = true;
            }
            Some(InDoubt::Skip) => {
                trace::warn(format_args!("{sent} is skipped, though it may not have been applied"));
                self.position.after = self.sent.take().map(|sent| sent.last);
            }
            None => {
                return Err(Error::refused(format!(
                    "{sent} was under way when an earlier run ended, and the server keeps \
                     no record of it"
                ))
                .then(
                    "Add -INDOUBT redo to apply it to those that match now, or -INDOUBT \
                     skip to go on after it",
                )
                .with_effect(Effect::Unknown));
            }
        }
        Ok(())
    }

    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    fn write_file(&mut self) -> Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        file.save(&Saved {
            position: self.position.clone(),
            document: self.document.as_ref().map(|(id, _)| id.clone()),
            sent: self.sent.clone(),
            is_finished: self.is_finished,
        })
    }

    /// So that a kill during a pause leaves no burst in doubt.
    pub fn will_wait(&mut self) -> Result<()> {
        self.save()
    }

    /// Brings the file up to date, if it is what holds the position.
    fn save(&mut self) -> Result<()> {
        if self.document.is_some() { Ok(()) } else { self.write_file() }
    }

    pub fn will_send(&mut self, burst: &Span) -> Result<()> {
        if self.document.is_none() {
            self.sent = Some(burst.clone());
        }
        self.save()
    }

    pub async fn begin(&mut self, server: &Arc<Server>) -> Result<Session> {
        match &mut self.document {
            Some((_, document)) => document.begin().await,
            None => Session::transaction(server).await,
        }
    }

    pub async fn save_in(&self, transaction: &mut Session, position: &Position) -> Result<()> {
        let Some((_, document)) = &self.document else { return Ok(()) };
        document.save_in(transaction, position).await
    }

    pub fn advance(&mut self, position: Position) {
        (self.position, self.sent, self.is_redoing) = (position, None, false);
    }

    /// The file stays, so that the same command does not apply everything again.
    pub async fn finish(mut self) -> Result<()> {
        (self.is_finished, self.sent) = (true, None);
        self.write_file()?;
        if let Some((_, document)) = &self.document {
            // A document that is left behind is never read again.
            let _ = document.remove().await;
        }
        Ok(())
    }

    /// Saves what is known after `error`, and adds how to go on.
    pub fn stop(mut self, error: Error) -> Error {
        if error.effect == Effect::None && !self.is_redoing {
            self.sent = None;
        }
        // If this fails, the file still names the last burst as one that may have been applied.
        let _ = self.save();
        match (&self.file, &self.position.after) {
            (Some(_), _) => error.then("The same command goes on from the checkpoint"),
            (None, Some(last)) => {
                error.then(format_args!("The matches up to _id {} are done", describe_bound(last)))
            }
            (None, None) => error,
        }
    }
}

/// The `_id` of a bound `{_id: …}`, for a message.
fn describe_bound(bound: &SavedBson) -> String {
    raw::get(&bound.0, "_id").map_or_default(describe)
}
