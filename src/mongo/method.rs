//! How records are written, and the statement that each becomes.

use super::ids::IdSeed;
use super::key::{Fingerprint, Key};
use super::write::Order;
use crate::format::raw::{self, EMPTY_DOCUMENT, Value, kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Insert,
    Upsert,
    Merge,
    Delete,
}

impl Mode {
    /// As checkpoints have it.
    pub fn stored_name(self) -> &'static str {
        match self {
            Self::Insert => "Insert",
            Self::Upsert => "Upsert",
            Self::Merge => "Merge",
            Self::Delete => "Delete",
        }
    }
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
    pub(super) fn push_statement(&self, record: &[u8], is_present: bool, out: &mut Vec<u8>) {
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
