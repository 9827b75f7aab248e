//! Changing documents at paths. A path reaches through arrays, a number in it also picks an
//! element, and a key with dots counts as the path that it spells.

use super::path::is_index;
use super::path::{self, Path};
use super::raw::{self, Value, kind};
use crate::error::{Error, Result};

/// A value that a path leads to.
#[derive(Clone, Copy)]
pub struct Hit<'a> {
    /// The path's index.
    pub path: usize,
    /// In an array, the index that the element now has.
    pub key: &'a [u8],
    pub value: Value<'a>,
    /// How long the end of the key is that goes past the path: `.c` of `b.c`, for the path `a.b`.
    pub beyond: usize,
}

/// Which keys with dots lie inside a path that they start with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Inside {
    All,
    /// Not those such as `pm2.5`, which are one name.
    Paths,
}

/// Appends `document`, with what `edit` appends in the place of each element that one of `paths`
/// leads to. That is one element or none. `inside` answers for each path, by its index.
#[inline]
pub fn rewrite<E: FnMut(Hit, &mut Vec<u8>) -> Result<()>>(
    paths: &[Path],
    inside: impl Fn(usize) -> Inside,
    document: &[u8],
    out: &mut Vec<u8>,
    edit: E,
) -> Result<()> {
    let mut pending = Vec::with_capacity(4 * paths.len());
    pending.extend(paths.iter().map(|path| path.as_bytes()).enumerate());
    Rewriter { pending, inside, edit }.walk(0, Value::document(document), out)
}

/// The first letters of some names, which rule most keys out at a glance.
#[derive(Clone, Copy)]
pub struct Initials(u64);

impl Initials {
    #[inline]
    fn bit(name: &[u8]) -> u64 {
        1 << (name.first().unwrap_or(&b'.') % 64)
    }

    #[inline]
    pub fn of<'a>(names: impl Iterator<Item = &'a [u8]>) -> Self {
        Self(names.fold(0, |bits, name| bits | Self::bit(name)))
    }

    #[inline]
    pub fn may_have(self, key: &[u8]) -> bool {
        self.0 & Self::bit(key) != 0
    }
}

/// What follows `prefix` in `name`. Names are too short to repay a call to memcmp.
#[inline]
pub fn after<'a>(name: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    let (start, rest) = name.split_at_checked(prefix.len())?;
    start.iter().zip(prefix).all(|(a, b)| a == b).then_some(rest)
}

struct Rewriter<'p, I, E> {
    /// A stack of what is left of each path, at each level that is open.
    pending: Vec<(usize, &'p [u8])>,
    inside: I,
    edit: E,
}

impl<I: Fn(usize) -> Inside, E: FnMut(Hit, &mut Vec<u8>) -> Result<()>> Rewriter<'_, I, E> {
    /// `self.pending[first..]` are the paths from `container`.
    fn walk(&mut self, first: usize, container: Value, out: &mut Vec<u8>) -> Result<()> {
        let (is_array, end) = (container.kind == kind::ARRAY, self.pending.len());
        let start = raw::open(out);
        // Elements that stay as they are get copied in runs.
        let (mut copied, mut offset, mut count, mut has_moved) = (4, 4, 0, false);
        let initials = Initials::of(self.pending[first..].iter().map(|(_, rest)| *rest));
        for (key, value) in raw::elements(container.bytes) {
            let element = offset..offset + key.len() + 2 + value.bytes.len();
            offset = element.end;
            if !is_array && !initials.may_have(key) {
                continue;
            }
            let hit = self.follow(first..end, key, value, is_array);
            if hit.is_none() && self.pending.len() == end && !has_moved {
                count += 1;
                continue;
            }
            out.extend_from_slice(&container.bytes[copied..element.start]);
            copied = element.end;
            let (mut index, before) = (itoa::Buffer::new(), out.len());
            let key = if has_moved { index.format::<usize>(count).as_bytes() } else { key };
            if let Some((path, beyond)) = hit {
                (self.edit)(Hit { path, key, value, beyond }, out)?;
            } else if self.pending.len() > end {
                raw::put_key(out, value.kind, key);
                self.walk(end, value, out)?;
            } else {
                raw::put(out, key, value);
            }
            self.pending.truncate(end);
            count += usize::from(out.len() > before);
            has_moved |= is_array && out.len() == before;
        }
        out.extend_from_slice(&container.bytes[copied..offset]);
        raw::close(out, start);
        Ok(())
    }

    /// Returns the path that ends at an element, and adds those that lead into it to the stack.
    #[inline]
    fn follow(
        &mut self,
        paths: std::ops::Range<usize>,
        key: &[u8],
        value: Value,
        is_in_array: bool,
    ) -> Option<(usize, usize)> {
        let mut hit: Option<(usize, usize)> = None;
        for index in paths {
            let (path, rest) = self.pending[index];
            let starts_with_number = || rest.first().is_some_and(u8::is_ascii_digit);
            if is_in_array
                && (value.kind == kind::DOCUMENT
                    || value.kind == kind::ARRAY && !starts_with_number())
            {
                self.pending.push((path, rest));
            }
            if key.first() != rest.first() && !key.is_empty() {
                continue;
            }
            match (after(rest, key), after(key, rest)) {
                (Some([]), _) => hit = Some((path, 0)),
                (Some([b'.', below @ ..]), _) if value.is_container() => {
                    self.pending.push((path, below))
                }
                (_, Some(beyond @ [b'.', ..]))
                    if hit.is_none_or(|(_, other)| other > beyond.len())
                        && ((self.inside)(path) == Inside::All
                            || !str::from_utf8(key).is_ok_and(path::is_literal)) =>
                {
                    hit = Some((path, beyond.len()))
                }
                _ => {}
            }
        }
        hit
    }
}

