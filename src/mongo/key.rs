//! The fields that say which document a record is about.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::insert::is_plain_value;
use crate::format::decimal;
use crate::format::path::Path;
use crate::format::raw::{self, Value, kind};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key(pub Vec<Path>);

/// Values that the server takes for equal, short of a collation, have the same fingerprint.
pub type Fingerprint = u64;

impl Default for Key {
    fn default() -> Self {
        Self::of(&["_id"])
    }
}

impl Key {
    pub fn of(paths: &[&str]) -> Self {
        Self(paths.iter().copied().map(Path::dotted).collect())
    }

    pub fn is_id(&self) -> bool {
        matches!(&self.0[..], [only] if &**only == "_id")
    }

    /// Whether it has a name such as `Cust No.`, which no filter and no index can name.
    pub fn is_literal(&self) -> bool {
        self.0.iter().any(Path::has_dotted_name)
    }

    pub fn values<'a>(&self, document: &'a [u8]) -> impl Iterator<Item = Option<Value<'a>>> {
        self.0.iter().map(|path| path.find(document))
    }

    /// Fails for a key that could match documents which do not have it.
    pub fn fingerprint(&self, document: &[u8]) -> Result<Fingerprint, String> {
        let mut hasher = DefaultHasher::new();
        for (path, value) in self.0.iter().zip(self.values(document)) {
            let fault = match value {
                None => "missing",
                Some(Value { kind: kind::NULL | kind::UNDEFINED, .. }) => "null",
                Some(Value { kind: kind::ARRAY, .. }) => "an array",
                Some(value) => {
                    feed(value, &mut hasher);
                    continue;
                }
            };
            return Err(format!("its key {path} is {fault}"));
        }
        Ok(hasher.finish())
    }

    /// Writes the conditions that match the record's key, as literals.
    pub fn put_filter(&self, document: &[u8], out: &mut Vec<u8>) {
        for (path, value) in self.0.iter().zip(self.values(document)) {
            put_equals(out, path, value.unwrap_or(Value::NULL));
        }
    }
}

/// A bare value takes the server's fastest path, so `$eq` is kept for those that need it.
pub fn put_equals(out: &mut Vec<u8>, path: &str, value: Value) {
    if is_plain_value(value) {
        raw::put(out, path, value)
    } else {
        raw::put_document(out, path, |test| raw::put(test, "$eq", value))
    }
}

/// A filter for the documents whose `path` is one of `values`, taken as literals.
pub fn any_of(path: &str, values: &[Value]) -> Vec<u8> {
    raw::build(|filter| {
        if values.iter().all(|value| is_plain_value(*value)) {
            return raw::put_document(filter, path, |test| {
                raw::put_array(test, "$in", values.iter().copied())
            });
        }
        let tests: Vec<_> =
            values.iter().map(|value| raw::build(|test| put_equals(test, path, *value))).collect();
        raw::put_array(filter, "$or", tests.iter().map(|test| Value::document(test)));
    })
}

pub fn fingerprint_of(value: Value) -> Fingerprint {
    let mut hasher = DefaultHasher::new();
    feed(value, &mut hasher);
    hasher.finish()
}

fn feed(value: Value, hasher: &mut DefaultHasher) {
    let mut fraction = |number: f64| match number {
        _ if number.is_nan() => kind::DOUBLE.hash(hasher),
        _ if number.fract() == 0.0 && (i64::MIN as f64..i64::MAX as f64).contains(&number) => {
            (kind::INT64, number as i64).hash(hasher)
        }
        _ => (kind::DOUBLE, number.to_bits()).hash(hasher),
    };
    match value.kind {
        kind::DOUBLE => fraction(f64::from_le_bytes(value.fixed())),
        kind::DECIMAL => match decimal::as_integer(value.fixed()) {
            Some(integer) => (kind::INT64, integer).hash(hasher),
            None => fraction(decimal::to_text(value.fixed()).parse().unwrap_or(f64::NAN)),
        },
        kind::INT32 | kind::INT64 => {
            (kind::INT64, value.as_integer().unwrap_or_default()).hash(hasher)
        }
        kind::STRING | kind::SYMBOL => (kind::STRING, value.bytes).hash(hasher),
        kind::DOCUMENT | kind::ARRAY => {
            for (key, value) in raw::elements(value.bytes) {
                key.hash(hasher);
                feed(value, hasher);
            }
            value.kind.hash(hasher);
        }
        other => (other, value.bytes).hash(hasher),
    }
}
