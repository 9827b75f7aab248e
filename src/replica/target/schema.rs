//! A collection's options and indexes: how those of two differ, and making the target's equal.

use std::collections::{BTreeMap, BTreeSet};

use bson::rawdoc;

use crate::error::{Error, Kind, Result};
use crate::format::json::OwnedValue;
use crate::format::raw::{self, Value};
use crate::mongo::catalog::{self, Collection};
use crate::mongo::classify::{self, code};
use crate::mongo::key::{Key, identity};
use crate::mongo::session::{Command, Session};
use crate::mongo::{Namespace, indexes};
use crate::replica::route::{Route, SOURCE_ID};

const TTL: &str = "expireAfterSeconds";
/// The options that `collMod` can switch off.
pub const CHANGEABLE: [&str; 6] = [
    "validator",
    "validationLevel",
    "validationAction",
    "changeStreamPreAndPostImages",
    TTL,
    "max",
];
pub const VALIDATION: [&str; 3] = ["validator", "validationLevel", "validationAction"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Option,
    Index,
}

/// An option or an index, by its name.
pub type Name = (Part, String);

#[derive(Clone, Default)]
pub struct Schema(BTreeMap<Name, OwnedValue>);

pub struct Difference {
    pub part: Part,
    pub name: String,
    /// The source's.
    pub wanted: Option<OwnedValue>,
    pub found: Option<OwnedValue>,
}

/// What `collMod` calls an option, and the value that switches it off. `None` if it cannot change.
fn modifier(option: &str) -> Option<(&'static str, OwnedValue)> {
    let (name, off) = match option {
        "validator" => ("validator", rawdoc! { "": {} }),
        "validationLevel" => ("validationLevel", rawdoc! { "": "strict" }),
        "validationAction" => ("validationAction", rawdoc! { "": "error" }),
        "changeStreamPreAndPostImages" => {
            ("changeStreamPreAndPostImages", rawdoc! { "": { "enabled": false } })
        }
        TTL => (TTL, rawdoc! { "": "off" }),
        "size" => ("cappedSize", rawdoc! { "": 0 }),
        "max" => ("cappedMax", rawdoc! { "": 0 }),
        _ => return None,
    };
    Some((name, raw::get(off.as_bytes(), "")?.into()))
}

/// The option that a field of `collMod` changes.
pub fn option_changed_by(field: &str) -> &str {
    ["size", "max"]
        .into_iter()
        .find(|it| modifier(it).is_some_and(|(name, _)| name == field))
        .unwrap_or(field)
}

/// What counts of an index, or of an option that is a document of settings: not the order of its
/// fields, the types of its numbers, or what only says how it was built.
fn essence<'a>(settings: Value<'a>, skipped: &[&str]) -> BTreeMap<&'a [u8], Vec<u8>> {
    let counts = |name: &[u8], value: Value| {
        let is_off = value.kind == raw::kind::BOOL && !value.is_true();
        !is_off && !["v", "ns", "background"].iter().chain(skipped).any(|it| it.as_bytes() == name)
    };
    let fields = raw::elements(settings.bytes).filter(|(name, value)| counts(name, *value));
    fields.map(|(name, value)| (name, identity([Some(value)]))).collect()
}

fn is_same((part, name): &Name, a: Value, b: Value) -> bool {
    match a.as_document().and(b.as_document()) {
        Some(_) if *part == Part::Index || name == "clusteredIndex" => {
            essence(a, &[]) == essence(b, &[])
        }
        _ => identity([Some(a)]) == identity([Some(b)]),
    }
}

fn number(value: Value) -> Option<f64> {
    let double = (value.kind == raw::kind::DOUBLE).then(|| f64::from_le_bytes(value.fixed()));
    value.as_integer().map(|integer| integer as f64).or(double)
}

impl Schema {
    pub fn new(options: &[u8], indexes: &[Vec<u8>]) -> Self {
        let options = raw::elements(options)
            .map(|(name, value)| (String::from_utf8_lossy(name).into_owned(), value));
        // The server states some defaults only once `collMod` has been near them.
        let is_set = |(name, value): &(String, Value)| {
            modifier(name)
                .is_none_or(|(_, off)| identity([Some(off.view())]) != identity([Some(*value)]))
        };
        let options =
            options.filter(is_set).map(|(name, value)| ((Part::Option, name), value.into()));
        let indexes = indexes.iter().filter(|index| indexes::is_secondary(index));
        let indexes = indexes
            .map(|it| ((Part::Index, indexes::name_of(it).to_owned()), Value::document(it).into()));
        Self(options.chain(indexes).collect())
    }

