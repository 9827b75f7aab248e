//! The flags of `watch`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use jiff::tz::TimeZone;

use super::arguments::ArgumentFlags;
use super::connection::ConnectionFlags;
use super::metrics::MetricsFlag;
use super::output;
use super::values::{self, Quantity, StyleName};
use crate::command::adapter::Listen;
use crate::command::watch::Watch;
use crate::error::{Error, Result};
use crate::format::json::{JSON, JSON_LINES, Style};
use crate::format::name::{self, Compression};
use crate::format::raw::{self, Value, kind};
use crate::handler::{Handler, Webhook};
use crate::mongo::changes::{Scope, Watched};
use crate::mongo::query::BATCH_SIZE;
use crate::mongo::session::Pace;
use crate::sink::{Delivery, EventFiles, HandlerSink};
use crate::source::StreamLimits;
use crate::storage::{self, series::Template};

const HANDLER_TIMEOUT: Duration = Duration::from_secs(300);
/// The fields that only the output has, and the server's for each.
const OUTPUT_FIELDS: [(&str, &str); 5] = [
    ("databaseName", "ns.db"),
    ("collectionName", "ns.coll"),
    ("namespace", "ns.db and ns.coll"),
    ("namespaceDocument", "ns"),
    ("resumeToken", "_id"),
];

#[derive(Clone, Copy, ValueEnum)]
enum FullDocument {
    Default,
    #[value(alias = "updateLookup")]
    Lookup,
    Post,
}

