//! Finding which documents may differ, with one plain scan of each end and little memory.
//!
//! Each document's hash goes into one of many sums, chosen by its id: added for the source, and
//! taken away for the target. The hashes have 128 bits and a random seed, so a sum of zero means
//! equal documents. The others are then looked up and compared byte by byte.

use std::borrow::Cow;
use std::cell::RefCell;
use std::hash::{BuildHasher, Hasher};

use foldhash::quality::RandomState;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::error::Result;
use crate::format::canonical::{self, Doubles};
use crate::format::raw::{self, Value, kind};
use crate::mongo::query::ReadAt;
use crate::mongo::session::Reply;
use crate::pipeline::Stage;
use crate::replica::ends::Ends;
use crate::replica::route::{Route, id_of};
use crate::replica::side::Side;

const SUMS: usize = 1 << 14;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FieldOrder {
    Counts,
    /// Firestore and time series store fields in an order of their own.
    IsIgnored,
}

impl FieldOrder {
    /// The bytes that equal documents share.
    pub fn normal(self, document: &[u8]) -> Cow<'_, [u8]> {
        fn put_sorted(value: Value, out: &mut Vec<u8>) {
            let mut fields: Vec<_> = raw::elements(value.bytes).collect();
            if value.kind == kind::DOCUMENT {
                fields.sort_by_key(|(name, _)| *name);
            }
            for (name, value) in fields {
                raw::put_key(out, value.kind, name);
                match value.is_container() {
                    true => raw::push_document(out, |out| put_sorted(value, out)),
                    false => out.extend_from_slice(value.bytes),
                }
            }
        }
        match self {
            Self::Counts => document.into(),
            Self::IsIgnored => raw::build(|out| put_sorted(Value::document(document), out)).into(),
        }
    }
}

pub struct Checksums {
    sums: Vec<u128>,
    places: RandomState,
    seed: u64,
    order: FieldOrder,
    pub source_documents: u64,
}

impl Checksums {
    pub async fn of(
        ends: &Ends<'_>,
        route: &Route,
        order: FieldOrder,
        read_at: Option<ReadAt>,
    ) -> Result<Self> {
        let (sums, places, seed) = (vec![0; SUMS], RandomState::default(), rand::random());
        let all = RefCell::new(Self { sums, places, seed, order, source_documents: 0 });
        let (source, target) =
            (Side::source(&ends.source, route, read_at), Side::target(&ends.target, route));
        let mut converted = Vec::new();
        let from_source = source.scan(async |reply: Reply| {
            let mut all = all.borrow_mut();
            for original in reply.documents() {
                all.source_documents += 1;
                converted.clear();
                if !route.is_verbatim() {
                    route.apply(original, &mut converted)?;
                }
                for document in
                    raw::documents(if route.is_verbatim() { original } else { &converted })
                {
                    all.take(id_of(original), document, u128::wrapping_add);
                }
            }
            Ok(())
        });
        let from_target = target.scan(async |reply: Reply| {
            let mut all = all.borrow_mut();
            for document in reply.documents() {
                all.take(
                    raw::get(document, target.field).unwrap_or(Value::NULL),
                    document,
                    u128::wrapping_sub,
                );
            }
            Ok(())
        });
        tokio::try_join!(from_source, from_target)?;
        Ok(all.into_inner())
    }

    fn place(&self, id: Value) -> usize {
        let mut hasher = self.places.build_hasher();
        canonical::write(id, Doubles::To34Digits, &mut |piece| hasher.write(piece));
        hasher.finish() as usize % SUMS
    }

    fn take(&mut self, id: Value, document: &[u8], combine: fn(u128, u128) -> u128) {
        let place = self.place(id);
        self.sums[place] =
            combine(self.sums[place], xxh3_128_with_seed(&self.order.normal(document), self.seed));
    }

    pub fn are_equal(&self) -> bool {
        self.sums.iter().all(|sum| *sum == 0)
    }

    pub fn may_differ(&self, id: Value) -> bool {
        self.sums[self.place(id)] != 0
    }
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    #[test]
    fn only_the_order_of_fields_can_be_ignored() {
        let normal = |document: bson::RawDocumentBuf| {
            FieldOrder::IsIgnored.normal(document.as_bytes()).into_owned()
        };
        let original = normal(rawdoc! { "a": [1, { "x": 1, "y": 2 }], "b": 1 });
        assert_eq!(original, normal(rawdoc! { "b": 1, "a": [1, { "y": 2, "x": 1 }] }));
        assert_ne!(original, normal(rawdoc! { "a": [{ "x": 1, "y": 2 }, 1], "b": 1 }));
        assert_ne!(original, normal(rawdoc! { "a": [1, { "x": 1, "y": 2 }], "b": 1.0 }));
    }
}
