//! Bytes to UTF-8: as a byte-order mark says, else as the user says, else as they are.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

pub const NOT_UTF8: &str = "the text is not valid UTF-8 (or not valid in the encoding given); \
    name its encoding, as in -ENCODING windows-1252";

pub fn encoding_named(name: &str) -> Option<&'static Encoding> {
    // ASCII is read as the subset of UTF-8 that it is; the web's standard takes it for windows-1252.
    let name = if name.eq_ignore_ascii_case("ascii") { "utf-8" } else { name };
    Encoding::for_label_no_replacement(name.as_bytes())
}

/// Wraps `source` so that it gives UTF-8. Bytes that are wrong for their encoding come out as
/// invalid UTF-8, never as replacement characters, so that the format's reader can name the line.
pub fn to_utf8<'a>(
    mut source: impl Read + 'a,
    named: Option<&'static Encoding>,
) -> io::Result<Box<dyn Read + 'a>> {
    let mut head = Vec::new();
    source.by_ref().take(3).read_to_end(&mut head)?;
    let (encoding, mark) = Encoding::for_bom(&head).unwrap_or((named.unwrap_or(UTF_8), 0));
    let source = Cursor::new(head.split_off(mark)).chain(source);
    if encoding == UTF_8 {
        return Ok(Box::new(source));
    }
    Ok(Box::new(Transcoder {
        source: BufReader::with_capacity(CHUNK, source),
        decoder: Some(encoding.new_decoder_without_bom_handling()),
        ready: Cursor::default(),
    }))
}

const CHUNK: usize = 64 * 1024;

struct Transcoder<R> {
    source: BufReader<R>,
    /// `None` after the end of the source.
    decoder: Option<Decoder>,
    ready: Cursor<Vec<u8>>,
}

impl<R: Read> Read for Transcoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.fill_buf()?.is_empty() {
            let Some(decoder) = &mut self.decoder else { break };
            let input = self.source.fill_buf()?;
            let last = input.is_empty();
            let mut output = std::mem::take(&mut self.ready).into_inner();
            output.resize(CHUNK, 0);
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(input, &mut output, last);
            self.source.consume(read);
            output.truncate(written);
            if let DecoderResult::Malformed(..) = result {
                output.push(0xFF);
            }
            if last {
                self.decoder = None;
            }
            self.ready = Cursor::new(output);
        }
        self.ready.read(buffer)
    }
}

pub fn read_all(source: impl Read) -> io::Result<String> {
    io::read_to_string(to_utf8(source, None)?)
}

/// A whole small file, such as a query or rules, as UTF-8. A pipe can be read only once, so its
/// text is kept for the next rule that names it.
pub fn read_file(path: &Path) -> io::Result<String> {
    static PIPES: Mutex<BTreeMap<PathBuf, String>> = Mutex::new(BTreeMap::new());
    let mut pipes = PIPES.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(text) = pipes.get(path) {
        return Ok(text.clone());
    }
    let file = std::fs::File::open(path)?;
    let text = read_all(&file)?;
    if !file.metadata()?.is_file() {
        pipes.insert(path.to_owned(), text.clone());
    }
    Ok(text)
}
