//! Inserting each document exactly once, also where the server cannot replay a write.

use std::collections::HashMap;

use super::classify::{self, code};
use super::query::{self, Query};
use super::session::Command;
use super::write::{Order, Outcome, Statement, Writer};
use super::{Namespace, catalog, fetch};
use crate::error::{Effect, Error, Result};
use crate::format::raw::{self, Value};
use crate::runtime::retry;

/// 1971 to 2037. Server 5.0 misses buckets when it is asked for a range of times outside these.
const ORDINARY_TIMES: std::ops::Range<i64> = 31_536_000_000..2_114_380_800_000;

impl Writer<'_> {
    /// Inserts documents that each have their `_id` first. `maybe_stored` says that an earlier
    /// run may have stored some of them.
    pub async fn insert(&mut self, documents: &[&[u8]], mut maybe_stored: bool) -> Result<Outcome> {
        let (mut retries, mut effect) = (self.session.retries(), Effect::None);
        loop {
            let outcome = if maybe_stored {
                self.insert_missing(documents).await
            } else {
                self.write(Statement::Insert, documents).await
            };
            let error = match outcome {
                Err(error) => error,
                // What stops this try for a reason of the server's need not have stopped the lost one.
                Ok(mut outcome) => match outcome.refusals.iter().position(|(_, error)| {
                    effect == Effect::Unknown && !classify::is_about_record(error)
                }) {
                    Some(place) => outcome.refusals.swap_remove(place).1,
                    None => return Ok(outcome),
                },
            };
            // A look-up can lose its cursor, which the session does not retry.
            let repeats = self.session.should_repeat(&error)
                || (maybe_stored && error.is_transient() && !error.is_in_doubt());
            let error = error.after(effect);
            if !repeats {
                return Err(error);
            }
            (maybe_stored, effect) = (true, error.effect);
            retries.pause(error).await?;
        }
    }

    /// An equal stored document is taken for our own earlier write.
    async fn insert_missing(&mut self, documents: &[&[u8]]) -> Result<Outcome> {
        let collection = catalog::describe(self.session, self.namespace).await?;
        let time_field = collection.as_ref().and_then(|collection| {
            raw::get_path(collection.options(), "timeseries.timeField")?.as_str()
        });
        let is_time_series =
            collection.as_ref().is_some_and(|collection| collection.is_time_series());
        if is_time_series {
            let waiting = retry::explain_wait(
                "earlier inserts into the time series to end",
                self.outlast_running_inserts(),
            );
            waiting.await.map_err(|error: Error| {
                error.at("cannot see whether an earlier insert is still running ($currentOp)")
            })?;
        }
        let mut stored = self.find_stored(documents, time_field).await?;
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
            let duplicates =
                outcome.refusals.iter().filter(|(_, error)| error.has_code(code::DUPLICATE_KEY));
            let duplicates: Vec<_> = duplicates.map(|(index, _)| *index).collect();
            if !duplicates.is_empty() {
                let now_stored = self.find_stored(documents, time_field).await;
                let now_stored = now_stored.map_err(|error| self.after(&outcome, error))?;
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

    /// No index stops a time series from taking a document twice, so a write whose sender has
    /// gone must end before anyone looks for its documents.
    async fn outlast_running_inserts(&mut self) -> Result<()> {
        const ARRIVAL: std::time::Duration = std::time::Duration::from_millis(50);
        let Namespace { database, collection } = self.namespace;
        let names = [self.namespace.to_string(), format!("{database}.system.buckets.{collection}")];
        let [plain, buckets] = names.each_ref().map(String::as_str);
        let stages = [
            bson::rawdoc! { "$currentOp": {} },
            bson::rawdoc! { "$match": { "ns": { "$in": [plain, buckets] }, "op": { "$nin": ["query", "getmore"] } } },
            bson::rawdoc! { "$project": { "opid": 1 } },
        ];
        let command = query::with_pipeline(
            Command::on_database("admin", "aggregate"),
            &stages.map(bson::RawDocumentBuf::into_bytes),
            1000,
        );
        let mut awaited: Option<Vec<Vec<u8>>> = None;
        while awaited.as_ref().is_none_or(|awaited| !awaited.is_empty()) {
            tokio::time::sleep(ARRIVAL).await;
            let mut running = fetch::all(self.session, command.clone()).await?;
            running.retain(|operation| {
                awaited.as_ref().is_none_or(|awaited| awaited.contains(operation))
            });
            awaited = Some(running);
        }
        Ok(())
    }

    /// Which documents are in the collection. A time series reorders fields, and is indexed only by time.
    async fn find_stored(
        &mut self,
        documents: &[&[u8]],
        time_field: Option<&str>,
    ) -> Result<Vec<bool>> {
        fn id_of(document: &[u8]) -> Value<'_> {
            raw::get(document, "_id").unwrap_or(Value::NULL)
        }
        let mut waiting: HashMap<Vec<u8>, Vec<usize>> = HashMap::new();
        for (index, document) in documents.iter().enumerate().rev() {
            waiting.entry(id_of(document).bytes.to_vec()).or_default().push(index);
        }
        let ids = documents.iter().map(|document| id_of(document)).filter(|id| is_plain_value(*id));
        let filter = raw::build(|filter| {
            raw::put_document(filter, "_id", |test| raw::put_array(test, "$in", ids));
            let times = documents
                .iter()
                .filter_map(|document| raw::get(document, time_field?))
                .filter(|time| time.kind == raw::kind::DATE);
            let millis = |time: &Value| i64::from_le_bytes(time.fixed());
            if let (Some(field), Some(first), Some(last)) =
                (time_field, times.clone().min_by_key(millis), times.max_by_key(millis))
                && [first, last].iter().all(|time| ORDINARY_TIMES.contains(&millis(time)))
            {
                raw::put_document(filter, field, |range| {
                    [("$gte", first), ("$lte", last)]
                        .into_iter()
                        .for_each(|(bound, time)| raw::put(range, bound, time))
                });
            }
        });
        let mut stored = vec![false; documents.len()];
        fetch::visit(self.session, Query::matching(filter).command(self.namespace), |found| {
            let Some(candidates) = waiting.get_mut(id_of(found).bytes) else { return };
            if let Some(place) = candidates.iter().rposition(|index| {
                raw::is_same(Value::document(documents[*index]), Value::document(found))
            }) {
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
