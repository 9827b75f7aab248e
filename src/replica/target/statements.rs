//! Writes as statements, grouped into commands.

use super::{Target, Write};
use crate::error::{Error, Result};
use crate::format::raw::{self, Value};
use crate::mongo::classify::{self, code};
use crate::mongo::key::{any_of, put_equals};
use crate::mongo::session::Session;
use crate::mongo::write::{Order, Statement, Writer, deletion};
use crate::replica::route::id_of;

/// A smaller document is replaced sooner than its fields are compared.
const LARGE_DOCUMENT: usize = 4096;
const DELETES_IN_A_STATEMENT: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sequence {
    AsGiven,
    /// Deletes, then replacements, then inserts, so that they share commands.
    Grouped,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Replacing {
    InPlace,
    /// All the old documents go before any new one comes, so documents can swap unique values.
    ByDeleting,
}

/// Returns the writes that a document's own content had refused, by their index. In a transaction,
/// the first refusal ends it.
pub async fn send(
    session: &mut Session,
    writes: &[Write<'_>],
    replacing: Replacing,
    sequence: Sequence,
) -> Result<Vec<(usize, Error)>> {
    let mut steps = Vec::new();
    for (index, write) in writes.iter().enumerate() {
        if replacing == Replacing::InPlace && can_replace(write, session) {
            steps.push((Statement::UpdateOne, index));
        } else {
            steps.extend(write.old.map(|_| (Statement::DeleteMany, index)));
            steps.extend(write.new.map(|_| (Statement::Insert, index)));
        }
    }
    let command_of = |(kind, index): &(Statement, usize)| {
        let turn = [Statement::DeleteMany, Statement::UpdateOne, Statement::Insert]
            .iter()
            .position(|it| it == kind);
        (turn, std::ptr::from_ref(writes[*index].target))
    };
    if sequence == Sequence::Grouped {
        steps.sort_by_key(command_of);
    }
    let order = if sequence == Sequence::AsGiven { Order::Kept } else { Order::Any };
    let mut refusals = Vec::new();
    let runs: Vec<_> = steps.chunk_by(|a, b| command_of(a) == command_of(b)).collect();
    for run in runs {
        let (kind, target) = (run[0].0, writes[run[0].1].target);
        let members: Vec<_> = run.iter().map(|(_, index)| writes[*index]).collect();
        for (at, error) in send_alike(session, target, kind, &members, order).await? {
            // An old server takes no delete from a capped collection, which drops the document by itself.
            if target.is_capped && error.has_code(code::ILLEGAL_OPERATION) {
                continue;
            }
            if kind == Statement::DeleteMany || !classify::is_about_record(&error) {
                return Err(error.at(&target.route.target));
            }
            refusals.push((run[at].1, error));
        }
        if session.in_transaction() && !refusals.is_empty() {
            break;
        }
    }
    Ok(refusals)
}

/// A replacement may not have a name with `$` at its top. On a sharded collection it would have to
/// name the old shard key, which a user with `readWrite` cannot look up, and travel alone to change it.
fn can_replace(write: &Write, session: &Session) -> bool {
    let is_plain = |new| raw::elements(new).all(|(name, _)| !name.starts_with(b"$"));
    write.old.is_some()
        && write.new.is_some_and(is_plain)
        && (!session.server.is_router() || write.target.is_capped)
}

async fn send_alike(
    session: &mut Session,
    target: &Target,
    kind: Statement,
    writes: &[Write<'_>],
    order: Order,
) -> Result<Vec<(usize, Error)>> {
    let built: Vec<Vec<u8>> = match kind {
        Statement::Insert => Vec::new(),
        Statement::UpdateOne => {
            writes.iter().filter_map(|it| Some(replacement(target, it.old?, it.new?))).collect()
        }
        _ => writes.chunks(DELETES_IN_A_STATEMENT).map(deletion_of).collect(),
    };
    let statements: Vec<&[u8]> = match kind {
        Statement::Insert => writes.iter().filter_map(|write| write.new).collect(),
        _ => built.iter().map(Vec::as_slice).collect(),
    };
    let mut options = target.uuid_guard.clone();
    if target.bypasses_validation && kind != Statement::DeleteMany {
        raw::put_bool(&mut options, "bypassDocumentValidation", true);
    }
    let mut writer = Writer { session, namespace: &target.route.target, order };
    Ok(writer.write_with(kind, &statements, &options).await?.refusals)
}

/// One statement deletes many documents far sooner than many do.
fn deletion_of(writes: &[Write]) -> Vec<u8> {
    let ids: Vec<_> = writes.iter().filter_map(|write| write.old).map(id_of).collect();
    let filter = any_of("_id", &ids);
    deletion(|out| raw::elements(&filter).for_each(|(key, test)| raw::put(out, key, test)))
}

/// It inserts if need be, since a TTL may remove the old document at any moment.
fn replacement(target: &Target, old: &[u8], new: &[u8]) -> Vec<u8> {
    let changed =
        (new.len() > LARGE_DOCUMENT && !target.expires).then(|| changed_fields(old, new)).flatten();
    raw::build(|statement| {
        raw::put_document(statement, "q", |filter| put_equals(filter, "_id", id_of(new)));
        raw::put_bool(statement, "upsert", changed.is_none());
        match changed {
            Some(fields) => raw::put_document(statement, "u", |update| {
                raw::put(update, "$set", Value::document(&fields))
            }),
            None => raw::put(statement, "u", Value::document(new)),
        }
    })
}

/// The top-level fields that differ, if setting them gives exactly `new`. That keeps the rest of a
/// large document off the wire and out of the target's oplog.
fn changed_fields(old: &[u8], new: &[u8]) -> Option<Vec<u8>> {
    let (mut before, mut changed) = (raw::elements(old), Vec::new());
    for (name, value) in raw::elements(new) {
        if before.next().filter(|(old_name, _)| *old_name == name)?.1 != value {
            changed.push((name, value));
        }
    }
    let is_settable = |(name, value): &(&[u8], Value)| {
        !name.is_empty()
            && !name.contains(&b'.')
            && !value.is_container()
            && value.kind != raw::kind::TIMESTAMP
            && raw::elements(new).filter(|(other, _)| other == name).count() == 1
    };
    let is_exact = before.next().is_none()
        && (1..=32).contains(&changed.len())
        && changed.iter().all(is_settable);
    is_exact.then(|| {
        raw::build(|out| changed.iter().for_each(|(name, value)| raw::put(out, name, *value)))
    })
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    #[test]
    fn fields_are_set_only_where_that_gives_the_same_bytes() {
        let old = rawdoc! { "a": 1, "b.c": 2, "d": 3 };
        let changed = |new: bson::RawDocumentBuf| changed_fields(old.as_bytes(), new.as_bytes());
        assert_eq!(
            changed(rawdoc! { "a": 1, "b.c": 2, "d": 3.0 }),
            Some(rawdoc! { "d": 3.0 }.into_bytes())
        );
        assert_eq!(changed(rawdoc! { "a": 1, "b.c": 9, "d": 3 }), None);
        assert_eq!(changed(rawdoc! { "d": 3, "b.c": 2, "a": 9 }), None);
        assert_eq!(changed(rawdoc! { "a": 9, "b.c": 2 }), None);
    }
}
