//! Which collection goes where.

use serde::{Deserialize, Serialize};

use crate::format::raw::{self, Value};
use crate::mongo::{Namespace, staging};

/// `db.name`, where the name may hold one `%`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pattern(pub Namespace);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub source: Pattern,
    pub target: Pattern,
    pub key_columns: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mapping {
    pub rules: Vec<Rule>,
    pub excluded: Vec<Pattern>,
    pub key_separator: String,
}

/// Where one source collection goes, and under which `_id`.
#[derive(PartialEq, Eq)]
pub struct Destination<'a> {
    pub target: Namespace,
    pub key_columns: &'a [String],
    /// Empty unless there are several key columns.
    pub key_separator: &'a str,
}

/// The collections that the server and this program make for their own work.
pub fn is_internal(collection: &str) -> bool {
    ["system.", "tmp.agg_out.", "tmp.mr."].iter().any(|start| collection.starts_with(start))
        || collection.ends_with(".renameCollection")
        || (collection.starts_with("tmp") && collection.contains(".convertToCapped."))
        || staging::is_staging(collection)
        || collection == crate::checkpoint::BACKFILLS
}

impl Pattern {
    pub fn is_wild(&self) -> bool {
        self.0.collection.contains('%')
    }

    /// What `%` stands for in `name`, if it fits.
    pub fn capture<'a>(&self, name: &'a Namespace) -> Option<&'a str> {
        let collection = (name.database == self.0.database).then_some(&name.collection)?;
        match self.0.collection.split_once('%') {
            Some((before, after)) => collection.strip_circumfix(before, after),
            None => (*collection == self.0.collection).then_some(collection),
        }
    }
}

impl Mapping {
    pub fn destination(&self, source: &Namespace) -> Option<Destination<'_>> {
        let by_name = self.rules.iter().filter(|rule| !rule.source.is_wild());
        let wild = self
            .rules
            .iter()
            .filter(|rule| rule.source.is_wild() && !is_internal(&source.collection));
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
        let key_separator = if rule.key_columns.len() > 1 { &self.key_separator } else { "" };
        (!is_excluded).then_some(Destination {
            target,
            key_columns: &rule.key_columns,
            key_separator,
        })
    }

    /// Whether some source, if it existed, would be copied to `target`.
    pub fn leads_to(&self, target: &Namespace) -> bool {
        let source_of = |rule: &Rule| {
            let captured = rule.target.capture(target)?;
            let collection = match rule.target.0.collection == "%" {
                true => captured.to_owned(),
                false => rule.source.0.collection.replace('%', captured),
            };
            Some(Namespace { database: rule.source.0.database.clone(), collection })
        };
        let mut sources = self.rules.iter().filter_map(source_of);
        sources.any(|source| self.destination(&source).is_some_and(|it| it.target == *target))
    }

    pub fn source_databases(&self) -> Vec<&str> {
        self.databases(|rule| &rule.source)
    }

    pub fn target_databases(&self) -> Vec<&str> {
        self.databases(|rule| &rule.target)
    }

    fn databases(&self, end: fn(&Rule) -> &Pattern) -> Vec<&str> {
        let mut names: Vec<_> =
            self.rules.iter().map(|rule| end(rule).0.database.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// What a checkpoint calls the job.
    pub fn job(&self) -> String {
        format!("sync of {}", self.source_databases().join(","))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_traced_back_through_its_wildcard() {
        let pattern = |text: &str| Pattern(text.parse().unwrap());
        let rule = |source, target| Rule {
            source: pattern(source),
            target: pattern(target),
            key_columns: Vec::new(),
        };
        let mapping = Mapping {
            rules: vec![rule("a.log%", "b.%"), rule("c.%", "d.old_%")],
            excluded: vec![pattern("c.tmp")],
            key_separator: ":".into(),
        };
        for (target, expected) in [
            ("b.log1", true),
            ("b.x", false),
            ("d.old_x", true),
            ("d.x", false),
            ("d.old_tmp", false),
        ] {
            assert_eq!(mapping.leads_to(&target.parse().unwrap()), expected, "{target}");
        }
    }
}
