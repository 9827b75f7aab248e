//! Tables as people save them: each gives the clean file's documents, or a message that names the cause.

use crate::support::*;

const CLEAN: &str = "name,zip,qty,price,paid,day\nAda,00731,1,1234.5,true,2024-12-25\nZoë,10115,2500,-0.25,false,2024-01-02\n";

fn clean() -> [Document; 2] {
    [
        doc! { "name": "Ada", "zip": "00731", "qty": 1, "price": 1234.5, "paid": true, "day": date("2024-12-25T00:00:00Z") },
        doc! { "name": "Zoë", "zip": "10115", "qty": 2500, "price": -0.25, "paid": false, "day": date("2024-01-02T00:00:00Z") },
    ]
}

fn import(p: &Place, file: &str, content: impl AsRef<[u8]>, flags: &str) -> Ran {
    p.command(doc! { "delete": "c", "deletes": [{ "q": {}, "limit": 0 }] });
    p.write(file, content);
    p.run(&format!("import -C c {file} {flags}"))
}

#[test]
fn the_same_table_saved_in_many_ways() {
    let p = place();
    let semicolons = CLEAN.replace(',', ";");
    let german = semicolons
        .replace("1234.5", "1.234,50")
        .replace("0.25", "0,25")
        .replace("2024-12-25", "25.12.2024")
        .replace("2024-01-02", "02.01.2024");
    let quoted: String =
        CLEAN.lines().map(|line| format!("\"{}\"\r\n", line.replace(',', "\",\""))).collect();
    let dates = |first, second| CLEAN.replace("2024-12-25", first).replace("2024-01-02", second);
    let texts = [
        CLEAN.into(),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().replace('\n', "\r\n"),
        format!("\u{FEFF}sep=;\n{semicolons}"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " | "),
        CLEAN.replace('\n', ",\n\n , ,,\n"),
        format!("Sales, 2024\nSaved:,2024-03-01\n\n{CLEAN}"),
        format!("Sales;;;;;\n{semicolons}"),
        CLEAN.replace("Zoë", "name,zip,qty,price,paid,day\nZoë"),
        CLEAN.replace("true", "TRUE").replace("1234.5", "\"1,234.50\"").replace("-0.25", "(0.25)"),
        CLEAN
            .replace("1234.5", "1.2345E+03")
            .replace("-0.25", "−0.25")
            .replace("2500", "2\u{A0}500"),
        dates("25/12/2024", "2/1/2024"),
        dates("12/25/2024 12:00 AM", "1/2/2024 00:00:00"),
        dates("\"Dec 25, 2024\"", "2-Jan-2024"),
        dates("2024-12-25 01:00:00+01", "2024/01/02"),
        german.clone(),
        format!("Account:\t1\n\nSlope: 30\n{CLEAN}"),
        format!("# {CLEAN}"),
        german.replace("25.12.2024", "25.12.2024 00:00").replace("Zoë", ";;;;;\nZoë"),
        quoted,
    ];
    for text in texts {
        import(&p, "t.CSV", &text, "").ok();
        assert_eq!(p.bodies("c"), clean(), "{text}");
    }
    let body = CLEAN.split_once('\n').unwrap().1;
    let xml = "<?xml version=\"1.0\"?>\n<t xmlns=\"urn:t\">\n<r name=\"Ada\"><zip>00731</zip><qty>1</qty><price>1234.5</price><paid>true</paid><day>2024-12-25</day></r>\n<!-- c -->\n\
        <r>\n <name>Zo&#235;</name>\n <zip><![CDATA[10115]]></zip><qty> 2500 </qty><price>-0.25</price><paid>False</paid><day>2024-01-02</day></r></t>";
    for (file, bytes, flags) in [
        ("t.csv", utf16(CLEAN), ""),
        ("t.csv", CLEAN.chars().map(|letter| letter as u8).collect(), "-ENCODING windows-1252"),
        ("t.tsv", CLEAN.replace(',', "\t").into(), ""),
        ("t.txt", body.into(), "-FORMAT csv -FIELDS name,zip,qty,price,paid,day"),
        ("t.csv", format!("a,b,c,d,e,f\n{CLEAN}").into(), "-SKIPROWS 1"),
        (
            "t.csv",
            german.replace("2500", "2.500").replace("25.12.2024", "25. Dezember 2024").into(),
            "-CULTURE de-DE",
        ),
        (
            "t.csv",
            dates("251224", "020124").into(),
            "-DATEFORMAT ddMMyy -COLUMNTYPES day=date,qty=int",
        ),
        ("t.csv", dates("2024-12-25 01:00", "2024-01-02T00:00Z").into(), "-TIMEZONE Europe/Berlin"),
        ("t.xml", xml.into(), ""),
        (
            "t.xml",
            format!("<all><head>x</head>{}</all>", xml.split_once('\n').unwrap().1).into(),
            "-RECORDS //r",
        ),
        ("t.xlsx", workbook(), ""),
        ("t.xlsx", workbook(), "-CULTURE de-DE -SHEET DATA"),
    ] {
        import(&p, file, &bytes, flags).ok();
        assert_eq!(p.bodies("c"), clean(), "{file} {flags}");
    }
}

