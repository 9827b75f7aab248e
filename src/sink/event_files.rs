//! Files of events as a sink. A file is completed whenever the checkpoint is to be saved, so the
//! checkpoint never passes an event that is not in a whole file.

use std::path::PathBuf;
use std::sync::Arc;

use super::{Delivery, FileSink};
use crate::error::{IoContext, Result, plural};
use crate::format::name::Compression;
use crate::format::print::{JsonEncoder, JsonForm, Layout};
use crate::pipeline::{Batch, Encode, Sink, Write};
use crate::runtime::trace;
use crate::storage::series::{self, Template};

pub struct EventFiles {
    delivery: Delivery,
    template: Template,
    compression: Option<Compression>,
    pub max_bytes: Option<u64>,
    /// Made at its first event, with the bytes that it has.
    current: Option<(PathBuf, FileSink, u64)>,
    pub completed: u64,
}

impl EventFiles {
    pub fn new(
        delivery: Delivery,
        template: Template,
        compression: Option<Compression>,
        max_bytes: Option<u64>,
    ) -> Self {
        Self { delivery, template, compression, max_bytes, current: None, completed: 0 }
    }

    /// What tells it from another user of the same stream.
    pub fn name(&self) -> String {
        let path = std::path::absolute(&self.template.text);
        path.map_or_else(|_| self.template.text.clone(), |path| path.display().to_string())
    }

    /// Tries its folder too, so that a wrong one does not wait for the first event.
    pub fn start_file(&self) -> Result<(PathBuf, FileSink, u64)> {
        let path = self.template.now().free_name();
        let output = series::create_new(&path).cannot(format_args!("write {}", path.display()))?;
        let form = JsonForm { style: self.delivery.style, layout: Layout::Lines, pretty: false };
        Ok((path, FileSink::new(output, self.compression, Box::new(JsonEncoder::new(form))), 0))
    }
}

impl Sink for EventFiles {
    type Encoded = Vec<u8>;

    fn encoder(&self) -> Encode<Vec<u8>> {
        let delivery = self.delivery;
        Arc::new(move |batch| Ok(delivery.encode(batch)))
    }

    fn needs_sync_before(&self, text: &Vec<u8>) -> bool {
        let size = self.current.as_ref().map(|(.., bytes)| bytes + text.len() as u64);
        size.zip(self.max_bytes).is_some_and(|(size, most)| size > most)
    }

    fn may_sync(&self) -> bool {
        self.current.is_none()
    }

    async fn write(&mut self, batch: Batch, text: Vec<u8>) -> Result<Write> {
        let current = self.current.take().map_or_else(|| self.start_file(), Ok)?;
        let (_, file, bytes) = self.current.insert(current);
        *bytes += text.len() as u64;
        file.write(batch, text.into()).await
    }

    async fn sync(&mut self) -> Result<u64> {
        // After a failure the file stays here, so that every later try fails too.
        if let Some((path, file, _)) = &mut self.current {
            file.commit().await?;
            trace::note(format_args!("{}: {}", path.display(), plural(file.count, "event")));
            (self.current, self.completed) = (None, self.completed + 1);
        }
        Ok(0)
    }
}
