//! Local files. One that is written appears whole or not at all.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::{NamedTempFile, TempPath};

use super::{Location, Output, Seekable, Storage};
use crate::error::{Error, Result};
use crate::runtime::platform;

struct Local(PathBuf);

pub fn file(path: &Path) -> Location {
    Arc::new(Local(path.to_owned()))
}

pub(super) fn from_url(url: &str) -> Result<Location> {
    let path = url::Url::parse(url).ok().and_then(|url| url.to_file_path().ok());
    path.map(|path| file(&path)).ok_or_else(|| Error::usage("the file: URL names no local file"))
}

impl Storage for Local {
    fn name(&self) -> String {
        self.0.display().to_string()
    }

    fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        Ok(Box::new(File::open(&self.0)?))
    }

    fn open_seekable(&self) -> io::Result<Option<Box<dyn Seekable>>> {
        Ok(if self.0.is_file() { Some(Box::new(File::open(&self.0)?)) } else { None })
    }

    fn create(&self) -> io::Result<Box<dyn Output>> {
        Ok(match self.local_path() {
            Some(path) => Box::new(Replacement::start(path)?),
            None => Box::new(Stream(File::options().append(true).open(&self.0)?)),
        })
    }

    fn local_path(&self) -> Option<&Path> {
        // These name a file that the shell has opened, which a rename would take from under it.
        let is_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
            .iter()
            .any(|start| self.0.starts_with(start));
        let is_special = self.0.metadata().is_ok_and(|found| !found.is_file());
        (!is_descriptor && !is_special).then_some(&self.0)
    }
}

struct Prefix(Local, u64);

/// The first `length` bytes of a file, so that each pass reads the same even if it grows.
pub fn prefix(path: &Path, length: u64) -> Location {
    Arc::new(Prefix(Local(path.to_owned()), length))
}

impl Storage for Prefix {
    fn name(&self) -> String {
        self.0.name()
    }

    fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        Ok(Box::new(self.0.open()?.take(self.1)))
    }

    fn open_seekable(&self) -> io::Result<Option<Box<dyn Seekable>>> {
        Ok(self.0.open_seekable()?.map(|file| Box::new(file.take(self.1)) as _))
    }

    fn create(&self) -> io::Result<Box<dyn Output>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// A pipe, a device, or a file that the shell has opened.
pub(super) struct Stream(pub File);

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Output for Stream {
    fn commit(self: Box<Self>) -> io::Result<()> {
        Ok(())
    }

    fn is_stream(&self) -> bool {
        true
    }
}

/// A file of our own, which is written in place.
impl Output for File {
    fn commit(self: Box<Self>) -> io::Result<()> {
        Ok(())
    }

    fn sync(&mut self) -> io::Result<u64> {
        self.sync_data().and_then(|()| Ok(self.metadata()?.len()))
    }
}

/// Opens a private file to go on after its first `length` bytes.
pub fn resume(path: &Path, length: u64) -> io::Result<File> {
    let file = platform::owner_only(File::options().append(true).create(true)).open(path)?;
    file.set_len(length).and_then(|()| sync_folder_of(path)).map(|()| file)
}

/// `path` with `suffix` added to its name.
pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// An owner-only temporary file that can be renamed to `path`.
pub fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().prefix(".mongopipe-").suffix(".tmp").tempfile_in(folder_of(path))
}

/// Writes a small private file so that it is never seen in part.
pub fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = temporary_beside(path)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Finished { file: file.into_temp_path(), path: path.to_owned(), may_overwrite: true }
        .put_in_place()
}

/// A file of the user's that is written under another name, and takes its place only when it is whole.
pub(super) struct Replacement {
    path: PathBuf,
    may_overwrite: bool,
    /// Made at the first write, so that a kill before that leaves nothing behind.
    file: Option<NamedTempFile>,
}

impl Replacement {
    fn start(path: &Path) -> io::Result<Self> {
        std::fs::create_dir_all(folder_of(path))?;
        // Through a link, so that the link stays.
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let mut replacement = Self { path, may_overwrite: true, file: None };
        // Tried now, so that a wrong path does not wait for the end.
        replacement.take_file().map(|_| replacement)
    }

    /// For a path that is free, and must still be so in the end.
    pub fn of_nothing(path: &Path) -> io::Result<Self> {
        Ok(Self { may_overwrite: false, ..Self::start(path)? })
    }

    /// Makes it durable and closes it, so that thousands can wait for their place.
    pub fn finish(mut self) -> io::Result<Finished> {
        let file = self.take_file()?;
        file.as_file().sync_all()?;
        Ok(Finished {
            file: file.into_temp_path(),
            path: self.path,
            may_overwrite: self.may_overwrite,
        })
    }

    fn take_file(&mut self) -> io::Result<NamedTempFile> {
        if let Some(file) = self.file.take() {
            return Ok(file);
        }
        let mut builder = tempfile::Builder::new();
        platform::with_usual_permissions(&mut builder);
        let file =
            builder.prefix(".mongopipe-").suffix(".tmp").tempfile_in(folder_of(&self.path))?;
        if let Ok(old) = self.path.metadata() {
            file.as_file().set_permissions(old.permissions())?;
        }
        Ok(file)
    }
}

pub(super) struct Finished {
    file: TempPath,
    path: PathBuf,
    may_overwrite: bool,
}

impl Finished {
    pub fn put_in_place(self) -> io::Result<()> {
        match self.may_overwrite {
            true => self.file.persist(&self.path)?,
            false => self.file.persist_noclobber(&self.path)?,
        }
        sync_folder_of(&self.path)
    }
}

impl Write for Replacement {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let file = self.take_file()?;
        self.file.insert(file).as_file().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Output for Replacement {
    fn commit(self: Box<Self>) -> io::Result<()> {
        self.finish()?.put_in_place()
    }

    fn commit_file(mut self: Box<Self>, path: &Path) -> io::Result<()> {
        let file = File::options().append(true).open(path)?;
        file.set_permissions(self.take_file()?.as_file().metadata()?.permissions())?;
        file.sync_all()?;
        std::fs::rename(path, &self.path)?;
        sync_folder_of(&self.path)
    }
}

/// Makes the name of a new or renamed file durable.
pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    platform::sync_folder(folder_of(path))
}
