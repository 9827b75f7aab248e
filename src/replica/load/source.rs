//! The collections that are to be loaded, as one source.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::sink::Filling;
use crate::error::Result;
use crate::format::documents::{Documents, FULL_BYTES};
use crate::format::json::OwnedValue;
use crate::format::raw;
use crate::mongo::key::identity;
use crate::mongo::query::{Query, ReadAt};
use crate::mongo::scan::Range;
use crate::mongo::server::Server;
use crate::mongo::session::{Reply, Session};
use crate::mongo::{SavedBson, fetch};
use crate::pipeline::{Chunk, Feed, File, Source};
use crate::replica::route::id_of;
use crate::replica::target::Target;

/// One collection's load.
pub struct Reading {
    pub target: Arc<Target>,
    pub rest: Range,
    pub filling: Filling,
}

pub struct Collections<'a> {
    pub server: &'a Arc<Server>,
    pub readings: &'a [Reading],
    pub read_at: Option<ReadAt>,
}

#[derive(Default)]
pub struct Passed {
    /// Its index.
    pub reading: usize,
    pub documents: u64,
    pub last: Option<SavedBson>,
    /// The ids that two shards may have. Only a snapshot can tell, since a document may have moved.
    pub twins: Vec<OwnedValue>,
    /// At the end of the collection, how long reading it took.
    pub took: Option<Duration>,
}

impl Source for Collections<'_> {
    type Position = Passed;

    async fn feed(self, feed: Feed<Passed>) -> Result<()> {
        for (index, Reading { target, rest, .. }) in self.readings.iter().enumerate() {
            let (route, started) = (&target.route, Instant::now());
            let stage = (!route.is_verbatim()).then(|| Arc::new(route.clone()) as _);
            let file = File { stage, ..File::named(route.source.to_string().into()) };
            let is_sharded = self.server.is_router() && !target.keeps_natural_order();
            // The load may have stopped between two documents with one `_id`.
            let bound = rest.after.as_ref().and_then(|bound| raw::get(&bound.0, "_id"));
            let mut twins = Vec::from_iter(bound.filter(|_| is_sharded).map(OwnedValue::from));
            let mut previous = Vec::new();
            let mut send = async |documents: Documents| {
                for part in documents.split(feed.chunk_records, FULL_BYTES) {
                    for id in
                        part.iter().filter(|_| is_sharded).map(|(document, _)| id_of(document))
                    {
                        let before = std::mem::replace(&mut previous, identity([Some(id)]));
                        twins.extend((before == previous).then(|| id.into()));
                    }
                    let passed = Passed {
                        reading: index,
                        documents: part.len() as u64,
                        last: part
                            .last()
                            .and_then(Range::bound)
                            .filter(|_| !target.keeps_natural_order()),
                        twins: std::mem::take(&mut twins),
                        took: None,
                    };
                    feed.send(Chunk::from(file.clone(), part, passed)).await?;
                }
                Ok(())
            };
            let query =
                Query { filter: route.filter.clone(), read_at: self.read_at, ..Query::default() };
            if target.keeps_natural_order() {
                let mut session = Session::start(self.server).await?;
                let cursor = fetch::open(&mut session, &route.source, &query).await?;
                fetch::forward(&mut session, cursor, async |it: Reply| {
                    send(it.into_documents()).await
                })
                .await?;
            } else {
                rest.clone().forward(self.server, &route.source, &query, send).await?;
            }
            let end = Passed {
                reading: index,
                twins,
                took: Some(started.elapsed()),
                ..Passed::default()
            };
            feed.send(Chunk::from(file, Documents::default(), end)).await?;
        }
        Ok(())
    }
}
