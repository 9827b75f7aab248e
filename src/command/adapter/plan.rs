//! Before anything runs: connect, read the data, and make a step of each call.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use super::call::{Action, Call, Data, Scope, Source};
use super::input::{Input, Parsing};
use super::rule::{Expression, Rule, RulePlace};
use super::step::Step;
use super::transactions;
use crate::connect::Endpoint;
use crate::error::{Error, Kind, Result};
use crate::mongo::Namespace;
use crate::mongo::server::Server;

pub struct Plan {
    pub rules: Vec<PlannedRule>,
    /// In the order in which they run, so a nested GET is just before the call that uses it.
    pub steps: Vec<Step>,
    /// Whether several rules print, so that each must have a line even if it is empty.
    pub keeps_places: bool,
    /// The collections that have been looked for, by server, after a step found nothing in them.
    pub looked_for: HashSet<(usize, Namespace)>,
}

pub struct PlannedRule {
    pub place: Option<RulePlace>,
    pub body: Expression<usize>,
    pub steps: Range<usize>,
    pub prints: bool,
    /// Its value, if that has turned out to be text rather than a step's output.
    pub text: Option<String>,
    /// The messages of the failures that `VALID` has caught in it.
    pub caught: Vec<String>,
}

impl Plan {
    pub fn writes(&self) -> bool {
        self.steps.iter().any(|step| step.call.writes())
    }
}

pub async fn plan(rules: Vec<Rule<Call>>) -> Result<Plan> {
    let (mut planner, mut planned) = (Planner::default(), Vec::new());
    for Rule { place, body } in rules {
        let first = planner.steps.len();
        let prints =
            body.outer_calls().into_iter().any(Call::prints) || matches!(body, Expression::Text(_));
        let body = planner.add(body).await.map_err(|error| place.iter().fold(error, Error::at))?;
        let steps = first..planner.steps.len();
        planned.push(PlannedRule { place, body, steps, prints, text: None, caught: Vec::new() });
    }
    let mut steps = planner.steps;
    transactions::assign(&mut steps, planned.len()).await?;
    for step in steps.iter_mut().filter(|step| step.transaction.is_none()) {
        parse_in_full(step).await?;
    }
    join_neighbouring_inserts(&planned, &mut steps);
    let keeps_places = planned.iter().filter(|rule| rule.prints).count() > 1;
    Ok(Plan { rules: planned, steps, keeps_places, looked_for: HashSet::new() })
}

#[derive(Default)]
struct Planner {
    steps: Vec<Step>,
    /// One for each host and login. A failure is kept too, for the other rules that use it.
    servers: Vec<(Arc<Endpoint>, Result<Arc<Server>>)>,
    checkpoints: HashSet<std::path::PathBuf>,
}

impl Planner {
    async fn add(&mut self, expression: Expression<Call>) -> Result<Expression<usize>> {
        Ok(match expression {
            Expression::Call { call, data } => {
                let data = match data {
                    Some(data) => Some(Box::new(Box::pin(self.add(*data)).await?)),
                    None => None,
                };
                let mut step = self.prepare(call).await?;
                step.sources = data.iter().flat_map(|data| data.outer_calls()).copied().collect();
                self.steps.push(step);
                Expression::Call { call: self.steps.len() - 1, data }
            }
            Expression::Valid { tried, otherwise } => {
                let first = self.steps.len();
                let tried = match (Box::pin(self.add(*tried)).await, &*otherwise) {
                    (Err(error), Expression::Fail(text)) => return Err(text.failure(error)),
                    (Err(error), _) if error.kind == Kind::Connect => {
                        self.steps.truncate(first);
                        Expression::Failed(error)
                    }
                    (tried, _) => tried?,
                };
                let otherwise = Box::pin(self.add(*otherwise)).await?;
                Expression::Valid { tried: tried.into(), otherwise: otherwise.into() }
            }
            Expression::Fail(text) => Expression::Fail(text),
            Expression::Text(text) => Expression::Text(text),
            Expression::Failed(error) => Expression::Failed(error),
        })
    }

    async fn prepare(&mut self, call: Call) -> Result<Step> {
        if call.resume.as_ref().is_some_and(|it| !self.checkpoints.insert(it.checkpoint.clone())) {
            return Err(Error::usage("each backfill needs a -CHECKPOINT of its own"));
        }
        // Parsing starts first, so that it goes on while the connection is made.
        let input = match (&call.action, call.scope) {
            (_, Scope::Burst(_)) => None,
            (Action::Insert { data: Data::Given(source), key }, _) => {
                let is_plain_put = call.rule.is_none() && call.expect.is_none() && key.is_none();
                let offers_early = is_plain_put && !call.dry_run && source.is_large_file();
                Some(Parsing::start(Input::of(&call, source.clone()), offers_early))
            }
            _ => None,
        };
        let (server_number, server) = self.connect(&call).await?;
        let is_first_write = || {
            let writes_there =
                |step: &Step| step.server_number == server_number && step.call.writes();
            !self.steps.iter().rev().any(writes_there)
        };
        if call.writes() && is_first_write() {
            server.require_primary().await?;
        }
        let mut step = Step::new(call, server, server_number, input);
        if step.input.as_ref().is_some_and(|input| !input.offers_early) {
            parse_in_full(&mut step).await?;
        }
        Ok(step)
    }

    async fn connect(&mut self, call: &Call) -> Result<(usize, Arc<Server>)> {
        let is_same = |(target, _): &(Arc<Endpoint>, _)| {
            Arc::ptr_eq(target, &call.target) || target.is_same_login(&call.target)
        };
        let number = match self.servers.iter().position(is_same) {
            Some(number) => number,
            None => {
                let server = Server::connect(&call.target, call.retry).await;
                self.servers.push((call.target.clone(), server));
                self.servers.len() - 1
            }
        };
        Ok((number, self.servers[number].1.clone()?))
    }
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

/// Marks the inserts that can be sent in one command with the insert of the rule before.
fn join_neighbouring_inserts(rules: &[PlannedRule], steps: &mut [Step]) {
    // A rule that always runs its one call, and runs no other.
    let sole_step = |rule: &PlannedRule| match &rule.body {
        _ if rule.steps.len() != 1 => None,
        Expression::Valid { tried, .. } if tried.calls().is_empty() => None,
        _ => Some(rule.steps.start),
    };
    let is_plain_insert = |step: &Step| {
        matches!(step.call.action, Action::Insert { data: Data::Given(Source::Text(_)), key: None })
            && step.input.as_ref().is_some_and(Parsing::is_small_and_valid)
            && !step.call.prints()
            && !step.call.is_get()
            && step.call.expect.is_none()
    };
    for (earlier, later) in rules.iter().zip(&rules[1..]) {
        let Some((a, b)) = sole_step(earlier).zip(sole_step(later)) else { continue };
        let (first, second) = (&steps[a], &steps[b]);
        steps[b].joins_previous = is_plain_insert(first)
            && is_plain_insert(second)
            && first.server_number == second.server_number
            && first.transaction == second.transaction
            && first.call.namespace == second.call.namespace;
    }
}
