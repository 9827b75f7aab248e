//! Running a query. The next reply is fetched while another thread works on the last.

use std::time::Duration;

use tokio::sync::mpsc;

use super::Namespace;
use super::query::{BATCH_SIZE, Query, projection_of};
use super::session::{Command, Cursor, Pace, Reply, Session};
use crate::error::Result;
use crate::format::documents::{Accept, Consumer};
use crate::format::raw::{self, Value};

/// Well inside the shortest session timeout that a server can be given, which is a minute.
const KEEP_ALIVE: Duration = Duration::from_secs(20);
pub const PACE: Pace = Pace { batch_size: BATCH_SIZE, wait: None };

pub async fn open(session: &mut Session, namespace: &Namespace, query: &Query) -> Result<Cursor> {
    if query.needs_primary {
        session.read_from_primary();
    }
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
pub async fn fetch<S: Accept>(
    session: &mut Session,
    namespace: &Namespace,
    query: &Query,
    sink: S,
) -> Result<S> {
    let cursor = open(session, namespace, query).await?;
    drain(session, cursor, sink).await
}

/// Gives the rest of a cursor's results to `sink`.
pub async fn drain<S: Accept>(session: &mut Session, mut cursor: Cursor, mut sink: S) -> Result<S> {
    let Some(first) = session.next_reply(&mut cursor).await? else { return Ok(sink) };
    let consume = |sink: &mut S, reply: Reply| {
        reply.documents().try_for_each(|document| sink.accept(document))
    };
    // A thread takes longer to start than a short result takes to encode, and no sink blocks on so little.
    if first.is_last() && first.bytes().len() < 8 * 1024 {
        return consume(&mut sink, first).map(|()| sink);
    }
    let consumer = Consumer::start(sink, consume);
    // A queue that has closed has an error of its own, which `finish` gives.
    let _ = consumer.queue.send(first).await;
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
    // Only `find` takes these, so its results are counted here.
    if query.pipeline.is_none() && query.filter_has(&["$where", "$near", "$nearSphere", "$geoNear"])
    {
        let ids =
            Query { sort: None, projection: Some(projection_of(&["_id".into()])), ..query.clone() };
        let mut count = 0;
        visit(session, session.with_read_concern(ids.command(namespace))?, |_| count += 1).await?;
        return Ok(count);
    }
    let result = first(session, namespace, &query.counting()).await?;
    let count = result.and_then(|result| raw::get(&result, "n").and_then(Value::as_integer));
    Ok(count.unwrap_or_default().unsigned_abs())
}
