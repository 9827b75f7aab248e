//! The flags that say how files are read, for every verb that reads them.

use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use encoding_rs::Encoding;
use jiff::tz::TimeZone;

use super::values::{self, Form};
use crate::error::{Error, IoContext, Result};
use crate::format::name::{Archive, Compression, Packing};
use crate::format::table::column::Typing;
use crate::format::table::convert::{Blanks, Spelling, Type};
use crate::format::table::culture::Culture;
use crate::format::table::moment::Pattern;
use crate::format::table::{Header, Layout};
use crate::format::{FORMATS, Format, Kind, Reading, path, text};
use crate::storage::{self, Location};

/// Takes the name of any format that `is_offered`.
pub fn format_name(
    is_offered: fn(&Format) -> bool,
) -> impl TypedValueParser<Value = &'static Format> {
    let names = FORMATS.iter().filter(|format| is_offered(format)).map(|format| format.name);
    PossibleValuesParser::new(names).try_map(|name| Format::named(&name).ok_or("unknown format"))
}

#[derive(Clone, Copy, ValueEnum)]
enum PackingName {
    None,
    Gzip,
    Zstd,
    Zip,
    Tar,
    Targzip,
}

#[derive(Clone, Copy, ValueEnum)]
enum BlanksName {
    Skip,
    Null,
    Text,
}

#[derive(Args)]
#[command(next_help_heading = "Input")]
pub struct ReadingFlags {
    /// Default: by each file's extension
    #[arg(long, alias = "type", ignore_case = true, value_parser = format_name(|_| true))]
    format: Option<&'static Format>,
    /// Default: by each file's extension or first bytes
    #[arg(long, ignore_case = true)]
    compression: Option<PackingName>,
    /// Read only these members of an archive, such as '*.csv'. May be repeated
    #[arg(long, value_name = "GLOB", value_parser = pattern)]
    pub member: Vec<glob::Pattern>,
    /// Such as windows-1252. Default: UTF-8, or what a byte-order mark says
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// Where the records are, as JSONPath or XPath: $.data[*], //order
    #[arg(long, value_name = "PATH")]
    records: Option<path::Path>,
    /// The sheet of a workbook. Default: the one that holds a table
    #[arg(long, value_name = "NAME", help_heading = "Tables")]
    sheet: Option<String>,
    /// Between cells: one character, or tab. Default: whichever of , ; tab | is in use
    #[arg(long, alias = "field-separator", value_name = "CHARACTER", value_parser = values::separator, help_heading = "Tables")]
    separator: Option<u8>,
    /// Skip this many lines at the top
    #[arg(long, value_name = "N", value_parser = values::count, help_heading = "Tables")]
    skip_rows: Option<u64>,
    /// There is a header, even if it looks like data
    #[arg(long, conflicts_with = "no_header", help_heading = "Tables")]
    pub header_line: bool,
    /// There is no header
    #[arg(long, help_heading = "Tables")]
    pub no_header: bool,
    /// Take the cells that a short row lacks as empty
    #[arg(long, help_heading = "Tables")]
    ragged: bool,
    /// What an empty cell becomes. Default skip
    #[arg(long, ignore_case = true, help_heading = "Tables")]
    blanks: Option<BlanksName>,
    /// Such as zip=string,when=date; * is every other column
    #[arg(long, value_name = "NAME=TYPE,…", help_heading = "Tables")]
    column_types: Vec<String>,
    /// How numbers and dates are written, such as de-DE
    #[arg(long, value_name = "NAME", help_heading = "Tables")]
    culture: Option<Culture>,
    /// Such as dd/MM/yyyy or %d/%m/%Y
    #[arg(long, value_name = "PATTERN", help_heading = "Tables")]
    date_format: Option<Pattern>,
    /// For times with no offset, such as Europe/Berlin. Default UTC
    #[arg(long, value_name = "ZONE", value_parser = zone, help_heading = "Tables")]
    time_zone: Option<TimeZone>,
    /// Keep spaces around text, and a ' before what a spreadsheet would run
    #[arg(long, help_heading = "Tables")]
    raw_text: bool,
}

/// The flags that change what a file's records are, which a resumed run must repeat.
pub const SHAPING: [&str; 21] = [
    "format",
    "compression",
    "member",
    "encoding",
    "records",
    "sheet",
    "separator",
    "skiprows",
    "headerline",
    "noheader",
    "ragged",
    "blanks",
    "columntypes",
    "culture",
    "dateformat",
    "timezone",
    "rawtext",
    "fields",
    "fieldfile",
    "ignoreblanks",
    "columnshavetypes",
];

pub fn encoding(name: &str) -> Form<&'static Encoding> {
    // ASCII is read as the subset of UTF-8 that it is; the web's standard takes it for windows-1252.
    let name = if name.eq_ignore_ascii_case("ascii") { "utf-8" } else { name };
    Encoding::for_label_no_replacement(name.as_bytes())
        .ok_or("expected an encoding such as utf-8, utf-16le, windows-1252 or shift_jis")
}

