//! Splitting separated text into rows. The `csv` crate cannot tell `""` from an empty cell, and
//! lets an unclosed quote swallow the rows after it, so this is done here.

use std::io::Read;

use super::header::is_value;
use super::row::{Cell, MAX_COLUMNS, Mark, Row, Span, Visit, too_many_columns};
use super::{Layout, separator};
use crate::error::{Error, Result, plural};
use crate::format::text::NOT_UTF8;
use crate::format::window::Window;

const SAMPLE_BYTES: usize = 256 * 1024;
/// A quote that is still open after this much text is judged by the lines so far.
const LONG_QUOTE_BYTES: usize = 1024 * 1024;
const BAD_QUOTE: &str = "a quoted cell is not closed, or holds a quote that is not doubled";
const CUT_OFF: &str = "the last row is short and has no line end; is the file cut off?";

/// Whether a `"` at the start of a cell quotes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Quotes {
    /// Unless it would swallow lines that each look like a full row.
    #[default]
    Auto,
    Always,
    Never,
}

pub(super) enum Split {
    /// The row is this long without its line end.
    Row(usize),
    /// Its quotes are wrong. Only the first line is given up, so the rows after it are safe.
    BadQuote(usize),
    TooWide,
    NeedMore,
}

pub(super) struct Splitter {
    separator: u8,
    has_quotes: bool,
    ends_cell: [bool; 256],
}

impl Splitter {
    pub fn new(separator: u8, quotes: Quotes) -> Self {
        Self {
            separator,
            has_quotes: quotes != Quotes::Never,
            ends_cell: std::array::from_fn(|byte| {
                [separator, b'\n', b'\r'].contains(&(byte as u8))
            }),
        }
    }

    #[inline]
    pub fn split(&self, text: &[u8], at_end: bool, spans: &mut Vec<Span>) -> Split {
        spans.clear();
        let spaces = |from: usize| {
            from + text[from..]
                .iter()
                .take_while(|byte| **byte == b' ' && self.separator != b' ')
                .count()
        };
        let mut at = 0;
        loop {
            let opening = spaces(at);
            let mut quoted = None;
            if text.get(opening) == Some(&b'"') && self.has_quotes {
                match closing_quote(text, opening + 1).map(|span| (span, spaces(span.end + 1))) {
                    Some((span, end))
                        if text.get(end).is_none_or(|byte| self.ends_cell[usize::from(*byte)]) =>
                    {
                        quoted = Some((span, end))
                    }
                    None if !at_end => return Split::NeedMore,
                    // Most TSV has no quoting, so there a quote is just a character.
                    _ if self.separator == b'\t' => {}
                    _ => {
                        return match memchr::memchr2(b'\n', b'\r', &text[opening..]) {
                            Some(length) if opening + length + 1 < text.len() || at_end => {
                                Split::BadQuote(opening + length)
                            }
                            None if at_end => Split::BadQuote(text.len()),
                            _ => Split::NeedMore,
                        };
                    }
                }
            }
            let (span, end) = quoted.unwrap_or_else(|| {
                let length = text[at..].iter().position(|byte| self.ends_cell[usize::from(*byte)]);
                let end = length.map_or(text.len(), |length| at + length);
                (Span { start: at, end, mark: Mark::Bare }, end)
            });
            spans.push(span);
            match text[end..] {
                [byte, ..] if byte == self.separator && spans.len() > MAX_COLUMNS => {
                    return Split::TooWide;
                }
                [byte, ..] if byte == self.separator => at = end + 1,
                [] | [b'\r'] if !at_end => return Split::NeedMore,
                _ => return Split::Row(end),
            }
        }
    }
}

fn closing_quote(text: &[u8], start: usize) -> Option<Span> {
    let (mut at, mut mark) = (start, Mark::Quoted);
    loop {
        at += memchr::memchr(b'"', &text[at..])?;
        if text.get(at + 1) != Some(&b'"') {
            return Some(Span { start, end: at, mark });
        }
        (at, mark) = (at + 2, Mark::Escaped);
    }
}

pub(super) fn line_end(text: &[u8]) -> usize {
    if text.starts_with(b"\r\n") { 2 } else { text.len().min(1) }
}

fn line_breaks(text: &[u8]) -> u64 {
    memchr::memchr2_iter(b'\n', b'\r', text).filter(|at| !text[*at..].starts_with(b"\r\n")).count()
        as u64
}

