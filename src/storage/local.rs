//! Local files that must be private, or appear whole.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::runtime::platform;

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

/// Puts `file` in the place of `path`, so that a power cut leaves one or the other whole.
pub fn replace(path: &Path, file: NamedTempFile) -> io::Result<()> {
    file.as_file().sync_all()?;
    file.persist(path)?;
    sync_folder_of(path)
}

/// Writes a small private file so that it is never seen in part.
pub fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = temporary_beside(path)?;
    io::Write::write_all(&mut file, bytes)?;
    replace(path, file)
}

/// A file of the user's that is written under another name, and takes its place only when it is whole.
pub struct Replacement {
    path: PathBuf,
    file: NamedTempFile,
}

impl Replacement {
    pub fn start(path: &Path) -> io::Result<Self> {
        std::fs::create_dir_all(folder_of(path))?;
        // Through a link, so that the link stays.
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let mut builder = tempfile::Builder::new();
        platform::with_usual_permissions(&mut builder);
        let file = builder.prefix(".mongopipe-").suffix(".tmp").tempfile_in(folder_of(&path))?;
        if let Ok(old) = path.metadata() {
            file.as_file().set_permissions(old.permissions())?;
        }
        Ok(Self { path, file })
    }

    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    /// Puts this file in place, or the one at `instead`.
    pub fn finish(self, instead: Option<&Path>) -> io::Result<()> {
        let Some(other) = instead else { return replace(&self.path, self.file) };
        let file = File::options().append(true).open(other)?;
        file.set_permissions(self.file().metadata()?.permissions())?;
        file.sync_all()?;
        std::fs::rename(other, &self.path)?;
        sync_folder_of(&self.path)
    }
}

/// Makes the name of a new or renamed file durable.
pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    platform::sync_folder(folder_of(path))
}
