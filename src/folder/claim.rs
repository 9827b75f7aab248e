//! Files that one process has taken out of the input folder, with the record that lets any
//! other finish them after a crash. A rename decides who has a file, and a lock who has the claim.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Once;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::moved::{self, Changed, List, Moved, Source, Stamp};
use super::place::{free_name, place};
use super::{Folders, Inbox};
use crate::checkpoint::{Checkpoint, Identity, new_run_id};
use crate::error::{Error, IoContext, Result};
use crate::runtime::task::off_thread;
use crate::runtime::{platform, trace};
use crate::storage::local;

pub enum Fate {
    Done,
    /// With the reason.
    Failed(String),
}

pub struct Claimed {
    /// Its lasting number.
    pub index: usize,
    pub name: String,
    pub path: PathBuf,
    /// How much of it is to be read.
    pub length: u64,
}

/// A reopened file, as its earlier claim had it.
pub struct Earlier {
    pub file: Claimed,
    /// Whether the bytes that were read then are still there.
    pub is_intact: bool,
}

#[derive(Serialize, Deserialize)]
struct Reopened {
    from: Changed,
    is_intact: bool,
}

/// A file as it was before anything was stored of it.
#[derive(Serialize, Deserialize)]
struct Version {
    stamp: Stamp,
    checksum: Option<u32>,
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
    #[serde(default)]
    versions: BTreeMap<usize, Version>,
    /// Set until the file's earlier records are gone. So long, `job` is the earlier claim's.
    #[serde(default)]
    reopened: Option<Reopened>,
}

pub struct Claim<J> {
    checkpoint: Checkpoint,
    owner: String,
    folder: PathBuf,
    record: Record<J>,
}

impl<J: Serialize + DeserializeOwned> Claim<J> {
    /// Saves the record, and then lets `fill` move the files into the folder that it is given.
    fn start(
        folders: &Folders,
        identity: &Identity,
        (names, job, reopened): (Vec<String>, J, Option<Reopened>),
        fill: impl FnOnce(&[String], &Path),
    ) -> Result<Self> {
        let folder = folders.state().join(new_run_id());
        let mut claim = Self {
            checkpoint: Checkpoint::lock(&folder.with_extension("json"), identity.clone())?,
            owner: identity.job.clone(),
            folder,
            record: Record { names, job, moves: None, versions: BTreeMap::new(), reopened },
        };
        claim.checkpoint.save(&claim.record)?;
        let writing = format!("write in {}", folders.state().display());
        let files = claim.folder.join("files");
        fs::create_dir_all(&files).cannot(&writing)?;
        fill(&claim.record.names, &files);
        let reopened_in = claim.record.reopened.as_ref().and_then(|it| it.from.file.path.parent());
        // After a power cut, a file that is back where it came from would be stored twice.
        [&files, &claim.folder, &folders.state(), reopened_in.unwrap_or(&folders.input)]
            .into_iter()
            .try_for_each(platform::sync_folder)
            .cannot(&writing)?;
        Ok(claim)
    }

    pub fn take(
        folders: &Folders,
        inbox: &mut Inbox,
        names: Vec<String>,
        identity: &Identity,
        job: J,
    ) -> Result<Self> {
        Self::start(folders, identity, (names, job, None), |names, files| {
            for name in names {
                match fs::rename(folders.input.join(name), files.join(name)) {
                    Err(error) if error.kind() != ErrorKind::NotFound => {
                        inbox.leave_alone(name.into(), error)
                    }
                    _ => {}
                }
            }
        })
    }

