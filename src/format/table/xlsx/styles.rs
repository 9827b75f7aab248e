//! A workbook's numbers, which are dates, durations or codes if their display format says so.

use std::collections::HashMap;
use std::fmt::Write;
use std::ops::ControlFlow::{Break, Continue};

use super::package::{MAX_HELD_BYTES, Node, Package, attribute};
use crate::error::Result;
use crate::format::date;
use crate::format::table::row::Mark;
use crate::format::xml::plain::Tag;

const DAY_MILLIS: i64 = 86_400_000;

#[derive(Clone, PartialEq)]
pub enum Style {
    Number,
    Date,
    Duration,
    /// A code such as `00000` or `000-00-0000`, whose zeros stand for an integer's digits.
    Digits(Box<str>),
}

/// By the index that cells name.
pub fn read(package: &mut Package, path: &str) -> Result<Vec<Style>> {
    let (mut custom, mut styles, mut section_is_cells) = (HashMap::new(), Vec::new(), false);
    if !package.has(path) {
        return Ok(styles);
    }
    let id = |tag: Tag| -> Result<Option<u32>> {
        Ok(attribute(tag, "numFmtId")?.and_then(|id| id.parse().ok()))
    };
    package.walk(path, MAX_HELD_BYTES, |node| {
        match node {
            Node::Start("numFmt", tag) if let Some(code) = attribute(tag, "formatCode")? => {
                custom.extend(id(tag)?.map(|id| (id, Style::of_code(&code))));
            }
            Node::Start("cellXfs", _) => section_is_cells = true,
            Node::Start("xf", tag) if section_is_cells => styles.push(match id(tag)? {
                Some(id) if let Some(style) = custom.get(&id) => Style::clone(style),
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
        let picture = code.split(';').next().unwrap_or(code).replace(['\\', '"'], "");
        // `[$-409]` names a language, and shows nothing.
        let picture = picture
            .strip_prefix("[$-")
            .and_then(|it| it.split_once(']'))
            .map_or(&*picture, |it| it.1);
        if picture.starts_with('0')
            && picture.matches('0').count() > 1
            && picture.chars().all(|letter| "0- ".contains(letter))
        {
            return Self::Digits(picture.trim_end().into());
        }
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

    /// Writes the number that a sheet has as `written`, and says how it is to be read.
    pub fn write(
        &self,
        (number, written): (f64, &str),
        counts_from_1904: bool,
        out: &mut String,
    ) -> Result<Mark, std::fmt::Error> {
        let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        match self {
            Self::Digits(picture) if (0.0..1e15).contains(&number) && number.fract() == 0.0 => {
                let count = picture.matches('0').count();
                let digits = format!("{:0count$}", number as u64);
                let (extra, rest) = digits.split_at(digits.len() - count);
                let mut rest = rest.chars();
                out.push_str(extra);
                out.extend(
                    picture.chars().filter_map(|it| if it == '0' { rest.next() } else { Some(it) }),
                );
                return Ok(Mark::Text);
            }
            Self::Date | Self::Duration => self.write_time(number, counts_from_1904, out)?,
            // Other programs write more digits than a double has.
            _ if is_digits(written.trim_prefix('-')) && !written.starts_with('0') => {
                out.push_str(written)
            }
            _ => write_number(number, out),
        }
        Ok(Mark::Native)
    }

    fn write_time(
        &self,
        number: f64,
        counts_from_1904: bool,
        out: &mut String,
    ) -> std::fmt::Result {
        let millis = (number * DAY_MILLIS as f64).round() as i64;
        // The day of 1970-01-01. The count from 1900 includes a 29 February that never was.
        let epoch = if counts_from_1904 { 24_107 } else { 25_569 - i64::from(number < 60.0) };
        let fraction = if *self == Self::Duration || number < 1.0 {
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
        } else if let Some(clock) = date::clock_of(millis - epoch * DAY_MILLIS) {
            write!(out, "{}", clock.date())?;
            if millis % DAY_MILLIS > 0 {
                write!(out, "T{:.0}", clock.time())?;
            }
            millis % 1000
        } else {
            write_number(number, out);
            0
        };
        if fraction > 0 { write!(out, ".{fraction:03}") } else { Ok(()) }
    }
}

fn write_number(number: f64, out: &mut String) {
    let mut shortest = zmij::Buffer::new();
    match number.abs() {
        _ if number.fract() != 0.0 => out.push_str(shortest.format(number)),
        ..1e15 => out.push_str(itoa::Buffer::new().format(number as i64)),
        // Its shortest digits and then zeros, as a sheet shows it.
        ..1e18 => out.push_str(&number.to_string()),
        _ => out.push_str(shortest.format(number)),
    }
}
