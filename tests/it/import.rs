//! `import`: modes, rejects, `-DROP` and resuming.

use crate::support::proxy::Proxy;
use crate::support::*;

fn rejects(p: &Place) -> Vec<serde_json::Value> {
    json_lines(&p.read("mongopipe-rejects.jsonl"))
}

#[test]
fn json_in_every_layout() {
    let p = place();
    let expected = [
        doc! { "_id": 1, "n": 9_007_199_254_740_995i64 },
        doc! { "_id": 2, "d": date("2020-01-01T00:00:00Z") },
    ];
    let (a, b) =
        (r#"{"_id": 1, "n": 9007199254740995}"#, r#"{ _id: 2, d: ISODate("2020-01-01") }"#);
    for (text, flags) in [
        (format!("{a}\r\n\r\n{b}"), ""),
        (format!("[\n {a},\n {b}\n]"), ""),
        (format!("{a}{b}"), ""),
        (
            format!(r#"{{"meta": {{"data": 1}}, "data": {{"items": [{a}, {b}]}}, "n": 2}}"#),
            "-RECORDS '$.data.items[*]'",
        ),
        (format!(r#"[{{"x": {{"r": {a}}}}}, {{"r": [{b}]}}]"#), "-RECORDS '$..r'"),
    ] {
        for bytes in [text.clone().into_bytes(), utf16(&text)] {
            p.write("in.txt", bytes);
            p.run(&format!("import -C c -DROP in.txt {flags}")).ok();
            assert_eq!(p.stored("c"), expected, "{text}");
        }
    }
    p.run("import -C c in.txt -RECORDS '$.nope'").fails(4, "matches nothing");
    p.run("import -C c in.txt -RECORDS '$[?(@.a)]'").fails(2, "filters");
}

#[test]
fn bad_records_are_set_aside_whole() {
    let p = place();
    p.command(doc! { "create": "c", "validator": { "bad": { "$exists": false } } });
    let big = format!(r#"{{"big":"{}"}}"#, "x".repeat(17 << 20));
    p.write(
        "in.jsonl",
        lines(2500, |n| format!("{{_id: {n}}}"))
            + &format!("{{\"a\": oops}}\n{{_id: 7}}\n{big}\n{{bad: 1}}\n{{_id: -1}}\n"),
    );
    p.run("import -C c in.jsonl")
        .fails(6, "in.jsonl: line 2501")
        .says("4 records rejected")
        .counts(&[("read", 2505), ("inserted", 2501), ("rejected", 4), ("skipped", 0)]);
    let found = rejects(&p);
    assert_eq!(
        found.iter().map(|entry| entry["line"].as_u64().unwrap()).collect::<Vec<_>>(),
        [2501, 2502, 2503, 2504]
    );
    assert_eq!(found[0]["text"], "{\"a\": oops}");
    assert!(found[1]["reason"].as_str().unwrap().contains("duplicate key"));
    assert!(found[2]["text"] == big);
    assert_eq!(found[3]["record"], serde_json::json!({ "bad": 1 }));
    p.sh("stat -c %a mongopipe-rejects.jsonl").prints("600");

    p.sh("echo '{_id: 1}' | mongopipe import -C c")
        .exits(6)
        .counts(&[("inserted", 0), ("rejected", 1)]);
    assert_eq!(rejects(&p).len(), 5);
    p.run("import -C d -RECORDS '$.record' mongopipe-rejects.jsonl").fails(2, "among the inputs");
    p.write("small", p.read("mongopipe-rejects.jsonl").replace(&"x".repeat(17 << 20), "x"));
    p.run("import -C d -RECORDS '$.record' small -REJECTS more")
        .exits(6)
        .counts(&[("inserted", 3), ("rejected", 2)]);
    p.sh("echo '{_id: 1}' | mongopipe import -C c -REJECTS in.jsonl")
        .fails(2, "not a rejects file");
}

#[test]
fn the_wrong_format_is_one_error_before_any_write() {
    let p = place();
    p.write("good.json", "{a: 1}");
    p.write("table.json", "a,b\n1,2\n");
    p.run("import -C c good.json table.json").fails(4, "table.json: this is not JSON");
    p.run("import -C c -FORMAT bson table.json").fails(4, "not a BSON file");
    p.run("import -C c -FORMAT xml table.json").fails(4, "not XML");
    p.run("import -C c -FORMAT xlsx table.json").fails(4, "workbook");
    p.run("import -C c good.json missing.json").fails(1, "no file missing.json");
    assert!(p.count("c") == 0 && !p.path("mongopipe-rejects.jsonl").exists());
}

#[test]
fn stop_ends_at_the_first_with_all_before_it_written() {
    let p = place();
    for (collection, bad, code, flags) in [
        ("a", "{oops", 4, "-STOP"),
        ("b", "{_id: 5}", 5, "--stopOnError"),
        ("c", "{k: 1}", 4, "-STOP -KEY _id,k"),
    ] {
        p.write(
            "in.json",
            lines(12_000, |n| if n == 7000 { bad.into() } else { format!("{{_id: {n}, k: 1}}") }),
        );
        p.run(&format!("import -C {collection} in.json {flags}"))
            .fails(code, "line 7001")
            .counts(&[("read", 7000)]);
        assert_eq!(p.count(collection), 7000);
    }
}

#[test]
fn ordered_keeps_the_order_of_the_file() {
    let p = place();
    p.write("in.json", lines(20_000, |n| format!("{{_id: {}}}", 20_000 - n / 2)));
    p.run("import -C c -ORDERED true in.json")
        .exits(6)
        .counts(&[("inserted", 10_000), ("rejected", 10_000)]);
    assert!(
        p.run("export -C c").stdout == lines(10_000, |n| format!("{{\"_id\":{}}}", 20_000 - n))
    );
}

#[test]
fn upsert_merge_and_delete() {
    for p in both() {
        p.insert(
            "c",
            [
                doc! { "_id": 1, "k": "a", "a": { "x": 1, "y": 1 }, "e": { "keep": 1 } },
                doc! { "_id": 2, "k": 2i64, "old": true },
            ],
        );
        let import = |flags: &str, text: &str| {
            p.sh(&format!("echo '{text}' | mongopipe import -C c {flags}"))
        };
        import("-MODE merge", "{_id: 1, a: {x: 2}, e: {}, f: {}} {_id: 1}")
            .ok()
            .counts(&[("matched", 2), ("modified", 1)]);
        import(
            "-KEY k -MODE upsert",
            "{_id: 9, k: 2.0, v: 1} {_id: 3, k: 3, v: 1} {_id: 4, k: 3, v: 2}",
        )
        .ok()
        .counts(&[("matched", 2), ("upserted", 1)]);
        let expected = [
            doc! { "_id": 1, "k": "a", "a": { "x": 2, "y": 1 }, "e": { "keep": 1 }, "f": {} },
            doc! { "_id": 2, "k": 2.0, "v": 1 },
            doc! { "_id": 3, "k": 3, "v": 2 },
        ];
        assert_eq!(p.stored("c"), expected);
        import("-KEY k", r#"{v: 1} {k: null} {k: [1]} {k: 1, "$set": {a: 1}}"#)
            .fails(6, "key k is missing")
            .counts(&[("rejected", 4)]);
        import("-MODE delete -KEY k", r#"{k: {$ne: null}} {k: /.*/}"#)
            .ok()
            .counts(&[("deleted", 0), ("skipped", 2)]);
        import("-MODE delete", "{} {k: 3}").exits(6);
        assert_eq!(p.stored("c"), expected);
        import("-MODE delete -KEY k,v", "{k: 3, v: 2} {k: 2, v: 2}")
            .ok()
            .counts(&[("deleted", 1), ("skipped", 1)]);
        import("-MODE upsert", "{v: 5} {_id: 1}").ok().counts(&[("inserted", 1), ("modified", 1)]);
    }
}

#[test]
fn keys_match_as_the_server_matches_them() {
    let p = place();
    p.command(doc! { "create": "c", "collation": { "locale": "en", "strength": 2 } });
    p.sh("echo '{_id: 1, k: \"a\"} {_id: 2, k: \"A\", v: 2}' | mongopipe import -C c -KEY k").ok();
    assert_eq!(p.stored("c"), [doc! { "_id": 1, "k": "A", "v": 2 }]);
    p.insert("d", [doc! { "_id": 1, "k": [1, 2] }, doc! { "_id": 2, "k": decimal("3.0") }]);
    p.sh("echo '{k: 2} {k: 3}' | mongopipe import -C d -KEY k")
        .ok()
        .counts(&[("matched", 2), ("upserted", 0)]);
}

#[test]
fn the_last_record_of_a_key_wins_across_batches() {
    let p = place();
    p.write("in.json", lines(6000, |n| format!("{{k: {}, n: {n}, pad: '{:900}'}}", n % 2500, "")));
    p.run("import -C c -KEY k -THREADS 8 in.json")
        .ok()
        .counts(&[("upserted", 2500), ("matched", 3500)])
        .says("for this run");
    assert!(p.stored("c").iter().all(|document| document.get_i32("n").unwrap() >= 3500));
    assert_eq!(p.index_names("c"), ["_id_"]);
    p.insert("c", (0..8000).map(|n| doc! { "k": -1 - n }));
    p.run("import -C c -KEY k in.json").fails(2, "-CREATEINDEX");
    p.sh("echo '{k: 1}' | mongopipe import -C c -KEY k -MODE upsert -CREATEINDEX").ok();
    assert_eq!(p.index_names("c"), ["_id_", "k_1"]);
}

#[test]
fn drop_replaces_only_after_a_clean_load() {
    let p = place();
    p.command(doc! { "create": "c", "validator": { "k": { "$type": "int" } } });
    p.command(doc! { "createIndexes": "c", "indexes": [{ "key": { "k": 1 }, "name": "k", "unique": true }] });
    p.insert("c", [doc! { "_id": 1, "k": 1 }]);
    let import = |flags: &str, text: &str| {
        p.sh(&format!("echo '{text}' | mongopipe import -C c --drop {flags}"))
    };
    for (text, code) in
        [("{k: 2}\n{oops", 6), ("{k: 2} {k: 2}", 6), ("{k: 2.5}", 6), ("[{k: 2}", 4), ("", 4)]
    {
        import("", text).fails(code, "is as it was");
        assert_eq!(p.stored("c"), [doc! { "_id": 1, "k": 1 }]);
    }
    import("", "{_id: 2, k: 2}").ok();
    assert_eq!(p.stored("c"), [doc! { "_id": 2, "k": 2 }]);
    import("-ALLOWEMPTY", "").ok();
    assert_eq!((p.count("c"), p.index_names("c")), (0, vec!["_id_".into(), "k".into()]));
    import("", "{k: 2.5}").fails(6, "failed validation");
    assert_eq!(
        block_on(p.server.client.database(&p.database).list_collection_names()).unwrap(),
        ["c"]
    );
    p.command(doc! { "create": "series", "timeseries": { "timeField": "t" } });
    p.run("import -C series -DROP").fails(2, "time series");
}

#[test]
fn archives_are_streamed() {
    let p = place();
    p.write("d/a.csv", "n\n1\n");
    p.write("d/b.json", "{n: 2}");
    p.write("d/README", "words");
    p.sh("gzip d/b.json; tar --sort=name -czf all.tar.gz d; tar --sort=name -cf all.tar d; head -c 1026 all.tar > cut.tar; head -c 90 all.tar.gz > cut.tgz").ok();
    p.write(
        "all.zip",
        zip_of(&[
            ("../a.csv", b"n\n1\n"),
            ("__MACOSX/._a.csv", b"\0"),
            ("b.json", b"{n: 2}"),
            ("README", b"words"),
        ]),
    );
    for input in
        ["all.tar.gz", "all.tar", "all.zip", "< all.zip", "-COMPRESSION targzip < all.tar.gz"]
    {
        p.sh(&format!("mongopipe import -C c -DROP {input}")).ok().says("README is skipped");
        assert_eq!(p.bodies("c"), [doc! { "n": 1 }, doc! { "n": 2 }]);
    }
    p.run("import -C c -DROP cut.tgz").exits(4);
    p.run("import -C c -DROP cut.tar").exits(4);
    p.sh("head -c 25 d/b.json.gz | mongopipe import -C c -DROP").fails(4, "cut off");
}

#[test]
fn a_lost_reply_neither_doubles_nor_miscounts() {
    for mut p in both() {
        p.write("in.json", lines(2200, |n| format!("{{n: {n}, pad: '{:2000}'}}", "")));
        p.write("keyed.json", lines(2200, |n| format!("{{_id: {n}, pad: '{:2000}'}}", "")));
        for (command, flags, count) in [
            ("insert", "-C c in.json -CHECKPOINT k", "inserted"),
            ("insert", "-C d -MODE upsert keyed.json", "upserted"),
            ("update", "-C d -MODE merge keyed.json", "matched"),
            ("delete", "-C d -MODE delete keyed.json", "deleted"),
        ] {
            let proxy = Proxy::before(&mut p, command, |use_| use_ % 3 == 1);
            p.run(&format!("import {flags}")).ok().counts(&[(count, 2200), ("skipped", 0)]);
            assert!(proxy.cuts() > 0);
        }
        assert_eq!((p.count("c"), p.count("d")), (2200, 0));
    }
}

#[test]
fn a_killed_import_resumes_with_each_record_once() {
    let p = place();
    p.write("a.csv", "n,s\n".to_owned() + &lines(50_000, |n| format!("{n},x")));
    p.write(
        "b.json",
        lines(50_000, |n| {
            if n % 10_000 == 5 { "{oops".into() } else { format!("{{n: {}}}", 50_000 + n) }
        }),
    );
    let import = "import -C c a.csv b.json -CHECKPOINT k";
    p.kill_until_done(import, 60).exits(6).counts(&[
        ("inserted", 99_995),
        ("rejected", 5),
        ("read", 100_000),
    ]);
    let numbers: Vec<_> =
        p.stored("c").iter().map(|document| document.get_i32("n").unwrap()).collect();
    assert!(numbers.into_iter().eq((0..100_000).filter(|n| *n < 50_000 || n % 10_000 != 5)));
    assert_eq!(rejects(&p).len(), 5);
    p.run(import).fails(6, "has finished");
    p.write("a.csv", "n,s\n1,y\n");
    p.run(import).fails(2, "other settings or input");
    p.sh("echo '{}' | mongopipe import -C c -CHECKPOINT other").fails(2, "pipe");

    p.write("c.json", lines(8000, |n| format!("{{k: {n}, pad: '{:1000}'}}", "")));
    p.kill_until_done("import -C c c.json -DROP -KEY k -CHECKPOINT k2", 20).ok();
    assert_eq!((p.count("c"), p.index_names("c")), (8000, vec!["_id_".into()]));
}

#[test]
fn a_signal_ends_it_with_true_counts() {
    let p = place();
    let mut running = p.start("import -C c");
    running.feed(&lines(16_000, |n| format!("{{n: {n}}}")));
    eventually("some are stored", || p.count("c") >= 5000);
    let ran = running.signal("TERM").exits(130);
    ran.counts(&[("inserted", p.count("c"))]);
}

#[test]
fn no_part_of_a_broken_document_passes_for_a_record() {
    let p = place();
    p.write("in.json", "{\n \"a\":1\n \"sub\":[\n{\"x\":1},\n{\"x\":2}\n ]\n}\n{\"a\":2}\n");
    p.run("import -C c in.json").exits(6).counts(&[("read", 2)]);
    assert_eq!(p.bodies("c"), [doc! { "a": 2 }]);
    p.write("in.json", "{a: 3}\n\u{C}\n{a: 4}\n");
    p.run("import -C c in.json").exits(6).counts(&[("inserted", 2), ("rejected", 1)]);
}
