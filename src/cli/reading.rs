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
use crate::format::table::{Header, Layout, Quotes, TSV};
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

#[derive(Clone, Copy, ValueEnum)]
enum QuotesName {
    Always,
    Never,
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
    /// The sheet of a workbook. Default: the first that is no cover
    #[arg(long, value_name = "NAME", help_heading = "Tables")]
    sheet: Option<String>,
    /// Between cells: one character, or tab. Default: whichever of , ; tab | is in use
    #[arg(long, alias = "field-separator", value_name = "CHARACTER", value_parser = values::separator, help_heading = "Tables")]
    separator: Option<u8>,
    /// Whether a " quotes a cell. Default: unless it would swallow whole rows
    #[arg(long, ignore_case = true, help_heading = "Tables")]
    quotes: Option<QuotesName>,
    /// Skip this many lines at the top
    #[arg(long, value_name = "N", value_parser = values::count, help_heading = "Tables")]
    skip_rows: Option<u64>,
    /// Skip this many rows under the header, such as units. 0 says that there are none
    #[arg(long, value_name = "N", value_parser = few_rows, help_heading = "Tables")]
    skip_after_header: Option<usize>,
    /// Skip this many rows at the end, such as totals and notes. 0 says that there are none
    #[arg(long, value_name = "N", value_parser = few_rows, help_heading = "Tables")]
    skip_footer: Option<usize>,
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
    /// Such as dd/MM/yyyy, %d/%m/%Y, or only the order: dmy, mdy or ymd
    #[arg(long, value_name = "PATTERN", help_heading = "Tables")]
    date_format: Option<Pattern>,
    /// The first of the hundred years that a year of two digits can be. Default 1969
    #[arg(long, value_name = "YEAR", value_parser = first_year, help_heading = "Tables")]
    century: Option<i16>,
    /// For times with no offset, such as Europe/Berlin. Default UTC
    #[arg(long, value_name = "ZONE", value_parser = zone, help_heading = "Tables")]
    time_zone: Option<TimeZone>,
    /// Keep spaces around text, and a ' before what a spreadsheet would run
    #[arg(long, help_heading = "Tables")]
    raw_text: bool,
    /// Refuse what would be a warning, such as a column that stays text
    #[arg(long, help_heading = "Tables")]
    strict: bool,
    /// The format was given as mongoimport's `--type`.
    #[arg(skip)]
    pub is_like_mongoimport: bool,
}

/// The flags that change what a file's records are, which a resumed run must repeat.
pub const SHAPING: [&str; 25] = [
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
    "quotes",
    "skipafterheader",
    "skipfooter",
    "century",
];

pub fn encoding(name: &str) -> Form<&'static Encoding> {
    text::encoding_named(name)
        .ok_or("expected an encoding such as utf-8, utf-16le, windows-1252 or shift_jis")
}

fn few_rows(text: &str) -> Form<usize> {
    text.parse().ok().filter(|rows| *rows <= 100).ok_or("expected a number from 0 to 100")
}

fn first_year(text: &str) -> Form<i16> {
    text.parse()
        .ok()
        .filter(|year| (1000..=9000).contains(year))
        .ok_or("expected a year such as 1930")
}

fn pattern(text: &str) -> Form<glob::Pattern> {
    text.parse().or(Err("expected a name, or a pattern such as *.csv"))
}

pub fn zone(name: &str) -> Form<TimeZone> {
    let fixed = || jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name);
    TimeZone::get(name)
        .or_else(|_| fixed())
        .or(Err("expected a time zone such as Europe/Berlin, or an offset such as +01:00"))
}

/// Splits at the commas that are outside brackets and quoted names.
fn items(text: &str) -> impl Iterator<Item = &str> {
    let (mut depth, mut is_quoted, mut last) = (0, false, ',');
    text.split(move |letter: char| {
        is_quoted ^= letter == '"' && (is_quoted || matches!(last, ',' | '"'));
        last = if letter == ' ' { last } else { letter };
        if !is_quoted {
            depth += i32::from(letter == '(') - i32::from(letter == ')');
        }
        letter == ',' && depth <= 0 && !is_quoted
    })
}

/// The names of columns.
pub fn list(text: &str) -> Vec<String> {
    items(text).map(|item| path::split_name(item, '\0').0).collect()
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
        for item in self.column_types.iter().flat_map(|text| items(text)) {
            let (name, Some(kind)) = path::split_name(item, '=') else {
                return Err(Error::usage("-COLUMNTYPES takes name=type, as in zip=string"));
            };
            stated.push((
                name.clone(),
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
        // mongoimport knows no quotes in TSV.
        let is_plain_tsv = self.is_like_mongoimport && self.format == Some(&TSV);
        let quotes = match self.quotes {
            Some(QuotesName::Always) => Quotes::Always,
            Some(QuotesName::Never) => Quotes::Never,
            None if is_plain_tsv => Quotes::Never,
            None => Quotes::Auto,
        };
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
            is_strict: self.strict,
            layout: Layout {
                separator: self.separator.or(is_plain_tsv.then_some(b'\t')),
                quotes,
                skip_after_header: self.skip_after_header,
                skip_footer: self.skip_footer,
                is_like_mongoimport: self.is_like_mongoimport,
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
                    first_short_year: self.century,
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
