//! A checkpoint that is a document, so that it commits together with the writes that it records.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Claim, Identity};
use crate::error::Result;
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
    pub(super) claim: Claim,
    pub(super) identity: Identity,
    has_claimed: bool,
    /// The session whose transaction may be open, as the document has it.
    session: Option<Vec<u8>>,
}

impl CollectionCheckpoint {
    pub fn new(server: &Arc<Server>, namespace: Namespace, id: String, identity: Identity) -> Self {
        let (server, run) = (server.clone(), super::new_run_id());
        Self {
            claim: Claim { server, namespace, id, run },
            identity,
            has_claimed: false,
            session: None,
        }
    }

    /// Starts a transaction that a later run can find and end, should this one be killed.
    pub async fn begin(&mut self) -> Result<Session> {
        let mut transaction = Session::transaction(&self.claim.server).await?;
        let id = transaction.id()?;
        if self.session.as_ref() != Some(&id) {
            if let Some(earlier) = &self.session {
                Session::kill(&self.claim.server, earlier).await;
            }
            let mut session = Session::for_writing(&self.claim.server).await?;
            self.set(&mut session, false, |fields| {
                raw::put(fields, "session", Value::document(&id))
            })
            .await?;
            self.session = Some(id);
        }
        Ok(transaction)
    }

    pub async fn save<S: Serialize>(&self, state: &S) -> Result<()> {
        self.save_in(&mut Session::for_writing(&self.claim.server).await?, state).await
    }

    pub async fn remove(&self) -> Result<()> {
        self.remove_in(&mut Session::for_writing(&self.claim.server).await?).await
    }

    async fn remove_in(&self, session: &mut Session) -> Result<()> {
        let mut writer = Writer { session, namespace: &self.claim.namespace, order: Order::Any };
        let own = Query::matching(raw::build(|filter| self.put_id(filter)));
        writer.change(&own, Change::Delete, true).await.map(drop)
    }

    fn put_id(&self, filter: &mut Vec<u8>) {
        raw::put_string(filter, "_id", &self.claim.id);
    }

    async fn read(&self, session: &mut Session) -> Result<Option<Vec<u8>>> {
        Ok(fetch::all(
            session,
            Query::matching(raw::build(|filter| self.put_id(filter)))
                .command(&self.claim.namespace),
        )
        .await?
        .pop())
    }

    /// Takes the checkpoint over and reads it.
    pub async fn claim<S: DeserializeOwned>(&mut self) -> Result<Option<S>> {
        let text = self.take_over().await?;
        super::parse(&text, &mut self.identity)
            .map_err(|error| error.at(format_args!("the checkpoint in {}", self.claim.namespace)))
    }

    /// Gives its text.
    pub(super) async fn take_over(&mut self) -> Result<Vec<u8>> {
        let mut session = Session::for_writing(&self.claim.server).await?;
        let before = self.read(&mut session).await?.unwrap_or_default();
        let is_ours = raw::get(&before, "run").and_then(Value::as_str) == Some(&self.claim.run);
        // A dead run's transaction would hold its locks for a minute.
        if let Some(id) = raw::get(&before, "session").and_then(Value::as_document)
            && (is_ours || !self.has_claimed)
        {
            Session::kill(&self.claim.server, id).await;
        }
        // The write waits for any commit that is under way, so what is read after it is final.
        self.set(&mut session, !self.has_claimed, |fields| {
            raw::put_string(fields, "run", &self.claim.run);
            raw::put_string(fields, "job", &self.identity.job);
            raw::put_string(fields, "claimed", format!("{:.9}", jiff::Timestamp::now()));
        })
        .await?;
        self.has_claimed = true;
        text_of(&self.read(&mut session).await?.unwrap_or_default())
    }

    /// If this job has no checkpoint, moves here the one of another that `inherit` gives a new text.
    pub(super) async fn inherit(
        &mut self,
        inherit: impl Fn(&[u8]) -> Option<String>,
    ) -> Result<()> {
        let Claim { server, namespace, id, .. } = &self.claim;
        let mut session = Session::for_writing(server).await?;
        if self.read(&mut session).await?.is_some() {
            return Ok(());
        }
        let mut found = Vec::new();
        let visit = |document: &[u8]| {
            let is_related = text_of(document).is_ok_and(|text| inherit(&text).is_some());
            found.extend(
                raw::get(document, "_id")
                    .and_then(Value::as_str)
                    .filter(|_| is_related)
                    .map(str::to_owned),
            )
        };
        fetch::visit(&mut session, Query::default().command(namespace), visit).await?;
        let Some(old_id) = super::only_one(found)? else { return Ok(()) };
        // Its run, if there is one, is stopped first, so that what moves is final.
        let mut old = Self::new(server, namespace.clone(), old_id, self.identity.clone());
        let text = inherit(&old.take_over().await?).ok_or_else(|| old.claim.lost())?;
        let mut transaction = Session::transaction(server).await?;
        let moved = async {
            old.set(&mut transaction, false, |fields| raw::put_string(fields, "moved", id)).await?;
            old.remove_in(&mut transaction).await?;
            self.set(&mut transaction, true, |fields| raw::put_string(fields, "checkpoint", text))
                .await
        };
        let moved = moved.await;
        transaction.end(moved).await
    }

    pub async fn save_in<S: Serialize>(&self, session: &mut Session, state: &S) -> Result<()> {
        let text = super::to_text(&self.identity, state)?;
        self.set(session, false, |fields| {
            raw::put_string(fields, "checkpoint", text);
            raw::put(fields, "patch", Value::NULL);
        })
        .await
    }

    pub async fn patch(&self, patch: &serde_json::Value) -> Result<()> {
        self.patch_in(&mut Session::for_writing(&self.claim.server).await?, patch).await
    }

    /// Reads it without taking it over.
    pub(super) async fn peek(&self) -> Result<Vec<u8>> {
        text_of(
            &self
                .read(&mut Session::for_writing(&self.claim.server).await?)
                .await?
                .unwrap_or_default(),
        )
    }

    /// Saves only the members of the state that `patch` has, however large the rest is.
    pub async fn patch_in(&self, session: &mut Session, patch: &serde_json::Value) -> Result<()> {
        self.set(session, false, |fields| raw::put_string(fields, "patch", patch.to_string())).await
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
                    raw::put_string(filter, "run", &self.claim.run);
                }
            });
            raw::put_document(statement, "u", |update| raw::put_document(update, "$set", fields));
            raw::put_bool(statement, "upsert", takes_over);
        });
        let mut writer = Writer { session, namespace: &self.claim.namespace, order: Order::Any };
        let outcome = writer.write_again_if_lost(Statement::UpdateOne, &[&statement]).await?;
        match outcome.unless_refused()?.affected() {
            0 => Err(self.claim.lost()),
            _ => Ok(()),
        }
    }
}

/// The checkpoint in a document, with its patch applied.
fn text_of(document: &[u8]) -> Result<Vec<u8>> {
    let text = raw::get(document, "checkpoint").map_or_default(Value::text);
    match raw::get(document, "patch").and_then(Value::as_str) {
        Some(patch) => super::file::patched(text, patch),
        None => Ok(text.to_vec()),
    }
}
