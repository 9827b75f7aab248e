//! The target's end: its documents, its options and indexes, and its views.

mod plan;
pub mod prepare;
pub mod schema;
mod statements;
pub mod view;
mod writer;

use foldhash::HashMap;
pub use statements::Sequence;
pub use writer::{Crowded, Refusal, TargetWriter, Written};

use super::route::{Route, id_of};
use crate::format::raw::{self, Value};

/// A collection that is ready to be written.
pub struct Target {
    pub route: Route,
    /// Makes a write fail if the collection has been dropped, rather than make a new one.
    pub uuid_guard: Vec<u8>,
    /// The source has documents from before its validator, and documents that bypassed it.
    pub bypasses_validation: bool,
    pub allows_transactions: bool,
    pub is_capped: bool,
    pub is_time_series: bool,
    /// It has a TTL, and may remove a document before the source does.
    pub expires: bool,
    /// Whether its indexes may be dropped and made again, should they keep refusing documents.
    pub may_rebuild_indexes: bool,
}

/// One document of a target as it is, and as it is to be.
#[derive(Clone, Copy)]
pub struct Write<'a> {
    pub target: &'a Target,
    pub old: Option<&'a [u8]>,
    pub new: Option<&'a [u8]>,
}

impl<'a> Write<'a> {
    pub fn source_id(&self) -> Value<'a> {
        let document = self.new.or(self.old).unwrap_or(raw::EMPTY_DOCUMENT);
        raw::get(document, self.target.route.id_field()).unwrap_or(Value::NULL)
    }
}

impl Target {
    /// Whether it is loaded in the order in which the source stores it, and so always from the start.
    pub fn keeps_natural_order(&self) -> bool {
        self.is_capped || self.is_time_series
    }

    /// Adds the writes that turn `stored` into `wanted`, which both belong to one source document.
    /// An `_id` of another type is another document, since not every server lets it change.
    pub fn add_writes<'a>(
        &'a self,
        stored: &'a [Vec<u8>],
        wanted: impl IntoIterator<Item = &'a [u8]>,
        writes: &mut Vec<Write<'a>>,
    ) {
        let key = |document| (id_of(document).kind, id_of(document).bytes);
        // Each stored document, and whether another shard has one with its `_id`.
        let mut left: HashMap<_, (&[u8], bool)> = HashMap::default();
        for document in stored {
            left.entry(key(document))
                .and_modify(|(_, has_twin)| *has_twin = true)
                .or_insert((document, false));
        }
        let start = writes.len();
        for new in wanted {
            match left.remove(&key(new)) {
                Some((old, false)) if old == new => {}
                old => writes.push(Write {
                    target: self,
                    old: old.map(|(old, _)| old),
                    new: Some(new),
                }),
            }
        }
        let deletes =
            left.into_values().map(|(old, _)| Write { target: self, old: Some(old), new: None });
        writes.splice(start..start, deletes);
    }
}
