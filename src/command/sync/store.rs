//! Where a sync has got to: in a file, or in a document that commits with each batch.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::checkpoint::{self, Checkpoint, Identity, SavedBson};
use crate::error::{Error, Result};
use crate::format::raw::{self, Value};
use crate::mongo::changes::{ClusterTime, Position};
use crate::mongo::query::Query;
use crate::mongo::scan::Range;
use crate::mongo::server::Server;
use crate::mongo::session::{Command, Session};
use crate::mongo::write::{Order, Statement, Writer};
use crate::mongo::{Namespace, fetch};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    /// Where the stream goes on. `None` for a standalone source.
    pub position: Option<Position>,
    /// The collections whose load has not finished, by source name.
    pub loads: BTreeMap<String, Load>,
    /// Up to this time the target may be ahead of the stream. An event until then only says
    /// which document to copy, as it was at this time.
    pub horizon: Option<ClusterTime>,
    /// Documents that met a duplicate while others were not up to date yet: `{source, _id}`.
    pub deferred: Vec<SavedBson>,
    /// Sources whose indexes are made once the stream has passed the horizon, and a unique one can hold.
    pub indexes_due: BTreeSet<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Load {
    /// What is still to be read.
    pub rest: Range,
    /// Whether anything may have been written.
    pub has_begun: bool,
    /// Whether the target's documents give way to the source's.
    pub replaces: bool,
}

pub enum Store {
    File(Checkpoint),
    Collection(Box<Ledger>),
}

pub struct Ledger {
    server: Arc<Server>,
    namespace: Namespace,
    identity: Identity,
    /// The newest run owns the checkpoint, and every save of another fails.
    run: String,
    has_claimed: bool,
    /// The session whose transaction may be open, as the document has it.
    session: Option<Vec<u8>>,
}

impl Store {
    pub fn in_file(path: &Path, identity: Identity) -> Result<Self> {
        Checkpoint::lock(path, identity).map(Self::File)
    }

    pub fn in_collection(server: &Arc<Server>, namespace: Namespace, identity: Identity) -> Self {
        Self::Collection(Box::new(Ledger {
            server: server.clone(),
            namespace,
            identity,
            run: crate::rejects::Rejects::new_run(),
            has_claimed: false,
            session: None,
        }))
    }

    /// Takes the checkpoint over and reads it.
    pub async fn claim(&mut self, ignores_saved: bool) -> Result<Option<State>> {
        match self {
            Self::File(checkpoint) if ignores_saved && !checkpoint.is_for_another_job()? => {
                Ok(None)
            }
            Self::File(checkpoint) => checkpoint.read(),
            Self::Collection(ledger) => {
                ledger.claim().await.map(|state| state.filter(|_| !ignores_saved))
            }
        }
    }

    pub async fn save(&mut self, state: &State) -> Result<()> {
        match self {
            Self::File(checkpoint) => checkpoint.save(state),
            Self::Collection(ledger) => {
                ledger.save(&mut Session::for_writing(&ledger.server).await?, state).await
            }
        }
    }

    /// A transaction that has saved `state`, if the checkpoint can be part of one.
    pub async fn begin(&mut self, state: &State) -> Result<Option<Session>> {
        let Self::Collection(ledger) = self else { return Ok(None) };
        let mut transaction = Session::transaction(&ledger.server).await?;
        let id = transaction.id()?;
        if ledger.session.as_ref() != Some(&id) {
            let mut session = Session::for_writing(&ledger.server).await?;
            end_session(&mut session, ledger.session.as_deref()).await;
            ledger
                .set(&mut session, false, |fields| {
                    raw::put(fields, "session", Value::document(&id))
                })
                .await?;
            ledger.session = Some(id);
        }
        ledger.save(&mut transaction, state).await?;
        Ok(Some(transaction))
    }
}

/// A dead run's transaction would hold its locks for a minute.
async fn end_session(session: &mut Session, id: Option<&[u8]>) {
    let Some(id) = id else { return };
    let name = "killSessions";
    // Firestore lacks the command, and has no locks to free.
    let _ = session
        .ask(Command::with("admin", name, |body| raw::put_array(body, name, [Value::document(id)])))
        .await;
}

impl Ledger {
    fn put_id(&self, filter: &mut Vec<u8>) {
        raw::put_string(filter, "_id", format!("sync-{}", self.identity.settings));
    }

    async fn read(&self, session: &mut Session) -> Result<Option<Vec<u8>>> {
        Ok(fetch::all(
            session,
            Query::matching(raw::build(|filter| self.put_id(filter))).command(&self.namespace),
        )
        .await?
        .pop())
    }

    async fn claim(&mut self) -> Result<Option<State>> {
        let mut session = Session::for_writing(&self.server).await?;
        let before = self.read(&mut session).await?.unwrap_or_default();
        let is_ours = raw::get(&before, "run").and_then(Value::as_str) == Some(&self.run);
        if is_ours || !self.has_claimed {
            end_session(&mut session, raw::get(&before, "session").and_then(Value::as_document))
                .await;
        }
        // The write waits for any commit that is under way, so what is read after it is final.
        self.set(&mut session, !self.has_claimed, |fields| {
            raw::put_string(fields, "run", &self.run);
            raw::put_string(fields, "job", &self.identity.job);
            raw::put_string(fields, "claimed", format!("{:.9}", jiff::Timestamp::now()));
        })
        .await?;
        self.has_claimed = true;
        let document = self.read(&mut session).await?.unwrap_or_default();
        let text = raw::get(&document, "checkpoint").map(Value::text).unwrap_or_default();
        checkpoint::parse(text, &self.identity)
            .map_err(|error| error.at(format_args!("the checkpoint in {}", self.namespace)))
    }

    async fn save(&self, session: &mut Session, state: &State) -> Result<()> {
        let text = checkpoint::to_text(&self.identity, state)?;
        self.set(session, false, |fields| raw::put_string(fields, "checkpoint", text)).await
    }

    async fn set(
        &self,
        session: &mut Session,
        takes_over: bool,
        fields: impl FnOnce(&mut Vec<u8>),
    ) -> Result<()> {
        let statement = raw::build(|statement| {
            raw::put_document(statement, "q", |filter| {
                self.put_id(filter);
                if !takes_over {
                    raw::put_string(filter, "run", &self.run);
                }
            });
            raw::put_document(statement, "u", |update| raw::put_document(update, "$set", fields));
            raw::put_bool(statement, "upsert", takes_over);
        });
        let mut writer = Writer { session, namespace: &self.namespace, order: Order::Any };
        let mut outcome = writer.write_again_if_lost(Statement::UpdateOne, &[&statement]).await?.0;
        match outcome.refusals.pop() {
            Some((_, error)) => Err(error),
            None if outcome.counts.affected() == 0 => Err(Error::local(format!(
                "another run has taken over the checkpoint in {}, so this one stops",
                self.namespace
            ))),
            None => Ok(()),
        }
    }
}
