//! Rights, `--verify`, `--status`, `--cutover`, `--metrics` and `--rate`.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use super::{Pair, churn, pair};
use crate::support::*;

/// A replica set that demands a login.
fn secured_set() -> Mongod {
    let folder = tempfile::tempdir().unwrap();
    let key = tempfile::NamedTempFile::new_in(&folder).unwrap();
    std::fs::write(&key, "0123456789abcdef").unwrap();
    let [mut server] = Mongod::replica_set(&[&format!("--keyFile={}", key.path().display())]);
    server.admin(doc! { "createUser": "root", "pwd": "root", "roles": ["root"] }).unwrap();
    let uri = format!("mongodb://root:root@127.0.0.1:{}/?directConnection=true", server.port);
    server.client = block_on(mongodb::Client::with_uri_str(uri)).unwrap();
    server
}

/// Has the program log in there as a new user with these roles.
fn log_in(p: &mut Place, name: &str, roles: &[(&str, &str)]) {
    let roles: Vec<_> =
        roles.iter().map(|(role, database)| doc! { "role": role, "db": database }).collect();
    p.server.admin(doc! { "createUser": name, "pwd": "pw", "roles": roles }).unwrap();
    p.uri = format!("mongodb://{name}:pw@127.0.0.1:{}/?authSource=admin", p.server.port);
}

#[test]
fn with_few_rights() {
    let server = secured_set();
    a_migration_under_live_writers(&server);
    missing_rights_are_named_before_the_load(&server);
}

fn a_migration_under_live_writers(server: &Mongod) {
    let (mut s, second) =
        (Pair { from: Place::on(server), to: Place::on(server) }, Place::on(server));
    let (from, to) = (s.from.database.clone(), s.to.database.clone());
    log_in(&mut s.from, "reader", &[("read", &from), ("read", &second.database)]);
    log_in(&mut s.to, "writer", &[("readWrite", &to)]);
    s.from.insert("c", (0..12_000).map(|id| doc! { "_id": id }));
    s.from.command(doc! { "createIndexes": "c", "indexes": [{ "key": { "u": 1 }, "name": "u", "unique": true, "sparse": true }] });
    second.insert("d", [doc! { "_id": 0, "n": 0 }]);
    let line = s.line(
        &format!("S.%,T.%;{}.d,T.d", second.database),
        "--create --checkpoint-collection T.checkpoints",
    );
    let run = |flags: &str| s.to.run(&format!("{line} {flags}"));
    let stop = AtomicBool::new(false);
    let running = std::thread::scope(|scope| {
        scope.spawn(|| churn(&s.from, 5, &stop));
        scope.spawn(|| {
            while !stop.load(Ordering::Relaxed) {
                second.update("d", doc! {}, doc! { "$inc": { "n": 1 } });
            }
        });
        let _stop = OnDrop(|| stop.store(true, Ordering::Relaxed));
        run("--status --max-lag 5").fails(7, "no sync has run");
        run("--cutover").fails(7, "was written to");
        let running = s.to.start_until(&line, "following");
        eventually("it is close behind", || run("--status --max-lag 5").code == Some(0));
        run("--verify --max-lag 20").prints("");
        running
    });
    run("--cutover").ok().says("it is safe to switch");
    running.wait().exits(1);
    s.assert_equal("c");
    assert_eq!((s.to.raw("d"), s.to.index_names("c")), (second.raw("d"), s.from.index_names("c")));
    let status = json_lines(
        &s.to.run(&format!("sync --status --checkpoint-collection {to}.checkpoints")).ok().stdout,
    );
    assert_eq!((&status[0]["collections"], &status[0]["loaded"]), (&2.into(), &2.into()));
}

fn missing_rights_are_named_before_the_load(server: &Mongod) {
    let mut s = Pair { from: Place::on(server), to: Place::on(server) };
    let (from, to) = (s.from.database.clone(), s.to.database.clone());
    s.from.fill(2);
    s.from.insert("other", [doc! {}]);
    s.to.command(doc! { "create": "c" });
    let privilege = doc! { "resource": { "db": &from, "collection": "c" }, "actions": ["find", "changeStream", "listIndexes"] };
    s.from.command(doc! { "createRole": "one", "privileges": [privilege], "roles": [] });
    log_in(&mut s.from, "narrow", &[("one", &from)]);
    log_in(&mut s.to, "onlooker", &[("read", &to)]);
    s.once("S.c,T.c", "").fails(5, "lacks the rights insert, update, remove");
    log_in(&mut s.to, "owner", &[("readWrite", &to)]);
    s.once("S.%,T.%", "").fails(5, "find, changeStream on the database");
    assert_eq!(s.to.count("c"), 0);
    s.once("S.c,T.c", "").ok();
    s.from.delete("c", doc! { "_id": 0 });
    s.once("S.c,T.c", "").ok();
    s.assert_equal("c");
}

#[test]
fn verify_compares_bytes_catalogs_and_names() {
    let s = pair();
    s.from.insert("c", [doc! { "_id": 1, "a": 1, "b": 2 }]);
    s.from.command(doc! { "create": "d", "validator": { "a": 1 } });
    s.from.command(doc! { "create": "missing" });
    s.to.insert("c", [doc! { "_id": 1, "b": 2, "a": 1 }]);
    s.to.command(doc! { "createIndexes": "d", "indexes": [{ "key": { "at": 1 }, "name": "at", "expireAfterSeconds": 1 }] });
    s.to.command(doc! { "create": "extra" });
    let found = s.once("S.%,T.%", "-VERIFY --max-lag 0").fails(7, "5 differences").stdout;
    let expected = r#"{"collection":"T.c","_id":1,"problem":"different"}
{"collection":"T.d","option":"validator","problem":"missing"}
{"collection":"T.d","index":"at","problem":"extra"}
{"collection":"T.missing","problem":"missing"}
{"collection":"T.extra","problem":"extra"}
"#;
    assert_eq!(found.replace(&s.to.database, "T"), expected);
    s.once("S.%,T.%", "-CREATE -RELOAD --cutover").fails(7, "1 difference");
    s.once("S.%,T.%", "-CREATE --cutover -EXCLUDE T.extra").ok();
    for flag in ["-VERIFY", "-CREATE"] {
        s.once("shpo.%,T.%", flag).fails(2, "shpo");
    }
    s.once("S.%,T.%;S.typo%,T.old_%", "-VERIFY").fails(2, "typo%");
}

