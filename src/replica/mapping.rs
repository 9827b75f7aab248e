//! Which collection goes where, and under which `_id`.

use std::borrow::Cow;

use crate::error::{Error, Result};
use crate::format::json::{Style, Writer, describe};
use crate::format::path::Path;
use crate::format::raw::{self, Value, kind};
use crate::mongo::method::put_without_id;
use crate::mongo::{Namespace, staging};

/// Where a target keeps the source's `_id` when it has its own. A delete event carries nothing else.
pub const SOURCE_ID: &str = "_sourceId";

/// `db.name`, where the name may hold one `%`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern(pub Namespace);

#[derive(Clone, Debug)]
pub struct Rule {
    pub source: Pattern,
    pub target: Pattern,
    pub key_columns: Vec<Path>,
}

#[derive(Clone, Debug)]
pub struct Mapping {
    pub rules: Vec<Rule>,
    pub excluded: Vec<Pattern>,
    pub key_separator: String,
}

/// One source collection and its target.
#[derive(Clone, Debug)]
pub struct Route {
    pub source: Namespace,
    pub target: Namespace,
    key_columns: Vec<Path>,
    key_separator: String,
}

impl Pattern {
    pub fn is_wild(&self) -> bool {
        self.0.collection.contains('%')
    }

    /// What `%` stands for in `name`, if it fits.
    fn capture<'a>(&self, name: &'a Namespace) -> Option<&'a str> {
        let collection = (name.database == self.0.database).then_some(&name.collection)?;
        match self.0.collection.split_once('%') {
            Some((before, after)) => collection.strip_circumfix(before, after),
            None => (*collection == self.0.collection).then_some(collection),
        }
    }
}

impl Mapping {
    pub fn route(&self, source: &Namespace) -> Option<Route> {
        let by_name = self.rules.iter().filter(|rule| !rule.source.is_wild());
        let is_internal = ["system.", "tmp.agg_out.", "tmp.mr."]
            .iter()
            .any(|start| source.collection.starts_with(start))
            || source.collection.ends_with(".renameCollection")
            || staging::is_staging(&source.collection)
            || source.collection == crate::checkpoint::BACKFILLS;
        let wild = self.rules.iter().filter(|rule| rule.source.is_wild() && !is_internal);
        let (rule, captured) =
            by_name.chain(wild).find_map(|rule| Some((rule, rule.source.capture(source)?)))?;
        let Namespace { database, collection } = &rule.target.0;
        let collection = if collection == "%" {
            source.collection.clone()
        } else {
            collection.replace('%', captured)
        };
        let target = Namespace { database: database.clone(), collection };
        let is_excluded = rule.source.is_wild()
            && self
                .excluded
                .iter()
                .any(|pattern| pattern.capture(source).or(pattern.capture(&target)).is_some());
        (!is_excluded).then(|| Route {
            source: source.clone(),
            target,
            key_columns: rule.key_columns.clone(),
            key_separator: self.key_separator.clone(),
        })
    }

    pub fn source_databases(&self) -> Vec<&str> {
        let mut names: Vec<_> =
            self.rules.iter().map(|rule| rule.source.0.database.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// A stage that lets the server leave out the events of most other collections.
    pub fn filter(&self) -> Vec<u8> {
        let mut tests = Vec::new();
        for (Rule { source, .. }, field) in
            self.rules.iter().flat_map(|rule| [(rule, "ns"), (rule, "to")])
        {
            let test = raw::build(|test| {
                raw::put_string(test, format!("{field}.db"), &source.0.database);
                if !source.is_wild() {
                    raw::put_string(test, format!("{field}.coll"), &source.0.collection);
                }
            });
            tests.push(test);
        }
        crate::mongo::query::stage(
            "$match",
            &raw::build(|any| {
                raw::put_array(any, "$or", tests.iter().map(|test| Value::document(test)))
            }),
        )
    }

    /// The same for equal mappings, in every release.
    pub fn settings(&self) -> String {
        let rules = self.rules.iter().map(|rule| {
            format!("{},{} {};", rule.source.0, rule.target.0, rule.key_columns.join(","))
        });
        rules
            .chain(self.excluded.iter().map(|pattern| format!("-{};", pattern.0)))
            .chain([self.key_separator.clone()])
            .collect()
    }
}

impl Route {
    pub fn has_own_key(&self) -> bool {
        !self.key_columns.is_empty()
    }

    /// The target's field that holds the source's `_id`.
    pub fn id_field(&self) -> &'static str {
        if self.has_own_key() { SOURCE_ID } else { "_id" }
    }

    /// Whether a change at `path` can change the key.
    pub fn is_keyed_by(&self, path: &[u8]) -> bool {
        let top = |path: &'_ [u8]| path.split(|byte| *byte == b'.').next().map(<[u8]>::to_vec);
        self.has_own_key()
            && self
                .key_columns
                .iter()
                .map(|column| &**column)
                .chain([SOURCE_ID])
                .any(|column| top(column.as_bytes()) == top(path))
    }

    /// A source document as the target holds it.
    pub fn convert<'a>(&self, document: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        if !self.has_own_key() {
            return Ok(document.into());
        }
        let id = raw::get(document, "_id").unwrap_or(Value::NULL);
        let unfit = |cause: String| {
            Error::input(format!("{}: the document with _id {} {cause}", self.source, describe(id)))
        };
        if raw::get(document, SOURCE_ID).is_some() {
            return Err(unfit(format!(
                "has a field {SOURCE_ID}, which keycolumns needs for itself"
            )));
        }
        let mut parts = Vec::new();
        for column in &self.key_columns {
            let text = column
                .find(document)
                .and_then(key_text)
                .ok_or_else(|| unfit(format!("has no single value in the key column {column}")))?;
            parts.push(text);
        }
        let key = parts.join(&self.key_separator);
        if parts.len() > 1 && !key.split(&self.key_separator).eq(parts.iter().map(String::as_str))
            || parts.iter().any(|part| part.contains(&self.key_separator))
        {
            return Err(unfit(format!(
                "holds the key separator {:?} in a key column",
                self.key_separator
            ))
            .then("Choose another with -KEYSEPARATOR"));
        }
        Ok(raw::build(|out| {
            raw::put_string(out, "_id", key);
            put_without_id(document, out);
            raw::put(out, SOURCE_ID, id);
        })
        .into())
    }
}

/// Not `bare_value`, which escapes a symbol, code or a regex differently: these keys are stored.
fn key_text(value: Value) -> Option<String> {
    if value.kind == kind::STRING {
        return value.as_str().map(str::to_owned);
    }
    let mut text = Vec::new();
    Writer::new(Style::Plain).value(value, &mut text).ok().filter(|()| {
        !value.is_container() && !matches!(value.kind, kind::NULL | kind::UNDEFINED)
    })?;
    Some(String::from_utf8(text).ok()?.trim_matches('"').to_owned())
}
