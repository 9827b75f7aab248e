//! The runner. It owns the workers and the queue, and keeps memory within one budget.

use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{BoxFuture, maybe_done};
use futures_util::stream::{self, FuturesUnordered};
use futures_util::{FutureExt, Stream, StreamExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::tracker::Sent;
use super::{Ack, Batch, Builder, Chunk, Job, Sink, Source, Stage, Tracker, Write};
use crate::error::{Error, Kind, Result};
use crate::format::documents::FULL_RECORDS;
use crate::runtime::task::{alongside, joined};
use crate::runtime::{signal, trace};

/// The bytes of all the chunks between the source and their acknowledgement. A sink and the driver
/// hold a few copies of each.
pub(super) const BUDGET: usize = 12 * 1024 * 1024;
/// A smaller chunk is decoded sooner than a worker wakes up.
const SMALL_CHUNK: usize = 8 * 1024;

type Dispatch<P> =
    dyn Fn(Chunk<P>, OwnedSemaphorePermit) -> BoxFuture<'static, Result<()>> + Send + Sync;

/// A source's way into the run.
pub struct Feed<P> {
    budget: Arc<Semaphore>,
    dispatch: Box<Dispatch<P>>,
    stages_multiply: bool,
    /// The most records that a chunk should have.
    pub chunk_records: usize,
}

impl<P> Feed<P> {
    /// The size for the chunks of a source whose own choice is `usual`.
    #[inline]
    pub fn chunk_bytes(&self, usual: usize) -> usize {
        if self.stages_multiply { usual / 16 } else { usual }
    }

    async fn reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        let share = self.budget.clone().acquire_many_owned(bytes.min(BUDGET) as u32);
        share.await.map_err(|_| Error::interrupted())
    }

    /// Waits until there is room for the chunk. Fails if the run has stopped.
    pub async fn send(&self, chunk: Chunk<P>) -> Result<()> {
        let bytes = chunk.bytes;
        (self.dispatch)(chunk, self.reserve(bytes).await?).await?;
        // The next record may be as large, and is better not read while this one is held.
        if bytes > BUDGET / 2 { self.drain().await } else { Ok(()) }
    }

    /// Waits until every record so far has been acknowledged.
    pub async fn drain(&self) -> Result<()> {
        self.reserve(BUDGET).await.map(drop)
    }
}

/// A chunk that a worker has finished with.
struct Prepared<P, E> {
    batch: Batch,
    encoded: E,
    position: P,
    progress: Option<u64>,
    budget: OwnedSemaphorePermit,
}

/// Moves records until the source ends, something fails or a signal comes. When it returns, no
/// write is under way and the checkpoint is saved.
pub async fn run<S: Source, K: Sink>(
    source: S,
    stages: &[Arc<dyn Stage>],
    sink: &mut K,
    tracker: &mut Tracker<'_, S::Position, impl Job<S::Position>>,
) -> Result<()> {
    let (feed, prepared) = start_workers(stages, sink, tracker.throttle.burst(FULL_RECORDS));
    let mut feeding = pin!(maybe_done(source.feed(feed)));
    let written = async {
        alongside(write_all(prepared, sink, tracker), feeding.as_mut()).await?;
        feeding.as_mut().await;
        feeding.as_mut().take_output().unwrap_or(Ok(()))?;
        tracker.add(sink.flush().await?).await
    };
    let written = written.await;
    tracker.hide_progress();
    let saved = tracker.save_after(sink).await;
    match written {
        // These can end in exit 0, which must not hide a checkpoint that was not saved.
        Err(error) if matches!(error.kind, Kind::ClosedPipe | Kind::Interrupted) => {
            saved.map_err(|failure| failure.after(error.effect)).and(Err(error))
        }
        Err(error) => Err(error),
        Ok(()) => {
            let stages = stages.iter().filter(|_| tracker.saved.summary.read > 0);
            stages.flat_map(|stage| stage.warnings()).for_each(trace::warn);
            saved
        }
    }
}

