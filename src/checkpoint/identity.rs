//! What a checkpoint is bound to.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::error::{Error, Kind, Result};
use crate::mongo::session::Session;
use crate::mongo::{Namespace, catalog};

const ADVICE: &str = "Name another checkpoint, or remove this one to start afresh";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    /// For people: `watch of shop.orders`.
    pub job: String,
    /// A digest of the settings that the position depends on, some of which may be secret.
    pub settings: String,
    /// The servers, collections and further options that must stay the same, each with the values
    /// that it is known by. One that a checkpoint lacks, as all do in version 1, is added to it.
    #[serde(default)]
    bindings: BTreeMap<String, Vec<String>>,
}

impl Identity {
    /// `settings` must be written the same by every release, so never with `Debug`.
    pub fn new<S: AsRef<[u8]>>(job: String, settings: impl IntoIterator<Item = S>) -> Self {
        let mut digest = Sha256::new();
        for setting in settings {
            digest.update((setting.as_ref().len() as u64).to_le_bytes());
            digest.update(setting);
        }
        Self { job, settings: hex::encode(&digest.finalize()[..12]), bindings: BTreeMap::new() }
    }

    /// Fails if `name` is bound already, and to none of `values`. No values means that it is unknown.
    pub fn bind(&mut self, name: &str, values: Vec<String>) -> Result<()> {
        if self.differs_in(name, &values) {
            let cause = format!("{name} is not the one that the checkpoint was made with");
            return Err(Error::usage(cause).then(ADVICE));
        }
        self.bindings.extend((!values.is_empty()).then(|| (name.to_owned(), values)));
        Ok(())
    }

    pub fn unbind(&mut self, name: &str) {
        self.bindings.remove(name);
    }

    fn differs_in(&self, name: &str, values: &[String]) -> bool {
        let shares_one = |bound: &Vec<String>| values.iter().any(|value| bound.contains(value));
        !values.is_empty() && !self.bindings.get(name).is_none_or(shares_one)
    }

    /// Binds it to the deployment that `session` is on, by whatever host name that is reached.
    pub async fn on(mut self, role: &str, session: &mut Session) -> Result<Self> {
        let marker = Namespace { database: "admin".into(), collection: "system.version".into() };
        let id = match catalog::instance(session, &marker).await {
            Err(error) if error.kind == Kind::Refused && !error.is_transient() => None,
            found => found?,
        };
        // A user who may not see that collection can still see the members of a replica set.
        match id.filter(|id| !id.is_empty()) {
            Some(id) => self.bind(role, id)?,
            None => {
                let members = catalog::deployment(session).await?.members;
                self.bind(&format!("{role}'s replica set"), members)?
            }
        }
        Ok(self)
    }

    /// Whether `other` is for the same job on the same deployment, perhaps with other settings.
    pub(super) fn has_same_subject(&self, other: &Self) -> bool {
        let is_comparable = self.bindings.keys().any(|name| other.bindings.contains_key(name));
        self.job == other.job
            && (is_comparable || self.settings == other.settings)
            && !other.bindings.iter().any(|(name, values)| self.differs_in(name, values))
    }

    /// This identity with the bindings of `earlier`, if that is another and none of them differs.
    pub(super) fn succeed(&self, earlier: Self) -> Option<Self> {
        let is_other = (&self.job, &self.settings) != (&earlier.job, &earlier.settings);
        let fits = !earlier.bindings.iter().any(|(name, values)| self.differs_in(name, values));
        (is_other && fits).then(|| Self { bindings: earlier.bindings, ..self.clone() })
    }

    /// Checks the identity that a checkpoint holds, and takes on its other bindings.
    pub(super) fn adopt(&mut self, mut found: Self) -> Result<()> {
        let cause = if found.job != self.job {
            format!("it belongs to the {}, not the {}", found.job, self.job)
        } else if found.settings != self.settings {
            format!(
                "it is from an earlier {} with other settings or input, or the collection was replaced",
                self.job
            )
        } else {
            self.bindings.iter().try_for_each(|(name, values)| found.bind(name, values.clone()))?;
            *self = found;
            return Ok(());
        };
        Err(Error::usage(cause).then(ADVICE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_members(members: &[&str]) -> Identity {
        let mut identity = Identity::new("watch of a.b".into(), ["rs"]);
        identity.bind("the set", members.iter().map(|it| it.to_string()).collect()).unwrap();
        identity
    }

    #[test]
    fn a_binding_holds_while_one_of_its_values_stays() {
        assert!(with_members(&["a", "b"]).adopt(with_members(&["b", "c"])).is_ok());
        assert!(with_members(&["a"]).adopt(with_members(&[])).is_ok());
        let refusal = with_members(&["a"]).adopt(with_members(&["c"])).unwrap_err();
        assert!(refusal.message.starts_with("the set is not the one"));
    }

    #[test]
    fn a_run_that_cannot_see_a_binding_keeps_it() {
        let mut blind = with_members(&[]);
        blind.adopt(with_members(&["a"])).unwrap();
        assert!(with_members(&["c"]).adopt(blind).is_err());
    }
}
