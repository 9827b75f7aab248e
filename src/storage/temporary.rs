//! Files without a name, which are gone when the process ends.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::sync::Arc;

use tempfile::SpooledTempFile;

use super::{Location, Output, Seekable, Storage};
use crate::error::{IoContext, Result};

const IN_MEMORY: usize = 4 * 1024 * 1024;
pub const USING_IT: &str = "use a temporary file (TMPDIR says where)";

/// In memory while it is small.
pub fn spooled() -> SpooledTempFile {
    SpooledTempFile::new(IN_MEMORY)
}

/// A file of what `source` gives, ready to be read.
pub fn copy_of(mut source: impl Read) -> io::Result<File> {
    let mut file = tempfile::tempfile()
        .map_err(|error| io::Error::other(format!("cannot {USING_IT}: {error}")))?;
    io::copy(&mut source, &mut file)?;
    file.rewind().map(|()| file)
}

/// It has one reader or writer at a time.
pub struct Temporary(pub File);

impl Temporary {
    /// An empty one, and the output that fills it.
    pub fn start() -> Result<(Location, Box<dyn Output>)> {
        let file = Self(tempfile::tempfile().cannot(USING_IT)?);
        let output = file.create().cannot(USING_IT)?;
        Ok((Arc::new(file), output))
    }

    fn rewound(&self) -> io::Result<Box<File>> {
        let mut file = self.0.try_clone()?;
        file.rewind().map(|()| file.into())
    }
}

impl Storage for Temporary {
    fn name(&self) -> String {
        "a temporary file".into()
    }

    fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        Ok(self.rewound()?)
    }

    fn open_seekable(&self) -> io::Result<Option<Box<dyn Seekable>>> {
        Ok(Some(self.rewound()?))
    }

    fn create(&self) -> io::Result<Box<dyn Output>> {
        Ok(self.rewound()?)
    }
}
