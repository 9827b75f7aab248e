//! Documents as raw BSON in one buffer, which is their own or a server's reply.

use std::ops::Range;
use std::sync::Arc;

/// Large enough to hide a round trip, small enough to stay in the processor's cache.
pub const FULL_BYTES: usize = 1024 * 1024;
pub const FULL_RECORDS: usize = 5000;

/// Where a record came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    /// Counts every record of the run from 0, rejected ones too.
    pub number: u64,
    pub line: u64,
}

pub type Shared = Arc<dyn AsRef<[u8]> + Send + Sync>;

#[derive(Clone, Default)]
pub struct Documents {
    /// If there is one, it takes the place of `owned`.
    shared: Option<Shared>,
    owned: Vec<u8>,
    places: Vec<(Range<usize>, Origin)>,
    size: usize,
}

impl Documents {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { owned: Vec::with_capacity(bytes), ..Self::default() }
    }

    /// `documents` are parts of `buffer`.
    pub fn within<'a>(buffer: Shared, documents: impl Iterator<Item = &'a [u8]>) -> Self {
        let base = (*buffer).as_ref().as_ptr().addr();
        let place = |document: &[u8]| {
            let start = document.as_ptr().addr() - base;
            (start..start + document.len(), Origin::default())
        };
        Self::sharing(buffer.clone(), documents.map(place).collect())
    }

    fn sharing(buffer: Shared, places: Vec<(Range<usize>, Origin)>) -> Self {
        let size = places.iter().map(|(span, _)| span.len()).sum();
        Self { shared: Some(buffer), owned: Vec::new(), places, size }
    }

    /// Cuts it, with no copy, into parts that each end at `records` documents or `bytes`.
    pub fn split(self, records: usize, bytes: usize) -> impl Iterator<Item = Self> {
        let buffer = self.shared.unwrap_or_else(|| Arc::new(self.owned));
        let mut places = self.places.into_iter();
        std::iter::from_fn(move || {
            let mut size = 0;
            let fitting = places.as_slice().iter().take(records).take_while(|(span, _)| {
                size += span.len();
                size - span.len() < bytes
            });
            let count = fitting.count();
            (count > 0)
                .then(|| Self::sharing(buffer.clone(), places.by_ref().take(count).collect()))
        })
    }

    pub fn push(&mut self, document: &[u8], origin: Origin) {
        self.push_with(origin, |out| out.extend_from_slice(document));
    }

    /// Adds the document that `append` writes.
    #[inline]
    pub fn push_with(&mut self, origin: Origin, append: impl FnOnce(&mut Vec<u8>)) {
        if let Some(shared) = self.shared.take() {
            self.owned = (*shared).as_ref().to_vec();
        }
        let start = self.owned.len();
        append(&mut self.owned);
        self.size += self.owned.len() - start;
        self.places.push((start..self.owned.len(), origin));
    }

    pub fn retain(&mut self, mut is_kept: impl FnMut(&[u8], Origin) -> bool) {
        let mut places = std::mem::take(&mut self.places);
        let bytes = self.bytes();
        places.retain(|(span, origin)| is_kept(&bytes[span.clone()], *origin));
        self.size = places.iter().map(|(span, _)| span.len()).sum();
        self.places = places;
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn is_full(&self) -> bool {
        self.size >= FULL_BYTES || self.len() >= FULL_RECORDS
    }

    fn bytes(&self) -> &[u8] {
        self.shared.as_deref().map_or(&self.owned, AsRef::as_ref)
    }

    pub fn document(&self, index: usize) -> &[u8] {
        &self.bytes()[self.places[index].0.clone()]
    }

    pub fn last(&self) -> Option<&[u8]> {
        Some(self.document(self.len().checked_sub(1)?))
    }

    pub fn origin(&self, index: usize) -> Origin {
        self.places[index].1
    }

    pub fn origins_mut(&mut self) -> impl Iterator<Item = &mut Origin> {
        self.places.iter_mut().map(|(_, origin)| origin)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Origin)> {
        let bytes = self.bytes();
        self.places.iter().map(|(span, origin)| (&bytes[span.clone()], *origin))
    }

    pub fn documents(&self) -> Vec<&[u8]> {
        self.iter().map(|(document, _)| document).collect()
    }
}
