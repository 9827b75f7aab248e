//! A path into a document: dotted names, or the part of JSONPath and XPath that can be followed
//! while a file streams past. Filters would need the whole file in memory.

use super::raw::{self, Value, kind};
use crate::error::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Test {
    Name(String),
    /// An array's element, from 0.
    Index(usize),
    Any,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub test: Test,
    /// `..` or `//`: at any depth below the step before.
    pub descends: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    pub steps: Vec<Step>,
    /// Its names, with dots between them.
    dotted: String,
}

impl std::ops::Deref for Path {
    type Target = str;

    fn deref(&self) -> &str {
        &self.dotted
    }
}

impl std::borrow::Borrow<str> for Path {
    fn borrow(&self) -> &str {
        self
    }
}

impl std::fmt::Display for Path {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self)
    }
}

impl Step {
    pub fn name(&self) -> Option<&str> {
        if let Test::Name(name) = &self.test { Some(name) } else { None }
    }
}

/// Which steps could be next, as a bit for each; the bit past the last step marks a match.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Progress(u64);

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error(
    "expected a path of names, positions and *, such as $.data.items[*] or /shop/orders/order; filters and functions are not read"
)]
pub struct NotAPath;

impl std::str::FromStr for Path {
    type Err = NotAPath;

    fn from_str(text: &str) -> Result<Self, NotAPath> {
        let is_xpath = !text.starts_with('$') && (text.contains('/') || text.starts_with('@'));
        let steps = if is_xpath { xpath(text) } else { json_path(text) };
        steps.filter(|steps| steps.len() < 63).map(Self::of).ok_or(NotAPath)
    }
}

fn named(name: &str) -> Option<Test> {
    match name {
        "*" => Some(Test::Any),
        _ if name.is_empty() || name.contains(['(', ')', '[', ']', '?', '|', '=']) => None,
        _ => Some(Test::Name(name.to_owned())),
    }
}

fn xpath(text: &str) -> Option<Vec<Step>> {
    let text = text.trim_suffix("/text()");
    let mut steps = Vec::new();
    let mut descends = false;
    for part in text.trim_prefix('/').split('/').filter(|part| *part != ".") {
        if part.is_empty() {
            descends = true;
            continue;
        }
        let (name, position) = part.strip_suffix(']').and_then(|part| part.split_once('[')).unzip();
        let test = named(name.unwrap_or(part).trim_start_matches('@')).filter(|_| part != "..")?;
        steps.push(Step { test, descends: std::mem::take(&mut descends) });
        if let Some(position) = position {
            steps.push(Step {
                test: Test::Index(position.parse::<usize>().ok()?.checked_sub(1)?),
                descends,
            });
        }
    }
    Some(steps)
}

fn json_path(text: &str) -> Option<Vec<Step>> {
    let mut rest = text.trim_prefix('$');
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let descends = rest.starts_with("..");
        rest = rest.trim_start_matches('.');
        let test;
        (test, rest) = match rest.strip_prefix('[') {
            Some(inside) if inside.starts_with(['\'', '"']) => {
                let (name, after) = inside[1..].split_once(&format!("{}]", &inside[..1]))?;
                (Test::Name(name.to_owned()), after)
            }
            Some(inside) => match inside.split_once(']')? {
                ("*", after) => (Test::Any, after),
                (index, after) => (Test::Index(index.parse().ok()?), after),
            },
            None => {
                let (name, after) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
                (named(name)?, after)
            }
        };
        steps.push(Step { test, descends });
    }
    Some(steps)
}

/// `x:name` without its prefix.
#[inline]
pub fn local_name(name: &str) -> &str {
    // Names are too short to repay a call to memchr.
    name.bytes().rposition(|byte| byte == b':').map_or(name, |colon| &name[colon + 1..])
}

impl Path {
    pub const START: Progress = Progress(1);

    pub fn of(steps: Vec<Step>) -> Self {
        Self { dotted: steps.iter().filter_map(Step::name).collect::<Vec<_>>().join("."), steps }
    }

