//! The CSV and TSV writer.

use super::convert::needs_guard;
use super::flatten::Flattener;
use crate::error::Result;
use crate::format::date::{self, FOUR_DIGIT_YEARS};
use crate::format::decimal;
use crate::format::json::{self, Style, Unprintable};
use crate::format::print::Encoder;
use crate::format::raw::{Value, kind};

#[derive(Clone, Copy, Debug)]
pub struct CsvForm {
    pub separator: u8,
    pub has_header: bool,
    /// For arrays and other cells that are JSON. `Plain` also leaves ids bare.
    pub style: Style,
    pub guards_formulas: bool,
}

pub struct CsvEncoder {
    flattener: Flattener,
    cells: CellWriter,
    header_is_due: bool,
    /// Whether any document has had each column.
    is_used: Vec<bool>,
}

struct CellWriter {
    form: CsvForm,
    /// The bytes that make a cell need quotes.
    is_special: [bool; 256],
    json: Vec<u8>,
    guarded: u64,
}

impl CsvEncoder {
    /// `written` documents are in the output already.
    pub fn new(form: CsvForm, flattener: Flattener, written: u64) -> Self {
        // Other separators are quoted too, so that a reader cannot mistake which one is in use.
        // mongoimport knows no quotes in TSV, so there they are kept to what cannot be avoided.
        let special: &[u8] = if form.separator == b'\t' { b"\n\r" } else { b"\n\r\",;|\t" };
        let is_special = std::array::from_fn(|byte| {
            special.contains(&(byte as u8)) || byte == usize::from(form.separator)
        });
        Self {
            is_used: vec![written > 0; flattener.names().len()],
            flattener,
            cells: CellWriter { form, is_special, json: Vec::new(), guarded: 0 },
            header_is_due: form.has_header && written == 0,
        }
    }

    fn header(&mut self, out: &mut Vec<u8>) {
        if std::mem::take(&mut self.header_is_due) && !self.flattener.names().is_empty() {
            for name in self.flattener.names() {
                self.cells.text(name.as_bytes(), out);
                out.push(self.cells.form.separator);
            }
            end_row(out);
        }
    }
}

/// Turns the last separator into a line end.
fn end_row(out: &mut Vec<u8>) {
    out.pop();
    out.push(b'\n');
}

impl Encoder for CsvEncoder {
    fn document(&mut self, document: &[u8], out: &mut Vec<u8>) -> Result<()> {
        self.header(out);
        if self.flattener.names().is_empty() {
            return Ok(());
        }
        let start = out.len();
        for (cell, is_used) in self.flattener.cells(document)?.iter().zip(&mut self.is_used) {
            if let Some(value) = cell {
                *is_used = true;
                self.cells.value(value, out).map_err(|cause| cause.in_document(document))?;
            }
            out.push(self.cells.form.separator);
        }
        // An empty line would be no row to its reader.
        if out.len() == start + 1 {
            out.splice(start..start, *b"\"\"");
        }
        end_row(out);
        Ok(())
    }

    fn finish(&mut self, out: &mut Vec<u8>) {
        self.header(out);
    }

    fn remarks(&self) -> Vec<String> {
        let cells = crate::error::plural(self.cells.guarded, "cell");
        let guarded = (self.cells.guarded > 0).then(|| format!("in {cells}, text that a spreadsheet would run gains a ' before it; -RAWTEXT leaves it out"));
        let unused =
            self.flattener.names().iter().zip(&self.is_used).filter(|(_, is_used)| !**is_used);
        unused
            .map(|(name, _)| format!("no exported document has the field {name}"))
            .chain(guarded)
            .collect()
    }
}

impl CellWriter {
    #[inline]
    fn value(&mut self, value: Value, out: &mut Vec<u8>) -> Result<(), Unprintable> {
        match value.kind {
            kind::STRING | kind::SYMBOL => {
                let text = value.text();
                if !text.is_ascii() && simdutf8::basic::from_utf8(text).is_err() {
                    return Err(Unprintable::Encoding);
                }
                self.text(text, out);
            }
            kind::NULL | kind::UNDEFINED => {}
            kind::INT32 | kind::INT64 => out.extend_from_slice(
                itoa::Buffer::new().format(value.as_integer().unwrap_or_default()).as_bytes(),
            ),
            kind::DOUBLE => out.extend_from_slice(
                zmij::Buffer::new().format(f64::from_le_bytes(value.fixed())).as_bytes(),
            ),
            kind::DECIMAL => decimal::write(value.fixed(), out),
            kind::BOOL => out.extend_from_slice(if value.is_true() { b"true" } else { b"false" }),
            kind::OBJECT_ID if self.form.style == Style::Plain => {
                out.extend_from_slice(&json::hex_digits(value.fixed()))
            }
            kind::OBJECT_ID => {
                out.extend_from_slice(b"ObjectId(");
                out.extend_from_slice(&json::hex_digits(value.fixed()));
                out.push(b')');
            }
            kind::DATE if FOUR_DIGIT_YEARS.contains(&i64::from_le_bytes(value.fixed())) => {
                date::write_iso(i64::from_le_bytes(value.fixed()), true, out)
            }
            _ => {
                let mut text = std::mem::take(&mut self.json);
                text.clear();
                json::Writer::new(self.form.style).value(value, &mut text)?;
                // The plain style makes a JSON string of a UUID or a binary, which needs no quotes of its own.
                let bare = text
                    .strip_prefix(b"\"")
                    .and_then(|text| text.strip_suffix(b"\""))
                    .filter(|text| !text.contains(&b'\\'));
                self.text(bare.unwrap_or(&text), out);
                self.json = text;
            }
        }
        Ok(())
    }

    #[inline]
    fn text(&mut self, text: &[u8], out: &mut Vec<u8>) {
        let guard = self.form.guards_formulas && needs_guard(text);
        let is_quoted = matches!(text, [] | [b' ' | b'"' | 0x0C, ..] | [.., b' ' | 0x0C])
            || text.iter().any(|byte| self.is_special[usize::from(*byte)]);
        if is_quoted {
            out.push(b'"');
        }
        if guard {
            self.guarded += 1;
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
