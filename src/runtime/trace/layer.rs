//! The `tracing` layer that turns events into the trace's lines.

use std::fmt::{Debug, Display, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use tracing::field::{Field, Visit};
use tracing::subscriber::Interest;
use tracing::{Event, Metadata, Subscriber};
use tracing_log::{LogTracer, NormalizeEvent};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::Level;
use super::file::{Opening, TraceFile};
use crate::error::{Error, Result};

/// The libraries whose events are traced. The others are left out because they log secrets:
/// `mongodb::command` whole commands, and `monetdb` its login.
const LIBRARIES: [&str; 8] = [
    "mongodb::connection",
    "mongodb::server_selection",
    "mongodb::topology",
    "hickory",
    "gcp_auth",
    "hyper_util",
    "rustls",
    "notify",
];
/// Fields in which those libraries quote what a server sent.
const QUOTING_FIELDS: [&str; 4] = ["reply", "body", "failure", "error"];

/// More than one only where the rules of a run name different files.
static FILES: Mutex<Vec<(TraceFile, Level)>> = Mutex::new(Vec::new());
/// When the first file was opened. Until then there is no subscriber, and events cost nothing.
static STARTED: OnceLock<Instant> = OnceLock::new();

fn files() -> MutexGuard<'static, Vec<(TraceFile, Level)>> {
    FILES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts tracing to `path`.
pub fn open(path: &Path, level: Level, opening: Opening) -> Result<()> {
    if STARTED.set(Instant::now()).is_ok() {
        let failed = |cause: &dyn Display| Error::local(format!("cannot start the trace: {cause}"));
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Lines))
            .map_err(|cause| failed(&cause))?;
        LogTracer::init_with_filter(tracing_log::log::LevelFilter::Debug)
            .map_err(|cause| failed(&cause))?;
    }
    let mut files = files();
    match files.iter_mut().find(|(file, _)| file.path == path) {
        Some((_, known)) => *known = level.max(*known),
        None => files.push((TraceFile::open(path, opening)?, level)),
    }
    Ok(())
}

/// Writes the last line, and waits until every line is in its file.
pub fn close(exit_code: i32) {
    let Some(started) = STARTED.get() else { return };
    let level = if exit_code == 0 { Level::Info } else { Level::Error };
    let last = line(level, &format!("exit {exit_code} after {:.1?}", started.elapsed()));
    let files = std::mem::take(&mut *files());
    for (mut file, wanted) in files {
        if wanted >= level {
            file.write(&last);
        }
        file.close();
    }
}

fn line(level: Level, message: &str) -> String {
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
        message.replace(['\n', '\r'], " ")
    )
}

fn is_ours(metadata: &Metadata) -> bool {
    metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
}

/// The least level of trace that carries such an event, if any does.
fn level_of(metadata: &Metadata) -> Option<Level> {
    let is_listed = || LIBRARIES.iter().any(|name| metadata.target().starts_with(name));
    match *metadata.level() {
        tracing::Level::TRACE => None,
        _ if metadata.is_span() => None,
        _ if !is_ours(metadata) => is_listed().then_some(Level::Verbose),
        tracing::Level::ERROR => Some(Level::Error),
        tracing::Level::DEBUG => Some(Level::Verbose),
        _ => Some(Level::Info),
    }
}

struct Lines;

impl<S: Subscriber> Layer<S> for Lines {
    /// A later rule may raise the level, so no answer can be cached.
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata, _: Context<S>) -> bool {
        level_of(metadata).is_some_and(|level| files().iter().any(|(_, wanted)| *wanted >= level))
    }

    fn on_event(&self, event: &Event, _: Context<S>) {
        let from_log = event.normalized_metadata();
        let metadata = from_log.as_ref().unwrap_or(event.metadata());
        let Some(level) = level_of(metadata) else { return };
        let mut text = Text::default();
        event.record(&mut text);
        let source =
            if is_ours(metadata) { String::new() } else { format!("{}: ", metadata.target()) };
        let line = line(level, &format!("{source}{}{}", text.message, text.fields));
        for (file, _) in files().iter_mut().filter(|(_, wanted)| *wanted >= level) {
            file.write(&line);
        }
    }
}

#[derive(Default)]
struct Text {
    message: String,
    fields: String,
}

impl Visit for Text {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        // Writing to a string cannot fail.
        let _ = match field.name() {
            "message" => write!(self.message, "{value:?}"),
            name if name.starts_with("log.") || QUOTING_FIELDS.contains(&name) => Ok(()),
            name => write!(self.fields, " {name}={value:?}"),
        };
    }
}
