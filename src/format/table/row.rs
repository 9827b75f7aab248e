//! A row of cells, as CSV and xlsx both give it.

use std::borrow::Cow;

use crate::error::{Error, Result};

/// As many as a spreadsheet has.
pub const MAX_COLUMNS: usize = 16_384;

pub fn too_many_columns() -> Error {
    Error::input(format!("there are more than {MAX_COLUMNS} columns"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Bare,
    /// Its spaces belong to it.
    Quoted,
    /// Quoted, and holding doubled quotes.
    Escaped,
    /// A workbook's text.
    Text,
    /// A workbook's number or date, written here in the clean way whatever the culture.
    Native,
    /// Past the end of a short row, where mongoimport stores no field.
    Missing,
}

#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: usize,
    pub end: usize,
    pub mark: Mark,
}

#[derive(Clone, Copy)]
pub struct Cell<'a> {
    /// Between the quotes or separators.
    pub raw: &'a str,
    pub mark: Mark,
}

impl<'a> Cell<'a> {
    pub const EMPTY: Cell<'static> = Cell { raw: "", mark: Mark::Bare };

    /// What decides its type.
    #[inline]
    pub fn trimmed(self) -> &'a str {
        self.raw.trim_ascii()
    }

    pub fn is_blank(self) -> bool {
        self.trimmed().is_empty()
    }

    pub fn text(self, keep_spaces: bool) -> Cow<'a, str> {
        match self.mark {
            Mark::Escaped => self.raw.replace("\"\"", "\"").into(),
            Mark::Bare if !keep_spaces => self.trimmed().into(),
            _ => self.raw.into(),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub line: u64,
    /// As it stands in the file.
    pub text: &'a str,
    pub spans: &'a [Span],
    /// Why it is no record, whatever its cells are.
    pub fault: Option<&'static str>,
}

/// Takes rows in order.
pub type Visit<'a> = &'a mut dyn FnMut(Row) -> Result<()>;

impl<'a> Row<'a> {
    #[inline]
    pub fn cell(self, index: usize) -> Cell<'a> {
        self.spans.get(index).map_or(Cell::EMPTY, |span| Cell {
            raw: &self.text[span.start..span.end],
            mark: span.mark,
        })
    }

    pub fn cells(self) -> impl Iterator<Item = Cell<'a>> {
        (0..self.spans.len()).map(move |index| self.cell(index))
    }

    /// The number of cells that hold something.
    pub fn filled(self) -> usize {
        self.cells().filter(|cell| !cell.is_blank()).count()
    }

    /// The number of cells up to the last that holds something.
    pub fn width(self) -> usize {
        (0..self.spans.len())
            .rposition(|index| !self.cell(index).is_blank())
            .map_or(0, |last| last + 1)
    }
}

/// Rows that outlive their reader's buffer.
#[derive(Default)]
pub struct Rows {
    pub text: String,
    pub spans: Vec<Span>,
    /// Each row's line and fault, and where its text and its spans end.
    ends: Vec<(u64, Option<&'static str>, usize, usize)>,
}

impl Rows {
    #[inline]
    pub fn push(&mut self, row: Row) {
        self.text.push_str(row.text);
        self.spans.extend_from_slice(row.spans);
        self.ends.push((row.line, row.fault, self.text.len(), self.spans.len()));
    }

    pub fn count(&self) -> usize {
        self.ends.len()
    }

    /// About how much memory they take.
    pub fn bytes(&self) -> usize {
        self.text.len() + size_of_val(&self.spans[..])
    }

    pub fn iter(&self) -> impl Iterator<Item = Row<'_>> {
        let mut starts = (0, 0);
        self.ends.iter().map(move |&(line, fault, text_end, spans_end)| {
            let (text, spans) = std::mem::replace(&mut starts, (text_end, spans_end));
            Row {
                line,
                text: &self.text[text..text_end],
                spans: &self.spans[spans..spans_end],
                fault,
            }
        })
    }
}
