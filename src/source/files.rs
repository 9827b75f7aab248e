//! Files as a source. One thread reads them and cuts out records, which the workers decode.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use tokio::runtime::Handle;

use super::{Input, MaskedPaths, Passes};
use crate::error::{Error, IoContext, Result};
use crate::format::documents::{Documents, FULL_BYTES, Origin};
use crate::format::record::{Body, Record, Records, Undecoded};
use crate::format::rejects::REJECTS;
use crate::format::{Member, Reading, Survey, dump, raw};
use crate::pipeline::{self, Builder, Chunk, Feed, File, Source, Stage, Stages};
use crate::runtime::task::off_thread;
use crate::runtime::trace;
use crate::storage::Location;

/// The files that a command line names.
#[derive(Clone)]
pub struct Files {
    pub locations: Vec<Location>,
    pub reading: Reading,
}

impl Files {
    pub async fn open(&self, passes: Passes, stages: &Stages) -> Result<Vec<Input>> {
        let passes = if MaskedPaths::of(stages).are_all_seen() { passes } else { Passes::Several };
        let (locations, kind) = (self.locations.clone(), self.reading.kind);
        let open =
            move |location: Location| Input::new(location.clone(), location.name(), kind, passes);
        off_thread(move || locations.into_iter().map(open).collect()).await
    }
}

/// Inputs that have been surveyed, and can be read.
pub struct Inputs {
    list: Vec<Input>,
    pub survey: Arc<Survey>,
    /// So that only one of several passes warns of an empty file.
    has_been_read: AtomicBool,
}

impl Inputs {
    /// Chooses the types of tables and XML, and finds what can be refused before anything is written.
    pub fn survey(list: Vec<Input>, mut reading: Reading, stages: &Stages) -> Result<Self> {
        reading.typing.changes = pipeline::changes_of(stages);
        let mut survey = Survey::new(reading);
        let has_only_columns = Self::first_pass(&list, &mut survey)?;
        if let Some(again) = survey.again() {
            survey = again;
            Self::first_pass(&list, &mut survey)?;
        }
        let Survey { columns, remarks, reading, .. } = &mut survey;
        let decided = columns.decide(remarks).and_then(|()| {
            let all = 0..if has_only_columns { columns.names().count() } else { 0 };
            columns.check_changes(all)
        });
        match (decided, &list[..]) {
            (Err(error), [only]) => return Err(error.at(&only.name)),
            (decided, _) => decided?,
        }
        if reading.is_strict && !remarks.warnings.is_empty() {
            return Err(
                Error::input(remarks.warnings.join("\n")).then("-STRICT refuses any such doubt")
            );
        }
        Ok(Self { list, survey: survey.into(), has_been_read: false.into() })
    }

    /// Returns whether all the inputs are tables or XML.
    fn first_pass(list: &[Input], survey: &mut Survey) -> Result<bool> {
        let (mut number, mut has_only_columns) = (0, true);
        for input in list {
            if input.is_stream() {
                (number, has_only_columns) = (number + 1, false);
                continue;
            }
            let first = number;
            let skipped = input.members(|member| {
                number += 1;
                has_only_columns &= member.format.is_untyped && *member.format != REJECTS;
                survey.columns.enter(&member.name);
                (member.format.survey)(Member { number: number - 1, ..member }, survey)
            })?;
            if let Some(name) = skipped.first().filter(|_| number == first) {
                return Err(Error::input(format!(
                    "{name}: its name tells no format; give -FORMAT"
                )));
            }
            for name in skipped {
                survey.remarks.note(format!("{name} is skipped, since its name tells no format"));
            }
        }
        Ok(has_only_columns)
    }

