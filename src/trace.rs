//! Everything that is not data: messages on standard error, and the trace file.

use std::fmt::{Arguments, Display};
use std::fs::{File, OpenOptions};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::error::{Error, IoContext, Kind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Error,
    Info,
    Verbose,
}

struct TraceFile {
    path: PathBuf,
    file: File,
    level: Level,
    opened: Instant,
}

/// More than one only where the rules of a run name different files.
static FILES: Mutex<Vec<TraceFile>> = Mutex::new(Vec::new());
static QUIET: AtomicBool = AtomicBool::new(false);

fn files() -> MutexGuard<'static, Vec<TraceFile>> {
    FILES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts tracing to `path`, unless that is some other file of the user's.
pub fn open(path: &Path, level: Level, append: bool) -> Result<()> {
    let mut files = files();
    if let Some(open) = files.iter_mut().find(|open| open.path == path) {
        open.level = open.level.max(level);
        return Ok(());
    }
    let action = format!("write the trace {}", path.display());
    let mut options = OpenOptions::new();
    // Append mode and one write per line keep the lines of several processes whole.
    options.read(true).append(true).create(true);
    let file = crate::platform::owner_only(&mut options).open(path).cannot(&action)?;
    if file.metadata().cannot(&action)?.is_file() {
        let mut head = Vec::new();
        (&file).take(32).read_to_end(&mut head).cannot(&action)?;
        if !head.is_empty() && !starts_like_a_trace(&head) {
            return Err(Error::usage(format!(
                "{} is not a trace file, so it was left alone. The word after -T names the trace",
                path.display()
            )));
        }
        if !append {
            file.set_len(0).cannot(&action)?;
        }
    }
    files.push(TraceFile { path: path.to_owned(), file, level, opened: Instant::now() });
    Ok(())
}

fn starts_like_a_trace(head: &[u8]) -> bool {
    let head = String::from_utf8_lossy(head);
    let ids = head.strip_prefix('<').and_then(|rest| rest.split_once(">: "));
    ids.and_then(|(ids, _)| ids.split_once('-'))
        .is_some_and(|(pid, tid)| pid.parse::<u64>().is_ok() && tid.parse::<u64>().is_ok())
}

fn line(level: Level, message: impl Display) -> String {
    static NEXT_THREAD: AtomicU32 = AtomicU32::new(1);
    thread_local!(static THREAD: u32 = NEXT_THREAD.fetch_add(1, Ordering::Relaxed));
    let level = match level {
        Level::Error => "ERROR",
        Level::Info => "INFO",
        Level::Verbose => "VERBOSE",
    };
    format!(
        "<{}-{}>: {:.3} {level} {}\n",
        std::process::id(),
        THREAD.with(|id| *id),
        jiff::Timestamp::now(),
        message.to_string().replace(['\n', '\r'], " ")
    )
}

fn record(level: Level, message: Arguments) {
    for trace in files().iter().filter(|trace| trace.level >= level) {
        // A full disk under the trace must not fail the work that it describes.
        let _ = (&trace.file).write_all(line(level, message).as_bytes());
    }
}

pub fn info(message: Arguments) {
    record(Level::Info, message);
}

pub fn verbose(message: Arguments) {
    record(Level::Verbose, message);
}

/// Silences notes. Warnings and errors still show.
pub fn be_quiet() {
    QUIET.store(true, Ordering::Relaxed);
}

pub fn is_quiet() -> bool {
    QUIET.load(Ordering::Relaxed)
}

/// Tells the user something on standard error, and traces it.
pub fn note(message: impl Display) {
    if !is_quiet() {
        show(&message);
    }
    info(format_args!("{message}"));
}

/// A note about something that went wrong, though the run goes on.
pub fn warn(message: impl Display) {
    show(&message);
    record(Level::Error, format_args!("{message}"));
}

fn show(message: &impl Display) {
    let text = format!("mongopipe: {message}\n");
    crate::progress::around(|| drop(std::io::stderr().write_all(text.as_bytes())));
}

/// Reports how the run ended and returns its exit code.
pub fn finish(outcome: &Result<()>) -> i32 {
    let code = outcome.as_ref().map_or_else(|error| error.kind.exit_code(), |()| 0);
    match outcome {
        Err(error) if error.kind != Kind::ClosedPipe => warn(error),
        _ => {}
    }
    let level = if code == 0 { Level::Info } else { Level::Error };
    for trace in files().iter() {
        let elapsed = trace.opened.elapsed();
        let last = line(level, format_args!("exit {code} after {elapsed:.1?}"));
        let _ = (&trace.file).write_all(last.as_bytes());
    }
    code
}
