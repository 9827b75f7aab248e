//! Running a query. The next reply is fetched while another thread works on the last.

use std::time::Duration;

use tokio::sync::mpsc;

use super::Namespace;
use super::query::{BATCH_SIZE, Query};
use super::session::{Command, Cursor, Pace, Reply, Session};
use crate::batch::{Consumer, Sink};
use crate::error::Result;
use crate::format::raw::{self, Value};

/// Well inside the shortest session timeout that a server can be given, which is a minute.
const KEEP_ALIVE: Duration = Duration::from_secs(20);
const PACE: Pace = Pace { batch_size: BATCH_SIZE, wait: None };

pub async fn open(session: &mut Session, namespace: &Namespace, query: &Query) -> Result<Cursor> {
    // Over a long link the round trips cost most, so replies are as large as the server makes them.
    let pace = if session.server.is_distant { Pace { batch_size: 1 << 20, ..PACE } } else { PACE };
    session.open(session.with_read_concern(query.command(namespace))?, pace).await
}

/// Queues the cursor's replies, as `wrap` makes them, until it ends or the queue closes.
/// Returns whether it ended.
pub async fn forward<T>(
    session: &mut Session,
    mut cursor: Cursor,
    queue: &mpsc::Sender<T>,
    mut wrap: impl FnMut(Reply) -> T,
) -> Result<bool> {
    loop {
        let place = match tokio::time::timeout(KEEP_ALIVE, queue.reserve()).await {
            Ok(Ok(place)) => place,
            Ok(Err(_closed)) => return Ok(false),
            Err(_slow_reader) => {
                session.keep_alive().await;
                continue;
            }
        };
        let Some(reply) = session.next_reply(&mut cursor).await? else { return Ok(true) };
        let is_last = reply.is_last();
        place.send(wrap(reply));
        if is_last {
            return Ok(true);
        }
    }
}

/// Gives every result to `sink`.
pub async fn fetch<S: Sink>(
    session: &mut Session,
    namespace: &Namespace,
    query: &Query,
    sink: S,
) -> Result<S> {
    // Started first, so that the thread comes up while the server works.
    let consumer = Consumer::start(sink, |sink, reply: Reply| {
        reply.documents().try_for_each(|document| sink.accept(document))
    });
    let cursor = open(session, namespace, query).await?;
    let fetched = forward(session, cursor, &consumer.queue, |reply| reply).await;
    let sink = consumer.finish().await?;
    fetched.map(|_| sink)
}

/// Shows every result of a cursor command to `visit`, on this thread.
pub async fn visit(
    session: &mut Session,
    command: Command,
    mut visit: impl FnMut(&[u8]),
) -> Result<()> {
    let mut cursor = session.open(command, PACE).await?;
    while let Some(reply) = session.next_reply(&mut cursor).await? {
        reply.documents().for_each(&mut visit);
    }
    Ok(())
}

/// The results of a command that has few.
pub async fn all(session: &mut Session, command: Command) -> Result<Vec<Vec<u8>>> {
    let mut documents = Vec::new();
    visit(session, command, |document| documents.push(document.to_vec())).await?;
    Ok(documents)
}

pub async fn first(
    session: &mut Session,
    namespace: &Namespace,
    query: &Query,
) -> Result<Option<Vec<u8>>> {
    let command = Query { limit: Some(1), ..query.clone() }.command(namespace);
    Ok(all(session, session.with_read_concern(command)?).await?.pop())
}

/// Counts by aggregation: the `count` command may estimate, and transactions refuse it.
pub async fn count(session: &mut Session, namespace: &Namespace, query: &Query) -> Result<u64> {
    let result = first(session, namespace, &query.counting()).await?;
    let count = result.and_then(|result| raw::get(&result, "n").and_then(Value::as_integer));
    Ok(count.unwrap_or_default().unsigned_abs())
}
