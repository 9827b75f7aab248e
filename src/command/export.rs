//! `export`: a query's results to a file or standard output.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::checkpoint::{Identity, Store};
use crate::connect::Endpoint;
use crate::error::{Error, IoContext, Result, plural};
use crate::format::MakeEncoder;
use crate::format::dump::DumpEncoder;
use crate::format::name::Compression;
use crate::format::print::{WRITING, Writing};
use crate::format::raw::Value;
use crate::format::schema::Schema;
use crate::format::table::flatten::Flattener;
use crate::mongo::catalog::{self, Collection};
use crate::mongo::query::Query;
use crate::mongo::scan::{self, Range};
use crate::mongo::server::Server;
use crate::mongo::session::Session;
use crate::mongo::{Namespace, fetch};
use crate::pipeline::{self, Job, OnReject, Saved, Tracker};
use crate::runtime::progress::Progress;
use crate::runtime::retry::RetryPolicy;
use crate::runtime::{signal, trace};
use crate::sink::{Discard, FileSink, Surveying};
use crate::source::{FileSource, QuerySource, RangePassed};
use crate::stage::Shaping;
use crate::storage::temporary::{Temporary, USING_IT};
use crate::storage::{Location, local};

pub struct Export {
    pub target: Endpoint,
    pub retry: RetryPolicy,
    pub namespace: Namespace,
    pub query: Query,
    pub shaping: Shaping,
    pub encoder: MakeEncoder,
    pub writing: Writing,
    /// Until the last document the columns are not known, so the documents are set aside as BSON.
    pub finds_columns: bool,
    pub compression: Option<Compression>,
    pub out: Location,
    pub threads: usize,
    pub checkpoint: Option<PathBuf>,
}

/// What is still to be read.
#[derive(Serialize, Deserialize)]
struct Exporting {
    ranges: Vec<Range>,
}

impl Job<RangePassed> for Exporting {
    const SAVE_EVERY: Duration = Duration::from_secs(1);

    fn advance(&mut self, position: RangePassed) {
        if let Some((range, bound)) = position {
            self.ranges[range].after = Some(bound);
        }
    }
}

pub async fn run(export: Export) -> Result<()> {
    let started = Instant::now();
    let output = export.out.create().cannot(format_args!("write {}", export.out.name()))?;
    let mut file = FileSink::new(output, export.compression, (export.encoder)(&export.writing));
    // A signal must leave no temporary file behind, and no stream that looks whole.
    let _shield = signal::Shield::up();
    if let Err(error) = write(&export, &mut file).await {
        file.abandon().await;
        return Err(error);
    }
    file.encoder.remarks().into_iter().for_each(trace::note);
    trace::note(format_args!(
        "exported {} in {:.1?}",
        plural(file.count, "document"),
        started.elapsed()
    ));
    Ok(())
}

async fn write(export: &Export, file: &mut FileSink) -> Result<()> {
    let (mut source, collection, progress) = signal::unless_raised(open_source(export)).await??;
    let mut saved = Saved::new(Exporting { ranges: source.ranges.clone() });
    let (mut store, mut partial) = (None, None);
    if let (Some(checkpoint), Some(out)) = (&export.checkpoint, export.out.local_path()) {
        let identity = identity(export, out, &collection, file)
            .on("the deployment", &mut source.session)
            .await?;
        let (opened, earlier) = Store::open(checkpoint, identity)?;
        saved =
            go_on(earlier, partial.insert(local::with_suffix(out, ".partial")))?.unwrap_or(saved);
        (store, source.ranges) = (Some(opened), saved.job.ranges.clone());
    }
    let (length, count, stages) = (saved.length, saved.summary.read, &export.shaping.stages);
    let tracker =
        Tracker::new(saved, store.as_mut(), OnReject::Stop("Nothing after it was exported".into()));
    let mut tracker = tracker.showing(progress, "document").begin().await?;
    let resume =
        |path: &Path| local::resume(path, length).cannot(format_args!("write {}", path.display()));
    match (&partial, export.finds_columns) {
        (None, false) => {
            pipeline::run(source, stages, file, &mut tracker)
                .await
                .map_err(|error| suggest_checkpoint(export, error))?;
            file.commit().await?
        }
        (Some(partial), false) => {
            let mut sink =
                FileSink::new(Box::new(resume(partial)?), export.compression, file.encoder.fork())
                    .resumed_at(count);
            pipeline::run(source, stages, &mut sink, &mut tracker).await?;
            sink.commit().await?;
            file.count = sink.count;
            file.commit_file(partial.clone()).await?
        }
        (_, true) => {
            let (aside, output): (Location, _) = match &partial {
                Some(partial) => (local::file(partial), Box::new(resume(partial)?) as _),
                None => {
                    let aside: Location = Arc::new(Temporary::new().cannot(USING_IT)?);
                    (aside.clone(), aside.create().cannot(USING_IT)?)
                }
            };
            let read_back = || FileSource::set_aside(aside.clone(), export.namespace.to_string());
            let mut earlier =
                Surveying { sink: Discard, schema: Schema::new(Flattener::discovering(), None) };
            if count > 0 {
                pipeline::run(read_back(), &[], &mut earlier, &mut Tracker::of(())).await?;
            }
            let sink = FileSink::new(output, None, Box::new(DumpEncoder));
            let sink = if partial.is_some() { sink.resumed_at(count) } else { sink };
            let mut surveying = Surveying { sink, schema: earlier.schema };
            pipeline::run(source, stages, &mut surveying, &mut tracker)
                .await
                .map_err(|error| suggest_checkpoint(export, error))?;
            surveying.sink.commit().await?;
            let columns = Some(surveying.schema.paths);
            file.encoder = (export.encoder)(&Writing { columns, ..export.writing.clone() });
            pipeline::run(read_back(), &[], file, &mut Tracker::of(())).await?;
            file.commit().await?;
            partial.iter().try_for_each(std::fs::remove_file).cannot(WRITING)?
        }
    }
    drop(tracker);
    let Some(store) = store else { return Ok(()) };
    store.remove().await
}

