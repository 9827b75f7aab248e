//! Picking the records out of a stream of XML, each as a small tree.

use std::io::{BufReader, Read};

use quick_xml::events::{BytesRef, Event};
use quick_xml::{Reader, XmlVersion};

use super::plain::{self, PlainElements, Tag};
use crate::error::{Error, Result};
use crate::format::path::{Path, Progress, Step, Test, local_name};
use crate::format::raw::{Invalid, MAX_DEPTH};
use crate::format::table::row::{Cell, Mark};
use crate::format::text::NOT_UTF8;
use crate::format::window::MAX_RECORD_TEXT;
use crate::runtime::trace::redact;

/// The field for the text of an element that also has attributes or children.
const TEXT: &str = "#text";
const SCHEMA_INSTANCE: &str = "http://www.w3.org/2001/XMLSchema-instance";
/// More could never be one document.
const MAX_ELEMENTS: usize = 2_000_000;

/// An element, an attribute or a run of text in the current record.
#[derive(Default)]
pub struct Node {
    pub name: String,
    text: String,
    pub is_nil: bool,
    /// Its descendants follow it, up to here.
    end: usize,
}

/// One record's nodes in document order. They are reused, to keep their strings' memory.
#[derive(Default)]
pub struct Tree {
    pub nodes: Vec<Node>,
    count: usize,
    open: Vec<usize>,
    /// The prefixes that the file has given to [`SCHEMA_INSTANCE`].
    nil_prefixes: Vec<String>,
}

impl Tree {
    #[inline]
    fn push(&mut self, name: &str, text: &str) -> Result<usize> {
        if self.count == MAX_ELEMENTS {
            return Err(Error::input(Invalid::TooBig.to_string())
                .then("If the records are inside this element, name them with -RECORDS"));
        }
        self.count += 1;
        if self.nodes.len() < self.count {
            self.nodes.push(Node::default());
        }
        let node = &mut self.nodes[self.count - 1];
        name.clone_into(&mut node.name);
        node.text.clear();
        if !text.is_empty() {
            node.text.push_str(text);
        }
        (node.is_nil, node.end) = (false, self.count);
        Ok(self.count - 1)
    }

    #[inline]
    fn start(&mut self, element: Tag) -> Result<()> {
        let node = self.push(element.name(), "")?;
        self.open.push(node);
        if element.rest().is_empty() {
            return Ok(());
        }
        self.note_namespaces(element);
        for attribute in element.attributes() {
            let attribute = attribute.map_err(malformed)?;
            let value = attribute.normalized_value(XmlVersion::Implicit1_0);
            let value = value.map_err(|error| malformed(redact::unless_masking(error)))?;
            match attribute.key.as_ref() {
                name if let Some(prefix) = name.strip_suffix(":nil")
                    && (prefix == "xsi" || self.nil_prefixes.iter().any(|it| it == prefix)) =>
                {
                    self.nodes[node].is_nil = matches!(&*value, "true" | "1")
                }
                name if name == "xmlns" || name.starts_with("xmlns:") => {}
                name => drop(self.push(name, &value)?),
            }
        }
        self.nodes[node].end = self.count;
        Ok(())
    }

    fn note_namespaces(&mut self, element: Tag) {
        if !element.rest().contains(SCHEMA_INSTANCE) {
            return;
        }
        for attribute in element.attributes().flatten().filter(|it| it.value == SCHEMA_INSTANCE) {
            let prefix = attribute.key.0.strip_prefix("xmlns:").map(str::to_owned);
            let prefix = prefix.filter(|prefix| !self.nil_prefixes.contains(prefix));
            self.nil_prefixes.extend(prefix);
        }
    }

    pub fn size(&self) -> usize {
        self.count
    }

    /// Whether its top element has more in it than text.
    pub fn has_fields(&self) -> bool {
        self.children(0).any(|child| self.nodes[child].name != TEXT)
    }

