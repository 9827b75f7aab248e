//! `sync`: copies collections and keeps them current.
//!
//! `load` copies, then `follow` reads the stream from before the copy began. `apply` writes each
//! batch of changes as they happened; where the target may be ahead of them, or a change cannot
//! be expressed, `copy` takes the documents from a snapshot of the source instead. After any
//! passing failure everything starts again from the checkpoint, as it does after a kill.

mod apply;
mod copy;
mod follow;
mod load;
pub mod mapping;
mod plan;
mod routes;
mod store;
mod verify;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use mapping::Mapping;
use routes::Routes;
use store::{State, Store};

use super::print_line;
use crate::checkpoint::{Checkpoint, Identity};
use crate::connect::Target;
use crate::error::{Error, Kind, Result, Retry};
use crate::mongo::changes::{self, ClusterTime, Position};
use crate::mongo::classify::{self, code};
use crate::mongo::server::Server;
use crate::mongo::session::Session;
use crate::mongo::write::Counts;
use crate::mongo::{Namespace, catalog};
use crate::runtime::retry::RetryPolicy;
use crate::runtime::{signal, trace};

/// The errors that a user may have counted and passed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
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

pub struct Sync {
    pub source: Target,
    pub target: Target,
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

#[derive(Clone, Default, serde::Serialize)]
struct Tally {
    #[serde(flatten)]
    counts: Counts,
    loaded: u64,
    events: u64,
    ignored: BTreeMap<Ignorable, u64>,
}

impl Ignorable {
    fn explain(self, error: Error) -> Error {
        let name = serde_json::json!(self).as_str().unwrap_or_default().to_owned();
        let remedy = match self {
            Self::TableNotFound => "-CREATE makes it",
            _ if error.has_code(code::DUPLICATE_KEY) => {
                "Two documents share a key. If the source no longer has that unique index, drop it in the target"
            }
            _ => "Where the target has strayed from the source, -UPSERT overwrites it",
        };
        error.at(&name).then(format_args!("{remedy}; -IGNORE {name} counts these and goes on"))
    }
}

impl Tally {
    /// Counts the error if the user ignores its sort, and otherwise fails with it.
    fn pass_over(&mut self, options: &Sync, sort: Ignorable, error: Error) -> Result<()> {
        if !options.ignored.contains(&sort) {
            return Err(sort.explain(error));
        }
        trace::info(format_args!("ignored: {error}"));
        *self.ignored.entry(sort).or_default() += 1;
        Ok(())
    }
}

/// One run.
struct Replica<'a> {
    options: &'a Sync,
    source: Arc<Server>,
    target: Arc<Server>,
    routes: Routes,
    store: Store,
    state: State,
    tally: Tally,
    /// Whether the checkpoint is this run's, rather than one that `-RELOAD` is to replace.
    has_saved: bool,
}

pub async fn run(options: Sync) -> Result<()> {
    // A blip is tried again at once. `-RETRY` paces the fresh starts after that.
    let quick = RetryPolicy {
        interval: None,
        max_retries: options.retry.max_retries.map(|most| most.min(3)),
    };
    let source =
        Server::connect(&options.source, quick).await.map_err(|error| error.at("the source"))?;
    let target =
        Server::connect(&options.target, quick).await.map_err(|error| error.at("the target"))?;
    let mut routes = Routes::new(&options, &source, &target).await?;
    if options.verifies {
        return verify::run(&source, &target, routes.list(&options).await?).await;
    }
    if !options.once || options.changes_only {
        changes::require_streams(&source)
            .map_err(|error| error.then("-ONCE copies from it as it is"))?;
    }
    target.require_primary().await?;
    let deployment = catalog::deployment(&mut Session::start(&source).await?).await?;
    let identity = Identity::new(
        format!("sync of {}", options.mapping.source_databases().join(",")),
        [deployment.name, options.mapping.spelt()],
    );
    let store = match &options.checkpoint {
        CheckpointPlace::Collection(_) if !target.has_transactions() => {
            return Err(Error::usage(
                "-CHECKPOINTCOLLECTION needs transactions, which a standalone target lacks; use -CHECKPOINT FILE",
            ));
        }
        CheckpointPlace::Collection(namespace) => {
            Store::in_collection(&target, namespace.clone(), identity)
        }
        CheckpointPlace::File(path) => Store::in_file(path, identity)?,
        CheckpointPlace::Default => Store::in_file(
            &Checkpoint::default_path(&identity, &format!("{} {}", source.hosts, target.hosts))?,
            identity,
        )?,
    };
    let mut replica = Replica {
        options: &options,
        source,
        target,
        routes,
        store,
        state: State::default(),
        tally: Tally::default(),
        has_saved: false,
    };
    let _shield = signal::Shield::up();
    let outcome = replica.persist().await;
    let printed = print_line(serde_json::to_string(&replica.tally).unwrap_or_default());
    if options.once { outcome } else { signal::as_orderly_stop(outcome) }.and(printed)
}

impl Replica<'_> {
    /// Tries again for as long as the policies allow. Progress gives each a fresh allowance.
    async fn persist(&mut self) -> Result<()> {
        let fresh = |options: &Sync| (options.retry.start(), options.overload_retry.start());
        let (mut connection, mut overload) = fresh(self.options);
        loop {
            let before = (
                self.tally.loaded + self.tally.events,
                self.state.position.clone().filter(|_| self.has_saved),
            );
            let Err(error) = self.attempt().await else { return Ok(()) };
            if self.tally.loaded + self.tally.events > before.0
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
        let saved = self.store.claim(self.options.reloads && !self.has_saved).await?;
        // A copy from a standalone server has nothing to follow, so once it is whole the next is a new one.
        match saved.filter(|state| {
            state.position.is_some() || !state.loads.is_empty() || !state.deferred.is_empty()
        }) {
            Some(state) => {
                self.state = state;
                self.load_missing_targets().await?;
            }
            None => {
                self.state = self.first_state().await?;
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

    async fn first_state(&mut self) -> Result<State> {
        let mut state = State::default();
        if self.options.changes_only && self.options.start.is_none() {
            return Err(Error::usage("-CHANGESONLY needs a checkpoint to go on from, or -START"));
        }
        // Taken before anything is listed or read, so that there is no gap.
        if self.source.has_transactions() {
            let next = ClusterTime(self.now().await?.0 + 1);
            state.position = Some(Position::At(self.options.start.flatten().unwrap_or(next)));
        }
        for route in self.routes.list(self.options).await? {
            if self.routes.prepare(self.options, &route, &mut state, &mut self.tally).await?
                && !self.options.changes_only
            {
                state.loads.insert(
                    route.source.to_string(),
                    store::Load { replaces: self.options.reloads, ..Default::default() },
                );
            }
        }
        Ok(state)
    }

    /// A target that has gone since the checkpoint would otherwise be made again with only the new changes.
    async fn load_missing_targets(&mut self) -> Result<()> {
        if !self.options.creates || self.options.changes_only {
            return Ok(());
        }
        let routes = match self.routes.list(self.options).await {
            // A source that has gone is for the stream to tell of, after the changes before that.
            Err(error) if error.kind == Kind::Usage => Vec::new(),
            routes => routes?,
        };
        for route in routes {
            if catalog::describe(&mut Session::for_writing(&self.target).await?, &route.target)
                .await?
                .is_none()
            {
                self.state.loads.insert(route.source.to_string(), store::Load::default());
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
