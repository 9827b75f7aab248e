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
