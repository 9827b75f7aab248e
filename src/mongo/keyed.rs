//! Upserting, merging and deleting records by key. An upsert costs the server six times an
//! insert and a look-up almost nothing, so each batch first asks which keys are there.

use std::collections::HashSet;

use super::classify::code;
use super::fetch;
use super::insert::is_plain_value;
use super::key::Fingerprint;
use super::method::{Method, Mode};
use super::query::{Query, projection_of};
use super::write::{Order, Outcome, Statement, Writer};
use crate::error::Result;
use crate::format::documents::Documents;
use crate::format::raw;

impl Writer<'_> {
    /// Writes records with the keys that [`Method::check`] gave. Of two with one key, the later wins.
    pub async fn apply(
        &mut self,
        method: &Method,
        batch: &Documents,
        keys: &[Option<Fingerprint>],
        maybe_stored: bool,
    ) -> Result<Outcome> {
        if method.mode == Mode::Insert {
            return self.insert(&batch.documents(), maybe_stored).await;
        }
        if method.key.is_literal() {
            return self.apply_by_literal_key(method, batch, keys, maybe_stored).await;
        }
        let all: Vec<_> = (0..batch.len()).collect();
        if method.mode == Mode::Update {
            return self.update(method, batch, keys, None, &all).await;
        }
        if method.mode == Mode::Delete {
            return self.delete(method, batch, keys).await;
        }
        let present = self.probe(method, batch, keys).await?;
        let mut seen = HashSet::new();
        let is_new: Vec<_> = keys
            .iter()
            .map(|key| {
                key.is_none_or(|key| {
                    present
                        .as_ref()
                        .is_some_and(|present| !present.contains(&key) && seen.insert(key))
                })
            })
            .collect();
        // In any order, the new go first and the rest after them. Otherwise each run of one sort goes in turn.
        let (new, old): (Vec<_>, Vec<_>) = all.iter().partition(|index| is_new[**index]);
        let mut runs: Vec<Vec<usize>> = if self.order == Order::Any {
            vec![new, old]
        } else {
            all.chunk_by(|a, b| is_new[*a] == is_new[*b]).map(<[_]>::to_vec).collect()
        };
        if runs.len() > 8 && keys.iter().all(Option::is_some) {
            return self.update(method, batch, keys, present.as_ref(), &all).await;
        }
        let mut outcome = Outcome::default();
        for run in runs.iter_mut().filter(|run| !run.is_empty()) {
            if is_new[run[0]] {
                let again =
                    self.insert_new(method, batch, keys, run, maybe_stored, &mut outcome).await;
                *run = again.map_err(|error| self.after(&outcome, error))?;
            }
            let updated = self.update(method, batch, keys, present.as_ref(), run).await;
            outcome.absorb(updated.map_err(|error| self.after(&outcome, error))?, &all);
            if self.order == Order::UntilRefusal && !outcome.refusals.is_empty() {
                break;
            }
        }
        Ok(outcome)
    }

    /// Inserts records whose key was absent. Returns those that must be upserted after all,
    /// since someone else has stored the key meanwhile.
    pub(super) async fn insert_new(
        &mut self,
        method: &Method,
        batch: &Documents,
        keys: &[Option<Fingerprint>],
        indexes: &[usize],
        maybe_stored: bool,
        outcome: &mut Outcome,
    ) -> Result<Vec<usize>> {
        let mut documents = Documents::default();
        for index in indexes {
            let origin = batch.origin(*index);
            documents.push_with(origin, |out| {
                method.seed.push_with_id(batch.document(*index), origin.number, out)
            });
        }
        let mut done = self.insert(&documents.documents(), maybe_stored).await?;
        let stopped_at = done
            .refusals
            .first()
            .filter(|_| self.order == Order::UntilRefusal)
            .map_or(indexes.len(), |(at, _)| *at);
        let refused: HashSet<_> = done.refusals.iter().map(|(at, _)| *at).collect();
        let stored = (0..stopped_at).filter(|at| !refused.contains(at));
        done.counts.upserted =
            stored.clone().filter(|at| keys[indexes[*at]].is_some()).count() as u64;
        let id_at = |at| Some((at, raw::get(documents.document(at), "_id")?.into()));
        done.created = stored.filter_map(id_at).collect();
        done.counts.inserted = done.counts.inserted.saturating_sub(done.counts.upserted);
        let is_race = |(at, error): &mut (usize, crate::error::Error)| {
            self.order != Order::UntilRefusal
                && !method.key.is_literal()
                && keys[indexes[*at]].is_some()
                && error.has_code(code::DUPLICATE_KEY)
        };
        let again = done.refusals.extract_if(.., is_race).map(|(at, _)| indexes[at]).collect();
        outcome.absorb(done, indexes);
        Ok(again)
    }

    async fn update(
        &mut self,
        method: &Method,
        batch: &Documents,
        keys: &[Option<Fingerprint>],
        present: Option<&HashSet<Fingerprint>>,
        indexes: &[usize],
    ) -> Result<Outcome> {
        let mut statements = Documents::default();
        for index in indexes {
            let is_present =
                present.zip(keys[*index]).is_some_and(|(present, key)| present.contains(&key));
            statements.push_with(batch.origin(*index), |out| {
                method.push_statement(batch.document(*index), is_present, out)
            });
        }
        let repeats = !method.compares_keys
            || indexes.iter().map(|index| keys[*index]).collect::<HashSet<_>>().len()
                < indexes.len();
        let order = if self.order == Order::Any && repeats { Order::Kept } else { self.order };
        let mut writer = Writer { session: self.session, namespace: self.namespace, order };
        let mut outcome = Outcome::default();
        outcome.absorb(
            writer.write_again_if_lost(Statement::UpdateOne, &statements.documents()).await?,
            indexes,
        );
        Ok(outcome)
    }

    async fn delete(
        &mut self,
        method: &Method,
        batch: &Documents,
        keys: &[Option<Fingerprint>],
    ) -> Result<Outcome> {
        let mut statements = Documents::default();
        (0..batch.len()).for_each(|index| {
            statements.push_with(batch.origin(index), |out| {
                method.push_statement(batch.document(index), false, out)
            })
        });
        // Sent twice, a delete by a key that is not unique would take a second document.
        if self.session.replays_writes() || !method.key_is_unique {
            return self.write(Statement::DeleteOne, &statements.documents()).await;
        }
        let present = self.probe(method, batch, keys).await?;
        let mut outcome =
            self.write_again_if_lost(Statement::DeleteOne, &statements.documents()).await?;
        if let Some(mut present) = present.filter(|_| outcome.was_resent) {
            outcome.counts.deleted =
                keys.iter().flatten().filter(|key| present.remove(key)).count() as u64;
        }
        Ok(outcome)
    }

    /// The keys of the batch that are stored, and perhaps others. `None` if there is no telling.
    async fn probe(
        &mut self,
        method: &Method,
        batch: &Documents,
        keys: &[Option<Fingerprint>],
    ) -> Result<Option<HashSet<Fingerprint>>> {
        let records: Vec<_> = (0..batch.len())
            .filter(|index| keys[*index].is_some())
            .map(|index| batch.document(index))
            .collect();
        if records.is_empty()
            || !method.compares_keys
            || !records
                .iter()
                .flat_map(|record| method.key.values(record))
                .flatten()
                .all(is_plain_value)
        {
            return Ok(None);
        }
        let filter = raw::build(|filter| {
            for path in &method.key.0 {
                raw::put_document(filter, &**path, |test| {
                    raw::put_array(
                        test,
                        "$in",
                        records.iter().filter_map(|record| path.find(record)),
                    )
                });
            }
        });
        // With several fields, or a key that is not unique, far more can match than was asked for.
        let most = 4 * records.len() as u64 + 100;
        let mut fields: Vec<&str> = method.key.0.iter().map(|path| &**path).collect();
        fields.extend((!fields.iter().any(|path| path.starts_with("_id"))).then_some("-_id"));
        let query = Query {
            projection: Some(projection_of(&fields)),
            limit: Some(most),
            ..Query::matching(filter)
        };
        let mut retries = self.session.retries();
        loop {
            let (mut present, mut found, mut is_clear) = (HashSet::new(), 0, true);
            let visited = fetch::visit(self.session, query.command(self.namespace), |stored| {
                found += 1;
                // A stored array matches by its elements.
                is_clear &= method.key.fingerprint(stored).map(|key| present.insert(key)).is_ok();
            });
            match visited.await {
                Err(error) if error.is_transient() => retries.pause(error).await?,
                visited => {
                    return visited.map(|()| (is_clear && found < most).then_some(present));
                }
            }
        }
    }
}
