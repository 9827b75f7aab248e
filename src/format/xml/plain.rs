//! A short way through the elements that make up most XML data: those with only tags and text in
//! them. quick-xml reads whatever else there is, and finds every error.

use std::borrow::Cow;
use std::io::BufRead;

use quick_xml::events::attributes::Attributes;
use quick_xml::events::{BytesStart, BytesText};

use crate::error::Result;

/// Far below any limit that a reader has to check.
const MAX_DEPTH: usize = 16;
const MAX_NAME_BYTES: usize = 256;

/// What stands between the `<` and the `>` of a start tag.
#[derive(Clone, Copy)]
pub struct Tag<'a> {
    content: &'a str,
    name_length: usize,
}

impl<'a> Tag<'a> {
    pub fn of(start: &'a BytesStart) -> Self {
        Self { content: start, name_length: start.name().0.len() }
    }

    #[inline]
    pub fn name(self) -> &'a str {
        &self.content[..self.name_length]
    }

    /// Its attributes as they are written.
    #[inline]
    pub fn rest(self) -> &'a str {
        &self.content[self.name_length..]
    }

    pub fn attributes(self) -> Attributes<'a> {
        Attributes::new(self.content, self.name_length)
    }
}

#[derive(Clone, Copy)]
pub enum Node<'a> {
    Start(Tag<'a>),
    Text(&'a str),
    /// With the element's name.
    End(&'a str),
}

#[derive(Clone, Copy)]
enum Kind {
    /// With the length of its name.
    Start(u32),
    Text,
    /// It has an entity or a carriage return.
    EscapedText,
    End,
}

#[derive(Clone, Copy)]
struct Token {
    kind: Kind,
    start: u32,
    end: u32,
    /// The line breaks before it.
    line: u32,
}

const fn table(bytes: &[u8]) -> [bool; 256] {
    let (mut table, mut index) = ([false; 256], 0);
    while index < bytes.len() {
        table[bytes[index] as usize] = true;
        index += 1;
    }
    table
}

const ENDS_NAME: [bool; 256] = table(b" \t\r\n/><!?\"'&=");
const ENDS_TEXT: [bool; 256] = table(b"<&\r\n");
const ENDS_ATTRIBUTES: [bool; 256] = table(b"<>\"'\n");

#[inline]
fn find(bytes: &[u8], from: usize, ends: &[bool; 256]) -> Option<usize> {
    Some(from + bytes.get(from..)?.iter().position(|byte| ends[usize::from(*byte)])?)
}

#[derive(Default)]
pub struct PlainElements {
    tokens: Vec<Token>,
    /// The line breaks so far in the element.
    line: u32,
}

impl PlainElements {
    /// Shows `visit` the next element, if it is plain and `source` has all of it at hand. Each node
    /// comes with the number of line breaks before it, and the number of them all is returned.
    /// `source` must be between two tags.
    #[inline]
    pub fn take(
        &mut self,
        source: &mut impl BufRead,
        mut visit: impl FnMut(Node, u64) -> Result<()>,
    ) -> Result<Option<u64>> {
        // An error comes again when quick-xml reads.
        let Ok(bytes) = source.fill_buf() else { return Ok(None) };
        let text = self.scan(bytes).and_then(|end| simdutf8::basic::from_utf8(&bytes[..end]).ok());
        let Some(text) = text else { return Ok(None) };
        for &Token { kind, start, end, line } in &self.tokens {
            let (content, unescaped) = (&text[start as usize..end as usize], &mut String::new());
            let node = match kind {
                Kind::Start(name) => Node::Start(Tag { content, name_length: name as usize }),
                Kind::Text => Node::Text(content),
                Kind::EscapedText => {
                    let lines = BytesText::from_escaped(content).xml10_content();
                    // `scan` has let only the five predefined entities pass.
                    *unescaped =
                        quick_xml::escape::unescape(&lines).map_or_default(Cow::into_owned);
                    Node::Text(unescaped)
                }
                Kind::End => Node::End(content),
            };
            visit(node, line.into())?;
        }
        let length = text.len();
        source.consume(length);
        Ok(Some(self.line.into()))
    }

    #[inline]
    fn push(&mut self, kind: Kind, start: usize, end: usize) {
        self.tokens.push(Token { kind, start: start as u32, end: end as u32, line: self.line });
    }

    /// Finds the tokens of any text and the element after it. Returns where that ends.
    fn scan(&mut self, bytes: &[u8]) -> Option<usize> {
        self.line = 0;
        self.tokens.clear();
        let (mut open, mut depth, mut at) = ([(0, 0); MAX_DEPTH], 0, 0);
        loop {
            if *bytes.get(at)? != b'<' {
                at = self.scan_text(bytes, at)?;
            }
            if *bytes.get(at + 1)? == b'/' {
                depth = usize::checked_sub(depth, 1)?;
                let (start, end) = open[depth];
                let closing = bytes.get(at + 2..at + 3 + end - start)?;
                // Names are too short to repay a call to memcmp.
                let is_same = closing.iter().zip(&bytes[start..end]).all(|(a, b)| a == b);
                (is_same && closing[end - start] == b'>').then_some(())?;
                self.push(Kind::End, start, end);
                at += 2 + closing.len();
            } else {
                let (start, name_end) = (at + 1, find(bytes, at + 1, &ENDS_NAME)?);
                let length =
                    Some(name_end - start).filter(|it| (1..MAX_NAME_BYTES).contains(it))?;
                let (end, breaks) = end_of_tag(bytes, name_end)?;
                let is_empty = bytes[end - 1] == b'/';
                self.push(Kind::Start(length as u32), start, end - usize::from(is_empty));
                self.line += breaks;
                if is_empty {
                    self.push(Kind::End, start, name_end);
                } else {
                    *open.get_mut(depth)? = (start, name_end);
                    depth += 1;
                }
                at = end + 1;
            }
            if depth == 0 {
                return Some(at);
            }
        }
    }

    /// Returns where the next tag starts.
    #[inline]
    fn scan_text(&mut self, bytes: &[u8], start: usize) -> Option<usize> {
        const ENTITIES: [&[u8]; 5] = [b"&amp;", b"&lt;", b"&gt;", b"&quot;", b"&apos;"];
        let (mut at, mut kind, mut breaks) = (start, Kind::Text, 0);
        loop {
            at = find(bytes, at, &ENDS_TEXT)?;
            match bytes[at] {
                b'<' => break,
                b'\n' => breaks += 1,
                b'&' if !ENTITIES.iter().any(|it| bytes[at..].starts_with(it)) => return None,
                _ => kind = Kind::EscapedText,
            }
            at += 1;
        }
        self.push(kind, start, at);
        self.line += breaks;
        Some(at)
    }
}

/// Where the `>` is of a tag whose name ends at `at`, and how many line breaks come before it.
#[inline]
fn end_of_tag(bytes: &[u8], mut at: usize) -> Option<(usize, u32)> {
    match bytes[at..] {
        [b'>', ..] => return Some((at, 0)),
        [b' ' | b'\t' | b'\r' | b'\n', ..] | [b'/', b'>', ..] => {}
        _ => return None,
    }
    let (mut quote, mut breaks) = (None, 0);
    loop {
        at = find(bytes, at, &ENDS_ATTRIBUTES)?;
        match (bytes[at], quote) {
            (b'>', None) => return Some((at, breaks)),
            (b'<', _) => return None,
            (b'\n', _) => breaks += 1,
            (mark @ (b'"' | b'\''), None) => quote = Some(mark),
            (mark, _) => quote = quote.filter(|opening| *opening != mark),
        }
        at += 1;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use quick_xml::events::Event;

    use super::*;

    fn show(node: Node) -> String {
        match node {
            Node::Start(tag) => format!("‹{}|{}›", tag.name(), tag.rest()),
            Node::Text(text) => text.into(),
            Node::End(name) => format!("‹/{name}›"),
        }
    }

    fn by_quick_xml(text: &str) -> String {
        let (mut reader, mut shown) = (quick_xml::Reader::from_str(text), String::new());
        reader.config_mut().expand_empty_elements = true;
        loop {
            shown += &match reader.read_event().unwrap() {
                Event::Start(start) => show(Node::Start(Tag::of(&start))),
                Event::End(end) => show(Node::End(end.name().0)),
                Event::Text(text) => text.xml10_content().into(),
                Event::GeneralRef(name) => {
                    quick_xml::escape::resolve_xml_entity(&name).unwrap().into()
                }
                Event::Eof => return shown,
                other => panic!("{other:?} is not plain"),
            };
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(13), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn what_it_takes_is_what_quick_xml_reads(
            inner in r#"(<a>|</a>|<b x="1>'"/>|<a\ny='/'>|<é>x</é>|</b>|&amp;|&x;|\r\n|\r| |t|>|<!--c-->|<a/ >){0,6}"#
        ) {
            let text = format!(" <r>{inner}</r><next/>");
            let (mut rest, mut shown) = (text.as_bytes(), String::new());
            let taken = PlainElements::default().take(&mut rest, |node, _| {
                shown += &show(node);
                Ok(())
            });
            let passed = &text[..text.len() - rest.len()];
            prop_assert_eq!(shown, by_quick_xml(passed));
            prop_assert_eq!(taken.unwrap().unwrap_or(0), passed.matches('\n').count() as u64);
            prop_assert!(inner.contains(['<', '&']) || !passed.is_empty());
        }
    }
}
