//! `sync`: copies collections and keeps them current.

use std::time::Duration;

use crate::checkpoint::{Checkpoint, CollectionCheckpoint, Identity, Store, Superseded};
use crate::error::{Error, Kind, Result};
use crate::mongo::session::Session;
use crate::mongo::{catalog, changes};
use crate::pipeline::Count;
use crate::replica::options::{CheckpointPlace, SyncOptions, Task};
use crate::replica::status::{Gauge, Phase, Place, Reporter};
use crate::replica::{Ends, Replica, verify};
use crate::runtime::task::alongside;
use crate::runtime::{metrics, signal, trace};

/// How far a running sync is usually behind. A router's stream waits up to ten seconds for an idle shard.
const USUAL_LAG: Duration = Duration::from_secs(2);
const USUAL_LAG_WITH_SHARDS: Duration = Duration::from_secs(15);

pub async fn run(options: SyncOptions) -> Result<()> {
    metrics::serve(options.metrics.as_deref()).await?;
    let ends = Ends::connect(&options).await?;
    match options.task {
        Task::Follow | Task::Once => replicate(&ends).await,
        Task::Cutover => cut_over(&ends).await,
        Task::Verify => {
            let usual = if ends.source.is_router() { USUAL_LAG_WITH_SHARDS } else { USUAL_LAG };
            let patience = options.max_lag.or(ends.has_stream().then_some(usual));
            verify::run(&ends, patience.unwrap_or_default()).await.map(verify::Verified::announce)
        }
    }
}

async fn replicate(ends: &Ends<'_>) -> Result<()> {
    let options = ends.options;
    if !options.ends_when_caught_up() || options.changes_only {
        changes::require_streams(&ends.source)
            .map_err(|error| error.then("-ONCE copies from it as it is"))?;
    }
    if ends.has_stream() {
        ends.stream_scopes()?;
    }
    ends.target.require_primary().await?;
    let (store, gauge) = (open_store(ends).await?, Gauge::default());
    let place =
        Place::of(&options.checkpoint, Some((&options.source, &options.mapping)), &options.target)?;
    let mut reporter = Reporter::new(&gauge, options.mapping.job(), place, &ends.target).await?;
    let mut replica = Replica::new(ends, store, &gauge);
    let _shield = signal::Shield::up();
    let outcome = alongside(Box::pin(replica.run_with_retries()), reporter.keep_reporting()).await;
    match &outcome {
        Err(error) if error.cause::<Superseded>().is_some() => {}
        Err(error) if error.kind != Kind::Interrupted => reporter.finish(Phase::Failed).await,
        _ => reporter.finish(Phase::Stopped).await,
    }
    let printed =
        replica.summary.print(&[Count::Writes, Count::Loaded, Count::Events, Count::Ignored]);
    match options.task {
        Task::Follow => signal::as_orderly_stop(outcome).and(printed),
        // Exit 0 would say that it is safe to switch.
        Task::Cutover => outcome.and(printed.map_err(|error| error.with_kind(Kind::Local))),
        _ => outcome.and(printed),
    }
}

async fn open_store(ends: &Ends<'_>) -> Result<Store> {
    let Ends { options, source, target, .. } = ends;
    let session = &mut Session::start(source).await?;
    let deployment = catalog::deployment(session).await?;
    let identity =
        Identity::new(options.mapping.job(), [deployment.name, options.mapping.settings()]);
    let identity = identity.on("the source", session).await?;
    let identity = identity.on("the target", &mut Session::start(target).await?).await?;
    Ok(match &options.checkpoint {
        CheckpointPlace::Collection(_) if !target.has_transactions() => {
            return Err(Error::usage(
                "-CHECKPOINTCOLLECTION needs transactions, which a standalone target lacks; use -CHECKPOINT FILE",
            ));
        }
        CheckpointPlace::Collection(namespace) => {
            let id = format!("sync-{}", identity.settings);
            Store::Collection(
                CollectionCheckpoint::new(target, namespace.clone(), id, identity).into(),
            )
        }
        CheckpointPlace::File(path) => Store::File(Checkpoint::lock(path, identity)?),
        CheckpointPlace::Default => Store::File(Checkpoint::lock(
            &Checkpoint::default_path(&identity, &format!("{} {}", source.hosts, target.hosts))?,
            identity,
        )?),
    })
}

async fn cut_over(ends: &Ends<'_>) -> Result<()> {
    let start = ends.present().await?;
    replicate(ends).await?;
    let mut verified = verify::run(ends, Duration::ZERO).await;
    // Where there are no events, only a second look shows a write during the first.
    if verified.as_ref().is_ok_and(|it| it.has_eventless_source) {
        verified = verify::run(ends, Duration::ZERO).await;
    }
    if let Some(start) = start
        && let Some(name) = ends.first_change_after(start).await?
    {
        return Err(Error::new(
            Kind::Expectation,
            format!("{name} was written to during the cutover, so it is not safe to switch"),
        )
        .then("Stop its writers, and run this again"));
    }
    verified?.announce();
    trace::note(
        "the target equals the source, which was not written to meanwhile; it is safe to switch",
    );
    Ok(())
}
