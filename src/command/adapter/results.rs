//! Where a call's documents go.

use std::fs::File;
use std::io::{Seek, Write};

use tempfile::SpooledTempFile;

use super::call::{Answer, Call};
use crate::error::{Error, IoContext, Kind, Result};
use crate::format::json::{self, Style};
use crate::format::path::Path;
use crate::format::print::{Accept, Encoder, JsonEncoder, Printer, WRITING};
use crate::format::raw::{self, Value};
use crate::format::spool::Spool;
use crate::mongo::write::Counts;
use crate::runtime::task::off_thread;
use crate::storage::temporary::{self, USING_IT};

enum Destination {
    Stdout(Printer<File>),
    /// Encoded at once, so that a document which cannot be printed fails before the commit.
    Held(Printer<SpooledTempFile>),
    NextCall(Spool),
    Nowhere,
}

/// One bare value a line.
struct ValueEncoder {
    path: Path,
    /// A line break in a value is harmless only if no other value can follow.
    is_single: bool,
}

impl Encoder for ValueEncoder {
    fn document(&mut self, document: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let which = || match raw::get(document, "_id") {
            Some(id) => format!("the document with _id {}", json::describe(id)),
            None => "a document".into(),
        };
        let value = self.path.find(document).ok_or_else(|| {
            Error::new(Kind::Expectation, format!("{} has no value at {}", which(), self.path))
        })?;
        let start = out.len();
        let written = json::Writer::new(Style::Plain).bare_value(value, out);
        written.map_err(|cause| cause.in_document(document))?;
        if !self.is_single && memchr::memchr2(b'\n', b'\r', &out[start..]).is_some() {
            return Err(Error::input(format!(
                "{} of {} has a line break, and would read as two values; use -FIELDS and -SDF",
                self.path,
                which()
            )));
        }
        out.push(b'\n');
        Ok(())
    }
}

pub struct Results {
    destination: Destination,
    /// Documents past this many are counted and dropped.
    pub shown: u64,
    pub found: u64,
}

/// What a finished call has yet to pass on.
#[derive(Default)]
pub enum Output {
    #[default]
    None,
    Text(SpooledTempFile),
    Documents(Spool),
}

impl Results {
    /// Without `hold`, documents are printed as they come.
    pub fn new(call: &Call, hold: bool) -> Result<Self> {
        fn held(encoder: impl Encoder) -> Destination {
            Destination::Held(Printer::new(encoder, temporary::spooled()))
        }
        let destination = match call.answer {
            Answer::Values(ref path) => {
                let is_single = call.returns_one() && call.rule.is_none();
                held(ValueEncoder { path: Path::dotted(path), is_single })
            }
            Answer::Documents(form) if hold => held(JsonEncoder::new(form)),
            Answer::Documents(form) => Destination::Stdout(Printer::new(
                JsonEncoder::new(form),
                crate::runtime::platform::stdout().cannot(WRITING)?,
            )),
            Answer::HandOver => Destination::NextCall(Spool::default()),
            Answer::Count | Answer::Summary { .. } => Destination::Nowhere,
        };
        Ok(Self { destination, shown: u64::MAX, found: 0 })
    }

    pub fn finish(self) -> Result<Output> {
        Ok(match self.destination {
            Destination::Stdout(printer) => printer.finish().map(|_| Output::None)?,
            Destination::Held(printer) => Output::Text(printer.finish()?),
            Destination::NextCall(spool) => Output::Documents(spool),
            Destination::Nowhere => Output::None,
        })
    }
}

impl Accept for Results {
    #[inline]
    fn accept(&mut self, document: &[u8]) -> Result<()> {
        self.found += 1;
        match &mut self.destination {
            _ if self.found > self.shown => Ok(()),
            Destination::Stdout(printer) => printer.accept(document),
            Destination::Held(printer) => printer.accept(document),
            Destination::NextCall(spool) => spool.accept(document),
            Destination::Nowhere => Ok(()),
        }
    }
}

impl Output {
    pub fn line(line: impl std::fmt::Display) -> Result<Self> {
        let mut text = temporary::spooled();
        writeln!(text, "{line}").cannot(USING_IT)?;
        Ok(Self::Text(text))
    }

    /// The counts of a write, and with a `style` the `ids` that it created.
    pub fn summary(counts: Counts, style: Option<Style>, ids: Option<&mut Spool>) -> Result<Self> {
        let Some(style) = style else { return Self::line(counts) };
        let mut text = temporary::spooled();
        write!(text, r#"{},"ids":["#, counts.to_string().trim_end_matches('}')).cannot(USING_IT)?;
        let mut separator = "";
        for batch in ids.map(Spool::batches).transpose()?.into_iter().flatten() {
            let mut list = Vec::new();
            for document in batch?.documents() {
                list.extend(std::mem::replace(&mut separator, ",").bytes());
                let id = raw::get(document, "_id").unwrap_or(Value::NULL);
                let written = json::Writer::new(style).value(id, &mut list);
                written.map_err(|cause| cause.in_document(document))?;
            }
            text.write_all(&list).cannot(USING_IT)?;
        }
        writeln!(text, "]}}").cannot(USING_IT)?;
        Ok(Self::Text(text))
    }

    /// Prints held text. With `keep_place`, no text at all is an empty line.
    pub async fn print(self, keep_place: bool) -> Result<()> {
        let Self::Text(mut text) = self else { return Ok(()) };
        let length = text.stream_position().cannot(USING_IT)?;
        if keep_place && length == 0 {
            writeln!(text).cannot(USING_IT)?;
        }
        text.rewind().cannot(USING_IT)?;
        let copy = move || {
            let mut text = std::io::BufReader::with_capacity(128 * 1024, text);
            let stdout = crate::runtime::platform::stdout();
            stdout
                .and_then(|mut stdout| std::io::copy(&mut text, &mut stdout))
                .map(drop)
                .cannot(WRITING)
        };
        // A run's only output, if short, fits in a pipe. More could block, and so hold up a signal.
        if length < 4096 && !keep_place { copy() } else { off_thread(copy).await }
    }
}
