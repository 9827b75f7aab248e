//! Where a call's documents go.

use std::fs::File;
use std::io::{Seek, Write};

use tempfile::SpooledTempFile;

use super::call::Answer;
use crate::batch::Sink;
use crate::error::{IoContext, Result};
use crate::format::print::{JsonEncoder, Printer, WRITING};
use crate::spool::{self, Spool, USING_IT};

enum Destination {
    Stdout(Printer<JsonEncoder, File>),
    /// Encoded at once, so that a document which cannot be printed fails before the commit.
    Held(Printer<JsonEncoder, SpooledTempFile>),
    NextCall(Spool),
    Nowhere,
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
    pub fn new(answer: Answer, hold: bool) -> Result<Self> {
        let destination = match answer {
            Answer::Documents(form) if hold => {
                Destination::Held(Printer::new(JsonEncoder::new(form, 0), spool::bytes()))
            }
            Answer::Documents(form) => Destination::Stdout(Printer::new(
                JsonEncoder::new(form, 0),
                crate::platform::stdout().cannot(WRITING)?,
            )),
            Answer::HandOver => Destination::NextCall(Spool::default()),
            Answer::Count | Answer::Summary => Destination::Nowhere,
        };
        Ok(Self { destination, shown: u64::MAX, found: 0 })
    }

    pub fn finish(self) -> Result<Output> {
        Ok(match self.destination {
            Destination::Stdout(printer) => printer.finish().map(|_| Output::None)?,
            Destination::Held(printer) => Output::Text(printer.finish()?.1),
            Destination::NextCall(spool) => Output::Documents(spool),
            Destination::Nowhere => Output::None,
        })
    }
}

impl Sink for Results {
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
        let mut text = spool::bytes();
        writeln!(text, "{line}").cannot(USING_IT)?;
        Ok(Self::Text(text))
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Text(_))
    }

    /// Prints held text. With `keep_place`, no text at all is an empty line.
    pub fn print(self, keep_place: bool) -> Result<()> {
        let Self::Text(mut text) = self else { return Ok(()) };
        if keep_place && text.stream_position().cannot(USING_IT)? == 0 {
            writeln!(text).cannot(USING_IT)?;
        }
        text.rewind().cannot(USING_IT)?;
        let mut text = std::io::BufReader::with_capacity(128 * 1024, text);
        crate::platform::stdout()
            .and_then(|mut stdout| std::io::copy(&mut text, &mut stdout))
            .map(drop)
            .cannot(WRITING)
    }
}
