//! The memory rule: under 100 MB plus three times the largest record.

use crate::support::*;

const MIB: usize = 1 << 20;

/// Fails if the program's resident memory ever passes the rule.
fn within_rule(p: &Place, largest_record: usize, arguments: &str) -> Ran {
    let (mut running, mut peak) = (p.start(arguments), 0);
    let status = format!("/proc/{}/status", running.child().id());
    while !running.has_ended() {
        let text = std::fs::read_to_string(&status).unwrap_or_default();
        let kib = text.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next());
        peak = kib.map_or(peak, |kib| kib.parse::<usize>().unwrap() * 1024);
        pause(2);
    }
    let ran = running.wait();
    eprintln!("{} MB: {arguments}", peak / 1_000_000);
    assert!((1..100_000_000 + 3 * largest_record).contains(&peak), "{} MB{ran}", peak / 1_000_000);
    ran
}

#[test]
fn the_largest_documents_pass_through_every_verb() {
    let p = place();
    let size = 16 * MIB - 1000;
    p.write("in/a.jsonl", lines(8, |n| format!("{{\"n\":{n},\"s\":\"{}\"}}", "x".repeat(size))));
    for line in [
        "import -C c in/a.jsonl",
        "export -C c -OUT a.bson",
        "export -C c -OUT a.csv -THREADS 2",
        "get -C c -QTY S >a.json",
        "import -C d a.bson",
        "import -C e a.csv",
        "sync -ONCE -CREATE -FROM $MONGOPIPE_URI -COLLECTIONS $DB.c,$DB.f",
        "ingest -C g -INPUTDIRECTORY in -OUTPUTDIRECTORY out -SETTLETIME 0 -ONCE",
        "load -C c -TABLE t -SCRIPT a.sql",
    ] {
        within_rule(&p, size, line).ok();
    }
    assert_eq!(["c", "d", "e", "f", "g"].map(|name| p.count(name)), [8; 5]);
}

#[test]
fn huge_or_many_rejects_are_not_held() {
    let p = place();
    p.write("huge.json", format!("{{a: \"{}\"}}\n{{a: 1}}\n", "x".repeat(100 * MIB)));
    within_rule(&p, 100 * MIB, "import -C c huge.json")
        .exits(6)
        .counts(&[("inserted", 1), ("rejected", 1)]);
    p.write("zeros.csv", [&b"a,b\n1,2\n"[..], &vec![0; 60 * MIB]].concat());
    within_rule(&p, 60 * MIB, "import -C c zeros.csv")
        .exits(6)
        .counts(&[("inserted", 1), ("rejected", 1)]);
    p.sh("ulimit -d 524288; mongopipe import -C c zeros.csv").exits(6);
    p.write(
        "many.json",
        "{a: 1}\n".to_owned() + &lines(15_000, |_| format!("{{oops {:10000}x}}", "")),
    );
    within_rule(&p, 10_000, "load many.json -TABLE t -CREATE -SCRIPT a.sql -REJECTS r").exits(6);
}
