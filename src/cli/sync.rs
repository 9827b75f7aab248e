//! The flags of `sync`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use secrecy::SecretString;

use super::connection::{self, ConnectionFlags};
use super::values::{self, Form};
use crate::command::adapter::Listen;
use crate::connect::google;
use crate::error::{Error, Result};
use crate::format::path::Path;
use crate::mongo::Namespace;
use crate::replica::mapping::{Mapping, Pattern, Rule};
use crate::replica::{CheckpointPlace, Ignorable, SyncOptions};
use crate::runtime::retry::RetryPolicy;
use crate::sink::CollectionSink;

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "SCREAMING_SNAKE_CASE")]
enum IgnorableName {
    NoOpException,
    DuplicateKey,
    TableNotFound,
}

#[derive(Args)]
pub struct SyncFlags {
    #[command(flatten)]
    what: WhatFlags,
    #[command(flatten)]
    how: HowFlags,
    #[command(flatten)]
    connection: ConnectionFlags,
}

#[derive(Args)]
#[command(next_help_heading = "What to copy")]
struct WhatFlags {
    /// The source, as a URI or a profile. The connection flags are the target's
    #[arg(long, value_name = "URI|PROFILE")]
    from: SecretString,
    /// Source and target pairs: 'src.a,db.a keycolumns(x,y);src.%,db.%'
    #[arg(long, value_name = "MAPPING")]
    collections: String,
    /// Source or target names to leave out of a wildcard
    #[arg(long, value_name = "NAMES")]
    exclude: Vec<String>,
    /// Between the values of keycolumns. Default :
    #[arg(long, value_name = "TEXT")]
    key_separator: Option<String>,
    /// Make missing targets, with their options and indexes
    #[arg(long)]
    create: bool,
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
    /// Stop after this long without a change; 0 stops once caught up
    #[arg(long, visible_alias = "listen", value_name = "SECONDS|S", value_parser = values::listen)]
    lsn: Option<Listen>,
    /// Write nothing: list the keys that differ, and exit 7 if any do
    #[arg(long)]
    verify: bool,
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
    /// Count these errors and go on; several are joined by commas
    #[arg(long, ignore_case = true, value_delimiter = ',')]
    ignore: Vec<IgnorableName>,
    /// Inserts and updates store the whole document, whatever the target has
    #[arg(long)]
    upsert: bool,
    /// Keep the order across documents. Default true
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

fn pattern(flag: &str, text: &str) -> Result<Pattern> {
    let name =
        text.trim().parse::<Namespace>().ok().filter(|name| {
            !name.database.contains('%') && name.collection.matches('%').count() <= 1
        });
    name.map(Pattern).ok_or_else(|| {
        Error::usage(format!(
            "{flag} takes names such as shop.orders or shop.%, with at most one % after the dot"
        ))
    })
}

fn rule(text: &str) -> Result<Rule> {
    let flag = "-COLLECTIONS";
    let (source, rest) = text.split_once(',').ok_or_else(|| {
        Error::usage(
            "-COLLECTIONS takes pairs of source and target, as in 'shop.a,prod.a;shop.%,prod.%'",
        )
    })?;
    let (target, key_columns) = match rest.to_ascii_lowercase().find("keycolumns") {
        Some(at)
            if let Some(names) = rest[at + "keycolumns".len()..]
                .trim()
                .strip_prefix('(')
                .and_then(|names| names.strip_suffix(')')) =>
        {
            (&rest[..at], values::names("keycolumns", names)?)
        }
        _ if rest.contains([',', '(']) => {
            return Err(Error::usage(
                "in -COLLECTIONS, a ; goes between pairs, and only keycolumns(x,y) may follow a target",
            ));
        }
        _ => (rest, Vec::new()),
    };
    Ok(Rule {
        source: pattern(flag, source)?,
        target: pattern(flag, target)?,
        key_columns: key_columns.iter().map(|it| Path::dotted(it)).collect(),
    })
}

fn with_defaults(policy: RetryPolicy, seconds: u64) -> RetryPolicy {
    RetryPolicy {
        interval: policy.interval.or(Some(Duration::from_secs(seconds))),
        max_retries: policy.max_retries.or(Some(3)),
    }
}

impl SyncFlags {
    pub fn check(mut self, operands: &[String]) -> Result<SyncOptions> {
        if !operands.is_empty() {
            return Err(Error::usage(
                "there is an unexpected argument; put the value of -COLLECTIONS in quotes",
            ));
        }
        self.connection.may_lack_database = true;
        let (connection, what, how) = (self.connection.check()?, self.what, self.how);
        let rules: Vec<_> = what
            .collections
            .split(';')
            .filter(|pair| !pair.trim().is_empty())
            .map(rule)
            .collect::<Result<_>>()?;
        if rules.is_empty()
            || rules.iter().enumerate().any(|(index, rule)| {
                rules[..index].iter().any(|earlier| earlier.source == rule.source)
            })
        {
            return Err(Error::usage(
                "-COLLECTIONS must name each source once; a second target needs a second sync",
            ));
        }
        let databases = rules
            .iter()
            .map(|rule| &rule.target.0)
            .chain(&how.checkpoint_collection)
            .map(|name| &name.database);
        if google::is_firestore(&connection.target.uri)
            && let Some(other) = databases
                .into_iter()
                .find(|name| Some(*name) != connection.target.uri.default_database.as_ref())
        {
            return Err(Error::usage(format!(
                "a Firestore connection reaches only the database in its URL, which is not {other}"
            )));
        }
        let excluded = what
            .exclude
            .iter()
            .flat_map(|names| names.split([',', ';']))
            .map(|name| pattern("-EXCLUDE", name))
            .collect::<Result<_>>()?;
        let ignored = how.ignore.iter().map(|name| match name {
            IgnorableName::NoOpException => Ignorable::NoOpException,
            IgnorableName::DuplicateKey => Ignorable::DuplicateKey,
            IgnorableName::TableNotFound => Ignorable::TableNotFound,
        });
        let mut source = connection::on_its_own(&what.from).map_err(|error| error.at("-FROM"))?;
        source.startup_wait = connection.target.startup_wait;
        Ok(SyncOptions {
            source,
            target: connection.target,
            mapping: Mapping {
                rules,
                excluded,
                key_separator: what.key_separator.unwrap_or_else(|| ":".into()),
            },
            creates: what.create,
            once: what.once,
            changes_only: what.changes_only,
            start: what.start.map(|start| start.0),
            reloads: what.reload,
            idle_limit: what.lsn.and_then(values::idle_limit),
            batch_events: how.batch_policy.unwrap_or(1000),
            checkpoint: how
                .checkpoint_collection
                .map(CheckpointPlace::Collection)
                .or(how.checkpoint.map(CheckpointPlace::File))
                .unwrap_or(CheckpointPlace::Default),
            retry: with_defaults(connection.retry, 60),
            overload_retry: with_defaults(how.overload_retry.unwrap_or_default(), 10),
            ignored: ignored.collect(),
            upserts: how.upsert,
            is_ordered: how.ordered.unwrap_or(true),
            threads: how.threads.unwrap_or(CollectionSink::DEFAULT_THREADS),
            verifies: what.verify,
        })
    }
}
