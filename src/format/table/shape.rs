//! What a table's first rows tell: the names of its columns, and which rows can be records.

use std::sync::Arc;

use foldhash::HashSet;

use super::Layout;
use super::convert::{self, Type};
use super::header::{self, Header, Sample};
use super::row::{Cell, Mark, Row};
use crate::error::{Result, plural};
use crate::format::Remarks;
use crate::format::edit::Initials;
use crate::runtime::trace::redact;

#[derive(Clone)]
pub struct Field {
    /// In a row, from 0.
    pub place: usize,
    pub name: String,
    /// The type that the header states.
    pub stated: Option<Type>,
}

pub struct Shape {
    /// The columns that have names.
    pub fields: Vec<Field>,
    /// For each cell of the header.
    is_named: Vec<bool>,
    /// All the names, to tell which are free.
    names: HashSet<String>,
    initials: Initials,
    /// Each name that was taken already, and the one that its column has instead.
    pub numbered: Vec<(String, String)>,
    header: Vec<String>,
    /// As it stands in the file, for the rejects.
    pub header_text: Arc<str>,
    fewest_cells: usize,
    /// A sheet has no separators that could be out of place, so any of its cells may be filled.
    is_workbook: bool,
    /// Where every cell is quoted, `""` is only an empty cell.
    pub quotes_everything: bool,
}

impl Shape {
    /// Also returns the index of the first row below the header.
    pub fn of(
        rows: &[Row],
        follows_gap: &[bool],
        layout: &Layout,
        is_workbook: bool,
        remarks: &mut Remarks,
    ) -> Result<(Self, usize)> {
        let (mut header, first) = match &layout.header {
            Header::Absent(names) => (names.clone(), 0),
            wanted => {
                let sample = Sample::new(rows, follows_gap);
                let index = sample.find(wanted, is_workbook)?;
                remark_on_header(rows, &sample, index, wanted, remarks);
                let names = rows[index].cells().map(|cell| cell.text(false).trim().to_owned());
                let mut names: Vec<_> = names.collect();
                if *wanted == Header::Find && sample.is_comment(index) {
                    names[0] = names[0].trim_prefix("# ").to_owned();
                }
                (names, index + 1)
            }
        };
        if first == 0 && (header.is_empty() || layout.is_like_mongoimport) {
            header.extend((header.len()..rows[0].spans.len()).map(|place| format!("field{place}")));
        }
        let is_named: Vec<_> = header.iter().map(|name| !name.is_empty()).collect();
        let width = is_named.iter().rposition(|it| *it).map_or(0, |last| last + 1);
        let may_be_short = is_workbook || layout.allows_short_rows || layout.is_like_mongoimport;
        let mut cells = rows.iter().skip(first.saturating_sub(1)).flat_map(|row| row.cells());
        let mut shape = Self {
            fields: Vec::new(),
            is_named,
            names: header.iter().cloned().collect(),
            initials: Initials::of(header.iter().map(|name| name.as_bytes())),
            numbered: Vec::new(),
            header: if first > 0 { header[..width].to_vec() } else { Vec::new() },
            header_text: rows[..first].last().map_or("", |row| row.text).into(),
            fewest_cells: if may_be_short { 0 } else { width },
            is_workbook,
            quotes_everything: cells.all(|cell| cell.mark != Mark::Bare),
        };
        shape.name_fields(&header, layout, remarks)?;
        if !layout.picked.is_empty() {
            shape.pick(&layout.picked, remarks);
        }
        Ok((shape, first))
    }

