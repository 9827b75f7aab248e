//! Where bytes are kept.

pub mod local;
pub mod temporary;
