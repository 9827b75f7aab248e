//! The columns of all the files of a run: their names, and what the user and the target say of them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::convert::{Spelling, Type};
use super::evidence::{Marks, Spot};
use super::number::Point;
use super::row::{Cell, MAX_COLUMNS, too_many_columns};
use super::typing::{Column, Scratch, Stated};
use crate::error::{Error, Result, plural, suggestion};
use crate::format::path::{self, Path};
use crate::format::{FieldChanges, Remarks};

/// The type of each field that the target holds in one type, and the [`literal_entry`] of each
/// name that looks like a path and is none.
pub type StoredTypes = BTreeMap<String, Type>;

/// The name in quotes.
pub fn literal_entry(name: &str) -> (String, Type) {
    (format!("\"{name}\""), Type::Text)
}

#[derive(Clone, Debug, Default)]
pub struct Typing {
    pub spelling: Spelling,
    /// By column name, in any letter case, or `*` for the rest. `None` leaves it to the cells.
    pub stated: Vec<(String, Option<Type>)>,
    /// Whether a stated name may be missing from the files.
    pub stated_is_optional: bool,
    /// The same as `stated` for the types that the target needs, by the names that it gets.
    pub required: Vec<(String, Option<Type>)>,
    pub stored: StoredTypes,
    /// Whether the stored documents are about to be replaced, so that cells need not fit their types.
    pub replaces_stored: bool,
    pub changes: FieldChanges,
}

pub struct Columns {
    typing: Typing,
    list: Vec<Column>,
    by_name: HashMap<String, usize>,
    /// The stored fields by their names in lower case.
    stored_names: HashMap<String, String>,
    /// Where some table has values and no name.
    pub(super) unnamed_places: BTreeSet<usize>,
    /// Columns such as `or` that are filled beside `or.lower`, so that this cannot nest in them.
    filled_parents: HashSet<String>,
    file: Arc<str>,
    /// Set for a file of semicolons, which spreadsheets use where the comma is the decimal mark.
    pub may_have_decimal_commas: bool,
    has_comma_separators: bool,
    scratch: Scratch,
}

/// A stated name means a column in any letter case, and with `_` for `.`, as SQL spells it.
fn folded(name: &str) -> String {
    name.to_lowercase().replace('.', "_")
}

/// The entry for exactly `name`, else that for it in any spelling.
fn type_among(types: &[(String, Option<Type>)], name: &str) -> Option<Option<Type>> {
    let exact = types.iter().find(|(stated, _)| stated == name);
    let found = exact.or_else(|| types.iter().find(|(stated, _)| folded(stated) == folded(name)));
    found.map(|(_, stated)| stated.clone())
}

/// `a` and `a.b`, for `a.b.c`.
fn parents(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('.').map(|(dot, _)| &name[..dot])
}

impl Columns {
    pub fn new(typing: Typing) -> Self {
        let stored_names =
            typing.stored.keys().map(|name| (name.to_lowercase(), name.clone())).collect();
        Self {
            typing,
            list: Vec::new(),
            by_name: HashMap::new(),
            stored_names,
            unnamed_places: BTreeSet::new(),
            filled_parents: HashSet::new(),
            file: "".into(),
            may_have_decimal_commas: false,
            has_comma_separators: false,
            scratch: Scratch::default(),
        }
    }

    /// Names the file that the next cells are from.
    pub fn enter(&mut self, file: &str) {
        (self.file, self.scratch) = (file.into(), Scratch::default());
    }

    /// `None` for a table of one column.
    pub(super) fn note_separator(&mut self, separator: Option<u8>) {
        self.may_have_decimal_commas |= separator == Some(b';');
        self.has_comma_separators |= matches!(separator, None | Some(b','));
    }

    pub fn spelling(&self) -> &Spelling {
        &self.typing.spelling
    }

    /// `name` as the target spells it, if it differs only in letter case.
    pub fn as_stored<'a>(&'a self, name: &'a str) -> &'a str {
        let Typing { replaces_stored, stored, changes, .. } = &self.typing;
        let is_named_by_stage = changes.named().any(|(path, _)| path.covers(name));
        let is_free = *replaces_stored || stored.contains_key(name) || is_named_by_stage;
        self.stored_names
            .get(&name.to_lowercase())
            .filter(|_| !is_free)
            .map_or(name, String::as_str)
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.list.iter().map(|column| column.name.as_str())
    }

