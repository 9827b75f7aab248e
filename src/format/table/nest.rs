//! A row as a document: dotted names nest.

use std::collections::HashMap;

use super::column::Columns;
use super::row::Cell;
use crate::error::{Error, Result};
use crate::format::raw::{self, Invalid, MAX_DEPTH, kind};

#[derive(Default)]
pub struct Nest {
    key: String,
    /// The place in the row, and the column.
    cell: Option<(usize, usize)>,
    children: Vec<Nest>,
    by_key: HashMap<String, usize>,
}

/// What a row is made a document with.
pub struct Filling<'a, F> {
    pub columns: &'a Columns,
    pub cell_at: F,
    pub scratch: &'a mut String,
    /// Whether `a.0` and `a.1` make an array.
    pub numbers_are_indexes: bool,
}

impl Nest {
    pub fn add(&mut self, name: &str, place: usize, column: usize, is_flat: bool) -> Result<()> {
        let keys: Vec<_> = if is_flat { vec![name] } else { name.split('.').collect() };
        if keys.len() > MAX_DEPTH || name.contains('\0') {
            let cause = if name.contains('\0') {
                "a name cannot hold a NUL character".into()
            } else {
                Invalid::TooDeep.to_string()
            };
            return Err(Error::input(format!("column {}: {cause}", place + 1)));
        }
        let mut at = self;
        for key in keys {
            let index = *at.by_key.entry(key.to_owned()).or_insert(at.children.len());
            if index == at.children.len() {
                at.children.push(Self { key: key.to_owned(), ..Self::default() });
            }
            at = &mut at.children[index];
        }
        match at.cell.replace((place, column)) {
            Some((earlier, _)) => Err(Error::input(format!(
                "columns {} and {} are both named {name}",
                earlier + 1,
                place + 1
            ))),
            None => Ok(()),
        }
    }

    /// Appends the children as elements.
    pub fn put_children<'c>(
        &self,
        filling: &mut Filling<impl Fn(usize) -> Cell<'c>>,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        self.children.iter().try_for_each(|child| child.put(child.key.as_bytes(), filling, out))
    }

    #[inline]
    fn put<'c>(
        &self,
        key: &[u8],
        filling: &mut Filling<impl Fn(usize) -> Cell<'c>>,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        match self.cell.map(|(place, column)| ((filling.cell_at)(place), column)) {
            Some((cell, column)) if self.children.is_empty() => {
                filling.columns.put(column, key, cell, filling.scratch, out)
            }
            // The first pass has seen no such row.
            Some((cell, _))
                if !cell.is_blank()
                    && self.children.iter().any(|child| child.has_value(&filling.cell_at)) =>
            {
                Err(format!("the column {} has a value, and so has a column inside it", self.key))
            }
            Some((cell, column)) if !cell.is_blank() => {
                filling.columns.put(column, key, cell, filling.scratch, out)
            }
            _ => self.put_container(key, filling, out),
        }
    }

    fn put_container<'c>(
        &self,
        key: &[u8],
        filling: &mut Filling<impl Fn(usize) -> Cell<'c>>,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let is_array = filling.numbers_are_indexes
            && self
                .children
                .iter()
                .enumerate()
                .all(|(index, child)| child.key.parse() == Ok(index));
        let before = out.len();
        raw::put_key(out, if is_array { kind::ARRAY } else { kind::DOCUMENT }, key);
        let start = raw::open(out);
        let mut end = out.len();
        for child in &self.children {
            let before = out.len();
            child.put(child.key.as_bytes(), filling, out)?;
            if out.len() > before {
                end = out.len();
            } else if is_array {
                // Holds the place of a later element, if there is one.
                raw::put_key(out, kind::NULL, &child.key);
            }
        }
        out.truncate(end);
        if end == start + 4 {
            out.truncate(before)
        } else {
            raw::close(out, start)
        }
        Ok(())
    }

    fn has_value<'c>(&self, cell_at: &impl Fn(usize) -> Cell<'c>) -> bool {
        self.cell.is_some_and(|(place, _)| !cell_at(place).is_blank())
            || self.children.iter().any(|child| child.has_value(cell_at))
    }
}
