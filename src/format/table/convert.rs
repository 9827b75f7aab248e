//! The type of a column, and a cell as a value of it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use jiff::tz::TimeZone;

use super::culture::Culture;
use super::moment::{self, Moment, Order, Pattern};
use super::number::{self, Point};
use super::row::{Cell, Mark};
use super::unit;
use crate::format::decimal;
use crate::format::json::{self, Dialect, OwnedValue};
use crate::format::raw::{self, kind};
use crate::format::schema::Sort;

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Type {
    Text,
    /// Text for a column of another type, so that `NULL` and its like are empty cells.
    Unconverted,
    /// For a column that is masked. Each cell is typed alone, so that it has one hash in every file.
    Masked,
    Bool,
    Int32,
    Int64,
    Double,
    Decimal,
    Date(Option<Pattern>),
    ObjectId,
    Uuid,
    Json,
    Base64,
    Hex,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error(
    "the types are string, bool, int, long, double, decimal, date, date(PATTERN), objectid, uuid, json, binary(base64), binary(hex) and auto"
)]
pub struct UnknownType;

impl Type {
    /// A type by its name here or in mongoimport. `auto` is `None`.
    pub fn named(text: &str) -> Result<Option<Self>, UnknownType> {
        let (name, argument) =
            text.strip_suffix(')').and_then(|text| text.split_once('(')).unwrap_or((text, ""));
        Ok(Some(match (name.trim().to_lowercase().as_str(), argument) {
            ("auto", "") => return Ok(None),
            ("string" | "text", "") => Self::Text,
            ("bool" | "boolean", "") => Self::Bool,
            ("int" | "int32", "") => Self::Int32,
            ("long" | "int64", "") => Self::Int64,
            ("double", "") => Self::Double,
            ("decimal" | "decimal128", "") => Self::Decimal,
            ("date", "") => Self::Date(None),
            ("date" | "date_go" | "date_ms", pattern) => {
                Self::Date(Some(pattern.parse().or(Err(UnknownType))?))
            }
            ("date_oracle", pattern) => {
                let fields = [
                    ("MONTH", "%B"),
                    ("MON", "%b"),
                    ("HH24", "%H"),
                    ("HH12", "%I"),
                    ("HH", "%I"),
                    ("MI", "%M"),
                    ("SS", "%S"),
                    ("YYYY", "%Y"),
                    ("YY", "%y"),
                    ("MM", "%m"),
                    ("DD", "%d"),
                    ("AM", "%p"),
                    ("PM", "%p"),
                ];
                let pattern =
                    fields.iter().fold(pattern.to_uppercase(), |pattern, (field, code)| {
                        pattern.replace(field, code)
                    });
                Self::Date(Some(pattern.parse().or(Err(UnknownType))?))
            }
            ("objectid", "") => Self::ObjectId,
            ("uuid", "") => Self::Uuid,
            ("json", "") => Self::Json,
            ("binary", "" | "base64") => Self::Base64,
            ("binary", "hex") => Self::Hex,
            _ => return Err(UnknownType),
        }))
    }

    /// The type that gives values of this sort.
    pub fn of(sort: Sort) -> Option<Self> {
        Some(match sort {
            Sort::Text => Self::Text,
            Sort::Bool => Self::Bool,
            Sort::Int => Self::Int32,
            Sort::Long => Self::Int64,
            Sort::Double => Self::Double,
            Sort::Decimal => Self::Decimal,
            Sort::Date => Self::Date(None),
            Sort::ObjectId => Self::ObjectId,
            Sort::Uuid => Self::Uuid,
            Sort::Blob | Sort::EmptyDocument | Sort::Json => return None,
        })
    }

    pub fn of_value(value: raw::Value) -> Option<Self> {
        Sort::of(value).and_then(Self::of)
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Int32 | Self::Int64 | Self::Double | Self::Decimal)
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::Text | Self::Unconverted => "string",
            Self::Masked => "masked",
            Self::Bool => "bool",
            Self::Int32 => "int",
            Self::Int64 => "long",
            Self::Double => "double",
            Self::Decimal => "decimal",
            Self::Date(_) => "date",
            Self::ObjectId => "objectid",
            Self::Uuid => "uuid",
            Self::Json => "json",
            Self::Base64 | Self::Hex => "binary",
        })
    }
}

