//! The targets of a load, as one sink.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::source::Reading;
use crate::error::{Error, Result};
use crate::format::documents::Origin;
use crate::format::raw::{self, Value};
use crate::format::record::Body;
use crate::pipeline::{self, Ack, Batch, Encode, Sink};
use crate::replica::side::{Parts, Room, Side};
use crate::replica::target::{Refusal, Sequence, Target, TargetWriter, Write, Written};

/// The checkpoint grows with the number of collections, so the work between two saves grows too.
const BYTES_BETWEEN_SAVES_PER_COLLECTION: usize = 16 * 1024;
const LONGEST_BETWEEN_SAVES: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Filling {
    /// The target is empty.
    Insert,
    Overwrite,
    /// A document that the target has already stays as it is.
    KeepStored {
        is_resumed: bool,
    },
}

#[derive(Debug, thiserror::Error)]
#[error("the target has this document already")]
pub struct AlreadyThere;

type Destination = (Arc<Target>, Filling);

pub struct LoadSink {
    /// Each write that is under way has a clone.
    writer: Arc<TargetWriter>,
    threads: usize,
    /// By the source's name.
    destinations: Arc<HashMap<String, Destination>>,
    bytes_between_saves: usize,
    /// When the last save was, and what has been written since.
    unsaved: (Instant, usize),
}

impl LoadSink {
    pub fn new(
        writer: TargetWriter,
        readings: &[Reading],
        threads: usize,
        collections: usize,
    ) -> Self {
        let destination =
            |it: &Reading| (it.target.route.source.to_string(), (it.target.clone(), it.filling));
        Self {
            writer: writer.into(),
            threads,
            destinations: Arc::new(readings.iter().map(destination).collect()),
            bytes_between_saves: collections * BYTES_BETWEEN_SAVES_PER_COLLECTION,
            unsaved: (Instant::now(), 0),
        }
    }
}

impl Sink for LoadSink {
    type Encoded = Destination;

    fn encoder(&self) -> Encode<Destination> {
        let destinations = self.destinations.clone();
        Arc::new(move |batch| {
            let found = destinations.get(&*batch.file_of(Origin::default())).cloned();
            found.ok_or_else(|| Error::local("a batch has no target"))
        })
    }

    fn has_room_for(&mut self, (target, _): &Destination, _: usize) -> bool {
        !target.is_capped && Arc::strong_count(&self.writer) <= self.threads
    }

    async fn write(
        &mut self,
        batch: Batch,
        (target, filling): Destination,
    ) -> Result<pipeline::Write> {
        self.unsaved.1 += batch.documents.size();
        let writer = self.writer.clone();
        Ok(pipeline::Write::Started(Box::pin(async move {
            let Written { counts, refusals } =
                fill(&writer, &target, filling, &batch.documents.documents()).await?;
            let reject = |Refusal { id, error, .. }| {
                let body = Body::Document(raw::build(|out| raw::put(out, "_id", id.view())));
                batch.reject(batch.documents.origin(0), error, body)
            };
            Ok(Ack { counts, rejects: refusals.into_iter().map(reject).collect() })
        })))
    }

    fn may_sync(&self) -> bool {
        self.unsaved.1 >= self.bytes_between_saves
            || self.unsaved.0.elapsed() > LONGEST_BETWEEN_SAVES
    }

    async fn sync(&mut self) -> Result<u64> {
        self.unsaved = (Instant::now(), 0);
        Ok(0)
    }
}

async fn fill(
    writer: &TargetWriter,
    target: &Target,
    filling: Filling,
    documents: &[&[u8]],
) -> Result<Written> {
    if filling == Filling::Insert {
        let writes: Vec<_> =
            documents.iter().map(|new| Write { target, old: None, new: Some(new) }).collect();
        return writer.write(&writes, Sequence::Grouped).await;
    }
    let route = &target.route;
    let source_id = |document| raw::get(document, route.id_field()).unwrap_or(Value::NULL);
    // One source document may have become several.
    let groups: Vec<_> = documents.chunk_by(|a, b| source_id(a) == source_id(b)).collect();
    let (mut parts, mut all) = (Parts::of(&groups), Written::default());
    while let Some(part) = parts.next() {
        let ids: Vec<_> = part.iter().map(|group| source_id(group[0])).collect();
        let side = Side::target(&writer.server, route);
        let Some(mut found) = side.documents(&ids, &mut Room::for_ids(ids.len())).await? else {
            parts.halve(part);
            continue;
        };
        let (stored, mut writes) =
            (Vec::from_iter(ids.iter().map(|id| found.take(*id))), Vec::new());
        for ((wanted, stored), id) in part.iter().zip(&stored).zip(ids) {
            let is_equal = stored.iter().eq(wanted.iter());
            match filling {
                Filling::KeepStored { is_resumed }
                    if !stored.is_empty() && !(is_resumed && is_equal) =>
                {
                    let error = route.about(
                        id,
                        Error::refused(AlreadyThere.to_string()).caused_by(AlreadyThere),
                    );
                    all.refusals.push(Refusal {
                        source: route.source.clone(),
                        id: id.into(),
                        error,
                    });
                }
                _ if is_equal => all.counts.matched += stored.len() as u64,
                _ => target.add_writes(stored, wanted.iter().copied(), &mut writes),
            }
        }
        let mut written = writer.write(&writes, Sequence::Grouped).await?;
        all.counts += written.counts;
        all.refusals.append(&mut written.refusals);
    }
    Ok(all)
}
