//! Talking to MongoDB in raw BSON.

pub mod arguments;
pub mod catalog;
pub mod changes;
pub mod classify;
pub mod fetch;
pub mod ids;
pub mod indexes;
pub mod insert;
pub mod key;
mod keyed;
pub mod listen;
mod literal_key;
pub mod lookup;
pub mod merged_changes;
pub mod method;
pub mod query;
pub mod rights;
pub mod scan;
pub mod server;
pub mod session;
pub mod staging;
mod topology;
pub mod update;
pub mod write;

use std::fmt;

#[derive(
    Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(try_from = "String", into = "String")]
pub struct Namespace {
    pub database: String,
    pub collection: String,
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.collection)
    }
}

impl std::str::FromStr for Namespace {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let names = text
            .split_once('.')
            .filter(|(database, collection)| !database.is_empty() && !collection.is_empty());
        names
            .map(|(database, collection)| Self {
                database: database.into(),
                collection: collection.into(),
            })
            .ok_or("expected database.collection")
    }
}

impl From<Namespace> for String {
    fn from(namespace: Namespace) -> Self {
        namespace.to_string()
    }
}

impl TryFrom<String> for Namespace {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// BSON in a checkpoint, as hexadecimal text.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct SavedBson(pub Vec<u8>);

impl From<SavedBson> for String {
    fn from(saved: SavedBson) -> Self {
        hex::encode(saved.0)
    }
}

impl TryFrom<String> for SavedBson {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::decode(text)
            .ok()
            .filter(|bytes| crate::format::raw::validate(bytes).is_ok())
            .map(Self)
            .ok_or("not BSON")
    }
}
