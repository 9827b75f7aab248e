//! Bytes to BSON and back. Nothing here knows about flags or the network.

pub mod canonical;
mod changes;
pub mod compress;
pub mod date;
pub mod decimal;
pub mod difference;
pub mod documents;
pub mod dump;
pub mod edit;
pub mod json;
pub mod name;
pub mod oplog_diff;
pub mod path;
pub mod print;
pub mod raw;
pub mod record;
pub mod rejects;
mod remarks;
pub mod schema;
pub mod spool;
mod survey;
pub mod table;
pub mod text;
pub mod window;
pub mod xml;

use std::io::Read;
use std::sync::Arc;

pub use changes::FieldChanges;
use print::{FileEncoder, Writing};
use record::Records;
pub use remarks::Remarks;
pub use survey::{Kind, Reading, Survey};

use crate::error::Result;

/// Flags, help and file names all go by this table.
pub static FORMATS: &[&Format] = &[
    &json::JSON,
    &json::JSON_LINES,
    &table::CSV,
    &table::TSV,
    &dump::BSON,
    &xml::XML,
    &table::XLSX,
    &rejects::REJECTS,
];

#[derive(Debug)]
pub struct Format {
    pub name: &'static str,
    pub extensions: &'static [&'static str],
    /// Whether it has columns and no types. It then takes one pass to choose them and one to read,
    /// and cannot be written until the columns are known.
    pub is_untyped: bool,
    /// Whether its bytes would garble a terminal.
    pub is_binary: bool,
    /// The first pass, which also finds what can be refused before anything is written.
    pub survey: fn(Member, &mut Survey) -> Result<()>,
    pub read: fn(Member, &Arc<Survey>, &mut dyn Records) -> Result<()>,
    /// `None` if it cannot be written.
    pub encoder: Option<MakeEncoder>,
}

pub type MakeEncoder = fn(&Writing) -> Box<dyn FileEncoder>;

impl PartialEq for Format {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Format {
    pub fn named(name: &str) -> Option<&'static Self> {
        FORMATS.iter().find(|format| format.name.eq_ignore_ascii_case(name)).copied()
    }
}

/// One file of data, unpacked.
pub struct Member<'a> {
    pub name: String,
    pub format: &'static Format,
    pub bytes: Box<dyn Read + 'a>,
    /// Its place among all the members of the run, which is the same in each pass.
    pub number: usize,
}
