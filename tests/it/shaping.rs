//! The stages, in every verb that has them.

use serde_json::json;

use crate::support::monetdb::{sql, turn, url};
use crate::support::*;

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
    let omit = "--omit Internal,to.pin --strict";
    p.run(&format!("import -C c a.csv {omit}")).ok().says("no=int, to.city=string\n");
    p.run(&format!("{INGEST} -C i {omit}")).ok();
    p.write("in/b.json", "{no: 2, Internal: 1}");
    p.write("config.json", "{hasHeader: true, omit: ['Internal']}");
    p.run(&format!("{INGEST} -C i -CONFIG config.json")).ok();
    let kept = doc! { "no": 1, "to": { "city": "Bonn" } };
    assert_eq!(
        (p.bodies("c"), p.bodies_by("i", "no")),
        (vec![kept.clone()], vec![kept, doc! { "no": 2 }])
    );
    p.run(&format!("load -TO {} -TABLE shaped -CREATE a.csv {omit}", url())).ok();
    p.run(&format!("load -TO {} -TABLE shaped -C c --omit _id", url())).ok();
    assert_eq!(sql("SELECT * FROM shaped"), json!([[1, "Bonn"], [1, "Bonn"]]));

    p.run("import -C d a.csv --omit Internal,to.pn").fails(2, "the nearest is to.pin");
    p.write("in/c.csv", table);
    p.run(&format!("{INGEST} -C d --omit Internal,to.pn")).fails(6, "no column to.pn");
    assert_eq!(p.count("d"), 0);
}

#[test]
fn a_partners_file_is_shaped_in_every_verb() {
    let (p, _turn) = (place(), turn());
    let table = "Cust No.,Internal,\"Sum, net\",to.city\n7,x,2.5,Bonn\n";
    p.write("drop/partner.csv", table);
    p.write("in/partner.csv", table);
    let flags = r#"--rename 'Cust No.=no' --rename '"Sum, net"=sum' --rename to.city=city \
        --omit Internal --set partner=acme --set rank:int=3 --source-field file"#;
    p.run(&format!("import -C c drop/partner.csv {flags}")).ok();
    p.run(&format!("{INGEST} -C i {flags}")).ok();
    let shaped = doc! { "no": 7, "sum": 2.5, "city": "Bonn", "partner": "acme", "rank": 3, "file": "partner.csv" };
    assert_eq!((p.bodies("c"), p.bodies("i")), (vec![shaped.clone()], vec![shaped]));
    p.run(&format!("load -TO {} -TABLE partner -CREATE drop/partner.csv {flags}", url())).ok();
    p.run(&format!("load -TO {} -TABLE partner drop/partner.csv {flags}", url())).ok();
    let row = json!([7, 2.5, "Bonn", "acme", 3, "partner.csv"]);
    assert_eq!(sql("SELECT * FROM partner"), json!([row, row]));

    p.write("in/b.json", "{a: 1}");
    p.write("config.json", "{hasHeader: true, rename: ['a=b'], set: 'c=d', sourceField: 'from'}");
    p.run(&format!("{INGEST} -C j -CONFIG config.json")).ok();
    assert_eq!(p.bodies("j"), [doc! { "b": 1, "c": "d", "from": "b.json" }]);
}

#[test]
fn a_renamed_column_takes_the_type_of_its_new_field() {
    let p = place();
    p.insert("c", [doc! { "zip": "00731", "Code": 1 }]);
    p.write("a.csv", "Code\n10115\n");
    p.run("import -C c a.csv --rename Code=zip").ok();
    assert_eq!(p.count("c"), 2);
    assert!(p.bodies("c").contains(&doc! { "zip": "10115" }));
}

#[test]
fn each_table_must_have_the_path_and_no_field_is_overwritten() {
    let p = place();
    p.write("a.csv", "no,name\n1,x\n");
    p.write("b.csv", "No,name\n2,y\n");
    p.run("import -C c a.csv b.csv --rename no=id")
        .fails(2, "b.csv: there is no column no to rename");
    assert_eq!(p.count("c"), 0);
    p.run("import -C c a.csv --rename no=name").fails(6, "field of that name already");
    p.run("import -C c a.csv --source-field name").fails(6, "has a field name already");
    p.run("import -C c a.csv --set partner=").fails(2, "shell variable");
    assert_eq!(p.count("c"), 0);
}

#[test]
fn an_export_is_shaped_whatever_picks_its_fields() {
    let p = place();
    p.insert(
        "c",
        [
            doc! { "_id": 1, "pm2.5": 9, "items": [{ "sku": "a", "n": 1 }, { "sku": "b", "n": 2 }] },
            doc! { "_id": 2, "items": [] },
        ],
    );
    let export = |flags: &str| p.run(&format!("export -C c {flags}"));
    export("-FORMAT csv --unwind items --rename items.sku=sku")
        .prints("_id,pm2.5,items.n,sku\n1,9,1,a\n1,9,2,b\n2,,,");
    for fields in ["_id,items.sku", "no,items.sku"] {
        export(&format!("-FORMAT csv -FIELDS {fields} --unwind items --rename _id=no --set by=me"))
            .prints("no,items.sku,by\n1,a,me\n1,b,me\n2,,me");
    }
    export("-FIELDS pm2.5,items.n -LIM 1")
        .prints(r#"{"_id":1,"pm2.5":9,"items":[{"n":1},{"n":2}]}"#);
    export("--fields=-pm2.5,-items -LIM 1 --source-field from")
        .prints(&format!(r#"{{"_id":1,"from":"{}.c"}}"#, p.database));
}

#[test]
fn edits_apply_in_their_order_whether_or_not_they_share_a_walk() {
    let p = place();
    p.insert("c", [doc! { "_id": 1, "a": { "x": 1, "y": 2 }, "b": [{ "x": 3 }], "c": 4, "c2.5": 5, "d2.5": 6 }]);
    p.run("export -C c --mask a.x=redact --mask d2=null --omit c,c2,a.y --rename b.x=b.y --rename a.x=a.y")
        .prints(r#"{"_id":1,"a":{"y":"***"},"b":[{"y":3}],"c2.5":5,"d2.5":null}"#);
    p.run("export -C c --mask a.x=redact --mask d2=null --omit c,c2 --rename b.x=b.y")
        .prints(r#"{"_id":1,"a":{"x":"***","y":2},"b":[{"y":3}],"c2.5":5,"d2.5":null}"#);
}

#[test]
fn listed_columns_lose_no_value_to_a_stage() {
    let p = place();
    p.insert(
        "c",
        [doc! { "_id": 1, "u": { "e": "a", "f": 2 }, "l": [{ "e": "a" }, { "e": "b" }] }],
    );
    let export = |flags: &str| p.run(&format!("export -C c -FORMAT tsv {flags}"));
    export("--rename u.e=x -FIELDS _id,u").prints("_id\tu\tx\n1\t{\"f\":2}\ta");
    for stage in ["--rename l.e=l.f", "--omit l.0", "--unwind l"] {
        export(&format!("{stage} -FIELDS l.1.e")).fails(2, "cannot pick l.1.e");
    }
}
