//! Faults that every verb meets: `docs/guarantees.md`. Kills and lost replies are with each verb's own tests.

use crate::support::secured::{PASSWORD, secured};
use crate::support::*;

/// No file may grow, as on a full disk.
const FULL_DISK: &str = "trap '' XFSZ; ulimit -f 0;";

#[test]
fn a_full_disk_or_an_unwritable_folder_is_never_success() {
    let p = place();
    p.fill(3);
    p.write("old", "old");
    p.write("in/a.json", "{}");
    p.write("bad.json", "{oops");
    let sync = "sync -ONCE -CREATE -FROM $MONGOPIPE_URI -COLLECTIONS $DB.c,$DB.d";
    for line in [
        "export -C c -OUT old",
        "export -C c -OUT old -CHECKPOINT k1",
        "import -C d bad.json",
        "import -C d in/a.json -CHECKPOINT k2",
        "watch -C c -CHECKPOINT k3",
        sync,
        &format!("{INGEST} -C d"),
        "load -C c -TABLE t -SCRIPT old",
    ] {
        p.sh(&format!("{FULL_DISK} mongopipe {line}")).fails(1, "cannot");
    }
    // Below a file, which even root cannot write in.
    for line in [
        "export -C c -OUT old/x",
        "import -C d bad.json -REJECTS old/x",
        "watch -C c -CHECKPOINT old/x",
        &format!("{sync} -CHECKPOINT old/x"),
        &format!("{} -C d", INGEST.replace(" out", " old/x")),
        "load -C c -TABLE t -SCRIPT old/x",
    ] {
        p.run(line).fails(1, "cannot");
    }
    for line in ["get -C c", "export -C c", "rule 'GET(\"MONGO\", \"-C c\")'"] {
        p.run(&format!("{line} > /dev/full")).exits(1);
    }
    assert!(
        p.read("old") == "old" && p.count("d") == 0 && p.sh("ls -A | grep tmp").stdout.is_empty()
    );
    p.run(&format!("{INGEST} -C d")).ok().counts(&[("inserted", 1)]);
}

#[test]
fn output_that_fails_does_not_move_the_checkpoint() {
    let p = place();
    p.run("watch -C c -CHECKPOINT k -LSN 0.1").ok();
    p.fill(1);
    p.run("watch -C c -CHECKPOINT k > /dev/full").exits(1);
    let mut closed = p.shell("sleep 0.2; exec mongopipe watch -C c -CHECKPOINT k").spawn().unwrap();
    drop(closed.stdout.take());
    assert!(closed.wait().unwrap().success());
    assert_eq!(json_lines(&p.run("watch -C c -CHECKPOINT k -LSN 0.5").ok().stdout).len(), 1);
}

#[test]
fn a_closed_pipe_hides_no_reject() {
    let p = place();
    for (line, code) in [
        ("echo '{oops' | mongopipe import -C c", 6),
        ("echo '{}' | mongopipe import -C c", 0),
        ("mongopipe put -C c '{}'", 0),
    ] {
        let mut child = p.shell(&format!("sleep 0.2; {line}")).spawn().unwrap();
        drop(child.stdout.take());
        assert_eq!(child.wait().unwrap().code(), Some(code), "{line}");
    }
    assert_eq!(p.count("c"), 2);
}

#[test]
fn sigterm_leaves_no_half_work() {
    let (p, _turn) = (place(), monetdb::turn());
    p.fill(5);
    monetdb::sql("CREATE TABLE untouched AS SELECT 1 AS n");
    let slow = "-Q '{$where: \"sleep(400) || true\"}'";
    let load = format!("load -TO {} -TABLE untouched -TRUNCATE -BUFFER 1", monetdb::url());
    for line in [&format!("export -C c {slow} -OUT out"), "put -C c", "import -C c -DROP", &load] {
        let mut running = p.start(line);
        running.feed(&lines(6000, |n| format!("{{n: {n}}}")));
        pause(700);
        running.signal("TERM").exits(130);
    }
    assert_eq!((p.count("c"), p.sh("ls -A").stdout), (5, String::new()));
    assert_eq!(
        block_on(p.server.client.database(&p.database).list_collection_names()).unwrap(),
        ["c"]
    );
    assert_eq!(monetdb::sql("SELECT * FROM untouched"), serde_json::json!([[1]]));
}

