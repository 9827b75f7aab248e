//! Waiting until a query matches something.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::query::{self, BATCH_SIZE, Query};
use super::server::Server;
use super::session::{Command, Cursor, Pace, Session};
use super::{Namespace, fetch};
use crate::error::Result;
use crate::format::raw::{self, EMPTY_DOCUMENT};
use crate::trace;

const POLL: Duration = Duration::from_millis(200);
/// A match can come with no change to the collection: through `$$NOW`, or a `$lookup`.
const LOOK_ANYWAY: Duration = Duration::from_secs(5);

/// Returns whether there is a match, as soon as there is one or at `deadline`.
pub async fn until_match(
    server: &Arc<Server>,
    namespace: &Namespace,
    query: &Query,
    deadline: Option<Instant>,
) -> Result<bool> {
    let mut session = Session::start(server).await?;
    let mut watcher = Session::start(server).await?;
    let mut changes = None;
    let mut can_watch = server.has_transactions();
    loop {
        if fetch::first(&mut session, namespace, query).await?.is_some() {
            return Ok(true);
        }
        let left = deadline
            .map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        if left.is_zero() {
            return Ok(false);
        }
        match &mut changes {
            Some(cursor) => {
                let woken = tokio::time::timeout(left, next_change(&mut watcher, cursor)).await;
                if !matches!(woken, Ok(true)) {
                    changes = None;
                }
            }
            // The query runs again once the stream is open, so no change falls between the two.
            None if can_watch => match watch(&mut watcher, namespace).await {
                Ok(cursor) => changes = Some(cursor),
                Err(error) => {
                    trace::info(format_args!("polling, since there is no change stream: {error}"));
                    can_watch = false;
                }
            },
            None => tokio::time::sleep(left.min(POLL)).await,
        }
    }
}

async fn watch(session: &mut Session, namespace: &Namespace) -> Result<Cursor> {
    let tokens_only = raw::build(|fields| raw::put_bool(fields, "_id", true));
    let stages =
        [query::stage("$changeStream", EMPTY_DOCUMENT), query::stage("$project", &tokens_only)];
    let command = query::with_pipeline(Command::on(namespace, "aggregate"), &stages, 0);
    session.open(command, Pace { batch_size: BATCH_SIZE, wait: Some(Duration::from_secs(1)) }).await
}

/// Waits until it is worth looking again. Returns whether the stream is still open.
async fn next_change(session: &mut Session, cursor: &mut Cursor) -> bool {
    let started = Instant::now();
    while let Ok(Some(reply)) = session.next_reply(cursor).await {
        if reply.documents().next().is_some() || started.elapsed() >= LOOK_ANYWAY {
            return true;
        }
    }
    false
}
