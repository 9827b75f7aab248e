//! What documents have held at each path. Tables, columns and selections are all proposed from this.

use super::raw::{self, Value, kind};
use super::table::flatten::Flattener;
use super::table::number::exact_parts;
use crate::error::Result;

/// The types of value that are told apart. Numbers come first, from the narrowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sort {
    Int,
    Long,
    Double,
    Decimal,
    Bool,
    Date,
    ObjectId,
    Uuid,
    Blob,
    Text,
    EmptyDocument,
    Json,
}

impl Sort {
    /// `None` for null.
    #[inline]
    pub fn of(value: Value) -> Option<Self> {
        Some(match value.kind {
            kind::NULL | kind::UNDEFINED => return None,
            kind::STRING | kind::SYMBOL | kind::CODE => Self::Text,
            kind::INT32 => Self::Int,
            kind::INT64 => Self::Long,
            kind::DOUBLE => Self::Double,
            kind::DECIMAL => Self::Decimal,
            kind::BOOL => Self::Bool,
            kind::DATE => Self::Date,
            kind::OBJECT_ID => Self::ObjectId,
            kind::BINARY if matches!(value.binary(), Some((raw::UUID, id)) if id.len() == 16) => {
                Self::Uuid
            }
            kind::BINARY => Self::Blob,
            kind::DOCUMENT if value.bytes == raw::EMPTY_DOCUMENT => Self::EmptyDocument,
            _ => Self::Json,
        })
    }
}

/// What the values of one path have been.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Seen {
    /// In ascending order.
    pub sorts: Vec<Sort>,
    /// The largest magnitude of an integer.
    pub largest: u64,
    /// For a fraction: the digits needed before and after the point.
    pub whole_digits: i64,
    pub scale: i64,
}

impl Seen {
    fn add_sort(&mut self, sort: Sort) {
        if let Err(place) = self.sorts.binary_search(&sort) {
            self.sorts.insert(place, sort);
        }
    }

    #[inline]
    fn add(&mut self, sort: Sort, value: Value) {
        self.add_sort(sort);
        self.largest = self.largest.max(value.as_integer().map_or(0, i64::unsigned_abs));
        if matches!(sort, Sort::Double | Sort::Decimal)
            && let Some((digits, exponent)) = exact_parts(value)
        {
            let log = digits.unsigned_abs().checked_ilog10();
            self.whole_digits =
                self.whole_digits.max(log.map_or(0, |log| i64::from(log) + 1 + exponent));
            self.scale = self.scale.max(-exponent);
        }
    }
}

#[derive(Clone)]
pub struct Schema {
    pub paths: Flattener,
    seen: Vec<Seen>,
    /// Which sort a value counts as, if any. Without it, only the paths are noted.
    sort_of: Option<fn(Value) -> Option<Sort>>,
}

impl Schema {
    pub fn new(paths: Flattener, sort_of: Option<fn(Value) -> Option<Sort>>) -> Self {
        Self { seen: vec![Seen::default(); paths.names().len()], paths, sort_of }
    }

    pub fn observe(&mut self, document: &[u8]) -> Result<()> {
        let cells = self.paths.cells(document)?;
        self.seen.resize_with(cells.names().len(), Seen::default);
        let Some(sort_of) = self.sort_of else { return Ok(()) };
        for (seen, value) in self.seen.iter_mut().zip(cells.iter()) {
            if let Some((sort, value)) = value.and_then(sort_of).zip(value) {
                seen.add(sort, value);
            }
        }
        Ok(())
    }

    /// Adds what a copy of it, made before its first document, has found in later ones.
    pub fn merge(&mut self, later: &Self) -> Result<()> {
        for (index, (path, found)) in later.fields().enumerate() {
            let is_same = self.paths.names().get(index).is_some_and(|known| known == path);
            let column = if is_same { index } else { self.paths.column_for(path)? };
            self.seen.resize_with(self.paths.names().len(), Seen::default);
            let seen = &mut self.seen[column];
            found.sorts.iter().for_each(|sort| seen.add_sort(*sort));
            seen.largest = seen.largest.max(found.largest);
            seen.whole_digits = seen.whole_digits.max(found.whole_digits);
            seen.scale = seen.scale.max(found.scale);
        }
        Ok(())
    }

    /// In the order in which they were first met.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &Seen)> {
        self.paths.names().iter().map(String::as_str).zip(&self.seen)
    }
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    #[test]
    fn merged_parts_give_the_schema_of_the_whole() {
        let documents = [
            rawdoc! { "a": 1, "b": { "c": 0.25 } },
            rawdoc! { "d": "x", "b.c": 100.5, "a": 1i64 << 40 },
            rawdoc! { "b": null, "a": true },
        ];
        let empty = Schema::new(Flattener::discovering(), Some(Sort::of));
        let (mut whole, mut merged) = (empty.clone(), empty.clone());
        for document in &documents {
            let mut part = empty.clone();
            whole.observe(document.as_bytes()).and(part.observe(document.as_bytes())).unwrap();
            merged.merge(&part).unwrap();
        }
        assert!(whole.fields().eq(merged.fields()));
        assert_eq!(whole.paths.names(), ["a", "b.c", "d", "b"]);
        let seen = whole.fields().nth(1).unwrap().1;
        assert_eq!((seen.whole_digits, seen.scale), (3, 2));
    }
}
