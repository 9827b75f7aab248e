//! A replica: copies of collections that are kept current.
//!
//! A run takes the checkpoint over (`takeover`, `resume`), copies what is not there yet (`load`), and then
//! reads the stream from before the copy began (`follow`). For each batch of events it works out
//! what the documents now are, and writes those that the target has otherwise (`target`). Where the
//! events cannot tell, or the target may be ahead of them, the documents are read from a snapshot of
//! the source. After any transient failure everything starts again from the checkpoint, as it does
//! after a kill.

mod ends;
mod follow;
mod load;
pub mod mapping;
pub mod options;
mod resume;
mod route;
mod side;
mod state;
pub mod status;
mod takeover;
mod target;
mod time_series;
pub mod verify;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub use ends::Ends;
use options::{Ignorable, OnTwoShards, SyncOptions};
use state::State;
use status::{Gauge, Phase};
use target::{Crowded, Refusal, Target, TargetWriter};

use crate::checkpoint::Store;
use crate::error::{Error, Result, Retry};
use crate::mongo::Namespace;
use crate::mongo::classify::{self, code};
use crate::pipeline::Summary;
use crate::runtime::{metrics, signal, trace};

/// More fresh starts than this with no progress between them are a loop.
const MOST_FRESH_STARTS: u32 = 10;

/// One run.
pub struct Replica<'a> {
    options: &'a SyncOptions,
    ends: &'a Ends<'a>,
    gauge: &'a Gauge,
    store: Store,
    writer: TargetWriter,
    state: State,
    /// The state as it was last saved, but for its position.
    saved: State,
    /// Whether the checkpoint is this run's, rather than one that `-RELOAD` is to replace.
    has_saved: bool,
    /// By the source's name.
    targets: HashMap<Namespace, Arc<Target>>,
    /// The sources whose options or indexes the target has refused.
    refused_schemas: HashSet<Namespace>,
    /// The sources whose target has been rid of its indexes until the horizon.
    rebuilt: HashSet<Namespace>,
    pub summary: Summary,
}

#[derive(Debug, thiserror::Error)]
#[error("a collection has changed under the run")]
struct StartOver;

/// An error after which a fresh start from the checkpoint finds what has changed, and deals with it.
fn start_over(cause: impl Into<String>) -> Error {
    Error::refused(cause).caused_by(StartOver)
}

fn is_start_over(error: &Error) -> bool {
    error.cause::<StartOver>().is_some()
        || error.cause::<Crowded>().is_some()
        || matches!(
            error.code(),
            Some(
                code::COLLECTION_UUID_MISMATCH
                    | code::QUERY_PLAN_KILLED
                    | code::NAMESPACE_NOT_FOUND
            )
        )
}

impl<'a> Replica<'a> {
    pub fn new(ends: &'a Ends<'a>, store: Store, gauge: &'a Gauge) -> Self {
        let writer =
            TargetWriter { server: ends.target.clone(), claim: store.claim_of_collection() };
        let (state, saved, targets, refused_schemas, rebuilt, summary) = Default::default();
        Self {
            options: ends.options,
            ends,
            gauge,
            store,
            writer,
            state,
            saved,
            has_saved: false,
            targets,
            refused_schemas,
            rebuilt,
            summary,
        }
    }

    /// Tries again for as long as the policies allow. Progress gives each a fresh allowance.
    pub async fn run_with_retries(&mut self) -> Result<()> {
        let fresh =
            |options: &SyncOptions| (options.retry.start(), options.overload_retry.start(), 0);
        let (mut connection, mut overload, mut fresh_starts) = fresh(self.options);
        let mut crowded = None;
        loop {
            let before = (
                self.summary.read + self.summary.events,
                self.state.position.clone().filter(|_| self.has_saved),
            );
            let Err(error) = self.attempt(&mut crowded).await else { return Ok(()) };
            if self.summary.read + self.summary.events > before.0
                || before.1.is_some_and(|position| self.state.position != Some(position))
            {
                (connection, overload, fresh_starts) = fresh(self.options);
            }
            crowded = error.cause::<Crowded>().map(|cause| cause.0.clone()).or(crowded);
            let retries = match error.retry {
                _ if is_start_over(&error) && fresh_starts < MOST_FRESH_STARTS => None,
                Retry::Overload | Retry::Transaction => Some(&mut overload),
                // A lost reply is no reason to wait.
                _ if error.is_in_doubt()
                    && classify::can_resume(&error)
                    && fresh_starts == 0
                    && self.options.retry.max_retries != Some(0) =>
                {
                    None
                }
                _ if classify::can_resume(&error) => Some(&mut connection),
                _ => return Err(self.with_advice(error)),
            };
            signal::check().map_err(|interrupt| interrupt.after(error.effect))?;
            trace::note(format_args!("going back to the checkpoint after: {}", error.first_line()));
            match retries {
                Some(retries) => {
                    retries.pause(error).await.or_else(|error| signal::check().and(Err(error)))?
                }
                None => {
                    metrics::ERRORS.add(1);
                    fresh_starts += 1;
                }
            }
        }
    }

