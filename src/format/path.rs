//! The part of JSONPath and XPath that can be followed while a file streams past: names,
//! positions, `*` and descent. Filters would need the whole file in memory.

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
pub struct Path(pub Vec<Step>);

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
        steps.filter(|steps| steps.len() < 63).map(Self).ok_or(NotAPath)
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
    let text = text.strip_suffix("/text()").unwrap_or(text);
    let mut steps = Vec::new();
    let mut descends = false;
    for part in text.strip_prefix('/').unwrap_or(text).split('/').filter(|part| *part != ".") {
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
    let mut rest = text.strip_prefix('$').unwrap_or(text);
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

    /// The progress at a child, given which tests it passes.
    pub fn advance(&self, at: Progress, passes: impl Fn(&Test) -> bool) -> Progress {
        let live = self.0.iter().enumerate().filter(|(index, _)| at.0 >> index & 1 == 1);
        Progress(live.fold(0, |next, (index, step)| {
            let passed = step.test == Test::Any || passes(&step.test);
            next | u64::from(passed) << (index + 1) | u64::from(step.descends) << index
        }))
    }

    pub fn is_match(&self, at: Progress) -> bool {
        at.0 >> self.0.len() & 1 == 1
    }

    /// The first value that the path leads to.
    pub fn find<'a>(&self, document: &'a [u8]) -> Option<Value<'a>> {
        find(&self.0, Value::document(document))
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
