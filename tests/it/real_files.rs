//! Ordinary files load. A column that cannot be typed for certain stays text, with a warning.

use serde_json::json;

use crate::support::monetdb::{sql, turn, url};
use crate::support::*;

fn import(p: &Place, file: &str, content: impl AsRef<[u8]>, flags: &str) -> Ran {
    p.command(doc! { "drop": "c" });
    p.write(file, content);
    p.run(&format!("import -C c {file} {flags}"))
}

fn day(text: &str) -> Bson {
    date(&format!("{text}T00:00:00Z"))
}

fn column(p: &Place, name: &str) -> Bson {
    p.stored("c").iter().map(|document| document.get(name).cloned().unwrap_or(Bson::Null)).collect()
}

/// The first flags that a message advises.
fn advice(ran: &Ran) -> String {
    let start = ran.stderr.find("-COLUMNTYPES").unwrap_or_else(|| panic!("{ran}"));
    let advice = &ran.stderr[start..];
    let ends = [" types it", " reads them", " or -COLUMNTYPES", " (as in"];
    advice[..ends.iter().filter_map(|end| advice.find(end)).min().unwrap()].to_owned()
}

#[test]
fn a_doubtful_column_stays_text_and_its_advice_types_it() {
    use bson::bson;
    let p = place();
    for (cells, named, typed) in [
        (&["12", "20a", "14"][..], "20a", bson!([12, 14])),
        (&["3/27/18", "4/28/18"], "3/27/18", bson!([day("2018-03-27"), day("2018-04-28")])),
        (
            &["01/02/2024", "03/04/2024"],
            "01/02/2024",
            bson!([day("2024-02-01"), day("2024-04-03")]),
        ),
        (&["27-Mar-18 9:30 PM"], "27-Mar-18 9:30 PM", bson!([date("2018-03-27T21:30:00Z")])),
        (
            &["01/02/2024", "tbd", "03/04/2024"],
            "tbd",
            bson!([day("2024-02-01"), day("2024-04-03")]),
        ),
        (&["25/12/2024", "12/25/2024"], "12/25/2024", bson!([day("2024-12-25")])),
        (&["101,102", "7"], "101,102", bson!([101_102, 7])),
        (&["6,718", "776"], "6,718", bson!([6718, 776])),
        (&["1,2", "7"], "1,2", bson!([1.2, 7.0])),
        (&["1.1", "1.9", "1.10"], "1.10", bson!([1.1, 1.9, 1.1])),
        (
            &["4111111111111111", "4.11193E+15"],
            "4.11193E+15",
            bson!([4111111111111111.0, 4.11193e15]),
        ),
    ] {
        for name in ["v", "it's \"a\", b=c (U.S."] {
            let rows = lines(cells.len(), |n| format!("k,\"{}\"", cells[n]));
            let text = format!("k,\"{}\"\n{rows}", name.replace('"', "\"\""));
            let ran = import(&p, "t.csv", &text, "-QUIET").ok();
            let ran = ran
                .says(&format!("the column {name} stays text"))
                .says(&format!("{named:?} on line"));
            assert_eq!(column(&p, name), cells.iter().collect());
            // The advice must work on the collection that the first try has left, too.
            p.run(&format!("import -C c t.csv {}", advice(&ran)));
            p.delete(
                "c",
                doc! { "$expr": { "$eq": [{ "$type": { "$getField": name } }, "string"] } },
            );
            assert_eq!(column(&p, name), typed, "{ran}");
            import(&p, "t.csv", &text, "--strict").fails(4, named).says("Nothing was written");
        }
    }
}

#[test]
fn what_is_certain_is_typed_with_no_warning() {
    use bson::bson;
    let p = place();
    for (text, typed) in [
        ("v;n\n02.03.2018;1\n01.03.2018;2\n", bson!([day("2018-03-02"), day("2018-03-01")])),
        ("v\n\"1,234,567\"\n7\n", bson!([1_234_567, 7])),
        ("v\n\"1,234.50\"\n", bson!([1234.5])),
        ("v\n5\n5.00\n19.90\n7.5\n", bson!([5.0, 5.0, 19.9, 7.5])),
        ("v\n\"-0,25\"\n\"1,5\"\n", bson!([-0.25, 1.5])),
        ("v\n\"10,20,300\"\n", bson!(["10,20,300"])),
        ("v\n12\n12a\n14b\n", bson!(["12", "12a", "14b"])),
    ] {
        import(&p, "t.csv", text, "--strict").ok();
        assert_eq!(column(&p, "v"), typed);
    }
    import(&p, "t.csv", "v\n2.5\n#DIV/0!\n#N/A\n#WERT!\n", "--strict")
        .ok()
        .says("in 3 cells, a spreadsheet's error");
    assert_eq!(column(&p, "v"), bson!([2.5, null, null, null]));
}

