//! Where records come from: files, a query, or a change stream.

mod files;
mod input;
mod masked;
mod query;
mod stream;

pub use files::{FileSource, Files, Inputs, Reader};
pub use input::{Input, Passes};
pub use masked::MaskedPaths;
pub use query::{QuerySource, RangePassed};
pub use stream::{EventsPassed, StreamLimits, StreamSource};
