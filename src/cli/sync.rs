//! The flags of `sync`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use secrecy::SecretString;

use super::arguments::ArgumentFlags;
use super::connection::{self, ConnectionFlags};
use super::line::Line;
use super::metrics::MetricsFlag;
use super::sync_mapping;
use super::values::{self, Form};
use crate::command::Job;
use crate::command::adapter::Listen;
use crate::connect::{Endpoint, google};
use crate::error::{Error, Result};
use crate::mongo::Namespace;
use crate::mongo::arguments::Context;
use crate::pipeline;
use crate::replica::mapping::Mapping;
use crate::replica::options::{CheckpointPlace, Ignorable, OnDrop, Start, SyncOptions, Task};
use crate::replica::status::{Place, StatusOptions};
use crate::runtime::retry::RetryPolicy;
use crate::sink::CollectionSink;
use crate::stage::Shaping;

#[derive(Clone, Copy, ValueEnum)]
enum OnDropName {
    Stop,
    Follow,
    Keep,
}

#[derive(Args)]
pub struct SyncFlags {
    #[command(flatten)]
    what: WhatFlags,
    #[command(flatten)]
    how: HowFlags,
    #[command(flatten)]
    checks: CheckFlags,
    #[command(flatten)]
    metrics: MetricsFlag,
    #[command(flatten)]
    arguments: ArgumentFlags,
    #[command(flatten)]
    connection: ConnectionFlags,
}

#[derive(Args)]
#[command(next_help_heading = "What to copy")]
struct WhatFlags {
    /// The source, as a URI or a profile. The connection flags are the target's
    #[arg(long, value_name = "URI|PROFILE")]
    from: Option<SecretString>,
    /// Source and target pairs: 'src.a,db.a keycolumns(x,y);src.%,db.%'
    #[arg(long, value_name = "MAPPING")]
    collections: Option<String>,
    /// Source or target names to leave out of a wildcard
    #[arg(long, value_name = "NAMES")]
    exclude: Vec<String>,
    /// Between the values of keycolumns. Default :
    #[arg(long, value_name = "TEXT")]
    key_separator: Option<String>,
    /// Only the documents that match this filter, as JSON or a file: URL
    #[arg(long, visible_alias = "q", value_name = "JSON")]
    query: Option<String>,
    /// Make missing targets, and copy views
    #[arg(long)]
    create: bool,
    /// When a source is dropped or renamed: stop (default), do the same to its target, or keep that
    #[arg(long, ignore_case = true)]
    on_drop: Option<OnDropName>,
    /// Load or resume, catch up to now, and exit
    #[arg(long)]
    once: bool,
    /// Skip the load; needs a checkpoint or -START
    #[arg(long, conflicts_with = "reload")]
    changes_only: bool,
    /// With -CHANGESONLY and no checkpoint: now, an ISO time, or seconds:increment
    #[arg(long, value_name = "TIME", value_parser = values::start, requires = "changes_only")]
    start: Option<values::Start>,
    /// Forget the checkpoint, and make the targets equal to their sources afresh
    #[arg(long)]
    reload: bool,
    /// Where a source must be copied again, as a standalone one: overwrite, and delete nothing
    #[arg(long, conflicts_with_all = ["reload", "changes_only"])]
    merge: bool,
    /// Stop after this long without a change; 0 stops once caught up
    #[arg(long, visible_alias = "listen", value_name = "SECONDS|S", value_parser = values::listen)]
    lsn: Option<Listen>,
}

#[derive(Args)]
#[command(next_help_heading = "Checking")]
struct CheckFlags {
    /// Write nothing: list the documents, indexes, options and collections that differ; exit 7 if any do
    #[arg(long)]
    verify: bool,
    /// Catch up and verify; exit 7 if anything differs, or the source was written to meanwhile
    #[arg(long, conflicts_with = "verify")]
    cutover: bool,
    /// Print the phase and the lag of a running or stopped sync
    #[arg(long, conflicts_with_all = ["verify", "cutover"])]
    status: bool,
    /// With --status, exit 7 unless it is running, loaded, indexed and this close. With --verify, wait this long for a change to arrive
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    max_lag: Option<Duration>,
}

