use std::io::Read;
use std::time::Duration;

use crate::support::*;

fn staff(place: &Place) {
    place.insert("c", [
        doc! { "_id": 1, "name": "Ada", "job": "vet", "pay": 50, "home": { "city": "Oslo", "zip": "0150" } },
        doc! { "_id": 2, "name": "Bo", "job": "vet", "pay": 40 },
        doc! { "_id": 3, "name": "$job", "job": "keeper", "pay": 30 },
    ]);
}

#[test]
fn quantity_limit_and_burst() {
    let p = place();
    p.fill(3);
    p.run("get -C c").prints(r#"[{"_id":0}]"#).says("-QTY S");
    assert_eq!(p.run("get -C c -Q '{_id: 1}'").prints(r#"[{"_id":1}]"#).stderr, "");
    p.run("get -C c -QTY s").prints(r#"[{"_id":0},{"_id":1},{"_id":2}]"#);
    p.run("get -C c -LIM 0 -SKIP 1").prints(r#"[{"_id":1},{"_id":2}]"#);
    p.run("get -C c -QTY 3 -LIM 2 -SORT '{_id: -1}'").prints(r#"[{"_id":2},{"_id":1}]"#);
    p.run("get -C c -QTY 1 -LIM 2").prints(r#"[{"_id":0}]"#);
    p.run("get -C c -BURST 2").prints("[{\"_id\":0},{\"_id\":1}]\n[{\"_id\":2}]");
    p.run("get -C c -SDF -QTY 2").prints("{\"_id\":0}\n{\"_id\":1}");
    p.run("get -C c -COUNT").prints("3");
    p.run("get -C c -QTY 0").fails(2, "-QTY");
}

#[test]
fn no_match_is_no_error() {
    let p = place();
    p.insert("staff", [doc! {}]);
    assert_eq!(p.run("get -C staff -Q '{a: 1}'").prints("[]").stderr, "");
    assert_eq!(p.run("get -C staff -Q '{a: 1}' -SDF").ok().stdout, "");
    p.run("get -C stuff").prints("[]").says("the nearest is staff");
}

#[test]
fn projection_aggregation_and_styles() {
    let p = place();
    staff(&p);
    p.run("get -C c -SDF -FIELDS name,home.city,name")
        .prints(r#"{"_id":1,"name":"Ada","home":{"city":"Oslo"}}"#);
    p.run(r#"get -C c -Q '{pay: {$gt: 30}}' -PIPELINE '[{$group: {_id: "$job", sum: {$sum: "$pay"}}}]'"#).prints(r#"[{"_id":"vet","sum":90}]"#);
    p.run("get -C c -FIELDS pay -PRETTY -QTY 1")
        .prints("[\n  {\n    \"_id\": 1,\n    \"pay\": 50\n  }\n]");
    p.run("get -C c -FIELDS _id -SDF -JSON CANONICAL").prints(r#"{"_id":{"$numberInt":"1"}}"#);
    p.run("get -C c -Q '{a: {$nope: 1}}'").fails(5, "$nope");
}

#[test]
fn a_query_in_shell_syntax_matches_by_date() {
    let p = place();
    p.insert(
        "c",
        [
            doc! { "_id": 1, "created": date("2019-06-01T00:00:00Z") },
            doc! { "_id": 2, "created": date("2020-06-01T00:00:00Z"), "s": "Abc" },
        ],
    );
    for query in [
        r#"{created: {$gt: ISODate("2020-01-01")}}"#,
        "{s: /^a/i}",
        r#"{s: {$regex: "^a", $options: "i", $type: "string"}}"#,
    ] {
        p.run(&format!("get -C c -QTY S -FIELDS _id -Q '{query}'")).prints(r#"[{"_id":2}]"#);
    }
}

#[test]
fn an_argument_stays_text() {
    let p = place();
    staff(&p);
    p.run(r#"get -C c -Q '{name: {$arg: "n"}}' -ARG 'n={"$ne": null}' -COUNT"#).prints("0");
    p.run(r#"get -C c -Q '{name: {$arg: "n"}}' -ARG 'n=$job' -COUNT"#).prints("1");
    p.run(r#"get -C c -Q '{$expr: {$eq: ["$job", {$arg: "n"}]}}' -ARG 'n=$job' -COUNT"#)
        .prints("0");
    p.run(r#"get -C c -PIPELINE '[{$match: {name: {$arg: "n"}}}, {$project: {x: {$arg: "n"}}}]' -ARG 'n=$job'"#).prints(r#"[{"_id":3,"x":"$job"}]"#);
    p.run(r#"get -C c -Q '{_id: 1}' -FIELDS x -UPDATE '[{$set: {x: {$arg: "n"}}}]' -ARG 'n=$job'"#)
        .prints(r#"[{"_id":1,"x":"$job"}]"#);
    p.run(r#"get -C c -Q '{pay: {$gte: {$arg: "n"}}}' -ARGJSON n=40 -COUNT"#).prints("2");
    p.run(r#"get -C c -Q '{name: {$arg: "n"}}'"#).fails(2, "-ARG n=");
    p.run(r#"get -C c -Q '{$where: {$arg: "n"}}' -ARG n=true"#).fails(2, "JavaScript");
}

#[test]
fn update_and_delete_act_on_every_match() {
    for p in both() {
        staff(&p);
        p.run(r#"get -C c -Q '{job: "vet"}' -FIELDS pay -UPDATE '{$inc: {pay: 2}}'"#)
            .prints(r#"[{"_id":1,"pay":52}]"#)
            .says(r#""matched":2,"modified":2"#);
        p.run(r#"get -C c -Q '{job: "vet"}' -DELETE -QTY 1"#).fails(2, "2 documents match");
        p.run(r#"get -C c -Q '{job: "vet"}' -DELETE -EXPECT 3"#).fails(7, "Nothing was written");
        assert_eq!(p.stored("c")[1].get_i32("pay").unwrap(), 42);
        p.run(r#"get -C c -Q '{job: "vet"}' -DELETE '{ignored: 1}'"#)
            .prints("[]")
            .says(r#""deleted":2"#);
        assert_eq!(p.count("c"), 1);
    }
}

#[test]
fn expect_guards_a_read() {
    let p = place();
    p.fill(3);
    p.run("get -C c -QTY S -EXPECT 2+").ok();
    assert_eq!(
        p.run("get -C c -QTY S -EXPECT 2")
            .fails(7, "3 documents returned, expected exactly 2")
            .stdout,
        ""
    );
    p.run("get -C c -COUNT -EXPECT 3").prints("3");
}

#[test]
fn each_queued_document_is_claimed_once() {
    for p in both() {
        p.fill(24);
        p.run("get -C c -Q '{}' -SORT '{_id: -1}' -ONE -UPDATE '{$set: {x: 1}}' -SDF")
            .prints(r#"{"_id":23,"x":1}"#);
        let worker = "while d=$(mongopipe get -C c -Q '{}' -FIELDS _id -ONE -DELETE -SDF) && [ -n \"$d\" ]; do echo \"$d\"; done";
        let popped = p.sh(&format!("for w in 1 2 3 4; do ({worker}) & done; wait")).ok().stdout;
        let mut popped: Vec<_> = popped.lines().collect();
        popped.sort_by_key(|line| (line.len(), *line));
        assert_eq!(popped.join("\n") + "\n", lines(24, |id| format!("{{\"_id\":{id}}}")));
    }
}

#[test]
fn a_popped_document_that_cannot_be_printed_is_saved() {
    let p = place();
    p.fill(1);
    p.run("get -C c -Q '{}' -ONE -DELETE >/dev/full").fails(1, "is saved in");
    p.sh("od -An -tx1 mongopipe-claimed-*.bson")
        .prints(" 0e 00 00 00 10 5f 69 64 00 00 00 00 00 00");
}

#[test]
fn concurrent_updates_all_count() {
    let p = place();
    p.insert("c", [doc! { "_id": 1, "n": 0 }]);
    p.sh("for i in $(seq 12); do mongopipe get -C c -Q '{}' -UPDATE '{$inc: {n: 1}}' & done; wait")
        .ok();
    assert_eq!(p.bodies("c"), [doc! { "n": 12 }]);
}

#[test]
fn listening_waits_for_a_match() {
    for p in both() {
        p.run("get -C c -LSN 0.3").prints("[]");
        let mut reader = p.start("get -C c -Q '{_id: 1}' -LSN S");
        let claimers = ["-NOW", "-EXPECT 1"].map(|flag| {
            p.start(&format!(
                "get -C c -Q '{{job: 1}}' -ONE -DELETE -LSN 100 -FIELDS job,-_id {flag}"
            ))
        });
        p.insert("c", [doc! { "_id": 0 }]);
        std::thread::sleep(Duration::from_millis(500));
        assert!(reader.child().try_wait().unwrap().is_none());
        p.insert("c", [doc! { "_id": 1 }, doc! { "job": 1 }]);
        reader.wait().prints(r#"[{"_id":1}]"#);
        eventually("one job is taken", || p.count("c") == 2);
        p.insert("c", [doc! { "job": 1 }]);
        for claimer in claimers {
            claimer.wait().prints(r#"[{"job":1}]"#);
        }
    }
}

#[test]
fn an_interrupt_exits_130() {
    let p = place();
    let waiting = p.start("get -C c -LSN S -T");
    eventually("it has connected", || {
        p.path("m4mongo.mtr").exists() && p.read("m4mongo.mtr").contains("connected")
    });
    waiting.signal("INT").exits(130);
    assert!(p.read("m4mongo.mtr").contains("exit 130"));
}

#[test]
fn a_closed_pipe_ends_quietly_and_a_slow_reader_gets_everything() {
    let p = Place::on(standalone());
    p.insert("c", (0..40_000).map(|id| doc! { "_id": id, "pad": "x".repeat(100) }));
    assert_eq!(p.sh("(mongopipe get -C c -QTY S -SDF; echo $? >&2) | head -n 1").stderr, "0\n");
    let mut get = p.start("get -C c -QTY S -SDF");
    get.child().stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    std::thread::sleep(Duration::from_millis(2500));
    assert_eq!(get.wait().ok().stdout.lines().count(), 40_000);
}

#[test]
fn what_json_cannot_carry_is_an_error_and_the_array_stays_open() {
    let p = place();
    p.insert("c", [doc! { "_id": 1 }, doc! { "_id": 2, "x": { "$numberLong": "5" } }]);
    for style in ["exact", "canonical"] {
        let ran = p
            .run(&format!("get -C c -QTY S -JSON {style}"))
            .fails(4, "_id 2")
            .says("export -FORMAT bson");
        assert!(!ran.stdout.contains(']'));
    }
    let mut bytes = bson::rawdoc! { "_id": 3, "s": "ab" }.into_bytes();
    bytes[20] = 0xFF;
    let insert = bson::rawdoc! { "insert": "d", "documents": [bson::RawDocumentBuf::from_bytes(bytes).unwrap()] };
    block_on(p.server.client.database(&p.database).run_raw_command(insert)).unwrap();
    p.run("get -C d").fails(4, "_id 3 holds text that is not valid UTF-8");
}

#[test]
fn a_dry_run_changes_nothing() {
    let p = place();
    p.fill(3);
    p.run("get -C c -Q '{_id: {$gt: 0}}' -DELETE -DRYRUN")
        .counts(&[("matched", 2), ("deleted", 2)]);
    p.run("put -C c -Q '{_id: 9}' -UPDATE -UPSERT -DRYRUN '{$set: {a: 1}}'")
        .counts(&[("matched", 0), ("upserted", 1)]);
    p.run("put -C c -DRYRUN '[{}, {}]'").counts(&[("inserted", 2)]);
    p.run(r#"get -C c -PIPELINE '[{$out: "d"}]' -DRYRUN"#).ok();
    assert_eq!((p.count("c"), p.count("d")), (3, 0));
    p.run(r#"get -C c -PIPELINE '[{$out: "d"}]'"#).prints("[]");
    assert_eq!(p.count("d"), 3);
}
