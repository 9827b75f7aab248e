//! Removing what was stored of a file that has changed since. Doing it twice does no harm.

use std::sync::Arc;

use bson::oid::ObjectId;
use bson::rawdoc;

use super::Ingest;
use super::store::{self, FILE_SHIFT, Recipe};
use crate::error::{Error, Result};
use crate::folder::Earlier;
use crate::format::raw::{self, Value};
use crate::mongo::key::put_equals;
use crate::mongo::query::Query;
use crate::mongo::server::Server;
use crate::mongo::session::Session;
use crate::mongo::write::{Order, Statement, Writer, deletion};
use crate::mongo::{catalog, fetch};
use crate::pipeline::{self, Ack, Batch, Encode, Sink, Tracker, Write};
use crate::runtime::trace;

/// Adds to `deleted` as it goes, since it may fail halfway.
pub async fn remove(
    ingest: &Arc<Ingest>,
    server: &Arc<Server>,
    recipe: &Recipe,
    Earlier { file, is_intact }: Earlier,
    deleted: &mut u64,
) -> Result<()> {
    let mut session = Session::for_writing(server).await?;
    let collection = catalog::describe(&mut session, &ingest.namespace).await?;
    let mut remover = Remover {
        writer: Writer { session: &mut session, namespace: &ingest.namespace, order: Order::Any },
        recipe,
        is_time_series: collection.is_some_and(|collection| collection.is_time_series()),
        deleted,
    };
    let [first, end] = [file.index, file.index + 1]
        .map(|index| ObjectId::from_bytes(recipe.seed.id((index as u64) << FILE_SHIFT)));
    if is_intact {
        let (source, _) = store::source(ingest, recipe, vec![file]);
        pipeline::run(source, &ingest.stages, &mut remover, &mut Tracker::of(())).await?;
    } else {
        trace::warn(format_args!(
            "{} was rewritten, so any of its earlier records that brought their own _id stay",
            file.name
        ));
    }
    let range = rawdoc! { "$gte": first, "$lt": end };
    let generated =
        |filter: &mut Vec<u8>| raw::put(filter, "_id", Value::document(range.as_bytes()));
    // A file that stored nothing can be stored again even where nothing can be deleted.
    let any = Query { limit: Some(1), ..Query::matching(raw::build(generated)) };
    if fetch::all(remover.writer.session, any.command(&ingest.namespace)).await?.is_empty() {
        return Ok(());
    }
    remover.delete(&[deletion(generated)]).await
}

/// As a sink, it deletes the documents that equal records with their own `_id`.
struct Remover<'a> {
    writer: Writer<'a>,
    recipe: &'a Recipe,
    is_time_series: bool,
    deleted: &'a mut u64,
}

impl Remover<'_> {
    async fn delete(&mut self, statements: &[Vec<u8>]) -> Result<()> {
        let statements: Vec<_> = statements.iter().map(Vec::as_slice).collect();
        let outcome = self.writer.write_again_if_lost(Statement::DeleteMany, &statements).await?;
        *self.deleted += outcome.counts.deleted;
        outcome.unless_refused().map(drop)
    }
}

impl Sink for Remover<'_> {
    type Encoded = ();

    fn encoder(&self) -> Encode<()> {
        Arc::new(|_| Ok(()))
    }

    async fn write(&mut self, Batch { mut documents, .. }: Batch, (): ()) -> Result<Write> {
        // The document that a duplicate collided with is another file's, even if it is equal.
        documents.retain(|document, origin| {
            raw::get(document, "_id").is_some() && !self.recipe.receipt.is_duplicate(origin.number)
        });
        if self.is_time_series && !documents.is_empty() {
            return Err(Error::refused("in a time series, their own _id does not identify them"));
        }
        // The comparison is in order, and the server has put `_id` first.
        let documents = self.recipe.seed.give_ids(documents);
        let statements: Vec<_> = documents.iter().map(|(it, _)| deletion_of(it)).collect();
        self.delete(&statements).await.map(|()| Write::Done(Ack::default()))
    }
}

/// Deletes the stored document only if it equals `document`.
fn deletion_of(document: &[u8]) -> Vec<u8> {
    let mut root = Vec::new();
    raw::push_string(&mut root, b"$$ROOT");
    let literal = raw::build(|out| raw::put(out, "$literal", Value::document(document)));
    let sides = [Value { kind: raw::kind::STRING, bytes: &root }, Value::document(&literal)];
    deletion(|filter| {
        put_equals(filter, "_id", raw::get(document, "_id").unwrap_or(Value::NULL));
        raw::put_document(filter, "$expr", |test| raw::put_array(test, "$eq", sides));
    })
}
