//! The lists of moved files, one for each claim. They tell which files have changed since they
//! were read, and which may be purged: only those that were put there from here, and have not changed.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::{Folders, Inbox, RESCAN};
use crate::checkpoint::{self, Identity};
use crate::error::{IoContext, Result};
use crate::runtime::{platform, trace};
use crate::storage::local;

/// Each rescan checks the lists of this age, and all are checked this often.
const RECENT: Duration = Duration::from_secs(600);
/// How long the original of a copied file waits for its writer.
const ORIGINALS_STAY: Duration = Duration::from_secs(3600);
/// How long a file is checked when nothing is purged.
const CHECKED_FOR: Duration = Duration::from_secs(10 * 24 * 3600);

/// Differs after a file has been written to or replaced.
#[derive(Clone, Copy, Serialize, Deserialize, PartialEq)]
pub(super) struct Stamp {
    pub size: u64,
    modified: SystemTime,
    pub file_number: u64,
}

impl Stamp {
    pub fn of(path: &Path) -> io::Result<Self> {
        let found = path.symlink_metadata()?;
        let file_number = platform::file_number(&found);
        Ok(Self { size: found.len(), modified: found.modified()?, file_number })
    }

    pub fn matches(self, path: &Path) -> bool {
        Self::of(path).is_ok_and(|now| now == self)
    }
}

/// Of a file's first `length` bytes. `None` if it cannot be read.
pub(super) fn checksum(path: &Path, length: u64) -> Option<u32> {
    let mut sum = flate2::CrcWriter::new(io::sink());
    let bytes = File::open(path).ok()?.take(length);
    io::copy(&mut io::BufReader::with_capacity(64 * 1024, bytes), &mut sum).ok()?;
    Some(sum.crc().sum())
}

#[derive(Clone, Serialize, Deserialize, PartialEq)]
pub(super) struct Moved {
    pub path: PathBuf,
    #[serde(flatten)]
    pub stamp: Stamp,
    #[serde(default)]
    pub is_never_purged: bool,
    /// Only the file that was read has one, since a copy has no writer.
    #[serde(default)]
    pub source: Option<Source>,
}

/// What it takes to store a file again.
#[derive(Clone, Serialize, Deserialize, PartialEq)]
pub(super) struct Source {
    /// Its number in its claim.
    pub index: usize,
    pub name: String,
    pub checksum: Option<u32>,
    /// Its rejects, its reason and its copy, which are out of date once it changes.
    pub companions: Vec<Moved>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct List {
    /// The job of the claim's [`Identity`].
    pub owner: String,
    pub job: serde_json::Value,
    pub files: Vec<Moved>,
}

impl List {
    /// Takes a file off the list, with its copy.
    pub fn forget(&mut self, file: &Moved) {
        let companions = file.source.as_ref().map_or(&[][..], |source| &source.companions);
        self.files.retain(|other| other != file && !companions.contains(other));
    }
}

/// A listed file that is no longer as it was.
#[derive(Clone, Serialize, Deserialize)]
pub struct Changed {
    pub(super) list: String,
    pub(super) file: Moved,
}

fn identity() -> Identity {
    Identity::new("list of moved files".into(), [""; 0])
}

/// The lists of one output folder. A list's own age is that of its files.
fn lists(folders: &Folders) -> PathBuf {
    folders.state().join(format!(
        "moved-{}",
        Identity::new(String::new(), [folders.output.as_os_str().as_encoded_bytes()]).settings
    ))
}

fn write(path: &Path, list: &List) -> Result<()> {
    local::write_whole(path, checkpoint::to_text(&identity(), list)?.as_bytes())
        .cannot(format_args!("write {}", path.display()))
}

pub(super) fn remember(folders: &Folders, claim: &str, list: &List) -> Result<()> {
    let path = lists(folders).join(claim);
    // A second try knows only of the files that the first had not yet let go of.
    if list.files.is_empty() || path.exists() {
        return Ok(());
    }
    fs::create_dir_all(lists(folders)).cannot(format_args!("write {}", path.display()))?;
    write(&path, list)
}

/// Lets `change` take files off a list, while no other process can. A list that is gone is empty.
pub(super) fn edit<T>(
    folders: &Folders,
    name: &str,
    change: impl FnOnce(&mut List) -> Result<T>,
) -> Result<T> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Stored {
        Current(List),
        /// As release 0.1 wrote it.
        Files(Vec<Moved>),
    }
    let path = lists(folders).join(name);
    let updating = format!("update {}", path.display());
    let lock = File::options().create(true).append(true).open(folders.state().join("lists.lock"));
    let _lock = lock.and_then(|file| file.lock().map(|()| file)).cannot(&updating)?;
    let text = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        text => text.cannot(&updating)?,
    };
    let stored = checkpoint::parse(&text, &mut identity());
    let mut list = match stored.map_err(|error| error.at(path.display()))? {
        Some(Stored::Current(list)) => list,
        Some(Stored::Files(files)) => List { files, ..List::default() },
        None => List::default(),
    };
    let count = list.files.len();
    let outcome = change(&mut list)?;
    if list.files.is_empty() && count > 0 {
        fs::remove_file(&path).cannot(&updating)?;
    } else if list.files.len() < count {
        let made = Stamp::of(&path).cannot(&updating)?.modified;
        write(&path, &list)?;
        let file = File::options().append(true).open(&path);
        file.and_then(|file| file.set_modified(made)).cannot(&updating)?;
    }
    Ok(outcome)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Review {
    /// Whichever lists it is time for, which may be none.
    Due,
    All,
}

