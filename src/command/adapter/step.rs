//! Running one step: waiting for a match, finding its data, and performing it.

use std::time::Instant;

use super::call::{Action, Data, Listen, Scope};
use super::input::{Documents, Parsing, Unit};
use super::perform::{Payload, Performance};
use super::plan::Step;
use super::results::Output;
use crate::error::{Error, Result};
use crate::format::raw::Value;
use crate::mongo::ids::IdSeed;
use crate::mongo::listen;
use crate::mongo::session::Session;
use crate::mongo::transaction::TransactionRetries;
use crate::mongo::update::Update;
use crate::signal;
use crate::spool::Spool;

impl Step {
    pub fn deadline(&self) -> Option<Instant> {
        match self.call.listen {
            Listen::No => Some(Instant::now()),
            Listen::For(wait) => Some(Instant::now() + wait),
            Listen::Forever => None,
        }
    }

    /// Returns whether it saw a match.
    pub async fn listen(&self, deadline: Option<Instant>) -> Result<bool> {
        if self.call.listen == Listen::No {
            return Ok(false);
        }
        signal::unless_raised(listen::until_match(
            &self.server,
            &self.call.namespace,
            &self.call.query,
            deadline,
        ))
        .await?
    }

    /// `before` is the output of the call before this one. Having seen a match, a claim that gets
    /// none has lost it to another worker; then this returns false, to wait for the next.
    pub async fn perform(
        &mut self,
        session: &mut Session,
        before: Option<&mut Output>,
        hold: bool,
        saw_match: bool,
    ) -> Result<bool> {
        let Self { call, input, done, .. } = self;
        let mut nothing = Spool::default();
        let handed_over = match before {
            Some(Output::Documents(documents)) => documents,
            _ => &mut nothing,
        };
        let fetched_update = match call.action {
            Action::Update { update: Data::HandedOver, one, .. } => update_from(handed_over, one)?,
            _ => None,
        };
        let update = match &call.action {
            Action::Update { update: Data::Given(update), .. } => Some(update),
            _ => fetched_update.as_ref(),
        };
        let mut performance = Performance { call, session, hold, done };
        match (&call.action, call.scope) {
            (Action::Insert(data), Scope::Burst(size)) => {
                let documents = match data {
                    Data::Given(input) => Documents::Json(input.clone()),
                    Data::HandedOver => Documents::Fetched(std::mem::take(handed_over)),
                };
                insert_in_bursts(&mut performance, documents, size.get(), self.can_roll_back)
                    .await?;
            }
            (Action::Insert(_), _) => match input {
                Some(input) => insert_parsed(&mut performance, input).await?,
                None => {
                    call.check_expectation(handed_over.count(), "would be inserted")?;
                    performance.write(Payload::Documents(handed_over)).await?;
                }
            },
            _ => performance.write(update.map_or(Payload::None, Payload::Update)).await?,
        }
        if saw_match && call.claims() && performance.done.counts.affected() == 0 {
            return Ok(false);
        }
        performance.answer(update).await.map(|()| true)
    }
}

async fn insert_parsed(performance: &mut Performance<'_>, input: &mut Parsing) -> Result<()> {
    let was_sent_early = input.early.is_some();
    if let Some(mut batches) = input.early.take() {
        let seed = IdSeed::random();
        while let Some(batch) = batches.recv().await {
            performance.insert_batch(&batch, seed).await?;
        }
    }
    let Unit { documents, failure } = input.whole().await?;
    if failure.is_none() {
        performance.call.check_expectation(documents.count(), "would be inserted")?;
    }
    if !was_sent_early {
        performance.write(Payload::Documents(documents)).await?;
    }
    failure.clone().map_or(Ok(()), Err)
}

/// A nested GET's one result replaces the match. No result is no update.
fn update_from(documents: &mut Spool, one: bool) -> Result<Option<Update>> {
    let count = documents.count();
    let Some(batch) = documents.batches()?.next().transpose()? else { return Ok(None) };
    if count > 1 {
        return Err(Error::input(format!(
            "an update takes one document, and the nested GET gave {count}"
        )));
    }
    let update = Update::new(Value::document(batch.document(0)))?;
    update.check_reach(one).map(|()| Some(update))
}

/// Commits each burst as it arrives, so a slow producer's documents do not wait for its end.
async fn insert_in_bursts(
    whole: &mut Performance<'_>,
    documents: Documents,
    size: u64,
    can_roll_back: bool,
) -> Result<()> {
    let mut bursts = documents.into_units(size);
    while let Some(mut burst) = signal::unless_raised(bursts.recv()).await? {
        burst.failure.map_or(Ok(()), Err)?;
        if !can_roll_back || whole.call.dry_run {
            whole.write(Payload::Documents(&mut burst.documents)).await?;
            continue;
        }
        let mut retries = TransactionRetries::new(whole.call.retry);
        loop {
            let (started, committed) = (Instant::now(), whole.done.counts);
            let mut session = Session::transaction(&whole.session.server).await?;
            let mut part = Performance {
                call: whole.call,
                session: &mut session,
                hold: whole.hold,
                done: whole.done,
            };
            let outcome = match part.write(Payload::Documents(&mut burst.documents)).await {
                Ok(()) => session.commit().await,
                Err(error) => {
                    session.abort().await;
                    Err(error)
                }
            };
            let Err(error) = outcome else { break };
            whole.done.counts = committed;
            retries.pause(error, started.elapsed()).await?;
        }
    }
    Ok(())
}
