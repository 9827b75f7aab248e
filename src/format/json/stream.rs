//! Records from a stream of JSON: an array, lines, concatenated documents, or several arrays.

use std::io::Read;

use super::fault::{Fault, Position, Problem, SyntaxError};
use super::parse::{Dialect, Parsed, Parser};
use super::recover::{self, Boundary};
use crate::error::{Error, Result};
use crate::format::raw::MAX_DOCUMENT_BYTES;
use crate::format::record::Undecoded;
use crate::format::window::Window;

#[derive(Debug)]
pub enum Step {
    /// A document was appended. It starts on this line.
    Document {
        line: u64,
    },
    /// The next record is wrong. Stop, or call [`Reader::skip_record`].
    Malformed {
        line: u64,
        error: SyntaxError,
    },
    End,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    /// Outside any array.
    Top,
    ArrayStart,
    AfterElement,
}

pub struct Reader<'a> {
    pub(super) window: Window<'a>,
    pub(super) position: Position,
    /// Whether only white space stands between the start of the line and the window.
    starts_line: bool,
    place: Place,
    /// A copy of the text that is passed, for as long as that is of a record's size.
    pub(super) copy: Option<Vec<u8>>,
}

impl<'a> Reader<'a> {
    /// `source` gives UTF-8.
    pub fn new(source: Box<dyn Read + 'a>) -> Self {
        Self::at_line(Window::new(source), 1)
    }

    pub(super) fn at_line(window: Window<'a>, line: u64) -> Self {
        let position = Position { line, column: 1 };
        Self { window, position, starts_line: true, place: Place::Top, copy: None }
    }

    /// Takes the next lines, if it is plain that a reader of their own would find the same records.
    /// That is so between records, for lines that run from `{` to `}` and open no comment.
    pub(super) fn take_lines(&mut self) -> Result<Option<(usize, Vec<u8>)>> {
        if self.place != Place::Top || self.peek()?.is_none() || self.position.column != 1 {
            return Ok(None);
        }
        let (text, mut count, mut length) = (self.window.bytes(), 0, 0);
        let comment = memchr::memmem::Finder::new("/*");
        while !Undecoded::is_full(count, length)
            && let Some(end) = memchr::memchr(b'\n', &text[length..])
            && let line @ ([b'{', .., b'}'] | [b'{', .., b'}', b'\r']) = &text[length..length + end]
            // The next line could otherwise belong to a malformed record in this one.
            && text.get(length + end + 1) == Some(&b'{')
            && comment.find(line).is_none()
        {
            (count, length) = (count + 1, length + end + 1);
        }
        self.position.line += count as u64;
        Ok((count > 0).then(|| (count, self.window.consume(length).to_vec())))
    }

    pub(super) fn advance(&mut self, count: usize) -> &[u8] {
        let passed = self.window.consume(count);
        self.position = self.position.after(passed);
        if self.copy.is_some() {
            self.copy.take_if(|copy| copy.len() + count > MAX_DOCUMENT_BYTES);
            self.copy.iter_mut().for_each(|copy| copy.extend_from_slice(passed));
        }
        match passed.iter().rfind(|byte| !matches!(byte, b' ' | b'\t')) {
            None => {}
            Some(last) => self.starts_line = *last == b'\n',
        }
        passed
    }

    /// Runs `parse` on the window, with more text for as long as it runs off the end.
    /// On success the text that it read is consumed.
    #[inline]
    pub(super) fn attempt<T>(
        &mut self,
        origin: usize,
        mut parse: impl FnMut(&mut Parser, bool) -> Parsed<T>,
    ) -> Result<Result<T, SyntaxError>> {
        loop {
            let at_end = self.window.at_end();
            let mut parser = Parser::new(self.window.bytes(), Dialect::Data, origin);
            match parse(&mut parser, at_end) {
                Ok(parsed) => {
                    let read = parser.at;
                    self.advance(read);
                    return Ok(Ok(parsed));
                }
                Err(fault) if fault.problem == Problem::End && !at_end => self.extend()?,
                Err(fault) => return Ok(Err(fault.locate(self.window.bytes(), self.position))),
            }
        }
    }

    fn extend(&mut self) -> Result<()> {
        self.window.extend().map_err(|error| error.at(format_args!("line {}", self.position.line)))
    }

    /// An error in the structure around the records, which cannot be skipped.
    pub(super) fn broken(&self, problem: Problem) -> Error {
        Error::input(
            Fault { at: 0, problem }.locate(self.window.bytes(), self.position).to_string(),
        )
    }

    /// Steps to the next byte that is not white space or a comment.
    pub(super) fn peek(&mut self) -> Result<Option<u8>> {
        let next = self.attempt(0, |parser, at_end| match parser.peek() {
            Ok(byte) => Ok(Some(byte)),
            Err(_) if at_end && !parser.text[parser.at..].starts_with(b"/*") => Ok(None),
            Err(fault) => Err(fault),
        })?;
        next.map_err(|error| Error::input(error.to_string()))
    }

