//! Documents to an output: an [`Encoder`] makes the bytes, and a [`Printer`] writes them in chunks.

use std::io::Write;
use std::num::NonZeroU64;

use super::json::{self, Style};
use crate::error::{IoContext, Result};
use crate::format::documents::Accept;

pub trait Encoder: Send + 'static {
    fn document(&mut self, document: &[u8], out: &mut Vec<u8>) -> Result<()>;

    /// Called only after a success, so that output which was cut short does not look whole.
    fn finish(&mut self, _out: &mut Vec<u8>) {}

    /// What the user should hear of, at the end.
    fn remarks(&self) -> Vec<String> {
        Vec::new()
    }
}

impl Encoder for Box<dyn Encoder> {
    fn document(&mut self, document: &[u8], out: &mut Vec<u8>) -> Result<()> {
        (**self).document(document, out)
    }

    fn finish(&mut self, out: &mut Vec<u8>) {
        (**self).finish(out);
    }

    fn remarks(&self) -> Vec<String> {
        (**self).remarks()
    }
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

pub struct JsonEncoder {
    form: JsonForm,
    count: u64,
    compact: Vec<u8>,
}

impl JsonEncoder {
    /// `written` documents are in the output already.
    pub fn new(form: JsonForm, written: u64) -> Self {
        Self { form, count: written, compact: Vec::new() }
    }

    fn close_array(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(if self.form.pretty { b"\n]\n" } else { b"]\n" });
    }
}

impl Encoder for JsonEncoder {
    fn document(&mut self, document: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let in_array = self.form.layout != Layout::Lines;
        match self.form.layout {
            Layout::Lines => {}
            _ if self.count == 0 => out.push(b'['),
            Layout::Bursts(size) if self.count % size == 0 => {
                self.close_array(out);
                out.push(b'[');
            }
            _ => out.push(b','),
        }
        self.count += 1;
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

    fn finish(&mut self, out: &mut Vec<u8>) {
        match self.form.layout {
            Layout::Lines => {}
            _ if self.count == 0 => out.extend_from_slice(b"[]\n"),
            _ => self.close_array(out),
        }
    }
}

pub const WRITING: &str = "write the output";
/// Small enough to be in the cache still when the kernel copies it.
const CHUNK: usize = 128 * 1024;

pub struct Printer<E, W> {
    pub encoder: E,
    pending: Vec<u8>,
    output: W,
}

impl<E: Encoder, W: Write> Printer<E, W> {
    pub fn new(encoder: E, output: W) -> Self {
        Self { encoder, pending: Vec::new(), output }
    }

    /// Hands everything so far to the output, and lends that out.
    pub fn drain(&mut self) -> Result<&mut W> {
        self.output.write_all(&self.pending).cannot(WRITING)?;
        self.pending.clear();
        Ok(&mut self.output)
    }

    pub fn finish(mut self) -> Result<(E, W)> {
        self.encoder.finish(&mut self.pending);
        self.drain()?;
        Ok((self.encoder, self.output))
    }
}

impl<E: Encoder, W: Write + Send + 'static> Accept for Printer<E, W> {
    #[inline]
    fn accept(&mut self, document: &[u8]) -> Result<()> {
        self.encoder.document(document, &mut self.pending)?;
        if self.pending.len() >= CHUNK {
            self.drain()?;
        }
        Ok(())
    }
}
