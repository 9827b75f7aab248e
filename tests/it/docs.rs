//! The examples, and every `console` block of the manual.

use std::path::Path;

use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Whether `text` is `pattern`, in which `…` stands for anything.
fn fits(text: &str, pattern: &str) -> bool {
    match pattern.split_once('…') {
        None => text == pattern,
        Some((start, rest)) => text.strip_prefix(start).is_some_and(|text| {
            (0..=text.len())
                .filter(|at| text.is_char_boundary(*at))
                .any(|at| fits(&text[at..], rest))
        }),
    }
}

#[test]
fn console_blocks_print_what_they_show() {
    let pages =
        std::fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut commands = 0;
    for page in pages
        .filter(|page| page.extension().is_some_and(|ending| ending == "md"))
        .chain([Path::new(ROOT).join("README.md")])
    {
        let p = place();
        for database in ["zoo", "shop"] {
            block_on(p.server.client.database(database).drop()).unwrap();
        }
        let text = std::fs::read_to_string(&page).unwrap();
        let turn = text.contains("$MONETDB").then(monetdb::turn);
        let monetdb = turn.as_ref().map_or_default(|_| monetdb::url());
        let blocks =
            text.split("```console").skip(1).map(|block| block.split("```").next().unwrap());
        for example in blocks.flat_map(|block| block.split("\n$ ").skip(1)) {
            // A command goes on in lines that start with "> ".
            let example = example.replace("\n> ", "\0");
            let (script, shown) = example.split_once('\n').unwrap_or((&example, ""));
            let ran =
                p.sh(&format!("exec 2>&1\nMONETDB={monetdb}\n{}", script.replace('\0', "\n")));
            assert!(
                fits(ran.stdout.trim_end(), shown.trim_end()),
                "{}: expected {shown}{ran}",
                page.display()
            );
            assert!(ran.code == Some(0) || !shown.is_empty(), "{ran}");
            commands += 1;
        }
    }
    assert!(commands > 10);
}

#[test]
fn the_shell_script() {
    place().sh(&format!("'{ROOT}/examples/staff.sh'")).prints(
        r#"{"inserted":2,"matched":0,"modified":0,"upserted":0,"deleted":0}
[{"_id":1,"name":"Ada","job":"vet","salary":50000,"hired":"2021-03-01T00:00:00.000Z"}]
{"_id":2,"name":"Bo","salary":42000}
Hired since 2023: 1"#,
    );
}

#[test]
fn the_rule_file() {
    place()
        .run(&format!("rule -FILE '{ROOT}/examples/archive.rules'"))
        .prints("[{\"no\":1,\"total\":{\"$numberDecimal\":\"19.90\"}}]\n1");
}

#[test]
fn the_smoke_test() {
    for p in both() {
        let ran = p.sh(&format!("'{ROOT}/examples/ci/smoke.sh' mongodb://127.0.0.1:$PORT")).ok();
        assert!(ran.stdout.ends_with("smoke test passed\n"));
    }
    secured::secured()
        .sh(&format!("'{ROOT}/examples/ci/smoke.sh' mongodb://127.0.0.1:$PORT"))
        .exits(3);
}

#[test]
fn the_audit_log() {
    let p = place();
    let audit = format!("'{ROOT}/examples/audit-log.sh' $DB audit -LSN 0.5");
    p.sh(&audit).ok();
    p.fill(2);
    p.delete("c", doc! { "_id": 0 });
    p.sh(&format!(
        "{audit} && {audit} && cat audit/*.jsonl | grep -o '\"operationType\":\"[a-z]*' | cut -c18-"
    ))
    .prints("insert\ninsert\ndelete");
}

#[test]
fn the_webhook() {
    let (p, receiver) = (place(), http::Http::serve(|_| ("204 No Content", String::new())));
    p.write("headers", "Authorization: Bearer 123\n");
    let hook = format!("'{ROOT}/examples/webhook.sh' $DB {} headers", receiver.url);
    p.sh(&format!("{hook} -LSN 0.1")).ok();
    p.insert("orders", [doc! { "_id": 1 }]);
    p.delete("orders", doc! {});
    p.insert("orders", [doc! { "_id": 2 }]);
    p.sh(&format!("{hook} -QTY 2")).ok();
    let last = receiver.requests().pop().unwrap();
    assert!(
        last.head.contains("authorization: Bearer 123")
            && last.body.contains(r#""fullDocument":{"_id":2}"#)
    );
}

#[test]
fn the_sensor_folder() {
    let p = place();
    p.sh(&format!("cp -r '{ROOT}/examples/sensors' . && mongopipe ingest -C c -CONFIG sensors/source.json -SETTLETIME 0 -ONCE")).ok();
    assert_eq!(
        p.bodies("c")[1],
        doc! { "streamId": "pump1.Drehzahl", "timestamp": date("2024-07-01T06:00:00Z"), "value": 1450 }
    );
    assert!(p.count("c") == 3 && p.path("sensors/done/2024-07-01.csv").exists());
}
