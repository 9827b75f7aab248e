//! Every record of a JSON text, good or bad, also from inside a wrapper that is never held whole.

use super::fault::Problem;
use super::stream::{Reader, Step};
use crate::error::{Error, Result};
use crate::format::path::{Path, Progress, Test};
use crate::format::raw::{Invalid, MAX_DEPTH};
use crate::format::record::{Record, Take};

impl Reader<'_> {
    /// Shows `take` the records that `path` leads to, or else those at the top.
    pub fn records(&mut self, path: Option<&Path>, take: Take) -> Result<()> {
        let mut walk = Walk { reader: self, take, document: Vec::new(), matched: false };
        let Some(path) = path else {
            loop {
                walk.document.clear();
                match walk.reader.next(&mut walk.document)? {
                    Step::End => return Ok(()),
                    step => walk.deliver(step, Reader::skip_record)?,
                }
            }
        };
        while walk.reader.peek()?.is_some() {
            walk.value(path, Path::START, 0)?;
        }
        if walk.matched { Ok(()) } else { Err(Error::input("-RECORDS matches nothing in it")) }
    }
}

struct Walk<'a, 'r> {
    reader: &'a mut Reader<'r>,
    take: Take<'a>,
    document: Vec<u8>,
    matched: bool,
}

impl<'r> Walk<'_, 'r> {
    fn deliver(&mut self, step: Step, skip: fn(&mut Reader<'r>) -> Result<Vec<u8>>) -> Result<()> {
        match step {
            Step::Document { line } => (self.take)(line, Record::Document(&self.document)),
            Step::Malformed { line, error } => {
                let text = skip(self.reader).map_err(|lost| lost.at(&error))?;
                (self.take)(line, Record::Malformed { text: &text, reason: error.to_string() })
            }
            Step::End => Ok(()),
        }
    }

    fn value(&mut self, path: &Path, at: Progress, depth: usize) -> Result<()> {
        let is_match = path.is_match(at);
        self.matched |= is_match;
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
                self.value(path, next, depth + 1)?;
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
        self.matched |= index == 0 && path.is_match(path.advance(at, |_| false));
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
