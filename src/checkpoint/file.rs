//! A checkpoint as a JSON file that is versioned, locked, replaced atomically, and names its job.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Identity;
use crate::error::{Error, IoContext, Result};
use crate::runtime::clock;
use crate::storage::local;

/// Version 1 has no bindings, and fewer of the counts.
const FORMAT_VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
struct Stored<S> {
    version: u32,
    #[serde(flatten)]
    identity: Identity,
    /// What `now` meant in the first run's command line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    now: Option<i64>,
    state: S,
}

pub struct Checkpoint {
    path: PathBuf,
    pub(super) identity: Identity,
    /// What the file holds, so that a quiet run does not write it again.
    text: String,
    /// On a file of its own, since the checkpoint's is replaced at each save.
    _lock: File,
}

/// Locks `path` until the file is dropped. `None` if another process holds it.
fn lock(path: &Path) -> std::io::Result<Option<File>> {
    let file = crate::runtime::platform::owner_only(OpenOptions::new().create(true).append(true))
        .open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

impl Checkpoint {
    /// A file in the user's state folder, named by the job and by `user`, which tells apart
    /// runs that could not share it.
    pub fn default_path(identity: &Identity, user: &str) -> Result<PathBuf> {
        let folder = dirs::state_dir().or_else(dirs::data_local_dir);
        let folder = folder
            .ok_or_else(|| Error::usage("there is no state folder; give -CHECKPOINT FILE"))?
            .join("mongopipe");
        std::fs::create_dir_all(&folder).cannot(format_args!("make {}", folder.display()))?;
        let readable: String = identity
            .job
            .replace(" of ", "-")
            .chars()
            .take(60)
            .map(
                |letter| if letter.is_ascii_alphanumeric() || letter == '.' { letter } else { '-' },
            )
            .collect();
        let unique =
            Identity::new(String::new(), [&identity.job, &identity.settings, user]).settings;
        Ok(folder.join(format!("{readable}-{unique}.json")))
    }

    /// `None` if another process holds it.
    pub fn try_lock(path: &Path, identity: Identity) -> Result<Option<Self>> {
        let lock = lock(&local::with_suffix(path, ".lock"))
            .cannot(format_args!("lock the checkpoint {}", path.display()))?;
        Ok(lock.map(|lock| Self {
            path: path.to_owned(),
            identity,
            text: String::new(),
            _lock: lock,
        }))
    }

    pub fn lock(path: &Path, identity: Identity) -> Result<Self> {
        Self::try_lock(path, identity)?.ok_or_else(|| {
            Error::local(format!("the checkpoint {} is in use by another run", path.display()))
        })
    }

    /// Takes the lock, and gives the state that was saved last.
    pub fn open<S: DeserializeOwned>(path: &Path, identity: Identity) -> Result<(Self, Option<S>)> {
        let mut checkpoint = Self::lock(path, identity)?;
        checkpoint.read().map(|state| (checkpoint, state))
    }

    fn read_with<T: Default>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        let name = format!("the checkpoint {}", path.display());
        match std::fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
            bytes => {
                parse(&bytes.cannot(format_args!("read {name}"))?).map_err(|error| error.at(&name))
            }
        }
    }

    pub fn read<S: DeserializeOwned>(&mut self) -> Result<Option<S>> {
        Self::read_with(&self.path, |bytes| parse(bytes, &mut self.identity))
    }

    pub fn is_for_another_job(&self) -> Result<bool> {
        Self::read_with(&self.path, |bytes| {
            Ok(envelope(bytes)?.is_some_and(|stored| stored.identity.job != self.identity.job))
        })
    }

    /// Reads it for a run that starts afresh, with other settings perhaps.
    pub fn read_to_replace<S: DeserializeOwned>(&mut self) -> Result<Option<S>> {
        if self.is_for_another_job()? {
            return self.read();
        }
        Self::read_with(&self.path, |bytes| Ok(state_in(bytes)))
    }

    /// Makes this the checkpoint that `inherit` gives a new text: its own file, or if there is none
    /// and `searches_folder`, another one there.
    pub(super) fn inherit(
        &mut self,
        searches_folder: bool,
        inherit: impl Fn(&[u8]) -> Option<String>,
    ) -> Result<()> {
        let new_text = |path: &Path| inherit(&std::fs::read(path).ok()?);
        let mut paths = if searches_folder && !self.path.exists() {
            self.siblings()
        } else {
            vec![self.path.clone()]
        };
        paths.retain(|path| new_text(path).is_some());
        let Some(path) =
            super::only_one(paths.iter().map(|it| it.display().to_string()).collect())?
                .and(paths.pop())
        else {
            return Ok(());
        };
        let _old =
            (path != self.path).then(|| Self::lock(&path, self.identity.clone())).transpose()?;
        let Some(text) = new_text(&path) else { return Ok(()) };
        // Renamed last, so that at no moment there are two.
        local::write_whole(&path, text.as_bytes())
            .and_then(|()| std::fs::rename(&path, &self.path))
            .cannot(format_args!("write the checkpoint {}", self.path.display()))
    }

    pub fn save<S: Serialize>(&mut self, state: &S) -> Result<()> {
        let text = to_text(&self.identity, state)? + "\n";
        if text != self.text {
            self.text.clear();
            local::write_whole(&self.path, text.as_bytes())
                .cannot(format_args!("write the checkpoint {}", self.path.display()))?;
            self.text = text;
        }
        Ok(())
    }

    fn siblings(&self) -> Vec<PathBuf> {
        let entries = self.path.parent().and_then(|folder| std::fs::read_dir(folder).ok());
        let paths = entries.into_iter().flatten().flatten().map(|entry| entry.path());
        paths
            .filter(|path| *path != self.path && path.extension() == self.path.extension())
            .collect()
    }

    /// Another checkpoint in this one's folder that is for the same job, and that no run holds.
    pub fn idle_sibling(&self) -> Option<PathBuf> {
        self.siblings().into_iter().find(|path| {
            let stored = std::fs::read(path).ok().and_then(|bytes| envelope(&bytes).ok()?);
            stored.is_some_and(|stored| self.identity.has_same_subject(&stored.identity))
                && matches!(lock(&local::with_suffix(path, ".lock")), Ok(Some(_)))
        })
    }

    pub fn remove(self) -> Result<()> {
        let remove = |path: PathBuf| {
            std::fs::remove_file(path).or_else(|error| {
                if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) }
            })
        };
        remove(self.path.clone())
            .and_then(|()| remove(local::with_suffix(&self.path, ".lock")))
            .cannot("remove the checkpoint")
    }
}

