//! `--mask`: equal values stay equal, and no clear one gets anywhere.

use std::io::Write;

use bson::oid::ObjectId;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::support::monetdb::{sql, turn, url};
use crate::support::*;

const KEY: &str = "--mask-key-file key";

fn with_key() -> Place<'static> {
    let p = place();
    p.write("key", "a key that is long enough\n");
    p
}

#[test]
fn joins_hold_across_collections_verbs_and_runs() {
    let (p, _turn) = (with_key(), turn());
    let id = ObjectId::new();
    p.insert(
        "users",
        [doc! { "_id": id, "no": 7, "mail": "ada@x.org", "card": "4111 1111 1111 1234" }],
    );
    p.insert("orders", [doc! { "by": [{ "id": id }], "no": 7.0 }]);
    let masks = format!("--mask no=hash --mask mail=email --mask card=last4 {KEY}");
    p.sh(&format!("mongopipe export -C users --mask _id=hash {masks} | mongopipe import -C u"))
        .ok();
    p.sh(&format!(
        "mongopipe export -C orders --mask by.id=hash --mask no=hash {KEY} | mongopipe import -C o"
    ))
    .ok();
    let (user, order) = (p.stored("u").remove(0), p.stored("o").remove(0));
    let masked_id = user.get_object_id("_id").unwrap();
    assert!(masked_id != id && order.get("by") == Some(&bson::bson!([{ "id": masked_id }])));
    assert_eq!((order.get("no"), user.get_str("card").unwrap()), (user.get("no"), "****1234"));
    assert!(user.get_str("mail").unwrap().ends_with("@example.invalid"));

    // The other cells of its column do not change what a value becomes.
    let table = "no,mail,card\n7,ada@x.org,4111 1111 1111 1234\n007,b,c\n";
    p.write("t.csv", table);
    p.write("in/t.csv", table);
    p.run(&format!("import -C c t.csv {masks}")).ok();
    p.run(&format!("{INGEST} -C i {masks}")).ok();
    assert!(p.bodies("c")[0] == p.bodies("u")[0] && p.bodies("i") == p.bodies("c"));
    for source in ["-CREATE t.csv", "t.csv", "-C users --omit _id"] {
        p.run(&format!("load -TO {} -TABLE masked {source} {masks}", url())).ok();
    }
    let count =
        format!("SELECT COUNT(*) FROM masked WHERE \"no\" = '{}'", user.get_str("no").unwrap());
    assert_eq!(sql(&count), serde_json::json!([[3]]));

    let random = || p.run("export -C users --mask no=hash").ok().stdout;
    assert_ne!(random(), random());
}

#[test]
fn a_path_that_no_document_has_is_refused_before_any_output() {
    let p = with_key();
    p.insert("c", (0..9000).map(|n| doc! { "_id": n, "email": "ada@x.org" }));
    p.insert("c", [doc! { "_id": 9000, "rare": "x" }]);
    p.run("export -C c --mask emial=email").fails(2, "the nearest is email").hides("ada@");
    p.run("export -C c -FIELDS '{mail: \"$email\"}' --mask email=null").exits(2).hides("ada@");
    p.run("load -C c -TABLE t -CREATE -SCRIPT s --mask emial=email").exits(2);
    p.run("export -C c --mask rare=null -Q '{_id: 1}'").ok();
    p.sh("mongopipe export -C c | mongopipe import -C d --mask emial=null")
        .fails(2, "no record has emial");
    p.write("in/a.json", "{email: 'ada@x.org'}");
    p.run(&format!("{INGEST} -C d --mask emial=null")).fails(6, "no record has emial");
    p.write("t.csv", "email,email\na,b\n");
    p.run("import -C d t.csv --mask email=null").fails(2, "email_2");
    p.run("import -C d t.csv --mask 'email.#text=null'").fails(2, "mask email");
    p.run("export -C c -LIM 1 -FIELDS '{email: 1, copy: \"$email\"}' --mask email=null")
        .ok()
        .says("is not masked");
    assert!(p.count("d") == 0 && !p.path("s").exists());
}

