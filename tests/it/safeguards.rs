//! Inputs and settings that could lose or change data in silence.

use crate::support::*;

fn numbers(p: &Place) -> Vec<i32> {
    p.bodies("c").iter().map(|document| document.get_i32("n").unwrap()).collect()
}

#[test]
fn an_archive_is_read_whole_or_refused() {
    let p = place();
    p.write("a.csv", "n\n1\n");
    p.write("b.csv", "n\n2\n");
    p.sh("ln a.csv hard.csv; ln -s a.csv soft.csv; mkfifo pipe.csv; truncate -s 1M holes.csv
          for x in hard soft pipe; do tar -cf $x.tar a.csv $x.csv; done
          tar -S --format=pax -cf pax.tar a.csv holes.csv; tar -S --format=gnu -cf gnu.tar holes.csv
          tar -cf a.tar a.csv; tar -cf b.tar b.csv; head -c 1024 a.tar > cut.tar; gzip -k cut.tar
          cat a.tar b.tar > ab.tar; gzip -c a.tar b.tar > ab.tgz; cat a.tar b.csv > tail.tar")
        .ok();
    let (a, b) = (("a.csv", &b"n\n1\n"[..]), ("b.csv", &b"n\n2\n"[..]));
    let mut twice = zip_of(&[a, b]);
    while let Some(at) = twice.windows(5).position(|name| name == b"b.csv") {
        twice[at] = b'a';
    }
    p.write("twice.zip", twice);
    p.write("joined.zip", [zip_of(&[a]), zip_of(&[b])].concat());
    p.write("prelude.zip", zip_of(&[a, ("prelude.json", b"{n: 2}")]));
    let mut soft = zip::ZipWriter::new(std::fs::File::create(p.path("soft.zip")).unwrap());
    soft.add_symlink("soft.csv", "a.csv", zip::write::SimpleFileOptions::default()).unwrap();
    soft.finish().unwrap();
    for (file, cause) in [
        ("twice.zip", "two members have one name"),
        ("joined.zip", "another zip"),
        ("soft.zip", "is a symbolic link"),
        ("prelude.zip", "there is no dump"),
        ("hard.tar", "is a hard link"),
        ("soft.tar", "is a symbolic link"),
        ("pipe.tar", "not a regular file"),
        ("pax.tar", "sparse file"),
        ("gnu.tar", "holes.csv"),
        ("cut.tar", "cut off"),
        ("cut.tar.gz", "cut off"),
        ("tail.tar", "cannot be read"),
    ] {
        p.run(&format!("import -C c {file}")).fails(4, cause);
        assert_eq!(p.count("c"), 0, "{file}");
    }
    let mut contiguous = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(tar::EntryType::Continuous);
    header.set_size(4);
    contiguous.append_data(&mut header, b.0, b.1).unwrap();
    p.write("contiguous.tar", contiguous.into_inner().unwrap());
    for (input, expected) in [
        ("ab.tar", &[1, 2][..]),
        ("ab.tgz", &[1, 2]),
        ("contiguous.tar", &[2]),
        ("hard.tar -MEMBER 'a.*'", &[1]),
        ("prelude.zip -MEMBER a.csv --member prelude.json", &[1, 2]),
    ] {
        p.run(&format!("import -C c -DROP {input}")).ok();
        assert_eq!(numbers(&p), expected, "{input}");
    }
}

#[test]
fn members_are_picked_from_a_dump() {
    let p = place();
    for (n, name) in [(1, "a"), (2, "b")] {
        p.write(&format!("dump/shop/{name}.bson"), bson::rawdoc! { "n": n }.as_bytes());
        p.write(&format!("dump/shop/{name}.metadata.json"), "{indexes: []}");
    }
    p.write("dump/prelude.json", "{ServerVersion: '8.0.0'}");
    p.sh("tar --sort=name -cf all.tar ./dump; gzip -r dump; tar -cf one.tar --exclude 'b.*' dump")
        .ok();
    for (input, cause) in [
        ("all.tar", "several collections"),
        ("all.tar -MEMBER '*.bson'", "several collections"),
        ("all.tar -MEMBER a.bson -MEMBER c.bson", "no member matches -MEMBER c.bson"),
        ("dump/shop/a.bson.gz -MEMBER a.bson", "this is neither"),
    ] {
        p.run(&format!("import -C c {input}")).fails(4, cause);
        assert_eq!(p.count("c"), 0);
    }
    for (input, expected) in [
        ("one.tar", &[1][..]),
        ("all.tar -MEMBER 'dump/*/b.*'", &[2]),
        ("all.tar -MEMBER a.bson -MEMBER b.bson", &[1, 2]),
    ] {
        p.run(&format!("import -C c -DROP {input}")).ok();
        assert_eq!(numbers(&p), expected, "{input}");
    }
    p.run("load all.tar -MEMBER b.bson -TABLE t -CREATE -SCRIPT t.sql").ok();
    assert!(p.read("t.sql").contains("COPY 1 "));
    p.run("load -C c -MEMBER b.bson -TABLE t -DRYRUN").fails(2, "for an archive");
    for (member, expected) in [("'b.bson'", &[2][..]), ("['a.bson', 'b.bson']", &[1, 2])] {
        p.delete("c", doc! {});
        let folders = "inputDirectory: 'in', outputDirectory: 'out', settleTime: 0";
        p.write("config.json", format!("{{{folders}, member: {member}}}"));
        p.sh("mkdir -p in; cp all.tar in; mongopipe ingest -C c -CONFIG config.json -ONCE").ok();
        assert_eq!(numbers(&p), expected);
    }
}

fn workbook(rows: &str, strings: &str, styles: &str) -> Vec<u8> {
    let relation = |kind: &str, target: &str| {
        let kind =
            format!("http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}");
        format!(
            "<Relationships><Relationship Id='a' Type='{kind}' Target='{target}'/></Relationships>"
        )
    };
    let sheet = format!("<worksheet><sheetData>{rows}</sheetData></worksheet>");
    zip_of(&[
        ("_rels/.rels", relation("officeDocument", "xl/workbook.xml").as_bytes()),
        ("xl/workbook.xml", b"<workbook><sheets><sheet name='s' r:id='a'/></sheets></workbook>"),
        ("xl/_rels/workbook.xml.rels", relation("worksheet", "/xl/worksheets/s.xml").as_bytes()),
        ("xl/worksheets/s.xml", sheet.as_bytes()),
        ("xl/SharedStrings.xml", format!("<sst>{strings}</sst>").as_bytes()),
        ("xl/styles.xml", format!("<styleSheet>{styles}</styleSheet>").as_bytes()),
    ])
}

#[test]
fn a_workbook_cell_is_read_by_its_type_and_style() {
    let p = place();
    let codes = ["[Red]d &quot;of&quot; mmmm;@", "[h]:mm", "0.0E+0 &quot;days&quot;\\h", "General"];
    let formats = lines(4, |n| format!("<numFmt numFmtId='20{n}' formatCode='{}'/>", codes[n]));
    let styles = lines(4, |n| format!("<xf numFmtId='20{n}'/>"));
    let styles = format!("<numFmts>{formats}</numFmts><cellXfs>{styles}</cellXfs>");
    let strings =
        "<si/><si><r><t xml:space='preserve'>a &amp; </t></r><r><t> b_x000D__x005F_x0041_ </t></r>
        <rPh><t>reading</t></rPh></si>";
    for (cell, expected) in [
        ("t='s'><v>1</v>", Bson::from("a & b\r_x0041_")),
        ("t='inlineStr'><v>x</v><is><t>_xD83D__xDE00_&#235;</t></is>", "😀ë".into()),
        ("t='str'><f>A1</f><v>text</v>", "text".into()),
        ("s='0'><v>45651.500001</v>", date("2024-12-25T12:00:00.086Z")),
        ("s='0'><v>59</v>", date("1900-02-28T00:00:00Z")),
        ("s='0'><v>0.75</v>", "18:00:00".into()),
        ("s='1'><v>1.5</v>", "36:00:00".into()),
        ("s='2'><v>1.5</v>", 1.5.into()),
        ("s='3'><v>1E3</v>", 1000.into()),
        ("t='b'><v>1</v>", true.into()),
    ] {
        p.write("t.xlsx", workbook(&format!("<row><c {cell}</c></row>"), strings, &styles));
        p.delete("c", doc! {});
        p.run("import -C c -FIELDS a t.xlsx").ok();
        assert_eq!(p.bodies("c"), [doc! { "a": expected }], "{cell}");
    }
    for (cell, code, cause) in
        [("><f>A1</f>", 6, "no saved value"), ("t='s'><v>2</v>", 4, "does not fit its type")]
    {
        let rows = format!("<row><c><v>1</v></c></row><row><c {cell}</c></row>");
        p.write("t.xlsx", workbook(&rows, strings, ""));
        p.run("import -C d -FIELDS a t.xlsx").fails(code, cause);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn no_workbook_exhausts_memory() {
    let p = place();
    let import = |book: Vec<u8>| {
        p.write("t.xlsx", book);
        p.sh("prlimit --data=150000000 mongopipe import -C c -DROP -FIELDS a t.xlsx")
    };
    let shared = |index| format!("<c t='s'><v>{index}</v></c>");
    let row = |cells: &str| format!("<row>{cells}</row>");
    let (one, long) = (row("<c><v>1</v></c>"), "x".repeat(32_000));
    let string = format!("<si><t>{long}</t></si>");
    import(workbook(&row(&shared(0).repeat(16_000)), &string, "")).fails(4, "row 1 is over");
    let strings = "<si/>".repeat(12_000_000) + &string.repeat(1000) + "<si><t>last</t></si>";
    import(workbook(&row(&shared(12_001_000)), &strings, "")).ok();
    assert_eq!(p.bodies("c"), [doc! { "a": "last" }]);
    let styles = format!("<numFmts><numFmt numFmtId='200' formatCode='{long}'/></numFmts>");
    let cell_styles = "<xf numFmtId='200'/>".repeat(100_000);
    import(workbook(&one, "", &format!("{styles}<cellXfs>{cell_styles}</cellXfs>"))).ok();
    let runs = format!("<r><t>{long}</t></r>").repeat(1100);
    for (rows, cause) in [
        (row(&format!("<c><is>{runs}</is></c>")), "a cell is over"),
        (format!("<!--{}-->", long.repeat(1100)), "a tag or text is over"),
        ("<a>".repeat(1000), "nested too deeply"),
    ] {
        import(workbook(&rows, "", "")).fails(4, cause);
    }
    // The zip's directory says that the styles are one byte long.
    let mut lying = workbook(&one, "", &format!("<a>{long}</a>").repeat(1100));
    let entry = lying.windows(4).rposition(|mark| mark == b"PK\x01\x02").unwrap();
    lying[entry + 24..entry + 28].copy_from_slice(&1u32.to_le_bytes());
    import(lying).fails(4, "the workbook cannot be read");
}

fn create_case_insensitive(p: &Place) {
    p.command(doc! { "create": "c", "collation": { "locale": "en", "strength": 2 } });
}

#[test]
fn a_copied_index_keeps_its_collation() {
    let p = place();
    create_case_insensitive(&p);
    p.command(doc! { "createIndexes": "c", "indexes": [
        { "key": { "a": 1 }, "name": "a", "unique": true, "collation": { "locale": "simple" } },
        { "key": { "b": 1 }, "name": "b" },
        { "key": { "c": "text" }, "name": "c", "collation": { "locale": "simple" } },
    ] });
    let indexes = |name: &str| {
        let reply = p.command(doc! { "listIndexes": name });
        let mut all =
            reply.get_document("cursor").unwrap().get_array("firstBatch").unwrap().clone();
        all.sort_by_key(|index| index.as_document().unwrap().get_str("name").unwrap().to_owned());
        all
    };
    let before = indexes("c");
    p.sh("echo '{a: \"x\"} {a: \"X\"}' | mongopipe import -C c -DROP").ok();
    p.run("sync -FROM $MONGOPIPE_URI -COLLECTIONS $DB.c,$DB.d -CREATE -ONCE -CHECKPOINT k").ok();
    assert_eq!((indexes("c"), indexes("d")), (before.clone(), before));
}

#[test]
fn hidden_options_are_not_taken_for_defaults() {
    let mut p = secured::secured();
    create_case_insensitive(&p);
    p.insert("c", [doc! { "_id": 0, "mail": "Ada@x", "n": 0 }]);
    let actions = ["find", "insert", "update", "listIndexes", "createCollection", "dropCollection"];
    let privileges = ["c", ""].map(|name| {
        doc! { "resource": { "db": &p.database, "collection": name }, "actions": &actions[..] }
    });
    p.command(doc! { "createRole": "narrow", "privileges": &privileges[..], "roles": [] });
    p.command(doc! { "createUser": "narrow", "pwd": "pw", "roles": ["narrow"] });
    p.uri = p.uri.replace("//", "//narrow:pw@");
    p.write("in.json", "{mail: 'ada@x', n: 1} {mail: 'bo@x', n: 2} {mail: 'BO@x', n: 3}");
    p.run("import -C c -MODE upsert -KEY mail in.json").ok();
    assert_eq!(numbers(&p), [1, 3]);
    p.run("import -C c -DROP in.json").fails(5, "the right listCollections");
    let to = Place::on(standalone());
    let mapping = format!("{}.c,{}.c", p.database, to.database);
    to.run(&format!("sync -FROM {} -COLLECTIONS {mapping} -CREATE -ONCE -CHECKPOINT k", p.uri))
        .fails(5, "the right listCollections");
    assert_eq!((numbers(&p), to.count("c")), (vec![1, 3], 0));
}

#[test]
fn a_stream_resumes_after_a_split_event_whose_document_changes() {
    let p = place();
    if p.server.major_version() < 7 {
        return;
    }
    p.command(doc! { "create": "c", "changeStreamPreAndPostImages": { "enabled": true } });
    let watch = |flags: &str| {
        let ran = p.run(&format!("watch -C c -CHECKPOINT k -FULLDOC lookup -BEFORE {flags}")).ok();
        let name = |event: &serde_json::Value| {
            format!("{} {}", event["operationType"].as_str().unwrap(), event["documentKey"]["_id"])
        };
        json_lines(&ran.stdout).iter().map(name).collect::<Vec<_>>()
    };
    let set = |size: usize, fill: &str| doc! { "$set": { "big": fill.repeat(size << 20) } };
    // The sizes in MiB before, at and after the event, and when the first run looks it up.
    for (before, at, looked_up, after) in [(0, 9, 9, 0), (9, 9, 9, 0), (9, 9, 0, 9)] {
        p.delete("c", doc! {});
        p.fill(3);
        p.update("c", doc! { "_id": 1 }, set(before, "a"));
        p.sh("rm -f k").ok();
        watch("-LSN 0");
        // The events of one transaction share their time.
        block_on(async {
            let collection = p.server.client.database(&p.database).collection::<Document>("c");
            let mut session = p.server.client.start_session().await?;
            session.start_transaction().await?;
            for (id, size) in [(0, 0), (1, at), (2, 0)] {
                collection
                    .update_one(doc! { "_id": id }, set(size, "b"))
                    .session(&mut session)
                    .await?;
            }
            session.commit_transaction().await
        })
        .unwrap();
        p.update("c", doc! { "_id": 1 }, set(looked_up, "c"));
        assert_eq!(watch("-QTY 2"), ["update 0", "update 1"]);
        p.update("c", doc! { "_id": 1 }, set(after, "d"));
        assert_eq!(watch("-LSN 0"), ["update 2", "update 1", "update 1"]);
        assert!(watch("-LSN 0").is_empty());
    }
}

#[test]
fn no_listening_stops_once_caught_up() {
    let p = place();
    let ends = |arguments: &str| {
        let mut running = p.start(arguments);
        eventually("it stops", || running.has_ended());
        running.wait().ok().stdout
    };
    let watch = "watch -C c -CHECKPOINT w -LSN 0";
    let sync = "sync -FROM $MONGOPIPE_URI -COLLECTIONS $DB.c,$DB.d -CREATE -CHECKPOINT s -LSN 0";
    p.command(doc! { "create": "c" });
    ends(watch);
    ends(sync);
    p.fill(3);
    ends(sync);
    assert_eq!((ends(watch).lines().count(), p.count("d")), (3, 3));
}

#[test]
fn a_pipeline_cannot_read_the_names_of_the_output() {
    let p = place();
    let watch = |stages: &str| p.run(&format!("watch -C c -LSN 0 -PIPELINE '{stages}'"));
    for (stages, advice) in [
        ("{$match: {collectionName: 1}}", "use ns.coll"),
        ("{$match: {$or: [{a: 1}, {$nor: [{\"namespaceDocument.db\": 1}]}]}}", "use ns"),
        ("{$match: {$expr: {$eq: [\"$$ROOT.databaseName\", 1]}}}", "use ns.db"),
        ("{$project: {resumeToken: 1}}", "use _id"),
        ("{$unset: \"resumeToken\"}", "use _id"),
        ("{$set: {namespace: {$toUpper: \"$namespace\"}}}", "use ns.db and ns.coll"),
        ("{$replaceWith: {_id: \"$resumeToken\"}}", "use _id"),
    ] {
        watch(stages).fails(2, advice);
    }
    for stages in [
        "[{$set: {collectionName: \"$ns.coll\"}}, {$match: {collectionName: \"c\"}}]",
        "[{$project: {namespace: \"$ns\"}}, {$project: {namespace: 1}}]",
        "{$match: {\"fullDocument.namespace\": \"$namespace\", fullDocument: {namespace: 1}}}",
        "{$set: {a: {$literal: \"$namespace\"}, b: {namespace: 1}}}",
        "[{$replaceWith: {$mergeObjects: [\"$fullDocument\", \"$$ROOT\"]}}, {$match: {namespace: 1}}]",
    ] {
        watch(stages).ok();
    }
}

#[test]
fn a_handler_names_its_own_server() {
    let p = place();
    p.write("profiles.toml", format!("[own]\nuri = '{}'\n[bare]\ncollection = 'd'", p.uri));
    // With -PORT, a nested run that is not refused still reaches only this test's server.
    p.write(
        "handler.sh",
        "put() { mongopipe put -DB $DB -C d '{a: 1}' \"$@\" > /dev/null; echo $?; }
         put -PORT $PORT; put -PORT $PORT -PROFILE bare; put -H 127.0.0.1:$PORT; put -PROFILE own",
    );
    p.run("watch -C c -CHECKPOINT k -LSN 0").ok();
    p.fill(3);
    for parent in ["", "-H 127.0.0.1:$PORT -DB $DB", "-PROFILE own"] {
        let unset = if parent.is_empty() { "" } else { "unset MONGOPIPE_URI;" };
        let watch = "mongopipe watch -C c -CHECKPOINT k -QTY 1 -EXEC 'sh handler.sh > codes'";
        p.sh(&format!("{unset} {watch} {parent}")).ok().says("name one with -H or -PROFILE");
        assert_eq!(p.read("codes"), "2\n2\n0\n0\n");
    }
}

#[test]
fn a_selection_may_have_no_data_filter() {
    let p = place();
    let ingest = |filter: &str| {
        p.write("in/a.csv", "when,level\n2024-01-01T00:00:00Z,5\n");
        let item =
            format!("{{valueField: \"level\", indexField: \"when\", dataFilterId: {filter}}}");
        let folders = "-INPUTDIRECTORY in -OUTPUTDIRECTORY out -SETTLETIME 0";
        p.run(&format!("ingest -C c {folders} -ONCE -SELECTION '[{item}]'"))
    };
    ingest("null").ok();
    ingest("\"\"").ok();
    ingest("\"DeadBand\"").fails(2, "dataFilterId \"DeadBand\"");
    assert_eq!(p.count("c"), 2);
}

#[test]
fn workbooks_keep_their_rows_beside_standard_input() {
    let p = place();
    for (name, n) in [("a.xlsx", 2), ("b.xlsx", 3)] {
        let rows = format!(
            r#"<row><c t="inlineStr"><is><t>n</t></is></c></row><row><c><v>{n}</v></c></row>"#
        );
        p.write(name, workbook(&rows, "", ""));
    }
    p.sh("echo '{n: 1}' | mongopipe import -C c - a.xlsx b.xlsx").ok();
    assert_eq!(numbers(&p), [1, 2, 3]);
}
