//! How records are written, and the statement that each becomes.

use super::ids::IdSeed;
use super::key::{Fingerprint, Key};
use super::lookup::get_field;
use super::query::stage;
use super::write::Order;
use crate::format::difference::{fields_of, leaves};
use crate::format::edit::{self, Inside};
use crate::format::json::OwnedValue;
use crate::format::path;
use crate::format::raw::{self, EMPTY_DOCUMENT, Value, kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Insert,
    Upsert,
    Merge,
    /// A merge that never inserts.
    Update,
    Delete,
}

impl Mode {
    /// As checkpoints have it.
    pub fn stored_name(self) -> &'static str {
        match self {
            Self::Insert => "Insert",
            Self::Upsert => "Upsert",
            Self::Merge => "Merge",
            Self::Update => "Update",
            Self::Delete => "Delete",
        }
    }

    /// Whether a record with no match becomes a document.
    pub fn inserts(self) -> bool {
        !matches!(self, Self::Update | Self::Delete)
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
    /// The columns such as `or.lower` that look like paths, and are names.
    pub literal_names: Vec<String>,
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
            literal_names: Vec::new(),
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
            Mode::Merge | Mode::Update if !has_names(record, &|name| self.is_literal(name)) => {
                Err("a field name is empty, holds a dot or starts with $, so it cannot be merged"
                    .into())
            }
            _ => self.key.fingerprint(record).map(Some),
        }
    }

    pub fn merges(&self) -> bool {
        matches!(self.mode, Mode::Merge | Mode::Update)
    }

    /// In JSON, `{"a.b": 1}` may be meant as a path, so only a name that cannot be one is merged.
    fn is_literal(&self, name: &[u8]) -> bool {
        let is_column = self.literal_names.iter().any(|column| column.as_bytes() == name);
        is_column || str::from_utf8(name).is_ok_and(path::is_literal)
    }

    /// `is_present` says that the key is known to be stored.
    pub(super) fn push_statement(&self, record: &[u8], is_present: bool, out: &mut Vec<u8>) {
        raw::push_document(out, |out| {
            raw::put_document(out, "q", |filter| self.key.put_filter(record, filter));
            let is_wanted = self.mode.inserts() && (self.key.is_id() || !is_present);
            self.put_change(record, raw::get(record, "_id").filter(|_| is_wanted), out);
            if self.mode.inserts() {
                raw::put_bool(out, "upsert", true);
            }
        });
    }

    /// The same for a document that has been found, and that `filter` names.
    pub(super) fn push_statement_for_stored(
        &self,
        record: &[u8],
        filter: impl FnOnce(&mut Vec<u8>),
        out: &mut Vec<u8>,
    ) {
        raw::push_document(out, |out| {
            raw::put_document(out, "q", filter);
            self.put_change(record, None, out);
        });
    }

    /// `id` is the record's, which counts only if there is no stored one.
    fn put_change(&self, record: &[u8], id: Option<Value>, out: &mut Vec<u8>) {
        // The stored key may be an array, or be written otherwise, and a merge must not replace it.
        let (mut rest, keeps_key) = (Vec::new(), self.merges() && !self.key.is_id());
        let is_cut = keeps_key
            && edit::rewrite(&self.key.0, |_| Inside::Paths, record, &mut rest, |_, _| Ok(()))
                .is_ok();
        let record = if is_cut { &rest } else { record };
        let body = || raw::build(|out| put_without_id(record, out));
        match (self.mode, id) {
            (Mode::Delete, _) => raw::put_integer(out, "limit", 1),
            (Mode::Merge | Mode::Update, _)
                if has_names(record, &|_| false) && !has_index_names(record) =>
            {
                raw::put_document(out, "u", |update| put_merge(record, id, update))
            }
            (Mode::Merge | Mode::Update, _) => {
                put_pipeline(id, &merged(OwnedValue::text("$$ROOT").view(), &body()), out)
            }
            (_, Some(_)) if self.key.is_id() => raw::put(out, "u", Value::document(record)),
            (_, Some(_)) => put_pipeline(id, &literal(Value::document(&body())), out),
            (_, None) => raw::put_document(out, "u", |update| put_without_id(record, update)),
        }
    }
}

pub fn put_without_id(record: &[u8], out: &mut Vec<u8>) {
    raw::elements(record)
        .filter(|(name, _)| *name != b"_id")
        .for_each(|(name, value)| raw::put(out, name, value));
}

/// Whether `$set` can take every name for a step of a path, or it `is_literal`.
fn has_names(document: &[u8], is_literal: &impl Fn(&[u8]) -> bool) -> bool {
    raw::elements(document).all(|(name, value)| {
        !name.is_empty()
            && (!name.contains(&b'.') || is_literal(name))
            && name[0] != b'$'
            && fields_of(value).is_none_or(|fields| has_names(fields, is_literal))
    })
}

/// Whether a subdocument has a name that `$set` would take for a place in a stored array.
fn has_index_names(document: &[u8]) -> bool {
    Value::document(document).items().filter_map(fields_of).any(|fields| {
        raw::elements(fields).any(|(name, _)| name.iter().all(u8::is_ascii_digit))
            || has_index_names(fields)
    })
}

fn put_merge(record: &[u8], id: Option<Value>, update: &mut Vec<u8>) {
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

fn literal(value: Value) -> Vec<u8> {
    raw::build(|out| raw::put(out, "$literal", value))
}

fn operator<'a>(name: &str, operands: impl IntoIterator<Item = Value<'a>>) -> Vec<u8> {
    raw::build(|out| raw::put_array(out, name, operands))
}

/// An update that replaces the document with the expression `body`, and gives a new one `id`.
fn put_pipeline(id: Option<Value>, body: &[u8], out: &mut Vec<u8>) {
    let head = id.map_or(EMPTY_DOCUMENT.into(), |id| {
        let either =
            operator("$ifNull", [OwnedValue::text("$_id").view(), Value::document(&literal(id))]);
        raw::build(|out| raw::put(out, "_id", Value::document(&either)))
    });
    let whole = operator("$mergeObjects", [&head, body].map(Value::document));
    raw::put_array(out, "u", [Value::document(&stage("$replaceWith", &whole))]);
}

/// The expression for `stored` with the leaves of `record`, for names that `$set` would take for paths.
fn merged(stored: Value, record: &[u8]) -> Vec<u8> {
    let (mut values, mut subdocuments) = (Vec::new(), Vec::new());
    for (name, value) in raw::elements(record) {
        if fields_of(value).is_none() && value != Value::document(EMPTY_DOCUMENT) {
            raw::put(&mut values, name, value);
            continue;
        }
        let inner = merged(Value::document(&get_field(name, stored)), value.bytes);
        subdocuments.push(raw::build(|pair| {
            raw::put_document(pair, "k", |key| raw::put_string(key, "$literal", name));
            raw::put(pair, "v", Value::document(&inner));
        }));
    }
    let values = literal(Value::document(&raw::build(|out| out.extend(values))));
    let mut pairs = Vec::new();
    raw::push_array(&mut pairs, subdocuments.iter().map(|pair| Value::document(pair)));
    let subdocuments = operator("$arrayToObject", [Value { kind: kind::ARRAY, bytes: &pairs }]);
    operator("$mergeObjects", [stored, Value::document(&values), Value::document(&subdocuments)])
}