/// The clean table below a title, from column B on, with its dates as styled serial numbers.
fn workbook() -> Vec<u8> {
    workbook::of(&[(
        "Data",
        &[
            "",
            "|Sales",
            "|name|zip|qty|price|paid|day",
            "|Ada|'00731|1|1234.5|TRUE|45651@date",
            "|Zoë|10115|2500|-0.25|FALSE|45293@date",
        ],
    )])
}

#[test]
fn a_table_with_no_sure_header_is_refused_before_any_write() {
    let p = place();
    for (text, cause) in [
        ("x,5\ny,6\n", "-FIELDS"),
        ("Account,Checking\nCurrency,EUR\n\nDate,Amount\n2024-01-01,5\n", "line 1 or line 4"),
        ("a,b\nx,y,z\np,q,r\n", "-SKIPROWS"),
        ("id,n\n1,5\n2,6\n\na,b,c,d\n1,2,3,4\n5,6,7,8\n", "line 1 or line 5"),
    ] {
        import(&p, "t.csv", text, "").fails(4, cause);
        assert_eq!(p.count("c"), 0);
    }
    import(&p, "t.csv", b"a,b\nx,y\nx,\xE9\n", "").fails(4, "line 3").says("-ENCODING");
    import(&p, "t.xml", b"<t>\n<r>\xE9</r></t>", "").fails(4, "line 2").says("-ENCODING");
    import(&p, "t.csv", "a,d\nx,25.01.24\n", "-DATEFORMAT dd/MM/yy -STRICT")
        .fails(4, "not written as");
    import(&p, "t.csv", "a,n\nx,1.5\n", "-CULTURE de-DE -STRICT").fails(4, "not written as");
    import(&p, "t.csv", "a,b\n1,2\n", "-COLUMNTYPES bb=int").fails(2, "nearest is b");
    import(&p, "t.csv", "a,".repeat(20_000), "").fails(4, "16384 columns");
}

#[test]
fn a_type_belongs_to_the_column() {
    let p = place();
    let id = bson::oid::ObjectId::from_bytes([1; 12]);
    for (cells, expected) in [
        (&["00731", "12E3", "nan"][..], bson::bson!(["00731", "12E3", "nan"])),
        (&["12E3", "nan"], bson::bson!(["12E3", "nan"])),
        (&["+4930123", "5"], bson::bson!(["+4930123", "5"])),
        (&["1", "n/a", "NULL", "-", "2"], bson::bson!([1, null, null, null, 2])),
        (&["1", "NA", "NA"], bson::bson!([1, null, null])),
        (&["192.168.100.200", "10.0.0.1"], bson::bson!(["192.168.100.200", "10.0.0.1"])),
        (&["(1)", "(2)"], bson::bson!(["(1)", "(2)"])),
        (&["x", "n/a"], bson::bson!(["x", "n/a"])),
        (&["1", "9007199254740995"], bson::bson!([1i64, 9_007_199_254_740_995i64])),
        (&["1", "2.5", "12E3"], bson::bson!([1.0, 2.5, 12000.0])),
        (&["0.1", "0.30000000000000004"], bson::bson!([0.1, 0.300_000_000_000_000_04])),
        (
            &["0.5", "0.12345678901234567890"],
            bson::bson!([decimal("0.5"), decimal("0.12345678901234567890")]),
        ),
        (&["0.5", "9007199254740995"], bson::bson!([decimal("0.5"), decimal("9007199254740995")])),
        (&["12", "12a", "14b"], bson::bson!(["12", "12a", "14b"])),
        (&["1.2.3", "10.0.1"], bson::bson!(["1.2.3", "10.0.1"])),
        (&["2024-01-01T00:00:00.123456Z"], bson::bson!(["2024-01-01T00:00:00.123456Z"])),
        (&["ObjectId(010101010101010101010101)"], bson::bson!([id])),
        (&["\"[1,\"\"a\"\"]\"", "[]"], bson::bson!([[1, "a"], []])),
        (&["\"\"", "\" a \"", ""], bson::bson!(["", " a ", null])),
    ] {
        import(
            &p,
            "t.csv",
            format!("k,v\n{}", lines(cells.len(), |n| format!("k,{}", cells[n]))),
            "",
        )
        .ok();
        let found: Vec<_> = p
            .stored("c")
            .iter()
            .map(|document| document.get("v").cloned().unwrap_or(Bson::Null))
            .collect();
        assert_eq!(Bson::from(found), expected);
    }
    import(
        &p,
        "t.csv",
        "v\n".to_owned()
            + &lines(30_000, |n| if n == 29_999 { "007".into() } else { n.to_string() }),
        "",
    )
    .ok()
    .says("v=string");
}

