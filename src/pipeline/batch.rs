//! Decoded records: the good ones as documents, and the bad ones beside them.

use std::ops::Range;
use std::sync::Arc;

use super::{Reject, Stage};
use crate::error::{Error, Result};
use crate::format::documents::{Documents, Origin};
use crate::format::raw;
use crate::format::record::{Body, Record};
use crate::runtime::trace::redact;

/// The file, collection or stream that the next records come from.
#[derive(Clone)]
pub struct File {
    pub name: Arc<str>,
    /// How much of the name is the folder that the file is in.
    pub folder_length: usize,
    /// The number of the next record, if it does not follow from the record before.
    pub first_number: Option<u64>,
    /// A stage for this file alone, which runs before the others.
    pub stage: Option<Arc<dyn Stage>>,
}

impl File {
    pub fn named(name: Arc<str>) -> Self {
        Self { name, folder_length: 0, first_number: None, stage: None }
    }
}

/// Its records count from 0 until the runner has restored the order and numbered them.
#[derive(Default)]
pub struct Batch {
    pub documents: Documents,
    pub rejects: Vec<Reject>,
    /// Each with the number of its first record here.
    files: Vec<(u64, File)>,
}

impl Batch {
    pub(super) fn records(&self) -> u64 {
        (self.documents.len() + self.rejects.len()) as u64
    }

    fn file_index(files: &[(u64, File)], number: u64) -> usize {
        files.partition_point(|(first, _)| *first <= number).saturating_sub(1)
    }

    pub fn file_of(&self, origin: Origin) -> Arc<str> {
        let file = self.files.get(Self::file_index(&self.files, origin.number));
        file.map_or_default(|(_, file)| file.name.clone())
    }

    pub fn reject(&self, origin: Origin, cause: Error, body: Body) -> Reject {
        Reject { file: self.file_of(origin), origin, cause, body }
    }

    /// Rejects the documents that fail `check`.
    pub fn retain(&mut self, mut check: impl FnMut(&[u8]) -> Result<()>) {
        let mut documents = std::mem::take(&mut self.documents);
        documents.retain(|document, origin| {
            let Err(cause) = check(document) else { return true };
            self.rejects.push(self.reject(origin, cause, Body::Document(document.to_vec())));
            false
        });
        self.documents = documents;
    }

    /// Numbers the records from `next` on, and returns the range that holds their numbers.
    pub(super) fn number(&mut self, mut next: u64) -> Range<u64> {
        let ends = self.files.iter().skip(1).map(|(first, _)| *first).chain([self.records()]);
        let shift = |((first, file), end): (&(u64, File), u64)| {
            let shift = file.first_number.unwrap_or(next) - first;
            next = end + shift;
            shift
        };
        let shifts: Vec<_> = self.files.iter().zip(ends).map(shift).collect();
        let rejected = self.rejects.iter_mut().map(|reject| &mut reject.origin);
        for origin in self.documents.origins_mut().chain(rejected) {
            origin.number += shifts[Self::file_index(&self.files, origin.number)];
        }
        self.files.iter_mut().zip(&shifts).for_each(|((first, _), shift)| *first += shift);
        self.files.first().map_or(next, |(first, _)| *first)..next
    }

    /// Drops the records outside `numbers`. Returns whether that took any document.
    pub(super) fn restrict(&mut self, numbers: &Range<u64>) -> bool {
        let before = self.documents.len();
        self.documents.retain(|_, origin| numbers.contains(&origin.number));
        self.rejects.retain(|reject| numbers.contains(&reject.origin.number));
        self.documents.len() < before
    }
}

/// Fills a batch with records as they are decoded, by way of the stages.
pub struct Builder<'a> {
    common: &'a [Arc<dyn Stage>],
    /// The current file's stage, if it has one, and then the common ones.
    stages: Vec<Arc<dyn Stage>>,
    /// A stage's input and its output.
    buffers: [Vec<u8>; 2],
    /// The chunk's size. Growing to it step by step would copy, and leave holes in the heap.
    bytes: usize,
    pub(super) batch: Batch,
}

impl<'a> Builder<'a> {
    pub(super) fn new(common: &'a [Arc<dyn Stage>], bytes: usize) -> Self {
        Self {
            common,
            bytes,
            stages: Vec::new(),
            buffers: Default::default(),
            batch: Batch::default(),
        }
    }

    /// Must come before the first record.
    pub fn enter(&mut self, file: File) {
        let name = &file.name[file.folder_length..];
        let common = self.common.iter().map(|it| it.for_source(name).unwrap_or_else(|| it.clone()));
        self.stages = file.stage.iter().cloned().chain(common).collect();
        self.batch.files.push((self.batch.records(), file));
    }

    fn next_origin(batch: &Batch, line: u64) -> Origin {
        Origin { number: batch.records(), line }
    }

    #[inline]
    pub fn add(&mut self, line: u64, record: Record) {
        let origin = Self::next_origin(&self.batch, line);
        if self.batch.documents.is_empty() && matches!(record, Record::Document(_)) {
            self.batch.documents = Documents::with_capacity(self.bytes + self.bytes / 4);
        }
        let (cause, body) = match record {
            Record::Bad(cause, body) => (cause, body),
            Record::Document(document) if self.stages.is_empty() => {
                return self.batch.documents.push(document, origin);
            }
            Record::Document(document) => {
                match reshape(&self.stages, document, &mut self.buffers) {
                    Err(cause) => (cause, Body::Document(document.to_vec())),
                    Ok(()) => {
                        return raw::documents(&self.buffers[0]).for_each(|document| {
                            let origin = Self::next_origin(&self.batch, line);
                            self.batch.documents.push(document, origin)
                        });
                    }
                }
            }
        };
        // It has not been through the stages, and so is not masked.
        let body = if redact::is_masking() { Body::Withheld } else { body };
        self.batch.rejects.push(self.batch.reject(origin, cause, body));
    }

    /// Takes the documents over with no copy where it can.
    pub fn add_all(&mut self, mut documents: Documents) {
        if self.stages.is_empty() && self.batch.records() == 0 {
            documents.origins_mut().zip(0..).for_each(|(origin, number)| origin.number = number);
            self.batch.documents = documents;
        } else {
            documents.iter().for_each(|(it, origin)| self.add(origin.line, Record::Document(it)));
        }
    }
}

/// Applies the stages in turn, and leaves the last one's output in the first buffer.
pub fn reshape(
    stages: &[Arc<dyn Stage>],
    document: &[u8],
    buffers: &mut [Vec<u8>; 2],
) -> Result<()> {
    for (index, stage) in stages.iter().enumerate() {
        let [input, output] = buffers;
        output.clear();
        raw::documents(if index == 0 { document } else { input })
            .try_for_each(|document| stage.apply(document, output))?;
        buffers.swap(0, 1);
    }
    let limit = raw::MAX_DOCUMENT_BYTES.max(document.len());
    match raw::documents(&buffers[0]).any(|shaped| shaped.len() > limit) {
        true => Err(Error::input(raw::Invalid::TooBig.to_string())),
        false => Ok(()),
    }
}
