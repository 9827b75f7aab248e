//! `sync`, from one real server to another.

mod documents;
mod migration;
mod schema;
mod shards;
mod takeover;
mod workload;

use std::collections::HashSet;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::StreamExt;
use rand::{RngExt, SeedableRng};

use crate::support::proxy::Proxy;
use crate::support::*;

pub const QUICK: &str = "-RETRY 'retryInterval=0.05, maxRetries=200' -OVERLOADRETRY 'retryInterval=0.05, maxRetries=200'";

/// A source, and a target on another server. The program runs in the target's place.
pub struct Pair<'a> {
    pub from: Place<'a>,
    pub to: Place<'a>,
}

fn second_set() -> &'static Mongod {
    static SET: LazyLock<[Mongod; 1]> =
        LazyLock::new(|| Mongod::replica_set(&["--wiredTigerCacheSizeGB=1"]));
    &SET[0]
}

fn pair() -> Pair<'static> {
    Pair { from: place(), to: Place::on(second_set()) }
}

impl Pair<'_> {
    /// `mapping` has `S` and `T` for the two databases.
    pub fn line(&self, mapping: &str, flags: &str) -> String {
        let named = |text: &str| {
            text.replace("S.", &format!("{}.", self.from.database))
                .replace("T.", &format!("{}.", self.to.database))
        };
        format!("sync -FROM '{}' -COLLECTIONS '{}' {}", self.from.uri, named(mapping), named(flags))
    }

    pub fn once(&self, mapping: &str, flags: &str) -> Ran {
        self.to.run(&self.line(mapping, &format!("-ONCE {flags}")))
    }

    pub fn differences(&self) -> Vec<String> {
        let [from, to] = [&self.from, &self.to].map(|p| p.server.client.database(&p.database));
        mirror::differences(&from, &to)
    }

    /// The same collections, options, indexes and bytes.
    #[track_caller]
    pub fn assert_mirrored(&self) {
        assert_eq!(self.differences(), [""; 0]);
    }

    /// By the driver's own reading: `Document` compares without regard to the order of fields.
    #[track_caller]
    pub fn assert_equal(&self, collection: &str) {
        let (from, to) = (self.from.stored(collection), self.to.stored(collection));
        assert_eq!(from.iter().zip(&to).find(|(a, b)| a != b), None);
        assert_eq!(from.len(), to.len());
    }
}

#[test]
fn load_then_catch_up() {
    for checkpoint in ["", "-CHECKPOINT k -ORDERED false", "-CHECKPOINTCOLLECTION T.k"] {
        let s = pair();
        s.from.command(doc! { "create": "c", "validator": { "no": { "$exists": false } } });
        s.from.command(doc! { "createIndexes": "c", "indexes": [{ "key": { "u": 1 }, "name": "u", "unique": true, "sparse": true }] });
        let list: Vec<_> = (0..40).map(|n| format!("element number {n}")).collect();
        s.from.insert(
            "c",
            (0..8).map(
                |id| doc! { "_id": id, "u": id, "in": { "x": 1, "y": 2 }, "a.b": 1, "list": &list },
            ),
        );
        for name in ["tmp", "mongopipe.staging.1"] {
            s.from.insert(name, [doc! {}]);
        }
        let flags = format!("-CREATE -EXCLUDE T.tmp {checkpoint}");
        s.once("S.%,T.%", &flags).ok().counts(&[("loaded", 8), ("events", 0)]);
        assert_eq!(s.to.index_names("c"), ["_id_", "u"]);
        assert!(
            s.to.command(doc! { "insert": "c", "documents": [{ "no": 1 }] })
                .contains_key("writeErrors")
        );

        let update = |id: i32, change: Bson| s.from.update("c", doc! { "_id": id }, change);
        update(0, bson::bson!({ "$set": { "in.x": 5, "new": [1] }, "$unset": { "in.y": 1 } }));
        update(
            1,
            bson::bson!([{ "$set": { "list": { "$concatArrays": [["first"], { "$slice": ["$list", 1, 30] }] } } }]),
        );
        update(2, bson::bson!({ "only": true }));
        s.from.delete("c", doc! { "_id": 3 });
        s.from.insert("c", [doc! { "_id": 3, "u": 33 }]);
        s.once("S.%,T.%", &flags).ok().counts(&[("loaded", 0), ("events", 5)]);
        s.assert_equal("c");
        update(
            4,
            bson::bson!([{ "$replaceWith": { "$setField": { "field": "a.b", "input": "$$ROOT", "value": 2 } } }]),
        );
        for (id, u) in [(5, 99), (6, 5), (5, 6)] {
            update(id, bson::bson!({ "$set": { "u": u } }));
        }
        s.once("S.%,T.%", &flags).ok();
        s.assert_equal("c");
        s.from.insert("fresh", [doc! { "_id": { "a": 1 } }]);
        s.to.command(doc! { "drop": "c" });
        s.once("S.%,T.%", &flags).ok();
        s.assert_equal("c");
        s.assert_equal("fresh");
        assert_eq!(s.to.count("tmp") + s.to.count("mongopipe.staging.1"), 0);
        s.once("S.%,T.%", "-EXCLUDE S.tmp -VERIFY").prints("");
    }
}

