//! The ways to reshape documents between a source and a sink.

mod mask;
mod omit;
pub mod pick;
mod rename;
mod rewriting;
pub mod selection;
mod set;
mod unwind;

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub use mask::MaskKey;
use rewriting::{Edit, Rewriting};

use crate::error::{Error, Result};
use crate::format::path::Path;
use crate::pipeline::{Stage, Stages};

/// Each is a flag of `export`, `import`, `ingest`, `load` and `sync`. They run in this order, so every
/// path but those of the last two names a field as the source has it.
pub const STAGES: &[StageFlag] =
    &[mask::FLAG, omit::FLAG, unwind::FLAG, rename::FLAG, set::FLAG, set::SOURCE_FLAG];

pub struct StageFlag {
    /// In lower case, with no dashes before it.
    pub name: &'static str,
    pub value_name: &'static str,
    pub help: &'static str,
    pub build: Build,
}

/// Adds what its flag's values ask for, of which there is at least one.
type Build = fn(&[&str], &mut Shaping) -> Result<()>;

/// The stages of one command line.
#[derive(Default)]
pub struct Shaping {
    pub stages: Stages,
    /// Their flags and values, which a resumed run must repeat.
    pub settings: String,
    /// That of the user's file.
    pub mask_key: Option<MaskKey>,
    /// Whether another run would give other results.
    pub has_random_key: bool,
    /// The most records a second that are to pass.
    pub rate: Option<NonZeroU64>,
    /// A copy of the last stage, if further edits may join it.
    rewriting: Option<Rewriting>,
}

impl Shaping {
    fn add(&mut self, stage: impl Stage + 'static) {
        self.rewriting = None;
        self.stages.push(Arc::new(stage));
    }

    fn add_edit(&mut self, edit: impl Edit + 'static) {
        let last = self.rewriting.take().filter(|last| last.can_take(&edit));
        self.stages.truncate(self.stages.len() - usize::from(last.is_some()));
        let mut rewriting = last.unwrap_or_default();
        rewriting.add(Arc::new(edit));
        self.add(rewriting.clone());
        self.rewriting = Some(rewriting);
    }

    /// Refuses a random key in a run that another may have to finish.
    pub fn check_resumable(&self, run: &str) -> Result<()> {
        if !self.has_random_key {
            return Ok(());
        }
        Err(Error::usage(format!(
            "{run} needs --mask-key-file, or the part after a restart would be masked with another key"
        )))
    }
}

/// Which of a flag's paths some record has had.
struct Sightings {
    flag: &'static str,
    /// Each path, and whether a record has had it or the user has been warned.
    paths: Vec<(Path, AtomicBool)>,
}

impl Sightings {
    fn of(flag: &'static str, paths: &[Path]) -> Self {
        Self { flag, paths: paths.iter().map(|path| (path.clone(), false.into())).collect() }
    }

    #[inline]
    fn note(&self, path: usize) {
        // Workers that only read the flag can share its line of the cache.
        if !self.paths[path].1.load(Relaxed) {
            self.paths[path].1.store(true, Relaxed);
        }
    }

    fn warnings(&self) -> Vec<String> {
        let unused = self.paths.iter().filter(|(_, is_settled)| !is_settled.swap(true, Relaxed));
        unused
            .map(|(path, _)| format!("no record has {path}, which --{} names", self.flag))
            .collect()
    }
}

#[cfg(test)]
fn applied(flag: &StageFlag, values: &[&str], json: &str) -> Result<String, String> {
    use crate::format::json::{Dialect, Style, Writer, parse_value};

    let key = Some(MaskKey::new(b"0123456789abcdef").unwrap());
    let mut shaping = Shaping { mask_key: key, ..Shaping::default() };
    let mut out = parse_value(json, Dialect::Data).unwrap().bytes;
    (flag.build)(values, &mut shaping).unwrap();
    for stage in shaping.stages {
        stage.apply(&std::mem::take(&mut out), &mut out).map_err(|error| error.message)?;
    }
    let mut text = Vec::new();
    for document in crate::format::raw::documents(&out) {
        bson::RawDocument::from_bytes(document).and_then(bson::Document::try_from).unwrap();
        Writer::new(Style::Relaxed).document(document, &mut text).unwrap();
    }
    Ok(String::from_utf8(text).unwrap().replace('"', ""))
}