    /// `a.b.0`, as MongoDB writes a field. Every character but the dot stands for itself.
    pub fn dotted(text: &str) -> Self {
        let step = |name: &str| Step { test: Test::Name(name.into()), descends: false };
        Self::of(text.split('.').map(step).collect())
    }

    /// The same, but a name whose dots are [part of it](is_literal) is one step.
    pub fn named(text: &str) -> Self {
        if is_literal(text) { Self::literal(text) } else { Self::dotted(text) }
    }

    pub fn literal(name: &str) -> Self {
        Self::of(vec![Step { test: Test::Name(name.into()), descends: false }])
    }

    /// Whether it has a name with a dot, which the server's paths cannot reach.
    pub fn has_dotted_name(&self) -> bool {
        self.steps.iter().filter_map(Step::name).any(|name| name.contains('.'))
    }

    /// Whether `other`, in dotted names, is this path or lies inside it.
    pub fn covers(&self, other: &str) -> bool {
        other.strip_prefix(&**self).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    /// Whether the next step is a `*`, and a name must follow in each child.
    pub fn leads_into_each(&self, at: Progress) -> bool {
        self.steps.windows(2).enumerate().any(|(index, pair)| {
            at.0 == 1 << index && pair[0].test == Test::Any && !pair.iter().any(|it| it.descends)
        })
    }

    /// The progress at a child, given which tests it passes.
    pub fn advance(&self, at: Progress, passes: impl Fn(&Test) -> bool) -> Progress {
        let live = self.steps.iter().enumerate().filter(|(index, _)| at.0 >> index & 1 == 1);
        Progress(live.fold(0, |next, (index, step)| {
            let passed = step.test == Test::Any || passes(&step.test);
            next | u64::from(passed) << (index + 1) | u64::from(step.descends) << index
        }))
    }

    pub fn is_match(&self, at: Progress) -> bool {
        at.0 >> self.steps.len() & 1 == 1
    }

    /// The first value that the path leads to.
    pub fn find<'a>(&self, document: &'a [u8]) -> Option<Value<'a>> {
        find(&self.steps, Value::document(document))
    }
}

fn find<'a>(steps: &[Step], at: Value<'a>) -> Option<Value<'a>> {
    let Some((step, rest)) = steps.split_first() else { return Some(at) };
    // XML that has one such element has no array.
    if step.test == Test::Index(0) && at.kind != kind::ARRAY {
        return find(rest, at);
    }
    let children = || raw::elements(if at.is_container() { at.bytes } else { raw::EMPTY_DOCUMENT });
    let passing = children().enumerate().filter(|(index, (key, _))| match &step.test {
        Test::Name(name) => *key == name.as_bytes(),
        Test::Index(wanted) => at.kind == kind::ARRAY && index == wanted,
        Test::Any => true,
    });
    let below = children().filter(|_| step.descends).filter_map(|(_, child)| find(steps, child));
    passing.filter_map(|(_, (_, child))| find(rest, child)).chain(below).next()
}

/// Appends what `steps` lead to from `value`, and returns its type. A name applied to an array
/// gives an array, of what it leads to in each element.
pub fn gather(steps: &[Step], value: Value, out: &mut Vec<u8>) -> Option<u8> {
    let Some((step, rest)) = steps.split_first() else {
        out.extend_from_slice(value.bytes);
        return Some(value.kind);
    };
    if value.kind != kind::ARRAY || step.name()?.bytes().all(|byte| byte.is_ascii_digit()) {
        return gather(rest, find(&steps[..1], value)?, out);
    }
    let (start, mut count) = (raw::open(out), 0);
    for item in value.items() {
        let before = out.len();
        raw::put_index(out, kind::NULL, count);
        match gather(steps, item, out) {
            Some(kind) => (out[before], count) = (kind, count + 1),
            None => out.truncate(before),
        }
    }
    raw::close(out, start);
    Some(kind::ARRAY)
}

