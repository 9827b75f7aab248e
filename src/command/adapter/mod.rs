//! `get`, `put` and `rule`. A run is a list of calls; `get` and `put` are lists of one.

mod call;
mod input;
mod perform;
mod plan;
mod report;
mod results;
mod step;

use std::time::Instant;

pub use call::{Action, Answer, Call, Data, Expect, Input, Listen, RulePlace, Scope, Source};
use perform::Done;
use plan::{Progress, Step, TransactionId};

use crate::error::{Error, Kind, Result};
use crate::mongo::session::Session;
use crate::mongo::transaction::TransactionRetries;
use crate::signal::{self, Shield};
use crate::trace;

pub async fn run(calls: Vec<Call>) -> Result<()> {
    let writes = calls.iter().any(Call::writes);
    let mut retries =
        TransactionRetries::new(calls.first().map(|call| call.retry).unwrap_or_default());
    let mut run = Run { steps: plan::plan(calls).await?, open: Vec::new(), writes };
    // From here on a signal must leave the user knowing what was written.
    let _shield = writes.then(Shield::up);
    loop {
        let Err(Failure { error, transaction_began }) = run.attempt().await else {
            return report::success(run.steps).await;
        };
        run.roll_back(error.kind == Kind::OutcomeUnknown).await;
        let retried = match transaction_began {
            Some(began) => retries.pause(error, began.elapsed()).await,
            None => Err(error),
        };
        if let Err(error) = retried {
            return Err(report::failure(run.steps, error).await);
        }
    }
}

struct Transaction {
    id: TransactionId,
    session: Session,
    began: Instant,
}

struct Run {
    steps: Vec<Step>,
    open: Vec<Transaction>,
    writes: bool,
}

struct Failure {
    error: Error,
    /// Set if it happened inside a transaction, which may then be run again.
    transaction_began: Option<Instant>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, transaction_began: None }
    }
}

impl Run {
    /// Runs every step that is not finished, so a retry repeats only what was rolled back.
    async fn attempt(&mut self) -> Result<(), Failure> {
        for index in 0..self.steps.len() {
            if self.steps[index].progress == Progress::Waiting {
                let placed = |run: &Self, failure: Failure| Failure {
                    error: run.steps[index].placed(failure.error),
                    ..failure
                };
                self.run_step(index).await.map_err(|failure| placed(self, failure))?;
            }
            let rule = self.steps[index].call.rule;
            if self.steps.get(index + 1).is_some_and(|next| next.call.rule != rule) {
                self.commit(|id| id.card.is_some()).await?;
            }
            if !self.writes {
                report::deliver(&mut self.steps, index).await?;
            }
        }
        self.commit(|_| true).await
    }

    async fn run_step(&mut self, index: usize) -> Result<(), Failure> {
        signal::check()?;
        let started = Instant::now();
        let is_alone = self.steps.len() == 1;
        let (earlier, [step, ..]) = self.steps.split_at_mut(index) else { return Ok(()) };
        let hold = self.writes || !is_alone || step.call.expect.is_some();
        let deadline = step.deadline();
        loop {
            let saw_match = step.listen(deadline).await?;
            let before = earlier.last_mut().map(|before| &mut before.done.output);
            let is_done = if let Some(id) = step.transaction {
                let place =
                    self.open.iter().position(|open| open.id == id).unwrap_or(self.open.len());
                if place == self.open.len() {
                    self.open.push(Transaction {
                        id,
                        session: Session::transaction(&step.server).await?,
                        began: Instant::now(),
                    });
                }
                let Transaction { session, began, .. } = &mut self.open[place];
                step.progress = Progress::Uncommitted;
                let performed =
                    signal::unless_raised(step.perform(session, before, hold, saw_match)).await?;
                performed.map_err(|error| Failure { error, transaction_began: Some(*began) })?
            } else if step.call.writes() {
                step.perform(
                    &mut Session::for_writing(&step.server).await?,
                    before,
                    hold,
                    saw_match,
                )
                .await?
            } else {
                signal::unless_raised(step.perform(
                    &mut Session::start(&step.server).await?,
                    before,
                    hold,
                    saw_match,
                ))
                .await??
            };
            if is_done {
                break;
            }
            // A transaction's snapshot would never show the next one. Nothing is in it yet,
            // since a step may wait only while none is open.
            if let Some(empty) = self.open.pop() {
                empty.session.abort().await;
            }
        }
        if step.transaction.is_none() {
            step.progress = Progress::Finished;
        }
        let (namespace, done) = (&step.call.namespace, &step.done);
        trace::info(format_args!(
            "{} {namespace}: {} returned, {} in {:.1?}",
            step.call.action.name(),
            done.returned,
            done.counts,
            started.elapsed()
        ));
        Ok(())
    }

    async fn commit(&mut self, is_due: impl Fn(TransactionId) -> bool) -> Result<(), Failure> {
        while let Some(place) = self.open.iter().position(|open| is_due(open.id)) {
            let Transaction { id, session, began } = self.open.remove(place);
            session
                .commit()
                .await
                .map_err(|error| Failure { error, transaction_began: Some(began) })?;
            let inside = self.steps.iter_mut().filter(|step| step.transaction == Some(id));
            inside.for_each(|step| step.progress = Progress::Finished);
        }
        Ok(())
    }

    /// After a commit that is `in_doubt`, a claimed document may be gone from the server, so it is kept.
    async fn roll_back(&mut self, in_doubt: bool) {
        for transaction in self.open.drain(..) {
            transaction.session.abort().await;
        }
        for step in self.steps.iter_mut().filter(|step| step.progress == Progress::Uncommitted) {
            let claimed = step.done.claimed.take().filter(|_| in_doubt);
            (step.progress, step.done) = (Progress::Waiting, Done { claimed, ..Done::default() });
        }
    }
}
