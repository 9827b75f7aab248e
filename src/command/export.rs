//! `export`: a query's results to a file or standard output.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::checkpoint::sealed::{self, Seal};
use crate::checkpoint::{Identity, Store};
use crate::connect::Endpoint;
use crate::error::{Error, IoContext, Result, plural};
use crate::format::MakeEncoder;
use crate::format::name::Compression;
use crate::format::print::{WRITING, Writing};
use crate::format::raw::{self, Value};
use crate::format::schema::Schema;
use crate::format::table::flatten::Flattener;
use crate::mongo::catalog::{self, Collection};
use crate::mongo::query::Query;
use crate::mongo::scan::{self, Range};
use crate::mongo::server::Server;
use crate::mongo::session::Session;
use crate::mongo::{Namespace, SavedBson, fetch};
use crate::pipeline::{self, Job, OnReject, Saved, Tracker};
use crate::runtime::progress::Progress;
use crate::runtime::retry::RetryPolicy;
use crate::runtime::{signal, trace};
use crate::sink::{self, FileSink, GrowingTable, Surveying};
use crate::source::{FileSource, MaskedPaths, QuerySource, RangePassed};
use crate::stage::Shaping;
use crate::storage::temporary::Temporary;
use crate::storage::{Location, Output, local};

pub struct Export {
    pub target: Endpoint,
    pub retry: RetryPolicy,
    pub namespace: Namespace,
    pub query: Query,
    pub shaping: Shaping,
    pub encoder: MakeEncoder,
    pub writing: Writing,
    pub finds_columns: bool,
    /// Whether the documents are set aside, and written once the last has come.
    pub sets_aside: bool,
    pub max_bytes: Option<u64>,
    pub compression: Option<Compression>,
    pub out: Location,
    pub threads: usize,
    pub checkpoint: Option<PathBuf>,
    pub seal: Seal,
}

/// What is still to be read.
#[derive(Serialize, Deserialize)]
struct Exporting {
    ranges: Vec<Range>,
    #[serde(skip)]
    seal: Seal,
}

impl Job<RangePassed> for Exporting {
    const SAVE_EVERY: Duration = Duration::from_secs(1);

    fn advance(&mut self, position: RangePassed) {
        if let Some((range, bound)) = position {
            // A bound that could not be sealed fails the run that would resume from it.
            let broken = |_| SavedBson(raw::EMPTY_DOCUMENT.into());
            self.ranges[range].after = Some(self.seal.close(&bound).unwrap_or_else(broken));
        }
    }
}

