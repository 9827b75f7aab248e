//! The end of a run: its output, or what a failure leaves behind.

use std::io::Write;

use super::call::{Action, Answer};
use super::plan::{Progress, Step};
use crate::batch::off_thread;
use crate::command::print_line;
use crate::error::{Error, Kind, Result};
use crate::trace;

pub async fn success(mut steps: Vec<Step>) -> Result<()> {
    for index in 0..steps.len() {
        if let Err(error) = deliver(&mut steps, index).await {
            let written = steps.iter().any(|step| step.call.writes());
            let has_claim = steps.iter().any(|step| step.done.claimed.is_some());
            let error = if has_claim { error.with_kind(Kind::Local) } else { error };
            return Err(rescue_claims(
                &steps,
                if written { error.then("The write itself is committed") } else { error },
            ));
        }
    }
    Ok(())
}

/// Prints what a finished step has to say. Doing so again prints nothing.
pub async fn deliver(steps: &mut [Step], index: usize) -> Result<()> {
    let answers = |step: &&Step| matches!(step.call.answer, Answer::Documents(_) | Answer::Count);
    let keep_place = steps.iter().filter(answers).nth(1).is_some();
    let Step { call, done, .. } = &mut steps[index];
    let prefix = call.rule.map(|rule| format!("{rule}: ")).unwrap_or_default();
    let counts_are_the_output = call.rule.is_none() && !call.is_get();
    if call.writes() && !matches!(call.action, Action::Fetch) && !counts_are_the_output {
        trace::note(format_args!("{prefix}{}", done.counts));
    }
    if let Some(remark) = done.remark.take() {
        trace::note(format_args!("{prefix}{remark}"));
    }
    if !matches!(call.answer, Answer::HandOver) && done.output.is_text() {
        let output = std::mem::take(&mut done.output);
        off_thread(move || output.print(keep_place)).await?;
    }
    done.claimed = None;
    Ok(())
}

/// Adds to `error` what stays written, and prints the results of the writes that stand.
pub async fn failure(mut steps: Vec<Step>, error: Error) -> Error {
    if !steps.iter().any(|step| step.call.writes()) {
        return error;
    }
    let mut applied = Vec::new();
    for index in 0..steps.len() {
        let Step { call, done, progress, .. } = &steps[index];
        let finished = *progress == Progress::Finished;
        if !call.writes() || !(finished || done.counts.affected() > 0) {
            continue;
        }
        let name = call.rule.map(|rule| format!("{rule} ")).unwrap_or_default();
        applied.push(format!(
            "{name}{}{}",
            if finished || call.rule.is_none() { "" } else { "in part " },
            done.counts
        ));
        // A claim that was handed to a rule which did not finish has reached no one.
        let was_used = steps.get(index + 1).is_some_and(|next| next.progress == Progress::Finished);
        // The run is failing already, and a claim that cannot be printed is rescued below.
        if finished && (was_used || !matches!(call.answer, Answer::HandOver)) {
            let _ = deliver(&mut steps, index).await;
        } else if call.rule.is_none() && !call.is_get() {
            let _ = print_line(done.counts);
        }
    }
    let in_doubt = matches!(error.kind, Kind::OutcomeUnknown | Kind::RefusedMidway);
    let error = match (applied.is_empty(), in_doubt) {
        (true, true) => error,
        (true, false) => error.then("Nothing was written"),
        (false, _) => error.then(format_args!(
            "Applied before the failure, and not undone: {}",
            applied.join(", ")
        )),
    };
    rescue_claims(&steps, error)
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
