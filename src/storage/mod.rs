//! Where bytes are kept: local files, the standard streams, temporary files and archives.

pub mod archive;
pub mod local;
pub mod sealed;
pub mod series;
pub mod standard;
pub mod temporary;

use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::sync::Arc;

use crate::error::{Error, Result};

/// The storages that a URL can name, by their scheme.
const SCHEMES: &[(&str, Locate)] = &[("file", local::from_url)];

type Locate = fn(url: &str) -> Result<Location>;

/// One file in some storage.
pub type Location = Arc<dyn Storage>;

pub trait Storage: Send + Sync {
    /// What messages call it. Its extensions say what it holds.
    fn name(&self) -> String;

    /// Reads it from its start, which may work only once.
    fn open(&self) -> io::Result<Box<dyn Read + Send>>;

    /// `None` if it can only be streamed. A reader that needs more then works on a copy.
    fn open_seekable(&self) -> io::Result<Option<Box<dyn Seekable>>> {
        Ok(None)
    }

    /// Starts contents that take its place only once they are whole, unless it is a stream.
    fn create(&self) -> io::Result<Box<dyn Output>>;

    /// Where it is on this machine, if it is an ordinary file or would be made one.
    fn local_path(&self) -> Option<&Path> {
        None
    }
}

pub trait Seekable: Read + Seek + Send {}

impl<T: Read + Seek + Send> Seekable for T {}

pub trait Output: Write + Send {
    /// Puts what has been written in place. An output that is dropped instead replaces nothing.
    fn commit(self: Box<Self>) -> io::Result<()>;

    /// Commits the contents of a local file instead, and removes that.
    fn commit_file(mut self: Box<Self>, path: &Path) -> io::Result<()> {
        io::copy(&mut std::fs::File::open(path)?, &mut self)?;
        self.commit().and_then(|()| std::fs::remove_file(path))
    }

    /// Ends one of several files, and starts the next.
    fn next_part(&mut self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Makes what has been written outlast a power cut, and returns its length.
    fn sync(&mut self) -> io::Result<u64> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Whether a reader gets each byte as it is written, and so must be told of a failure.
    fn is_stream(&self) -> bool {
        false
    }
}

/// The scheme of a word such as `s3://bucket/key`. A single letter is a drive.
pub fn scheme_of(word: &str) -> Option<&str> {
    let is_scheme = |name: &&str| {
        name.len() > 1 && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '+')
    };
    word.split_once("://").map(|(name, _)| name).filter(is_scheme)
}

/// What a word of the command line names: `-`, a URL or a path.
pub fn locate(word: &Path) -> Result<Location> {
    let text = word.to_string_lossy();
    match scheme_of(&text) {
        _ if text == "-" => Ok(Arc::new(standard::Standard)),
        None => Ok(local::file(word)),
        Some(scheme) => match SCHEMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(scheme)) {
            Some((_, locate)) => locate(&text),
            None => Err(Error::usage(format!("files at {scheme}:// URLs are not supported"))),
        },
    }
}
