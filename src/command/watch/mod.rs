//! `watch`: a change stream to standard output or a handler.

mod deliver;
mod event;

use std::path::PathBuf;
use std::time::Duration;

use deliver::Delivery;
use tokio::sync::mpsc;

use crate::checkpoint::{Checkpoint, Identity};
use crate::connect::Target;
use crate::error::{Error, Result};
use crate::format::json::Style;
use crate::handler::Handler;
use crate::mongo::catalog;
use crate::mongo::changes::{self, Changes, ClusterTime, Position, Scope, Watched};
use crate::mongo::classify::code;
use crate::mongo::server::Server;
use crate::mongo::session::Session;
use crate::runtime::retry::RetryPolicy;
use crate::runtime::task::off_thread;
use crate::runtime::{signal, trace};

pub struct Watch {
    pub target: Target,
    pub retry: RetryPolicy,
    pub watched: Watched,
    pub start: Option<ClusterTime>,
    pub checkpoint: Option<PathBuf>,
    pub keeps_alive: bool,
    pub quantity: Option<u64>,
    pub idle_limit: Option<Duration>,
    pub is_raw: bool,
    pub style: Style,
    pub burst: Option<usize>,
    pub handler: Option<Handler>,
    pub handler_timeout: Option<Duration>,
    pub rejects: Option<PathBuf>,
}

#[derive(serde::Serialize, serde::Deserialize)]
struct State {
    position: Position,
}

pub async fn run(watch: Watch) -> Result<()> {
    let server = Server::connect(&watch.target, watch.retry).await?;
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
    );
    let default_path = || {
        watch.handler.as_ref().map(|handler| {
            Checkpoint::default_path(&identity, &format!("{} {}", server.hosts, handler.name()))
        })
    };
    let path = watch.checkpoint.clone().map(Ok).or_else(default_path).transpose()?;
    let (checkpoint, saved) =
        path.as_ref().map(|path| Checkpoint::open::<State>(path, identity)).transpose()?.unzip();
    let saved = saved.flatten().map(|state| state.position);
    let how_to_start = |error: Error| match (&path, error.code()) {
        (Some(path), Some(code::HISTORY_LOST)) if saved.is_some() => error.then(format_args!(
            "Make up for them from the data itself, and then remove {} to start from now",
            path.display()
        )),
        (_, Some(code::HISTORY_LOST)) => error.then("Start later, with -START TIME or -START now"),
        _ => error,
    };
    let present = ClusterTime::now(&mut session).await?;
    let start = saved.clone().or(watch.start.map(Position::At));
    let (changes, position) =
        Changes::open(&server, watch.watched.clone(), start.clone()).await.map_err(how_to_start)?;
    let since = position.time().unwrap_or_default().instant();
    let from = match (&saved, start) {
        (Some(_), _) => format!("resumed from {since}"),
        (None, Some(_)) => format!("starting at {since}"),
        (None, None) => "starting now".into(),
    };
    let kept =
        path.as_ref().map(|path| format!(" (checkpoint {})", path.display())).unwrap_or_default();
    let delivery = Delivery::new(watch, checkpoint, position, present)?;
    let _shield = signal::Shield::up();
    trace::note(format_args!("watching {name}, {from}{kept}"));

    let (queue, pages) = mpsc::channel(1);
    let fetching = async move { signal::unless_raised(changes.forward(&queue)).await.flatten() };
    let (fetched, delivered) = tokio::join!(fetching, off_thread(move || delivery.run(pages)));
    signal::as_orderly_stop(delivered.and(fetched.map_err(how_to_start)))
}
