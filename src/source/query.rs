//! A query's results as a source. Its chunks are parts of the server's replies, with no copy.

use futures_util::{StreamExt, TryStreamExt, stream};

use crate::error::Result;
use crate::format::documents::{Documents, FULL_BYTES};
use crate::mongo::query::{BATCH_SIZE, Query};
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
    /// The mean size of a document, by which several ranges keep their replies within bounds.
    pub document_bytes: Option<usize>,
    /// Small chunks stay in the cache, and large ones save a server at the other end round trips.
    pub chunk_bytes: usize,
}

/// The replies of all ranges. Each has one that is being passed on, and one that is being fetched.
const REPLY_BYTES: usize = 32 * 1024 * 1024;

impl<'a> QuerySource<'a> {
    pub fn new(session: Session, namespace: &'a Namespace, query: Query) -> Self {
        Self {
            session,
            namespace,
            query,
            ranges: Vec::new(),
            document_bytes: None,
            chunk_bytes: FULL_BYTES / 2,
        }
    }
}

/// A range, by its index, and the bound after which it now starts.
pub type RangePassed = Option<(usize, SavedBson)>;

impl Source for QuerySource<'_> {
    type Position = RangePassed;

    async fn feed(self, feed: Feed<RangePassed>) -> Result<()> {
        let Self { mut session, namespace, mut query, ranges, document_bytes, chunk_bytes } = self;
        let name = namespace.to_string().into();
        let send = async |range: Option<usize>, documents: Documents| {
            for part in documents.split(feed.chunk_records, feed.chunk_bytes(chunk_bytes)) {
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
        let fitting =
            document_bytes.map_or(usize::MAX, |bytes| REPLY_BYTES / 2 / bytes.max(1)).max(1);
        if document_bytes.is_some() {
            query.batch_size =
                Some((fitting / ranges.len()).clamp(
                    1,
                    if session.server.is_distant { usize::MAX } else { BATCH_SIZE as usize },
                ) as u32);
        }
        let readers = ranges.into_iter().enumerate().map(|(index, range)| {
            let send = &send;
            range.forward(&session.server, namespace, &query, async move |it| {
                send(Some(index), it).await
            })
        });
        stream::iter(readers).buffer_unordered(fitting).try_collect().await
    }
}
