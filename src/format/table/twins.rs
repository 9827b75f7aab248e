//! Finding two spellings that would become one fraction, as the sections `1.1` and `1.10` would.

use foldhash::HashMap;

use super::evidence::{Example, Spot};

/// The fractions that are remembered of one file, which take up to 20 MB.
const REMEMBERED: usize = 400_000;

/// The longest cell that is compared, at four bits for each character.
const MAX_LENGTH: usize = 16;

/// The fractions of one column that have the same number of decimals before their zeros.
enum Fractions {
    /// All end in so many zeros, so none are twins and nothing is looked up. Most columns stay so.
    Alike(u8, Vec<u64>),
    /// By fraction, the zeros at its end.
    Mixed(HashMap<u64, u8>),
}

#[derive(Default)]
pub struct Twins {
    /// By column, and then by the number of decimals.
    columns: Vec<Vec<Option<Fractions>>>,
    remembered: usize,
}

impl Twins {
    /// Returns the cell, if its column has had the same fraction with other zeros at its end.
    #[inline]
    pub fn add(&mut self, column: usize, text: &str, spot: Spot) -> Option<Example> {
        let (fraction, decimals, zeros) = fraction(text)?;
        let known = grown_to(grown_to(&mut self.columns, column), decimals)
            .get_or_insert_with(|| Fractions::Alike(zeros, Vec::new()));
        if let Fractions::Alike(usual, all) = known
            && *usual != zeros
        {
            *known = Fractions::Mixed(all.iter().map(|fraction| (*fraction, *usual)).collect());
        }
        match known {
            Fractions::Mixed(all) if let Some(first) = all.get(&fraction) => {
                return (*first != zeros).then(|| Example::new(spot, text));
            }
            _ if self.remembered == REMEMBERED => return None,
            Fractions::Mixed(all) => drop(all.insert(fraction, zeros)),
            Fractions::Alike(_, all) => all.push(fraction),
        }
        self.remembered += 1;
        None
    }
}

/// The item at `index`, which is added if the list is too short.
#[inline]
fn grown_to<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    if list.len() <= index {
        list.resize_with(index + 1, T::default);
    }
    &mut list[index]
}

/// What identifies the value of `1.10` or `-0,5`, its decimals, and the zeros after those.
#[inline]
fn fraction(text: &str) -> Option<(u64, usize, u8)> {
    let zeros = text.bytes().rev().take_while(|byte| *byte == b'0').count();
    let digits = text.as_bytes().get(..text.len() - zeros).filter(|_| text.len() <= MAX_LENGTH)?;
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
    Some((packed, decimals?, zeros as u8))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The index of the first cell that is the twin of an earlier one in its column.
    fn first_twin(cells: &[(usize, &str)]) -> Option<usize> {
        let (mut twins, file) = (Twins::default(), "table.csv".into());
        let spot = Spot { file: &file, line: 1 };
        cells.iter().position(|(column, text)| twins.add(*column, text, spot).is_some())
    }

    #[test]
    fn twins_are_one_value_with_other_zeros_in_one_column() {
        assert_eq!(first_twin(&[(0, "1.1"), (0, "1.2"), (0, "1.10")]), Some(2));
        assert_eq!(first_twin(&[(0, "1.10"), (0, "1.2"), (0, "1.25"), (0, "1.200")]), Some(3));
        assert_eq!(first_twin(&[(0, "5.0"), (0, "5.00")]), Some(1));
        assert_eq!(first_twin(&[(0, "1.10"), (0, "1.2"), (0, "1.10"), (0, "-1.1")]), None);
        assert_eq!(first_twin(&[(0, "1.1"), (1, "1.10")]), None);
    }
}
