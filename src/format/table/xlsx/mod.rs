//! The rows of one sheet of a workbook. Read here, since calamine holds shared strings and styles
//! in memory, and any text whole, with no limit.

mod package;
mod strings;
mod styles;
mod write;

use std::collections::HashMap;
use std::ops::ControlFlow::{self, Break, Continue};

use package::{
    MAX_HELD_BYTES, MAX_STREAMED_BYTES, MAX_TEXT_BYTES, Node, Package, attribute, too_large,
    unreadable,
};
use strings::{SharedStrings, Text};
use styles::Style;
pub use write::SheetEncoder;

use super::Layout;
use super::header::is_value;
use super::number::{Size, plain_size};
use super::row::{MAX_COLUMNS, Mark, Row, Rows, Span, Visit, too_many_columns};
use crate::error::{Error, IoContext, Result};
use crate::format::documents::{FULL_BYTES, FULL_RECORDS};
use crate::format::xml::plain::Tag;
use crate::runtime::task::side_by_side;
use crate::storage::temporary::{Scratch, USING_IT};

pub(super) const NO_VALUE: &str =
    "a formula has no saved value; open the workbook in a spreadsheet and save it";

struct Sheet {
    name: String,
    path: String,
    is_visible: bool,
}

struct Workbook {
    package: Package,
    /// Where relative paths start.
    folder: String,
    strings: SharedStrings,
    styles: Vec<Style>,
    counts_from_1904: bool,
    /// A program that cannot calculate has written it, with 0 for each formula.
    is_uncalculated: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Type {
    #[default]
    Unstated,
    Number,
    Shared,
    Bool,
    Date,
    Text,
}

#[derive(Default)]
struct Cell {
    line: u32,
    /// From 1.
    column: usize,
    kind: Type,
    style: Option<usize>,
    has_formula: bool,
    has_value: bool,
}

/// The paths of the parts of one type that a part refers to, by their ids.
fn relations(package: &mut Package, part: &str, kind: &str) -> Result<HashMap<String, String>> {
    let (folder, name) = split_path(part);
    let mut paths = HashMap::new();
    package.walk(&format!("{folder}_rels/{name}.rels"), MAX_HELD_BYTES, |node| {
        if let Node::Start("Relationship", tag) = node
            && attribute(tag, "Type")?.is_some_and(|found| found.ends_with(kind))
            && let (Some(id), Some(path)) = (attribute(tag, "Id")?, attribute(tag, "Target")?)
        {
            paths.insert(id.into_owned(), path.into_owned());
        }
        Ok(Continue(()))
    })?;
    Ok(paths)
}

fn split_path(path: &str) -> (&str, &str) {
    path.split_at(path.rfind('/').map_or(0, |slash| slash + 1))
}

impl Cell {
    /// A cell with no address follows `self`.
    fn next(&self, tag: Tag) -> Result<Self> {
        let mut cell = Self { line: self.line, column: self.column + 1, ..Self::default() };
        if tag.rest().is_empty() {
            return Ok(cell);
        }
        for found in tag.attributes().with_checks(false) {
            let found = found.map_err(unreadable)?;
            match (found.key.as_ref(), &*found.value) {
                ("r", address) => {
                    let line = address.trim_start_matches(|it: char| it.is_ascii_alphabetic());
                    let letters = address.bytes().take(address.len() - line.len()).take(4);
                    cell.column = letters.fold(0, |sum, it| sum * 26 + usize::from(it & 31));
                    cell.line = line_number(line)?;
                }
                ("s", index) => cell.style = index.parse().ok(),
                ("t", "n") => cell.kind = Type::Number,
                ("t", "s") => cell.kind = Type::Shared,
                ("t", "b") => cell.kind = Type::Bool,
                ("t", "d") => cell.kind = Type::Date,
                ("t", _) => cell.kind = Type::Text,
                _ => {}
            }
        }
        Ok(cell)
    }
}

fn line_number(text: &str) -> Result<u32> {
    text.parse()
        .ok()
        .filter(|line| *line > 0)
        .ok_or_else(|| unreadable("a row has no valid number"))
}

impl Workbook {
    fn open(file: Scratch) -> Result<(Self, Vec<Sheet>)> {
        let mut package = Package::open(file)?;
        let main = relations(&mut package, "", "/officeDocument")?.into_values().min();
        let main = main.ok_or_else(|| unreadable("it names no main part"))?;
        let main = main.trim_start_matches('/');
        let mut paths = relations(&mut package, main, "/worksheet")?;
        let (mut sheets, mut counts_from_1904, mut is_uncalculated) = (Vec::new(), false, false);
        let folder = split_path(main).0.to_owned();
        package.walk(main, MAX_HELD_BYTES, |node| {
            match node {
                Node::Start("workbookPr", tag) => {
                    counts_from_1904 =
                        matches!(attribute(tag, "date1904")?.as_deref(), Some("1" | "true"));
                }
                Node::Start("sheet", tag)
                    if let Some(path) = attribute(tag, "id")?.and_then(|id| paths.remove(&*id)) =>
                {
                    sheets.push(Sheet {
                        name: attribute(tag, "name")?.unwrap_or_default().into_owned(),
                        path,
                        is_visible: attribute(tag, "state")?.is_none_or(|it| it == "visible"),
                    });
                }
                Node::Start("calcPr", tag) => {
                    is_uncalculated =
                        matches!(attribute(tag, "fullCalcOnLoad")?.as_deref(), Some("1" | "true"));
                }
                _ => {}
            }
            Ok(Continue(()))
        })?;
        drop(paths);
        let styles = styles::read(&mut package, &format!("{folder}styles.xml"))?;
        let strings = SharedStrings::read(&mut package, &format!("{folder}sharedStrings.xml"))?;
        Ok((Self { package, folder, strings, styles, counts_from_1904, is_uncalculated }, sheets))
    }

