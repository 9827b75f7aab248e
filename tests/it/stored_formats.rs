//! What users have stored with 0.1.0 must keep working. Each test resumes from files that 0.1.0
//! wrote (see `tests/fixtures/v1/README.md`), and looks only at exit codes, summaries, documents
//! and output files, never into a checkpoint that the current program has written.

use std::fs::{self, File};
use std::io::Read;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use bson::oid::ObjectId;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::support::http::Http;
use crate::support::secured::secured;
use crate::support::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1");

// scripts/make_v1_fixtures.py has the same folder, addresses and large inputs.
const ORIGINAL_FOLDER: &str = "/tmp/mongopipe-v1";
const HOST: &str = "127.86.49.1";
const PORT: u16 = 27591;
const SOURCE_PORT: u16 = 27592;
const WEBHOOK_PORT: u16 = 27593;
const RECORDS: i32 = 300;
const REFERENCE: &str = "0123456789abcdef01234567";
const KEY: &str = "01234567-89ab-cdef-0123-456789abcdef";

fn pad() -> String {
    "x".repeat(10_000)
}

fn is_malformed(n: i32) -> bool {
    n % 50 == 7
}

fn is_operator(n: i32) -> bool {
    n % 50 == 23
}

fn is_faulty(n: i32) -> bool {
    is_malformed(n) || is_operator(n)
}

fn records(line: impl Fn(i32) -> String) -> String {
    lines(RECORDS as usize, |n| line(n as i32))
}