/// The value of a metric that is served on `port`, once there is one.
pub fn metric(port: u16, name: &str) -> Option<f64> {
    let (mut connection, mut answer) =
        (std::net::TcpStream::connect(("127.0.0.1", port)).ok()?, String::new());
    connection.write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n").ok()?;
    connection.read_to_string(&mut answer).ok()?;
    answer.lines().find_map(|line| line.strip_prefix(&format!("mongopipe_{name} "))?.parse().ok())
}

#[test]
fn lag_grows_while_the_source_is_frozen() {
    let [server] = Mongod::replica_set(&[]);
    let (s, port) = (Pair { from: Place::on(&server), to: place() }, server::free_port());
    s.from.fill(2);
    let line = s.line("S.c,T.c", "-CREATE");
    let running = s.to.start_until(&format!("{line} --metrics 127.0.0.1:{port}"), "following");
    let status = || s.to.run(&format!("{line} --status --max-lag 2"));
    s.from.insert("c", [doc! {}]);
    eventually("it is counted", || metric(port, "events_total") == Some(1.0));
    assert_eq!(
        (metric(port, "documents_loaded_total"), metric(port, "errors_total")),
        (Some(2.0), Some(0.0))
    );
    eventually("it is current", || status().code == Some(0));
    let process = server.process_id();
    {
        freeze(process);
        let _wake = OnDrop(|| send_signal(process, "CONT"));
        eventually("the lag has grown", || metric(port, "lag_seconds") > Some(4.0));
        assert_eq!(json_lines(&status().fails(7, "behind").stdout)[0]["alive"], true);
        eventually("the log says so", || {
            s.to.read("log").lines().any(|it| it.contains(", lag ") && !it.contains("lag 0 ms"))
        });
    }
    eventually("it is current again", || status().code == Some(0));
    running.signal("TERM").ok();
    assert_eq!(json_lines(&status().fails(7, "not running").stdout)[0]["phase"], "stopped");
}

#[test]
fn watch_and_ingest_serve_metrics_too() {
    let (p, ports) = (place(), [server::free_port(), server::free_port()]);
    let _watch = p.start_until(&format!("watch -C c --metrics 127.0.0.1:{}", ports[0]), "watching");
    p.write("in/a.jsonl", "{a: 1}\n{oops\n{a: 2}\n");
    let _ingest =
        p.start(&format!("{} -C c --metrics 127.0.0.1:{}", INGEST.replace("-ONCE", ""), ports[1]));
    eventually("both have counted", || {
        [
            (0, "events_total", 2.0),
            (1, "documents_loaded_total", 2.0),
            (1, "errors_total", 1.0),
            (1, "lag_seconds", 0.0),
        ]
        .iter()
        .all(|(at, name, value)| metric(ports[*at], name) == Some(*value))
    });
    p.run(&format!("watch -C c --metrics 127.0.0.1:{}", ports[0])).fails(1, "cannot serve metrics");
    p.run("watch -C c --metrics 9216").fails(2, "HOST:PORT");
}

#[test]
fn every_bulk_verb_keeps_to_a_rate() {
    let p = place();
    p.write("in/a.jsonl", lines(60, |n| format!("{{n: {n}}}")));
    let sync = "sync -ONCE -CREATE -FROM $MONGOPIPE_URI -COLLECTIONS $DB.c,$DB.d";
    let at_least_half_a_second = |line: &str| {
        let started = Instant::now();
        p.run(&format!("{line} --rate 100")).ok();
        assert!(started.elapsed().as_millis() >= 500, "{line}");
    };
    let ingest = format!("{INGEST} -C i");
    ["import -C c in/a.jsonl", "export -C c", "load -C c -TABLE t -SCRIPT out.sql", &ingest, sync]
        .into_iter()
        .for_each(at_least_half_a_second);
    p.run("put -C c -Q '{}' -DELETE -NOW").ok();
    at_least_half_a_second(sync);
    assert_eq!((p.count("d"), p.count("i")), (0, 60));
}

#[test]
fn checkpoint_writes_do_not_grow_with_each_batch_or_collection() {
    let [server] = Mongod::replica_set(&[]);
    let s = Pair { from: place(), to: Place::on(&server) };
    (0..40).for_each(|n| s.from.insert(&format!("c{n}"), [doc! {}]));
    let whole_saves = || {
        let filter = doc! { "ns": format!("{}.k", s.to.database), "$expr": { "$gt": [{ "$bsonSize": "$o" }, 3000] } };
        block_on(
            server
                .client
                .database("local")
                .collection::<Document>("oplog.rs")
                .count_documents(filter),
        )
        .unwrap()
    };
    let flags = "-CREATE -CHECKPOINTCOLLECTION T.k -BATCHPOLICY EventCount:1";
    s.once("S.%,T.%", flags).ok();
    s.from.insert("c0", (0..100).map(|_| doc! {}));
    s.once("S.%,T.%", flags).ok().counts(&[("events", 100)]);
    assert!((1..20).contains(&whole_saves()), "{}", whole_saves());
}
