//! Which files of the input folder are ready.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use notify::event::{AccessKind, AccessMode, EventKind};
use notify::{RecursiveMode, Watcher};
use tokio::sync::Notify;

use super::moved::Changed;
use super::{Folders, RESCAN};
use crate::error::{IoContext, Result};
use crate::runtime::{platform, trace};

/// Files that are claimed together, and share their syncs and their batches.
const GROUP_FILES: usize = 1000;
const GROUP_BYTES: u64 = 32 * 1024 * 1024;

pub struct Inbox {
    folders: Folders,
    stirred: Arc<Notify>,
    _watcher: Option<notify::RecommendedWatcher>,
    /// Names that cannot be taken, which the user has been told of.
    stuck: HashSet<OsString>,
    /// Files whose writer it waits for, which the user has been told of.
    awaited: HashSet<PathBuf>,
}

/// What a look at the folder found.
pub struct Look {
    /// The oldest settled files.
    pub ready: Vec<String>,
    /// The moved files that have changed, and settled again.
    pub changed: Vec<Changed>,
    /// How soon the next file that is still changing could be settled.
    pub next: Option<Duration>,
}

impl Inbox {
    pub fn new(folders: &Folders, follows: bool) -> Self {
        let stirred = Arc::new(Notify::new());
        let wake = stirred.clone();
        let watch = || {
            let mut watcher =
                notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
                    // Looking at the folder is an access too.
                    let written = EventKind::Access(AccessKind::Close(AccessMode::Write));
                    if !event.is_ok_and(|event| event.kind.is_access() && event.kind != written) {
                        wake.notify_one();
                    }
                })?;
            watcher.watch(&folders.input, RecursiveMode::NonRecursive).map(|()| watcher)
        };
        let watcher = follows.then(watch).and_then(|watcher| {
            watcher
                .inspect_err(|error| {
                    trace::info(format_args!("no file events, only rescans: {error}"))
                })
                .ok()
        });
        Self {
            folders: folders.clone(),
            stirred,
            _watcher: watcher,
            stuck: HashSet::new(),
            awaited: HashSet::new(),
        }
    }

    pub fn is_wanted(name: &str, filter: &glob::Pattern) -> bool {
        let is_unfinished = [".tmp", ".part", ".partial", ".crdownload", ".filepart"]
            .iter()
            .any(|ending| name.to_lowercase().ends_with(ending));
        !name.starts_with('.')
            && !name.starts_with("~$")
            && !is_unfinished
            && filter.matches_with(
                name,
                glob::MatchOptions { case_sensitive: false, ..Default::default() },
            )
    }

    /// Leaves a file alone for the rest of the run.
    pub fn leave_alone(&mut self, name: OsString, cause: impl std::fmt::Display) {
        trace::error(format_args!(
            "{} is left in the input folder: {cause}",
            Path::new(&name).display()
        ));
        self.stuck.insert(name);
    }

    pub fn stuck_count(&self) -> u64 {
        self.stuck.len() as u64
    }

    /// The time by the clock that stamps the folder's files, which on a share is not this machine's.
    fn now(folders: &Folders) -> Result<SystemTime> {
        let probe = tempfile::tempfile_in(folders.state()).and_then(|probe| probe.metadata());
        probe
            .and_then(|metadata| platform::last_change(&metadata))
            .cannot(format_args!("write in {}", folders.state().display()))
    }

    pub fn look(&mut self, moved: Vec<Changed>) -> Result<Look> {
        let (mut settled, mut changed, mut waits) = (Vec::new(), Vec::new(), Vec::new());
        let (folders, mut now) = (self.folders.clone(), None);
        let mut has_settled = |metadata: &Metadata| -> Result<bool> {
            let now = *now.insert(now.map_or_else(|| Self::now(&folders), Ok)?);
            let age = platform::last_change(metadata)
                .ok()
                .and_then(|changed| now.duration_since(changed).ok())
                .unwrap_or_default();
            let left = folders.settle_time.saturating_sub(age);
            waits.extend((!left.is_zero()).then_some(left));
            Ok(left.is_zero())
        };
        for it in moved {
            if it.file.path.symlink_metadata().map_or(Ok(false), |found| has_settled(&found))? {
                changed.push(it);
            }
        }
        std::fs::metadata(&self.folders.input)
            .cannot(format_args!("read the input folder {}", self.folders.input.display()))?;
        for entry in super::entries(&self.folders.input)? {
            let name = entry.file_name();
            // Another process may have taken it meanwhile.
            let Ok(metadata) = entry.metadata() else { continue };
            if metadata.is_dir()
                || self.stuck.contains(&name)
                || !Self::is_wanted(&name.to_string_lossy(), &self.folders.filter)
            {
                continue;
            }
            let Some(text) = name.to_str().filter(|_| metadata.is_file()) else {
                self.leave_alone(name, "it is a link or a special file, or its name is not UTF-8");
                continue;
            };
            if has_settled(&metadata)? {
                settled.push((metadata.modified().ok(), text.to_owned(), metadata.len()));
            }
        }
        if !settled.is_empty() || !changed.is_empty() {
            let open = platform::open_for_writing(&[&folders.input, &folders.output]);
            self.awaited.retain(|path| open.contains(path));
            let mut is_closed = |path: &Path| {
                let is_open = open.contains(path);
                if is_open && self.awaited.insert(path.to_owned()) {
                    trace::note(format_args!(
                        "waiting for the writer of {} to close it",
                        path.display()
                    ));
                }
                waits.extend(is_open.then_some(RESCAN));
                !is_open
            };
            settled.retain(|(_, name, _)| is_closed(&folders.input.join(name)));
            changed.retain(|it| is_closed(&it.file.path));
        }
        settled.sort_unstable();
        let mut bytes = 0;
        let group = settled.into_iter().take(GROUP_FILES).take_while(|(.., size)| {
            bytes += size;
            bytes - size < GROUP_BYTES
        });
        let ready = group.map(|(_, name, _)| name).collect();
        Ok(Look { ready, changed, next: waits.into_iter().min() })
    }

    /// Waits until it is worth looking again.
    pub async fn wait(&self, next: Option<Duration>) {
        let _ =
            tokio::time::timeout(next.unwrap_or(RESCAN).min(RESCAN), self.stirred.notified()).await;
        // A file that is being written sends an event for each write.
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
