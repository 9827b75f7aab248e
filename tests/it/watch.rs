//! `watch`, on real replica sets.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::support::http::Http;
use crate::support::*;

/// Leaves the checkpoint `k` at the present, for a later run with the same flags.
fn mark(p: &Place, flags: &str) {
    p.start_until(&format!("watch {flags} -CHECKPOINT k"), "starting now").signal("TERM").ok();
}

fn operations(events: &[Value]) -> Vec<&str> {
    events.iter().map(|event| event["operationType"].as_str().unwrap()).collect()
}

fn ids(text: &str) -> Vec<i64> {
    json_lines(text).iter().map(|event| event["documentKey"]["_id"].as_i64().unwrap()).collect()
}

#[test]
fn every_sort_of_event() {
    let p = place();
    let running = p.start_until("watch -C '<none>' -QTY 9", "watching");
    p.insert("c", [doc! { "_id": 1, "n": 5i64 }]);
    p.update("c", doc! {}, doc! { "$set": { "a": 1 } });
    p.update("c", doc! {}, doc! { "b": 2 });
    p.delete("c", doc! {});
    p.rename("c", "d");
    p.command(doc! { "dropDatabase": 1 });
    p.insert("c", [doc! { "_id": 2 }]);
    let events = json_lines(&running.wait().ok().stdout);
    assert_eq!(
        operations(&events),
        [
            "insert",
            "update",
            "replace",
            "delete",
            "rename",
            "drop",
            "dropDatabase",
            "invalidate",
            "insert"
        ]
    );
    let database = &p.database;
    let mut first = events[0].clone();
    assert!(["clusterTime", "resumeToken"].iter().all(|key| first[key].is_object()));
    first.as_object_mut().unwrap().retain(|key, _| !key.ends_with("Time") && key != "resumeToken");
    assert_eq!(
        first,
        json!({ "operationType": "insert", "databaseName": database, "collectionName": "c", "namespace": format!("{database}.c"),
        "namespaceDocument": { "db": database, "coll": "c" }, "documentKey": { "_id": 1 }, "fullDocument": { "_id": 1, "n": { "$numberLong": "5" } }, "updateDescription": null })
    );
    assert_eq!(events[1]["updateDescription"]["updatedFields"], json!({ "a": 1 }));
    assert_eq!(events[4]["to"]["coll"], "d");
    assert_eq!(
        (&events[6]["namespace"], &events[7]["namespace"]),
        (&json!(database), &Value::Null)
    );
}

#[test]
fn a_drop_is_outlived_or_ends_the_run() {
    let inserts =
        r#"-PIPELINE '{$match: {operationType: "insert"}}' -PIPELINE '[{$set: {own: 1}}]'"#;
    for (flags, expected) in [
        ("-LSN 0.3".into(), &["insert", "drop", "invalidate", "insert"][..]),
        ("-KEEPALIVE false".into(), &["insert", "drop", "invalidate"]),
        (format!("{inserts} -LSN 0.3"), &["insert", "insert"]),
        (format!("{inserts} -KEEPALIVE false"), &["insert"]),
    ] {
        let p = place();
        let watch = format!("watch -C c {flags} -CHECKPOINT k");
        mark(&p, &format!("-C c {}", flags.replace("-LSN 0.3", "")));
        p.fill(1);
        p.command(doc! { "drop": "c" });
        p.fill(1);
        let events = json_lines(&p.run(&watch).ok().says("resumed from").stdout);
        assert_eq!(operations(&events), expected, "{flags}");
        assert_eq!(events[0]["own"] == 1, flags.contains("own"));
        if flags.contains("false") {
            assert_eq!(
                operations(&json_lines(&p.run(&format!("{watch} -QTY 1")).ok().stdout)),
                ["insert"]
            );
        }
    }
}