#[test]
fn errors_stop_the_run_unless_ignored() {
    let s = pair();
    s.from.fill(3);
    s.once("S.c,T.c", "").fails(5, "TABLE_NOT_FOUND");
    s.once("S.nope,T.c", "").fails(2, "no collection");
    s.once("S.c,T.c", "-CHANGESONLY").fails(2, "-START");
    s.to.insert("c", [doc! { "_id": 1, "theirs": true }]);
    for _ in 0..2 {
        s.once("S.c,T.c", "").fails(5, "DUPLICATE_KEY");
    }
    assert!(
        s.once("S.c,T.c", "-IGNORE duplicate_key").ok().stdout.contains(r#""DUPLICATE_KEY":1"#)
    );
    s.to.delete("c", doc! { "_id": { "$in": [0, 2] } });
    s.from.update("c", doc! { "_id": 0 }, doc! { "$set": { "a": 1 } });
    s.from.delete("c", doc! { "_id": 2 });
    s.once("S.c,T.c", "").fails(5, "NO_OP_EXCEPTION");
    s.once("S.c,T.c", "-IGNORE NO_OP_EXCEPTION,DUPLICATE_KEY").ok();
    s.to.insert("c", [doc! { "_id": 7 }]);
    let database = &s.to.database;
    let expected: Vec<_> = [(0, "missing"), (1, "different"), (7, "extra")].map(|(id, problem)| serde_json::json!({ "collection": format!("{database}.c"), "_id": id, "problem": problem })).into();
    assert_eq!(json_lines(&s.once("S.c,T.c", "-VERIFY").exits(7).stdout), expected);
    s.from.update("c", doc! { "_id": 0 }, doc! { "$set": { "b": 1 } });
    s.from.insert("c", [doc! { "_id": 7, "ours": true }]);
    s.once("S.c,T.c", "-UPSERT").ok();
    assert_eq!(
        s.to.stored("c"),
        [
            doc! { "_id": 0, "a": 1, "b": 1 },
            doc! { "_id": 1, "theirs": true },
            doc! { "_id": 7, "ours": true }
        ]
    );
}

#[test]
fn key_columns_build_the_id() {
    let s = pair();
    s.from.insert(
        "c",
        [
            doc! { "_id": 1, "x": "a", "y": 1 },
            doc! { "_id": 2, "x": "b", "y": 2 },
            doc! { "_id": 3, "x": "c", "y": 3 },
        ],
    );
    let once = |flags| s.once("S.c,T.c KeyColumns(x, y)", flags);
    once("-CREATE").ok();
    s.from.update("c", doc! { "_id": 1 }, doc! { "$set": { "y": 9 } });
    s.from.delete("c", doc! { "_id": 2 });
    once("").ok();
    s.from.update("c", doc! { "_id": 3 }, doc! { "$set": { "z": 1 } });
    once("").ok();
    assert_eq!(
        s.to.stored("c"),
        [
            doc! { "_id": "a:9", "x": "a", "y": 9, "_sourceId": 1 },
            doc! { "_id": "c:3", "x": "c", "y": 3, "z": 1, "_sourceId": 3 }
        ]
    );
    once("-VERIFY").ok();
    s.from.insert("c", [doc! { "_id": 4, "x": "c", "y": 3 }]);
    once("").fails(5, "DUPLICATE_KEY");
    once("-IGNORE DUPLICATE_KEY").ok();
    s.from.insert("c", [doc! { "_id": 5, "x": "c:d", "y": 3 }]);
    once("").fails(4, "-KEYSEPARATOR");
    assert_eq!(s.to.count("c"), 2);
}

#[test]
fn a_drop_stops_it_until_a_reload() {
    let s = pair();
    s.from.fill(3);
    let flags = "-CREATE -CHECKPOINTCOLLECTION T.k";
    s.once("S.%,T.%", flags).ok();
    s.from.delete("c", doc! { "_id": 0 });
    s.from.sh("echo '{_id: 2, new: 1} {_id: 5}' | mongopipe import -C c -DROP").ok();
    for _ in 0..2 {
        s.once("S.%,T.%", flags).fails(5, "-RELOAD");
        assert_eq!(s.to.count("c"), 2);
    }
    s.once("S.%,T.%", &format!("{flags} -RELOAD")).ok();
    s.assert_equal("c");
    s.from.command(doc! { "drop": "c" });
    s.once("S.%,T.%", flags).fails(5, "was dropped");
}

#[test]
fn what_cannot_work_is_refused() {
    let p = place();
    p.fill(1);
    let sync = |mapping: &str| {
        p.run(&format!(
            "sync -ONCE -CREATE -FROM localhost:$PORT -COLLECTIONS {}",
            mapping.replace('D', "$DB")
        ))
    };
    sync("D.c,D.c").fails(2, "same collection");
    sync("D.%,D.copy_%").fails(2, "a source itself");
    sync("D.c").fails(2, "pairs");
    p.insert("d", [doc! {}]);
    sync("D.%,elsewhere.one").fails(2, "both");
    let firestore = "'mongodb://a.nam5.firestore.goog:443/db?loadBalanced=true&tls=true'";
    p.run(&format!("sync -FROM localhost:$PORT -H {firestore} -COLLECTIONS a.b,other.b"))
        .fails(2, "only the database");
}

#[test]
fn once_copies_from_and_to_a_standalone_server() {
    for s in [
        Pair { from: Place::on(standalone()), to: place() },
        Pair { from: place(), to: Place::on(standalone()) },
    ] {
        s.from.fill(6000);
        s.once("S.c,T.c", "-CREATE").ok();
        s.from.delete("c", doc! { "_id": 5 });
        s.once("S.c,T.c", "-RELOAD").ok();
        s.assert_equal("c");
    }
}

#[test]
fn a_second_run_takes_over_the_checkpoint() {
    let s = pair();
    s.from.fill(1);
    let line = s.line("S.c,T.c", "-CREATE -CHECKPOINTCOLLECTION T.k");
    let first = s.to.start_until(&line, "following");
    s.to.sh("mv log first").ok();
    let second = s.to.start_until(&line, "following");
    s.from.insert("c", [doc! { "_id": 1 }]);
    first.wait().exits(1);
    assert!(s.to.read("first").contains("taken over"));
    eventually("it is copied", || s.to.count("c") == 2);
    second.signal("TERM").ok();
}

/// Random changes until `stop`. Unique values keep moving between documents, which a replay must not trip on.
pub fn churn(p: &Place, seed: u64, stop: &AtomicBool) {
    let mut rng = rand::rngs::StdRng::seed_from_u64(seed);
    for step in (0..).take_while(|_| !stop.load(Ordering::Relaxed)) {
        let id = rng.random_range(0..300) * 37;
        let change = match rng.random_range(0..8) {
            0 => bson::bson!({ "$inc": { "in.n": 1 }, "$set": { "step": step } }),
            1 => {
                bson::bson!({ "$push": { "list": "a rather long element, so that the server records a difference" }, "$set": { "step": step } })
            }
            2 => {
                bson::bson!([{ "$set": { "list": { "$slice": [{ "$ifNull": ["$list", []] }, 2] }, "step": step } }])
            }
            3 => bson::bson!({ "$unset": { "in": 1, "u": 1 }, "$set": { "step": step } }),
            4 => bson::bson!({ "in": step, "step": step }),
            5 => bson::bson!({ "$set": { "u": rng.random_range(0..20), "step": step } }),
            6 => {
                p.delete("c", doc! { "_id": id });
                continue;
            }
            _ => {
                p.command(doc! { "insert": "c", "documents": [{ "_id": id, "step": step }] });
                continue;
            }
        };
        // The source refuses some of these, which is as it should be.
        p.command(doc! { "update": "c", "updates": [{ "q": { "_id": id }, "u": change }] });
    }
}

fn survives_faults(uri_options: &str, checkpoint: &str, seed: u64) {
    let mut s = pair();
    let name = format!("faults{seed}");
    let proxy = Proxy::before(
        &mut s.to,
        if checkpoint.contains("COLLECTION") { "commitTransaction" } else { "update" },
        |use_| use_ % 7 == 3,
    );
    s.to.uri += &format!("?appName={name}{uri_options}");
    s.from.insert("c", (0..12_000).map(|id| doc! { "_id": id, "pad": "x".repeat(300) }));
    for side in [&s.from, &s.to] {
        side.command(doc! { "createIndexes": "c", "indexes": [{ "key": { "u": 1 }, "name": "u", "unique": true, "sparse": true }] });
    }
    let target = s.to.server.client.database(&s.to.database).collection::<Document>("c");
    let mut written = block_on(
        target.watch().pipeline([doc! { "$match": { "fullDocument.pad": { "$exists": false } } }]),
    )
    .unwrap();
    let line = s
        .line("S.c,T.c", &format!("{QUICK} {checkpoint} -BATCHPOLICY 'EventCount:20, Interval:1'"));
    let stop = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| churn(&s.from, seed, &stop));
        let _stop = OnDrop(|| stop.store(true, Ordering::Relaxed));
        for round in 0..20 {
            let mut running =
                if round < 8 { s.to.start(&line) } else { s.to.start_until(&line, "following") };
            let mut fault =
                [doc! { "errorCode": 112 }, doc! { "closeConnection": true }][round % 2].clone();
            fault.extend(doc! { "failCommands": ["insert", "update", "delete"], "appName": &name });
            s.to.server.admin(doc! { "configureFailPoint": "failCommand", "mode": { "times": 1 }, "data": fault }).unwrap();
            pause(100 + round as u64 * 67 % 300);
            assert!(
                !running.has_ended(),
                "{}{}",
                running.wait(),
                std::fs::read_to_string(s.to.path("log")).unwrap_or_default()
            );
        }
    });
    s.to.run(&format!("{line} -ONCE")).ok();
    s.assert_equal("c");
    assert!(proxy.cuts() > 0);
    if checkpoint.contains("COLLECTION") {
        // Each change sets `step` to a value of its own, so a batch that was applied twice would show one twice.
        s.to.insert("c", [doc! { "_id": "end" }]);
        let mut steps = HashSet::new();
        while let Some(event) = block_on(written.next())
            .map(Result::unwrap)
            .filter(|event| event.document_key != Some(doc! { "_id": "end" }))
        {
            let fields = event
                .update_description
                .map(|update| update.updated_fields)
                .or(event.full_document)
                .filter(|_| event.txn_number.is_some());
            assert!(
                fields
                    .and_then(|fields| fields.get_i32("step").ok())
                    .is_none_or(|step| steps.insert(step))
            );
        }
        assert!(steps.len() > 20);
    }
}