/// Whether `text`, which a quote would make one row, is lines that each look like a row of `width` cells.
fn is_several_rows(text: &[u8], separator: u8, width: usize) -> bool {
    let is_separator = |byte: &u8| *byte == separator;
    let lines = || text.split(|byte| matches!(byte, b'\n' | b'\r')).filter(|it| !it.is_empty());
    if width < 2 || !lines().all(|line| line.split(is_separator).count() == width) {
        return false;
    }
    // A tab is rare inside a cell, but commas are not: an address can look like two rows.
    let values = |line: &[u8]| -> Vec<_> {
        let cell = |raw| Cell { raw: str::from_utf8(raw).unwrap_or_default(), mark: Mark::Bare };
        line.split(is_separator).map(|raw| is_value(cell(raw))).collect()
    };
    let first = lines().next().map_or_default(values);
    match separator {
        b'\t' => lines().count() > 1,
        _ => lines().count() > 2 && first.contains(&true) && lines().all(|it| values(it) == first),
    }
}

/// Takes Excel's line `sep=;` out of the window.
fn declared_separator(window: &mut Window) -> Result<Option<u8>> {
    let &[b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', declared @ ..128, b'\r' | b'\n', ..] =
        window.fill(SAMPLE_BYTES)?
    else {
        return Ok(None);
    };
    window.consume(5 + line_end(&window.bytes()[5..]));
    Ok(Some(declared))
}

/// Returns a warning if it has taken quotes for data.
pub fn rows(
    text: Box<dyn Read + '_>,
    layout: &Layout,
    prefers_tabs: bool,
    visit: Visit,
) -> Result<Option<String>> {
    let mut window = Window::new(text);
    let declared = declared_separator(&mut window)?;
    let mut line = 1 + u64::from(declared.is_some());
    let separator = layout.separator.or(declared).unwrap_or_else(|| {
        let found = separator::find(window.bytes(), window.at_end(), layout.quotes);
        found.unwrap_or(if prefers_tabs { b'\t' } else { b',' })
    });
    let [splitter, unquoted] =
        [layout.quotes, Quotes::Never].map(|it| Splitter::new(separator, it));
    let (mut spans, mut last_width, mut unquoted_lines) = (Vec::new(), 0, None);
    while !(window.at_end() && window.bytes().is_empty()) {
        let (bytes, at_end) = (window.bytes(), window.at_end());
        let breaks_in = |spans: &[Span]| {
            let quoted = spans.iter().filter(|span| span.mark != Mark::Bare);
            quoted.map(|span| line_breaks(&bytes[span.start..span.end])).sum::<u64>()
        };
        let mut split = splitter.split(bytes, at_end, &mut spans);
        let mut breaks = breaks_in(&spans);
        let swallowed = match split {
            Split::Row(length) if breaks > 0 => Some(length),
            Split::NeedMore if bytes.len() > LONG_QUOTE_BYTES => memchr::memrchr(b'\n', bytes),
            _ => None,
        };
        if swallowed.is_some_and(|length| {
            layout.quotes == Quotes::Auto
                && is_several_rows(&bytes[..length], separator, last_width)
        }) {
            (split, breaks) = (unquoted.split(bytes, at_end, &mut spans), 0);
            unquoted_lines.get_or_insert((line, 0)).1 += 1;
        }
        let (length, fault) = match split {
            // mongoimport takes short rows, but one that a killed writer has left is no record.
            Split::Row(length)
                if length == bytes.len()
                    && spans.len() < last_width
                    && layout.is_like_mongoimport
                    && !layout.allows_short_rows =>
            {
                (length, Some(CUT_OFF))
            }
            Split::Row(length) => (length, None),
            Split::BadQuote(length) => (length, Some(BAD_QUOTE)),
            Split::TooWide => return Err(too_many_columns().at(format_args!("line {line}"))),
            Split::NeedMore => {
                window.extend().map_err(|error| error.at(format_args!("line {line}")))?;
                continue;
            }
        };
        let text = simdutf8::basic::from_utf8(&bytes[..length])
            .ok()
            .filter(|_| line > 1 || memchr::memchr(0, &bytes[..length.min(16)]).is_none());
        let text = text.ok_or_else(|| Error::input(format!("line {line}: {NOT_UTF8}")))?;
        visit(Row { line, text, spans: if fault.is_some() { &[] } else { &spans }, fault })?;
        if length > 0 && fault.is_none() {
            last_width = spans.len();
        }
        line += 1 + breaks;
        window.consume(length + line_end(&bytes[length..]));
    }
    Ok(unquoted_lines.map(|(first, count)| {
        format!(
            "in {}, from line {first} on, a quote is taken for data, since it would swallow the rows after it. -QUOTES never or -QUOTES always says which is meant",
            plural(count, "row")
        )
    }))
}
