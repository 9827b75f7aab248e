//! A backfill: an update or delete of every match, in `_id` order and a burst at a time.
//!
//! One cursor lists the `_id`s. Each burst names its own and repeats the query, so a document that
//! no longer matches is left alone, and one that still does is never visited again.

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::call::Call;
use super::insert::SMALLER_BURSTS;
use super::operation::Operation;
use crate::checkpoint::Identity;
use crate::checkpoint::journal::{Journal, Position, Span};
use crate::error::{Effect, Error, Result, Retry, plural};
use crate::format::documents::Documents;
use crate::format::json::OwnedValue;
use crate::format::raw::{self, Value};
use crate::mongo::SavedBson;
use crate::mongo::query::{Query, projection_of};
use crate::mongo::scan::Range;
use crate::mongo::server::Server;
use crate::mongo::session::{Session, TransactionRetries};
use crate::mongo::update::Change;
use crate::mongo::write::{Counts, Order, Writer};
use crate::mongo::{catalog, fetch, key};
use crate::runtime::progress::Progress;
use crate::runtime::throttle::Throttle;
use crate::runtime::{signal, trace};

/// A burst's `_id`s must fit in one command.
const BURST_BYTES: usize = 4 * 1024 * 1024;
/// How often progress is noted where there is no terminal for a bar.
const NOTE_EVERY: Duration = Duration::from_secs(10);

pub async fn run(
    operation: &mut Operation<'_>,
    change: Change<'_>,
    size: NonZeroU64,
) -> Result<()> {
    let Operation { call, session, can_roll_back, done } = operation;
    let Some(collection) = catalog::describe(session, &call.namespace).await? else {
        let saved = call.resume.as_ref().and_then(|resume| resume.checkpoint.metadata().ok());
        done.has_unknown_past = saved.is_some_and(|file| file.len() > 0);
        let gone = format!("{} is gone since the checkpoint was saved", call.namespace);
        return if done.has_unknown_past { Err(Error::usage(gone)) } else { Ok(()) };
    };
    check_has_id_order(call, session, &collection).await?;
    let server = session.server.clone();
    let journal = match &call.resume {
        Some(resume) => {
            let (identity, database) =
                (identity(call, collection.uuid(), change), &call.namespace.database);
            Journal::open(
                resume,
                identity,
                &server,
                database,
                change.is_idempotent(),
                *can_roll_back,
            )
            .await
        }
        None => Ok(Journal::default()),
    };
    // A checkpoint that cannot be used may still stand for the writes of an earlier run.
    done.has_unknown_past = journal.is_err();
    let journal = journal?;
    done.counts = journal.position.counts;
    if journal.is_finished() {
        trace::note(
            "the checkpoint says that this backfill has finished; nothing more was written",
        );
        return journal.finish().await;
    }
    let left = match Progress::is_wanted() {
        true => {
            let rest = Range { after: journal.position.after.clone(), up_to: None };
            Some(fetch::count(session, &call.namespace, &rest.narrow(&call.matches())).await?)
        }
        false => None,
    };
    let mut backfill = Backfill {
        call,
        change,
        server,
        collection: collection.uuid().to_vec(),
        has_transactions: *can_roll_back,
        size: call.rate.map_or(size, |rate| rate.min(size)).get() as usize,
        journal,
        progress: Progress::new(left),
        visited: 0,
        noted: Instant::now(),
        throttle: Throttle::new(call.rate),
    };
    let outcome = backfill.walk().await;
    done.counts = backfill.journal.position.counts;
    match outcome {
        Ok(()) => backfill.journal.finish().await,
        Err(error) => Err(backfill.journal.stop(error)),
    }
}

async fn check_has_id_order(
    call: &Call,
    session: &mut Session,
    collection: &catalog::Collection,
) -> Result<()> {
    if collection.is_view() || collection.is_time_series() {
        return Err(Error::usage(format!(
            "-SCOPE burst walks in _id order, which the view or time series {} does not have",
            call.namespace
        )));
    }
    let holds_text = bson::rawdoc! { "_id": { "$type": ["string", "symbol", "object"] } };
    let text_ids = Query::matching(holds_text.into_bytes());
    if call.query.collation.is_some()
        && fetch::first(session, &call.namespace, &text_ids).await?.is_some()
    {
        return Err(Error::usage(
            "-SCOPE burst cannot take -COLLATION where _ids hold text, since two of them \
             could be equal",
        ));
    }
    Ok(())
}

struct Backfill<'a> {
    call: &'a Call,
    change: Change<'a>,
    server: Arc<Server>,
    /// The collection's UUID.
    collection: Vec<u8>,
    has_transactions: bool,
    size: usize,
    journal: Journal,
    progress: Progress,
    /// The documents of this run.
    visited: u64,
    noted: Instant,
    throttle: Throttle,
}

