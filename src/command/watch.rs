//! `watch`: a change stream to standard output or a handler.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::checkpoint::{Checkpoint, Identity, Store};
use crate::connect::Endpoint;
use crate::error::{Error, Result};
use crate::format::documents::FULL_BYTES;
use crate::mongo::catalog;
use crate::mongo::changes::{self, Changes, ClusterTime, Position, Scope, Watched};
use crate::mongo::classify::code;
use crate::mongo::server::Server;
use crate::mongo::session::Session;
use crate::pipeline::{self, Job, OnReject, Rejects, Saved, Tracker};
use crate::runtime::progress::Progress;
use crate::runtime::{metrics, signal, trace};
use crate::sink::{EventFiles, HandlerSink};
use crate::source::{EventsPassed, StreamLimits, StreamSource};

pub struct Watch {
    pub target: Endpoint,
    pub watched: Watched,
    /// The inner `None` is now.
    pub start: Option<Option<ClusterTime>>,
    pub limits: StreamLimits,
    pub sink: HandlerSink,
    /// They take the place of the handler.
    pub files: Option<EventFiles>,
    pub checkpoint: Option<PathBuf>,
    pub rejects: Option<PathBuf>,
    pub metrics: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Watching {
    position: Position,
}

impl Job<EventsPassed> for Watching {
    /// A kill repeats the events of at most about this long.
    const SAVE_EVERY: Duration = Duration::from_millis(100);

    fn advance(&mut self, passed: EventsPassed) {
        match passed {
            EventsPassed::Quiet(position, read_up_to) => {
                self.position = position;
                metrics::set_current_as_of(read_up_to);
            }
            EventsPassed::Events(ref events) => {
                let count = events.len();
                self.advance_within(passed, count)
            }
        }
    }

    fn advance_within(&mut self, passed: EventsPassed, count: usize) {
        if let (EventsPassed::Events(events), Some(last)) = (passed, count.checked_sub(1))
            && let Some(position) = Position::after(events.document(last))
        {
            metrics::EVENTS.add(count as u64);
            metrics::set_current_as_of(position.time().unwrap_or_default().instant());
            self.position = position;
        }
    }
}

pub async fn run(mut watch: Watch) -> Result<()> {
    watch.files.iter().try_for_each(|files| files.start_file().map(drop))?;
    metrics::serve(watch.metrics.as_deref()).await?;
    let server = Server::connect(&watch.target, watch.sink.retry).await?;
    changes::require_streams(&server)?;
    let mut session = Session::start(&server).await?;
    let name = match &watch.watched.scope {
        Scope::Collection(namespace) => {
            if let Ok(Some(absence)) = catalog::explain_absence(&mut session, namespace).await {
                trace::note(format_args!("so far {absence}"));
            }
            namespace.to_string()
        }
        Scope::Database(database) => database.clone(),
        Scope::Cluster => server.hosts.clone(),
    };
    let deployment = catalog::deployment(&mut session).await?;
    let identity = Identity::new(
        format!("watch of {name}"),
        [deployment.name.into_bytes(), watch.watched.stages.concat()],
    )
    .on("the deployment", &mut session)
    .await?;
    let default_path = || {
        let handler = watch.sink.handler.as_ref().map(|handler| handler.name().to_string());
        let user = watch.files.as_ref().map(EventFiles::name).or(handler)?;
        Some(Checkpoint::default_path(&identity, &format!("{} {user}", server.hosts)))
    };
    let path = watch.checkpoint.clone().map(Ok).or_else(default_path).transpose()?;
    let (checkpoint, saved) =
        path.as_ref().map(|path| Checkpoint::open::<Watching>(path, identity)).transpose()?.unzip();
    let saved = saved.flatten().map(|state| state.position);
    // A default checkpoint is named by its handler, so a small edit to that would skip the waiting events.
    if let (None, None, None) = (&saved, &watch.checkpoint, watch.start)
        && let Some(other) = checkpoint.as_ref().and_then(Checkpoint::idle_sibling)
    {
        return Err(Error::usage(format!(
            "another handler or pipeline has stopped on this stream, and its events wait at {}",
            other.display()
        ))
        .then("Give that file as -CHECKPOINT to go on from there, or -START now to begin afresh"));
    }
    let how_to_start = |error: Error| match (&path, error.code()) {
        (Some(path), Some(code::HISTORY_LOST)) if saved.is_some() => error.then(format_args!(
            "Make up for them from the data itself, and then remove {} to start from now",
            path.display()
        )),
        (_, Some(code::HISTORY_LOST)) => error.then("Start later, with -START TIME or -START now"),
        _ => error,
    };
    let start = saved.clone().or(watch.start.flatten().map(Position::At));
    let (changes, position) =
        Changes::open(&server, watch.watched.clone(), start.clone()).await.map_err(how_to_start)?;
    let present = ClusterTime::now(&mut session).await?;
    let since = position.time().unwrap_or_default().instant();
    metrics::set_current_as_of(since);
    let from = match (&saved, start) {
        (Some(_), _) => format!("resumed from {since}"),
        (None, Some(_)) => format!("starting at {since}"),
        (None, None) => "starting now".into(),
    };
    let kept = path.as_ref().map_or_default(|path| format!(" (checkpoint {})", path.display()));
    let (mut store, saved) = (checkpoint.map(Store::File), Saved::new(Watching { position }));
    let restart = if store.is_some() { "A restart begins with this event. " } else { "" };
    let on_reject = match &watch.rejects {
        Some(path) => OnReject::Keep(Rejects::new(path, &saved.run)?),
        None => {
            OnReject::Stop(format!("{restart}-REJECTS FILE sets such events aside and goes on"))
        }
    };
    let tracker =
        Tracker::new(saved, store.as_mut(), on_reject).showing(Progress::hidden(), "event");
    let mut tracker = tracker.begin().await?;
    let _shield = signal::Shield::up();
    trace::note(format_args!("watching {name}, {from}{kept}"));

    let events_per_call = watch.sink.delivery.burst.or(watch.sink.handler.as_ref().map(|_| 1));
    // A file ends between two chunks, so these are small beside it.
    let max_bytes = watch.files.as_ref().and_then(|files| files.max_bytes);
    let chunk_bytes = max_bytes.map_or(FULL_BYTES, |it| (it as usize / 16).clamp(1, FULL_BYTES));
    let source =
        StreamSource { changes, limits: watch.limits, present, events_per_call, chunk_bytes };
    let delivered = match &mut watch.files {
        Some(files) => pipeline::run(source, &[], files, &mut tracker).await,
        None => pipeline::run(source, &[], &mut watch.sink, &mut tracker).await,
    };
    if watch.files.is_some_and(|files| files.completed == 0) && delivered.is_ok() {
        trace::note("there were no events, so no file was written");
    }
    signal::as_orderly_stop(delivered.map_err(how_to_start)).and(tracker.verdict())
}
