//! The fields that say which document a record is about.

use std::hash::{DefaultHasher, Hasher};

use super::insert::is_plain_value;
use crate::format::canonical::{self, Doubles};
use crate::format::path::Path;
use crate::format::raw::{self, Value, kind};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key(pub Vec<Path>);

/// A hash of a key's [`identity`]. It chooses between ways to write a record, and never which
/// document is meant.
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
                    canonical::write(value, Doubles::To34Digits, &mut |piece| hasher.write(piece));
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

/// The same for keys that the server takes for equal, short of a collation, and for no others.
pub fn identity<'a>(values: impl IntoIterator<Item = Option<Value<'a>>>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for value in values {
        let value = value.unwrap_or(Value::NULL);
        canonical::write(value, Doubles::To34Digits, &mut |piece| bytes.extend_from_slice(piece));
    }
    bytes
}
