//! One value as `COPY` data for its column. The server would round a time or a number quietly,
//! so whatever does not fit exactly is refused here.

use jiff::civil::{DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;

use super::sql::{Column, Delimiters};
use crate::format::date::{self, FOUR_DIGIT_YEARS};
use crate::format::decimal;
use crate::format::json::{Style, Writer};
use crate::format::raw::{self, Value, kind};
use crate::format::table::number::{self, exact_parts};

/// How a column's values are written.
#[derive(Clone, Copy)]
pub enum Target {
    /// With the most characters, if there is a limit.
    Text(Option<usize>),
    /// With the largest magnitude. The one below its negative stands for null.
    Integer(i128),
    Decimal {
        digits: u32,
        scale: u32,
    },
    Double,
    Real,
    Bool,
    /// With the decimals of its seconds.
    Timestamp {
        decimals: u32,
        is_zoned: bool,
    },
    Date,
    Time {
        decimals: u32,
    },
    Json,
    Uuid,
    Blob,
    /// The user vouches for the text.
    AsItIs,
    Unknown,
}

impl Target {
    pub fn of(column: &Column) -> Self {
        let decimals = column.digits.saturating_sub(1);
        match column.kind.as_str() {
            _ if column.is_text() => {
                Self::Text(Some(column.digits as usize).filter(|most| *most > 0))
            }
            "url" | "inet" => Self::Text(None),
            "tinyint" => Self::Integer(i8::MAX.into()),
            "smallint" => Self::Integer(i16::MAX.into()),
            "int" => Self::Integer(i32::MAX.into()),
            "bigint" => Self::Integer(i64::MAX.into()),
            "hugeint" => Self::Integer(10i128.pow(38) - 1),
            "decimal" => Self::Decimal { digits: column.digits.min(38), scale: column.scale },
            "double" => Self::Double,
            "real" => Self::Real,
            "boolean" => Self::Bool,
            kind @ ("timestamp" | "timestamptz") => {
                Self::Timestamp { decimals, is_zoned: kind.ends_with('z') }
            }
            "date" => Self::Date,
            "time" => Self::Time { decimals },
            "json" => Self::Json,
            "uuid" => Self::Uuid,
            "blob" => Self::Blob,
            _ => Self::Unknown,
        }
    }
}

/// The number times ten to the `scale`, if that is whole.
fn scaled(value: Value, scale: u32) -> Option<i128> {
    // A large double is a whole number with more digits than it prints with.
    if value.kind == kind::DOUBLE
        && let number = f64::from_le_bytes(value.fixed())
        && (1e15..1e38).contains(&number.abs())
        && number.fract() == 0.0
    {
        return decimal::scaled((number as i128, 0), scale);
    }
    decimal::scaled(exact_parts(value)?, scale)
}

fn as_double(value: Value) -> Option<f64> {
    match value.kind {
        kind::DOUBLE => Some(f64::from_le_bytes(value.fixed())).filter(|number| number.is_finite()),
        kind::INT32 | kind::INT64 => value
            .as_integer()
            .filter(|integer| *integer as f64 as i128 == i128::from(*integer))
            .map(|integer| integer as f64),
        _ => exact_parts(value)
            .and_then(|(digits, exponent)| number::as_double(&format!("{digits}e{exponent}"))),
    }
}

/// A date, or ISO 8601 text, as a clock in UTC. Text with no offset is in `zone`.
fn as_clock(value: Value, zone: &TimeZone) -> Option<DateTime> {
    if value.kind == kind::DATE {
        return date::clock_of(
            Some(i64::from_le_bytes(value.fixed()))
                .filter(|millis| FOUR_DIGIT_YEARS.contains(millis))?,
        );
    }
    let pieces = Pieces::parse(value.as_str()?)
        .ok()
        .filter(|pieces| pieces.time_zone_annotation().is_none())?;
    let zone = pieces.to_numeric_offset().map_or_else(|| zone.clone(), TimeZone::fixed);
    let instant = zone
        .to_timestamp(pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight())))
        .ok()?;
    Some(TimeZone::UTC.to_datetime(instant)).filter(|clock| clock.year() >= 0)
}

