//! Every record of a JSON text, good or bad, also from inside a wrapper that is never held whole.

use std::sync::Arc;

use super::fault::Problem;
use super::stream::{Reader, Step};
use crate::error::{Error, Result};
use crate::format::documents::FULL_BYTES;
use crate::format::path::{Path, Progress, Test};
use crate::format::print::{JsonEncoder, Layout};
use crate::format::raw::{Invalid, MAX_DEPTH};
use crate::format::record::{Body, Record, Records, Take, Undecoded};
use crate::format::window::Window;
use crate::format::{Format, Member, Reading, Survey};

pub static JSON: Format = Format {
    name: "json",
    extensions: &["json"],
    is_untyped: false,
    is_binary: false,
    survey: |member, survey| open(member, &survey.reading).map(drop),
    read,
    encoder: Some(|writing| JsonEncoder::for_file(writing, Layout::Array)),
};

pub static JSON_LINES: Format = Format {
    name: "jsonl",
    extensions: &["jsonl", "ndjson"],
    encoder: Some(|writing| JsonEncoder::for_file(writing, Layout::Lines)),
    ..JSON
};

/// Records that have been taken out of their wrappers already.
pub static UNWRAPPED: Format = Format {
    read: |member, survey, records| Walk::new(open(member, &survey.reading)?, records).top_level(),
    ..JSON
};

fn open<'a>(member: Member<'a>, reading: &Reading) -> Result<Reader<'a>> {
    let mut reader = Reader::new(reading.text(member.bytes)?);
    if !reader.looks_like_json()? {
        return Err(Error::input(
            "this is not JSON; if it is something else, name that, as in -FORMAT csv",
        ));
    }
    Ok(reader)
}

fn read(member: Member, survey: &Arc<Survey>, records: &mut dyn Records) -> Result<()> {
    let reading = &survey.reading;
    let mut walk = Walk::new(open(member, reading)?, records);
    let Some(path) = &reading.records else { return walk.top_level() };
    walk.skips_values_without_records = reading.skips_values_without_records;
    while walk.reader.peek()?.is_some() {
        walk.holder(path, Path::START, 0)?;
    }
    if walk.found > 0 { Ok(()) } else { Err(Error::input("-RECORDS matches nothing in it")) }
}

struct Walk<'a, 'r> {
    reader: Reader<'r>,
    records: &'a mut dyn Records,
    document: Vec<u8>,
    /// How often the path has matched, or a value has been rejected for lacking it.
    found: u64,
    skips_values_without_records: bool,
}

impl<'a, 'r> Walk<'a, 'r> {
    fn new(reader: Reader<'r>, records: &'a mut dyn Records) -> Self {
        Self {
            reader,
            records,
            document: Vec::new(),
            found: 0,
            skips_values_without_records: false,
        }
    }

    /// Leaves plain lines for other threads to parse.
    fn top_level(&mut self) -> Result<()> {
        loop {
            if let Some((count, text)) = self.reader.take_lines()? {
                let (line, bytes) = (self.reader.position.line - count as u64, text.len());
                let decode = move |mut take: Take| {
                    let mut walk = Walk::new(Reader::at_line(Window::of(text), line), &mut take);
                    walk.lines()
                };
                self.records.defer(Undecoded {
                    records: count,
                    bytes,
                    decode: Box::new(decode),
                })?;
            } else if !self.next()? {
                return Ok(());
            }
        }
    }

    /// For whole lines. Each starts a record, so no fault can keep the next from being found.
    fn lines(&mut self) -> Result<()> {
        loop {
            match self.next() {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                Err(cause) => {
                    let (line, text) = (self.reader.position.line, self.reader.skip_line());
                    self.records.take(line, Record::Bad(cause, Body::Text(text)))?;
                }
            }
        }
    }

    /// Returns whether there was another record.
    fn next(&mut self) -> Result<bool> {
        self.document.clear();
        match self.reader.next(&mut self.document)? {
            Step::End => Ok(false),
            step => self.deliver(step, Reader::skip_record).map(|()| true),
        }
    }

