//! Finding the header among a table's first rows.

use super::convert::{self, Spelling, Type};
use super::moment::Order;
use super::number::{self, Point};
use super::row::{Cell, Row};
use crate::error::{Error, Result};

/// The header is looked for in this many rows that are not blank.
pub const SAMPLE_ROWS: usize = 60;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Header {
    /// The first row that looks like one.
    #[default]
    Find,
    /// The first row below any titles, whatever it looks like.
    Present,
    /// There is none. Columns past these names are `field0`, `field1`…
    Absent(Vec<String>),
}

pub fn is_value(cell: Cell) -> bool {
    let text = cell.trimmed();
    convert::truth(text).is_some()
        || [Point::Dot, Point::Comma].iter().any(|point| {
            text.contains(|letter: char| letter.is_ascii_digit())
                && number::read(text, *point, &mut String::new()).is_some()
        })
        || [Order::DayFirst, Order::MonthFirst]
            .iter()
            .any(|order| Spelling::default().moment(cell, None, *order).is_some())
}

fn filled(row: Row) -> usize {
    row.cells().filter(|cell| !cell.is_blank()).count()
}

/// Whether `row` has a name for each column that most of the last rows fill. The first column
/// may go without, as the index does that pandas and R write.
fn covers(row: Row, below: &[Row]) -> bool {
    let is_named = |index: usize| !row.cell(index).is_blank() || index == 0;
    let last = &below[below.len().saturating_sub(5)..];
    let covered = last.iter().filter(|data| {
        data.cells().enumerate().all(|(index, cell)| cell.is_blank() || is_named(index))
    });
    row.fault.is_none() && covered.count() * 2 >= last.len()
}

/// The index of the header among the first rows, none of which is blank.
pub fn find(rows: &[Row], header: &Header) -> Result<usize> {
    let is_label = |index: usize| {
        let first = rows[index].cell(0).trimmed();
        first.ends_with(':')
            || first.starts_with("# ") && !first.starts_with("# of")
            || (first.starts_with('#')
                && filled(rows[index]) == 1
                && rows[index].spans.len() < rows[rows.len() - 1].spans.len())
    };
    let is_set_apart =
        |index: usize| rows.get(index + 1).is_some_and(|next| next.line > rows[index].line + 1);
    let is_wordy = |index: &usize| !rows[*index].cells().any(is_value);
    // mongoimport takes the first line, so there only a line that is plainly no part of the table is a title.
    if *header == Header::Present
        && !is_set_apart(0)
        && rows.get(1).is_none_or(|next| rows[0].spans.len() >= next.spans.len())
    {
        return Ok(0);
    }
    let mut candidates = (0..rows.len().min(SAMPLE_ROWS / 2)).filter(|index| {
        covers(rows[*index], &rows[index + 1..])
            && (!is_label(*index) || rows[*index].cells().all(|cell| cell.trimmed().ends_with(':')))
    });
    let found = match candidates.next() {
        Some(first) if is_wordy(&first) => first,
        // A value in a row that stands apart belongs to a title, as in `Saved,2024-01-31`.
        Some(first)
            if is_set_apart(first)
                && let Some(next) = candidates.next().filter(is_wordy) =>
        {
            next
        }
        Some(first)
            if is_named_by_periods(rows[first])
                || (first > 0 && *header == Header::Present && filled(rows[0]) == 1) =>
        {
            first
        }
        _ if *header == Header::Present || is_wordy(&0) && filled(rows[0]) > 1 => 0,
        _ => {
            return Err(Error::input(format!("line {} looks like data or a title, and no header was found", rows[0].line))
                .then("If there is none, name the columns with -FIELDS. If there is, give -HEADERLINE, with -SKIPROWS for any lines above it"));
        }
    };
    let has_values = |index: usize| rows.get(index).is_some_and(|row| row.cells().any(is_value));
    let follows_preamble = |index: &usize| {
        is_set_apart(index - 1)
            && is_wordy(index)
            && has_values(index + 1)
            && rows[*index].text != rows[found].text
            && !(found..*index).any(has_values)
    };
    if let Some(later) = (found + 1..rows.len().min(SAMPLE_ROWS / 2))
        .find(follows_preamble)
        .filter(|_| *header == Header::Find)
    {
        return Err(Error::input(format!(
            "line {} or line {} could be the header",
            rows[found].line, rows[later].line
        ))
        .then("-HEADERLINE takes the first, and -SKIPROWS skips lines"));
    }
    let width = filled(rows[found]);
    let is_title = |index: &usize| {
        filled(rows[*index]) < 2
            || filled(rows[*index]) + 2 <= width
            || is_label(*index)
            || (*index..found).any(is_set_apart)
    };
    match (0..found).find(|index| !is_title(index)) {
        None => Ok(found),
        Some(_) if *header == Header::Present => Ok(0),
        Some(rival) => Err(Error::input(format!("line {} or line {} could be the header, since the first has too few names for the rows", rows[rival].line, rows[found].line))
            .then("Fix the header, or skip the lines above it with -SKIPROWS")),
    }
}

/// `country,2023,2024`: a word, and then only words and ascending years.
fn is_named_by_periods(row: Row) -> bool {
    let years: Option<Vec<u16>> = row
        .cells()
        .filter(|cell| is_value(*cell))
        .map(|cell| cell.trimmed().parse().ok().filter(|year| (1900..=2100).contains(year)))
        .collect();
    !is_value(row.cell(0))
        && years.is_some_and(|years| {
            years.len() > 1 && years.windows(2).all(|pair| pair[0] + 1 == pair[1])
        })
}

/// mongoimport's `name.type(argument)`.
pub fn split_type(name: &str) -> Result<(&str, Option<Type>)> {
    let dot = name.find('(').and_then(|bracket| name[..bracket].rfind('.'));
    let dot = dot.ok_or_else(|| {
        Error::input(format!("the column {name} has no type, as in {name}.string()"))
    })?;
    let stated = Type::named(&name[dot + 1..])
        .map_err(|error| Error::input(format!("the column {name}: {error}")))?;
    Ok((&name[..dot], stated))
}
