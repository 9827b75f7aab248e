//! Options, indexes, views and time series, and collections that are dropped, renamed or newly mapped.

use super::{Pair, pair};
use crate::support::*;

fn index(p: &Place, collection: &str, index: Document) {
    p.command(doc! { "createIndexes": collection, "indexes": [index] });
}

#[test]
fn a_longer_ttl_is_copied_and_what_the_shorter_took_comes_back() {
    let s = pair();
    s.from.fill(3);
    index(&s.from, "c", doc! { "key": { "at": 1 }, "name": "at", "expireAfterSeconds": 60 });
    s.once("S.%,T.%", "-CREATE").ok();
    s.from.command(doc! { "collMod": "c", "index": { "name": "at", "expireAfterSeconds": 6000 } });
    let difference =
        format!(r#"{{"collection":"{}.c","index":"at","problem":"different"}}"#, s.to.database);
    assert_eq!(s.once("S.%,T.%", "-VERIFY --max-lag 0").exits(7).stdout.trim(), difference);
    // As the shorter TTL would.
    s.to.delete("c", doc! { "_id": 1 });
    s.once("S.%,T.%", "").ok();
    s.assert_mirrored();
}

#[test]
fn schema_changes_follow() {
    let s = pair();
    if s.from.server.major_version() < 6 {
        return eprintln!("not tested: server 5.0 has no events for schema changes");
    }
    s.from.insert("c", (0..3).map(|n| doc! { "_id": n, "u": n }));
    index(&s.from, "c", doc! { "key": { "u": 1 }, "name": "u", "unique": true });
    s.from.command(doc! { "create": "old", "viewOn": "c", "pipeline": [] });
    let running = s.to.start_until(&s.line("S.%,T.%", "-CREATE"), "following");
    index(&s.to, "c", doc! { "key": { "own": 1 }, "name": "own" });
    s.from.command(doc! { "dropIndexes": "c", "index": "u" });
    s.from.insert("c", [doc! { "_id": 3, "u": 0 }]);
    index(&s.from, "c", doc! { "key": { "u": -1 }, "name": "down" });
    s.from.command(
        doc! { "collMod": "c", "validator": { "u": { "$lt": 9 } }, "validationLevel": "moderate" },
    );
    s.from.command(doc! { "create": "empty", "collation": { "locale": "de" } });
    s.from.command(doc! { "create": "new", "viewOn": "c", "pipeline": [{ "$limit": 1 }] });
    s.from.command(doc! { "drop": "old" });
    eventually("only the target's own index differs", || {
        s.differences().len() == 1 && s.to.index_names("c").contains(&"down".into())
    });
    s.to.command(doc! { "dropIndexes": "c", "index": "own" });
    s.from.command(doc! { "collMod": "c", "validator": {} });
    s.from.command(doc! { "collMod": "new", "viewOn": "empty", "pipeline": [] });
    eventually("all is equal", || s.differences().is_empty());
    running.signal("TERM").ok();
}

#[test]
fn a_collection_is_created_whole() {
    let s = pair();
    if s.from.server.major_version() >= 6 {
        s.from.command(doc! { "create": "c", "clusteredIndex": { "key": { "_id": 1 }, "unique": true, "name": "own" } });
    }
    s.from.fill(20_000);
    index(&s.from, "c", doc! { "key": { "a": 1 }, "name": "a" });
    s.from.command(doc! { "collMod": "c", "validator": { "a": { "$exists": true } } });
    s.once("S.%,T.%", "-CREATE").ok();
    s.assert_mirrored();
}

#[test]
fn a_view_reads_the_targets_of_its_sources() {
    let s = pair();
    s.from.fill(2);
    let joined = doc! { "$lookup": { "from": "c", "pipeline": [], "as": "all" } };
    s.from.command(doc! { "create": "v", "viewOn": "c", "pipeline": [joined] });
    s.once("S.%,T.old_%", "-CREATE").ok();
    assert_eq!(s.to.stored("old_v"), s.from.stored("v"));
    s.once("S.%,T.old_%", "-VERIFY").prints("");
}

#[test]
fn a_time_series_is_copied_only_by_a_run_that_ends() {
    let s = pair();
    s.from.command(doc! { "create": "t", "timeseries": { "timeField": "at", "metaField": "m" } });
    let reading =
        |n: i32| doc! { "_id": n, "at": date("2026-01-01T00:00:00Z"), "m": n % 2, "z": 1, "a": n };
    s.from.insert("t", (0..50).map(reading));
    s.to.run(&s.line("S.%,T.%", "-CREATE -LSN 0")).ok().says(".t is not followed");
    s.once("S.%,T.%", "-CREATE").ok().counts(&[("loaded", 50)]);
    s.once("S.%,T.%", "-CREATE").ok().counts(&[("loaded", 0)]);
    s.from.insert("t", [reading(50)]);
    s.once("S.%,T.%", "-VERIFY --max-lag 0").exits(7);
    s.once("S.%,T.%", "-CREATE --cutover").ok();
    s.assert_equal("t");
}

fn stopped_by(change: impl Fn(&Place)) -> Pair<'static> {
    let s = pair();
    s.from.fill(3);
    s.from.insert("other", [doc! { "_id": 0 }]);
    s.once("S.%,T.%", "-CREATE").ok();
    s.from.delete("c", doc! { "_id": 0 });
    change(&s.from);
    s.from.insert("other", [doc! { "_id": 1 }]);
    s.once("S.%,T.%", "-CREATE").fails(5, "--on-drop follow");
    assert_eq!((s.to.count("c"), s.to.count("other")), (2, 1));
    s
}

