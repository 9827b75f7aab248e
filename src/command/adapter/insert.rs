//! Inserts and upserts by key: whole, in bursts, or joined with those of neighbouring rules.

use std::collections::HashSet;
use std::time::Instant;

use super::call::{Action, Call, Data, Scope, Source};
use super::input::{Input, Parsed, Parsing, Supply, Unit};
use super::operation::{Done, Operation};
use super::step::{Progress, Step};
use crate::error::{Effect, Error, Result};
use crate::format::documents::{Documents, Origin};
use crate::format::raw;
use crate::format::spool::Spool;
use crate::mongo::ids::IdSeed;
use crate::mongo::key::{Fingerprint, Key};
use crate::mongo::method::{Method, Mode};
use crate::mongo::query::Query;
use crate::mongo::session::{Session, TransactionRetries};
use crate::mongo::write::{Order, Writer};
use crate::mongo::{catalog, fetch, indexes};
use crate::runtime::throttle::Throttle;
use crate::runtime::{signal, trace};

/// Up to this many upserts, asking about the collection first would cost more than it saves.
const FEW: u64 = 100;
/// With no index, each upsert scans the collection. This many comparisons take several seconds.
const MOST_COMPARISONS: u64 = 10_000_000;
pub const SMALLER_BURSTS: &str = "Use a smaller -BURST";

/// How `-KEY` writes, until more is known about the collection.
pub fn upserting_by(key: &Key) -> Method {
    Method {
        mode: Mode::Upsert,
        key: key.clone(),
        order: Order::UntilRefusal,
        compares_keys: false,
        key_is_unique: false,
        ..Method::inserting(IdSeed::random())
    }
}

/// For documents that exist nowhere else. Of two with one key, an upsert would keep only the later.
pub fn check_keys_differ(call: &Call, documents: &mut Spool) -> Result<()> {
    let Action::Insert { key: Some(key), .. } = &call.action else { return Ok(()) };
    let mut seen = HashSet::new();
    for batch in documents.batches()? {
        let batch = batch?;
        let mut keys = batch.documents().into_iter().filter_map(|it| key.fingerprint(it).ok());
        if !keys.all(|key| seen.insert(key)) {
            return Err(Error::input(
                "two of the documents that the nested GET deletes have one -KEY, so one \
                 would be lost",
            ));
        }
    }
    Ok(())
}

fn locate(error: Error, origin: Origin) -> Error {
    match origin {
        Origin { number, line: 0 } => error.at(format_args!("document {}", number + 1)),
        Origin { number, line } => error.at(format_args!("document {}, line {line}", number + 1)),
    }
}

