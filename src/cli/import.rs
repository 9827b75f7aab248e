//! The flags of `import`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::connection::ConnectionFlags;
use super::line::Line;
use super::reading::{self, ReadingFlags};
use super::tools::ToolFlags;
use super::values;
use crate::command::import::Import;
use crate::error::{Error, Result};
use crate::format::path::{self, Path};
use crate::format::rejects::REJECTS;
use crate::format::table::convert::Blanks;
use crate::mongo::key::Key;
use crate::mongo::listen::Expect;
use crate::mongo::method::Mode;
use crate::mongo::write::Order;
use crate::runtime::trace;
use crate::sink::{CollectionSink, WriteOptions};
use crate::source::Files;
use crate::stage::Shaping;

#[derive(Clone, Copy, ValueEnum)]
enum ModeName {
    Insert,
    Upsert,
    Merge,
    Update,
    Delete,
}

#[derive(Args)]
pub struct ImportFlags {
    #[command(flatten)]
    connection: ConnectionFlags,
    #[command(flatten)]
    tools: ToolFlags,
    #[command(flatten)]
    write: WriteFlags,
    #[command(flatten)]
    pub reading: ReadingFlags,
    /// The names of the columns, where there is no header
    #[arg(long, value_name = "NAMES", help_heading = "Tables")]
    fields: Option<String>,
    /// Read the records of a rejects file again
    #[arg(long, value_name = "FILE", conflicts_with = "format", help_heading = "Input")]
    from_rejects: Option<String>,
    #[arg(long, hide = true, conflicts_with = "fields")]
    field_file: Option<PathBuf>,
    #[arg(long, hide = true)]
    file: Option<String>,
    #[arg(long, hide = true)]
    ignore_blanks: bool,
    #[arg(long, hide = true)]
    columns_have_types: bool,
    #[arg(long, hide = true)]
    use_array_index_fields: bool,
    #[arg(long, hide = true)]
    json_array: bool,
    #[arg(long, hide = true)]
    legacy: bool,
    #[arg(long, hide = true, ignore_case = true, value_parser = ["stop", "skipRow"])]
    parse_grace: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Writing")]
struct WriteFlags {
    /// update is a merge that never inserts. Default insert, or with -KEY an upsert that erases no field
    #[arg(long, ignore_case = true)]
    mode: Option<ModeName>,
    /// The fields that say which document a record is. Default _id
    #[arg(long, alias = "upsert-fields", value_name = "NAMES")]
    key: Option<String>,
    /// Index the key, if it has no index
    #[arg(long)]
    create_index: bool,
    /// Replace the contents, once everything has loaded with no reject
    #[arg(long)]
    drop: bool,
    /// Let -DROP leave the collection empty
    #[arg(long)]
    allow_empty: bool,
    /// Where bad records are added. Default mongopipe-rejects.jsonl
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,
    /// End at the first bad record, with all before it written
    #[arg(long, alias = "stop-on-error")]
    stop: bool,
    /// Keep the order of the file. Default false
    #[arg(long, value_name = "true|false", value_parser = values::truth)]
    ordered: Option<bool>,
    /// Batches in flight. Default 4
    #[arg(long, aliases = ["j", "num-insertion-workers"], value_name = "N", value_parser = values::threads)]
    threads: Option<usize>,
    /// Write nothing, and exit 7, unless there are N records, or N+ for at least N
    #[arg(long, value_name = "N|N+", value_parser = values::expect)]
    expect: Option<Expect>,
    /// Write nothing, and show what would change
    #[arg(long)]
    dry_run: bool,
    /// Make the import resumable
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    #[arg(long, hide = true)]
    maintain_insertion_order: bool,
    #[arg(long, hide = true, conflicts_with = "mode")]
    upsert: bool,
}

impl ImportFlags {
    pub fn check(self, shaping: Shaping, line: &Line) -> Result<Import> {
        let mut operands = line.operands.clone();
        let mut connection = self.tools.connect(self.connection, &mut operands)?;
        operands.extend(self.file);
        let from_rejects = self.from_rejects.is_some();
        values::refuse_if(
            from_rejects && !operands.is_empty(),
            "-FROMREJECTS takes the place of the files",
        )?;
        operands.extend(self.from_rejects);
        let locations = reading::locations(operands)?;
        let paths: Vec<_> = locations.iter().filter_map(|location| location.local_path()).collect();
        if let (None, [only], 1) = (&connection.collection, &paths[..], locations.len())
            && let Some(stem) = only
                .file_prefix()
                .and_then(|stem| stem.to_str())
                .filter(|_| !from_rejects && !self.write.drop)
        {
            trace::note(format_args!("no collection is named, so it is {stem}"));
            connection.collection = Some(stem.to_owned());
        }
        let names = match &self.field_file {
            Some(path) => Some(reading::field_file(path)?),
            None => self.fields.as_deref().map(reading::list),
        };
        let blanks = if self.reading.header_line
            && self.reading.is_like_mongoimport
            && !self.ignore_blanks
        {
            Blanks::Text
        } else {
            Blanks::Skip
        };
        let mut reading = self.reading.check(names, blanks)?;
        (reading.layout.names_have_types, reading.layout.numbers_are_indexes) =
            (self.columns_have_types, self.use_array_index_fields);
        reading.kind.format = from_rejects.then_some(&REJECTS).or(reading.kind.format);
        let flags = self.write;
        let mode = match flags.mode {
            Some(ModeName::Insert) if flags.key.is_some() => {
                return Err(Error::usage("-MODE insert uses no -KEY"));
            }
            Some(ModeName::Delete | ModeName::Update) if flags.drop => {
                return Err(Error::usage("-DROP leaves nothing for -MODE delete or update"));
            }
            Some(ModeName::Upsert) => Mode::Upsert,
            Some(ModeName::Merge) => Mode::Merge,
            Some(ModeName::Update) => Mode::Update,
            Some(ModeName::Delete) => Mode::Delete,
            None if flags.key.is_some() || flags.upsert => Mode::Upsert,
            Some(ModeName::Insert) | None => Mode::Insert,
        };
        let key = flags.key.as_deref().map(key).transpose()?.unwrap_or_default();
        let is_mode_implied = flags.mode.is_none()
            && flags.key.is_some()
            && !flags.upsert
            && !line.has_spelling("upsertfields");
        if flags.checkpoint.is_some() {
            shaping.check_resumable("-CHECKPOINT")?;
        }
        let order = match (flags.stop || flags.maintain_insertion_order, flags.ordered) {
            (true, _) => Order::UntilRefusal,
            (_, Some(true)) => Order::Kept,
            _ => Order::Any,
        };
        let rejects = flags.rejects.unwrap_or_else(|| "mongopipe-rejects.jsonl".into());
        if rejects.canonicalize().is_ok_and(|rejects| {
            paths.iter().any(|path| path.canonicalize().is_ok_and(|path| path == rejects))
        }) {
            return Err(Error::usage(
                "the rejects file is among the inputs; name another with -REJECTS",
            ));
        }
        let write = WriteOptions {
            namespace: connection.namespace()?,
            mode,
            key,
            order,
            threads: flags.threads.unwrap_or(CollectionSink::DEFAULT_THREADS),
            creates_index: flags.create_index,
            replaces: flags.drop,
            allows_empty: flags.allow_empty,
            is_resumable: flags.checkpoint.is_some(),
        };
        Ok(Import {
            target: connection.target,
            retry: connection.retry,
            files: Files { locations, reading },
            reading_flags: line.settings(&reading::SHAPING),
            shaping,
            write,
            rejects,
            checkpoint: flags.checkpoint.filter(|_| !flags.dry_run),
            is_mode_implied,
            expect: flags.expect,
            is_dry_run: flags.dry_run,
        })
    }
}

/// A column's name may be any text, such as `Cust No.`.
fn key(text: &str) -> Result<Key> {
    let paths = path::list("-KEY", &[text])?;
    let is_operator =
        |path: &Path| path.steps.iter().any(|it| it.name().is_some_and(|it| it.starts_with('$')));
    values::refuse_if(paths.iter().any(is_operator), "-KEY takes field names, such as a,b.c")?;
    Ok(Key(paths))
}
