//! `get`, `put` and `rule`. A run is a list of rules; `get` and `put` are lists of one.
//!
//! `plan` turns each call of the rules into a step and `transactions` groups the steps. `run`
//! evaluates the rules, an `operation` talks to the server, and `report` prints what stands.

mod answer;
mod backfill;
mod call;
mod input;
mod insert;
mod operation;
mod plan;
mod report;
mod results;
mod rule;
mod run;
mod step;
mod transactions;

pub use call::{Action, Answer, Call, Data, Listen, Scope, Source};
pub use rule::{Expression, Rule, RulePlace, Text, TextPart};

use crate::error::Result;
use crate::runtime::signal::Shield;

pub async fn run(rules: Vec<Rule<Call>>) -> Result<()> {
    let mut plan = plan::plan(rules).await?;
    // From here on a signal must leave the user knowing what was written.
    let _shield = plan.writes().then(Shield::up);
    match run::evaluate(&mut plan).await {
        Ok(()) => report::success(plan).await,
        Err(error) => Err(report::failure(plan, error).await),
    }
}

/// Whether the rule is one `GET` that neither writes nor listens.
pub fn is_plain_query(rule: &Rule<Call>) -> bool {
    let Expression::Call { call, data: None } = &rule.body else { return false };
    matches!(call.action, Action::Fetch) && call.listen == Listen::No
}
