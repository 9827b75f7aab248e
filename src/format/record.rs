//! What every reader gives.

use std::sync::Arc;

use crate::error::{Error, Result};

pub enum Record<'a> {
    Document(&'a [u8]),
    /// It is rejected for this cause, and the reader goes on after it.
    Bad(Error, Body),
}

/// A rejected record, whole.
pub enum Body {
    Document(Vec<u8>),
    /// As it stands in the file.
    Text(Vec<u8>),
    /// The same for a JSON value that should have had records inside it.
    Wrapper(Vec<u8>),
    /// The same for a table. The header is empty if the file has none.
    Row {
        text: Vec<u8>,
        header: Arc<str>,
    },
    /// It may hold a value that was to be masked.
    Withheld,
}

impl Body {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Document(bytes) | Self::Text(bytes) | Self::Wrapper(bytes) => bytes,
            Self::Row { text, .. } => text,
            Self::Withheld => &[],
        }
    }
}

/// Takes a record and the line that it starts on.
pub type Take<'a> = &'a mut dyn FnMut(u64, Record) -> Result<()>;

/// Whole records that a reader has cut out, and that another thread can decode.
pub struct Undecoded {
    pub records: usize,
    /// About how much memory they take as documents.
    pub bytes: usize,
    pub decode: Box<dyn FnOnce(Take) -> Result<()> + Send>,
}

impl Undecoded {
    /// Small enough that a few make up a batch of the usual size.
    pub fn is_full(records: usize, bytes: usize) -> bool {
        records >= 1000 || bytes >= 128 * 1024
    }
}

/// Where a reader puts its records, in their order.
pub trait Records {
    fn take(&mut self, line: u64, record: Record) -> Result<()>;

    fn defer(&mut self, records: Undecoded) -> Result<()>;
}

/// A closure gets each record at once.
impl<F: FnMut(u64, Record) -> Result<()>> Records for F {
    fn take(&mut self, line: u64, record: Record) -> Result<()> {
        self(line, record)
    }

    fn defer(&mut self, records: Undecoded) -> Result<()> {
        (records.decode)(self)
    }
}
