//! Numbers as people spell them.

use super::row::{Cell, Mark};
use crate::format::decimal;
use crate::format::raw::{Value, kind};

/// The decimal mark. The other of the two, a space or an apostrophe may group thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Point {
    Dot,
    Comma,
}

/// The narrowest type that gives a number back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Size {
    #[default]
    Int32,
    /// An int64 that a double holds too.
    Int53,
    Int64,
    Double,
    Decimal,
}

impl Size {
    pub fn with(self, other: Self) -> Self {
        match (self.min(other), self.max(other)) {
            (Self::Int64, Self::Double) => Self::Decimal,
            (_, wider) => wider,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Number(Size),
    /// `12E3`, `nan`, `10,20,300`: a number among fractions, and otherwise a code, a word or a list.
    Weak(Size),
    /// `00731`, `+4930`: digits that would lose something as a number.
    Code,
}

/// Reads `text` and leaves it in `clean` as Rust's parsers take it.
pub fn read(text: &str, point: Point, clean: &mut String) -> Option<Shape> {
    clean.clear();
    if point == Point::Comma && text.parse::<std::net::Ipv4Addr>().is_ok() {
        return None;
    }
    let bracketed = text.strip_circumfix('(', ')');
    let negated = text.strip_prefix(['-', '−']).or(text.strip_suffix('-')).or(bracketed);
    let has_plus = negated.is_none() && text.starts_with('+');
    let body = negated.unwrap_or(&text[has_plus.into()..]);
    clean.push_str(if negated.is_some() { "-" } else { "" });
    if ["nan", "inf", "infinity"].iter().any(|word| body.eq_ignore_ascii_case(word)) {
        clean.push_str(body);
        return Some(Shape::Weak(Size::Double));
    }
    let (digits, exponent) = body
        .split_once(['e', 'E'])
        .map_or((body, None), |(digits, exponent)| (digits, Some(exponent)));
    let (mark, other) = if point == Point::Dot { ('.', ',') } else { (',', '.') };
    let (whole, fraction) =
        digits.split_once(mark).map_or((digits, None), |(whole, fraction)| (whole, Some(fraction)));
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let mut has_pairs = false;
    match whole.chars().find(|letter| !letter.is_ascii_digit()) {
        None if !whole.is_empty() || fraction.is_some() => clean.push_str(whole),
        Some(group)
            if [other, ' ', '\u{A0}', '\u{202F}', '\'', '’'].contains(&group)
                && !whole.starts_with('0') =>
        {
            let last = whole.matches(group).count();
            for (index, part) in whole.split(group).enumerate() {
                // India groups in twos above the thousands.
                let fits = part.len() == 3
                    || (index == 0 && part.len() < 3)
                    || (part.len() == 2 && index < last && group == ',');
                has_pairs |= index > 0 && part.len() == 2;
                clean.push_str(Some(part).filter(|part| fits && is_digits(part))?);
            }
        }
        _ => return None,
    }
    if let Some(fraction) = fraction {
        clean.push('.');
        clean.push_str(Some(fraction).filter(|fraction| is_digits(fraction))?);
    }
    if let Some(exponent) = exponent {
        clean.push('e');
        clean.push_str(Some(exponent).filter(|text| is_digits(text.trim_prefix(['-', '+'])))?);
    }
    let is_integer = fraction.is_none() && exponent.is_none();
    let is_code = (has_plus && is_integer) || (whole.len() > 1 && whole.starts_with('0'));
    let Some(size) = size_of(clean, is_integer).filter(|_| !is_code) else {
        return Some(Shape::Code);
    };
    // `(1)` may be a footnote, and `5-` a range.
    let has_odd_sign = negated.is_some() && !text.starts_with(['-', '−']);
    let could_be_a_code = fraction.is_none()
        && (has_odd_sign
            || has_pairs
            || exponent.is_some_and(|exponent| !exponent.starts_with(['-', '+'])));
    Some(if could_be_a_code { Shape::Weak(size) } else { Shape::Number(size) })
}

/// `-12` or `3.25`, short enough for any double: most numbers, told apart in one look.
#[inline]
pub fn plain_size(text: &str) -> Option<Size> {
    let digits = text.trim_prefix('-').as_bytes();
    let whole = digits.iter().take_while(|byte| byte.is_ascii_digit()).count();
    match &digits[whole..] {
        _ if whole == 0 || (whole > 1 && digits[0] == b'0') => None,
        [] if whole <= 9 => Some(Size::Int32),
        [b'.', fraction @ ..]
            if digits.len() <= 16
                && !fraction.is_empty()
                && fraction.iter().all(u8::is_ascii_digit) =>
        {
            Some(Size::Double)
        }
        _ => None,
    }
}

/// Whether it is `4.11193E+15`: what a spreadsheet makes of a long integer, such as a card's number.
#[inline]
pub fn is_shortened(cell: Cell) -> bool {
    let text = cell.trimmed().trim_prefix('-').as_bytes();
    let is_digits = |text: &[u8]| text.iter().all(u8::is_ascii_digit);
    match text {
        // A sheet keeps 15 digits of a number, and has zeros for the rest.
        _ if cell.mark == Mark::Native => {
            text.len() > 15 && is_digits(text) && text[15..].iter().all(|digit| *digit == b'0')
        }
        [b'1'..=b'9', fraction @ .., b'E', b'+', tens @ b'1'..=b'3', ones @ b'0'..=b'9'] => {
            let exponent = usize::from((tens - b'0') * 10 + ones - b'0');
            match fraction {
                [] => true,
                [b'.' | b',', digits @ ..] => is_digits(digits) && digits.len() < exponent,
                _ => false,
            }
        }
        _ => false,
    }
}

fn size_of(clean: &str, is_integer: bool) -> Option<Size> {
    match clean.parse::<i64>() {
        Ok(integer) if i32::try_from(integer).is_ok() => Some(Size::Int32),
        Ok(integer) if integer.unsigned_abs() <= 1 << 53 => Some(Size::Int53),
        Ok(_) => Some(Size::Int64),
        Err(_) if !is_integer && as_double(clean).is_some() => Some(Size::Double),
        Err(_) => decimal::parse(clean).map(|_| Size::Decimal),
    }
}

/// The double that prints with the same digits.
pub fn as_double(clean: &str) -> Option<f64> {
    fn significant(text: &str) -> impl Iterator<Item = u8> {
        let digits = text.split(['e', 'E']).next().unwrap_or(text).trim_matches(['-', '0', '.']);
        digits.bytes().filter(u8::is_ascii_digit)
    }
    let number: f64 = clean.parse().ok()?;
    let is_short = clean.len() <= 15 && number.is_normal();
    (is_short || significant(clean).eq(significant(zmij::Buffer::new().format(number))))
        .then_some(number)
}

/// A number, or text that is one and would lose nothing, as digits and a power of ten.
pub fn exact_parts(value: Value) -> Option<(i128, i64)> {
    match value.kind {
        kind::INT32 | kind::INT64 => Some((value.as_integer()?.into(), 0)),
        kind::DECIMAL => decimal::parts(value.fixed()),
        kind::DOUBLE => decimal::parts(decimal::parse(
            zmij::Buffer::new().format(f64::from_le_bytes(value.fixed())),
        )?),
        _ => {
            let text = value.as_str().filter(|text| !text.contains([',', ' ', '\'']))?;
            matches!(read(text, Point::Dot, &mut String::new())?, Shape::Number(_))
                .then(|| decimal::parts(decimal::parse(text)?))?
        }
    }
}