fn pattern(text: &str) -> Form<glob::Pattern> {
    text.parse().or(Err("expected a name, or a pattern such as *.csv"))
}

fn zone(name: &str) -> Form<TimeZone> {
    let fixed = || jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name);
    TimeZone::get(name)
        .or_else(|_| fixed())
        .or(Err("expected a time zone such as Europe/Berlin, or an offset such as +01:00"))
}

/// Splits at the commas that are outside brackets.
pub fn list(text: &str) -> Vec<String> {
    let mut depth = 0;
    let is_comma = |letter| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        letter == ',' && depth <= 0
    };
    text.split(is_comma).map(|item| item.trim().to_owned()).collect()
}

/// mongo-tools' `--fieldFile`: a name on each line.
pub fn field_file(path: &Path) -> Result<Vec<String>> {
    let text = text::read_file(path).cannot(format_args!("read {}", path.display()))?;
    Ok(text.lines().map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect())
}

/// The files among the operands, or else standard input. A pattern that the shell left alone, as Windows' does, is expanded.
pub fn locations(operands: Vec<String>) -> Result<Vec<Location>> {
    let mut paths: Vec<PathBuf> = Vec::from_iter(operands.is_empty().then(|| "-".into()));
    for word in operands {
        let path = values::file_url(&word, "".as_ref()).unwrap_or_else(|| word.clone().into());
        let found: Vec<_> = if word == "-" || storage::scheme_of(&word).is_some() || path.exists() {
            vec![path]
        } else {
            glob::glob(&word).into_iter().flatten().flatten().collect()
        };
        if found.is_empty() {
            // A word with no extension may be half a password.
            let is_a_name = (word.contains('/')
                || crate::format::name::by_name(&word) != Default::default())
                && !word.contains('@');
            return Err(Error::local(if is_a_name {
                format!("there is no file {word}")
            } else {
                "a word on the command line is neither a flag nor a file that exists".into()
            }));
        }
        paths.extend(found);
    }
    paths.iter().map(|path| storage::locate(path)).collect()
}

impl ReadingFlags {
    /// `names` are the columns of a table that has no header.
    pub fn check(&self, names: Option<Vec<String>>, default_blanks: Blanks) -> Result<Reading> {
        let mut stated = Vec::new();
        for item in self.column_types.iter().flat_map(|text| list(text)) {
            let (name, kind) = item
                .split_once('=')
                .ok_or_else(|| Error::usage("-COLUMNTYPES takes name=type, as in zip=string"))?;
            stated.push((
                name.trim().to_owned(),
                Type::named(kind.trim())
                    .map_err(|error| Error::usage(format!("-COLUMNTYPES {name}: {error}")))?,
            ));
        }
        let header = match (names, self.header_line) {
            (Some(_), true) => {
                return Err(Error::usage(
                    "-FIELDS says that there is no header, and -HEADERLINE that there is; -SKIPROWS 1 skips one",
                ));
            }
            (Some(names), _) => Header::Absent(names),
            (None, true) => Header::Present,
            (None, _) if self.no_header => Header::Absent(Vec::new()),
            (None, _) => Header::Find,
        };
        let packing = self.compression.map(|name| {
            let (archive, compression) = match name {
                PackingName::None => (None, None),
                PackingName::Gzip => (None, Some(Compression::Gzip)),
                PackingName::Zstd => (None, Some(Compression::Zstd)),
                PackingName::Zip => (Some(Archive::Zip), None),
                PackingName::Tar => (Some(Archive::Tar), None),
                PackingName::Targzip => (Some(Archive::Tar), Some(Compression::Gzip)),
            };
            Packing { archive, compression }
        });
        let blanks = self.blanks.map_or(default_blanks, |name| match name {
            BlanksName::Skip => Blanks::Skip,
            BlanksName::Null => Blanks::Null,
            BlanksName::Text => Blanks::Text,
        });
        Ok(Reading {
            kind: Kind {
                format: self.format,
                packing,
                default_format: None,
                // Needed until the process ends.
                members: self.member.clone().leak(),
            },
            encoding: self.encoding,
            records: self.records.clone(),
            skips_values_without_records: false,
            layout: Layout {
                separator: self.separator,
                sheet: self.sheet.clone(),
                skip_lines: self.skip_rows.unwrap_or(0),
                header,
                allows_short_rows: self.ragged,
                ..Layout::default()
            },
            typing: Typing {
                spelling: Spelling {
                    culture: self.culture,
                    date_pattern: self.date_format.clone(),
                    zone: self.time_zone.clone(),
                    blanks,
                    raw_text: self.raw_text,
                },
                stated,
                ..Typing::default()
            },
        })
    }
}
