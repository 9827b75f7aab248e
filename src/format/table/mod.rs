//! Tables. In: `csv` or `xlsx` rows → `header` → `column` types → `nest`ed documents.
//! Out: documents → `flatten` → `write`.

pub mod column;
pub mod convert;
mod csv;
pub mod culture;
mod evidence;
pub mod flatten;
mod header;
pub mod moment;
mod nest;
pub mod number;
mod read;
pub mod row;
mod saved;
mod write;
mod xlsx;

pub use header::Header;
pub use read::{CSV, Layout, TSV, XLSX};
pub use saved::SavedRows;
