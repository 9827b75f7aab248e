//! gzip and zstd, both ways.

use std::io::{self, Read, Write};

use flate2::write::GzEncoder;

use super::name::Compression;

/// Within a few percent of the default level's size, at twice its speed.
const GZIP_LEVEL: flate2::Compression = flate2::Compression::new(3);
const ZSTD_LEVEL: i32 = 1;

pub fn decompress<'a>(
    source: Box<dyn Read + 'a>,
    compression: Option<Compression>,
) -> io::Result<Box<dyn Read + 'a>> {
    Ok(match compression {
        None => source,
        Some(Compression::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(source)),
        Some(Compression::Zstd) => Box::new(zstd::Decoder::new(source)?),
    })
}

/// Writes frames one after another, which both formats read as one stream.
pub struct Compressor<W> {
    compression: Option<Compression>,
    frame: Option<Frame>,
    output: W,
}

enum Frame {
    Gzip(GzEncoder<Vec<u8>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
}

impl Frame {
    fn start(compression: Compression) -> io::Result<Self> {
        Ok(match compression {
            Compression::Gzip => Self::Gzip(GzEncoder::new(Vec::new(), GZIP_LEVEL)),
            Compression::Zstd => {
                let mut encoder = zstd::Encoder::new(Vec::new(), ZSTD_LEVEL)?;
                encoder.include_checksum(true)?;
                Self::Zstd(encoder)
            }
        })
    }
}

impl<W: Write> Compressor<W> {
    pub fn new(output: W, compression: Option<Compression>) -> Self {
        Self { compression, frame: None, output }
    }

    pub fn into_output(self) -> W {
        self.output
    }

    /// Ends the frame, so that the output is whole as it stands, and lends the output.
    /// Nothing else ends one: a stream that was cut short must not look whole.
    pub fn end_frame(&mut self) -> io::Result<&mut W> {
        // An empty stream needs a frame too.
        let _ = self.write(&[])?;
        let rest = match self.frame.take() {
            Some(Frame::Gzip(encoder)) => encoder.finish()?,
            Some(Frame::Zstd(encoder)) => encoder.finish()?,
            None => Vec::new(),
        };
        self.output.write_all(&rest)?;
        Ok(&mut self.output)
    }
}

impl<W: Write> Write for Compressor<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let frame = match (&mut self.frame, self.compression) {
            (_, None) => return self.output.write(bytes),
            (Some(frame), _) => frame,
            (none, Some(compression)) => none.insert(Frame::start(compression)?),
        };
        let packed = match frame {
            Frame::Gzip(encoder) => encoder.write_all(bytes).map(|()| encoder.get_mut())?,
            Frame::Zstd(encoder) => encoder.write_all(bytes).map(|()| encoder.get_mut())?,
        };
        self.output.write_all(packed)?;
        packed.clear();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}
