//! `load`, into a real MonetDB.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::support::monetdb::{sql, turn, url};
use crate::support::*;

fn load(p: &Place, flags: &str) -> Ran {
    p.run(&format!("load -TO {} {flags}", url())).hides("secret")
}

fn columns(table: &str) -> Value {
    sql(&format!(
        "SELECT c.name || ' ' || c.type FROM sys.columns c JOIN sys.tables t ON c.table_id = t.id WHERE t.name = '{table}' ORDER BY c.number"
    ))
}

#[test]
fn each_type_arrives_exact() {
    let (p, _turn) = (place(), turn());
    let document = r#"{_id: ObjectId("0123456789abcdef01234567"), i: -5, l: 9007199254740995, h: NumberLong("-9223372036854775808"), d: 0.30000000000000004,
        m: NumberDecimal("12345678901234567890.1230"), b: true, t: ISODate("2024-01-31T09:30:00.250Z"), s: "é", e: "", u: UUID("01234567-89ab-4def-8123-456789abcdef"),
        x: BinData(0, "AP8="), a: [1, {k: NumberLong(2)}], In: {City: "Bonn"}, r: /a/i, mixed: 1}"#;
    p.write(
        "in.json",
        format!("{document} {{_id: ObjectId('ffffffffffffffffffffffff'), In: null, mixed: 'x'}}"),
    );
    p.run("import -C c in.json").ok();
    load(&p, "-C c -TABLE Kinds -CREATE").prints(r#"{"read":2,"loaded":2,"rejected":0}"#);
    let kinds = [
        "_id varchar",
        "i int",
        "l bigint",
        "h hugeint",
        "d double",
        "m decimal",
        "b boolean",
        "t timestamp",
        "s clob",
        "e clob",
        "u uuid",
        "x blob",
        "a json",
        "in_city clob",
        "r json",
        "mixed clob",
    ];
    // Newer servers call a CLOB a VARCHAR.
    let alike = |names: Value| names.to_string().replace("clob", "varchar");
    assert_eq!(alike(columns("kinds")), alike(json!(kinds.map(|kind| [kind]))));
    let rows = sql("SELECT * FROM kinds ORDER BY _id");
    let expected = json!([
        "0123456789abcdef01234567",
        -5,
        9_007_199_254_740_995i64,
        i64::MIN,
        0.300_000_000_000_000_04,
        "12345678901234567890.1230",
        true,
        "2024-01-31 09:30:00.250000",
        "é",
        "",
        "01234567-89ab-4def-8123-456789abcdef",
        "00ff",
        r#"[1,{"k":{"$numberLong":"2"}}]"#,
        "Bonn",
        r#"{"$regularExpression":{"pattern":"a","options":"i"}}"#,
        "1"
    ]);
    assert_eq!(rows[0], expected);
    assert!(rows[1].as_array().unwrap()[1..15].iter().all(Value::is_null));
}

#[test]
fn any_text_and_any_name_survive() {
    let (p, _turn) = (place(), turn());
    let mut rng = rand::rngs::StdRng::seed_from_u64(7);
    let pieces = [
        "|",
        ",",
        ";",
        "\t",
        "\"",
        "'",
        "~",
        "\\",
        "\\n",
        "\\N",
        "\n",
        "\r",
        "NULL",
        "null",
        "0",
        " ",
        "é",
        "😀",
        "\u{1}",
        "--",
        "/*",
        "a",
        "B",
        "; DROP TABLE t;",
    ];
    let mut text = |least| {
        (0..rng.random_range(least..4))
            .map(|_| *pieces.choose(&mut rng).unwrap())
            .collect::<String>()
    };
    let settings = [
        "",
        "-COPYSEPARATOR , -NULL ''",
        r"-COPYSEPARATOR tab -ENCLOSURE \' -NULL '\N'",
        "-COPYSEPARATOR ';' -ENCLOSURE '~' -NULL 0",
        "-COPYSEPARATOR '||' -ENCLOSURE '' -NULL null",
    ];
    for (round, setting) in settings.iter().cycle().take(10).enumerate() {
        let (table, column) = (format!("t{round}{}", text(2)), format!("c{}", text(2)));
        let rows: Vec<_> = (0..300).map(|n| json!([n, (n % 9 != 8).then(|| text(0))])).collect();
        p.write(
            "in.jsonl",
            lines(rows.len(), |n| format!("{{\"a\": {n}, {}: {}}}", json!(column), rows[n][1])),
        );
        p.write("table", format!("{table}."));
        p.sh(&format!("t=$(cat table); mongopipe load in.jsonl -TO {} \"--table=${{t%.}}\" -CREATE -QUOTEALL -BUFFER 100 {setting}", url())).ok();
        let name: String =
            table
                .chars()
                .map(|letter| {
                    if letter.is_ascii() {
                        format!("\\{:04X}", letter as u32)
                    } else {
                        letter.into()
                    }
                })
                .collect();
        assert_eq!(
            sql(&format!("SELECT * FROM (SELECT * FROM U&\"{name}\") AS q(a, b) ORDER BY 1")),
            json!(rows),
            "{setting}"
        );
        let names = sql(&format!(
            "SELECT t.name, c.name FROM sys.columns c JOIN sys.tables t ON c.table_id = t.id WHERE t.name LIKE 't{round}%' AND c.number = 1 AND NOT t.system"
        ));
        assert_eq!(names, json!([[table, column]]));
        p.sh(&format!("t=$(cat table); mongopipe load in.jsonl -TO {} \"--table=${{t%.}}\" -TRUNCATE -QUOTEALL {setting}", url())).ok();
    }
}

