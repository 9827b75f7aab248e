//! A sink that notes the schema of what passes on to another.

use std::sync::Arc;

use super::FileSink;
use crate::error::Result;
use crate::format::dump::DumpEncoder;
use crate::format::schema::Schema;
use crate::pipeline::{self, Ack, Batch, Encode, Sink, Source, Stage, Tracker, Write};
use crate::storage::Output;

pub struct Surveying<K> {
    pub sink: K,
    pub schema: Schema,
}

impl Surveying<FileSink> {
    /// Keeps the documents as BSON, for a second pass that knows their schema.
    pub fn setting_aside(output: Box<dyn Output>, schema: Schema) -> Self {
        Self { sink: FileSink::new(output, None, Box::new(DumpEncoder)), schema }
    }
}

/// The schema of what `source` gives, added to `schema`.
pub async fn survey(
    source: impl Source,
    stages: &[Arc<dyn Stage>],
    schema: Schema,
) -> Result<Schema> {
    let mut surveying = Surveying { sink: Discard, schema };
    pipeline::run(source, stages, &mut surveying, &mut Tracker::of(())).await?;
    Ok(surveying.schema)
}

/// The number of records that `source` gives, rejected ones too.
pub async fn count(source: impl Source, stages: &[Arc<dyn Stage>]) -> Result<u64> {
    let mut tracker = Tracker::of(());
    pipeline::run(source, stages, &mut Discard, &mut tracker).await?;
    Ok(tracker.summary().read)
}

impl<K: Sink> Sink for Surveying<K> {
    type Encoded = (K::Encoded, Schema);

    fn encoder(&self) -> Encode<Self::Encoded> {
        let (encode, known) = (self.sink.encoder(), self.schema.clone());
        Arc::new(move |batch| {
            let (encoded, mut schema) = (encode(batch)?, known.clone());
            batch.documents.iter().try_for_each(|(document, _)| schema.observe(document))?;
            Ok((encoded, schema))
        })
    }

    fn has_room_for(&mut self, (encoded, _): &Self::Encoded, unacknowledged: usize) -> bool {
        self.sink.has_room_for(encoded, unacknowledged)
    }

    async fn write(&mut self, batch: Batch, (encoded, schema): Self::Encoded) -> Result<Write> {
        self.schema.merge(&schema)?;
        self.sink.write(batch, encoded).await
    }

    async fn flush(&mut self) -> Result<Ack> {
        self.sink.flush().await
    }

    async fn sync(&mut self) -> Result<u64> {
        self.sink.sync().await
    }
}

struct Discard;

impl Sink for Discard {
    type Encoded = ();

    fn encoder(&self) -> Encode<()> {
        Arc::new(|_| Ok(()))
    }

    async fn write(&mut self, _: Batch, (): ()) -> Result<Write> {
        Ok(Write::Done(Ack::default()))
    }
}
