//! An input file or stream, and the members that it unpacks to.

use std::cell::Cell;
use std::io::{self, Cursor, Read, Seek};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use sha2::{Digest, Sha256};

use crate::error::{Error, IoContext, Result};
use crate::format::compress::decompress;
use crate::format::dump::BSON;
use crate::format::json::{JSON, JSON_LINES};
use crate::format::name::{self, Archive, Compression, Packing};
use crate::format::table::XLSX;
use crate::format::{Format, Kind, Member};
use crate::storage::archive::{self, Choice};
use crate::storage::temporary::{self, Temporary};
use crate::storage::{Location, Seekable};

/// Unpacked data may be this much, plus [`EXPANSION`] times what has been read.
const FREE_EXPANSION: u64 = 1 << 30;
const EXPANSION: u64 = 500;

/// How often an input's records are wanted, apart from its survey.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Passes {
    One,
    Several,
}

enum Bytes {
    /// Opened at each use, so that thousands of inputs need few handles.
    Seekable(Location),
    Once(Mutex<Option<Box<dyn Read + Send>>>),
}

pub struct Input {
    pub name: String,
    bytes: Bytes,
    pub format: &'static Format,
    packing: Packing,
    kind: Kind,
    /// How far the current pass has come, in bytes as they are stored.
    pub(super) position: Arc<AtomicU64>,
}

fn packing_by_content(head: &[u8]) -> Packing {
    match head {
        [0x1F, 0x8B, 8, ..] => Packing { compression: Some(Compression::Gzip), archive: None },
        [0x28, 0xB5, 0x2F, 0xFD] => Packing { compression: Some(Compression::Zstd), archive: None },
        b"PK\x03\x04" => Packing { compression: None, archive: Some(Archive::Zip) },
        _ => Packing::default(),
    }
}

impl Input {
    /// `name` is what messages call it, and says what it holds.
    pub fn new(location: Location, name: String, kind: Kind, passes: Passes) -> Result<Self> {
        let reading = format!("read {name}");
        let (named_format, named_packing) = name::by_name(&name);
        let format = kind.format.or(named_format).or(kind.default_format).unwrap_or(&JSON);
        let mut stream = location.open().cannot(&reading)?;
        let mut head = Vec::new();
        stream.by_ref().take(4).read_to_end(&mut head).cannot(&reading)?;
        // A BSON length can look like any mark, and a workbook is a zip file.
        let has_marks = named_packing == Packing::default() && ![&BSON, &XLSX].contains(&format);
        let packing = kind.packing.unwrap_or(if has_marks {
            packing_by_content(&head)
        } else {
            named_packing
        });
        let stream = Cursor::new(head).chain(stream);
        let bytes = match location.open_seekable().cannot(&reading)? {
            Some(_) => Bytes::Seekable(location),
            None if passes == Passes::Several || format.is_untyped || packing.archive.is_some() => {
                Bytes::Seekable(Arc::new(Temporary(temporary::copy_of(stream).cannot(&reading)?)))
            }
            None => Bytes::Once(Mutex::new(Some(Box::new(stream)))),
        };
        Ok(Self { name, bytes, format, packing, kind, position: Arc::default() })
    }

    /// The stored bytes from their start, if they can be read more than once.
    fn reopen(&self) -> io::Result<Option<Box<dyn Seekable>>> {
        let Bytes::Seekable(location) = &self.bytes else { return Ok(None) };
        location.open_seekable()
    }

    /// Of the stored bytes, for a checkpoint.
    pub fn digest(&self) -> Result<Vec<u8>> {
        let reading = format!("read {}", self.name);
        let pipe = || Error::usage("-CHECKPOINT resumes files, and cannot read a pipe again");
        let mut file = self.reopen().cannot(&reading)?.ok_or_else(pipe)?;
        let (mut digest, mut buffer) = (Sha256::new(), vec![0; 256 * 1024]);
        while let count @ 1.. = file.read(&mut buffer).cannot(&reading)? {
            digest.update(&buffer[..count]);
        }
        Ok(digest.finalize().to_vec())
    }

    pub fn is_stream(&self) -> bool {
        matches!(self.bytes, Bytes::Once(_))
    }

    pub fn may_be_untyped(&self) -> bool {
        self.format.is_untyped || self.packing.archive.is_some()
    }

    /// Whether reading can fail past what the survey looks at. A bad line of JSON Lines is only a reject.
    pub fn can_break_late(&self) -> bool {
        let is_plain_lines = self.format == &JSON_LINES && self.packing == Packing::default();
        self.packing.archive.is_some() || !(self.format.is_untyped || is_plain_lines)
    }

    pub fn size(&self) -> Option<u64> {
        self.reopen().ok()??.seek(io::SeekFrom::End(0)).ok()
    }

