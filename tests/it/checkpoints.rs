//! What a checkpoint is bound to, and collections that are replaced under a run.

use crate::support::*;

/// Leaves the checkpoint `k` of an import that has stored a part of `in.json`.
fn interrupt_import(p: &Place, flags: &str) -> String {
    p.write("in.json", lines(12_000, |n| format!("{{n: {n}}}")) + "{oops\n{n: -1}\n");
    let import = format!("import -C c in.json -CHECKPOINT k {flags}");
    p.run(&format!("{import} -REJECTS /dev/full")).fails(1, "rejects");
    import
}

#[test]
fn an_import_resumes_only_into_the_same_collection_with_the_same_options() {
    let p = place();
    let import = interrupt_import(&p, "");
    p.run(&format!("{import} --useArrayIndexFields")).fails(2, "--useArrayIndexFields");
    p.run(&format!("{import} --omit n")).fails(2, "other settings");
    let other = format!("-H 127.0.0.1:{} -DB $DB", standalone().port);
    p.run(&format!("{import} {other}")).fails(2, "the deployment");
    p.rename("c", "aside");
    p.run(&import).fails(2, "is gone");
    p.fill(1);
    p.run(&import).fails(2, "the collection");
    p.rename("aside", "c");
    p.run(&format!("{import} -H localhost:$PORT -DB $DB")).exits(6).counts(&[("inserted", 12_001)]);
    assert_eq!(p.count("c"), 12_001);
    p.command(doc! { "drop": "c" });
    p.run(&import).fails(2, "is gone");
}

fn staging(p: &Place) -> Option<String> {
    let names = block_on(p.server.client.database(&p.database).list_collection_names()).unwrap();
    names.into_iter().find(|name| name.contains("staging"))
}

#[test]
fn a_collection_that_is_dropped_under_an_import_fails_it() {
    for (flags, is_staged) in [("-DROP", true), ("", false)] {
        let p = place();
        is_staged.then(|| p.fill(3));
        let written = || if is_staged { staging(&p) } else { Some("c".into()) };
        let mut running = p.start(&format!("import -C c -THREADS 1 {flags}"));
        running.feed(&lines(13_000, |n| format!("{{n: {n}}}")));
        eventually("two batches are stored", || {
            written().is_some_and(|name| p.count(&name) >= 10_000)
        });
        p.command(doc! { "drop": written().unwrap() });
        running.feed("{n: -1}\n");
        running.wait().fails(5, "was dropped or replaced");
        assert!(staging(&p).is_none() && (!is_staged || p.count("c") == 3));
    }
}

#[test]
fn a_staged_import_does_not_resume_into_a_new_staging_collection() {
    let p = place();
    p.fill(3);
    let import = interrupt_import(&p, "-DROP");
    let name = staging(&p).unwrap();
    p.command(doc! { "drop": &name });
    p.run(&import).fails(2, "is gone");
    p.insert(&name, [doc! {}]);
    p.run(&import).fails(2, "the collection");
    assert_eq!(p.count("c"), 3);
}

#[test]
fn streams_resume_only_on_their_own_deployment() {
    let [twin]: [Mongod; 1] = Mongod::replica_set(&[]);
    let p = place();
    p.fill(2);
    let there = format!("127.0.0.1:{}", twin.port);
    p.run(&format!("put -H {there} -DB $DB -C c '{{}}'")).ok();
    p.run("watch -CHECKPOINT k -LSN 0").ok();
    p.run(&format!("watch -H {there} -DB $DB -CHECKPOINT k -LSN 0")).fails(2, "the deployment");
    let sync = |from: &str, to: &str| {
        p.run(&format!(
            "sync -ONCE -CREATE -FROM {from} -H {to} -COLLECTIONS $DB.c,$DB.d -CHECKPOINT s"
        ))
    };
    let here = "127.0.0.1:$PORT";
    sync(here, here).ok();
    sync(&there, here).fails(2, "the source");
    sync(here, &there).fails(2, "the target");
    p.command(doc! { "drop": "d" });
    p.insert("d", [doc! { "_id": 7 }]);
    sync(here, here).fails(2, "-RELOAD");
    sync(here, &format!("{here} -RELOAD")).ok();
    assert_eq!(p.stored("d"), p.stored("c"));
}

