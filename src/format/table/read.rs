//! The two passes over a table: one to choose the columns' types, and one to make documents.

use std::io::Read;
use std::sync::Arc;

use super::body::Body;
use super::column::Columns;
use super::csv::{self, Quotes};
use super::header::Header;
use super::nest::{Filling, Nest};
use super::row::{Cell, Mark, Row, Rows};
use super::saved::SavedRows;
use super::shape::{Field, Shape};
use super::write::CsvEncoder;
use super::xlsx;
use crate::error::{Error, IoContext, Result};
use crate::format::documents::FULL_BYTES;
use crate::format::raw::{self, Invalid, MAX_DOCUMENT_BYTES};
use crate::format::record::{self, Record, Records, Take, Undecoded};
use crate::format::{Format, Member, Reading, Remarks, Survey, path};
use crate::storage::temporary::{self, Scratch};

pub static CSV: Format = Format {
    name: "csv",
    extensions: &["csv"],
    is_untyped: true,
    is_binary: false,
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

pub static XLSX: Format = Format {
    name: "xlsx",
    extensions: &["xlsx", "xlsm"],
    is_binary: true,
    encoder: Some(xlsx::SheetEncoder::for_file),
    ..CSV
};

/// What the user says of a table's shape.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub separator: Option<u8>,
    pub quotes: Quotes,
    pub sheet: Option<String>,
    /// Whether a workbook with several sheets is refused unless one is named.
    pub needs_named_sheet: bool,
    pub skip_lines: u64,
    /// The rows to skip. Where these are not given, units, totals and footnotes are rejected.
    pub skip_after_header: Option<usize>,
    pub skip_footer: Option<usize>,
    /// The command line is mongoimport's, so the rows that it would load are records.
    pub is_like_mongoimport: bool,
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
    Workbook(Scratch, &'a mut SavedRows, usize),
    Saved(&'a SavedRows, usize),
}

impl<'a> Source<'a> {
    fn text(member: Member<'a>, reading: &Reading) -> Result<Self> {
        Ok(Self::Text { prefers_tabs: *member.format == TSV, text: reading.text(member.bytes)? })
    }
}

/// Shows `visit` each row of data.
fn data_rows(
    source: Source,
    layout: &Layout,
    visit: impl FnMut(&Arc<Shape>, Row) -> Result<()>,
) -> Result<Remarks> {
    let mut body = Body::new(layout, !matches!(source, Source::Text { .. }), visit);
    let each = &mut |row: Row| body.add(row);
    let warning = match source {
        Source::Text { text, prefers_tabs } => csv::rows(text, layout, prefers_tabs, each)?,
        Source::Workbook(file, saved, table) => {
            saved.record(table, each, |visit| xlsx::rows(file, layout, visit))?
        }
        Source::Saved(saved, table) => saved.replay(table, each).map(|()| None)?,
    };
    let mut remarks = body.finish()?;
    remarks.warnings.extend(warning);
    Ok(remarks)
}

/// The first pass over one table.
struct Surveyor<'a> {
    columns: &'a mut Columns,
    layout: &'a Layout,
    /// Each column's place in a row, and its number. Empty until the first row.
    places: Vec<(usize, usize)>,
    /// For each place, whether it is among `places` though it has no name.
    has_unnamed: Vec<bool>,
    /// Columns such as `a` and `a.b`, by their indexes in `places`, until a row has filled both.
    nested: Vec<(usize, usize)>,
    remarks: Remarks,
}

impl Surveyor<'_> {
    fn add_field(&mut self, Field { place, name, stated }: &Field) -> Result<()> {
        let stored = self.columns.as_stored(name).to_owned();
        if stored != *name {
            let note = format!("goes into the field {stored}, which the collection has");
            self.remarks.note(format!("the column {name} {note}"));
        }
        self.places.push((*place, self.columns.add(&stored, stated.clone())?));
        Ok(())
    }

    fn start(&mut self, shape: &Shape, row: Row) -> Result<()> {
        let before_second = row.spans.get(1).map(|second| &row.text[..second.start]);
        self.columns.note_separator(
            before_second.and_then(|text| text.trim_end_matches(['"', ' ']).bytes().last()),
        );
        let has_index = |field: &&Field| field.name.split('.').skip(1).any(|key| key == "0");
        if let Some(Field { name, .. }) = shape.fields.iter().find(has_index)
            && !self.layout.numbers_are_indexes
        {
            self.remarks.note(format!(
                "the column {name} makes no array; `import --useArrayIndexFields` makes one"
            ));
        }
        shape.fields.iter().try_for_each(|field| self.add_field(field))?;
        nest_of(&shape.fields, self.columns, self.layout)?;
        let numbers: Vec<_> = self.places.iter().map(|(_, column)| *column).collect();
        self.nested = self.columns.nested_pairs(&numbers);
        self.columns.check_numbered(&shape.numbered)
    }

    #[inline]
    fn observe(&mut self, shape: &Shape, row: Row) -> Result<()> {
        if self.places.is_empty() {
            self.start(shape, row)?;
        }
        if shape.fault(row).is_some() {
            return Ok(());
        }
        for place in shape.unnamed_in(row).filter(|_| self.layout.picked.is_empty()) {
            self.has_unnamed.resize(self.has_unnamed.len().max(place + 1), false);
            if !std::mem::replace(&mut self.has_unnamed[place], true)
                && let Some(field) = shape.unnamed_field(place)
            {
                let note = format!("column {} has no name, so it is {}", place + 1, field.name);
                self.remarks.note(note);
                self.columns.unnamed_places.insert(place);
                self.add_field(&field)?;
            }
        }
        let Self { columns, places, .. } = self;
        places.iter().for_each(|(place, it)| columns.observe(*it, row.cell(*place), row.line));
        self.nested.retain(|&(outer, inner)| {
            let has_both = [outer, inner].iter().all(|it| !row.cell(places[*it].0).is_blank());
            if has_both {
                columns.keep_dots_inside(places[outer].1);
            }
            !has_both
        });
        Ok(())
    }
}