/// Makes `now` mean what it did to the run that saved the checkpoint, or else the present.
pub fn pin_clock(path: &Path) {
    // A file that cannot be read is reported when the checkpoint is opened.
    let saved = std::fs::read(path).ok().and_then(|bytes| envelope(&bytes).ok()??.now);
    clock::pin(saved.unwrap_or_else(clock::now));
}

pub fn to_text<S: Serialize>(identity: &Identity, state: &S) -> Result<String> {
    serde_json::to_string(&Stored {
        version: FORMAT_VERSION,
        identity: identity.clone(),
        now: clock::pinned(),
        state,
    })
    .map_err(|error| Error::local(error.to_string()))
}

fn foreign(_: serde_json::Error) -> Error {
    Error::usage("it is some other file, or damaged, so it was left alone")
}

fn envelope(bytes: &[u8]) -> Result<Option<Stored<serde_json::Value>>> {
    // As `mktemp` leaves it. A save is atomic, so it never leaves one empty.
    if bytes.is_empty() {
        return Ok(None);
    }
    let stored: Stored<_> = serde_json::from_slice(bytes).map_err(foreign)?;
    if !(1..=FORMAT_VERSION).contains(&stored.version) {
        return Err(Error::usage(format!(
            "it has version {}, and this mongopipe reads up to version {FORMAT_VERSION}",
            stored.version
        )));
    }
    Ok(Some(stored))
}

pub fn parse<S: DeserializeOwned>(bytes: &[u8], identity: &mut Identity) -> Result<Option<S>> {
    let Some(stored) = envelope(bytes)? else { return Ok(None) };
    identity.adopt(stored.identity)?;
    serde_json::from_value(stored.state).map(Some).map_err(foreign)
}

/// The state in a checkpoint, whatever job that is for.
pub(super) fn state_in<S: DeserializeOwned>(bytes: &[u8]) -> Option<S> {
    serde_json::from_value(envelope(bytes).ok()??.state).ok()
}

/// The checkpoint as that of the job `identity`, if it is another's and has the same bindings.
pub(super) fn reassigned(bytes: &[u8], identity: &Identity) -> Option<String> {
    let stored = envelope(bytes).ok()??;
    serde_json::to_string(&Stored { identity: identity.succeed(stored.identity)?, ..stored }).ok()
}

/// The checkpoint with the members of `patch` in its state.
pub(super) fn patched(bytes: &[u8], patch: &str) -> Result<Vec<u8>> {
    let mut stored: Stored<serde_json::Map<_, _>> =
        serde_json::from_slice(bytes).map_err(foreign)?;
    stored.state.append(&mut serde_json::from_str(patch).map_err(foreign)?);
    serde_json::to_vec(&stored).map_err(foreign)
}
