//! Files that one process has taken out of the input folder, with the record that lets any
//! other finish them after a crash. A rename decides who has a file, and a lock who has the claim.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::place::{free_name, place};
use super::{Folders, Inbox, purge};
use crate::checkpoint::{Checkpoint, Identity, new_run_id};
use crate::error::{IoContext, Result};
use crate::runtime::platform;
use crate::storage::local;

pub enum Fate {
    Done,
    /// With the reason.
    Failed(String),
}

#[derive(Serialize, Deserialize)]
struct Move {
    /// Inside the claim's folder.
    from: PathBuf,
    to: PathBuf,
    is_purged_later: bool,
}

#[derive(Serialize, Deserialize)]
struct Record<J> {
    /// In the order of their arrival. One that another process took first is not in the folder.
    names: Vec<String>,
    /// Whatever makes a second try write what the first did.
    job: J,
    /// Set once everything is stored. Only these are left to do.
    moves: Option<Vec<Move>>,
}

pub struct Claim<J> {
    checkpoint: Checkpoint,
    folder: PathBuf,
    record: Record<J>,
}

impl<J: Serialize + DeserializeOwned> Claim<J> {
    pub fn take(
        folders: &Folders,
        inbox: &mut Inbox,
        names: Vec<String>,
        identity: &Identity,
        job: J,
    ) -> Result<Self> {
        let folder = folders.state().join(new_run_id());
        let mut claim = Self {
            checkpoint: Checkpoint::lock(&folder.with_extension("json"), identity.clone())?,
            folder,
            record: Record { names, job, moves: None },
        };
        claim.checkpoint.save(&claim.record)?;
        let writing = format!("write in {}", folders.state().display());
        fs::create_dir_all(claim.folder.join("files")).cannot(&writing)?;
        for name in &claim.record.names {
            match fs::rename(folders.input.join(name), claim.folder.join("files").join(name)) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    inbox.pass_over(name.into(), error)
                }
                _ => {}
            }
        }
        // After a power cut, a file that is back in the input folder would be stored twice.
        [claim.folder.join("files"), claim.folder.clone(), folders.state(), folders.input.clone()]
            .iter()
            .try_for_each(|folder| platform::sync_folder(folder))
            .cannot(&writing)?;
        Ok(claim)
    }

    /// The oldest claim of this job that no living process holds.
    pub fn abandoned(folders: &Folders, identity: &Identity) -> Result<Option<Self>> {
        let mut paths: Vec<_> = super::entries(&folders.state())?
            .iter()
            .map(fs::DirEntry::path)
            .filter(|path| path.extension().is_some_and(|ending| ending == "json"))
            .collect();
        paths.sort();
        for path in paths {
            let Some(mut checkpoint) = Checkpoint::try_lock(&path, identity.clone())? else {
                continue;
            };
            if checkpoint.is_for_another_job()? {
                continue;
            }
            match checkpoint.read()? {
                Some(record) => {
                    return Ok(Some(Self { checkpoint, folder: path.with_extension(""), record }));
                }
                // Its holder finished it just now.
                None => checkpoint.remove()?,
            }
        }
        Ok(None)
    }

    pub fn job(&self) -> &J {
        &self.record.job
    }

    pub fn is_stored(&self) -> bool {
        self.record.moves.is_some()
    }

    /// The files that it holds, each with its lasting number, its name and its place.
    pub fn files(&self) -> Vec<(usize, String, PathBuf)> {
        let files = self
            .record
            .names
            .iter()
            .enumerate()
            .map(|(index, name)| (index, name.clone(), self.folder.join("files").join(name)));
        files.filter(|(.., path)| path.exists()).collect()
    }

    /// Differs after any of the files has been written to.
    pub fn stamps(&self) -> Vec<Option<(u64, SystemTime)>> {
        self.files()
            .iter()
            .map(|(.., path)| {
                path.metadata().and_then(|found| Ok((found.len(), found.modified()?))).ok()
            })
            .collect()
    }

    /// Where the rejected records of a file gather.
    pub fn rejects_of(&self, index: usize) -> PathBuf {
        self.folder.join(format!("{index}.rejects"))
    }

    /// Decides where each of [`Claim::files`] goes, now that all are stored or have failed.
    pub fn settle(&mut self, folders: &Folders, fate: impl Fn(usize) -> Fate) -> Result<()> {
        let mut moves = Vec::new();
        for (index, name, _) in self.files() {
            let fate = fate(index);
            let is_done = matches!(fate, Fate::Done);
            let to = free_name(if is_done { &folders.output } else { &folders.errors }, &name);
            let mut beside = |from: String, ending: &str| {
                let name =
                    format!("{}{ending}", to.file_name().unwrap_or_default().to_string_lossy());
                moves.push(Move {
                    from: from.into(),
                    to: free_name(&folders.errors, &name),
                    is_purged_later: false,
                });
            };
            if let Fate::Failed(reason) = fate {
                let path = self.folder.join(format!("{index}.reason"));
                fs::write(&path, reason + "\n")
                    .and_then(|()| fs::File::options().append(true).open(&path)?.sync_all())
                    .and_then(|()| local::sync_folder_of(&path))
                    .cannot(format_args!("write {}", path.display()))?;
                beside(format!("{index}.reason"), ".reason.txt");
            }
            if self.rejects_of(index).exists() {
                beside(format!("{index}.rejects"), ".rejects.jsonl");
            }
            moves.push(Move {
                from: ["files", &name].iter().collect(),
                to,
                is_purged_later: is_done,
            });
        }
        moves
            .iter_mut()
            .try_for_each(|step| std::path::absolute(&step.to).map(|to| step.to = to))
            .cannot("find the error folder")?;
        self.record.moves = Some(moves);
        self.checkpoint.save(&self.record)
    }

    /// Makes the moves. The claim keeps its own copies until the others are durable.
    pub fn finish(self, folders: &Folders) -> Result<()> {
        let (mut placed, mut touched) = (Vec::new(), Vec::new());
        for Move { from, to, is_purged_later } in
            self.record.moves.iter().flatten().filter(|step| self.folder.join(&step.from).exists())
        {
            let folder = to.parent().unwrap_or(to);
            if !touched.contains(&folder) {
                fs::create_dir_all(folder)
                    .and_then(|()| local::sync_folder_of(folder))
                    .cannot(format_args!("make {}", folder.display()))?;
                touched.push(folder);
            }
            let path = place(&self.folder.join(from), to)
                .cannot(format_args!("write {}", to.display()))?;
            placed.extend(is_purged_later.then_some(path));
        }
        touched.into_iter().try_for_each(platform::sync_folder).cannot("sync the output folder")?;
        if folders.purge_delay.is_some() && !placed.is_empty() {
            purge::remember(
                folders,
                &self.folder.file_name().unwrap_or_default().to_string_lossy(),
                &placed,
            )?;
        }
        match fs::remove_dir_all(&self.folder) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(error).cannot(format_args!("remove {}", self.folder.display()))
            }
            _ => self.checkpoint.remove(),
        }
    }
}
