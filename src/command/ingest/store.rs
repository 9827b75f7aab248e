//! Storing the files of one claim. A document's id follows from the claim's seed, its file and
//! its place there, so a second try can tell what the first one wrote.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::Ingest;
use super::selection::Selection;
use crate::bulk::{self, Loader, Packer, Parcel, Tracker, Written};
use crate::error::{Error, IoContext, Kind, Result, plural};
use crate::folder::Claim;
use crate::format::documents::Origin;
use crate::format::input::{Input, Survey};
use crate::format::name::{self, Format};
use crate::format::record::Record;
use crate::format::table::column::StoredTypes;
use crate::mongo::ids::IdSeed;
use crate::mongo::method::Method;
use crate::mongo::server::Server;
use crate::rejects::Rejects;
use crate::runtime::task::joined;
use crate::runtime::trace;

/// A document's number has its file's above these bits.
const FILE_SHIFT: u32 = 40;

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub seed: IdSeed,
    pub stored_types: StoredTypes,
}

#[derive(Default)]
pub struct Stored {
    pub inserted: u64,
    pub rejected: u64,
    /// The files that could not be read, by their number.
    pub failures: BTreeMap<usize, Error>,
}

struct Counting<'a> {
    claim: &'a Claim<Job>,
    maybe_stored: bool,
    stored: Stored,
    /// Of the last file that had any.
    rejects: Option<(usize, Rejects)>,
}

impl Tracker<()> for Counting<'_> {
    async fn will_send(&mut self, _: &Parcel, (): &()) -> Result<bool> {
        Ok(self.maybe_stored)
    }

    async fn acknowledge(&mut self, written: Result<Written>, (): ()) -> Result<()> {
        let written = written?;
        self.stored.inserted += written.counts.inserted;
        for mut reject in written.rejects {
            let file = (reject.origin.number >> FILE_SHIFT) as usize;
            reject.origin.number &= (1 << FILE_SHIFT) - 1;
            self.rejects
                .take_if(|(open, _)| *open != file)
                .map_or(Ok(()), |(_, mut rejects)| rejects.sync())?;
            let (_, rejects) = match &mut self.rejects {
                Some(open) => open,
                none => none.insert((
                    file,
                    Rejects::new(&self.claim.rejects_of(file), Rejects::new_run(), false)?,
                )),
            };
            rejects.add(&reject)?;
            self.stored.rejected += 1;
        }
        Ok(())
    }
}

pub async fn store(
    ingest: &Arc<Ingest>,
    server: &Arc<Server>,
    claim: &Claim<Job>,
    maybe_stored: bool,
) -> Result<Stored> {
    let files = claim.files();
    for (index, ..) in
        files.iter().filter(|(index, ..)| maybe_stored && claim.rejects_of(*index).exists())
    {
        std::fs::remove_file(claim.rejects_of(*index))
            .cannot("remove the rejects of an earlier try")?;
    }
    let method = Arc::new(Method::inserting(claim.job().seed));
    let (queue, parcels) = mpsc::channel(1);
    let mut reader = Reader {
        ingest: ingest.clone(),
        job: claim.job().clone(),
        packer: Packer::new(method.clone()),
        queue,
    };
    let reading = tokio::task::spawn_blocking(move || {
        let mut failures = BTreeMap::new();
        for (index, name, path) in files {
            match reader.read(index, name, &path) {
                Err(error) if error.kind == Kind::Input => drop(failures.insert(index, error)),
                read => read?,
            }
        }
        reader.send().map(|()| failures)
    });
    let mut counting = Counting { claim, maybe_stored, stored: Stored::default(), rejects: None };
    let written = bulk::pump(
        Loader::new(server, &ingest.namespace, method, Loader::DEFAULT_THREADS),
        parcels,
        &mut counting,
    )
    .await;
    let failures = written.and(joined(reading).await)?;
    counting.rejects.map_or(Ok(()), |(_, mut rejects)| rejects.sync())?;
    Ok(Stored { failures, ..counting.stored })
}

struct Reader {
    ingest: Arc<Ingest>,
    job: Job,
    packer: Packer,
    queue: mpsc::Sender<Result<(Parcel, ())>>,
}

impl Reader {
    fn send(&mut self) -> Result<()> {
        let parcel = self.packer.take();
        if parcel.is_empty() {
            Ok(())
        } else {
            self.queue.blocking_send(Ok((parcel, ()))).map_err(|_| Error::interrupted())
        }
    }

    /// [`Kind::Input`] means that the file is bad. Any other error is no fault of the file's.
    fn read(&mut self, index: usize, name: String, path: &Path) -> Result<()> {
        let ingest = self.ingest.clone();
        let mut reading = ingest.reading.clone();
        reading.typing.stored.clone_from(&self.job.stored_types);
        let input = Input::file(path, name.clone(), reading.kind, true)
            .map_err(|error| error.with_kind(Kind::Input))?;
        let can_break_late = input.can_break_late();
        let survey = Survey::of(vec![input], reading).map_err(|error| match error.kind {
            Kind::Input | Kind::Usage if !error.message.starts_with(&name) => {
                error.with_kind(Kind::Input).at(&name)
            }
            _ => error,
        })?;
        // A file that fails after storing a part could not simply be mended and dropped again.
        if can_break_late {
            survey.read(|_, _, _| Ok(()))?;
        }
        survey.remarks.iter().for_each(trace::note);
        if ingest.selection.is_none() {
            survey.columns.teach(&mut self.job.stored_types);
        }
        let (first, mut count, mut records, mut made) =
            ((index as u64) << FILE_SHIFT, 0, 0, Vec::new());
        let for_xml = ingest.selection.as_ref().map(Selection::for_xml);
        let (mut is_used, mut current) = (
            vec![false; for_xml.as_ref().map_or(0, |selection| selection.0.len())],
            (String::new(), None),
        );
        let read = survey.read(|file, line, record| {
            if current.0 != file {
                let is_xml =
                    ingest.reading.kind.format.or(name::by_name(file).0) == Some(Format::Xml);
                current = (
                    file.to_owned(),
                    if is_xml { for_xml.as_ref() } else { ingest.selection.as_ref() },
                );
            }
            records += 1;
            let mut add = |record: Record| {
                self.packer.add(file, Origin { number: first + count, line }, record);
                count += 1;
            };
            match (current.1, record) {
                (Some(selection), Record::Document(document)) => match selection.apply(
                    document,
                    survey.columns.spelling(),
                    self.job.seed.made_at(),
                    &mut is_used,
                    &mut made,
                ) {
                    Ok(()) => crate::format::raw::documents(&made)
                        .for_each(|reading| add(Record::Document(reading))),
                    Err(reason) => add(Record::Unfit { document, reason }),
                },
                (_, record) => add(record),
            }
            if self.packer.is_full() { self.send() } else { Ok(()) }
        });
        for (item, _) in for_xml
            .iter()
            .flat_map(|selection| &selection.0)
            .zip(is_used)
            .filter(|(_, is_used)| !is_used && count > 0)
        {
            trace::error(format_args!("{name} has no value for {}", item.stream_id));
        }
        match read {
            Err(error) if count > 0 => Err(error.then(format_args!(
                "The {} before that are stored or rejected",
                plural(count, "record")
            ))),
            Ok(()) if records > 0 && count == 0 => Err(Error::input(format!(
                "{name}: the selection finds no value in any of its records"
            ))),
            read => read,
        }
    }
}
