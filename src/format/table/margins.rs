//! The rows at the edges of a table that are no records: units under the header, and totals and
//! footnotes at the end. They are rejected and never dropped, since a record can look like one.

use super::header::{is_column_of_values, is_value};
use super::row::{Cell, Row};
use super::{convert, unit};

/// Why a row is no record, as a reason to reject it and as a warning that it is kept.
#[derive(Clone, Copy)]
pub struct Margin {
    pub reason: &'static str,
    pub warning: &'static str,
}

pub const UNITS: Margin = Margin {
    reason: "the row holds units or labels rather than a record; \
        --skip-after-header N skips N rows, and 0 takes them for records",
    warning: "looks like a row of units or labels, which --skip-after-header skips",
};
const TOTAL: Margin = Margin {
    reason: "the row is a \"Total\" row rather than a record; \
        --skip-footer N skips the last N rows, and 0 takes them for records",
    warning: "looks like a \"Total\" row, which --skip-footer skips",
};
const FOOTNOTE: Margin = Margin {
    reason: "the row is a footnote rather than a record; \
        --skip-footer N skips the last N rows, and 0 takes them for records",
    warning: "looks like a footnote, which --skip-footer skips",
};

/// Loggers and survey tools write up to this many rows between the header and the records.
const MAX_UNIT_ROWS: usize = 3;
/// How many records show which columns hold values.
const TYPICAL_ROWS: usize = 20;
const TOTAL_WORDS: [&str; 27] = [
    "total",
    "totals",
    "grand total",
    "sum",
    "summe",
    "gesamt",
    "gesamtsumme",
    "gesamtergebnis",
    "insgesamt",
    "total général",
    "total general",
    "closing balance",
    "ending balance",
    "kontostand",
    "endsaldo",
    "saldo",
    "solde",
    "totale",
    "totaal",
    "totalt",
    "suma",
    "razem",
    "toplam",
    "Итого",
    "合計",
    "合计",
    "总计",
];

fn is_word(cell: Cell) -> bool {
    !cell.is_blank() && !convert::is_placeholder(cell.trimmed()) && !is_value(cell)
}

/// The places of the columns in which `rows` mostly have values.
fn value_columns(rows: &[Row], width: usize) -> Vec<usize> {
    let typical = &rows[..rows.len().min(TYPICAL_ROWS)];
    (0..width).filter(|place| is_column_of_values(typical, *place)).collect()
}

/// How many of the rows under a header hold units or labels.
pub fn unit_rows(rows: &[Row], width: usize) -> usize {
    let is_wordy = |row: &&Row| row.fault.is_none() && !row.cells().any(is_value);
    let count = rows.iter().take_while(is_wordy).count();
    if !(1..=MAX_UNIT_ROWS).contains(&count) {
        return 0;
    }
    let (records, columns) = (&rows[count..], value_columns(&rows[count..], width));
    let holds_units = |row: &Row| {
        let words = || columns.iter().map(|place| row.cell(*place)).filter(|cell| is_word(*cell));
        // `20a` and `<0.5` are nearer to their column's values than to a unit.
        let is_near_value = |cell: Cell| {
            let text = cell.trimmed().trim_start_matches(['<', '>', '~', '-', '$', '€', '£', ' ']);
            text.starts_with(|it: char| it.is_ascii_digit()) && !text.starts_with("1/")
        };
        let differ = || words().any(|cell| words().next().is_some_and(|it| it.raw != cell.raw));
        // Two words, as in `Ann,unknown,absent`, may well be a record's.
        let are_labels =
            || count > 1 || words().count() > 2 || words().any(|it| it.trimmed().ends_with('?'));
        let is_dash = |cell: Cell| cell.trimmed() == "-";
        words().any(|cell| unit::is_unit(cell.trimmed()))
            || !columns.is_empty() && width > 1 && row.cells().all(is_dash)
            || records.len() > 1
                && words().next().is_some()
                && !words().any(is_near_value)
                && (differ() && are_labels()
                    || columns.len() < width && words().count() == row.filled())
    };
    // A second row of labels may be vaguer than the first.
    let has_words = |row: &&Row| columns.iter().any(|place| is_word(row.cell(*place)));
    let vague = rows[1..count].iter().take_while(has_words).count();
    if holds_units(&rows[0]) { 1 + vague } else { 0 }
}

