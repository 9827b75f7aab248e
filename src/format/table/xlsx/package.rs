//! The XML parts of a workbook, streamed. The limits go by the bytes read, not by the zip's word.

use std::borrow::Cow;
use std::io::{BufReader, Read};
use std::ops::ControlFlow;

use quick_xml::XmlVersion;
use quick_xml::events::Event;

use crate::error::{Error, Result};
use crate::format::path::local_name;
use crate::format::raw::{MAX_DEPTH, MAX_DOCUMENT_BYTES};
use crate::format::xml::plain::{self, PlainElements, Tag};
use crate::storage::temporary::Scratch;

/// For a part that is read into memory.
pub const MAX_HELD_BYTES: u64 = 32 << 20;
pub const MAX_STREAMED_BYTES: u64 = 8 << 30;
/// For a row, and for any one tag or text.
pub const MAX_TEXT_BYTES: usize = MAX_DOCUMENT_BYTES;
const MAX_NAME_BYTES: usize = 1024;

pub fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::input(format!("the workbook cannot be read: {cause}"))
}

pub fn too_large(what: &str, limit: u64) -> Error {
    unreadable(format_args!("{what} is over the limit of {} MiB; save it as CSV", limit >> 20))
}

/// Names have no namespace prefix.
#[derive(Clone, Copy)]
pub enum Node<'a> {
    Start(&'a str, Tag<'a>),
    Text(&'a str),
    End(&'a str),
}

#[inline]
pub fn attribute<'a>(tag: Tag<'a>, name: &str) -> Result<Option<Cow<'a, str>>> {
    if tag.rest().is_empty() {
        return Ok(None);
    }
    for found in tag.attributes().with_checks(false) {
        let found = found.map_err(unreadable)?;
        if found.key.local_name().as_ref() == name {
            return found.normalized_value(XmlVersion::Implicit1_0).map(Some).map_err(unreadable);
        }
    }
    Ok(None)
}

pub struct Package(zip::ZipArchive<BufReader<Scratch>>);

impl Package {
    pub fn open(file: Scratch) -> Result<Self> {
        zip::ZipArchive::new(BufReader::new(file)).map(Self).map_err(|error| {
            unreadable(format_args!("{error}; is it an .xls, or has it a password?"))
        })
    }

    /// Writers differ in letter case and slashes.
    fn find(&self, path: &str) -> Option<usize> {
        let fold = |byte: &u8| if *byte == b'\\' { b'/' } else { byte.to_ascii_lowercase() };
        let is_it = |name: &[u8]| name.iter().map(fold).eq(path.as_bytes().iter().map(fold));
        self.0.file_names_raw().position(is_it)
    }

    pub fn has(&self, path: &str) -> bool {
        self.find(path).is_some()
    }

    /// Shows `visit` the nodes of a part, until it breaks off.
    pub fn walk(
        &mut self,
        path: &str,
        limit: u64,
        mut visit: impl FnMut(Node) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let name = &format!("{:.100}", path.escape_debug().to_string());
        let index = self.find(path).ok_or_else(|| unreadable(format_args!("it lacks {name}")))?;
        let bytes = self.0.by_index(index).map_err(unreadable)?.take(0);
        let mut xml = quick_xml::Reader::from_reader(BufReader::with_capacity(64 << 10, bytes));
        xml.config_mut().expand_empty_elements = true;
        let (mut buffer, mut depth) = (Vec::new(), 0);
        let (mut elements, mut is_between_tags) = (PlainElements::default(), false);
        loop {
            buffer.clear();
            xml.get_mut().get_mut().set_limit(MAX_TEXT_BYTES as u64);
            let mut flow = ControlFlow::Continue(());
            let take = |node: plain::Node, _| {
                if flow.is_continue() {
                    flow = visit(match node {
                        plain::Node::Start(tag) => Node::Start(local_name(tag.name()), tag),
                        plain::Node::Text(text) => Node::Text(text),
                        plain::Node::End(name) => Node::End(local_name(name)),
                    })?;
                }
                Ok(())
            };
            let may_take = is_between_tags && xml.buffer_position() <= limit;
            if may_take && elements.take(&mut xml.stream(), take)?.is_some() {
                if flow.is_break() {
                    return Ok(());
                }
                continue;
            }
            let event = xml.read_event_into(&mut buffer);
            if xml.get_ref().get_ref().limit() == 0 {
                return Err(too_large("a tag or text", MAX_TEXT_BYTES as u64));
            }
            if xml.buffer_position() > limit {
                return Err(too_large(name, limit));
            }
            let event = event.map_err(unreadable)?;
            is_between_tags = matches!(event, Event::End(_));
            let flow = match event {
                // The parser holds the names of all open elements.
                Event::Start(tag) if depth > MAX_DEPTH || tag.name().0.len() > MAX_NAME_BYTES => {
                    return Err(unreadable("an element is nested too deeply, or named too long"));
                }
                Event::Start(tag) => {
                    depth += 1;
                    visit(Node::Start(tag.local_name().as_ref(), Tag::of(&tag)))
                }
                Event::End(tag) => {
                    depth = depth.saturating_sub(1);
                    visit(Node::End(tag.local_name().as_ref()))
                }
                Event::Text(text) => visit(Node::Text(&text.xml10_content())),
                Event::CData(text) => visit(Node::Text(&text.xml10_content())),
                Event::GeneralRef(entity) => {
                    let entity = format!("&{};", entity.xml10_content());
                    visit(Node::Text(&quick_xml::escape::unescape(&entity).map_err(unreadable)?))
                }
                Event::Eof if depth > 0 => Err(unreadable(format_args!("{name} is cut off"))),
                Event::Eof => return Ok(()),
                _ => continue,
            };
            if flow?.is_break() {
                return Ok(());
            }
        }
    }
}
