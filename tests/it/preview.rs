//! What `import` can tell and refuse before it writes: `--dry-run`, `--expect`, and an unasked upsert.

use serde_json::json;

use crate::support::*;

fn customers() -> Place<'static> {
    let p = place();
    p.insert(
        "c",
        (1..=3).map(|no| doc! { "_id": no, "no": no, "tier": "a", "to": { "city": "Bonn" } }),
    );
    p
}

#[test]
fn a_key_alone_erases_no_field() {
    let p = customers();
    let before = p.raw("c");
    p.write("t.csv", "no,tier\n9,b\n1,b\n");
    for line in
        ["mongopipe import -C c t.csv", "echo '{no: 1, tier: \"b\"}' | mongopipe import -C c"]
    {
        p.sh(&format!("{line} -KEY no"))
            .fails(2, "to.city (1 document)")
            .says("--mode merge")
            .says("--mode upsert");
    }
    assert_eq!(p.raw("c"), before);
    // An empty cell is the file's word that the field goes.
    p.write("u.csv", "no,tier,to.city\n2,b,\n");
    p.run("import -C c u.csv -KEY no").ok();
    p.run("import -C c t.csv --upsertFields no").ok();
    assert_eq!(p.bodies("c")[..2], [doc! { "no": 1, "tier": "b" }, doc! { "no": 2, "tier": "b" }]);
}

#[test]
fn update_never_inserts() {
    let p = customers();
    p.write("t.json", "{no: 1, to: {zip: 5}, _id: 77}\n{no: 9, tier: 'b'}\n{tier: 'b'}\n");
    p.run("import -C c t.json -KEY no --mode update").fails(6, "key no is missing").counts(&[
        ("modified", 1),
        ("upserted", 0),
        ("skipped", 1),
    ]);
    assert_eq!(
        p.stored("c")[0],
        doc! { "_id": 1, "no": 1, "tier": "a", "to": { "city": "Bonn", "zip": 5 } }
    );
    assert_eq!(p.count("c"), 3);
    p.insert("tags", [doc! { "no": [1, 2] }]);
    p.run("import -C tags t.json -KEY no --mode update").exits(6);
    assert_eq!(p.bodies("tags"), [doc! { "no": [1, 2], "to": { "zip": 5 } }]);
    p.run("import -C typo t.json -KEY no --mode update").exits(2);
}

#[test]
fn a_dry_run_writes_nothing_and_shows_what_would_change() {
    let p = customers();
    let before = p.raw("c");
    p.write("t.csv", "no,tier,vip\n1,b,true\n2,a,\n9,a,\n,a,\n");
    let ran = p.run("import -C c t.csv -KEY no --mode upsert --dry-run -CHECKPOINT k -CREATEINDEX");
    let ran = ran
        .fails(6, "line 5")
        .says("no=int, tier=string")
        .says("would remove to.city (2 documents)");
    assert_eq!(
        json_lines(&ran.stdout),
        [json!({
            "dryRun": true, "read": 4, "rejected": 1, "inserted": 1, "changed": 2, "unchanged": 0, "deleted": 0, "skipped": 0,
            "fields": { "added": { "vip": 1 }, "changed": { "tier": 1 }, "removed": { "to.city": 2 } },
            "first": [{ "no": 1, "tier": "b", "vip": true }, { "no": 2, "tier": "a" }, { "no": 9, "tier": "a" }],
        })]
    );
    p.run("import -C c t.csv -DROP --dry-run")
        .ok()
        .says("drop the 3 documents")
        .counts(&[("inserted", 4)]);
    p.run("import -C new t.csv --dry-run").ok();
    assert!(p.raw("c") == before && p.index_names("c") == ["_id_"]);
    p.sh("ls; mongopipe command -DB $DB '{listCollections: 1, nameOnly: true}' | grep -o name | wc -l").prints("t.csv\n1");
}

#[test]
fn a_dry_run_counts_what_the_import_then_does() {
    let records = lines(12_000, |n| match n % 6 {
        0 => format!("{{_id: {0}, no: {0}, v: 0, s: {{a: 1}}}}", n / 6),
        1 => format!("{{_id: {0}, no: {0}, v: {n}}}", n / 6 + 1000),
        2 => format!("{{_id: 'n{n}', no: 'n{n}'}}"),
        3 => "{_id: 'again', no: 'again', v: 1}".into(),
        4 => format!("{{_id: {0}, no: {0}.0, v: {{deep: 1}}}}", n / 6 + 3000),
        _ => "{oops".into(),
    });
    for mode in ["insert", "upsert", "merge", "update -KEY no", "delete"] {
        let p = place();
        let ids = (0..900).chain(3000..3100);
        p.insert("c", ids.map(|no| doc! { "_id": no, "no": no, "v": 0, "s": { "a": 1 } }));
        p.write("t.jsonl", &records);
        let [forecast, done] = ["--dry-run", ""].map(|flag| {
            json_lines(&p.run(&format!("import -C c t.jsonl --mode {mode} {flag}")).exits(6).stdout)
                .remove(0)
        });
        let count = |name: &str| done[name].as_u64().unwrap();
        for (name, expected) in [
            ("inserted", count("inserted") + count("upserted")),
            ("changed", count("modified")),
            ("unchanged", count("matched") - count("modified")),
            ("deleted", count("deleted")),
            ("skipped", count("skipped")),
            ("rejected", count("rejected")),
        ] {
            assert_eq!(forecast[name], expected, "{name} of {mode}: {forecast} {done}");
        }
    }
}

#[test]
fn a_dry_run_goes_by_the_collation() {
    let p = place();
    p.command(doc! { "create": "c", "collation": { "locale": "en", "strength": 2 } });
    p.insert("c", [doc! { "mail": "ada@x", "n": 1 }]);
    p.write("t.csv", "mail\nAda@X\n");
    p.run("import -C c t.csv -KEY mail --dry-run")
        .fails(2, "n (1 document)")
        .counts(&[("changed", 1)]);
}

#[test]
fn nothing_is_written_unless_the_count_is_as_expected() {
    let p = customers();
    let before = p.raw("c");
    p.write("t.csv", "no\n7\n8\n");
    for flags in ["t.csv --expect 3", "t.csv --expect 3+ --drop", "t.csv --expect 1 --dry-run"] {
        p.run(&format!("import -C c {flags}")).fails(7, "has 2 records");
    }
    p.sh("echo '{}' | mongopipe import -C c --drop --expect 2+").exits(7);
    assert_eq!(p.raw("c"), before);
    p.run("import -C c t.csv --expect 2 --drop").ok();
    p.sh("echo '{}' | mongopipe import -C c --expect 1+").ok();
    assert_eq!(p.count("c"), 3);
}

#[test]
fn a_merge_never_writes_into_an_array() {
    let p = place();
    p.insert("c", [doc! { "_id": 1, "l": [1, 2] }, doc! { "_id": 2, "l": { "a": 1 } }]);
    p.write("t.json", "{_id: 1, l: {'5': 1}}\n{_id: 2, l: {'5': 1}}\n");
    for flag in ["--dry-run", ""] {
        p.run(&format!("import -C c t.json --mode merge {flag}"))
            .exits(6)
            .counts(&[("rejected", 1)]);
    }
    assert_eq!(p.bodies("c"), [doc! { "l": [1, 2] }, doc! { "l": { "a": 1, "5": 1 } }]);
}