    /// The names that the columns have after the stages.
    pub fn final_names(&self) -> impl Iterator<Item = String> {
        let changes = &self.typing.changes;
        self.names().filter(|name| !changes.omits(name)).map(|name| changes.final_name(name))
    }

    /// Whether the dots in a column's name are part of it.
    pub fn is_literal(&self, name: &str) -> bool {
        path::is_literal(name)
            || parents(name).any(|it| self.filled_parents.contains(it))
            || name.contains('.') && self.typing.stored.contains_key(&literal_entry(name).0)
    }

    /// The pairs among `columns`, by their indexes there, of which the second would nest in the first.
    pub(super) fn nested_pairs(&self, columns: &[usize]) -> Vec<(usize, usize)> {
        let names = || columns.iter().map(|column| self.list[*column].name.as_str());
        let indexes: HashMap<_, _> = names().zip(0..).collect();
        let nesting = names().enumerate().filter(|(_, name)| !path::is_literal(name));
        let pairs = nesting.flat_map(|(inner, name)| parents(name).map(move |it| (it, inner)));
        pairs.filter_map(|(parent, inner)| Some((*indexes.get(parent)?, inner))).collect()
    }

    pub(super) fn keep_dots_inside(&mut self, column: usize) {
        self.filled_parents.insert(self.list[column].name.clone());
    }

    /// The column's number; it is added if it is new. `in_header` is a type that the file itself states.
    pub fn add(&mut self, name: &str, in_header: Option<Type>) -> Result<usize> {
        if let Some(known) = self.find(name) {
            return Ok(known);
        }
        if self.list.len() == MAX_COLUMNS {
            return Err(too_many_columns());
        }
        let Typing { stated, required, stored, changes, .. } = &self.typing;
        let (final_name, is_masked) = (changes.final_name(name), changes.masks(name));
        let by_user = |name| Some(type_among(stated, name)?.map(Stated::ByUser));
        let by_target =
            |name| Some(type_among(required, name).filter(|_| !is_masked)?.map(Stated::ByTarget));
        let stated = [by_user(name), by_target(&final_name), by_user("*"), by_target("*")];
        let stated =
            stated.into_iter().flatten().next().or(in_header.map(|it| Some(Stated::ByUser(it))));
        let stored = stored.get(&final_name).filter(|_| stated.is_none() && !changes.omits(name));
        // A mask keeps only these types, so the others say nothing of the column.
        let stored = stored.filter(|it| !is_masked || matches!(it, Type::ObjectId | Type::Uuid));
        let stated = match stated.flatten() {
            _ if changes.omits(name) => Some(Stated::ByUser(Type::Text)),
            None if is_masked && stored.is_none() => Some(Stated::ByUser(Type::Masked)),
            stated => stated,
        };
        self.by_name.insert(name.to_owned(), self.list.len());
        self.list.push(Column::new(name, stated, stored.cloned()));
        Ok(self.list.len() - 1)
    }

    /// Fails if a stage names a path that is none of `columns`. The misspelled one would stay as it is.
    pub fn check_changes(&self, columns: impl Iterator<Item = usize>) -> Result<()> {
        let columns: Vec<_> = columns.map(|column| &self.list[column]).collect();
        let is_column = |path: &Path| {
            let holds = |it: &Column| it.may_be_json() && Path::dotted(&it.name).covers(path);
            columns.iter().any(|column| path.covers(&column.name) || holds(column))
        };
        let mut named = self.typing.changes.named();
        match named.find(|(path, _)| !columns.is_empty() && !is_column(path)) {
            Some((path, change)) => Err(Error::usage(format!(
                "there is no column {path} to {change}{}",
                suggestion(path, columns.iter().map(|column| column.name.as_str()))
            ))),
            None => Ok(()),
        }
    }

