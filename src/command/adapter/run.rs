//! Evaluating the rules, inside their transactions.
//!
//! After a rollback the rules are evaluated again from the first. A finished step is not repeated,
//! so only what was rolled back runs again.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::call::Listen;
use super::input::{self, Input};
use super::insert;
use super::operation::Done;
use super::plan::Plan;
use super::report;
use super::results::Output;
use super::rule::{Expression, RulePlace, Text};
use super::step::{Progress, Step};
use super::transactions::TransactionId;
use crate::error::{Effect, Error, Kind, Result};
use crate::format::spool::Spool;
use crate::mongo::session::{Session, TransactionRetries};
use crate::runtime::{signal, trace};

const TOO_LARGE: &str = "-SCOPE burst -BURST 1000 commits in parts, -NOW writes without a \
    transaction, and `import` loads large files";

/// Keeps a wait from spinning if the count that it sees is never the count that the call gets.
const AFTER_A_MISS: Duration = Duration::from_millis(20);

pub async fn evaluate(plan: &mut Plan) -> Result<()> {
    let policy = plan.steps.first().map_or_default(|step| step.call.retry);
    let is_one_call =
        plan.rules.len() == 1 && matches!(plan.rules[0].body, Expression::Call { data: None, .. });
    let mut run = Run {
        writes: plan.writes(),
        holds_output: plan.writes() || !is_one_call,
        plan,
        open: Vec::new(),
        retries: TransactionRetries::new(policy, TOO_LARGE),
        last_error: None,
        has_rolled_back: false,
    };
    loop {
        match run.attempt().await {
            Ok(()) => return Ok(()),
            Err(Stop::Restart) => {}
            Err(Stop::Failed(error) | Stop::Fatal(error)) => {
                run.roll_back(error.effect).await;
                return Err(error);
            }
        }
    }
}

struct Run<'a> {
    plan: &'a mut Plan,
    writes: bool,
    /// Whether output must wait, since a later failure may undo or replace it.
    holds_output: bool,
    open: Vec<Transaction>,
    retries: TransactionRetries,
    /// What `LASTERRORMSG` and `LASTERRORCODE` are about.
    last_error: Option<Error>,
    /// Whether this attempt has lost the work of earlier rules.
    has_rolled_back: bool,
}

struct Transaction {
    id: TransactionId,
    session: Session,
    began: Instant,
    /// The steps that have run in it.
    steps: Vec<usize>,
}

enum Stop {
    Restart,
    /// A call failed, which `VALID` may catch.
    Failed(Error),
    Fatal(Error),
}

enum Value {
    /// The output of the step with this index.
    Step(usize),
    Text(Text),
}

