//! `ingest`.

use std::io::Write;
use std::sync::{Mutex, mpsc};

use serde_json::json;

use crate::support::proxy::{Moment, Proxy};
use crate::support::*;

const FOLDERS: &str = "-INPUTDIRECTORY in -OUTPUTDIRECTORY out -SETTLETIME 0";

fn names(p: &Place, folder: &str) -> Vec<String> {
    let entries =
        std::fs::read_dir(p.path(folder)).into_iter().flatten().map(|entry| entry.unwrap());
    let mut names: Vec<_> = entries
        .filter(|entry| entry.path().is_file())
        .map(|entry| entry.file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

/// Runs once on a configuration in a folder of its own, so that its paths are relative to that.
fn configured(p: &Place, mut settings: serde_json::Value) -> Ran {
    settings["InputDirectory"] = json!("../in");
    settings["OUTPUTDIRECTORY"] = json!("../out");
    settings["settleTime"] = json!("00:00:00");
    p.write("etc/source.json", settings.to_string());
    p.delete("c", doc! {});
    p.run("ingest -C c -CONFIG etc/source.json -ONCE")
}

fn reading(stream: &str, time: &str, value: impl Into<Bson>) -> Document {
    doc! { "streamId": stream, "timestamp": date(time), "value": value.into() }
}

#[test]
fn each_format_in_each_packing_and_encoding() {
    let p = place();
    for (format, text) in [
        ("Csv", "n,s\n1,é\n"),
        ("Json", r#"[{"n": 1, "s": "é"}]"#),
        ("Xml", "<t><r><n>1</n><s>é</s></r></t>"),
    ] {
        for (encoding, bytes, letter) in [
            ("UTF8", text.as_bytes().to_vec(), "é"),
            ("ASCII", text.replace('é', "e").into(), "e"),
            ("Unicode", utf16(text)[2..].to_vec(), "é"),
        ] {
            let name = format!("a.{}", format.to_lowercase());
            p.write(&name, &bytes);
            p.write("in/a.zip", zip_of(&[(&name, &bytes)]));
            p.sh(&format!("cp {name} in/; gzip -c {name} > in/{name}.gz; tar -cf in/a.tar {name}; tar -czf in/a.tar.gz {name}")).ok();
            configured(&p, json!({ "encoding": encoding, "hasHeader": true }))
                .ok()
                .counts(&[("files", 5)]);
            assert_eq!(p.bodies("c"), vec![doc! { "n": 1, "s": letter }; 5]);
        }
        p.sh(&format!("tar -czf in/data a.{}", format.to_lowercase())).ok();
        configured(&p, json!({ "format": format, "compression": "TarGZip", "encoding": "Unicode", "hasHeader": true })).ok().counts(&[("inserted", 1)]);
    }
    assert_eq!((names(&p, "in").len(), names(&p, "out").len()), (0, 48));
}

#[test]
fn a_selection_makes_readings() {
    let p = place();
    p.write("in/a.csv", "Date1,Date2,Date3,Value\n03-08-2020T02:59-05:00,03-08-2020T02:59,03-08-2020T02:59Z,12345.6789\n");
    let items = [1, 2, 3].map(|n| json!({ "valueField": "value", "indexField": format!("Date{n}"), "streamId": n.to_string() }));
    configured(&p, json!({ "culture": "en-US", "timeZone": "Europe/Paris", "selection": items }))
        .ok();
    assert_eq!(
        p.bodies("c"),
        [("1", "07"), ("2", "01"), ("3", "02")].map(|(stream, hour)| reading(
            stream,
            &format!("2020-03-08T{hour}:59:00Z"),
            12345.6789
        ))
    );

    // The first time is one that the clocks skipped, and the second one that they repeated.
    p.write(
        "in/b.csv",
        "29/03/2020 02:30;1,234;03/04\r25/10/2020 02:30;1 000,5;x\r26/10/2020 00:00;;y\r",
    );
    let selection = json!([{ "valueField": 2, "timeField": "1", "dataType": "Float64" }, { "selected": false, "valueField": 3 }]);
    configured(&p, json!({ "culture": "fr-FR", "timeZone": "Europe/Paris", "lineSeparator": "\r", "streamIdPrefix": "p.", "selection": selection })).ok();
    assert_eq!(
        p.bodies("c"),
        [
            reading("p.in.2", "2020-03-29T01:30:00Z", 1.234),
            reading("p.in.2", "2020-10-25T00:30:00Z", 1000.5)
        ]
    );

    p.write(
        "in/c.json",
        r#"{"data": [{"at": "20200308", "v": [7], "w": "8"}, {"at": "never", "v": [9]}]}"#,
    );
    let selection = json!([{ "valueField": "$.data[*].v[0]", "indexField": "$.data[*].at", "indexFormat": "yyyyMMdd" }, { "name": "n", "dataFields": { "W": "w" }, "indexField": "at", "indexFormat": "UnixTimeSeconds", "dataType": "Int32" }]);
    configured(&p, json!({ "friendlyName": "F", "selection": selection }))
        .exits(6)
        .counts(&[("rejected", 1)]);
    assert_eq!(
        p.bodies("c"),
        [
            reading("F.$.data().v(0)", "2020-03-08T00:00:00Z", 7),
            reading("F.n", "1970-08-22T19:11:48Z", doc! { "W": 8 })
        ]
    );
    assert!(p.read("out/failed/c.json.rejects.jsonl").contains(r#""record":{"at":"never""#));

    p.write("in/e.xml", r#"<r><row t="2020-01-01"><tag>10</tag><tag>20</tag></row></r>"#);
    let selection =
        ["tag[1]", "typo"].map(|field| json!({ "valueField": field, "indexField": "@t" }));
    configured(&p, json!({ "selection": selection })).ok().says("no value for in.typo");
    assert_eq!(p.bodies("c"), [reading("in.tag(1)", "2020-01-01T00:00:00Z", 10)]);

    p.write("in/d.xml", r#"<values><value at="2020-08-10T12:10:46.0928791Z"><value unit="bar">1.5</value><other>03/04/2020</other></value></values>"#);
    configured(&p, json!({ "defaultStreamIdPattern": "{ValueField}!", "selection": [{ "valueField": "./values/value/value", "indexField": "@at" }] })).ok();
    assert_eq!(p.bodies("c"), [reading("./values/value/value!", "2020-08-10T12:10:46.092Z", 1.5)]);
}

#[test]
fn a_wrong_configuration_moves_nothing() {
    let p = place();
    p.write("in/a.csv", "1,2\n");
    for (settings, cause) in [
        (json!({ "hasHeaders": true }), "the nearest is hasHeader"),
        (json!({}), "must state hasHeader"),
        (json!({ "hasHeader": true, "timeZone": "Mars/Base" }), "time zone"),
        (json!({ "hasHeader": true, "purgeDelay": 10 }), "days.hours"),
        (json!({ "selection": [{ "valueField": "a" }] }), "indexField"),
        (json!({ "selection": [{ "valueField": "$.a[?(@.b)]", "indexField": "t" }] }), "filters"),
        (
            json!({ "selection": [{ "valueField": "$.a[*].v", "indexField": "$.t" }] }),
            "outside the records",
        ),
    ] {
        configured(&p, settings).fails(2, cause);
    }
    p.run("ingest -C c -INPUTDIRECTORY in -OUTPUTDIRECTORY in/.").fails(2, "must differ");
    configured(&p, json!({ "hasHeader": false })).ok();
    assert_eq!(p.bodies("c"), [doc! { "field0": 1, "field1": 2 }]);
}

#[test]
fn discovery_prints_a_selection_that_works() {
    let p = place();
    p.write("in/a.csv", "flow,at,on\n1,2024-01-01 00:00,true\n1.5,2024-01-02 00:00,false\n");
    p.write("in/b.json", r#"{"t": "2024-01-03T00:00Z", "m": {"level": 3}}"#);
    let selection: serde_json::Value =
        serde_json::from_str(&p.run("ingest -DISCOVER -DISCOVERYDIRECTORY in").ok().stdout)
            .unwrap();
    assert_eq!(names(&p, "in").len(), 2);
    configured(&p, json!({ "selection": selection })).ok().counts(&[("inserted", 5)]);
    assert!(
        p.bodies("c").contains(&reading("in.flow", "2024-01-01T00:00:00Z", 1.0))
            && p.bodies("c").contains(&reading("in.$.m.level", "2024-01-03T00:00:00Z", 3))
    );
}

#[test]
fn a_bad_file_holds_up_nothing_and_no_file_is_overwritten() {
    let p = place();
    p.write("in/0.json", format!("[{}", "{n: 0},".repeat(20_000)));
    p.write("in/1.csv.gz", "not gzip");
    p.write("in/2.zip", zip_of(&[("../../escape.csv", b"zip\n00731\n")]));
    p.write("in/3.csv", "zip\n10115\n10115\n");
    for name in [".hidden.csv", "4.csv.tmp", "5.PART"] {
        p.write(&format!("in/{name}"), "zip\n9\n");
    }
    p.write("out/3.csv", "someone's");
    p.sh("touch -d '1 hour ago' in/2.zip").ok();
    p.run(&format!("ingest -C c {FOLDERS} -ONCE"))
        .fails(6, "2 files failed")
        .counts(&[("files", 2), ("inserted", 3)]);
    assert_eq!(p.bodies("c"), ["00731", "10115", "10115"].map(|zip| doc! { "zip": zip }));
    assert_eq!(
        names(&p, "out/failed"),
        ["0.json", "0.json.reason.txt", "1.csv.gz", "1.csv.gz.reason.txt"]
    );
    assert!(
        p.read("out/failed/0.json.reason.txt").contains("cut off")
            && p.read("out/3.csv") == "someone's"
    );
    assert!(
        names(&p, "out").len() == 3
            && names(&p, "in").len() == 3
            && p.sh("find .. -maxdepth 3 -name escape.csv").stdout.is_empty()
    );
}

#[test]
fn a_file_is_taken_once_it_has_settled() {
    let p = place();
    p.write("in/skipped.txt", "");
    let running = p.start_until("ingest -C c -INPUTDIRECTORY in -OUTPUTDIRECTORY out -SETTLETIME 1.5 -FILENAMEFILTER '*.CSV'", "watching");
    let mut file = std::fs::File::create(p.path("in/a.csv")).unwrap();
    for part in ["n\n1", "0\n", "2", "0\n", "3", "0\n"] {
        file.write_all(part.as_bytes()).unwrap();
        pause(400);
    }
    drop(file);
    eventually("it is moved", || p.path("out/a.csv").exists());
    running.signal("TERM").ok();
    assert_eq!(p.bodies("c"), [10, 20, 30].map(|n| doc! { "n": n }));
    assert_eq!(names(&p, "in"), ["skipped.txt"]);
}

fn once(p: &Place, more: &str) -> Ran {
    p.run(&format!("ingest -C c {FOLDERS} -ONCE {more}"))
}

fn append(p: &Place, name: &str, text: &str) {
    let mut file = std::fs::File::options().append(true).open(p.path(name)).unwrap();
    file.write_all(text.as_bytes()).unwrap();
}

/// Drops a file that can still be written as `writer`, wherever it is moved.
fn drop_unfinished(p: &Place, name: &str, text: &str) {
    p.write("in/.keep", "");
    p.write("writer", text);
    std::fs::hard_link(p.path("writer"), p.path(&format!("in/{name}"))).unwrap();
}

/// Holds the first use of `command` at `moment`, until the sender is dropped.
fn hold(p: &mut Place, command: &'static str, moment: Moment) -> (Proxy, mpsc::Sender<()>) {
    let (release, released) = mpsc::channel();
    let released = Mutex::new(released);
    let proxy = Proxy::intercepting(p, command, move |now, n| {
        now == moment && n == 0 && released.lock().unwrap().recv().is_ok()
    });
    (proxy, release)
}

/// The ids of two claims are in no order within a second.
fn sorted(mut documents: Vec<Document>) -> Vec<Document> {
    documents.sort_by_key(Document::to_string);
    documents
}

const CUT: &str = "n,v\n1,100\n2,2";
const REST: &str = "00\n3,300\n";

fn whole(key: &str) -> Vec<Document> {
    (1..=3).map(|n| doc! { key: n, "v": n * 100 }).collect()
}

#[test]
#[cfg(target_os = "linux")]
fn a_writer_is_waited_for_and_holds_up_no_other_file() {
    let p = place();
    p.write("in/a.csv", CUT);
    p.write("in/b.csv", "n,v\n0,0\n");
    let mut writer = std::fs::File::options().append(true).open(p.path("in/a.csv")).unwrap();
    let _reader = std::fs::File::open(p.path("in/b.csv")).unwrap();
    let running = p.start_until(&format!("ingest -C c {FOLDERS} -ONCE"), "b.csv: 1 document");
    assert_eq!((p.count("c"), names(&p, "in")), (1, vec!["a.csv".into()]));
    writer.write_all(REST.as_bytes()).unwrap();
    drop(writer);
    running.wait().ok().counts(&[("files", 2), ("inserted", 4)]);
    assert_eq!(sorted(p.bodies("c"))[1..], whole("n"));
    assert_eq!(p.read("log").matches("a.csv to close it").count(), 1);
}

#[test]
fn a_file_that_grows_after_its_move_is_replaced() {
    let p = place();
    p.write("in/a.csv", CUT);
    let running = p.start_until(&format!("ingest -C c {FOLDERS} -PURGEDELAY null"), "2 documents");
    eventually("it is moved", || p.path("out/a.csv").exists());
    append(&p, "out/a.csv", REST);
    eventually("it is stored again", || p.read("log").contains("3 documents"));
    running.signal("TERM").ok().counts(&[("files", 1), ("inserted", 3)]);
    assert_eq!((p.bodies("c"), names(&p, "out")), (whole("n"), vec!["a.csv".into()]));

    // Also while nothing runs, and before it is purged.
    for name in ["in/b.csv", "in/c.csv", "in/d.csv"] {
        p.write(name, CUT);
    }
    once(&p, "").ok().counts(&[("files", 3)]);
    append(&p, "out/c.csv", REST);
    once(&p, "-PURGEDELAY 00:00:00").ok().counts(&[("files", 1), ("inserted", 3)]);
    let cut = [doc! { "n": 1, "v": 100 }, doc! { "n": 2, "v": 2 }];
    assert_eq!(sorted(p.bodies("c")), sorted([&whole("n")[..], &whole("n"), &cut, &cut].concat()));
    assert_eq!(names(&p, "out"), ["a.csv"]);
}

#[test]
fn a_file_that_changes_while_it_is_claimed_is_replaced() {
    for is_rewritten in [false, true] {
        let mut p = place();
        let (proxy, release) = hold(&mut p, "insert", Moment::Request);
        let start = if is_rewritten { "{n: 7}\n{n: 8}\n{n" } else { "{n: 1, v: 100}\n{n: 2, v: 2" };
        drop_unfinished(&p, "a.jsonl", start);
        let running = p.start(&format!("ingest -C c {FOLDERS} -ONCE"));
        eventually("it is read", || proxy.seen() > 0);
        p.write("writer", lines(3, |n| format!("{{n: {0}, v: {0}00}}", n + 1)));
        drop(release);
        running.wait().ok().counts(&[("files", 1), ("inserted", 3), ("rejected", 0)]);
        assert_eq!((p.bodies("c"), names(&p, "out")), (whole("n"), vec!["a.jsonl".into()]));
        assert!(names(&p, "out/failed").is_empty());
    }
}

#[test]
fn a_file_that_was_copied_to_another_file_system_is_replaced() {
    let p = place();
    let far = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    p.sh(&format!("ln -s {} out", far.path().display())).ok();
    drop_unfinished(&p, "a.csv", CUT);
    once(&p, "").ok();
    append(&p, "writer", REST);
    once(&p, "").ok().hides("neither");
    assert_eq!((p.bodies("c"), names(&p, "out")), (whole("n"), vec!["a.csv".into()]));
    assert_eq!(p.read("out/a.csv"), [CUT, REST].concat());
    once(&p, "-PURGEDELAY 00:00:00").ok().counts(&[("files", 0)]);
    assert!(names(&p, "out").is_empty() && names(&p, "in/.mongopipe/originals").is_empty());
}

#[test]
fn a_cut_file_loses_its_failure_and_its_rejects() {
    let p = place();
    p.write("in/a.json", "[{n: 1}, {n");
    p.write("in/b.jsonl", "{n: 3}\n{n");
    once(&p, "").exits(6).counts(&[("failed", 1), ("rejected", 1)]);
    append(&p, "out/failed/a.json", ": 2}]");
    append(&p, "out/b.jsonl", ": 4}\n");
    once(&p, "").ok().counts(&[("files", 2), ("inserted", 4)]);
    assert_eq!(sorted(p.bodies("c")), [1, 2, 3, 4].map(|n| doc! { "n": n }));
    assert_eq!((names(&p, "out").len(), names(&p, "out/failed").len()), (2, 0));
}

#[test]
fn own_ids_are_replaced_but_not_those_of_another_file() {
    let p = place();
    p.write("in/a.csv", "v,_id\n100,1\n200,2");
    p.write("in/b.csv", "_id,v\n7,7\n");
    p.write("in/c.csv", "_id,v\n7,7");
    once(&p, "").exits(6).counts(&[("inserted", 3), ("rejected", 1)]);
    append(&p, "out/a.csv", "0\n");
    append(&p, "out/c.csv", "00\n");
    once(&p, "").exits(6).counts(&[("inserted", 2), ("rejected", 1)]);
    let expected = [(1, 100), (7, 7), (20, 200)].map(|(id, v)| doc! { "_id": id, "v": v });
    assert_eq!(p.stored("c"), expected);
    assert_eq!(names(&p, "out/failed"), ["c.csv.rejects.jsonl"]);
}

#[test]
fn a_time_series_is_replaced_or_the_file_fails() {
    let selection = r#"-SELECTION '[{valueField: "v", indexField: "t", streamId: "s"}]'"#;
    for more in [selection, ""] {
        let p = place();
        let time = if more.is_empty() { "t" } else { "timestamp" };
        p.command(doc! { "create": "c", "timeseries": { "timeField": time } });
        p.write("in/a.csv", "_id,t,v\n1,2024-01-01T00:00:00Z,2");
        once(&p, more).ok();
        append(&p, "out/a.csv", "00\n");
        if more == selection && p.server.major_version() >= 7 {
            once(&p, more).ok();
            assert_eq!(
                p.bodies("c").iter().map(|it| it.get_i32("value").unwrap()).collect::<Vec<_>>(),
                [200]
            );
        } else {
            once(&p, more).fails(6, "cannot be removed").counts(&[("failed", 1)]);
            append(&p, "out/failed/a.csv", "2,2024-01-01T00:00:00Z,3\n");
            once(&p, more).ok().counts(&[("files", 0)]);
            assert!(
                p.count("c") == 1 && p.read("out/failed/a.csv.reason.txt").contains("may be wrong")
            );
        }
    }
}

#[test]
fn a_file_fails_if_the_server_refuses_to_delete() {
    let mut p = place();
    let _proxy = Proxy::answering(&mut p, "delete", |_| {
        Some(doc! { "ok": 0, "code": 13, "errmsg": "not authorized" })
    });
    p.write("in/a.csv", CUT);
    once(&p, "").ok();
    append(&p, "out/a.csv", REST);
    p.write("in/b.csv", "n\n9\n");
    once(&p, "").fails(6, "cannot be removed").counts(&[("files", 1), ("failed", 1)]);
    assert_eq!(names(&p, "out/failed"), ["a.csv", "a.csv.reason.txt"]);
}

#[test]
fn an_edited_file_replaces_nothing_and_is_never_purged() {
    let p = place();
    for name in ["in/a.csv", "in/b.csv", "in/c.csv", "in/d.csv"] {
        p.write(name, CUT);
    }
    once(&p, "").ok();
    p.write("out/a.csv", "n,v\n1,999\n2,200\n");
    p.write("out/b.csv", "n\n");
    p.write("new", [CUT, REST].concat());
    std::fs::rename(p.path("new"), p.path("out/c.csv")).unwrap();
    // A later arrival that gets the name, and perhaps the inode, is no edit and no growth.
    std::fs::remove_file(p.path("out/d.csv")).unwrap();
    p.write("in/d.csv", [CUT, REST].concat());
    let ran = once(&p, "").ok().counts(&[("files", 1)]);
    assert_eq!(ran.stderr.matches("neither stored again nor purged").count(), 3, "{ran}");
    once(&p, "-PURGEDELAY 00:00:00").ok().hides("changed");
    assert_eq!(p.count("c"), 11);
    assert_eq!(names(&p, "out"), ["a.csv", "b.csv", "c.csv"]);
}

#[test]
fn a_replacement_survives_kills_and_a_second_process() {
    for key in ["n", "_id"] {
        let mut p = place();
        drop_unfinished(&p, "a.csv", &format!("{key},v\n1,1"));
        // Killed in the first storing, in the removal and in the second storing.
        for (command, more) in [("insert", "00\n2,"), ("delete", "2"), ("insert", REST)] {
            let (proxy, _release) = hold(&mut p, command, Moment::Reply);
            let running = p.start(&format!("ingest -C c {FOLDERS}"));
            eventually(command, || {
                proxy.answered() > 0
                    || (proxy.seen() > 0 && (p.count("c") == 0) == (command == "delete"))
            });
            running.signal("KILL");
            append(&p, "writer", more);
        }
        let both = format!("mongopipe ingest -C c {FOLDERS} -ONCE");
        let both = format!("{both} & {both} && wait $!");
        p.sh(&both).ok();
        let stored = || if key == "n" { p.bodies("c") } else { p.stored("c") };
        assert_eq!(stored(), whole(key));
        for n in 4..8 {
            append(&p, "writer", &format!("{n},0\n"));
            p.sh(&both).ok();
            assert_eq!((stored().len(), names(&p, "out")), (n, vec!["a.csv".into()]));
        }
    }
}

#[test]
fn a_purge_takes_only_its_own_files() {
    let p = place();
    // On Linux this is another file system, so the files are copied.
    let far = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    p.sh(&format!("ln -s {} out", far.path().display())).ok();
    for name in ["in/own.json", "in/replaced.json", "in/bad.xml", "out/stranger.json"] {
        p.write(name, "{}");
    }
    p.run(&format!("ingest -C c {FOLDERS} -ONCE")).exits(6);
    p.write("out/replaced.json", "{mine: 1}");
    p.run(&format!("ingest -C c {FOLDERS} -ONCE -PURGEDELAY null")).ok();
    assert_eq!(names(&p, "out").len(), 3);
    p.run(&format!("ingest -C c {FOLDERS} -ONCE -PURGEDELAY 00:00:00")).ok();
    assert_eq!(
        (names(&p, "out"), names(&p, "out/failed").len()),
        (vec!["replaced.json".into(), "stranger.json".into()], 2)
    );
}

#[test]
fn two_processes_share_a_folder() {
    let p = place();
    (0..1500).for_each(|n| p.write(&format!("in/{n}.json"), "{n: 1}"));
    p.sh(&format!(
        "mongopipe ingest -C c {FOLDERS} -ONCE & mongopipe ingest -C c {FOLDERS} -ONCE && wait $!"
    ))
    .ok();
    assert_eq!((p.count("c"), names(&p, "out").len()), (1500, 1500));
}

#[test]
fn kills_and_a_restart_store_each_record_once() {
    const ROWS: usize = 150;
    let [server] = Mongod::replica_set(&["--wiredTigerCacheSizeGB=0.5"]);
    std::thread::scope(|scope| {
        for (is_series, own_ids) in [(false, false), (false, true), (true, false), (true, true)] {
            let (p, server) = (Place::on(&server), &server);
            if is_series {
                p.command(doc! { "create": "c", "timeseries": { "timeField": "t" } });
            }
            p.write("in/.keep", "");
            scope.spawn(move || {
                let ingest = format!("ingest -C c {FOLDERS} -TIMEOUT 60");
                for round in 0..20 {
                    let mut running = p.start_until(&ingest, "watching");
                    if round == 10 && is_series && own_ids {
                        server.restart();
                    }
                    for file in round * 10..round * 10 + 10 {
                        // Without ids, rows come in equal pairs.
                        let row = |n| {
                            format!(
                                "{},2024-01-01T00:{:02}:00Z",
                                if own_ids { n } else { n / 2 },
                                file % 60
                            )
                        };
                        p.write(
                            "next",
                            format!(
                                "{},t\n{}",
                                if own_ids { "_id" } else { "n" },
                                lines(ROWS, |n| row(file * ROWS + n))
                            ),
                        );
                        std::fs::rename(p.path("next"), p.path(&format!("in/{file}.csv"))).unwrap();
                    }
                    pause(if round == 10 { 1500 } else { 20 + round as u64 * 29 % 120 });
                    assert!(!running.has_ended(), "{}", p.read("log"));
                }
                p.run(&format!("{ingest} -ONCE")).ok();
                let mut numbers: Vec<_> = p
                    .stored("c")
                    .iter()
                    .map(|document| {
                        document.get_i32(if own_ids { "_id" } else { "n" }).unwrap() as usize
                    })
                    .collect();
                numbers.sort_unstable();
                assert!(
                    numbers.iter().copied().eq((0..200 * ROWS).map(|n| if own_ids {
                        n
                    } else {
                        n / 2
                    })),
                    "{} records; {is_series} {own_ids}",
                    numbers.len()
                );
                assert_eq!((names(&p, "out").len(), names(&p, "out/failed").len()), (200, 0));
            });
        }
    });
}
