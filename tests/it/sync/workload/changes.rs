//! Seeded random changes to a source: to its documents, and to its collections and indexes.

use std::collections::BTreeMap;

use bson::bson;
use mongodb::Database;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::support::*;

/// Collections that come, go and change their names.
const TRANSIENT: [&str; 3] = ["s0", "s1", "s2"];
const LASTING: [&str; 4] = ["plain", "folded", "clustered", "capped"];
const NAMES: [&str; 9] = ["a", "b", "z", "0", "10", "example.com", "$schema", "in", "list"];
const PATHS: [&str; 10] =
    ["a", "b", "z", "in.x", "in.lon", "in.0", "list.1", "list.6", "list.2.x", "10"];
/// The server records an update as a difference only if that is shorter than the document.
const PADDING: usize = 400;

/// The collections that a round starts with. `c` has the field `k`, by which a cluster shards it.
pub fn prepare(database: &Database) {
    let run = |command| drop(block_on(database.run_command(command)).unwrap());
    run(doc! { "create": "folded", "collation": { "locale": "en", "strength": 2 } });
    run(doc! { "create": "capped", "capped": true, "size": 1 << 20, "max": 50 });
    // Server 5.0 has no clustered collections, and the first insert makes a plain one.
    let clustered = doc! { "key": { "_id": 1 }, "unique": true, "name": "own" };
    let _ =
        block_on(database.run_command(doc! { "create": "clustered", "clusteredIndex": clustered }));
    run(doc! { "createIndexes": "c", "indexes": [{ "key": { "k": 1 }, "name": "k_1" }] });
    let unique = doc! { "key": { "u": 1 }, "name": "u", "unique": true, "sparse": true };
    run(doc! { "createIndexes": "plain", "indexes": [unique] });
    let pad = "x".repeat(PADDING);
    for (name, count) in [("plain", 12_000), ("clustered", 3000), ("c", 600)] {
        let document = |n: i32| doc! { "_id": n, "k": n % 100, "u": n, "pad": &pad };
        run(doc! { "insert": name, "documents": (0..count).map(document).collect::<Vec<_>>() });
    }
}

pub struct Writer {
    database: Database,
    rng: StdRng,
    has_transactions: bool,
    /// The changes that the server has taken, by their kind.
    pub counts: BTreeMap<&'static str, u64>,
}

