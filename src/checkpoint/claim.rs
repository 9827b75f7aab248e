//! A run's hold on a checkpoint in a collection, for writes that cannot commit together with it.

use std::sync::Arc;

use bson::rawdoc;

use crate::error::{Error, Result};
use crate::format::raw::{self, Value};
use crate::mongo::query::Query;
use crate::mongo::server::Server;
use crate::mongo::session::Session;
use crate::mongo::write::{Order, Statement, Writer};
use crate::mongo::{Namespace, fetch};

#[derive(Clone)]
pub struct Claim {
    pub(super) server: Arc<Server>,
    pub(super) namespace: Namespace,
    /// The document's `_id`.
    pub(super) id: String,
    /// The newest run owns the checkpoint, and every save of another fails.
    pub(super) run: String,
}

#[derive(Debug, thiserror::Error)]
#[error("another run has taken over")]
pub struct Superseded;

impl Claim {
    pub(super) fn lost(&self) -> Error {
        let place = &self.namespace;
        Error::local(format!(
            "another run has taken over the checkpoint in {place}, so this one stops"
        ))
        .caused_by(Superseded)
    }

    /// Fails if another run has taken over. Otherwise gives what earlier runs have [`Self::confess`]ed.
    pub async fn check(&self) -> Result<Vec<String>> {
        let query = Query {
            projection: Some(rawdoc! { "disturbed": 1 }.into_bytes()),
            ..Query::matching(rawdoc! { "_id": &*self.id, "run": &*self.run }.into_bytes())
        };
        let session = &mut Session::for_writing(&self.server).await?;
        let own = fetch::all(session, query.command(&self.namespace)).await?.pop();
        let own = own.ok_or_else(|| self.lost())?;
        let names = raw::get(&own, "disturbed").unwrap_or(Value::NULL).items();
        Ok(names.filter_map(Value::as_str).map(str::to_owned).collect())
    }

    /// Tells the run that has taken over that this one may have written to `name` since.
    pub async fn confess(&self, name: &str) -> Result<()> {
        self.change(rawdoc! { "$addToSet": { "disturbed": name } }).await
    }

    pub async fn forget(&self, name: &str) -> Result<()> {
        self.change(rawdoc! { "$pull": { "disturbed": name } }).await
    }

    async fn change(&self, update: bson::RawDocumentBuf) -> Result<()> {
        let statement = rawdoc! { "q": { "_id": &*self.id }, "u": update };
        let session = &mut Session::for_writing(&self.server).await?;
        let mut writer = Writer { session, namespace: &self.namespace, order: Order::Any };
        let outcome =
            writer.write_again_if_lost(Statement::UpdateOne, &[statement.as_bytes()]).await?;
        outcome.unless_refused().map(drop)
    }
}
