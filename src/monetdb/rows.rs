//! Documents as rows of `COPY` data, gathered into chunks.

use super::cell::{CellWriter, Target};
use super::sql::Column;
use crate::error::{Error, Result, suggestion};
use crate::format::documents::{Documents, Origin};
use crate::format::json::describe;
use crate::format::raw::{self, Value, kind};
use crate::format::table::flatten::Flattener;

/// The rows of one `COPY`.
#[derive(Default)]
pub struct Chunk {
    /// The table's columns that these rows leave to their defaults.
    pub left_out: Vec<usize>,
    pub data: Vec<u8>,
    /// Where each row ends in `data`.
    pub ends: Vec<usize>,
    /// The rows as they came, if they are kept.
    pub documents: Documents,
}

pub struct Encoder {
    columns: Vec<Column>,
    targets: Vec<Target>,
    paths: Flattener,
    /// The column of each path, if it has one.
    columns_of_paths: Vec<Option<usize>>,
    /// The columns that no path is mapped to.
    is_unmapped: Vec<bool>,
    cells: CellWriter,
    /// Whether any document has had each mapped path.
    is_used: Vec<bool>,
    keeps_documents: bool,
    chunks: Vec<Chunk>,
    /// For each column, the path that has a value in the current document.
    sources: Vec<Option<usize>>,
    left_out: Vec<usize>,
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

impl Encoder {
    /// `map` has columns and their paths. The texts of `verbatim` columns are passed on as they are.
    pub fn new(
        columns: Vec<Column>,
        map: &[(String, String)],
        verbatim: &[String],
        cells: CellWriter,
        keeps_documents: bool,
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
            keeps_documents,
            chunks: Vec::new(),
            left_out: Vec::new(),
        })
    }

    pub fn add(&mut self, document: &[u8], origin: Origin) -> Result<(), Misfit> {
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
        // `COPY` gives defaults only to columns that it does not list, so rows are sorted by which they lack.
        self.left_out.clear();
        self.left_out.extend((0..self.columns.len()).filter(|column| {
            self.sources[*column].is_none()
                && (self.columns[*column].has_default || self.is_unmapped[*column])
        }));
        if self.left_out.len() == self.columns.len() {
            return Err(Misfit::Row("it has none of the table's fields".into()));
        }
        let place =
            self.chunks.iter().position(|chunk| chunk.left_out == self.left_out).unwrap_or_else(
                || {
                    self.chunks.push(Chunk { left_out: self.left_out.clone(), ..Chunk::default() });
                    self.chunks.len() - 1
                },
            );
        let Chunk { data, ends, documents, .. } = &mut self.chunks[place];
        let mut left_out = self.left_out.iter().peekable();
        for (index, column) in self.columns.iter().enumerate() {
            let value = self.sources[index]
                .and_then(|path| cells.get(path))
                .filter(|value| !matches!(value.kind, kind::NULL | kind::UNDEFINED));
            let is_listed = left_out.next_if_eq(&&index).is_none();
            let fits = match value {
                Some(value) => self.cells.write(value, self.targets[index], data).is_some(),
                None if !is_listed && (column.has_default || column.is_nullable) => continue,
                None => column.is_nullable.then(|| self.cells.null(data)).is_some(),
            };
            if !fits {
                data.truncate(ends.last().copied().unwrap_or(0));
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
        ends.push(data.len());
        if self.keeps_documents {
            documents.push(document, origin);
        }
        Ok(())
    }

    /// Whether it holds `rows` rows, or as much as should be in memory.
    pub fn is_full(&self, rows: usize) -> bool {
        const BYTES: usize = 8 * 1024 * 1024;
        const SORTS_OF_ROW: usize = 64;
        let (count, bytes) = self.chunks.iter().fold((0, 0), |(count, bytes), chunk| {
            (count + chunk.ends.len(), bytes + chunk.data.len() + chunk.documents.size())
        });
        count >= rows || bytes >= BYTES || self.chunks.len() >= SORTS_OF_ROW
    }

    /// The mapped paths that no document has had.
    pub fn unused_paths(&self) -> Vec<&str> {
        self.paths
            .names()
            .iter()
            .zip(&self.is_used)
            .filter(|(_, is_used)| !**is_used)
            .map(|(path, _)| path.as_str())
            .collect()
    }

    pub fn take(&mut self) -> impl Iterator<Item = Chunk> + use<> {
        std::mem::take(&mut self.chunks).into_iter().filter(|chunk| !chunk.ends.is_empty())
    }
}
