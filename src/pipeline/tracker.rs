//! What a run has done. Counts, rejects, progress and the checkpoint advance together, over the
//! batches that are acknowledged in the order of the input. A position never passes a failed batch.

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::ops::Range;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::sync::OwnedSemaphorePermit;

use super::{Ack, Batch, Reject, Rejects, Sink, Summary};
use crate::checkpoint::{Store, new_run_id};
use crate::error::{Result, plural};
use crate::runtime::metrics;
use crate::runtime::progress::Progress;
use crate::runtime::throttle::Throttle;

/// A fast run saves by count too, so that it never has much to do again.
const SAVE_AFTER_RECORDS: u64 = 50_000;
/// How many batches one save announces, so that few need a save of their own.
const ANNOUNCED_BATCHES: u64 = 16;

/// What a verb keeps in its checkpoint beside the counts. `P` is its source's position.
pub trait Job<P>: Serialize {
    const SAVE_EVERY: Duration = Duration::from_millis(250);
    /// Whether the checkpoint must say which records may have been written before they are sent.
    const ANNOUNCES: bool = false;

    /// Moves past a whole batch.
    fn advance(&mut self, _position: P) {}

    /// Moves past the first `records` of a batch, at which the run stops.
    fn advance_within(&mut self, _position: P, _records: usize) {}

    /// See [`OnReject::Job`].
    async fn reject(&mut self, _: Vec<Reject>) -> Result<()> {
        Ok(())
    }
}

impl<P> Job<P> for () {}

pub enum OnReject {
    /// End the run, and add this advice to the cause. No later record is sent.
    Stop(String),
    Keep(Rejects),
    /// Leave it to [`Job::reject`].
    Job,
}

/// The state in a checkpoint. Version 1 had some of these fields for each verb.
#[derive(Serialize, Deserialize)]
pub struct Saved<J> {
    /// The same for each try of a resumed job.
    #[serde(default = "new_run_id")]
    pub run: String,
    #[serde(flatten)]
    pub summary: Summary,
    /// No record from this number on has been sent.
    #[serde(default)]
    pub sent: u64,
    /// The bytes of the output file that hold the records so far.
    #[serde(default)]
    pub length: u64,
    #[serde(flatten)]
    pub job: J,
}

impl<J> Saved<J> {
    pub fn new(job: J) -> Self {
        Self { run: new_run_id(), summary: Summary::default(), sent: 0, length: 0, job }
    }
}

/// A batch that has gone to the sink.
pub(super) struct Sent<P> {
    pub numbers: Range<u64>,
    pub records: u64,
    /// Those that were rejected before the sink.
    pub rejects: Vec<Reject>,
    pub position: P,
    pub progress: Option<u64>,
    /// Given back once its rejects are out of memory.
    pub budget: OwnedSemaphorePermit,
}

pub struct Tracker<'a, P, J> {
    pub saved: Saved<J>,
    store: Option<&'a mut Store>,
    on_reject: OnReject,
    progress: Progress,
    noun: &'static str,
    pub(super) throttle: Throttle,
    /// From the oldest batch that is not acknowledged, each with its answer if that came early.
    pending: VecDeque<(Sent<P>, Option<Result<Ack>>)>,
    first_ticket: usize,
    /// Once a batch has failed: what the later ones did, which a checkpoint may not count.
    past_failure: Option<Summary>,
    /// When the last save was, and how many records were read by then.
    last_save: (Instant, u64),
}

impl<'a, P, J: Job<P>> Tracker<'a, P, J> {
    pub fn new(saved: Saved<J>, store: Option<&'a mut Store>, on_reject: OnReject) -> Self {
        Self {
            last_save: (Instant::now(), saved.summary.read),
            saved,
            store,
            on_reject,
            progress: Progress::hidden(),
            noun: "record",
            throttle: Throttle::new(None),
            pending: VecDeque::new(),
            first_ticket: 0,
            past_failure: None,
        }
    }

    /// `noun` is what the bar and the verdict call a record.
    pub fn showing(self, progress: Progress, noun: &'static str) -> Self {
        Self { progress, noun, ..self }
    }

    /// At most `rate` records a second.
    pub fn limited_to(self, rate: Option<NonZeroU64>) -> Self {
        Self { throttle: Throttle::new(rate), ..self }
    }

    /// Gives the job's checkpoint its first state, so that a kill before any record loses nothing.
    pub async fn begin(mut self) -> Result<Self> {
        self.save().await.map(|()| self)
    }

    /// A tracker for a pass that keeps no checkpoint and no rejects.
    pub fn of(job: J) -> Self {
        Self::new(Saved::new(job), None, OnReject::Job)
    }

    pub fn store(&mut self) -> Option<&mut Store> {
        self.store.as_deref_mut()
    }

    pub fn summary(&self) -> Summary {
        let mut summary = self.saved.summary.clone();
        self.past_failure.iter().for_each(|later| summary.add(later));
        summary
    }

    /// Fails if records have been kept in a rejects file.
    pub fn verdict(&self) -> Result<()> {
        let OnReject::Keep(rejects) = &self.on_reject else { return Ok(()) };
        rejects.verdict(self.summary().rejected, self.noun)
    }