#[test]
fn a_stopped_run_goes_on_by_following_or_keeping() {
    let drop_and_return = |p: &Place| {
        p.command(doc! { "drop": "c" });
        p.insert("c", [doc! { "_id": 2, "new": true }]);
    };
    for s in [stopped_by(drop_and_return), stopped_by(|p| p.rename("c", "d"))] {
        s.once("S.%,T.%", "-CREATE --on-drop follow").ok().counts(&[("loaded", 0)]);
        s.assert_mirrored();
    }
    let s = stopped_by(drop_and_return);
    s.once("S.%,T.%", "--on-drop keep").ok().counts(&[("loaded", 0)]).says("is kept");
    assert_eq!(s.to.stored("c"), [doc! { "_id": 1 }, doc! { "_id": 2, "new": true }]);
    s.assert_equal("other");
}

#[test]
fn a_rename_into_the_mapping_loads_that_one_collection() {
    let s = pair();
    s.from.fill(5);
    let out = |limit: i32| {
        s.from.command(doc! { "aggregate": "c", "pipeline": [{ "$limit": limit }, { "$out": "top" }], "cursor": {} })
    };
    s.once("S.%,T.%", "-CREATE").ok();
    out(3);
    s.once("S.%,T.%", "-CREATE").ok().counts(&[("loaded", 3)]);
    out(2);
    s.once("S.%,T.%", "-CREATE").fails(5, "replaced by a rename");
    s.once("S.%,T.%", "-CREATE --on-drop follow").ok().counts(&[("loaded", 2)]);
    s.assert_mirrored();
}

#[test]
fn a_target_that_is_dropped_under_the_run_is_loaded_again() {
    let s = pair();
    s.from.fill(3);
    s.from.insert("quiet", [doc! {}]);
    let running = s.to.start_until(&s.line("S.%,T.%", "-CREATE"), "following");
    s.to.command(doc! { "drop": "quiet" });
    eventually("a target with no changes is back", || s.to.count("quiet") == 1);
    if s.to.server.major_version() >= 6 {
        s.to.command(doc! { "drop": "c" });
    }
    s.from.insert("c", [doc! { "_id": 3 }]);
    eventually("it is whole", || s.to.count("c") == 4);
    running.signal("TERM").ok();
}