    /// A value that should have records in it, and is rejected if the path leads nowhere.
    fn holder(&mut self, path: &Path, at: Progress, depth: usize) -> Result<()> {
        let (line, before) = (self.reader.position.line, self.found);
        self.reader.copy = Some(Vec::new());
        self.value(path, at, depth)?;
        let text = self.reader.copy.take();
        if self.found > before
            || self.skips_values_without_records
            || (depth == 0 && before == 0 && self.reader.peek()?.is_none())
        {
            return Ok(());
        }
        self.found += 1;
        let cause = Error::input("it has nothing at the path of -RECORDS");
        let Some(text) = text else { return Err(cause.at(format_args!("line {line}"))) };
        self.records.take(line, Record::Bad(cause, Body::Wrapper(text)))
    }

    fn deliver(&mut self, step: Step, skip: fn(&mut Reader<'r>) -> Result<Vec<u8>>) -> Result<()> {
        match step {
            // Handed over, so that the reader does not hold a second copy while it is written.
            Step::Document { line } if self.document.len() > FULL_BYTES => {
                let document = std::mem::take(&mut self.document);
                let bytes = document.len();
                let decode = Box::new(move |take: Take| take(line, Record::Document(&document)));
                self.records.defer(Undecoded { records: 1, bytes, decode })
            }
            Step::Document { line } => self.records.take(line, Record::Document(&self.document)),
            Step::Malformed { line, error } => {
                self.document = Vec::new();
                let text = skip(&mut self.reader).map_err(|lost| lost.at(&error))?;
                let cause = Error::input(error.to_string()).caused_by(error);
                self.records.take(line, Record::Bad(cause, Body::Text(text)))
            }
            Step::End => Ok(()),
        }
    }

    fn value(&mut self, path: &Path, at: Progress, depth: usize) -> Result<()> {
        let is_match = path.is_match(at);
        if is_match {
            (self.found, self.reader.copy) = (self.found + 1, None);
        }
        let closer = match self.reader.peek()? {
            _ if depth > MAX_DEPTH => return Err(self.reader.broken(Invalid::TooDeep.into())),
            Some(b'[') => b']',
            _ if is_match => return self.record(),
            Some(b'{') => b'}',
            _ => return self.pass(|parser, out| parser.value(out).map(drop)),
        };
        self.reader.advance(1);
        let mut index = 0;
        while self.reader.peek()? != Some(closer) {
            if is_match {
                self.record()?;
            } else if closer == b']' {
                let next = path.advance(at, |test| *test == Test::Index(index));
                let walk = if path.leads_into_each(at) { Self::holder } else { Self::value };
                walk(self, path, next, depth + 1)?;
            } else {
                self.pass(|parser, out| {
                    parser.key(out).and_then(|()| parser.expect(b':', "a colon"))
                })?;
                let key = &self.document;
                let next = path
                    .advance(at, |test| matches!(test, Test::Name(name) if name.as_bytes() == key));
                self.value(path, next, depth + 1)?;
            }
            index += 1;
            match self.reader.peek()? {
                Some(b',') => drop(self.reader.advance(1)),
                Some(byte) if byte == closer => {}
                _ => {
                    return Err(self
                        .reader
                        .broken(Problem::Expected("a comma or a closing bracket")));
                }
            }
        }
        // `$.items[*]` on an empty list means no records, not a wrong path.
        self.found += u64::from(
            index == 0 && (path.is_match(path.advance(at, |_| false)) || path.leads_into_each(at)),
        );
        self.reader.advance(1);
        Ok(())
    }

    fn record(&mut self) -> Result<()> {
        self.document.clear();
        let step = self.reader.record(true, &mut self.document)?;
        self.deliver(step, |reader| reader.skip(true))
    }

    /// Reads something that is no record into `self.document`.
    fn pass(
        &mut self,
        parse: fn(&mut super::parse::Parser, &mut Vec<u8>) -> super::parse::Parsed<()>,
    ) -> Result<()> {
        let out = &mut self.document;
        let parsed = self.reader.attempt(0, |parser, _| {
            out.clear();
            parse(parser, out)
        })?;
        parsed.map_err(|error| Error::input(error.to_string()))
    }
}
