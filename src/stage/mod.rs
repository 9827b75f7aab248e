//! The ways to reshape documents between a source and a sink.

mod omit;
pub mod selection;

use std::sync::Arc;

use crate::error::Result;
use crate::pipeline::{Stage, Stages};

/// Each is a flag of `export`, `import`, `ingest` and `load`. They run in this order.
pub const STAGES: &[StageFlag] = &[omit::FLAG];

pub struct StageFlag {
    /// In lower case, with no dashes before it.
    pub name: &'static str,
    pub value_name: &'static str,
    pub help: &'static str,
    pub build: Build,
}

/// Makes a stage of its flag's values, of which there is at least one.
type Build = fn(&[&str]) -> Result<Arc<dyn Stage>>;

/// The stages of one command line.
#[derive(Default)]
pub struct Shaping {
    pub stages: Stages,
    /// Their flags and values, which a resumed run must repeat.
    pub settings: String,
}
