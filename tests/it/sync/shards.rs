//! A sharded source or target.

use super::Pair;
use crate::support::cluster::{self, sharded};
use crate::support::*;

#[test]
fn on_two_shards() {
    let [router, _a, _b, config] = &cluster::start();
    documents_move_between_shards(&Pair {
        from: sharded(router, "k", 50),
        to: sharded(router, "k", 30),
    });
    one_id_on_two_shards(&Pair { from: sharded(router, "k", 50), to: place() });
    a_write_through_another_router(router, &cluster::router_for(config));
}

fn documents_move_between_shards(s: &Pair) {
    s.from.insert("c", (0..100).map(|id| doc! { "_id": id, "k": id }));
    let c = s.from.server.client.database(&s.from.database).collection::<Document>("c");
    let move_all = |from: i32| {
        for id in 0..100 {
            let filter = doc! { "_id": id, "k": (id + from) % 100 };
            let moved =
                block_on(c.update_one(filter, doc! { "$set": { "k": (id + from + 50) % 100 } }));
            assert_eq!(moved.unwrap().modified_count, 1);
        }
    };
    s.once("S.c,T.c", "").ok();
    for (from, flags) in [(0, "-BATCHPOLICY EventCount:1"), (50, ""), (0, "-RELOAD")] {
        move_all(from);
        s.once("S.c,T.c", flags).ok();
        s.assert_mirrored();
    }
}

fn one_id_on_two_shards(s: &Pair) {
    s.from.insert("c", [doc! { "_id": 1, "k": 1 }, doc! { "_id": 1, "k": 99 }]);
    for flags in ["-CREATE", "-UPSERT", "-RELOAD"] {
        s.once("S.c,T.c", flags).fails(5, "DUPLICATE_KEY");
    }
    s.from.delete("c", doc! { "k": 1 });
    s.once("S.c,T.c", "").ok();
    s.assert_mirrored();
    s.from.insert("c", [doc! { "_id": 1, "k": 2 }]);
    s.once("S.c,T.c", "-UPSERT").fails(5, "two shards");
}

fn a_write_through_another_router(writing: &Mongod, reading: &Mongod) {
    let mut s = Pair { from: sharded(writing, "k", 50), to: place() };
    s.from.uri = format!("mongodb://127.0.0.1:{}", reading.port);
    for id in 0..4 {
        s.from.insert("c", [doc! { "_id": id, "k": id * 30 }]);
        s.once("S.c,T.c", "-CREATE").ok();
        s.assert_equal("c");
    }
}