impl Operation<'_> {
    pub async fn insert(
        &mut self,
        data: &Data<Source>,
        input: Option<&mut Parsing>,
        handed_over: &mut Spool,
    ) -> Result<()> {
        if let Scope::Burst(size) = self.call.scope {
            let documents = match data {
                Data::Given(source) => Supply::Json(Input::of(self.call, source.clone())),
                Data::HandedOver => Supply::Fetched(std::mem::take(handed_over)),
            };
            return self.insert_in_bursts(documents, size.get()).await;
        }
        let Some(input) = input else {
            self.check_expectation(handed_over.count(), "would be inserted")?;
            return self.write_documents(handed_over).await;
        };
        let was_sent_early = std::mem::take(&mut input.offers_early);
        let seed = IdSeed::random();
        while was_sent_early && let Some(batch) = input.next_early().await {
            self.insert_batch(batch, seed).await?;
        }
        let Unit { documents, failure } = input.whole().await?;
        if failure.is_none() {
            self.check_expectation(documents.count(), "would be inserted")?;
        }
        if !was_sent_early {
            self.write_documents(documents).await?;
        }
        failure.clone().map_or(Ok(()), Err)
    }

    async fn write_documents(&mut self, documents: &mut Spool) -> Result<()> {
        match &self.call.action {
            Action::Insert { key: Some(key), .. } => self.upsert(key, documents).await,
            _ if self.call.dry_run => {
                self.done.counts.inserted += documents.count();
                Ok(())
            }
            _ => {
                let seed = IdSeed::random();
                for batch in documents.batches()? {
                    self.insert_batch(batch?, seed).await?;
                }
                Ok(())
            }
        }
    }

    async fn insert_batch(&mut self, parsed: Documents, seed: IdSeed) -> Result<()> {
        signal::check()?;
        let batch = seed.give_ids(parsed);
        let documents = batch.documents();
        let mut outcome = self.writer().insert(&documents, false).await?;
        self.done.counts += outcome.counts;
        let stored = documents.iter().take(outcome.counts.inserted as usize);
        stored
            .filter_map(|document| raw::get(document, "_id"))
            .try_for_each(|id| self.note_id(id))?;
        outcome
            .refusals
            .pop()
            .map_or(Ok(()), |(index, error)| Err(locate(error, batch.origin(index))))
    }

    async fn upsert(&mut self, key: &Key, documents: &mut Spool) -> Result<()> {
        let mut method = upserting_by(key);
        if documents.count() > FEW {
            method.compares_keys = self.check_key(key, documents.count()).await?;
        }
        let mut foreseen = HashSet::new();
        for batch in documents.batches()? {
            signal::check()?;
            let batch = batch?;
            let key_at = |index| {
                let key = method.check(batch.document(index));
                key.map_err(|reason| locate(Error::input(reason), batch.origin(index)))
            };
            let keys: Vec<_> = (0..batch.len()).map(key_at).collect::<Result<_>>()?;
            if self.call.dry_run {
                self.foresee_upserts(key, &batch, &keys, &mut foreseen).await?;
                continue;
            }
            let mut outcome = self.writer().apply(&method, &batch, &keys, false).await?;
            self.done.counts += outcome.counts;
            if outcome.was_resent && self.call.id_style().is_some() {
                let cause = "a reply was lost and the documents were stored again, so which \
                 are new is unknown";
                return Err(Error::disconnected(cause).with_effect(Effect::Unknown));
            } else if outcome.was_resent {
                trace::warn(
                    "a reply was lost and the documents were stored again, so new ones may \
                     count as matched",
                );
            }
            outcome.created.sort_by_key(|(index, _)| *index);
            outcome.created.iter().try_for_each(|(_, id)| self.note_id(id.view()))?;
            if let Some((index, error)) = outcome.refusals.pop() {
                return Err(locate(error, batch.origin(index)));
            }
        }
        Ok(())
    }

    /// Refuses upserts that would scan for minutes. Returns whether keys can be compared here,
    /// which under a collation only the server can do.
    async fn check_key(&mut self, key: &Key, count: u64) -> Result<bool> {
        let namespace = &self.call.namespace;
        // A transaction may not ask about the catalog.
        let session = &mut Session::for_writing(&self.session.server).await?;
        let Some(collection) = catalog::describe(session, namespace).await? else {
            return Ok(true);
        };
        if !key.is_id()
            && !indexes::list(session, namespace).await?.iter().any(|it| indexes::serves(it, key))
            && catalog::estimate_count(session, namespace).await? * count > MOST_COMPARISONS
        {
            return Err(Error::usage(format!(
                "{namespace} has no index on {}, so each document would scan it",
                key.0.join(", ")
            ))
            .then("Make one with `mongopipe command`, or use `import -CREATEINDEX`"));
        }
        Ok(collection.is_known_to_lack_collation())
    }

    /// `seen` has the keys of the documents before, which a real run would have stored by now.
    async fn foresee_upserts(
        &mut self,
        key: &Key,
        batch: &Documents,
        keys: &[Option<Fingerprint>],
        seen: &mut HashSet<Fingerprint>,
    ) -> Result<()> {
        for (document, fingerprint) in batch.documents().into_iter().zip(keys) {
            let Some(fingerprint) = fingerprint else {
                self.done.counts.inserted += 1;
                continue;
            };
            let same_key = Query::matching(raw::build(|filter| key.put_filter(document, filter)));
            let is_new = seen.insert(*fingerprint)
                && fetch::first(self.session, &self.call.namespace, &same_key).await?.is_none();
            *if is_new { &mut self.done.counts.upserted } else { &mut self.done.counts.matched } +=
                1;
        }
        Ok(())
    }

    /// Commits each burst as it arrives, so a slow producer's documents do not wait for its end.
    async fn insert_in_bursts(&mut self, documents: Supply, size: u64) -> Result<()> {
        let (mut bursts, mut throttle) =
            (documents.read(size, false), Throttle::new(self.call.rate));
        while let Some(Parsed::Unit(mut burst)) = signal::unless_raised(bursts.next()).await? {
            burst.failure.map_or(Ok(()), Err)?;
            if self.call.dry_run {
                self.write_documents(&mut burst.documents).await?;
                continue;
            }
            throttle.admit(burst.documents.count()).await?;
            if !self.can_roll_back {
                self.write_documents(&mut burst.documents).await?;
                continue;
            }
            let done = commit_burst(self.call, self.session, &mut burst.documents).await?;
            self.done.counts += done.counts;
            if let Some(mut ids) = done.ids {
                self.done.ids.get_or_insert_default().append(&mut ids)?;
            }
        }
        Ok(())
    }
}

