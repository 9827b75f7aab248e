//! Data set aside to be read again: in memory while it is small, then in a nameless temporary file.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use tempfile::SpooledTempFile;

use crate::error::{IoContext, Result};
use crate::format::documents::{Documents, Origin};
use crate::format::print::Accept;
use crate::format::raw;
use crate::storage::temporary::{self, USING_IT};

const BUFFER: usize = 64 * 1024;

/// Documents, each with its origin.
pub struct Spool {
    file: BufWriter<SpooledTempFile>,
    count: u64,
}

impl Default for Spool {
    fn default() -> Self {
        Self { file: BufWriter::with_capacity(BUFFER, temporary::spooled()), count: 0 }
    }
}

impl Spool {
    /// For a few documents. A file of rules has thousands of these, and a buffer each would add up.
    pub fn unbuffered() -> Self {
        Self { file: BufWriter::with_capacity(0, temporary::spooled()), count: 0 }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn push(&mut self, document: &[u8], origin: Origin) -> Result<()> {
        self.count += 1;
        [&origin.number.to_le_bytes(), &origin.line.to_le_bytes(), document]
            .into_iter()
            .try_for_each(|part| self.file.write_all(part))
            .cannot(USING_IT)
    }

    pub fn append(&mut self, other: &mut Self) -> Result<()> {
        self.count += other.count;
        other.file.rewind().cannot(USING_IT)?;
        io::copy(other.file.get_mut(), &mut self.file).map(drop).cannot(USING_IT)
    }

    /// Reads it all from the start.
    pub fn batches(&mut self) -> Result<impl Iterator<Item = Result<Documents>>> {
        self.file.rewind().cannot(USING_IT)?;
        let mut reader = BufReader::with_capacity(BUFFER, self.file.get_mut());
        Ok(std::iter::from_fn(move || read_batch(&mut reader).cannot(USING_IT).transpose()))
    }
}

fn read_batch(reader: &mut impl BufRead) -> io::Result<Option<Documents>> {
    let mut batch = Documents::default();
    let mut document = Vec::new();
    while !batch.is_full() && !reader.fill_buf()?.is_empty() {
        let (mut number, mut line, mut length) = ([0; 8], [0; 8], [0; 4]);
        for part in [&mut number[..], &mut line, &mut length] {
            reader.read_exact(part)?;
        }
        document.resize(raw::length_at(&length).unwrap_or_default(), 0);
        length.chain(&mut *reader).read_exact(&mut document)?;
        batch.push(
            &document,
            Origin { number: u64::from_le_bytes(number), line: u64::from_le_bytes(line) },
        );
    }
    Ok(Some(batch).filter(|batch| !batch.is_empty()))
}

impl Accept for Spool {
    fn accept(&mut self, document: &[u8]) -> Result<()> {
        self.push(document, Origin { number: self.count, line: 0 })
    }
}
