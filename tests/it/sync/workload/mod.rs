//! The test that decides whether `sync` is right: random changes at the source, random faults
//! everywhere, and then the same bytes and catalogs at both ends. `scripts/soak` runs it for longer.

mod changes;
mod deployment;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use deployment::{Deployment, Shape};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::proxy::{Moment, Proxy};
use crate::support::*;
use crate::sync::{Pair, QUICK};

/// Source, target, kind of checkpoint, seconds and seed.
const SHORT_RUNS: &str = "set1 set1 collection 8 1; set1 standalone file 8 2";
const ROUND: Duration = Duration::from_secs(12);

type Counts = BTreeMap<&'static str, u64>;

#[test]
fn random_changes_and_faults_leave_an_exact_copy() {
    for run in std::env::var("MONGOPIPE_WORKLOAD").unwrap_or(SHORT_RUNS.into()).split(';') {
        let [source, target, checkpoint, seconds, seed] =
            run.split_whitespace().collect::<Vec<_>>()[..]
        else {
            panic!("{run:?} is not like {SHORT_RUNS:?}")
        };
        let (source, target) = (Deployment::start(source), Deployment::start(target));
        let length = Duration::from_secs(seconds.parse().unwrap());
        let mut workload = Workload {
            source: &source,
            target: &target,
            has_checkpoint_collection: checkpoint == "collection",
            rng: StdRng::seed_from_u64(seed.parse().unwrap()),
            changes: Counts::new(),
            faults: Counts::new(),
        };
        let mut spent = Duration::ZERO;
        while spent < length {
            spent += workload.round(ROUND.min(length));
        }
        let Workload { changes, faults, .. } = workload;
        assert!(changes["operator update"] > 0 && !faults.is_empty());
        let report = serde_json::json!({ "run": run.trim(), "seconds": spent.as_secs(), "changes": changes, "faults": faults });
        println!("{report}");
    }
}

struct Workload<'a> {
    source: &'a Deployment,
    target: &'a Deployment,
    has_checkpoint_collection: bool,
    rng: StdRng,
    changes: Counts,
    faults: Counts,
}

