//! The columns of all the files of a run. A type belongs to a column, and is decided on all of its rows.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::convert::{self, Blanks, Conversion, Spelling, Type};
use super::evidence::{Evidence, Example, Spot};
use super::number::Point;
use super::row::{Cell, MAX_COLUMNS, Mark, too_many_columns};
use crate::error::{Error, Result, plural, suggestion};
use crate::format::path::Path;
use crate::format::raw::{self, kind};

/// The type of each field that the target holds in one type.
pub type StoredTypes = BTreeMap<String, Type>;

#[derive(Clone, Debug, Default)]
pub struct Typing {
    pub spelling: Spelling,
    /// By column name, in any letter case, or `*` for the rest. `None` leaves it to the cells.
    pub stated: Vec<(String, Option<Type>)>,
    /// Whether a stated name may be missing from the files.
    pub stated_is_optional: bool,
    pub stored: StoredTypes,
    /// Whether the stored documents are about to be replaced, so that cells need not fit their types.
    pub replaces_stored: bool,
    /// What a stage takes out again, so that its cells need no type.
    pub removed: Vec<Path>,
}

pub struct Column {
    pub name: String,
    stated: Option<Type>,
    stored: Option<Type>,
    /// The first cell that is not of the stored type.
    misfit: Option<Example>,
    evidence: Evidence,
    /// Text cells that lose spaces, and that lose the `'` before a formula.
    tidied: [u64; 2],
    conversion: Conversion,
}

pub struct Columns {
    typing: Typing,
    list: Vec<Column>,
    by_name: HashMap<String, usize>,
    /// The stored fields by their names in lower case.
    stored_names: HashMap<String, String>,
    file: Arc<str>,
    /// Set for a file of semicolons, which spreadsheets use where the comma is the decimal mark.
    pub may_have_decimal_commas: bool,
    scratch: (String, Vec<u8>),
}