#[test]
fn a_doubt_is_refused_where_another_type_is_stored() {
    let p = place();
    import(&p, "t.csv", "n,d\n1,2024-01-31\n", "").ok();
    for (text, cause) in [("n\n12\n20a\n14\n", "20a"), ("d\n01/02/2024\n", "'d=date(mdy)'")] {
        p.write("u.csv", text);
        p.run("import -C c u.csv").fails(4, "in the collection").says(cause);
    }
    assert_eq!(p.count("c"), 1);
}

#[test]
fn the_century_of_a_short_year_is_stated_and_can_be_moved() {
    let p = place();
    for flags in ["-DATEFORMAT MM/dd/yy", "-COLUMNTYPES 'd=date(MM/dd/yy)'", "-DATEFORMAT mdy"] {
        import(&p, "t.csv", "d\n6/17/47\n", flags).ok().says("from 1969 to 2068. -CENTURY");
        assert_eq!(p.bodies("c"), [doc! { "d": day("2047-06-17") }]);
        import(&p, "t.csv", "d\n6/17/47\n", &format!("{flags} -CENTURY 1930 --strict")).ok();
        assert_eq!(p.bodies("c"), [doc! { "d": day("1947-06-17") }]);
    }
    import(&p, "t.csv", "d\n6/17/47\n", "-COLUMNTYPES 'd=date(MM/dd/yyyy)'").fails(6, "is no date");
}

#[test]
fn amounts_lose_their_one_unit_only_when_asked() {
    let p = place();
    let text = "a,b,c\n$1234.50,12%,5 kg\n-$5,7.5%,6 kg\n";
    let ran = import(&p, "t.csv", text, "--strict").ok().says("amounts with a unit");
    assert_eq!(p.bodies("c")[0], doc! { "a": "$1234.50", "b": "12%", "c": "5 kg" });
    import(&p, "t.csv", text, &format!("{} -COLUMNTYPES b=decimal,c=int", advice(&ran)))
        .ok()
        .says("without their %");
    assert_eq!(
        p.bodies("c"),
        [
            doc! { "a": 1234.5, "b": decimal("12"), "c": 5 },
            doc! { "a": -5.0, "b": decimal("7.5"), "c": 6 }
        ]
    );
    for (text, rejected) in [("a\n$5\n€6\n7\n", 2), ("a\n12%\n0.5\n", 1), ("a\n20a\n", 1)] {
        import(&p, "t.csv", text, "-COLUMNTYPES a=double")
            .exits(6)
            .counts(&[("rejected", rejected)]);
    }
}