impl Run<'_> {
    async fn attempt(&mut self) -> Result<(), Stop> {
        (self.last_error, self.has_rolled_back) = (None, false);
        for index in 0..self.plan.rules.len() {
            let rule = &mut self.plan.rules[index];
            let place = rule.place;
            let mut body = std::mem::replace(&mut rule.body, Expression::Text(Text::default()));
            let value = self.evaluate(&mut body, place).await;
            self.plan.rules[index].body = body;
            let locate = |stop| match stop {
                Stop::Failed(error) | Stop::Fatal(error) => {
                    Stop::Fatal(place.iter().fold(error, Error::at))
                }
                Stop::Restart => Stop::Restart,
            };
            self.plan.rules[index].text = match value.map_err(locate)? {
                Value::Text(text) => Some(text.render(self.last_error.as_ref())),
                Value::Step(_) => None,
            };
            self.commit(|id| id.card.is_some()).await.map_err(locate)?;
            if !self.writes {
                report::deliver(self.plan, index).await.map_err(Stop::Fatal)?;
            }
        }
        self.commit(|_| true).await
    }

    async fn evaluate(
        &mut self,
        expression: &mut Expression<usize>,
        place: Option<RulePlace>,
    ) -> Result<Value, Stop> {
        match expression {
            Expression::Text(text) => Ok(Value::Text(text.clone())),
            Expression::Failed(error) => Err(Stop::Failed(error.clone())),
            Expression::Fail(text) => {
                let message = text.render(self.last_error.as_ref());
                Err(Stop::Fatal(Error::new(Kind::Expectation, format!("FAIL: {message}"))))
            }
            Expression::Call { call, data } => {
                let data = match data {
                    Some(data) => Some(Box::pin(self.evaluate(data, place)).await?),
                    None => None,
                };
                self.call(*call, data).await.map(|()| Value::Step(*call))
            }
            Expression::Valid { tried, otherwise } => {
                let error = match (Box::pin(self.evaluate(tried, place)).await, &**otherwise) {
                    (Err(Stop::Failed(error)), Expression::Fail(text)) => {
                        return Err(Stop::Fatal(text.failure(error)));
                    }
                    (Err(Stop::Failed(error)), _) => error,
                    (value, _) => return value,
                };
                self.catch(tried, &error, place).await?;
                self.last_error = Some(error);
                Box::pin(self.evaluate(otherwise, place)).await
            }
        }
    }

    /// Lets the run go on without `tried`, provided that nothing of it stays written.
    async fn catch(
        &mut self,
        tried: &mut Expression<usize>,
        error: &Error,
        place: Option<RulePlace>,
    ) -> Result<(), Stop> {
        let indexes: Vec<usize> = tried.calls().into_iter().copied().collect();
        let steps = || indexes.iter().map(|index| &self.plan.steps[*index]);
        let is_uncommitted = steps().any(|step| step.progress == Progress::Uncommitted);
        if error.effect != Effect::None
            || matches!(
                error.kind,
                Kind::Usage | Kind::Interrupted | Kind::Local | Kind::ClosedPipe
            )
            || steps().any(Step::has_lasting_writes)
            || (is_uncommitted && !self.can_repeat())
        {
            return Err(Stop::Fatal(error.clone()));
        }
        if is_uncommitted {
            self.roll_back(Effect::None).await;
        }
        for index in indexes {
            self.plan.steps[index].forget();
            self.plan.steps[index].is_skipped = true;
        }
        *tried = Expression::Failed(error.clone());
        if self.has_rolled_back {
            return Err(Stop::Restart);
        }
        if let Some(place) = place {
            let rule = &mut self.plan.rules[place.number - 1];
            // A rollback brings the evaluation here again.
            if !rule.caught.contains(&error.message) {
                rule.caught.push(error.message.clone());
                trace::error(format_args!("{place}: VALID goes on after: {error}"));
            }
        }
        Ok(())
    }

    /// Runs a step unless it has run, and decides what its failure leads to.
    async fn call(&mut self, index: usize, data: Option<Value>) -> Result<(), Stop> {
        let step = &mut self.plan.steps[index];
        let outcome = match step.failure.take() {
            Some(error) => Err(error),
            None if step.progress == Progress::Waiting => self.run_step(index, data).await,
            None => Ok(()),
        };
        let Err(error) = outcome else { return Ok(()) };
        let step = &self.plan.steps[index];
        let error = report::explain_empty_result(step, error).await;
        match self.open.iter().find(|open| Some(open.id) == step.transaction) {
            Some(transaction) => Err(self.recover(error, transaction.began).await),
            None => Err(Stop::Failed(error)),
        }
    }

    /// Rolls back after a failure in a transaction, and waits for another try if there is to be one.
    async fn recover(&mut self, error: Error, began: Instant) -> Stop {
        let (can_repeat, age) = (self.can_repeat(), began.elapsed());
        self.roll_back(error.effect).await;
        if !can_repeat {
            return Stop::Fatal(error.then(
                "The transaction is not run again, since a write outside it has used or \
                 changed what it read",
            ));
        }
        self.retries.pause(error, age).await.map_or_else(Stop::Failed, |()| Stop::Restart)
    }

    /// Whether the uncommitted steps can run again. They cannot once a lasting write has used
    /// their results, or may have changed what they would read.
    fn can_repeat(&self) -> bool {
        let steps = &self.plan.steps;
        let is_uncommitted = |index: &usize| steps[*index].progress == Progress::Uncommitted;
        let (mut touched, mut has_read) = (HashSet::new(), false);
        for (index, step) in steps.iter().enumerate() {
            let place = (step.server_number, &step.call.namespace);
            if is_uncommitted(&index) {
                // A view or a `$lookup` can read any collection.
                has_read |= step.call.is_get();
                touched.extend((step.call.is_get() || step.call.changes_stored()).then_some(place));
            } else if step.has_lasting_writes()
                && (step.sources.iter().any(is_uncommitted)
                    || touched.contains(&place)
                    || (has_read && step.call.changes_stored()))
            {
                return false;
            }
        }
        true
    }

    async fn run_step(&mut self, index: usize, data: Option<Value>) -> Result<()> {
        signal::check()?;
        let started = Instant::now();
        let (earlier, later) = self.plan.steps.split_at_mut(index);
        if later.get(1).is_some_and(|next| next.joins_previous) {
            return match later[0].transaction {
                Some(id) => {
                    let Transaction { session, steps, .. } =
                        join(&mut self.open, id, &later[0]).await?;
                    let count = signal::unless_raised(insert::joined(later, session)).await??;
                    steps.extend(index..index + count);
                    Ok(())
                }
                None => {
                    let mut session = Session::for_writing(&later[0].server).await?;
                    insert::joined(later, &mut session).await.map(drop)
                }
            }
            .and_then(|()| later[0].failure.take().map_or(Ok(()), Err));
        }
        let step = &mut later[0];
        let (mut parsed, mut is_deleted) = (Spool::default(), false);
        let handed_over = match data {
            Some(Value::Step(source)) => {
                is_deleted = earlier[source].call.deletes();
                match &mut earlier[source].done.output {
                    Output::Documents(documents) => documents,
                    _ => &mut parsed,
                }
            }
            Some(Value::Text(text)) => {
                let text = text.render_as_json(self.last_error.as_ref());
                parsed = input::parse(Input::of(&step.call, super::Source::Text(text)))?;
                &mut parsed
            }
            None => &mut parsed,
        };
        let must_store = is_deleted && handed_over.count() > 0;
        if must_store {
            insert::check_keys_differ(&step.call, handed_over)?;
        }
        let (hold, deadline) = (self.holds_output, step.deadline());
        loop {
            let saw_match = step.call.listen != Listen::No && step.listen(deadline).await?;
            let outcome = if let Some(id) = step.transaction {
                let Transaction { session, steps, .. } = join(&mut self.open, id, step).await?;
                step.progress = Progress::Uncommitted;
                steps.push(index);
                signal::unless_raised(step.perform(session, handed_over, hold)).await.flatten()
            } else if step.call.writes() {
                let mut session = Session::for_writing(&step.server).await?;
                step.perform(&mut session, handed_over, hold).await
            } else {
                let mut session = Session::start(&step.server).await?;
                signal::unless_raised(step.perform(&mut session, handed_over, hold)).await.flatten()
            };
            if !(saw_match && step.has_missed(&outcome)) {
                break outcome?;
            }
            // A transaction's snapshot would never show the next match. No other step is in it,
            // since a step may wait only while none is open.
            if let Some(transaction) = self.open.pop() {
                transaction.session.abort().await;
            }
            step.forget();
            if outcome.is_err() {
                signal::unless_raised(tokio::time::sleep(AFTER_A_MISS)).await?;
            }
        }
        if must_store && step.done.counts.affected() == 0 {
            return Err(Error::new(
                Kind::Expectation,
                "the nested GET deleted a document, and this update matched none to store it in",
            ));
        }
        step.finish(started);
        Ok(())
    }

    async fn commit(&mut self, is_due: impl Fn(TransactionId) -> bool) -> Result<(), Stop> {
        // A copy is stored before its original is deleted on another server.
        let steps = &self.plan.steps;
        let holds_copies = |open: &Transaction| {
            let mut sources = open.steps.iter().flat_map(|index| &steps[*index].sources);
            sources.any(|source| steps[*source].server_number != open.id.server)
        };
        if self.open.len() > 1 && self.open.iter().any(|open| is_due(open.id)) {
            self.open.sort_by_key(|open| !holds_copies(open));
        }
        while let Some(place) = self.open.iter().position(|open| is_due(open.id)) {
            let Transaction { session, began, steps, .. } = self.open.remove(place);
            if let Err(error) = session.commit().await {
                return Err(self.recover(error, began).await);
            }
            for index in steps {
                self.plan.steps[index].progress = Progress::Finished;
            }
        }
        Ok(())
    }

    async fn roll_back(&mut self, effect: Effect) {
        for transaction in self.open.drain(..) {
            transaction.session.abort().await;
        }
        for step in &mut self.plan.steps {
            step.failure = None;
            if step.progress == Progress::Uncommitted {
                // After a commit in doubt, a claimed document may be gone from the server, so it is kept.
                let claimed = step.done.claimed.take().filter(|_| effect == Effect::Unknown);
                (step.progress, step.done) =
                    (Progress::Waiting, Done { claimed, ..Done::default() });
            }
        }
        self.has_rolled_back = true;
    }
}

/// The open transaction `id`, which is started if need be.
async fn join<'a>(
    open: &'a mut Vec<Transaction>,
    id: TransactionId,
    step: &Step,
) -> Result<&'a mut Transaction> {
    let place = open.iter().position(|open| open.id == id).unwrap_or(open.len());
    if place == open.len() {
        let session = Session::transaction(&step.server).await?;
        open.push(Transaction { id, session, began: Instant::now(), steps: Vec::new() });
    }
    Ok(&mut open[place])
}
