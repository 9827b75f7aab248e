//! One call of a run, and how far it has got.

use std::sync::Arc;
use std::time::Instant;

use super::call::{Action, Call, Data, Listen};
use super::input::Parsing;
use super::operation::{Done, Operation};
use super::transactions::TransactionId;
use crate::error::{Error, Kind, Result};
use crate::format::raw::Value;
use crate::format::spool::Spool;
use crate::mongo::listen::{self, Expect};
use crate::mongo::server::Server;
use crate::mongo::session::Session;
use crate::mongo::update::{Change, Update};
use crate::runtime::{retry, signal, trace};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Waiting,
    /// Run, in a transaction that is still open.
    Uncommitted,
    Finished,
}

pub struct Step {
    pub call: Call,
    pub server: Arc<Server>,
    /// The same for steps that share a connection.
    pub server_number: usize,
    /// The transaction that the call runs in.
    pub transaction: Option<TransactionId>,
    /// The server and the collection have transactions.
    pub can_roll_back: bool,
    pub input: Option<Parsing>,
    /// The nested GETs that may supply its data.
    pub sources: Vec<usize>,
    /// Its documents may be sent in one command with those of the step before.
    pub joins_previous: bool,
    /// The refusal that such a command met among this step's documents.
    pub failure: Option<Error>,
    /// `VALID` has caught its failure, so it does not run again.
    pub is_skipped: bool,
    pub is_delivered: bool,
    pub progress: Progress,
    pub done: Done,
}

impl Step {
    pub fn new(
        call: Call,
        server: Arc<Server>,
        server_number: usize,
        input: Option<Parsing>,
    ) -> Self {
        Self {
            call,
            server,
            server_number,
            transaction: None,
            can_roll_back: false,
            input,
            sources: Vec::new(),
            joins_previous: false,
            failure: None,
            is_skipped: false,
            is_delivered: false,
            progress: Progress::Waiting,
            done: Done::default(),
        }
    }

    /// Whether it has written something that no rollback will undo.
    pub fn has_lasting_writes(&self) -> bool {
        self.call.writes()
            && match self.progress {
                Progress::Finished => true,
                Progress::Uncommitted => false,
                Progress::Waiting => self.done.counts.affected() > 0,
            }
    }

    /// Makes it a step that has not run.
    pub fn forget(&mut self) {
        (self.progress, self.done) = (Progress::Waiting, Done::default());
    }

    pub fn finish(&mut self, started: Instant) {
        self.progress =
            if self.transaction.is_some() { Progress::Uncommitted } else { Progress::Finished };
        trace::info(format_args!(
            "{} {}: {} returned, {} in {:.1?}",
            self.call.action.name(),
            self.call.namespace,
            self.done.returned,
            self.done.counts,
            started.elapsed()
        ));
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.call.listen.limit().map(|wait| Instant::now() + wait)
    }

    /// Waits for a match, or for the number that is expected. Returns whether it came.
    pub async fn listen(&self, deadline: Option<Instant>) -> Result<bool> {
        let (call, matches) = (&self.call, self.call.matches());
        let expect = call.expect.unwrap_or(Expect::AtLeast(1));
        let waiting = listen::until(expect, &self.server, &call.namespace, &matches, deadline);
        let awaited = if call.expect.is_some() { "-EXPECT to hold" } else { "a match" };
        let came = signal::unless_raised(retry::explain_wait(awaited, waiting)).await??;
        // Past the deadline, this is the last try.
        Ok(came && (call.listen == Listen::Forever || deadline > Some(Instant::now())))
    }

    /// Whether what [`Step::listen`] saw was gone by the time of the call, taken by another client.
    pub fn has_missed(&self, outcome: &Result<()>) -> bool {
        match outcome {
            Ok(()) => {
                self.call.claims() && self.call.expect.is_none() && self.done.counts.affected() == 0
            }
            Err(error) => {
                error.kind == Kind::Expectation
                    && self.call.expect.is_some_and(|expect| !expect.allows(self.done.counted))
                    && !self.has_lasting_writes()
            }
        }
    }

    /// Runs the call. `handed_over` is its data, if the rule computes that.
    pub async fn perform(
        &mut self,
        session: &mut Session,
        handed_over: &mut Spool,
        hold: bool,
    ) -> Result<()> {
        let Self { call, input, done, can_roll_back, .. } = self;
        let fetched_update = match call.action {
            Action::Update { update: Data::HandedOver, one, .. } => update_from(handed_over, one)?,
            _ => None,
        };
        let update = match &call.action {
            Action::Update { update: Data::Given(update), .. } => Some(update),
            _ => fetched_update.as_ref(),
        };
        let mut operation = Operation { call, session, can_roll_back: *can_roll_back, done };
        match (&call.action, update) {
            (Action::Insert { data, .. }, _) => {
                operation.insert(data, input.as_mut(), handed_over).await?
            }
            (Action::Update { upsert, array_filters, .. }, Some(update)) => {
                let array_filters = array_filters.as_ref();
                operation.change(Change::Update { update, upsert: *upsert, array_filters }).await?
            }
            (Action::Delete { .. }, _) => operation.change(Change::Delete).await?,
            (Action::Fetch, _) if call.writes() => operation.store_results().await?,
            (Action::Fetch | Action::Update { .. }, _) => {}
        }
        operation.answer(update, hold).await
    }
}

/// A nested GET's one result replaces the match. No result is no update.
fn update_from(documents: &mut Spool, one: bool) -> Result<Option<Update>> {
    let count = documents.count();
    let Some(batch) = documents.batches()?.next().transpose()? else { return Ok(None) };
    if count > 1 {
        return Err(Error::input(format!(
            "an update takes one document, and its data has {count}"
        )));
    }
    let update = Update::new(Value::document(batch.document(0)))?;
    update.check_reach(one).map(|()| Some(update))
}