pub async fn run(export: Export) -> Result<()> {
    let started = Instant::now();
    let output = export.out.create().cannot(format_args!("write {}", export.out.name()))?;
    let mut file = FileSink::new(output, export.compression, (export.encoder)(&export.writing));
    file.max_bytes = export.max_bytes;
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

/// Ends an export to standard output whose command line is wrong, so that its reader fails too.
pub fn refuse(error: Error) -> Result<()> {
    if !std::io::stdout().is_terminal() {
        // The mistake says more than a failure here.
        let _ = std::io::stdout().write_all(sink::FAILURE_MARK);
    }
    Err(error)
}

async fn write(export: &Export, file: &mut FileSink) -> Result<()> {
    let (mut source, collection, progress) = signal::unless_raised(open_source(export)).await??;
    let seal = export.seal;
    let ranges = sealed::with_bounds(&source.ranges, |bound| seal.close(bound))?;
    let mut saved = Saved::new(Exporting { ranges, seal });
    let (mut store, mut partial) = (None, None);
    if let (Some(checkpoint), Some(out)) = (&export.checkpoint, export.out.local_path()) {
        let identity = identity(export, out, &collection, file)
            .on("the deployment", &mut source.session)
            .await?;
        let (opened, earlier) = Store::open(checkpoint, identity)?;
        saved =
            go_on(earlier, partial.insert(local::with_suffix(out, ".partial")))?.unwrap_or(saved);
        source.ranges = sealed::with_bounds(&saved.job.ranges, |bound| seal.open(bound))?;
        (store, saved.job.seal) = (Some(opened), seal);
    }
    let on_reject = OnReject::Stop("Nothing after it was exported".into());
    let tracker = Tracker::new(saved, store.as_mut(), on_reject)
        .showing(progress, "document")
        .limited_to(export.shaping.rate);
    // The checkpoint comes first, since a partial file that none knows of is refused.
    let mut tracker = tracker.begin().await?;
    let resume = |path: PathBuf| {
        let output = local::resume(&path, tracker.saved.length);
        output.cannot(format_args!("write {}", path.display())).map(|it| (path, Box::new(it) as _))
    };
    let partial = partial.map(resume).transpose()?;
    let written = match export.sets_aside {
        true => write_in_two_passes(export, source, partial, &mut tracker, file).await,
        false => write_in_one_pass(export, source, partial, &mut tracker, file).await,
    };
    drop(tracker);
    match (written, store) {
        (Ok(()), Some(store)) => store.remove().await,
        (Err(error), None) if error.allows_new_cursor() => {
            Err(error.then("With -CHECKPOINT, an export goes on after a lost cursor"))
        }
        (written, _) => written,
    }
}

/// The file in which a resumable export grows, cut to the length that its checkpoint knows.
type Partial = Option<(PathBuf, Box<dyn Output>)>;

async fn write_in_one_pass(
    export: &Export,
    source: QuerySource<'_>,
    partial: Partial,
    tracker: &mut Tracker<'_, RangePassed, Exporting>,
    file: &mut FileSink,
) -> Result<()> {
    let Some((path, output)) = partial else {
        pipeline::run(source, &export.shaping.stages, file, tracker).await?;
        return file.commit().await;
    };
    let sink = FileSink::new(output, export.compression, file.encoder.fork());
    let mut sink = sink.resumed_at(tracker.saved.summary.read);
    pipeline::run(source, &export.shaping.stages, &mut sink, tracker).await?;
    sink.commit().await?;
    file.count = sink.count;
    file.commit_file(path).await
}

async fn write_in_two_passes(
    export: &Export,
    source: QuerySource<'_>,
    partial: Partial,
    tracker: &mut Tracker<'_, RangePassed, Exporting>,
    file: &mut FileSink,
) -> Result<()> {
    if let (None, Some(encoder)) = (&partial, file.encoder.as_csv()) {
        let mut table = GrowingTable::new(encoder.clone())?;
        pipeline::run(source, &export.shaping.stages, &mut table, tracker).await?;
        table.write_to(file).await?;
        return file.commit().await;
    }
    let (aside, output) = match partial {
        Some((path, output)) => (local::file(&path), output),
        None => Temporary::start()?,
    };
    let read_back = || FileSource::set_aside(aside.clone(), export.namespace.to_string());
    let paths = if export.finds_columns { Flattener::discovering() } else { Flattener::of(&[])? };
    let earlier = sink::survey(read_back(), &[], Schema::new(paths, None)).await?;
    let mut surveying = Surveying::setting_aside(output, earlier);
    if export.checkpoint.is_some() {
        surveying.sink = surveying.sink.resumed_at(tracker.saved.summary.read);
    }
    pipeline::run(source, &export.shaping.stages, &mut surveying, tracker).await?;
    surveying.sink.commit().await?;
    if export.finds_columns {
        let columns = Some(surveying.schema.paths);
        file.encoder = (export.encoder)(&Writing { columns, ..export.writing.clone() });
    }
    pipeline::run(read_back(), &[], file, &mut Tracker::of(())).await?;
    file.commit().await?;
    aside.local_path().map_or(Ok(()), std::fs::remove_file).cannot(WRITING)
}

async fn open_source(export: &Export) -> Result<(QuerySource<'_>, Collection, Progress)> {
    let namespace = &export.namespace;
    let mut session = Session::start(&Server::connect(&export.target, export.retry).await?).await?;
    let collection = catalog::require(&mut session, namespace).await?;
    let mut query = export.query.clone();
    MaskedPaths::of(&export.shaping.stages).check_query(&session.server, namespace, &query).await?;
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
    let source = QuerySource::new(session, namespace, query);
    Ok((QuerySource { ranges, document_bytes, ..source }, collection, progress))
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
    let parts = if export.max_bytes.is_some() { "in parts" } else { "" };
    let form = file.encoder.settings() + &export.shaping.settings + parts;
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
