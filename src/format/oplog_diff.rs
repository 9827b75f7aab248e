//! Applying an update as the oplog records it, which gives exactly the bytes that the server has.
//!
//! A change event's `updateDescription` cannot do that: it does not say whether a field stayed in
//! its place or moved to the end. The format is that of `db/update/document_diff_serialization.h`
//! in the server's source. For a document, `d` holds the deleted fields, `u` those that are changed
//! in place, `i` those that go to the end, and `sNAME` the difference inside a field. For an array,
//! `a` marks it, `l` is its new length, `uN` an element and `sN` the difference inside one.

use foldhash::{HashMap, HashMapExt};

use super::raw::{self, Value, kind};

/// `None` if the update is of another format, or was not made to a document like this one.
pub fn apply(document: &[u8], update: &[u8]) -> Option<Vec<u8>> {
    raw::get(update, "$v")?.as_integer().filter(|version| *version == 2)?;
    let mut out = Vec::with_capacity(document.len() + update.len());
    push_changed(Value::document(document), raw::get(update, "diff")?.as_document()?, &mut out)?;
    Some(out)
}

#[derive(Clone, Copy)]
enum Edit<'a> {
    Delete,
    Set(Value<'a>),
    MoveToEnd,
    Inside(&'a [u8]),
}

fn push_changed(old: Value, diff: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let start = raw::open(out);
    match (old.kind, raw::first_key(diff) == Some(b"a")) {
        (kind::ARRAY, true) => put_elements(old, diff, out)?,
        (kind::DOCUMENT, false) => put_fields(old.bytes, diff, out)?,
        _ => return None,
    }
    raw::close(out, start);
    Some(())
}

fn put_fields(old: &[u8], diff: &[u8], out: &mut Vec<u8>) -> Option<()> {
    // Each edit, and whether its field has been met.
    let mut edits = HashMap::new();
    for (section, content) in raw::elements(diff) {
        let content = content.as_document()?;
        let mut add = |name, edit| _ = edits.insert(name, (edit, false));
        match section {
            b"d" => raw::elements(content).for_each(|(name, _)| add(name, Edit::Delete)),
            b"u" => raw::elements(content).for_each(|(name, new)| add(name, Edit::Set(new))),
            b"i" => raw::elements(content).for_each(|(name, _)| add(name, Edit::MoveToEnd)),
            [b's', name @ ..] => add(name, Edit::Inside(content)),
            _ => return None,
        }
    }
    for (name, value) in raw::elements(old) {
        match edits.get_mut(name).map(|(edit, is_met)| (*edit, std::mem::replace(is_met, true))) {
            None => raw::put(out, name, value),
            // Of two fields with one name, the difference does not say which is meant.
            Some((_, true)) => return None,
            Some((Edit::Delete | Edit::MoveToEnd, _)) => {}
            Some((Edit::Set(new), _)) => raw::put(out, name, new),
            Some((Edit::Inside(diff), _)) => {
                raw::put_key(out, value.kind, name);
                push_changed(value, diff, out)?;
            }
        }
    }
    let last = raw::get(diff, "i").map_or(raw::EMPTY_DOCUMENT, |fields| fields.bytes);
    raw::elements(last).for_each(|(name, value)| raw::put(out, name, value));
    let is_done = |(edit, is_met): &(Edit, bool)| *is_met || matches!(edit, Edit::MoveToEnd);
    edits.values().all(is_done).then_some(())
}

fn put_elements(old: Value, diff: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (mut edits, mut length) = (HashMap::new(), old.items().count());
    for (key, content) in raw::elements(diff) {
        let edit = match key.first()? {
            b'a' | b'l' => continue,
            b'u' => Edit::Set(content),
            b's' => Edit::Inside(content.as_document()?),
            _ => return None,
        };
        let index: usize = str::from_utf8(&key[1..]).ok()?.parse().ok()?;
        length = length.max(index.checked_add(1)?);
        edits.insert(index, edit);
    }
    if let Some(stated) = raw::get(diff, "l") {
        length = stated.as_integer()?.try_into().ok()?;
    }
    // The server fills a gap with nulls.
    let padded = old.items().chain(std::iter::repeat(Value::NULL));
    for (index, value) in padded.take(length.min(raw::MAX_DOCUMENT_BYTES)).enumerate() {
        let edit = edits.get(&index);
        let value = if let Some(Edit::Set(new)) = edit { *new } else { value };
        raw::put_index(out, value.kind, index);
        match edit {
            Some(Edit::Inside(diff)) => push_changed(value, diff, out)?,
            _ => out.extend_from_slice(value.bytes),
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::json::{Dialect, parse_value};

    fn bson(json: &str) -> Vec<u8> {
        parse_value(json, Dialect::Data).unwrap().bytes
    }

    fn applied(document: &str, diff: &str) -> Option<Vec<u8>> {
        apply(&bson(document), &bson(&format!("{{'$v': 2, diff: {diff}}}")))
    }

    #[test]
    fn fields_keep_their_place_or_move_to_the_end() {
        for (old, diff, new) in [
            ("{a: 1, b: 2}", "{u: {a: 5}}", "{a: 5, b: 2}"),
            ("{a: 1, b: 2}", "{i: {a: 5}}", "{b: 2, a: 5}"),
            (
                "{a: 1, 'x.y': {}}",
                "{d: {a: false}, 'sx.y': {i: {z: 1, a: 2}}}",
                "{'x.y': {z: 1, a: 2}}",
            ),
            (
                "{l: [1, {}]}",
                "{sl: {a: true, s1: {i: {y: 1}}, u3: 2}}",
                "{l: [1, {y: 1}, null, 2]}",
            ),
            ("{l: [1, 2, 3]}", "{sl: {a: true, l: 2, u0: 9}}", "{l: [9, 2]}"),
        ] {
            assert_eq!(applied(old, diff), Some(bson(new)), "{diff}");
        }
    }

    #[test]
    fn a_difference_from_another_document_is_not_applied() {
        for diff in
            ["{u: {b: 1}}", "{d: {b: false}}", "{sa: {i: {x: 1}}}", "{sl: {i: {x: 1}}}", "{x: {}}"]
        {
            assert_eq!(applied("{a: 1, l: []}", diff), None, "{diff}");
        }
    }
}
