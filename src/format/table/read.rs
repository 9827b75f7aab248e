//! The two passes over a table. Both find the header and pick out the data rows in the same way.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use super::column::Columns;
use super::convert::{self, Type};
use super::header::{self, Header, SAMPLE_ROWS};
use super::nest::{Filling, Nest};
use super::row::{Cell, Mark, Row, Rows};
use super::saved::SavedRows;
use super::write::CsvEncoder;
use super::{csv, xlsx};
use crate::error::{Error, IoContext, Result, plural};
use crate::format::documents::FULL_BYTES;
use crate::format::raw::{self, Invalid, MAX_DOCUMENT_BYTES};
use crate::format::record::{Body, Record, Records, Take, Undecoded};
use crate::format::{Format, Member, Reading, Survey};
use crate::storage::temporary;

pub static CSV: Format = Format {
    name: "csv",
    extensions: &["csv"],
    is_untyped: true,
    survey,
    read,
    encoder: Some(|writing| CsvEncoder::for_file(writing, b',')),
};

pub static TSV: Format = Format {
    name: "tsv",
    extensions: &["tsv", "tab"],
    encoder: Some(|writing| CsvEncoder::for_file(writing, b'\t')),
    ..CSV
};

pub static XLSX: Format =
    Format { name: "xlsx", extensions: &["xlsx", "xlsm"], encoder: None, ..CSV };

/// What the user says of a table's shape.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub separator: Option<u8>,
    pub sheet: Option<String>,
    pub skip_lines: u64,
    pub header: Header,
    /// Names are `name.type()`, as mongoimport has them.
    pub names_have_types: bool,
    pub numbers_are_indexes: bool,
    /// Whether a row may have fewer cells than the header.
    pub allows_short_rows: bool,
    /// Names are kept whole rather than nested at their dots.
    pub is_flat: bool,
    /// If there are any, only these columns are read, by name in any case or by number from 1. They are flat, and named as here.
    pub picked: Vec<String>,
}