#[test]
fn a_step_down_loses_and_doubles_nothing() {
    const COUNT: usize = 30_000;
    let members: [Mongod; 3] = Mongod::replica_set(&["--wiredTigerCacheSizeGB=0.5"]);
    let hosts: Vec<_> = members.iter().map(|member| format!("127.0.0.1:{}", member.port)).collect();
    let mut p = Place::on(&members[0]);
    p.uri = format!("mongodb://{}/{}?replicaSet=rs", hosts.join(","), p.database);
    let records = lines(COUNT, |n| format!("{{n: {n}, pad: '{:200}'}}", ""));
    for name in ["in.json", "in/a.json"] {
        p.write(name, &records);
    }
    for (line, collection) in [
        ("import -C c in.json -THREADS 1", "c"),
        ("put -C p file:in.json", "p"),
        (&format!("{INGEST} -C i"), "i"),
        (
            "sync -ONCE -CREATE -THREADS 1 -FROM $MONGOPIPE_URI -COLLECTIONS $DB.c,$DB.s -CHECKPOINTCOLLECTION $DB.k -RETRY retryInterval=1",
            "s",
        ),
        ("export -C c -Q '{$where: \"true\"}' -OUT out.json -CHECKPOINT k", ""),
    ] {
        let _ = std::fs::remove_file(p.path("m4mongo.mtr"));
        let running = p.start(&format!("{line} -TV"));
        eventually("it is under way", || {
            std::fs::read_to_string(p.path("m4mongo.mtr")).is_ok_and(|trace| {
                trace.contains(if collection.is_empty() { "batch: done" } else { "insert: done" })
            })
        });
        eventually("the primary steps down", || {
            members.iter().any(|member| {
                member.is_primary()
                    && member
                        .admin(doc! { "replSetStepDown": 1, "secondaryCatchUpPeriodSecs": 1 })
                        .is_ok()
            })
        });
        running.wait().ok();
        let text = if collection.is_empty() {
            p.read("out.json")
        } else {
            p.run(&format!("export -C {collection} -SORT '{{n: 1}}'")).ok().stdout
        };
        assert!(
            json_lines(&text)
                .iter()
                .map(|document| document["n"].as_u64().unwrap())
                .eq(0..COUNT as u64),
            "{line}"
        );
    }
}

#[test]
fn no_failure_shows_the_password() {
    let p = secured();
    p.write("in/a.json", "{oops");
    let closed = server::free_port();
    let verbs = [
        "get -C c",
        "put -C c '{oops'",
        "rule 'GET(\"MONGO\", \"-C c -Q {$no: 1}\")'",
        "export -C c",
        "import -C c in/a.json -CHECKPOINT k",
        "watch -C c -EXEC env",
        &format!("{INGEST} -C c"),
        "load -C c -TABLE t -DRYRUN",
        "sync -FROM 127.0.0.1:$PORT -COLLECTIONS a.b,c.d",
    ];
    let logins = [
        format!("-U ada -PSWD '{PASSWORD}'"),
        "-U ada -PSWD Wrong-Zebra".into(),
        "-U ada -PSWD -Zebra1 Zebra2".into(),
        "-H mongodb://ada:Zebra@127.0.0.1:$PORT/d".into(),
        "-H 'mongodb://ada:Ze@bra/Zebra%@127.0.0.1/d'".into(),
        format!(
            "-H 'mongodb://ada:Zebra@127.0.0.1:{closed}/d?tlsCertificateKeyFilePassword=Zebra'"
        ),
        "-H 'mongodb://$user:$pswd@127.0.0.1/d?nope=$pswd' -U ada -PSWD Zebra".into(),
        "mongodb://ada:Zebra@127.0.0.1:$PORT/d".into(),
    ];
    assert!(PASSWORD.contains("Zebra"));
    let second_servers = [
        format!("sync -COLLECTIONS a.b,c.d -FROM mongodb://u:Zebra@127.0.0.1:{closed}"),
        "sync -COLLECTIONS a.b,c.d -FROM u:Zebra@host".into(),
        format!("load -C c -TABLE t -TO monetdb://u:Zebra@127.0.0.1:{closed}/d"),
        "load -C c -TABLE t -TO 'monetdb://127.0.0.1/d?password=Zebra&nope=Zebra'".into(),
    ];
    for line in verbs
        .iter()
        .flat_map(|verb| logins.iter().map(move |login| format!("{verb} {login}")))
        .chain(second_servers)
    {
        p.run(&format!("{line} -TV+")).hides("Zebra");
    }
    p.sh("grep -rl Zebra . --exclude=password; grep -c 'ERROR exit' m4mongo.mtr > /dev/null")
        .prints("");
}

#[test]
fn input_past_a_limit_is_refused_within_512_mb() {
    let p = place();
    let endless = |start: &str, unit: &str| {
        format!("{{ printf '{start}'; yes '{unit}' | tr -d '\\n' | head -c 140000000; }}")
    };
    for (input, flags, cause) in [
        (endless("{a: \"", "x"), "", "128 MiB"),
        (endless("{a: ", "["), "-STOP", "deeper"),
        (endless("{a: [", "1,"), "-STOP", "16 MiB"),
        (endless("a,b\\n\"", "x"), "-FORMAT csv", "128 MiB"),
        (endless("", "a,"), "-FORMAT csv", "columns"),
        (endless("", "<a>"), "-FORMAT xml", "deeper"),
        (endless("<t><r>", "x"), "-FORMAT xml", "128 MiB"),
        (endless("<t><r>", "<a/>"), "-FORMAT xml", "16 MiB"),
        ("printf '\\377\\377\\377\\177'".into(), "-FORMAT bson", "not a BSON file"),
    ] {
        p.sh(&format!("{input} | {{ ulimit -d 500000; mongopipe import -C c {flags}; }}"))
            .fails(4, cause);
    }
    let spaces = zstd::encode_all(&[&b"{}"[..], &vec![b' '; 64 << 20]].concat()[..], 1).unwrap();
    p.write("bomb.json.zst", spaces.repeat(100));
    p.sh("ulimit -d 500000; mongopipe import -C c -DROP bomb.json.zst").fails(4, "1 GiB");
    assert_eq!(p.count("c"), 0);
}
