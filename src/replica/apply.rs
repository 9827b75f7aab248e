//! Writing a batch of changes as they happened.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::mapping::Route;
use super::plan::{self, Group, Plan};
use super::state::State;
use super::verify::Side;
use super::{Ignorable, Replica};
use crate::error::{Error, Result};
use crate::format::json::describe;
use crate::format::raw::{self, Value};
use crate::mongo::changes::{ClusterTime, Position};
use crate::mongo::classify::{self, code};
use crate::mongo::insert::is_plain_value;
use crate::mongo::key::{any_of, fingerprint_of};
use crate::mongo::session::Session;
use crate::mongo::write::{Counts, Order, Statement, Writer, deletion};
use crate::pipeline::Summary;

#[derive(Clone, Copy)]
pub enum What<'a> {
    Insert(&'a [u8]),
    Replace(&'a [u8]),
    /// With its `updateDescription`.
    Update(&'a [u8]),
    Delete,
}

#[derive(Clone)]
pub struct Change<'a> {
    pub route: Rc<Route>,
    pub id: Value<'a>,
    pub what: What<'a>,
    pub time: ClusterTime,
}

/// A statement that the target refused.
pub struct Refusal<'a> {
    pub route: Rc<Route>,
    pub id: Value<'a>,
    pub error: Error,
}

impl<'a> Change<'a> {
    pub fn subject(&self) -> (&Rc<Route>, Value<'a>) {
        (&self.route, self.id)
    }
}

/// Source ids by their route.
pub type Wanted<'a> = Vec<(Rc<Route>, Vec<Value<'a>>)>;

/// Each id once.
pub fn by_route<'a, 'r>(subjects: impl Iterator<Item = (&'r Rc<Route>, Value<'a>)>) -> Wanted<'a> {
    let (mut wanted, mut seen) = (Wanted::new(), HashSet::new());
    for (route, id) in
        subjects.filter(|(route, id)| seen.insert((Rc::as_ptr(route), fingerprint_of(*id))))
    {
        match wanted.iter_mut().find(|(known, _)| Rc::ptr_eq(known, route)) {
            Some((_, ids)) => ids.push(id),
            None => wanted.push((route.clone(), vec![id])),
        }
    }
    wanted
}

/// Writes the groups in turn. With [`Order::UntilRefusal`] the first refusal ends it.
pub async fn write<'a>(
    session: &mut Session,
    groups: &[Group<'a>],
    order: Order,
) -> Result<(Counts, Vec<Refusal<'a>>)> {
    let (mut counts, mut refusals) = (Counts::default(), Vec::new());
    for group in groups {
        let mut statements: Vec<_> = group.statements.iter().map(Vec::as_slice).collect();
        // One statement deletes many documents far sooner than many do.
        let is_merged = group.kind == Statement::DeleteMany
            && !group.route.has_own_key()
            && group.ids.iter().all(|id| is_plain_value(*id));
        let merged = is_merged.then(|| {
            let filter = any_of("_id", &group.ids);
            deletion(|out| raw::elements(&filter).for_each(|(key, test)| raw::put(out, key, test)))
        });
        if let Some(merged) = &merged {
            statements = vec![merged];
        }
        let outcome = Writer { session, namespace: &group.route.target, order }
            .write(group.kind, &statements)
            .await?;
        counts += outcome.counts;
        for (index, error) in outcome.refusals {
            // Any other refusal leads to a copy of the whole document, and ends the run if it recurs.
            if classify::can_resume(&error) {
                return Err(error);
            }
            // An old server takes no delete from a capped collection, which drops the document by itself.
            if order == Order::Any
                && group.kind == Statement::DeleteMany
                && error.has_code(code::ILLEGAL_OPERATION)
            {
                continue;
            }
            let id = group.ids[index];
            refusals.push(Refusal {
                route: group.route.clone(),
                id,
                error: error.at(format_args!(
                    "{}: the document with _id {}",
                    group.route.source,
                    describe(id)
                )),
            });
        }
        if order == Order::UntilRefusal && !refusals.is_empty() {
            break;
        }
    }
    Ok((counts, refusals))
}