    fn with_advice(&self, error: Error) -> Error {
        match error.code() {
            Some(code::FAILED_VALIDATION) => error.then(
                "The target's validator refuses it. If that is the source's too, grant the right \
                 bypassDocumentValidation; otherwise relax it with collMod. Then run this again",
            ),
            Some(code::HISTORY_LOST) => error.then("-RELOAD loads afresh"),
            _ => error,
        }
    }

    async fn attempt(&mut self, crowded: &mut Option<Namespace>) -> Result<()> {
        self.resume().await?;
        if let Some(source) = crowded.take() {
            self.rebuild_indexes(&source).await?;
        }
        self.load().await?;
        match self.state.position.clone() {
            Some(position) => self.follow(position).await,
            None => {
                self.take_in_time_series().await?;
                self.load().await?;
                self.settle(None).await?;
                self.build_indexes().await?;
                self.check_targets().await?;
                self.save_at_rest().await
            }
        }
    }

    async fn save(&mut self) -> Result<()> {
        self.store.save(&self.state).await?;
        self.saved = State { position: None, ..self.state.clone() };
        self.has_saved = true;
        self.show(None);
        Ok(())
    }

    /// Saves the state if more than its position has changed.
    async fn save_changes(&mut self) -> Result<()> {
        let position = self.state.position.take();
        let is_saved = self.state == self.saved;
        self.state.position = position;
        if is_saved { Ok(()) } else { self.save().await }
    }

    /// Saves the state of a run that has no write under way, and will start none.
    async fn save_at_rest(&mut self) -> Result<()> {
        let sessions = std::mem::take(&mut self.state.sessions);
        self.state.written_until = None;
        let saved = self.save().await;
        self.state.sessions = sessions;
        saved
    }

    /// Brings what `--status` tells up to date.
    fn show(&self, phase: Option<Phase>) {
        let copied = || self.state.collections.values().filter(|tracked| tracked.is_copied());
        let refusals_count = !crate::connect::google::is_firestore(&self.options.target.uri);
        self.gauge.update(|status| {
            status.phase = phase.unwrap_or(status.phase);
            status.collections = copied().count();
            status.loaded = copied().filter(|tracked| tracked.load.is_none()).count();
            status.indexed = !copied().any(|tracked| tracked.is_schema_due)
                && !(refusals_count && !self.refused_schemas.is_empty());
            status.is_consistent = self.state.horizon.is_none();
        });
    }
}

impl Refusal {
    /// The document may conflict with one whose own change is still to come, so it is tried again at the horizon.
    fn defer(self, state: &mut State, options: &SyncOptions, summary: &mut Summary) -> Result<()> {
        if state.defer(&self.source, self.id.view()) {
            Ok(())
        } else {
            self.give_up(options, summary)
        }
    }

    fn give_up(self, options: &SyncOptions, summary: &mut Summary) -> Result<()> {
        match self.error.has_code(code::DUPLICATE_KEY)
            || self.error.cause::<OnTwoShards>().is_some()
        {
            true => options.ignore(Ignorable::DuplicateKey, self.error, summary),
            false => Err(self.error),
        }
    }

    fn of_twins(route: &route::Route, id: crate::format::raw::Value) -> Self {
        let error = route
            .about(id, Error::refused("it is on two shards of the source").caused_by(OnTwoShards));
        Self { source: route.source.clone(), id: id.into(), error }
    }
}
