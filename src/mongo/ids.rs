//! Ids for records that bring none. They follow from a seed and the record's number, so a
//! record that is sent again, even by a later run, has the id that it had before.

use serde::{Deserialize, Serialize};

use crate::format::documents::Documents;
use crate::format::raw::{self, Value, kind};

/// What an `_id` adds to a document.
pub const ID_BYTES: usize = 17;

fn starts_with_id(document: &[u8]) -> bool {
    document.get(5..9) == Some(b"_id\0")
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct IdSeed {
    seconds: u32,
    first: u64,
}

impl IdSeed {
    pub fn random() -> Self {
        // The top bit is clear so that the ids of one run never wrap and always ascend.
        Self {
            seconds: jiff::Timestamp::now().as_second() as u32,
            first: rand::random::<u64>() >> 1,
        }
    }

    /// In milliseconds since 1970.
    pub fn made_at(self) -> i64 {
        i64::from(self.seconds) * 1000
    }

    pub fn give_ids(self, parsed: Documents) -> Documents {
        if parsed.iter().all(|(document, _)| starts_with_id(document)) {
            return parsed;
        }
        let mut documents = Documents::with_capacity(parsed.size() + ID_BYTES * parsed.len());
        for (document, origin) in parsed.iter() {
            documents.push_with(origin, |out| self.push_with_id(document, origin.number, out));
        }
        documents
    }

    /// Appends `document` with its `_id` first, which is how the server will store it.
    pub fn push_with_id(self, document: &[u8], number: u64, out: &mut Vec<u8>) {
        if starts_with_id(document) {
            return out.extend_from_slice(document);
        }
        raw::push_document(out, |out| match raw::get(document, "_id") {
            Some(id) => {
                raw::put(out, "_id", id);
                let others = raw::elements(document)
                    .filter(|(_, value)| !std::ptr::eq(value.bytes, id.bytes));
                others.for_each(|(key, value)| raw::put(out, key, value));
            }
            None => {
                raw::put(out, "_id", Value { kind: kind::OBJECT_ID, bytes: &self.id(number) });
                out.extend_from_slice(&document[4..document.len() - 1]);
            }
        });
    }

    pub fn id(self, number: u64) -> [u8; 12] {
        let mut id = [0; 12];
        id[..4].copy_from_slice(&self.seconds.to_be_bytes());
        id[4..].copy_from_slice(&(self.first + number).to_be_bytes());
        id
    }
}