enum Source<'a> {
    Text {
        text: Box<dyn Read + 'a>,
        prefers_tabs: bool,
    },
    /// Its rows are also set aside, since unpacking and parsing it is most of the work.
    Workbook(File, &'a mut SavedRows, usize),
    Saved(&'a SavedRows, usize),
}

impl<'a> Source<'a> {
    fn text(member: Member<'a>, reading: &Reading) -> Result<Self> {
        Ok(Self::Text { prefers_tabs: *member.format == TSV, text: reading.text(member.bytes)? })
    }
}

/// What the first rows tell.
struct Shape {
    /// Each column's place in a row, its name, and the type that the header states.
    fields: Vec<(usize, String, Option<Type>)>,
    is_named: Vec<bool>,
    header: Vec<String>,
    /// As it stands in the file, for the rejects.
    header_text: Arc<str>,
    fewest_cells: usize,
    /// Where every cell is quoted, `""` is only an empty cell.
    quotes_everything: bool,
    remarks: Vec<String>,
}

impl Shape {
    /// Also returns the number of the first row of data.
    fn of(rows: &[Row], layout: &Layout, is_workbook: bool) -> Result<(Self, usize)> {
        let (header, first): (Vec<_>, _) = match &layout.header {
            Header::Absent(names) => (names.clone(), 0),
            wanted => {
                let index = header::find(rows, wanted)?;
                (
                    rows[index]
                        .cells()
                        .take(rows[index].width())
                        .map(|cell| cell.text(false).trim().to_owned())
                        .collect(),
                    index + 1,
                )
            }
        };
        let data = &rows[first..];
        let width = if header.is_empty() { rows[0].spans.len() } else { header.len() };
        let mut remarks = Vec::new();
        if first > 1 {
            remarks.push(format!(
                "{} above the header on line {} skipped: {:?}",
                plural(first as u64 - 1, "row"),
                rows[first - 1].line,
                rows[0].text.chars().take(60).collect::<String>()
            ));
        }
        let mut names = Vec::new();
        for place in 0..width {
            names.push(match header.get(place).filter(|name| !name.is_empty()) {
                Some(name) if layout.names_have_types => {
                    Some(header::split_type(name).map(|(name, stated)| (name.to_owned(), stated))?)
                }
                Some(name) => {
                    Some((name[usize::from(convert::has_guard(name))..].to_owned(), None))
                }
                None if !header.is_empty() && data.iter().all(|row| row.cell(place).is_blank()) => {
                    None
                }
                None => {
                    remarks.extend((!header.is_empty()).then(|| {
                        format!("column {} has no name, so it is field{place}", place + 1)
                    }));
                    Some((format!("field{place}"), None))
                }
            });
        }
        let is_named = names.iter().map(Option::is_some).collect();
        let mut fields: Vec<_> = names
            .into_iter()
            .enumerate()
            .filter_map(|(place, name)| name.map(|(name, stated)| (place, name, stated)))
            .collect();
        if !layout.picked.is_empty() {
            let place_of = |wanted: &String| {
                let by_name = fields
                    .iter()
                    .find(|(_, name, _)| name.to_lowercase() == wanted.to_lowercase())
                    .map(|(place, ..)| *place);
                by_name.or(wanted
                    .parse::<usize>()
                    .ok()
                    .filter(|number| (1..=width).contains(number))
                    .map(|number| number - 1))
            };
            remarks.extend(
                layout
                    .picked
                    .iter()
                    .filter(|wanted| place_of(wanted).is_none())
                    .map(|wanted| format!("there is no column {wanted}")),
            );
            fields = layout
                .picked
                .iter()
                .filter_map(|wanted| Some((place_of(wanted)?, wanted.clone(), None)))
                .collect();
        }
        let quotes_everything = rows
            .iter()
            .skip(first.saturating_sub(1))
            .flat_map(|row| row.cells())
            .all(|cell| cell.mark != Mark::Bare);
        let fewest_cells = if is_workbook || layout.allows_short_rows { 0 } else { width };
        let header = if first > 0 { header } else { Vec::new() };
        let header_text = rows[..first].last().map_or("", |row| row.text).into();
        Ok((
            Self {
                fields,
                is_named,
                header,
                header_text,
                fewest_cells,
                quotes_everything,
                remarks,
            },
            first,
        ))
    }

    /// Files that were joined with `cat` repeat their header.
    #[inline]
    fn is_header_again(&self, row: Row) -> bool {
        self.header.len() > 1
            && self.header.iter().enumerate().all(|(place, name)| {
                row.cell(place).trimmed().trim_start_matches('\u{FEFF}') == name
            })
    }

    /// Why the row cannot be a record.
    #[inline]
    fn fault(&self, row: Row) -> Option<String> {
        let is_unnamed = |place: &usize| {
            self.is_named.get(*place) != Some(&true) && !row.cell(*place).is_blank()
        };
        match (row.fault, (0..row.spans.len()).find(is_unnamed)) {
            (Some(fault), _) => Some(fault.into()),
            (_, Some(place)) => Some(format!(
                "cell {} has a value, but its column has no name; is a separator in a cell not quoted?",
                place + 1
            )),
            _ if row.spans.len() < self.fewest_cells => Some(format!(
                "the row has {}, not {}; -RAGGED takes the rest as empty",
                plural(row.spans.len() as u64, "cell"),
                self.fewest_cells
            )),
            _ => None,
        }
    }
}

/// Shows `visit` each row of data. Returns remarks.
fn data_rows(
    source: Source,
    layout: &Layout,
    mut visit: impl FnMut(&Arc<Shape>, Row) -> Result<()>,
) -> Result<Vec<String>> {
    const SAMPLE_BYTES: usize = 8 * 1024 * 1024;
    let is_workbook = !matches!(source, Source::Text { .. });
    let (mut sample, mut shape, mut repeats) = (Rows::default(), None, 0);
    let mut take = |shape: &Arc<Shape>, row: Row| {
        let is_repeat = shape.is_header_again(row);
        repeats += u64::from(is_repeat);
        if is_repeat { Ok(()) } else { visit(shape, row) }
    };
    let start = |sample: Rows, take: &mut dyn FnMut(&Arc<Shape>, Row) -> Result<()>| {
        let rows: Vec<_> = sample.iter().collect();
        let (shape, first) = Shape::of(&rows, layout, is_workbook)?;
        let shape = Arc::new(shape);
        rows[first..].iter().try_for_each(|row| take(&shape, *row)).map(|()| Some(shape))
    };
    let mut each = |row: Row| {
        // A lone `""` is a record of empty text.
        let is_blank = row.fault.is_none()
            && row.cells().all(Cell::is_blank)
            && !(row.spans.len() == 1 && row.spans[0].mark == Mark::Quoted);
        match &shape {
            _ if is_blank || row.line <= layout.skip_lines => {}
            Some(shape) => take(shape, row)?,
            None => {
                sample.push(row);
                if sample.count() == SAMPLE_ROWS
                    || (sample.text.len() > SAMPLE_BYTES && sample.count() > 1)
                {
                    shape = start(std::mem::take(&mut sample), &mut take)?;
                }
            }
        }
        Ok(())
    };
    let mut remarks = Vec::from_iter(match source {
        Source::Text { text, prefers_tabs } => {
            csv::rows(text, layout.separator, prefers_tabs, &mut each).map(|()| None)?
        }
        Source::Workbook(file, saved, table) => saved
            .record(table, &mut each, |visit| xlsx::rows(file, layout.sheet.as_deref(), visit))?,
        Source::Saved(saved, table) => saved.replay(table, &mut each).map(|()| None)?,
    });
    if sample.count() > 0 {
        shape = start(sample, &mut take)?;
    }
    remarks.extend(shape.iter().flat_map(|shape| shape.remarks.clone()));
    remarks.extend(
        (repeats > 0).then(|| format!("{} that repeat the header skipped", plural(repeats, "row"))),
    );
    Ok(remarks)
}

fn survey(member: Member, survey: &mut Survey) -> Result<()> {
    let Survey { reading, columns, workbooks, remarks, .. } = survey;
    let (name, layout) = (member.name.clone(), &reading.layout);
    let mut remark = |remark: String| remarks.push(format!("{name}: {remark}"));
    let source = match *member.format == XLSX {
        true => Source::Workbook(
            temporary::copy_of(member.bytes).cannot("read")?,
            workbooks,
            member.number,
        ),
        false => Source::text(member, reading)?,
    };
    let mut places: Option<Vec<(usize, usize)>> = None;
    let (mut totals, mut last_line) = (Vec::new(), 0);
    let remarks = data_rows(source, layout, |shape, row| {
        let places = match &mut places {
            Some(places) => places,
            None => {
                columns.may_have_decimal_commas |= row.spans.get(1).is_some_and(|second| {
                    row.text[..second.start].trim_end_matches(['"', ' ']).ends_with(';')
                });
                if let Some((_, name, _)) = shape.fields.iter().find(|(_, name, _)| {
                    !layout.numbers_are_indexes && name.split('.').skip(1).any(|key| key == "0")
                }) {
                    remark(format!(
                        "the column {name} makes a field named 0; `import --useArrayIndexFields` makes an array"
                    ));
                }
                let (mut nest, mut found) = (Nest::default(), Vec::new());
                for &(place, ref name, ref stated) in &shape.fields {
                    let stored = columns.as_stored(name).to_owned();
                    if stored != *name {
                        remark(format!(
                            "the column {name} goes into the field {stored}, which the collection has"
                        ));
                    }
                    found.push((place, columns.add(&stored, stated.clone())?));
                    nest.add(&stored, place, 0, layout.is_flat || !layout.picked.is_empty())?;
                }
                places.insert(found)
            }
        };
        if shape.fault(row).is_none() {
            places
                .iter()
                .for_each(|(place, column)| columns.observe(*column, row.cell(*place), row.line));
            last_line = row.line;
            let (place, column) = places.first().copied().unwrap_or_default();
            let first = row.cell(place).trimmed();
            let is_total = ["total", "total:", "totals", "grand total"]
                .iter()
                .any(|word| first.eq_ignore_ascii_case(word));
            if is_total
                && row.cells().any(header::is_value)
                && totals.len() < 2
                && !columns.is_stated(column)
            {
                totals.push(row.line);
            }
        }
        Ok(())
    })?;
    remarks.into_iter().for_each(remark);
    if totals == [last_line] {
        return Err(Error::input(format!(
            "line {last_line} is a \"Total\" row rather than a record"
        ))
        .then("Remove it, or to keep it state the first column's type with -COLUMNTYPES"));
    }
    Ok(())
}

/// Rows are cut apart here, and left for other threads to convert.
fn read(member: Member, survey: &Arc<Survey>, records: &mut dyn Records) -> Result<()> {
    let source = match *member.format == XLSX {
        true => Source::Saved(&survey.workbooks, member.number),
        false => Source::text(member, &survey.reading)?,
    };
    let (mut converter, mut rows) = (None::<Arc<Converter>>, Rows::default());
    let read = data_rows(source, &survey.reading.layout, |shape, row| {
        let converter = match &mut converter {
            Some(converter) => converter,
            none => none.insert(Converter::new(shape, survey)?.into()),
        };
        let is_huge_fault = row.text.len() > FULL_BYTES && shape.fault(row).is_some();
        // Not straight after the row that fills them, when the first rows are still held as a sample.
        if is_huge_fault || Undecoded::is_full(rows.count(), converter.size_of(&rows)) {
            records.defer(converter.undecoded(std::mem::take(&mut rows)))?;
        }
        if is_huge_fault {
            // It is copied only into its reject.
            return converter.convert([row], &mut |line, record| records.take(line, record));
        }
        rows.push(row);
        Ok(())
    });
    converter
        .map_or(Ok(()), |converter| records.defer(converter.undecoded(rows)))
        .and(read.map(drop))
}

/// Makes documents of one table's rows.
struct Converter {
    shape: Arc<Shape>,
    survey: Arc<Survey>,
    nest: Nest,
    /// What the names and types add to each row.
    row_overhead: usize,
}

impl Converter {
    fn new(shape: &Arc<Shape>, survey: &Arc<Survey>) -> Result<Self> {
        let (columns, layout): (&Columns, _) = (&survey.columns, &survey.reading.layout);
        let mut nest = Nest::default();
        for (place, name, _) in &shape.fields {
            let name = columns.as_stored(name);
            let column = columns
                .find(name)
                .ok_or_else(|| Error::input("it changed while it was being read"))?;
            nest.add(name, *place, column, layout.is_flat || !layout.picked.is_empty())?;
        }
        let row_overhead = shape.fields.iter().map(|(_, name, _)| name.len() + 6).sum();
        Ok(Self { shape: shape.clone(), survey: survey.clone(), nest, row_overhead })
    }

    fn size_of(&self, rows: &Rows) -> usize {
        rows.text.len() + (rows.count() * self.row_overhead).max(rows.spans.len())
    }

    fn undecoded(self: &Arc<Self>, rows: Rows) -> Undecoded {
        let (converter, records, bytes) = (self.clone(), rows.count(), self.size_of(&rows));
        Undecoded {
            records,
            bytes,
            decode: Box::new(move |take| converter.convert(rows.iter(), take)),
        }
    }

    fn convert<'a>(&self, rows: impl IntoIterator<Item = Row<'a>>, take: Take) -> Result<()> {
        let (shape, mut document, mut scratch) = (&self.shape, Vec::new(), String::new());
        for row in rows {
            let cell_at = |place| {
                Some(row.cell(place))
                    .filter(|cell| !(shape.quotes_everything && cell.raw.is_empty()))
                    .unwrap_or(Cell::EMPTY)
            };
            let mut filling = Filling {
                columns: &self.survey.columns,
                cell_at,
                scratch: &mut scratch,
                numbers_are_indexes: self.survey.reading.layout.numbers_are_indexes,
            };
            document.clear();
            raw::open(&mut document);
            let fault = shape
                .fault(row)
                .or_else(|| self.nest.put_children(&mut filling, &mut document).err());
            raw::close(&mut document, 0);
            let too_big =
                || (document.len() > MAX_DOCUMENT_BYTES).then(|| Invalid::TooBig.to_string());
            let Some(reason) = fault.or_else(too_big) else {
                take(row.line, Record::Document(&document))?;
                continue;
            };
            document = Vec::new();
            let body = Body::Row { text: row.text.into(), header: shape.header_text.clone() };
            take(row.line, Record::Bad(Error::input(reason), body))?;
        }
        Ok(())
    }
}
