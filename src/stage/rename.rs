//! `--rename`: gives fields other names, or moves them. It never overwrites one.

use super::{Edit, Shaping, Sightings, StageFlag};
use crate::error::{Error, Result};
use crate::format::FieldChanges;
use crate::format::edit::{self, Existing, Hit, Initials, after};
use crate::format::path::{self, Path};
use crate::format::raw::{self, Value, kind};
use crate::pipeline::Stage;

pub const FLAG: StageFlag = StageFlag {
    name: "rename",
    value_name: "OLD=NEW",
    help: "Give a field another name or place. May be repeated",
    build,
};

/// The renames whose two names start with the same path. They happen at once, so two fields can swap.
struct Group {
    /// This part may reach through arrays.
    parent: Path,
    /// From the parent.
    old: Vec<Path>,
    new: Vec<Path>,
    /// Of both.
    initials: Initials,
    whole_names: Vec<(Path, Path)>,
    sightings: Sightings,
}

fn build(values: &[&str], shaping: &mut Shaping) -> Result<()> {
    let mut pairs: Vec<(Path, Path)> = Vec::new();
    for value in values {
        let (old, new) = path::split_name(value, '=');
        let (new, None) = path::split_name(new.unwrap_or_default(), '=') else {
            return Err(Error::usage("--rename takes one old=new, and may be repeated"));
        };
        let (old, new) = (path::checked("--rename", &old)?, path::checked("--rename", &new)?);
        if pairs.iter().any(|pair| pair.0 == old || pair.1 == new) {
            return Err(Error::usage(format!("--rename has {old} or {new} twice")));
        }
        pairs.push((old, new));
    }
    let parent_of = |(old, new): &(Path, Path)| {
        let shared = old.steps.iter().zip(&new.steps).take_while(|(a, b)| a == b).count();
        Path::of(old.steps[..shared.min(old.steps.len() - 1).min(new.steps.len() - 1)].to_vec())
    };
    // The deepest group goes first, so that every old name is the source's.
    pairs.sort_by_key(|pair| {
        std::cmp::Reverse((parent_of(pair).steps.len(), parent_of(pair).to_string()))
    });
    let group = |pairs: &[(Path, Path)]| {
        let parent = parent_of(&pairs[0]);
        let below = |path: &Path| Path::of(path.steps[parent.steps.len()..].to_vec());
        let (old, new): (Vec<_>, Vec<_>) =
            pairs.iter().map(|(old, new)| (below(old), below(new))).unzip();
        let initials = Initials::of(old.iter().chain(&new).map(|path| path.as_bytes()));
        let watched: Vec<_> = pairs.iter().map(|(old, _)| old.clone()).collect();
        let sightings = Sightings::of(FLAG.name, &watched);
        Group { old, new, initials, whole_names: pairs.to_vec(), sightings, parent }
    };
    for group in pairs.chunk_by(|a, b| parent_of(a) == parent_of(b)).map(group) {
        if group.parent.steps.is_empty() {
            shaping.add(AtTop(group))
        } else {
            shaping.add_edit(group)
        }
    }
    Ok(())
}

impl Group {
    /// Appends the parent's value, with its fields renamed.
    fn within(&self, parent: Value, out: &mut Vec<u8>) -> Result<()> {
        if parent.kind == kind::ARRAY {
            let start = raw::open(out);
            for (key, value) in raw::elements(parent.bytes) {
                raw::put_key(out, value.kind, key);
                self.within(value, out)?;
            }
            raw::close(out, start);
            return Ok(());
        } else if parent.kind != kind::DOCUMENT {
            out.extend_from_slice(parent.bytes);
            return Ok(());
        }
        let (start, mut moved) = (out.len(), Vec::new());
        self.take_fields(parent.bytes, b"", &mut moved, out)?;
        for &(index, value) in &moved {
            let before = out.split_off(start);
            edit::set(&self.new[index], value, Existing::Refuse, &before, out)
                .map_err(|error| self.failure(index, &error.message))?;
        }
        Ok(())
    }

