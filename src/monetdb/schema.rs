//! A table for the data, with the narrowest types that hold all of it.

use super::sql::Column;
use crate::error::{Error, Result};
use crate::format::path::Path;
use crate::format::schema::{Schema, Seen, Sort};

/// The type's name, digits and scale.
fn column_type(seen: &Seen) -> (&'static str, u32, u32) {
    use Sort::*;
    let digits =
        seen.whole_digits.max(seen.largest.checked_ilog10().map_or(1, |log| i64::from(log) + 1))
            + seen.scale;
    match seen.sorts[..] {
        [Int] if seen.largest <= i32::MAX as u64 => ("int", 32, 0),
        [.., Int | Long] if seen.largest <= i64::MAX as u64 => ("bigint", 64, 0),
        [.., Int | Long] => ("hugeint", 128, 0),
        [.., Double] if seen.largest <= 1 << 53 => ("double", 53, 0),
        // As wide as its storage is anyway, so that later loads have room.
        [.., Double | Decimal] if digits <= 38 => {
            ("decimal", if digits <= 18 { 18 } else { 38 }, seen.scale as u32)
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

/// `map` has the columns and their paths, if the user has named them.
pub fn propose(schema: &Schema, map: &[(String, Path)], keeps_case: bool) -> Result<Vec<Column>> {
    let paths = schema.paths.names();
    let mut columns: Vec<Column> = Vec::new();
    let mut sources = std::collections::HashMap::new();
    for (index, (path, seen)) in schema.fields().enumerate() {
        // A subdocument that is sometimes null or empty needs no column beside those of its fields.
        if map.is_empty()
            && matches!(seen.sorts[..], [] | [Sort::EmptyDocument])
            && paths
                .iter()
                .any(|other| other.strip_prefix(path).is_some_and(|rest| rest.starts_with('.')))
        {
            continue;
        }
        let name = map.get(index).map_or_else(|| path.replace('.', "_"), |(name, _)| name.clone());
        let name = if keeps_case { name } else { name.to_lowercase() };
        if let Some(other) = sources.insert(name.clone(), path) {
            return Err(Error::input(format!(
                "the fields {other} and {path} would both be the column {name}; name the columns with -MAP, or keep their case with -QUOTEALL"
            )));
        }
        let (kind, digits, scale) = column_type(seen);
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
