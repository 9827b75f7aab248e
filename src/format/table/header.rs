//! Finding the header among a table's first rows. It is the first row, unless that is plainly a
//! title or data.

use super::convert::{self, Spelling, Type};
use super::moment::Order;
use super::number::{self, Point};
use super::row::{Cell, Row};
use crate::error::{Error, Result};

/// The header is looked for in this many rows that are not blank.
pub const SAMPLE_ROWS: usize = 300;
/// The rest of the sample shows what the records look like.
const MAX_PREAMBLE_ROWS: usize = 200;
/// How many rows show what is under a row.
const NEXT_ROWS: usize = 7;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Header {
    /// The first row that is neither a title nor data.
    #[default]
    Find,
    /// The first row below any titles, whatever it looks like.
    Present,
    /// There is none. With no names, the columns are `field0`, `field1`…
    Absent(Vec<String>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Empty,
    Word,
    /// Text that is no name for a column: an address, or digits with marks between them.
    Code,
    Bool,
    Year,
    Number,
    Date,
}

fn class_of(cell: Cell) -> Class {
    let text = cell.trimmed();
    let is_number = |point| number::read(text, point, &mut String::new()).is_some();
    let is_date = |order| Spelling::default().moment(cell, None, order).is_some();
    match text {
        _ if text.is_empty() || convert::is_placeholder(text) => Class::Empty,
        _ if convert::truth(text).is_some() => Class::Bool,
        _ if text.contains("://")
            || text.find('@').is_some_and(|at| at > 0 && text[at..].contains('.')) =>
        {
            Class::Code
        }
        _ if text.len() > 80 || !text.contains(|it: char| it.is_ascii_digit()) => Class::Word,
        _ if matches!(text.parse(), Ok(1900..=2100u16)) => Class::Year,
        _ if [Point::Dot, Point::Comma].into_iter().any(is_number) => Class::Number,
        _ if [Order::DayFirst, Order::MonthFirst].into_iter().any(is_date) => Class::Date,
        _ if !text.contains(char::is_alphabetic) => Class::Code,
        _ => Class::Word,
    }
}

/// Whether the cell is a number, a date or a truth value.
pub fn is_value(cell: Cell) -> bool {
    !matches!(class_of(cell), Class::Empty | Class::Word | Class::Code)
}

/// Whether most of the cells that `rows` have at `place` are values.
pub fn is_column_of_values(rows: &[Row], place: usize) -> bool {
    let count = |class| rows.iter().filter(|row| class_of(row.cell(place)) == class).count();
    (count(Class::Word) + count(Class::Code)) * 2 < rows.len() - count(Class::Empty)
}

/// The first rows of a table, none of which is blank.
pub struct Sample<'a> {
    rows: &'a [Row<'a>],
    /// For each row, whether a blank one stands above it.
    follows_gap: &'a [bool],
    filled: Vec<usize>,
    widths: Vec<usize>,
}

