//! The end of a run: its output, or what a failure leaves behind.

use std::io::Write;

use super::call::Action;
use super::plan::Plan;
use super::results::Output;
use super::step::{Progress, Step};
use crate::error::{Effect, Error, Kind, Result};
use crate::mongo::catalog;
use crate::mongo::session::Session;
use crate::runtime::{signal, trace};

/// A failure names this many of the writes that stand. Each also has a line of its own before.
const MOST_LISTED: usize = 10;

pub async fn success(mut plan: Plan) -> Result<()> {
    for index in 0..plan.rules.len() {
        if let Err(mut error) = deliver(&mut plan, index).await {
            // A closed pipe is no quiet end while a claimed document has reached no one.
            if plan.steps.iter().any(|step| step.done.claimed.is_some()) {
                error = error.with_kind(Kind::Local);
            }
            if plan.writes() {
                error = error.then("The write itself is committed");
            }
            return Err(rescue_claims(&plan.steps, error));
        }
    }
    Ok(())
}

/// Prints what a finished rule has to say. Doing so again prints nothing.
pub async fn deliver(plan: &mut Plan, rule: usize) -> Result<()> {
    for index in plan.rules[rule].steps.clone() {
        let step = &mut plan.steps[index];
        if step.progress != Progress::Finished || std::mem::replace(&mut step.is_delivered, true) {
            continue;
        }
        if step.done.found_nothing
            && plan.looked_for.insert((step.server_number, step.call.namespace.clone()))
            && let Some(absence) = explain_absence(step).await
        {
            trace::warn(format_args!("{}{absence}", prefix(step)));
        }
        deliver_step(step, plan.keeps_places).await?;
    }
    let rule = &mut plan.rules[rule];
    match rule.text.take() {
        Some(text) if !text.is_empty() || (rule.prints && plan.keeps_places) => {
            Output::line(text)?.print(false).await
        }
        _ => Ok(()),
    }
}

fn prefix(step: &Step) -> String {
    step.call.rule.map_or_default(|rule| format!("{rule}: "))
}

async fn deliver_step(step: &mut Step, keeps_place: bool) -> Result<()> {
    let prints_summary = !step.call.is_get() && step.call.prints();
    if step.call.writes() && !matches!(step.call.action, Action::Fetch) && !prints_summary {
        trace::note(format_args!("{}{}", prefix(step), step.done.counts));
    }
    if step.done.has_more && step.call.expect.is_none() {
        let advice = "more documents match; only the first is returned. -QTY S returns all";
        trace::note(format_args!("{}{advice}", prefix(step)));
    }
    let Step { call, done, .. } = step;
    if prints_summary && call.writes() {
        done.output = Output::summary(done.counts, call.id_style(), done.ids.as_mut())?;
    }
    if call.prints() {
        std::mem::take(&mut done.output).print(keeps_place).await?;
    }
    done.claimed = None;
    Ok(())
}

/// Only a courtesy, which a user without the right to list collections goes without.
async fn explain_absence(step: &Step) -> Option<String> {
    let explanation = async {
        let mut session = if step.call.writes() {
            Session::for_writing(&step.server).await?
        } else {
            Session::start(&step.server).await?
        };
        catalog::explain_absence(&mut session, &step.call.namespace).await
    };
    signal::unless_raised(explanation).await.flatten().ok()?
}

/// Adds to a failed check that the collection does not exist, if that is so.
pub async fn explain_empty_result(step: &Step, error: Error) -> Error {
    if error.kind != Kind::Expectation || !step.done.found_nothing {
        return error;
    }
    explain_absence(step).await.iter().fold(error, Error::then)
}

/// Adds to `error` what stays written, and prints the results of the writes that stand.
pub async fn failure(mut plan: Plan, error: Error) -> Error {
    if !plan.writes() {
        return error;
    }
    let (mut applied, steps) = (Vec::new(), &mut plan.steps);
    let is_finished = |step: &&Step| step.progress == Progress::Finished;
    let used: Vec<usize> =
        steps.iter().filter(is_finished).flat_map(|step| step.sources.clone()).collect();
    for (index, step) in steps.iter_mut().enumerate().filter(|(_, step)| step.has_lasting_writes())
    {
        let Step { call, done, progress, .. } = &*step;
        let finished = *progress == Progress::Finished;
        let name = call.rule.map_or_default(|rule| format!("{rule} "));
        let extent = if finished || call.rule.is_none() { "" } else { "in part " };
        applied.push(format!("{name}{extent}{}", done.counts));
        // A claim that was handed to a call which did not finish has reached no one.
        let is_deliverable = if call.hands_over() { used.contains(&index) } else { finished };
        if is_deliverable || (!call.is_get() && call.prints()) {
            // The run is failing already, and a claim that cannot be printed is rescued below.
            let _ = deliver_step(step, plan.keeps_places).await;
        }
    }
    if applied.len() > MOST_LISTED {
        let hidden = applied.len() - MOST_LISTED;
        applied.splice(MOST_LISTED - 1..applied.len() - 1, [format!("{hidden} more")]);
    }
    let error = match (applied.is_empty(), error.effect) {
        (true, Effect::None) if plan.steps.iter().any(|step| step.done.has_unknown_past) => {
            error.then("This run wrote nothing")
        }
        (true, Effect::None) => error.then("Nothing was written"),
        (true, Effect::Partial | Effect::Unknown) => error,
        (false, _) => error.then(format_args!(
            "Applied before the failure, and not undone: {}",
            applied.join(", ")
        )),
    };
    rescue_claims(&plan.steps, error)
}

/// A popped document that was never printed exists only here, so it goes to a file.
fn rescue_claims(steps: &[Step], error: Error) -> Error {
    let claimed: Vec<u8> =
        steps.iter().filter_map(|step| step.done.claimed.clone()).flatten().collect();
    if claimed.is_empty() {
        return error;
    }
    let save_in = |folder: std::path::PathBuf| {
        let mut file = tempfile::Builder::new()
            .prefix("mongopipe-claimed-")
            .suffix(".bson")
            .tempfile_in(folder)?;
        file.write_all(&claimed)?;
        file.as_file().sync_all()?;
        std::io::Result::Ok(file.keep()?.1)
    };
    match save_in(".".into()).or_else(|_| save_in(std::env::temp_dir())) {
        Ok(path) => error.then(format_args!(
            "What was claimed and not delivered is saved in {}",
            path.display()
        )),
        Err(_) => error.then(format_args!(
            "What was claimed and not delivered, as BSON in hex: {}",
            hex::encode(claimed)
        )),
    }
}