    /// Whether some element has two children of one name in a row.
    pub fn holds_a_list(&self) -> bool {
        let has_twin = |node: usize| {
            let mut pairs = self.children(node).zip(self.children(node).skip(1));
            pairs.any(|(a, b)| self.nodes[a].name == self.nodes[b].name)
        };
        (0..self.count).any(has_twin)
    }

    fn add_text(&mut self, text: &str) {
        if let Some(node) = self.open.last() {
            self.nodes[*node].text.push_str(text);
        }
    }

    #[inline]
    fn end(&mut self) -> Result<()> {
        let Some(node) = self.open.pop() else { return Ok(()) };
        if (self.count > node + 1 || node == 0) && !self.nodes[node].text.trim().is_empty() {
            let text = std::mem::take(&mut self.nodes[node].text);
            // Beside child elements, the spaces are their indentation.
            let has_elements = self.count > self.nodes[node].end;
            self.push(TEXT, if has_elements { text.trim() } else { &text })?;
        }
        self.nodes[node].end = self.count;
        Ok(())
    }

    pub fn children(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node + 1), |child| Some(self.nodes.get(*child)?.end))
            .take_while(move |child| *child < self.nodes[node].end)
    }

    /// The node as XML that reads back the same, with attributes as elements.
    pub fn write(&self, node: usize, out: &mut String) {
        let Node { name, text, end, is_nil } = &self.nodes[node];
        let (opening, closing) = if name == TEXT {
            Default::default()
        } else {
            (
                format!("<{name}{}>", if *is_nil { r#" xsi:nil="true""# } else { "" }),
                format!("</{name}>"),
            )
        };
        out.push_str(&opening);
        if *end == node + 1 {
            out.push_str(&quick_xml::escape::escape(text));
        }
        self.children(node).for_each(|child| self.write(child, out));
        out.push_str(&closing);
    }

    /// The text of a node that has no children.
    pub fn cell(&self, node: usize) -> Option<Cell<'_>> {
        let Node { text, end, .. } = &self.nodes[node];
        // Text on lines of its own is indented for the eye.
        let is_laid_out = text.is_empty() || text.starts_with('\n');
        (*end == node + 1).then_some(Cell {
            raw: if is_laid_out { text.trim() } else { text },
            mark: if is_laid_out { Mark::Bare } else { Mark::Quoted },
        })
    }
}

pub fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::input(format!("the XML is malformed: {cause}"))
}

/// Finds the records among a file's nodes.
struct Picker<'a, V> {
    path: &'a Path,
    visit: V,
    tree: Tree,
    /// For each open element outside the records.
    above: Vec<Progress>,
    record_line: u64,
    has_root: bool,
    has_records: bool,
    has_other_text: bool,
}

impl<V: FnMut(u64, &Tree) -> Result<()>> Picker<'_, V> {
    #[inline]
    fn add(&mut self, node: plain::Node, line: u64) -> Result<()> {
        match self.build(node, line) {
            Ok(true) => (self.visit)(self.record_line, &self.tree),
            built => built.map(drop).map_err(|error| error.at(format_args!("line {line}"))),
        }
    }

    /// Returns whether the node ends a record.
    #[inline]
    fn build(&mut self, node: plain::Node, line: u64) -> Result<bool> {
        let Self { path, tree, above, .. } = self;
        let is_inside = !tree.open.is_empty();
        match node {
            plain::Node::Start(_) if tree.open.len() + above.len() >= MAX_DEPTH => {
                return Err(Error::input(Invalid::TooDeep.to_string()));
            }
            plain::Node::Start(tag) if is_inside => tree.start(tag)?,
            plain::Node::Start(tag) => {
                self.has_root = true;
                let is_named = |test: &Test| matches!(test, Test::Name(name) if local_name(name) == local_name(tag.name()));
                let progress = path.advance(above.last().copied().unwrap_or(Path::START), is_named);
                if path.is_match(progress) {
                    (tree.count, self.record_line, self.has_records) = (0, line, true);
                    tree.start(tag)?;
                } else {
                    tree.note_namespaces(tag);
                    above.push(progress);
                }
            }
            plain::Node::End(_) if is_inside => return tree.end().map(|()| tree.open.is_empty()),
            plain::Node::End(_) => drop(above.pop()),
            plain::Node::Text(text) if is_inside => tree.add_text(text),
            plain::Node::Text(text) if text.trim().is_empty() => {}
            plain::Node::Text(_) if above.is_empty() => {
                return Err(Error::input(
                    "this is not XML, or it has text outside its root element",
                ));
            }
            plain::Node::Text(_) => self.has_other_text = true,
        }
        Ok(false)
    }
}