    /// Fails if a masked name is in a header twice, and its second column would pass in the clear.
    pub(super) fn check_numbered(&self, numbered: &[(String, String)]) -> Result<()> {
        let changes = &self.typing.changes;
        let is_hidden = |name| changes.masks(name) || changes.omits(name);
        match numbered.iter().find(|(name, new)| changes.masks(name) && !is_hidden(new)) {
            Some((name, new)) => Err(Error::usage(format!(
                "two columns are named {name}; mask or omit the second too, as {new}"
            ))),
            None => Ok(()),
        }
    }

    #[inline]
    pub fn observe(&mut self, column: usize, cell: Cell, line: u64) {
        let spot = Spot { file: &self.file, line };
        self.list[column].observe(column, cell, spot, &self.typing.spelling, &mut self.scratch);
    }

    /// Chooses the types, and adds what the user should be told.
    pub fn decide(&mut self, remarks: &mut Remarks) -> Result<()> {
        self.scratch = Scratch::default();
        let Typing { stated, stated_is_optional, spelling, replaces_stored, .. } = &self.typing;
        for (name, _) in stated.iter().filter(|(name, _)| name != "*" && !stated_is_optional) {
            let is_column = self.names().any(|column| folded(column) == folded(name));
            if !is_column && !self.list.is_empty() {
                let near = suggestion(name, self.names());
                return Err(Error::usage(format!(
                    "-COLUMNTYPES names {name}, which is no column{near}"
                )));
            }
        }
        let shows = |point| self.list.iter().any(|column| column.point() == Some(point));
        let marks = Marks {
            suggest_decimal_commas: shows(Point::Comma)
                || (self.may_have_decimal_commas && !shows(Point::Dot)),
            suggest_lists: self.has_comma_separators && spelling.culture.is_none(),
        };
        for column in &mut self.list {
            column.decide(marks, spelling, *replaces_stored, remarks)?;
        }
        let changes = [
            "text loses the spaces around it; -RAWTEXT keeps them",
            "text loses the ' that kept a spreadsheet from running it; -RAWTEXT keeps it",
            "a spreadsheet's error, such as #DIV/0!, is taken for empty",
            "n/a, NULL, - or the like is taken for empty",
        ];
        let kept = self.list.iter().filter(|column| !self.typing.changes.omits(&column.name));
        let counts: Vec<_> = kept.map(|column| column.changed_cells(spelling)).collect();
        for (index, change) in changes.into_iter().enumerate() {
            if let count @ 1.. = counts.iter().map(|counts| counts[index]).sum() {
                remarks.note(format!("in {}, {change}", plural(count, "cell")));
            }
        }
        Ok(())
    }

    /// Adds the chosen types to those that later files must match.
    pub fn teach(&self, stored: &mut StoredTypes) {
        let changes = &self.typing.changes;
        let is_kept =
            |column: &&Column| !changes.masks(&column.name) && !changes.omits(&column.name);
        for column in self.list.iter().filter(is_kept) {
            if self.is_literal(&column.name) && !path::is_literal(&column.name) {
                stored.extend([literal_entry(&column.name)]);
            }
            if let Some(found) = column.found_type() {
                stored.entry(changes.final_name(&column.name)).or_insert(found);
            }
        }
    }

    /// The name and type of each column that is not left out.
    pub fn types(&self) -> impl Iterator<Item = (&str, &Type)> {
        let kept = self.list.iter().filter(|column| !self.typing.changes.omits(&column.name));
        kept.map(|column| (column.name.as_str(), column.target()))
    }

    /// `a=int, b=string`, as `-COLUMNTYPES` takes it.
    pub fn describe(&self) -> Option<String> {
        const SHOWN: usize = 40;
        let mut types: Vec<_> =
            self.types().take(SHOWN).map(|(name, target)| format!("{name}={target}")).collect();
        if let more @ 1.. = self.types().skip(SHOWN).count() {
            types.push(format!("and {more} more"));
        }
        (!types.is_empty()).then(|| types.join(", "))
    }

    /// Appends the cell under `key`, unless it is blank and blanks are left out.
    #[inline]
    pub fn put(
        &self,
        column: usize,
        key: &[u8],
        cell: Cell,
        scratch: &mut String,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        self.list[column].put(key, cell, self.spelling(), scratch, out)
    }
}
