//! Command lines of mongoexport and mongoimport with only the name changed, and each other's files.

use crate::export::every_type;
use crate::support::*;

const AT: &str = "--host 127.0.0.1 --port $PORT -d $DB --quiet";

#[test]
fn export_lines_print_the_same() {
    let p = place();
    p.insert("c", (0..5).map(|n| doc! { "_id": n, "name": format!("a, {n}"), "in": { "n": n }, "when": date("2024-01-31T09:30:00.125Z") }));
    p.write("q.json", r#"{"_id": {"$gt": 2}}"#);
    p.write("fields", "name\nin.n\n");
    for flags in [
        r#"-q '{"_id": {"$lt": 4}}' --sort '{"_id": -1}' --skip 1 --limit 2"#,
        "--queryFile q.json --jsonArray --jsonFormat=canonical",
        "-f name --readPreference=secondaryPreferred",
        "--type=csv --fields _id,name,in.n,when",
        r#"--type csv --fieldFile fields --noHeaderLine --readPreference '{"mode": "nearest", "tagSets": [{}]}'"#,
    ] {
        let theirs = p.sh(&format!("mongoexport {AT} -c c {flags}")).ok().stdout;
        p.run(&format!("export {AT} -c c {flags}")).prints(theirs.trim_end());
    }
}

#[test]
fn import_lines_store_the_same() {
    let p = place();
    p.write("t.csv", "_id,name,a.b\n1,x,\n2,\"y, z\",5\n");
    p.write("t.tsv", "1\t007\t2024-01-31\ttrue\n");
    p.write("t.json", r#"[{"_id": 1, "name": "x", "v": 1}, {"_id": 3, "name": "new"}]"#);
    for flags in [
        "--type csv --headerline --file t.csv",
        "--type=csv --headerline --ignoreBlanks --drop -j 2 t.csv",
        "--jsonArray --mode=merge --writeConcern '{w: 1, j: true}' < t.json",
        "--jsonArray --mode upsert --upsertFields name --numInsertionWorkers 1 t.json",
        "--jsonArray --mode delete --stopOnError --maintainInsertionOrder --writeConcern majority t.json",
        "--type tsv --drop --columnsHaveTypes -f '_id.int64(),zip.string(),day.date(2006-01-02),ok.boolean()' t.tsv",
    ] {
        p.sh(&format!("mongoimport $MONGOPIPE_URI -c theirs {flags} && mongopipe import $MONGOPIPE_URI -c ours {flags}")).ok();
        assert_eq!(p.stored("ours"), p.stored("theirs"), "{flags}");
    }
    p.run(&format!("import {AT} --jsonArray t.json")).ok();
    assert_eq!(p.count("t"), 2);
}

#[test]
fn each_reads_the_others_files() {
    let p = place();
    p.insert("c", every_type());
    for (write, read) in [
        ("mongopipe export -c c -o f.json", "mongoimport $MONGOPIPE_URI -c copy --drop f.json"),
        (
            "mongopipe export -c c --jsonArray --pretty -o f.json",
            "mongoimport $MONGOPIPE_URI -c copy --drop --jsonArray f.json",
        ),
        (
            "mongopipe export -c c -o f.bson.gz",
            "mongorestore $MONGOPIPE_URI -c copy --drop --gzip f.bson.gz",
        ),
        (
            "mongoexport $MONGOPIPE_URI -c c --jsonFormat canonical --pretty -o f.json",
            "mongopipe import -c copy --drop f.json",
        ),
        (
            "mongodump $MONGOPIPE_URI -c c --gzip -o dump",
            "mongopipe import -c copy --drop dump/$DB/c.bson.gz",
        ),
    ] {
        p.sh(&format!("{write} && {read}")).ok();
        assert_eq!(p.raw("copy"), p.raw("c"), "{write}");
    }
    p.insert("flat", [doc! { "_id": 1, "s": "a,\"b\"", "in": { "x": 1.5 } }]);
    for (write, read) in [("mongopipe export", "mongoimport"), ("mongoexport", "mongopipe import")]
    {
        p.sh(&format!("{write} {AT} -c flat --type csv -f _id,s,in.x | {read} {AT} -c copy --drop --type csv --headerline")).ok();
        assert_eq!(p.raw("copy"), p.raw("flat"));
    }
}

#[test]
fn logins_and_tls() {
    let p = secured::secured();
    let at = "-h 127.0.0.1:$PORT -c c --ssl --sslCAFile ca.pem";
    p.sh(&format!("echo '{{_id: 1}}' | mongopipe import {at} -d own -u bo -p bo-Zebra")).ok();
    p.run(&format!(
        "export {at} -d own --username ada --password '{}' --authenticationDatabase admin",
        secured::PASSWORD
    ))
    .prints(r#"{"_id":1}"#);
    p.run(&format!(
        "export {at} -d own --sslPEMKeyFile client.pem --authenticationMechanism MONGODB-X509"
    ))
    .prints(r#"{"_id":1}"#);
    p.run(&format!("export {at} -d own -u bo -p Wrong-Zebra")).exits(3).hides("Zebra");
}