    /// Takes a moved file back if its writer has gone on. After any other change it is left alone.
    pub async fn reopen(
        folders: &Folders,
        identity: &Identity,
        from: Changed,
    ) -> Result<Option<Self>> {
        let Moved { path, stamp, source, .. } = &from.file;
        let Ok(now) = Stamp::of(path) else { return Ok(None) };
        let has_grown = now.file_number == stamp.file_number && now.size > stamp.size;
        // Only its writer can reach an original.
        let is_original = folders.is_original(path);
        let (file, length, before) =
            (path.clone(), stamp.size, source.as_ref().and_then(|it| it.checksum));
        let is_intact = (has_grown || is_original)
            && off_thread(move || Ok(moved::checksum(&file, length) == before)).await?;
        let source = source.as_ref().filter(|source| {
            (is_intact || is_original)
                && Path::new(&source.name).file_name() == Some(source.name.as_ref())
                && moved::is_in(path, &[&folders.output, &folders.errors, &folders.originals()])
        });
        moved::edit(folders, &from.list, |list| {
            // Another process may have been faster.
            if !list.files.contains(&from.file) || !path.exists() {
                return Ok(None);
            }
            let (mut claim, mut cause) = (None, Some("it was edited or replaced".to_owned()));
            if let Some(Source { name, .. }) = source {
                let job =
                    J::deserialize(&list.job).map_err(|error| Error::local(error.to_string()))?;
                let reopened = Some(Reopened { from: from.clone(), is_intact });
                let fill = |_: &[String], files: &Path| {
                    cause = fs::rename(path, files.join(name)).err().map(|error| error.to_string());
                };
                claim = Some(Self::start(
                    folders,
                    identity,
                    (vec![name.clone()], job, reopened),
                    fill,
                )?);
            }
            if let Some(cause) = cause {
                trace::warn(format_args!(
                    "{} has changed since it was read, and is neither stored again nor purged: {cause}",
                    path.display()
                ));
                list.forget(&from.file);
            }
            Ok(claim)
        })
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
                static WARNED: Once = Once::new();
                WARNED.call_once(|| {
                    trace::warn(format_args!(
                        "unfinished files of an ingest into another collection wait in {}",
                        path.with_extension("").display()
                    ))
                });
                continue;
            }
            match checkpoint.read()? {
                Some(record) => {
                    let (owner, folder) = (identity.job.clone(), path.with_extension(""));
                    return Ok(Some(Self { checkpoint, owner, folder, record }));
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

    /// The files that it holds.
    pub fn files(&self) -> Vec<Claimed> {
        let files = self.record.names.iter().enumerate().map(|(index, name)| Claimed {
            index,
            name: name.clone(),
            path: self.folder.join("files").join(name),
            length: self.record.versions.get(&index).map_or(0, |version| version.stamp.size),
        });
        files.filter(|file| file.path.exists()).collect()
    }

    /// Fixes how much of each file is read, by this try and by any later one.
    pub async fn measure(&mut self) -> Result<()> {
        if self.record.versions.is_empty() {
            let measure = |Claimed { index, path, .. }| {
                let stamp = Stamp::of(&path).cannot(format_args!("read {}", path.display()))?;
                Ok((index, Version { stamp, checksum: moved::checksum(&path, stamp.size) }))
            };
            let files = self.files();
            self.record.versions =
                off_thread(move || files.into_iter().map(measure).collect()).await?;
        }
        self.checkpoint.save(&self.record)
    }

    /// The file whose records must be removed before it is stored again, by [`Claim::restart`].
    pub fn earlier(&self) -> Option<Earlier> {
        let Reopened { from, is_intact } = self.record.reopened.as_ref()?;
        let (index, length) = (from.file.source.as_ref()?.index, from.file.stamp.size);
        Some(Earlier {
            file: Claimed { index, length, ..self.files().pop()? },
            is_intact: *is_intact,
        })
    }

    /// Takes a reopened file off its list, where it would look changed again once it is back.
    fn unlist(&mut self, folders: &Folders) -> Result<Option<Source>> {
        // A kill may have come before the file was moved here.
        let Some(Reopened { from, .. }) =
            self.record.reopened.take().filter(|_| !self.files().is_empty())
        else {
            return Ok(None);
        };
        moved::edit(folders, &from.list, |list| {
            list.forget(&from.file);
            Ok(from.file.source)
        })
    }

    /// Makes a reopened file a new arrival.
    pub fn restart(&mut self, folders: &Folders, job: J) -> Result<()> {
        for file in self.unlist(folders)?.iter().flat_map(|source| &source.companions) {
            moved::remove(file, &[&folders.output, &folders.errors]);
        }
        self.record.job = job;
        self.checkpoint.save(&self.record)
    }

    /// Where the rejected records of a file gather.
    pub fn rejects_of(&self, index: usize) -> PathBuf {
        self.folder.join(format!("{index}.rejects"))
    }

    fn reason_of(&self, index: usize) -> PathBuf {
        self.folder.join(format!("{index}.reason"))
    }

    /// Decides where each of [`Claim::files`] goes, now that all are stored or have failed.
    /// `job` is what a claim starts with that reopens one of them.
    pub fn settle(
        &mut self,
        folders: &Folders,
        job: J,
        fate: impl Fn(usize) -> Fate,
    ) -> Result<()> {
        self.unlist(folders)?;
        let mut moves = Vec::new();
        for Claimed { index, name, path, .. } in self.files() {
            // Its writer had only paused, so it goes among the originals.
            if self.record.versions.get(&index).is_some_and(|read| !read.stamp.matches(&path)) {
                continue;
            }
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
                let path = self.reason_of(index);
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
        (self.record.moves, self.record.job) = (Some(moves), job);
        self.checkpoint.save(&self.record)
    }

    /// Makes the moves. The claim keeps its own copies until the others are durable.
    pub fn finish(self, folders: &Folders) -> Result<()> {
        let (mut placed, mut touched) = (HashMap::new(), Vec::new());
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
            let is_never_purged = !is_purged_later || folders.purge_delay.is_none();
            // Someone may have taken it away already.
            if let Ok(stamp) = Stamp::of(&path) {
                placed.insert(
                    self.folder.join(from),
                    Moved { path, stamp, is_never_purged, source: None },
                );
            }
        }
        touched.into_iter().try_for_each(platform::sync_folder).cannot("sync the output folder")?;
        self.remember(folders, placed)?;
        match fs::remove_dir_all(&self.folder) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(error).cannot(format_args!("remove {}", self.folder.display()))
            }
            _ => self.checkpoint.remove(),
        }
    }