    /// Shows `visit` each file of data in it. Returns the names of members that hold none.
    pub fn members(&self, mut visit: impl FnMut(Member) -> Result<()>) -> Result<Vec<String>> {
        let reading = format!("read {}", self.name);
        let unpacked = Cell::new(0);
        self.position.store(0, Ordering::Relaxed);
        let mut visit = |(name, format, compression): (String, _, _), bytes: Box<dyn Read + '_>| {
            let bytes = Box::new(Bounded {
                source: decompress(bytes, compression).cannot(&reading)?,
                unpacked: &unpacked,
                packed: &self.position,
            });
            visit(Member { name: name.clone(), format, bytes, number: 0 })
                .map_err(|error| error.at(name))
        };
        let refused = |cause: &str| Err(Error::input(cause).at(&self.name));
        let (mut skipped, mut collections) = (Vec::new(), 0);
        let (mut has_bson, mut has_metadata, mut has_prelude) = (false, false, false);
        let pick = |path: &str, choice| {
            let (format, packing) = name::by_name(path);
            let name = format!("{}:{}", self.name, path.escape_debug());
            let file = archive::file_name(path).trim_end_matches(".gz");
            let (is_metadata, is_prelude) =
                (file.ends_with(".metadata.json"), file == "prelude.json");
            has_bson |= format == Some(&BSON);
            has_metadata |= is_metadata;
            has_prelude |= is_prelude && choice == Choice::Matched;
            let is_clutter = file.starts_with('.') || is_metadata || is_prelude;
            if choice == Choice::Excluded || (is_clutter && choice != Choice::Named) {
                return Ok(None);
            }
            if packing.archive.is_some() || file == "[Content_Types].xml" {
                return Err(Error::input(format!(
                    "{name}: an archive inside an archive, or a workbook not named .xlsx, is not read"
                )));
            }
            collections += usize::from(format == Some(&BSON));
            let format = format.or(self.kind.format).or(self.kind.default_format);
            skipped.extend(format.is_none().then(|| name.clone()));
            Ok(format.map(|format| (name, format, packing.compression)))
        };
        let patterns = self.kind.members;
        let mut file = self.reopen().cannot(&reading)?;
        if let (Some(Archive::Zip), Some(file)) = (self.packing.archive, &mut file) {
            let mut source = Counted { source: io::BufReader::new(file), position: &self.position };
            archive::Archive::Zip(&mut source).walk(&self.name, patterns, pick, visit)?;
        } else {
            let source: Box<dyn Read> = match (file, &self.bytes) {
                (Some(file), _) => Some(Box::new(file) as Box<dyn Read + Send>),
                (None, Bytes::Once(stream)) => stream.lock().ok().and_then(|mut it| it.take()),
                (None, _) => None,
            }
            .ok_or_else(|| Error::local(format!("{} cannot be read twice", self.name)))?;
            let source = Box::new(Counted { source, position: &self.position });
            let mut source = decompress(source, self.packing.compression).cannot(&reading)?;
            if self.packing.archive.is_some() {
                archive::Archive::Tar(&mut source).walk(&self.name, patterns, pick, visit)?;
            } else if patterns.is_empty() {
                visit((self.name.clone(), self.format, None), source)?;
            } else {
                return refused("-MEMBER is for a zip or tar archive, and this is neither");
            }
        }
        if has_metadata && collections > patterns.len().max(1) {
            return refused(
                "this dump holds several collections; pick one, as in -MEMBER orders.bson",
            );
        }
        if has_prelude && !has_bson {
            return refused(
                "prelude.json is taken for mongodump's, but there is no dump; name the members to read with -MEMBER",
            );
        }
        Ok(skipped)
    }
}

struct Counted<'a, R> {
    source: R,
    position: &'a AtomicU64,
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.position.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

impl<R: Seek> Seek for Counted<'_, R> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.source.seek(to)
    }
}

/// Stops data that unpacks without end, and marks a decompressor's complaints as bad input.
struct Bounded<'a, R> {
    source: R,
    unpacked: &'a Cell<u64>,
    packed: &'a AtomicU64,
}

impl<R: Read> Read for Bounded<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bad = |cause: String| io::Error::new(io::ErrorKind::InvalidData, cause);
        let count = self.source.read(buffer).map_err(|error| match error.raw_os_error() {
            Some(_) => error,
            None => bad(format!("the packed data is damaged or cut off: {error}")),
        })?;
        self.unpacked.set(self.unpacked.get() + count as u64);
        if self.unpacked.get() > FREE_EXPANSION + EXPANSION * self.packed.load(Ordering::Relaxed) {
            return Err(bad(format!(
                "it unpacks to over 1 GiB and {EXPANSION} times its size; unpack it first if that is right"
            )));
        }
        Ok(count)
    }
}
