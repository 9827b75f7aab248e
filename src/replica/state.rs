//! Where a sync has got to: what its checkpoint holds.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;

use serde::{Deserialize, Serialize};

use super::mapping::Mapping;
use crate::format::raw::{self, Value};
use crate::mongo::changes::{ClusterTime, Position};
use crate::mongo::scan::Range;
use crate::mongo::{Namespace, SavedBson};

/// Past this many, refusals are taken for final ones.
const MAX_DEFERRED: usize = 10_000;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    /// Where the stream goes on. `None` for a standalone source.
    pub position: Option<Position>,
    /// Up to this time a target that [`Tracked::is_ahead`] may be ahead of the stream. An event
    /// until then only says which document to copy, as it was at this time.
    pub horizon: Option<ClusterTime>,
    /// Changes up to this time may have been written without the position moving.
    pub written_until: Option<ClusterTime>,
    /// Documents that the target refused while others were not up to date yet: `{source, _id}`.
    pub deferred: Vec<SavedBson>,
    /// By the source's name.
    pub collections: BTreeMap<Namespace, Tracked>,
    /// What is to be done to the target for the last event before the position.
    pub chore: Option<Chore>,
    /// The sessions in which the last run may have left writes running.
    pub sessions: Vec<SavedBson>,
    /// `None` in version 1.
    pub setup: Option<Setup>,
    /// The mappings of earlier runs, each with the time up to which it holds, until the stream is past that.
    pub earlier_mappings: Vec<(ClusterTime, Mapping)>,
    /// Version 1 had these two in the place of `collections`.
    #[serde(skip_serializing)]
    pub loads: BTreeMap<Namespace, Load>,
    #[serde(skip_serializing)]
    pub indexes_due: BTreeSet<Namespace>,
}

/// What the last run was told to do.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub mapping: Mapping,
    /// Of the source and the target, as the command line names them.
    pub hosts: String,
    /// A digest of the flags that filter and reshape.
    pub shaping: String,
    /// A digest of the filter, in which `now` has become a date.
    pub filter: String,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    #[default]
    Followed,
    /// It has no events, so only a run that ends copies it.
    TimeSeries,
    View,
    /// Its events are being missed: it has left the mapping, or has no target.
    Paused,
    /// The source was dropped or renamed, and the target was kept.
    Orphaned,
}

/// One source collection. The fields that are mostly unset are left out, since there may be thousands.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tracked {
    #[serde(skip_serializing_if = "is_default")]
    pub standing: Standing,
    /// The collection that had the source's name at the stream's position.
    pub source_uuid: Option<String>,
    pub target_uuid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load: Option<Load>,
    /// See [`State::horizon`].
    #[serde(skip_serializing_if = "Not::not")]
    pub is_ahead: bool,
    /// Documents could not be read, because the source has since been dropped or renamed.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_incomplete: bool,
    /// Its indexes are made once the stream has caught up, and a unique one can hold.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_schema_due: bool,
    /// The target held documents that did not come from this source, so only `-RELOAD` clears it.
    #[serde(skip_serializing_if = "Not::not")]
    pub has_foreign_documents: bool,
    /// Those came from an earlier source of this name, and give way to the documents of this one.
    #[serde(skip_serializing_if = "Not::not")]
    pub overwrites: bool,
    /// Changes to the schema have gone by, so an index that only the target has may be an outdated copy.
    #[serde(skip_serializing_if = "Not::not")]
    pub has_missed_changes: bool,
    /// The target came with a validator that is not the source's, and that is not bypassed.
    #[serde(skip_serializing_if = "Not::not")]
    pub has_own_validator: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Load {
    /// What is still to be read.
    pub rest: Range,
    /// Whether anything may have been written.
    pub has_begun: bool,
    /// Whether the target's documents give way to the source's.
    #[serde(skip_serializing_if = "Not::not")]
    pub overwrites: bool,
    /// Whether those that the source lacks are deleted as well.
    #[serde(skip_serializing_if = "Not::not")]
    pub replaces: bool,
    /// Whether options and indexes that the source lacks are removed first.
    #[serde(skip_serializing_if = "Not::not")]
    pub resets_schema: bool,
}

/// Each names the target by its UUID too, so that it is not done twice.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Chore {
    Drop { target: Namespace, uuid: Option<String> },
    Rename { target: Namespace, uuid: Option<String>, to: Namespace },
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Load {
    /// One that makes the target equal to its source, whatever it holds.
    pub fn mirror() -> Self {
        Self { replaces: true, resets_schema: true, ..Self::default() }
    }
}

impl Tracked {
    /// For a target that has missed changes.
    pub fn load_again(&mut self) {
        let earlier = self.load.take().unwrap_or_default();
        let replaces = earlier.replaces || !self.has_foreign_documents;
        self.load = Some(Load {
            overwrites: true,
            replaces,
            resets_schema: earlier.resets_schema,
            ..Load::default()
        });
    }

    /// For a target that may have lost documents.
    pub fn fill_gaps(&mut self) {
        match &mut self.load {
            Some(load) => load.rest = Range::default(),
            None => self.load = Some(Load { overwrites: true, ..Load::default() }),
        }
    }

    pub fn is_copied(&self) -> bool {
        matches!(self.standing, Standing::Followed | Standing::TimeSeries)
    }
}

impl State {
    pub fn tracked(&mut self, source: &Namespace) -> &mut Tracked {
        self.collections.entry(source.clone()).or_default()
    }

    /// Whether `source` has had its present place in `mapping` ever since `time`. If not, it was loaded
    /// later, and its events of that time are none of the run's business.
    pub fn was_mapped_at(&self, source: &Namespace, time: ClusterTime, mapping: &Mapping) -> bool {
        let mut in_force = self.earlier_mappings.iter().filter(|(until, _)| time <= *until);
        in_force.all(|(_, earlier)| earlier.destination(source) == mapping.destination(source))
    }

    pub fn has_loads(&self) -> bool {
        self.collections.values().any(|tracked| tracked.is_copied() && tracked.load.is_some())
    }

    pub fn names_where(&self, test: impl Fn(&Tracked) -> bool) -> Vec<Namespace> {
        self.collections
            .iter()
            .filter(|(_, tracked)| test(tracked))
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// Notes that the target of `source` may hold documents as they were at any time up to `time`.
    pub fn mark_ahead(&mut self, source: &Namespace, time: Option<ClusterTime>) {
        self.tracked(source).is_ahead = time.is_some();
        self.horizon = self.horizon.max(time);
    }

    /// Has the document tried again at the horizon. Returns false if there are too many.
    pub fn defer(&mut self, source: &Namespace, id: Value) -> bool {
        let entry = SavedBson(raw::build(|entry| {
            raw::put_string(entry, "source", source.to_string());
            raw::put(entry, "_id", id);
        }));
        let has_room = self.deferred.len() < MAX_DEFERRED;
        if has_room && !self.deferred.contains(&entry) {
            self.deferred.push(entry);
        }
        has_room
    }

    pub fn forget_deferred(&mut self, source: &Namespace) {
        self.deferred.retain(|entry| deferred_source(entry).as_ref() != Some(source));
    }
}

pub fn deferred_source(entry: &SavedBson) -> Option<Namespace> {
    raw::get(&entry.0, "source")?.as_str()?.parse().ok()
}