#[test]
fn lookup_of_a_deleted_document_is_null() {
    let p = place();
    p.fill(2);
    mark(&p, "-C c");
    p.update("c", doc! { "_id": 0 }, doc! { "$set": { "a": 1 } });
    p.update("c", doc! { "_id": 1 }, doc! { "$set": { "a": 1 } });
    p.delete("c", doc! { "_id": 0 });
    let events = json_lines(&p.run("watch -C c -CHECKPOINT k -FULLDOC lookup -QTY 2").ok().stdout);
    assert_eq!(
        (&events[0]["fullDocument"], &events[1]["fullDocument"]),
        (&Value::Null, &json!({ "_id": 1, "a": 1 }))
    );
    assert!(
        p.run("watch -C c -CHECKPOINT k -RAW -QTY 1").ok().stdout.starts_with(r#"{"_id":{"_data""#)
    );
}

#[test]
fn images_and_an_event_over_16_mib() {
    let p = place();
    if p.server.major_version() < 6 {
        p.run("watch -C c -FULLDOC post").exits(5);
        return;
    }
    p.command(doc! { "create": "c", "changeStreamPreAndPostImages": { "enabled": true } });
    p.fill(1);
    mark(&p, "-C c");
    let big = "x".repeat(9 << 20);
    p.update("c", doc! {}, doc! { "$set": { "big": &big } });
    p.delete("c", doc! {});
    let watch = "watch -C c -CHECKPOINT k -FULLDOC post -BEFORE -QTY 1";
    let event = &json_lines(&p.run(watch).ok().stdout)[0];
    assert!(
        event["fullDocument"]["big"] == big
            && event["updateDescription"]["updatedFields"]["big"] == big
    );
    assert!(
        event["fullDocumentBeforeChange"] == json!({ "_id": 0 })
            && event.get("splitEvent").is_none()
    );
    assert_eq!(operations(&json_lines(&p.run(watch).ok().stdout)), ["delete"]);
}

#[test]
fn a_checkpoint_is_locked_and_names_its_stream() {
    let p = place();
    let running = p.start_until("watch -C c -CHECKPOINT k", "watching");
    p.run("watch -C c -CHECKPOINT k").fails(1, "in use");
    running.signal("INT").exits(130);
    p.run("watch -C d -CHECKPOINT k").fails(2, "belongs to the watch of");
    p.write("notes", "mine");
    p.run("watch -C c -CHECKPOINT notes").fails(2, "left alone");
    p.write("newer", p.read("k").replace("\"version\":2", "\"version\":3"));
    p.run("watch -C c -CHECKPOINT newer").fails(2, "version 3");
    Place::on(standalone()).run("watch -C c").fails(2, "--replSet");
}

#[test]
fn start_at_a_time() {
    let p = place();
    p.fill(1);
    let time = p
        .command(doc! { "insert": "c", "documents": [{ "_id": 1 }] })
        .get_timestamp("operationTime")
        .unwrap();
    assert_eq!(
        ids(&p
            .run(&format!("watch -C c -START {}:{} -LSN 0.3", time.time, time.increment))
            .ok()
            .stdout),
        [1]
    );
    let iso = jiff::Timestamp::from_second(i64::from(time.time) - 1).unwrap();
    assert_eq!(ids(&p.run(&format!("watch -C c -START {iso} -QTY 2")).ok().stdout), [0, 1]);
}

#[test]
fn a_process_gets_the_event_and_no_credentials() {
    let p = place();
    let watch = "watch -C 'a;touch x' -EXEC 'cat >> got; env > env; sleep 1'";
    let running = p.start_until(watch, "state/mongopipe/");
    p.insert("a;touch x", (0..3).map(|id| doc! { "_id": id }));
    eventually("the handler runs", || p.path("env").exists());
    running.signal("TERM").ok();
    let before = ids(&p.read("got")).len();
    p.run(&format!("{watch} -QTY {}", 3 - before)).ok().says("resumed");
    assert_eq!(ids(&p.read("got")), [0, 1, 2]);
    let environment = p.read("env");
    assert!(
        environment.contains(&format!("MONGOPIPE_NAMESPACE={}.a;touch x\n", p.database))
            && environment.contains("MONGOPIPE_OPERATION_TYPE=insert")
    );
    assert!(!environment.contains("MONGOPIPE_URI") && !p.path("x").exists());
}

#[test]
fn a_failing_handler_stops_the_run_or_is_set_aside() {
    let p = place();
    mark(&p, "-C c");
    p.fill(4);
    p.write("h", "body=$(cat); echo \"$body\" >> got; case $body in *'\"_id\":1}'*) exit 3;; *'\"_id\":2}'*) (sleep 1; touch late) & wait;; esac");
    let watch = "watch -C c -CHECKPOINT k -EXEC 'sh h' -RETRY 'retryInterval=0, maxRetries=1' -HANDLERTIMEOUT 0.4 -LSN 1";
    p.run(watch).fails(1, "exit status: 3");
    p.run(&format!("{watch} -REJECTS r")).fails(6, "2 events rejected").says("still running");
    assert_eq!(ids(&p.read("got")), [0, 1, 1, 1, 1, 2, 2, 3]);
    assert_eq!(json_lines(&p.read("r"))[1]["record"]["documentKey"]["_id"], 2);
    assert!(!p.path("late").exists());
}

#[test]
fn posts_share_a_connection_and_honour_a_busy_server() {
    let p = place();
    mark(&p, "-C c");
    p.fill(5);
    let http = Http::serve(|number| {
        (
            [
                "429 Busy\r\nRetry-After: 1",
                "500 Oops",
                "200 OK",
                "202 Fine",
                "302 Found\r\nLocation: /",
            ][number.min(4)],
            String::new(),
        )
    });
    let watch = format!(
        "watch -C c -CHECKPOINT k -BURST 2 -POST {}/Zebra -HEADER 'X-Key: Zebra' -TV",
        http.url
    );
    p.run(&watch).fails(1, "HTTP 302").hides("Zebra");
    let requests = http.requests();
    let sizes: Vec<_> = requests
        .iter()
        .map(|request| json_lines(&request.body)[0].as_array().unwrap().len())
        .collect();
    assert_eq!(sizes[..5], [2, 2, 2, 2, 1]);
    assert!(requests.iter().all(|request| request.connection == 0
        && request.head.starts_with("POST /Zebra")
        && request.head.contains("x-key: Zebra")));
    assert!(
        p.read("m4mongo.mtr").contains("retry 1 in 1s") && !p.read("m4mongo.mtr").contains("Zebra")
    );
}

#[test]
fn the_oplog_turns_over() {
    let [server] = Mongod::replica_set(&["--oplogSize=1", "--syncdelay=1"]);
    let p = Place::on(&server);
    mark(&p, "-C c");
    p.write("stale", p.read("k"));
    let quiet = p.start_until("watch -C c -CHECKPOINT k", "watching");
    eventually("the old point is gone", || {
        p.insert("busy", (0..4).map(|_| doc! { "pad": "x".repeat(50_000) }));
        p.write("probe", p.read("stale"));
        p.run("watch -C c -CHECKPOINT probe -LSN 0.1").code == Some(5)
    });
    p.run("watch -C c -CHECKPOINT stale").fails(5, "events were lost").says("remove stale");
    pause(1500);
    quiet.signal("KILL");
    p.fill(1);
    assert_eq!(ids(&p.run("watch -C c -CHECKPOINT k -QTY 1").ok().stdout), [0]);
}

#[test]
fn kills_and_a_step_down_lose_nothing() {
    let members: [Mongod; 3] = Mongod::replica_set(&["--wiredTigerCacheSizeGB=0.25"]);
    let mut p = Place::on(&members[0]);
    let hosts: Vec<_> = members.iter().map(|member| format!("127.0.0.1:{}", member.port)).collect();
    p.uri = format!("mongodb://{}/{}?replicaSet=rs&w=majority", hosts.join(","), p.database);
    let collection = block_on(mongodb::Client::with_uri_str(&p.uri))
        .unwrap()
        .database(&p.database)
        .collection("c");
    mark(&p, "-C c");
    let stop = AtomicBool::new(false);
    let start =
        |run: u64| p.start_until(&format!("watch -C c -CHECKPOINT k > out{run}"), "watching");
    let written = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            (0..)
                .take_while(|_| !stop.load(Ordering::Relaxed))
                .map(|id: i32| {
                    block_on(collection.insert_one(doc! { "_id": id })).map(|_| pause(2)).unwrap()
                })
                .count()
        });
        let _stop = OnDrop(|| stop.store(true, Ordering::Relaxed));
        for run in 0..20 {
            let running = start(run);
            if run == 10 {
                let primary = members.iter().find(|member| member.is_primary()).unwrap();
                eventually("the primary steps down", || {
                    primary.admin(doc! { "replSetStepDown": 20 }).is_ok()
                });
                let before = p.read("out10").len();
                eventually("events come from the new primary", || {
                    p.read("out10").len() > before + 10_000
                });
            }
            pause(20 + run * 37 % 200);
            running.signal("KILL");
        }
        start(20).signal("TERM").ok();
        stop.store(true, Ordering::Relaxed);
        writer.join().unwrap() as i64
    });
    p.run("watch -C c -CHECKPOINT k -LSN 1 > out21").ok();
    let mut next = 0;
    for run in 0..22 {
        let text = p.read(&format!("out{run}"));
        let seen = ids(&text[..text.rfind('\n').unwrap_or(0)]);
        let first = seen.first().copied().unwrap_or(next);
        assert!(
            seen.iter().copied().eq(first..first + seen.len() as i64),
            "run {run} is out of order"
        );
        assert!(
            first == next
                || (first < next && run < 21 && run > 0)
                || (first < next && p.read("out20").is_empty()),
            "run {run} starts at {first}, not {next}"
        );
        next = if seen.is_empty() { next } else { first + seen.len() as i64 };
    }
    assert_eq!(next, written);
}

