//! What a file's name says of its format and its packing.

use super::{FORMATS, Format};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Zstd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Archive {
    Zip,
    Tar,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Packing {
    pub archive: Option<Archive>,
    pub compression: Option<Compression>,
}

/// What the extensions of a name such as `orders.csv.gz` say.
pub fn by_name(name: &str) -> (Option<&'static Format>, Packing) {
    let name = name.to_lowercase();
    let mut extensions = name.rsplit('.').take(name.matches('.').count()).peekable();
    let mut packing = Packing::default();
    match extensions.next_if(|last| matches!(*last, "gz" | "gzip" | "tgz" | "zst" | "zstd")) {
        Some("tgz") => {
            packing = Packing { archive: Some(Archive::Tar), compression: Some(Compression::Gzip) }
        }
        Some("gz" | "gzip") => packing.compression = Some(Compression::Gzip),
        Some(_) => packing.compression = Some(Compression::Zstd),
        None => {}
    }
    match extensions.next() {
        Some("zip") => (None, Packing { archive: Some(Archive::Zip), ..packing }),
        Some("tar") => (None, Packing { archive: Some(Archive::Tar), ..packing }),
        last => {
            let has = |format: &&Format| last.is_some_and(|last| format.extensions.contains(&last));
            (FORMATS.iter().copied().find(has), packing)
        }
    }
}

/// Whether the name claims a compression that is not among ours.
pub fn has_foreign_compression(name: &str) -> bool {
    ends_in(name, "7z br bz bz2 lz lz4 lzma lzo rar snappy sz tbz tbz2 txz xz z")
}

/// Whether the name, less its compression, claims a well-known format that is not among ours.
pub fn has_foreign_format(name: &str) -> bool {
    let is_compressed = by_name(name).1.compression.is_some();
    let name = name.rsplit_once('.').filter(|_| is_compressed).map_or(name, |(stem, _)| stem);
    let known = "arrow avro db doc docx feather htm html msgpack ods orc parquet pdf sql sqlite \
        toml xls xlsb yaml yml";
    by_name(name).0.is_none() && ends_in(name, known)
}

fn ends_in(name: &str, extensions: &str) -> bool {
    let last = name.rsplit_once('.').map(|(_, last)| last.to_lowercase());
    extensions.split(' ').any(|extension| Some(extension) == last.as_deref())
}