#[test]
fn units_totals_and_footnotes_are_rejected_by_name() {
    let p = place();
    let records =
        [doc! { "item": "x", "mass": 5, "n": 1 }, doc! { "item": "y", "mass": 6, "n": 2 }];
    for (above, below, reason, flags) in [
        (",kg,\n", "", "units", "--skip-after-header 1"),
        ("What is it?,How heavy?,How many?\nq1,q2,q3\n", "", "units", "--skip-after-header 2"),
        ("", "Total,11,3\n", "\"Total\" row", "--skip-footer 1"),
        ("", "Summe:,11,\n\nProvisional,,\n", "\"Total\" row", "--skip-footer 2"),
        ("", "Source: the office of weights\n", "footnote", "--skip-footer 1"),
        ("", ",,\nAll figures are rounded,,\n", "footnote", "--skip-footer 1"),
    ] {
        let text = format!("item,mass,n\n{above}x,5,1\ny,6,2\n{below}");
        let rows: Vec<_> = text.lines().map(|line| line.replace(',', "|")).collect();
        let book = workbook::of(&[("s", &rows.iter().map(String::as_str).collect::<Vec<_>>())]);
        for (file, bytes) in [("t.csv", text.as_bytes()), ("t.xlsx", &book)] {
            import(&p, file, bytes, "").fails(6, reason);
            assert_eq!(p.bodies("c"), records, "{text}");
            import(&p, file, bytes, flags).ok().says("skipped");
            assert_eq!(p.bodies("c"), records, "{text}");
        }
    }
    for (text, flags, count) in [
        ("a,n\nx,5\nTotal,5\n", "--skip-footer 0", 2),
        ("a,n\nx,5\nTotal,5\ny,6\nTotal,6\n", "", 4),
        ("a,n\nx,5\nTotal Energies,5\n", "", 2),
        ("a,n\nx,5\nAda Lovelace,\n", "", 2),
        ("a,n\nx,unknown\ny,5\nz,6\n", "", 3),
        ("n\n20a\n12\n14\n", "", 3),
    ] {
        import(&p, "t.csv", text, flags).ok().counts(&[("inserted", count)]);
    }
    let long = format!("n,v\n{}Total,1\n", lines(5000, |n| format!("{n},1")));
    import(&p, "t.csv", &long, "").fails(6, "line 5002").says("n=int");
    import(&p, "t.csv", &long, "--skip-footer 3").ok().counts(&[("inserted", 4998)]);
}

#[test]
fn the_first_row_is_the_header_unless_it_is_a_title_or_data() {
    let p = place();
    for (text, first) in [
        ("area,2022\nA,1.5\nB,2.5\n", doc! { "area": "A", "2022": 1.5 }),
        ("area,2020-01-01\nA,1\nB,2\n", doc! { "area": "A", "2020-01-01": 1 }),
        ("item,1,2,3\nA,4,6,8\n", doc! { "item": "A", "1": 4, "2": 6, "3": 8 }),
        (
            "Latitude:\t45\n\nSlope: 30\nAzimuth: 0\ntime,G,T\n1,2,3\n4,5,6\n",
            doc! { "time": 1, "G": 2, "T": 3 },
        ),
        (
            "Latitude:\t45\n\nSlope: 30\nAzimuth: 0\ntime,G,T\n1,2,3\n",
            doc! { "time": 1, "G": 2, "T": 3 },
        ),
        ("a\t1\nb\t2\nc\t3\nd\t4\ne\t5\nt,G,T\n1,2,3\n4,5,6\n", doc! { "t": 1, "G": 2, "T": 3 }),
        (
            "Account,123\nBalance,5.00\n\nDate,Sum\n2024-01-31,5\n",
            doc! { "Date": day("2024-01-31"), "Sum": 5 },
        ),
        ("TOA5,site,CR1000,7,os,program\nat,n,v\n1,2,3\n4,5,6\n", doc! { "at": 1, "n": 2, "v": 3 }),
    ] {
        import(&p, "t.csv", text, "").ok();
        assert_eq!(p.bodies("c")[0], first, "{text}");
    }
    import(&p, "t.csv", "area,2022\nA,1.5\n", "-QUIET").ok().says("taken for the header");
}

#[test]
fn every_column_gets_a_name_of_its_own() {
    let p = place();
    import(&p, "t.csv", "name,x,name,name_2\na,b,c,d\n", "").ok().says("so it is name_3");
    assert_eq!(p.bodies("c"), [doc! { "name": "a", "x": "b", "name_3": "c", "name_2": "d" }]);
    import(&p, "t.csv", "name,x,name\na,b,c\n", "").ok();
    assert_eq!(p.bodies("c"), [doc! { "name": "a", "x": "b", "name_2": "c" }]);
    let book = workbook::of(&[("s", &["id|a", "1|y", "2|n|note"])]);
    for (file, bytes) in [("t.csv", &b"id,a,\n1,y,\n2,n,note\n"[..]), ("t.xlsx", &book)] {
        import(&p, file, bytes, "").ok().says("field2");
        assert_eq!(
            p.bodies("c"),
            [doc! { "id": 1, "a": "y" }, doc! { "id": 2, "a": "n", "field2": "note" }]
        );
    }
    let late = format!("id,a,\n{}2,n,note\n3,a,b,\n", lines(1000, |_| "1,y,".into()));
    import(&p, "t.csv", late, "").fails(6, "line 1003: cell 3").counts(&[("inserted", 1001)]);
}

