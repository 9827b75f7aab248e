//! Documents as rows of `COPY` data.

use std::sync::Arc;

use super::cell::{CellWriter, Target};
use super::sql::Column;
use crate::error::{Error, Result, suggestion};
use crate::format::json::describe;
use crate::format::path::Path;
use crate::format::raw::{self, Value, kind};
use crate::format::table::flatten::Flattener;

/// The table's columns that a row leaves to their defaults. `COPY` gives defaults only to columns
/// that it does not list, so one statement takes only rows that agree in this.
pub type LeftOut = Arc<[usize]>;

#[derive(Clone)]
pub struct RowEncoder {
    columns: Vec<Column>,
    targets: Vec<Target>,
    paths: Flattener,
    /// The column of each path, if it has one.
    columns_of_paths: Vec<Option<usize>>,
    /// The columns that no path is mapped to.
    is_unmapped: Vec<bool>,
    cells: CellWriter,
    /// For each column, the path that has a value in the current document.
    sources: Vec<Option<usize>>,
    /// Whether any document has had each mapped path.
    pub is_used: Vec<bool>,
    pub data: Vec<u8>,
    /// Where each row ends in `data`.
    pub rows: Vec<(usize, LeftOut)>,
}

/// What went wrong with a document.
pub enum Misfit {
    /// It alone does not fit.
    Row(String),
    /// The table does not fit the data.
    Table(Error),
}

/// The column that `name` means: in this case, else in any, with `_` for `.`.
pub fn find_column(columns: &[Column], name: &str) -> Option<usize> {
    let spellings = [name.to_owned(), name.replace('.', "_")];
    let exact =
        || spellings.iter().find_map(|name| columns.iter().position(|column| column.name == *name));
    exact().or_else(|| {
        spellings.iter().find_map(|name| {
            columns.iter().position(|column| column.name.to_lowercase() == name.to_lowercase())
        })
    })
}

fn named_column(columns: &[Column], flag: &str, name: &str) -> Result<usize> {
    let near = || suggestion(name, columns.iter().map(|column| column.name.as_str()));
    find_column(columns, name).ok_or_else(|| {
        Error::usage(format!("{flag} names {name}, which is no column of the table{}", near()))
    })
}

impl RowEncoder {
    /// `map` has columns and their paths. The texts of `verbatim` columns are passed on as they are.
    pub fn new(
        columns: Vec<Column>,
        map: &[(String, Path)],
        verbatim: &[String],
        cells: CellWriter,
    ) -> Result<Self> {
        let mut targets: Vec<_> = columns.iter().map(Target::of).collect();
        for name in verbatim {
            targets[named_column(&columns, "-FORMATOK", name)?] = Target::AsItIs;
        }
        let columns_of_paths: Vec<_> = map
            .iter()
            .map(|(name, _)| named_column(&columns, "-MAP", name).map(Some))
            .collect::<Result<_>>()?;
        let paths = if map.is_empty() {
            let table = columns.clone();
            // A subdocument goes whole into a column of its name, unless its fields have columns.
            Flattener::discovering_down_to(move |path| {
                let prefix = format!("{}_", path.replace('.', "_").to_lowercase());
                find_column(&table, path).is_some()
                    && !table.iter().any(|column| column.name.to_lowercase().starts_with(&prefix))
            })
        } else {
            Flattener::of(&map.iter().map(|(_, path)| path.clone()).collect::<Vec<_>>())?
        };
        let is_unmapped = (0..columns.len())
            .map(|column| !map.is_empty() && !columns_of_paths.contains(&Some(column)))
            .collect();
        Ok(Self {
            sources: vec![None; columns.len()],
            columns,
            targets,
            paths,
            columns_of_paths,
            is_unmapped,
            cells,
            is_used: vec![false; map.len()],
            data: Vec::new(),
            rows: Vec::new(),
        })
    }

    pub fn add(&mut self, document: &[u8]) -> Result<(), Misfit> {
        let cells = self.paths.cells(document).map_err(|error| Misfit::Row(error.message))?;
        let known = self.columns_of_paths.len();
        self.columns_of_paths
            .extend(cells.names()[known..].iter().map(|path| find_column(&self.columns, path)));
        self.sources.fill(None);
        self.is_used
            .iter_mut()
            .zip(cells.iter())
            .for_each(|(is_used, value)| *is_used |= value.is_some());
        for (path, value) in cells.iter().enumerate() {
            match (value, self.columns_of_paths[path]) {
                (None, _) => {}
                (Some(value), None)
                    if value.kind == kind::NULL
                        || value == Value::document(raw::EMPTY_DOCUMENT) => {}
                (Some(_), None) => {
                    let path = &cells.names()[path];
                    return Err(Misfit::Table(Error::input(format!("the field {path} has no column in the table")).then(format_args!("Add one, or choose the fields with -MAP; for a query, -FIELDS -{path} leaves it out"))));
                }
                (Some(_), Some(column)) => {
                    if let Some(other) = self.sources[column].replace(path) {
                        return Err(Misfit::Row(format!(
                            "both {} and {} belong in the column {}",
                            cells.names()[other],
                            cells.names()[path],
                            self.columns[column].name
                        )));
                    }
                }
            }
        }
        let left_out = (0..self.columns.len()).filter(|column| {
            self.sources[*column].is_none()
                && (self.columns[*column].has_default || self.is_unmapped[*column])
        });
        let left_out: LeftOut = match self.rows.last() {
            Some((_, last)) if left_out.clone().eq(last.iter().copied()) => last.clone(),
            _ => left_out.collect(),
        };
        if left_out.len() == self.columns.len() {
            return Err(Misfit::Row("it has none of the table's fields".into()));
        }
        let (start, data) = (self.data.len(), &mut self.data);
        let mut unlisted = left_out.iter().peekable();
        for (index, column) in self.columns.iter().enumerate() {
            let value = self.sources[index]
                .and_then(|path| cells.get(path))
                .filter(|value| !matches!(value.kind, kind::NULL | kind::UNDEFINED));
            let is_listed = unlisted.next_if_eq(&&index).is_none();
            let fits = match value {
                Some(value) => self.cells.write(value, self.targets[index], data).is_some(),
                None if !is_listed && (column.has_default || column.is_nullable) => continue,
                None => column.is_nullable.then(|| self.cells.null(data)).is_some(),
            };
            if !fits {
                data.truncate(start);
                let what = value.map_or("a missing or null value".into(), describe);
                let remedy = match self.targets[index] {
                    Target::Unknown => "; give it as text, with -FORMATOK",
                    Target::Real => "; -FORMATOK lets the server round it",
                    _ => "",
                };
                return Err(Misfit::Row(format!(
                    "{what} does not fit the column {} ({}{}){remedy}",
                    column.name,
                    column.type_name(),
                    if column.is_nullable { "" } else { " NOT NULL" }
                )));
            }
            data.extend_from_slice(self.cells.separator());
        }
        data.truncate(data.len() - self.cells.separator().len());
        data.push(b'\n');
        self.rows.push((data.len(), left_out));
        Ok(())
    }
}