    /// `None` if the collection has gone since it was described.
    pub async fn read(
        session: &mut Session,
        name: &Namespace,
        collection: &Collection,
    ) -> Result<Option<Self>> {
        if collection.is_view() {
            return Ok(Some(Self::new(collection.options(), &[])));
        }
        match indexes::list_finished(session, name).await {
            Err(error) if error.has_code(code::NAMESPACE_NOT_FOUND) => Ok(None),
            listed => Ok(Some(Self::new(collection.options(), &listed?))),
        }
    }

    pub fn remove(&mut self, name: &Name) {
        self.0.remove(name);
    }

    pub fn indexes(&self) -> impl Iterator<Item = &[u8]> {
        self.0
            .iter()
            .filter(|((part, _), _)| *part == Part::Index)
            .map(|(_, index)| &index.bytes[..])
    }

    pub fn expires(&self) -> bool {
        self.0.contains_key(&(Part::Option, TTL.into()))
            || self.indexes().any(|index| raw::get(index, TTL).is_some())
    }

    pub fn differences(&self, target: &Self) -> Vec<Difference> {
        let names: BTreeSet<_> = self.0.keys().chain(target.0.keys()).collect();
        let difference = |name: &Name| match (self.0.get(name), target.0.get(name)) {
            (Some(wanted), Some(found)) if is_same(name, wanted.view(), found.view()) => None,
            (wanted, found) => Some(Difference {
                part: name.0,
                name: name.1.clone(),
                wanted: wanted.cloned(),
                found: found.cloned(),
            }),
        };
        names.into_iter().filter_map(difference).collect()
    }
}

/// Takes out the indexes that the target needs for itself: the one on [`SOURCE_ID`], and on a sharded
/// collection any plain one, since a user with `readWrite` cannot see which serves the shard key.
pub async fn excuse_own_indexes(
    session: &mut Session,
    route: &Route,
    differences: &mut Vec<Difference>,
) -> Result<()> {
    let extra_index = |difference: &Difference, test: &dyn Fn(&[u8]) -> bool| {
        difference.part == Part::Index
            && difference.wanted.is_none()
            && difference.found.as_ref().is_some_and(|index| test(&index.bytes))
    };
    differences.retain(|it| {
        !(route.has_own_key
            && extra_index(it, &|index| indexes::serves(index, &Key::of(&[SOURCE_ID]))))
    });
    let is_plain = |it: &Difference| {
        extra_index(it, &|index| essence(Value::document(index), &["key", "name"]).is_empty())
    };
    if differences.iter().any(is_plain) && catalog::is_sharded(session, &route.target).await? {
        differences.retain(|it| !is_plain(it));
    }
    Ok(())
}

impl Difference {
    pub fn key(&self) -> Name {
        (self.part, self.name.clone())
    }

    /// Whether only a new collection can have the source's.
    pub fn is_fixed(&self) -> bool {
        let is_cap =
            matches!(&*self.name, "size") && (self.wanted.is_none() || self.found.is_none());
        self.part == Part::Option && (is_cap || modifier(&self.name).is_none())
    }

    /// Whether the target removes documents sooner than the source does.
    pub fn has_cost_documents(&self) -> bool {
        self.removes_sooner(&self.found, &self.wanted)
    }

    /// Whether the source's would make it remove documents sooner than it does.
    pub fn would_cost_documents(&self) -> bool {
        self.removes_sooner(&self.wanted, &self.found)
    }

    fn removes_sooner(&self, one: &Option<OwnedValue>, other: &Option<OwnedValue>) -> bool {
        let limit = |value: &Option<OwnedValue>| match (self.part, value.as_ref()?) {
            (Part::Index, index) => number(raw::get(&index.bytes, TTL)?),
            (Part::Option, value) => {
                number(value.view()).filter(|_| matches!(&*self.name, TTL | "size" | "max"))
            }
        };
        limit(one).is_some_and(|one| limit(other).is_none_or(|other| other > one))
    }

    /// Whether the target has an index of this name that can refuse or remove a document.
    pub fn restricts_documents(&self) -> bool {
        let is_unique = self.part == Part::Index
            && self.found.as_ref().is_some_and(|it| indexes::is_unique(&it.bytes));
        is_unique || self.has_cost_documents()
    }

    /// The first field of the source's index.
    pub fn indexed_field(&self) -> Option<&str> {
        let index = self.wanted.as_ref().filter(|_| self.part == Part::Index)?;
        str::from_utf8(raw::first_key(raw::get(&index.bytes, "key")?.bytes)?).ok()
    }

