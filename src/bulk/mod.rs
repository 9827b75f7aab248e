//! Many records into a collection: packed into parcels, written side by side, acknowledged in order.

mod loader;
mod parcel;
mod stored;

pub use loader::{Loader, Written};
pub(crate) use loader::{Tracker, pump};
pub use parcel::{Packer, Parcel};
pub use stored::stored_types;
