//! How files are to be read, and what a first pass over them has found.

use std::collections::HashMap;
use std::io::Read;

use encoding_rs::Encoding;

use super::name::Packing;
use super::path::Path;
use super::table::column::{Columns, Typing};
use super::table::{Layout, SavedRows};
use super::{Format, Remarks, text, xml};
use crate::error::{IoContext, Result};

/// What the user says of the inputs, over what their names say.
#[derive(Clone, Copy, Debug, Default)]
pub struct Kind {
    pub format: Option<&'static Format>,
    pub packing: Option<Packing>,
    /// For a name that says nothing. Without it a file is JSON, and an archive's member is skipped.
    pub default_format: Option<&'static Format>,
    /// The members of an archive to read. With none, all are read.
    pub members: &'static [glob::Pattern],
}

#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub kind: Kind,
    pub encoding: Option<&'static Encoding>,
    /// Where the records are in JSON or XML.
    pub records: Option<Path>,
    /// Release 0.1 gave no number to a JSON value that lacks the records' path, so a run that goes
    /// on from its checkpoint cannot either.
    pub skips_values_without_records: bool,
    /// Whether what would be a warning is refused.
    pub is_strict: bool,
    pub layout: Layout,
    pub typing: Typing,
}

impl Reading {
    pub(super) fn text<'a>(&self, bytes: Box<dyn Read + 'a>) -> Result<Box<dyn Read + 'a>> {
        text::to_utf8(bytes, self.encoding).cannot("read")
    }
}

pub struct Survey {
    pub reading: Reading,
    pub columns: Columns,
    pub(super) nesting: xml::Nesting,
    pub(super) workbooks: SavedRows,
    /// By the number of a member of XML whose root has mixed children: the name of its records.
    pub(super) record_names: HashMap<usize, String>,
    pub remarks: Remarks,
}

impl Survey {
    pub fn new(reading: Reading) -> Self {
        Self {
            columns: Columns::new(reading.typing.clone()),
            reading,
            nesting: Default::default(),
            workbooks: Default::default(),
            record_names: HashMap::new(),
            remarks: Remarks::default(),
        }
    }

    /// A fresh survey, if this one has learned too late which elements are records.
    pub fn again(&self) -> Option<Self> {
        let record_names = self.record_names.clone();
        (!record_names.is_empty()).then(|| Self { record_names, ..Self::new(self.reading.clone()) })
    }
}