    /// Fails if no record has a path that is to be masked. `stage_of` gives a member's own stage.
    pub fn check_masks(
        &self,
        stages: &Stages,
        stage_of: impl Fn(&Member) -> Option<Arc<dyn Stage>>,
    ) -> Result<()> {
        let (mut masked, stage) = (MaskedPaths::of(stages), RefCell::new(None::<Arc<dyn Stage>>));
        if masked.are_all_seen() {
            return Ok(());
        }
        let mut look = |_, record: Record| {
            let (Record::Document(document), mut shaped) = (record, Vec::new()) else {
                return Ok(());
            };
            let documents = match &*stage.borrow() {
                Some(stage) => stage.apply(document, &mut shaped).map_or(&[][..], |()| &shaped),
                None => document,
            };
            raw::documents(documents).for_each(|document| masked.look_at(document));
            // There is no need to read on.
            if masked.are_all_seen() { Err(Error::interrupted()) } else { Ok(()) }
        };
        let read = self.read(&mut look, |_, _, member| *stage.borrow_mut() = stage_of(member));
        if masked.are_all_seen() { Ok(()) } else { read.and_then(|()| masked.verdict()) }
    }

    /// The same beside the network thread. It tells the user what it has found.
    pub async fn survey_and_report(
        list: Vec<Input>,
        reading: Reading,
        stages: &Stages,
    ) -> Result<Arc<Self>> {
        let stages = stages.clone();
        let inputs = off_thread(move || {
            let inputs = Self::survey(list, reading, &stages)?;
            inputs.check_masks(&stages, |_| None).map(|()| inputs)
        });
        let inputs = inputs.await?;
        inputs.survey.remarks.report();
        if let Some(types) = inputs.survey.columns.describe() {
            trace::note(format_args!("column types: {types}"));
        }
        Ok(inputs.into())
    }

    /// In bytes as they are stored, if that is known.
    pub fn size(&self) -> Option<u64> {
        self.list.iter().map(Input::size).sum()
    }

    /// Reads them through, for what only that can find wrong. Undecoded records can only be rejects.
    pub fn check(&self) -> Result<()> {
        struct Ignore;
        impl Records for Ignore {
            fn take(&mut self, _: u64, _: Record) -> Result<()> {
                Ok(())
            }

            fn defer(&mut self, _: Undecoded) -> Result<()> {
                Ok(())
            }
        }
        self.read(&mut Ignore, |_, _, _| {})
    }

    /// The one loop over files. `enter` is told of each member before its records.
    fn read<R: Records>(
        &self,
        records: &mut R,
        mut enter: impl FnMut(&mut R, &Input, &Member),
    ) -> Result<()> {
        let mut numbers = 0..;
        for input in &self.list {
            input.members(|member| {
                enter(records, input, &member);
                let number = numbers.next().unwrap_or_default();
                (member.format.read)(Member { number, ..member }, &self.survey, records)
            })?;
        }
        Ok(())
    }
}

type Read = dyn FnOnce(&mut Reader) -> Result<()> + Send;

/// Its position is the number of records, since a resumed run reads from the start again.
pub struct FileSource(Box<Read>);

impl FileSource {
    /// `read` runs on the reader's thread.
    pub fn new(read: impl FnOnce(&mut Reader) -> Result<()> + Send + 'static) -> Self {
        Self(Box::new(read))
    }

    pub fn of(inputs: Arc<Inputs>) -> Self {
        Self::new(move |reader| {
            reader.read(&inputs, 0, |member| File::named(member.name.as_str().into()))
        })
    }

    /// A BSON file that this program has written, and so needs no checks.
    pub fn set_aside(location: Location, name: String) -> Self {
        Self::new(move |reader| {
            reader.enter(File::named(name.into()));
            let bytes = location.open().cannot(format_args!("read {}", location.name()))?;
            dump::for_each(bytes, |_, document| reader.take(0, Record::Document(document)))
        })
    }
}

impl Source for FileSource {
    type Position = ();

    async fn feed(self, feed: Feed<()>) -> Result<()> {
        let mut reader = Reader {
            feed,
            runtime: Handle::current(),
            chunk: Default::default(),
            file: None,
            count: 0,
            progress: None,
        };
        off_thread(move || {
            let read = (self.0)(&mut reader);
            reader.send().and(read)
        })
        .await
    }
}

enum Piece {
    Enter(File),
    Documents(Documents),
    Bad(u64, Error, Body),
    Undecoded(Undecoded),
}

#[derive(Default)]
struct Pieces {
    list: Vec<Piece>,
    records: usize,
    bytes: usize,
}

