//! A sliding view of a stream, which grows until it holds one whole record.

use std::io::{ErrorKind, Read};

use crate::error::{Error, IoContext, Result};

/// The most text that one record may take. Escapes can make 16 MiB of BSON six times as long.
pub const MAX_RECORD_TEXT: usize = 128 * 1024 * 1024;
const FIRST_SIZE: usize = 16 * 1024;
const USUAL_SIZE: usize = 512 * 1024;

pub struct Window<'a> {
    source: Box<dyn Read + 'a>,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    at_end: bool,
}

impl<'a> Window<'a> {
    pub fn new(source: Box<dyn Read + 'a>) -> Self {
        Self { source, buffer: vec![0; FIRST_SIZE], start: 0, end: 0, at_end: false }
    }

    pub fn of(buffer: Vec<u8>) -> Self {
        Self {
            source: Box::new(std::io::empty()),
            start: 0,
            end: buffer.len(),
            buffer,
            at_end: true,
        }
    }

    /// What has been read and not yet consumed.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Whether [`Window::bytes`] runs to the end of the stream.
    #[inline]
    pub fn at_end(&self) -> bool {
        self.at_end
    }

    /// Drops `count` bytes from the view and returns them.
    #[inline]
    pub fn consume(&mut self, count: usize) -> &[u8] {
        self.start += count;
        &self.buffer[self.start - count..self.start]
    }

    /// Reads more. A caller parses its record again afterwards, so a long record grows by half
    /// each time to keep that linear, while a short one takes what a pipe has ready.
    pub fn extend(&mut self) -> Result<()> {
        let held = self.end - self.start;
        if held >= MAX_RECORD_TEXT {
            return Err(Error::input(
                "one record runs past the limit of 128 MiB of text; is a quote left open?",
            ));
        }
        let wanted = if held < FIRST_SIZE { held + 1 } else { (held / 2 * 3).min(MAX_RECORD_TEXT) };
        let was_full = self.end == self.buffer.len();
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, held);
        let room = if was_full { (wanted * 2).clamp(USUAL_SIZE, 16 * USUAL_SIZE) } else { 0 };
        self.buffer.resize(self.buffer.len().max(wanted).max(room), 0);
        while self.end < wanted && !self.at_end {
            match self.source.read(&mut self.buffer[self.end..]) {
                Ok(0) => self.at_end = true,
                Ok(count) => self.end += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error).cannot("read"),
            }
        }
        Ok(())
    }

    /// Reads until the view holds `count` bytes or the stream ends.
    pub fn fill(&mut self, count: usize) -> Result<&[u8]> {
        while self.bytes().len() < count && !self.at_end {
            self.extend()?;
        }
        Ok(self.bytes())
    }
}
