//! The CSV and TSV writer.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use jiff::tz::TimeZone;

use super::convert::needs_guard;
use super::flatten::Flattener;
use crate::error::Result;
use crate::format::date::{self, FOUR_DIGIT_YEARS};
use crate::format::decimal;
use crate::format::json::{self, Style, Unprintable};
use crate::format::print::{Encoder, FileEncoder, Writing};
use crate::format::raw::{Value, kind};

#[derive(Clone)]
pub struct CsvEncoder {
    flattener: Flattener,
    text: CellText,
    cells: CellWriter,
    has_header: bool,
    has_byte_order_mark: bool,
    used: UsedColumns,
}

/// Whether any document has had each column.
#[derive(Clone)]
pub(super) struct UsedColumns(Arc<[AtomicBool]>);

impl UsedColumns {
    pub fn of(columns: &Flattener) -> Self {
        Self(columns.names().iter().map(|_| false.into()).collect())
    }

    #[inline]
    pub fn note(&self, column: usize) {
        // Workers that only read the flag can share its line of the cache.
        if let Some(is_used) = self.0.get(column).filter(|it| !it.load(Relaxed)) {
            is_used.store(true, Relaxed);
        }
    }

    pub fn remarks(&self, columns: &Flattener) -> impl Iterator<Item = String> {
        let unused = columns.names().iter().zip(&*self.0).filter(|(_, it)| !it.load(Relaxed));
        unused.map(|(name, _)| format!("no exported document has the field {name}"))
    }
}

/// A value as the text of a cell.
#[derive(Clone)]
pub(super) struct CellText {
    /// For arrays and other cells that are JSON. `Plain` also leaves ids bare.
    pub style: Style,
    zone: Option<TimeZone>,
    buffer: Vec<u8>,
}

#[derive(Clone)]
struct CellWriter {
    separator: u8,
    guards_formulas: bool,
    /// The bytes that make a cell need quotes.
    is_special: [bool; 256],
    guarded: Arc<AtomicU64>,
}

impl CsvEncoder {
    pub(super) fn for_file(writing: &Writing, usual_separator: u8) -> Box<dyn FileEncoder> {
        let Writing { has_header, guards_formulas, has_byte_order_mark, .. } = *writing;
        let separator = writing.separator.unwrap_or(usual_separator);
        // Other separators are quoted too, so that a reader cannot mistake which one is in use.
        // mongoimport knows no quotes in TSV, so there they are kept to what cannot be avoided.
        let special: &[u8] = if separator == b'\t' { b"\n\r" } else { b"\n\r\",;|\t" };
        let is_special = std::array::from_fn(|byte| {
            special.contains(&(byte as u8)) || byte == usize::from(separator)
        });
        let flattener = writing.columns.clone().unwrap_or_else(Flattener::discovering);
        Box::new(Self {
            used: UsedColumns::of(&flattener),
            flattener,
            text: CellText::new(writing),
            cells: CellWriter { separator, guards_formulas, is_special, guarded: Arc::default() },
            has_header,
            has_byte_order_mark,
        })
    }
}

/// Turns the last separator into a line end.
fn end_row(out: &mut Vec<u8>) {
    out.pop();
    out.push(b'\n');
}

impl CsvEncoder {
    /// Appends a cell and a separator for each column that is known. Returns how many those are.
    #[inline]
    pub fn open_row(&mut self, document: &[u8], out: &mut Vec<u8>) -> Result<usize> {
        for (column, cell) in self.flattener.cells(document)?.iter().enumerate() {
            if let Some(value) = cell {
                self.used.note(column);
                let written = self.cells.value(value, &mut self.text, out);
                written.map_err(|cause| cause.in_document(document))?;
            }
            out.push(self.cells.separator);
        }
        Ok(self.flattener.names().len())
    }

    /// Ends the row at `start`, which has so many `cells`.
    #[inline]
    pub fn close_row(&self, start: usize, cells: usize, out: &mut Vec<u8>) {
        out.resize(out.len() + self.flattener.names().len() - cells, self.cells.separator);
        // An empty line would be no row to its reader.
        if out.len() == start + 1 {
            out.splice(start..start, *b"\"\"");
        }
        if out.len() > start {
            end_row(out);
        }
    }

    /// A copy whose findings count only once they are [adopted](Self::adopt).
    pub fn branch(&self) -> Self {
        Self { cells: CellWriter { guarded: Arc::default(), ..self.cells }, ..self.clone() }
    }

    /// Takes on a branch's new columns. Returns false if it has met other new ones meanwhile.
    pub fn adopt(&mut self, branch: &Self) -> bool {
        let (known, found) = (self.flattener.names(), branch.flattener.names());
        if !known.iter().zip(found).all(|(known, found)| known == found) {
            return false;
        }
        if found.len() > known.len() {
            self.flattener = branch.flattener.clone();
        }
        self.cells.guarded.fetch_add(branch.cells.guarded.load(Relaxed), Relaxed);
        true
    }
}

impl Encoder for CsvEncoder {
    fn before(&mut self, number: u64, out: &mut Vec<u8>) {
        if number == 0 && self.has_byte_order_mark {
            out.extend_from_slice("\u{FEFF}".as_bytes());
        }
        if number == 0 && self.has_header && !self.flattener.names().is_empty() {
            for name in self.flattener.names() {
                self.cells.text(name.as_bytes(), out);
                out.push(self.cells.separator);
            }
            end_row(out);
        }
    }

    fn document(&mut self, document: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        self.open_row(document, out).map(|cells| self.close_row(start, cells, out))
    }

