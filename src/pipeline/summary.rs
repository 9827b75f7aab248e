//! The counts of a run, and the line of JSON that reports them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::format::print::print_line;
use crate::mongo::write::Counts;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub counts: Counts,
    /// The records that are written or rejected.
    #[serde(alias = "count")]
    pub read: u64,
    pub rejected: u64,
    #[serde(skip)]
    pub files: u64,
    #[serde(skip)]
    pub failed_files: u64,
    /// The changes that were applied.
    #[serde(skip)]
    pub events: u64,
    /// The errors that the user has chosen to ignore, by name.
    #[serde(skip)]
    pub ignored: BTreeMap<&'static str, u64>,
}

/// What a verb's line can show.
#[derive(Clone, Copy)]
pub enum Count {
    /// Inserted, matched, modified, upserted and deleted.
    Writes,
    Inserted,
    Read,
    Loaded,
    /// Deletes and updates that found nothing.
    Skipped,
    Rejected,
    Files,
    Failed,
    Events,
    Ignored,
}

impl Summary {
    /// Adds what a run of the pipeline has counted.
    pub fn add(&mut self, other: &Self) {
        self.counts += other.counts;
        self.read += other.read;
        self.rejected += other.rejected;
    }

    pub fn print(&self, shown: &[Count]) -> Result<()> {
        let loaded = self.read.saturating_sub(self.rejected);
        let member = |name: &str, count: u64| format!(r#""{name}":{count}"#);
        let members = shown.iter().map(|count| match count {
            Count::Writes => self.counts.to_string().trim_matches(['{', '}']).to_owned(),
            Count::Inserted => member("inserted", self.counts.inserted),
            Count::Read => member("read", self.read),
            Count::Loaded => member("loaded", loaded),
            Count::Skipped => member("skipped", loaded.saturating_sub(self.counts.affected())),
            Count::Rejected => member("rejected", self.rejected),
            Count::Files => member("files", self.files),
            Count::Failed => member("failed", self.failed_files),
            Count::Events => member("events", self.events),
            Count::Ignored => format!(r#""ignored":{}"#, serde_json::json!(self.ignored)),
        });
        print_line(format_args!("{{{}}}", members.collect::<Vec<_>>().join(",")))
    }
}
