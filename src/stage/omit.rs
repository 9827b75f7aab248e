//! `--omit`: leaves fields out.

use std::sync::Arc;

use super::{Shaping, Sightings, StageFlag};
use crate::error::Result;
use crate::format::FieldChanges;
use crate::format::edit::{self, Inside};
use crate::format::path::{self, Path};
use crate::pipeline::Stage;

pub const FLAG: StageFlag = StageFlag {
    name: "omit",
    value_name: "PATHS",
    help: "Leave these fields out: a,b.c. A path reaches through arrays. May be repeated",
    build,
};

struct Omit {
    paths: Vec<Path>,
    sightings: Sightings,
}

fn build(values: &[&str], _: &mut Shaping) -> Result<Arc<dyn Stage>> {
    let paths = path::list("--omit", values)?;
    Ok(Arc::new(Omit { sightings: Sightings::of(FLAG.name, &paths), paths }))
}

impl Stage for Omit {
    fn apply(&self, document: &[u8], out: &mut Vec<u8>) -> Result<()> {
        edit::rewrite(&self.paths, Inside::Paths, document, out, |hit, _| {
            self.sightings.note(hit.path);
            Ok(())
        })
    }

    fn describe(&self, changes: &mut FieldChanges) {
        changes.omitted.extend_from_slice(&self.paths);
    }

    fn warnings(&self) -> Vec<String> {
        self.sightings.warnings()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stage::applied;

    #[test]
    fn paths_reach_through_arrays_and_dotted_keys() {
        let document = "{a: [{b: 1, k: 2}, 3, [{b: 4}]], c: [5, 6, 7], 'd.e': 8, 'd.e.f': 9, \
            'd.ef': 10, b: 11, pm2: 1, 'pm2.5': 2, 'x, y': 3}";
        assert_eq!(
            applied(&FLAG, &["a.b, c.1", "d.e,pm2,\"x, y\""], document).unwrap(),
            "{a:[{k:2},3,[{}]],c:[5,7],d.ef:10,b:11,pm2.5:2}"
        );
    }
}
