//! `sync`: copies collections and keeps them current.

use crate::checkpoint::{Checkpoint, CollectionCheckpoint, Identity, Store};
use crate::error::{Error, Result};
use crate::mongo::server::Server;
use crate::mongo::session::Session;
use crate::mongo::{catalog, changes};
use crate::pipeline::Count;
use crate::replica::{CheckpointPlace, Replica, Routes, SyncOptions, verify};
use crate::runtime::retry::RetryPolicy;
use crate::runtime::signal;

pub async fn run(options: SyncOptions) -> Result<()> {
    // A blip is tried again at once. `-RETRY` paces the fresh starts after that.
    let quick = RetryPolicy {
        interval: None,
        max_retries: options.retry.max_retries.map(|most| most.min(3)),
    };
    let source =
        Server::connect(&options.source, quick).await.map_err(|error| error.at("the source"))?;
    let target =
        Server::connect(&options.target, quick).await.map_err(|error| error.at("the target"))?;
    let mut routes = Routes::new(&options, &source, &target).await?;
    if options.verifies {
        return verify::run(&source, &target, routes.list(&options).await?).await;
    }
    if !options.once || options.changes_only {
        changes::require_streams(&source)
            .map_err(|error| error.then("-ONCE copies from it as it is"))?;
    }
    target.require_primary().await?;
    let session = &mut Session::start(&source).await?;
    let deployment = catalog::deployment(session).await?;
    let identity = Identity::new(
        format!("sync of {}", options.mapping.source_databases().join(",")),
        [deployment.name, options.mapping.settings()],
    );
    let identity = identity.on("the source", session).await?;
    let identity = identity.on("the target", &mut Session::start(&target).await?).await?;
    let store = match &options.checkpoint {
        CheckpointPlace::Collection(_) if !target.has_transactions() => {
            return Err(Error::usage(
                "-CHECKPOINTCOLLECTION needs transactions, which a standalone target lacks; use -CHECKPOINT FILE",
            ));
        }
        CheckpointPlace::Collection(namespace) => {
            let id = format!("sync-{}", identity.settings);
            Store::Collection(
                CollectionCheckpoint::new(&target, namespace.clone(), id, identity).into(),
            )
        }
        CheckpointPlace::File(path) => Store::File(Checkpoint::lock(path, identity)?),
        CheckpointPlace::Default => Store::File(Checkpoint::lock(
            &Checkpoint::default_path(&identity, &format!("{} {}", source.hosts, target.hosts))?,
            identity,
        )?),
    };
    let mut replica = Replica::new(&options, routes, store);
    let _shield = signal::Shield::up();
    let outcome = replica.run_with_retries().await;
    let printed =
        replica.summary.print(&[Count::Writes, Count::Loaded, Count::Events, Count::Ignored]);
    if options.once { outcome } else { signal::as_orderly_stop(outcome) }.and(printed)
}