#[test]
fn kept_pairs_go_on_when_the_mapping_changes() {
    for checkpoint in ["", "-CHECKPOINT k", "-CHECKPOINTCOLLECTION T.checkpoints"] {
        let s = pair();
        let once =
            |mapping, flags: &str| s.once(mapping, &format!("-CREATE {checkpoint} {flags}")).ok();
        for name in ["a", "b", "c", "brief"] {
            s.from.insert(name, (0..4).map(|id| doc! { "_id": id }));
        }
        let delete_everywhere =
            |id| ["a", "b", "c"].map(|name| s.from.delete(name, doc! { "_id": id }));
        once("S.a,T.a", "").counts(&[("loaded", 4)]);
        delete_everywhere(0);
        once("S.a,T.a;S.b,T.b", "").counts(&[("loaded", 3), ("events", 1)]);
        delete_everywhere(1);
        s.from.update("brief", doc! {}, doc! { "$set": { "a": 1 } });
        s.from.command(doc! { "drop": "brief" });
        once("S.%,T.%", "-EXCLUDE S.b").counts(&[("loaded", 2), ("events", 1)]);
        assert_eq!(s.to.count("b"), 3);
        once("S.%,T.%", "").counts(&[("loaded", 2), ("events", 0)]);
        s.assert_mirrored();
    }
}

#[test]
fn a_repeat_from_a_standalone_server_must_say_what_it_means() {
    let s = Pair { from: Place::on(standalone()), to: place() };
    s.from.fill(3);
    s.once("S.c,T.c", "-CREATE").ok();
    s.from.delete("c", doc! { "_id": 0 });
    s.from.update("c", doc! { "_id": 1 }, doc! { "$set": { "a": 1 } });
    for flags in ["", "-UPSERT"] {
        s.once("S.c,T.c", flags).fails(2, "--merge");
    }
    s.once("S.c,T.c", "--merge").ok();
    assert_eq!(s.to.stored("c"), [doc! { "_id": 0 }, doc! { "_id": 1, "a": 1 }, doc! { "_id": 2 }]);
    s.once("S.c,T.c", "-RELOAD --cutover").ok();
    s.assert_mirrored();
}

#[test]
fn a_reload_drops_what_the_skipped_events_would_have() {
    let s = pair();
    s.from.fill(1);
    s.from.insert("gone", [doc! {}]);
    s.from.command(doc! { "create": "view", "viewOn": "c", "pipeline": [] });
    s.once("S.%,T.%", "-CREATE").ok();
    ["gone", "view"].into_iter().for_each(|name| drop(s.from.command(doc! { "drop": name })));
    s.once("S.%,T.%", "-CREATE -RELOAD --on-drop follow").ok();
    s.assert_mirrored();
}

#[test]
fn its_own_checkpoints_do_not_keep_a_run_busy() {
    let p = place();
    p.fill(1);
    p.run("sync -FROM $MONGOPIPE_URI -COLLECTIONS $DB.c%,$DB.d% -CREATE -CHECKPOINTCOLLECTION $DB.k -LSN 1.5").ok();
}

fn time_series(p: &Place, count: i32) {
    p.command(
        doc! { "create": "t", "timeseries": { "timeField": "at" }, "expireAfterSeconds": 1 << 30 },
    );
    p.insert("t", (0..count).map(|n| doc! { "_id": n, "at": bson::DateTime::now(), "v": n }));
}

#[test]
fn a_time_series_that_is_replaced_goes_by_on_drop() {
    for drop in [doc! { "drop": "t" }, doc! { "dropDatabase": 1 }] {
        let s = pair();
        time_series(&s.from, 9);
        let once = |flags: &str| s.once("S.%,T.%", &format!("-CREATE --omit v {flags}"));
        once("").ok();
        s.from.command(doc! { "collMod": "t", "expireAfterSeconds": "off" });
        once("--cutover").ok();
        s.from.command(drop);
        time_series(&s.from, 1);
        once("").fails(5, "was dropped");
        once("--on-drop keep").ok().says("is kept");
        assert_eq!(s.to.count("t"), 9);
        once("--reload --cutover").ok();
        assert_eq!(s.to.count("t"), 1);
    }
    let s = pair();
    s.from.insert("t", [doc! {}]);
    s.once("S.%,T.%", "-CREATE").ok();
    s.from.command(doc! { "drop": "t" });
    time_series(&s.from, 2);
    s.once("S.%,T.%", "-CREATE --on-drop follow --cutover").ok();
}

