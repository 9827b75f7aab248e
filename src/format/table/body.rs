//! Picking the rows of data out of all the rows of a table. Both passes do so in the same way.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Layout;
use super::header::{Header, SAMPLE_ROWS};
use super::margins::{self, Footers, Margin};
use super::row::{Cell, Mark, Row, Rows};
use super::shape::Shape;
use crate::error::{Error, Result, plural};
use crate::format::Remarks;
use crate::runtime::trace::redact;

const SAMPLE_BYTES: usize = 8 * 1024 * 1024;
/// A longer run of rows that look like a footer is taken for records.
const MAX_FOOTER_ROWS: usize = 100;

/// Takes every row, and shows `visit` those of data. One that is to be rejected has a fault.
pub struct Body<'a, V> {
    layout: &'a Layout,
    is_workbook: bool,
    visit: V,
    sample: Rows,
    sample_gaps: Vec<bool>,
    /// Known once the sample is full.
    table: Option<(Arc<Shape>, Footers)>,
    /// The line after the last row, and whether that row was blank.
    next_line: u64,
    follows_blank: bool,
    /// The last rows, each on its own, for as long as they could be the footer.
    held: VecDeque<(Rows, Option<Margin>)>,
    repeated_headers: u64,
    empty_rows: u64,
    remarks: Remarks,
}

impl<'a, V: FnMut(&Arc<Shape>, Row) -> Result<()>> Body<'a, V> {
    pub fn new(layout: &'a Layout, is_workbook: bool, visit: V) -> Self {
        Self {
            layout,
            is_workbook,
            visit,
            sample: Rows::default(),
            sample_gaps: Vec::new(),
            table: None,
            next_line: 0,
            follows_blank: false,
            held: VecDeque::new(),
            repeated_headers: 0,
            empty_rows: 0,
            remarks: Remarks::default(),
        }
    }

    #[inline]
    pub fn add(&mut self, row: Row) -> Result<()> {
        // A lone `""` is a record of empty text.
        let is_blank = row.fault.is_none()
            && row.cells().all(Cell::is_blank)
            && !(row.spans.len() == 1 && row.spans[0].mark == Mark::Quoted);
        // A sheet leaves its empty rows out.
        let follows_gap = std::mem::replace(&mut self.follows_blank, is_blank)
            | (std::mem::replace(&mut self.next_line, row.line + 1) < row.line && self.is_workbook);
        if row.line <= self.layout.skip_lines {
            return Ok(());
        }
        if is_blank {
            self.empty_rows += u64::from(row.spans.len() > 1 && !self.is_workbook);
            return Ok(());
        }
        if self.table.is_some() {
            return self.add_below_header(row, follows_gap);
        }
        self.sample.push(row);
        self.sample_gaps.push(follows_gap);
        let (count, bytes) = (self.sample.count(), self.sample.bytes());
        if count == SAMPLE_ROWS || (bytes > SAMPLE_BYTES && count > 1) {
            self.start()?;
        }
        Ok(())
    }

    /// Finds the header in the sample, and passes the rest on.
    fn start(&mut self) -> Result<()> {
        let (sample, gaps) = (std::mem::take(&mut self.sample), self.sample_gaps.clone());
        let rows: Vec<_> = sample.iter().collect();
        let (shape, first) =
            Shape::of(&rows, &gaps, self.layout, self.is_workbook, &mut self.remarks)?;
        let units = match self.layout.skip_after_header {
            None if first > 0 => margins::unit_rows(&rows[first..], shape.width()),
            _ => 0,
        };
        let skipped = self.layout.skip_after_header.unwrap_or(0).min(rows.len() - first);
        let start = first + units + skipped;
        let footers = Footers::new(&rows[start..], shape.width(), self.is_workbook);
        self.table = Some((shape.into(), footers));
        if skipped > 0 {
            let count = plural(skipped as u64, "row");
            self.remarks.note(format!("{count} under the header skipped"));
        }
        rows[first..][..units].iter().try_for_each(|row| self.set_aside(*row, margins::UNITS))?;
        (start..rows.len()).try_for_each(|index| self.add_below_header(rows[index], gaps[index]))
    }

    #[inline]
    fn add_below_header(&mut self, row: Row, follows_gap: bool) -> Result<()> {
        let Some((shape, footers)) = &mut self.table else { return Ok(()) };
        if shape.is_header_again(row) {
            self.repeated_headers += 1;
            return Ok(());
        }
        if shape.is_other_header(row)
            && (self.layout.header == Header::Find || redact::is_masking())
        {
            let cause = format!("line {} is another header, with other columns", row.line);
            return Err(Error::input(cause)
                .then("Give the tables as separate files. If it is a record, give -HEADERLINE"));
        }
        let (margin, most_held) = match self.layout.skip_footer {
            Some(count) => (None, count),
            None => match footers.judge(row, follows_gap, !self.held.is_empty()) {
                None => (None, 0),
                margin => (margin, MAX_FOOTER_ROWS),
            },
        };
        if most_held > 0 {
            let mut copy = Rows::default();
            copy.push(row);
            self.held.push_back((copy, margin));
        }
        for (rows, margin) in self.held.drain(..self.held.len().saturating_sub(most_held)) {
            margin.into_iter().for_each(|margin| footers.withdraw(margin));
            rows.iter().try_for_each(|row| (self.visit)(shape, row))?;
        }
        if most_held == 0 { (self.visit)(shape, row) } else { Ok(()) }
    }

    fn set_aside(&mut self, row: Row, margin: Margin) -> Result<()> {
        let Some((shape, _)) = &self.table else { return Ok(()) };
        if !self.layout.is_like_mongoimport {
            return (self.visit)(shape, Row { fault: Some(margin.reason), ..row });
        }
        self.remarks.warn(format!("line {} is loaded, but {}", row.line, margin.warning));
        (self.visit)(shape, row)
    }

    /// Passes on the last rows. Returns what the user should be told.
    pub fn finish(mut self) -> Result<Remarks> {
        if self.sample.count() > 0 {
            self.start()?;
        }
        let mut skipped = 0;
        for (rows, margin) in std::mem::take(&mut self.held) {
            match margin {
                Some(margin) => rows.iter().try_for_each(|row| self.set_aside(row, margin))?,
                None => skipped += 1,
            }
        }
        for (count, which) in [
            (skipped, "at the end"),
            (self.repeated_headers, "that repeat the header"),
            (self.empty_rows, "of only separators"),
        ] {
            if count > 0 {
                self.remarks.note(format!("{} {which} skipped", plural(count, "row")));
            }
        }
        Ok(self.remarks)
    }
}
