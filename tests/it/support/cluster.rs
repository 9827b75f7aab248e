//! A real sharded cluster, with the shards `a` and `b`.

use super::{Mongod, Place, doc, server};

/// The router, the two shards and the config server. The router is first, so that it stops first.
pub fn start() -> [Mongod; 4] {
    // A stream through mongos waits for each shard's clock, which an idle one moves only this often.
    let member = |name, role| {
        Mongod::named_set::<1>(
            name,
            &[
                role,
                "--wiredTigerCacheSizeGB=0.5",
                "--setParameter=periodicNoopIntervalSecs=1",
                "--setParameter=writePeriodicNoops=true",
                "--setParameter=orphanCleanupDelaySecs=0",
            ],
        )
    };
    let ([config], [a], [b]) =
        (member("config", "--configsvr"), member("a", "--shardsvr"), member("b", "--shardsvr"));
    let router = router_for(&config);
    for (name, shard) in [("a", &a), ("b", &b)] {
        router
            .admin(doc! { "addShard": format!("{name}/127.0.0.1:{}", shard.port), "name": name })
            .unwrap();
    }
    router.admin(doc! { "balancerStop": 1 }).unwrap();
    [router, a, b, config]
}

pub fn router_for(config: &Mongod) -> Mongod {
    Mongod::start_program(
        "mongos",
        server::free_port(),
        &[
            "--configdb",
            &format!("config/127.0.0.1:{}", config.port),
            "--setParameter=mongosShutdownTimeoutMillisForSignaledShutdown=0",
        ],
    )
}

/// A place with the collection `c`, whose values of `key` from `middle` up are on the shard b.
pub fn sharded<'a>(router: &'a Mongod, key: &str, middle: i32) -> Place<'a> {
    let p = Place::on(router);
    let name = format!("{}.c", p.database);
    router.admin(doc! { "enableSharding": &p.database, "primaryShard": "a" }).unwrap();
    router.admin(doc! { "shardCollection": &name, "key": { key: 1 } }).unwrap();
    router.admin(doc! { "split": &name, "middle": { key: middle } }).unwrap();
    // The chunk cannot move back until the first shard has let go of it.
    router
        .admin(
            doc! { "moveChunk": &name, "find": { key: middle }, "to": "b", "_waitForDelete": true },
        )
        .unwrap();
    p
}
