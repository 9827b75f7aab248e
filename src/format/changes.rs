//! What the stages of a run do to the names of fields. A table's reader needs this to choose types.

use super::path::{self, Path};

#[derive(Clone, Debug, Default)]
pub struct FieldChanges {
    pub omitted: Vec<Path>,
    pub masked: Vec<Path>,
    pub unwound: Vec<Path>,
    /// Old and new names. Those of one group change at once, and the groups one after another.
    pub renamed: Vec<Vec<(Path, Path)>>,
    /// By their final names.
    pub added: Vec<Path>,
}

impl FieldChanges {
    /// The paths that are renamed.
    pub fn old_names(&self) -> impl Iterator<Item = &Path> {
        self.renamed.iter().flatten().map(|(old, _)| old)
    }

    /// The paths that the source must have, each with what is done to it.
    pub fn named(&self) -> impl Iterator<Item = (&Path, &'static str)> {
        let omitted = self.omitted.iter().map(|path| (path, "leave out"));
        let renamed = self.old_names().map(|old| (old, "rename"));
        omitted.chain(self.masked.iter().map(|path| (path, "mask"))).chain(renamed)
    }

    pub fn omits(&self, name: &str) -> bool {
        self.omitted.iter().any(|path| contains(path, name))
    }

    pub fn masks(&self, name: &str) -> bool {
        self.masked.iter().any(|path| path.covers(name))
    }

    /// What a field of the source is called at the end.
    pub fn final_name(&self, name: &str) -> String {
        self.renamed.iter().fold(name.to_owned(), |name, group| {
            let covering = group.iter().filter(|(old, _)| contains(old, &name));
            match covering.max_by_key(|(old, _)| old.len()) {
                Some((old, new)) => format!("{new}{}", &name[old.len()..]),
                None => name,
            }
        })
    }
}

/// `pm2` does not contain `pm2.5`, which is one name.
fn contains(path: &Path, name: &str) -> bool {
    **path == *name || path.covers(name) && !path::is_literal(name)
}
