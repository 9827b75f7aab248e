//! What `export` writes for people: workbooks, CSV for Excel, and files that are dated or split.

use calamine::{Data, Reader, Xlsx};

use crate::support::*;

fn cells(p: &Place, file: &str) -> Vec<Vec<Data>> {
    let mut book: Xlsx<_> = calamine::open_workbook(p.path(file)).unwrap();
    book.worksheet_range_at(0).unwrap().unwrap().rows().map(<[Data]>::to_vec).collect()
}

#[test]
fn a_workbook_has_typed_cells() {
    let p = place();
    let text = |text: &str| Data::String(text.into());
    let values: [(Bson, Data); _] = [
        (5.into(), Data::Float(5.0)),
        ((0.1 + 0.2).into(), Data::Float(0.1 + 0.2)),
        (999_999_999_999_999i64.into(), Data::Float(999_999_999_999_999.0)),
        (4_111_930_000_000_017i64.into(), text("4111930000000017")),
        (decimal("19.90"), Data::Float(19.9)),
        (decimal("0.1234567890123456"), text("0.1234567890123456")),
        (f64::NAN.into(), text("NaN")),
        (true.into(), Data::Bool(true)),
        ("00731".into(), text("00731")),
        ("=1+1".into(), text("=1+1")),
        (" a<&>\r\n\u{1}_x0041_😀 ".into(), text(" a<&>\r\n\u{1}_x0041_😀 ")),
        (date("1850-01-01T00:00:00Z"), text("1850-01-01T00:00:00.000Z")),
        (bson::bson!([1, "a"]), text("[1,\"a\"]")),
        (Bson::Null, Data::Empty),
    ];
    p.insert(
        "c",
        values.iter().zip(0..).map(|((value, _), id)| doc! { "_id": id, "v": value, "z": 1 }),
    );
    p.run("export -C c -OUT t.xlsx").ok();
    let rows = cells(&p, "t.xlsx");
    assert_eq!(rows[0], ["_id", "v", "z"].map(text));
    assert_eq!(
        Vec::from_iter(rows[1..].iter().map(|row| &row[1])),
        Vec::from_iter(values.iter().map(|it| &it.1))
    );
    let mut book = zip::ZipArchive::new(std::fs::File::open(p.path("t.xlsx")).unwrap()).unwrap();
    let sheet = std::io::read_to_string(book.by_name("xl/worksheets/sheet1.xml").unwrap()).unwrap();
    assert!(sheet.contains(r#"state="frozen""#) && !sheet.contains("<f>"));
}

#[test]
fn a_workbook_reads_back_and_its_dates_follow_the_zone() {
    let p = place();
    let at = |n: i64| bson::DateTime::from_millis(1_706_693_400_123 + n * 86_400_007);
    p.insert(
        "c",
        (0..6000).map(|n| doc! { "_id": n, "at": at(n.into()), "to": { "zip": "00731" } }),
    );
    p.insert(
        "c",
        [doc! { "_id": 6000, "at": date("2024-10-27T01:30:00Z"), "to": { "zip": "'=1" } }],
    );
    for (write, read) in [
        ("-OUT t.xlsx", "t.xlsx"),
        ("-FORMAT xlsx --timezone Europe/Berlin > t.xlsx", "t.xlsx -TIMEZONE Europe/Berlin"),
        ("-OUT t.xlsx -FIELDS _id,at,to.zip -CHECKPOINT k", "t.xlsx"),
        ("-OUT t.csv --timezone Europe/Berlin --bom", "t.csv"),
    ] {
        p.sh(&format!("mongopipe export -C c {write} && mongopipe import -C copy -DROP {read}"))
            .ok();
        assert!(p.raw("copy") == p.raw("c"), "{write}");
    }
    assert!(
        p.read("t.csv")
            .starts_with("\u{FEFF}_id,at,to.zip\n0,2024-01-31T10:30:00.123+01:00,00731\n")
    );
    p.run("export -C c -OUT t.xlsx --timezone=-05:00 -LIM 1").ok();
    let Data::DateTime(at) = &cells(&p, "t.xlsx")[1][1] else { panic!("it is no date") };
    assert_eq!(at.to_ymd_hms_milli(), (2024, 1, 31, 4, 30, 0, 123));
    p.run("export -C c --bom").fails(2, "CSV");
}

#[test]
fn a_workbook_past_the_limits_is_refused_and_never_cut() {
    let p = place();
    p.insert("c", [doc! { "_id": 1, "v": "😀".repeat(16_384) }]);
    p.run("export -C c -OUT t.xlsx").fails(4, "32767 characters");
    let rows = |count| {
        format!(
            "-PIPELINE '[{{$project: {{_id: 0, n: {{$range: [0, {count}]}}}}}}, {{$unwind: \"$n\"}}]' -FIELDS n"
        )
    };
    p.run(&format!("export -C c -OUT t.xlsx {}", rows(1_048_576))).fails(4, "1048575 documents");
    assert!(!p.path("t.xlsx").exists());
    p.run(&format!("export -C c -OUT 't-{{n}}.xlsx' --max-size 1G {}", rows(1_048_576))).ok();
    assert_eq!(cells(&p, "t-0002.xlsx"), [[Data::String("n".into())], [Data::Float(1_048_575.0)]]);
    p.run(&format!("export -C c -FORMAT xlsx {} > cut.xlsx", rows(1_048_576))).exits(4);
    assert!(calamine::open_workbook::<Xlsx<_>, _>(p.path("cut.xlsx")).is_err());
}

#[test]
fn each_part_is_valid_alone_and_within_its_size() {
    let p = place();
    p.insert("c", (0..20_000).map(|n| doc! { "_id": n, "s": "x".repeat(1 + n as usize % 50) }));
    for (ending, flags) in [
        ("jsonl", ""),
        ("json", "-FORMAT json -PRETTY"),
        ("csv", "--bom"),
        ("tsv.gz", "-FIELDS _id,s"),
        ("bson.zst", "-CHECKPOINT k"),
        ("xlsx", ""),
    ] {
        let export =
            format!("export -C c -OUT '{ending}/c-{{n}}.{ending}' --max-size 200K {flags}");
        p.run(&export).ok();
        p.run(&export).fails(2, "must not mix");
        p.command(doc! { "drop": "copy" });
        p.sh(&format!(
            "set -e; for part in {ending}/*; do mongopipe import -C copy $part --strict; done"
        ))
        .ok();
        assert!(
            p.raw("copy") == p.raw("c") && p.path(&format!("{ending}/c-0003.{ending}")).exists()
        );
    }
    p.sh("find jsonl json csv -type f -size +200k").prints("");
    p.sh("find jsonl -type f -size -200k | wc -l").prints("1");
    p.run("export -C c -OUT x.csv --max-size 1M").fails(2, "{n}");
}

#[test]
fn no_part_appears_if_the_export_fails() {
    let p = place();
    p.fill(20_000);
    let fails_late = "-PIPELINE '{$set: {v: {$divide: [1, {$subtract: [19999, \"$_id\"]}]}}}'";
    p.run(&format!("export -C c -OUT 'out/{{n}}.jsonl' --max-size 10K {fails_late}")).exits(5);
    p.sh("ls -A out").prints("");
}

#[test]
fn a_name_takes_the_date_the_time_and_the_next_number() {
    let p = place();
    p.fill(1);
    p.run("export -C c -OUT 'a/{date}T{time}Z.jsonl'").ok();
    let name = p.sh("ls a").ok().stdout;
    let written: jiff::Timestamp = name.trim_suffix(".jsonl\n").parse().unwrap();
    assert!(jiff::Timestamp::now().duration_since(written).as_mins().abs() < 5);
    p.write("b/7-0041.csv", "");
    p.sh("for _ in 1 2; do mongopipe export -C c -OUT './b/7-{n}.csv'; done; ls b")
        .prints("7-0041.csv\n7-0042.csv\n7-0043.csv");
}

#[test]
fn nothing_binary_is_written_to_a_terminal() {
    let p = place();
    p.fill(1);
    for (flags, code) in
        [("-FORMAT bson", 2), ("-FORMAT xlsx", 2), ("-COMPRESSION gzip", 2), ("", 0)]
    {
        let spawn =
            "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";
        let ran = p.sh(&format!("python3 -c '{spawn}' mongopipe export -C c {flags}")).exits(code);
        assert_eq!(ran.stdout.contains("not written to a terminal"), code == 2);
    }
}

#[test]
fn columns_that_come_late_are_in_every_row() {
    let p = place();
    let late =
        |n: i32| (n % 3000 == 2999).then(|| (format!("c{}", n / 3000 * 7 % 11), Bson::from("=x")));
    p.insert("c", (0..40_000).map(|n| doc! { "_id": n }.into_iter().chain(late(n)).collect()));
    let found = p.run("export -C c -FORMAT csv").ok().says("in 13 cells").stdout;
    let header = "_id,c0,c7,c3,c10,c6,c2,c9,c5,c1,c8,c4";
    assert!(found == p.run(&format!("export -C c -FORMAT csv -FIELDS {header}")).ok().stdout);
}
