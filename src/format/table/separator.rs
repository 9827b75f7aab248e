//! Finding which of `,` `|` `;` and tab stands between the cells of a text.

use super::csv::{Quotes, Split, Splitter, line_end};
use super::header::SAMPLE_ROWS;

/// The rows of a sample that one separator splits into the same number of cells.
#[derive(Clone, Copy, Default)]
struct Agreement {
    score: usize,
    width: usize,
    first_row: usize,
    last_row: usize,
}

/// The number of cells in each row that is not blank. `None` if there are too many.
fn widths(mut sample: &[u8], at_end: bool, splitter: &Splitter) -> Option<Vec<usize>> {
    let (mut spans, mut widths) = (Vec::new(), Vec::new());
    while widths.len() < SAMPLE_ROWS && !sample.is_empty() {
        let (length, width) = match splitter.split(sample, at_end, &mut spans) {
            Split::Row(length) => (length, spans.len()),
            Split::BadQuote(length) => (length, 0),
            Split::TooWide => return None,
            Split::NeedMore => break,
        };
        if !sample[..length].trim_ascii().is_empty() {
            widths.push(width);
        }
        sample = &sample[length + line_end(&sample[length..])..];
    }
    Some(widths)
}

fn agreement(widths: &[usize], separator: u8) -> Option<Agreement> {
    let count_of = |width: usize| widths.iter().filter(|other| **other == width).count();
    let width = widths.iter().copied().filter(|it| *it > 1).max_by_key(|it| count_of(*it))?;
    let (count, last) = (count_of(width), &widths[widths.len().saturating_sub(9)..]);
    let first_row = widths.iter().position(|other| *other == width)?;
    let last_row = widths.iter().rposition(|other| *other == width)?;
    // A mark that is only in a few cells of a single column is no separator.
    let is_block = count > 1 && last_row - first_row < count && (width > 2 || count > 4);
    let is_split = widths[0] > 1
        || last.iter().filter(|width| **width > 1).count() * 2 > last.len()
        || is_block
        || count > 1 && last_row + 1 == widths.len() && last_row - first_row < count;
    // Decimal commas can be more regular than ragged rows, but do not also split the header.
    let splits_all = widths.iter().all(|width| *width > 1) && count_of(widths[0]) == count;
    let score = if splits_all && separator != b',' { widths.len() } else { count };
    is_split.then_some(Agreement { score, width, first_row, last_row })
}

/// `None` if the text has one column.
pub fn find(sample: &[u8], at_end: bool, quotes: Quotes) -> Option<u8> {
    let mut candidates = Vec::new();
    for separator in *b",|;\t" {
        match widths(sample, at_end, &Splitter::new(separator, quotes)) {
            Some(widths) => {
                candidates.extend(agreement(&widths, separator).map(|it| (separator, it)))
            }
            None => return Some(separator),
        }
    }
    // The last of equals wins. Commas are the likeliest to be data, as in `1,5;2,5`.
    let best = *candidates.iter().max_by_key(|(_, it)| it.score)?;
    // A preamble of names and values may have its own separator, and be longer than its table.
    let is_below = |it: &Agreement| {
        best.1.width == 2 && it.width > 2 && it.score > 2 && it.first_row > best.1.last_row
    };
    Some(candidates.into_iter().rfind(|(_, it)| is_below(it)).unwrap_or(best).0)
}
