//! Documents arrive byte for byte, under their own `_id`, and transactions arrive whole.

use std::sync::atomic::{AtomicBool, Ordering};

use bson::bson;

use super::{Pair, pair};
use crate::support::*;

const PADDING: &str = "The server records an update as a difference only if that is shorter than the document. \
    So this text makes each document long enough for that, whatever the update in the test may be.";

fn unique(p: &Place, field: &str) {
    p.command(doc! { "createIndexes": "c", "indexes": [{ "key": { field: 1 }, "name": field, "unique": true }] });
}

/// To a replica set and to a standalone server.
fn pairs() -> [Pair<'static>; 2] {
    [pair(), Pair { from: place(), to: Place::on(standalone()) }]
}

#[test]
fn ids_are_equal_only_where_the_server_says_so() {
    for s in pairs() {
        let ids = [
            decimal("89490200001234567890"),
            decimal("89490200001234567891"),
            decimal("0.1"),
            bson!(0.1),
        ];
        s.from.insert("c", ids.iter().map(|id| doc! { "_id": id }).chain([doc! { "_id": 1 }]));
        s.once("S.c,T.c", "-CREATE").ok();
        s.once("S.c,T.c", "-VERIFY").prints("");
        s.from.delete("c", doc! { "_id": { "$in": [&ids[0], &ids[2]] } });
        s.from.update("c", doc! { "_id": &ids[1] }, doc! { "$set": { "a": 1 } });
        s.from.update("c", doc! { "_id": &ids[3] }, doc! { "$set": { "a": 2 } });
        s.from.update("c", doc! { "_id": 1 }, doc! { "_id": 1.0 });
        s.once("S.c,T.c", "").ok();
        s.assert_mirrored();
        s.from.sh(r#"for n in 0 1 1; do echo "{_id: NumberDecimal('8949020000123456789$n'), n: $n}"; done | mongopipe import -C d -MODE upsert"#).ok();
        assert_eq!(s.from.count("d"), 2);
    }
}

#[test]
fn an_id_that_is_deferred_under_two_types_is_kept() {
    let s = pair();
    s.from.insert("c", [doc! { "_id": 1, "u": 1 }, doc! { "_id": 2, "u": 2 }]);
    unique(&s.from, "u");
    s.once("S.c,T.c", "-CREATE").ok();
    s.to.insert("c", [doc! { "_id": "in the way", "u": 3 }]);
    s.from.update("c", doc! { "_id": 1 }, doc! { "$set": { "u": 3 } });
    s.from.delete("c", doc! { "_id": 1 });
    s.from.insert("c", [doc! { "_id": 1i64, "u": 3 }]);
    s.once("S.c,T.c", "-BATCHPOLICY EventCount:1").fails(5, "DUPLICATE_KEY");
    assert_eq!(s.to.index_names("c"), ["_id_", "u"]);
    s.to.delete("c", doc! { "_id": "in the way" });
    s.once("S.c,T.c", "").ok();
    s.assert_mirrored();
}

#[test]
fn updates_leave_the_same_bytes() {
    let set = |name: &str, input: Bson, value: Bson| bson!({ "$setField": { "field": { "$literal": name }, "input": input, "value": value } });
    let moved = set("a", set("a", bson!("$$ROOT"), bson!("$$REMOVE")), bson!(5));
    let updates = [
        bson!([{ "$set": { "at.lon": 7, "at.lat": 50 } }]),
        bson!([{ "$replaceWith": moved }]),
        bson!([{ "$replaceWith": set("example.com", bson!("$$ROOT"), bson!(2)) }]),
        bson!([{ "$replaceWith": set("$schema", bson!("$$ROOT"), bson!("v2")) }]),
        bson!({ "$set": { "a": 1.0 } }),
    ];
    for (s, padding) in pairs().into_iter().zip([PADDING.repeat(40), PADDING.into()]) {
        let document =
            |id: i32| doc! { "_id": id, "a": 1, "at": {}, "example.com": 1, "pad": &padding };
        s.from.insert("c", (0..5).map(document).chain([doc! { "_id": 9, "$schema": "v1" }]));
        s.once("S.c,T.c", "-CREATE").ok();
        updates
            .iter()
            .zip(0..)
            .for_each(|(update, id)| s.from.update("c", doc! { "_id": id }, update.clone()));
        s.once("S.c,T.c", "").ok();
        s.assert_mirrored();
        s.to.delete("c", doc! { "_id": 9 });
        s.to.insert("c", [doc! { "_id": 9 }]);
        s.once("S.c,T.c", "-RELOAD").ok();
        s.assert_mirrored();
    }
}

/// Gives each document the unique value of the next, in one transaction.
fn rotate(p: &Place, count: i32) {
    let c = p.server.client.database(&p.database).collection::<Document>("c");
    block_on(async {
        let mut session = p.server.client.start_session().await?;
        session.start_transaction().await?;
        for step in [
            doc! { "$subtract": [-1, "$u"] },
            doc! { "$mod": [{ "$multiply": ["$u", -7] }, count] },
        ] {
            c.update_many(doc! {}, vec![doc! { "$set": { "u": step } }])
                .session(&mut session)
                .await?;
        }
        session.commit_transaction().await
    })
    .unwrap();
}

#[test]
fn unique_values_that_move_converge() {
    for count in [2, 12_000] {
        for s in pairs() {
            s.from.insert("c", (0..count).map(|id| doc! { "_id": id, "u": id }));
            unique(&s.from, "u");
            s.once("S.c,T.c", "-CREATE").ok();
            for flags in ["-ORDERED false", "-RELOAD"] {
                rotate(&s.from, count);
                s.once("S.c,T.c", flags).ok();
                s.assert_mirrored();
            }
        }
    }
}

#[test]
fn a_transaction_is_never_seen_in_part() {
    let s = pair();
    s.from.insert("c", (0..30).map(|id| doc! { "_id": id, "n": 0 }));
    let line = s.line("S.c,T.c", "-CREATE -CHECKPOINTCOLLECTION T.k -BATCHPOLICY EventCount:7");
    s.to.run(&format!("{line} -ONCE")).ok();
    let (running, stop) = (s.to.start_until(&line, "following"), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(Ordering::Relaxed) {
                s.from.run("put -C c -Q '{}' -UPDATE '{$inc: {n: 1}}'").ok();
            }
        });
        let _stop = OnDrop(|| stop.store(true, Ordering::Relaxed));
        eventually("many have arrived", || {
            let found = s.to.command(
                doc! { "distinct": "c", "key": "n", "readConcern": { "level": "snapshot" } },
            );
            let values = found.get_array("values").unwrap();
            assert_eq!(values.len(), 1, "{values:?}");
            values[0].as_i32() > Some(40)
        });
    });
    running.signal("TERM").ok();
    let large = lines(24, |n| format!("{{_id: {}, pad: '{}'}}", n + 100, "x".repeat(1 << 20)));
    s.from.write("large.json", large);
    s.from.run("put -C c file:large.json").ok();
    s.from.run("put -C c -Q '{}' -UPDATE '{$inc: {n: 1}}'").ok();
    s.to.run(&format!("{line} -ONCE")).ok().says("applied in parts");
    s.assert_equal("c");
}