/// What an empty cell becomes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Blanks {
    #[default]
    Skip,
    Null,
    Text,
}

/// What the user says of how values are written.
#[derive(Clone, Debug, Default)]
pub struct Spelling {
    pub culture: Option<Culture>,
    pub date_pattern: Option<Pattern>,
    /// The first of the hundred years that a year of two digits can be.
    pub first_short_year: Option<i16>,
    pub zone: Option<TimeZone>,
    pub blanks: Blanks,
    /// Keep spaces around cells, and the `'` that guards a formula.
    pub raw_text: bool,
}

impl Spelling {
    pub fn moment(&self, cell: Cell, pattern: Option<&Pattern>, order: Order) -> Option<Moment> {
        let stated = pattern.or(self.date_pattern.as_ref()).filter(|_| cell.mark != Mark::Native);
        let text = cell.trimmed();
        let freely = |order| moment::read(text, order, self.culture.as_ref());
        let moment = match stated {
            None => freely(order),
            // Beside the stated spelling, only one that has a single reading.
            Some(pattern) => pattern.read(text, self.culture.as_ref()).or_else(|| {
                freely(Order::DayFirst).filter(|moment| {
                    !moment.has_short_year && Some(*moment) == freely(Order::MonthFirst)
                })
            }),
        };
        self.first_short_year.map_or(moment, |first| moment?.in_century_from(first))
    }
}

/// What stands for "no value" outside a column of text.
#[inline]
pub fn is_placeholder(text: &str) -> bool {
    if text.as_bytes().first().is_some_and(u8::is_ascii_digit) {
        return false;
    }
    let words = ["n/a", "#n/a", "null", "\\n", "-", "–", "—", ".", "..", "...", "…", ":"];
    text == "NA"
        || text.len() <= 4 && words.iter().any(|word| text.eq_ignore_ascii_case(word))
        || is_error(text)
}

/// Whether it is what a spreadsheet shows for a failed formula, in any language: `#DIV/0!`, `#WERT!`.
#[inline]
pub fn is_error(text: &str) -> bool {
    let Some(name) = text.strip_prefix('#') else {
        return text.len() == 7 && text.starts_with("Err:5");
    };
    let is_shouted = !name.contains(|letter: char| letter.is_lowercase() || letter == ' ');
    matches!(name, "N/A" | "NV" | "N/D" | "N/B" | "GETTING_DATA")
        || name.ends_with(['!', '?']) && (4..=16).contains(&name.len()) && is_shouted
}

/// Whether a spreadsheet could take the text, less any guards, for a formula.
pub fn needs_guard(text: &[u8]) -> bool {
    matches!(
        text.iter().find(|byte| **byte != b'\''),
        Some(b'=' | b'+' | b'-' | b'@' | b'\t' | b'\r')
    )
}

pub fn has_guard(text: &str) -> bool {
    text.starts_with('\'') && needs_guard(text.as_bytes())
}

pub fn truth(text: &str) -> Option<bool> {
    [("true", true), ("false", false)]
        .iter()
        .find(|(word, _)| text.eq_ignore_ascii_case(word))
        .map(|(_, truth)| *truth)
}

/// `ObjectId(hex)`, with or without quotes inside, or the bare digits.
pub fn object_id(text: &str) -> Option<[u8; 12]> {
    let inside = text.strip_circumfix("ObjectId(", ')');
    let mut id = [0; 12];
    hex::decode_to_slice(inside.map_or(text, |inside| inside.trim_matches(['"', '\''])), &mut id)
        .ok()?;
    Some(id)
}

pub fn json_value(cell: Cell) -> Option<OwnedValue> {
    json::parse_value(&cell.text(false), Dialect::Data).ok()
}

/// A type, and the spelling that its column has settled on.
#[derive(Clone, Debug)]
pub struct Conversion {
    pub target: Type,
    pub point: Point,
    pub order: Order,
    /// The user named the type, and so accepts a double's rounding.
    pub is_stated: bool,
    /// The one unit that the column's amounts have, which they are read without.
    pub unit: Option<String>,
}

impl Conversion {
    pub const TEXT: Self = Self {
        target: Type::Text,
        point: Point::Dot,
        order: Order::DayFirst,
        is_stated: false,
        unit: None,
    };