/// The events in all the files of the folder `out`, in the order of their names.
fn events_in_files(p: &Place) -> Vec<i64> {
    ids(&p.sh("LC_ALL=C; for file in out/*; do gzip -dcf $file; done").ok().stdout)
}

#[test]
fn once_and_out_make_an_incremental_export() {
    let p = place();
    let nightly = "watch -C c --once --out 'out/changes-{date}.jsonl.gz'";
    p.run(nightly).ok().says("no file was written");
    p.fill(3);
    p.run(nightly).ok().says(".jsonl.gz: 3 events");
    p.delete("c", doc! { "_id": 1 });
    p.run(nightly).ok().says(".jsonl.gz: 1 event");
    p.run(nightly).ok().says("no file was written");
    assert_eq!(events_in_files(&p), [0, 1, 2, 1]);
    p.run("watch -C c --out x.csv").fails(2, "JSON Lines");
}

#[test]
fn once_ends_while_writes_go_on() {
    let (p, is_done) = (place(), AtomicBool::new(false));
    mark(&p, "-C c");
    let (mut seen, mut written) = (Vec::new(), 0);
    std::thread::scope(|scope| {
        let _stop = OnDrop(|| is_done.store(true, Ordering::Relaxed));
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                p.insert("c", (written..written + 20).map(|id| doc! { "_id": id as i32 }));
                written += 20;
            }
        });
        for _ in 0..5 {
            let before = p.count("c");
            seen.extend(ids(&p.run("watch -C c --once -CHECKPOINT k").ok().stdout));
            assert!(seen.len() as u64 >= before);
        }
    });
    seen.extend(ids(&p.run("watch -C c --once -CHECKPOINT k").ok().stdout));
    assert!(seen.into_iter().eq(0..written));
}

#[test]
fn the_checkpoint_passes_only_whole_files() {
    let p = place();
    mark(&p, "-C c");
    p.fill(20_000);
    let line = "watch -C c --once -CHECKPOINT k --out 'out/{n}.jsonl'";
    let position = || json_lines(&p.read("k"))[0]["state"]["position"]["after"].to_string();
    let before = position();
    assert_ne!(before, "null");
    p.sh(&format!("trap '' XFSZ; ulimit -f 1000; mongopipe {line}")).exits(1);
    assert!(position() == before && std::fs::read_dir(p.path("out")).unwrap().count() == 0);
    p.kill_until_done(&format!("{line} --max-size 200K"), 30).ok();
    let mut events = events_in_files(&p);
    // A kill between a file and its checkpoint repeats that file.
    let mut highest = -1;
    events.retain(|id| {
        let is_new = *id > highest;
        highest = highest.max(*id);
        is_new
    });
    assert!(events.into_iter().eq(0..20_000));
    p.sh("find out -name '*.jsonl' -size +200k").prints("");
}
