//! A table for the data, with the narrowest types that hold all of it.

use super::cell::exact_parts;
use super::sql::Column;
use crate::error::{Error, Result};
use crate::format::raw::{self, Value, kind};
use crate::format::table::flatten::Flattener;

/// What the values of one path have been.
#[derive(Clone, Default)]
struct Seen {
    sorts: Vec<Sort>,
    /// The largest magnitude of an integer.
    largest: u64,
    /// For a decimal: the digits needed before and after the point.
    whole_digits: i64,
    scale: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sort {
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

impl Seen {
    #[inline]
    fn add(&mut self, value: Value) {
        let sort = match value.kind {
            kind::NULL | kind::UNDEFINED => return,
            kind::STRING | kind::SYMBOL | kind::CODE => Sort::Text,
            kind::INT32 => Sort::Int,
            kind::INT64 => Sort::Long,
            kind::DOUBLE => Sort::Double,
            kind::DECIMAL => Sort::Decimal,
            kind::BOOL => Sort::Bool,
            kind::DATE => Sort::Date,
            kind::OBJECT_ID => Sort::ObjectId,
            kind::BINARY
                if value.binary().is_some_and(|(subtype, payload)| {
                    subtype == raw::UUID && payload.len() == 16
                }) =>
            {
                Sort::Uuid
            }
            kind::BINARY => Sort::Blob,
            kind::DOCUMENT if value.bytes == raw::EMPTY_DOCUMENT => Sort::EmptyDocument,
            _ => Sort::Json,
        };
        if let Err(place) = self.sorts.binary_search(&sort) {
            self.sorts.insert(place, sort);
        }
        self.largest = self.largest.max(value.as_integer().map_or(0, i64::unsigned_abs));
        if matches!(sort, Sort::Double | Sort::Decimal)
            && let Some((digits, exponent)) = exact_parts(value)
        {
            self.whole_digits = self.whole_digits.max(
                digits
                    .unsigned_abs()
                    .checked_ilog10()
                    .map_or(0, |log| i64::from(log) + 1 + exponent),
            );
            self.scale = self.scale.max(-exponent);
        }
    }

    /// The type's name, digits and scale.
    fn column_type(&self) -> (&'static str, u32, u32) {
        use Sort::*;
        let digits = self
            .whole_digits
            .max(self.largest.checked_ilog10().map_or(1, |log| i64::from(log) + 1))
            + self.scale;
        match self.sorts[..] {
            [Int] if self.largest <= i32::MAX as u64 => ("int", 32, 0),
            [.., Int | Long] if self.largest <= i64::MAX as u64 => ("bigint", 64, 0),
            [.., Int | Long] => ("hugeint", 128, 0),
            [.., Double] if self.largest <= 1 << 53 => ("double", 53, 0),
            // As wide as its storage is anyway, so that later loads have room.
            [.., Double | Decimal] if digits <= 38 => {
                ("decimal", if digits <= 18 { 18 } else { 38 }, self.scale as u32)
            }
            [Bool] => ("boolean", 1, 0),
            [Date] => ("timestamp", 7, 0),
            [ObjectId] => ("varchar", 24, 0),
            [Uuid] => ("uuid", 0, 0),
            [Blob] | [Uuid, Blob] => ("blob", 0, 0),
            [.., EmptyDocument | Json] => ("json", 0, 0),
            _ => ("clob", 0, 0),
        }
    }
}

pub struct Proposal {
    paths: Flattener,
    seen: Vec<Seen>,
    /// The column for each path, if the user has named them.
    names: Option<Vec<String>>,
}

impl Proposal {
    /// `map` has columns and their paths.
    pub fn new(map: &[(String, String)]) -> Result<Self> {
        let (names, paths): (Vec<_>, Vec<_>) = map.iter().cloned().unzip();
        Ok(Self {
            paths: if map.is_empty() { Flattener::discovering() } else { Flattener::of(&paths)? },
            seen: vec![Seen::default(); map.len()],
            names: (!map.is_empty()).then_some(names),
        })
    }

    pub fn observe(&mut self, document: &[u8]) -> Result<()> {
        for (path, value) in self.paths.cells(document)?.iter().enumerate() {
            self.seen.resize_with(self.seen.len().max(path + 1), Seen::default);
            value.into_iter().for_each(|value| self.seen[path].add(value));
        }
        Ok(())
    }

    pub fn columns(&self, keeps_case: bool) -> Result<Vec<Column>> {
        let paths = self.paths.names();
        let mut columns: Vec<Column> = Vec::new();
        let mut sources = std::collections::HashMap::new();
        for (index, (path, seen)) in paths.iter().zip(&self.seen).enumerate() {
            // A subdocument that is sometimes null or empty needs no column beside those of its fields.
            if self.names.is_none()
                && matches!(seen.sorts[..], [] | [Sort::EmptyDocument])
                && paths
                    .iter()
                    .any(|other| other.strip_prefix(path).is_some_and(|rest| rest.starts_with('.')))
            {
                continue;
            }
            let name = self
                .names
                .as_ref()
                .map_or_else(|| path.replace('.', "_"), |names| names[index].clone());
            let name = if keeps_case { name } else { name.to_lowercase() };
            if let Some(other) = sources.insert(name.clone(), path) {
                return Err(Error::input(format!(
                    "the fields {other} and {path} would both be the column {name}; name the columns with -MAP, or keep their case with -QUOTEALL"
                )));
            }
            let (kind, digits, scale) = seen.column_type();
            columns.push(Column {
                name,
                kind: kind.into(),
                digits,
                scale,
                is_nullable: true,
                has_default: false,
            });
        }
        if columns.is_empty() {
            Err(Error::input("there is no data to make the table's columns from"))
        } else {
            Ok(columns)
        }
    }
}
