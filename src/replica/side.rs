//! Reading the documents at either end of a route, by the source's `_id`.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::route::Route;
use crate::error::Result;
use crate::format::raw::{self, Value};
use crate::mongo::key::{any_of, identity};
use crate::mongo::query::{BATCH_SIZE, Query, ReadAt, projection_of};
use crate::mongo::server::Server;
use crate::mongo::session::{Reply, Session};
use crate::mongo::{Namespace, fetch};

/// Small events can stand for large documents, so only this much of them is read at a time.
pub const MOST_BYTES: usize = 16 * 1024 * 1024;

/// Documents by the [`identity`] of the source's `_id`. Under a collation the server also answers
/// with other spellings of an id, which no one asks this for: each spelling has events of its own.
#[derive(Default)]
pub struct Found(HashMap<Vec<u8>, Vec<Vec<u8>>>);

impl Found {
    /// How many ids it has documents for.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn take(&mut self, id: Value) -> Vec<Vec<u8>> {
        self.0.remove(&identity([Some(id)])).unwrap_or_default()
    }
}

/// How many more bytes of documents may be read.
pub struct Room(usize);

impl Room {
    /// What belongs to one id must be read whatever its size.
    pub fn for_ids(count: usize) -> Self {
        Self(if count > 1 { MOST_BYTES } else { usize::MAX })
    }
}

pub struct Side<'a> {
    server: &'a Arc<Server>,
    namespace: &'a Namespace,
    /// The field that holds the source's `_id`.
    pub field: &'static str,
    query: Query,
}

impl<'a> Side<'a> {
    pub fn source(server: &'a Arc<Server>, route: &'a Route, read_at: Option<ReadAt>) -> Self {
        let query = Query { filter: route.filter.clone(), read_at, ..Query::default() };
        Self { server, namespace: &route.source, field: "_id", query }
    }

    pub fn target(server: &'a Arc<Server>, route: &'a Route) -> Self {
        Self { server, namespace: &route.target, field: route.id_field(), query: Query::default() }
    }

    /// The same, whose documents have only their ids.
    pub fn ids_only(mut self) -> Self {
        self.query.projection = Some(projection_of(&[self.field]));
        self
    }

    pub async fn is_empty(&self) -> Result<bool> {
        let query = Query { projection: Some(projection_of(&["_id"])), ..self.query.clone() };
        let session = &mut Session::for_writing(self.server).await?;
        Ok(fetch::first(session, self.namespace, &query).await?.is_none())
    }

    /// Gives `take` all of its documents, a reply at a time.
    pub async fn scan(&self, take: impl AsyncFnMut(Reply) -> Result<()>) -> Result<()> {
        let mut session = Session::for_writing(self.server).await?;
        let cursor = fetch::open(&mut session, self.namespace, &self.query).await?;
        fetch::forward(&mut session, cursor, take).await
    }

    /// Its documents for `ids`, or `None` if they are more than there is room for.
    pub async fn documents(&self, ids: &[Value<'_>], room: &mut Room) -> Result<Option<Found>> {
        let (mut session, mut found) = (Session::for_writing(self.server).await?, Found::default());
        // An answer for one part may hold another part's id, under a collation, and must not count twice.
        let mut earlier = HashSet::default();
        for ids in ids.chunks(BATCH_SIZE as usize) {
            earlier.extend(
                found.0.keys().filter(|key| !earlier.contains(*key)).cloned().collect::<Vec<_>>(),
            );
            let mut cursor = fetch::open(
                &mut session,
                self.namespace,
                &self.query.and(&any_of(self.field, ids)),
            )
            .await?;
            while let Some(reply) = session.next_reply(&mut cursor).await? {
                let Some(left) = room.0.checked_sub(reply.bytes().len()) else { return Ok(None) };
                room.0 = left;
                for document in reply.documents() {
                    let key = raw::get(document, self.field).map(|id| identity([Some(id)]));
                    if let Some(key) = key.filter(|key| !earlier.contains(key)) {
                        found.0.entry(key).or_default().push(document.to_vec());
                    }
                }
            }
        }
        Ok(Some(found))
    }

    /// Whether it has a document for each of `ids`.
    pub async fn holds(self, ids: &[Value<'_>]) -> Result<Vec<bool>> {
        let found =
            self.ids_only().documents(ids, &mut Room(usize::MAX)).await?.unwrap_or_default();
        Ok(ids.iter().map(|id| found.0.contains_key(&identity([Some(*id)]))).collect())
    }
}

/// The parts of a list, from the first. A part that proves too large is put back as its two halves.
pub struct Parts<'a, T>(Vec<&'a [T]>);

impl<'a, T> Parts<'a, T> {
    pub fn of(all: &'a [T]) -> Self {
        Self(Vec::from_iter((!all.is_empty()).then_some(all)))
    }

    pub fn next(&mut self) -> Option<&'a [T]> {
        self.0.pop()
    }

    pub fn halve(&mut self, part: &'a [T]) {
        let (first, second) = part.split_at(part.len() / 2);
        self.0.extend([second, first]);
    }
}