#[test]
fn an_edited_handler_does_not_skip_the_waiting_events() {
    let p = place();
    p.run("watch -C c -EXEC 'cat >> f' -LSN 0").ok();
    p.fill(2);
    let refusal = p.run("watch -C c -EXEC 'cat >>f' -LSN 0").fails(2, "-START now");
    let path = refusal.stderr.split_whitespace().find(|word| word.ends_with(".json")).unwrap();
    p.run("watch -C c -EXEC 'cat >> f' -PIPELINE '[{$match: {}}]' -LSN 0").fails(2, path);
    p.run("watch -C other -EXEC true -LSN 0").ok();
    p.run(&format!("watch -C c -EXEC 'cat >>f' -LSN 0 -CHECKPOINT {path}")).ok();
    assert_eq!(p.read("f").lines().count(), 2);
    p.run("watch -C c -EXEC true -LSN 0 -START now").ok();
    p.run("watch -C c -EXEC true -LSN 0").ok();
}

#[test]
fn a_collection_that_is_dropped_under_it_fails_ingest_and_is_loaded_again_by_sync() {
    let [server]: [Mongod; 1] = Mongod::replica_set(&["--setParameter=enableTestCommands=1"]);
    let p = Place::on(&server);
    p.fill(60_000);
    p.write("in/a.jsonl", lines(60_000, |n| format!("{{n: {n}}}")));
    let ingest = "ingest -C d -INPUTDIRECTORY in -OUTPUTDIRECTORY out -SETTLETIME 0 -ONCE";
    for line in ["sync -ONCE -CREATE -FROM $MONGOPIPE_URI -COLLECTIONS $DB.c,$DB.d", ingest] {
        let slow = doc! { "failCommands": ["insert"], "appName": "mongopipe", "blockConnection": true, "blockTimeMS": 1000 };
        server
            .admin(
                doc! { "configureFailPoint": "failCommand", "mode": { "skip": 6 }, "data": slow },
            )
            .unwrap();
        let running = p.start(line);
        eventually("a part is stored", || p.count("d") > 22_000);
        p.command(doc! { "drop": "d" });
        server.admin(doc! { "configureFailPoint": "failCommand", "mode": "off" }).unwrap();
        if line == ingest {
            running.wait().fails(5, "was dropped or replaced");
        } else if server.major_version() < 6 {
            // There, the next insert makes a collection that cannot be told from someone else's.
            running.wait().fails(2, "-RELOAD");
        } else {
            running.wait().ok().says("was dropped");
            assert_eq!(p.count("d"), 60_000);
        }
        p.command(doc! { "drop": "d" });
    }
    p.run(&ingest.replace("-C d", "-C e")).ok().says("into another collection");
    p.run(ingest).ok();
    assert_eq!(p.count("d"), 60_000);
}

#[test]
fn a_staged_import_loses_no_index_that_was_made_meanwhile() {
    let p = place();
    p.fill(3);
    let index = |name: &str| {
        p.command(doc! { "createIndexes": "c", "indexes": [{ "key": { name: 1 }, "name": name }] })
    };
    let mut running = p.start("import -C c -DROP");
    running.feed("{n: 1}\n");
    eventually("it has begun", || staging(&p).is_some());
    index("a");
    running.wait().fails(2, "options or indexes");
    let import = interrupt_import(&p, "-DROP");
    index("b");
    p.run(&import).fails(2, "options and indexes");
    assert_eq!((p.count("c"), p.index_names("c").len()), (3, 3));
}
