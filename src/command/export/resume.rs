//! An export's checkpoint: how long the partial file is, and the last `_id` of each range in it.

use std::path::Path;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Export;
use super::output::{Form, Output, Shape};
use crate::checkpoint::{Checkpoint, Identity};
use crate::error::{Error, Result, plural};
use crate::mongo::scan::Range;
use crate::mongo::session::Reply;
use crate::runtime::trace;
use crate::storage::local;

const SAVE_EVERY: Duration = Duration::from_secs(1);
/// Also by count, so that a fast export does not have much to do again.
const SAVE_AFTER_DOCUMENTS: u64 = 50_000;

#[derive(Serialize, Deserialize)]
struct State {
    length: u64,
    count: u64,
    ranges: Vec<Range>,
}

pub struct Resumable {
    checkpoint: Checkpoint,
    state: State,
    saved: Instant,
}

fn identity(export: &Export, out: &Path, collection: &[u8]) -> Identity {
    let form = match &export.form {
        Form::Json(form) => format!("json {:?} {:?} {}", form.style, form.layout, form.pretty),
        Form::Csv(form, fields) => format!(
            "csv {} {} {:?} {} {}",
            form.separator,
            form.has_header,
            form.style,
            form.guards_formulas,
            serde_json::json!(fields)
        ),
        Form::Bson => "bson".into(),
    };
    let (query, compression) = (&export.query, format!("{:?}", export.compression));
    let name = out.file_name().unwrap_or_default().as_encoded_bytes();
    let settings = [
        collection,
        query.filter(),
        query.projection.as_deref().unwrap_or_default(),
        form.as_bytes(),
        compression.as_bytes(),
        name,
    ];
    Identity::new(format!("export of {}", export.namespace), settings)
}

impl Resumable {
    /// Replaces `ranges` with what is left of an earlier run's, if there was one.
    pub fn open(
        path: &Path,
        out: &Path,
        export: &Export,
        collection: &[u8],
        shape: Shape,
        ranges: &mut Vec<Range>,
    ) -> Result<(Output, Self)> {
        if out.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(Error::usage("with -CHECKPOINT, -OUT must be an ordinary file"));
        }
        let (checkpoint, saved) =
            Checkpoint::open::<State>(path, identity(export, out, collection))?;
        let partial = local::with_suffix(out, ".partial");
        let length = partial.metadata().map(|found| found.len()).ok();
        let state = match saved {
            Some(state) if length >= Some(state.length) => {
                trace::note(format_args!("resuming after {}", plural(state.count, "document")));
                state
            }
            None if length.is_some() => {
                return Err(Error::usage(format!(
                    "{} is in the way, and the checkpoint knows nothing of it; remove it to start afresh",
                    partial.display()
                )));
            }
            _ => State { length: 0, count: 0, ranges: ranges.clone() },
        };
        checkpoint.save(&state)?;
        ranges.clone_from(&state.ranges);
        Ok((
            Output::resume(out, &partial, shape, state.length, state.count)?,
            Self { checkpoint, state, saved: Instant::now() },
        ))
    }

    /// Notes that the documents of `reply` are in the output.
    pub fn pass(&mut self, range: usize, reply: &Reply, output: &mut Output) -> Result<()> {
        self.state.ranges[range].pass(reply);
        let is_due = self.saved.elapsed() > SAVE_EVERY
            || output.count - self.state.count > SAVE_AFTER_DOCUMENTS;
        if is_due { self.save(output) } else { Ok(()) }
    }

    pub fn save(&mut self, output: &mut Output) -> Result<()> {
        (self.state.length, self.state.count, self.saved) =
            (output.sync()?, output.count, Instant::now());
        self.checkpoint.save(&self.state)
    }

    pub fn finish(self) -> Result<()> {
        self.checkpoint.remove()
    }
}