#[test]
fn a_name_with_dots_is_literal_unless_it_is_a_path() {
    let p = place();
    let text = "Cust No.,Amt (U.S.),pm2.5,or,or.lower,to.city\n7,1,2,3,4,Bonn\n8,1,2,3,5,Kiel\n";
    import(&p, "t.csv", text, "-KEY 'Cust No.'").ok();
    let first = doc! { "Cust No.": 7, "Amt (U.S.)": 1, "pm2.5": 2, "or": 3, "or.lower": 4, "to": { "city": "Bonn" } };
    assert_eq!(p.bodies("c")[0], first);
    p.run("import -C c t.csv -KEY or.lower").ok().counts(&[("matched", 2), ("upserted", 0)]);
    p.write("u.csv", "Cust No.,pm2.5,to.zip\n7,9,1\n9,1,1\n9,2,2\n");
    let by_key = |flags: &str| p.run(&format!("import -C c u.csv -KEY 'Cust No.' {flags}"));
    by_key("").fails(2, "Amt (U.S.)");
    by_key("-MODE update").ok().counts(&[("modified", 1), ("skipped", 2)]);
    by_key("-MODE merge").ok().counts(&[("matched", 2), ("upserted", 1)]);
    let mut merged = first;
    merged.extend(doc! { "pm2.5": 9, "to": { "city": "Bonn", "zip": 1 } });
    assert_eq!(p.bodies_by("c", "Cust No.")[0], merged);
    assert_eq!(
        p.bodies_by("c", "Cust No.")[2],
        doc! { "Cust No.": 9, "pm2.5": 2, "to": { "zip": 2 } }
    );
    by_key("-MODE delete").ok().counts(&[("deleted", 2)]);

    p.write("v.csv", "_id,pm2.5,to.zip\n1,1,1\n1,2,\n");
    p.run("import -C v v.csv -MODE merge").ok();
    assert_eq!(p.stored("v"), [doc! { "_id": 1, "pm2.5": 2, "to": { "zip": 1 } }]);
    // An export has such columns where a field is a subdocument in only some documents.
    import(&p, "t.csv", "a,a.b\n1,\n,2\n", "").ok();
    assert_eq!(p.bodies("c"), [doc! { "a": 1 }, doc! { "a": { "b": 2 } }]);
}

#[test]
fn a_quote_does_not_swallow_rows() {
    let p = place();
    let tsv = "no\ttitle\tyear\n1\t\"Open\t1990\n2\tPlain\t1991\n3\tDisc 12\"\t1992\n";
    let titles = bson::bson!(["\"Open", "Plain", "Disc 12\""]);
    for (file, text, flags) in [
        ("t.tsv", tsv, ""),
        ("t.txt", tsv, "--type tsv --headerline"),
        ("t.csv", &tsv.replace('\t', ","), ""),
    ] {
        import(&p, file, text, flags).ok();
        assert_eq!(column(&p, "title"), titles);
    }
    import(&p, "t.tsv", tsv, "-QUOTES always").ok().counts(&[("inserted", 1)]);
    import(&p, "t.tsv", "a\tb\n\"x\"\t\"y\nz\"\n", "--strict").ok();
    assert_eq!(p.bodies("c"), [doc! { "a": "x", "b": "y\nz" }]);
    import(&p, "t.csv", "a,b,c\n1,\"Main St 1, Apt 2\nBonn, DE\",7\n", "--strict")
        .ok()
        .counts(&[("inserted", 1)]);
}

