//! A workbook's numbers, which are dates or durations if their display format says so.

use std::collections::HashMap;
use std::fmt::Write;
use std::ops::ControlFlow::{Break, Continue};

use super::package::{MAX_HELD_BYTES, Node, Package, attribute};
use crate::error::Result;
use crate::format::date;

const DAY_MILLIS: i64 = 86_400_000;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Style {
    #[default]
    Number,
    Date,
    Duration,
}

/// By the index that cells name.
pub fn read(package: &mut Package, path: &str) -> Result<Vec<Style>> {
    let (mut custom, mut styles, mut section_is_cells) = (HashMap::new(), Vec::new(), false);
    if !package.has(path) {
        return Ok(styles);
    }
    let id = |tag: &quick_xml::events::BytesStart| -> Result<Option<u32>> {
        Ok(attribute(tag, "numFmtId")?.and_then(|id| id.parse().ok()))
    };
    package.walk(path, MAX_HELD_BYTES, |node| {
        match node {
            Node::Start("numFmt", tag) if let Some(code) = attribute(tag, "formatCode")? => {
                custom.extend(id(tag)?.map(|id| (id, Style::of_code(&code))));
            }
            Node::Start("cellXfs", _) => section_is_cells = true,
            Node::Start("xf", tag) if section_is_cells => styles.push(match id(tag)? {
                Some(id) if let Some(style) = custom.get(&id) => *style,
                Some(14..=22 | 27..=36 | 45 | 47 | 50..=58) => Style::Date,
                Some(46) => Style::Duration,
                _ => Style::Number,
            }),
            Node::End("cellXfs") => return Ok(Break(())),
            _ => {}
        }
        Ok(Continue(()))
    })?;
    Ok(styles)
}

impl Style {
    /// Goes by the first section of a format such as `[Red]d "of" mmmm;@`, without its literals.
    fn of_code(code: &str) -> Self {
        let (mut letters, mut bare) =
            (code.chars().map(|it| it.to_ascii_lowercase()), String::new());
        while let Some(letter) = letters.next().filter(|letter| *letter != ';') {
            match letter {
                '_' | '\\' | '*' => drop(letters.next()),
                '"' => drop(letters.find(|letter| *letter == '"')),
                '[' => {
                    let inner: String = letters.by_ref().take_while(|it| *it != ']').collect();
                    if !inner.is_empty() && inner.trim_matches(['h', 'm', 's']).is_empty() {
                        return Self::Duration;
                    }
                }
                _ => bare.push(letter),
            }
        }
        let bare = ["general", "e+", "e-"].iter().fold(bare, |bare, word| bare.replace(word, ""));
        // b, e and g are Buddhist and Japanese years, and aaa is a weekday.
        let is_date = bare.contains(['d', 'm', 'y', 'h', 's', 'b', 'e', 'g'])
            || bare.contains("aaa")
            || bare.contains("a/p");
        if is_date { Self::Date } else { Self::Number }
    }

    pub fn write(self, number: f64, counts_from_1904: bool, out: &mut String) -> std::fmt::Result {
        let millis = (number * DAY_MILLIS as f64).round() as i64;
        // The day of 1970-01-01. The count from 1900 includes a 29 February that never was.
        let epoch = if counts_from_1904 { 24_107 } else { 25_569 - i64::from(number < 60.0) };
        let fraction = if self == Self::Duration || (self == Self::Date && number < 1.0) {
            // A time with no day stays text, as it would from CSV.
            let (sign, seconds) = (if number < 0.0 { "-" } else { "" }, (millis / 1000).abs());
            write!(
                out,
                "{sign}{:02}:{:02}:{:02}",
                seconds / 3600,
                seconds / 60 % 60,
                seconds % 60
            )?;
            (millis % 1000).abs()
        } else if self == Self::Date
            && let Some(clock) = date::clock_of(millis - epoch * DAY_MILLIS)
        {
            write!(out, "{}", clock.date())?;
            if millis % DAY_MILLIS > 0 {
                write!(out, "T{:.0}", clock.time())?;
            }
            millis % 1000
        } else if number.abs() < 1e15 && number.fract() == 0.0 {
            return out.write_str(itoa::Buffer::new().format(number as i64));
        } else {
            return out.write_str(zmij::Buffer::new().format(number));
        };
        if fraction > 0 { write!(out, ".{fraction:03}") } else { Ok(()) }
    }
}
