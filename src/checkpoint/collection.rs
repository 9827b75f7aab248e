//! A checkpoint that is a document, so that it commits together with the writes that it records.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Identity;
use crate::error::{Error, Result};
use crate::format::raw::{self, Value};
use crate::mongo::query::Query;
use crate::mongo::server::Server;
use crate::mongo::session::Session;
use crate::mongo::update::Change;
use crate::mongo::write::{Order, Statement, Writer};
use crate::mongo::{Namespace, fetch};

/// The collection, beside the one that they change, in which backfills keep their checkpoints.
pub const BACKFILLS: &str = "mongopipe.backfills";

pub struct CollectionCheckpoint {
    server: Arc<Server>,
    namespace: Namespace,
    /// The document's `_id`.
    id: String,
    pub(super) identity: Identity,
    /// The newest run owns the checkpoint, and every save of another fails.
    run: String,
    has_claimed: bool,
    /// The session whose transaction may be open, as the document has it.
    session: Option<Vec<u8>>,
}

impl CollectionCheckpoint {
    pub fn new(server: &Arc<Server>, namespace: Namespace, id: String, identity: Identity) -> Self {
        let run = super::new_run_id();
        Self {
            server: server.clone(),
            namespace,
            id,
            identity,
            run,
            has_claimed: false,
            session: None,
        }
    }

    /// Starts a transaction that a later run can find and end, should this one be killed.
    pub async fn begin(&mut self) -> Result<Session> {
        let mut transaction = Session::transaction(&self.server).await?;
        let id = transaction.id()?;
        if self.session.as_ref() != Some(&id) {
            if let Some(earlier) = &self.session {
                Session::kill(&self.server, earlier).await;
            }
            let mut session = Session::for_writing(&self.server).await?;
            self.set(&mut session, false, |fields| {
                raw::put(fields, "session", Value::document(&id))
            })
            .await?;
            self.session = Some(id);
        }
        Ok(transaction)
    }

    pub async fn save<S: Serialize>(&self, state: &S) -> Result<()> {
        self.save_in(&mut Session::for_writing(&self.server).await?, state).await
    }

    pub async fn remove(&self) -> Result<()> {
        let mut session = Session::for_writing(&self.server).await?;
        let mut writer =
            Writer { session: &mut session, namespace: &self.namespace, order: Order::Any };
        let own = Query::matching(raw::build(|filter| self.put_id(filter)));
        writer.change(&own, Change::Delete, true).await.map(drop)
    }

    fn put_id(&self, filter: &mut Vec<u8>) {
        raw::put_string(filter, "_id", &self.id);
    }

    async fn read(&self, session: &mut Session) -> Result<Option<Vec<u8>>> {
        Ok(fetch::all(
            session,
            Query::matching(raw::build(|filter| self.put_id(filter))).command(&self.namespace),
        )
        .await?
        .pop())
    }

    /// Takes the checkpoint over and reads it.
    pub async fn claim<S: DeserializeOwned>(&mut self) -> Result<Option<S>> {
        let document = self.take_over().await?;
        let text = raw::get(&document, "checkpoint").map_or_default(Value::text);
        super::parse(text, &mut self.identity)
            .map_err(|error| error.at(format_args!("the checkpoint in {}", self.namespace)))
    }

    pub(super) async fn take_over(&mut self) -> Result<Vec<u8>> {
        let mut session = Session::for_writing(&self.server).await?;
        let before = self.read(&mut session).await?.unwrap_or_default();
        let is_ours = raw::get(&before, "run").and_then(Value::as_str) == Some(&self.run);
        // A dead run's transaction would hold its locks for a minute.
        if let Some(id) = raw::get(&before, "session").and_then(Value::as_document)
            && (is_ours || !self.has_claimed)
        {
            Session::kill(&self.server, id).await;
        }
        // The write waits for any commit that is under way, so what is read after it is final.
        self.set(&mut session, !self.has_claimed, |fields| {
            raw::put_string(fields, "run", &self.run);
            raw::put_string(fields, "job", &self.identity.job);
            raw::put_string(fields, "claimed", format!("{:.9}", jiff::Timestamp::now()));
        })
        .await?;
        self.has_claimed = true;
        Ok(self.read(&mut session).await?.unwrap_or_default())
    }

    pub async fn save_in<S: Serialize>(&self, session: &mut Session, state: &S) -> Result<()> {
        let text = super::to_text(&self.identity, state)?;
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
        let outcome = writer.write_again_if_lost(Statement::UpdateOne, &[&statement]).await?;
        match outcome.unless_refused()?.affected() {
            0 => Err(Error::local(format!(
                "another run has taken over the checkpoint in {}, so this one stops",
                self.namespace
            ))),
            _ => Ok(()),
        }
    }
}
