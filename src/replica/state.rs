//! Where a sync has got to.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::mapping::Route;
use super::{Ignorable, SyncOptions};
use crate::error::{Error, Result};
use crate::format::raw::{self, Value};
use crate::mongo::SavedBson;
use crate::mongo::changes::{ClusterTime, Position};
use crate::mongo::classify::code;
use crate::mongo::scan::Range;
use crate::pipeline::Summary;

/// Past this many, duplicates are taken for real ones.
const MAX_DEFERRED: usize = 10_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    /// Where the stream goes on. `None` for a standalone source.
    pub position: Option<Position>,
    /// The collections whose load has not finished, by source name.
    pub loads: BTreeMap<String, Load>,
    /// Up to this time the target may be ahead of the stream. An event until then only says
    /// which document to copy, as it was at this time.
    pub horizon: Option<ClusterTime>,
    /// Documents that met a duplicate while others were not up to date yet: `{source, _id}`.
    pub deferred: Vec<SavedBson>,
    /// Sources whose indexes are made once the stream has passed the horizon, and a unique one can hold.
    pub indexes_due: BTreeSet<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Load {
    /// What is still to be read.
    pub rest: Range,
    /// Whether anything may have been written.
    pub has_begun: bool,
    /// Whether the target's documents give way to the source's.
    pub replaces: bool,
}

impl State {
    /// A duplicate may be with a document whose own change is still to come, so it is tried again at the horizon.
    pub fn defer(
        &mut self,
        options: &SyncOptions,
        summary: &mut Summary,
        route: &Route,
        id: Value,
        error: Error,
    ) -> Result<()> {
        if !error.has_code(code::DUPLICATE_KEY) {
            return Err(error);
        }
        let entry = SavedBson(raw::build(|entry| {
            raw::put_string(entry, "source", route.source.to_string());
            raw::put(entry, "_id", id);
        }));
        if self.deferred.len() == MAX_DEFERRED {
            return options.ignore(Ignorable::DuplicateKey, error, summary);
        }
        if !self.deferred.contains(&entry) {
            self.deferred.push(entry);
        }
        Ok(())
    }
}
