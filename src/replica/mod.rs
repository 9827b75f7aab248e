//! A replica: copies of collections that are kept current.
//!
//! `load` copies, then `follow` reads the stream from before the copy began. `apply` writes each
//! batch of changes as they happened; where the target may be ahead of them, or a change cannot
//! be expressed, `copy` takes the documents from a snapshot of the source instead. After any
//! transient failure everything starts again from the checkpoint, as it does after a kill.

mod apply;
mod copy;
mod follow;
mod load;
pub mod mapping;
mod plan;
mod routes;
mod state;
pub mod verify;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use mapping::{Mapping, Route};
pub use routes::Routes;
use state::State;

use crate::checkpoint::Store;
use crate::connect::Endpoint;
use crate::error::{Error, Kind, Result, Retry};
use crate::mongo::changes::{ClusterTime, Position};
use crate::mongo::classify::{self, code};
use crate::mongo::server::Server;
use crate::mongo::session::Session;
use crate::mongo::{Namespace, catalog};
use crate::pipeline::Summary;
use crate::runtime::retry::RetryPolicy;
use crate::runtime::{signal, trace};

/// The errors that a user may have counted and skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ignorable {
    NoOpException,
    DuplicateKey,
    TableNotFound,
}

pub enum CheckpointPlace {
    Default,
    File(PathBuf),
    Collection(Namespace),
}

pub struct SyncOptions {
    pub source: Endpoint,
    pub target: Endpoint,
    pub mapping: Mapping,
    pub creates: bool,
    pub once: bool,
    pub changes_only: bool,
    /// The inner `None` is now.
    pub start: Option<Option<ClusterTime>>,
    pub reloads: bool,
    pub idle_limit: Option<Duration>,
    pub batch_events: u32,
    pub checkpoint: CheckpointPlace,
    pub retry: RetryPolicy,
    pub overload_retry: RetryPolicy,
    pub ignored: Vec<Ignorable>,
    pub upserts: bool,
    pub is_ordered: bool,
    pub threads: usize,
    pub verifies: bool,
}

impl Ignorable {
    fn name(self) -> &'static str {
        match self {
            Self::NoOpException => "NO_OP_EXCEPTION",
            Self::DuplicateKey => "DUPLICATE_KEY",
            Self::TableNotFound => "TABLE_NOT_FOUND",
        }
    }

    fn explain(self, error: Error) -> Error {
        let name = self.name();
        let remedy = match self {
            Self::TableNotFound => "-CREATE makes it",
            _ if error.has_code(code::DUPLICATE_KEY) => {
                "Two documents share a key. If the source no longer has that unique index, drop it in the target"
            }
            _ => "Where the target has strayed from the source, -UPSERT overwrites it",
        };
        error.at(name).then(format_args!("{remedy}; -IGNORE {name} counts these and goes on"))
    }
}

impl SyncOptions {
    /// Counts the error if the user ignores its sort, and otherwise fails with it.
    fn ignore(&self, sort: Ignorable, error: Error, summary: &mut Summary) -> Result<()> {
        if !self.ignored.contains(&sort) {
            return Err(sort.explain(error));
        }
        trace::info(format_args!("ignored: {error}"));
        *summary.ignored.entry(sort.name()).or_default() += 1;
        Ok(())
    }
}

/// One run.
pub struct Replica<'a> {
    options: &'a SyncOptions,
    source: Arc<Server>,
    target: Arc<Server>,
    routes: Routes,
    store: Store,
    state: State,
    pub summary: Summary,
    /// Whether the checkpoint is this run's, rather than one that `-RELOAD` is to replace.
    has_saved: bool,
}

impl<'a> Replica<'a> {
    pub fn new(options: &'a SyncOptions, routes: Routes, store: Store) -> Self {
        let (source, target) = (routes.source.clone(), routes.target.clone());
        let (state, summary) = Default::default();
        Self { options, source, target, routes, store, state, summary, has_saved: false }
    }

    /// Tries again for as long as the policies allow. Progress gives each a fresh allowance.
    pub async fn run_with_retries(&mut self) -> Result<()> {
        let fresh = |options: &SyncOptions| (options.retry.start(), options.overload_retry.start());
        let (mut connection, mut overload) = fresh(self.options);
        loop {
            let before = (
                self.summary.read + self.summary.events,
                self.state.position.clone().filter(|_| self.has_saved),
            );
            let Err(error) = self.attempt().await else { return Ok(()) };
            if self.summary.read + self.summary.events > before.0
                || before.1.is_some_and(|position| self.state.position != Some(position))
            {
                (connection, overload) = fresh(self.options);
            }
            let retries = match (error.retry, error.code()) {
                (_, Some(code::FAILED_VALIDATION)) => {
                    let advice = "The target's validator refuses it; relax that with collMod, and run this again";
                    return Err(error.then(advice));
                }
                (_, Some(code::HISTORY_LOST)) => return Err(error.then("-RELOAD loads afresh")),
                (Retry::Overload | Retry::Transaction, _) => &mut overload,
                _ if classify::can_resume(&error) => &mut connection,
                _ => return Err(error),
            };
            trace::note(format_args!("going back to the checkpoint after: {}", error.first_line()));
            retries.pause(error).await.or_else(|error| signal::check().and(Err(error)))?;
        }
    }

