//! JSON to BSON and back, directly, with no document tree in between.

mod fault;
mod parse;
mod pretty;
mod records;
mod recover;
mod scan;
mod shell;
mod stream;
mod wrapper;
mod write;

pub use fault::SyntaxError;
pub use parse::{Dialect, OwnedValue, parse_value};
pub use pretty::indent;
pub use records::{JSON, JSON_LINES, UNWRAPPED};
pub use stream::{Reader, Step};
pub use write::{Style, Unprintable, Writer, describe, hex_digits};