/// Tells the rows that would be a footer, if no record were to follow them.
pub struct Footers {
    width: usize,
    is_workbook: bool,
    value_columns: Vec<usize>,
    records: u64,
    /// Where these come between records too, they mark no footer.
    has_totals: bool,
    has_gaps: bool,
    has_lone_cells: bool,
    fills_first_column: bool,
}

impl Footers {
    /// `records` are the first of the table.
    pub fn new(records: &[Row], width: usize, is_workbook: bool) -> Self {
        let value_columns = value_columns(records, width);
        Self {
            width,
            value_columns,
            records: 0,
            has_totals: false,
            has_gaps: false,
            has_lone_cells: false,
            is_workbook,
            fills_first_column: true,
        }
    }

    /// `follows_footer` says that the row before it would be part of a footer.
    #[inline]
    pub fn judge(&mut self, row: Row, follows_gap: bool, follows_footer: bool) -> Option<Margin> {
        let is_first = self.records == 0;
        let margin = match row.cells().enumerate().find(|(_, cell)| !cell.is_blank()) {
            Some((place, cell))
                if self.opens_a_total(row, place, cell) && row.cells().any(is_value) =>
            {
                (!self.has_totals && !is_first).then_some(TOTAL).or_else(|| {
                    self.has_totals = true;
                    None
                })
            }
            Some((place, cell)) if !is_first && self.is_sparse(row) && is_word(cell) => {
                let is_apart = follows_footer || follows_gap && !self.has_gaps;
                (is_apart || self.is_note(row, place, cell.trimmed())).then_some(FOOTNOTE)
            }
            _ => None,
        };
        if margin.is_none() {
            self.has_gaps |= follows_gap && !is_first;
            self.fills_first_column &= !row.cell(0).is_blank();
            self.has_lone_cells |= row.cell(1).is_blank() && row.filled() == 1;
            self.records += 1;
        }
        margin
    }

    /// Tells it that a record has followed this row after all.
    pub fn withdraw(&mut self, margin: Margin) {
        self.has_totals |= margin.reason == TOTAL.reason;
    }

    /// `cell` is the row's first that holds something.
    #[inline]
    fn opens_a_total(&self, row: Row, place: usize, cell: Cell) -> bool {
        let text = cell.trimmed();
        let is_label = || {
            !text.contains(|it: char| it.is_ascii_digit())
                && self.value_columns.first() == Some(&place)
                && is_word(cell)
        };
        // Sums under their columns, where each record so far has had something before them.
        let is_bare =
            place > 0 && self.records > 1 && self.is_sparse(row) && !row.cells().any(is_word);
        // `Total,France,200` is a company.
        let is_full_record =
            || row.filled() == self.width && row.cells().filter(|it| is_word(*it)).count() > 1;
        is_total_word(text) && !is_full_record()
            || place == 0 && is_label()
            || is_bare && self.fills_first_column
    }

    #[inline]
    fn is_sparse(&self, row: Row) -> bool {
        let most = (self.width / 2).min(3);
        row.cells().filter(|cell| !cell.is_blank()).nth(most).is_none()
    }

    fn is_note(&self, row: Row, place: usize, text: &str) -> bool {
        let opens_with = |word: &str| {
            text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        let openings = ["* ", "**", "†", "©", "source:", "sources:", "note:", "notes:", "quelle:"];
        let is_sentence =
            !self.has_lone_cells && (text.ends_with('.') || text.split(' ').count() > 4);
        let is_short_row = row.spans.len() == 1 && !self.is_workbook;
        let is_out_of_place = self.value_columns.contains(&place) || is_short_row || is_sentence;
        row.filled() == 1
            && (openings.into_iter().any(opens_with)
                || text.contains(' ') && (text.starts_with('*') || is_out_of_place))
    }
}

/// `Total`, `Summe:` or `Total (12 items)`, but not `Total Energies`.
#[inline]
fn is_total_word(text: &str) -> bool {
    // Most cells are ruled out by their first letter.
    if !matches!(
        text.as_bytes()[0] | 0x20,
        b'c' | b'e' | b'g' | b'i' | b'k' | b'r' | b's' | b't' | 0x80..
    ) {
        return false;
    }
    let word = text.split([':', '(']).next().unwrap_or(text).trim_ascii_end();
    TOTAL_WORDS.iter().any(|total| word.eq_ignore_ascii_case(total))
}