    pub async fn save(&mut self) -> Result<()> {
        if let OnReject::Keep(rejects) = &mut self.on_reject {
            rejects.sync()?;
        }
        self.last_save = (Instant::now(), self.saved.summary.read);
        let Some(store) = &mut self.store else { return Ok(()) };
        store.save(&self.saved).await
    }

    pub(super) async fn save_after(&mut self, sink: &mut impl Sink) -> Result<()> {
        if self.store.is_some() {
            self.saved.length = sink.sync().await?;
        }
        self.save().await
    }

    pub(super) fn hide_progress(&mut self) {
        self.progress = Progress::hidden();
    }

    pub(super) fn unacknowledged(&self) -> usize {
        self.pending.len()
    }

    /// Where the part of a batch ends that is to be sent, among its `numbers`.
    pub(super) fn end_of(&self, batch: &Batch, numbers: Range<u64>) -> u64 {
        let rejected = batch.rejects.iter().map(|reject| reject.origin.number);
        let stops = matches!(self.on_reject, OnReject::Stop(_));
        let first = rejected.filter(|number| stops && numbers.contains(number)).min();
        first.map_or(numbers.end, |first| first + 1)
    }

    /// Returns the ticket that the batch is acknowledged by.
    pub(super) fn expect(&mut self, batch: Sent<P>) -> usize {
        self.pending.push_back((batch, None));
        self.first_ticket + self.pending.len() - 1
    }

    /// Lets a later run know that the newest batch may have been written.
    pub(super) async fn announce(&mut self) -> Result<()> {
        match self.pending.back() {
            Some((batch, _)) if J::ANNOUNCES && batch.numbers.end > self.saved.sent => {
                self.saved.sent = batch.numbers.end + ANNOUNCED_BATCHES * batch.records;
                if self.store.is_some() { self.save().await } else { Ok(()) }
            }
            _ => Ok(()),
        }
    }

    /// Takes answers in any order. A failure is returned at once, so that nothing more is sent.
    pub(super) async fn acknowledge(
        &mut self,
        ticket: usize,
        answer: Result<Ack>,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let mut failure = answer.as_ref().err().cloned();
        self.pending[ticket - self.first_ticket].1 = Some(answer);
        while let Some((batch, Some(answer))) = self.pending.pop_front_if(|(_, it)| it.is_some()) {
            self.first_ticket += 1;
            if let Err(error) = self.pass(batch, answer).await {
                self.past_failure.get_or_insert_default();
                failure = Some(error.or_earlier(failure));
            }
        }
        failure.map_or(Ok(()), Err)?;
        let (time, read) = self.last_save;
        let is_due =
            time.elapsed() >= J::SAVE_EVERY || self.saved.summary.read > read + SAVE_AFTER_RECORDS;
        if is_due && self.store.is_some() && sink.may_sync() {
            self.save_after(sink).await
        } else {
            Ok(())
        }
    }

    async fn pass(&mut self, batch: Sent<P>, answer: Result<Ack>) -> Result<()> {
        let Sent { numbers, records, mut rejects, position, progress, budget: _budget } = batch;
        let mut ack = answer?;
        rejects.append(&mut ack.rejects);
        rejects.sort_by_key(|reject| reject.origin);
        let first_rejected = rejects.first().map(|reject| reject.origin.number);
        let added = self.add(Ack { rejects, ..ack }).await;
        // A sink that buffers may name a record of an earlier batch.
        let done = match (&added, &self.on_reject, first_rejected) {
            (Ok(()), ..) => records,
            (Err(_), OnReject::Stop(_), Some(first)) => first.saturating_sub(numbers.start),
            (Err(_), ..) => {
                self.past_failure.get_or_insert_default().read += records;
                return added;
            }
        };
        self.counted().read += done;
        match (&self.past_failure, &added) {
            (Some(_), _) => {}
            (None, Ok(())) => self.saved.job.advance(position),
            (None, Err(_)) => self.saved.job.advance_within(position, done as usize),
        }
        let read = self.saved.summary.read;
        self.progress.set(progress.unwrap_or(read), plural(read, self.noun));
        added
    }

    /// Counts what a sink has done, and deals with the rejects.
    pub(super) async fn add(&mut self, Ack { counts, rejects }: Ack) -> Result<()> {
        let rejected = rejects.len() as u64;
        metrics::DOCUMENTS.add(counts.affected() - counts.deleted);
        metrics::ERRORS.add(rejected);
        let kept = match (&mut self.on_reject, rejects.first()) {
            (_, None) => Ok(()),
            (OnReject::Stop(advice), Some(first)) => {
                let error = first.error().then(advice);
                self.counted().counts += counts;
                return Err(error);
            }
            // A resumed run rejects them again, in their order.
            _ if self.past_failure.is_some() && self.store.is_some() => Ok(()),
            (OnReject::Keep(file), _) => file.add(&rejects),
            (OnReject::Job, _) => self.saved.job.reject(rejects).await,
        };
        if kept.is_err() {
            self.past_failure.get_or_insert_default();
        }
        self.counted().add(&Summary { counts, rejected, ..Summary::default() });
        kept
    }

    fn counted(&mut self) -> &mut Summary {
        self.past_failure.as_mut().unwrap_or(&mut self.saved.summary)
    }
}