fn unreadable(error: quick_xml::Error) -> Error {
    match error {
        quick_xml::Error::Encoding(_) => Error::input(NOT_UTF8),
        quick_xml::Error::Io(cause) if cause.raw_os_error().is_some() => {
            Error::local(format!("cannot read: {cause}"))
        }
        quick_xml::Error::Io(cause) => Error::input(cause.to_string()),
        other => malformed(redact::unless_masking(other)),
    }
}

fn resolve(reference: &BytesRef) -> Result<String> {
    if let Some(letter) = reference.resolve_char_ref().map_err(malformed)? {
        return Ok(letter.into());
    }
    let name = reference.xml10_content();
    quick_xml::escape::resolve_xml_entity(&name).map(str::to_owned).ok_or_else(|| {
        let name = redact::unless_masking(&name);
        Error::input(format!("&{name:.40}; is an entity from a DTD, and those are not read"))
    })
}

/// Shows `visit` each record and its line. Returns whether there was other text, outside them.
pub fn trees(
    text: Box<dyn Read + '_>,
    path: Option<&Path>,
    visit: impl FnMut(u64, &Tree) -> Result<()>,
) -> Result<bool> {
    let children_of_root = Path::of(vec![Step { test: Test::Any, descends: false }; 2]);
    let mut picker = Picker {
        path: path.unwrap_or(&children_of_root),
        visit,
        tree: Tree::default(),
        above: Vec::new(),
        record_line: 1,
        has_root: false,
        has_records: false,
        has_other_text: false,
    };
    let mut reader = Reader::from_reader(BufReader::with_capacity(128 * 1024, text.take(0)));
    reader.config_mut().expand_empty_elements = true;
    let (mut elements, mut is_between_tags) = (PlainElements::default(), false);
    let (mut buffer, mut line) = (Vec::new(), 1);
    loop {
        if picker.tree.open.is_empty() {
            reader.get_mut().get_mut().set_limit(MAX_RECORD_TEXT as u64);
        }
        if is_between_tags
            && let Some(breaks) = elements
                .take(&mut reader.stream(), |node, breaks| picker.add(node, line + breaks))?
        {
            line += breaks;
            continue;
        }
        buffer.clear();
        let located = |error: Error| error.at(format_args!("line {line}"));
        let event = reader.read_event_into(&mut buffer);
        if reader.get_ref().get_ref().limit() == 0 {
            return Err(located(Error::input("one record runs past the limit of 128 MiB of text")));
        }
        let event = event.map_err(|error| located(unreadable(error)))?;
        is_between_tags = matches!(event, Event::End(_));
        match event {
            Event::Start(start) => picker.add(plain::Node::Start(Tag::of(&start)), line)?,
            Event::End(end) => picker.add(plain::Node::End(end.name().0), line)?,
            Event::Text(text) => picker.add(plain::Node::Text(&text.xml10_content()), line)?,
            Event::CData(text) => picker.add(plain::Node::Text(&text.xml10_content()), line)?,
            Event::GeneralRef(it) => {
                picker.add(plain::Node::Text(&resolve(&it).map_err(located)?), line)?
            }
            Event::Eof if !picker.tree.open.is_empty() || !picker.above.is_empty() => {
                return Err(located(malformed("it ends inside an element; is it cut off?")));
            }
            Event::Eof if picker.has_root && !picker.has_records && path.is_some() => {
                return Err(Error::input("-RECORDS matches nothing in it"));
            }
            Event::Eof => return Ok(picker.has_other_text),
            _ => {}
        }
        line += memchr::memchr_iter(b'\n', &buffer).count() as u64;
    }
}
