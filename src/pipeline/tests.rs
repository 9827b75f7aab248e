//! The runner and the tracker, between a fake source and a fake sink.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::path::Path;
use std::pin::pin;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::{Deserialize, Serialize};

use super::run::BUDGET;
use super::*;
use crate::checkpoint::{Identity, Store};
use crate::error::Error;
use crate::format::raw;
use crate::format::record::{Body, Record};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Stored,
    Malformed,
    Unencodable,
    Refused,
}

#[derive(Clone, Debug)]
struct FakeChunk {
    fates: Vec<Fate>,
    bytes: usize,
    /// How often its write yields before it ends, which puts acknowledgements out of order.
    delay: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    /// Each holds the index of the chunk at which it strikes.
    Source(usize),
    Decode(usize),
    Start(usize),
    Write(usize),
    /// The process dies when the run has been polled this often.
    Kill(usize),
}

#[derive(Clone, Debug)]
struct Plan {
    chunks: Vec<FakeChunk>,
    at_once: usize,
    stops: bool,
}

/// What outlasts a run.
#[derive(Default)]
struct World {
    stored: Mutex<BTreeSet<u64>>,
    /// The bytes that the source has sent and the sink has not finished with, and their peak.
    held: AtomicUsize,
    peak: AtomicUsize,
}

impl Plan {
    fn fates(&self) -> Vec<Fate> {
        self.chunks.iter().flat_map(|chunk| chunk.fates.clone()).collect()
    }

    fn numbers(&self, is_wanted: impl Fn(Fate) -> bool) -> BTreeSet<u64> {
        (0..)
            .zip(self.fates())
            .filter(|(_, fate)| is_wanted(*fate))
            .map(|(number, _)| number)
            .collect()
    }
}

fn field(document: &[u8], name: &str) -> usize {
    raw::get(document, name).and_then(raw::Value::as_integer).unwrap() as usize
}

struct FakeSource(Plan, Option<Fault>, Arc<World>);

impl Source for FakeSource {
    type Position = u64;

    async fn feed(self, feed: Feed<u64>) -> Result<()> {
        let (Self(plan, fault, world), mut position) = (self, 0);
        for (index, FakeChunk { fates, bytes, .. }) in plan.chunks.into_iter().enumerate() {
            if fault == Some(Fault::Source(index)) {
                return Err(Error::input("planned"));
            }
            let (first, world) = (position, world.clone());
            position += fates.len() as u64;
            let decode = Box::new(move |builder: &mut Builder| {
                builder.enter(File {
                    first_number: (index == 0).then_some(0),
                    ..File::named("fake".into())
                });
                if fates.iter().any(|fate| matches!(fate, Fate::Stored | Fate::Refused)) {
                    world.peak.fetch_max(world.held.fetch_add(bytes, SeqCst) + bytes, SeqCst);
                }
                for (number, fate) in (first as i64..).zip(fates) {
                    let document = bson::rawdoc! { "n": number, "chunk": index as i64 };
                    builder.add(
                        1,
                        match fate {
                            Fate::Malformed => {
                                Record::Bad(Error::input("malformed"), Body::Text(vec![]))
                            }
                            _ => Record::Document(document.as_bytes()),
                        },
                    );
                }
                if fault == Some(Fault::Decode(index)) {
                    Err(Error::input("planned"))
                } else {
                    Ok(())
                }
            });
            feed.send(Chunk { decode, position, bytes, progress: None }).await?;
        }
        Ok(())
    }
}

struct FakeSink(Plan, Option<Fault>, Arc<World>);

impl Sink for FakeSink {
    /// The number that each document holds.
    type Encoded = Vec<u64>;

    fn encoder(&self) -> Encode<Vec<u64>> {
        let fates = self.0.fates();
        Arc::new(move |batch| {
            batch.retain(|document| match fates[field(document, "n")] {
                Fate::Unencodable => Err(Error::input("unencodable")),
                _ => Ok(()),
            });
            Ok(batch.documents.iter().map(|(document, _)| field(document, "n") as u64).collect())
        })
    }

    fn has_room_for(&mut self, _: &Vec<u64>, unacknowledged: usize) -> bool {
        unacknowledged < self.0.at_once && !self.0.stops
    }

