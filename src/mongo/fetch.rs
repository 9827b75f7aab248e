//! Running a query. The next reply is fetched while another thread works on the last.

use std::time::Duration;

use tokio::sync::Notify;

use super::Namespace;
use super::query::{BATCH_SIZE, Query, projection_of};
use super::session::{Command, Cursor, Pace, Reply, Session};
use crate::error::Result;
use crate::format::print::Accept;
use crate::format::raw::{self, Value};
use crate::runtime::signal;
use crate::runtime::task::Worker;

/// Well inside the shortest session timeout that a server can be given, which is a minute.
const KEEP_ALIVE: Duration = Duration::from_secs(20);
pub const PACE: Pace = Pace { batch_size: BATCH_SIZE, wait: None };

pub async fn open(session: &mut Session, namespace: &Namespace, query: &Query) -> Result<Cursor> {
    if query.needs_primary {
        session.read_from_primary();
    }
    // Over a long link the round trips cost most, so replies are as large as the server makes them.
    let usual = if session.server.is_distant { 1 << 20 } else { BATCH_SIZE };
    let pace = Pace { batch_size: query.batch_size.unwrap_or(usual), ..PACE };
    session.open(session.with_read_concern(query.command(namespace))?, pace).await
}

/// Gives each reply to `take`, and fetches the next meanwhile. Nothing cancels `take`.
pub async fn forward(
    session: &mut Session,
    mut cursor: Cursor,
    mut take: impl AsyncFnMut(Reply) -> Result<()>,
) -> Result<()> {
    let mut next = session.next_reply(&mut cursor).await?;
    while let Some(reply) = next {
        if reply.is_last() {
            return take(reply).await;
        }
        let taken = Notify::new();
        let taking = async {
            // The driver takes a few turns to send the request, which workers would hold up.
            for _ in 0..3 {
                tokio::task::yield_now().await;
            }
            take(reply).await.map(|()| taken.notify_one())
        };
        let fetching = async {
            let next = signal::unless_raised(session.next_reply(&mut cursor)).await.flatten();
            while tokio::time::timeout(KEEP_ALIVE, taken.notified()).await.is_err() {
                session.keep_alive().await;
            }
            Ok(next)
        };
        next = tokio::try_join!(fetching, taking)?.0?;
    }
    Ok(())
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
    let consume =
        |reply: Reply| move |sink: &mut S| reply.documents().try_for_each(|it| sink.accept(it));
    // A thread takes longer to start than a short result takes to encode, and no sink blocks on so little.
    if first.is_last() && first.bytes().len() < 8 * 1024 {
        return consume(first)(&mut sink).map(|()| sink);
    }
    let worker = Worker::start(sink);
    let mut last = Box::pin(worker.run(consume(first)));
    let take =
        async |reply| std::mem::replace(&mut last, Box::pin(worker.run(consume(reply)))).await;
    let fetched = forward(session, cursor, take).await;
    // What was fetched before a failure is still printed.
    fetched.and(last.await)?;
    worker.finish(Ok).await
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
        let ids = Query { sort: None, projection: Some(projection_of(&["_id"])), ..query.clone() };
        let mut count = 0;
        visit(session, session.with_read_concern(ids.command(namespace))?, |_| count += 1).await?;
        return Ok(count);
    }
    let result = first(session, namespace, &query.counting()).await?;
    let count = result.and_then(|result| raw::get(&result, "n").and_then(Value::as_integer));
    Ok(count.unwrap_or_default().unsigned_abs())
}
