//! Sessions whose ids are known before they are used, so that a later run can end what they have
//! left running. The server goes on with a write after its client has died.

use std::sync::{Arc, PoisonError};
use std::time::Duration;

use super::{Command, FIRST_WRITE_NUMBER, Session, about_sessions, id_of};
use crate::error::Result;
use crate::format::raw::{self, Value};
use crate::mongo::server::Server;
use crate::mongo::{SavedBson, fetch, query};
use crate::runtime::{retry, signal};

const POLL: Duration = Duration::from_millis(20);

/// Has the server keep `count` idle sessions for transactions, and as many for other commands, and
/// gives their ids. While no more than these are in use at once, no others are used.
pub async fn reserve(server: &Arc<Server>, count: usize) -> Result<Vec<SavedBson>> {
    let mut fresh = Vec::new();
    for _ in 0..2 * count {
        fresh.push(server.client.start_session().causal_consistency(false).await?);
    }
    let mut transactions = server.idle_transactions.lock().unwrap_or_else(PoisonError::into_inner);
    let mut others = server.idle_sessions.lock().unwrap_or_else(PoisonError::into_inner);
    let lacking = count.saturating_sub(others.len());
    others.extend(fresh.drain(..lacking).map(|driver| (driver, FIRST_WRITE_NUMBER)));
    fresh.truncate(count.saturating_sub(transactions.len()));
    transactions.extend(fresh);
    let drivers = others.iter().map(|(driver, _)| driver).chain(&*transactions);
    drivers.map(|driver| id_of(driver).map(SavedBson)).collect()
}

/// Rolls back their transactions, stops their commands, and waits until those have ended.
pub async fn end(server: &Arc<Server>, ids: &[SavedBson]) -> Result<()> {
    // To `killSessions`, an empty list means all of the user's.
    if ids.is_empty() {
        return Ok(());
    }
    let ids: Vec<_> = ids.iter().map(|id| &id.0[..]).collect();
    let uuids = ids.iter().filter_map(|id| raw::get(id, "id"));
    let theirs = raw::build(|filter| {
        raw::put_document(filter, "lsid.id", |test| raw::put_array(test, "$in", uuids))
    });
    let own_operations = bson::rawdoc! { "localOps": true };
    let stages =
        [query::stage("$currentOp", own_operations.as_bytes()), query::stage("$match", &theirs)];
    let running = query::with_pipeline(Command::on_database("admin", "aggregate"), &stages, 100);
    // The driver hands out abandoned sessions again, and one of those to end would wait for itself.
    let mut skipped = Vec::new();
    let driver = loop {
        let driver = server.client.start_session().causal_consistency(false).await?;
        if !ids.contains(&&id_of(&driver)?[..]) {
            break Some(driver);
        }
        skipped.push(driver);
    };
    let mut session = Session {
        server: server.clone(),
        driver,
        write_number: None,
        reads_from_primary: true,
        is_unanswered: false,
    };
    let ending = async {
        loop {
            session.send(about_sessions("killSessions", &ids)).await?;
            let is_active = |it: &Vec<u8>| raw::get(it, "active").is_some_and(Value::is_true);
            if !fetch::all(&mut session, running.clone()).await?.iter().any(is_active) {
                return Ok(());
            }
            tokio::time::sleep(POLL).await;
        }
    };
    let ended: Result<()> =
        signal::unless_raised(retry::explain_wait("the writes of an earlier run to end", ending))
            .await?;
    match ended {
        // Firestore lacks these commands.
        Err(error) if error.code().is_some() && !crate::mongo::classify::can_resume(&error) => {
            Ok(())
        }
        ended => ended.map_err(super::without_effect),
    }
}