/// Whether `path` leads to anything in `document`.
pub fn has(path: &Path, document: &[u8]) -> bool {
    let found = |_: Hit, _: &mut Vec<u8>| Err(Error::input(""));
    rewrite(std::slice::from_ref(path), |_| Inside::All, document, &mut Vec::new(), found).is_err()
}

/// What [`set`] does to a field that is there. Only a value that may replace others goes into each
/// element of an array.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    Replace,
    Refuse,
}

/// Appends `document` with `value` at `path`. Subdocuments are made as they are needed.
pub fn set(
    path: &Path,
    value: Value,
    existing: Existing,
    document: &[u8],
    out: &mut Vec<u8>,
) -> Result<()> {
    Setter { path, value, existing }.within(0, Value::document(document), out)
}

struct Setter<'a> {
    path: &'a Path,
    value: Value<'a>,
    existing: Existing,
}

impl Setter<'_> {
    fn within(&self, depth: usize, container: Value, out: &mut Vec<u8>) -> Result<()> {
        let path = self.path;
        let name = path.steps[depth].name().unwrap_or_default();
        let found = raw::elements(container.bytes).find(|(key, _)| *key == name.as_bytes());
        let start = raw::open(out);
        match (container.kind, found) {
            (kind::DOCUMENT, None) => {
                out.extend_from_slice(&container.bytes[4..container.bytes.len() - 1]);
                self.put(depth, None, out)?;
            }
            (_, Some(_)) => {
                for (key, value) in raw::elements(container.bytes) {
                    match key == name.as_bytes() {
                        true => self.put(depth, Some(value), out)?,
                        false => raw::put(out, key, value),
                    }
                }
            }
            (kind::ARRAY, None) if self.existing == Existing::Refuse => {
                return Err(Error::input(format!("{path} would be inside an array")));
            }
            (kind::ARRAY, None) if !is_index(name) => {
                for (key, value) in raw::elements(container.bytes) {
                    raw::put_key(out, value.kind, key);
                    self.within(depth, value, out)?;
                }
            }
            _ => {
                return Err(Error::input(format!("{path} would be inside what is no subdocument")));
            }
        }
        raw::close(out, start);
        Ok(())
    }

    /// Appends the element for the step at `depth`, which has had the value `old`.
    fn put(&self, depth: usize, old: Option<Value>, out: &mut Vec<u8>) -> Result<()> {
        let name = self.path.steps[depth].name().unwrap_or_default();
        if depth + 1 < self.path.steps.len() {
            let inner = old.filter(|old| old.kind != kind::NULL);
            let inner = inner.unwrap_or(Value::document(raw::EMPTY_DOCUMENT));
            raw::put_key(out, inner.kind, name);
            let inner = if inner.is_container() { inner } else { Value::NULL };
            return self.within(depth + 1, inner, out);
        }
        if old.is_some() && self.existing == Existing::Refuse {
            return Err(Error::input(format!("it has a field {} already", self.path)));
        }
        raw::put(out, name, self.value);
        Ok(())
    }
}
