//! What writing a record would do to the fields of a stored document. An array is one value.

use super::raw::{self, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Added,
    Changed,
    Removed,
    /// The record has a subdocument, and the stored value is none.
    Nested,
}

/// A subdocument that is compared field by field. A DBRef is one value.
pub fn fields_of(value: Value<'_>) -> Option<&[u8]> {
    value
        .as_document()
        .filter(|document| raw::first_key(document).is_some_and(|first| first != b"$ref"))
}

/// Shows `visit` the path of each value but `_id` that is no subdocument with fields.
pub fn leaves(document: &[u8], path: &mut Vec<u8>, visit: &mut impl FnMut(&[u8], Value)) {
    let start = path.len();
    for (name, value) in raw::elements(document).filter(|(name, _)| start > 0 || *name != b"_id") {
        path.extend_from_slice(name);
        leaves_of(value, path, visit);
        path.truncate(start);
    }
}

fn leaves_of(value: Value, path: &mut Vec<u8>, visit: &mut impl FnMut(&[u8], Value)) {
    match fields_of(value) {
        Some(fields) => {
            path.push(b'.');
            leaves(fields, path, visit);
        }
        None => visit(path, value),
    }
}

/// Shows `visit` each path but `_id` at which `record` differs from `stored`.
pub fn compare(stored: &[u8], record: &[u8], visit: &mut impl FnMut(Change, &[u8])) {
    compare_at(&mut Vec::new(), stored, record, visit)
}

fn compare_at(
    path: &mut Vec<u8>,
    stored: &[u8],
    record: &[u8],
    visit: &mut impl FnMut(Change, &[u8]),
) {
    let start = path.len();
    let [mut old, mut new] = [stored, record].map(|document| {
        let mut fields: Vec<_> =
            raw::elements(document).filter(|(name, _)| start > 0 || *name != b"_id").collect();
        fields.sort_by_key(|(name, _)| std::cmp::Reverse(*name));
        fields
    });
    while let Some(name) = old.last().into_iter().chain(new.last()).map(|it| it.0).min() {
        let [before, after] = [&mut old, &mut new].map(|it| Some(it.pop_if(|it| it.0 == name)?.1));
        path.extend_from_slice(name);
        match (before, after) {
            (Some(value), None) => leaves_of(value, path, &mut |it, _| visit(Change::Removed, it)),
            (None, Some(value)) => leaves_of(value, path, &mut |it, _| visit(Change::Added, it)),
            (Some(before), Some(after)) if before != after => {
                let is_empty = after == Value::document(raw::EMPTY_DOCUMENT);
                match (before.as_document(), fields_of(after).or(is_empty.then_some(after.bytes))) {
                    (Some(before), Some(after)) => {
                        path.push(b'.');
                        compare_at(path, before, after, visit)
                    }
                    (None, Some(_)) if !is_empty => visit(Change::Nested, path),
                    _ => visit(Change::Changed, path),
                }
            }
            _ => {}
        }
        path.truncate(start);
    }
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    #[test]
    fn each_leaf_is_named() {
        let stored =
            rawdoc! { "_id": 1, "a": 1, "b": { "x": 1, "y": 2 }, "c": { "z": 1 }, "n": 1, "s": 1 };
        let record = rawdoc! { "s": 1, "b": { "x": 1.0, "w": 0 }, "a": [1], "n": { "m": 1 } };
        let mut found = Vec::new();
        compare(stored.as_bytes(), record.as_bytes(), &mut |change, path| {
            found.push(format!("{change:?} {}", String::from_utf8_lossy(path)))
        });
        assert_eq!(
            found,
            ["Changed a", "Added b.w", "Changed b.x", "Removed b.y", "Removed c.z", "Nested n"]
        );
    }
}