async fn open_source(export: &Export) -> Result<(QuerySource<'_>, Collection, Progress)> {
    let namespace = &export.namespace;
    let mut session = Session::start(&Server::connect(&export.target, export.retry).await?).await?;
    let collection = catalog::require(&mut session, namespace).await?;
    let mut query = export.query.clone();
    let is_dotted =
        export.writing.columns.iter().flat_map(Flattener::names).any(|it| it.contains('.'));
    // The server's projection of `a.b` would drop a key that is named so.
    if is_dotted
        || !collection.is_view() && fetches_whole_documents_faster(&mut session, export).await?
    {
        query.projection = None;
    }
    let (mut ranges, mut document_bytes) = (Vec::new(), None);
    if export.checkpoint.is_some() || export.threads > 1 {
        if collection.is_view() || collection.is_time_series() {
            return Err(Error::usage(format!(
                "-CHECKPOINT and -THREADS read in _id order, which the view or time series {namespace} does not have"
            )));
        }
        (ranges, document_bytes) = scan::split(&mut session, namespace, export.threads).await?;
        // In any other index a document can move during the scan, and be read twice or never.
        query.hint = query.hint.take().or(query.id_index());
    }
    let is_all = query.filter.is_none() && query.pipeline.is_none() && !collection.is_view();
    let progress = if !Progress::is_wanted()
        || export.out.local_path().is_none() && std::io::stdout().is_terminal()
    {
        Progress::hidden()
    } else if is_all && let Ok(all) = catalog::estimate_count(&mut session, namespace).await {
        Progress::new(Some(all.min(query.limit.unwrap_or(all))))
    } else {
        Progress::new(None)
    };
    Ok((
        QuerySource { ranges, document_bytes, ..QuerySource::new(session, namespace, query) },
        collection,
        progress,
    ))
}

/// A projection doubles the server's work for each document. A table picks its own fields, so
/// where they are most of a document it is cheaper to fetch the whole.
async fn fetches_whole_documents_faster(session: &mut Session, export: &Export) -> Result<bool> {
    let Query { projection: Some(_), pipeline: None, .. } = &export.query else { return Ok(false) };
    let Some(mut columns) = export.writing.columns.clone() else { return Ok(false) };
    let sample =
        fetch::first(session, &export.namespace, &Query::default()).await?.unwrap_or_default();
    let Ok(cells) = columns.cells(&sample) else { return Ok(false) };
    let size = |(name, cell): (&String, Option<Value>)| Some(name.len() + cell?.bytes.len());
    Ok(cells.names().iter().zip(cells.iter()).filter_map(size).sum::<usize>() * 2 > sample.len())
}

fn identity(export: &Export, out: &Path, collection: &Collection, file: &FileSink) -> Identity {
    let compression = match export.compression {
        None => "None",
        Some(Compression::Gzip) => "Some(Gzip)",
        Some(Compression::Zstd) => "Some(Zstd)",
    };
    let form = file.encoder.settings() + &export.shaping.settings;
    let settings = [
        collection.uuid(),
        export.query.filter(),
        export.query.projection.as_deref().unwrap_or_default(),
        form.as_bytes(),
        compression.as_bytes(),
        out.file_name().unwrap_or_default().as_encoded_bytes(),
    ];
    Identity::new(format!("export of {}", export.namespace), settings)
}

/// An earlier run's state, if its output is still there.
fn go_on(earlier: Option<Saved<Exporting>>, partial: &Path) -> Result<Option<Saved<Exporting>>> {
    let length = partial.metadata().map(|found| found.len()).ok();
    if earlier.is_none() && length.is_some() {
        return Err(Error::usage(format!(
            "{} is in the way, and the checkpoint knows nothing of it; remove it to start afresh",
            partial.display()
        )));
    }
    Ok(earlier.filter(|saved| length >= Some(saved.length)).inspect(|saved| {
        trace::note(format_args!("resuming after {}", plural(saved.summary.read, "document")))
    }))
}

fn suggest_checkpoint(export: &Export, error: Error) -> Error {
    if error.allows_new_cursor() && export.checkpoint.is_none() {
        return error.then("With -CHECKPOINT, an export goes on after a lost cursor");
    }
    error
}
