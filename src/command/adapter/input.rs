//! The documents of an insert, parsed and set aside so that they can be sent again.

use std::fs::File;
use std::io::{Cursor, IsTerminal, Read};

use super::call::{Action, Call, Source};
use super::insert::upserting_by;
use crate::error::{Error, IoContext, Result};
use crate::format::documents::{Documents, Origin};
use crate::format::json::{Reader, Step};
use crate::format::raw::{self, Value};
use crate::format::spool::Spool;
use crate::format::text;
use crate::mongo::arguments::{self, Arguments, Context};
use crate::mongo::method::Method;
use crate::mongo::update::is_operators;
use crate::runtime::task::Producer;
use crate::runtime::trace;

/// Text up to this size is parsed sooner than a thread starts.
const SHORT_TEXT: usize = 64 * 1024;

/// A call's data, and what it is checked against.
pub struct Input {
    source: Source,
    arguments: Arguments,
    is_update: bool,
    upsert: Option<Method>,
}

impl Input {
    pub fn of(call: &Call, source: Source) -> Self {
        let upsert = match &call.action {
            Action::Insert { key, .. } => key.as_ref().map(upserting_by),
            _ => None,
        };
        let is_update = matches!(call.action, Action::Update { .. });
        Self { source, arguments: call.arguments.clone(), is_update, upsert }
    }

    fn check(&self, document: &[u8]) -> Result<()> {
        if !self.is_update && is_operators(document) {
            return Err(Error::usage(
                "these are update operators; to apply them, add -UPDATE and -Q",
            ));
        }
        let checked = self.upsert.as_ref().map(|method| method.check(document));
        checked.transpose().map(drop).map_err(Error::input)
    }
}

impl Source {
    /// The text as UTF-8.
    pub fn open(&self) -> Result<Box<dyn Read + '_>> {
        let bytes: Box<dyn Read> = match self {
            Self::Text(text) => Box::new(Cursor::new(text)),
            Self::File(path) => {
                Box::new(File::open(path).cannot(format_args!("read {}", path.display()))?)
            }
            Self::Stdin => {
                if std::io::stdin().is_terminal() {
                    trace::note("reading JSON from standard input; Ctrl-D ends it");
                }
                Box::new(std::io::stdin().lock())
            }
        };
        text::to_utf8(bytes, None).cannot(format_args!("read {self}"))
    }

    /// Whether it is worth parsing beside the writes, and cannot keep a transaction waiting.
    pub fn is_large_file(&self) -> bool {
        let metadata = match self {
            Self::Text(_) => return false,
            Self::File(path) => path.metadata(),
            Self::Stdin => std::fs::metadata("/dev/stdin"),
        };
        metadata.is_ok_and(|metadata| metadata.is_file() && metadata.len() > 1024 * 1024)
    }

    /// Whether any document in it has a field.
    pub fn has_fields(&self) -> Result<bool> {
        let (mut reader, mut document) = (Reader::new(self.open()?), Vec::new());
        loop {
            document.clear();
            match reader.next(&mut document)? {
                Step::Document { .. } if document == raw::EMPTY_DOCUMENT => {}
                Step::Document { .. } | Step::Malformed { .. } => return Ok(true),
                Step::End => return Ok(false),
            }
        }
    }

    /// Whether the first document is update operators. Errors show when the text is read in full.
    pub fn starts_with_operators(&self) -> bool {
        let mut first = Vec::new();
        let step = self.open().and_then(|text| Reader::new(text).next(&mut first));
        step.is_ok() && raw::first_key(&first).is_some_and(|key| key.starts_with(b"$"))
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Text(_) => f.write_str("the data"),
            Self::File(path) => path.display().fmt(f),
            Self::Stdin => f.write_str("standard input"),
        }
    }
}

pub enum Supply {
    Json(Input),
    Fetched(Spool),
}

/// Documents that are written together.
#[derive(Default)]
pub struct Unit {
    pub documents: Spool,
    /// What ended the input straight after them.
    pub failure: Option<Error>,
}

pub enum Parsed {
    /// Part of the next unit, for a transaction that need not wait for the rest.
    Early(Documents),
    Unit(Unit),
}