    fn name_fields(
        &mut self,
        header: &[String],
        layout: &Layout,
        remarks: &mut Remarks,
    ) -> Result<()> {
        let mut taken = HashSet::default();
        for (place, written) in header.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let (name, stated) = match layout.names_have_types {
                true => header::split_type(written)?,
                false => (&written[usize::from(convert::has_guard(written))..], None),
            };
            let mut name = name.to_owned();
            if !taken.insert(name.clone()) {
                let free = self.numbered_name(&name);
                remarks.note(format!("column {} is also named {name}, so it is {free}", place + 1));
                self.numbered.push((std::mem::replace(&mut name, free.clone()), free));
            }
            self.names.insert(name.clone());
            self.fields.push(Field { place, name, stated });
        }
        Ok(())
    }

    /// `name_2`, or the first such name that is free.
    fn numbered_name(&self, name: &str) -> String {
        let earlier = self.numbered.iter().filter(|(taken, _)| taken == name).count();
        let mut names = (earlier + 2..).map(|number| format!("{name}_{number}"));
        names.find(|name| !self.names.contains(name)).unwrap_or_default()
    }

    /// Keeps only the `wanted` columns, under those names.
    fn pick(&mut self, wanted: &[String], remarks: &mut Remarks) {
        let all = std::mem::take(&mut self.fields);
        for name in wanted {
            let by_name = all.iter().find(|it| it.name.to_lowercase() == name.to_lowercase());
            let by_number = name.parse().ok().filter(|it| (1..=self.is_named.len()).contains(it));
            match by_name.map(|field| field.place).or(by_number.map(|number| number - 1)) {
                Some(place) => self.fields.push(Field { place, name: name.clone(), stated: None }),
                None => remarks.note(format!("there is no column {name}")),
            }
        }
    }

    /// The number of cells in the header.
    pub fn width(&self) -> usize {
        self.is_named.len()
    }

    /// The places at which the row has a value and the header no name.
    #[inline]
    pub fn unnamed_in(&self, row: Row) -> impl Iterator<Item = usize> {
        // Most tables name every column, and this is asked of each row.
        let start = if self.fields.len() == self.width() { self.width() } else { 0 };
        (start..row.spans.len()).filter(move |place| {
            self.is_named.get(*place) != Some(&true) && !row.cell(*place).is_blank()
        })
    }

    /// The field at a place where the header has no name.
    pub fn unnamed_field(&self, place: usize) -> Option<Field> {
        let name = format!("field{place}");
        let name = if self.names.contains(&name) { self.numbered_name(&name) } else { name };
        (self.is_named.get(place) != Some(&true)).then_some(Field { place, name, stated: None })
    }

    /// Files that were joined with `cat` repeat their header.
    #[inline]
    pub fn is_header_again(&self, row: Row) -> bool {
        let is_same = |(place, name): (usize, &String)| {
            let cell: Cell = row.cell(place);
            cell.trimmed().trim_start_matches('\u{FEFF}') == name
        };
        self.header.len() > 1 && self.header.iter().enumerate().all(is_same)
    }

    /// Whether most cells of a row that is not the header again are the header's names.
    #[inline]
    pub fn is_other_header(&self, row: Row) -> bool {
        let is_name = |cell: &Cell| {
            let text = cell.trimmed().trim_start_matches('\u{FEFF}');
            !text.is_empty() && self.initials.may_have(text.as_bytes()) && self.names.contains(text)
        };
        self.header.len() > 1
            && row.cells().take(2).any(|cell| is_name(&cell))
            && !row.cells().any(header::is_value)
            && row.cells().filter(is_name).map(|cell| cell.raw).collect::<HashSet<_>>().len() * 3
                > row.spans.len().max(2) * 2
    }

    /// Why the row cannot be a record.
    #[inline]
    pub fn fault(&self, row: Row) -> Option<String> {
        let is_long = row.spans.len() > self.width() && !self.is_workbook;
        match row.fault {
            Some(fault) => Some(fault.into()),
            None if is_long && let Some(place) = self.unnamed_in(row).next() => Some(format!(
                "cell {} has a value, but its column has no name; is a separator in a cell not quoted?",
                place + 1
            )),
            None if row.spans.len() < self.fewest_cells => Some(format!(
                "the row has {}, not {}; -RAGGED takes the rest as empty",
                plural(row.spans.len() as u64, "cell"),
                self.fewest_cells
            )),
            None => None,
        }
    }
}

fn remark_on_header(
    rows: &[Row],
    sample: &Sample,
    index: usize,
    wanted: &Header,
    remarks: &mut Remarks,
) {
    let line = rows[index].line;
    if index > 0 {
        let skipped = format!(
            "{} above the header on line {line} skipped: {}",
            plural(index as u64, "row"),
            redact::quoted(rows[0].text)
        );
        match sample.has_only_titles_above(index) {
            true => remarks.note(skipped),
            false => remarks.warn(format!("{skipped}. -SKIPROWS {} says so", line - 1)),
        }
    }
    if let Some(value) = rows[index].cells().find(|cell| header::is_value(*cell))
        && *wanted == Header::Find
    {
        remarks.warn(format!(
            "line {line} is taken for the header, though it holds {}. -HEADERLINE says that it is, and -NOHEADER that it is a record",
            redact::quoted(value.trimmed())
        ));
    }
}