fn has_decimals(time: Time, decimals: u32) -> bool {
    time.subsec_nanosecond() % 10i32.pow(9 - decimals.min(6)) == 0
}

#[derive(Clone)]
pub struct CellWriter {
    delimiters: Delimiters,
    needs_escape: [bool; 256],
    zone: TimeZone,
    scratch: Vec<u8>,
}

impl CellWriter {
    pub fn new(delimiters: Delimiters, zone: TimeZone) -> Self {
        // With no `;` in the data, it could not run as SQL even if the server gave up on the COPY before it.
        let needs_escape = std::array::from_fn(|byte| {
            byte < 0x20 || [b'\\', b';', delimiters.enclosure].contains(&(byte as u8))
        });
        Self { delimiters, needs_escape, zone, scratch: Vec::new() }
    }

    #[inline]
    pub fn separator(&self) -> &[u8] {
        self.delimiters.separator.as_bytes()
    }

    pub fn null(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.delimiters.null.as_bytes());
    }

    /// The server compares with the null marker in any letter case, and before it reads escapes.
    #[inline]
    fn is_null_marker(&self, text: &[u8]) -> bool {
        text.eq_ignore_ascii_case(self.delimiters.null.as_bytes())
    }

    #[inline]
    fn bare(&self, text: &str, out: &mut Vec<u8>) -> Option<()> {
        let enclosure = self.is_null_marker(text.as_bytes()).then_some(self.delimiters.enclosure);
        out.extend(enclosure);
        out.extend_from_slice(text.as_bytes());
        out.extend(enclosure);
        Some(())
    }

    #[inline]
    fn enclosed(&self, mut text: &[u8], out: &mut Vec<u8>) -> Option<()> {
        out.push(self.delimiters.enclosure);
        let start = out.len();
        while let Some(at) = text.iter().position(|byte| self.needs_escape[usize::from(*byte)]) {
            out.extend_from_slice(&text[..at]);
            out.extend_from_slice(&octal(Some(text[at]).filter(|byte| *byte != 0)?));
            text = &text[at + 1..];
        }
        out.extend_from_slice(text);
        if self.is_null_marker(&out[start..]) && out[start] != b'\\' {
            out.splice(start..=start, octal(out[start]));
        }
        out.push(self.delimiters.enclosure);
        Some(())
    }

    /// Appends a value that is not null. `None` if it does not fit.
    #[inline]
    pub fn write(&mut self, value: Value, target: Target, out: &mut Vec<u8>) -> Option<()> {
        match target {
            Target::Text(most) => self.as_text(value, most, out),
            Target::AsItIs => self.as_text(value, None, out),
            Target::Integer(most) if let Some(integer) = value.as_integer() => {
                (i128::from(integer).abs() <= most)
                    .then(|| self.bare(itoa::Buffer::new().format(integer), out))?
            }
            Target::Integer(most) => self.bare(
                itoa::Buffer::new()
                    .format(scaled(value, 0).filter(|integer| (-most..=most).contains(integer))?),
                out,
            ),
            Target::Decimal { digits, scale } => {
                let units = scaled(value, scale)
                    .filter(|units| units.unsigned_abs() < 10u128.pow(digits))?;
                let (sign, unit) = (if units < 0 { "-" } else { "" }, 10u128.checked_pow(scale)?);
                let (whole, fraction, width) =
                    (units.unsigned_abs() / unit, units.unsigned_abs() % unit, scale as usize);
                self.bare(
                    &if scale == 0 {
                        format!("{sign}{whole}")
                    } else {
                        format!("{sign}{whole}.{fraction:0width$}")
                    },
                    out,
                )
            }
            Target::Double => self.bare(zmij::Buffer::new().format_finite(as_double(value)?), out),
            Target::Real => {
                let (number, mut buffer) = (as_double(value)?, zmij::Buffer::new());
                let text = buffer.format(number as f32);
                (text.parse() == Ok(number) || f64::from(number as f32) == number)
                    .then(|| self.bare(text, out))?
            }
            Target::Bool => {
                let truth = if value.kind == kind::BOOL {
                    value.is_true()
                } else {
                    value
                        .as_integer()
                        .filter(|number| matches!(number, 0 | 1))
                        .map(|number| number == 1)
                        .or_else(|| crate::format::table::convert::truth(value.as_str()?))?
                };
                self.bare(if truth { "true" } else { "false" }, out)
            }
            Target::Timestamp { decimals, is_zoned } => {
                let clock = as_clock(value, &self.zone)
                    .filter(|clock| has_decimals(clock.time(), decimals))?;
                self.enclosed(
                    format!("{clock}{}", if is_zoned { "+00:00" } else { "" }).as_bytes(),
                    out,
                )
            }
            Target::Date => {
                let clock = as_clock(value, &self.zone)?;
                let local = TimeZone::UTC
                    .to_timestamp(clock)
                    .map_or(clock, |instant| self.zone.to_datetime(instant));
                self.enclosed(
                    [local, clock]
                        .iter()
                        .find(|clock| clock.time() == Time::midnight())?
                        .date()
                        .to_string()
                        .as_bytes(),
                    out,
                )
            }
            Target::Time { decimals } => {
                let time = value
                    .as_str()
                    .filter(|text| !text.contains(['+', '-', 'Z']))?
                    .parse()
                    .ok()
                    .filter(|time| has_decimals(*time, decimals))?;
                self.enclosed(time.to_string().as_bytes(), out)
            }
            Target::Json => {
                self.as_json(|json| Writer::new(Style::Exact).value(value, json).ok(), None, out)
            }
            Target::Uuid if value.kind == kind::BINARY => value
                .binary()
                .filter(|(subtype, payload)| *subtype == raw::UUID && payload.len() == 16)
                .and_then(|_| self.as_text(value, None, out)),
            Target::Uuid => self
                .enclosed(bson::Uuid::parse_str(value.as_str()?).ok()?.to_string().as_bytes(), out),
            Target::Blob if value.kind == kind::OBJECT_ID => {
                self.enclosed(hex::encode(value.bytes).as_bytes(), out)
            }
            Target::Blob => self.enclosed(
                hex::encode(value.binary().filter(|_| value.kind == kind::BINARY)?.1).as_bytes(),
                out,
            ),
            Target::Unknown => None,
        }
    }

    #[inline]
    fn as_text(&mut self, value: Value, most: Option<usize>, out: &mut Vec<u8>) -> Option<()> {
        if !matches!(value.kind, kind::STRING | kind::SYMBOL | kind::CODE) {
            let style = if value.is_container() { Style::Exact } else { Style::Plain };
            return self.as_json(|json| Writer::new(style).bare_value(value, json).ok(), most, out);
        }
        let text = simdutf8::basic::from_utf8(value.text()).ok()?;
        most.is_none_or(|most| text.len() <= most || text.chars().count() <= most)
            .then(|| self.enclosed(text.as_bytes(), out))?
    }

    fn as_json(
        &mut self,
        write: impl FnOnce(&mut Vec<u8>) -> Option<()>,
        most: Option<usize>,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        self.scratch.clear();
        write(&mut self.scratch)?;
        let text = &self.scratch[..];
        most.is_none_or(|most| text.iter().filter(|byte| **byte & 0xC0 != 0x80).count() <= most)
            .then(|| self.enclosed(text, out))?
    }
}

fn octal(byte: u8) -> [u8; 4] {
    [b'\\', b'0' + (byte >> 6), b'0' + (byte >> 3 & 7), b'0' + (byte & 7)]
}
