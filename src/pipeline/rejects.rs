//! The rejects file: a JSON line for each record that was set aside. It only ever gains whole lines.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{Error, IoContext, Kind, Result, plural};
use crate::format::documents::Origin;
use crate::format::json::SyntaxError;
use crate::format::record::Body;
use crate::format::rejects::{self, Line};
use crate::runtime::{platform, trace};
use crate::storage::local;

const SHOWN: u64 = 5;

pub struct Reject {
    pub file: Arc<str>,
    pub origin: Origin,
    pub cause: Error,
    pub body: Body,
}

impl Reject {
    /// The cause, with the record's place before it.
    pub fn error(&self) -> Error {
        let Self { file, origin, cause, .. } = self;
        cause.clone().at(match origin.line {
            0 => format!("{file}, record {}", origin.number + 1),
            line if cause.cause::<SyntaxError>().is_some_and(|it| it.line == line) => {
                file.to_string()
            }
            line => format!("{file}: line {line}"),
        })
    }
}

pub struct Rejects {
    path: PathBuf,
    /// Tells this run's lines from others in the same file.
    run: String,
    /// Opened at the first reject.
    file: Option<File>,
    /// The records below this number that an earlier try rejected are in the file already.
    written_before: u64,
    count: u64,
}

impl Rejects {
    /// Refuses a path that holds something else.
    pub fn new(path: &Path, run: &str) -> Result<Self> {
        let mut head = Vec::new();
        if path.is_file() {
            let file = File::open(path).and_then(|file| file.take(64).read_to_end(&mut head));
            file.cannot(format_args!("read {}", path.display()))?;
        }
        if !head.iter().zip(rejects::OPENING.bytes()).all(|(found, byte)| *found == byte) {
            return Err(Error::usage(format!(
                "{} is not a rejects file, so it was left alone; name another with -REJECTS",
                path.display()
            )));
        }
        Ok(Self { path: path.into(), run: run.into(), file: None, written_before: 0, count: 0 })
    }

    /// Finds how far an earlier try of the same run has come.
    pub fn resume(mut self) -> Result<Self> {
        let reading = format!("read {}", self.path.display());
        if self.path.is_file() {
            for line in BufReader::new(File::open(&self.path).cannot(&reading)?).split(b'\n') {
                let number = rejects::number_in_run(&line.cannot(&reading)?, &self.run);
                self.written_before = number.unwrap_or(self.written_before);
            }
        }
        Ok(self)
    }

    fn failed<T>(&self, outcome: io::Result<T>) -> Result<T> {
        let outcome = outcome.cannot(format_args!("write the rejects to {}", self.path.display()));
        outcome.map_err(|error| error.with_kind(Kind::Local))
    }

    /// Tells the user of those that are among the run's first, after so many `earlier` ones.
    pub fn show(rejects: &[Reject], earlier: u64) {
        for reject in rejects.iter().take(SHOWN.saturating_sub(earlier) as usize) {
            trace::error(format_args!("rejected: {:.600}", reject.error().message));
        }
    }

    pub fn add(&mut self, rejects: &[Reject]) -> Result<()> {
        Self::show(rejects, self.count);
        self.count += rejects.len() as u64;
        let appended = self.append(rejects);
        self.failed(appended)
    }

    fn append(&mut self, rejects: &[Reject]) -> io::Result<()> {
        let mut file: &File = match &mut self.file {
            Some(file) => file,
            none => none.insert(open(&self.path)?),
        };
        let write = |file: &File| {
            let mut out = BufWriter::with_capacity(64 * 1024, file);
            for Reject { file, origin, cause, body } in rejects {
                if origin.number >= self.written_before {
                    Line { run: &self.run, file, origin: *origin, reason: &cause.message, body }
                        .write(&mut out)?;
                }
            }
            out.flush()
        };
        if !file.metadata()?.is_file() {
            return write(file);
        }
        // Several runs may share the file, and half a line is then no other run's work in progress.
        file.lock()?;
        let written = end_with_whole_line(&mut file).and_then(|()| write(file));
        let written = written.inspect_err(|_| drop(end_with_whole_line(&mut file)));
        written.and(file.unlock())
    }

    /// Makes what has been added durable. A checkpoint may pass a reject only after this.
    pub fn sync(&mut self) -> Result<()> {
        let file = self.file.as_ref().filter(|_| self.path.is_file());
        self.failed(file.map_or(Ok(()), File::sync_data))
    }

    /// How a run ends that has set `count` records aside in all.
    pub fn verdict(&self, count: u64, noun: &str) -> Result<()> {
        let kept = format!("{} rejected and kept in {}", plural(count, noun), self.path.display());
        if count == 0 { Ok(()) } else { Err(Error::new(Kind::Rejects, kept)) }
    }
}

fn open(path: &Path) -> io::Result<File> {
    let file =
        platform::owner_only(File::options().read(true).append(true).create(true)).open(path)?;
    if path.is_file() { local::sync_folder_of(path).map(|()| file) } else { Ok(file) }
}

/// Removes the half line that a kill or a full disk has left. No checkpoint has passed its record.
fn end_with_whole_line(file: &mut &File) -> io::Result<()> {
    let (mut start, mut block) = (file.metadata()?.len(), [0; 4096]);
    let length = start;
    while start > 0 {
        let block = &mut block[..start.min(4096) as usize];
        start = file.seek(SeekFrom::Start(start - block.len() as u64))?;
        file.read_exact(block)?;
        if let Some(last) = memchr::memrchr(b'\n', block) {
            start += last as u64 + 1;
            break;
        }
    }
    if start == length {
        return Ok(());
    }
    // An editor may have saved the last line without its line break.
    file.seek(SeekFrom::Start(start))?;
    match serde_json::from_reader::<_, serde::de::IgnoredAny>(BufReader::new(*file)) {
        Err(error) if error.is_eof() => file.set_len(start),
        _ => file.write_all(b"\n"),
    }
}
