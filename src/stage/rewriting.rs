//! The stage for flags that replace what their paths lead to. Walking a document costs more than
//! most edits do, so edits of different fields share one walk.

use std::sync::Arc;

use crate::error::Result;
use crate::format::FieldChanges;
use crate::format::edit::{self, Hit, Inside};
use crate::format::path::Path;
use crate::pipeline::Stage;

pub trait Edit: Send + Sync {
    fn paths(&self) -> &[Path];

    fn inside(&self) -> Inside {
        Inside::Paths
    }

    /// Appends one element or none, in the place of the one that a path leads to.
    fn edit(&self, hit: Hit, out: &mut Vec<u8>) -> Result<()>;

    /// As for a [`Stage`].
    fn describe(&self, changes: &mut FieldChanges);

    fn warnings(&self) -> Vec<String>;
}

#[derive(Clone, Default)]
pub struct Rewriting {
    edits: Vec<Arc<dyn Edit>>,
    paths: Vec<Path>,
    /// For each path, the index of its edit, and its own among that edit's.
    owners: Vec<(usize, usize)>,
}

impl Rewriting {
    /// Whether `edit` leaves alone every top-level field that these edit, so that no order matters.
    pub fn can_take(&self, edit: &dyn Edit) -> bool {
        let overlap = |a: &Path, b: &Path| a.split('.').next() == b.split('.').next();
        !edit.paths().iter().any(|new| self.paths.iter().any(|old| overlap(old, new)))
    }

    pub fn add(&mut self, edit: Arc<dyn Edit>) {
        self.paths.extend_from_slice(edit.paths());
        self.owners.extend((0..edit.paths().len()).map(|path| (self.edits.len(), path)));
        self.edits.push(edit);
    }
}

impl Stage for Rewriting {
    fn apply(&self, document: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let inside = |path: usize| self.edits[self.owners[path].0].inside();
        edit::rewrite(&self.paths, inside, document, out, |hit, out| {
            let (edit, path) = self.owners[hit.path];
            self.edits[edit].edit(Hit { path, ..hit }, out)
        })
    }

    fn describe(&self, changes: &mut FieldChanges) {
        self.edits.iter().for_each(|edit| edit.describe(changes));
    }

    fn warnings(&self) -> Vec<String> {
        self.edits.iter().flat_map(|edit| edit.warnings()).collect()
    }
}
