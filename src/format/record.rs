//! What every reader gives, one at a time.

use crate::error::Result;

pub enum Record<'a> {
    Document(&'a [u8]),
    /// The reader can go on after it. `text` is the record as it stands in the file.
    Malformed {
        text: &'a [u8],
        reason: String,
    },
    /// Read in full, but not what its verb needs.
    Unfit {
        document: &'a [u8],
        reason: String,
    },
}

/// Takes a record and the line that it starts on.
pub type Take<'a> = &'a mut dyn FnMut(u64, Record) -> Result<()>;