    /// Appends the next record to `out`.
    pub fn next(&mut self, out: &mut Vec<u8>) -> Result<Step> {
        loop {
            let next = self.peek()?;
            self.place = match (self.place, next) {
                (Place::Top, None) => return Ok(Step::End),
                (_, None) => {
                    return Err(
                        self.broken(Problem::Expected("] before the end; is the text cut off?"))
                    );
                }
                (Place::Top, Some(b'[')) if self.opens_array()? => Place::ArrayStart,
                (Place::Top, Some(b',')) => Place::Top,
                (Place::ArrayStart | Place::AfterElement, Some(b']')) => Place::Top,
                (Place::AfterElement, Some(b',')) => Place::ArrayStart,
                (Place::AfterElement, _) => {
                    return Err(self.broken(Problem::Expected("a comma or ]")));
                }
                (Place::Top, _) => return self.record(false, out),
                (Place::ArrayStart, _) => {
                    self.place = Place::AfterElement;
                    return self.record(true, out);
                }
            };
            self.advance(1);
        }
    }

    /// Tells an array of records from a stray line such as `[INFO] done`.
    fn opens_array(&mut self) -> Result<bool> {
        let is_first = self.position.line == 1 && self.starts_line;
        let opens = self.attempt(0, |parser, _| {
            parser.at = 1;
            let next = parser.peek()?;
            parser.at = 0;
            Ok(matches!(next, b'{' | b']'))
        })?;
        Ok(is_first || opens.unwrap_or(true))
    }

    pub(super) fn record(&mut self, enclosed: bool, out: &mut Vec<u8>) -> Result<Step> {
        let (line, start) = (self.position.line, out.len());
        let parsed = self.attempt(start, |parser, at_end| {
            out.truncate(start);
            // Growing by doubling would take twice the memory that a record near the limit needs.
            if parser.text.len() > MAX_DOCUMENT_BYTES {
                out.reserve_exact(parser.text.len() + 4096);
            }
            parser.document(out)?;
            if enclosed { Ok(()) } else { check_rest_of_line(parser, at_end) }
        })?;
        Ok(match parsed {
            Ok(()) => Step::Document { line },
            Err(error) => {
                out.truncate(start);
                Step::Malformed { line, error }
            }
        })
    }

    /// Steps over the record that was just found malformed, and returns its text.
    pub fn skip_record(&mut self) -> Result<Vec<u8>> {
        self.skip(self.place != Place::Top)
    }

    /// Leaves any array, and returns the rest of a line that has been begun.
    pub(super) fn skip_line(&mut self) -> Vec<u8> {
        let was_in_array = std::mem::replace(&mut self.place, Place::Top) != Place::Top;
        let text = self.window.bytes();
        let end = memchr::memchr(b'\n', text).unwrap_or(text.len());
        self.advance(if was_in_array && self.position.column == 1 { 0 } else { end }).to_vec()
    }

    pub(super) fn skip(&mut self, enclosed: bool) -> Result<Vec<u8>> {
        let indent = self.starts_line.then(|| self.position.column as usize - 1);
        loop {
            match recover::end_of_record(
                self.window.bytes(),
                self.window.at_end(),
                indent,
                enclosed,
            ) {
                // A form feed is no JSON, though the layout takes it for space.
                Boundary::At(end) => {
                    return Ok(self.advance(end.max(1).min(self.window.bytes().len())).to_vec());
                }
                Boundary::NeedMore => self.extend()?,
                Boundary::Lost => {
                    return Err(Error::input("there is no telling where the next record starts"));
                }
            }
        }
    }

    /// Whether any line near the start could begin a record.
    pub fn looks_like_json(&mut self) -> Result<bool> {
        if matches!(self.peek()?, None | Some(b'{' | b'[')) {
            return Ok(true);
        }
        let head = self.window.fill(64 * 1024)?;
        Ok(head
            .split(|byte| *byte == b'\n')
            .take(20)
            .any(|line| matches!(line.first(), Some(b'{' | b'['))))
    }
}

/// A brace too many closes a document early, and what came before it must not pass for a record.
fn check_rest_of_line(parser: &mut Parser, at_end: bool) -> Parsed<()> {
    let rest = &parser.text[parser.at..];
    match rest.iter().position(|byte| !matches!(byte, b' ' | b'\t' | b',')) {
        None if at_end => Ok(()),
        None => parser.fail(Problem::End),
        Some(next) if matches!(rest[next], b'\n' | b'\r' | b'{' | b'[' | b'/') => Ok(()),
        Some(next) => {
            parser.at += next;
            parser.fail(Problem::Expected("the end of the line after the document"))
        }
    }
}
