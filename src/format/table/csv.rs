//! Splitting separated text into rows. The `csv` crate cannot tell `""` from an empty cell, and
//! lets an unclosed quote swallow the rows after it, so this is done here.

use std::io::Read;

use super::row::{MAX_COLUMNS, Mark, Row, Span, Visit, too_many_columns};
use crate::error::{Error, Result};
use crate::format::text::NOT_UTF8;
use crate::format::window::Window;

const SAMPLE_BYTES: usize = 256 * 1024;
const SAMPLE_ROWS: usize = 100;

enum Split {
    /// The row is this long without its line end.
    Row(usize),
    /// Its quotes are wrong. Only the first line is given up, so the rows after it are safe.
    BadQuote(usize),
    TooWide,
    NeedMore,
}

struct Splitter {
    separator: u8,
    ends_cell: [bool; 256],
}

impl Splitter {
    fn new(separator: u8) -> Self {
        Self {
            separator,
            ends_cell: std::array::from_fn(|byte| {
                [separator, b'\n', b'\r'].contains(&(byte as u8))
            }),
        }
    }

    #[inline]
    fn split(&self, text: &[u8], at_end: bool, spans: &mut Vec<Span>) -> Split {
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
            if text.get(opening) == Some(&b'"') {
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

fn line_end(text: &[u8]) -> usize {
    if text.starts_with(b"\r\n") { 2 } else { text.len().min(1) }
}

fn line_breaks(text: &[u8]) -> u64 {
    memchr::memchr2_iter(b'\n', b'\r', text).filter(|at| !text[*at..].starts_with(b"\r\n")).count()
        as u64
}

/// How many rows of the sample `separator` splits into one number of cells, if most of the last do.
fn agreement(mut sample: &[u8], at_end: bool, separator: u8) -> usize {
    let (splitter, mut spans, mut widths) = (Splitter::new(separator), Vec::new(), Vec::new());
    while widths.len() < SAMPLE_ROWS && !sample.is_empty() {
        let (length, width) = match splitter.split(sample, at_end, &mut spans) {
            Split::Row(length) => (length, spans.len()),
            Split::BadQuote(length) => (length, 0),
            Split::TooWide => return usize::MAX,
            Split::NeedMore => break,
        };
        if !sample[..length].trim_ascii().is_empty() {
            widths.push(width);
        }
        sample = &sample[length + line_end(&sample[length..])..];
    }
    let last = &widths[widths.len().saturating_sub(9)..];
    let is_split = last.iter().filter(|width| **width > 1).count() * 2 > last.len()
        || widths.first().is_some_and(|first| *first > 1);
    let like = |width: &usize| widths.iter().filter(|other| *other == width).count();
    let best = widths.iter().filter(|width| **width > 1 && is_split).map(like).max().unwrap_or(0);
    // Decimal commas can be more regular than ragged rows, but do not also split the header.
    let splits_all =
        widths.iter().all(|width| *width > 1) && widths.first().map(like) == Some(best);
    if splits_all && separator != b',' { widths.len() } else { best }
}

pub fn rows(
    text: Box<dyn Read + '_>,
    separator: Option<u8>,
    prefers_tabs: bool,
    visit: Visit,
) -> Result<()> {
    let mut window = Window::new(text);
    let mut line = 1;
    let declared = match window.fill(SAMPLE_BYTES)? {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', declared, b'\r' | b'\n', ..]
            if declared.is_ascii() =>
        {
            Some(*declared)
        }
        _ => None,
    };
    if declared.is_some() {
        window.consume(5 + line_end(&window.bytes()[5..]));
        line += 1;
    }
    let separator = separator.or(declared).unwrap_or_else(|| {
        // The last of equals wins. Commas are the likeliest to be data, as in `1,5;2,5`.
        let usual = if prefers_tabs { b'\t' } else { b',' };
        let scored = b",|;\t"
            .map(|candidate| (candidate, agreement(window.bytes(), window.at_end(), candidate)));
        scored
            .into_iter()
            .filter(|(_, score)| *score > 0)
            .max_by_key(|(_, score)| *score)
            .map_or(usual, |(best, _)| best)
    });
    let (splitter, mut spans) = (Splitter::new(separator), Vec::new());
    while !(window.at_end() && window.bytes().is_empty()) {
        let bytes = window.bytes();
        let (length, fault) = match splitter.split(bytes, window.at_end(), &mut spans) {
            Split::Row(length) => (length, None),
            Split::BadQuote(length) => {
                (length, Some("a quoted cell is not closed, or holds a quote that is not doubled"))
            }
            Split::TooWide => return Err(too_many_columns().at(format_args!("line {line}"))),
            Split::NeedMore => {
                window.extend().map_err(|error| error.at(format_args!("line {line}")))?;
                continue;
            }
        };
        let text = simdutf8::basic::from_utf8(&bytes[..length])
            .ok()
            .filter(|_| memchr::memchr(0, &bytes[..length.min(16)]).is_none() || line > 1);
        let text = text.ok_or_else(|| Error::input(format!("line {line}: {NOT_UTF8}")))?;
        visit(Row { line, text, spans: if fault.is_some() { &[] } else { &spans }, fault })?;
        let quoted = spans.iter().filter(|span| span.mark != Mark::Bare);
        line +=
            1 + quoted.map(|span| line_breaks(&text.as_bytes()[span.start..span.end])).sum::<u64>();
        window.consume(length + line_end(&bytes[length..]));
    }
    Ok(())
}