#[derive(Args)]
#[command(next_help_heading = "Writing")]
struct HowFlags {
    /// Exactly once: each batch commits with its checkpoint, here in the target
    #[arg(long, value_name = "DB.NAME", conflicts_with = "checkpoint")]
    checkpoint_collection: Option<Namespace>,
    /// At least once. Default: a file in your state folder
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Upper bounds. Default 'EventCount:1000, Interval:30'
    #[arg(long, value_name = "POLICY", value_parser = batch_policy)]
    batch_policy: Option<u32>,
    /// After a write conflict. Default 'retryInterval=10, maxRetries=3'
    #[arg(long, value_name = "POLICY", value_parser = values::retry)]
    overload_retry: Option<RetryPolicy>,
    /// Count these errors and go on: NO_OP_EXCEPTION, DUPLICATE_KEY, TABLE_NOT_FOUND
    #[arg(long, value_name = "CODES", value_parser = ignorable, value_delimiter = ',')]
    ignore: Vec<Ignorable>,
    /// Inserts and updates store the whole document, whatever the target has
    #[arg(long)]
    upsert: bool,
    /// Keep the order across documents in a standalone target. Default true
    #[arg(long, value_name = "true|false", value_parser = values::truth)]
    ordered: Option<bool>,
    /// Writers of the initial load. Default 4
    #[arg(long, value_name = "N", value_parser = values::threads)]
    threads: Option<usize>,
}

/// The most events in a batch. Nothing ever waits for a batch to fill, so any interval is kept.
fn batch_policy(text: &str) -> Form<u32> {
    const FORM: &str = "expected 'EventCount:N, Interval:SECONDS', with N from 1 to 100000";
    let mut events = 1000;
    for setting in text.split(',') {
        let (name, value) = setting.split_once([':', '=']).ok_or(FORM)?;
        match name.trim().to_lowercase().as_str() {
            "eventcount" => {
                events = value
                    .trim()
                    .parse()
                    .ok()
                    .filter(|count| (1..=100_000).contains(count))
                    .ok_or(FORM)?
            }
            "interval" => drop(values::seconds(value.trim().trim_end_matches('s')).or(Err(FORM))?),
            _ => return Err(FORM),
        }
    }
    Ok(events)
}

fn ignorable(text: &str) -> Form<Ignorable> {
    let all = [Ignorable::NoOpException, Ignorable::DuplicateKey, Ignorable::TableNotFound];
    let found = all.into_iter().find(|sort| sort.name().eq_ignore_ascii_case(text.trim()));
    found.ok_or("expected NO_OP_EXCEPTION, DUPLICATE_KEY or TABLE_NOT_FOUND")
}

fn with_defaults(policy: RetryPolicy, seconds: u64) -> RetryPolicy {
    RetryPolicy {
        interval: policy.interval.or(Some(Duration::from_secs(seconds))),
        max_retries: policy.max_retries.or(Some(3)),
    }
}

fn check_firestore(
    target: &Endpoint,
    mapping: &Mapping,
    checkpoint: Option<&Namespace>,
) -> Result<()> {
    let mut databases =
        mapping.target_databases().into_iter().chain(checkpoint.map(|name| &*name.database));
    match databases.find(|name| Some(*name) != target.uri.default_database.as_deref()) {
        Some(other) if google::is_firestore(&target.uri) => Err(Error::usage(format!(
            "a Firestore connection reaches only the database in its URL, which is not {other}"
        ))),
        _ => Ok(()),
    }
}

/// A later change must find what the document became, and has only its `_id` to go by.
fn check_shaping(shaping: &Shaping, mapping: &Mapping) -> Result<()> {
    shaping.check_resumable("sync")?;
    let changes = pipeline::changes_of(&shaping.stages);
    let new_names = changes.renamed.iter().flatten().map(|(_, new)| new);
    let mut paths = changes
        .named()
        .map(|(path, _)| path)
        .chain(new_names)
        .chain(&changes.added)
        .chain(&changes.unwound);
    values::refuse_if(
        paths.any(|path| path.split('.').next() == Some("_id")),
        "sync cannot mask or reshape _id, by which it finds each document again",
    )?;
    values::refuse_if(
        !changes.unwound.is_empty() && mapping.rules.iter().any(|rule| rule.key_columns.is_empty()),
        "--unwind makes several documents of one, so each pair needs keycolumns(…) that tell them apart",
    )
}