#[test]
fn striim_s_spellings_are_accepted() {
    let s = pair();
    s.from.insert("c", [doc! { "_id": 1, "at": "12:30" }]);
    s.once(
        "S.c,T.c keycolumns(at)",
        "-CREATE -UPSERT True -IGNORE 'NO_OP_EXCEPTION, duplicate_key'",
    )
    .ok();
    assert_eq!(s.to.stored("c"), [doc! { "_id": "12:30", "at": "12:30", "_sourceId": 1 }]);
    s.to.insert("d", [doc! { "_id": 1 }]);
    s.once("S.c,T.d", "-UPSERT False").fails(5, "DUPLICATE_KEY");
}

#[test]
fn a_filtered_and_masked_copy_stays_so() {
    let s = pair();
    let user = |id: i32, age: i32| doc! { "_id": id, "age": age, "mail": format!("Zebra{id}@x"), "notes": PADDING };
    s.from.insert("c", [user(1, 20), user(2, 40), user(3, 50)]);
    s.to.write("key", "0123456789abcdef");
    let shaping = "--query '{age: {$gte: 30}}' --mask mail=email --omit notes --rename age=years --mask-key-file key";
    let once = |flags: &str| s.once("S.c,T.c", &format!("{shaping} {flags}")).hides("Zebra");
    s.once("S.c,T.c", "-CREATE --mask email=redact").fails(2, "no record has email");
    s.once("S.c,T.c", "-CREATE --mask mail=hash").fails(2, "--mask-key-file");
    s.once("S.c,T.c", "-CREATE --mask _id=redact").fails(2, "_id");
    once("-CREATE -TV").ok().counts(&[("loaded", 2)]);
    s.from.update("c", doc! { "_id": 1 }, doc! { "$set": { "age": 31 } });
    s.from.update("c", doc! { "_id": 2 }, doc! { "$set": { "age": 29 } });
    s.from.update("c", doc! { "_id": 3 }, doc! { "$set": { "mail": "Zebra@y" } });
    s.from.insert("c", [user(4, 10), user(5, 60)]);
    once("-TV+").ok();
    s.from.write("key", "0123456789abcdef");
    let expected = s.from.run(&format!("export -C c {shaping}")).ok().stdout;
    assert_eq!(
        (s.to.run("export -C c -SORT _id").ok().hides("Zebra").stdout, s.to.count("c")),
        (expected, 3)
    );
    s.to.sh("cat m4mongo.mtr state/mongopipe/*").ok().hides("Zebra");
    once("-VERIFY").prints("");
    s.once("S.c,T.c", "").fails(2, "other shaping flags");
    s.once("S.c,T.c", "-VERIFY --max-lag 0").exits(7);
}

#[test]
fn unwound_documents_follow_their_array() {
    let s = pair();
    s.from.insert("c", [doc! { "_id": 1, "no": "A", "items": [{ "sku": 1 }, { "sku": 2 }] }]);
    s.once("S.c,T.c", "-CREATE --unwind items").fails(2, "keycolumns");
    let once = |flags: &str| {
        s.once("S.c,T.c keycolumns(no,items.sku)", &format!("--unwind items {flags}"))
    };
    once("-CREATE").ok();
    s.from.update("c", doc! {}, doc! { "$set": { "items.0.sku": 3 } });
    once("").ok();
    assert_eq!(
        s.to.stored("c").iter().map(|it| it.get_str("_id").unwrap()).collect::<Vec<_>>(),
        ["A:2", "A:3"]
    );
    once("-VERIFY").prints("");
    s.from.delete("c", doc! {});
    once("").ok().counts(&[("deleted", 2)]);
}

#[test]
fn a_source_that_has_gone_since_is_not_taken_for_an_empty_one() {
    let s = pair();
    s.from.fill(2);
    let once = || s.once("S.%,T.%", "-CREATE --query '{_id: {$gte: 0}}'");
    once().ok();
    s.from.update("c", doc! {}, doc! { "$set": { "a": 1 } });
    s.from.command(doc! { "drop": "c" });
    once().fails(5, "was dropped");
    assert_eq!(s.to.count("c"), 2);
}
