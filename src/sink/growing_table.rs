//! CSV whose columns are found on the way. Each row is encoded as it comes, with the columns that
//! are known by then, and set aside. New columns go at the end, so an earlier row only lacks
//! separators.

use std::io::{BufReader, Read};
use std::sync::{Arc, Mutex, PoisonError};

use super::FileSink;
use super::file::Text;
use crate::error::{IoContext, Result};
use crate::format::documents::Documents;
use crate::format::dump::DumpEncoder;
use crate::format::table::CsvEncoder;
use crate::pipeline::{Ack, Batch, Encode, Sink, Write};
use crate::runtime::signal;
use crate::storage::Location;
use crate::storage::temporary::{Temporary, USING_IT};

/// After the text of a block, each row has its end there and its number of cells, as two `u32`s.
const ROW_BYTES: usize = 8;

/// A block past this size is written before the next is read, to stay within the memory rule.
const LARGE_BLOCK: usize = 4 << 20;

pub struct GrowingTable {
    /// With the columns of all the batches that have been written.
    encoder: Arc<Mutex<CsvEncoder>>,
    aside: Location,
    output: FileSink,
    /// The bytes and the rows of each block.
    blocks: Vec<(usize, usize)>,
}

/// A batch's rows, and the encoder that has met their columns.
pub struct Block(Vec<u8>, CsvEncoder);

impl Block {
    fn of(documents: &Documents, known: &Mutex<CsvEncoder>) -> Result<Self> {
        let mut encoder = known.lock().unwrap_or_else(PoisonError::into_inner).branch();
        let (mut text, mut rows) = (Vec::with_capacity(documents.size()), Vec::<u8>::new());
        for (document, _) in documents.iter() {
            let cells = encoder.open_row(document, &mut text)?;
            // A batch is a few megabytes.
            rows.extend([text.len() as u32, cells as u32].map(u32::to_le_bytes).as_flattened());
        }
        text.extend(rows);
        Ok(Self(text, encoder))
    }
}

impl GrowingTable {
    pub fn new(encoder: CsvEncoder) -> Result<Self> {
        let (aside, output) = Temporary::start()?;
        let output = FileSink::new(output, None, Box::new(DumpEncoder));
        Ok(Self { encoder: Arc::new(encoder.into()), aside, output, blocks: Vec::new() })
    }

    /// Writes the whole table, now that its columns are known.
    pub async fn write_to(mut self, file: &mut FileSink) -> Result<()> {
        self.output.commit().await?;
        drop(self.output);
        let encoder = self.encoder.lock().unwrap_or_else(PoisonError::into_inner).clone();
        file.encoder = Box::new(encoder.clone());
        let mut aside = BufReader::new(self.aside.open().cannot(USING_IT)?);
        let (mut block, mut writes) = (Vec::new(), Vec::new());
        for (bytes, count) in self.blocks {
            signal::check()?;
            block.resize(bytes, 0);
            aside.read_exact(&mut block).cannot(USING_IT)?;
            let (rows, ends) = block.split_at(bytes - count * ROW_BYTES);
            let (mut text, mut places, mut start) = (Vec::with_capacity(bytes), Vec::new(), 0);
            for numbers in ends.as_chunks::<4>().0.as_chunks::<2>().0 {
                let [end, cells] = numbers.map(|number| u32::from_le_bytes(number) as usize);
                let before = text.len();
                text.extend_from_slice(&rows[std::mem::replace(&mut start, end)..end]);
                encoder.close_row(before, cells, &mut text);
                places.push(before..text.len());
            }
            if let Write::Started(write) =
                file.write_text(count, &Text { bytes: text.into(), places })?
            {
                writes.push(write);
            }
            let may_stay_queued = usize::from(bytes <= LARGE_BLOCK);
            while writes.len() > may_stay_queued {
                writes.remove(0).await?;
            }
        }
        Ok(())
    }
}

impl Sink for GrowingTable {
    type Encoded = Block;

    fn encoder(&self) -> Encode<Block> {
        let known = self.encoder.clone();
        Arc::new(move |batch| Block::of(&batch.documents, &known))
    }

    fn has_room_for(&mut self, _: &Block, unacknowledged: usize) -> bool {
        unacknowledged < super::file::QUEUED_WRITES
    }

    async fn write(&mut self, batch: Batch, mut block: Block) -> Result<Write> {
        let adopts = |block: &Block| {
            self.encoder.lock().unwrap_or_else(PoisonError::into_inner).adopt(&block.1)
        };
        // An earlier batch has brought other new columns while this one was encoded.
        if !adopts(&block) {
            block = Block::of(&batch.documents, &self.encoder)?;
            adopts(&block);
        }
        let count = batch.documents.len();
        self.blocks.push((block.0.len(), count));
        self.output.write_text(count, &block.0.into())
    }

    async fn flush(&mut self) -> Result<Ack> {
        self.output.flush().await
    }
}
