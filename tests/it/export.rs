//! `export`.

use bson::Binary;
use bson::oid::ObjectId;
use bson::spec::BinarySubtype;

use crate::support::proxy::Proxy;
use crate::support::*;

pub fn every_type() -> Vec<Document> {
    vec![
        doc! { "_id": 1, "small": 5i64, "big": 9_007_199_254_740_995i64, "whole": 2.0, "price": decimal("19.90") },
        doc! { "_id": 2, "when": date("2024-01-31T09:30:00.250Z"), "id": ObjectId::from_bytes([7; 12]), "none": null },
        doc! { "_id": 3, "text": "a \"b\",\n\u{1}é", "list": [1, { "a": [] }], "inner": { "x": { "y": true } } },
        doc! { "_id": 4, "bytes": Binary { subtype: BinarySubtype::Generic, bytes: vec![0, 255] } },
    ]
}

#[test]
fn export_then_import_gives_the_same_bytes() {
    let p = place();
    p.insert("c", every_type());
    for file in ["a.jsonl", "a.json", "a.bson", "a.jsonl.gz", "a.bson.zst", "deep/er/A.JSON.ZST"] {
        p.run(&format!("export -C c -OUT {file}")).prints("").says("exported 4 documents");
        p.run(&format!("import -C copy -DROP {file}")).ok().counts(&[("inserted", 4), ("read", 4)]);
        assert_eq!(p.raw("copy"), p.raw("c"), "{file}");
    }
    p.sh("mongopipe export -C c -FORMAT json -PRETTY -COMPRESSION gzip | mongopipe import -C copy -DROP").ok();
    assert_eq!(p.raw("copy"), p.raw("c"));
    p.sh("gzip -dc a.jsonl.gz | cmp - a.jsonl").ok();
    p.run("export -C c -Q '{_id: 1}' -FIELDS small")
        .prints(r#"{"_id":1,"small":{"$numberLong":"5"}}"#);
}

#[test]
fn a_failed_export_leaves_the_old_file() {
    let p = place();
    p.insert(
        "c",
        [doc! { "_id": 1 }, doc! { "_id": 2, "a": { "$oid": "0123456789abcdef01234567" } }],
    );
    p.write("old.json", "old");
    p.run("export -C c -q '{a: {$nope: 1}}' -o old.json").exits(5);
    p.run("export -C cc -o old.json").fails(2, "the nearest is c");
    p.run("export -C c -o old.json").fails(4, "_id 2");
    p.sh("ls -A; cat old.json").prints("old.json\nold");
    p.sh("chmod 640 old.json; ln -s old.json link; mongopipe export -C c -LIM 1 -o link; stat -c %a old.json; cat old.json").prints("640\n{\"_id\":1}");
    p.run("export -C c -LIM 1 -o /dev/full").exits(1);
}

#[test]
fn csv_finds_its_columns() {
    let p = place();
    p.insert("c", [
        doc! { "_id": ObjectId::from_bytes([1; 12]), "a": { "x": 1.0, "y": "" }, "tags": ["p", "q"], "n": -5 },
        doc! { "_id": ObjectId::from_bytes([2; 12]), "when": date("2024-01-31T00:00:00Z"), "a": { "y": "l1\nl2; \"q\"" }, "n": null },
    ]);
    p.run("export -C c -FORMAT csv").prints(
        r#"_id,a.x,a.y,tags,n,when
ObjectId(010101010101010101010101),1.0,"","[""p"",""q""]",-5,
ObjectId(020202020202020202020202),,"l1
l2; ""q""",,,2024-01-31T00:00:00.000Z"#,
    );
    p.run("export -C c -FORMAT tsv -f _id,n,n -JSON plain -NOHEADER -LIM 1")
        .prints("010101010101010101010101\t-5\t-5");
    for file in ["t.csv", "t.tsv.gz"] {
        p.sh(&format!(
            "mongopipe export -C c -OUT {file} && mongopipe import -C copy -DROP {file}"
        ))
        .ok();
        let mut expected = p.stored("c");
        expected[1].remove("n");
        assert_eq!(p.stored("copy"), expected);
    }
    p.run("export -C c -FORMAT csv -f nme").prints("nme\n\"\"\n\"\"").says("has the field nme");
    p.run("export -C c -FORMAT csv -Q '{no: 1}'").prints("");
    p.run("export -C c -FORMAT csv -Q '{no: 1}' -f a,b").prints("a,b");
}

#[test]
fn csv_fields_reach_into_arrays() {
    let p = place();
    p.insert(
        "c",
        [doc! { "_id": 1, "items": [{ "sku": "a" }, {}, { "sku": "b" }], "o": { "k": 1 } }],
    );
    p.run("export -C c -FORMAT csv -FIELDS items.0.sku,items.sku,items.7.sku,o,o.k -NOHEADER")
        .prints(r#"a,"[""a"",""b""]",,"{""k"":1}",1"#);
    p.insert("d", [doc! { "_id": 1, "a.b": 1, "a": { "b": 2 } }]);
    p.run("export -C d -FORMAT csv").fails(4, "two values for the column a.b");
}

#[test]
fn formulas_stay_text() {
    let p = place();
    p.insert("c", [doc! { "_id": -1, "=h": "=1+1", "b": "'@x", "c": "it's", "d": "-5" }]);
    p.run("export -C c -OUT t.csv").ok().says("in 4 cells");
    assert_eq!(p.read("t.csv"), "_id,'=h,b,c,d\n-1,'=1+1,''@x,it's,'-5\n");
    p.run("import -C copy t.csv").ok().says("in 3 cells");
    assert_eq!(p.stored("copy"), p.stored("c"));
    p.run("export -C c -FORMAT csv -RAWTEXT").prints("_id,=h,b,c,d\n-1,=1+1,'@x,it's,-5");
    p.run("import -C raw -RAWTEXT t.csv").ok();
    assert_eq!(p.stored("raw")[0].get_str("b").unwrap(), "''@x");
}

/// Ids of several types, which a plain `$gt` would not cross.
fn fill_mixed(p: &Place, count: i32) {
    let id = |n: i32| -> Bson {
        match n % 4 {
            0 => n.into(),
            1 => format!("${n}").into(),
            2 => doc! { "n": n }.into(),
            _ => ObjectId::new().into(),
        }
    };
    p.insert("c", (0..count).map(|n| doc! { "_id": id(n), "n": n, "pad": "x".repeat(60) }));
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
fn threads_and_parts_give_each_document_once() {
    let p = place();
    fill_mixed(&p, 9000);
    let all = p.run("export -C c").ok().stdout;
    assert_eq!(sorted_lines(&p.run("export -C c -THREADS 5").ok().stdout), sorted_lines(&all));
    let shares = [1, 2, 3].map(|part| p.run(&format!("export -C c -PART {part}/3")).ok().stdout);
    assert!(shares.iter().all(|share| share.lines().count() > 2500));
    assert_eq!(sorted_lines(&shares.concat()), sorted_lines(&all));
    p.run("export -C c -THREADS 2 -SORT '{n: 1}'").fails(2, "_id order");
    p.command(doc! { "create": "v", "viewOn": "c", "pipeline": [] });
    p.run("export -C v -CHECKPOINT k -OUT o").fails(2, "view");
}

#[test]
fn a_killed_export_resumes() {
    let p = place();
    fill_mixed(&p, 160_000);
    for (file, flags, unpack) in
        [("o.json.gz", "-FORMAT json", "gzip -dc"), ("o.csv", "-THREADS 3", "cat")]
    {
        let export = format!("export -C c {flags} -OUT {file} -CHECKPOINT k");
        eventually("it is killed with a position saved", || {
            let _ = std::fs::remove_file(p.path(file));
            let is_saved = || {
                std::fs::read_to_string(p.path("k"))
                    .is_ok_and(|saved| !saved.contains("\"read\":0"))
            };
            let mut running = p.start(&export);
            while !is_saved() && !running.has_ended() {
                pause(1);
            }
            drop(running);
            is_saved() && !p.path(file).exists()
        });
        p.run(&export.replace("-C c", "-C c -Q '{n: 1}'")).fails(2, "other settings");
        p.kill_until_done(&export, 20).ok();
        let whole = p
            .run(&format!(
                "export -C c -SORT '{{_id: 1}}' -FORMAT {}",
                if unpack == "cat" { "csv" } else { "json" }
            ))
            .ok()
            .stdout;
        // The order of the columns depends on which range answers first, so their place is left out.
        let cells = |text: &str| -> String {
            text.lines()
                .skip(usize::from(unpack == "cat"))
                .map(|line| {
                    let mut cells: Vec<&str> = line.split(',').collect();
                    cells.sort_unstable();
                    cells.join(",") + "\n"
                })
                .collect()
        };
        let resumed = p.sh(&format!("{unpack} {file}")).ok().stdout;
        assert!(
            sorted_lines(&cells(&resumed)) == sorted_lines(&cells(&whole)),
            "{file} has {} bytes, not {}, and starts {resumed:.100}",
            resumed.len(),
            whole.len()
        );
        assert!(!p.path("k").exists() && !p.path(&format!("{file}.partial")).exists());
    }
}

#[test]
fn a_lost_cursor_is_reopened_only_with_a_checkpoint() {
    let mut p = place();
    fill_mixed(&p, 30_000);
    let whole = p.run("export -C c -SORT '{_id: 1}'").ok().stdout;
    let proxy = Proxy::before(&mut p, "getMore", |use_| matches!(use_, 0 | 1 | 4));
    p.run("export -C c -OUT o").fails(3, "-CHECKPOINT");
    assert!(!p.path("o").exists());
    p.run("export -C c -OUT o -CHECKPOINT k").ok();
    assert!(p.read("o") == whole && proxy.cuts() >= 2);
}

#[test]
fn a_slow_reader_gets_everything() {
    let p = Place::on(standalone());
    fill_mixed(&p, 40_000);
    p.sh("mongopipe export -C c | { sleep 3; wc -l; }").prints("40000");
    p.sh("mongopipe export -C c | head -1 | wc -l").prints("1");
}

#[test]
fn a_failed_export_fails_its_reader_too() {
    let mut p = place();
    p.fill(20_000);
    p.insert("whole", [doc! { "_id": 1 }]);
    let direct = p.uri.clone();
    let _proxy = Proxy::before(&mut p, "getMore", |_| true);
    let formats = [
        "jsonl",
        "json",
        "bson",
        "csv -FIELDS _id",
        "tsv -FIELDS _id",
        "csv",
        "jsonl -COMPRESSION gzip",
        "jsonl -COMPRESSION zstd",
    ];
    for (collection, format) in formats
        .map(|format| ("c", format))
        .into_iter()
        .chain([("typo", "jsonl"), ("c", "jsonl -Q {oops")])
    {
        let name = format.split(' ').next().unwrap();
        let import =
            format!("mongopipe import -H {direct} -C whole -DROP -ALLOWEMPTY -FORMAT {name}");
        let ran = p.sh(&format!("mongopipe export -C {collection} -FORMAT {format} | {import}"));
        std::assert_matches!(ran.code, Some(4 | 6), "{ran}");
        assert_eq!(p.count("whole"), 1);
    }
}

#[test]
fn a_killed_export_ends_inside_a_record() {
    let p = place();
    p.insert("c", (0..4200).map(|n| doc! { "_id": n, "n": n }));
    for (format, signal) in [
        ("jsonl", "KILL"),
        ("bson", "KILL"),
        ("csv -FIELDS _id,n", "KILL"),
        ("csv -FIELDS n", "TERM"),
    ] {
        let slow = "-Q '{$where: \"this.n < 4100 || sleep(100) || true\"}'";
        p.write("out", "");
        let running = p.start(&format!("export -C c {slow} -FORMAT {format} >> out"));
        eventually("the first reply is written", || p.path("out").metadata().unwrap().len() > 0);
        running.signal(signal);
        let ran =
            p.run(&format!("import -C d -DROP out -FORMAT {}", format.split(' ').next().unwrap()));
        std::assert_matches!(ran.code, Some(4 | 6), "{ran}");
    }
}

#[test]
fn a_name_is_an_ordinary_file_of_the_format_that_it_claims() {
    let p = place();
    p.fill(1);
    let shared = tempfile::tempdir_in("/dev/shm").unwrap();
    let path = shared.path().join("x");
    for flags in ["", "", "-CHECKPOINT k"] {
        std::fs::write(&path, "old\n").unwrap();
        p.run(&format!("export -C c -OUT {} {flags}", path.display())).ok();
        assert_eq!(std::fs::read_to_string(&path).unwrap(), "{\"_id\":0}\n");
    }
    p.sh("echo old > log; mongopipe export -C c -OUT /dev/stdout >> log; cat log")
        .prints("old\n{\"_id\":0}");
    p.run("export -C c -OUT /dev/stdout -CHECKPOINT k").fails(2, "ordinary file");
    for name in ["x.xls", "x.csv.bz2", "x.csv.XZ -FORMAT csv", "x.parquet.gz", "x.xml", "x.zip"] {
        p.run(&format!("export -C c -OUT {name}")).fails(2, "-OUT takes");
    }
    p.run("export -C c -OUT ftp://host/x.csv").fails(2, "ftp://");
    p.run("ingest -C c -INPUTDIRECTORY . -OUTPUTDIRECTORY ftp://host/done -ONCE")
        .fails(2, "ftp://");
    p.sh("mongopipe export -C c -OUT x.xls -FORMAT tsv; mongopipe export -C c -OUT x.txt; ls")
        .prints("log\nx.txt\nx.xls");
}

#[test]
fn a_key_with_a_dot_is_a_column_whatever_the_size_of_the_documents() {
    let p = place();
    p.insert(
        "c",
        [doc! { "n": 1, "a.b": 2, "pad": "x".repeat(5000) }, doc! { "n": 3, "a": { "b": 4 } }],
    );
    p.run("export -C c -FORMAT csv -FIELDS n,a.b").prints("n,a.b\n1,2\n3,4");
    p.run("load -C c -TABLE t -MAP n,b=a.b -SCRIPT out").ok();
    assert!(p.read("out").contains("1|2\n3|4\n"), "{}", p.read("out"));
}

#[test]
fn in_id_order_a_document_that_moves_in_another_index_is_exported_once() {
    let p = place();
    p.insert("c", (0..40_000).map(|n| doc! { "_id": n, "rank": n, "pad": "x".repeat(300) }));
    p.command(doc! { "createIndexes": "c", "indexes": [{ "key": { "rank": 1 }, "name": "rank" }] });
    for (flags, shift) in [("-HINT _id_", 100_000), ("-THREADS 2", -100_000)] {
        let mut running = p.start(&format!("export -C c -Q '{{rank: {{$gte: -1e6}}}}' {flags}"));
        let mut out = running.child().stdout.take().unwrap();
        std::io::Read::read_exact(&mut out, &mut [0]).unwrap();
        p.command(doc! { "update": "c", "updates": [{ "q": { "_id": { "$mod": [100, 0] } }, "u": { "$inc": { "rank": shift } }, "multi": true }] });
        let text = "{".to_owned() + &std::io::read_to_string(out).unwrap();
        let mut ids: Vec<_> =
            json_lines(&text).iter().map(|it| it["_id"].as_u64().unwrap()).collect();
        ids.sort_unstable();
        assert!(ids.into_iter().eq(0..40_000), "{flags}");
        running.wait().ok();
    }
}
