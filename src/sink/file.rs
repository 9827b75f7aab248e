//! A file as a sink, in any format and any storage.

use std::io::{self, Write as _};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, IoContext, Result};
use crate::format::compress::{self, Compressor};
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

pub(super) const QUEUED_WRITES: usize = 3;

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
    /// Before compression. With it, the output is one of several parts.
    pub max_bytes: Option<u64>,
    /// The documents and the bytes in the current part.
    part: (u64, u64),
}

/// Documents as a file has them.
pub struct Text {
    pub(super) bytes: Arc<Vec<u8>>,
    /// Where each is, if they may go into different parts.
    pub(super) places: Vec<Range<usize>>,
}

impl From<Vec<u8>> for Text {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes: bytes.into(), places: Vec::new() }
    }
}

impl FileSink {
    pub fn new(
        output: Box<dyn Output>,
        compression: Option<Compression>,
        encoder: Box<dyn FileEncoder>,
    ) -> Self {
        let is_stream = output.is_stream();
        let frames = encoder.container().or(compression.map(compress::frames_of));
        Self {
            encoder,
            count: 0,
            writer: Worker::start(Compressor::new(output, frames)),
            is_stream,
            is_resumable: false,
            held: Vec::new(),
            max_bytes: None,
            part: (0, 0),
        }
    }

    /// For a run with a checkpoint, whose output has `count` documents already.
    pub fn resumed_at(mut self, count: u64) -> Self {
        if count > 0 {
            self.encoder.resume();
        }
        Self { count, part: (count, 0), is_resumable: true, ..self }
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

    /// Queues `count` documents, which are at `place` in `text`.
    fn append(
        &mut self,
        count: usize,
        text: &Text,
        place: Range<usize>,
    ) -> impl Future<Output = Result<Ack>> + use<> {
        let held = self.held.len();
        self.encoder.before(self.part.0, &mut self.held);
        self.count += count as u64;
        self.part.0 += count as u64;
        self.part.1 += (self.held.len() - held + place.len()) as u64;
        let (bytes, start) = (text.bytes.clone(), place.start);
        let end = start + self.encoder.broken_end(&bytes[place.clone()]);
        let written =
            self.queue(move |writer| writer.write_all(&bytes[start..end]).map(|()| Ack::default()));
        self.held = text.bytes[end..place.end].to_vec();
        written
    }

    /// How many of the documents at `places` the current part has room for. An empty one takes any.
    fn room_for(&mut self, places: &[Range<usize>], max_bytes: u64) -> usize {
        let ((count, bytes), mut around) = (self.part, Vec::new());
        self.encoder.before(count, &mut around);
        self.encoder.finish(count + 1, &mut around);
        let room = max_bytes.saturating_sub(bytes + around.len() as u64);
        let fitting = places.partition_point(|it| (it.end - places[0].start) as u64 <= room);
        let rows = (self.encoder.max_documents() - count).min(fitting as u64);
        (rows as usize).max((count == 0).into())
    }

    /// Queues `count` documents, in as many parts as they need.
    pub(super) fn write_text(&mut self, count: usize, text: &Text) -> Result<Write> {
        let most = self.encoder.max_documents();
        let Some(max_bytes) = self.max_bytes else {
            if self.count + count as u64 > most {
                return Err(Error::input(format!("a file of this format holds {most} documents"))
                    .then("--max-size, with {n} in the name, starts further files"));
            }
            return Ok(Write::Started(Box::pin(self.append(count, text, 0..text.bytes.len()))));
        };
        let mut places = &text.places[..];
        // A step that fails makes every later one fail, so only the last is waited for.
        loop {
            let fitting;
            (fitting, places) = places.split_at(self.room_for(places, max_bytes));
            if let Some((first, last)) = fitting.first().zip(fitting.last()) {
                let written = self.append(fitting.len(), text, first.start..last.end);
                if places.is_empty() {
                    return Ok(Write::Started(Box::pin(written)));
                }
            }
            self.encoder.finish(std::mem::take(&mut self.part).0, &mut self.held);
            drop(self.queue(|writer| writer.end_frame()?.next_part()));
        }
    }

    /// Ends the text, and puts the output in its place.
    pub async fn commit(&mut self) -> Result<()> {
        self.encoder.finish(self.part.0, &mut self.held);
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
    type Encoded = Text;

    fn encoder(&self) -> Encode<Text> {
        let (encoder, has_parts) = (self.encoder.fork(), self.max_bytes.is_some());
        Arc::new(move |batch| {
            let (mut encoder, mut places) = (encoder.fork(), Vec::new());
            let mut text = Vec::with_capacity(batch.documents.size() * 5 / 4);
            for ((document, _), index) in batch.documents.iter().zip(0..) {
                if index > 0 {
                    encoder.before(index, &mut text);
                }
                let start = text.len();
                encoder.document(document, &mut text)?;
                if has_parts {
                    places.push(start..text.len());
                }
            }
            Ok(Text { bytes: text.into(), places })
        })
    }

    fn has_room_for(&mut self, _: &Text, unacknowledged: usize) -> bool {
        !self.is_resumable && unacknowledged < QUEUED_WRITES
    }

    async fn write(&mut self, batch: Batch, text: Text) -> Result<Write> {
        self.write_text(batch.documents.len(), &text)
    }

    async fn flush(&mut self) -> Result<Ack> {
        self.queue(|_| Ok(Ack::default())).await
    }

    async fn sync(&mut self) -> Result<u64> {
        self.queue(|writer| writer.end_frame()?.sync()).await
    }
}
