//! A trace file. A thread of its own writes it, so that a slow disk does not stall the network.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

use crate::error::{Error, IoContext, Result};

use crate::runtime::platform;

/// When this many lines are waiting, the program waits too. No line is dropped.
const QUEUED_LINES: usize = 1024;
/// Follows the last line. It cannot be a line, since it has no line break.
const END: &[u8] = b"\0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opening {
    /// Replaces an earlier trace, and refuses any other file.
    Replace,
    /// Appends to an earlier trace, and refuses any other file.
    AppendToTrace,
    Append,
}

pub struct TraceFile {
    pub path: PathBuf,
    queue: NonBlocking,
    ended: mpsc::Receiver<()>,
    _worker: WorkerGuard,
}

impl TraceFile {
    pub fn open(path: &Path, opening: Opening) -> Result<Self> {
        // Opening such a file anew would truncate a job's log, or write over its other lines.
        let file = match platform::standard_stream_at(path) {
            Some(stream) => stream,
            None => open_own_file(path, opening)?,
        };
        let (report_end, ended) = mpsc::channel();
        let (queue, worker) = NonBlockingBuilder::default()
            .lossy(false)
            .buffered_lines_limit(QUEUED_LINES)
            .finish(Output { file, report_end });
        Ok(Self { path: path.to_owned(), queue, ended, _worker: worker })
    }

    /// Append mode and one write for each line keep the lines of several processes whole.
    pub fn write(&mut self, line: &str) {
        // A full disk under the trace must not fail the work that it describes.
        let _ = self.queue.write_all(line.as_bytes());
    }

    /// Waits for the queue to empty. The library's guard alone would give up after a second.
    pub fn close(mut self) {
        if self.queue.write_all(END).is_ok() {
            let _ = self.ended.recv();
        }
    }
}

struct Output {
    file: File,
    report_end: mpsc::Sender<()>,
}

impl Write for Output {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if line == END {
            return self.report_end.send(()).map(|()| line.len()).map_err(io::Error::other);
        }
        self.file.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Refuses a file that the user more likely meant as an operand than as the trace.
fn open_own_file(path: &Path, opening: Opening) -> Result<File> {
    let action = format!("write the trace {}", path.display());
    let mut options = OpenOptions::new();
    options.read(true).append(true).create(true);
    let file = platform::owner_only(&mut options).open(path).cannot(&action)?;
    if !file.metadata().cannot(&action)?.is_file() {
        return Ok(file);
    }
    let mut head = Vec::new();
    (&file).take(32).read_to_end(&mut head).cannot(&action)?;
    if !head.is_empty() && !starts_like_a_trace(&head) && opening != Opening::Append {
        return Err(Error::usage(format!(
            "{} is not a trace file, so it was left alone. The word after -T names the trace",
            path.display()
        )));
    }
    if opening == Opening::Replace {
        file.set_len(0).cannot(&action)?;
    }
    Ok(file)
}

fn starts_like_a_trace(head: &[u8]) -> bool {
    let head = String::from_utf8_lossy(head);
    let ids = head.strip_prefix('<').and_then(|rest| rest.split_once(">: "));
    ids.and_then(|(ids, _)| ids.split_once('-'))
        .is_some_and(|(pid, tid)| pid.parse::<u64>().is_ok() && tid.parse::<u64>().is_ok())
}