#[test]
fn a_resumable_run_needs_one_key_throughout() {
    let p = with_key();
    p.insert("c", (0..100_000).map(|n| doc! { "_id": format!("secret{n:06}") }));
    p.write("t.json", "{a: 1}");
    for line in [
        "export -C c -OUT o -CHECKPOINT k",
        "import -C d t.json -CHECKPOINT k",
        &format!("{INGEST} -C d"),
    ] {
        p.run(&format!("{line} --mask a=hash")).fails(2, "--mask-key-file");
    }
    p.write("short", "1234\n");
    p.run("export -C c --mask _id=hash --mask-key-file short").fails(2, "16 bytes");

    let export = format!("export -C c -OUT o -CHECKPOINT k -THREADS 2 --mask _id=hash {KEY}");
    p.sh(&format!("trap '' XFSZ; ulimit -f 7000; mongopipe {export}")).exits(1);
    assert!(
        p.read("k").contains(&hex::encode("sealed"))
            && !p.read("k").contains(&hex::encode("secret"))
    );
    p.write("other", "another key that is long enough");
    p.run(&export.replace("file key", "file other")).fails(2, "other settings");
    p.run(&export).ok().says("resuming");
    p.sh(&format!(
        "mongopipe export -C c --mask _id=hash {KEY} | sort > all && sort o | cmp - all"
    ))
    .ok();
}

/// Every secret has this in it. No mask makes it, and it is too long to turn up in encrypted bytes by chance.
const SECRET: &str = "zqxjvk";

fn secret(random: &mut StdRng) -> String {
    let tail = ["", "@x.org", " and more", "/2024", ".5", "é"].choose(random).unwrap();
    format!("{}{SECRET}{}{tail}", random.random_range(0..99), random.random_range(10_000..99_999))
}

/// A file whose `pin` values are secrets, among records that are broken in every way.
fn input(random: &mut StdRng, format: &str) -> Vec<u8> {
    let forms: &[&str] = match format {
        "csv" => {
            &["1,§,x", "2,\"§\",x", "3,\"§,x", "4,§", "5,§,x,§", "§,§,x", "Total,§,1", "6,§\"§\",x"]
        }
        "xlsx" => &["1|§|x", "§|§|x", "Total|§|1"],
        "xml" => &[
            "<r><n>1</n><pin>§</pin></r>",
            "<r n='§' pin='§'/>",
            "<r><pin><a>§</a><a>§</a></pin></r>",
        ],
        _ => &[
            "{n: 1, pin: '§'}",
            "{n: 2, pin: [{a: '§'}, ['§']], 'pin.x': '§'}",
            "{n: 3, pin: {'§': 1}}",
            "{n: 4, pin: §}",
            "{n: 5, pin: '§",
            "{_id: 1, pin: '§'}",
            "{n: 6, pin: {$oid: '§'}}",
            "{n: 7, pin: '§', taken: 1}",
            "{$set: 1, pin: '§'}",
        ],
    };
    let mut rows: Vec<_> =
        (0..30).map(|n| if n < 3 { forms[0] } else { forms.choose(random).unwrap() }).collect();
    match format {
        "csv" | "xlsx" => rows.insert(0, if format == "csv" { "n,pin,x" } else { "n|pin|x" }),
        "xml" => {
            rows = [&["<t>"], &rows[..], &[["</t>", "<r><pin>&§;"][random.random_range(0..4) / 3]]]
                .concat()
        }
        _ => {}
    }
    rows.splice(0..0, ["Made for §"].into_iter().filter(|_| format == "csv" && random.random()));
    let rows: Vec<_> = rows.iter().map(|row| row.replace('§', &secret(random))).collect();
    match format {
        "xlsx" => workbook::of(&[("s", &rows.iter().map(String::as_str).collect::<Vec<_>>())]),
        _ => rows.join("\n").into_bytes(),
    }
}

#[track_caller]
fn assert_no_secret(place: impl std::fmt::Display, bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    assert!(
        !text.contains(SECRET) && !text.contains(&hex::encode(SECRET)),
        "{place}: {text:.2000}"
    );
    if let Ok(mut zip) = zip::ZipArchive::new(std::io::Cursor::new(bytes)) {
        for index in 0..zip.len() {
            let part = std::io::read_to_string(zip.by_index(index).unwrap()).unwrap();
            assert!(!part.contains(SECRET), "{place}");
        }
    }
}

