//! Documents to an output: an [`Encoder`] makes the bytes, and a [`Printer`] writes them in chunks.

use std::io::Write;
use std::num::NonZeroU64;

use jiff::tz::TimeZone;

use super::compress::StartFrame;
use super::json::{self, Style};
use super::table::CsvEncoder;
use super::table::flatten::Flattener;
use crate::error::{IoContext, Result};

pub trait Encoder: Send + 'static {
    /// Appends what stands before the document with this number, from 0: a header, or a comma.
    fn before(&mut self, _number: u64, _out: &mut Vec<u8>) {}

    fn document(&mut self, document: &[u8], out: &mut Vec<u8>) -> Result<()>;

    /// Called only after a success, so that output which was cut short does not look whole.
    fn finish(&mut self, _count: u64, _out: &mut Vec<u8>) {}
}

/// An encoder that several workers can run. The same text stands between any two documents.
pub trait FileEncoder: Encoder + Sync {
    /// Another for a worker, whose findings count in this one's remarks.
    fn fork(&self) -> Box<dyn FileEncoder>;

    /// All that shapes its output. Checkpoints hash this, so it is the same in every release.
    fn settings(&self) -> String;

    /// A place near the end of some documents at which the text cannot be taken for whole.
    fn broken_end(&self, text: &[u8]) -> usize {
        text.len().saturating_sub(2)
    }

    /// CSV can be written before all its columns are known.
    fn as_csv(&self) -> Option<&CsvEncoder> {
        None
    }

    /// The package that its text goes into, in the place of a compression.
    fn container(&self) -> Option<StartFrame> {
        None
    }

    /// How many one file can hold.
    fn max_documents(&self) -> u64 {
        u64::MAX
    }

    /// Tells it that the output has documents already, which it has not seen.
    fn resume(&mut self) {}

    /// What the user should be told, at the end.
    fn remarks(&self) -> Vec<String> {
        Vec::new()
    }
}

/// What the user says of an output file. Each format takes what applies to it.
#[derive(Clone)]
pub struct Writing {
    pub style: Style,
    pub pretty: bool,
    pub separator: Option<u8>,
    pub has_header: bool,
    pub guards_formulas: bool,
    pub has_byte_order_mark: bool,
    /// For the dates in a table.
    pub zone: Option<TimeZone>,
    /// `None` until they have been found in the documents.
    pub columns: Option<Flattener>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Lines,
    Array,
    /// An array a line, each of at most this many documents.
    Bursts(NonZeroU64),
}

#[derive(Clone, Copy, Debug)]
pub struct JsonForm {
    pub style: Style,
    pub layout: Layout,
    pub pretty: bool,
}

#[derive(Clone)]
pub struct JsonEncoder {
    form: JsonForm,
    compact: Vec<u8>,
}

impl JsonEncoder {
    pub fn new(form: JsonForm) -> Self {
        Self { form, compact: Vec::new() }
    }

    pub(super) fn for_file(writing: &Writing, layout: Layout) -> Box<dyn FileEncoder> {
        Box::new(Self::new(JsonForm { style: writing.style, layout, pretty: writing.pretty }))
    }
}

impl Encoder for JsonEncoder {
    fn before(&mut self, number: u64, out: &mut Vec<u8>) {
        match self.form.layout {
            Layout::Lines => {}
            _ if number == 0 => out.push(b'['),
            Layout::Bursts(size) if number % size == 0 => {
                self.finish(number, out);
                out.push(b'[');
            }
            _ => out.push(b','),
        }
    }

    fn document(&mut self, document: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let in_array = self.form.layout != Layout::Lines;
        let writer = json::Writer::new(self.form.style);
        let unprintable = |cause: json::Unprintable| cause.in_document(document);
        if self.form.pretty {
            self.compact.clear();
            writer.document(document, &mut self.compact).map_err(unprintable)?;
            out.extend_from_slice(if in_array { b"\n  " } else { b"" });
            json::indent(&self.compact, in_array.into(), out);
        } else {
            writer.document(document, out).map_err(unprintable)?;
        }
        if !in_array {
            out.push(b'\n');
        }
        Ok(())
    }

    fn finish(&mut self, count: u64, out: &mut Vec<u8>) {
        out.extend_from_slice(match self.form.layout {
            Layout::Lines => b"",
            _ if count == 0 => b"[]\n",
            _ if self.form.pretty => b"\n]\n",
            _ => b"]\n",
        });
    }
}

impl FileEncoder for JsonEncoder {
    fn fork(&self) -> Box<dyn FileEncoder> {
        Box::new(self.clone())
    }

    fn settings(&self) -> String {
        let layout = if self.form.layout == Layout::Lines { "Lines" } else { "Array" };
        format!("json {} {layout} {}", self.form.style.stored_name(), self.form.pretty)
    }
}

pub const WRITING: &str = "write the output";
/// Small enough to be in the cache still when the kernel copies it.
const CHUNK: usize = 128 * 1024;

/// Prints a line of data.
pub fn print_line(line: impl std::fmt::Display) -> Result<()> {
    writeln!(std::io::stdout(), "{line}").cannot(WRITING)
}

/// Takes the results of a call, one at a time.
pub trait Accept: Send + 'static {
    fn accept(&mut self, document: &[u8]) -> Result<()>;
}

pub struct Printer<W> {
    encoder: Box<dyn Encoder>,
    count: u64,
    pending: Vec<u8>,
    output: W,
}

impl<W: Write> Printer<W> {
    pub fn new(encoder: impl Encoder, output: W) -> Self {
        Self { encoder: Box::new(encoder), count: 0, pending: Vec::new(), output }
    }

    pub fn finish(mut self) -> Result<W> {
        self.encoder.finish(self.count, &mut self.pending);
        self.output.write_all(&self.pending).cannot(WRITING).map(|()| self.output)
    }
}

impl<W: Write + Send + 'static> Accept for Printer<W> {
    #[inline]
    fn accept(&mut self, document: &[u8]) -> Result<()> {
        self.encoder.before(self.count, &mut self.pending);
        self.count += 1;
        self.encoder.document(document, &mut self.pending)?;
        if self.pending.len() >= CHUNK {
            self.output.write_all(&self.pending).cannot(WRITING)?;
            self.pending.clear();
        }
        Ok(())
    }
}