    fn finish(&mut self, count: u64, out: &mut Vec<u8>) {
        self.before(count, out);
    }
}

impl FileEncoder for CsvEncoder {
    fn fork(&self) -> Box<dyn FileEncoder> {
        Box::new(self.clone())
    }

    fn as_csv(&self) -> Option<&Self> {
        Some(self)
    }

    fn settings(&self) -> String {
        let CellWriter { separator, guards_formulas, .. } = self.cells;
        let fields = serde_json::json!(Some(self.flattener.names()).filter(|it| !it.is_empty()));
        let (header, style) = (self.has_header, self.text.style.stored_name());
        let mark = if self.has_byte_order_mark { " bom" } else { "" };
        let zone = self.text.zone().map_or_default(|zone| match zone.iana_name() {
            Some(name) => format!(" {name}"),
            None => format!(" {}", date::offset_at(0, zone).unwrap_or_default()),
        });
        format!("csv {separator} {header} {style} {guards_formulas} {fields}{mark}{zone}")
    }

    /// A row that is cut there lacks a cell, or leaves a quote open.
    fn broken_end(&self, text: &[u8]) -> usize {
        memchr::memrchr(self.cells.separator, text).unwrap_or(text.len())
    }

    fn resume(&mut self) {
        (0..self.flattener.names().len()).for_each(|column| self.used.note(column));
    }

    fn remarks(&self) -> Vec<String> {
        let count = self.cells.guarded.load(Relaxed);
        let cells = crate::error::plural(count, "cell");
        let guarded = (count > 0).then(|| format!("in {cells}, text that a spreadsheet would run gains a ' before it; -RAWTEXT leaves it out"));
        self.used.remarks(&self.flattener).chain(guarded).collect()
    }
}

impl CellText {
    pub fn new(writing: &Writing) -> Self {
        Self { style: writing.style, zone: writing.zone.clone(), buffer: Vec::new() }
    }

    pub fn zone(&self) -> Option<&TimeZone> {
        self.zone.as_ref()
    }

    /// Appends a value that never needs quotes or a guard. Returns false for any other.
    #[inline]
    fn push_plain(&self, value: Value, out: &mut Vec<u8>) -> bool {
        match value.kind {
            kind::NULL | kind::UNDEFINED => {}
            kind::INT32 | kind::INT64 => out.extend_from_slice(
                itoa::Buffer::new().format(value.as_integer().unwrap_or_default()).as_bytes(),
            ),
            kind::DOUBLE => out.extend_from_slice(
                zmij::Buffer::new().format(f64::from_le_bytes(value.fixed())).as_bytes(),
            ),
            kind::DECIMAL => decimal::write(value.fixed(), out),
            kind::BOOL => out.extend_from_slice(if value.is_true() { b"true" } else { b"false" }),
            kind::OBJECT_ID if self.style == Style::Plain => {
                out.extend_from_slice(&json::hex_digits(value.fixed()))
            }
            kind::OBJECT_ID => {
                out.extend_from_slice(b"ObjectId(");
                out.extend_from_slice(&json::hex_digits(value.fixed()));
                out.push(b')');
            }
            kind::DATE
                if let millis = i64::from_le_bytes(value.fixed())
                    && FOUR_DIGIT_YEARS.contains(&millis) =>
            {
                match &self.zone {
                    Some(zone) => date::write_local(millis, zone, out),
                    None => date::write_iso(millis, true, out),
                }
            }
            _ => return false,
        }
        true
    }

    /// A string's own bytes are not checked to be UTF-8.
    pub fn of<'a>(&'a mut self, value: Value<'a>) -> Result<&'a [u8], Unprintable> {
        let (mut text, writer) = (std::mem::take(&mut self.buffer), json::Writer::new(self.style));
        text.clear();
        match value.kind {
            kind::STRING | kind::SYMBOL => {
                self.buffer = text;
                return Ok(value.text());
            }
            _ if self.push_plain(value, &mut text) => {}
            kind::CODE if self.style != Style::Plain => writer.value(value, &mut text)?,
            _ => writer.bare_value(value, &mut text)?,
        }
        self.buffer = text;
        Ok(&self.buffer)
    }
}

impl CellWriter {
    #[inline]
    fn value(
        &self,
        value: Value,
        text: &mut CellText,
        out: &mut Vec<u8>,
    ) -> Result<(), Unprintable> {
        match value.kind {
            kind::STRING | kind::SYMBOL => {
                let text = value.text();
                if !text.is_ascii() && simdutf8::basic::from_utf8(text).is_err() {
                    return Err(Unprintable::Encoding);
                }
                self.text(text, out);
            }
            _ if text.push_plain(value, out) => {}
            _ => self.text(text.of(value)?, out),
        }
        Ok(())
    }

    #[inline]
    fn text(&self, text: &[u8], out: &mut Vec<u8>) {
        let guard = self.guards_formulas && needs_guard(text);
        let is_quoted = matches!(text, [] | [b' ' | b'"' | 0x0C, ..] | [.., b' ' | 0x0C])
            || text.iter().any(|byte| self.is_special[usize::from(*byte)]);
        if is_quoted {
            out.push(b'"');
        }
        if guard {
            self.guarded.fetch_add(1, Relaxed);
            out.push(b'\'');
        }
        if !is_quoted {
            return out.extend_from_slice(text);
        }
        let mut start = 0;
        for quote in memchr::memchr_iter(b'"', text) {
            out.extend_from_slice(&text[start..=quote]);
            start = quote;
        }
        out.extend_from_slice(&text[start..]);
        out.push(b'"');
    }
}
