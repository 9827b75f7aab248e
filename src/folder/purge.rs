//! Deleting processed files in time: only those that were put there from here, and have not changed since.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::Folders;
use crate::checkpoint::{self, Identity};
use crate::error::{IoContext, Result};
use crate::runtime::{platform, trace};
use crate::storage::local;

#[derive(Serialize, Deserialize, PartialEq)]
struct Moved {
    path: PathBuf,
    size: u64,
    modified: SystemTime,
    file_number: u64,
}

impl Moved {
    fn at(path: &Path) -> std::io::Result<Self> {
        let found = path.symlink_metadata()?;
        Ok(Self {
            path: path.to_owned(),
            size: found.len(),
            modified: found.modified()?,
            file_number: platform::file_number(&found),
        })
    }
}

fn identity() -> Identity {
    Identity::new("list of moved files".into(), [""; 0])
}

/// One list for each claim, among those of the same output folder. The list's own age is that of its files.
fn lists(folders: &Folders) -> PathBuf {
    folders.state().join(format!(
        "moved-{}",
        Identity::new(String::new(), [folders.output.as_os_str().as_encoded_bytes()]).settings
    ))
}

pub(super) fn remember(folders: &Folders, claim: &str, paths: &[PathBuf]) -> Result<()> {
    // Someone may have taken a file away already.
    let moved: Vec<_> = paths.iter().filter_map(|path| Moved::at(path).ok()).collect();
    let (text, path) = (checkpoint::to_text(&identity(), &moved)?, lists(folders).join(claim));
    // A second try knows only of the files that the first had not yet let go of.
    if path.exists() {
        return Ok(());
    }
    std::fs::create_dir_all(lists(folders))
        .and_then(|()| local::write_whole(&path, text.as_bytes()))
        .cannot(format_args!("write {}", path.display()))
}

pub fn purge(folders: &Folders) -> Result<()> {
    let Some(delay) = folders.purge_delay else { return Ok(()) };
    for list in super::entries(&lists(folders))? {
        let is_due = list
            .metadata()
            .and_then(|found| found.modified())
            .is_ok_and(|moved| moved.elapsed().is_ok_and(|age| age >= delay));
        // Another process may be purging too.
        let Some(text) = (is_due && !list.file_name().as_encoded_bytes().starts_with(b"."))
            .then(|| std::fs::read(list.path()).ok())
            .flatten()
        else {
            continue;
        };
        let moved: Vec<Moved> = checkpoint::parse(&text, &mut identity())
            .map_err(|error| error.at(list.path().display()))?
            .unwrap_or_default();
        // Those who may write to the input folder could forge a list, so it counts only for the output folder.
        for file in moved.iter().filter(|file| {
            file.path.parent() == Some(&folders.output)
                && Moved::at(&file.path).is_ok_and(|now| now == **file)
        }) {
            match std::fs::remove_file(&file.path) {
                Ok(()) => trace::info(format_args!("purged {}", file.path.display())),
                Err(error) => {
                    trace::error(format_args!("cannot purge {}: {error}", file.path.display()))
                }
            }
        }
        let _ = std::fs::remove_file(list.path());
    }
    Ok(())
}
