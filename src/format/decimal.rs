//! Decimal128 to and from text. The `bson` crate's conversions work bit by bit, which is slow,
//! and take text such as `E01` for a number.

const DIGITS: usize = 34;
const BIAS: i64 = 6176;
const MAX_EXPONENT: i64 = 6111;
const MAX_COEFFICIENT: u128 = 10u128.pow(DIGITS as u32) - 1;
const INFINITY: u128 = 0b11110 << 122;
const NAN: u128 = 0b11111 << 122;

/// The number, if a Decimal128 holds it without rounding.
pub fn parse(text: &str) -> Option<[u8; 16]> {
    let sign = u128::from(text.starts_with('-')) << 127;
    let text = text.trim_prefix(['-', '+']);
    for (name, bits) in [("nan", NAN), ("inf", INFINITY), ("infinity", INFINITY)] {
        if text.eq_ignore_ascii_case(name) {
            return Some((sign | bits).to_le_bytes());
        }
    }
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let mut exponent = exponent.parse::<i64>().ok()?.saturating_sub(fraction.len() as i64);
    let mut coefficient = 0u128;
    for digit in whole.bytes().chain(fraction.bytes()) {
        match digit {
            b'0'..=b'9' if coefficient <= MAX_COEFFICIENT / 10 => {
                coefficient = coefficient * 10 + u128::from(digit - b'0')
            }
            b'0' => exponent = exponent.saturating_add(1),
            _ => return None,
        }
    }
    if coefficient == 0 {
        exponent = exponent.clamp(-BIAS, MAX_EXPONENT);
    }
    // Zeros may move between the coefficient and the exponent, since the value stays the same.
    while exponent > MAX_EXPONENT && coefficient <= MAX_COEFFICIENT / 10 {
        (coefficient, exponent) = (coefficient * 10, exponent - 1);
    }
    while exponent < -BIAS && coefficient.is_multiple_of(10) {
        (coefficient, exponent) = (coefficient / 10, exponent + 1);
    }
    let fits = (-BIAS..=MAX_EXPONENT).contains(&exponent) && whole.len() + fraction.len() > 0;
    fits.then(|| (sign | ((exponent + BIAS) as u128) << 113 | coefficient).to_le_bytes())
}

pub fn is_finite(bytes: [u8; 16]) -> bool {
    u128::from_le_bytes(bytes) & INFINITY != INFINITY
}

/// Writes the number as the Decimal128 specification spells it.
pub fn write(bytes: [u8; 16], out: &mut Vec<u8>) {
    let bits = u128::from_le_bytes(bytes);
    if bits & NAN == NAN {
        return out.extend_from_slice(b"NaN");
    }
    if bits >> 127 == 1 {
        out.push(b'-');
    }
    if !is_finite(bytes) {
        return out.extend_from_slice(b"Infinity");
    }
    let (coefficient, exponent) = split(bits);
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(coefficient).as_bytes();
    let point = digits.len() as i64 + exponent;
    let is_scientific = exponent > 0 || point < -5;
    let (whole, fraction) = digits.split_at(if is_scientific { 1 } else { point.max(0) as usize });
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if !fraction.is_empty() {
        out.push(b'.');
        if !is_scientific {
            out.resize(out.len() + point.min(0).unsigned_abs() as usize, b'0');
        }
        out.extend_from_slice(fraction);
    }
    if is_scientific {
        out.extend_from_slice(if point > 0 { b"E+" } else { b"E" });
        out.extend_from_slice(itoa::Buffer::new().format(point - 1).as_bytes());
    }
}

pub fn to_text(bytes: [u8; 16]) -> String {
    let mut text = Vec::new();
    write(bytes, &mut text);
    String::from_utf8_lossy_owned(text)
}

/// A finite number as its digits, with their sign, and a power of ten.
pub fn parts(bytes: [u8; 16]) -> Option<(i128, i64)> {
    let (coefficient, exponent) = is_finite(bytes).then(|| split(u128::from_le_bytes(bytes)))?;
    Some((if bytes[15] >> 7 == 1 { -(coefficient as i128) } else { coefficient as i128 }, exponent))
}

/// The number that [`parts`] describe, times ten to the `scale`, if that is whole.
pub fn scaled((digits, exponent): (i128, i64), scale: u32) -> Option<i128> {
    let shift = exponent + i64::from(scale);
    let factor = 10i128.checked_pow(shift.unsigned_abs() as u32).or((digits == 0).then_some(1))?;
    if shift >= 0 {
        digits.checked_mul(factor)
    } else {
        (digits % factor == 0).then(|| digits / factor)
    }
}

pub fn as_integer(bytes: [u8; 16]) -> Option<i64> {
    scaled(parts(bytes)?, 0)?.try_into().ok()
}

/// A coefficient of more than 34 digits, in either layout, counts as zero.
fn split(bits: u128) -> (u128, i64) {
    let (shift, coefficient) =
        if (bits >> 125) & 3 == 3 { (111, 0) } else { (113, bits & ((1 << 113) - 1)) };
    (
        if coefficient > MAX_COEFFICIENT { 0 } else { coefficient },
        ((bits >> shift) & 0x3FFF) as i64 - BIAS,
    )
}