impl SyncFlags {
    pub fn check(mut self, mut shaping: Shaping, line: &Line) -> Result<Job> {
        // Striim writes `-UPSERT True`.
        let upserts = match &line.operands[..] {
            [] => self.how.upsert,
            [word] if let Some(truth) = values::truth(word).ok().filter(|_| self.how.upsert) => {
                truth
            }
            _ => {
                return Err(Error::usage(
                    "there is an unexpected argument; put the value of -COLLECTIONS in quotes",
                ));
            }
        };
        self.connection.may_lack_database = true;
        let (connection, what, how, checks) =
            (self.connection.check()?, self.what, self.how, self.checks);
        values::refuse_if(
            checks.max_lag.is_some() && !checks.status && !checks.verify,
            "--max-lag needs --status or --verify",
        )?;
        let mapping = what
            .collections
            .map(|text| sync_mapping::parse(&text, &what.exclude, what.key_separator))
            .transpose()?;
        let source = what
            .from
            .map(|text| connection::on_its_own(&text).map_err(|error| error.at("-FROM")))
            .transpose()?;
        mapping.iter().try_for_each(|it| {
            check_firestore(&connection.target, it, how.checkpoint_collection.as_ref())
        })?;
        let checkpoint = (how.checkpoint_collection.map(CheckpointPlace::Collection))
            .or(how.checkpoint.map(CheckpointPlace::File))
            .unwrap_or(CheckpointPlace::Default);
        if checks.status {
            let place =
                Place::of(&checkpoint, source.as_ref().zip(mapping.as_ref()), &connection.target)?;
            return Ok(Job::SyncStatus(
                StatusOptions { place, target: connection.target, max_lag: checks.max_lag }.into(),
            ));
        }
        let mut source = source.ok_or_else(|| Error::usage("name the source with -FROM"))?;
        let mapping = mapping
            .ok_or_else(|| Error::usage("name the sources and their targets with -COLLECTIONS"))?;
        source.startup_wait = connection.target.startup_wait;
        check_shaping(&shaping, &mapping)?;
        let setting = self.arguments.check()?;
        let filter = what
            .query
            .map(|text| setting.read_document("-Q", &text, Context::Query))
            .transpose()?;
        shaping.settings += &line.settings(&["query", "arg", "argjson"]);
        let options = SyncOptions {
            source,
            target: connection.target,
            mapping,
            filter: filter.filter(|filter| filter != crate::format::raw::EMPTY_DOCUMENT),
            shaping,
            task: match () {
                () if checks.verify => Task::Verify,
                () if checks.cutover => Task::Cutover,
                () if what.once => Task::Once,
                () => Task::Follow,
            },
            start: match (what.reload, what.merge) {
                (true, _) => Start::Reload,
                (_, true) => Start::Merge,
                _ => Start::Resume,
            },
            on_drop: match what.on_drop {
                None | Some(OnDropName::Stop) => OnDrop::Stop,
                Some(OnDropName::Follow) => OnDrop::Follow,
                Some(OnDropName::Keep) => OnDrop::Keep,
            },
            creates: what.create,
            changes_only: what.changes_only,
            changes_from: what.start.map(|start| start.0),
            idle_limit: what.lsn.and_then(values::idle_limit),
            max_lag: checks.max_lag,
            batch_events: how.batch_policy.unwrap_or(1000),
            checkpoint,
            retry: with_defaults(connection.retry, 60),
            overload_retry: with_defaults(how.overload_retry.unwrap_or_default(), 10),
            ignored: how.ignore,
            upserts,
            is_ordered: how.ordered.unwrap_or(true),
            threads: how.threads.unwrap_or(CollectionSink::DEFAULT_THREADS),
            metrics: self.metrics.address,
        };
        Ok(Job::Sync(options.into()))
    }
}
