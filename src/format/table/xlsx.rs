//! The rows of one sheet of a workbook.

use std::fmt::Write;
use std::fs::File;
use std::io::BufReader;

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx};

use super::row::{MAX_COLUMNS, Mark, Row, Span, Visit, too_many_columns};
use crate::error::{Error, IoContext, Result};

/// Everything but the sheets is held in memory.
const MAX_HELD_BYTES: u64 = 256 * 1024 * 1024;
const MAX_SHEET_BYTES: u64 = 8 * 1024 * 1024 * 1024;

pub(super) const NO_VALUE: &str =
    "a formula has no saved value; open the workbook in a spreadsheet and save it";

fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::input(format!("the workbook cannot be read: {error}"))
}

fn check_size(file: &File) -> Result<()> {
    let mut archive = zip::ZipArchive::new(file).map_err(unreadable)?;
    for index in 0..archive.len() {
        let part = archive.by_index_raw(index).map_err(unreadable)?;
        let is_streamed = [&b"xl/worksheets/"[..], b"xl/media/"]
            .iter()
            .any(|folder| part.name_raw().starts_with(folder));
        if part.size() > if is_streamed { MAX_SHEET_BYTES } else { MAX_HELD_BYTES } {
            return Err(unreadable(
                "it unpacks past the limit of 8 GiB a sheet or 256 MiB of shared text; save it as CSV",
            ));
        }
    }
    Ok(())
}

type Workbook = Xlsx<BufReader<File>>;

/// Whether two of its first rows have two cells each, which a cover or a page of notes lacks.
fn holds_a_table(workbook: &mut Workbook, name: &str) -> Result<bool> {
    let mut cells = workbook.worksheet_cells_reader(name).map_err(unreadable)?;
    let (mut last_row, mut wide_rows) = (None, Vec::new());
    while wide_rows.len() < 2
        && let Some(cell) =
            cells.next_cell().map_err(unreadable)?.filter(|cell| cell.get_position().0 < 100)
    {
        let row = Some(cell.get_position().0);
        if *cell.get_value() != DataRef::Empty
            && std::mem::replace(&mut last_row, row) == row
            && wide_rows.last() != Some(&row)
        {
            wide_rows.push(row);
        }
    }
    Ok(wide_rows.len() == 2)
}

/// Also returns a remark, if others are left unread.
fn choose_sheet(workbook: &mut Workbook, wanted: Option<&str>) -> Result<(String, Option<String>)> {
    let sheets =
        workbook.sheets_metadata().iter().filter(|found| found.typ == SheetType::WorkSheet);
    let names: Vec<_> = sheets
        .filter(|found| wanted.is_some() || found.visible == SheetVisible::Visible)
        .map(|found| found.name.clone())
        .collect();
    let mut fitting = Vec::new();
    for name in &names {
        if wanted.map_or_else(
            || Ok(names.len() == 1 || holds_a_table(workbook, name)?),
            |wanted| Ok::<_, Error>(name.to_lowercase() == wanted.to_lowercase()),
        )? {
            fitting.push(name.clone());
        }
    }
    match &fitting[..] {
        [name] => Ok((
            name.clone(),
            (wanted.is_none() && names.len() > 1).then(|| {
                format!("only the sheet {name:?} holds a table, so the others are not read")
            }),
        )),
        _ => Err(Error::input(format!(
            "say which sheet to read, with -SHEET; there are: {}",
            names.join(", ")
        ))),
    }
}

/// Returns a remark if there are other sheets.
pub fn rows(file: File, sheet: Option<&str>, visit: Visit) -> Result<Option<String>> {
    check_size(&file)?;
    std::io::Seek::rewind(&mut &file).cannot("read")?;
    let mut workbook = Xlsx::new(BufReader::new(file)).map_err(unreadable)?;
    let (name, remark) = choose_sheet(&mut workbook, sheet)?;
    let name = &name;
    let mut cells = workbook.worksheet_cells_reader(name).map_err(unreadable)?;
    let (mut text, mut spans, mut line, mut fault) = (String::new(), Vec::new(), 0, None);
    loop {
        let cell = cells.next_cell_with_formula().map_err(unreadable)?;
        let next_line = cell.as_ref().map(|cell| u64::from(cell.pos.0) + 1);
        if next_line != Some(line) {
            visit(Row { line, text: &text, spans: &spans, fault: fault.take() })?;
            text.clear();
            spans.clear();
        }
        let (Some(cell), Some(next_line)) = (cell, next_line) else { break };
        line = next_line;
        let column = cell.pos.1 as usize;
        if column >= MAX_COLUMNS || column < spans.len() {
            return Err(too_many_columns().at(format_args!("row {line} is out of order, or")));
        }
        if cell.formula.is_some() && cell.value == DataRef::Empty {
            fault = Some(NO_VALUE);
        }
        while spans.len() <= column {
            if !spans.is_empty() {
                text.push('\t');
            }
            spans.push(Span { start: text.len(), end: text.len(), mark: Mark::Bare });
        }
        let mark = write_value(&cell.value, &mut text);
        spans[column] = Span { end: text.len(), mark, ..spans[column] };
    }
    Ok(remark)
}

fn write_value(value: &DataRef, out: &mut String) -> Mark {
    let start = out.len();
    // Writing to a string cannot fail.
    let _ = match value {
        DataRef::Empty => Ok(()),
        DataRef::Int(number) => write!(out, "{number}"),
        DataRef::Float(number) if number.abs() < 1e15 && number.fract() == 0.0 => {
            write!(out, "{}", *number as i64)
        }
        DataRef::Float(number) => out.write_str(zmij::Buffer::new().format(*number)),
        DataRef::Bool(truth) => write!(out, "{truth}"),
        DataRef::DateTime(moment) => write_moment(moment, out),
        DataRef::Error(error) => write!(out, "{error}"),
        DataRef::SharedString(text) => out.write_str(text),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            out.write_str(text)
        }
    };
    match value {
        _ if out.len() == start => Mark::Bare,
        DataRef::Int(_) | DataRef::Float(_) | DataRef::DateTime(_) | DataRef::DateTimeIso(_) => {
            Mark::Native
        }
        _ => Mark::Text,
    }
}

fn write_moment(moment: &ExcelDateTime, out: &mut String) -> std::fmt::Result {
    let millis = if moment.is_duration() || moment.as_f64() < 1.0 {
        // A time with no day stays text, as it would from CSV.
        let millis = (moment.as_f64().abs() * 86_400_000.0).round() as u64;
        let sign = if moment.as_f64() < 0.0 { "-" } else { "" };
        write!(
            out,
            "{sign}{:02}:{:02}:{:02}",
            millis / 3_600_000,
            millis / 60_000 % 60,
            millis / 1000 % 60
        )?;
        millis % 1000
    } else {
        let (year, month, day, hour, minute, second, millis) = moment.to_ymd_hms_milli();
        write!(out, "{year:04}-{month:02}-{day:02}")?;
        if (hour, minute, second, millis) != (0, 0, 0, 0) {
            write!(out, "T{hour:02}:{minute:02}:{second:02}")?;
        }
        millis.into()
    };
    if millis > 0 { write!(out, ".{millis:03}") } else { Ok(()) }
}
