//! ISO 8601 text to and from BSON dates (milliseconds since 1970, UTC).

use std::ops::RangeInclusive;

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;

const EPOCH: DateTime = jiff::civil::datetime(1970, 1, 1, 0, 0, 0, 0);
const DAY: i64 = 86_400_000;
/// The years 0000 to 9999, which ISO 8601 writes with four digits.
pub const FOUR_DIGIT_YEARS: RangeInclusive<i64> = -62_167_219_200_000..=253_402_300_799_999;

/// The clock reading of a date, which must be in [`FOUR_DIGIT_YEARS`].
fn civil(millis: i64) -> (Date, i64) {
    let days = jiff::SignedDuration::from_hours(millis.div_euclid(DAY) * 24);
    (EPOCH.date().saturating_add(days), millis.rem_euclid(DAY))
}

pub fn clock_of(millis: i64) -> Option<DateTime> {
    EPOCH.checked_add(jiff::SignedDuration::from_millis(millis)).ok()
}

/// Writes a date in [`FOUR_DIGIT_YEARS`] as `2024-01-31T09:30:00.250Z`.
pub fn write_iso(millis: i64, with_fraction: bool, out: &mut Vec<u8>) {
    let (date, in_day) = civil(millis);
    let mut text = *b"0000-00-00T00:00:00.000Z";
    let mut pair = |at: usize, number: i64| {
        text[at] = b'0' + (number / 10) as u8;
        text[at + 1] = b'0' + (number % 10) as u8;
    };
    pair(0, i64::from(date.year()) / 100);
    pair(2, i64::from(date.year()) % 100);
    pair(5, date.month().into());
    pair(8, date.day().into());
    pair(11, in_day / 3_600_000);
    pair(14, in_day / 60_000 % 60);
    pair(17, in_day / 1000 % 60);
    pair(20, in_day % 1000 / 10);
    text[22] = b'0' + (in_day % 10) as u8;
    if with_fraction {
        out.extend_from_slice(&text);
    } else {
        out.extend_from_slice(&text[..19]);
        out.push(b'Z');
    }
}

/// How many seconds the clocks of `zone` are east of UTC at a date.
pub fn offset_at(millis: i64, zone: &TimeZone) -> Option<i32> {
    Some(zone.to_offset(jiff::Timestamp::from_millisecond(millis).ok()?).seconds())
}

/// Writes a date in [`FOUR_DIGIT_YEARS`] as `2024-01-31T10:30:00.250+01:00`. ISO 8601 has no
/// seconds in an offset, so a date from before a zone's standard time is written in UTC.
pub fn write_local(millis: i64, zone: &TimeZone, out: &mut Vec<u8>) {
    let local = |offset: &i32| millis + i64::from(*offset) * 1000;
    let offset =
        offset_at(millis, zone).filter(|it| it % 60 == 0 && FOUR_DIGIT_YEARS.contains(&local(it)));
    write_iso(offset.as_ref().map_or(millis, local), true, out);
    if let Some(offset) = offset {
        let (hours, minutes) = ((offset.abs() / 3600) as u8, (offset.abs() / 60 % 60) as u8);
        let sign = if offset < 0 { b'-' } else { b'+' };
        out.pop();
        out.extend([
            sign,
            b'0' + hours / 10,
            b'0' + hours % 10,
            b':',
            b'0' + minutes / 10,
            b'0' + minutes % 10,
        ]);
    }
}

/// The instant at which a clock `offset` seconds east of UTC shows `clock`.
pub fn millis_of(clock: DateTime, offset: i32) -> i64 {
    let since = clock.duration_since(EPOCH).as_nanos().div_euclid(1_000_000) as i64;
    since - i64::from(offset) * 1000
}

/// A date with an optional time and offset; without an offset it is UTC.
pub fn parse_iso(text: &[u8]) -> Option<i64> {
    let pieces = Pieces::parse(text).ok()?;
    let offset = pieces.to_numeric_offset();
    // A zone name with no offset would need the zone's rules.
    if offset.is_none() && pieces.time_zone_annotation().is_some() {
        return None;
    }
    let clock = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
    Some(millis_of(clock, offset.map_or(0, |offset| offset.seconds())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ends_of_the_range_survive() {
        for (text, millis) in [
            ("0000-01-01T00:00:00.000Z", *FOUR_DIGIT_YEARS.start()),
            ("1969-12-31T23:59:59.999Z", -1),
            ("9999-12-31T23:59:59.999Z", *FOUR_DIGIT_YEARS.end()),
        ] {
            let mut out = Vec::new();
            write_iso(millis, true, &mut out);
            assert_eq!(out, text.as_bytes());
            assert_eq!(parse_iso(text.as_bytes()), Some(millis));
        }
    }
}