impl Writer {
    pub fn new(database: Database, has_transactions: bool, seed: u64) -> Self {
        Self {
            database,
            rng: StdRng::seed_from_u64(seed),
            has_transactions,
            counts: BTreeMap::new(),
        }
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.rng).unwrap().clone()
    }

    fn below(&mut self, limit: i32) -> i32 {
        self.rng.random_range(0..limit)
    }

    /// Few enough that changes meet, and spread over the whole collection that is being loaded.
    fn id(&mut self, collection: &str) -> Bson {
        let (n, small) = (self.below(60) * 199, self.below(4));
        match self.below(12) {
            _ if collection == "folded" => {
                self.pick(&["a", "A", "ab", "Ab", "AB", "é", "É"]).into()
            }
            0 => i64::from(n).into(),
            1 => f64::from(n).into(),
            2 => decimal(&format!("{n}.00")),
            3 => decimal(&format!("8949020000123456789{small}")),
            4 => self.pick(&[bson!(0.1), decimal("0.1"), bson!(2.5), decimal("2.50")]),
            5 => self.pick(&[bson!({ "a": small }), bson!({ "a": f64::from(small) }), Bson::Null]),
            _ => n.into(),
        }
    }

    fn value(&mut self, depth: i32) -> Bson {
        match self.below(if depth > 0 { 8 } else { 5 }) {
            0 => self.below(9).into(),
            1 => f64::from(self.below(9)).into(),
            2 => "a text that is long enough to be left out of a difference".into(),
            3 => self.pick(&[Bson::Null, bson!(true), bson!({}), bson!([]), decimal("1.50")]),
            4 => bson::Timestamp { time: 0, increment: self.below(2) as u32 }.into(),
            5 => (0..self.below(5)).map(|_| self.value(depth - 1)).collect(),
            _ => self.fields(depth - 1).into(),
        }
    }

    fn fields(&mut self, depth: i32) -> Document {
        (0..self.below(4)).map(|_| (self.pick(&NAMES).into(), self.value(depth))).collect()
    }

    fn document(&mut self, id: Bson) -> Document {
        let mut document = doc! { "_id": id, "pad": "x".repeat(PADDING) };
        document.extend(self.fields(2));
        document
    }

    fn operators(&mut self) -> Bson {
        let (path, other, value) = (self.pick(&PATHS), self.pick(&PATHS), self.value(2));
        match self.below(15) {
            0 => bson!({ "$set": { path: value, other: 1 } }),
            1 => bson!({ "$unset": { path: 1 }, "$set": { other: value } }),
            2 => bson!({ "$inc": { path: 1 } }),
            3 => bson!({ "$mul": { path: 1.5 } }),
            4 => bson!({ "$min": { path: value } }),
            5 => bson!({ "$max": { path: value } }),
            6 => bson!({ "$rename": { path: other } }),
            7 => bson!({ "$currentDate": { path: true } }),
            8 => bson!({ "$bit": { path: { "xor": 5 } } }),
            9 => {
                bson!({ "$push": { "list": { "$each": [value], "$position": self.below(4), "$slice": 7 } } })
            }
            10 => bson!({ "$addToSet": { "list": value } }),
            11 => bson!({ "$pop": { "list": self.pick(&[-1, 1]) } }),
            12 => self.pick(&[
                bson!({ "$pull": { "list": 1 } }),
                bson!({ "$pullAll": { "list": [null, 2] } }),
            ]),
            13 => bson!({ "$set": { "list.$[]": value } }),
            _ => bson!({ "$set": { "u": self.below(30) * 199 }, "$setOnInsert": { "z": 1 } }),
        }
    }

    fn pipeline(&mut self, id: &Bson) -> Bson {
        let (name, value) = (self.pick(&NAMES), doc! { "$literal": self.value(2) });
        let set = |input: Bson, value: Bson| bson!({ "$setField": { "field": { "$literal": name }, "input": input, "value": value } });
        let root = || bson!("$$ROOT");
        match self.below(6) {
            0 => bson!([{ "$set": { "in.lon": value, "in.lat": 50 } }]),
            1 => bson!([{ "$replaceWith": set(root(), value.into()) }]),
            // The field moves to the end.
            2 => bson!([{ "$replaceWith": set(set(root(), bson!("$$REMOVE")), value.into()) }]),
            3 => bson!([{ "$set": { "list": { "$slice": ["$list", self.below(3) + 1] } } }]),
            4 => bson!([{ "$set": { "_id": { "$literal": id } } }]),
            _ => bson!([{ "$unset": ["a", "in.x"] }, { "$set": { "z": 1, "a": value } }]),
        }
    }

    /// Many are refused, and during a fault all are. Either is as it should be.
    fn run(&mut self, kind: &'static str, command: Document) {
        let is_for_admin = command.contains_key("renameCollection");
        let admin = self.database.client().database("admin");
        let reply =
            block_on(if is_for_admin { &admin } else { &self.database }.run_command(command));
        let is_taken = reply
            .is_ok_and(|it| !it.contains_key("writeErrors") && it.get_i32("n").ok() != Some(0));
        self.count(kind, is_taken);
    }

    fn count(&mut self, kind: &'static str, is_taken: bool) {
        *self.counts.entry(kind).or_default() += u64::from(is_taken);
    }

    pub fn change(&mut self) {
        let collection =
            if self.below(6) == 0 { self.pick(&TRANSIENT) } else { self.pick(&LASTING) };
        let id = self.id(collection);
        let update = |change: Bson, upsert: bool| {
            doc! { "update": collection, "updates": [{ "q": { "_id": &id }, "u": change, "upsert": upsert }] }
        };
        let (kind, command) = match self.below(100) {
            0..8 if self.has_transactions => return self.rotate_unique_values(),
            8..16 => return self.change_shard_key(),
            _ if collection == "capped" => {
                let fresh = self.rng.random::<i64>();
                let document = self.document(fresh.into());
                ("insert", doc! { "insert": collection, "documents": [document] })
            }
            16..36 => {
                ("insert", doc! { "insert": collection, "documents": [self.document(id.clone())] })
            }
            36..44 => (
                "delete",
                doc! { "delete": collection, "deletes": [{ "q": { "_id": &id }, "limit": 1 }] },
            ),
            44..50 => ("replace", update(self.document(id.clone()).into(), true)),
            50..68 => ("pipeline update", update(self.pipeline(&id), false)),
            68 => {
                let some = doc! { "_id": { "$gte": self.below(60) * 199, "$lt": 12_000 }, "k": self.below(100) };
                let statement = doc! { "q": some, "u": self.operators(), "multi": true };
                ("update of many", doc! { "update": collection, "updates": [statement] })
            }
            _ => ("operator update", update(self.operators(), self.below(9) == 0)),
        };
        self.run(kind, command);
    }

    fn rotate_unique_values(&mut self) {
        let ids: Vec<_> = (0..3).map(|_| self.below(60) * 199 + 1).collect();
        let plain = self.database.collection::<Document>("plain");
        let sharded = self.database.collection::<Document>("c");
        let others = doc! { "_id": { "$in": [self.below(600), self.below(600)] } };
        let rotated = block_on(async {
            let mut session = self.database.client().start_session().await?;
            session.start_transaction().await?;
            let mut values = Vec::new();
            for id in &ids {
                let taken =
                    plain.find_one_and_update(doc! { "_id": id }, doc! { "$unset": { "u": 1 } });
                values.push(taken.session(&mut session).await?.and_then(|mut it| it.remove("u")));
            }
            values.rotate_left(1);
            for (id, value) in ids.iter().zip(values).filter(|(_, value)| value.is_some()) {
                let given = plain.update_one(doc! { "_id": id }, doc! { "$set": { "u": value } });
                given.session(&mut session).await?;
            }
            sharded.update_many(others, doc! { "$inc": { "n": 1 } }).session(&mut session).await?;
            session.commit_transaction().await
        });
        self.count("transaction", rotated.is_ok());
    }

    fn change_shard_key(&mut self) {
        let (id, key, value) = (self.below(600), self.below(100), self.value(1));
        let collection = self.database.collection::<Document>("c");
        let moved = block_on(async {
            let old = collection.find_one(doc! { "_id": id }).await?.unwrap_or_default();
            let filter = doc! { "_id": id, "k": old.get("k") };
            collection.update_one(filter, doc! { "$set": { "k": key, "a": value } }).await
        });
        self.count("shard key change", moved.is_ok_and(|it| it.modified_count == 1));
    }

    pub fn change_schema(&mut self) {
        let (one, other) = (self.pick(&TRANSIENT), self.pick(&TRANSIENT));
        let any = self.pick(&[one, "plain", "folded", "clustered"]);
        let full = |name: &str| format!("{}.{name}", self.database.name());
        let (from, to) = (full(one), full(other));
        let seconds = 1_000_000 + self.below(9);
        let index = self.pick(&[
            doc! { "name": "u", "key": { "u": 1 }, "unique": true, "sparse": true },
            doc! { "name": "i", "key": { "a": 1, "pad": -1 } },
            doc! { "name": "i", "key": { "b": 1 }, "partialFilterExpression": { "b": { "$gt": 3 } } },
            doc! { "name": "ttl", "key": { "z": 1 }, "expireAfterSeconds": seconds },
        ]);
        let (kind, command) = match self.below(14) {
            0..3 => ("create index", doc! { "createIndexes": any, "indexes": [index] }),
            3..5 => ("drop index", doc! { "dropIndexes": any, "index": index.get("name") }),
            5 => (
                "collMod",
                doc! { "collMod": any, "index": { "name": "ttl", "expireAfterSeconds": seconds } },
            ),
            6 => (
                "collMod",
                doc! { "collMod": any, "index": { "name": "i", "hidden": self.below(2) == 0 } },
            ),
            7 => {
                let validator = self.pick(&[
                    doc! {},
                    doc! { "a": { "$ne": 1 } },
                    doc! { "b": { "$exists": false } },
                ]);
                let level = self.pick(&["strict", "moderate"]);
                (
                    "collMod",
                    doc! { "collMod": any, "validator": validator, "validationLevel": level },
                )
            }
            8 => ("create", doc! { "create": one, "collation": { "locale": "de" } }),
            9 => ("drop", doc! { "drop": self.pick(&[one, "view"]) }),
            10 | 11 => ("rename", doc! { "renameCollection": from, "to": to, "dropTarget": true }),
            12 => {
                let pipeline = [doc! { "$limit": self.below(300) + 1 }, doc! { "$out": one }];
                ("$out", doc! { "aggregate": "plain", "pipeline": &pipeline[..], "cursor": {} })
            }
            _ => {
                let (verb, stage) = (self.pick(&["create", "collMod"]), doc! { "$limit": seconds });
                ("view", doc! { verb: "view", "viewOn": "c", "pipeline": [stage] })
            }
        };
        self.run(kind, command);
    }
}