    /// Lists the files, and keeps each that a writer could not reach where it has been `placed`.
    fn remember(&self, folders: &Folders, mut placed: HashMap<PathBuf, Moved>) -> Result<()> {
        let claim = self.folder.file_name().unwrap_or_default().to_string_lossy();
        let (mut files, mut originals) = (Vec::new(), Vec::new());
        for Claimed { index, name, path, .. } in self.files() {
            let mut moved = placed.remove(&path);
            if let Some(&Version { stamp, checksum }) = self.record.versions.get(&index) {
                let linked = moved.take_if(|it| it.stamp.file_number == stamp.file_number);
                let file = linked.unwrap_or_else(|| {
                    let kept = folders.originals().join(format!("{claim}-{index}"));
                    originals.push((path, kept.clone()));
                    Moved { path: kept, stamp, is_never_purged: false, source: None }
                });
                let notes = [self.rejects_of(index), self.reason_of(index)];
                let companions =
                    notes.iter().filter_map(|it| placed.remove(it)).chain(moved.clone()).collect();
                let source = Some(Source { index, name, checksum, companions });
                files.push(Moved { stamp, source, ..file });
            }
            files.extend(moved);
        }
        let job = serde_json::to_value(&self.record.job)
            .map_err(|error| Error::local(error.to_string()))?;
        moved::remember(folders, &claim, &List { owner: self.owner.clone(), job, files })?;
        if originals.is_empty() {
            return Ok(());
        }
        let folder = folders.originals();
        fs::create_dir_all(&folder)
            .and_then(|()| local::sync_folder_of(&folder))
            .and_then(|()| originals.iter().try_for_each(|(from, to)| fs::rename(from, to)))
            .and_then(|()| platform::sync_folder(&folder))
            .cannot(format_args!("write in {}", folder.display()))
    }
}
