//! Doing what one call says, on the session that it is given.

use super::call::{Action, Answer, Call};
use super::results::{Output, Results};
use crate::batch::{Batch, Origin, Sink};
use crate::error::{Error, Result, plural};
use crate::format::json::{self, Style};
use crate::format::raw::{self, Value};
use crate::mongo::ids::IdSeed;
use crate::mongo::query::Query;
use crate::mongo::session::Session;
use crate::mongo::update::{Change, Update};
use crate::mongo::write::{Counts, Order, Writer};
use crate::mongo::{catalog, classify, fetch};
use crate::signal;
use crate::spool::Spool;

/// A call's data, at hand.
pub enum Payload<'a> {
    None,
    Documents(&'a mut Spool),
    Update(&'a Update),
}

/// What a call has done so far. It is kept up to date, so that a failure can report it.
#[derive(Default)]
pub struct Done {
    pub counts: Counts,
    pub returned: u64,
    pub output: Output,
    /// A claimed document, which may exist nowhere else.
    pub claimed: Option<Vec<u8>>,
    /// For standard error, once the call is sure to stand.
    pub remark: Option<String>,
}

pub struct Performance<'a> {
    pub call: &'a Call,
    pub session: &'a mut Session,
    /// Output must wait for a commit or a check.
    pub hold: bool,
    pub done: &'a mut Done,
}

