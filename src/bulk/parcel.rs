//! A stretch of the input: its good records as a batch, and its bad ones beside them.

use std::sync::Arc;

use crate::error::Error;
use crate::format::documents::{Documents, FULL_BYTES, FULL_RECORDS, Origin};
use crate::format::raw::{self, Invalid, MAX_DOCUMENT_BYTES};
use crate::format::record::Record;
use crate::mongo::key::Fingerprint;
use crate::mongo::method::{Method, Mode, put_without_id};
use crate::rejects::{Body, Reject};

#[derive(Default)]
pub struct Parcel {
    pub batch: Documents,
    pub keys: Vec<Option<Fingerprint>>,
    pub rejects: Vec<Reject>,
    rejected_bytes: usize,
    /// Each file, with the number of its first record here.
    files: Vec<(u64, Arc<str>)>,
    /// The number of the record after its last.
    pub end: u64,
}

impl Parcel {
    pub fn len(&self) -> usize {
        self.batch.len() + self.rejects.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds the record at `index` of the batch to the rejects, as it was read.
    pub(super) fn refuse(&mut self, index: usize, cause: Error, method: &Method) {
        let (origin, document) = (self.batch.origin(index), self.batch.document(index));
        let has_our_id =
            raw::get(document, "_id").is_some_and(|id| id.bytes == method.seed.id(origin.number));
        let document = if has_our_id {
            raw::build(|out| put_without_id(document, out))
        } else {
            document.to_vec()
        };
        let file = self
            .files
            .iter()
            .rfind(|(first, _)| *first <= origin.number)
            .map(|(_, name)| name.clone());
        self.rejects.push(Reject {
            file: file.unwrap_or_default(),
            origin,
            cause,
            body: Body::Document(document),
        });
    }
}

/// Checks records and fills parcels with them.
pub struct Packer {
    method: Arc<Method>,
    parcel: Parcel,
}

impl Packer {
    pub fn new(method: Arc<Method>) -> Self {
        Self { method, parcel: Parcel::default() }
    }

    /// Returns whether the record is good.
    #[inline]
    pub fn add(&mut self, file: &str, origin: Origin, record: Record) -> bool {
        const ID_BYTES: usize = 17;
        let Self { method, parcel } = self;
        if parcel.files.last().is_none_or(|(_, last)| **last != *file) {
            parcel.files.push((origin.number, file.into()));
        }
        parcel.end = origin.number + 1;
        let (reason, body) = match record {
            Record::Malformed { text, reason } => (reason, Body::Text(text.to_vec())),
            Record::Unfit { document, reason } => (reason, Body::Document(document.to_vec())),
            Record::Document(document)
                if document.len() + ID_BYTES > MAX_DOCUMENT_BYTES
                    && raw::get(document, "_id").is_none() =>
            {
                (Invalid::TooBig.to_string(), Body::Document(document.to_vec()))
            }
            Record::Document(document) => match method.check(document) {
                Err(reason) => (reason, Body::Document(document.to_vec())),
                Ok(_) if method.mode == Mode::Insert => {
                    parcel.batch.push_with(origin, |out| {
                        method.seed.push_with_id(document, origin.number, out)
                    });
                    return true;
                }
                Ok(key) => {
                    parcel.batch.push(document, origin);
                    parcel.keys.push(key);
                    return true;
                }
            },
        };
        let (Body::Document(bytes) | Body::Text(bytes)) = &body;
        parcel.rejected_bytes += bytes.len();
        let file = parcel.files.last().map(|(_, name)| name.clone()).unwrap_or_default();
        parcel.rejects.push(Reject { file, origin, cause: Error::input(reason), body });
        false
    }

    /// Adds a document that comes from a server, and so needs no checks.
    pub fn add_stored(&mut self, document: &[u8]) {
        self.parcel.batch.push(document, Origin::default());
        if self.method.mode != Mode::Insert {
            self.parcel.keys.push(self.method.key.fingerprint(document).ok());
        }
    }

    pub fn is_full(&self) -> bool {
        self.parcel.batch.size() + self.parcel.rejected_bytes >= FULL_BYTES
            || self.parcel.len() >= FULL_RECORDS
    }

    pub fn take(&mut self) -> Parcel {
        std::mem::take(&mut self.parcel)
    }
}
