//! What the server says about its collections.

use super::classify::code;
use super::session::{Command, Session};
use super::{Namespace, fetch};
use crate::error::{Error, Result, nearest, suggestion};
use crate::format::raw::{self, EMPTY_DOCUMENT, Value};

/// An entry of `listCollections`.
#[derive(Clone)]
pub struct Collection(Vec<u8>);

impl Collection {
    /// The entry that a collection or a view with these options would have.
    pub fn with_options(options: &[u8]) -> Self {
        let is_view = raw::get(options, "viewOn").is_some();
        Self(raw::build(|entry| {
            raw::put_string(entry, "type", if is_view { "view" } else { "collection" });
            raw::put(entry, "options", Value::document(options));
        }))
    }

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

    /// Tells it from any other collection that has had its name. Empty for a view.
    pub fn uuid(&self) -> &[u8] {
        raw::get_path(&self.0, "info.uuid").map_or(&[], |uuid| uuid.bytes)
    }

    pub fn uuid_text(&self) -> Option<String> {
        uuid_text(self.uuid())
    }

    /// A user who may not list collections is not shown their options.
    pub fn has_known_options(&self) -> bool {
        raw::get(&self.0, "options").is_some()
    }

    pub fn is_known_to_lack_collation(&self) -> bool {
        self.has_known_options() && raw::get(self.options(), "collation").is_none()
    }

    pub fn allows_transactions(&self) -> bool {
        !self.is_time_series() && !self.is_capped()
    }

    pub fn is_capped(&self) -> bool {
        raw::get(self.options(), "capped").is_some_and(Value::is_true)
    }
}

/// The bytes of a BSON UUID, in hexadecimal.
pub fn uuid_text(uuid: &[u8]) -> Option<String> {
    uuid.get(5..).map(hex::encode)
}

/// `None` if there is no such collection. A user who may not list collections gets the name
/// and type of those that they may use, with no options.
pub async fn describe(session: &mut Session, namespace: &Namespace) -> Result<Option<Collection>> {
    let filter = raw::build(|filter| raw::put_string(filter, "name", &namespace.collection));
    Ok(entries(session, &namespace.database, &filter).await?.pop().map(Collection))
}

async fn entries(session: &mut Session, database: &str, filter: &[u8]) -> Result<Vec<Vec<u8>>> {
    let filtered = |mut command: Command| {
        raw::put(&mut command.body, "filter", Value::document(filter));
        command
    };
    match fetch::all(session, filtered(Command::on_database(database, "listCollections"))).await {
        Err(error) if error.has_code(code::UNAUTHORIZED) => {
            fetch::all(session, filtered(list_names(database))).await
        }
        entries => entries,
    }
}

/// What tells a collection from any other that has had its name: its UUID, or nothing if the user
/// may not see that. `None` if there is no such collection.
pub async fn instance(session: &mut Session, namespace: &Namespace) -> Result<Option<Vec<String>>> {
    let Some(mut found) = describe(session, namespace).await? else { return Ok(None) };
    if found.is_time_series() && found.uuid().is_empty() {
        let collection = format!("system.buckets.{}", namespace.collection);
        found = describe(session, &Namespace { collection, ..namespace.clone() })
            .await?
            .unwrap_or(found);
    }
    Ok(Some(found.uuid_text().into_iter().collect()))
}

/// Fails if there is no such collection, naming the nearest.
pub async fn require(session: &mut Session, namespace: &Namespace) -> Result<Collection> {
    match describe(session, namespace).await? {
        Some(found) => Ok(found),
        None => {
            let absence = explain_absence(session, namespace).await?;
            Err(Error::usage(
                absence.unwrap_or_else(|| format!("there is no collection {namespace}")),
            ))
        }
    }
}

/// Makes a collection with the options of `like`, unless it is there.
pub async fn create(
    session: &mut Session,
    namespace: &Namespace,
    like: Option<&Collection>,
) -> Result<()> {
    if let Some(like) = like.filter(|like| !like.has_known_options()) {
        return Err(Error::refused(format!(
            "the options of {} cannot be copied without the right listCollections on its database",
            name_of(&like.0).unwrap_or("the collection")
        )));
    }
    let mut command = Command::on(namespace, "create");
    for (key, value) in raw::elements(like.map_or(EMPTY_DOCUMENT, Collection::options)) {
        raw::put(&mut command.body, key, value);
    }
    match session.alter(command).await.0 {
        Err(error) if error.has_code(code::NAMESPACE_EXISTS) => Ok(()),
        created => created,
    }
}

