//! Bringing documents up to the horizon by copying them from a snapshot of the source. That can
//! be done twice without harm, and when the stream passes the horizon the target is exactly there.

use std::collections::HashMap;
use std::rc::Rc;

use super::apply::{self, Change, Refusal, Wanted};
use super::mapping::Route;
use super::plan::Plan;
use super::verify::Side;
use super::{Ignorable, Replica};
use crate::error::{Error, Result};
use crate::format::raw::{self, Value};
use crate::mongo::changes::Position;
use crate::mongo::classify::code;
use crate::mongo::key::fingerprint_of;
use crate::mongo::query::ReadAt;
use crate::mongo::session::Session;
use crate::mongo::write::Order;

/// Small events can stand for large documents, so one plan holds only this much.
const PLAN_BYTES: usize = 16 * 1024 * 1024;

impl Replica<'_> {
    /// Copies the documents that `changes` are about, and moves the checkpoint to `end`.
    pub(super) async fn copy(&mut self, changes: &[Change<'_>], end: Position) -> Result<()> {
        let mut wanted = apply::by_route(changes.iter().map(Change::subject));
        let mut is_whole = true;
        while !wanted.is_empty() {
            let groups = self.plan_copies(&mut wanted, false).await?.into_groups();
            is_whole &= wanted.is_empty();
            if is_whole && self.commits_batches() && self.commit(&groups, &end).await? {
                return Ok(());
            }
            // The horizon must be on record before the target gets ahead of the checkpoint.
            self.store.save(&self.state).await?;
            let (counts, refusals) =
                apply::write(&mut Session::for_writing(&self.target).await?, &groups, Order::Any)
                    .await?;
            self.summary.counts += counts;
            refusals.into_iter().try_for_each(|Refusal { route, id, error }| {
                self.state.defer(self.options, &mut self.summary, &route, id, error)
            })?;
        }
        self.state.position = Some(end);
        self.store.save(&self.state).await
    }

    /// Takes ids out of `wanted` until the plan is full. With `afresh`, each is deleted first.
    async fn plan_copies<'a>(&mut self, wanted: &mut Wanted<'a>, afresh: bool) -> Result<Plan<'a>> {
        let (mut plan, mut bytes) = (Plan::new(true), 0);
        while bytes < PLAN_BYTES
            && let Some((route, ids)) = wanted.pop()
        {
            let (mut documents, is_all) = self.read_at_horizon(&route, &ids).await?;
            let stored = Side::target(&self.target, &route).holding(&ids).await?;
            let mut rest = Vec::new();
            for id in ids {
                let key = fingerprint_of(id);
                let document = documents.remove(&key);
                if document.is_none() && !is_all {
                    rest.push(id);
                    continue;
                }
                if stored.contains(&key) && (afresh || document.is_none()) {
                    plan.delete(&route, id);
                }
                if let Some(document) = document {
                    bytes += document.len();
                    plan.put(&route, id, &document, stored.contains(&key) && !afresh)?;
                }
            }
            wanted.extend((!rest.is_empty()).then_some((route, rest)));
        }
        Ok(plan)
    }

    /// Also returns whether these are all that the source has, rather than all that fit.
    async fn read_at_horizon(
        &mut self,
        route: &Route,
        ids: &[Value<'_>],
    ) -> Result<(HashMap<u64, Vec<u8>>, bool)> {
        let source = self.source.clone();
        let read = async |at| Side::source(&source, route).documents(ids, at, PLAN_BYTES).await;
        let is_gone = |error: &Error| {
            matches!(
                error.code(),
                Some(
                    code::SNAPSHOT_TOO_OLD
                        | code::SNAPSHOT_UNAVAILABLE
                        | code::INVALID_OPTIONS
                        | code::STALE_CHUNK_HISTORY
                )
            )
        };
        match read(self.state.horizon.map(ReadAt::Exactly)).await {
            // A server keeps snapshots for five minutes. Whatever changes up to the new horizon is copied again.
            Err(error) if is_gone(&error) => self.raise_horizon().await?,
            found => return found,
        }
        match read(self.state.horizon.map(ReadAt::Exactly)).await {
            // A capped collection has no snapshots at all.
            Err(error) if is_gone(&error) => {
                let found = read(self.state.horizon.map(ReadAt::After)).await;
                self.raise_horizon().await.and(found)
            }
            found => found,
        }
    }

    /// At the horizon: writes what was deferred, and makes the indexes that are due.
    pub(super) async fn settle(&mut self) -> Result<()> {
        let horizon = self.state.horizon;
        let deferred = self.state.deferred.clone();
        let mut routes: HashMap<&str, (Rc<Route>, Vec<Value>)> = HashMap::new();
        for entry in &deferred {
            let source = raw::get(&entry.0, "source").and_then(Value::as_str).unwrap_or_default();
            let route = Rc::new(self.routes.named(self.options, source)?);
            routes.entry(source).or_insert((route, Vec::new())).1.extend(raw::get(&entry.0, "_id"));
        }
        let mut refusals = Vec::new();
        let mut wanted: Wanted = routes.into_values().collect();
        while !wanted.is_empty() {
            let groups = self.plan_copies(&mut wanted, false).await?.into_groups();
            self.store.save(&self.state).await?;
            refusals.extend(
                apply::write(&mut Session::for_writing(&self.target).await?, &groups, Order::Any)
                    .await?
                    .1,
            );
        }
        if !refusals.is_empty()
            && self.target.has_transactions()
            && self.exchange(&refusals).await?
        {
            refusals.clear();
        }
        if self.state.horizon != horizon {
            return self.store.save(&self.state).await;
        }
        for Refusal { error, .. } in refusals {
            if !error.has_code(code::DUPLICATE_KEY) {
                return Err(error);
            }
            self.options.ignore(Ignorable::DuplicateKey, error, &mut self.summary)?;
        }
        for source in &self.state.indexes_due {
            self.routes.copy_indexes(&self.routes.named(self.options, source)?).await?;
        }
        (self.state.horizon, self.state.deferred, self.state.indexes_due) = Default::default();
        self.store.save(&self.state).await
    }

    /// Documents that have swapped unique values can be written only together. Returns whether that worked.
    async fn exchange(&mut self, refusals: &[Refusal<'_>]) -> Result<bool> {
        let mut wanted =
            apply::by_route(refusals.iter().map(|refusal| (&refusal.route, refusal.id)));
        let groups = self.plan_copies(&mut wanted, true).await?.into_groups();
        self.store.save(&self.state).await?;
        let mut transaction = Session::transaction(&self.target).await?;
        if wanted.is_empty()
            && apply::write(&mut transaction, &groups, Order::UntilRefusal).await?.1.is_empty()
        {
            return transaction.commit().await.map(|()| true);
        }
        transaction.abort().await;
        Ok(false)
    }
}
