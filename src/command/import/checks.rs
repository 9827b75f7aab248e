//! The passes of an import that write nothing: `--dry-run`, `--expect`, and the check of an upsert.

use std::sync::Arc;

use serde::Serialize;
use serde_json::value::RawValue;

use super::Import;
use crate::error::{Error, Kind, Result, plural};
use crate::format::json::{self, Style, Writer};
use crate::format::print::print_line;
use crate::format::raw::Value;
use crate::mongo::listen::Expect;
use crate::mongo::session::Session;
use crate::pipeline::{self, Job, Reject, Rejects, Tracker};
use crate::runtime::trace;
use crate::sink::{self, Destination, Forecast, Preview, REMEMBERED_KEYS};
use crate::source::{FileSource, Inputs};

/// How many fields a message names.
const SHOWN_FIELDS: usize = 10;

fn listed<'a>(fields: impl ExactSizeIterator<Item = (&'a str, u64)>) -> String {
    let more = fields.len().saturating_sub(SHOWN_FIELDS);
    let shown = |(path, count)| format!("{path} ({})", plural(count, "document"));
    let more = (more > 0).then(|| format!("and {more} more"));
    fields.take(SHOWN_FIELDS).map(shown).chain(more).collect::<Vec<_>>().join(", ")
}

fn check_read(expect: Option<Expect>, read: u64) -> Result<()> {
    let wanted = match expect.filter(|expect| !expect.allows(read)) {
        None => return Ok(()),
        Some(Expect::Exactly(count)) => count.to_string(),
        Some(Expect::AtLeast(count)) => format!("at least {count}"),
    };
    let cause = format!("the input has {}, and -EXPECT asks for {wanted}", plural(read, "record"));
    Err(Error::new(Kind::Expectation, cause))
}

/// Refuses an upsert that nobody has asked for by name, if it would erase a field that no record has.
fn check_erased(preview: &Preview, inputs: &Inputs) -> Result<()> {
    let columns: Vec<_> = inputs.survey.columns.final_names().collect();
    let erased = preview.erased(&columns);
    if erased.is_empty() {
        return Ok(());
    }
    Err(Error::usage(format!(
        "-KEY replaces whole documents, which would erase what the records lack: {}",
        listed(erased.into_iter())
    ))
    .then("--mode merge keeps those fields, and --mode upsert erases them"))
}

/// Refuses what the records as a whole show to be a mistake.
pub async fn before_writing(
    import: &Import,
    session: &mut Session,
    destination: &mut Destination<'_>,
    inputs: &Arc<Inputs>,
) -> Result<()> {
    let (source, stages) = (FileSource::of(inputs.clone()), &import.shaping.stages);
    if !import.may_erase(destination) {
        return match import.expect {
            Some(_) => check_read(import.expect, sink::count(source, stages).await?),
            None => Ok(()),
        };
    }
    destination.create_wanted_index(session).await?;
    let (mut preview, mut tracker) = (destination.preview(session), Tracker::of(()));
    pipeline::run(source, stages, &mut preview, &mut tracker).await?;
    check_read(import.expect, tracker.summary().read).and_then(|()| check_erased(&preview, inputs))
}

/// Shows the first rejects, and keeps none.
#[derive(Serialize)]
struct ShownRejects(u64);

impl Job<()> for ShownRejects {
    async fn reject(&mut self, rejects: Vec<Reject>) -> Result<()> {
        Rejects::show(&rejects, self.0);
        self.0 += rejects.len() as u64;
        Ok(())
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    dry_run: bool,
    read: u64,
    rejected: u64,
    #[serde(flatten)]
    forecast: &'a Forecast,
    first: Vec<Box<RawValue>>,
}

/// Ends as the import itself would.
pub async fn dry_run(
    import: &Import,
    session: &mut Session,
    destination: &Destination<'_>,
    inputs: &Arc<Inputs>,
) -> Result<()> {
    let caveats = destination.caveats(session).await?;
    let (mut preview, mut tracker) = (destination.preview(session), Tracker::of(ShownRejects(0)));
    let source = FileSource::of(inputs.clone());
    pipeline::run(source, &import.shaping.stages, &mut preview, &mut tracker).await?;
    let (summary, forecast) = (tracker.summary(), &preview.forecast);
    for record in &preview.first_records {
        trace::note(format_args!("record: {}", json::describe(Value::document(record))));
    }
    let fields = &forecast.fields;
    for (change, fields) in
        [("add", &fields.added), ("change", &fields.changed), ("remove", &fields.removed)]
    {
        if !fields.is_empty() {
            let fields = listed(fields.iter().map(|(path, count)| (path.as_str(), *count)));
            trace::note(format_args!("it would {change} {fields}"));
        }
    }
    caveats.into_iter().for_each(trace::note);
    if preview.has_forgotten_keys() {
        trace::note(format_args!(
            "keys that repeat are counted only among the first {REMEMBERED_KEYS}"
        ));
    }
    let as_json = |record: &Vec<u8>| {
        let mut json = Vec::new();
        Writer::new(Style::Exact).document(record, &mut json).ok()?;
        RawValue::from_string(String::from_utf8(json).ok()?).ok()
    };
    let first = preview.first_records.iter().filter_map(as_json).collect();
    let report =
        Report { dry_run: true, read: summary.read, rejected: summary.rejected, forecast, first };
    print_line(serde_json::to_string(&report).map_err(|error| Error::local(error.to_string()))?)?;
    check_read(import.expect, summary.read)?;
    if import.may_erase(destination) {
        check_erased(&preview, inputs)?;
    }
    if summary.rejected > 0 {
        let cause = format!("{} would be rejected", plural(summary.rejected, "record"));
        return Err(Error::new(Kind::Rejects, cause));
    }
    destination.check_not_emptied(summary.read)
}
