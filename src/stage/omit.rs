//! `--omit`: leaves fields out.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::StageFlag;
use crate::error::{Error, Result};
use crate::format::path::{self, Path};
use crate::format::raw::Value;
use crate::pipeline::Stage;

pub const FLAG: StageFlag = StageFlag {
    name: "omit",
    value_name: "PATHS",
    help: "Leave these fields out: a,b.c. A path reaches through arrays. May be repeated",
    build,
};

struct Omit {
    paths: Vec<Path>,
    /// For each path, whether a document has had it or the user has been warned.
    is_settled: Vec<AtomicBool>,
}

fn build(values: &[&str]) -> Result<Arc<dyn Stage>> {
    let names = values.iter().flat_map(|value| value.split(',')).map(str::trim);
    let paths: Vec<_> = names.map(Path::dotted).collect();
    if paths.iter().any(|path| path.is_empty()) {
        return Err(Error::usage("-OMIT has an empty name"));
    }
    Ok(Arc::new(Omit { is_settled: paths.iter().map(|_| false.into()).collect(), paths }))
}

impl Stage for Omit {
    fn apply(&self, document: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let paths: Vec<_> = self.paths.iter().map(|path| &path.steps[..]).enumerate().collect();
        let note = |index: usize| {
            if !self.is_settled[index].load(Relaxed) {
                self.is_settled[index].store(true, Relaxed);
            }
        };
        path::remove(&paths, Value::document(document), &note, out);
        Ok(())
    }

    fn removes(&self) -> &[Path] {
        &self.paths
    }

    fn warnings(&self) -> Vec<String> {
        let unused =
            self.paths.iter().zip(&self.is_settled).filter(|(_, it)| !it.swap(true, Relaxed));
        unused.map(|(path, _)| format!("no record has {path}, which -OMIT names")).collect()
    }
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    #[test]
    fn paths_reach_through_arrays_and_dotted_keys() {
        let stage = build(&["a.b, c.1", "d.e,nope"]).unwrap();
        let document = rawdoc! {
            "a": [{ "b": 1, "k": 2 }, 3, [{ "b": 4 }]], "c": [5, 6, 7], "d.e": 8, "d.e.f": 9, "d.ef": 10, "b": 11,
        };
        let kept = rawdoc! { "a": [{ "k": 2 }, 3, [{}]], "c": [5, 7], "d.ef": 10, "b": 11 };
        let mut out = Vec::new();
        stage.apply(document.as_bytes(), &mut out).unwrap();
        assert_eq!(out, kept.as_bytes());
        assert_eq!(stage.warnings(), ["no record has nope, which -OMIT names"]);
    }
}
