//! `load`: a query's results, or files, into a MonetDB table in one transaction.

use std::path::PathBuf;

use encoding_rs::Encoding;
use jiff::tz::TimeZone;

use crate::checkpoint::new_run_id;
use crate::connect::Endpoint;
use crate::error::{Error, IoContext, Result};
use crate::format::schema::{Schema, Sort};
use crate::format::table::convert::Type;
use crate::format::table::flatten::Flattener;
use crate::monetdb::cell::CellWriter;
use crate::monetdb::link::{Address, Database, Link};
use crate::monetdb::rows::{RowEncoder, find_column};
use crate::monetdb::schema::propose;
use crate::monetdb::sql::Column;
use crate::mongo::query::Query;
use crate::mongo::server::Server;
use crate::mongo::session::Session;
use crate::mongo::{Namespace, catalog};
use crate::pipeline::{self, Count, OnReject, Rejects, Saved, Source, Stages, Tracker};
use crate::runtime::progress::Progress;
use crate::runtime::retry::RetryPolicy;
use crate::runtime::signal;
use crate::runtime::task::off_thread;
use crate::sink::{self, SqlOptions, SqlSink, Surveying};
use crate::source::{FileSource, Files, Inputs, MaskedPaths, Passes, QuerySource};
use crate::stage::Shaping;
use crate::storage::Location;
use crate::storage::temporary::Temporary;

pub enum Rows {
    Query { target: Box<Endpoint>, retry: RetryPolicy, namespace: Namespace, query: Box<Query> },
    Files(Box<Files>),
}

