//! Bulk loading into MonetDB: `schema` proposes a table, `rows` turns documents into `COPY`
//! data with the help of `cell`, and `link` sends it.

pub mod cell;
pub mod link;
pub mod rows;
pub mod schema;
pub mod sql;
