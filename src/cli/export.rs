//! The flags of `export`.

use std::path::PathBuf;

use clap::Args;

use super::arguments::ArgumentFlags;
use super::connection::ConnectionFlags;
use super::query::QueryFlags;
use super::reading::{field_file, format_name};
use super::tools::ToolFlags;
use super::values::{self, Form, StyleName};
use crate::command::export::Export;
use crate::error::{Error, Result};
use crate::format::json::{JSON, JSON_LINES, Style};
use crate::format::name::{self, Compression};
use crate::format::path::Path;
use crate::format::print::Writing;
use crate::format::table::flatten::Flattener;
use crate::format::{Format, raw};
use crate::mongo::arguments::Context;
use crate::mongo::scan;
use crate::stage::Shaping;
use crate::storage;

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
    /// It appears whole or not at all. Default: standard output
    #[arg(long, visible_alias = "o", value_name = "FILE")]
    out: Option<PathBuf>,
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

impl ExportFlags {
    pub fn check(mut self, shaping: Shaping, mut operands: Vec<String>) -> Result<Export> {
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
        let (out, name) = (storage::locate(&path)?, path.to_string_lossy());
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
                "-OUT takes a file of JSON, CSV, TSV or BSON, which may end in .gz or .zst",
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
        let columns = |names| {
            let names = values::names("-FIELDS", names)?;
            Flattener::of(&names.iter().map(|name| Path::dotted(name)).collect::<Vec<_>>())
        };
        let writing = Writing {
            style: flags.json.map_or(Style::Exact, Style::from),
            pretty: flags.pretty,
            separator: flags.separator,
            has_header: !flags.no_header,
            guards_formulas: !flags.raw_text,
            columns: listed.map(columns).transpose()?,
        };
        let compression = flags.compression.map_or(packing.compression, |name| match name {
            CompressionName::None => None,
            CompressionName::Gzip => Some(Compression::Gzip),
            CompressionName::Zstd => Some(Compression::Zstd),
        });
        Ok(Export {
            namespace: connection.namespace()?,
            target: connection.target,
            retry: connection.retry,
            query,
            shaping,
            encoder,
            finds_columns: format.is_untyped && writing.columns.is_none(),
            writing,
            compression,
            out,
            threads: flags.threads.unwrap_or(1),
            checkpoint: flags.checkpoint,
        })
    }
}