#[test]
fn faults_and_kills_leave_an_equal_copy() {
    // One after another, since a server has one fail point.
    survives_faults("", "-CHECKPOINTCOLLECTION T.k", 1);
    survives_faults("&retryWrites=false", "-CHECKPOINTCOLLECTION T.k", 2);
    survives_faults("&retryWrites=false", "-CHECKPOINT k", 3);
}

#[test]
fn new_capped_and_expiring_collections() {
    let s = pair();
    s.from.command(doc! { "create": "capped", "capped": true, "size": 10_000, "max": 3 });
    s.from.insert("capped", [9, 3, 7].map(|id| doc! { "_id": id }));
    s.from.command(doc! { "createIndexes": "c", "indexes": [{ "key": { "at": 1 }, "name": "at", "expireAfterSeconds": 5 }] });
    s.from.fill(1);
    let running =
        s.to.start_until(&s.line("S.%,T.%", "-CREATE -CHECKPOINTCOLLECTION T.k"), "following");
    eventually("the indexes are made", || s.to.index_names("c").len() == 2);
    s.to.delete("c", doc! {});
    s.from.update("c", doc! {}, doc! { "$set": { "a": 1 } });
    s.from.insert("capped", [doc! { "_id": 1 }]);
    s.from.insert("new", [doc! { "_id": 1 }]);
    eventually("the new one is picked up", || s.to.count("new") == 1);
    running.signal("TERM").ok();
    ["c", "capped", "new"].into_iter().for_each(|collection| s.assert_equal(collection));
}
