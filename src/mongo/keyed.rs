//! Upserting, merging and deleting records by key. An upsert costs the server six times an
//! insert and a look-up almost nothing, so each batch first asks which keys are there.

use std::collections::HashSet;

use super::classify::code;
use super::fetch;
use super::ids::IdSeed;
use super::insert::is_plain_value;
use super::key::{Fingerprint, Key};
use super::query::{Query, projection_of};
use super::write::{Order, Outcome, Statement, Writer};
use crate::batch::Batch;
use crate::error::{Kind, Result};
use crate::format::raw::{self, EMPTY_DOCUMENT, Value, kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Insert,
    Upsert,
    Merge,
    Delete,
}

/// How records are written.
#[derive(Clone, Debug)]
pub struct Method {
    pub mode: Mode,
    pub key: Key,
    pub order: Order,
    pub seed: IdSeed,
    /// False under a collation, where only the server knows which keys are equal.
    pub compares_keys: bool,
    pub key_is_unique: bool,
}

impl Method {
    pub fn inserting(seed: IdSeed) -> Self {
        Self {
            mode: Mode::Insert,
            key: Key::default(),
            order: Order::Any,
            seed,
            compares_keys: true,
            key_is_unique: true,
        }
    }

    /// The record's key, or `None` if it is simply inserted. Fails with the reason to reject it.
    pub fn check(&self, record: &[u8]) -> Result<Option<Fingerprint>, String> {
        let acts_as_operator = match self.mode {
            Mode::Insert => super::update::is_operators(record),
            _ => raw::elements(record).any(|(name, _)| name.starts_with(b"$")),
        };
        match self.mode {
            _ if acts_as_operator => Err("a field name at its top starts with $".into()),
            Mode::Insert => Ok(None),
            Mode::Upsert | Mode::Merge if self.key.is_id() && raw::get(record, "_id").is_none() => {
                Ok(None)
            }
            Mode::Merge if !has_plain_paths(record) => {
                Err("a field name is empty, holds a dot or starts with $, so it cannot be merged"
                    .into())
            }
            _ => self.key.fingerprint(record).map(Some),
        }
    }

    /// `is_present` says that the key is known to be stored.
    fn push_statement(&self, record: &[u8], is_present: bool, out: &mut Vec<u8>) {
        let id = raw::get(record, "_id");
        raw::push_document(out, |out| {
            raw::put_document(out, "q", |filter| self.key.put_filter(record, filter));
            match (self.mode, id) {
                (Mode::Delete, _) => return raw::put_integer(out, "limit", 1),
                (Mode::Merge, _) => {
                    raw::put_document(out, "u", |update| put_merge(record, id, update))
                }
                (_, Some(_)) if self.key.is_id() => raw::put(out, "u", Value::document(record)),
                (_, Some(id)) if !is_present => {
                    // The record's `_id` counts only if there is no stored one.
                    let literal = |value| raw::build(|out| raw::put(out, "$literal", value));
                    let mut stored_id = Vec::new();
                    raw::push_string(&mut stored_id, b"$_id");
                    let new_id = literal(id);
                    let either =
                        [Value { kind: kind::STRING, bytes: &stored_id }, Value::document(&new_id)];
                    let head = raw::build(|out| {
                        raw::put_document(out, "_id", |out| raw::put_array(out, "$ifNull", either))
                    });
                    let body = raw::build(|out| put_without_id(record, out));
                    let body = literal(Value::document(&body));
                    let parts = [Value::document(&head), Value::document(&body)];
                    let stage = raw::build(|out| {
                        raw::put_document(out, "$replaceWith", |out| {
                            raw::put_array(out, "$mergeObjects", parts)
                        })
                    });
                    raw::put_array(out, "u", [Value::document(&stage)]);
                }
                _ => raw::put_document(out, "u", |update| put_without_id(record, update)),
            }
            raw::put_bool(out, "upsert", true);
        });
    }
}

pub fn put_without_id(record: &[u8], out: &mut Vec<u8>) {
    raw::elements(record)
        .filter(|(name, _)| *name != b"_id")
        .for_each(|(name, value)| raw::put(out, name, value));
}

/// A subdocument that merges field by field. A DBRef is one value.
fn fields_of(value: Value<'_>) -> Option<&[u8]> {
    value
        .as_document()
        .filter(|document| raw::first_key(document).is_some_and(|first| first != b"$ref"))
}

fn has_plain_paths(document: &[u8]) -> bool {
    raw::elements(document).all(|(name, value)| {
        !name.is_empty()
            && !name.contains(&b'.')
            && name[0] != b'$'
            && fields_of(value).is_none_or(has_plain_paths)
    })
}

