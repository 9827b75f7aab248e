//! What to read, and the `find` or `aggregate` command that reads it.

use std::borrow::Borrow;

use super::Namespace;
use super::changes::ClusterTime;
use super::session::Command;
use crate::format::json::OwnedValue;
use crate::format::path::is_index;
use crate::format::raw::{self, EMPTY_DOCUMENT, Value};

/// Documents a reply. A megabyte or two of ordinary ones, so that fetching and printing overlap.
pub const BATCH_SIZE: u32 = 4096;

#[derive(Clone, Debug, Default)]
pub struct Query {
    pub filter: Option<Vec<u8>>,
    /// Stages that run after the filter and before the rest.
    pub pipeline: Option<Vec<Vec<u8>>>,
    pub sort: Option<Vec<u8>>,
    pub skip: u64,
    pub limit: Option<u64>,
    pub projection: Option<Vec<u8>>,
    /// An index, by its name or its key.
    pub hint: Option<OwnedValue>,
    pub collation: Option<Vec<u8>>,
    /// Lets a large sort or grouping use the server's disk, whatever the server's default is.
    pub allows_disk_use: bool,
    /// The documents in a reply, if not the usual number.
    pub batch_size: Option<u32>,
    /// Writes depend on the results, so they must not come from a secondary that lags.
    pub needs_primary: bool,
    /// Takes the place of the URI's read concern, where there is no pipeline.
    pub read_at: Option<ReadAt>,
}

#[derive(Clone, Copy, Debug)]
pub enum ReadAt {
    /// What a majority has, which includes everything up to this time.
    After(ClusterTime),
    /// The snapshot of this time.
    Exactly(ClusterTime),
}

pub fn stage(name: &str, argument: &[u8]) -> Vec<u8> {
    raw::build(|stage| raw::put(stage, name, Value::document(argument)))
}

fn counted_stage(name: &str, count: u64) -> Vec<u8> {
    raw::build(|stage| put_count(stage, name, count))
}

fn put_count(out: &mut Vec<u8>, key: &str, count: u64) {
    raw::put_integer(out, key, count.try_into().unwrap_or(i64::MAX));
}

/// Adds `pipeline` and `cursor` to an `aggregate` command.
pub fn with_pipeline(mut command: Command, stages: &[Vec<u8>], first_batch: u32) -> Command {
    raw::put_array(
        &mut command.body,
        "pipeline",
        stages.iter().map(|stage| Value::document(stage)),
    );
    raw::put_document(&mut command.body, "cursor", |cursor| {
        put_count(cursor, "batchSize", first_batch.into())
    });
    command
}

impl Query {
    pub fn matching(filter: Vec<u8>) -> Self {
        Self { filter: Some(filter), ..Self::default() }
    }

    pub fn filter(&self) -> &[u8] {
        self.filter.as_deref().unwrap_or(EMPTY_DOCUMENT)
    }

    /// The same query, with one more condition.
    pub fn and(&self, condition: &[u8]) -> Self {
        let both = |filter: &Vec<u8>| {
            raw::build(|out| {
                raw::put_array(out, "$and", [Value::document(filter), Value::document(condition)])
            })
        };
        Self {
            filter: Some(self.filter.as_ref().map_or_else(|| condition.to_vec(), both)),
            ..self.clone()
        }
    }