#[test]
fn a_mongoimport_line_loads_what_mongoimport_loads() {
    let p = place();
    for (text, flags) in [
        ("a,b,c\nx,y,z\nshort\nTotal,y,5\n", "--type csv --headerline"),
        ("x,y,z\np,q,r\n", "--type csv --fields a,b"),
        ("a\tb\n\"x\"\t\"y\nz\"\t\"\"\n", "--type tsv --headerline"),
    ] {
        p.write("t", text);
        let line =
            |program: &str, to: &str| format!("{program} $MONGOPIPE_URI -c {to} --drop {flags} t");
        p.sh(&format!("{} && {}", line("mongoimport", "theirs"), line("mongopipe import", "ours")))
            .ok();
        let sorted = |collection| {
            let bodies = p.bodies(collection).into_iter();
            std::collections::BTreeSet::from_iter(
                bodies.map(|it| it.to_string().replace("\"5\"", "5")),
            )
        };
        assert_eq!(sorted("ours"), sorted("theirs"));
        p.command(doc! { "dropDatabase": 1 });
    }
    import(&p, "t", "a,b\nx,y\nx", "--type csv --headerline").fails(6, "cut off");
}

#[test]
fn what_holds_no_record_is_reported() {
    let p = place();
    import(&p, "t.csv", "a,b\n1,2\n,\n,\n", "").ok().says("2 rows of only separators");
    for (file, text) in [
        ("t.csv", ""),
        ("t.csv", "a,b\n"),
        ("t.json", " \n"),
        ("t.json", "[]"),
        ("t.bson", ""),
        ("t.xml", ""),
    ] {
        import(&p, file, text, "-QUIET").ok().says(&format!("{file} has no records"));
    }
    p.sh(": | mongopipe import -C c -QUIET").ok().says("has no records");
}