pub struct Load {
    pub rows: Rows,
    pub shaping: Shaping,
    /// A script or a dry run can do without.
    pub address: Option<Address>,
    pub sql: SqlOptions,
    pub creates: bool,
    pub truncates: bool,
    pub allows_empty: bool,
    pub keeps_case: bool,
    pub verbatim: Vec<String>,
    pub log: Option<PathBuf>,
    pub script: Option<(Location, &'static Encoding)>,
    pub is_dry_run: bool,
}

/// The table as it is. It has no columns if it is not there, or there is no server to ask.
#[derive(Default)]
struct Table {
    database: Option<Database>,
    columns: Vec<Column>,
    has_keys: bool,
}

/// What a file's cells are read as, where the table's column would otherwise get changed text.
fn types_for_files(load: &Load, columns: &[Column]) -> Vec<(String, Option<Type>)> {
    let map = &load.sql.map;
    let by_name = columns
        .iter()
        .map(|column| (column.name.clone(), column.name.clone()))
        .chain(load.verbatim.iter().map(|name| (name.clone(), name.clone())));
    let pairs: Vec<_> = if map.is_empty() {
        by_name.collect()
    } else {
        map.iter().map(|(name, path)| (name.clone(), path.to_string())).collect()
    };
    let typed = pairs.into_iter().filter_map(|(name, path)| {
        let column = find_column(columns, &name).map(|index| &columns[index]);
        match column.map(|column| (column.is_text(), column.kind.as_str())) {
            Some((true, _)) => Some((path, Some(Type::Text))),
            found if load.verbatim.iter().any(|verbatim| verbatim.eq_ignore_ascii_case(&name)) => {
                Some((path, Some(if found.is_some() { Type::Unconverted } else { Type::Text })))
            }
            Some((_, "tinyint" | "smallint" | "int" | "bigint")) => Some((path, Some(Type::Int64))),
            Some((_, "decimal")) => Some((path, Some(Type::Decimal))),
            Some((_, "json")) => Some((path, Some(Type::Json))),
            Some((_, "blob")) => Some((path, Some(Type::Hex))),
            _ => (!map.is_empty()).then_some((path, None)),
        }
    });
    typed.chain((!map.is_empty()).then(|| ("*".into(), Some(Type::Text)))).collect()
}

pub async fn run(mut load: Load) -> Result<()> {
    let on_reject = match &load.sql.rejects {
        Some(_) if load.is_dry_run => OnReject::Job,
        Some(path) => OnReject::Keep(Rejects::new(path, &new_run_id())?),
        None => OnReject::Stop(SqlSink::ADVICE.into()),
    };
    let (address, log, name) = (load.address.take(), load.log.clone(), load.sql.table.clone());
    let table = off_thread(move || {
        let Some(address) = address else { return Ok(Table::default()) };
        let mut database = Database::connect(&address, log.as_deref())?;
        let (columns, has_keys) = database.describe(&name)?;
        Ok(Table { database: Some(database), columns, has_keys })
    });
    let table = table.await?;
    let is_new = table.columns.is_empty();
    if is_new && table.database.is_some() && !load.creates {
        return Err(Error::usage(format!(
            "there is no table {}; -CREATE makes it, and -QUOTEALL keeps the case of its name",
            load.sql.table
        )));
    }
    let paths: Vec<_> = load.sql.map.iter().map(|(_, path)| path.clone()).collect();
    let paths = if paths.is_empty() { Flattener::discovering() } else { Flattener::of(&paths)? };
    let schema = Schema::new(paths, Some(Sort::of));
    let stages = &load.shaping.stages;
    match &load.rows {
        Rows::Query { target, retry, namespace, query } => {
            let mut session = Session::start(&Server::connect(target, *retry).await?).await?;
            catalog::require(&mut session, namespace).await?;
            MaskedPaths::of(stages).check_query(&session.server, namespace, query).await?;
            let source = QuerySource::new(session, namespace, (**query).clone());
            if !is_new {
                return copy(&load, source, stages, table, None, on_reject).await;
            }
            // A second query could give other documents than those that the table was made for.
            let (aside, output) = Temporary::start()?;
            let mut surveying = Surveying::setting_aside(output, schema);
            pipeline::run(
                source,
                stages,
                &mut surveying,
                &mut Tracker::of(()).limited_to(load.shaping.rate),
            )
            .await
            .map_err(unchanged)?;
            surveying.sink.commit().await?;
            let source = FileSource::set_aside(aside, namespace.to_string());
            copy(&load, source, &Vec::new(), table, Some(surveying.schema), on_reject).await
        }
        Rows::Files(files) => {
            let (mut reading, types) =
                (files.reading.clone(), types_for_files(&load, &table.columns));
            reading.typing.stated_is_optional |= !types.is_empty();
            reading.typing.required = types;
            let passes = if is_new { Passes::Several } else { Passes::One };
            let inputs = files.open(passes, stages).await?;
            let inputs =
                Inputs::survey_and_report(inputs, reading, stages).await.map_err(unchanged)?;
            let source = || FileSource::of(inputs.clone());
            let schema = match is_new {
                true => Some(sink::survey(source(), stages, schema).await.map_err(unchanged)?),
                false => None,
            };
            copy(&load, source(), stages, table, schema, on_reject).await
        }
    }
}

/// `schema` is that of the rows, where the table has no columns yet.
async fn copy(
    load: &Load,
    source: impl Source,
    stages: &Stages,
    table: Table,
    schema: Option<Schema>,
    on_reject: OnReject,
) -> Result<()> {
    let mut sink = begin(load, table, schema)?;
    let mut tracker = Tracker::new(Saved::new(()), None, on_reject)
        .showing(Progress::new(None), "row")
        .limited_to(load.shaping.rate);
    let copied = pipeline::run(source, stages, &mut sink, &mut tracker).await;
    let summary = tracker.summary();
    if let Err(error) = copied.and_then(|()| check_complete(load, &sink, &summary)) {
        sink.roll_back().await;
        return Err(unchanged(error));
    }
    let _shield = signal::Shield::up();
    signal::await_write("commit", sink.commit()).await.flatten().map_err(unchanged)?;
    let shown = [Count::Read, Count::Loaded, Count::Rejected];
    tracker.verdict().and(if load.is_dry_run { Ok(()) } else { summary.print(&shown) })
}

fn unchanged(error: Error) -> Error {
    if error.is_in_doubt() { error } else { error.then("The table is as it was") }
}

fn begin(load: &Load, table: Table, schema: Option<Schema>) -> Result<SqlSink> {
    let (Table { database, mut columns, has_keys }, sql) = (table, &load.sql);
    let mut preamble = Vec::new();
    if let Some(schema) = schema {
        columns = propose(&schema, &sql.map, load.keeps_case)?;
        preamble.extend(load.creates.then(|| sql.table.create(&columns)));
    }
    preamble.extend(load.truncates.then(|| format!("TRUNCATE TABLE {}", sql.table)));
    let link = match (database, &load.script) {
        _ if load.is_dry_run => Link::DryRun,
        (_, Some((script, encoding))) => {
            Link::Script(script.create().cannot(format_args!("write {}", script.name()))?, encoding)
        }
        (database, None) => {
            Link::Server(database.ok_or_else(|| Error::usage("name the server with -TO"))?.into())
        }
    };
    // Only keys and unconverted text can make the server refuse a row that the encoder has passed.
    let is_checked =
        |column: &Column| matches!(column.kind.as_str(), "url" | "inet" | "char" | "varchar");
    let server_may_refuse = matches!(link, Link::Server(_))
        && (has_keys
            || !load.verbatim.is_empty()
            || sql.rejects.is_some() && columns.iter().any(is_checked));
    let zone = match &load.rows {
        Rows::Files(files) => files.reading.typing.spelling.zone.clone(),
        Rows::Query { .. } => None,
    };
    let cells = CellWriter::new(sql.delimiters.clone(), zone.unwrap_or(TimeZone::UTC));
    let encoder = RowEncoder::new(columns.clone(), &sql.map, &load.verbatim, cells)?;
    Ok(SqlSink::begin(link, preamble, columns, encoder, sql, server_may_refuse))
}

/// Refuses to commit what is probably a mistake.
fn check_complete(load: &Load, sink: &SqlSink, summary: &pipeline::Summary) -> Result<()> {
    let unused = sink.unused_paths();
    if !unused.is_empty() && summary.read > summary.rejected {
        return Err(Error::input(format!(
            "no record has {}, which -MAP names; paths keep their letter case",
            unused.join(" or ")
        ))
        .then("If this is right, leave its column out of -MAP"));
    }
    if load.truncates && summary.read == summary.rejected && !load.allows_empty {
        return Err(Error::input(
            "there are no rows to load; -ALLOWEMPTY lets -TRUNCATE empty the table",
        ));
    }
    Ok(())
}