#[derive(Args)]
pub struct WatchFlags {
    #[command(flatten)]
    metrics: MetricsFlag,
    #[command(flatten)]
    connection: ConnectionFlags,
    #[command(flatten)]
    stream: StreamFlags,
    #[command(flatten)]
    arguments: ArgumentFlags,
    #[command(flatten)]
    delivery: DeliveryFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Stream")]
struct StreamFlags {
    /// For updates: only the description, the current document, or the stored post-image
    #[arg(long, ignore_case = true)]
    full_doc: Option<FullDocument>,
    /// Add the stored pre-image
    #[arg(long)]
    before: bool,
    /// Go on after a drop or rename. Default true
    #[arg(long, value_name = "true|false", value_parser = values::truth)]
    keep_alive: Option<bool>,
    /// Stages for the stream, as JSON or a file: URL. May repeat
    #[arg(long, value_name = "JSON")]
    pipeline: Vec<String>,
    /// Where to begin without a checkpoint: now, an ISO time, or seconds:increment
    #[arg(long, value_name = "TIME", value_parser = values::start)]
    start: Option<values::Start>,
    /// The resume point. Default with a handler or -OUT: a file in your state folder
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Stop at the time when the run started
    #[arg(long, conflicts_with = "lsn")]
    once: bool,
    /// Stop after N events
    #[arg(long, visible_alias = "quantity", value_name = "N|S", value_parser = values::quantity)]
    qty: Option<Quantity>,
    /// Stop after this long without an event; 0 stops once caught up
    #[arg(long, visible_alias = "listen", value_name = "SECONDS|S", value_parser = values::listen)]
    lsn: Option<Listen>,
}

#[derive(Args)]
#[command(next_help_heading = "Delivery")]
struct DeliveryFlags {
    /// Run a shell command for each event, with the event on its standard input
    #[arg(long, value_name = "COMMAND", conflicts_with = "post")]
    exec: Option<String>,
    /// Send each event in an HTTP POST
    #[arg(long, value_name = "URL")]
    post: Option<String>,
    /// 'Name: value', or a file: URL of such lines. May repeat
    #[arg(long, value_name = "HEADER", requires = "post")]
    header: Vec<String>,
    /// Write the events to new files of JSON Lines. It may hold {date}, {time} and {n}
    #[arg(long, value_name = "FILE", conflicts_with_all = ["exec", "post", "burst"])]
    out: Option<String>,
    /// Start a new file before one passes this size, such as 100M
    #[arg(long, value_name = "SIZE", value_parser = output::size, requires = "out")]
    max_size: Option<u64>,
    /// For {date} and {time}, such as Europe/Berlin. Default UTC
    #[arg(long, value_name = "ZONE", value_parser = super::reading::zone, requires = "out")]
    time_zone: Option<TimeZone>,
    /// Deliver arrays of up to N waiting events
    #[arg(long, value_name = "N", value_parser = values::count)]
    burst: Option<u64>,
    /// Take a handler for hung after this long; 0 is never. Default 300
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    handler_timeout: Option<Duration>,
    /// Add events that keep failing to this file, and go on
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,
    /// The server's own event
    #[arg(long)]
    raw: bool,
    /// Default exact
    #[arg(long, ignore_case = true)]
    json: Option<StyleName>,
}

impl WatchFlags {
    pub fn check(self, operands: &[String]) -> Result<Watch> {
        if !operands.is_empty() {
            return Err(Error::usage(
                "there is an unexpected argument; put the command of -EXEC in quotes",
            ));
        }
        let (connection, setting, stream, delivery) =
            (self.connection.check()?, self.arguments.check()?, self.stream, self.delivery);
        let scope = match connection.collection.as_deref() {
            None | Some("<none>") => Scope::Database(connection.database.clone()),
            Some(_) => Scope::Collection(connection.namespace()?),
        };
        // An image that the server lacks is an error, rather than an event that lacks it.
        let mut options = Vec::new();
        match stream.full_doc {
            Some(FullDocument::Lookup) => {
                raw::put_string(&mut options, "fullDocument", "updateLookup")
            }
            Some(FullDocument::Post) => raw::put_string(&mut options, "fullDocument", "required"),
            Some(FullDocument::Default) | None => {}
        }
        if stream.before {
            raw::put_string(&mut options, "fullDocumentBeforeChange", "required");
        }
        let stages = stream
            .pipeline
            .iter()
            .map(|text| setting.pipeline(text))
            .collect::<Result<Vec<_>>>()?
            .concat();
        check_fields(&stages)?;
        let mut headers = Vec::new();
        for header in delivery.header {
            match values::file_url(&header, &setting.folder).filter(|_| !header.contains(": ")) {
                Some(path) => headers.extend(super::reading::field_file(&path)?),
                None => headers.push(header),
            }
        }
        let post = delivery.post.map(|url| Webhook::new(&url, &headers)).transpose()?;
        let burst =
            delivery.burst.filter(|burst| *burst > 0).map(|burst| burst.min(100_000) as u32);
        let idle_limit = stream.lsn.and_then(values::idle_limit);
        // Whole bursts fit a reply, and an idle limit is noticed in time.
        let batch_size = burst.map_or(BATCH_SIZE, |burst| burst * (BATCH_SIZE / burst).max(1));
        let wait = idle_limit
            .or(stream.once.then_some(Duration::ZERO))
            .map_or(Duration::from_secs(1), |limit| {
                (limit / 4).clamp(Duration::from_millis(50), Duration::from_secs(1))
            });
        let form = Delivery {
            is_raw: delivery.raw,
            style: delivery.json.map_or(Style::Exact, Style::from),
            burst: burst.map(|burst| burst as usize),
        };
        let files = |name: String| {
            let (template, compression) = event_files(&name, delivery.time_zone.as_ref())?;
            Ok::<_, Error>(EventFiles::new(form, template, compression, delivery.max_size))
        };
        Ok(Watch {
            files: delivery.out.map(files).transpose()?,
            watched: Watched {
                scope,
                options,
                stages,
                pace: Pace { batch_size, wait: Some(wait) },
                retry: connection.retry.endless_by_default(),
            },
            target: connection.target,
            start: stream.start.map(|start| start.0),
            checkpoint: stream.checkpoint,
            metrics: self.metrics.address,
            limits: StreamLimits {
                keeps_alive: stream.keep_alive.unwrap_or(true),
                quantity: stream.qty.and_then(|quantity| {
                    if let Quantity::AtMost(count) = quantity { Some(count) } else { None }
                }),
                idle_limit,
                is_once: stream.once,
            },
            sink: HandlerSink {
                delivery: form,
                handler: delivery.exec.map(Handler::Process).or(post.map(Handler::Post)),
                timeout: Some(delivery.handler_timeout.unwrap_or(HANDLER_TIMEOUT))
                    .filter(|timeout| !timeout.is_zero()),
                retry: connection.retry,
            },
            rejects: delivery.rejects,
        })
    }
}

fn event_files(name: &str, zone: Option<&TimeZone>) -> Result<(Template, Option<Compression>)> {
    let (format, packing) = name::by_name(name);
    let location = storage::locate(name.as_ref())?;
    let is_foreign = packing.archive.is_some()
        || name::has_foreign_compression(name)
        || name::has_foreign_format(name)
        || format.is_some_and(|format| ![&JSON, &JSON_LINES].contains(&format));
    let path = location.local_path().filter(|_| !is_foreign).ok_or_else(|| {
        Error::usage("-OUT takes an ordinary file of JSON Lines, which may end in .gz or .zst")
    })?;
    Ok((output::template(&path.to_string_lossy(), zone), packing.compression))
}

/// Refuses a stage that reads one of [`OUTPUT_FIELDS`], unless an earlier stage has made it.
fn check_fields(stages: &[Vec<u8>]) -> Result<()> {
    let is_in = |paths: &[&[u8]], field: &str| {
        paths.iter().any(|path| path.split(|byte| *byte == b'.').next() == Some(field.as_bytes()))
    };
    let mut made = Vec::new();
    for (name, body) in stages.iter().flat_map(|stage| raw::elements(stage)) {
        let (mut read, made_earlier) = (Vec::new(), made.len());
        match (name, body.as_document()) {
            (b"$match", _) => filter_paths(body, &mut read),
            (b"$unset", _) => {
                read.extend(body.items().chain([body]).filter_map(Value::as_str).map(str::as_bytes))
            }
            (b"$project" | b"$addFields" | b"$set", Some(fields)) => {
                for (path, value) in raw::elements(fields) {
                    let only_picks = name == b"$project" && is_projection_flag(value);
                    if only_picks { &mut read } else { &mut made }.push(path);
                    expression_paths(value, &mut read);
                }
            }
            // Its paths then start at each nested document too.
            (b"$redact", _) if memchr::memmem::find(body.bytes, b"$$DESCEND").is_some() => {}
            _ => expression_paths(body, &mut read),
        }
        let mut fields = OUTPUT_FIELDS.iter().filter(|(ours, _)| is_in(&read, ours));
        if let Some((ours, theirs)) = fields.find(|(ours, _)| !is_in(&made[..made_earlier], ours)) {
            return Err(Error::usage(format!(
                "-PIPELINE runs on the server's event, which has no {ours}; use {theirs}"
            )));
        }
        // The event may now have any field.
        if matches!(name, b"$replaceRoot" | b"$replaceWith") {
            break;
        }
    }
    Ok(())
}

fn is_projection_flag(value: Value) -> bool {
    match value.as_document() {
        Some(fields) => raw::elements(fields)
            .all(|(key, value)| !key.starts_with(b"$") && is_projection_flag(value)),
        None => matches!(value.kind, kind::BOOL | kind::INT32 | kind::INT64 | kind::DOUBLE),
    }
}

fn filter_paths<'a>(filter: Value<'a>, paths: &mut Vec<&'a [u8]>) {
    for (key, value) in filter.as_document().into_iter().flat_map(raw::elements) {
        match key {
            b"$and" | b"$or" | b"$nor" => value.items().for_each(|it| filter_paths(it, paths)),
            b"$expr" => expression_paths(value, paths),
            path => paths.push(path),
        }
    }
}

fn expression_paths<'a>(expression: Value<'a>, paths: &mut Vec<&'a [u8]>) {
    if let Some(text) = expression.as_str() {
        let path = ["$$ROOT.", "$$CURRENT.", "$"].iter().find_map(|root| text.strip_prefix(root));
        paths.extend(path.map(str::as_bytes));
    } else if expression.is_container() {
        for (key, value) in raw::elements(expression.bytes).filter(|(key, _)| *key != b"$literal") {
            paths.extend(value.as_str().filter(|_| key == b"$getField").map(str::as_bytes));
            expression_paths(value, paths);
        }
    }
}