fn survey(member: Member, survey: &mut Survey) -> Result<()> {
    let Survey { reading, columns, workbooks, remarks, .. } = survey;
    let (name, layout) = (member.name.clone(), &reading.layout);
    let source = match *member.format == XLSX {
        true => Source::Workbook(
            temporary::copy_of(member.bytes).cannot("read")?,
            workbooks,
            member.number,
        ),
        false => Source::text(member, reading)?,
    };
    let (places, has_unnamed, nested, found) = Default::default();
    let mut surveyor = Surveyor { columns, layout, places, has_unnamed, nested, remarks: found };
    remarks.add_of(&name, data_rows(source, layout, |shape, row| surveyor.observe(shape, row))?);
    remarks.add_of(&name, surveyor.remarks);
    surveyor.columns.check_changes(surveyor.places.iter().map(|(_, column)| *column))
}

/// Where each of the fields goes in a document.
fn nest_of(fields: &[Field], columns: &Columns, layout: &Layout) -> Result<Nest> {
    let mut nest = Nest::default();
    for Field { place, name, .. } in fields {
        let name = columns.as_stored(name);
        let column =
            columns.find(name).ok_or_else(|| Error::input("it changed while it was being read"))?;
        let is_index = || name.rsplit('.').next().is_some_and(path::is_index);
        let is_flat = layout.is_flat
            || !layout.picked.is_empty()
            || columns.is_literal(name) && !(layout.numbers_are_indexes && is_index());
        nest.add(name, *place, column, is_flat)?;
    }
    Ok(nest)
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
        let unnamed = columns.unnamed_places.iter().filter_map(|it| shape.unnamed_field(*it));
        let unnamed = unnamed.filter(|it| columns.find(columns.as_stored(&it.name)).is_some());
        let mut fields: Vec<_> = shape.fields.iter().cloned().chain(unnamed).collect();
        if layout.picked.is_empty() {
            fields.sort_by_key(|field| field.place);
        }
        let nest = nest_of(&fields, columns, layout)?;
        let row_overhead = fields.iter().map(|field| field.name.len() + 6).sum();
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
        let layout = &self.survey.reading.layout;
        for row in rows {
            let cell_at = |place| match row.cell(place) {
                _ if place >= row.spans.len() && layout.is_like_mongoimport => {
                    Cell { raw: "", mark: Mark::Missing }
                }
                cell if shape.quotes_everything && cell.raw.is_empty() => Cell::EMPTY,
                cell => cell,
            };
            let mut filling = Filling {
                columns: &self.survey.columns,
                cell_at,
                scratch: &mut scratch,
                numbers_are_indexes: layout.numbers_are_indexes,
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
            let body =
                record::Body::Row { text: row.text.into(), header: shape.header_text.clone() };
            take(row.line, Record::Bad(Error::input(reason), body))?;
        }
        Ok(())
    }
}
