//! A path into a document: dotted names, or the part of JSONPath and XPath that can be followed
//! while a file streams past. Filters would need the whole file in memory.

use super::raw::{self, Value, kind};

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
    fn name(&self) -> Option<&str> {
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
pub fn local_name(name: &str) -> &str {
    name.rsplit(':').next().unwrap_or(name)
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

/// Appends a document or an array without what `paths` lead to, and shows `note` the number that
/// comes with each path that it finds. A name applies to every element of an array, and a key with
/// dots counts as the path that it spells.
pub fn remove(paths: &[(usize, &[Step])], from: Value, note: &impl Fn(usize), out: &mut Vec<u8>) {
    let (start, mut count, mut below) = (raw::open(out), 0, Vec::new());
    for (key, value) in raw::elements(from.bytes) {
        below.clear();
        for &(number, steps) in paths {
            let rest = key.split(|byte| *byte == b'.').try_fold(steps, |steps, name| {
                let Some((step, rest)) = steps.split_first() else { return Some(steps) };
                (step.name()?.as_bytes() == name).then_some(rest)
            });
            let is_index = || steps[0].name().is_some_and(|name| name.parse::<u32>().is_ok());
            let rest = rest.or_else(|| (from.kind == kind::ARRAY && !is_index()).then_some(steps));
            below.extend(rest.map(|rest| (number, rest)));
        }
        if below.iter().any(|(_, rest)| rest.is_empty()) {
            below.iter().for_each(|(number, _)| note(*number));
            continue;
        }
        match from.kind {
            kind::ARRAY => raw::put_index(out, value.kind, count),
            _ => raw::put_key(out, value.kind, key),
        }
        count += 1;
        match value.is_container() && !below.is_empty() {
            true => remove(&below, value, note, out),
            false => out.extend_from_slice(value.bytes),
        }
    }
    raw::close(out, start);
}