impl Replica<'_> {
    /// Writes `changes` and moves the checkpoint to `end`.
    pub(super) async fn apply(&mut self, changes: &[Change<'_>], end: Position) -> Result<()> {
        let last = changes.last().map(|change| change.time);
        let mut summary = self.summary.clone();
        if last > self.state.horizon
            && let Some(plan) = self.plan(changes, &mut summary).await?
        {
            // Without a transaction, a restart must know that these may have been applied.
            if !self.commits_batches() {
                self.store.save(&State { horizon: last, ..self.state.clone() }).await?;
            }
            if self.commit(&plan.into_groups(), &end).await? {
                self.summary.ignored = summary.ignored;
                return Ok(());
            }
        }
        self.state.horizon = self.state.horizon.max(last);
        self.copy(changes, end).await
    }

    pub(super) fn commits_batches(&self) -> bool {
        matches!(self.store, super::Store::Collection(_))
    }

    /// Writes everything, with the checkpoint if it can be. Returns false if a statement was refused.
    pub(super) async fn commit(&mut self, groups: &[Group<'_>], end: &Position) -> Result<bool> {
        let next = State { position: Some(end.clone()), ..self.state.clone() };
        let mut session = match self.store.begin(&next).await? {
            Some(transaction) => transaction,
            None => Session::for_writing(&self.target).await?,
        };
        let counts = match write(&mut session, groups, Order::UntilRefusal).await {
            Ok((counts, refusals)) if refusals.is_empty() => counts,
            failed => {
                if session.in_transaction() {
                    session.abort().await;
                }
                return match failed {
                    Err(error)
                        if !matches!(
                            error.code(),
                            Some(code::NOT_IN_TRANSACTION | code::TRANSACTION_TOO_LARGE)
                        ) =>
                    {
                        Err(error)
                    }
                    _ => Ok(false),
                };
            }
        };
        if session.in_transaction() {
            session.commit().await?;
        }
        self.state = next;
        self.summary.counts += counts;
        Ok(true)
    }

    /// Judges each change by what the target holds, before anything is written. `None` if one
    /// needs its whole document.
    async fn plan<'a>(
        &self,
        changes: &[Change<'a>],
        summary: &mut Summary,
    ) -> Result<Option<Plan<'a>>> {
        let mut stored = HashMap::new();
        for (route, ids) in by_route(changes.iter().map(Change::subject)) {
            stored.insert(
                Rc::as_ptr(&route),
                Side::target(&self.target, &route).holding(&ids).await?,
            );
        }
        // Inside a transaction no reader can see the order.
        let mut plan = Plan::new(self.commits_batches() || !self.options.is_ordered);
        let mut is_complete = true;
        for Change { route, id, what, .. } in changes {
            let Some(ids) = stored.get_mut(&Rc::as_ptr(route)) else { continue };
            let (key, upserts) = (fingerprint_of(*id), self.options.upserts);
            let is_stored = ids.contains(&key);
            let mut ignore = |sort, cause: &str| {
                self.options.ignore(
                    sort,
                    Error::refused(format!("{} {cause} with _id {}", route.target, describe(*id))),
                    summary,
                )
            };
            match *what {
                What::Delete if ids.remove(&key) => plan.delete(route, *id),
                What::Delete => {}
                What::Insert(_) if is_stored && !upserts => {
                    ignore(Ignorable::DuplicateKey, "already has the inserted document")?
                }
                What::Replace(_) | What::Update(_)
                    if !is_stored
                        && !upserts
                        && !self.routes.capped_or_ttl.contains(&route.target) =>
                {
                    ignore(Ignorable::NoOpException, "lacks the updated document")?
                }
                What::Insert(document) | What::Replace(document) => {
                    plan.put(route, *id, document, is_stored)?;
                    ids.insert(key);
                }
                What::Update(description) => {
                    is_complete &=
                        is_stored && plan::is_expressible(description, route, self.marks_dots());
                    plan.patch(route, *id, description);
                }
            }
        }
        Ok(is_complete.then_some(plan))
    }

    /// Whether the source's events have `disambiguatedPaths`, which came with server 6.1.
    pub(super) fn marks_dots(&self) -> bool {
        self.source.wire_version >= 18
    }
}
