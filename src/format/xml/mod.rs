//! XML records as documents. Attributes and child elements are fields, an element that repeats
//! in any record is an array in all of them, and text is typed by its path, as a column is.

pub(super) mod plain;
mod tree;

use std::io::{Cursor, Read};
use std::sync::Arc;

use encoding_rs::Encoding;
use foldhash::HashMap;
use quick_xml::events::Event;
use tree::{Tree, malformed, trees};

use super::raw::{self, kind};
use super::record::{Body, Record, Records};
use super::table::column::Columns;
use super::table::row::{MAX_COLUMNS, too_many_columns};
use super::{Format, Member, Reading, Remarks, Survey, text};
use crate::error::{Error, IoContext, Result};

pub static XML: Format = Format {
    name: "xml",
    extensions: &["xml"],
    is_untyped: true,
    is_binary: false,
    survey,
    read,
    encoder: None,
};

/// Every path that records have; the record itself is the first.
pub struct Nesting {
    fields: Vec<Field>,
    /// Counts the elements whose children have been looked at.
    visits: u64,
}

#[derive(Default)]
struct Field {
    name: String,
    path: String,
    children: HashMap<String, usize>,
    repeats: bool,
    /// The last visit of its parent in which it was seen.
    last_visit: u64,
    column: Option<usize>,
}

impl Default for Nesting {
    fn default() -> Self {
        Self { fields: vec![Field::default()], visits: 0 }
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
        self.visits += 1;
        let visit = self.visits;
        for child in tree.children(node) {
            let name = &tree.nodes[child].name;
            let inner = match self.fields[field].children.get(name) {
                Some(known) => *known,
                None if self.fields.len() > MAX_COLUMNS => return Err(too_many_columns()),
                None if name.contains('\0') => {
                    return Err(malformed("a name holds a NUL character"));
                }
                None => {
                    let path = if field == 0 {
                        name.clone()
                    } else {
                        format!("{}.{name}", self.fields[field].path)
                    };
                    self.fields.push(Field { name: name.clone(), path, ..Field::default() });
                    let new = self.fields.len() - 1;
                    self.fields[field].children.insert(name.clone(), new);
                    new
                }
            };
            let found = &mut self.fields[inner];
            found.repeats |= std::mem::replace(&mut found.last_visit, visit) == visit;
            match (tree.cell(child), self.fields[inner].column) {
                (Some(cell), Some(column)) => columns.observe(column, cell, line),
                (Some(cell), None) => {
                    let column = columns.add(&self.fields[inner].path, None)?;
                    self.fields[inner].column = Some(column);
                    columns.observe(column, cell, line);
                }
                (None, _) => self.learn(inner, tree, child, line, columns)?,
            }
        }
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
            Some(cell) if self.tree.nodes[node].is_nil && cell.is_blank() => {
                raw::put_key(out, kind::NULL, key)
            }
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

/// The member as UTF-8. A byte-order mark wins, then the user's word, then the file's declaration.
fn text<'a>(mut bytes: Box<dyn Read + 'a>, reading: &Reading) -> Result<Box<dyn Read + 'a>> {
    let mut head = Vec::new();
    bytes.by_ref().take(256).read_to_end(&mut head).cannot("read")?;
    let declared = match quick_xml::Reader::from_reader(&head[..]).read_event() {
        Ok(Event::Decl(declaration)) if reading.encoding.is_none() => {
            declaration.encoding().and_then(Result::ok).map(|name| name.into_owned())
        }
        _ => None,
    };
    let declared = declared.map(|name| {
        let unknown = || Error::input(format!("its encoding {name} is unknown; give -ENCODING"));
        // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
        text::encoding_named(&name).map(Encoding::output_encoding).ok_or_else(unknown)
    });
    let encoding = declared.transpose()?.or(reading.encoding);
    text::to_utf8(Cursor::new(head).chain(bytes), encoding).cannot("read")
}

/// The children of a root that have one name.
#[derive(Default)]
struct Siblings {
    count: u64,
    nodes: usize,
    hold_a_list: bool,
    have_fields: bool,
}

