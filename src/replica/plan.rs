//! Changes as write statements, grouped into commands.

use std::collections::HashMap;
use std::rc::Rc;

use super::mapping::Route;
use crate::error::Result;
use crate::format::raw::{self, EMPTY_DOCUMENT, Value};
use crate::mongo::key::{Fingerprint, fingerprint_of, put_equals};
use crate::mongo::write::{Statement, deletion};

/// One command's worth of statements.
pub struct Group<'a> {
    pub route: Rc<Route>,
    pub kind: Statement,
    pub statements: Vec<Vec<u8>>,
    /// The source `_id` that each is about.
    pub ids: Vec<Value<'a>>,
    stage: usize,
}

/// Statements in an order that gives the source's result.
pub struct Plan<'a> {
    groups: Vec<Group<'a>>,
    /// Whether statements about different documents may pass each other, to share commands.
    regroups: bool,
    /// The stage of the last statement about each document.
    stages: HashMap<Fingerprint, usize>,
}

fn update(filter: impl FnOnce(&mut Vec<u8>), change: &[u8], upsert: bool) -> Vec<u8> {
    raw::build(|statement| {
        raw::put_document(statement, "q", filter);
        raw::put(statement, "u", Value::document(change));
        if upsert {
            raw::put_bool(statement, "upsert", true);
        }
    })
}

impl<'a> Plan<'a> {
    pub fn new(regroups: bool) -> Self {
        Self { groups: Vec::new(), regroups, stages: HashMap::new() }
    }

    pub fn into_groups(mut self) -> Vec<Group<'a>> {
        self.groups.sort_by_key(|group| group.stage);
        self.groups
    }

    /// Stages go round: deletes, inserts, updates. A statement takes the first of its kind that
    /// is not before the last one about its document.
    fn add(&mut self, route: &Rc<Route>, id: Value<'a>, kind: Statement, statement: Vec<u8>) {
        let turn = [Statement::DeleteMany, Statement::Insert]
            .iter()
            .position(|first| *first == kind)
            .unwrap_or(2);
        let mut stage = 0;
        if self.regroups {
            let last = self.stages.entry(fingerprint_of(id)).or_default();
            *last += (turn + 3 - *last % 3) % 3;
            stage = *last;
        }
        let mut open =
            self.groups.iter_mut().rev().take(if self.regroups { usize::MAX } else { 1 });
        match open.find(|group| {
            group.stage == stage && group.kind == kind && Rc::ptr_eq(&group.route, route)
        }) {
            Some(group) => {
                group.statements.push(statement);
                group.ids.push(id);
            }
            None => self.groups.push(Group {
                route: route.clone(),
                kind,
                statements: vec![statement],
                ids: vec![id],
                stage,
            }),
        }
    }

    pub fn delete(&mut self, route: &Rc<Route>, id: Value<'a>) {
        self.add(
            route,
            id,
            Statement::DeleteMany,
            deletion(|filter| put_equals(filter, route.id_field(), id)),
        );
    }

    /// Stores a whole source document.
    pub fn put(
        &mut self,
        route: &Rc<Route>,
        id: Value<'a>,
        document: &[u8],
        is_stored: bool,
    ) -> Result<()> {
        let document = route.convert(document)?;
        if !is_stored {
            self.add(route, id, Statement::Insert, document.into_owned());
            return Ok(());
        }
        let key = raw::get(&document, "_id").unwrap_or(id);
        if route.has_own_key() {
            // A changed key moves the document.
            let elsewhere = deletion(|filter| {
                put_equals(filter, route.id_field(), id);
                raw::put_document(filter, "_id", |test| raw::put(test, "$ne", key));
            });
            self.add(route, id, Statement::DeleteMany, elsewhere);
        }
        let filter = |filter: &mut Vec<u8>| {
            put_equals(filter, route.id_field(), id);
            if route.has_own_key() {
                raw::put(filter, "_id", key);
            }
        };
        self.add(route, id, Statement::UpdateOne, update(filter, &document, route.has_own_key()));
        Ok(())
    }

    /// Applies an event's `updateDescription`, which must be one that [`is_expressible`].
    pub fn patch(&mut self, route: &Rc<Route>, id: Value<'a>, description: &[u8]) {
        let part = |key| raw::get(description, key).filter(|part| part.bytes != EMPTY_DOCUMENT);
        let truncation = part("truncatedArrays").map(|arrays| {
            raw::build(|change| {
                raw::put_document(change, "$push", |push| {
                    for array in arrays.items() {
                        raw::put_document(
                            push,
                            raw::get(array.bytes, "field").map_or_default(Value::text),
                            |how| {
                                raw::put_array(how, "$each", []);
                                raw::put(
                                    how,
                                    "$slice",
                                    raw::get(array.bytes, "newSize").unwrap_or(Value::NULL),
                                );
                            },
                        );
                    }
                });
            })
        });
        let rest = raw::build(|change| {
            if let Some(fields) = part("updatedFields") {
                raw::put(change, "$set", fields);
            }
            if let Some(paths) = part("removedFields") {
                raw::put_document(change, "$unset", |unset| {
                    paths.items().for_each(|path| raw::put_bool(unset, path.text(), true))
                });
            }
        });
        // An array's truncation and a change to its elements cannot share an update.
        for change in truncation.into_iter().chain([rest]).filter(|change| change != EMPTY_DOCUMENT)
        {
            self.add(
                route,
                id,
                Statement::UpdateOne,
                update(|filter| put_equals(filter, route.id_field(), id), &change, false),
            );
        }
    }
}

/// Whether update operators can say what the description says. `marks_dots` is whether the
/// server tells a dot inside a name from one between names.
pub fn is_expressible(description: &[u8], route: &Route, marks_dots: bool) -> bool {
    let part = |key| raw::get(description, key).unwrap_or(Value::document(EMPTY_DOCUMENT));
    let is_empty_timestamp =
        |value: Value| value.kind == raw::kind::TIMESTAMP && value.bytes == [0; 8];
    let set = raw::elements(part("updatedFields").bytes).map(|(path, _)| path);
    let truncated =
        part("truncatedArrays").items().filter_map(|array| raw::get(array.bytes, "field"));
    let mut paths = set.chain(part("removedFields").items().chain(truncated).map(Value::text));
    let is_plain = |path: &[u8]| {
        (marks_dots || !path.contains(&b'.'))
            && path
                .split(|byte| *byte == b'.')
                .all(|name| name.first().is_some_and(|first| *first != b'$'))
    };
    part("disambiguatedPaths").bytes == EMPTY_DOCUMENT
        && !part("updatedFields").items().any(is_empty_timestamp)
        && paths.all(|path| is_plain(path) && !route.is_keyed_by(path))
}