/// Whether a key of a dotted path can pick an array's element.
pub fn is_index(key: &str) -> bool {
    key.parse::<u32>().is_ok()
}

/// Whether the dots in a name are part of it, as in `Cust No.`, `Amt (U.S.)` and `pm2.5`, and do
/// not make it a path, as in `to.city`.
pub fn is_literal(name: &str) -> bool {
    let is_key = |key: &str| {
        let is_balanced =
            |[open, close]: [char; 2]| key.matches(open).count() == key.matches(close).count();
        key.starts_with(|first: char| first.is_alphanumeric() || "_$#@".contains(first))
            && !key.ends_with(char::is_whitespace)
            && [['(', ')'], ['[', ']']].into_iter().all(is_balanced)
    };
    let is_fraction = |(before, after): (&str, &str)| {
        let is_digit = |letter: char| letter.is_ascii_digit();
        before.ends_with(is_digit) && after.starts_with(is_digit)
    };
    let keys = || name.split('.');
    // `grid.0.1` has two indexes.
    let follows_index = |(place, (key, _)): &(usize, (&str, &str))| *place > 0 && is_index(key);
    let mut pairs = keys().zip(keys().skip(1)).enumerate().filter(|pair| !follows_index(pair));
    name.contains('.') && (!keys().all(is_key) || pairs.any(|(_, pair)| is_fraction(pair)))
}

/// Splits at the first `mark` that is outside a quoted name. A name is quoted as in CSV, so that it
/// can hold a comma or `=`.
pub fn split_at_mark(text: &str, mark: char) -> (&str, Option<&str>) {
    let (has_quotes, mut is_inside) = (text.trim_start().starts_with('"'), false);
    let is_mark = |letter| {
        is_inside ^= has_quotes && letter == '"';
        letter == mark && !is_inside
    };
    text.split_once(is_mark).map_or((text, None), |(before, after)| (before, Some(after)))
}

/// The same, with the name as it is meant.
pub fn split_name(text: &str, mark: char) -> (String, Option<&str>) {
    let (written, rest) = split_at_mark(text, mark);
    let quoted = written.trim().strip_circumfix('"', '"');
    (quoted.map_or(written.trim().into(), |name| name.replace("\"\"", "\"")), rest)
}

/// `a, b.c, "d, e"` as its names.
pub fn split_names(text: &str) -> impl Iterator<Item = String> {
    let first = Some(split_name(text, ','));
    std::iter::successors(first, |(_, rest)| Some(split_name((*rest)?, ','))).map(|(name, _)| name)
}

/// A path that the user has given to `flag`.
pub fn checked(flag: &str, name: &str) -> Result<Path> {
    let path = Path::named(name);
    match path.steps.len() {
        _ if name.is_empty() || name.contains('\0') => {
            Err(Error::usage(format!("{flag} has an empty name")))
        }
        ..raw::MAX_DEPTH => Ok(path),
        _ => Err(Error::usage(raw::Invalid::TooDeep.to_string()).at(flag)),
    }
}

/// The paths in all the values of `flag`.
pub fn list(flag: &str, values: &[&str]) -> Result<Vec<Path>> {
    values.iter().flat_map(|value| split_names(value)).map(|name| checked(flag, &name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_look_like_paths_nest() {
        for name in ["Cust No.", "Amt (U.S.)", "pm2.5", "1. Age", "Q1.2", "Temp.(C)", ".x", "a..b"]
        {
            assert!(is_literal(name), "{name}");
        }
        for name in ["to.city", "ship to.zip code", "a.0", "grid.0.1", "line1.text", "a.$id", "x"] {
            assert!(!is_literal(name), "{name}");
        }
    }

    #[test]
    fn a_quoted_name_holds_any_mark() {
        let names: Vec<_> = split_names(r#"a, 12" disc ,"b, ""c""=d",e"#).collect();
        assert_eq!(names, ["a", "12\" disc", "b, \"c\"=d", "e"]);
    }
}
