//! The rows of one sheet of a workbook. Read here, since calamine holds shared strings and styles
//! in memory, and any text whole, with no limit.

mod package;
mod strings;
mod styles;

use std::collections::HashMap;
use std::fs::File;
use std::ops::ControlFlow::{self, Break, Continue};

use package::{
    MAX_HELD_BYTES, MAX_STREAMED_BYTES, MAX_TEXT_BYTES, Node, Package, attribute, too_large,
    unreadable,
};
use quick_xml::events::BytesStart;
use strings::{SharedStrings, Text};
use styles::Style;

use super::row::{MAX_COLUMNS, Mark, Row, Span, Visit, too_many_columns};
use crate::error::{Error, IoContext, Result};
use crate::storage::temporary::USING_IT;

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
    style: Style,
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
    fn next(&self, tag: &BytesStart, styles: &[Style]) -> Result<Self> {
        let mut cell = Self { line: self.line, column: self.column + 1, ..Self::default() };
        for found in tag.attributes().with_checks(false) {
            let found = found.map_err(unreadable)?;
            match (found.key.as_ref(), &*found.value) {
                ("r", address) => {
                    let line = address.trim_start_matches(|it: char| it.is_ascii_alphabetic());
                    let letters = address.bytes().take(address.len() - line.len()).take(4);
                    cell.column = letters.fold(0, |sum, it| sum * 26 + usize::from(it & 31));
                    cell.line = line_number(line)?;
                }
                ("s", index) => {
                    let style = index.parse().ok().and_then(|index: usize| styles.get(index));
                    cell.style = style.copied().unwrap_or_default();
                }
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
    fn open(file: File) -> Result<(Self, Vec<Sheet>)> {
        let mut package = Package::open(file)?;
        let main = relations(&mut package, "", "/officeDocument")?.into_values().min();
        let main = main.ok_or_else(|| unreadable("it names no main part"))?;
        let main = main.trim_start_matches('/');
        let mut paths = relations(&mut package, main, "/worksheet")?;
        let (mut sheets, mut counts_from_1904) = (Vec::new(), false);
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
                Node::End("sheets") => return Ok(Break(())),
                _ => {}
            }
            Ok(Continue(()))
        })?;
        drop(paths);
        let styles = styles::read(&mut package, &format!("{folder}styles.xml"))?;
        let strings = SharedStrings::read(&mut package, &format!("{folder}sharedStrings.xml"))?;
        Ok((Self { package, folder, strings, styles, counts_from_1904 }, sheets))
    }

    fn rows(
        &mut self,
        sheet: &Sheet,
        mut visit: impl FnMut(Row) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let Self { package, folder, strings, styles, counts_from_1904 } = self;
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
                    cell = cell.next(tag, styles)?;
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
                    fault = fault.or((cell.has_formula && !cell.has_value).then_some(NO_VALUE));
                    while spans.len() < cell.column {
                        if !spans.is_empty() {
                            text.push('\t');
                        }
                        spans.push(Span { start: text.len(), end: text.len(), mark: Mark::Bare });
                    }
                    let start = text.len();
                    let mark = write(&cell, &content.value, strings, *counts_from_1904, &mut text)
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

    /// Whether two of its first rows have two cells each, which a cover or a page of notes lacks.
    fn holds_a_table(&mut self, sheet: &Sheet) -> Result<bool> {
        let mut wide_rows = 0;
        self.rows(sheet, |row| {
            let is_wide = row.cells().filter(|cell| !cell.raw.is_empty()).count() > 1;
            wide_rows += u8::from(is_wide && row.line <= 100);
            Ok(if wide_rows == 2 || row.line > 100 { Break(()) } else { Continue(()) })
        })?;
        Ok(wide_rows == 2)
    }
}

fn write(
    cell: &Cell,
    content: &str,
    strings: &mut SharedStrings,
    counts_from_1904: bool,
    out: &mut String,
) -> Result<Mark> {
    let invalid = || unreadable("a cell's value does not fit its type");
    match (cell.kind, content.trim_ascii()) {
        (Type::Unstated | Type::Number, text) if let Ok(number) = text.parse() => {
            cell.style.write(number, counts_from_1904, out).map_err(unreadable)?;
            return Ok(Mark::Native);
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
    Ok(if cell.kind == Type::Date { Mark::Native } else { Mark::Text })
}

/// Returns a remark if there are other sheets.
pub fn rows(file: File, wanted: Option<&str>, visit: Visit) -> Result<Option<String>> {
    let (mut workbook, mut sheets) = Workbook::open(file)?;
    sheets.retain(|sheet| wanted.is_some() || sheet.is_visible);
    let mut fitting = Vec::new();
    for sheet in &sheets {
        let fits = match wanted {
            Some(wanted) => sheet.name.to_lowercase() == wanted.to_lowercase(),
            None => sheets.len() == 1 || workbook.holds_a_table(sheet)?,
        };
        fitting.extend(fits.then_some(sheet));
    }
    let [sheet] = fitting[..] else {
        let names: Vec<_> = sheets.iter().map(|sheet| &*sheet.name).collect();
        return Err(Error::input(format!(
            "say which sheet to read, with -SHEET; there are: {}",
            names.join(", ")
        )));
    };
    workbook.rows(sheet, |row| visit(row).map(Continue))?;
    Ok((wanted.is_none() && sheets.len() > 1).then(|| {
        format!("only the sheet {:?} holds a table, so the others are not read", sheet.name)
    }))
}
