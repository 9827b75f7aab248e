//! XML records as documents. Attributes and child elements are fields, an element that repeats
//! in any record is an array in all of them, and text is typed by its path, as a column is.

mod tree;

use std::collections::HashMap;
use std::sync::Arc;

use tree::{Tree, malformed, trees};

use super::raw::{self, kind};
use super::record::{Body, Record, Records};
use super::table::column::Columns;
use super::table::row::{MAX_COLUMNS, too_many_columns};
use super::{Format, Member, Survey};
use crate::error::{Error, Result};

pub static XML: Format =
    Format { name: "xml", extensions: &["xml"], is_untyped: true, survey, read, encoder: None };

/// Every path that records have; the record itself is the first.
pub struct Nesting(Vec<Field>);

#[derive(Default)]
struct Field {
    name: String,
    path: String,
    children: HashMap<String, usize>,
    repeats: bool,
    column: Option<usize>,
}

impl Default for Nesting {
    fn default() -> Self {
        Self(vec![Field::default()])
    }
}

impl Nesting {
    fn learn(
        &mut self,
        field: usize,
        tree: &Tree,
        node: usize,
        line: u64,
        columns: &mut Columns,
    ) -> Result<()> {
        let mut seen = Vec::new();
        for child in tree.children(node) {
            let name = &tree.nodes[child].name;
            let inner = match self.0[field].children.get(name) {
                Some(known) => *known,
                None if self.0.len() > MAX_COLUMNS => return Err(too_many_columns()),
                None if name.contains('\0') => {
                    return Err(malformed("a name holds a NUL character"));
                }
                None => {
                    let path = if field == 0 {
                        name.clone()
                    } else {
                        format!("{}.{name}", self.0[field].path)
                    };
                    self.0.push(Field { name: name.clone(), path, ..Field::default() });
                    let new = self.0.len() - 1;
                    self.0[field].children.insert(name.clone(), new);
                    new
                }
            };
            seen.push(inner);
            match (tree.cell(child), self.0[inner].column) {
                (Some(cell), Some(column)) => columns.observe(column, cell, line),
                (Some(cell), None) => {
                    let column = columns.add(&self.0[inner].path, None)?;
                    self.0[inner].column = Some(column);
                    columns.observe(column, cell, line);
                }
                (None, _) => self.learn(inner, tree, child, line, columns)?,
            }
        }
        seen.sort_unstable();
        seen.windows(2)
            .filter(|pair| pair[0] == pair[1])
            .for_each(|pair| self.0[pair[0]].repeats = true);
        Ok(())
    }
}

struct Builder<'a> {
    fields: &'a [Field],
    tree: &'a Tree,
    columns: &'a Columns,
    scratch: &'a mut String,
}

const CHANGED: &str = "the file changed while it was being read";

impl Builder<'_> {
    fn document(&mut self, field: usize, node: usize, out: &mut Vec<u8>) -> Result<(), String> {
        let (fields, tree) = (self.fields, self.tree);
        let start = raw::open(out);
        let mut arrays = Vec::new();
        for child in tree.children(node) {
            let inner = *fields[field].children.get(&tree.nodes[child].name).ok_or(CHANGED)?;
            let Field { name, repeats, .. } = &fields[inner];
            if !repeats {
                self.element(inner, child, name.as_bytes(), out)?;
            } else if !arrays.contains(&inner) {
                arrays.push(inner);
                raw::put_key(out, kind::ARRAY, name);
                let start = raw::open(out);
                for (index, item) in
                    tree.children(node).filter(|item| tree.nodes[*item].name == *name).enumerate()
                {
                    let before = out.len();
                    self.element(inner, item, itoa::Buffer::new().format(index).as_bytes(), out)?;
                    if out.len() == before {
                        raw::put_index(out, kind::NULL, index);
                    }
                }
                raw::close(out, start);
            }
        }
        raw::close(out, start);
        Ok(())
    }

    fn element(
        &mut self,
        field: usize,
        node: usize,
        key: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        match self.tree.cell(node) {
            Some(_) if self.tree.nodes[node].is_nil => raw::put_key(out, kind::NULL, key),
            Some(cell) => self.columns.put(
                self.fields[field].column.ok_or(CHANGED)?,
                key,
                cell,
                self.scratch,
                out,
            )?,
            None => {
                raw::put_key(out, kind::DOCUMENT, key);
                self.document(field, node, out)?;
            }
        }
        Ok(())
    }
}

fn survey(member: Member, survey: &mut Survey) -> Result<()> {
    let Survey { reading, nesting, columns, remarks, .. } = survey;
    let (text, path) = (reading.text(member.bytes)?, reading.records.as_ref());
    let mut first_name: Option<String> = None;
    let has_other_text = trees(text, path, |line, tree| {
        let name = &tree.nodes[0].name;
        let first = first_name.get_or_insert_with(|| name.clone());
        if first != name && path.is_none() {
            return Err(Error::input(format!(
                "line {line}: the root holds both <{first}> and <{name}>; say which are records, as in -RECORDS //{name}, or -RECORDS '/*/*' for all"
            )));
        }
        nesting.learn(0, tree, 0, line, columns)
    })?;
    if has_other_text {
        remarks.push(format!("{}: text outside the records is skipped", member.name));
    }
    Ok(())
}

fn read(member: Member, survey: &Arc<Survey>, records: &mut dyn Records) -> Result<()> {
    let Survey { reading, nesting, columns, .. } = &**survey;
    let (text, path) = (reading.text(member.bytes)?, reading.records.as_ref());
    let (mut document, mut scratch) = (Vec::new(), String::new());
    let read = trees(text, path, |line, tree| {
        document.clear();
        let built = Builder { fields: &nesting.0, tree, columns, scratch: &mut scratch }.document(
            0,
            0,
            &mut document,
        );
        match built.and_then(|()| raw::validate(&document).map_err(|invalid| invalid.to_string())) {
            Ok(()) => records.take(line, Record::Document(&document)),
            Err(reason) => {
                let mut text = String::new();
                tree.write(0, &mut text);
                records.take(line, Record::Bad(Error::input(reason), Body::Text(text.into_bytes())))
            }
        }
    });
    read.map(drop)
}