pub async fn drop(session: &mut Session, namespace: &Namespace) -> Result<()> {
    drop_guarded(session, namespace, &[]).await
}

/// `guard` is the element `collectionUUID`, or empty.
pub async fn drop_guarded(
    session: &mut Session,
    namespace: &Namespace,
    guard: &[u8],
) -> Result<()> {
    let mut command = Command::on(namespace, "drop");
    command.body.extend_from_slice(guard);
    match session.alter(command).await.0 {
        Err(error) if error.has_code(code::NAMESPACE_NOT_FOUND) => Ok(()),
        dropped => dropped,
    }
}

/// Replaces any collection that has the new name. `guard` is as for [`drop_guarded`].
pub async fn rename(
    session: &mut Session,
    from: &Namespace,
    to: &Namespace,
    guard: &[u8],
) -> Result<()> {
    let command = Command::with("admin", "renameCollection", |body| {
        raw::put_string(body, "renameCollection", from.to_string());
        raw::put_string(body, "to", to.to_string());
        raw::put_bool(body, "dropTarget", true);
        body.extend_from_slice(guard);
    });
    match session.alter(command).await {
        (Err(error), true) if error.has_code(code::NAMESPACE_NOT_FOUND) => Ok(()),
        (renamed, _) => renamed,
    }
}

/// From the collection's metadata, without a scan.
pub async fn estimate_count(session: &mut Session, namespace: &Namespace) -> Result<u64> {
    let reply = session.ask(Command::on(namespace, "count")).await?;
    Ok(raw::get(reply.as_bytes(), "n")
        .and_then(Value::as_integer)
        .unwrap_or_default()
        .unsigned_abs())
}

pub async fn is_sharded(session: &mut Session, namespace: &Namespace) -> Result<bool> {
    if !session.server.is_router() {
        return Ok(false);
    }
    let statistics = session.ask(Command::on(namespace, "collStats")).await?;
    Ok(raw::get(statistics.as_bytes(), "sharded").is_some_and(Value::is_true))
}

/// The collections of a database that the user may see, as [`describe`] gives them.
pub async fn list(session: &mut Session, database: &str) -> Result<Vec<(Namespace, Collection)>> {
    let named = |entry: Vec<u8>| {
        Some((
            Namespace { database: database.to_owned(), collection: name_of(&entry)?.to_owned() },
            Collection(entry),
        ))
    };
    Ok(entries(session, database, EMPTY_DOCUMENT).await?.into_iter().filter_map(named).collect())
}

/// What a server says of itself, whatever host name it was reached by.
pub struct Deployment {
    /// The replica set's; empty for anything else.
    pub name: String,
    /// As the set itself names them.
    pub members: Vec<String>,
    process: Option<Vec<u8>>,
}

impl Deployment {
    pub fn is_same(&self, other: &Self) -> bool {
        // Two sets in containers can both call their one member `localhost:27017`.
        let is_one_set =
            self.members.len() > 1 && self.members == other.members && self.name == other.name;
        is_one_set || (self.process.is_some() && self.process == other.process)
    }
}

pub async fn deployment(session: &mut Session) -> Result<Deployment> {
    let hello = session.ask(Command::on_database("admin", "hello")).await?;
    let at = |path| raw::get_path(hello.as_bytes(), path);
    Ok(Deployment {
        name: at("setName").and_then(Value::as_str).unwrap_or_default().into(),
        members: at("hosts")
            .unwrap_or(Value::NULL)
            .items()
            .filter_map(Value::as_str)
            .map(Into::into)
            .collect(),
        process: at("topologyVersion.processId").map(|id| id.bytes.to_vec()),
    })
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
    let hint = if names.is_empty() {
        nearest_database(session, &namespace.database).await.unwrap_or_default()
    } else {
        suggestion(&namespace.collection, names)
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