#[test]
fn workbooks_give_what_they_show() {
    let p = place();
    let data: &[&str] = &[
        "zip|ssn|a|b|e",
        "731@zip|1234567@ssn|2.5|2.5|#DIV/0!",
        "10115@zip|123456789@ssn|'1234.50|'1.234,5|1",
    ];
    let notes: &[&str] = &["Name|Meaning", "zip|Postal code"];
    let book =
        workbook::of(&[("Cover", &["Report"]), ("Data", data), ("Notes", notes), ("Empty", &[])]);
    import(&p, "t.xlsx", &book, "-QUIET").ok().says(r#""Data" is read, and not "Cover", "Notes";"#);
    assert_eq!(
        p.bodies("c"),
        [
            doc! { "zip": "00731", "ssn": "001-23-4567", "a": 2.5, "b": 2.5 },
            doc! { "zip": "10115", "ssn": "123-45-6789", "a": 1234.5, "b": 1234.5, "e": 1 }
        ]
    );
    p.write("in/t.xlsx", &book);
    p.run(&format!("{INGEST} -C i")).fails(6, "-SHEET");
    p.write("in/t.xlsx", &book);
    p.run(&format!("{INGEST} -C i -SHEET data")).ok();
    assert_eq!(p.bodies("i"), p.bodies("c"));
    import(&p, "t.xlsx", workbook::of(&[("s", &["n", "1234567890123456789"])]), "").ok();
    assert_eq!(p.bodies("c"), [doc! { "n": 1_234_567_890_123_456_789i64 }]);
}

#[test]
fn xml_is_read_as_it_declares_itself() {
    let p = place();
    let text = "<?xml version='1.0' encoding='ISO-8859-1'?>\n\
        <all xmlns:i='http://www.w3.org/2001/XMLSchema-instance'><made>today</made>\
        <o><n>Zoë</n><v i:nil='true'/></o><o><n>Bo</n><v>1</v></o><count>2</count></all>";
    let latin: Vec<_> = text.chars().map(|letter| letter as u8).collect();
    import(&p, "t.xml", latin, "").ok().says("the records are the <o> elements");
    assert_eq!(p.bodies("c"), [doc! { "n": "Zoë", "v": null }, doc! { "n": "Bo", "v": 1 }]);
    for text in [
        "<t><a/><a/><b/><b/></t>",
        "<t><link/><link/><entry><a/><b/><c/><d/></entry></t>",
        "<t><link/><link/><list><o>1</o><o>2</o><o>3</o></list></t>",
    ] {
        import(&p, "t.xml", text, "").fails(4, "-RECORDS");
    }
}

#[test]
fn a_shortened_number_replaces_no_exact_one() {
    let p = place();
    let book = workbook::of(&[("s", &["_id|card", "1|4.11193E+15", "2|4111111111111112"])]);
    p.write("t.xlsx", book);
    p.write("t.csv", "_id,card\n1,4.11193E+15\n2,4111111111111112\n");
    for card in [Bson::from("4111930000000017"), Bson::from(4_111_930_000_000_017i64)] {
        for file in ["t.csv", "t.xlsx"] {
            p.command(doc! { "drop": "c" });
            p.insert("c", [doc! { "_id": 1, "card": &card }]);
            p.run(&format!("import -C c {file} -MODE merge"))
                .fails(6, "shortened by a spreadsheet");
            let stored = p.stored("c");
            assert_eq!(stored[0].get("card"), Some(&card));
            assert_eq!(stored[1].get("card").unwrap().element_type(), card.element_type());
        }
    }
}

/// One file of each kind, through the other verbs that read files.
#[test]
fn ingest_and_load_read_real_files_too() {
    let (p, _turn) = (place(), turn());
    let table = "Latitude:\t45\n\nno,d,section,v,pm2.5,v,\n,,,kg,ppm,,\n12,3/27/18,1.1,2.5,1,a,\n\
        20a,4/28/18,1.10,#N/A,2,b,note\n14,4/29/18,1.9,1,3,c,\nTotal,,,3.5,6,,\n";
    let xml =
        "<?xml version='1.0' encoding='windows-1252'?><t><h/><o><a>1</a></o><o><a>2</a></o></t>";
    for (file, bytes, flags, rows) in [
        (
            "a.csv",
            table.into(),
            "",
            json!([
                ["12", "3/27/18", "1.1", 2.5, 1, "a", null],
                ["20a", "4/28/18", "1.10", null, 2, "b", "note"],
                ["14", "4/29/18", "1.9", 1.0, 3, "c", null]
            ]),
        ),
        ("b.tsv", "a\tb\n\"x\t1\ny\"\t2\n".into(), "", json!([["\"x", 1], ["y\"", 2]])),
        ("c.xlsx", workbook::of(&[("s", &["zip", "731@zip"])]), "", json!([["00731"]])),
        ("d.xml", xml.into(), "", json!([[1], [2]])),
        ("e.csv", "a\n$5\n\nend\n".into(), "-COLUMNTYPES a=int --skip-footer 1", json!([[5]])),
    ] {
        let (name, code) = (file.replace('.', "_"), if file == "a.csv" { 6 } else { 0 });
        import(&p, file, &bytes, flags).exits(code);
        p.write(&format!("in/{file}"), &bytes);
        p.run(&format!("{INGEST} -C {name} {flags}")).exits(code);
        assert_eq!(p.bodies(&name), p.bodies("c"), "{file}");
        p.run(&format!("load -TO {} -TABLE real_{name} -CREATE -REJECTS r {file} {flags}", url()))
            .exits(code);
        assert_eq!(sql(&format!("SELECT * FROM real_{name}")), rows);
    }
    p.write("f.csv", "zip\n4.11193E+15\n");
    p.run(&format!("load -TO {} -TABLE real_c_xlsx f.csv", url())).fails(4, "shortened");
    p.write("in/empty.csv", "");
    p.run(&format!("{INGEST} -C e -QUIET")).ok().says("empty.csv has no records");
}

#[test]
fn no_record_is_taken_for_a_header_or_a_title() {
    let p = place();
    for (text, cause) in [
        ("name\nDoe, John\nRoe, Jane\n", "line 1 or line 2"),
        ("id,,\na1,Bob,Berlin\na2,Eve,Paris\n", "line 1 or line 2"),
        ("Name,Qty\na,1\nb,2\n\nName,Qty,Price\nc,3,1.5\nd,4,2.5\ne,4,2.5\n", "line 1 or line 5"),
        ("Name,Team,,\nAnn,Red,vip,call back\nBob,Blue,,\n", "line 1 or line 2"),
        ("a@x.org,Alice\nb@x.org,Bob\n", "looks like data"),
        ("Al,123-45-6789\nBo,234-56-7890\n", "looks like data"),
        ("name,email\na,x\nemail,name\ny,b\n", "line 3 is another header"),
    ] {
        import(&p, "t.csv", text, "").fails(4, cause);
    }
    import(&p, "t.csv", "a,n\n\nx,1\n\ny,n/a\n\nz,2\n", "").ok().counts(&[("inserted", 3)]);
    import(&p, "t.csv", "Staff of the zoo\nname,job\nAda,vet\n", "").ok();
    assert_eq!(p.bodies("c"), [doc! { "name": "Ada", "job": "vet" }]);
    import(&p, "t.csv", "id,e\n1,a\n2,b,x\n", "").fails(6, "line 3").counts(&[("inserted", 1)]);
    import(&p, "t.csv", "area,2022\na,5\nb,\n", "-HEADERLINE --strict").ok();
    assert_eq!(p.bodies("c")[1], doc! { "area": "b" });
}

#[test]
fn statements_logs_and_statistics_load() {
    let p = place();
    let statement = "Konto:;DE02 1203\nVon:;01.01.2024\n\nBuchungstag;Text;Betrag\n\
        02.01.2024;Miete;-1.200,00\n03.01.2024;Lohn;2.500,10\n";
    for last in [
        "Kontostand;31.01.2024;2.180,00",
        ";Closing balance;2.180,00",
        "Stand;;2.180,00",
        ";;2.180,00",
    ] {
        import(&p, "t.csv", format!("{statement}{last}\n"), "")
            .fails(6, "line 7")
            .counts(&[("inserted", 2)]);
        assert_eq!(
            p.bodies("c")[0],
            doc! { "Buchungstag": day("2024-01-02"), "Text": "Miete", "Betrag": -1200.0 }
        );
    }
    import(&p, "t.csv", "at,v\n-,-\n2024-01-01 23:00:00,:\n2024-01-01 24:00:00,2.5\n", "")
        .fails(6, "units");
    assert_eq!(
        p.bodies("c"),
        [doc! { "at": date("2024-01-01T23:00:00Z") }, doc! { "at": day("2024-01-02"), "v": 2.5 }]
    );
}

#[test]
fn a_later_file_keeps_the_names_that_are_stored() {
    let p = place();
    import(&p, "t.csv", "no,or,or.lower\n1,1.5,1.1\n", "").ok();
    p.write("u.csv", "no,or,or.lower\n1,x,1.2\n2,,1.3\n");
    p.run("import -C c u.csv -KEY no -MODE merge --omit or").ok();
    p.write("u.csv", "no,or.lower\n1,1.2\n2,1.3\n");
    p.run("import -C c u.csv -KEY no -MODE merge").ok();
    assert_eq!(
        p.bodies_by("c", "no"),
        [doc! { "no": 1, "or": 1.5, "or.lower": 1.2 }, doc! { "no": 2, "or.lower": 1.3 }]
    );
}

#[test]
fn a_workbook_hides_nothing_that_is_not_read() {
    let p = place();
    let book = workbook::of(&[("s", &["n", "1"]), ("Hidden", &["n", "2"])]);
    import(&p, "t.xlsx", book, "-QUIET").ok().says("and not \"Hidden\"");
    let book = workbook::of(&[("s", &["a|sum", "1|=A2", "''=1|0"])]);
    import(&p, "t.xlsx", book, "").fails(6, "line 2: a formula has no saved value");
    assert_eq!(p.bodies("c"), [doc! { "a": "'=1", "sum": 0 }]);
}

#[test]
fn a_record_that_is_a_little_like_a_margin_loads() {
    let p = place();
    for rows in [
        ["Country|GDP|n", "France|3|1", "Spain|2|1", "United Kingdom||"],
        ["Name|Age|Score", "Ann|unknown|absent", "Bob|40|3", "Cy|50|4"],
        ["Company|Country|Revenue", "Shell|UK|380", "BP|UK|240", "Total|France|200"],
    ] {
        let text = rows.join("\n").replace('|', ",");
        for (file, bytes) in
            [("t.csv", text.into_bytes()), ("t.xlsx", workbook::of(&[("s", &rows)]))]
        {
            import(&p, file, bytes, "").ok().counts(&[("inserted", 3)]);
        }
    }
}

#[test]
fn xml_text_is_the_same_with_or_without_attributes() {
    let p = place();
    import(&p, "t.xml", "<r><i><a> x </a><b k='1'> x </b><c xsi:nil='true'>5</c></i></r>", "").ok();
    assert_eq!(p.bodies("c"), [doc! { "a": " x ", "b": { "k": 1, "#text": " x " }, "c": 5 }]);
}
