//! A file as a sink, in any format and any storage.

use std::io::Write as _;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::error::{Error, IoContext, Result};
use crate::format::compress::Compressor;
use crate::format::name::Compression;
use crate::format::print::{FileEncoder, WRITING};
use crate::pipeline::{Ack, Batch, Encode, Sink, Write};
use crate::runtime::signal;
use crate::runtime::task::off_thread;
use crate::storage::Output;

/// No reader takes this for a record: it opens a quote, is no UTF-8, and is too long as BSON.
const FAILURE_MARK: &[u8] = b"\"mongopipe: the export failed, so this output is incomplete\xFF\n";
/// The time that a stalled reader gets to take the mark, after a signal.
const MARK_PATIENCE: Duration = Duration::from_millis(200);

type Writer = Compressor<Box<dyn Output>>;

pub struct FileSink {
    pub encoder: Box<dyn FileEncoder>,
    /// The documents in the output.
    pub count: u64,
    /// Taken for each write, and gone after one that has failed.
    writer: Option<Writer>,
    is_stream: bool,
    /// The end of the last document. Without it, the output of a run that is killed cannot pass for whole.
    held: Vec<u8>,
    /// Buffers to use again, since fresh memory costs a page fault for every 4 KiB.
    spare: Arc<Mutex<Vec<Vec<u8>>>>,
}

fn lock(spare: &Mutex<Vec<Vec<u8>>>) -> MutexGuard<'_, Vec<Vec<u8>>> {
    spare.lock().unwrap_or_else(PoisonError::into_inner)
}

impl FileSink {
    pub fn new(
        output: Box<dyn Output>,
        compression: Option<Compression>,
        encoder: Box<dyn FileEncoder>,
    ) -> Self {
        let is_stream = output.is_stream();
        let writer = Some(Compressor::new(output, compression));
        Self { encoder, count: 0, writer, is_stream, held: Vec::new(), spare: Arc::default() }
    }

    fn take_writer(&mut self) -> Result<Writer> {
        self.writer.take().ok_or_else(|| Error::local("an earlier write has failed"))
    }

    /// Writes what was held back, and then does `work`.
    async fn then<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Writer) -> std::io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (mut writer, held) = (self.take_writer()?, std::mem::take(&mut self.held));
        let written = off_thread(move || {
            let done = writer.write_all(&held).and_then(|()| work(&mut writer)).cannot(WRITING)?;
            Ok((writer, done))
        });
        // A signal must not wait for a reader that has stalled.
        let (writer, done) =
            if self.is_stream { signal::unless_raised(written).await? } else { written.await }?;
        self.writer = Some(writer);
        Ok(done)
    }

    /// Ends the text, and puts the output in its place.
    pub async fn commit(&mut self) -> Result<()> {
        self.encoder.finish(self.count, &mut self.held);
        self.then(|writer| writer.end_frame().map(drop)).await?;
        let output = self.take_writer()?.into_output();
        off_thread(|| output.commit().cannot(WRITING)).await
    }

    /// Puts a finished file in the output's place instead.
    pub async fn commit_file(&mut self, path: PathBuf) -> Result<()> {
        let output = self.take_writer()?.into_output();
        off_thread(move || output.commit_file(&path).cannot(WRITING)).await
    }

    /// After a failure: a file is left as it was, and a stream ends so that its reader fails too.
    pub async fn abandon(mut self) {
        let Some(mut writer) = self.writer.take().filter(|_| self.is_stream) else { return };
        let marked = off_thread(move || {
            writer
                .write_all(&self.held)
                .and_then(|()| writer.into_output().write_all(FAILURE_MARK))
                .cannot(WRITING)
        });
        let stalled = async {
            signal::raised().await;
            tokio::time::sleep(MARK_PATIENCE).await;
        };
        // The run's own error says more than a failure here.
        tokio::select! { _ = marked => {}, () = stalled => {} }
    }
}

impl Sink for FileSink {
    type Encoded = Vec<u8>;

    fn encoder(&self) -> Encode<Vec<u8>> {
        let (encoder, spare) = (self.encoder.fork(), self.spare.clone());
        Arc::new(move |batch| {
            let (mut encoder, mut text) = (encoder.fork(), lock(&spare).pop().unwrap_or_default());
            text.clear();
            for ((document, _), index) in batch.documents.iter().zip(0..) {
                if index > 0 {
                    encoder.before(index, &mut text);
                }
                encoder.document(document, &mut text)?;
            }
            Ok(text)
        })
    }

    async fn write(&mut self, batch: Batch, text: Vec<u8>) -> Result<Write> {
        self.encoder.before(self.count, &mut self.held);
        self.count += batch.documents.len() as u64;
        drop(batch);
        let end = self.encoder.broken_end(&text);
        let text = self.then(move |writer| writer.write_all(&text[..end]).map(|()| text)).await?;
        self.held = text[end..].to_vec();
        lock(&self.spare).push(text);
        Ok(Write::Done(Ack::default()))
    }

    async fn sync(&mut self) -> Result<u64> {
        self.then(|writer| writer.end_frame()?.sync()).await
    }
}