/// The name of the records among a root's mixed children: the only one that repeats.
fn repeating_child(mut children: Vec<(String, Siblings)>) -> Result<String> {
    children.sort_by_key(|(_, it)| std::cmp::Reverse(it.nodes));
    let repeating: Vec<_> = children.iter().filter(|(_, it)| it.count > 1).collect();
    let largest = &children[0];
    match repeating[..] {
        // A larger list further down, or one much larger element, is as likely to be the records.
        [(name, it)]
            if *name == largest.0 || !largest.1.hold_a_list && largest.1.nodes <= 2 * it.nodes =>
        {
            Ok(name.clone())
        }
        _ => Err(Error::input(format!(
            "the root holds both <{0}> and <{1}>; say which are records, as in -RECORDS //{0}{2}, or -RECORDS '/*/*' for all",
            largest.0,
            children[1].0,
            if largest.1.count == 1 && largest.1.hold_a_list { "/*" } else { "" }
        ))),
    }
}

fn survey(member: Member, survey: &mut Survey) -> Result<()> {
    let Survey { reading, nesting, columns, remarks, record_names, .. } = survey;
    let (path, chosen) = (reading.records.as_ref(), record_names.get(&member.number));
    let mut children: Vec<(String, Siblings)> = Vec::new();
    let has_other_text = trees(text(member.bytes, reading)?, path, |line, tree| {
        let name = &tree.nodes[0].name;
        let place = children.iter().position(|(known, _)| path.is_some() || known == name);
        let place = place.unwrap_or(children.len());
        if place == MAX_COLUMNS {
            return Err(too_many_columns());
        } else if place == children.len() {
            let (hold_a_list, have_fields) = (tree.holds_a_list(), tree.has_fields());
            children
                .push((name.clone(), Siblings { hold_a_list, have_fields, ..Siblings::default() }));
        }
        children[place].1.count += 1;
        children[place].1.nodes += tree.size();
        match chosen.map_or(children.len() == 1, |chosen| chosen == name) {
            true => nesting.learn(0, tree, 0, line, columns),
            false => Ok(()),
        }
    })?;
    if has_other_text {
        remarks.note(format!("{}: text outside the records is skipped", member.name));
    }
    if let Some(chosen) = chosen {
        let others = children.iter().filter(|(name, _)| name != chosen).take(10);
        let others: Vec<_> = others.map(|(name, _)| format!("<{name}>")).collect();
        let skips_fields = children.iter().any(|(name, it)| name != chosen && it.have_fields);
        let tell = if skips_fields { Remarks::warn } else { Remarks::note };
        tell(
            remarks,
            format!(
                "{}: the records are the <{chosen}> elements, so {} skipped; -RECORDS names others",
                member.name,
                others.join(", ") + if others.len() == 1 { " is" } else { " are" }
            ),
        );
    } else if children.len() > 1 {
        record_names.insert(member.number, repeating_child(children)?);
    } else if let ([(name, Siblings { count: 1, hold_a_list: true, .. })], None) =
        (&children[..], path)
    {
        remarks.note(format!(
            "{}: all of <{name}> is one record; if the records are inside it, name them with -RECORDS",
            member.name
        ));
    }
    Ok(())
}

fn read(member: Member, survey: &Arc<Survey>, records: &mut dyn Records) -> Result<()> {
    let Survey { reading, nesting, columns, record_names, .. } = &**survey;
    let (text, path) = (text(member.bytes, reading)?, reading.records.as_ref());
    let chosen = record_names.get(&member.number);
    let (mut document, mut scratch) = (Vec::new(), String::new());
    let read = trees(text, path, |line, tree| {
        if chosen.is_some_and(|chosen| *chosen != tree.nodes[0].name) {
            return Ok(());
        }
        document.clear();
        let built = Builder { fields: &nesting.fields, tree, columns, scratch: &mut scratch }
            .document(0, 0, &mut document);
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
