//! Finding the stored document that each record's key matches.

use std::collections::HashMap;

use bson::rawdoc;

use super::key::{Key, any_of, identity};
use super::method::Method;
use super::query::{Query, stage};
use super::session::Session;
use super::{Namespace, fetch};
use crate::error::Result;
use crate::format::documents::Documents;
use crate::format::json::OwnedValue;
use crate::format::raw::{self, Value, kind};

/// The expression for the field of `input` that has exactly this name.
pub(super) fn get_field(name: &[u8], input: Value) -> Vec<u8> {
    raw::build(|out| {
        raw::put_document(out, "$getField", |out| {
            raw::put_document(out, "field", |out| raw::put_string(out, "$literal", name));
            raw::put(out, "input", input);
        })
    })
}

/// Matches the records' keys, and with a key of several fields perhaps others.
fn query_for(key: &Key, records: &[&[u8]]) -> Query {
    let (mut query, mut stages) = (Query::default(), Vec::new());
    for path in &key.0 {
        let values: Vec<_> = records.iter().filter_map(|record| path.find(record)).collect();
        if !path.has_dotted_name() {
            query = query.and(&any_of(path, &values));
            continue;
        }
        // No filter can name such a field, so it gets another name for as long as it is tested.
        let value = get_field(path.as_bytes(), OwnedValue::text("$$ROOT").view());
        stages.extend([
            stage(
                "$set",
                &raw::build(|out| raw::put(out, "mongopipe_key", Value::document(&value))),
            ),
            stage("$match", &any_of("mongopipe_key", &values)),
            rawdoc! { "$unset": "mongopipe_key" }.into_bytes(),
        ]);
    }
    Query { pipeline: Some(stages).filter(|stages| !stages.is_empty()), ..query }
}

/// Shows `visit` a stored document for each key that has one, with the first of `indexes` whose
/// record has that key.
pub async fn stored_for(
    session: &mut Session,
    namespace: &Namespace,
    method: &Method,
    batch: &Documents,
    indexes: &[usize],
    mut visit: impl FnMut(usize, &[u8]),
) -> Result<()> {
    let key = &method.key;
    // Under a collation only the server knows which keys are equal, so each is asked for alone.
    for indexes in indexes.chunks(if method.compares_keys { usize::MAX } else { 1 }) {
        let identities =
            indexes.iter().rev().map(|it| (identity(key.values(batch.document(*it))), *it));
        let mut wanted: HashMap<_, _> = identities.collect();
        let records: Vec<_> = indexes.iter().map(|index| batch.document(*index)).collect();
        let (query, mut retries) = (query_for(key, &records), session.retries());
        let mut take = |stored: &[u8]| match key.values(stored).next().flatten() {
            _ if !method.compares_keys => wanted.drain().for_each(|(_, it)| visit(it, stored)),
            // A stored array matches by its elements.
            Some(array @ Value { kind: kind::ARRAY, .. }) => {
                let with =
                    |first| identity([Some(first)].into_iter().chain(key.values(stored).skip(1)));
                array
                    .items()
                    .filter_map(|it| wanted.remove(&with(it)))
                    .for_each(|it| visit(it, stored))
            }
            _ => wanted
                .remove(&identity(key.values(stored)))
                .into_iter()
                .for_each(|it| visit(it, stored)),
        };
        while let Err(error) = fetch::visit(session, query.command(namespace), &mut take).await {
            if !error.is_transient() {
                return Err(error);
            }
            retries.pause(error).await?;
        }
    }
    Ok(())
}