    /// Appends a document at `above`. A field that only gets another name keeps its place, and the
    /// others are left to be `moved`. A subdocument that has lost all its fields goes too.
    fn take_fields<'a>(
        &self,
        document: &'a [u8],
        above: &[u8],
        moved: &mut Vec<(usize, Value<'a>)>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let start = raw::open(out);
        let (mut copied, mut offset, mut renamed) = (4, 4, false);
        let mut may_collide = false;
        for (key, value) in raw::elements(document) {
            let element = offset..offset + key.len() + 2 + value.bytes.len();
            offset = element.end;
            if above.is_empty() && !self.initials.may_have(key) {
                continue;
            }
            let (mut exact, mut inner) = (None, None);
            for (index, old) in self.old.iter().enumerate() {
                match after(old.as_bytes(), above).and_then(|old| after(old, key)) {
                    Some([]) => exact = Some(index),
                    Some([b'.', ..]) => inner = Some(index),
                    _ => {}
                }
            }
            if exact.is_none() && inner.is_none_or(|_| !value.is_container()) {
                may_collide |= self
                    .new
                    .iter()
                    .any(|new| after(new.as_bytes(), key).is_some_and(<[u8]>::is_empty));
                continue;
            }
            out.extend_from_slice(&document[copied..element.start]);
            copied = element.end;
            let before = out.len();
            let stays = exact.filter(|index| above.is_empty() && self.new[*index].steps.len() == 1);
            raw::put_key(out, value.kind, stays.map_or(key, |it| self.new[it].as_bytes()));
            exact.into_iter().for_each(|index| self.sightings.note(index));
            (renamed, may_collide) = (renamed || stays.is_some(), may_collide || stays.is_none());
            if stays.is_some() && inner.is_none() {
                // The value is copied with what follows it.
                copied -= value.bytes.len();
                continue;
            }
            let body = out.len();
            match inner.filter(|_| exact.is_none() || stays.is_some()) {
                Some(_) if value.kind == kind::DOCUMENT => {
                    self.take_fields(value.bytes, &[above, key, b"."].concat(), moved, out)?
                }
                Some(index)
                    if edit::has(
                        &self.old[index],
                        &raw::build(|it| raw::put(it, [above, key].concat(), value)),
                    ) =>
                {
                    return Err(self.failure(index, "it is inside an array, and cannot leave it"));
                }
                _ => out.extend_from_slice(value.bytes),
            }
            let is_emptied =
                out[body..] == *raw::EMPTY_DOCUMENT && value.bytes != raw::EMPTY_DOCUMENT;
            if stays.is_none() && (exact.is_some() || is_emptied) {
                out.truncate(before);
                moved.extend(exact.map(|index| (index, value)));
            }
        }
        out.extend_from_slice(&document[copied..offset]);
        raw::close(out, start);
        if !(may_collide && renamed) {
            return Ok(());
        }
        let is_twice = |index: &usize| {
            let named = |(key, _): &(&[u8], Value)| *key == self.new[*index].as_bytes();
            raw::elements(&out[start..]).filter(named).count() > 1
        };
        match (0..self.new.len()).find(is_twice) {
            Some(index) => Err(self.failure(index, "it has a field of that name already")),
            None => Ok(()),
        }
    }

    fn failure(&self, index: usize, cause: &str) -> Error {
        let (old, new) = &self.whole_names[index];
        Error::input(format!("{old} cannot be renamed to {new}: {cause}"))
    }
}

impl Edit for Group {
    fn paths(&self) -> &[Path] {
        std::slice::from_ref(&self.parent)
    }

    fn edit(&self, hit: Hit, out: &mut Vec<u8>) -> Result<()> {
        if hit.beyond == 0 {
            raw::put_key(out, hit.value.kind, hit.key);
            return self.within(hit.value, out);
        }
        // A key such as `to.city` is renamed as the path that it spells.
        let (start, rest) = hit.key.split_at(hit.key.len() - hit.beyond + 1);
        let index = self.old.iter().position(|old| old.as_bytes() == rest);
        index.into_iter().for_each(|index| self.sightings.note(index));
        let rest = index.map_or(rest, |index| self.new[index].as_bytes());
        raw::put(out, [start, rest].concat(), hit.value);
        Ok(())
    }

    fn describe(&self, changes: &mut FieldChanges) {
        changes.renamed.push(self.whole_names.clone());
    }

    fn warnings(&self) -> Vec<String> {
        self.sightings.warnings()
    }
}

/// The group whose parent is the document itself.
struct AtTop(Group);

impl Stage for AtTop {
    fn apply(&self, document: &[u8], out: &mut Vec<u8>) -> Result<()> {
        self.0.within(Value::document(document), out)
    }

    fn describe(&self, changes: &mut FieldChanges) {
        self.0.describe(changes)
    }

    fn warnings(&self) -> Vec<String> {
        self.0.warnings()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stage::applied;

    #[test]
    fn fields_keep_their_place_or_move() {
        for (renames, before, after) in [
            (&["Cust No.=no", "a=b", "b=a"][..], "{'Cust No.': 1, a: 2, b: 3}", "{no:1,b:2,a:3}"),
            (&["i.s=i.sku"], "{i: [{s: 1, n: 2}, 3, {n: 4}]}", "{i:[{sku:1,n:2},3,{n:4}]}"),
            (&["to.city=city", "zip=at.zip"], "{to: {city: 1}, zip: 2}", "{city:1,at:{zip:2}}"),
            (&["to=at", "to.c=to.city"], "{to: {c: 1}}", "{at:{city:1}}"),
            (&["to=at", "to.c=city"], "{to: {c: 1, z: 2}}", "{at:{z:2},city:1}"),
            (&["a=a.value"], "{a: 1}", "{a:{value:1}}"),
            (
                &["or.lower=low", "a.b=a.c"],
                "{or: 1, 'or.lower': 2, 'a.b': 3}",
                "{or:1,low:2,a.c:3}",
            ),
            (&["a=b"], "{b: 1}", "{b:1}"),
        ] {
            assert_eq!(applied(&FLAG, renames, before).unwrap(), after);
        }
    }

    #[test]
    fn nothing_is_overwritten() {
        for (rename, document, cause) in [
            ("a=b", "{a: 1, b: 2}", "already"),
            ("a=b.c", "{a: 1, b: {c: 2}}", "already"),
            ("a=b.c", "{a: 1, b: 2}", "no subdocument"),
            ("a=b.c", "{a: 1, b: []}", "array"),
            ("i.s=s", "{i: [{s: 1}]}", "inside an array"),
        ] {
            assert!(applied(&FLAG, &[rename], document).unwrap_err().contains(cause), "{rename}");
        }
    }
}