impl Workload<'_> {
    /// Loads a fresh database and follows it under faults. Returns how long the writers ran.
    fn round(&mut self, length: Duration) -> Duration {
        let mut s = Pair { from: self.source.place(50), to: self.target.place(30) };
        let (source, target) = (self.source.database(&s.from), self.target.database(&s.to));
        changes::prepare(&source);
        self.source.heal();
        // The members of a larger set are reached by their own names, and not through a proxy.
        let is_lossy = Arc::new(AtomicBool::new(true));
        let proxy = (self.target.shape != Shape::SetOfThree).then(|| {
            let is_lossy = is_lossy.clone();
            let writes =
                "insert|update|delete|commitTransaction|create|createIndexes|drop|renameCollection";
            Proxy::intercepting(&mut s.to, writes, move |moment, n| {
                moment == Moment::Reply && n % 97 == 96 && is_lossy.load(Ordering::Relaxed)
            })
        });
        let checkpoint = if self.has_checkpoint_collection {
            "-CHECKPOINTCOLLECTION T.checkpoints"
        } else {
            "-CHECKPOINT k"
        };
        // A standalone source can only be copied as it is, again and again.
        let is_followed = self.source.shape != Shape::Standalone;
        let again = if is_followed { "" } else { "--reload" };
        let (batch, is_ordered) =
            ([7, 100, 1000][self.rng.random_range(0..3)], self.rng.random::<bool>());
        let flags = format!(
            "--create --on-drop follow {checkpoint} {again} {QUICK} -BATCHPOLICY EventCount:{batch} -ORDERED {is_ordered}"
        );
        let line = s.line("S.%,T.%", &flags);
        s.to.write("log", "");
        let _log = OnDrop(|| {
            if std::thread::panicking() {
                eprintln!("{line}\n{}", s.to.read("log"));
            }
        });
        let (started, stop) = (Instant::now(), AtomicBool::new(false));
        std::thread::scope(|scope| {
            // A schema change can wait for long, so it has a writer of its own.
            let writers = [false, false, true].map(|changes_schema| {
                let mut writer =
                    changes::Writer::new(source.clone(), is_followed, self.rng.random());
                let stop = &stop;
                scope.spawn(move || {
                    while !stop.load(Ordering::Relaxed) {
                        if changes_schema {
                            writer.change_schema();
                            pause(100);
                        } else {
                            writer.change();
                        }
                    }
                    writer.counts
                })
            });
            {
                let _stop = OnDrop(|| stop.store(true, Ordering::Relaxed));
                self.disturb(
                    &s,
                    &format!("{line} {}", if is_followed { "" } else { "--once" }),
                    length,
                );
            }
            for (kind, count) in writers.into_iter().flat_map(|writer| writer.join().unwrap()) {
                *self.changes.entry(kind).or_default() += count;
            }
        });
        let spent = started.elapsed();
        is_lossy.store(false, Ordering::Relaxed);
        *self.faults.entry("lost reply").or_default() += proxy.map_or(0, |it| it.cuts() as u64);
        [self.source, self.target].into_iter().for_each(Deployment::heal);
        let caught_up = s.to.run(&format!("{line} --once 2>>log"));
        assert_eq!(caught_up.code, Some(0));
        let differences = mirror::differences(&source, &target);
        assert!(differences.is_empty(), "{}", differences.join("\n"));
        s.to.run(&s.line("S.%,T.%", "--create --verify")).prints("");
        [source, target].iter().for_each(|database| block_on(database.drop()).unwrap());
        spent
    }

    /// Keeps a run going for `length`, with one fault after another.
    fn disturb(&mut self, s: &Pair, line: &str, length: Duration) {
        let start = |flags: &str| s.to.start(&format!("{line} {flags} 2>>log"));
        let (started, mut running) = (Instant::now(), start(""));
        let is_followed = self.source.shape != Shape::Standalone;
        while started.elapsed() < length {
            pause(self.rng.random_range(10..700));
            if running.has_ended() {
                // A run that starts during a fault may fail to connect.
                let code = std::mem::replace(&mut running, start("")).wait().code;
                assert!(code == Some(3) || !is_followed, "exit {code:?}");
                continue;
            }
            let fault = match self.rng.random_range(0..20) {
                0..4 => {
                    let reloads = is_followed && self.rng.random_range(0..8) == 0;
                    drop(running);
                    running = start(if reloads { "--reload" } else { "" });
                    if reloads { "kill and reload" } else { "kill" }
                }
                4..8 => {
                    running.send("STOP");
                    let successor = self.has_checkpoint_collection.then(|| {
                        s.to.write("successor", "");
                        let mut successor = s.to.start(&format!("{line} -T successor 2>>log"));
                        eventually("it has taken over", || {
                            s.to.read("successor").contains("took over") || successor.has_ended()
                        });
                        successor
                    });
                    pause(self.rng.random_range(0..1000));
                    running.send("CONT");
                    match successor {
                        Some(successor) => {
                            running = self.survivor([running, successor]);
                            "superseded run"
                        }
                        None => "frozen run",
                    }
                }
                8 => {
                    let dropped = self.target.database(&s.to).collection::<Document>("folded");
                    block_on(dropped.drop()).map_or("refused drop", |()| "dropped target")
                }
                9..13 => self.source.disturb(&s.from, &mut self.rng),
                _ => self.target.disturb(&s.to, &mut self.rng),
            };
            *self.faults.entry(fault).or_default() += 1;
            s.to.sh(&format!("echo '-- {fault}' >> log")).ok();
        }
    }

    /// The newer run survives, unless the older was frozen before it had claimed the checkpoint.
    fn survivor(&self, mut runs: [Running; 2]) -> Running {
        eventually("one of two runs stops", || runs.iter_mut().any(Running::has_ended));
        let [mut older, newer] = runs;
        if older.has_ended() { newer } else { older }
    }
}
