//! Talking to MongoDB in raw BSON.

pub mod arguments;
pub mod catalog;
pub mod classify;
pub mod fetch;
pub mod ids;
pub mod indexes;
pub mod insert;
pub mod key;
pub mod keyed;
pub mod listen;
pub mod query;
pub mod scan;
pub mod server;
pub mod session;
pub mod staging;
pub mod transaction;
pub mod update;
pub mod write;

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Namespace {
    pub database: String,
    pub collection: String,
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.collection)
    }
}
