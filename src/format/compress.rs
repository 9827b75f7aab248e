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

/// A compressed stream, or a package, around some bytes.
pub trait Frame: Send {
    fn write(&mut self, bytes: &[u8], out: &mut dyn Write) -> io::Result<()>;

    fn finish(self: Box<Self>, out: &mut dyn Write) -> io::Result<()>;
}

pub type StartFrame = fn() -> io::Result<Box<dyn Frame>>;

impl Frame for GzEncoder<Vec<u8>> {
    fn write(&mut self, bytes: &[u8], out: &mut dyn Write) -> io::Result<()> {
        self.write_all(bytes)?;
        out.write_all(self.get_ref()).map(|()| self.get_mut().clear())
    }

    fn finish(self: Box<Self>, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(&GzEncoder::finish(*self)?)
    }
}

impl Frame for zstd::Encoder<'static, Vec<u8>> {
    fn write(&mut self, bytes: &[u8], out: &mut dyn Write) -> io::Result<()> {
        self.write_all(bytes)?;
        out.write_all(self.get_ref()).map(|()| self.get_mut().clear())
    }

    fn finish(self: Box<Self>, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(&zstd::Encoder::finish(*self)?)
    }
}

pub fn frames_of(compression: Compression) -> StartFrame {
    match compression {
        Compression::Gzip => || Ok(Box::new(GzEncoder::new(Vec::new(), GZIP_LEVEL))),
        Compression::Zstd => || {
            let mut encoder = zstd::Encoder::new(Vec::new(), ZSTD_LEVEL)?;
            encoder.include_checksum(true)?;
            Ok(Box::new(encoder))
        },
    }
}

/// Writes frames one after another, which gzip and zstd read as one stream.
pub struct Compressor<W> {
    start: Option<StartFrame>,
    frame: Option<Box<dyn Frame>>,
    output: W,
}

impl<W: Write> Compressor<W> {
    pub fn new(output: W, start: Option<StartFrame>) -> Self {
        Self { start, frame: None, output }
    }

    pub fn into_output(self) -> W {
        self.output
    }

    /// Ends the frame, so that the output is whole as it stands, and lends the output.
    /// Nothing else ends one: a stream that was cut short must not look whole.
    pub fn end_frame(&mut self) -> io::Result<&mut W> {
        // An empty stream needs a frame too.
        let _ = self.write(&[])?;
        self.frame.take().map_or(Ok(()), |frame| frame.finish(&mut self.output))?;
        Ok(&mut self.output)
    }
}

impl<W: Write> Write for Compressor<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let frame = match (&mut self.frame, self.start) {
            (_, None) => return self.output.write(bytes),
            (Some(frame), _) => frame,
            (none, Some(start)) => none.insert(start()?),
        };
        frame.write(bytes, &mut self.output).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}
