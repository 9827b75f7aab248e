//! Inserting each document exactly once, also where the server cannot replay a write.

use std::collections::HashMap;

use super::classify::code;
use super::query::Query;
use super::write::{Order, Outcome, Statement, Writer};
use super::{catalog, fetch};
use crate::error::{Kind, Result};
use crate::format::raw::{self, Value};

impl Writer<'_> {
    /// Inserts documents that each have their `_id` first. `maybe_stored` says that an earlier
    /// run may have stored some of them.
    pub async fn insert(&mut self, documents: &[&[u8]], mut maybe_stored: bool) -> Result<Outcome> {
        let mut retries = self.session.retries();
        loop {
            let outcome = if maybe_stored {
                self.insert_missing(documents).await
            } else {
                self.write(Statement::Insert, documents).await
            };
            match outcome {
                Err(error) if error.kind == Kind::Lost && !self.session.replays_writes() => {
                    maybe_stored = true;
                    retries.pause(error).await.map_err(|error| self.give_up(error))?;
                }
                Err(error) if maybe_stored && error.kind != Kind::OutcomeUnknown => {
                    return Err(self.give_up(error.with_kind(Kind::Lost)));
                }
                outcome => return outcome.map_err(|error| self.give_up(error)),
            }
        }
    }

    /// A stored document with the same bytes is taken for our own earlier write.
    async fn insert_missing(&mut self, documents: &[&[u8]]) -> Result<Outcome> {
        let collection = catalog::describe(self.session, self.namespace).await?;
        let is_time_series = collection.is_some_and(|collection| collection.is_time_series());
        let mut stored = self.find_stored(documents, is_time_series).await?;
        loop {
            let missing: Vec<_> = (0..documents.len()).filter(|index| !stored[*index]).collect();
            let mut outcome = Outcome::default();
            if missing.is_empty() && !is_time_series {
                // A refused write still waits for the write concern, which reading did not.
                self.write(Statement::Insert, &documents[..1.min(documents.len())]).await?;
            }
            let part: Vec<_> = missing.iter().map(|index| documents[*index]).collect();
            outcome.absorb(self.write(Statement::Insert, &part).await?, &missing);
            // The write whose reply was lost may still have been running while we looked.
            let duplicates = outcome
                .refusals
                .iter()
                .filter(|(_, error)| error.kind == Kind::Refused(code::DUPLICATE_KEY));
            let duplicates: Vec<_> = duplicates.map(|(index, _)| *index).collect();
            if !duplicates.is_empty() {
                let now_stored = self.find_stored(documents, is_time_series).await?;
                if duplicates.iter().any(|index| now_stored[*index]) {
                    stored = now_stored;
                    continue;
                }
            }
            let stopped_at = outcome.refusals.first().filter(|_| self.order == Order::UntilRefusal);
            let end = stopped_at.map_or(documents.len(), |(index, _)| *index);
            outcome.counts.inserted +=
                stored[..end].iter().filter(|stored| **stored).count() as u64;
            return Ok(outcome);
        }
    }

    /// Which documents are in the collection. A time series reorders fields, so there the id decides.
    async fn find_stored(&mut self, documents: &[&[u8]], by_id_alone: bool) -> Result<Vec<bool>> {
        fn id_of(document: &[u8]) -> Value<'_> {
            raw::get(document, "_id").unwrap_or(Value::NULL)
        }
        let mut waiting: HashMap<Vec<u8>, Vec<usize>> = HashMap::new();
        for (index, document) in documents.iter().enumerate().rev() {
            waiting.entry(id_of(document).bytes.to_vec()).or_default().push(index);
        }
        let ids = documents.iter().map(|document| id_of(document)).filter(|id| is_plain_value(*id));
        let filter = raw::build(|filter| {
            raw::put_document(filter, "_id", |test| raw::put_array(test, "$in", ids))
        });
        let mut stored = vec![false; documents.len()];
        fetch::visit(self.session, Query::matching(filter).command(self.namespace), |found| {
            let Some(candidates) = waiting.get_mut(id_of(found).bytes) else { return };
            if let Some(place) =
                candidates.iter().rposition(|index| by_id_alone || documents[*index] == found)
            {
                stored[candidates.remove(place)] = true;
            }
        })
        .await?;
        Ok(stored)
    }
}

/// Whether a filter takes the value for itself, rather than for a pattern or an operator.
pub fn is_plain_value(value: Value) -> bool {
    let is_operator =
        value.as_document().and_then(raw::first_key).is_some_and(|key| key.starts_with(b"$"));
    !is_operator && !matches!(value.kind, raw::kind::REGEX | raw::kind::UNDEFINED)
}
