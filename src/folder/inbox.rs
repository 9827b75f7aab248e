//! Which files of the input folder are ready.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use notify::{RecursiveMode, Watcher};
use tokio::sync::Notify;

use super::Folders;
use crate::error::{IoContext, Result};
use crate::runtime::{platform, trace};

/// Network shares send no events.
const RESCAN: Duration = Duration::from_secs(2);
/// Files that are claimed together, and share their syncs and their batches.
const GROUP_FILES: usize = 1000;
const GROUP_BYTES: u64 = 32 * 1024 * 1024;

pub struct Inbox {
    folders: Folders,
    stirred: Arc<Notify>,
    _watcher: Option<notify::RecommendedWatcher>,
    /// Names that cannot be taken, which the user has been told of.
    stuck: HashSet<OsString>,
}

/// What a look at the folder found.
pub struct Look {
    /// The oldest settled files.
    pub ready: Vec<String>,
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
                    if !event.is_ok_and(|event| event.kind.is_access()) {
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
        Self { folders: folders.clone(), stirred, _watcher: watcher, stuck: HashSet::new() }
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
    pub fn pass_over(&mut self, name: OsString, cause: impl std::fmt::Display) {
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
    fn now(&self) -> Result<SystemTime> {
        let probe = tempfile::tempfile_in(self.folders.state()).and_then(|probe| probe.metadata());
        probe
            .and_then(|metadata| platform::last_change(&metadata))
            .cannot(format_args!("write in {}", self.folders.state().display()))
    }

    pub fn look(&mut self) -> Result<Look> {
        let (mut settled, mut next, mut now) = (Vec::new(), None::<Duration>, None);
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
                self.pass_over(name, "it is a link or a special file, or its name is not UTF-8");
                continue;
            };
            let now = *now.get_or_insert(now.map_or_else(|| self.now(), Ok)?);
            let age = platform::last_change(&metadata)
                .ok()
                .and_then(|changed| now.duration_since(changed).ok())
                .unwrap_or_default();
            match self.folders.settle_time.saturating_sub(age) {
                Duration::ZERO => {
                    settled.push((metadata.modified().ok(), text.to_owned(), metadata.len()))
                }
                left => next = Some(next.map_or(left, |next| next.min(left))),
            }
        }
        settled.sort_unstable();
        let mut bytes = 0;
        let group = settled.into_iter().take(GROUP_FILES).take_while(|(.., size)| {
            bytes += size;
            bytes - size < GROUP_BYTES
        });
        Ok(Look { ready: group.map(|(_, name, _)| name).collect(), next })
    }

    /// Waits until it is worth looking again.
    pub async fn wait(&self, next: Option<Duration>) {
        let _ =
            tokio::time::timeout(next.unwrap_or(RESCAN).min(RESCAN), self.stirred.notified()).await;
        // A file that is being written sends an event for each write.
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
