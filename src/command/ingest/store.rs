//! Storing the files of one claim. A document's id follows from the claim's seed, its file and
//! its place there, so a second try can tell what the first one wrote.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use super::Ingest;
use crate::checkpoint::new_run_id;
use crate::error::{Error, IoContext, Kind, Result, plural};
use crate::folder::{Claim, Claimed};
use crate::format::Member;
use crate::format::table::Quotes;
use crate::format::table::column::StoredTypes;
use crate::format::xml::XML;
use crate::mongo::classify::code;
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
pub const FILE_SHIFT: u32 = 40;

/// Tells the files that this process has counted from those of any other.
static RUN: LazyLock<String> = LazyLock::new(new_run_id);

/// Whatever makes a second try write what the first did.
#[derive(Clone, Serialize, Deserialize)]
pub struct Recipe {
    pub seed: IdSeed,
    pub stored_types: StoredTypes,
    /// False in the claims of release 0.1.
    #[serde(default)]
    pub numbers_every_value: bool,
    #[serde(default)]
    pub receipt: Receipt,
}

/// How the storing went, so that it can be undone for a file that changes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Receipt {
    run: String,
    pub failed: BTreeSet<usize>,
    /// How many records, by file.
    pub rejected: BTreeMap<usize, u64>,
    /// The numbers of the records whose key was taken, in order.
    duplicates: Vec<Range<u64>>,
}

impl Receipt {
    pub fn is_of_this_run(&self) -> bool {
        self.run == *RUN
    }

    pub fn is_duplicate(&self, number: u64) -> bool {
        let place = self.duplicates.partition_point(|range| range.end <= number);
        self.duplicates.get(place).is_some_and(|range| range.contains(&number))
    }

    fn add_duplicate(&mut self, number: u64) {
        match self.duplicates.last_mut() {
            Some(last) if last.end == number => last.end += 1,
            _ => self.duplicates.push(number..number + 1),
        }
    }
}

pub struct Stored {
    /// With its receipt, and the types that the files have added.
    pub recipe: Recipe,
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
    receipt: Receipt,
}

impl Job<()> for RejectsByFile<'_> {
    async fn reject(&mut self, mut rejects: Vec<Reject>) -> Result<()> {
        let file_of = |reject: &Reject| (reject.origin.number >> FILE_SHIFT) as usize;
        for rejects in rejects.chunk_by_mut(|a, b| file_of(a) == file_of(b)) {
            let file = file_of(&rejects[0]);
            for Reject { origin, cause, .. } in rejects.iter_mut() {
                if cause.has_code(code::DUPLICATE_KEY) {
                    self.receipt.add_duplicate(origin.number);
                }
                origin.number &= (1 << FILE_SHIFT) - 1;
            }
            let count = self.receipt.rejected.entry(file).or_default();
            if std::mem::replace(count, *count + rejects.len() as u64) == 0 {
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

/// What a source leaves behind.
#[derive(Default)]
pub struct Notes {
    reads: Vec<Read>,
    stored_types: StoredTypes,
}

pub fn source(
    ingest: &Arc<Ingest>,
    recipe: &Recipe,
    files: Vec<Claimed>,
) -> (FileSource, Arc<Mutex<Notes>>) {
    let notes = Arc::new(Mutex::default());
    let (ingest, mut recipe, noted) = (ingest.clone(), recipe.clone(), notes.clone());
    let source = FileSource::new(move |reader| {
        let mut reads = Vec::new();
        for file in files {
            let before = reader.count;
            let outcome = match read(&ingest, &mut recipe, &file, reader) {
                Err(error) if !matches!(error.kind, Kind::Input | Kind::Usage) => {
                    return Err(error);
                }
                outcome => outcome,
            };
            let Claimed { index, name, .. } = file;
            reads.push(Read { index, name, records: reader.count - before, outcome });
        }
        *noted.lock().unwrap_or_else(PoisonError::into_inner) =
            Notes { reads, stored_types: recipe.stored_types };
        Ok(())
    });
    (source, notes)
}

pub async fn store(
    ingest: &Arc<Ingest>,
    server: &Arc<Server>,
    claim: &Claim<Recipe>,
    maybe_stored: bool,
) -> Result<Stored> {
    let files = claim.files();
    for path in files.iter().map(|file| claim.rejects_of(file.index)) {
        if maybe_stored && path.exists() {
            std::fs::remove_file(path).cannot("remove the rejects of an earlier try")?;
        }
    }
    let (source, notes) = source(ingest, claim.job(), files);
    let method = Method::inserting(claim.job().seed);
    let mut sink =
        CollectionSink::new(server, &ingest.namespace, method, CollectionSink::DEFAULT_THREADS);
    sink.maybe_stored_below = if maybe_stored { u64::MAX } else { 0 };
    let receipt = Receipt { run: RUN.clone(), ..Receipt::default() };
    let mut tracker =
        Tracker::of(RejectsByFile { claim, open: None, receipt }).limited_to(ingest.rate);
    pipeline::run(source, &ingest.stages, &mut sink, &mut tracker).await?;
    let summary = tracker.summary();
    let RejectsByFile { mut open, mut receipt, .. } = tracker.saved.job;
    open.iter_mut().try_for_each(|(_, rejects)| rejects.sync())?;
    let Notes { reads, stored_types } =
        std::mem::take(&mut *notes.lock().unwrap_or_else(PoisonError::into_inner));
    let has_rejects = |index| receipt.rejected.contains_key(&index);
    let failure = |read: Read| Some((read.index, verdict(has_rejects(read.index), read).err()?));
    let failures: BTreeMap<_, _> = reads.into_iter().filter_map(failure).collect();
    receipt.failed.extend(failures.keys());
    Ok(Stored { recipe: Recipe { stored_types, receipt, ..*claim.job() }, summary, failures })
}

/// [`Kind::Input`] and [`Kind::Usage`] mean that the file is bad. Any other error is not its fault.
fn read(
    ingest: &Ingest,
    recipe: &mut Recipe,
    Claimed { index, name, path, length }: &Claimed,
    reader: &mut Reader,
) -> Result<Option<[Arc<Readings>; 2]>> {
    let mut reading = ingest.reading.clone();
    reading.typing.stored.clone_from(&recipe.stored_types);
    reading.skips_values_without_records = !recipe.numbers_every_value;
    // Release 0.1 took every quote, and the ids of its claim follow from the rows that it found so.
    if !recipe.numbers_every_value {
        reading.layout.quotes = Quotes::Always;
    }
    let input =
        Input::new(local::prefix(path, *length), name.into(), reading.kind, Passes::Several);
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
    let selections = ingest.selection.as_ref().map(|selection| {
        let (spelling, arrival) = (survey.columns.spelling(), recipe.seed.made_at());
        [selection.for_xml(), selection.clone()]
            .map(|it| Arc::new(Readings::new(it, spelling.clone(), arrival)))
    });
    let stage_of = |member: &Member| {
        selections.as_ref().map(|both| both[usize::from(*member.format != XML)].clone() as _)
    };
    inputs.check_masks(&ingest.stages, stage_of).map_err(|error| error.at(name))?;
    survey.remarks.report();
    if selections.is_none() {
        survey.columns.teach(&mut recipe.stored_types);
    }
    reader.read(&inputs, (*index as u64) << FILE_SHIFT, |member| File {
        stage: stage_of(member),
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