/// Gathers records into chunks, which may span many small files.
pub struct Reader {
    feed: Feed<()>,
    runtime: Handle,
    chunk: Pieces,
    file: Option<File>,
    /// The records so far.
    pub count: u64,
    /// The bytes of the inputs that are done, and the position in the current one.
    progress: Option<(u64, Arc<AtomicU64>)>,
}

impl Reader {
    /// Reads `inputs`, whose records are numbered from `first`.
    pub fn read(
        &mut self,
        inputs: &Inputs,
        first: u64,
        file_of: impl Fn(&Member) -> File,
    ) -> Result<()> {
        let mut first_number = Some(first);
        let (warns, mut last) = (!inputs.has_been_read.swap(true, Relaxed), None);
        let leave = |last: Option<(String, u64)>, reader: &Self| {
            if let Some((name, _)) = last.filter(|(_, before)| warns && *before == reader.count) {
                trace::warn(format_args!("{name} has no records"));
            }
        };
        inputs.read(self, |reader, input, member| {
            leave(last.replace((member.name.clone(), reader.count)), reader);
            if !reader.progress.as_ref().is_some_and(|(_, it)| Arc::ptr_eq(it, &input.position)) {
                reader.progress = Some((reader.position().unwrap_or(0), input.position.clone()));
            }
            let folder_length = input.name.rfind(std::path::is_separator).map_or(0, |it| it + 1);
            reader.enter(File {
                first_number: first_number.take(),
                folder_length,
                ..file_of(member)
            });
        })?;
        leave(last, self);
        Ok(())
    }

    fn position(&self) -> Option<u64> {
        self.progress.as_ref().map(|(done, current)| done + current.load(Relaxed))
    }

    fn enter(&mut self, file: File) {
        self.file = Some(File { first_number: None, ..file.clone() });
        self.chunk.list.push(Piece::Enter(file));
    }

    #[inline]
    fn add(&mut self, records: usize, bytes: usize) -> Result<()> {
        self.count += records as u64;
        self.chunk.records += records;
        self.chunk.bytes += bytes;
        let is_full = self.chunk.records >= self.feed.chunk_records
            || self.chunk.bytes >= self.feed.chunk_bytes(FULL_BYTES);
        if is_full { self.send() } else { Ok(()) }
    }

    fn send(&mut self) -> Result<()> {
        let Pieces { list, bytes, .. } = std::mem::take(&mut self.chunk);
        self.chunk.list.extend(self.file.clone().map(Piece::Enter));
        let decode = Box::new(|builder: &mut Builder| {
            for piece in list {
                match piece {
                    Piece::Enter(file) => builder.enter(file),
                    Piece::Documents(documents) => builder.add_all(documents),
                    Piece::Bad(line, cause, body) => builder.add(line, Record::Bad(cause, body)),
                    Piece::Undecoded(records) => (records.decode)(&mut |line, record| {
                        builder.add(line, record);
                        Ok(())
                    })?,
                }
            }
            Ok(())
        });
        let chunk = Chunk { decode, position: (), bytes, progress: self.position() };
        self.runtime.block_on(self.feed.send(chunk))
    }
}

impl Records for Reader {
    fn take(&mut self, line: u64, record: Record) -> Result<()> {
        let (list, origin) = (&mut self.chunk.list, Origin { number: 0, line });
        let bytes = match record {
            Record::Bad(cause, body) => {
                let bytes = body.bytes().len() + cause.message.len();
                list.push(Piece::Bad(line, cause, body));
                bytes
            }
            Record::Document(document) => {
                if !matches!(list.last(), Some(Piece::Documents(_))) {
                    list.push(Piece::Documents(Documents::default()));
                }
                if let Some(Piece::Documents(documents)) = list.last_mut() {
                    documents.push(document, origin);
                }
                document.len()
            }
        };
        self.add(1, bytes)
    }

    fn defer(&mut self, undecoded: Undecoded) -> Result<()> {
        let Undecoded { records, bytes, .. } = undecoded;
        // Under a low rate they are too many for one chunk.
        if records > self.feed.chunk_records {
            return (undecoded.decode)(&mut |line, record| self.take(line, record));
        }
        self.chunk.list.push(Piece::Undecoded(undecoded));
        self.add(records, bytes)
    }
}