    fn rows(
        &mut self,
        sheet: &Sheet,
        mut visit: impl FnMut(Row) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let Self { package, folder, strings, styles, counts_from_1904, is_uncalculated } = self;
        let path = &sheet.path;
        let path = path.strip_prefix('/').map_or(format!("{folder}{path}"), str::to_owned);
        let (mut cell, mut content, mut total) = (Cell::default(), Text::default(), 0);
        let (mut text, mut spans, mut line, mut fault) = (String::new(), Vec::new(), 0, None);
        package.walk(&path, MAX_STREAMED_BYTES, |node| {
            match node {
                Node::Start("row", tag) => {
                    let stated = attribute(tag, "r")?.map(|it| line_number(&it)).transpose()?;
                    (cell.line, cell.column) = (stated.unwrap_or(cell.line.saturating_add(1)), 0);
                }
                Node::Start("c", tag) => {
                    cell = cell.next(tag)?;
                    content.clear();
                }
                Node::Start("f", _) => cell.has_formula = true,
                // An inline string may come with a `v` that repeats it.
                Node::Start("is", _) => {
                    cell.kind = Type::Text;
                    content.clear();
                }
                Node::End("is") => cell.has_value = true,
                Node::Start("v", _) if cell.has_value => {}
                Node::End("v") => {
                    cell.has_value |= cell.kind == Type::Text || !content.value.is_empty();
                    content.add(node)?;
                }
                Node::End("c" | "sheetData") => {
                    let is_last = matches!(node, Node::End("sheetData"));
                    if is_last || line != u64::from(cell.line) {
                        total += text.len() as u64;
                        let row = Row { line, text: &text, spans: &spans, fault: fault.take() };
                        if visit(row)?.is_break() || is_last {
                            return Ok(Break(()));
                        }
                        line = cell.line.into();
                        text.clear();
                        spans.clear();
                    }
                    if cell.column > MAX_COLUMNS || cell.column <= spans.len() {
                        let place = format_args!("row {line} is out of order, or");
                        return Err(too_many_columns().at(place));
                    }
                    let lacks_value =
                        || !cell.has_value || *is_uncalculated && content.value == "0";
                    fault = fault.or((cell.has_formula && lacks_value()).then_some(NO_VALUE));
                    while spans.len() < cell.column {
                        if !spans.is_empty() {
                            text.push('\t');
                        }
                        spans.push(Span { start: text.len(), end: text.len(), mark: Mark::Bare });
                    }
                    let start = text.len();
                    let style = cell.style.and_then(|it| styles.get(it)).unwrap_or(&Style::Number);
                    let mark = write(
                        cell.kind,
                        style,
                        &content.value,
                        strings,
                        *counts_from_1904,
                        &mut text,
                    )
                    .map_err(|error| error.at(format_args!("row {line}")))?;
                    if text.len() > start {
                        spans[cell.column - 1] = Span { start, end: text.len(), mark };
                    }
                    // Shared strings let a small sheet stand for any amount of text.
                    if text.len() > MAX_TEXT_BYTES {
                        return Err(too_large(&format!("row {line}"), MAX_TEXT_BYTES as u64));
                    } else if total > MAX_STREAMED_BYTES {
                        return Err(too_large("the sheet's text", MAX_STREAMED_BYTES));
                    }
                }
                _ => content.add(node)?,
            }
            Ok(Continue(()))
        })
    }

