//! `ingest`.

use std::io::Write;

use serde_json::json;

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
    eventually("it is moved", || p.path("out/a.csv").exists());
    running.signal("TERM").ok();
    assert_eq!(p.bodies("c"), [10, 20, 30].map(|n| doc! { "n": n }));
    assert_eq!(names(&p, "in"), ["skipped.txt"]);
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
