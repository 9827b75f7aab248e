//! `ingest`: every file that arrives in a folder is loaded once, and moved away.

mod discover;
mod remove;
mod store;

use std::num::NonZeroU64;
use std::sync::Arc;

pub use discover::{Discover, discover};
use store::{Recipe, Stored};

use crate::checkpoint::Identity;
use crate::connect::Endpoint;
use crate::error::{Error, Kind, Result, plural};
use crate::folder::{Claim, Earlier, Fate, Folders, Inbox, Outbox, Review};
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
use crate::runtime::{metrics, signal, trace};
use crate::sink;
use crate::stage::selection::Selection;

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
    pub rate: Option<NonZeroU64>,
    pub metrics: Option<String>,
    pub once: bool,
}

pub fn header_is_unstated() -> Error {
    Error::usage("a configuration for CSV with no selection must state hasHeader, as true or false")
}

pub async fn run(mut ingest: Ingest) -> Result<()> {
    ingest.folders = ingest.folders.clone().prepare()?;
    metrics::serve(ingest.metrics.as_deref()).await?;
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
    let folders = &ingest.folders;
    let identity = Identity::new(format!("ingest into {}", ingest.namespace), [""; 0]);
    let (mut outbox, mut review) = (Outbox::new(folders, &identity), Review::All);
    let mut finish = async |claim, is_resumed| {
        process(ingest, server, claim, is_resumed, summary).await.map_err(|error| {
            error.then(format_args!(
                "The files in hand wait in {}, and the next run finishes them",
                folders.state().display()
            ))
        })
    };
    loop {
        signal::check()?;
        if let Some(claim) = Claim::abandoned(folders, &identity)? {
            finish(claim, true).await?;
            continue;
        }
        let reviewed = std::mem::replace(&mut review, Review::Due);
        let look = inbox.look(outbox.review(reviewed)?)?;
        if look.ready.is_empty() && look.changed.is_empty() {
            match reviewed {
                _ if look.next.is_some() || !ingest.once => {
                    metrics::while_current(signal::unless_raised(inbox.wait(look.next))).await?
                }
                Review::Due => review = Review::All,
                Review::All => return Ok(()),
            }
        }
        let is_csv = |name: &String| {
            matches!(name::by_name(name), (None, packing) if packing.archive.is_none())
                || [Some(&CSV), Some(&TSV)].contains(&name::by_name(name).0)
        };
        if ingest.header_is_unstated && look.ready.iter().any(is_csv) {
            return Err(header_is_unstated());
        }
        if !look.ready.is_empty() {
            let recipe = new_recipe(ingest, server).await?;
            finish(Claim::take(folders, inbox, look.ready, &identity, recipe)?, false).await?;
        }
        for changed in look.changed {
            if let Some(claim) = Claim::reopen(folders, &identity, changed).await? {
                finish(claim, false).await?;
            }
        }
    }
}

async fn new_recipe(ingest: &Ingest, server: &Arc<Server>) -> Result<Recipe> {
    let mut recipe = Recipe {
        seed: IdSeed::random(),
        stored_types: Default::default(),
        numbers_every_value: true,
        receipt: Default::default(),
    };
    if ingest.selection.is_none() {
        let session = &mut Session::for_writing(server).await?;
        recipe.stored_types =
            signal::unless_raised(sink::stored_types(session, &ingest.namespace)).await??;
    }
    Ok(recipe)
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
        let step = if let Some(earlier) = claim.earlier() {
            maybe_stored = false;
            undo(ingest, server, &mut claim, earlier, summary).await
        } else {
            claim.measure().await?;
            let stored =
                store::store(ingest, server, &claim, std::mem::replace(&mut maybe_stored, true));
            stored.await.and_then(|stored| settle(ingest, &mut claim, stored, summary))
        };
        match step {
            Err(error) if classify::can_resume(&error) => {
                retries.pause(error).await.or_else(|error| signal::check().and(Err(error)))?
            }
            step => step?,
        }
    }
    let ingest = ingest.clone();
    off_thread(move || claim.finish(&ingest.folders)).await
}

/// Removes a changed file's records and its part in the counts, or else fails the file.
async fn undo(
    ingest: &Arc<Ingest>,
    server: &Arc<Server>,
    claim: &mut Claim<Recipe>,
    earlier: Earlier,
    summary: &mut Summary,
) -> Result<()> {
    let (index, name) = (earlier.file.index, earlier.file.name.clone());
    let (recipe, mut deleted) = (claim.job().clone(), 0);
    let removed = remove::remove(ingest, server, &recipe, earlier, &mut deleted).await;
    // The counts of another run are not this one's to correct.
    let (receipt, mut unused) = (&recipe.receipt, Summary::default());
    let counted = if receipt.is_of_this_run() { &mut *summary } else { &mut unused };
    let subtract = |count: &mut u64, part| *count = count.saturating_sub(part);
    subtract(&mut counted.counts.inserted, deleted);
    let files = if receipt.failed.contains(&index) {
        &mut counted.failed_files
    } else {
        &mut counted.files
    };
    match removed {
        Ok(()) => {
            claim.restart(&ingest.folders, new_recipe(ingest, server).await?)?;
            trace::note(format_args!("{name} has changed, so its records are replaced"));
            subtract(files, 1);
            subtract(&mut counted.rejected, receipt.rejected.get(&index).copied().unwrap_or(0));
            Ok(())
        }
        Err(error) if error.kind == Kind::Refused && !classify::can_resume(&error) => {
            subtract(files, 1);
            let error = error.at(format_args!(
                "{name} has changed since it was stored, and its earlier records, which may be wrong, cannot be removed"
            ));
            let failures = claim.files().iter().map(|file| (file.index, error.clone())).collect();
            settle(ingest, claim, Stored { recipe, summary: Summary::default(), failures }, summary)
        }
        Err(error) => Err(error),
    }
}

fn settle(
    ingest: &Ingest,
    claim: &mut Claim<Recipe>,
    stored: Stored,
    summary: &mut Summary,
) -> Result<()> {
    claim.settle(&ingest.folders, stored.recipe.clone(), |index| {
        stored.failures.get(&index).map_or(Fate::Done, |error| Fate::Failed(error.to_string()))
    })?;
    report(claim, &stored, summary);
    Ok(())
}

fn report(claim: &Claim<Recipe>, stored: &Stored, summary: &mut Summary) {
    let files = claim.files();
    stored.failures.values().for_each(|error| trace::error(format_args!("failed: {error}")));
    let loaded: Vec<_> = files
        .iter()
        .filter(|file| !stored.failures.contains_key(&file.index))
        .map(|file| &file.name)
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
    metrics::ERRORS.add(stored.failures.len() as u64);
    summary.add(&stored.summary);
}
