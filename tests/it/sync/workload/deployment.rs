//! One end of the workload, and what can go wrong with its servers.

use mongodb::{Client, Database};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::support::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Standalone,
    SetOfOne,
    SetOfThree,
    Sharded,
}

pub struct Deployment {
    pub shape: Shape,
    servers: Vec<Mongod>,
    /// It follows elections, and waits for no majority, so that there is something to roll back.
    client: Client,
}

impl Deployment {
    pub fn start(name: &str) -> Self {
        let small = ["--wiredTigerCacheSizeGB=1"];
        let (shape, servers): (_, Vec<_>) = match name {
            "standalone" => (Shape::Standalone, vec![Mongod::start(&small)]),
            "set1" => (Shape::SetOfOne, Mongod::replica_set::<1>(&small).into()),
            "upgraded" => {
                // A set of one, which still has the feature compatibility of the release before.
                let [server] = Mongod::replica_set(&small);
                let version = format!("{}.0", server.major_version() - 1);
                server
                    .admin(doc! { "setFeatureCompatibilityVersion": version, "confirm": true })
                    .unwrap();
                (Shape::SetOfOne, vec![server])
            }
            "set3" => (Shape::SetOfThree, Mongod::replica_set::<3>(&small).into()),
            "sharded" => (Shape::Sharded, cluster::start().into()),
            _ => panic!("{name} is none of standalone, set1, set3, upgraded and sharded"),
        };
        let uri = format!("{}&w=1", uri_of(shape, &servers));
        Self { shape, servers, client: block_on(Client::with_uri_str(uri)).unwrap() }
    }

    /// A fresh database, with a sharded `c` if it can have one.
    pub fn place(&self, middle: i32) -> Place<'_> {
        let mut place = match self.shape {
            Shape::Sharded => cluster::sharded(&self.servers[0], "k", middle),
            _ => Place::on(&self.servers[0]),
        };
        place.uri = uri_of(self.shape, &self.servers);
        place
    }

    pub fn database(&self, place: &Place) -> Database {
        self.client.database(&place.database)
    }

    /// The server that clients talk to.
    fn front(&self) -> &Mongod {
        let mut found = None;
        eventually("there is a primary", || {
            found = self.servers.iter().find(|server| server.is_primary());
            found.is_some()
        });
        found.unwrap()
    }

    /// Causes one fault and lets it end. Returns its name.
    pub fn disturb(&self, place: &Place, rng: &mut StdRng) -> &'static str {
        let holder = match self.shape {
            Shape::Sharded => &self.servers[rng.random_range(1..3)],
            _ => self.front(),
        };
        match (rng.random_range(0..6), self.shape) {
            (0, _) => {
                let process = holder.process_id();
                freeze(process);
                pause(rng.random_range(100..1500));
                send_signal(process, "CONT");
                "server stall"
            }
            (1, Shape::SetOfThree) => {
                self.roll_back();
                "rollback"
            }
            (1, Shape::Sharded) => {
                let (key, to) = (rng.random_range(0..100), *["a", "b"].choose(rng).unwrap());
                let name = format!("{}.c", place.database);
                // It is refused while the last one's documents are being cleared away.
                let command =
                    doc! { "moveChunk": name, "find": { "k": key }, "to": to, "maxTimeMS": 5000 };
                self.servers[0].admin(command).map_or("refused migration", |_| "migration")
            }
            (2, Shape::SetOfOne | Shape::SetOfThree | Shape::Sharded) => {
                let stepped = holder.admin(doc! { "replSetStepDown": 1, "force": true });
                stepped.map_or("refused step-down", |_| "step-down")
            }
            _ => self.fail_a_command(rng),
        }
    }

    fn fail_a_command(&self, rng: &mut StdRng) -> &'static str {
        let unacknowledged =
            doc! { "writeConcernError": { "code": 91, "errmsg": "shutting down" } };
        let (name, mut data) = [
            ("closed connection", doc! { "closeConnection": true }),
            ("held command", doc! { "blockConnection": true, "blockTimeMS": 1200 }),
            ("unacknowledged write", unacknowledged),
        ]
        .choose(rng)
        .unwrap()
        .clone();
        let writes = ["insert", "update", "delete", "commitTransaction", "createIndexes", "drop"];
        let reads =
            if data.contains_key("writeConcernError") { &[][..] } else { &["find", "getMore"] };
        let commands = [&writes[..], reads].concat();
        data.extend(doc! { "failCommands": commands, "appName": "mongopipe" });
        let set =
            doc! { "configureFailPoint": "failCommand", "mode": { "times": 2 }, "data": data };
        self.front().admin(set).map_or("refused fail point", |_| name)
    }

    /// The primary takes writes that no other member gets, and loses its office.
    fn roll_back(&self) {
        let primary = self.front();
        let others = || self.servers.iter().filter(|server| server.port != primary.port);
        let replicate = |mode: &str| {
            for server in others() {
                let set = doc! { "configureFailPoint": "stopReplProducer", "mode": mode };
                eventually("the fail point is set", || server.admin(set.clone()).is_ok());
            }
        };
        let process = primary.process_id();
        replicate("alwaysOn");
        pause(400);
        freeze(process);
        let _wake = OnDrop(|| send_signal(process, "CONT"));
        eventually("another is elected", || {
            others().any(|it| it.is_primary() || it.admin(doc! { "replSetStepUp": 1 }).is_ok())
        });
        replicate("off");
    }

    /// Ends any fault that is still armed, and waits until all that the primary has is there to stay.
    pub fn heal(&self) {
        for server in &self.servers {
            let off = doc! { "configureFailPoint": "failCommand", "mode": "off" };
            eventually("the fail point is off", || server.admin(off.clone()).is_ok());
        }
        let write = doc! { "insert": "c", "documents": [{}], "writeConcern": { "w": self.members(), "wtimeout": 5000 } };
        eventually("every member has caught up", || {
            let reply = block_on(self.client.database("healed").run_command(write.clone()));
            reply.is_ok_and(|it| {
                !it.contains_key("writeConcernError") && !it.contains_key("writeErrors")
            })
        });
    }

    fn members(&self) -> i32 {
        if self.shape == Shape::SetOfThree { 3 } else { 1 }
    }
}

fn uri_of(shape: Shape, servers: &[Mongod]) -> String {
    let hosts: Vec<_> = servers.iter().map(|server| format!("127.0.0.1:{}", server.port)).collect();
    match shape {
        Shape::SetOfThree => {
            format!("mongodb://{}/?replicaSet=rs&heartbeatFrequencyMS=500", hosts.join(","))
        }
        _ => format!("mongodb://{}/?directConnection=true", hosts[0]),
    }
}
