//! The stages, in every verb that has them.

use serde_json::json;

use crate::support::monetdb::{sql, turn, url};
use crate::support::*;

const INGEST: &str = "ingest -INPUTDIRECTORY in -OUTPUTDIRECTORY out -SETTLETIME 0 -ONCE";

#[test]
fn omit_leaves_fields_out_of_an_export() {
    let p = place();
    p.insert(
        "c",
        (0..9000).map(|n| doc! { "_id": n, "pin": 1, "to": [{ "pin": 2, "city": "Bonn" }] }),
    );
    let export =
        |flags: &str| p.run(&format!("export -C c --omit pin --omit _id,to.pin {flags}")).ok();
    let expected = lines(9000, |_| r#"{"to":[{"city":"Bonn"}]}"#.into());
    assert!(export("").stdout == expected);
    export("-OUT o -CHECKPOINT k -THREADS 3");
    assert!(p.read("o") == expected);
    export("-FORMAT csv -LIM 1").prints("to\n\"[{\"\"city\"\":\"\"Bonn\"\"}]\"");
    p.run("export -C c --omit PIN -LIM 1 -QUIET").ok().says("no record has PIN");
}

#[test]
fn omit_leaves_columns_out_of_what_is_read() {
    let (p, _turn) = (place(), turn());
    // The column that is left out would be refused for its doubtful dates.
    let table = "no,Internal,to.city,to.pin\n1,03/04/2024,Bonn,7\n";
    p.write("a.csv", table);
    p.write("in/a.csv", table);
    let omit = "--omit Internal,to.pin";
    p.run(&format!("import -C c a.csv {omit}")).ok().says("no=int, to.city=string\n");
    p.run(&format!("{INGEST} -C i {omit}")).ok();
    p.write("in/b.json", "{no: 2, Internal: 1}");
    p.write("config.json", "{hasHeader: true, omit: ['Internal']}");
    p.run(&format!("{INGEST} -C i -CONFIG config.json")).ok();
    let kept = doc! { "no": 1, "to": { "city": "Bonn" } };
    assert_eq!((p.bodies("c"), p.bodies("i")), (vec![kept.clone()], vec![kept, doc! { "no": 2 }]));
    p.run(&format!("load -TO {} -TABLE shaped -CREATE a.csv {omit}", url())).ok();
    p.run(&format!("load -TO {} -TABLE shaped -C c --omit _id", url())).ok();
    assert_eq!(sql("SELECT * FROM shaped"), json!([[1, "Bonn"], [1, "Bonn"]]));

    p.run("import -C d a.csv --omit Internal,to.pn").fails(2, "the nearest is to.pin");
    p.write("in/c.csv", table);
    p.run(&format!("{INGEST} -C d --omit Internal,to.pn")).fails(6, "no column to.pn");
    assert_eq!(p.count("d"), 0);
}
