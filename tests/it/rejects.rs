//! The rejects file, and reading it again.

use crate::support::*;

#[test]
fn every_sort_of_reject_can_be_read_again() {
    let p = place();
    p.fill(1);
    p.write("a.csv", "Title\n\n_id;zip;n\n0;00731;1\n1;00042\n2;\"x;5\n3;00001;7\n");
    p.write("b.xml", "<t><r><_id>4</_id><n>x</n></r></t>");
    p.write("c.jsonl", "{_id: 5, n: oops}\n");
    p.run("import -C c a.csv b.xml c.jsonl -COLUMNTYPES n=int -REJECTS r")
        .exits(6)
        .counts(&[("rejected", 5)]);
    p.run("import -C d --from-rejects r -REJECTS r").fails(2, "among the inputs");
    p.run("import -C d --from-rejects r -REJECTS again")
        .exits(6)
        .counts(&[("read", 5), ("inserted", 2)]);
    p.write(
        "again",
        p.read("again").replace("oops", "6").replace(r#"2;\"x"#, "2;x").replace("\n", "\r\n"),
    );
    p.run("import -C e --from-rejects again -RAGGED").ok().counts(&[("read", 3)]);
    assert_eq!(
        p.stored("d"),
        [doc! { "_id": 0, "zip": "00731", "n": 1 }, doc! { "_id": 4, "n": "x" }]
    );
    let fixed = [
        doc! { "_id": 1, "zip": "00042" },
        doc! { "_id": 2, "zip": "x", "n": 5 },
        doc! { "_id": 5, "n": 6 },
    ];
    assert_eq!(p.stored("e"), fixed);
    p.run("import -C e --from-rejects c.jsonl").fails(4, "not a rejects file");
}

#[test]
fn the_rejects_of_the_first_release_can_be_read_again() {
    let p = place();
    let old = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1/rejects/rejects.jsonl");
    let lines = std::fs::read_to_string(old).unwrap().lines().count() as u64;
    p.run(&format!("import -C c -MODE upsert --from-rejects {old} -REJECTS r"))
        .fails(6, "-FIELDS")
        .counts(&[("read", lines), ("rejected", 6)]);
    p.run("import -C c --from-rejects r -FIELDS _id,name,city -RAGGED")
        .exits(6)
        .counts(&[("inserted", 1)]);
    assert!(p.stored("c").contains(&doc! { "_id": 2, "name": "Bo" }));
}

#[test]
fn a_value_without_the_records_path_is_rejected() {
    let p = place();
    p.write("lines.json", "{r: {_id: 1}}\n{text: 'x'}\n{r: []}\n{r: {_id: 2}}\n");
    p.write("list.json", "{items: [{r: {_id: 3}}, {s: 4}]}");
    p.run("import -C c lines.json -RECORDS '$.r' -REJECTS r")
        .fails(6, "line 2")
        .counts(&[("read", 3)]);
    p.run("import -C c list.json -RECORDS '$.items[*].r' -REJECTS r")
        .exits(6)
        .counts(&[("read", 2)]);
    let texts: Vec<_> = json_lines(&p.read("r")).iter().map(|line| line["text"].clone()).collect();
    assert!(texts == ["{text: 'x'}", "{s: 4}"] && p.count("c") == 3);
    p.write("r", p.read("r").replace("{s: 4}", "{r: {_id: 4}}"));
    p.run("import -C c --from-rejects r -REJECTS again")
        .fails(6, "give -RECORDS")
        .counts(&[("inserted", 0)]);
    p.run("import -C c --from-rejects again -RECORDS '$.r'")
        .exits(6)
        .counts(&[("inserted", 1), ("rejected", 1)]);
    assert_eq!(p.stored("c")[3], doc! { "_id": 4 });
}

#[test]
fn a_rejected_row_is_not_read_in_another_number_format() {
    let p = place();
    p.write("t.tsv", "_id\tsum\tnote\n1\t1.234,50\ta\n2\t2.500\n3\t2.500\tc\n");
    p.run("import -C c t.tsv -REJECTS r").exits(6);
    p.run("import -C c --from-rejects r -RAGGED").fails(4, "-CULTURE");
    p.run("import -C c --from-rejects r -RAGGED -CULTURE de-DE").ok();
    assert_eq!(p.stored("c")[1], doc! { "_id": 2, "sum": 2500.0 });
}

#[test]
fn ragged_rows_do_not_make_decimal_commas_the_separator() {
    let p = place();
    p.write("t.csv", "id;sum;x\n1;1,5;a\n2;1,25\n3;2,5;b;c\n4;3,5;d\n");
    p.run("import -C c t.csv").exits(6).counts(&[("inserted", 2), ("rejected", 2)]);
    assert_eq!(p.bodies("c")[0], doc! { "id": 1, "sum": 1.5, "x": "a" });
}

#[test]
fn a_full_disk_or_a_kill_leaves_only_whole_lines() {
    let p = place();
    p.write("in.json", lines(300, |n| format!("{{oops {n}")));
    let import = "mongopipe import -C c in.json -CHECKPOINT k -REJECTS r";
    p.sh(&format!("trap '' XFSZ; ulimit -f 8; {import}")).fails(1, "rejects");
    let kept = json_lines(&p.read("r")).len();
    assert!(kept > 0 && p.read("r").ends_with('\n'));
    p.write("r", p.read("r") + r#"{"version":1,"run":"half a li"#);
    p.sh(import).exits(6).counts(&[("rejected", 300)]);
    assert!(
        json_lines(&p.read("r")).iter().map(|line| line["number"].as_u64().unwrap()).eq(1..=300)
    );
}

#[test]
fn lines_give_the_same_records_on_any_thread() {
    let p = place();
    let odd = [
        "{a: {b: 1}",
        "/* {c: 1}\n{c: 2}\n*/",
        "{d: 1}{d: 2}",
        "{e: 1} /* }\n{e: 2}\n{ */",
        "{f: [\n{g: 1},\n{g: 2}\n]}",
        "",
    ];
    let text = lines(30_000, |n| {
        if n % 1000 == 999 { odd[n / 1000 % 6].into() } else { format!("{{n: {n}}}") }
    });
    // A space at the end of each line keeps it on the reader's thread.
    p.write("plain.json", &text);
    p.write("spaced.json", text.replace('\n', " \n"));
    for name in ["plain", "spaced"] {
        p.run(&format!("import -C {name} {name}.json -REJECTS {name}.r"))
            .exits(6)
            .counts(&[("rejected", 5)]);
    }
    let places = |file| {
        json_lines(&p.read(file))
            .iter()
            .map(|it| [it["number"].clone(), it["line"].clone()])
            .collect::<Vec<_>>()
    };
    assert!(p.bodies("plain") == p.bodies("spaced") && places("plain.r") == places("spaced.r"));
}

#[test]
fn a_line_that_a_worker_cannot_make_sense_of_holds_up_no_other() {
    let p = place();
    p.write("in/a.jsonl", "{n: 1}\n{n: 2}{n: ]}\n{n: 3}[{n: 4}\n{n: 5}\n{n: 6}\n");
    p.run("ingest -C c -INPUTDIRECTORY in -OUTPUTDIRECTORY out -SETTLETIME 0 -ONCE")
        .exits(6)
        .counts(&[("inserted", 6), ("rejected", 2), ("failed", 0)]);
    assert_eq!(json_lines(&p.read("out/failed/a.jsonl.rejects.jsonl"))[0]["text"], "{n: ]}");
}