#[test]
fn columns_match_by_name_or_by_map() {
    let (p, _turn) = (place(), turn());
    sql(
        "CREATE TABLE people (id INT, zip VARCHAR(8), customer_city TEXT, more JSON, state TEXT DEFAULT 'new', span INTERVAL SECOND)",
    );
    p.write("in.csv", "ID,zip,Customer.City,state\n1,1.50,Bonn,\n2,00731,,old\n");
    load(&p, "in.csv -TABLE people").ok();
    p.insert("c", [doc! { "_id": 3, "more": { "a": 1 }, "items": [{ "sku": "x" }], "took": "90" }]);
    load(&p, "-C c -TABLE people").fails(4, "the field _id has no column");
    load(&p, "-C c -TABLE people -MAP id=_id,span=took").fails(4, "-FORMATOK");
    load(&p, "-C c -TABLE people -MAP idd=_id").fails(2, "the nearest is id");
    load(&p, "-C c -TABLE people -MAP id=_id,zip=items.0.sku,more=more,span=took -FORMATOK span -LOG log").ok();
    load(&p, "-C c -TABLE people -FIELDS -_id,more").ok();
    assert_eq!(
        sql("SELECT id, zip, customer_city, more, state, span IS NULL FROM people ORDER BY id"),
        json!([
            [null, null, null, r#"{"a":1}"#, "new", true],
            [1, "1.50", "Bonn", null, "new", true],
            [2, "00731", null, null, "old", true],
            [3, "x", null, r#"{"a":1}"#, "new", false]
        ])
    );
    assert!(p.read("log").contains("COMMIT;\n-- ok") && !p.read("log").contains("\"x\""));
    load(&p, "in.csv -TABLE people -TRUNCATE -MAP id=ID,zip=Zip").fails(4, "no record has Zip");
    sql("CREATE TABLE zoned (n INT, t TIMESTAMP, d DATE)");
    p.write("z.csv", "n,t,d\n007,2020-01-02 03:04:05.123456,2020-02-03\n");
    load(&p, "z.csv -TABLE zoned -TIMEZONE Europe/Berlin").ok();
    assert_eq!(
        sql("SELECT * FROM zoned"),
        json!([[7, "2020-01-02 02:04:05.123456", "2020-02-03"]])
    );
    load(&p, "-C c -TABLE nope").fails(2, "-CREATE");
    p.run(&format!("load -C c -TABLE people -TO {}", url().replace("secret", "Zebra")))
        .exits(3)
        .hides("Zebra");
    p.run("load -C c -TABLE people -TO monetdb://me:Ze/bra@127.0.0.1/db").exits(2).hides("bra");
}

#[test]
fn nothing_is_rounded() {
    let (p, _turn) = (place(), turn());
    sql(
        "CREATE TABLE narrow (k INT NOT NULL PRIMARY KEY, i TINYINT, m DECIMAL(5,2), d DOUBLE, r REAL, t TIMESTAMP(0), dt DATE, s VARCHAR(3))",
    );
    let bad = [
        "i: 128",
        "i: 1.5",
        "i: '007'",
        "m: 1.005",
        "m: 1000",
        "d: 9007199254740995",
        "d: NaN",
        "r: 0.123456789",
        "t: ISODate('2024-01-01T00:00:00.5Z')",
        "dt: ISODate('2024-01-01T10:00Z')",
        "s: 'abcd'",
        "s: 'a\\u0000'",
    ];
    let good = "{k: -1, i: 127.0, m: '-0.5', d: NumberDecimal('0.1'), r: 0.1, t: '2024-01-01T01:00+01:00', dt: ISODate('2024-01-01'), s: 'ééé'}";
    p.write(
        "in.jsonl",
        lines(bad.len(), |n| format!("{{k: {n}, {}}}", bad[n]))
            + &format!("{{i: 1}}\n{{oops\n{good}\n{{k: -1}}\n{{k: -2}}"),
    );
    load(&p, "in.jsonl -TABLE narrow").fails(4, "in.jsonl: line 1: 128 does not fit the column i");
    load(&p, "in.jsonl -TABLE narrow -REJECTS r").exits(6).counts(&[
        ("read", 17),
        ("loaded", 2),
        ("rejected", 15),
    ]);
    let rejects = json_lines(&p.read("r"));
    assert!(
        rejects.len() == 15
            && rejects[14]["line"] == 16
            && rejects[14]["reason"].as_str().unwrap().contains("PRIMARY KEY")
    );
    assert_eq!(
        sql("SELECT * FROM narrow WHERE k = -1 AND r = CAST(0.1 AS REAL)")[0]
            .as_array()
            .unwrap()
            .iter()
            .filter(|value| !value.is_f64())
            .collect::<Vec<_>>(),
        [
            &json!(-1),
            &json!(127),
            &json!("-0.50"),
            &json!("2024-01-01 00:00:00"),
            &json!("2024-01-01"),
            &json!("ééé")
        ]
    );
}

#[test]
fn a_failure_or_a_kill_leaves_the_old_rows() {
    let (p, _turn) = (place(), turn());
    sql("CREATE TABLE kept (n INT PRIMARY KEY)");
    sql("INSERT INTO kept VALUES (-1)");
    let rows = lines(5000, |n| format!("{{n: {n}}}"));
    for (last, code) in [("{n: 'x'}", 4), ("{n: 7}", 5)] {
        p.write("in.jsonl", format!("{rows}{last}"));
        load(&p, "in.jsonl -TABLE kept -TRUNCATE -BUFFER 1000")
            .fails(code, "line 5001")
            .says("as it was");
    }
    p.write("empty.jsonl", "");
    load(&p, "empty.jsonl -TABLE kept -TRUNCATE").fails(4, "-ALLOWEMPTY");
    p.write("log", "");
    let mut running =
        p.start(&format!("load -TO {} -TABLE kept -TRUNCATE -BUFFER 1000 -LOG log", url()));
    running.feed(&rows);
    eventually("rows are copied", || p.read("log").contains("COPY 1000 RECORDS"));
    running.signal("KILL");
    assert_eq!(sql("SELECT * FROM kept"), json!([[-1]]));
    load(&p, "in.jsonl -TABLE kept -TRUNCATE -BUFFER 1000 -REJECTS r").exits(6).counts(&[
        ("read", 5001),
        ("loaded", 5000),
        ("rejected", 1),
    ]);
    assert_eq!(sql("SELECT COUNT(*), MIN(n), SUM(n) FROM kept"), json!([[5000, 0, 12_497_500]]));
    load(&p, "empty.jsonl -TABLE kept -TRUNCATE -ALLOWEMPTY").ok();
    assert_eq!(sql("SELECT * FROM kept"), json!([]));
}

#[test]
fn a_script_or_a_dry_run_changes_nothing() {
    let (p, _turn) = (place(), turn());
    p.write("in.csv", "n,s\n1,é\n");
    let copy = r#"COPY 1 RECORDS INTO "scripted" ("n", "s") FROM STDIN ("n", "s") USING DELIMITERS E'|', E'\n', E'"' NULL AS E'NULL';"#;
    load(&p, "in.csv -TABLE scripted -CREATE -DRYRUN").prints(&format!(
        "START TRANSACTION;\nCREATE TABLE \"scripted\" (\"n\" INT, \"s\" CLOB);\n{copy}\nCOMMIT;"
    ));
    p.run("load in.csv -TABLE scripted -CREATE -SCRIPT s.sql").ok();
    assert_eq!(columns("scripted"), json!([]));
    sql(&p.read("s.sql"));
    assert_eq!(sql("SELECT * FROM scripted"), json!([[1, "é"]]));
    p.run("load in.csv -TABLE scripted -SCRIPT s.sql -SCRIPTENCODING latin1").ok();
    assert!(std::fs::read(p.path("s.sql")).unwrap().contains(&0xE9));
    p.run("load in.csv -TABLE scripted -SCRIPT s.sql -SCRIPTENCODING koi8-r").fails(4, "lacks");
}

#[test]
fn a_mistaken_map_is_an_error_and_a_placeholder_is_null() {
    let (p, _turn) = (place(), turn());
    sql("CREATE TABLE spans (n INT, wait INTERVAL SECOND, note CLOB)");
    p.write("in.csv", "n,wait,note\n1,NULL,NULL\n2,5,x\n");
    load(&p, "in.csv -TABLE spans -MAP n,note=nte").fails(4, "no record has nte");
    assert_eq!(sql("SELECT COUNT(*) FROM spans"), json!([[0]]));
    load(&p, "in.csv -TABLE spans -FORMATOK wait").ok();
    assert_eq!(
        sql("SELECT wait IS NULL, note FROM spans ORDER BY n"),
        json!([[true, "NULL"], [false, "x"]])
    );
}