/// Keeps an eye on the moved files.
pub struct Outbox {
    folders: Folders,
    owner: String,
    next_review: Instant,
    next_full_review: Instant,
    /// When the oldest list with a changed file was made.
    oldest_changed: Option<SystemTime>,
}

impl Outbox {
    pub fn new(folders: &Folders, identity: &Identity) -> Self {
        Self {
            folders: folders.clone(),
            owner: identity.job.clone(),
            next_review: Instant::now(),
            next_full_review: Instant::now(),
            oldest_changed: None,
        }
    }

    /// Purges what is due, and returns the files that have changed.
    pub fn review(&mut self, review: Review) -> Result<Vec<Changed>> {
        let (folders, started) = (&self.folders, Instant::now());
        let is_full = review == Review::All || started >= self.next_full_review;
        if !is_full && started < self.next_review {
            return Ok(Vec::new());
        }
        let recent = SystemTime::now() - RECENT;
        let since = self.oldest_changed.take().map_or(recent, |oldest| oldest.min(recent));
        let mut found: Vec<_> = super::entries(&lists(folders))?
            .iter()
            .filter_map(|list| {
                Some((list.metadata().ok()?.modified().ok()?, list.file_name().into_string().ok()?))
            })
            .filter(|(made, name)| !name.starts_with('.') && (is_full || *made >= since))
            .collect();
        found.sort_unstable();
        let (mut changed, mut newer) = (Vec::new(), HashSet::new());
        for (made, name) in found.into_iter().rev() {
            let is_claimed = folders.state().join(&name).with_extension("json").exists();
            let age = made.elapsed().unwrap_or_default();
            edit(folders, &name, |List { owner, files, .. }| {
                let is_ours = |source: &Source| {
                    *owner == self.owner && Inbox::is_wanted(&source.name, &folders.filter)
                };
                files.retain(|file| {
                    let is_newest = newer.insert(file.path.clone());
                    match Stamp::of(&file.path) {
                        _ if is_claimed => true,
                        Ok(now) if now == file.stamp => stays(folders, file, age),
                        // Someone took it away, and a later arrival got its name.
                        _ if !is_newest => false,
                        Err(_) => stays(folders, file, age),
                        Ok(_) => {
                            if file.source.as_ref().is_none_or(is_ours) {
                                changed.push(Changed { list: name.clone(), file: file.clone() });
                                self.oldest_changed = Some(made);
                            }
                            true
                        }
                    }
                });
                Ok(())
            })?;
        }
        if is_full {
            self.next_full_review = started + folders.purge_delay.unwrap_or(RECENT).min(RECENT);
        }
        // However many files are recent, checking them takes at most a tenth of the time.
        let pause = if is_full { RESCAN } else { RESCAN.max(10 * started.elapsed()) };
        self.next_review = started + pause;
        Ok(changed)
    }
}

/// Whether a file stays on its list. One whose time is up is purged, if it is to be.
fn stays(folders: &Folders, file: &Moved, age: Duration) -> bool {
    let is_original = folders.is_original(&file.path);
    let limit = match folders.purge_delay {
        delay if is_original => delay.unwrap_or(Duration::MAX).min(ORIGINALS_STAY),
        Some(delay) => delay,
        None if file.is_never_purged => CHECKED_FOR,
        None => Duration::MAX,
    };
    if age >= limit && (is_original || !file.is_never_purged) {
        remove(file, &[&folders.output, &folders.originals()]);
    }
    age < limit
}

/// Those who may write to the input folder could forge a list, so it counts only in known folders.
pub(super) fn is_in(path: &Path, folders: &[&PathBuf]) -> bool {
    let parent = path.parent().and_then(|parent| parent.canonicalize().ok());
    parent.is_some() && folders.iter().any(|folder| folder.canonicalize().ok() == parent)
}

/// Deletes a file, unless it has changed.
pub(super) fn remove(Moved { path, stamp, .. }: &Moved, folders: &[&PathBuf]) {
    if is_in(path, folders) && stamp.matches(path) {
        match fs::remove_file(path) {
            Ok(()) => trace::info(format_args!("purged {}", path.display())),
            Err(error) => trace::error(format_args!("cannot purge {}: {error}", path.display())),
        }
    }
}
