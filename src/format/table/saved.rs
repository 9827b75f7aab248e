//! The rows of workbooks, kept in one temporary file between the two passes.

use std::collections::HashMap;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};

use super::row::{Mark, Row, Span, Visit};
use super::xlsx::NO_VALUE;
use crate::error::{Error, IoContext, Result};
use crate::storage::temporary::{self, Scratch, USING_IT};

/// A workbook's cells are never [`Mark::Escaped`].
const MARKS: [Mark; 3] = [Mark::Bare, Mark::Text, Mark::Native];

#[derive(Default)]
pub struct SavedRows {
    file: Option<Scratch>,
    /// By the number of its member: where each table starts, and how many rows it has.
    tables: HashMap<usize, (u64, u64)>,
}

impl SavedRows {
    /// Keeps the rows that `read` shows to `visit`.
    pub(super) fn record<T>(
        &mut self,
        table: usize,
        visit: Visit,
        read: impl FnOnce(Visit) -> Result<T>,
    ) -> Result<T> {
        let file = self.file.take().map_or_else(temporary::scratch, Ok).cannot("read")?;
        let mut out = BufWriter::with_capacity(128 * 1024, self.file.insert(file));
        let (start, mut count) = (out.stream_position().cannot(USING_IT)?, 0);
        let outcome = read(&mut |row| {
            count += 1;
            let head =
                [row.line as usize, row.fault.is_some().into(), row.spans.len(), row.text.len()];
            let spans = row.spans.iter().flat_map(|span| {
                [span.end, MARKS.iter().position(|mark| *mark == span.mark).unwrap_or(0)]
            });
            let numbers = head.into_iter().chain(spans).try_for_each(|number| {
                out.write_all(&u32::try_from(number).map_err(io::Error::other)?.to_le_bytes())
            });
            numbers.and_then(|()| out.write_all(row.text.as_bytes())).cannot(USING_IT)?;
            visit(row)
        })?;
        out.flush().cannot(USING_IT)?;
        drop(out);
        self.tables.insert(table, (start, count));
        Ok(outcome)
    }

    pub(super) fn replay(&self, table: usize, visit: Visit) -> Result<()> {
        let (file, (start, count)) = self
            .file
            .as_ref()
            .zip(self.tables.get(&table))
            .ok_or_else(|| Error::input("it changed while it was being read"))?;
        let (mut source, mut text, mut spans) = (
            BufReader::with_capacity(128 * 1024, file.rewound().cannot(USING_IT)?),
            String::new(),
            Vec::<Span>::new(),
        );
        source.seek(SeekFrom::Start(*start)).cannot(USING_IT)?;
        for _ in 0..*count {
            let mut number = || {
                let mut bytes = [0; 4];
                source
                    .read_exact(&mut bytes)
                    .map(|()| u32::from_le_bytes(bytes) as usize)
                    .cannot(USING_IT)
            };
            let (line, has_fault, cells, length) =
                (number()?, number()? == 1, number()?, number()?);
            spans.clear();
            for _ in 0..cells {
                // One separator stands between cells.
                spans.push(Span {
                    start: spans.last().map_or(0, |last| last.end + 1),
                    end: number()?,
                    mark: MARKS[number()? % MARKS.len()],
                });
            }
            text.clear();
            source.by_ref().take(length as u64).read_to_string(&mut text).cannot(USING_IT)?;
            visit(Row {
                line: line as u64,
                text: &text,
                spans: &spans,
                fault: has_fault.then_some(NO_VALUE),
            })?;
        }
        Ok(())
    }
}