impl Performance<'_> {
    pub async fn write(&mut self, payload: Payload<'_>) -> Result<()> {
        match (&self.call.action, payload) {
            (_, Payload::Documents(documents)) => self.insert(documents).await,
            (Action::Update { upsert, .. }, Payload::Update(update)) => {
                self.change(Change::Update { update, upsert: *upsert }).await
            }
            (Action::Delete { .. }, _) => self.change(Change::Delete).await,
            (Action::Fetch, _) if self.call.query.stores_results() => self.store_results().await,
            _ => Ok(()),
        }
    }

    fn writer(&mut self) -> Writer<'_> {
        Writer {
            session: self.session,
            namespace: &self.call.namespace,
            order: Order::UntilRefusal,
        }
    }

    async fn insert(&mut self, documents: &mut Spool) -> Result<()> {
        if self.call.dry_run {
            self.done.counts.inserted += documents.count();
            return Ok(());
        }
        let seed = IdSeed::random();
        for batch in documents.batches()? {
            self.insert_batch(&batch?, seed).await?;
        }
        Ok(())
    }

    pub async fn insert_batch(&mut self, parsed: &Batch, seed: IdSeed) -> Result<()> {
        signal::check()?;
        let batch = seed.give_ids(parsed);
        let mut outcome = self.writer().insert(&batch.documents(), false).await?;
        self.done.counts += outcome.counts;
        let Some((index, error)) = outcome.refusals.pop() else { return Ok(()) };
        Err(match batch.origin(index) {
            Origin { number, line: 0 } => error.at(format_args!("document {}", number + 1)),
            Origin { number, line } => {
                error.at(format_args!("document {}, line {line}", number + 1))
            }
        })
    }

    async fn change(&mut self, change: Change<'_>) -> Result<()> {
        let call = self.call;
        let one = call.acts_on_one();
        // `get -UPDATE` applies its limit to the query that follows.
        let requeries = call.is_get() && matches!(change, Change::Update { .. });
        let bound = call.query.limit.filter(|_| !one && !requeries && !call.has_default_quantity);
        // A write of one that is expected to affect one can only fail by doing nothing.
        let may_overshoot = call.expect.is_some_and(|expect| !(one && expect.allows(1)));
        let cannot_undo = may_overshoot && !self.session.in_transaction();
        if bound.is_some() || cannot_undo || call.dry_run {
            let matches = Query { limit: one.then_some(1), ..call.query.clone() };
            let matched = fetch::count(self.session, &call.namespace, &matches).await?;
            if let Some(bound) = bound.filter(|bound| matched > *bound) {
                return Err(Error::usage(format!(
                    "{} match, more than the {bound} that -QTY or -LIM allows",
                    plural(matched, "document")
                ))
                .then("This write acts on every match. Narrow -Q, raise the limit, or use -ONE"));
            }
            let foreseen = match change {
                Change::Delete => Counts { deleted: matched, ..Counts::default() },
                Change::Update { upsert, .. } => Counts {
                    matched,
                    upserted: (upsert && matched == 0).into(),
                    ..Counts::default()
                },
            };
            call.check_expectation(foreseen.affected(), "would be affected")?;
            if call.dry_run {
                self.done.counts = foreseen;
                return Ok(());
            }
        }
        if call.claims() {
            (self.done.counts, self.done.claimed) =
                self.writer().claim(&call.query, change).await?;
        } else {
            self.done.counts = self.writer().change(&call.query, change, one).await?;
        }
        Ok(())
    }

    /// A pipeline that ends in `$out` or `$merge` is a write, and is never sent twice.
    async fn store_results(&mut self) -> Result<()> {
        if self.call.dry_run {
            return Ok(());
        }
        let stored = self.session.write(self.call.query.command(&self.call.namespace), false).await;
        stored.map(drop).map_err(|error| {
            if classify::is_passing(&error) { error.outcome_unknown() } else { error }
        })
    }

    /// Checks the write's counts, then fetches or says whatever the call answers with.
    pub async fn answer(&mut self, update: Option<&Update>) -> Result<()> {
        let call = self.call;
        let only_reads = matches!(call.action, Action::Fetch) && !call.query.stores_results();
        if !only_reads {
            call.check_expectation(self.done.counts.affected(), "affected")?;
        }
        let hands_over = matches!(call.answer, Answer::HandOver);
        if call.dry_run && !only_reads && !hands_over {
            self.done.output = Output::line(self.plan(update))?;
            return Ok(());
        }
        let runs_query = match call.action {
            _ if call.claims() => call.dry_run,
            Action::Fetch => only_reads,
            Action::Insert(_) | Action::Update { .. } => true,
            Action::Delete { .. } => false,
        };
        match call.answer {
            Answer::Summary if call.rule.is_none() => {
                self.done.output = Output::line(self.done.counts)?
            }
            Answer::Summary => {}
            Answer::Count => {
                self.done.returned = if runs_query {
                    fetch::count(self.session, &call.namespace, &call.query).await?
                } else {
                    self.done.counts.affected()
                };
                self.done.output = Output::line(self.done.returned)?;
            }
            Answer::Documents(_) | Answer::HandOver => self.return_documents(runs_query).await?,
        }
        if only_reads {
            if self.done.returned == 0 && !self.session.in_transaction() {
                // Only a courtesy, which a user without the right to list collections goes without.
                self.done.remark = catalog::explain_absence(self.session, &call.namespace)
                    .await
                    .unwrap_or_default();
            }
            let remarked = |error: Error| self.done.remark.iter().fold(error, Error::then);
            call.check_expectation(self.done.returned, "returned").map_err(remarked)?;
        }
        Ok(())
    }

    async fn return_documents(&mut self, runs_query: bool) -> Result<()> {
        let call = self.call;
        let mut results = Results::new(call.answer, self.hold)?;
        if let Some(claimed) = &self.done.claimed {
            results.accept(claimed)?;
        }
        if runs_query {
            let mut query = call.query.clone();
            if call.has_default_quantity || call.claims() {
                (results.shown, query.limit) = (1, Some(2));
            }
            results = fetch::fetch(self.session, &call.namespace, &query, results).await?;
        }
        if results.found > results.shown && !call.claims() {
            self.done.remark =
                Some("more documents match; only the first is returned. -QTY S returns all".into());
        }
        self.done.returned = results.found.min(results.shown);
        self.done.output = results.finish()?;
        Ok(())
    }

    /// What a dry run prints.
    fn plan(&self, update: Option<&Update>) -> String {
        let (call, counts) = (self.call, self.done.counts);
        let numbers = match call.action {
            Action::Fetch => vec![],
            Action::Insert(_) => vec![("inserted", counts.inserted)],
            Action::Update { .. } => {
                vec![("matched", counts.matched), ("upserted", counts.upserted)]
            }
            Action::Delete { .. } => vec![("matched", counts.deleted), ("deleted", counts.deleted)],
        };
        let plan = raw::build(|plan| {
            raw::put_bool(plan, "dryRun", true);
            raw::put_string(plan, "operation", call.action.name());
            raw::put_string(plan, "namespace", call.namespace.to_string());
            call.query
                .filter
                .iter()
                .for_each(|filter| raw::put(plan, "query", Value::document(filter)));
            if let Some(stages) = &call.query.pipeline {
                raw::put_array(plan, "pipeline", stages.iter().map(|stage| Value::document(stage)));
            }
            update.iter().for_each(|update| raw::put(plan, "update", update.0.view()));
            numbers.iter().for_each(|(name, number)| raw::put_integer(plan, name, *number as i64));
        });
        let mut text = Vec::new();
        // It was parsed from JSON or fetched, and at worst a fetched text is cut short here.
        let _ = json::Writer::new(Style::Relaxed).document(&plan, &mut text);
        String::from_utf8_lossy(&text).into_owned()
    }
}
