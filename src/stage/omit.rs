//! `--omit`: leaves fields out.

use super::{Edit, Shaping, Sightings, StageFlag};
use crate::error::Result;
use crate::format::FieldChanges;
use crate::format::edit::Hit;
use crate::format::path::{self, Path};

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

fn build(values: &[&str], shaping: &mut Shaping) -> Result<()> {
    let paths = path::list("--omit", values)?;
    shaping.add_edit(Omit { sightings: Sightings::of(FLAG.name, &paths), paths });
    Ok(())
}

impl Edit for Omit {
    fn paths(&self) -> &[Path] {
        &self.paths
    }

    fn edit(&self, hit: Hit, _: &mut Vec<u8>) -> Result<()> {
        self.sightings.note(hit.path);
        Ok(())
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
