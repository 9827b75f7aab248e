//! Bytes to BSON and back. Nothing here knows about flags or the network.

pub mod compress;
pub mod date;
pub mod decimal;
pub mod documents;
pub mod dump;
pub mod input;
pub mod json;
pub mod name;
pub mod path;
pub mod print;
pub mod raw;
pub mod record;
pub mod spool;
pub mod table;
pub mod text;
pub mod window;
pub mod xml;
