//! Reading a collection in ranges of `_id`, which can run side by side and resume where they stopped.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::SavedBson;
use super::key::any_of;
use super::query::Query;
use super::server::Server;
use super::session::{Reply, Session};
use super::{Namespace, fetch};
use crate::error::Result;
use crate::format::documents::Documents;
use crate::format::raw::{self, Value};
use crate::runtime::signal;

/// Each bound is a document `{_id: …}`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Range {
    pub after: Option<SavedBson>,
    pub up_to: Option<SavedBson>,
}

fn bson(document: bson::RawDocumentBuf) -> Vec<u8> {
    document.into_bytes()
}

impl Range {
    /// The bound at `document`.
    pub fn bound(document: &[u8]) -> Option<SavedBson> {
        raw::get(document, "_id")
            .map(|id| SavedBson(raw::build(|bound| raw::put(bound, "_id", id))))
    }

    /// A plain `$gt` compares within one BSON type. `$expr` crosses types, and still uses the index.
    pub fn narrow(&self, query: &Query) -> Query {
        let mut field = Vec::new();
        raw::push_string(&mut field, b"$_id");
        let mut query = Query { sort: Some(bson(bson::rawdoc! { "_id": 1 })), ..query.clone() };
        for (operator, bound) in [("$gt", &self.after), ("$lte", &self.up_to)] {
            let Some(id) = bound.as_ref().and_then(|bound| raw::get(&bound.0, "_id")) else {
                continue;
            };
            let literal = raw::build(|out| raw::put(out, "$literal", id));
            let operands =
                [Value { kind: raw::kind::STRING, bytes: &field }, Value::document(&literal)];
            query = query.and(&raw::build(|out| {
                raw::put_document(out, "$expr", |test| raw::put_array(test, operator, operands))
            }));
        }
        query
    }

    /// Gives each of the range's replies to `take`, and reopens the cursor when it is lost.
    pub async fn forward(
        mut self,
        server: &Arc<Server>,
        namespace: &Namespace,
        query: &Query,
        mut take: impl AsyncFnMut(Documents) -> Result<()>,
    ) -> Result<()> {
        let (mut retries, mut take_failed) = (server.retry.start(), false);
        loop {
            let (mut session, rest) = (Session::start(server).await?, self.narrow(query));
            let cursor =
                signal::unless_raised(fetch::open(&mut session, namespace, &rest)).await??;
            let forwarded = fetch::forward(&mut session, cursor, async |reply: Reply| {
                let documents = reply.into_documents();
                self.after = documents.last().and_then(Self::bound).or(self.after.take());
                retries = server.retry.start();
                take(documents).await.inspect_err(|_| take_failed = true)
            });
            match forwarded.await {
                Err(error) if error.allows_new_cursor() && !take_failed => {
                    retries.pause(error).await?
                }
                forwarded => return forwarded,
            }
        }
    }
}

/// At most `count` ranges of about equal size, which together hold every `_id`. If it has sampled
/// documents for that, it also returns their mean size.
pub async fn split(
    session: &mut Session,
    namespace: &Namespace,
    count: usize,
) -> Result<(Vec<Range>, Option<usize>)> {
    let (mut ranges, mut mean_size) = (vec![Range::default()], None);
    if count > 1 {
        let sample = [
            bson::rawdoc! { "$sample": { "size": 32 * count as i64 } },
            bson::rawdoc! { "$group": { "_id": "$_id" } },
            bson::rawdoc! { "$sort": { "_id": 1 } },
        ];
        let ids = aggregate(session, namespace, sample.map(bson).into()).await?;
        let step = ids.len().div_ceil(count).max(1);
        mean_size = mean_size_of(session, namespace, &ids).await?;
        for bound in ids.iter().step_by(step).skip(1).filter_map(|id| Range::bound(id)) {
            let last = ranges.len() - 1;
            ranges[last].up_to = Some(bound.clone());
            ranges.push(Range { after: Some(bound), up_to: None });
        }
    }
    Ok((ranges, mean_size))
}

/// Asked apart from the sample, which for a small collection would have to sort whole documents.
async fn mean_size_of(
    session: &mut Session,
    namespace: &Namespace,
    ids: &[Vec<u8>],
) -> Result<Option<usize>> {
    let some = ids.iter().step_by(ids.len().div_ceil(32).max(1));
    let ids: Vec<_> = some.filter_map(|id| raw::get(id, "_id")).collect();
    let stages = vec![
        raw::build(|stage| raw::put(stage, "$match", Value::document(&any_of("_id", &ids)))),
        bson(
            bson::rawdoc! { "$group": { "_id": 0, "bytes": { "$sum": { "$bsonSize": "$$ROOT" } } } },
        ),
    ];
    let total = aggregate(session, namespace, stages).await?.pop();
    Ok(total.and_then(|it| (raw::get(&it, "bytes")?.as_integer()? as usize).checked_div(ids.len())))
}

async fn aggregate(
    session: &mut Session,
    namespace: &Namespace,
    stages: Vec<Vec<u8>>,
) -> Result<Vec<Vec<u8>>> {
    let query = Query { pipeline: Some(stages), ..Query::default() };
    fetch::all(session, query.command(namespace)).await
}

/// The condition for the share `index`, from 0, of `count`.
pub fn share(index: u32, count: u32) -> Vec<u8> {
    let remainder =
        bson::rawdoc! { "$abs": { "$mod": [{ "$toHashedIndexKey": "$_id" }, i64::from(count)] } };
    bson(bson::rawdoc! { "$expr": { "$eq": [remainder, i64::from(index)] } })
}
