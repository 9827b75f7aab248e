//! A collection's indexes, each as `listIndexes` describes it.

use super::key::Key;
use super::session::{Command, Session};
use super::{Namespace, catalog, classify, fetch};
use crate::error::{Kind, Result};
use crate::format::path::Path;
use crate::format::raw::{self, EMPTY_DOCUMENT, Value};

pub async fn list(session: &mut Session, namespace: &Namespace) -> Result<Vec<Vec<u8>>> {
    fetch::all(session, Command::on(namespace, "listIndexes")).await
}

/// Leaves out those that are still being built. Such a build may fail, and no event tells of that.
pub async fn list_finished(session: &mut Session, namespace: &Namespace) -> Result<Vec<Vec<u8>>> {
    let mut command = Command::on(namespace, "listIndexes");
    raw::put_bool(&mut command.body, "includeBuildUUIDs", true);
    let mut listed = match fetch::all(session, command).await {
        // Not every server that speaks the protocol knows the option.
        Err(error) if error.kind == Kind::Refused && !classify::can_resume(&error) => {
            list(session, namespace).await?
        }
        listed => listed?,
    };
    listed.retain(|index| raw::get(index, "buildUUID").is_none());
    Ok(listed)
}

pub fn name_of(index: &[u8]) -> &str {
    raw::get(index, "name").and_then(Value::as_str).unwrap_or_default()
}

fn fields(index: &[u8]) -> impl Iterator<Item = (&[u8], Value<'_>)> {
    raw::elements(raw::get(index, "key").map_or(EMPTY_DOCUMENT, |key| key.bytes))
}

fn is_in(key: &Key, field: &[u8]) -> bool {
    key.0.iter().any(|path| path.as_bytes() == field)
}

/// Whether the server can look a key up in it.
pub fn serves(index: &[u8], key: &Key) -> bool {
    let leads = fields(index).next().is_some_and(|(field, order)| {
        (is_in(key, field) || field == b"$**") && order.as_str().is_none_or(|sort| sort == "hashed")
    });
    leads && !raw::get(index, "hidden").is_some_and(Value::is_true)
}

pub fn is_unique(index: &[u8]) -> bool {
    raw::get(index, "unique").is_some_and(Value::is_true) || name_of(index) == "_id_"
}

pub fn makes_unique(index: &[u8], key: &Key) -> bool {
    is_unique(index)
        && raw::get(index, "partialFilterExpression").is_none()
        && fields(index).all(|(field, _)| is_in(key, field))
}

/// An ascending index, by default with the name that the server's tools would give it.
pub fn on(paths: &[Path], name: Option<&str>) -> Vec<u8> {
    raw::build(|index| {
        raw::put_document(index, "key", |key| {
            paths.iter().for_each(|path| {
                raw::put(key, &**path, Value { kind: raw::kind::INT32, bytes: &1i32.to_le_bytes() })
            })
        });
        raw::put_string(
            index,
            "name",
            name.map_or_else(|| paths.join("_1_") + "_1", str::to_owned),
        );
    })
}

/// False for the index that comes with the collection itself.
pub fn is_secondary(index: &[u8]) -> bool {
    name_of(index) != "_id_" && raw::get(index, "clustered").is_none()
}

/// Makes indexes as [`list`] gave them, but for those that come with the collection itself.
pub async fn copy(session: &mut Session, namespace: &Namespace, indexes: &[Vec<u8>]) -> Result<()> {
    let wanted: Vec<_> = indexes.iter().filter(|index| is_secondary(index)).collect();
    if wanted.is_empty() {
        return Ok(());
    }
    // `listIndexes` omits a simple collation, and an index with none inherits the collection's.
    // It is stated only where that matters, since not every server knows collations.
    let found = catalog::describe(session, namespace).await?;
    let may_inherit = found.is_some_and(|found| !found.is_known_to_lack_collation());
    let restated = |index: &Vec<u8>| {
        raw::build(|out| {
            raw::elements(index)
                .filter(|(key, _)| *key != b"ns")
                .for_each(|(key, value)| raw::put(out, key, value));
            if may_inherit && raw::get(index, "collation").is_none() {
                raw::put_document(out, "collation", |it| raw::put_string(it, "locale", "simple"));
            }
        })
    };
    create(session, namespace, &wanted.into_iter().map(restated).collect::<Vec<_>>()).await
}

/// An index that states no collation gets the collection's.
pub async fn create(
    session: &mut Session,
    namespace: &Namespace,
    indexes: &[Vec<u8>],
) -> Result<()> {
    let mut command = Command::on(namespace, "createIndexes");
    raw::put_array(
        &mut command.body,
        "indexes",
        indexes.iter().map(|index| Value::document(index)),
    );
    session.alter(command).await.0
}

pub async fn drop(session: &mut Session, namespace: &Namespace, name: &str) -> Result<()> {
    let mut command = Command::on(namespace, "dropIndexes");
    raw::put_string(&mut command.body, "index", name);
    match session.alter(command).await.0 {
        Err(error) if error.has_code(classify::code::INDEX_NOT_FOUND) => Ok(()),
        dropped => dropped,
    }
}
