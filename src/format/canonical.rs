//! Bytes that are the same for two values just when the server takes them for equal, short of a
//! collation. Masks hash them, so they must stay the same in every release.

use super::decimal;
use super::raw::{self, Value, kind};
use super::table::number::exact_parts;

/// Which decimal a double with a fraction equals.
#[derive(Clone, Copy)]
pub enum Doubles {
    /// As for the server, to which `0.1` is not `NumberDecimal("0.1")`.
    To34Digits,
    AsPrinted,
}

/// Gives the bytes to `out`, in pieces.
pub fn write(value: Value, doubles: Doubles, out: &mut impl FnMut(&[u8])) {
    match value.kind {
        kind::STRING | kind::SYMBOL => {
            out(&[kind::STRING]);
            out(value.bytes);
        }
        kind::INT32 | kind::INT64 | kind::DOUBLE | kind::DECIMAL => number(value, doubles, out),
        kind::DOCUMENT | kind::ARRAY => {
            out(&[value.kind]);
            for (key, value) in raw::elements(value.bytes) {
                [&[1], key, &[0]].into_iter().for_each(&mut *out);
                write(value, doubles, out);
            }
            out(&[0]);
        }
        other => {
            out(&[other]);
            out(value.bytes);
        }
    }
}

fn number(value: Value, doubles: Doubles, out: &mut impl FnMut(&[u8])) {
    let double = || match value.kind {
        kind::DOUBLE => f64::from_le_bytes(value.fixed()),
        _ => decimal::to_text(value.fixed()).parse().unwrap_or(f64::NAN),
    };
    let integer = match value.kind {
        kind::DOUBLE => Some(double())
            .filter(|it| it.fract() == 0.0 && (i64::MIN as f64..i64::MAX as f64).contains(it))
            .map(|it| it as i64),
        kind::DECIMAL => decimal::as_integer(value.fixed()),
        _ => value.as_integer(),
    };
    let parts = || match (value.kind, doubles) {
        (kind::DOUBLE, Doubles::To34Digits) => {
            decimal::parts(decimal::parse(&format!("{:.33e}", double()))?)
        }
        _ => exact_parts(value),
    };
    if let Some(integer) = integer {
        out(&[kind::INT64]);
        out(&integer.to_le_bytes());
    } else if let Some((mut digits, mut exponent)) = parts() {
        while digits != 0 && digits % 10 == 0 {
            (digits, exponent) = (digits / 10, exponent + 1);
        }
        out(&[kind::DECIMAL]);
        out(&digits.to_le_bytes());
        out(&exponent.to_le_bytes());
    } else {
        out(&[kind::DOUBLE, if double().is_nan() { 0 } else { 1 + u8::from(double() > 0.0) }]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::json::{Dialect, parse_value};

    #[test]
    fn only_equal_values_have_the_same_bytes() {
        let groups = [
            &["1", "1.0", "NumberLong(1)", "NumberDecimal('1.00')"][..],
            &["'1'"],
            &["0.1"],
            &["NumberDecimal('0.1')"],
            &["2.5", "NumberDecimal('2.50')"],
            &["NumberDecimal('89490200001234567890')"],
            &["NumberDecimal('89490200001234567891')"],
            &["NaN", "NumberDecimal('NaN')"],
            &["Infinity"],
            &["{a: 1}", "{a: 1.0}"],
            &["{a: {}, b: 1}"],
            &["{a: {b: 1}}"],
        ];
        let bytes_of = |json: &&str| {
            let mut bytes = Vec::new();
            let value = parse_value(json, Dialect::Data).unwrap();
            write(value.view(), Doubles::To34Digits, &mut |piece| bytes.extend_from_slice(piece));
            bytes
        };
        let mut distinct = std::collections::HashSet::new();
        for group in groups {
            assert!(group.iter().all(|json| bytes_of(json) == bytes_of(&group[0])), "{group:?}");
            assert!(distinct.insert(bytes_of(&group[0])), "{group:?}");
        }
    }
}