fn faulty_jsonl() -> String {
    records(|n| match n {
        _ if is_malformed(n) => format!("{{oops {n}}}"),
        _ if is_operator(n) => format!(r#"{{"$set":{{"n":{n}}}}}"#),
        _ => format!(r#"{{"n":{n},"pad":"{}"}}"#, pad()),
    })
}

/// Every third record has no `_id`.
fn keyed_jsonl() -> String {
    records(|n| {
        let id = if n % 3 == 0 { String::new() } else { format!(r#""_id":{n},"#) };
        format!(r#"{{{id}"n":{n},"to":{{"k":{}}},"pad":"{}"}}"#, n % 2, pad())
    })
}

fn table_csv() -> String {
    let rows = records(|n| match n {
        _ if is_malformed(n) => format!("{n},short"),
        _ => format!("{n},{n},{n},{n},{n},true,2024-01-02,ObjectId({REFERENCE}),{KEY},{}", pad()),
    });
    format!("n,zip,count,price,amount,paid,day,ref,key,pad\n{rows}")
}

/// A set whose oplog still has its first entry, so that it accepts a position from before that.
fn young_replica_set() -> &'static Mongod {
    static SET: LazyLock<[Mongod; 1]> = LazyLock::new(|| Mongod::named_set("rs", &[]));
    &SET[0]
}

fn fixture(path: &str) -> PathBuf {
    Path::new(FIXTURES).join(path)
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap_or_else(|error| panic!("{folder:?}: {error}"));
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// The one name in `folder` that `is_wanted`.
fn name_in(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> String {
    let mut names = names_in(folder);
    names.retain(|name| is_wanted(name));
    assert_eq!(names.len(), 1, "{folder:?}: {names:?}");
    names.remove(0)
}

fn cases(kind: &str, count: usize) -> Vec<String> {
    let names = names_in(&fixture(kind));
    assert_eq!(names.len(), count, "{kind}: {names:?}");
    names.iter().map(|name| format!("{kind}/{name}")).collect()
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for name in names_in(from) {
        if from.join(&name).is_dir() {
            copy_folder(&from.join(&name), &to.join(&name));
        } else {
            fs::copy(from.join(&name), to.join(&name)).unwrap();
        }
    }
}

/// A file's content, decompressed as its name says.
fn unpacked(path: &Path) -> Vec<u8> {
    let file = File::open(path).unwrap_or_else(|error| panic!("{path:?}: {error}"));
    let mut reader: Box<dyn Read> = match path.extension().and_then(|ending| ending.to_str()) {
        Some("gz") => Box::new(flate2::read::MultiGzDecoder::new(file)),
        Some("zst") => Box::new(zstd::Decoder::new(file).unwrap()),
        _ => Box::new(file),
    };
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap_or_else(|error| panic!("{path:?}: {error}"));
    bytes
}

fn place_in(server: &'static Mongod, database: &str) -> Place<'static> {
    let mut p = Place::on(server);
    p.database = database.into();
    p.uri = format!("mongodb://127.0.0.1:{}/{database}", server.port);
    p
}

/// The files and the collections of a case, as they were when 0.1.0 stopped.
fn restore_on(server: &'static Mongod, case: &str) -> Place<'static> {
    #[derive(serde::Deserialize)]
    struct Snapshot {
        collections: Vec<Collection>,
    }
    #[derive(serde::Deserialize)]
    struct Collection {
        database: String,
        name: String,
        uuid: Bson,
        indexes: Vec<Document>,
        documents: Vec<Document>,
    }

    // Shown if the test fails.
    println!("case {case}");
    let p = place_in(server, &format!("v1-{}", case.replace('/', "-")));
    copy_folder(&fixture(case), &p.path(""));
    let snapshot: Snapshot =
        bson::deserialize_from_slice(&unpacked(&p.path("database.bson.gz"))).unwrap();
    for Collection { database, name, uuid, indexes, documents } in snapshot.collections {
        // Only `applyOps` can give a collection its UUID, which an export's checkpoint hashes.
        let namespace = format!("{database}.$cmd");
        let create = doc! { "op": "c", "ns": namespace, "ui": uuid, "o": { "create": &name } };
        server.admin(doc! { "applyOps": [create] }).unwrap();
        let there = place_in(server, &database);
        there.command(doc! { "createIndexes": &name, "indexes": indexes });
        if !documents.is_empty() {
            there.insert(&name, documents);
        }
    }
    p
}

fn restore(case: &str) -> Place<'static> {
    restore_on(replica_set(), case)
}

/// Runs the command that 0.1.0 ran. A `-POST` to the fixed address must not go to a web proxy.
fn resume(p: &Place) -> Ran {
    p.sh(&format!("no_proxy={HOST} NO_PROXY={HOST} exec mongopipe {}", p.read("command")))
}

fn json_in(path: &Path) -> Value {
    serde_json::from_slice(&unpacked(path)).unwrap()
}

/// The `_id` that 0.1.0 gives to the record `number`, if it brings none.
fn id_from(seed: &Value, number: u64) -> ObjectId {
    let (seconds, first) = (seed["seconds"].as_u64().unwrap(), seed["first"].as_u64().unwrap());
    format!("{seconds:08x}{:016x}", first + number).parse().unwrap()
}

/// The seed in a checkpoint of the fixtures.
fn import_seed(checkpoint: &str) -> Value {
    json_in(&fixture(checkpoint))["state"]["seed"].take()
}

/// In any order. A failure shows one document, since the whole lists are megabytes.
#[track_caller]
fn assert_documents(mut found: Vec<Document>, expected: impl IntoIterator<Item = Document>) {
    let shown = |document: &Document| format!("{document:?}").replace(&pad(), "…");
    for document in expected {
        match found.iter().position(|candidate| *candidate == document) {
            Some(index) => drop(found.remove(index)),
            None => panic!("missing or different: {}", shown(&document)),
        }
    }
    assert!(found.is_empty(), "{} extra, such as {}", found.len(), shown(&found[0]));
}

/// The file has a line for each of these records, once and in order.
#[track_caller]
fn assert_rejected(p: &Place, file: &str, is_rejected: fn(i32) -> bool) {
    let number = |line: &Value| line["number"].as_i64().unwrap() as i32;
    let found: Vec<_> = json_lines(&p.read(file)).iter().map(number).collect();
    let expected: Vec<_> = (0..RECORDS).filter(|n| is_rejected(*n)).map(|n| n + 1).collect();
    assert_eq!(found, expected);
}

fn collection_names(p: &Place) -> Vec<String> {
    block_on(p.server.client.database(&p.database).list_collection_names()).unwrap()
}

/// Forwards a fixed port of `HOST` to a port of 127.0.0.1, until it is dropped.
struct Forwarder {
    port: u16,
    is_stopped: Arc<AtomicBool>,
}

impl Forwarder {
    /// Waits while another test has the port. Every test takes `PORT` first, so none deadlocks.
    fn start(port: u16, to: u16) -> Self {
        let mut listener = None;
        eventually(&format!("{HOST}:{port} is free"), || {
            listener = TcpListener::bind((HOST, port)).ok();
            listener.is_some()
        });
        let (listener, is_stopped) = (listener.unwrap(), Arc::new(AtomicBool::new(false)));
        let forwarder = Self { port, is_stopped: is_stopped.clone() };
        std::thread::spawn(move || {
            let clients = listener.incoming().flatten();
            for client in clients.take_while(|_| !is_stopped.load(Ordering::SeqCst)) {
                let server = TcpStream::connect(("127.0.0.1", to)).unwrap();
                let back = (server.try_clone().unwrap(), client.try_clone().unwrap());
                for (mut from, mut to) in [(client, server), back] {
                    std::thread::spawn(move || {
                        let _ = to.set_nodelay(true);
                        let _ = std::io::copy(&mut from, &mut to);
                        let _ = to.shutdown(Shutdown::Both);
                    });
                }
            }
        });
        forwarder
    }

    /// Makes the place's program reach its server at the address that 0.1.0 used.
    fn before(p: &mut Place) -> Self {
        p.uri = format!("mongodb://{HOST}:{PORT}/{}", p.database);
        Self::start(PORT, p.server.port)
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::SeqCst);
        // Wakes the listener, which then closes.
        let _ = TcpStream::connect((HOST, self.port));
    }
}

// In the import tests, the document of record 1 is deleted before resuming. The checkpoint has
// passed that record, so only a run that starts over would bring it back.

#[test]
fn import_inserts_each_record_and_rejects_each_once() {
    let p = restore("import/insert");
    p.write("faulty.jsonl", faulty_jsonl());
    p.delete("c", doc! { "n": 1 });
    // It already has rejects of the batch after the checkpoint.
    let earlier_rejects = p.read("mongopipe-rejects.jsonl");
    resume(&p).exits(6).counts(&[("read", 300), ("inserted", 288), ("rejected", 12)]);

    let seed = import_seed("import/insert/saved/checkpoint.json");
    let expected = (0..RECORDS).filter(|n| *n != 1 && !is_faulty(*n));
    assert_documents(
        p.stored("c"),
        expected.map(|n| doc! { "_id": id_from(&seed, n as u64), "n": n, "pad": pad() }),
    );
    assert!(p.read("mongopipe-rejects.jsonl").starts_with(&earlier_rejects));
    assert_rejected(&p, "mongopipe-rejects.jsonl", is_faulty);
}

#[test]
fn import_keeps_the_column_types_of_its_first_run() {
    let p = restore("import/stored-types");
    p.write("table.csv", table_csv());
    p.delete("c", doc! { "n": { "$in": [-1, 1] } });
    // Now the collection no longer shows these columns' types. Only the checkpoint does.
    let other = doc! { "_id": 0, "zip": 0, "count": 0, "price": 0, "amount": 0, "key": 0 };
    p.insert("c", [other.clone()]);
    resume(&p).exits(6).counts(&[("read", 300), ("inserted", 294), ("rejected", 6)]);

    let seed = import_seed("import/stored-types/checkpoint.json");
    let expected = (0..RECORDS).filter(|n| *n != 1 && !is_malformed(*n)).map(|n| {
        doc! {
            "_id": id_from(&seed, n as u64),
            "n": n,
            "zip": n.to_string(),
            "count": i64::from(n),
            "price": f64::from(n),
            "amount": decimal(&n.to_string()),
            "paid": true,
            "day": date("2024-01-02T00:00:00Z"),
            "ref": ObjectId::parse_str(REFERENCE).unwrap(),
            "key": bson::Uuid::parse_str(KEY).unwrap(),
            "pad": pad(),
        }
    });
    assert_documents(p.stored("c"), expected.chain([other]));
    assert_rejected(&p, "mongopipe-rejects.jsonl", is_malformed);
}

fn restore_keyed(case: &str) -> Place<'static> {
    let p = restore(case);
    p.write("keyed.jsonl", keyed_jsonl());
    p
}

/// A record of `keyed.jsonl`, without its `_id`.
fn keyed_body(n: i32) -> Document {
    doc! { "n": n, "to": { "k": n % 2 }, "pad": pad() }
}

/// The collection began with these for 1, 4, 7… and for `RECORDS`, which no record matches.
fn old_body(n: i32) -> Document {
    doc! { "n": n, "to": { "k": n % 2, "old": true } }
}

#[test]
fn import_upserts() {
    for case in ["import/upsert", "import/upsert-key"] {
        let p = restore_keyed(case);
        p.delete("c", doc! { "n": 1 });
        resume(&p).ok().counts(&[("read", 300), ("skipped", 0), ("rejected", 0)]);
        let expected = (0..RECORDS).filter(|n| *n != 1).map(keyed_body);
        assert_documents(p.bodies("c"), expected.chain([old_body(RECORDS)]));
    }
}

#[test]
fn import_merges() {
    let p = restore_keyed("import/merge");
    p.delete("c", doc! { "n": 1 });
    resume(&p).ok().counts(&[("read", 300), ("skipped", 0), ("rejected", 0)]);
    let expected = (0..RECORDS).filter(|n| *n != 1).map(|n| {
        let mut body = keyed_body(n);
        body.extend(if n % 3 == 1 {
            old_body(n)
        } else {
            doc! {}
        });
        body
    });
    assert_documents(p.bodies("c"), expected.chain([old_body(RECORDS)]));
}

#[test]
fn import_deletes() {
    let p = restore_keyed("import/delete");
    // Here it is a run that starts over that would delete it.
    p.insert("c", [old_body(1)]);
    resume(&p).ok().counts(&[("read", 300), ("inserted", 0), ("rejected", 0)]);
    assert_documents(p.bodies("c"), [old_body(1), old_body(RECORDS)]);
}

#[test]
fn import_finishes_a_drop_from_its_staging_collection() {
    for case in ["import/drop", "import/drop-loaded"] {
        let p = restore_keyed(case);
        let staging = collection_names(&p).into_iter().find(|name| name != "c").unwrap();
        p.delete(&staging, doc! { "n": 1 });
        resume(&p).ok().counts(&[("read", 300), ("inserted", 300), ("rejected", 0)]);
        assert_documents(p.bodies("c"), (0..RECORDS).filter(|n| *n != 1).map(keyed_body));
        assert_eq!(collection_names(&p), ["c"]);
        assert_eq!(p.index_names("c"), ["_id_", "n_1"]);
    }
}

#[test]
fn import_that_has_finished_writes_nothing() {
    let p = restore("import/finished");
    p.delete("c", doc! { "n": 2 });
    let rejects = p.read("mongopipe-rejects.jsonl");
    resume(&p).exits(6).counts(&[("read", 3), ("inserted", 2), ("rejected", 1)]);
    assert_eq!(p.bodies("c"), [doc! { "n": 0 }]);
    assert_eq!(p.read("mongopipe-rejects.jsonl"), rejects);

    p.write("few.jsonl", "{\"n\":5}\n");
    resume(&p).exits(2);
    assert_eq!(p.count("c"), 1);
}

#[test]
fn import_recognises_every_flag_that_shapes_records() {
    for case in cases("import-flags", 8) {
        let p = restore(&case);
        // 0.1.0 stored all three and heard no reply. The last must come back with the same bytes.
        let expected = p.raw("c");
        p.delete("c", doc! { "_id": p.stored("c")[2].get("_id") });
        resume(&p).ok().counts(&[("read", 3), ("inserted", 3), ("rejected", 0)]);
        assert_eq!(p.raw("c"), expected);
    }
}

#[test]
fn export_completes_each_kind_of_partial_file() {
    for case in cases("export", 17) {
        let p = restore(&case);
        resume(&p).ok();

        let expected_name = name_in(&p.path(""), |name| name.starts_with("expected."));
        let out = expected_name.replace("expected", "out");
        let [found, expected] = [&out, &expected_name].map(|name| {
            let bytes = unpacked(&p.path(name));
            let lines = bytes.split_inclusive(|byte| *byte == b'\n');
            let mut lines: Vec<_> = lines.map(|line| line.escape_ascii().to_string()).collect();
            // Its ranges are interleaved.
            if case == "export/threads" {
                lines.sort();
            }
            lines
        });
        assert_eq!(found, expected);
        assert!(!p.path(&format!("{out}.partial")).exists());
        assert!(!p.path("checkpoint.json").exists());
    }
}

/// They come before the run starts, so it sees them only if it resumes.
fn make_changes(p: &Place) {
    p.insert("c", [doc! { "_id": 1 }, doc! { "_id": 2 }]);
    p.delete("c", doc! { "_id": 1 });
}

const CHANGES: [&str; 3] = ["insert 1", "insert 2", "delete 1"];

fn changes_in(events: &str) -> Vec<String> {
    let describe = |event: &Value| {
        format!("{} {}", event["operationType"].as_str().unwrap(), event["documentKey"]["_id"])
    };
    json_lines(events).iter().map(describe).collect()
}

#[test]
fn watch_resumes_from_a_named_checkpoint() {
    for (case, expected) in [
        ("watch/collection", &CHANGES[..]),
        ("watch/database", &CHANGES[..]),
        ("watch/pipeline", &CHANGES[..2]),
    ] {
        let p = restore_on(young_replica_set(), case);
        make_changes(&p);
        assert_eq!(changes_in(&resume(&p).ok().stdout), expected);
        p.insert("c", [doc! { "_id": 3 }]);
        assert_eq!(changes_in(&resume(&p).ok().stdout), ["insert 3"]);
    }
}

#[test]
fn watch_finds_the_default_checkpoint_of_a_command() {
    let mut p = restore_on(young_replica_set(), "watch/default-exec");
    let _server = Forwarder::before(&mut p);
    make_changes(&p);
    resume(&p).ok();
    assert_eq!(changes_in(&p.read("events.jsonl")), CHANGES);
}

#[test]
fn watch_finds_the_default_checkpoint_of_a_webhook() {
    let mut p = restore_on(young_replica_set(), "watch/default-post");
    let http = Http::serve(|_| ("200 OK", String::new()));
    let _server = Forwarder::before(&mut p);
    let http_port = http.url.rsplit(':').next().unwrap().parse().unwrap();
    let _webhook = Forwarder::start(WEBHOOK_PORT, http_port);
    make_changes(&p);
    resume(&p).ok();
    let posted = http.requests().into_iter().flat_map(|request| changes_in(&request.body));
    assert_eq!(posted.collect::<Vec<_>>(), CHANGES);
}

const SYNC_CHECKPOINTS: [&str; 3] = ["file", "collection", "default"];

/// Returns the run, and a place in the target database.
fn resume_sync(case: &str, change_source: impl Fn(&Place)) -> (Ran, Place<'static>) {
    let mut p = restore_on(young_replica_set(), case);
    let _addresses = case
        .starts_with("sync/default")
        .then(|| [Forwarder::before(&mut p), Forwarder::start(SOURCE_PORT, p.server.port)]);
    change_source(&p);
    let ran = resume(&p).ok();
    let target = place_in(p.server, &format!("{}-copy", p.database));
    assert_eq!(target.raw("a"), p.raw("a"));
    assert_eq!(target.raw("b"), p.raw("b"));
    assert!(!collection_names(&target).contains(&"skip".into()));
    (ran, target)
}

/// A document of the source `c` in its target, which has `keycolumns(region,no)`.
fn with_key_columns(n: i32) -> Document {
    doc! { "_id": format!("north/{n}"), "_sourceId": n, "region": "north", "no": n }
}

#[test]
fn sync_finishes_its_load() {
    for checkpoint in SYNC_CHECKPOINTS {
        let (ran, target) = resume_sync(&format!("sync/{checkpoint}-loading"), |source| {
            source.update("b", doc! { "_id": 0 }, doc! { "$set": { "n": -1 } });
        });
        // None of `a`, the last seven of `b`, and both of `c`.
        ran.counts(&[("loaded", 9)]);
        assert_eq!((target.count("a"), target.count("b")), (2, 10));
        assert_documents(target.stored("c"), [0, 1].map(with_key_columns));
        assert_eq!(target.index_names("b"), ["_id_", "n_1"]);
    }
}

#[test]
fn sync_goes_on_following() {
    for checkpoint in SYNC_CHECKPOINTS {
        let (ran, target) = resume_sync(&format!("sync/{checkpoint}-following"), |source| {
            source.insert("a", [doc! { "_id": 1 }, doc! { "_id": 2 }]);
            source.update("a", doc! { "_id": 2 }, doc! { "$set": { "n": 2 } });
            source.delete("a", doc! { "_id": 1 });
            source.insert("c", [doc! { "_id": 0, "region": "north", "no": 0 }]);
            source.insert("skip", [doc! { "_id": 0 }]);
        });
        ran.counts(&[("loaded", 0), ("events", 5)]);
        assert_eq!(target.stored("a"), [doc! { "_id": 2, "n": 2 }]);
        assert_documents(target.stored("c"), [with_key_columns(0)]);
    }
}

/// The path of the one claim, without `.json`, which is also its folder.
fn claim(p: &Place) -> String {
    let record = name_in(&p.path("in/.mongopipe"), |name| name.ends_with(".json"));
    format!("in/.mongopipe/{}", record.trim_end_matches(".json"))
}

/// Puts the large file back into the claim, and returns the claim's seed.
fn complete_claim(p: &Place, name: &str, content: String) -> Value {
    p.write(&format!("{}/files/{name}", claim(p)), content);
    json_in(&p.path(&format!("{}.json", claim(p))))["state"]["job"]["seed"].take()
}

/// The `_id` of a claim's document, by the index of its file and its number there.
fn claimed_id(seed: &Value, file: u64, number: i32) -> ObjectId {
    id_from(seed, (file << 40) + number as u64)
}

#[track_caller]
fn assert_nothing_is_left_to_ingest(p: &Place) {
    resume(p).ok().counts(&[("files", 0), ("failed", 0), ("inserted", 0)]);
}

#[test]
fn ingest_finishes_an_abandoned_claim() {
    let p = restore("ingest/claim");
    let seed = complete_claim(&p, "faulty.jsonl", faulty_jsonl());
    // Now only the claim knows that `zip` is text.
    p.update("c", doc! { "_id": 0 }, doc! { "zip": 0 });
    resume(&p).exits(6).counts(&[("files", 3), ("failed", 0), ("inserted", 291), ("rejected", 12)]);

    let small_files = [
        doc! { "_id": 0, "zip": 0 },
        doc! { "_id": claimed_id(&seed, 0, 0), "n": 1000, "zip": "1" },
        doc! { "_id": claimed_id(&seed, 0, 1), "n": 1001, "zip": "2" },
        doc! { "_id": claimed_id(&seed, 2, 0), "n": 1002, "zip": "3" },
    ];
    let large_file = (0..RECORDS)
        .filter(|n| !is_faulty(*n))
        .map(|n| doc! { "_id": claimed_id(&seed, 1, n), "n": n, "pad": pad() });
    assert_documents(p.stored("c"), large_file.chain(small_files));
    assert_eq!(names_in(&p.path("done")), ["a.csv", "failed", "faulty.jsonl", "z.csv"]);
    assert_rejected(&p, "done/failed/faulty.jsonl.rejects.jsonl", is_faulty);
    assert_nothing_is_left_to_ingest(&p);
}

#[test]
fn ingest_finishes_an_abandoned_claim_with_a_selection() {
    let p = restore("ingest/selection");
    let seed = complete_claim(&p, "table.csv", table_csv());
    resume(&p).exits(6).counts(&[("files", 2), ("failed", 0), ("inserted", 590), ("rejected", 6)]);

    let taken_at = bson::DateTime::from_millis(seed["seconds"].as_i64().unwrap() * 1000);
    let readings = |file, number, n: i32, pad: String| {
        let ids = [number, number + 1].map(|number| claimed_id(&seed, file, number));
        let day = date("2024-01-02T00:00:00Z");
        [
            doc! { "_id": ids[0], "streamId": "pump.n", "timestamp": day, "value": n },
            doc! { "_id": ids[1], "streamId": "pump.pad", "timestamp": taken_at, "value": pad },
        ]
    };
    // Each reading takes a number, and so does each rejected row.
    let (mut expected, mut number) = (readings(0, 0, 1000, "a".into()).to_vec(), 0);
    for n in 0..RECORDS {
        if is_malformed(n) {
            number += 1;
        } else {
            expected.extend(readings(1, number, n, pad()));
            number += 2;
        }
    }
    assert_documents(p.stored("c"), expected);
    assert_eq!(names_in(&p.path("done")), ["failed", "table.csv", "z.csv"]);
    assert_eq!(json_lines(&p.read("done/failed/table.csv.rejects.jsonl")).len(), 6);
    assert_nothing_is_left_to_ingest(&p);
}

/// 0.1.0 stored absolute paths, so the test's folder is substituted for the one that it ran in.
fn relocate(p: &Place, case: &str, file: &str) {
    let (text, original) = (p.read(file), format!("{ORIGINAL_FOLDER}/{case}"));
    assert!(text.contains(&original));
    p.write(file, text.replace(&original, p.path("").canonicalize().unwrap().to_str().unwrap()));
}

#[test]
fn ingest_makes_the_moves_that_were_left() {
    let p = restore("ingest/moves");
    let claim = claim(&p);
    relocate(&p, "ingest/moves", &format!("{claim}.json"));
    let moves = [
        ("files/good.csv", "done/good.csv"),
        ("files/mixed.jsonl", "done/mixed.jsonl"),
        ("1.rejects", "done/failed/mixed.jsonl.rejects.jsonl"),
        ("files/bad.xlsx", "done/failed/bad.xlsx"),
        ("2.reason", "done/failed/bad.xlsx.reason.txt"),
    ]
    .map(|(from, to)| (p.read(&format!("{claim}/{from}")), to));
    // It would come back if the files were stored again.
    p.delete("c", doc! { "n": 1 });
    resume(&p).ok().counts(&[("inserted", 0)]);

    for (content, to) in moves {
        assert_eq!(p.read(to), content);
    }
    assert_eq!(p.bodies("c"), [doc! { "n": 2 }, doc! { "n": 3 }]);
    assert!(!p.path(&claim).exists());
}

/// Where 0.1.0 keeps the purge lists of an output folder.
fn purge_lists(output_folder: &str) -> String {
    let length = (output_folder.len() as u64).to_le_bytes();
    let digest = Sha256::digest([&length[..], output_folder.as_bytes()].concat());
    format!("in/.mongopipe/moved-{}", hex::encode(&digest[..12]))
}

#[test]
fn ingest_purges_what_its_list_names() {
    let p = restore("ingest/purge");
    let set_modified = |name: &str, time: SystemTime| {
        File::options().append(true).open(p.path(name)).unwrap().set_modified(time).unwrap();
    };
    // Substituted: the folder's name, which hashes the output folder, and the paths and inode
    // numbers in the list. A checkout also loses the files' times, so they are set again.
    let lists = purge_lists(p.path("done").canonicalize().unwrap().to_str().unwrap());
    let original_lists = purge_lists(&format!("{ORIGINAL_FOLDER}/ingest/purge/done"));
    fs::rename(p.path(&original_lists), p.path(&lists)).unwrap();
    let list = format!("{lists}/{}", name_in(&p.path(&lists), |_| true));
    relocate(&p, "ingest/purge", &list);
    let mut content = json_in(&p.path(&list));
    for file in content["state"].as_array_mut().unwrap() {
        let path = file["path"].as_str().unwrap().to_owned();
        let seconds = file["modified"]["secs_since_epoch"].as_u64().unwrap();
        set_modified(&path, SystemTime::UNIX_EPOCH + Duration::from_secs(seconds));
        file["file_number"] = fs::metadata(path).unwrap().ino().into();
    }
    p.write(&list, content.to_string());
    p.write("done/changed.csv", "n\n3\n");
    p.write("done/other.csv", "n\n4\n");

    // The age of the list is that of its files, and the default delay is ten days.
    assert_nothing_is_left_to_ingest(&p);
    assert_eq!(names_in(&p.path("done")), ["changed.csv", "other.csv", "same.csv"]);
    set_modified(&list, SystemTime::now() - Duration::from_secs(11 * 24 * 3600));
    assert_nothing_is_left_to_ingest(&p);
    assert_eq!(names_in(&p.path("done")), ["changed.csv", "other.csv"]);
}

#[test]
fn a_rejects_file_is_read_and_appended_to() {
    let p = restore("rejects");
    p.run("import -C again -RECORDS '$.record' rejects.jsonl").exits(6);
    assert_eq!(
        p.stored("again"),
        [doc! { "_id": 1, "name": "Ed", "city": "Jena" }, doc! { "_id": 6, "n": 5i64 }]
    );
    p.run("import -C events -RECORDS '$.record.fullDocument' events.jsonl").ok();
    assert_eq!(p.stored("events"), [doc! { "_id": 9 }]);

    let earlier = p.read("rejects.jsonl");
    p.write("more.jsonl", "{\"_id\":10}\n{oops again}\n");
    p.run("import -C c -REJECTS rejects.jsonl more.jsonl").exits(6).counts(&[("rejected", 1)]);
    let added = json_lines(p.read("rejects.jsonl").strip_prefix(&earlier).unwrap());
    assert_eq!(added.iter().map(|line| &line["text"]).collect::<Vec<_>>(), ["{oops again}"]);
}

#[test]
fn profiles_keep_every_key() {
    let mut p = secured();
    p.database = "own".into();
    p.write("profiles.toml", unpacked(&fixture("profiles.toml")));
    let _server = Forwarder::start(PORT, p.server.port);
    // The profile's paths are relative to its file, not to the working folder.
    p.write("elsewhere/.keep", "");
    let run = |arguments: &str| p.sh(&format!("cd elsewhere && exec mongopipe {arguments}"));
    run("put -PROFILE by-host '{_id: 1}'").ok();
    run("put -PROFILE by-uri '{_id: 2}'").ok();
    assert_eq!(p.stored("v1-profiles"), [doc! { "_id": 1 }, doc! { "_id": 2 }]);

    // A token is asked for only if the key is found and the host may have it. The mock gives none.
    let http = Http::serve(|_| ("200 OK", "{}".into()));
    let key = p.sh("openssl genpkey -algorithm RSA -pkeyopt rsa_keygen_bits:2048").ok().stdout;
    let account = serde_json::json!({
        "type": "service_account",
        "project_id": "p",
        "private_key": key,
        "client_email": "sync@p.example",
        "token_uri": http.url,
    });
    p.write("key.json", account.to_string());
    run("get -PROFILE google").exits(3);
    assert!(http.requests()[0].body.contains("jwt-bearer"));
}