impl<'a> Sample<'a> {
    pub fn new(rows: &'a [Row<'a>], follows_gap: &'a [bool]) -> Self {
        let (filled, widths) = rows.iter().map(|row| (row.filled(), row.width())).unzip();
        Self { rows, follows_gap, filled, widths }
    }

    fn next_rows(&self, index: usize) -> &[Row<'a>] {
        &self.rows[index + 1..self.rows.len().min(index + 1 + NEXT_ROWS)]
    }

    fn has_values(&self, index: usize) -> bool {
        self.rows[index].cells().any(is_value)
    }

    /// Whether the row has only words, and stands above values.
    fn is_sure_header(&self, index: usize) -> bool {
        let next = self.next_rows(index);
        let with_values = || next.iter().filter(|row| row.cells().any(is_value)).count();
        !next.is_empty() && !self.has_values(index) && with_values() * 2 >= next.len()
    }

    /// Whether the row has a name for each cell of most of what is below it. Wide rows count for
    /// more, since a preamble is narrow and may be longer than its table.
    fn covers(&self, index: usize) -> bool {
        // The first column may go without, as the index does that pandas and R write.
        let is_index =
            |row: usize| self.rows[index].cell(0).is_blank() && !self.rows[row].cell(0).is_blank();
        let weight = |row: usize| {
            let is_covered = self.widths[row] <= self.widths[index]
                && self.filled[row] <= self.filled[index] + usize::from(is_index(row));
            (self.filled[row] as i64).pow(2) * if is_covered { 1 } else { -1 }
        };
        self.rows[index].fault.is_none()
            && (index + 1..self.rows.len()).map(weight).sum::<i64>() >= 0
    }

    pub fn is_comment(&self, index: usize) -> bool {
        let (row, last) = (self.rows[index], self.rows[self.rows.len() - 1]);
        let first = row.cell(0).trimmed();
        first.starts_with("# ") && !first.starts_with("# of")
            || first.starts_with('#')
                && self.filled[index] == 1
                && row.spans.len() < last.spans.len()
    }

    /// A comment, or a line such as `Saved:,2024-01-31`.
    fn is_label(&self, index: usize) -> bool {
        let ends_in_colon = |cell: Cell| cell.trimmed().ends_with(':');
        let row = self.rows[index];
        self.is_comment(index) || ends_in_colon(row.cell(0)) && !row.cells().all(ends_in_colon)
    }

    /// Whether a row between this one and the first values fits those values better.
    fn has_better_below(&self, index: usize) -> bool {
        let cells = |row: usize| self.rows[row].spans.len();
        let is_better = |later: usize| {
            let fits_all = self.next_rows(later).iter().all(|row| row.spans.len() == cells(later));
            let is_fuller = self.filled[later] >= self.filled[index] + 2;
            let is_lone_title = self.filled[index] == 1 && self.follows_gap[index + 1];
            (is_fuller || is_lone_title || fits_all && cells(later) != cells(index))
                && self.is_sure_header(later)
        };
        (index + 1..self.rows.len()).take(3).take_while(|it| !self.has_values(*it)).any(is_better)
    }

    /// Whether the row has values, and nothing that sets it apart from the rows below.
    fn is_data(&self, index: usize) -> bool {
        let (row, below) = (self.rows[index], self.next_rows(index));
        let differs = |(place, cell): (usize, Cell)| {
            let mut classes = below.iter().map(|row| class_of(row.cell(place)));
            let is_filled = classes.clone().any(|class| class != Class::Empty);
            match class_of(cell) {
                Class::Empty => false,
                Class::Number => is_filled && !is_column_of_values(below, place),
                class => is_filled && !classes.any(|other| other == class),
            }
        };
        // `country,2023,2024`, or `item,1,2,3`.
        let numbers: Option<Vec<i64>> =
            row.cells().skip(1).map(|cell| cell.trimmed().parse().ok()).collect();
        let counts_up = numbers.is_some_and(|numbers| {
            let least = if class_of(row.cell(1)) == Class::Year { 2 } else { 3 };
            numbers.len() >= least
                && numbers.windows(2).all(|pair| pair[1].checked_sub(pair[0]) == Some(1))
                && !is_value(row.cell(0))
        });
        let has_code = !below.is_empty() && row.cells().any(|cell| class_of(cell) == Class::Code);
        (self.has_values(index) || has_code) && !counts_up && !row.cells().enumerate().any(differs)
    }

    /// Whether the row at `later` could as well be the header as the one at `earlier`.
    fn may_replace(&self, later: usize, earlier: usize) -> bool {
        let is_wider_line_of_words = || {
            later == earlier + 1
                && self.filled[earlier] + 2 <= self.filled[later]
                && !self.has_values(later)
        };
        self.is_sure_header(later)
            || self.filled[earlier] < 2 && !self.is_data(later)
            || is_wider_line_of_words()
    }

    /// Whether the row is plainly no part of the table whose header is at `header`.
    fn is_title(&self, index: usize, header: usize, is_workbook: bool) -> bool {
        let (filled, width) = (self.filled[index], self.filled[header]);
        // Two columns with words in the first are a list of properties.
        let continues = |row: usize| {
            row < header
                && self.rows[row].spans.len() == self.rows[index].spans.len()
                && self.filled[row] == filled
                && !self.follows_gap[row]
                && self.has_values(row)
                && (filled > 2 || is_value(self.rows[row].cell(0)))
        };
        let shares_a_name =
            |name: Cell| !name.is_blank() && self.rows[header].cells().any(|it| it.raw == name.raw);
        let opens_a_table = !self.has_values(index)
            && (continues(index + 1) && continues(index + 2)
                || filled > 1
                    && self.rows[index].cells().all(shares_a_name)
                    && self.has_values(index + 1));
        let is_apart =
            self.follows_gap[index + 1..=header].contains(&true) || self.is_sure_header(header);
        // One word may be the name of a single column, whose cells have separators in them.
        let is_phrase = || {
            self.rows[index].cells().any(|it| it.trimmed().contains(' '))
                && !self.rows[header].text.contains(", ")
        };
        self.is_label(index)
            || !opens_a_table
                && (is_apart
                    || filled < 2 && is_phrase()
                    || filled > 1
                        && !is_workbook
                        && index + 1 == header
                        && self.rows[index].spans.len() + 2 <= width
                        && !self.has_values(header))
    }

    /// The index of the header.
    pub fn find(&self, wanted: &Header, is_workbook: bool) -> Result<usize> {
        let rows = self.rows;
        let is_stated = *wanted == Header::Present;
        let either = |first: usize, second: usize| {
            let (first, second) = (rows[first].line, rows[second].line);
            Err(Error::input(format!("line {first} or line {second} could be the header"))
                .then("-HEADERLINE takes the first, and -SKIPROWS skips the lines above another"))
        };
        // mongoimport takes the first line, so there only a short or a separate one is a title.
        let stands_apart = || self.follows_gap[1] || rows[0].spans.len() < rows[1].spans.len();
        if is_stated && (rows.len() == 1 || !stands_apart()) {
            return Ok(0);
        }
        let candidates = 0..rows.len().min(MAX_PREAMBLE_ROWS);
        let is_candidate =
            |it: &usize| !self.is_label(*it) && self.covers(*it) && !self.has_better_below(*it);
        let first = candidates.clone().find(is_candidate).unwrap_or(0);
        // Lines of properties may be as wide as the table that follows them.
        let later = (first + 1..candidates.end.min(first + 30)).find(|it| {
            // Some files have a blank line after every row.
            let is_double_spaced =
                self.follows_gap[first + 1] && self.follows_gap.get(it + 1) == Some(&true);
            self.follows_gap[*it]
                && (!is_double_spaced || self.is_data(first))
                && self.filled[*it] >= self.filled[first]
                && rows[*it].text != rows[first].text
                && self.is_sure_header(*it)
        });
        let found = match (self.is_data(first), later) {
            (true, Some(later)) => later,
            (false, Some(later)) if !is_stated => return either(first, later),
            (true, None)
                if first > 0
                    && self.is_comment(first - 1)
                    && self.filled[first - 1] == rows[first].spans.len() =>
            {
                first - 1
            }
            _ => first,
        };
        match (0..found).find(|index| !self.is_title(*index, found, is_workbook)) {
            Some(rival) if is_stated => Ok(rival),
            Some(rival) if self.may_replace(found, rival) => either(rival, found),
            // Its last columns have no names, or the rows that are too long will be rejected.
            Some(rival) if is_workbook || self.widths[rival + 1..].iter().any(|it| *it <= rows[rival].spans.len()) => {
                Ok(rival)
            }
            Some(rival) => Err(Error::input(format!(
                "line {} has too few names for line {} and the rows after it",
                rows[rival].line, rows[found].line
            ))
            .then("Fix the header, skip the lines above it with -SKIPROWS, or name the separator with -SEPARATOR")),
            None if !is_stated && self.is_data(found) => Err(Error::input(format!(
                "line {} looks like data, and no header was found",
                rows[found].line
            ))
            .then("If there is none, give -NOHEADER or name the columns with -FIELDS")
            .then("If there is, give -HEADERLINE, with -SKIPROWS for any lines above it")),
            None => Ok(found),
        }
    }

    /// Whether nothing that stands above the header could be a record or another header.
    pub fn has_only_titles_above(&self, header: usize) -> bool {
        let is_lone = |index: usize| self.filled[index] < 2 || self.is_label(index);
        (0..header).all(is_lone) && (self.follows_gap[header] || self.is_sure_header(header))
    }
}

/// mongoimport's `name.type(argument)`.
pub fn split_type(name: &str) -> Result<(&str, Option<Type>)> {
    let dot = name.rfind('(').and_then(|bracket| name[..bracket].rfind('.'));
    let dot = dot.ok_or_else(|| {
        Error::input(format!("the column {name} has no type, as in {name}.string()"))
    })?;
    let stated = Type::named(&name[dot + 1..])
        .map_err(|error| Error::input(format!("the column {name}: {error}")))?;
    Ok((&name[..dot], stated))
}
