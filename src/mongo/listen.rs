//! Waiting until a query matches the wanted number of documents.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::query::{self, BATCH_SIZE, Query};
use super::server::Server;
use super::session::{Command, Cursor, Pace, Session};
use super::{Namespace, fetch};
use crate::error::Result;
use crate::format::raw::{self, EMPTY_DOCUMENT};
use crate::runtime::trace;

const POLL: Duration = Duration::from_millis(200);
/// A match can come with no change to the collection: through `$$NOW`, or a `$lookup`.
const LOOK_ANYWAY: Duration = Duration::from_secs(5);

/// What is waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    Exactly(u64),
    AtLeast(u64),
}

impl Expect {
    pub fn allows(self, count: u64) -> bool {
        match self {
            Self::Exactly(wanted) => count == wanted,
            Self::AtLeast(wanted) => count >= wanted,
        }
    }

    async fn holds(
        self,
        session: &mut Session,
        namespace: &Namespace,
        query: &Query,
    ) -> Result<bool> {
        let enough = match self {
            Self::AtLeast(0) => return Ok(true),
            Self::AtLeast(1) => {
                return Ok(fetch::first(session, namespace, query).await?.is_some());
            }
            Self::AtLeast(wanted) => wanted,
            Self::Exactly(wanted) => wanted + 1,
        };
        let limit = Some(query.limit.map_or(enough, |limit| limit.min(enough)));
        Ok(self.allows(fetch::count(session, namespace, &Query { limit, ..query.clone() }).await?))
    }
}

/// Returns whether the matches are as expected, as soon as they are or at `deadline`.
pub async fn until(
    expect: Expect,
    server: &Arc<Server>,
    namespace: &Namespace,
    query: &Query,
    deadline: Option<Instant>,
) -> Result<bool> {
    let mut session = Session::start(server).await?;
    let mut watcher = Session::start(server).await?;
    let mut changes = None;
    // A stream through mongos waits for the slowest shard's clock, which can take ten seconds.
    let mut can_watch = server.has_transactions() && !server.is_router();
    loop {
        if expect.holds(&mut session, namespace, query).await? {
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