/// Each chunk starts on a worker as it joins a queue, which with the one that is awaited makes
/// one for each core. Reading the queue gives the results in the order of the input.
fn start_workers<P: Send + 'static, K: Sink>(
    stages: &[Arc<dyn Stage>],
    sink: &K,
    chunk_records: usize,
) -> (Feed<P>, impl Stream<Item = Result<Prepared<P, K::Encoded>>> + use<P, K>) {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    // Stages make the workers the slowest part, so they must never wait for the next chunk.
    let spare = if stages.is_empty() { 0 } else { cores + 1 };
    let (queue, results) = mpsc::channel::<BoxFuture<_>>(cores.max(2) - 1 + spare);
    let stages_multiply = stages.iter().any(|stage| stage.multiplies());
    let (stages, encode) = (Arc::<[_]>::from(stages), sink.encoder());
    let dispatch = move |Chunk { decode, position, bytes, progress }, budget| {
        let (queue, stages, encode) = (queue.clone(), stages.clone(), encode.clone());
        let prepare = move || {
            let mut builder = Builder::new(&stages, bytes);
            decode(&mut builder)?;
            let mut batch = builder.batch;
            Ok(Prepared { encoded: encode(&mut batch)?, batch, position, progress, budget })
        };
        let queued = async move {
            queue.reserve().await.map_err(|_| Error::interrupted())?.send(match bytes {
                ..SMALL_CHUNK => std::future::ready(prepare()).boxed(),
                _ => joined(tokio::task::spawn_blocking(prepare)).boxed(),
            });
            Ok(())
        };
        queued.boxed()
    };
    let results =
        stream::unfold(results, async |mut results| Some((results.recv().await?.await, results)));
    (
        Feed {
            budget: Arc::new(Semaphore::new(BUDGET)),
            dispatch: Box::new(dispatch),
            stages_multiply,
            chunk_records,
        },
        results,
    )
}

async fn write_all<P, K: Sink>(
    prepared: impl Stream<Item = Result<Prepared<P, K::Encoded>>>,
    sink: &mut K,
    tracker: &mut Tracker<'_, P, impl Job<P>>,
) -> Result<()> {
    let (mut prepared, mut writes) = (pin!(prepared), FuturesUnordered::new());
    let (mut waiting, mut has_more, mut failure) = (None, true, None::<Error>);
    let (resumed_at, mut next_number) = (tracker.saved.summary.read, tracker.saved.summary.read);
    loop {
        let unacknowledged = tracker.unacknowledged();
        let reads = has_more && failure.is_none();
        if !reads && unacknowledged == 0 {
            return failure.map_or(Ok(()), Err);
        }
        let can_start = |(next, _): &mut (Prepared<P, K::Encoded>, _)| {
            reads && (unacknowledged == 0 || sink.has_room_for(&next.encoded, unacknowledged))
        };
        let step = if let Some((next, numbers)) = waiting.take_if(can_start) {
            let Prepared { mut batch, encoded, position, progress, budget } = next;
            let (records, rejects) = (batch.records(), std::mem::take(&mut batch.rejects));
            let ticket =
                tracker.expect(Sent { numbers, records, rejects, position, progress, budget });
            let write = async {
                signal::check()?;
                if batch.documents.is_empty() {
                    return Ok(Write::Done(Ack::default()));
                }
                tracker.throttle.admit(records).await?;
                if sink.needs_sync_before(&encoded) {
                    tracker.save_after(sink).await?;
                }
                tracker.announce().await?;
                sink.write(batch, encoded).await
            };
            match write.await {
                Ok(Write::Started(write)) => {
                    writes.push(joined(tokio::spawn(write)).map(move |ack| (ticket, ack)));
                    Ok(())
                }
                Ok(Write::Done(ack)) => tracker.acknowledge(ticket, Ok(ack), sink).await,
                Err(error) => tracker.acknowledge(ticket, Err(error), sink).await,
            }
        } else {
            tokio::select! {
                biased;
                Some((ticket, ack)) = writes.next() => tracker.acknowledge(ticket, ack, sink).await,
                () = signal::raised(), if reads => Err(Error::interrupted()),
                next = prepared.next(), if reads && waiting.is_none() => {
                    has_more = next.is_some();
                    next.map_or(Ok(()), |next| {
                        let mut next = next?;
                        let all = next.batch.number(next_number);
                        next_number = all.end;
                        // A file is read from its start again, and what is done is skipped here.
                        let start = all.start.max(resumed_at);
                        let numbers = start..tracker.end_of(&next.batch, start..all.end);
                        if next.batch.restrict(&numbers) {
                            next.encoded = sink.encoder()(&mut next.batch)?;
                        }
                        waiting = Some((next, numbers));
                        Ok(())
                    })
                }
            }
        };
        if let Err(error) = step {
            failure = Some(error.or_earlier(failure));
        }
    }
}
