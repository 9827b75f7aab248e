//! Before anything runs: connect, read the data, decide which calls share a transaction, and
//! refuse what cannot work inside one.

use std::sync::Arc;

use super::call::{Action, Call, Data, Input, Listen, Scope};
use super::input::Parsing;
use super::perform::Done;
use crate::error::{Error, Result};
use crate::mongo::catalog;
use crate::mongo::server::Server;
use crate::mongo::session::Session;

/// The stages that the server refuses inside a transaction.
const NOT_IN_TRANSACTIONS: [&str; 13] = [
    "$out",
    "$merge",
    "$unionWith",
    "$collStats",
    "$indexStats",
    "$currentOp",
    "$listSessions",
    "$listLocalSessions",
    "$planCacheStats",
    "$changeStream",
    "$search",
    "$searchMeta",
    "$vectorSearch",
];

/// Names a transaction: a server, and the rule that it belongs to unless all rules share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransactionId {
    pub server: usize,
    pub card: Option<usize>,
}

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
    /// The transaction that the call runs in.
    pub transaction: Option<TransactionId>,
    /// The server and the collection have transactions.
    pub can_roll_back: bool,
    pub input: Option<Parsing>,
    pub progress: Progress,
    pub done: Done,
}

impl Step {
    pub fn placed(&self, error: Error) -> Error {
        self.call.rule.iter().fold(error, Error::at)
    }

    /// A write of one document is all or nothing by itself. Without a transaction it is
    /// quicker, and workers on one queue do not undo each other's claims.
    fn is_atomic_alone(&self) -> bool {
        let call = &self.call;
        let touches_one = match &self.input {
            Some(input) => input.count().is_some_and(|count| count <= 1) && !call.is_get(),
            None => call.claims() || (call.acts_on_one() && call.query.sort.is_none()),
        };
        touches_one && call.expect.is_none_or(|expect| expect.allows(1))
    }
}

pub async fn plan(calls: Vec<Call>) -> Result<Vec<Step>> {
    let mut steps: Vec<Step> = Vec::new();
    let mut servers = Vec::new();
    for call in calls {
        let rule = call.rule;
        let shared =
            steps.iter().position(|earlier| earlier.call.target.is_same_login(&call.target));
        servers.push(shared.unwrap_or(steps.len()));
        let step = prepare(call, shared.map(|first| steps[first].server.clone())).await;
        steps.push(step.map_err(|error| rule.iter().fold(error, Error::at))?);
    }
    let is_alone = steps.len() == 1;
    for (index, server) in servers.into_iter().enumerate() {
        let (earlier, [step, ..]) = steps.split_at_mut(index) else { break };
        if !(is_alone && step.is_atomic_alone()) {
            check_collection(step).await.map_err(|error| step.placed(error))?;
            step.transaction = transaction_of(step, server, earlier);
        }
        if step.transaction.is_none() {
            parse_in_full(step).await?;
        }
        check_beside_transactions(step, server, earlier).map_err(|error| step.placed(error))?;
    }
    Ok(steps)
}

async fn prepare(call: Call, shared: Option<Arc<Server>>) -> Result<Step> {
    let offers_early = |input: &Input| {
        call.rule.is_none() && call.expect.is_none() && input.source.is_large_file()
    };
    let input = match (&call.action, call.scope) {
        (_, Scope::Burst(_)) => None,
        (Action::Insert(Data::Given(input)), _) => {
            Some(Parsing::start(input.clone(), offers_early(input)))
        }
        _ => None,
    };
    let server = match shared {
        Some(server) => server,
        None => Server::connect(&call.target, call.retry).await?,
    };
    if call.writes() {
        server.require_primary().await?;
    }
    let mut step = Step {
        call,
        server,
        transaction: None,
        can_roll_back: false,
        input,
        progress: Progress::Waiting,
        done: Done::default(),
    };
    if step.input.as_ref().is_some_and(|input| input.early.is_none()) {
        parse_in_full(&mut step).await?;
    }
    Ok(step)
}

async fn parse_in_full(step: &mut Step) -> Result<()> {
    let Some(input) = &mut step.input else { return Ok(()) };
    match &input.whole().await?.failure {
        Some(failure) if step.call.scope != Scope::KeepWhatSucceeds => {
            Err(failure.clone().then("Nothing was written"))
        }
        _ => Ok(()),
    }
}

async fn check_collection(step: &mut Step) -> Result<()> {
    let wants_transaction = !matches!(step.call.scope, Scope::Now | Scope::KeepWhatSucceeds);
    let may_join_one = step.call.writes() || step.call.rule.is_some();
    if wants_transaction && may_join_one && step.server.has_transactions() {
        let collection =
            catalog::describe(&mut Session::for_writing(&step.server).await?, &step.call.namespace)
                .await?;
        step.can_roll_back = collection.is_none_or(|collection| collection.allows_transactions());
    }
    Ok(())
}

/// A write opens its scope's transaction; a read joins it if it is open.
fn transaction_of(step: &Step, server: usize, earlier: &[Step]) -> Option<TransactionId> {
    let card = match step.call.scope {
        Scope::Map => None,
        Scope::Card => step.call.rule.map(|rule| rule.number),
        _ => return None,
    };
    let id = TransactionId { server, card };
    let opens = step.call.writes() && !step.call.query.stores_results();
    let is_open = earlier.iter().any(|earlier| earlier.transaction == Some(id));
    (step.can_roll_back && (opens || is_open)).then_some(id)
}

fn check_beside_transactions(step: &Step, server: usize, earlier: &[Step]) -> Result<()> {
    let call = &step.call;
    let is_open = |earlier: &&Step| {
        earlier.transaction.is_some_and(|id| id.card.is_none() || earlier.call.rule == call.rule)
    };
    let mut inside = earlier.iter().filter(is_open).peekable();
    if call.listen != Listen::No && inside.peek().is_some() {
        return Err(Error::usage(
            "-LSN cannot wait while the transaction of an earlier write is open",
        )
        .then("Move this rule before the first write, or use -SCOPE card"));
    }
    if let Some(stage) =
        call.query.stage_among(&NOT_IN_TRANSACTIONS).filter(|_| step.transaction.is_some())
    {
        return Err(Error::usage(format!(
            "{stage} cannot run inside the transaction of an earlier write"
        ))
        .then("Add -NOW to this rule, move it before the first write, or use -SCOPE card"));
    }
    let changes_stored =
        call.writes() && matches!(call.action, Action::Update { .. } | Action::Delete { .. });
    let would_block = |earlier: &Step| {
        let elsewhere = earlier
            .transaction
            .is_some_and(|id| id.server == server && Some(id) != step.transaction);
        elsewhere && earlier.call.writes() && earlier.call.namespace == call.namespace
    };
    if changes_stored && inside.any(would_block) {
        return Err(Error::usage(format!(
            "this write is outside the transaction (-NOW, or another scope) and would wait for it, since that has written {}",
            call.namespace
        ))
        .then("Move this rule before that write, or leave -NOW out"));
    }
    Ok(())
}
