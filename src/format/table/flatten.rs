//! A document as a row: a column for each dotted path.

use std::collections::HashMap;
use std::sync::Arc;

use super::row::{MAX_COLUMNS, too_many_columns};
use crate::error::{Error, Result};
use crate::format::edit;
use crate::format::json::describe;
use crate::format::path::{self, Path};
use crate::format::raw::{self, Value, kind};

#[derive(Clone, Default)]
struct Node {
    key: Vec<u8>,
    depth: usize,
    column: Option<usize>,
    /// Whether a subdocument here is one cell, once that has been asked.
    is_whole: Option<bool>,
    children: Vec<usize>,
    /// The place of each key in `children`.
    by_key: HashMap<Vec<u8>, usize>,
}

/// Where a cell's value is: in the document, or among the arrays that were gathered from it.
#[derive(Clone, Copy)]
struct Place {
    kind: u8,
    start: usize,
    end: usize,
    is_gathered: bool,
}

#[derive(Clone)]
pub struct Flattener {
    names: Vec<String>,
    /// A tree of keys; the root is first.
    nodes: Vec<Node>,
    /// Whether the columns are the paths that are met, rather than a given list.
    discovers: bool,
    listed: Arc<[Path]>,
    is_whole: Arc<dyn Fn(&str) -> bool + Send + Sync>,
    /// For each column, the one whose place it shares, since a list may name a path twice.
    twins: Vec<usize>,
    places: Vec<Option<Place>>,
    gathered: Vec<u8>,
}

/// The cells of one document.
#[derive(Clone, Copy)]
pub struct Cells<'a> {
    flattener: &'a Flattener,
    document: &'a [u8],
}

impl<'a> Cells<'a> {
    #[inline]
    pub fn get(self, column: usize) -> Option<Value<'a>> {
        let place = self.flattener.places[self.flattener.twins[column]]?;
        let source = if place.is_gathered { &self.flattener.gathered } else { self.document };
        Some(Value { kind: place.kind, bytes: &source[place.start..place.end] })
    }

    pub fn names(self) -> &'a [String] {
        self.flattener.names()
    }

    pub fn iter(self) -> impl Iterator<Item = Option<Value<'a>>> {
        (0..self.flattener.names.len()).map(move |column| self.get(column))
    }
}

impl Flattener {
    /// Its columns are the paths to every value that is not a subdocument with fields, as they are met.
    pub fn discovering() -> Self {
        Self::discovering_down_to(|_| false)
    }

    /// The same, but a subdocument whose path `is_whole` is one cell.
    pub fn discovering_down_to(is_whole: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self {
            is_whole: Arc::new(is_whole),
            names: Vec::new(),
            nodes: vec![Node::default()],
            discovers: true,
            listed: Arc::default(),
            twins: Vec::new(),
            places: Vec::new(),
            gathered: Vec::new(),
        }
    }

    /// Paths may end at a subdocument, and reach into arrays by number or across all elements.
    pub fn of(paths: &[Path]) -> Result<Self> {
        let mut flattener = Self { listed: paths.into(), ..Self::discovering() };
        paths.iter().try_for_each(|path| flattener.add_path(path).map(drop))?;
        Ok(Self { discovers: false, ..flattener })
    }

    /// The column of a path that another flattener has met, which is added if it is new.
    pub fn column_for(&mut self, path: &str) -> Result<usize> {
        let known = self.child(0, path.as_bytes()).and_then(|node| self.nodes[node].column);
        known.map_or_else(|| self.add_path(path), Ok)
    }

