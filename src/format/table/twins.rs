//! Finding two spellings that would become one fraction, as the sections `1.1` and `1.10` would.

use foldhash::HashMap;

use super::evidence::{Example, Spot};

/// The fractions that are remembered of one file, which take up to 20 MB.
const REMEMBERED: usize = 400_000;

/// The fractions of one column.
#[derive(Default)]
struct Fractions {
    /// Twins need a zero at the end and two lengths. Most columns never have both, and until then
    /// nothing is looked up.
    waiting: Vec<(u64, u8)>,
    has_zeros: bool,
    /// A bit for each number of decimals.
    lengths: u32,
    /// By fraction, the zeros at its end.
    zeros: HashMap<u64, u8>,
}

#[derive(Default)]
pub struct Twins {
    columns: Vec<Fractions>,
    remembered: usize,
}

impl Twins {
    /// Returns the cell, if its column has had the same fraction with other zeros at its end.
    #[inline]
    pub fn add(&mut self, column: usize, text: &str, spot: Spot) -> Option<Example> {
        let (fraction, decimals, zeros) = fraction(text)?;
        self.columns.resize_with(self.columns.len().max(column + 1), Fractions::default);
        let (known, has_room) = (&mut self.columns[column], self.remembered < REMEMBERED);
        known.has_zeros |= zeros > 0;
        known.lengths |= 1 << (decimals + zeros);
        if !known.has_zeros || known.lengths.count_ones() == 1 {
            if has_room {
                known.waiting.push((fraction, zeros));
                self.remembered += 1;
            }
            return None;
        }
        known.zeros.extend(std::mem::take(&mut known.waiting));
        let first = known.zeros.get(&fraction).copied();
        if first.is_none() && has_room {
            known.zeros.insert(fraction, zeros);
            self.remembered += 1;
        }
        (first? != zeros).then(|| Example::new(spot, text))
    }
}

/// What identifies the value of `1.10` or `-0,5`, its decimals, and the zeros after those.
#[inline]
fn fraction(text: &str) -> Option<(u64, u8, u8)> {
    let zeros = text.bytes().rev().take_while(|byte| *byte == b'0').count();
    let digits = text.as_bytes().get(..text.len() - zeros).filter(|_| text.len() <= 16)?;
    let (mut packed, mut decimals) = (0, None);
    for (index, byte) in digits.iter().enumerate() {
        let code = match byte {
            b'0'..=b'9' => byte - b'0' + 1,
            b'.' | b',' if decimals.replace(digits.len() - index - 1).is_none() => 11,
            b'-' if index == 0 => 12,
            _ => return None,
        };
        packed = packed << 4 | u64::from(code);
    }
    Some((packed, decimals? as u8, zeros as u8))
}
