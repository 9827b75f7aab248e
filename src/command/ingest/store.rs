//! Storing the files of one claim. A document's id follows from the claim's seed, its file and
//! its place there, so a second try can tell what the first one wrote.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use super::Ingest;
use crate::checkpoint::new_run_id;
use crate::error::{Error, IoContext, Kind, Result, plural};
use crate::folder::Claim;
use crate::format::table::column::StoredTypes;
use crate::format::xml::XML;
use crate::mongo::ids::IdSeed;
use crate::mongo::method::Method;
use crate::mongo::server::Server;
use crate::pipeline::{self, File, Job, Reject, Rejects, Summary, Tracker};
use crate::runtime::trace;
use crate::sink::CollectionSink;
use crate::source::{FileSource, Input, Inputs, Passes, Reader};
use crate::stage::selection::Readings;
use crate::storage::local;

/// A document's number has its file's above these bits.
const FILE_SHIFT: u32 = 40;

/// Whatever makes a second try write what the first did.
#[derive(Clone, Serialize, Deserialize)]
pub struct Recipe {
    pub seed: IdSeed,
    pub stored_types: StoredTypes,
    /// False in the claims of release 0.1.
    #[serde(default)]
    pub numbers_every_value: bool,
}

pub struct Stored {
    pub summary: Summary,
    /// The files that could not be read, by their number.
    pub failures: BTreeMap<usize, Error>,
}

/// Gives each file's rejects a file of their own.
#[derive(Serialize)]
struct RejectsByFile<'a> {
    #[serde(skip)]
    claim: &'a Claim<Recipe>,
    /// Of the last file that had any.
    #[serde(skip)]
    open: Option<(usize, Rejects)>,
    files: BTreeSet<usize>,
}

impl Job<()> for RejectsByFile<'_> {
    async fn reject(&mut self, mut rejects: Vec<Reject>) -> Result<()> {
        let file_of = |reject: &Reject| (reject.origin.number >> FILE_SHIFT) as usize;
        for rejects in rejects.chunk_by_mut(|a, b| file_of(a) == file_of(b)) {
            let file = file_of(&rejects[0]);
            rejects.iter_mut().for_each(|reject| reject.origin.number &= (1 << FILE_SHIFT) - 1);
            if self.files.insert(file) {
                let next = Rejects::new(&self.claim.rejects_of(file), &new_run_id())?;
                self.open.replace((file, next)).map_or(Ok(()), |(_, mut last)| last.sync())?;
            }
            self.open.iter_mut().try_for_each(|(_, file)| file.add(rejects))?;
        }
        Ok(())
    }
}

/// How the reading of a file went.
struct Read {
    index: usize,
    name: String,
    records: u64,
    /// The selection for its XML members, and for its others.
    outcome: Result<Option<[Arc<Readings>; 2]>>,
}

pub async fn store(
    ingest: &Arc<Ingest>,
    server: &Arc<Server>,
    claim: &Claim<Recipe>,
    maybe_stored: bool,
) -> Result<Stored> {
    let files = claim.files();
    for path in files.iter().map(|(index, ..)| claim.rejects_of(*index)) {
        if maybe_stored && path.exists() {
            std::fs::remove_file(path).cannot("remove the rejects of an earlier try")?;
        }
    }
    let reads = Arc::new(Mutex::new(Vec::new()));
    let (options, mut recipe, noted) = (ingest.clone(), claim.job().clone(), reads.clone());
    let source = FileSource::new(move |reader| {
        for (index, name, path) in files {
            let before = reader.count;
            let outcome = match read(&options, &mut recipe, (index, &name, path), reader) {
                Err(error) if !matches!(error.kind, Kind::Input | Kind::Usage) => {
                    return Err(error);
                }
                outcome => outcome,
            };
            let read = Read { index, name, records: reader.count - before, outcome };
            noted.lock().unwrap_or_else(PoisonError::into_inner).push(read);
        }
        Ok(())
    });
    let method = Method::inserting(claim.job().seed);
    let mut sink =
        CollectionSink::new(server, &ingest.namespace, method, CollectionSink::DEFAULT_THREADS);
    sink.maybe_stored_below = if maybe_stored { u64::MAX } else { 0 };
    let mut tracker = Tracker::of(RejectsByFile { claim, open: None, files: BTreeSet::new() });
    pipeline::run(source, &ingest.stages, &mut sink, &mut tracker).await?;
    let RejectsByFile { open, files, .. } = &mut tracker.saved.job;
    open.iter_mut().try_for_each(|(_, rejects)| rejects.sync())?;
    let reads = std::mem::take(&mut *reads.lock().unwrap_or_else(PoisonError::into_inner));
    let failure =
        |read: Read| Some((read.index, verdict(files.contains(&read.index), read).err()?));
    let failures = reads.into_iter().filter_map(failure).collect();
    Ok(Stored { summary: tracker.summary(), failures })
}

/// [`Kind::Input`] and [`Kind::Usage`] mean that the file is bad. Any other error is not its fault.
fn read(
    ingest: &Ingest,
    recipe: &mut Recipe,
    (index, name, path): (usize, &str, PathBuf),
    reader: &mut Reader,
) -> Result<Option<[Arc<Readings>; 2]>> {
    let mut reading = ingest.reading.clone();
    reading.typing.stored.clone_from(&recipe.stored_types);
    reading.skips_values_without_records = !recipe.numbers_every_value;
    let input = Input::new(local::file(&path), name.into(), reading.kind, Passes::Several);
    let input = input.map_err(|error| error.with_kind(Kind::Input))?;
    let can_break_late = input.can_break_late();
    // With a selection, the stages get its readings and not the file's columns.
    let stages = if ingest.selection.is_some() { &Vec::new() } else { &ingest.stages };
    let inputs = Inputs::survey(vec![input], reading, stages)?;
    // A file that fails after storing a part could not simply be fixed and dropped again.
    if can_break_late {
        inputs.check()?;
    }
    let survey = &inputs.survey;
    survey.remarks.iter().for_each(trace::note);
    let selections = ingest.selection.as_ref().map(|selection| {
        let (spelling, arrival) = (survey.columns.spelling(), recipe.seed.made_at());
        [selection.for_xml(), selection.clone()]
            .map(|it| Arc::new(Readings::new(it, spelling.clone(), arrival)))
    });
    if selections.is_none() {
        survey.columns.teach(&mut recipe.stored_types);
    }
    reader.read(&inputs, (index as u64) << FILE_SHIFT, |member| File {
        stage: selections
            .as_ref()
            .map(|both| both[usize::from(*member.format != XML)].clone() as _),
        ..File::named(member.name.as_str().into())
    })?;
    Ok(selections)
}

/// Whether the file counts as stored, now that the workers have been through it.
fn verdict(has_rejects: bool, Read { name, records, outcome, .. }: Read) -> Result<()> {
    let selections = outcome.map_err(|error| match records {
        0 => error,
        _ => error.then(format_args!(
            "The {} before that are stored or rejected",
            plural(records, "record")
        )),
    })?;
    let Some([xml, other]) = selections.filter(|_| records > 0) else { return Ok(()) };
    let unused = xml.streams().zip(other.streams()).filter(|(a, b)| !a.1 && !b.1);
    let unused: Vec<_> = unused.map(|((id, _), _)| id).collect();
    if unused.len() == xml.streams().count() && !has_rejects {
        return Err(Error::input(format!(
            "{name}: the selection finds no value in any of its records"
        )));
    }
    unused.iter().for_each(|id| trace::error(format_args!("{name} has no value for {id}")));
    Ok(())
}
