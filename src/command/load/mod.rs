//! `load`: a query's results, or files, into a MonetDB table in one transaction. Fetching,
//! encoding and sending each have a thread.

mod feed;
mod send;
mod source;

use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use encoding_rs::Encoding;
use feed::{Feeding, Surveying, check_map_is_used, replay};
use send::Sender;
pub use source::Source;

use super::print_line;
use crate::error::{Error, IoContext, Result};
use crate::format::spool::Spool;
use crate::format::table::convert::Type;
use crate::monetdb::cell::CellWriter;
use crate::monetdb::link::{Address, Database, Link};
use crate::monetdb::rows::{Encoder, find_column};
use crate::monetdb::schema::Proposal;
use crate::monetdb::sql::{Column, Delimiters, TableName};
use crate::rejects::Rejects;
use crate::runtime::progress::Progress;
use crate::runtime::signal;
use crate::runtime::task::{joined, off_thread};
use crate::storage::local::Replacement;

pub struct Load {
    pub source: Source,
    /// A script or a dry run can do without.
    pub address: Option<Address>,
    pub table: TableName,
    pub creates: bool,
    pub truncates: bool,
    pub allows_empty: bool,
    pub keeps_case: bool,
    /// Columns and their paths.
    pub map: Vec<(String, String)>,
    pub verbatim: Vec<String>,
    pub buffer_rows: usize,
    pub delimiters: Delimiters,
    pub log: Option<PathBuf>,
    pub script: Option<(PathBuf, &'static Encoding)>,
    pub is_dry_run: bool,
    pub rejects: Option<PathBuf>,
}

/// What a file's cells are read as, where the table's column would otherwise get a changed spelling.
fn types_for_files(load: &Load, columns: &[Column]) -> Vec<(String, Option<Type>)> {
    let by_name = columns
        .iter()
        .map(|column| (column.name.clone(), column.name.clone()))
        .chain(load.verbatim.iter().map(|name| (name.clone(), name.clone())));
    let pairs: Vec<_> = if load.map.is_empty() { by_name.collect() } else { load.map.clone() };
    let typed = pairs.into_iter().filter_map(|(name, path)| {
        let column = find_column(columns, &name).map(|index| &columns[index]);
        match column.map(|column| (column.is_text(), column.kind.as_str())) {
            _ if load.verbatim.iter().any(|verbatim| verbatim.eq_ignore_ascii_case(&name)) => {
                Some((path, Some(Type::Text)))
            }
            Some((true, _)) => Some((path, Some(Type::Text))),
            Some((_, "tinyint" | "smallint" | "int" | "bigint")) => Some((path, Some(Type::Int64))),
            Some((_, "decimal")) => Some((path, Some(Type::Decimal))),
            Some((_, "json")) => Some((path, Some(Type::Json))),
            Some((_, "blob")) => Some((path, Some(Type::Hex))),
            _ => Some((path, None)).filter(|_| !load.map.is_empty()),
        }
    });
    typed.chain((!load.map.is_empty()).then(|| ("*".into(), Some(Type::Text)))).collect()
}

pub async fn run(load: Load) -> Result<()> {
    let load = Arc::new(load);
    let rejects = load
        .rejects
        .as_deref()
        .filter(|_| !load.is_dry_run)
        .map(|path| Rejects::new(path, Rejects::new_run(), false))
        .transpose()?;
    let options = load.clone();
    let (database, mut columns, has_keys) = off_thread(move || {
        let Some(address) = &options.address else { return Ok((None, Vec::new(), false)) };
        let mut database = Database::connect(address, options.log.as_deref())?;
        let (columns, has_keys) = database.describe(&options.table)?;
        Ok((Some(database), columns, has_keys))
    })
    .await?;
    if columns.is_empty() && database.is_some() && !load.creates {
        return Err(Error::usage(format!(
            "there is no table {}; -CREATE makes it, and -QUOTEALL keeps the case of its name",
            load.table
        )));
    }
    let types = types_for_files(&load, &columns);
    let mut preamble = vec!["START TRANSACTION".to_owned()];
    let mut surveyed = None;
    if columns.is_empty() {
        let rows = load
            .source
            .read(
                &types,
                Surveying {
                    proposal: Proposal::new(&load.map)?,
                    spool: Spool::default(),
                    others: Vec::new(),
                },
            )
            .await?;
        columns = rows.proposal.columns(load.keeps_case)?;
        preamble.extend(load.creates.then(|| load.table.create(&columns)));
        surveyed = Some(rows);
    }
    preamble.extend(load.truncates.then(|| format!("TRUNCATE TABLE {}", load.table)));
    let link = match (database, &load.script) {
        _ if load.is_dry_run => Link::DryRun,
        (_, Some((path, encoding))) => Link::Script(
            Replacement::start(path).cannot(format_args!("write {}", path.display()))?,
            encoding,
        ),
        (database, None) => {
            Link::Server(database.ok_or_else(|| Error::usage("name the server with -TO"))?.into())
        }
    };
    // Only keys and unconverted text can make the server refuse a row that the encoder has passed.
    let server_may_refuse = matches!(link, Link::Server(_))
        && (has_keys
            || !load.verbatim.is_empty()
            || columns.iter().any(|column| {
                matches!(column.kind.as_str(), "url" | "inet" | "char" | "varchar")
                    && rejects.is_some()
            }));
    let encoder = Encoder::new(
        columns.clone(),
        &load.map,
        &load.verbatim,
        CellWriter::new(load.delimiters.clone(), load.source.zone()),
        server_may_refuse,
    )?;
    let (queue, messages) = mpsc::sync_channel(1);
    let sender = Sender::new(load.clone(), link, columns, rejects);
    let sending = tokio::task::spawn_blocking(move || sender.run(&preamble, &messages));
    let mut rows = Feeding {
        encoder,
        buffer_rows: load.buffer_rows,
        queue,
        read: 0,
        progress: Progress::new(None),
    };
    let encoded = async {
        rows = match surveyed {
            None => load.source.read(&types, rows).await?,
            Some(surveyed) => {
                off_thread(move || replay(surveyed, &mut rows).map(|()| rows)).await?
            }
        };
        check_map_is_used(&load, &rows)?;
        off_thread(move || rows.flush().map(|()| rows.read)).await
    };
    let encoded = encoded.await;
    let unchanged = |error: Error| {
        if error.is_in_doubt() { error } else { error.then("The table is as it was") }
    };
    let (sender, read) =
        joined(sending).await.and_then(|sender| Ok((sender, encoded?))).map_err(unchanged)?;
    let _shield = signal::Shield::up();
    let committed = signal::await_write("commit", off_thread(move || sender.commit())).await;
    let (loaded, rejects) = committed.flatten().map_err(unchanged)?;
    let rejected = read - loaded;
    let printed = if load.is_dry_run {
        Ok(())
    } else {
        print_line(format_args!(r#"{{"read":{read},"loaded":{loaded},"rejected":{rejected}}}"#))
    };
    rejects.map_or(Ok(()), |rejects| rejects.verdict(rejected, "row")).and(printed)
}
