//! Files without a name, which are gone when the process ends.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::sync::Arc;

use tempfile::SpooledTempFile;

use super::sealed::Sealed;
use super::{Location, Output, Seekable, Storage};
use crate::error::{IoContext, Result};

const IN_MEMORY: usize = 4 * 1024 * 1024;
pub const USING_IT: &str = "use a temporary file (TMPDIR says where)";

/// In memory while it is small.
pub fn spooled() -> SpooledTempFile {
    SpooledTempFile::new(IN_MEMORY)
}

/// A temporary file for what is not masked yet.
pub type Scratch = Sealed<File>;

pub fn scratch() -> io::Result<Scratch> {
    let failed = |error| io::Error::other(format!("cannot {USING_IT}: {error}"));
    tempfile::tempfile().map(Sealed::new).map_err(failed)
}

/// A file of what `source` gives, ready to be read.
pub fn copy_of(source: impl Read) -> io::Result<Scratch> {
    let mut file = scratch()?;
    io::copy(&mut io::BufReader::with_capacity(128 * 1024, source), &mut file)?;
    file.rewind().map(|()| file)
}

/// It has one reader or writer at a time.
pub struct Temporary(pub Scratch);

impl Temporary {
    /// An empty one for documents that have passed the stages, and the output that fills it.
    pub fn start() -> Result<(Location, Box<dyn Output>)> {
        let file = tempfile::tempfile().cannot(USING_IT)?;
        let output = file.try_clone().cannot(USING_IT)?;
        Ok((Arc::new(Self(Sealed::open(file))), Box::new(output)))
    }
}

impl Storage for Temporary {
    fn name(&self) -> String {
        "a temporary file".into()
    }

    fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        Ok(Box::new(self.0.rewound()?))
    }

    fn open_seekable(&self) -> io::Result<Option<Box<dyn Seekable>>> {
        Ok(Some(Box::new(self.0.rewound()?)))
    }

    fn create(&self) -> io::Result<Box<dyn Output>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
