//! `ingest`: every file that arrives in a folder is loaded once, and moved away.

mod discover;
mod store;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use discover::{Discover, discover};
use store::{Recipe, Stored};

use crate::checkpoint::Identity;
use crate::connect::Endpoint;
use crate::error::{Error, Kind, Result, plural};
use crate::folder::{self, Claim, Fate, Folders, Inbox};
use crate::format::Reading;
use crate::format::name;
use crate::format::table::{CSV, TSV};
use crate::mongo::Namespace;
use crate::mongo::classify;
use crate::mongo::ids::IdSeed;
use crate::mongo::server::Server;
use crate::mongo::session::Session;
use crate::pipeline::{Count, Stages, Summary};
use crate::runtime::retry::RetryPolicy;
use crate::runtime::task::off_thread;
use crate::runtime::{signal, trace};
use crate::sink;
use crate::stage::selection::Selection;

const PURGE_EVERY: Duration = Duration::from_secs(600);

pub struct Ingest {
    pub target: Endpoint,
    pub retry: RetryPolicy,
    pub namespace: Namespace,
    pub folders: Folders,
    pub reading: Reading,
    /// A configuration has not said whether its CSV files have a header.
    pub header_is_unstated: bool,
    pub selection: Option<Selection>,
    pub stages: Stages,
    pub once: bool,
}

pub fn header_is_unstated() -> Error {
    Error::usage("a configuration for CSV with no selection must state hasHeader, as true or false")
}

pub async fn run(mut ingest: Ingest) -> Result<()> {
    ingest.folders = ingest.folders.clone().prepare()?;
    let server = Server::connect(&ingest.target, ingest.retry.endless_by_default()).await?;
    server.require_primary().await?;
    let mut inbox = Inbox::new(&ingest.folders, !ingest.once);
    let (ingest, mut summary) = (Arc::new(ingest), Summary::default());
    let _shield = signal::Shield::up();
    if !ingest.once {
        trace::note(format_args!("watching {}", ingest.folders.input.display()));
    }
    let outcome = drain(&ingest, &server, &mut inbox, &mut summary).await;
    summary.failed_files += inbox.stuck_count();
    let printed = summary.print(&[Count::Files, Count::Failed, Count::Inserted, Count::Rejected]);
    if !ingest.once {
        return signal::as_orderly_stop(outcome);
    }
    outcome?;
    if summary.failed_files + summary.rejected > 0 {
        let (files, records) =
            (plural(summary.failed_files, "file"), plural(summary.rejected, "record"));
        return Err(Error::new(
            Kind::Rejects,
            format!(
                "{files} failed and {records} rejected; see {}",
                ingest.folders.errors.display()
            ),
        ));
    }
    printed
}

async fn drain(
    ingest: &Arc<Ingest>,
    server: &Arc<Server>,
    inbox: &mut Inbox,
    summary: &mut Summary,
) -> Result<()> {
    let (folders, mut purged) = (&ingest.folders, None::<Instant>);
    let identity = Identity::new(format!("ingest into {}", ingest.namespace), [""; 0]);
    loop {
        signal::check()?;
        if purged.is_none_or(|purged| {
            purged.elapsed() >= folders.purge_delay.unwrap_or(PURGE_EVERY).min(PURGE_EVERY)
        }) {
            folder::purge(folders)?;
            purged = Some(Instant::now());
        }
        let (claim, is_resumed) = match Claim::abandoned(folders, &identity)? {
            Some(claim) => (claim, true),
            None => {
                let look = inbox.look()?;
                if look.ready.is_empty() && look.next.is_none() && ingest.once {
                    return folder::purge(folders);
                }
                if look.ready.is_empty() {
                    signal::unless_raised(inbox.wait(look.next)).await?;
                    continue;
                }
                let is_csv = |name: &String| {
                    matches!(name::by_name(name), (None, packing) if packing.archive.is_none())
                        || [Some(&CSV), Some(&TSV)].contains(&name::by_name(name).0)
                };
                if ingest.header_is_unstated && look.ready.iter().any(is_csv) {
                    return Err(header_is_unstated());
                }
                let mut job = Recipe {
                    seed: IdSeed::random(),
                    stored_types: Default::default(),
                    numbers_every_value: true,
                };
                if ingest.selection.is_none() {
                    job.stored_types = signal::unless_raised(sink::stored_types(
                        &mut Session::for_writing(server).await?,
                        &ingest.namespace,
                    ))
                    .await??;
                }
                (Claim::take(folders, inbox, look.ready, &identity, job)?, false)
            }
        };
        let kept = |error: Error| {
            error.then(format_args!(
                "The files in hand wait in {}, and the next run finishes them",
                folders.state().display()
            ))
        };
        process(ingest, server, claim, is_resumed, summary).await.map_err(kept)?;
    }
}

async fn process(
    ingest: &Arc<Ingest>,
    server: &Arc<Server>,
    mut claim: Claim<Recipe>,
    mut maybe_stored: bool,
    summary: &mut Summary,
) -> Result<()> {
    let mut retries = server.retry.start();
    while !claim.is_stored() {
        let stamps = claim.stamps();
        match store::store(ingest, server, &claim, std::mem::replace(&mut maybe_stored, true)).await
        {
            Err(error) if classify::can_resume(&error) => {
                retries.pause(error).await.or_else(|error| signal::check().and(Err(error)))?
            }
            Err(error) => return Err(error),
            // Its writer had only paused, and still has it open.
            Ok(_) if claim.stamps() != stamps => {
                signal::unless_raised(tokio::time::sleep(ingest.folders.settle_time)).await?
            }
            Ok(stored) => {
                claim.settle(&ingest.folders, |index| {
                    stored
                        .failures
                        .get(&index)
                        .map_or(Fate::Done, |error| Fate::Failed(error.to_string()))
                })?;
                report(&claim, &stored, summary);
            }
        }
    }
    let ingest = ingest.clone();
    off_thread(move || claim.finish(&ingest.folders)).await
}

fn report(claim: &Claim<Recipe>, stored: &Stored, summary: &mut Summary) {
    let files = claim.files();
    stored.failures.values().for_each(|error| trace::error(format_args!("failed: {error}")));
    let loaded: Vec<_> = files
        .iter()
        .filter(|(index, ..)| !stored.failures.contains_key(index))
        .map(|(_, name, _)| name)
        .collect();
    loaded.iter().for_each(|name| trace::info(format_args!("stored {name}")));
    match loaded[..] {
        [] => {}
        [only] => trace::note(format_args!(
            "{only}: {}",
            plural(stored.summary.counts.inserted, "document")
        )),
        [first, .., last] => trace::note(format_args!(
            "{} files, {first} to {last}: {}",
            loaded.len(),
            plural(stored.summary.counts.inserted, "document")
        )),
    }
    summary.files += loaded.len() as u64;
    summary.failed_files += stored.failures.len() as u64;
    summary.add(&stored.summary);
}