impl Backfill<'_> {
    /// Reads the next `_id`s while a burst is written.
    async fn walk(&mut self) -> Result<()> {
        let (call, server) = (self.call, self.server.clone());
        let rest = Range { after: self.journal.position.after.clone(), up_to: None };
        let ids = Query {
            projection: Some(projection_of(&["_id"])),
            allows_disk_use: true,
            needs_primary: true,
            ..call.matches()
        };
        let (mut waiting, mut last) = (VecDeque::new(), None);
        let take = async |documents: Documents| {
            for id in documents.iter().filter_map(|(document, _)| raw::get(document, "_id")) {
                // Two shards can hold one `_id`, and its burst changes both documents.
                if last.as_ref().map(OwnedValue::view) != Some(id) {
                    waiting.push_back(id.into());
                    last = Some(id.into());
                }
            }
            self.write_bursts(&mut waiting, self.size).await
        };
        rest.forward(&server, &call.namespace, &ids, take).await?;
        self.write_bursts(&mut waiting, 1).await
    }

    /// Writes for as long as `least` `_id`s are waiting.
    async fn write_bursts(
        &mut self,
        waiting: &mut VecDeque<OwnedValue>,
        least: usize,
    ) -> Result<()> {
        while waiting.len() >= least {
            let mut bytes = 0;
            let fitting = waiting.iter().take(self.size).take_while(|id| {
                let fits = bytes < BURST_BYTES;
                bytes += id.bytes.len() + 16;
                fits
            });
            let ids: Vec<_> = fitting.map(OwnedValue::view).collect();
            if self.call.rate.is_some() {
                self.journal.will_wait()?;
            }
            self.throttle.admit(ids.len() as u64).await?;
            signal::check()?;
            let written = self.write_burst(&ids).await?;
            waiting.drain(..written);
            self.show_progress(written);
        }
        Ok(())
    }

    /// Writes the burst, or the first part of it, and returns how many `_id`s that took.
    async fn write_burst(&mut self, mut ids: &[Value<'_>]) -> Result<usize> {
        let mut retries = TransactionRetries::new(self.call.retry, SMALLER_BURSTS);
        let mut earlier = Effect::None;
        loop {
            let (began, span) = (Instant::now(), Span::of(ids));
            self.journal.will_send(&span)?;
            let error = match self.try_burst(ids, &span.last).await {
                Ok(position) => {
                    self.journal.advance(position);
                    return Ok(ids.len());
                }
                Err(error) => error.after(earlier),
            };
            earlier = error.effect;
            // A smaller burst is less likely to meet another client's write again.
            if error.retry == Retry::Transaction {
                ids = &ids[..ids.len().div_ceil(2)];
            }
            let repeats_harmlessly = !self.has_transactions && self.change.is_idempotent();
            let error = match error.effect {
                Effect::None => error,
                Effect::Unknown if repeats_harmlessly => error.with_effect(Effect::None),
                _ => return Err(error.at(span)),
            };
            let paused = retries.pause(error, began.elapsed()).await;
            paused.map_err(|error| error.after(earlier).at(&span))?;
            if earlier == Effect::Unknown {
                span.warn_of_repeat();
            }
        }
    }

    async fn try_burst(&mut self, ids: &[Value<'_>], last: &SavedBson) -> Result<Position> {
        let after = |counts: Counts, mut position: Position| {
            position.counts += counts;
            Position { after: Some(last.clone()), ..position }
        };
        let before = self.journal.position.clone();
        if !self.has_transactions {
            let mut session = Session::for_writing(&self.server).await?;
            return Ok(after(self.change_documents(&mut session, ids).await?, before));
        }
        let mut transaction = self.journal.begin(&self.server).await?;
        let written = signal::unless_raised(async {
            let position = after(self.change_documents(&mut transaction, ids).await?, before);
            self.journal.save_in(&mut transaction, &position).await.map(|()| position)
        });
        let written = written.await.flatten();
        transaction.end(written).await
    }

    async fn change_documents(&self, session: &mut Session, ids: &[Value<'_>]) -> Result<Counts> {
        let mut query = self.call.matches().and(&key::any_of("_id", ids));
        // Without the hint, the server would try out the query's other indexes for each burst.
        query.hint = query.id_index();
        let mut writer =
            Writer { session, namespace: &self.call.namespace, order: Order::UntilRefusal };
        let counts = writer.change(&query, self.change, false).await?.counts;
        // Asked after the write, since a transaction then holds the collection until it ends.
        let stands = !session.in_transaction() && counts.affected() > 0;
        let checked = self.check_same_collection().await;
        checked
            .map(|()| counts)
            .map_err(|error| error.after(if stands { Effect::Unknown } else { Effect::None }))
    }

    /// The `_id`s are read ahead, so the cursor may have ended before a rename could break it.
    async fn check_same_collection(&self) -> Result<()> {
        let namespace = &self.call.namespace;
        match catalog::describe(&mut Session::for_writing(&self.server).await?, namespace).await? {
            Some(found) if found.uuid() == self.collection => Ok(()),
            _ => Err(Error::refused(format!(
                "{namespace} was dropped, renamed or replaced during the backfill"
            ))),
        }
    }

    fn show_progress(&mut self, written: usize) {
        self.visited += written as u64;
        let done = plural(self.journal.position.counts.affected(), "document");
        self.progress.set(self.visited, &done);
        if !Progress::is_wanted() && self.noted.elapsed() > NOTE_EVERY {
            self.noted = Instant::now();
            trace::note(format_args!("{done} done so far"));
        }
    }
}

fn identity(call: &Call, collection: &[u8], change: Change) -> Identity {
    let (update, array_filters) = match change {
        Change::Update { update, array_filters, .. } => {
            (&update.0.bytes[..], array_filters.map(|filters| &filters.bytes[..]))
        }
        Change::Delete => (&b"delete"[..], None),
    };
    let optional = [array_filters, call.query.collation.as_deref()].map(Option::unwrap_or_default);
    let settings = [collection, call.query.filter(), update].into_iter().chain(optional);
    Identity::new(format!("backfill of {}", call.namespace), settings)
}