fn put_merge(record: &[u8], id: Option<Value>, update: &mut Vec<u8>) {
    fn leaves(document: &[u8], path: &mut Vec<u8>, visit: &mut impl FnMut(&[u8], Value)) {
        let start = path.len();
        for (name, value) in
            raw::elements(document).filter(|(name, _)| start > 0 || *name != b"_id")
        {
            path.extend_from_slice(name);
            match fields_of(value) {
                Some(fields) => {
                    path.push(b'.');
                    leaves(fields, path, visit);
                }
                None => visit(path, value),
            }
            path.truncate(start);
        }
    }
    let mut empties = Vec::new();
    raw::put_document(update, "$set", |set| {
        leaves(record, &mut Vec::new(), &mut |path, value| {
            raw::put(
                if value == Value::document(EMPTY_DOCUMENT) { &mut empties } else { set },
                path,
                value,
            )
        });
    });
    // `{}` is the least document, so `$max` stores it without erasing fields that are there.
    if !empties.is_empty() {
        raw::put_document(update, "$max", |max| max.extend_from_slice(&empties));
    }
    if let Some(id) = id {
        raw::put_document(update, "$setOnInsert", |set| raw::put(set, "_id", id));
    }
}

impl Writer<'_> {
    /// Writes records with the keys that [`Method::check`] gave. Of two with one key, the later wins.
    pub async fn apply(
        &mut self,
        method: &Method,
        batch: &Batch,
        keys: &[Option<Fingerprint>],
        maybe_stored: bool,
    ) -> Result<Outcome> {
        if method.mode == Mode::Insert {
            return self.insert(&batch.documents(), maybe_stored).await;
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
        let all: Vec<_> = (0..batch.len()).collect();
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
                *run =
                    self.insert_new(method, batch, keys, run, maybe_stored, &mut outcome).await?;
            }
            outcome.absorb(self.update(method, batch, keys, present.as_ref(), run).await?, &all);
            if self.order == Order::UntilRefusal && !outcome.refusals.is_empty() {
                break;
            }
        }
        Ok(outcome)
    }

    /// Inserts records whose key was absent. Returns those that must be upserted after all,
    /// since someone else has stored the key meanwhile.
    async fn insert_new(
        &mut self,
        method: &Method,
        batch: &Batch,
        keys: &[Option<Fingerprint>],
        indexes: &[usize],
        maybe_stored: bool,
        outcome: &mut Outcome,
    ) -> Result<Vec<usize>> {
        let mut documents = Batch::default();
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
        done.counts.upserted = (0..stopped_at)
            .filter(|at| keys[indexes[*at]].is_some() && !refused.contains(at))
            .count() as u64;
        done.counts.inserted = done.counts.inserted.saturating_sub(done.counts.upserted);
        let is_race = |(at, error): &mut (usize, crate::error::Error)| {
            self.order != Order::UntilRefusal
                && keys[indexes[*at]].is_some()
                && error.kind == Kind::Refused(code::DUPLICATE_KEY)
        };
        let again = done.refusals.extract_if(.., is_race).map(|(at, _)| indexes[at]).collect();
        outcome.absorb(done, indexes);
        Ok(again)
    }

    async fn update(
        &mut self,
        method: &Method,
        batch: &Batch,
        keys: &[Option<Fingerprint>],
        present: Option<&HashSet<Fingerprint>>,
        indexes: &[usize],
    ) -> Result<Outcome> {
        let mut statements = Batch::default();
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
            writer.write_again_if_lost(Statement::UpdateOne, &statements.documents()).await?.0,
            indexes,
        );
        Ok(outcome)
    }

    async fn delete(
        &mut self,
        method: &Method,
        batch: &Batch,
        keys: &[Option<Fingerprint>],
    ) -> Result<Outcome> {
        let mut statements = Batch::default();
        (0..batch.len()).for_each(|index| {
            statements.push_with(batch.origin(index), |out| {
                method.push_statement(batch.document(index), false, out)
            })
        });
        // Sent twice, a delete by a key that is not unique would take a second document.
        if self.session.replays_writes() || !method.key_is_unique {
            return self
                .write(Statement::DeleteOne, &statements.documents())
                .await
                .map_err(|error| self.give_up(error));
        }
        let present = self.probe(method, batch, keys).await?;
        let (mut outcome, was_resent) =
            self.write_again_if_lost(Statement::DeleteOne, &statements.documents()).await?;
        if let Some(mut present) = present.filter(|_| was_resent) {
            outcome.counts.deleted =
                keys.iter().flatten().filter(|key| present.remove(key)).count() as u64;
        }
        Ok(outcome)
    }

    /// The keys of the batch that are stored, and perhaps others. `None` if there is no telling.
    async fn probe(
        &mut self,
        method: &Method,
        batch: &Batch,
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
                raw::put_document(filter, path, |test| {
                    raw::put_array(
                        test,
                        "$in",
                        records.iter().filter_map(|record| raw::get_path(record, path)),
                    )
                });
            }
        });
        // With several fields, or a key that is not unique, far more can match than was asked for.
        let most = 4 * records.len() as u64 + 100;
        let mut fields = method.key.0.clone();
        fields.extend((!fields.iter().any(|path| path.starts_with("_id"))).then(|| "-_id".into()));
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
                Err(error) if super::classify::is_passing(&error) => retries.pause(error).await?,
                visited => {
                    return visited.map(|()| Some(present).filter(|_| is_clear && found < most));
                }
            }
        }
    }
}
