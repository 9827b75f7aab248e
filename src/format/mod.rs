//! Bytes to BSON and back. Nothing here knows about flags or the network.

pub mod date;
pub mod decimal;
pub mod json;
pub mod print;
pub mod raw;
pub mod text;
pub mod window;
