//! What the user may do, so that a missing right can be named before the work begins.

use super::Namespace;
use super::session::{Command, Session};
use crate::error::{Error, Result};
use crate::format::raw::{self, Value};

pub enum Rights {
    /// The server asks for no login.
    All,
    /// The server does not tell, so it is left to refuse what it will.
    Unknown,
    /// The array `authenticatedUserPrivileges`.
    Granted(Vec<u8>),
}

impl Rights {
    pub async fn of(session: &mut Session) -> Result<Self> {
        let mut command = Command::on_database("admin", "connectionStatus");
        raw::put_bool(&mut command.body, "showPrivileges", true);
        let reply = match session.ask(command).await {
            Err(error) if !error.is_transient() && error.code().is_some() => {
                return Ok(Self::Unknown);
            }
            reply => reply?,
        };
        let listed =
            |name| raw::get_path(reply.as_bytes(), name).filter(|it| it.items().next().is_some());
        Ok(
            match (
                listed("authInfo.authenticatedUsers"),
                listed("authInfo.authenticatedUserPrivileges"),
            ) {
                (None, _) => Self::All,
                (_, None) => Self::Unknown,
                (_, Some(privileges)) => Self::Granted(privileges.bytes.to_vec()),
            },
        )
    }

    /// An empty name stands for all databases, or for all collections, as it does in a privilege.
    pub fn may_allow(&self, action: &str, database: &str, collection: &str) -> bool {
        let Self::Granted(privileges) = self else { return true };
        Value::document(privileges).items().any(|privilege| {
            let at = |path| raw::get_path(privilege.bytes, path);
            let covers = |path, name| {
                at(path).and_then(Value::as_str).is_some_and(|it| it.is_empty() || it == name)
            };
            let mut actions = at("actions").unwrap_or(Value::NULL).items();
            (at("resource.anyResource").is_some()
                || covers("resource.db", database) && covers("resource.collection", collection))
                && actions.any(|it| it.as_str().is_some_and(|it| it == action || it == "anyAction"))
        })
    }

    pub fn surely_allow(
        &self,
        action: &str,
        Namespace { database, collection }: &Namespace,
    ) -> bool {
        !matches!(self, Self::Unknown) && self.may_allow(action, database, collection)
    }

    pub fn require(&self, actions: &[&str], namespace: &Namespace) -> Result<()> {
        let Namespace { database, collection } = namespace;
        let missing: Vec<_> = actions
            .iter()
            .copied()
            .filter(|it| !self.may_allow(it, database, collection))
            .collect();
        let (noun, place) = (
            if missing.len() == 1 { "right" } else { "rights" },
            if collection.is_empty() {
                format!("the database {database}")
            } else {
                namespace.to_string()
            },
        );
        match missing.is_empty() {
            true => Ok(()),
            false => Err(Error::refused(format!(
                "the user lacks the {noun} {} on {place}",
                missing.join(", ")
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    #[test]
    fn a_privilege_covers_what_its_resource_names() {
        let rights = Rights::Granted(
            rawdoc! {
                "0": { "resource": { "db": "a", "collection": "" }, "actions": ["find"] },
                "1": { "resource": { "db": "b", "collection": "c" }, "actions": ["find", "insert"] },
                "2": { "resource": { "cluster": true }, "actions": ["remove"] },
            }
            .into_bytes(),
        );
        assert!(rights.may_allow("find", "a", "") && rights.may_allow("find", "a", "x"));
        assert!(!rights.may_allow("find", "", "") && !rights.may_allow("find", "b", ""));
        let refusal = rights.require(&["insert", "remove"], &"b.c".parse().unwrap()).unwrap_err();
        assert_eq!(refusal.message, "the user lacks the right remove on b.c");
    }
}