    /// Changes the target's option or index to the source's, or else drops the index. Returns the
    /// source's index if that is still to be built.
    pub async fn relax(
        &self,
        session: &mut Session,
        target: &Namespace,
    ) -> Result<Option<Vec<u8>>> {
        let mut command = Command::on(target, "collMod");
        match (self.part, &self.wanted, &self.found) {
            (Part::Option, wanted, _) => {
                if let Some((field, off)) = modifier(&self.name) {
                    raw::put(&mut command.body, field, wanted.as_ref().unwrap_or(&off).view());
                    session.alter(command).await.0?;
                }
                return Ok(None);
            }
            (Part::Index, Some(wanted), Some(found))
                if let Some(change) = index_change(wanted.view(), found.view()) =>
            {
                raw::put(&mut command.body, "index", Value::document(&change));
                // Without the right to `collMod`, the index is dropped and built again.
                if unless_unfit(session.alter(command).await.0)?.is_none() {
                    return Ok(None);
                }
            }
            _ => {}
        }
        if self.found.is_some() {
            indexes::drop(session, target, &self.name).await?;
        }
        Ok(self.wanted.as_ref().map(|index| index.bytes.clone()))
    }
}

/// The argument of `collMod` that makes one index of the other, if there is one.
fn index_change(wanted: Value, found: Value) -> Option<Vec<u8>> {
    let has_ttl = |index: Value| raw::get(index.bytes, TTL).is_some();
    let is_close = essence(wanted, &[TTL, "hidden"]) == essence(found, &[TTL, "hidden"]);
    (is_close && has_ttl(wanted) == has_ttl(found)).then(|| {
        raw::build(|change| {
            raw::put_string(change, "name", indexes::name_of(wanted.bytes));
            raw::put_bool(
                change,
                "hidden",
                raw::get(wanted.bytes, "hidden").is_some_and(Value::is_true),
            );
            raw::get(wanted.bytes, TTL)
                .into_iter()
                .for_each(|seconds| raw::put(change, TTL, seconds));
        })
    })
}

/// Sets apart the error of a target that will not take an option or an index, now or later.
pub fn unless_unfit<T>(outcome: Result<T>) -> Result<Option<Error>> {
    match outcome {
        Err(error) if error.kind == Kind::Refused && !classify::can_resume(&error) => {
            Ok(Some(error))
        }
        outcome => outcome.map(|_| None),
    }
}

/// Builds indexes, and returns those that the target refuses.
pub async fn build(
    session: &mut Session,
    target: &Namespace,
    wanted: &[Vec<u8>],
) -> Result<Vec<Error>> {
    // Together they need only one pass over the collection.
    if wanted.len() > 1 && unless_unfit(indexes::copy(session, target, wanted).await)?.is_none() {
        return Ok(Vec::new());
    }
    let mut refusals = Vec::new();
    for index in wanted {
        let refusal =
            unless_unfit(indexes::copy(session, target, std::slice::from_ref(index)).await)?;
        let name = indexes::name_of(index);
        refusals.extend(
            refusal.map(|error| error.at(format_args!("the index {name} is not made on {target}"))),
        );
    }
    Ok(refusals)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schema(options: bson::RawDocumentBuf, index: bson::RawDocumentBuf) -> Schema {
        Schema::new(options.as_bytes(), &[index.into_bytes()])
    }

    #[test]
    fn only_what_changes_behaviour_is_a_difference() {
        let source = schema(
            rawdoc! { "validationLevel": "strict" },
            rawdoc! { "name": "i", "key": { "a": 1, "b": 1 }, "v": 1 },
        );
        let same = schema(
            rawdoc! {},
            rawdoc! { "key": { "a": 1.0, "b": 1 }, "name": "i", "hidden": false },
        );
        assert!(source.differences(&same).is_empty());
        let other =
            schema(rawdoc! { "capped": true }, rawdoc! { "name": "i", "key": { "b": 1, "a": 1 } });
        let found: Vec<_> =
            source.differences(&other).iter().map(|it| (it.name.clone(), it.is_fixed())).collect();
        assert_eq!(found, [("capped".into(), true), ("i".into(), false)]);
    }

    #[test]
    fn a_shorter_life_at_the_target_has_cost_documents() {
        let ttl = |seconds: i32| {
            schema(rawdoc! {}, rawdoc! { "name": "t", "expireAfterSeconds": seconds })
        };
        let has_cost = |source: Schema, target| source.differences(&target)[0].has_cost_documents();
        assert!(has_cost(ttl(9), ttl(5)) && has_cost(Schema::default(), ttl(5)));
        assert!(!has_cost(ttl(5), ttl(9)) && !has_cost(ttl(5), Schema::default()));
    }
}