/// The documents of one insert, while they are being parsed and after.
pub struct Parsing {
    /// Whether [`Parsing::next_early`] gives all the documents.
    pub offers_early: bool,
    /// `None` if the input was short enough to be parsed at once.
    reader: Option<Producer<Parsed>>,
    unit: Option<Unit>,
}

impl Parsing {
    pub fn start(input: Input, offers_early: bool) -> Self {
        if matches!(&input.source, Source::Text(text) if text.len() <= SHORT_TEXT) {
            let mut documents = Spool::unbuffered();
            let failure =
                read_json(&input, |document, origin| documents.push(document, origin)).err();
            return Self {
                offers_early: false,
                reader: None,
                unit: Some(Unit { documents, failure }),
            };
        }
        Self {
            offers_early,
            reader: Some(Supply::Json(input).read(u64::MAX, offers_early)),
            unit: None,
        }
    }

    /// The next documents as soon as they are parsed, up to the end of the input.
    pub async fn next_early(&mut self) -> Option<Documents> {
        match self.reader.as_mut().filter(|_| self.unit.is_none())?.next().await? {
            Parsed::Early(documents) => return Some(documents),
            Parsed::Unit(unit) => self.unit = Some(unit),
        }
        None
    }

    /// Waits for the end of the input.
    pub async fn whole(&mut self) -> Result<&mut Unit> {
        self.offers_early = false;
        while self.next_early().await.is_some() {}
        self.unit.as_mut().ok_or_else(|| Error::local("the reader stopped"))
    }

    pub fn is_small_and_valid(&self) -> bool {
        self.reader.is_none() && self.unit.as_ref().is_some_and(|unit| unit.failure.is_none())
    }

    pub fn count(&self) -> Option<u64> {
        self.unit.as_ref().map(|unit| unit.documents.count())
    }
}

impl Supply {
    /// Reads beside the writes, into units of at most `size` documents.
    pub fn read(self, size: u64, offers_early: bool) -> Producer<Parsed> {
        Producer::start(move |send| {
            let (mut unit, mut early) = (Unit::default(), Documents::default());
            let read = self.for_each(|document, origin| {
                unit.documents.push(document, origin)?;
                if unit.documents.count() == size {
                    send(Parsed::Unit(std::mem::take(&mut unit)))?;
                }
                if offers_early {
                    early.push(document, origin);
                }
                if early.is_full() {
                    send(Parsed::Early(std::mem::take(&mut early)))
                } else {
                    Ok(())
                }
            });
            unit.failure = read.err();
            // A reader that is gone has failed already.
            let _ = (offers_early && unit.failure.is_none()).then(|| send(Parsed::Early(early)));
            let _ = send(Parsed::Unit(unit));
        })
    }

    fn for_each(self, mut take: impl FnMut(&[u8], Origin) -> Result<()>) -> Result<()> {
        match self {
            Self::Json(input) => read_json(&input, take),
            Self::Fetched(mut spool) => spool.batches()?.try_for_each(|batch| {
                batch?.iter().try_for_each(|(document, origin)| take(document, origin))
            }),
        }
    }
}

pub fn parse(input: Input) -> Result<Spool> {
    let mut documents = Spool::default();
    read_json(&input, |document, origin| documents.push(document, origin)).map(|()| documents)
}

fn read_json(input: &Input, mut take: impl FnMut(&[u8], Origin) -> Result<()>) -> Result<()> {
    let mut reader = Reader::new(input.source.open()?);
    let mut document = Vec::new();
    for number in 0.. {
        let placed =
            |error: Error| error.at(format_args!("{}, document {}", input.source, number + 1));
        document.clear();
        let line = match reader.next(&mut document).map_err(placed)? {
            Step::Document { line } => line,
            Step::Malformed { error, .. } => return Err(placed(Error::input(error.to_string()))),
            Step::End => break,
        };
        if let Source::Text(_) = input.source {
            arguments::check_names(Value::document(&document)).map_err(placed)?;
        }
        if arguments::may_have_placeholder(&document) {
            let filled = input
                .arguments
                .fill(Value::document(&document), Context::Literal)
                .map_err(placed)?;
            document = filled.into_document("each record").map_err(placed)?;
        }
        input.check(&document).map_err(placed)?;
        take(&document, Origin { number, line })?;
    }
    Ok(())
}
