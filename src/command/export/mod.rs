//! `export`: a query's results to a file or standard output.

mod output;
mod resume;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Instant;

use futures_util::future::try_join_all;
pub use output::Form;
use output::{Output, Shape};
use resume::Resumable;

use crate::connect::Target;
use crate::error::{Error, Result, plural};
use crate::format::documents::Consumer;
use crate::format::name::Compression;
use crate::format::raw;
use crate::runtime::task::off_thread;

use crate::mongo::query::Query;
use crate::mongo::server::Server;
use crate::mongo::session::{Reply, Session};
use crate::mongo::{Namespace, catalog, fetch, scan};
use crate::runtime::progress::Progress;
use crate::runtime::retry::RetryPolicy;
use crate::runtime::{signal, trace};

pub struct Export {
    pub target: Target,
    pub retry: RetryPolicy,
    pub namespace: Namespace,
    pub query: Query,
    pub form: Form,
    pub compression: Option<Compression>,
    pub out: Option<PathBuf>,
    pub threads: usize,
    pub checkpoint: Option<PathBuf>,
}

struct Writing {
    output: Output,
    resumable: Option<Resumable>,
    progress: Progress,
}

pub async fn run(export: Export) -> Result<()> {
    let started = Instant::now();
    let namespace = &export.namespace;
    let server = Server::connect(&export.target, export.retry).await?;
    let mut session = Session::start(&server).await?;
    let collection = catalog::require(&mut session, namespace).await?;
    let query = &cheapest_query(&mut session, &export, collection.is_view()).await?;
    let in_ranges = export.checkpoint.is_some() || export.threads > 1;
    if in_ranges && (collection.is_view() || collection.is_time_series()) {
        return Err(Error::usage(format!(
            "-CHECKPOINT and -THREADS read in _id order, which the view or time series {namespace} does not have"
        )));
    }
    let mut ranges = if in_ranges {
        scan::split(&mut session, namespace, export.threads).await?
    } else {
        Vec::new()
    };
    let shape = Shape { form: export.form.clone(), compression: export.compression };
    let (output, resumable) = match (&export.checkpoint, &export.out) {
        (Some(checkpoint), Some(out)) => {
            Resumable::open(checkpoint, out, &export, collection.uuid(), shape, &mut ranges)
                .map(|(output, resumable)| (output, Some(resumable)))?
        }
        (_, out) => (Output::open(out.as_deref(), shape)?, None),
    };
    let progress =
        if !Progress::is_wanted() || (export.out.is_none() && std::io::stdout().is_terminal()) {
            Progress::hidden()
        } else if query.filter.is_none() && query.pipeline.is_none() && !collection.is_view() {
            Progress::new(
                catalog::estimate_count(&mut session, namespace)
                    .await
                    .ok()
                    .map(|all| all.min(query.limit.unwrap_or(all))),
            )
        } else {
            Progress::new(None)
        };
    let consumer = Consumer::with_places(
        export.threads + 1,
        Writing { output, resumable, progress },
        |writing, (range, reply): (usize, Reply)| {
            reply.documents().try_for_each(|document| writing.output.write(document))?;
            writing.progress.set(writing.output.count, plural(writing.output.count, "document"));
            writing
                .resumable
                .as_mut()
                .map_or(Ok(()), |resumable| resumable.pass(range, &reply, &mut writing.output))
        },
    );
    // A signal must not leave a temporary file behind, nor wait for a reader that has stalled.
    let _shield = export.out.is_some().then(signal::Shield::up);
    let fetched = signal::unless_raised(async {
        if in_ranges {
            let readers = ranges.into_iter().enumerate().map(|(index, range)| {
                range.forward(&server, namespace, query, &consumer.queue, move |reply| {
                    (index, reply)
                })
            });
            return try_join_all(readers).await.map(drop);
        }
        let cursor = fetch::open(&mut session, namespace, query).await?;
        fetch::forward(&mut session, cursor, &consumer.queue, |reply| (0, reply))
            .await
            .map(drop)
            .map_err(suggest_checkpoint)
    });
    let fetched = fetched.await.flatten();
    let Writing { mut output, mut resumable, .. } = consumer.finish().await?;
    if let (Err(_), Some(resumable)) = (&fetched, &mut resumable) {
        resumable.save(&mut output)?;
    }
    fetched?;
    let count = output.count;
    let remarks = off_thread(move || {
        let remarks = output.finish()?;
        resumable.map_or(Ok(()), Resumable::finish).map(|()| remarks)
    });
    remarks.await?.into_iter().for_each(trace::note);
    trace::note(format_args!(
        "exported {} in {:.1?}",
        plural(count, "document"),
        started.elapsed()
    ));
    Ok(())
}

/// A projection doubles the server's work for each document. A table picks its own fields, so
/// where they are most of a document it is cheaper to fetch the whole.
async fn cheapest_query(session: &mut Session, export: &Export, is_view: bool) -> Result<Query> {
    let mut query = export.query.clone();
    if let Form::Csv(_, Some(fields)) = &export.form
        && query.pipeline.is_none()
        && !is_view
        && let Some(sample) = fetch::first(session, &export.namespace, &Query::default()).await?
    {
        let wanted: usize = fields
            .iter()
            .filter_map(|path| Some(path.len() + raw::get_path(&sample, path)?.bytes.len()))
            .sum();
        query.projection.take_if(|_| wanted * 2 > sample.len());
    }
    Ok(query)
}

fn suggest_checkpoint(error: Error) -> Error {
    if error.allows_new_cursor() {
        return error.then("With -CHECKPOINT, an export goes on after a lost cursor");
    }
    error
}