/// A stated name means a column in any letter case, and with `_` for `.`, as SQL spells it.
fn folded(name: &str) -> String {
    name.to_lowercase().replace('.', "_")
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
            file: "".into(),
            may_have_decimal_commas: false,
            scratch: Default::default(),
        }
    }

    /// Names the file that the next cells are from.
    pub fn enter(&mut self, file: &str) {
        self.file = file.into();
    }

    pub fn spelling(&self) -> &Spelling {
        &self.typing.spelling
    }

    /// `name` as the target spells it, if it differs only in letter case.
    pub fn as_stored<'a>(&'a self, name: &'a str) -> &'a str {
        let is_free = self.typing.replaces_stored || self.typing.stored.contains_key(name);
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

    /// The column's number; it is added if it is new. `in_header` is a type that the file itself states.
    pub fn add(&mut self, name: &str, in_header: Option<Type>) -> Result<usize> {
        if let Some(known) = self.find(name) {
            return Ok(known);
        }
        if self.list.len() == MAX_COLUMNS {
            return Err(too_many_columns());
        }
        let stated_for = |name: &str| {
            self.typing.stated.iter().find(|(stated, _)| folded(stated) == folded(name))
        };
        let stated = stated_for(name).or_else(|| stated_for("*")).map(|(_, stated)| stated.clone());
        let stated = if self.is_removed(name) { Some(Some(Type::Text)) } else { stated };
        let stored = self
            .typing
            .stored
            .get(name)
            .filter(|_| stated.is_none() && in_header.is_none())
            .cloned();
        self.by_name.insert(name.to_owned(), self.list.len());
        self.list.push(Column {
            name: name.to_owned(),
            stated: stated.unwrap_or(in_header),
            stored,
            misfit: None,
            evidence: Evidence::default(),
            tidied: [0; 2],
            conversion: Conversion::TEXT,
        });
        Ok(self.list.len() - 1)
    }

    fn is_removed(&self, name: &str) -> bool {
        self.typing.removed.iter().any(|path| path.covers(name))
    }

    /// Fails if a path that is to be removed is no column. Its misspelled column would stay.
    pub fn check_removed(&self) -> Result<()> {
        let is_column = |path: &&Path| {
            // A column of JSON may have the path inside it.
            let holds = |it: &Column| {
                it.conversion.target != Type::Text && Path::dotted(&it.name).covers(path)
            };
            self.list.iter().any(|column| path.covers(&column.name) || holds(column))
        };
        match self.typing.removed.iter().find(|path| !self.list.is_empty() && !is_column(path)) {
            Some(path) => Err(Error::usage(format!(
                "there is no column {path} to leave out{}",
                suggestion(path, self.names())
            ))),
            None => Ok(()),
        }
    }

    pub fn is_stated(&self, column: usize) -> bool {
        self.list[column].stated.is_some()
    }

    #[inline]
    pub fn observe(&mut self, column: usize, cell: Cell, line: u64) {
        let Column { stated, stored, misfit, evidence, tidied, .. } = &mut self.list[column];
        let text = cell.trimmed();
        if text.is_empty() {
            return;
        }
        tidied[0] += u64::from(cell.mark == Mark::Bare && text.len() < cell.raw.len());
        tidied[1] += u64::from(convert::has_guard(text));
        let known = stated.as_ref().or(stored.as_ref());
        if known.map_or(evidence.is_surely_text(), |known| *known == Type::Text)
            || convert::is_placeholder(text)
        {
            return;
        }
        let (spot, spelling) = (Spot { file: &self.file, line }, &self.typing.spelling);
        evidence.add(cell, spot, spelling, &mut self.scratch.0);
        // The cells alone would make these text, so each is tried.
        if let (Some(target @ (Type::ObjectId | Type::Uuid | Type::Bool)), None) = (stored, &misfit)
        {
            self.scratch.1.clear();
            let conversion = Conversion { target: target.clone(), ..Conversion::TEXT };
            if conversion.push(cell, spelling, &mut self.scratch.0, &mut self.scratch.1).is_none() {
                *misfit = Some(Example::new(spot, text));
            }
        }
    }

    /// Chooses the types. Returns what the user should be told.
    pub fn decide(&mut self) -> Result<Vec<String>> {
        for (name, _) in self
            .typing
            .stated
            .iter()
            .filter(|(name, _)| name != "*" && !self.typing.stated_is_optional)
        {
            let is_column = self.names().any(|column| folded(column) == folded(name));
            if !is_column && !self.list.is_empty() {
                let near = suggestion(name, self.names());
                return Err(Error::usage(format!(
                    "-COLUMNTYPES names {name}, which is no column{near}"
                )));
            }
        }
        let shows = |point| self.list.iter().any(|column| column.evidence.point() == Some(point));
        let commas_elsewhere =
            shows(Point::Comma) || (self.may_have_decimal_commas && !shows(Point::Dot));
        let mut tidied = [0; 2];
        for column in &mut self.list {
            let name = &column.name;
            let target = column.target(self.typing.replaces_stored).map_err(|cause| {
                Error::input(format!("the column {name} {cause}")).then(format_args!("Fix the file, or state a type: -COLUMNTYPES '{name}=string' keeps every cell as text, and another type rejects the rows that do not fit it"))
            })?;
            if target == Type::Text && !self.typing.spelling.raw_text {
                tidied = [tidied[0] + column.tidied[0], tidied[1] + column.tidied[1]];
            }
            column.conversion = column
                .evidence
                .settle(target, column.stated.is_some(), commas_elsewhere)
                .map_err(|cause| Error::input(format!("the column {name} {cause}")))?;
        }
        let changes = tidied
            .into_iter()
            .zip(["the spaces around it", "the ' that kept a spreadsheet from running it"])
            .filter(|(count, _)| *count > 0);
        Ok(changes
            .map(|(count, what)| {
                format!("in {}, text loses {what}; -RAWTEXT keeps it", plural(count, "cell"))
            })
            .collect())
    }

    /// Adds the chosen types to those that later files must match.
    pub fn teach(&self, stored: &mut StoredTypes) {
        for column in self
            .list
            .iter()
            .filter(|column| !column.evidence.is_empty() && column.conversion.target != Type::Json)
        {
            stored.entry(column.name.clone()).or_insert_with(|| column.conversion.target.clone());
        }
    }

    /// `a=int, b=string`, as `-COLUMNTYPES` takes it.
    pub fn describe(&self) -> Option<String> {
        const SHOWN: usize = 40;
        let mut types: Vec<_> = self
            .list
            .iter()
            .take(SHOWN)
            .filter(|column| !self.is_removed(&column.name))
            .map(|column| format!("{}={}", column.name, column.conversion.target))
            .collect();
        types.extend(
            (self.list.len() > SHOWN).then(|| format!("and {} more", self.list.len() - SHOWN)),
        );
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
        let Column { name, conversion, .. } = &self.list[column];
        let is_blank = match conversion.target {
            Type::Text => {
                cell.mark == Mark::Bare
                    && if self.spelling().raw_text { cell.raw.is_empty() } else { cell.is_blank() }
            }
            _ => cell.is_blank() || convert::is_placeholder(cell.trimmed()),
        };
        match self.spelling().blanks {
            _ if !is_blank => {
                let start = out.len();
                raw::put_key(out, kind::NULL, key);
                let pushed = conversion.push(cell, self.spelling(), scratch, out);
                out[start] = pushed.ok_or_else(|| {
                    format!(
                        "{:?} in the column {name} is no {}",
                        cell.trimmed().chars().take(40).collect::<String>(),
                        conversion.target
                    )
                })?;
            }
            Blanks::Skip => {}
            Blanks::Null => raw::put_key(out, kind::NULL, key),
            Blanks::Text => raw::put_string(out, key, ""),
        }
        Ok(())
    }
}

impl Column {
    fn target(&self, replaces_stored: bool) -> Result<Type, String> {
        let (None, Some(stored)) = (&self.stated, &self.stored) else {
            return self.stated.clone().map_or_else(|| self.evidence.infer(), Ok);
        };
        if self.evidence.is_empty()
            || (matches!(stored, Type::ObjectId | Type::Uuid | Type::Bool) && self.misfit.is_none())
        {
            return Ok(stored.clone());
        }
        // The server compares numbers across types, so one that does not fit takes a wider type.
        Ok(match (stored, self.evidence.infer()?) {
            (Type::Int64 | Type::Double, Type::Int32) => stored.clone(),
            (Type::Double, Type::Int64) if self.evidence.fits_doubles() => Type::Double,
            (Type::Decimal, found) if found.is_number() => Type::Decimal,
            (_, found)
                if found == *stored
                    || (found.is_number() && stored.is_number())
                    || replaces_stored =>
            {
                found
            }
            (_, found) => {
                let example =
                    self.misfit.as_ref().map_or_default(|cell| format!(", such as {cell}"));
                return Err(format!(
                    "has the type {stored} in the collection, but cells of the type {found} here{example}"
                ));
            }
        })
    }
}