async fn commit_burst(call: &Call, outside: &Session, documents: &mut Spool) -> Result<Done> {
    let mut retries = TransactionRetries::new(call.retry, SMALLER_BURSTS);
    loop {
        let (began, mut done) = (Instant::now(), Done::default());
        let mut session = Session::transaction(&outside.server).await?;
        let mut part =
            Operation { call, session: &mut session, can_roll_back: true, done: &mut done };
        let written = signal::unless_raised(part.write_documents(documents)).await.flatten();
        match session.end(written).await {
            Ok(()) => return Ok(done),
            Err(error) => retries.pause(error, began.elapsed()).await?,
        }
    }
}

/// Inserts, in one command, the documents of the first of `steps` and of those that join it.
/// A refusal is left in its step, and the steps after it do not run. Returns how many did.
pub async fn joined(steps: &mut [Step], session: &mut Session) -> Result<usize> {
    let (started, seed) = (Instant::now(), IdSeed::random());
    let (mut batch, mut ends) = (Documents::default(), Vec::new());
    for (position, step) in steps.iter_mut().enumerate() {
        let joins = step.joins_previous && step.progress == Progress::Waiting && !step.is_skipped;
        let Some(input) =
            step.input.as_mut().filter(|_| position == 0 || (joins && !batch.is_full()))
        else {
            break;
        };
        for part in input.whole().await?.documents.batches()? {
            let part = part?;
            for index in 0..part.len() {
                let number = batch.len() as u64;
                batch.push_with(part.origin(index), |out| {
                    seed.push_with_id(part.document(index), number, out)
                });
            }
        }
        ends.push(batch.len());
    }
    let namespace = steps[0].call.namespace.clone();
    let mut writer = Writer { session, namespace: &namespace, order: Order::UntilRefusal };
    let refusal = match writer.insert(&batch.documents(), false).await {
        Ok(mut outcome) => outcome.refusals.pop(),
        Err(error) => {
            let last =
                steps[ends.len() - 1].call.rule.filter(|_| error.is_in_doubt() && ends.len() > 1);
            return Err(last.iter().fold(error, |error, last| {
                error.then(format_args!("The inserts of the rules up to {last} were sent with it"))
            }));
        }
    };
    let mut start = 0;
    for (position, (step, end)) in steps.iter_mut().zip(&ends).enumerate() {
        if let Some((index, error)) = refusal.as_ref().filter(|(index, _)| index < end) {
            step.failure = Some(locate(error.clone(), batch.origin(*index)));
            // In a transaction, the documents before it are rolled back.
            step.done.counts.inserted =
                if step.transaction.is_some() { 0 } else { (index - start) as u64 };
            return Ok(position);
        }
        step.done.counts.inserted = (end - start) as u64;
        step.finish(started);
        start = *end;
    }
    Ok(ends.len())
}