#[test]
fn a_ttl_deletes_only_what_the_source_s_would() {
    let ttl = doc! { "key": { "at": 1 }, "name": "at", "expireAfterSeconds": 60 };
    let s = pair();
    for name in ["archive", "excluded", "kept"] {
        index(&s.from, name, ttl.clone());
    }
    s.to.insert("archive", [doc! { "at": date("2001-01-01T00:00:00Z") }]);
    s.once("S.%,T.%", "-CREATE").ok().says("would delete documents that the target held before");
    s.once("S.%,T.%", "-EXCLUDE S.excluded").ok();
    s.from.command(doc! { "dropIndexes": "excluded", "index": "at" });
    s.from.command(doc! { "drop": "kept" });
    s.from.insert("kept", [doc! {}]);
    s.once("S.%,T.%", "--on-drop keep").ok();
    for name in ["archive", "excluded", "kept"] {
        assert_eq!(s.to.index_names(name), ["_id_"], "{name}");
    }
    s.once("S.archive,T.shaped", "-CREATE --rename born=at").ok().says("other dates");
    index(&s.to, "own", ttl);
    s.once("S.kept,T.own", "").ok().says("a TTL of its own");
}

#[test]
fn a_pair_that_cannot_be_made_exact_is_not_passed_over() {
    let s = pair();
    ["a", "b"].into_iter().for_each(|name| s.from.insert(name, [doc! { "_id": 1 }]));
    s.to.insert("b", [doc! { "_id": "own" }]);
    s.once("S.%,T.%", "-CREATE -EXCLUDE S.b").ok();
    s.once("S.%,T.%", "-CHANGESONLY").fails(2, "without -CHANGESONLY");
    s.once("S.%,T.%", "").ok();
    s.once("S.%,T.%", "-EXCLUDE S.b").ok();
    s.from.delete("b", doc! {});
    s.once("S.%,T.%", "").fails(2, "--merge keeps both");
    s.once("S.%,T.%", "--merge").ok();
    assert_eq!(s.to.count("b"), 2);
}

#[test]
fn an_index_that_is_still_being_built_is_not_copied() {
    let [server] = Mongod::replica_set(&[]);
    let s = Pair { from: Place::on(&server), to: place() };
    s.from.fill(2);
    let hang = |mode: &str| {
        server
            .admin(
                doc! { "configureFailPoint": "hangAfterStartingIndexBuildUnlocked", "mode": mode },
            )
            .unwrap()
    };
    hang("alwaysOn");
    std::thread::scope(|scope| {
        scope.spawn(|| index(&s.from, "c", doc! { "key": { "a": 1 }, "name": "a" }));
        let _resume = OnDrop(|| drop(hang("off")));
        eventually("it is listed", || s.from.index_names("c").len() == 2);
        s.once("S.%,T.%", "-CREATE").ok();
        assert_eq!(s.to.index_names("c"), ["_id_"]);
    });
    s.once("S.%,T.%", "").ok();
    s.assert_mirrored();
}

#[test]
fn the_drop_of_a_view_leaves_a_collection_of_its_name_alone() {
    let s = pair();
    s.from.fill(1);
    s.from.command(doc! { "create": "v", "viewOn": "c", "pipeline": [] });
    s.to.insert("v", [doc! {}]);
    s.once("S.%,T.%", "-CREATE").ok().says("is not copied");
    s.from.command(doc! { "drop": "v" });
    s.once("S.%,T.%", "-CREATE --on-drop follow").ok();
    assert_eq!(s.to.count("v"), 1);
}
