//! Where bytes are kept.

pub mod archive;
pub mod local;
pub mod temporary;
