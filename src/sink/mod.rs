//! Where records go: a collection, a file, a SQL table, or a handler.

mod collection;
mod destination;
mod event_files;
mod file;
mod growing_table;
mod handler;
mod preview;
mod sql;
mod stored_types;
mod surveying;

pub use collection::CollectionSink;
pub use destination::{Destination, Importing, WriteOptions};
pub use event_files::EventFiles;
pub use file::{FAILURE_MARK, FileSink};
pub use growing_table::GrowingTable;
pub use handler::{Delivery, HandlerSink};
pub use preview::{Forecast, Preview, REMEMBERED_KEYS};
pub use sql::{SqlOptions, SqlSink};
pub use stored_types::stored_types;
pub use surveying::{Surveying, count, survey};
