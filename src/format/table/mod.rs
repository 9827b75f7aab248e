//! Tables. In: `csv` or `xlsx` rows → the `body` below the `header` → `column` types → `nest`ed
//! documents. Out: documents → `flatten` → `write`, or `xlsx` again.

mod body;
pub mod column;
pub mod convert;
mod csv;
pub mod culture;
mod doubt;
mod evidence;
pub mod flatten;
mod header;
pub mod literal;
mod margins;
pub mod moment;
mod nest;
pub mod number;
mod read;
pub mod row;
mod saved;
mod separator;
mod shape;
mod twins;
mod typing;
mod unit;
mod write;
mod xlsx;

pub use csv::Quotes;
pub use header::Header;
pub use read::{CSV, Layout, TSV, XLSX};
pub use saved::SavedRows;
pub use write::CsvEncoder;
