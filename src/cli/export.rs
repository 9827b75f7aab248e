//! The flags of `export`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use jiff::tz::TimeZone;

use super::arguments::ArgumentFlags;
use super::connection::ConnectionFlags;
use super::output;
use super::query::QueryFlags;
use super::reading::{field_file, format_name, zone};
use super::tools::ToolFlags;
use super::values::{self, Form, StyleName};
use crate::checkpoint::sealed::Seal;
use crate::command::export::Export;
use crate::error::{Error, Result};
use crate::format::json::{JSON, JSON_LINES, Style};
use crate::format::name::{self, Compression};
use crate::format::path::{Path, is_index};
use crate::format::print::Writing;
use crate::format::table::flatten::Flattener;
use crate::format::{FieldChanges, Format, raw};
use crate::mongo::arguments::Context;
use crate::mongo::scan;
use crate::pipeline;
use crate::stage::Shaping;
use crate::storage::series::{Parts, Template};
use crate::storage::{self, Location, local};

#[derive(Clone, Copy, clap::ValueEnum)]
enum CompressionName {
    None,
    Gzip,
    Zstd,
}

#[derive(Args)]
pub struct ExportFlags {
    #[command(flatten)]
    connection: ConnectionFlags,
    #[command(flatten)]
    tools: ToolFlags,
    #[command(flatten)]
    query: QueryFlags,
    #[command(flatten)]
    arguments: ArgumentFlags,
    #[command(flatten)]
    output: OutputFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
struct OutputFlags {
    /// It appears whole or not at all, and may hold {date}, {time} and {n}. Default: standard output
    #[arg(long, visible_alias = "o", value_name = "FILE")]
    out: Option<PathBuf>,
    /// Start a new file before one passes this size, such as 100M; needs {n} in -OUT
    #[arg(long, value_name = "SIZE", value_parser = output::size, requires = "out")]
    max_size: Option<u64>,
    /// json is one array. Default: by the file's extension, else jsonl, as for .json
    #[arg(long, ignore_case = true, value_parser = format_name(|it| it.encoder.is_some()))]
    format: Option<&'static Format>,
    /// Default: by the file's extension
    #[arg(long, ignore_case = true)]
    compression: Option<CompressionName>,
    /// Default exact, which reads back to the same bytes
    #[arg(long, alias = "json-format", ignore_case = true)]
    json: Option<StyleName>,
    /// Indent JSON
    #[arg(long)]
    pretty: bool,
    /// Between cells: one character, or tab
    #[arg(long, value_name = "CHARACTER", value_parser = values::separator)]
    separator: Option<u8>,
    /// Leave out the header row
    #[arg(long, alias = "no-header-line")]
    no_header: bool,
    /// Put no ' before text that a spreadsheet would run
    #[arg(long)]
    raw_text: bool,
    /// Start CSV with the mark by which Excel knows UTF-8
    #[arg(long)]
    bom: bool,
    /// For the dates in a table and in -OUT, such as Europe/Berlin. Default UTC
    #[arg(long, value_name = "ZONE", value_parser = zone)]
    time_zone: Option<TimeZone>,
    /// Read this many ranges side by side
    #[arg(long, value_name = "N", value_parser = values::threads)]
    threads: Option<usize>,
    /// Make the export resumable; needs -OUT
    #[arg(long, value_name = "FILE", requires = "out")]
    checkpoint: Option<PathBuf>,
    /// Export only part K of N, so that N machines can share the work
    #[arg(long, value_name = "K/N", value_parser = part)]
    part: Option<(u32, u32)>,
    #[arg(long = "type", hide = true, ignore_case = true, conflicts_with = "format", value_parser = ["json", "csv"])]
    tools_format: Option<String>,
    #[arg(long, hide = true)]
    json_array: bool,
    #[arg(long, hide = true, conflicts_with = "query")]
    query_file: Option<PathBuf>,
    #[arg(long, hide = true, conflicts_with = "fields")]
    field_file: Option<PathBuf>,
    #[arg(long, hide = true)]
    assert_exists: bool,
    #[arg(long, hide = true)]
    force_table_scan: bool,
}

fn part(text: &str) -> Form<(u32, u32)> {
    let numbers =
        text.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
    numbers
        .filter(|(index, count)| (1..=*count).contains(index))
        .ok_or("expected K/N, with K from 1 to N")
}

fn locate(template: &Template, max_size: Option<u64>) -> Result<Location> {
    let now = template.now();
    let location = storage::locate(now.text.as_ref())?;
    let Some(path) = location.local_path().filter(|_| now.is_numbered()) else {
        values::refuse_if(
            max_size.is_some(),
            "--max-size needs {n} in the name of -OUT, as in orders-{n}.csv",
        )?;
        return Ok(location);
    };
    let numbered = Template { text: path.to_string_lossy().into_owned(), ..now };
    match max_size {
        Some(_) => Ok(Arc::new(Parts::new(numbered)?)),
        None => Ok(local::file(&numbered.next_numbered())),
    }
}

/// Refuses a column that picks an element of an array which a stage changes.
fn check_indexes(names: &[String], changes: &FieldChanges) -> Result<()> {
    let has_index = |name: &str| name.split('.').skip(1).any(is_index);
    // These change which element a number picks, or what is inside it.
    let omitted = changes.omitted.iter().filter(|path| has_index(path));
    let inner = changes.old_names().filter(|old| old.steps.len() > 1);
    for path in changes.unwound.iter().chain(omitted).chain(inner) {
        let is_affected =
            |name: &&String| has_index(name) && name.split('.').next() == path.split('.').next();
        if let Some(name) = names.iter().find(is_affected) {
            return Err(Error::usage(format!(
                "-FIELDS cannot pick {name} by its number while {path} is reshaped"
            )));
        }
    }
    Ok(())
}

/// The columns that `-FIELDS` lists, as the stages leave them.
fn columns(names: &str, changes: &FieldChanges) -> Result<Flattener> {
    let names = values::names("-FIELDS", names)?;
    check_indexes(&names, changes)?;
    let kept = names.iter().filter(|name| !changes.omits(name));
    let mut paths: Vec<_> = kept.map(|name| Path::dotted(&changes.final_name(name))).collect();
    // A field may move out of a listed subdocument.
    let moved =
        changes.old_names().filter(|old| names.iter().any(|name| Path::dotted(name).covers(old)));
    let moved: Vec<_> = moved.map(|old| Path::dotted(&changes.final_name(old))).collect();
    let added = moved
        .iter()
        .chain(&changes.added)
        .filter(|added| !paths.iter().any(|path| path.covers(added)));
    paths.extend(added.map(|added| Path::dotted(added)).collect::<Vec<_>>());
    values::refuse_if(paths.is_empty(), "--omit leaves none of -FIELDS")?;
    Flattener::of(&paths)
}

impl ExportFlags {
    pub fn check(mut self, mut shaping: Shaping, mut operands: Vec<String>) -> Result<Export> {
        let connection = self.tools.connect(self.connection, &mut operands)?;
        if !operands.is_empty() {
            return Err(Error::usage(
                "there is an unexpected argument; the file to write follows -OUT, and a query -Q, in quotes",
            ));
        }
        let flags = self.output;
        if let Some(path) = &flags.field_file {
            self.query.fields = Some(field_file(path)?.join(","));
        }
        let setting = self.arguments.check()?;
        let mut query = self.query.check(&setting)?;
        if let Some(path) = &flags.query_file {
            query.filter = Some(setting.document(
                "--queryFile",
                values::json_file("--queryFile", path)?,
                Context::Query,
            )?);
        }
        if let Some((index, count)) = flags.part {
            query = query.and(&scan::share(index - 1, count));
        }
        if query.stores_results() {
            return Err(Error::usage(
                "$out and $merge leave nothing to export; run them with `get`",
            ));
        }
        let drops_id = query.projection.as_deref().is_some_and(|fields| {
            raw::elements(fields).any(|(name, _)| name.starts_with(b"_id."))
                || raw::get(fields, "_id")
                    .is_some_and(|id| !id.is_true() && id.as_integer() != Some(1))
        });
        let is_reordered = query.sort.is_some()
            || query.pipeline.is_some()
            || query.skip > 0
            || query.limit.is_some()
            || query.collation.is_some();
        if (flags.checkpoint.is_some() || flags.threads > Some(1)) && (is_reordered || drops_id) {
            return Err(Error::usage(
                "-CHECKPOINT and -THREADS read in _id order, so they cannot go with -SORT, -PIPELINE, -SKIP, -LIMIT, -COLLATION, or -FIELDS that change _id",
            ));
        }
        let path = flags.out.clone().unwrap_or_else(|| "-".into());
        let name = path.to_string_lossy();
        let template = output::template(&name, flags.time_zone.as_ref());
        let out = locate(&template, flags.max_size)?;
        let (by_name, packing) = name::by_name(&name);
        // mongoexport writes lines to a `.json` file, and mongoimport expects them there.
        let implied = flags.tools_format.as_deref().and_then(Format::named).or(by_name);
        let format = flags.format.or(implied.filter(|it| **it != JSON)).unwrap_or(&JSON_LINES);
        let format = if flags.json_array && *format == JSON_LINES { &JSON } else { format };
        let is_foreign = packing.archive.is_some()
            || flags.compression.is_none() && name::has_foreign_compression(&name)
            || flags.format.is_none()
                && flags.tools_format.is_none()
                && name::has_foreign_format(&name);
        let Some(encoder) = format.encoder.filter(|_| !is_foreign) else {
            return Err(Error::usage(
                "-OUT takes a file of JSON, CSV, TSV or BSON, which may end in .gz or .zst, or of xlsx",
            )
            .then("To use this name all the same, give -FORMAT and -COMPRESSION"));
        };
        values::refuse_if(
            flags.checkpoint.is_some() && out.local_path().is_none(),
            "with -CHECKPOINT, -OUT must be an ordinary file",
        )?;
        let listed = self.query.fields.as_deref();
        let listed = listed.filter(|names| {
            format.is_untyped && !values::is_json(names) && !names.starts_with('-')
        });
        let changes = pipeline::changes_of(&shaping.stages);
        let columns = listed.map(|names| columns(names, &changes)).transpose()?;
        // The table picks its own fields, by the names that they have after the stages.
        if columns.is_none() {
            self.query.pick_literal_names(&mut query, &mut shaping)?;
        } else if !shaping.stages.is_empty() {
            query.projection = None;
        }
        let writing = Writing {
            style: flags.json.map_or(Style::Exact, Style::from),
            pretty: flags.pretty,
            separator: flags.separator,
            has_header: !flags.no_header,
            guards_formulas: !flags.raw_text,
            has_byte_order_mark: flags.bom,
            zone: flags.time_zone,
            columns,
        };
        let compression = flags.compression.map_or(packing.compression, |name| match name {
            CompressionName::None => None,
            CompressionName::Gzip => Some(Compression::Gzip),
            CompressionName::Zstd => Some(Compression::Zstd),
        });
        let is_text_table = format.is_untyped && !format.is_binary;
        let is_binary = format.is_binary || compression.is_some();
        for (is_wrong, mistake) in [
            (flags.bom && !is_text_table, "--bom is for CSV and TSV"),
            (
                writing.zone.is_some() && !format.is_untyped && !template.is_dated(),
                "--timezone is for the dates in a table, and for {date} and {time}",
            ),
            (
                format.is_untyped && format.is_binary && compression.is_some(),
                "xlsx is compressed already",
            ),
            (
                is_binary && name == "-" && std::io::stdout().is_terminal(),
                "this output is binary, and is not written to a terminal; give -OUT, or a pipe",
            ),
        ] {
            values::refuse_if(is_wrong, mistake)?;
        }
        let masks_id = changes.masked.iter().any(|path| Path::dotted("_id").covers(path));
        let seal =
            shaping.mask_key.as_ref().filter(|_| masks_id).map(|key| key.derive("checkpoint"));
        if flags.checkpoint.is_some() {
            shaping.check_resumable("-CHECKPOINT")?;
            values::refuse_if(
                masks_id && seal.is_none(),
                "-CHECKPOINT needs --mask-key-file, to encrypt the _id at which it has arrived",
            )?;
        }
        // Only one file of text or BSON can grow from where a checkpoint says.
        let can_grow = flags.max_size.is_none() && !(format.is_untyped && format.is_binary);
        let finds_columns = format.is_untyped && writing.columns.is_none();
        Ok(Export {
            namespace: connection.namespace()?,
            target: connection.target,
            retry: connection.retry,
            query,
            shaping,
            encoder,
            finds_columns,
            sets_aside: finds_columns || flags.checkpoint.is_some() && !can_grow,
            max_bytes: flags.max_size,
            writing,
            compression,
            out,
            threads: flags.threads.unwrap_or(1),
            checkpoint: flags.checkpoint,
            seal: Seal(seal),
        })
    }
}
