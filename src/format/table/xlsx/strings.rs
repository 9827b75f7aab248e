//! A workbook's text: that of one cell, and the table of strings that cells share.

use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::ControlFlow::Continue;

use tempfile::SpooledTempFile;

use super::package::{MAX_STREAMED_BYTES, MAX_TEXT_BYTES, Node, Package, attribute, too_large};
use crate::error::{IoContext, Result};
use crate::storage::sealed::Sealed;
use crate::storage::temporary::USING_IT;

/// Gathers the `t` and `v` elements of a string or a cell, without phonetic readings.
#[derive(Default)]
pub struct Text {
    pub value: String,
    /// Where the open element's text starts, and whether it keeps its outer spaces.
    run: Option<(usize, bool)>,
    is_phonetic: bool,
}

impl Text {
    #[inline]
    pub fn add(&mut self, node: Node) -> Result<()> {
        match node {
            Node::Start("rPh", _) => self.is_phonetic = true,
            Node::End("rPh") => self.is_phonetic = false,
            Node::Start(name @ ("t" | "v"), tag) if !self.is_phonetic => {
                let keeps = name == "v" || attribute(tag, "space")?.as_deref() == Some("preserve");
                self.run = Some((self.value.len(), keeps));
            }
            Node::Text(text) if self.value.len() + text.len() > MAX_TEXT_BYTES => {
                return Err(too_large("a cell", MAX_TEXT_BYTES as u64));
            }
            Node::Text(text) if self.run.is_some() => self.value.push_str(text),
            Node::End(_) if let Some((start, keeps_spaces)) = self.run.take() => {
                let run = self.value.get(start..).unwrap_or_default();
                let kept = if keeps_spaces { run } else { run.trim_ascii() };
                if kept.len() < run.len() || kept.bytes().any(|byte| byte == b'_') {
                    let kept = unescape(kept);
                    self.value.replace_range(start.., &kept);
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub fn clear(&mut self) {
        self.value.clear();
        self.run = None;
    }
}

/// `_x000D_` stands for that UTF-16 unit.
fn unescape(mut text: &str) -> String {
    let unit = |text: &str| {
        let digits = text.get(..7)?.strip_circumfix("_x", '_')?;
        u16::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
    };
    let mut out = String::new();
    loop {
        let units = std::iter::from_fn(|| unit(text).inspect(|_| text = &text[7..]));
        out.extend(char::decode_utf16(units).map(|it| it.unwrap_or(char::REPLACEMENT_CHARACTER)));
        let Some(letter) = text.chars().next() else { return out };
        out.push(letter);
        text = &text[letter.len_utf8()..];
    }
}

/// In memory while they are small, and then in temporary files.
pub struct SharedStrings {
    text: Sealed<SpooledTempFile>,
    /// Where each string starts in `text`, and the last ends.
    offsets: SpooledTempFile,
    count: u64,
}

impl SharedStrings {
    pub fn read(package: &mut Package, path: &str) -> Result<Self> {
        let mut text = Sealed::new(SpooledTempFile::new(24 << 20));
        let mut offsets = SpooledTempFile::new(8 << 20);
        let mut count = 0;
        if package.has(path) {
            let (mut text, mut offsets) = (BufWriter::new(&mut text), BufWriter::new(&mut offsets));
            let (mut string, mut end) = (Text::default(), 0u64);
            offsets.write_all(&end.to_le_bytes()).cannot(USING_IT)?;
            package.walk(path, MAX_STREAMED_BYTES, |node| {
                string.add(node)?;
                if let Node::End("si") = node {
                    (count, end) = (count + 1, end + string.value.len() as u64);
                    text.write_all(string.value.as_bytes()).cannot(USING_IT)?;
                    offsets.write_all(&end.to_le_bytes()).cannot(USING_IT)?;
                    string.clear();
                }
                Ok(Continue(()))
            })?;
            text.flush().and(offsets.flush()).cannot(USING_IT)?;
        }
        Ok(Self { text, offsets, count })
    }

    /// `None` if there is no such string.
    pub fn append(&mut self, index: &str, out: &mut String) -> Option<io::Result<usize>> {
        let index = index.parse::<u64>().ok().filter(|index| *index < self.count)?;
        let mut read = || {
            let mut bounds = [[0; 8]; 2];
            self.offsets.seek(SeekFrom::Start(index * 8))?;
            self.offsets.read_exact(bounds.as_flattened_mut())?;
            let [start, end] = bounds.map(u64::from_le_bytes);
            self.text.seek(SeekFrom::Start(start))?;
            (&mut self.text).take(end - start).read_to_string(out)
        };
        Some(read())
    }
}
