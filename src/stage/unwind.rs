//! `--unwind`: makes a record for each element of an array.

use super::{Shaping, Sightings, StageFlag};
use crate::error::{Error, Result};
use crate::format::FieldChanges;
use crate::format::path::{self, Path};
use crate::format::raw::{self, Value, kind};
use crate::pipeline::Stage;

pub const FLAG: StageFlag = StageFlag {
    name: "unwind",
    value_name: "PATH",
    help: "Make a record for each element of this array. May be repeated",
    build,
};

/// What one record may become, since all of it is held at once.
const MAX_BYTES: usize = 32 * 1024 * 1024;

struct Unwind {
    paths: Vec<Path>,
    sightings: Sightings,
}

fn build(values: &[&str], shaping: &mut Shaping) -> Result<()> {
    let paths = path::list("--unwind", values)?;
    shaping.add(Unwind { sightings: Sightings::of(FLAG.name, &paths), paths });
    Ok(())
}

impl Unwind {
    /// Appends the versions of `document`, one for each element of each array on the way along `rest`.
    fn versions(&self, path: usize, rest: &[u8], document: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let mut offset = 4;
        for (key, value) in raw::elements(document) {
            let element = offset..offset + key.len() + 2 + value.bytes.len();
            offset = element.end;
            let below = match rest.strip_prefix(key) {
                Some([]) => None,
                Some([b'.', below @ ..]) if value.is_container() => Some(below),
                _ => continue,
            };
            if below.is_none() {
                self.sightings.note(path);
            }
            let mut push = |item: Option<Value>| {
                raw::push_document(out, |out| {
                    out.extend_from_slice(&document[4..element.start]);
                    item.into_iter().for_each(|item| raw::put(out, key, item));
                    out.extend_from_slice(&document[element.end..document.len() - 1]);
                });
                if out.len() <= MAX_BYTES {
                    return Ok(());
                }
                Err(Error::input(format!(
                    "--unwind makes more than {} MiB of it; --omit what is not needed, or use $unwind in -PIPELINE",
                    MAX_BYTES >> 20
                )))
            };
            let is_array = value.kind == kind::ARRAY;
            if is_array && value.bytes == raw::EMPTY_DOCUMENT {
                return push(None);
            }
            let mut inner = Vec::new();
            for item in value.items().filter(|_| is_array).chain((!is_array).then_some(value)) {
                let Some((below, fields)) = below.zip(item.as_document()) else {
                    push(Some(item))?;
                    continue;
                };
                inner.clear();
                self.versions(path, below, fields, &mut inner)?;
                raw::documents(&inner).try_for_each(|it| push(Some(Value::document(it))))?;
            }
            return Ok(());
        }
        out.extend_from_slice(document);
        Ok(())
    }
}

impl Stage for Unwind {
    fn apply(&self, document: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        for (index, path) in self.paths.iter().enumerate() {
            let earlier = (index > 0).then(|| out.split_off(start));
            raw::documents(earlier.as_deref().unwrap_or(document))
                .try_for_each(|document| self.versions(index, path.as_bytes(), document, out))?;
        }
        Ok(())
    }

    fn describe(&self, changes: &mut FieldChanges) {
        changes.unwound.extend_from_slice(&self.paths);
    }

    fn multiplies(&self) -> bool {
        true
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
    fn no_record_is_lost() {
        for (paths, before, after) in [
            (&["a"][..], "{x: 0, a: [1, {b: 2}], y: 0}", "{x:0,a:1,y:0}{x:0,a:{b:2},y:0}"),
            (&["a"], "{x: 0, a: []}", "{x:0}"),
            (&["a"], "{a: null}", "{a:null}"),
            (&["a"], "{x: 0}", "{x:0}"),
            (&["a.b"], "{a: [{b: [1, 2]}, 3]}", "{a:{b:1}}{a:{b:2}}{a:3}"),
            (&["a", "b"], "{a: [1, 2], b: [3, 4]}", "{a:1,b:3}{a:1,b:4}{a:2,b:3}{a:2,b:4}"),
        ] {
            assert_eq!(applied(&FLAG, paths, before).unwrap(), after);
        }
    }
}