    fn content(&mut self, sheet: &Sheet) -> Result<Content> {
        let (mut filled_rows, mut table_rows) = (0, 0);
        self.rows(sheet, |row| {
            filled_rows += u8::from(row.filled() > 0);
            table_rows += u8::from(row.filled() > 1 || row.cells().any(is_value));
            Ok(if table_rows == 2 || filled_rows == 100 { Break(()) } else { Continue(()) })
        })?;
        Ok(match (table_rows, filled_rows) {
            (2, _) | (_, 100) => Content::Table,
            (_, 0) => Content::Empty,
            _ => Content::Notes,
        })
    }
}

#[derive(PartialEq)]
enum Content {
    Empty,
    /// A few lines of text, as on a cover.
    Notes,
    Table,
}

fn write(
    kind: Type,
    style: &Style,
    content: &str,
    strings: &mut SharedStrings,
    counts_from_1904: bool,
    out: &mut String,
) -> Result<Mark> {
    let invalid = || unreadable("a cell's value does not fit its type");
    match (kind, content.trim_ascii()) {
        // Most numbers are written in the shortest way already.
        (Type::Unstated | Type::Number, text)
            if *style == Style::Number
                && plain_size(text)
                    .is_some_and(|size| size == Size::Int32 || !text.ends_with('0')) =>
        {
            out.push_str(text);
            return Ok(Mark::Native);
        }
        (Type::Unstated | Type::Number, text) if let Ok(number) = text.parse() => {
            return style.write((number, text), counts_from_1904, out).map_err(unreadable);
        }
        (Type::Text | Type::Unstated | Type::Date, _) => out.push_str(content),
        (_, "") => {}
        (Type::Shared, index) => {
            strings.append(index, out).ok_or_else(invalid)?.cannot(USING_IT)?;
        }
        (Type::Bool, truth) => out.push_str(match &*truth.to_ascii_lowercase() {
            "0" | "false" => "false",
            "1" | "true" => "true",
            _ => return Err(invalid()),
        }),
        (Type::Number, _) => return Err(invalid()),
    }
    Ok(if kind == Type::Date { Mark::Native } else { Mark::Text })
}

/// Reads the sheet that is named, else the first visible one that is no cover. Returns a warning
/// if others hold something too.
pub fn rows(file: Scratch, layout: &Layout, visit: Visit) -> Result<Option<String>> {
    let (mut workbook, sheets) = Workbook::open(file)?;
    let names = |sheets: &[&Sheet]| {
        sheets.iter().map(|sheet| format!("{:?}", sheet.name)).collect::<Vec<_>>().join(", ")
    };
    let which = |sheets: &[&Sheet]| {
        Error::input(format!("say which sheet to read, with -SHEET; there are: {}", names(sheets)))
    };
    let (all, mut filled, mut first_table) = (Vec::from_iter(&sheets), Vec::new(), None);
    let visible: Vec<_> = sheets.iter().filter(|sheet| sheet.is_visible).collect();
    if let Some(wanted) = &layout.sheet {
        let named = sheets.iter().find(|sheet| sheet.name.to_lowercase() == wanted.to_lowercase());
        filled.push(named.ok_or_else(|| which(&all))?);
    } else if visible.len() > 1 {
        for sheet in &visible {
            let content = workbook.content(sheet)?;
            first_table = first_table.or((content == Content::Table).then_some(filled.len()));
            filled.extend((content != Content::Empty).then_some(*sheet));
        }
    }
    if filled.len() > 1 && layout.needs_named_sheet {
        return Err(which(&filled));
    }
    let sheet = match filled.is_empty() {
        true => *visible.first().ok_or_else(|| which(&all))?,
        false => filled.remove(first_table.unwrap_or(0)),
    };
    for hidden in sheets.iter().filter(|sheet| !sheet.is_visible && layout.sheet.is_none()) {
        filled.extend((workbook.content(hidden)? != Content::Empty).then_some(hidden));
    }
    let parse = |send: &dyn Fn(Rows) -> Result<()>| {
        let mut rows = Rows::default();
        workbook.rows(sheet, |row| {
            rows.push(row);
            let is_full = rows.bytes() >= FULL_BYTES / 2 || rows.count() >= FULL_RECORDS;
            if is_full { send(std::mem::take(&mut rows)) } else { Ok(()) }.map(Continue)
        })?;
        send(rows)
    };
    side_by_side(parse, |rows| rows.iter().try_for_each(&mut *visit))?;
    Ok((!filled.is_empty()).then(|| {
        format!(
            "only the sheet {:?} is read, and not {}; -SHEET names one",
            sheet.name,
            names(&filled)
        )
    }))
}
