//! Every verb through mongos, on a real cluster of two shards.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::cluster::sharded;
use crate::support::*;
use crate::sync::{Pair, churn};

fn migrate(p: &Place, key: &str, value: i32, to: &str) {
    p.server
        .admin(doc! { "moveChunk": format!("{}.c", p.database), "find": { key: value }, "to": to })
        .unwrap();
}

fn sorted_ids(text: &str) -> Vec<i64> {
    let mut ids: Vec<_> =
        json_lines(text).iter().map(|document| document["_id"].as_i64().unwrap()).collect();
    ids.sort_unstable();
    ids
}

#[test]
fn every_verb_on_two_shards() {
    let [router, ..] = &cluster::start();
    writes(&sharded(router, "k", 50));
    scripts(&sharded(router, "k", 50));
    reads(&sharded(router, "k", 50));
    replication(sharded(router, "_id", 5000), sharded(router, "_id", 3000));
}

fn writes(p: &Place) {
    p.run("put -C c '[{_id: 1, k: 1}, {_id: 2, k: 99}, {_id: 1, k: 1}]'").exits(5);
    p.run("put -C c '[{_id: 1, k: 1}, {_id: 2, k: 99}]'").ok().counts(&[("inserted", 2)]);
    p.run(r#"rule -C c 'PUT("MONGO", "-Q {} -UPDATE", "{$set: {v: 0}}") GET("MONGO", "-Q {v: 0} -COUNT")'"#).prints("2");
    p.run("get -C c -Q '{k: 99}' -ONE -UPDATE '{$inc: {v: 1}}' -SDF")
        .prints(r#"{"_id":2,"k":99,"v":1}"#);
    p.write("in.json", lines(100, |n| format!("{{k: {n}, v: 7}}")));
    p.run("import -C c -KEY k in.json").ok().counts(&[("upserted", 98), ("modified", 2)]);
    p.run("import -C c -KEY k -MODE merge in.json")
        .ok()
        .counts(&[("matched", 100), ("modified", 0)]);
    p.run("import -C c -DROP in.json").fails(2, "sharded");
    p.run("import -C plain -DROP in.json").ok();
    p.run("import -C c -KEY k -MODE delete in.json").ok().counts(&[("deleted", 100)]);
    p.sh("mkdir in; mv in.json in; mongopipe ingest -C c -INPUTDIRECTORY in -OUTPUTDIRECTORY out -SETTLETIME 0 -ONCE").ok();
    let _turn = monetdb::turn();
    p.run(&format!("load -C c -TO {} -TABLE from_shards -CREATE", monetdb::url())).ok();
    assert_eq!(
        monetdb::sql("SELECT COUNT(*), SUM(k) FROM from_shards"),
        serde_json::json!([[100, 4950]])
    );
}

fn scripts(p: &Place) {
    // Each `_id` is on both shards.
    p.insert("c", (0..20).map(|n| doc! { "_id": n / 2, "k": n % 2 * 99, "n": 0 }));
    p.run("put -C c -Q '{}' -UPDATE '{$inc: {n: 1}}' -SCOPE burst -BURST 3 -CHECKPOINT k")
        .ok()
        .counts(&[("modified", 20)]);
    assert!(p.stored("c").iter().all(|document| document.get_i32("n").unwrap() == 1));
    let listed = p.run(r#"command -SDF '{find: "c", batchSize: 2}'"#).ok();
    assert_eq!(listed.stdout.lines().count(), 20);
    p.command(doc! { "create": "d" });
    p.run(r#"rule 'PUT("MONGO", "-C d", GET("MONGO", "-C c -Q {k: 99} -DELETE"))'"#).ok();
    assert_eq!((p.count("c"), p.count("d")), (10, 10));
}

fn reads(p: &Place) {
    const COUNT: i64 = 20_000;
    p.write("in.json", lines(COUNT as usize, |n| format!("{{_id: {n}, k: {}}}", n % 100)));
    // A migration copies the record of each retryable write one by one, and times out on thousands.
    p.run("import -H $MONGOPIPE_URI?retryWrites=false -C c in.json").ok();
    p.sh("for k in 1 2 3; do mongopipe export -C c -PART $k/3 -OUT part$k -CHECKPOINT k$k & done; wait").ok();
    let shares = [1, 2, 3].map(|part| p.read(&format!("part{part}")));
    assert!(
        shares.iter().all(|share| share.lines().count() > 6000)
            && sorted_ids(&shares.concat()).into_iter().eq(0..COUNT)
    );

    // The export stalls on its pipe with its cursor open, while half of the documents move.
    let watch = p.start_until("watch -C c -QTY 3", "watching");
    let export = p.start("export -C c");
    pause(500);
    p.insert("c", [doc! { "_id": -1, "k": 60 }]);
    migrate(p, "k", 60, "a");
    p.insert("c", [doc! { "_id": -2, "k": 60 }]);
    assert!(sorted_ids(&export.wait().ok().stdout).into_iter().filter(|id| *id >= 0).eq(0..COUNT));
    migrate(p, "k", 1, "b");
    p.insert("c", [doc! { "_id": -3, "k": 1 }]);
    let events = json_lines(&watch.wait().ok().stdout);
    assert!(
        events.iter().map(|event| event["fullDocument"]["_id"].as_i64().unwrap()).eq([-1, -2, -3])
    );
}

fn replication(from: Place, to: Place) {
    from.command(doc! { "insert": "c", "documents": (0..12_000).map(|id| doc! { "_id": id }).collect::<Vec<_>>() });
    let s = Pair { from, to };
    let line = s.line(
        "S.c,T.c",
        "-CHECKPOINTCOLLECTION T.k -OVERLOADRETRY retryInterval=0.1 -RETRY retryInterval=0.1",
    );
    let stop = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| churn(&s.from, 4, &stop));
        let _stop = OnDrop(|| stop.store(true, Ordering::Relaxed));
        let running = s.to.start_until(&line, "following");
        pause(200);
        migrate(&s.from, "_id", 6000, "a");
        pause(2000);
        running.signal("TERM").ok();
    });
    s.to.run(&format!("{line} -ONCE")).ok();
    s.assert_equal("c");
}
