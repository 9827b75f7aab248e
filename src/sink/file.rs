//! A file as a sink, in any format and any storage.

use std::io::{self, Write as _};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::error::{IoContext, Result};
use crate::format::compress::Compressor;
use crate::format::name::Compression;
use crate::format::print::{FileEncoder, WRITING};
use crate::pipeline::{Ack, Batch, Encode, Sink, Write};
use crate::runtime::signal;
use crate::runtime::task::Worker;
use crate::storage::Output;

/// No reader takes this for a record: it opens a quote, is no UTF-8, and is too long as BSON.
pub const FAILURE_MARK: &[u8] =
    b"\"mongopipe: the export failed, so this output is incomplete\xFF\n";
/// The time that a stalled reader gets to take the mark, after a signal.
const MARK_PATIENCE: Duration = Duration::from_millis(200);

const QUEUED_WRITES: usize = 3;

type Writer = Compressor<Box<dyn Output>>;

pub struct FileSink {
    pub encoder: Box<dyn FileEncoder>,
    /// The documents in the output.
    pub count: u64,
    writer: Worker<Writer>,
    is_stream: bool,
    /// A checkpoint must know the length at an acknowledged batch, so no later one may be queued.
    is_resumable: bool,
    /// The end of the last document. Without it, the output of a run that is killed cannot pass for whole.
    held: Vec<u8>,
}

impl FileSink {
    pub fn new(
        output: Box<dyn Output>,
        compression: Option<Compression>,
        encoder: Box<dyn FileEncoder>,
    ) -> Self {
        let is_stream = output.is_stream();
        let writer = Worker::start(Compressor::new(output, compression));
        Self { encoder, count: 0, writer, is_stream, is_resumable: false, held: Vec::new() }
    }

    /// For a run with a checkpoint, whose output has `count` documents already.
    pub fn resumed_at(mut self, count: u64) -> Self {
        if count > 0 {
            self.encoder.resume();
        }
        Self { count, is_resumable: true, ..self }
    }

    /// Queues what was held back, and then `work`.
    fn queue<T: Send + 'static, F: FnOnce(&mut Writer) -> io::Result<T> + Send + 'static>(
        &mut self,
        work: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let (held, is_stream) = (std::mem::take(&mut self.held), self.is_stream);
        let written = self
            .writer
            .run(move |writer| writer.write_all(&held).and_then(|()| work(writer)).cannot(WRITING));
        // A signal must not wait for a reader that has stalled.
        async move { if is_stream { signal::unless_raised(written).await? } else { written.await } }
    }

    /// Ends the text, and puts the output in its place.
    pub async fn commit(&mut self) -> Result<()> {
        self.encoder.finish(self.count, &mut self.held);
        self.queue(|writer| writer.end_frame().map(drop)).await?;
        self.writer.finish(|writer| writer.into_output().commit().cannot(WRITING)).await
    }

    /// Puts a finished file in the output's place instead.
    pub async fn commit_file(&mut self, path: PathBuf) -> Result<()> {
        self.writer
            .finish(move |writer| writer.into_output().commit_file(&path).cannot(WRITING))
            .await
    }

    /// After a failure: a file is left as it was, and a stream ends so that its reader fails too.
    pub async fn abandon(self) {
        let (held, is_stream) = (self.held, self.is_stream);
        let ended = self.writer.finish(move |mut writer| match is_stream {
            true => writer
                .write_all(&held)
                .and_then(|()| writer.into_output().write_all(FAILURE_MARK))
                .cannot(WRITING),
            false => Ok(()),
        });
        let stalled = async {
            signal::raised().await;
            tokio::time::sleep(MARK_PATIENCE).await;
        };
        // The run's own error says more than a failure here.
        tokio::select! { _ = ended => {}, () = stalled, if is_stream => {} }
    }
}

impl Sink for FileSink {
    type Encoded = Vec<u8>;

    fn encoder(&self) -> Encode<Vec<u8>> {
        let encoder = self.encoder.fork();
        Arc::new(move |batch| {
            let (mut encoder, mut text) =
                (encoder.fork(), Vec::with_capacity(batch.documents.size() * 5 / 4));
            for ((document, _), index) in batch.documents.iter().zip(0..) {
                if index > 0 {
                    encoder.before(index, &mut text);
                }
                encoder.document(document, &mut text)?;
            }
            Ok(text)
        })
    }

    fn has_room_for(&mut self, _: &Vec<u8>, unacknowledged: usize) -> bool {
        !self.is_resumable && unacknowledged < QUEUED_WRITES
    }

    async fn write(&mut self, batch: Batch, text: Vec<u8>) -> Result<Write> {
        self.encoder.before(self.count, &mut self.held);
        self.count += batch.documents.len() as u64;
        let end = self.encoder.broken_end(&text);
        let rest = text[end..].to_vec();
        let written =
            self.queue(move |writer| writer.write_all(&text[..end]).map(|()| Ack::default()));
        self.held = rest;
        Ok(Write::Started(Box::pin(written)))
    }

    async fn flush(&mut self) -> Result<Ack> {
        self.queue(|_| Ok(Ack::default())).await
    }

    async fn sync(&mut self) -> Result<u64> {
        self.queue(|writer| writer.end_frame()?.sync()).await
    }
}