/// Runs a line with `input` in a pipe. Returns how many of its nameless temporary files had bytes.
fn run_and_search(p: &Place, line: &str, input: &[u8]) -> usize {
    let mut running = p.start(&format!("{line} -TV+ made/trace >made/stdout 2>made/stderr"));
    // Kept open here, a temporary file can be read after the program has gone.
    let mut temporary = std::collections::HashMap::new();
    let descriptors = format!("/proc/{}/fd", running.child().id());
    let mut look = || {
        for entry in std::fs::read_dir(&descriptors).into_iter().flatten().flatten() {
            let name = std::fs::read_link(entry.path()).unwrap_or_default();
            if name.to_string_lossy().ends_with("(deleted)") {
                temporary.extend(std::fs::File::open(entry.path()).ok().map(|file| (name, file)));
            }
        }
        !temporary.is_empty()
    };
    let mut pipe = running.child().stdin.take().unwrap();
    pipe.write_all(input).unwrap();
    if !input.is_empty() {
        eventually("the pipe is being copied", &mut look);
    }
    drop(pipe);
    while !running.has_ended() {
        look();
        std::thread::yield_now();
    }
    let ran = running.wait();
    assert!(matches!(ran.code, Some(0 | 4 | 5 | 6)), "{ran}{}", p.read("made/stderr"));
    let mut filled = 0;
    for (name, mut file) in temporary {
        let mut bytes = Vec::new();
        filled += usize::from(std::io::Read::read_to_end(&mut file, &mut bytes).unwrap() > 0);
        assert_no_secret(format_args!("{line}: {}", name.display()), &bytes);
    }
    for file in p
        .sh("find made out -type f ! -name 'input*.*[vlx]' -o -name '*.rejects.jsonl'")
        .stdout
        .lines()
    {
        assert_no_secret(format_args!("{line}: {file}"), &std::fs::read(p.path(file)).unwrap());
    }
    filled
}

#[test]
fn no_clear_value_reaches_an_output_a_reject_a_trace_or_a_temporary_file() {
    let (mut temporary_files, mut withheld) = (0, 0);
    for seed in 0..12 {
        let (p, random) = (with_key(), &mut StdRng::seed_from_u64(seed));
        let format = ["csv", "jsonl", "xml", "xlsx"][seed as usize % 4];
        let method = ["hash", "email", "last4", "redact", "null"].choose(random).unwrap();
        let masks = format!("--mask pin={method} {KEY} --source-field taken");
        let (bytes, file) = (input(random, format), format!("input.{format}"));
        let reading = format!("-COLUMNTYPES n=int {masks}");
        p.write(&file, &bytes);
        p.write(&format!("in/{file}"), &bytes);
        p.write("made/stdout", "");
        p.command(doc! { "create": "c", "validator": { "n": { "$ne": 2 } } });
        for (line, piped) in [
            (format!("import -C c -FORMAT {format} -REJECTS made/rejects {reading}"), &bytes[..]),
            (format!("import -C c {file} -KEY n -MODE merge --dry-run {reading}"), &[]),
            (format!("import -C c {file} -STOP -CHECKPOINT made/k {reading}"), &[]),
            (format!("{INGEST} -C c {reading}"), &[]),
            (
                format!(
                    "load {file} -TABLE t -CREATE -SCRIPT made/sql -REJECTS made/rows {reading}"
                ),
                &[],
            ),
        ] {
            temporary_files += run_and_search(&p, &line, piped);
        }
        p.raw("c").iter().for_each(|stored| assert_no_secret("the collection", stored.as_bytes()));
        withheld += p.sh("grep -c withheld made/rejects").stdout.trim().parse().unwrap_or(0);

        let mut document =
            |n: i32| doc! { "n": n, "pin": secret(random), "to": [{ "pin": [secret(random)] }] };
        p.insert("clear", (0..200).map(&mut document).collect::<Vec<_>>());
        let masks = format!("-C clear --mask pin={method} --mask to.pin={method} {KEY}");
        let out = ["csv", "xlsx", "bson", "json"][seed as usize % 4];
        for line in [
            format!("export {masks} -Q '{{pin: {{$ne: \"{SECRET}\"}}}}' --unwind to"),
            format!("export {masks} -OUT made/o.{out} -CHECKPOINT made/e"),
            format!("export {masks} -PIPELINE '{{$set: {{n: {{$toInt: \"$pin\"}}}}}}'"),
            format!("load {masks} -TABLE t -CREATE -SCRIPT made/sql"),
        ] {
            temporary_files += run_and_search(&p, &line, &[]);
        }
    }
    assert!(temporary_files >= 12 && withheld > 12, "{temporary_files} {withheld}");
}