#[test]
fn the_stored_type_wins() {
    let p = place();
    import(&p, "monday.csv", "zip,price,n\n00731,1.5,1\n", "").ok();
    p.write("tuesday.csv", "ZIP,price,n\n10115,2,2.5\n");
    p.run("import -C c tuesday.csv")
        .ok()
        .says("zip=string, price=double, n=double")
        .says("into the field zip");
    p.write("wednesday.csv", "zip,price\n1,free\n");
    p.run("import -C c wednesday.csv").fails(4, "double in the collection");
    p.run("import -C c wednesday.csv -DROP").ok();
}

#[test]
fn names_nest_and_blanks_are_left_out() {
    let p = place();
    let text = ",a.x,a.y,No.,b\n0,1,,n,\n1,,,,t\n";
    import(&p, "t.csv", text, "").ok().says("field0");
    assert_eq!(
        p.bodies("c"),
        [doc! { "field0": 0, "a": { "x": 1 }, "No.": "n" }, doc! { "field0": 1, "b": "t" }]
    );
    for (text, flags) in [
        (",city\nTotal,Paris\n", ""),
        ("# made, today\n,city\nTotal,Paris\n", ""),
        (",city\nTotal,Paris\n", "--headerline"),
    ] {
        import(&p, "t.csv", text, flags).ok();
        assert_eq!(p.bodies("c"), [doc! { "field0": "Total", "city": "Paris" }]);
    }
    import(&p, "t.csv", "a,b\n1,\n", "-BLANKS null").ok();
    assert_eq!(p.bodies("c"), [doc! { "a": 1, "b": null }]);
    import(&p, "t.csv", "a.0,a.1,a.2\n,5,\n", "--headerline --ignoreBlanks --useArrayIndexFields")
        .ok();
    assert_eq!(p.bodies("c"), [doc! { "a": [null, 5] }]);
}

#[test]
fn a_broken_row_costs_only_itself() {
    let p = place();
    let text = "a,b\n1,x\n2,\"open\n3,x\n4,x,extra\n5\n6,\"two\nlines\"\n7,x\n8,x\n9,x\nten,x\n";
    import(&p, "t.csv", text, "-COLUMNTYPES a=int")
        .fails(6, "line 3: a quoted cell")
        .says("line 5: cell 3")
        .says("line 6: the row has 1 cell")
        .says("line 12: \"ten\"")
        .counts(&[("inserted", 6), ("rejected", 4)]);
    assert!(p.read("mongopipe-rejects.jsonl").contains(r#""text":"4,x,extra""#));
    import(&p, "t.csv", "a,b\n1,2\n3\n", "-RAGGED").ok();
    import(&p, "t.tsv", "a\tb\n\"5 in\t\"x\" y\n", "").ok();
    assert_eq!(p.bodies("c"), [doc! { "a": "\"5 in", "b": "\"x\" y" }]);
}

#[test]
fn xml_keeps_its_structure() {
    let p = place();
    import(&p, "t.xml", r#"<t><o no="1"><i>5</i><w unit="kg">2.5</w><z xsi:nil="true"/></o><o no="2"><i>6</i><i>7</i><n>a &amp; b</n></o></t>"#, "").ok();
    assert_eq!(
        p.bodies("c"),
        [
            doc! { "no": 1, "i": [5], "w": { "unit": "kg", "#text": 2.5 }, "z": null },
            doc! { "no": 2, "i": [6, 7], "n": "a & b" }
        ]
    );
    p.write("private", "s3cret");
    import(&p, "t.xml", r#"<!DOCTYPE t [<!ENTITY e SYSTEM "private">]><t><o>&e;</o></t>"#, "")
        .fails(4, "entity")
        .hides("s3cret");
    import(&p, "t.xml", "<t><o><a>1</a></o><o>", "").fails(4, "cut off");
    import(&p, "t.xml", "<t><title>x</title><o><a>1</a></o></t>", "").fails(4, "-RECORDS //");
    import(&p, "t.xml", "<a>".repeat(500), "").fails(4, "deeper");
}