    /// The name of the first stage of the pipeline that is one of `names`.
    pub fn stage_among<'a>(&self, names: &[&'a str]) -> Option<&'a str> {
        let mut stages = self.pipeline.iter().flatten().filter_map(|stage| raw::first_key(stage));
        stages.find_map(|stage| names.iter().find(|name| name.as_bytes() == stage).copied())
    }

    /// Whether the pipeline stores its results instead of returning them.
    pub fn stores_results(&self) -> bool {
        self.stage_among(&["$out", "$merge"]).is_some()
    }

    fn stages(&self) -> Vec<Vec<u8>> {
        let mut stages = Vec::new();
        stages.extend(
            self.filter
                .iter()
                .filter(|filter| *filter != EMPTY_DOCUMENT)
                .map(|filter| stage("$match", filter)),
        );
        stages.extend(self.pipeline.iter().flatten().cloned());
        stages.extend(self.sort.iter().map(|sort| stage("$sort", sort)));
        stages.extend((self.skip > 0).then(|| counted_stage("$skip", self.skip)));
        stages.extend(self.limit.map(|limit| counted_stage("$limit", limit)));
        stages.extend(self.projection.iter().map(|projection| stage("$project", projection)));
        stages
    }

    /// A query whose one result, if there are matches, is `{n: how many}`.
    pub fn counting(&self) -> Self {
        let mut stages = Self { sort: None, projection: None, ..self.clone() }.stages();
        stages.push(raw::build(|stage| raw::put_string(stage, "$count", "n")));
        Self {
            pipeline: Some(stages),
            hint: self.hint.clone(),
            collation: self.collation.clone(),
            allows_disk_use: self.allows_disk_use,
            ..Self::default()
        }
    }

    /// Whether the filter has one of these operators, at any depth.
    pub fn filter_has(&self, operators: &[&str]) -> bool {
        fn has(value: Value, operators: &[&str]) -> bool {
            value.is_container()
                && raw::elements(value.bytes).any(|(key, member)| {
                    operators.iter().any(|name| name.as_bytes() == key) || has(member, operators)
                })
        }
        has(Value::document(self.filter()), operators)
    }

    /// A hint for the index on `_id`, unless the filter needs an index of its own.
    pub fn id_index(&self) -> Option<OwnedValue> {
        (!self.filter_has(&["$text", "$near", "$nearSphere"]))
            .then(|| Value::document(bson::rawdoc! { "_id": 1 }.as_bytes()).into())
    }

    /// Adds what reads and writes spell alike.
    pub fn put_options(&self, out: &mut Vec<u8>) {
        if let Some(hint) = &self.hint {
            raw::put(out, "hint", hint.view());
        }
        if let Some(collation) = &self.collation {
            raw::put(out, "collation", Value::document(collation));
        }
    }

    pub fn command(&self, namespace: &Namespace) -> Command {
        let mut command =
            Command::on(namespace, if self.pipeline.is_some() { "aggregate" } else { "find" });
        self.put_options(&mut command.body);
        if self.allows_disk_use {
            raw::put_bool(&mut command.body, "allowDiskUse", true);
        }
        if self.pipeline.is_some() {
            return with_pipeline(command, &self.stages(), BATCH_SIZE);
        }
        let body = &mut command.body;
        for (key, document) in
            [("filter", &self.filter), ("sort", &self.sort), ("projection", &self.projection)]
        {
            if let Some(document) = document {
                raw::put(body, key, Value::document(document));
            }
        }
        if let Some(read_at) = self.read_at {
            let (level, key, time) = match read_at {
                ReadAt::After(time) => ("majority", "afterClusterTime", time),
                ReadAt::Exactly(time) => ("snapshot", "atClusterTime", time),
            };
            raw::put_document(body, "readConcern", |concern| {
                raw::put_string(concern, "level", level);
                time.put(concern, key);
            });
        }
        put_count(body, "skip", self.skip);
        put_count(body, "limit", self.limit.unwrap_or(0));
        put_count(body, "batchSize", self.batch_size.unwrap_or(BATCH_SIZE).into());
        command
    }
}

/// A projection of dotted paths; a leading `-` leaves one out. The server can neither pick an
/// array element by number nor take a path beside its parent, so the parent stands in.
pub fn projection_of(paths: &[impl Borrow<str>]) -> Vec<u8> {
    let cut = |path: &'_ str| -> String {
        let mut segments = path.split('.');
        let first = segments.next();
        first
            .into_iter()
            .chain(segments.take_while(|segment| !is_index(segment)))
            .collect::<Vec<_>>()
            .join(".")
    };
    let paths: Vec<_> = paths
        .iter()
        .map(Borrow::borrow)
        .map(|path| if path.starts_with('-') { path.to_owned() } else { cut(path) })
        .collect();
    raw::build(|projection| {
        for (index, path) in paths.iter().enumerate() {
            let is_inside = |parent: &String| {
                path.strip_prefix(parent).is_some_and(|rest| rest.starts_with('.'))
            };
            if !paths[..index].contains(path) && !paths.iter().any(is_inside) {
                raw::put_bool(projection, path.trim_prefix('-'), !path.starts_with('-'));
            }
        }
    })
}
