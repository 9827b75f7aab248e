//! What the server says about its collections.

use super::classify::code;
use super::session::{Command, Session};
use super::{Namespace, fetch};
use crate::error::{Kind, Result, nearest};
use crate::format::raw::{self, EMPTY_DOCUMENT, Value};

/// An entry of `listCollections`.
pub struct Collection(Vec<u8>);

impl Collection {
    fn has_type(&self, name: &str) -> bool {
        raw::get(&self.0, "type").and_then(Value::as_str) == Some(name)
    }

    pub fn is_view(&self) -> bool {
        self.has_type("view")
    }

    pub fn is_time_series(&self) -> bool {
        self.has_type("timeseries")
    }

    pub fn options(&self) -> &[u8] {
        raw::get(&self.0, "options").map_or(EMPTY_DOCUMENT, |options| options.bytes)
    }

    pub fn allows_transactions(&self) -> bool {
        !self.is_time_series() && !raw::get(self.options(), "capped").is_some_and(Value::is_true)
    }
}

/// `None` if there is no such collection. A user who may not list collections gets the name
/// and type of those that they may use, with no options.
pub async fn describe(session: &mut Session, namespace: &Namespace) -> Result<Option<Collection>> {
    let named = |mut command: Command| {
        raw::put_document(&mut command.body, "filter", |filter| {
            raw::put_string(filter, "name", &namespace.collection)
        });
        command
    };
    let in_full = Command::on_database(&namespace.database, "listCollections");
    let entries = match fetch::all(session, named(in_full)).await {
        Err(error) if error.kind == Kind::Refused(code::UNAUTHORIZED) => {
            fetch::all(session, named(list_names(&namespace.database))).await
        }
        entries => entries,
    };
    Ok(entries?.pop().map(Collection))
}

fn list_names(database: &str) -> Command {
    let mut command = Command::on_database(database, "listCollections");
    raw::put_bool(&mut command.body, "nameOnly", true);
    raw::put_bool(&mut command.body, "authorizedCollections", true);
    command
}

fn name_of(entry: &[u8]) -> Option<&str> {
    raw::get(entry, "name")?.as_str()
}

/// If the collection does not exist, a sentence that says so and names the nearest one.
pub async fn explain_absence(
    session: &mut Session,
    namespace: &Namespace,
) -> Result<Option<String>> {
    let entries = fetch::all(session, list_names(&namespace.database)).await?;
    let names: Vec<_> = entries.iter().filter_map(|entry| name_of(entry)).collect();
    if names.contains(&namespace.collection.as_str()) {
        return Ok(None);
    }
    let hint = match nearest(&namespace.collection, names) {
        Some(name) => format!("; the nearest is {name}"),
        None => nearest_database(session, &namespace.database).await.unwrap_or_default(),
    };
    Ok(Some(format!("there is no collection {namespace}{hint}")))
}

async fn nearest_database(session: &mut Session, database: &str) -> Option<String> {
    let mut command = Command::on_database("admin", "listDatabases");
    raw::put_bool(&mut command.body, "nameOnly", true);
    let reply = session.ask(command).await.ok()?;
    let names =
        raw::get(reply.as_bytes(), "databases")?.items().filter_map(|entry| name_of(entry.bytes));
    let name =
        nearest(database, names.filter(|name| !matches!(*name, "admin" | "config" | "local")))?;
    Some(format!("; {database} is empty, and the nearest database is {name}"))
}
