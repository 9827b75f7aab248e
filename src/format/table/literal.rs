//! A value on the command line, with the name of its type. No message made here repeats it.

use super::convert::{Conversion, Spelling, Type};
use super::moment::Order;
use super::row::{Cell, Mark};
use crate::error::{Error, Result};
use crate::format::json::{self, Dialect, OwnedValue};
use crate::format::raw::kind;
use crate::runtime::clock;

pub enum Literal {
    Text(String),
    Typed(OwnedValue),
}

pub fn json_value(text: &str) -> Result<OwnedValue> {
    json::parse_value(text, Dialect::Data)
        .map_err(|error| Error::usage(error.without_excerpt().to_string()))
}

pub fn typed(type_name: &str, text: String) -> Result<Literal> {
    let target = match Type::named(type_name).map_err(|error| Error::usage(error.to_string()))? {
        Some(Type::Text) => return Ok(Literal::Text(text)),
        _ if text.trim().is_empty() => {
            return Err(Error::usage("the value is empty. Is a shell variable not set?"));
        }
        Some(Type::Json) => return json_value(&text).map(Literal::Typed),
        Some(target) => target,
        // `auto` is a number or a truth value where JSON would read one.
        None => {
            let is_scalar = |value: &OwnedValue| {
                value.kind == kind::BOOL
                    || Type::of_value(value.view()).is_some_and(|it| it.is_number())
            };
            let scalar = json_value(&text).ok().filter(is_scalar);
            return Ok(scalar.map_or(Literal::Text(text), Literal::Typed));
        }
    };
    if let (Type::Date(_), Some(millis)) = (&target, relative_time(&text)) {
        return Ok(Literal::Typed(OwnedValue {
            kind: kind::DATE,
            bytes: millis.to_le_bytes().into(),
        }));
    }
    let read = |order| {
        let conversion =
            Conversion { target: target.clone(), order, is_stated: true, ..Conversion::TEXT };
        let (cell, mut bytes) = (Cell { raw: &text, mark: Mark::Bare }, Vec::new());
        let kind = conversion.push(cell, &Spelling::default(), &mut String::new(), &mut bytes)?;
        Some(OwnedValue { kind, bytes })
    };
    // A column shows by its other cells what `1,234` or `01/02/2024` means. One value cannot.
    match (read(Order::DayFirst), read(Order::MonthFirst)) {
        _ if target.is_number() && text.contains(',') => {
            Err(Error::usage("write the number with a decimal point and no commas"))
        }
        (Some(a), Some(b)) if a != b => {
            Err(Error::usage("the day and the month could be either way round; write 2024-01-31"))
        }
        (a, b) => a
            .or(b)
            .map(Literal::Typed)
            .ok_or_else(|| Error::usage(format!("the value is not of the type {target}"))),
    }
}

/// `now`, `now-30d` or `now+2h`, in milliseconds since 1970.
fn relative_time(text: &str) -> Option<i64> {
    // The unit keeps its letter case: elsewhere `M` is a month, which must not become a minute.
    let (_, offset) =
        text.trim().split_at_checked(3).filter(|(word, _)| word.eq_ignore_ascii_case("now"))?;
    // All the arguments of a run see one instant.
    static NOW: std::sync::LazyLock<i64> = std::sync::LazyLock::new(clock::now);
    if offset.is_empty() {
        return Some(*NOW);
    }
    let units = [('s', 1_000), ('m', 60_000), ('h', 3_600_000), ('d', 86_400_000)];
    let (count, millis) =
        units.iter().find_map(|(unit, millis)| Some((offset.strip_suffix(*unit)?, *millis)))?;
    let count: i64 = Some(count).filter(|count| count.starts_with(['-', '+']))?.parse().ok()?;
    NOW.checked_add(count.checked_mul(millis)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relative_times_count_from_one_instant() {
        let now = relative_time("now").unwrap();
        for (text, offset) in
            [("now-30d", -2_592_000_000), ("NOW+2h", 7_200_000), ("now-90s", -90_000)]
        {
            assert_eq!(relative_time(text), Some(now + offset), "{text}");
        }
        for text in ["now-", "now30d", "now-1w", "now-6M", "now-99999999999999999d", "nowé"] {
            assert_eq!(relative_time(text), None, "{text}");
        }
    }
}