    async fn write(&mut self, batch: Batch, numbers: Vec<u64>) -> Result<Write> {
        assert!(batch.documents.iter().map(|(_, origin)| origin.number).eq(numbers));
        let (plan, fault, world) = (self.0.clone(), self.1, self.2.clone());
        let index = field(batch.documents.document(0), "chunk");
        if fault == Some(Fault::Start(index)) {
            return Err(Error::refused("planned"));
        }
        Ok(Write::Started(Box::pin(async move {
            for _ in 0..plan.chunks[index].delay {
                tokio::task::yield_now().await;
            }
            let (mut ack, fates) = (Ack::default(), plan.fates());
            for (_, origin) in batch.documents.iter() {
                if fates[origin.number as usize] == Fate::Refused {
                    ack.rejects.push(batch.reject(
                        origin,
                        Error::refused("refused"),
                        Body::Text(vec![]),
                    ));
                    if plan.stops {
                        break;
                    }
                    continue;
                }
                world.stored.lock().unwrap().insert(origin.number);
                ack.counts.inserted += 1;
                if fault == Some(Fault::Write(index)) {
                    return Err(Error::refused("planned"));
                }
            }
            world.held.fetch_sub(plan.chunks[index].bytes, SeqCst);
            Ok(ack)
        })))
    }
}

#[derive(Default, Serialize, Deserialize)]
struct FakeJob {
    position: u64,
}

impl Job<u64> for FakeJob {
    const SAVE_EVERY: Duration = Duration::ZERO;
    const ANNOUNCES: bool = true;

    fn advance(&mut self, position: u64) {
        self.position = self.position.max(position);
    }
}

fn open(folder: &Path) -> (Store, Saved<FakeJob>) {
    let (store, saved) =
        Store::open(&folder.join("checkpoint"), Identity::new("test".into(), [""])).unwrap();
    (store, saved.unwrap_or_else(|| Saved::new(FakeJob::default())))
}

/// One process. Returns `None` if it was killed.
fn attempt(
    plan: &Plan,
    fault: Option<Fault>,
    world: &Arc<World>,
    folder: &Path,
) -> Option<(Result<()>, Summary)> {
    let (mut store, saved) = open(folder);
    let on_reject = match plan.stops {
        true => OnReject::Stop(String::new()),
        false => OnReject::Keep(
            Rejects::new(&folder.join("rejects"), &saved.run).unwrap().resume().unwrap(),
        ),
    };
    let whole = async {
        let mut tracker = Tracker::new(saved, Some(&mut store), on_reject).begin().await.unwrap();
        let mut sink = FakeSink(plan.clone(), fault, world.clone());
        let outcome =
            run(FakeSource(plan.clone(), fault, world.clone()), &[], &mut sink, &mut tracker).await;
        (outcome, tracker.summary())
    };
    let (mut whole, mut polls) = (pin!(whole), 0..);
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(poll_fn(|context| match fault == polls.next().map(Fault::Kill) {
        true => Poll::Ready(None),
        false => whole.as_mut().poll(context).map(Some),
    }))
}

fn rejected(folder: &Path) -> Vec<u64> {
    let number = |line: &str| {
        serde_json::from_str::<serde_json::Value>(line).unwrap()["number"].as_u64().unwrap() - 1
    };
    std::fs::read_to_string(folder.join("rejects"))
        .unwrap_or_default()
        .lines()
        .map(number)
        .collect()
}

/// Checks what `fault` leaves, and that a second run finishes the job. Returns whether it struck.
fn survives(plan: &Plan, fault: Fault) -> bool {
    // Memory is much quicker to sync than a disk, where it can be had.
    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let (folder, world) = (folder.path(), Arc::<World>::default());
    let first = attempt(plan, Some(fault), &world, folder);
    let (saved, stored, rejects) =
        (open(folder).1, world.stored.lock().unwrap().clone(), rejected(folder));
    let Summary { read, rejected: count, counts, .. } = saved.summary;
    assert!(
        (0..read).all(|number| stored.contains(&number) || rejects.contains(&number)),
        "{fault:?}"
    );
    assert!(stored.iter().all(|number| *number < saved.sent), "{fault:?}");
    assert_eq!((saved.job.position, counts.inserted + count), (read, read), "{fault:?}");

    let (outcome, summary) = attempt(plan, None, &world, folder).unwrap();
    outcome.unwrap();
    let (good, bad) =
        (plan.numbers(|it| it == Fate::Stored), plan.numbers(|it| it != Fate::Stored));
    assert_eq!(
        (summary.counts.inserted, summary.rejected),
        (good.len() as u64, bad.len() as u64),
        "{fault:?}"
    );
    assert_eq!(*world.stored.lock().unwrap(), good, "{fault:?}");
    assert_eq!(rejected(folder), Vec::from_iter(bad), "{fault:?}");
    first.is_none_or(|(outcome, _)| outcome.is_err())
}

