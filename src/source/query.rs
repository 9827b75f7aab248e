//! A query's results as a source. Its chunks are parts of the server's replies, with no copy.

use futures_util::future::try_join_all;

use crate::error::Result;
use crate::format::documents::{Documents, FULL_BYTES, FULL_RECORDS};
use crate::mongo::query::Query;
use crate::mongo::scan::Range;
use crate::mongo::session::{Reply, Session};
use crate::mongo::{Namespace, SavedBson, fetch};
use crate::pipeline::{Chunk, Feed, Source};

pub struct QuerySource<'a> {
    pub session: Session,
    pub namespace: &'a Namespace,
    pub query: Query,
    /// Ranges of `_id` are read side by side, and each goes on after a lost cursor. With none, one
    /// cursor reads in the query's own order.
    pub ranges: Vec<Range>,
}

/// A range, by its index, and the bound after which it now starts.
pub type RangePassed = Option<(usize, SavedBson)>;

impl Source for QuerySource<'_> {
    type Position = RangePassed;

    async fn feed(self, feed: Feed<RangePassed>) -> Result<()> {
        let Self { mut session, namespace, query, ranges } = self;
        let name = namespace.to_string().into();
        let send = async |range: Option<usize>, documents: Documents| {
            for part in documents.split(FULL_RECORDS, FULL_BYTES) {
                let position = range.and_then(|range| Some((range, Range::bound(part.last()?)?)));
                feed.send(Chunk::of(&name, part, position)).await?;
            }
            Ok(())
        };
        if ranges.is_empty() {
            let cursor = fetch::open(&mut session, namespace, &query).await?;
            let take = async |reply: Reply| send(None, reply.into_documents()).await;
            return fetch::forward(&mut session, cursor, take).await;
        }
        let readers = ranges.into_iter().enumerate().map(|(index, range)| {
            let send = &send;
            range.forward(&session.server, namespace, &query, async move |it| {
                send(Some(index), it).await
            })
        });
        try_join_all(readers).await.map(drop)
    }
}