    async fn attempt(&mut self) -> Result<()> {
        let saved: Option<State> = match self.options.reloads && !self.has_saved {
            true => self.store.claim_unread().await.map(|()| None)?,
            false => self.store.claim().await?,
        };
        // A copy from a standalone server has nothing to follow, so once it is whole the next is a new one.
        match saved.filter(|state| {
            state.position.is_some() || !state.loads.is_empty() || !state.deferred.is_empty()
        }) {
            Some(state) => {
                self.state = state;
                self.check_targets().await?;
            }
            None => {
                self.begin_afresh().await?;
                self.store.save(&self.state).await?;
            }
        }
        self.has_saved = true;
        if self.options.changes_only && !self.state.loads.is_empty() {
            return Err(Error::usage(
                "the checkpoint's initial load has not finished; run without -CHANGESONLY",
            ));
        }
        self.load().await?;
        match self.state.position.clone() {
            Some(position) => self.follow(position).await,
            None => self.settle().await,
        }
    }

    async fn begin_afresh(&mut self) -> Result<()> {
        self.state = State::default();
        if self.options.changes_only && self.options.start.is_none() {
            return Err(Error::usage("-CHANGESONLY needs a checkpoint to go on from, or -START"));
        }
        // Taken before anything is listed or read, so that there is no gap.
        if self.source.has_transactions() {
            let next = ClusterTime(self.now().await?.0 + 1);
            self.state.position = Some(Position::At(self.options.start.flatten().unwrap_or(next)));
        }
        for route in self.routes.list(self.options).await? {
            self.store.identity().unbind(&binding(&route.target));
            if self.prepare(&route).await? && !self.options.changes_only {
                self.state.loads.insert(
                    route.source.to_string(),
                    state::Load { replaces: self.options.reloads, ..Default::default() },
                );
            }
        }
        Ok(())
    }

    /// Sees to it that the target exists, and binds the checkpoint to it. See [`Routes::prepare`].
    async fn prepare(&mut self, route: &Route) -> Result<bool> {
        let exists =
            self.routes.prepare(self.options, route, &mut self.state, &mut self.summary).await?;
        self.bind(&self.target.clone(), &route.target, &binding(&route.target)).await?;
        Ok(exists)
    }

    /// Returns whether the collection is there. Fails if it is another than the checkpoint knows.
    async fn bind(
        &mut self,
        server: &Arc<Server>,
        collection: &Namespace,
        name: &str,
    ) -> Result<bool> {
        let found = catalog::instance(&mut Session::for_writing(server).await?, collection).await?;
        let bound = self.store.identity().bind(name, found.clone().unwrap_or_default());
        bound.map(|()| found.is_some()).map_err(|error| error.then("-RELOAD loads afresh"))
    }

    /// A target that has gone or been replaced since the checkpoint would otherwise get only the new changes.
    async fn check_targets(&mut self) -> Result<()> {
        let routes = match self.routes.list(self.options).await {
            // A source that has gone is for the stream to tell of, after the changes before that.
            Err(error) if error.kind == Kind::Usage => Vec::new(),
            routes => routes?,
        };
        for route in routes {
            let name = binding(&route.target);
            if !self.bind(&self.target.clone(), &route.target, &name).await?
                && self.options.creates
                && !self.options.changes_only
            {
                self.store.identity().unbind(&name);
                self.routes.forget(&route);
                self.state.loads.insert(route.source.to_string(), state::Load::default());
                self.store.save(&self.state).await?;
            }
        }
        Ok(())
    }

    async fn now(&self) -> Result<ClusterTime> {
        ClusterTime::now(&mut Session::for_writing(&self.source).await?).await
    }

    /// Moves the horizon up to the source's present.
    async fn raise_horizon(&mut self) -> Result<()> {
        if self.source.has_transactions() {
            self.state.horizon = self.state.horizon.max(Some(self.now().await?));
        }
        Ok(())
    }
}

fn binding(target: &Namespace) -> String {
    format!("the target {target}")
}