fn plans(bytes: impl Strategy<Value = usize>) -> impl Strategy<Value = Plan> {
    let fate = prop_oneof![20 => Just(Fate::Stored), 1 => Just(Fate::Malformed), 1 => Just(Fate::Unencodable), 1 => Just(Fate::Refused)];
    let chunk = (prop::collection::vec(fate, 0..6), bytes, 0..12usize)
        .prop_map(|(fates, bytes, delay)| FakeChunk { fates, bytes, delay });
    (prop::collection::vec(chunk, 1..10), 1..6usize).prop_map(|(chunks, at_once)| Plan {
        chunks,
        at_once,
        stops: false,
    })
}

/// Chunks that are decoded in place, and chunks that go to a worker.
fn usual_sizes() -> impl Strategy<Value = usize> {
    prop_oneof![Just(100), Just(100_000)]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(12), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_failure_at_any_point_loses_nothing(plan in plans(usual_sizes())) {
        for (index, chunk) in plan.chunks.iter().enumerate() {
            prop_assert!(survives(&plan, Fault::Source(index)) && survives(&plan, Fault::Decode(index)));
            if chunk.fates.contains(&Fate::Stored) {
                prop_assert!(survives(&plan, Fault::Start(index)) && survives(&plan, Fault::Write(index)));
            }
        }
    }

    #[test]
    fn a_kill_at_any_point_loses_nothing(plan in plans(usual_sizes())) {
        let kills = (0..).take_while(|polls| survives(&plan, Fault::Kill(*polls))).count();
        prop_assert!(kills > 0);
    }

    #[test]
    fn a_run_that_stops_has_written_all_before_the_first_reject_and_nothing_after(plan in plans(usual_sizes())) {
        let (plan, world, folder) = (Plan { stops: true, ..plan }, Arc::default(), tempfile::tempdir().unwrap());
        let (outcome, summary) = attempt(&plan, None, &world, folder.path()).unwrap();
        let first_bad = plan.numbers(|fate| fate != Fate::Stored).first().copied();
        let end = first_bad.unwrap_or(plan.fates().len() as u64);
        prop_assert_eq!(outcome.is_err(), first_bad.is_some());
        prop_assert!(world.stored.lock().unwrap().iter().copied().eq(0..end));
        prop_assert_eq!([summary.read, summary.counts.inserted, open(folder.path()).1.summary.read], [end; 3]);
    }

    #[test]
    fn the_chunks_in_flight_stay_within_the_budget(plan in plans(BUDGET / 8..BUDGET * 5 / 4)) {
        let (world, folder) = (Arc::<World>::default(), tempfile::tempdir().unwrap());
        attempt(&plan, None, &world, folder.path()).unwrap().0.unwrap();
        let largest = plan.chunks.iter().map(|chunk| chunk.bytes).max().unwrap();
        prop_assert!(world.peak.load(SeqCst) <= BUDGET.max(largest));
    }
}

#[test]
fn a_late_failure_holds_the_checkpoint_back_while_later_batches_count() {
    let chunk = |delay| FakeChunk { fates: vec![Fate::Stored; 2], bytes: 100, delay };
    let plan =
        Plan { chunks: vec![chunk(0), chunk(50), chunk(0), chunk(0)], at_once: 4, stops: false };
    let (world, folder) = (Arc::default(), tempfile::tempdir().unwrap());
    let (outcome, summary) = attempt(&plan, Some(Fault::Write(1)), &world, folder.path()).unwrap();
    assert_eq!((outcome.unwrap_err().message.as_str(), summary.counts.inserted), ("planned", 6));
    assert_eq!(open(folder.path()).1.job.position, 2);
}

#[test]
fn numbers_start_again_where_a_file_says_so() {
    let mut builder = Builder::new(&[], 0);
    for (name, first_number) in [("a", None), ("empty", Some(50)), ("b", Some(100)), ("c", None)] {
        builder.enter(File { first_number, ..File::named(name.into()) });
        (0..if name == "empty" { 0 } else { 2 })
            .for_each(|_| builder.add(1, Record::Document(raw::EMPTY_DOCUMENT)));
    }
    let mut batch = builder.batch;
    assert_eq!(batch.number(7), 7..104);
    let places = batch
        .documents
        .iter()
        .map(|(_, origin)| format!("{}{}", batch.file_of(origin), origin.number));
    assert_eq!(places.collect::<Vec<_>>(), ["a7", "a8", "b100", "b101", "c102", "c103"]);
}
