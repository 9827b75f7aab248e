//! A run that has been superseded or killed changes nothing afterwards.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Pair, pair};
use crate::support::proxy::{Moment, Proxy};
use crate::support::*;

/// Holds each use of `command` from the `first`th on its way to the target, until the flag is cleared.
fn hold(s: &mut Pair, command: &'static str, first: usize) -> (Proxy, Arc<AtomicBool>) {
    let is_held = Arc::new(AtomicBool::new(true));
    let flag = is_held.clone();
    let proxy = Proxy::intercepting(&mut s.to, command, move |moment, n| {
        if moment == Moment::Request && n >= first {
            eventually("it is released", || !flag.load(Ordering::SeqCst));
        }
        false
    });
    (proxy, is_held)
}

#[test]
fn the_load_of_a_superseded_run_leaves_no_trace() {
    for (command, options) in [
        ("insert", doc! {}),
        ("commitTransaction", doc! {}),
        ("insert", doc! { "capped": true, "size": 1 << 24 }),
    ] {
        let mut s = pair();
        let (direct, is_capped) = (s.to.uri.clone(), !options.is_empty());
        s.from.command(Document::from_iter(doc! { "create": "c" }.into_iter().chain(options)));
        s.from.fill(20_000);
        let (proxy, is_held) = hold(&mut s, command, 1);
        let line = s.line(
            "S.c,T.c",
            "-CREATE -CHECKPOINTCOLLECTION T.checkpoints -ONCE -RETRY retryInterval=0.1",
        );
        let old = s.to.start(&line);
        eventually("a batch is on its way", || proxy.seen() > 1);
        s.from.delete("c", doc! { "_id": { "$gte": 100 } });
        s.to.run(&format!("{line} -H {direct}")).ok();
        is_held.store(false, Ordering::SeqCst);
        old.wait().fails(1, "taken over");
        // No transaction can hold a capped collection, so there the old run asks for a repair.
        if is_capped {
            s.to.run(&line).ok();
        }
        s.assert_mirrored();
    }
}

#[test]
fn a_write_that_outlives_its_killed_run_never_lands() {
    let servers = [Mongod::start(&[]), Mongod::replica_set::<1>(&[]).into_iter().next().unwrap()];
    for server in &servers {
        let s = Pair { from: place(), to: Place::on(server) };
        s.from.insert("c", [doc! { "_id": 1, "v": 0 }]);
        let line = s.line("S.c,T.c", "-CREATE -CHECKPOINT k");
        s.to.run(&format!("{line} -ONCE")).ok();
        let held = doc! { "failCommands": ["update"], "appName": "mongopipe", "blockConnection": true, "blockTimeMS": 3000 };
        let set = server
            .admin(
                doc! { "configureFailPoint": "failCommand", "mode": { "times": 1 }, "data": held },
            )
            .unwrap();
        let running = s.to.start(&line);
        s.from.update("c", doc! {}, doc! { "$set": { "v": 1 } });
        let entered = set.get_i32("count").unwrap() + 1;
        server.admin(doc! { "waitForFailPoint": "failCommand", "timesEntered": entered, "maxTimeMS": 60_000 }).unwrap();
        drop(running);
        s.from.update("c", doc! {}, doc! { "$set": { "v": 2 } });
        s.to.run(&format!("{line} -ONCE")).ok();
        eventually("no write is left", || {
            let found = server.admin(doc! { "currentOp": 1, "appName": "mongopipe", "command.update": "c", "active": true }).unwrap();
            found.get_array("inprog").unwrap().is_empty()
        });
        assert_eq!(s.to.stored("c"), [doc! { "_id": 1, "v": 2 }]);
    }
}

#[test]
fn a_commit_that_the_network_delays_past_a_kill_fails() {
    let mut s = pair();
    s.from.insert("c", [doc! { "_id": 1 }]);
    let (direct, line) = (s.to.uri.clone(), s.line("S.c,T.c", "-CREATE -CHECKPOINT k -ONCE"));
    let (proxy, is_held) = hold(&mut s, "commitTransaction", 0);
    let running = s.to.start(&line);
    eventually("the commit is on its way", || proxy.seen() == 1);
    drop(running);
    s.from.delete("c", doc! {});
    s.to.run(&format!("{line} -H {direct}")).ok();
    is_held.store(false, Ordering::SeqCst);
    eventually("it has arrived", || proxy.answered() == 1);
    assert_eq!(s.to.count("c"), 0);
}

#[test]
fn a_run_goes_on_after_a_commit_whose_outcome_it_never_learns() {
    let [server] = Mongod::replica_set(&[]);
    let s = Pair { from: place(), to: Place::on(&server) };
    s.from.fill(3);
    let interrupted =
        doc! { "failCommands": ["commitTransaction"], "appName": "mongopipe", "errorCode": 11601 };
    server.admin(doc! { "configureFailPoint": "failCommand", "mode": { "times": 4 }, "data": interrupted }).unwrap();
    let mut running = s.to.start(&s.line("S.c,T.c", "-CREATE -ONCE -RETRY retryInterval=0.1"));
    eventually("it ends", || running.has_ended());
    running.wait().ok().says("going back");
    s.assert_mirrored();
}