    fn add_path(&mut self, path: &str) -> Result<usize> {
        let node = self.child(0, path.as_bytes()).unwrap_or_default();
        self.add_column(node, path.to_owned())
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    fn add_column(&mut self, node: usize, name: String) -> Result<usize> {
        if self.names.len() == MAX_COLUMNS {
            return Err(too_many_columns().then("Choose some with -FIELDS"));
        }
        let column = *self.nodes[node].column.get_or_insert(self.names.len());
        self.names.push(name);
        self.twins.push(column);
        self.places.push(None);
        Ok(column)
    }

    fn child(&mut self, node: usize, key: &[u8]) -> Option<usize> {
        if let Some(place) = self.nodes[node].by_key.get(key) {
            return Some(self.nodes[node].children[*place]);
        }
        // A key with dots shares the column of the path that it spells.
        if key.contains(&b'.') {
            return key
                .split(|byte| *byte == b'.')
                .try_fold(node, |node, key| self.child(node, key));
        }
        let new = self.discovers.then_some(self.nodes.len())?;
        let Node { children, by_key, .. } = &mut self.nodes[node];
        by_key.insert(key.to_vec(), children.len());
        children.push(new);
        self.nodes.push(Node {
            key: key.to_vec(),
            depth: self.nodes[node].depth + 1,
            ..Node::default()
        });
        Some(new)
    }

    pub fn cells<'a>(&'a mut self, document: &'a [u8]) -> Result<Cells<'a>> {
        self.places.fill(None);
        self.gathered.clear();
        self.walk(0, document, document, None).map_err(|error| {
            match raw::get(document, "_id") {
                Some(id) => error.at(format_args!("the document with _id {}", describe(id))),
                None => error,
            }
        })?;
        Ok(Cells { flattener: self, document })
    }

    fn walk(
        &mut self,
        node: usize,
        part: &[u8],
        document: &[u8],
        above: Option<&Trail>,
    ) -> Result<()> {
        // Documents mostly have their keys in one order, so the next child is tried first.
        let mut expected = 0;
        for (key, value) in raw::elements(part) {
            let child = match self.nodes[node].children.get(expected) {
                Some(child)
                    if edit::after(&self.nodes[*child].key, key).is_some_and(<[u8]>::is_empty) =>
                {
                    *child
                }
                _ => {
                    let Some(child) = self.child(node, key) else { continue };
                    expected = self.nodes[node].by_key.get(key).copied().unwrap_or(expected);
                    child
                }
            };
            expected += 1;
            let trail = Trail { key, above };
            let has_fields =
                value.kind == kind::DOCUMENT && value.bytes.len() > raw::EMPTY_DOCUMENT.len();
            if has_fields && self.nodes[child].is_whole.is_none() {
                self.nodes[child].is_whole = Some((self.is_whole)(&trail.name()?));
            }
            let has_fields = has_fields && self.nodes[child].is_whole == Some(false);
            let column = match self.nodes[child].column {
                _ if self.discovers && has_fields => None,
                None if self.discovers => Some(self.add_column(child, trail.name()?)?),
                column => column,
            };
            if let Some(column) = column {
                let start = value.bytes.as_ptr() as usize - document.as_ptr() as usize;
                if self.places[column]
                    .replace(Place {
                        kind: value.kind,
                        start,
                        end: start + value.bytes.len(),
                        is_gathered: false,
                    })
                    .is_some()
                {
                    return Err(Error::input(format!(
                        "it has two values for the column {}; JSON keeps both",
                        self.names[column]
                    )));
                }
            }
            if has_fields && (self.discovers || !self.nodes[child].children.is_empty()) {
                self.walk(child, value.bytes, document, Some(&trail))?;
            } else if value.kind == kind::ARRAY && !self.discovers {
                self.gather_below(child, value, self.nodes[child].depth);
            }
        }
        Ok(())
    }

    /// Fills the columns below `node` from an array that is `depth` names from the root.
    fn gather_below(&mut self, node: usize, array: Value, depth: usize) {
        for index in 0..self.nodes[node].children.len() {
            let (child, start) = (self.nodes[node].children[index], self.gathered.len());
            if let Some(column) = self.nodes[child].column
                && let Some(kind) =
                    path::gather(&self.listed[column].steps[depth..], array, &mut self.gathered)
            {
                self.places[column] =
                    Some(Place { kind, start, end: self.gathered.len(), is_gathered: true });
            }
            self.gather_below(child, array, depth);
        }
    }
}

/// The keys from the root to a value.
struct Trail<'a> {
    key: &'a [u8],
    above: Option<&'a Trail<'a>>,
}

impl Trail<'_> {
    fn name(&self) -> Result<String> {
        let key = str::from_utf8(self.key)
            .map_err(|_| Error::input("a field name is not valid UTF-8"))?;
        self.above.map_or(Ok(key.to_owned()), |above| Ok(format!("{}.{key}", above.name()?)))
    }
}
