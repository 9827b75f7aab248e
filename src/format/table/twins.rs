//! Finding two spellings that would become one fraction, as the sections `1.1` and `1.10` would.

use foldhash::HashMap;

use super::evidence::{Example, Spot};

/// The different fractions that are remembered of one file, which take about 20 MB.
const REMEMBERED: usize = 400_000;

#[derive(Default)]
pub struct Twins {
    /// By column and by fraction, the zeros at its end.
    zeros: HashMap<(u32, u64), u8>,
}

impl Twins {
    /// Returns the cell, if its column has had the same fraction with other zeros at its end.
    #[inline]
    pub fn add(&mut self, column: usize, text: &str, spot: Spot) -> Option<Example> {
        let (fraction, zeros) = fraction(text)?;
        let key = (column as u32, fraction);
        let first = match self.zeros.len() < REMEMBERED {
            true => *self.zeros.entry(key).or_insert(zeros),
            false => *self.zeros.get(&key)?,
        };
        (first != zeros).then(|| Example::new(spot, text))
    }
}

/// What identifies the value of `1.10` or `-0,5`, and the zeros at its end. `5.00` is no fraction.
#[inline]
fn fraction(text: &str) -> Option<(u64, u8)> {
    let digits = text.trim_end_matches('0');
    if text.len() > 16 || !digits.ends_with(|it: char| it.is_ascii_digit()) {
        return None;
    }
    let (mut packed, mut marks) = (0, 0);
    for byte in digits.bytes() {
        let code = match byte {
            b'0'..=b'9' => byte - b'0' + 1,
            b'.' | b',' => 11,
            b'-' if packed == 0 => 12,
            _ => return None,
        };
        (packed, marks) = (packed << 4 | u64::from(code), marks + u8::from(code == 11));
    }
    (marks == 1).then_some((packed, (text.len() - digits.len()) as u8))
}