    /// Appends the value of a cell that is not blank and returns its BSON type, or `None` if it is not of the type.
    #[inline]
    pub fn push(
        &self,
        cell: Cell,
        spelling: &Spelling,
        scratch: &mut String,
        out: &mut Vec<u8>,
    ) -> Option<u8> {
        let text = cell.trimmed();
        let mut fixed = |kind, bytes: &[u8]| {
            out.extend_from_slice(bytes);
            Some(kind)
        };
        match &self.target {
            Type::Masked
                if let Ok(integer) = text.parse::<i64>()
                    && itoa::Buffer::new().format(integer) == text =>
            {
                fixed(kind::INT64, &integer.to_le_bytes())
            }
            Type::Masked if let Some(id) = object_id(text).filter(|_| text.starts_with('O')) => {
                fixed(kind::OBJECT_ID, &id)
            }
            Type::Text | Type::Unconverted | Type::Masked => {
                let text = cell.text(spelling.raw_text);
                // A workbook's text needs no guard, so there the mark belongs to it.
                let is_guarded = !spelling.raw_text && cell.mark != Mark::Text && has_guard(&text);
                raw::push_string(out, &text.as_bytes()[usize::from(is_guarded)..]);
                Some(kind::STRING)
            }
            Type::Int32 => fixed(
                kind::INT32,
                &i32::try_from(integer(self.number(cell, scratch)?)?).ok()?.to_le_bytes(),
            ),
            Type::Int64 => fixed(kind::INT64, &integer(self.number(cell, scratch)?)?.to_le_bytes()),
            Type::Double => {
                let clean = self.number(cell, scratch)?;
                let rounded = || {
                    clean.parse().ok().filter(|number: &f64| self.is_stated && number.is_normal())
                };
                fixed(kind::DOUBLE, &number::as_double(clean).or_else(rounded)?.to_le_bytes())
            }
            Type::Decimal => fixed(kind::DECIMAL, &decimal::parse(self.number(cell, scratch)?)?),
            Type::Bool => {
                let by_letter = || {
                    ["0fF", "1tT"]
                        .iter()
                        .position(|letters| text.len() == 1 && letters.contains(text))
                        .map(|truth| truth == 1)
                };
                fixed(kind::BOOL, &[truth(text).or_else(by_letter)?.into()])
            }
            Type::Date(pattern) => {
                let moment = spelling
                    .moment(cell, pattern.as_ref(), self.order)
                    .filter(|moment| self.is_stated || moment.is_exact())?;
                fixed(kind::DATE, &moment.millis(spelling.zone.as_ref())?.to_le_bytes())
            }
            Type::ObjectId => fixed(kind::OBJECT_ID, &object_id(text)?),
            Type::Json => json_value(cell).and_then(|value| fixed(value.kind, &value.bytes)),
            Type::Uuid if text.starts_with('{') => json_value(cell)
                .filter(|value| value.kind == kind::BINARY)
                .and_then(|value| fixed(value.kind, &value.bytes)),
            Type::Uuid | Type::Base64 | Type::Hex => {
                let (subtype, payload) = match self.target {
                    Type::Uuid => (raw::UUID, bson::Uuid::parse_str(text).ok()?.bytes().to_vec()),
                    Type::Hex => (0, hex::decode(text).ok()?),
                    _ => (0, BASE64.decode(text).ok()?),
                };
                raw::push_binary(out, subtype, &payload);
                Some(kind::BINARY)
            }
        }
    }

    #[inline]
    fn number<'a>(&self, cell: Cell<'a>, scratch: &'a mut String) -> Option<&'a str> {
        let point = if cell.mark == Mark::Native { Point::Dot } else { self.point };
        if point == Point::Dot && number::plain_size(cell.trimmed()).is_some() {
            return Some(cell.trimmed());
        }
        let amount = self.unit.as_deref().and_then(|wanted| {
            unit::split(cell.trimmed()).filter(|(unit, _)| *unit == wanted).map(|(_, bare)| bare)
        });
        number::read(amount.as_deref().unwrap_or(cell.trimmed()), point, scratch)
            .map(|_| scratch.as_str())
    }
}

/// `12`, or `12.0` as a spreadsheet may save it.
fn integer(clean: &str) -> Option<i64> {
    let whole =
        clean.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
    whole.map_or(clean, |(whole, _)| whole).parse().ok()
}
