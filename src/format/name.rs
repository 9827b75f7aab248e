//! File formats and packings, and what a file's name says of them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    JsonLines,
    Json,
    Csv,
    Tsv,
    Bson,
    Xml,
    Xlsx,
}

impl Format {
    /// Whether it is text with no types, which takes one pass to choose them and one to read.
    pub fn is_untyped(self) -> bool {
        matches!(self, Self::Csv | Self::Tsv | Self::Xml | Self::Xlsx)
    }
}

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
pub fn by_name(name: &str) -> (Option<Format>, Packing) {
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
    let format = match extensions.next() {
        Some("jsonl" | "ndjson") => Format::JsonLines,
        Some("json") => Format::Json,
        Some("csv") => Format::Csv,
        Some("tsv" | "tab") => Format::Tsv,
        Some("bson") => Format::Bson,
        Some("xml") => Format::Xml,
        Some("xlsx" | "xlsm") => Format::Xlsx,
        Some("zip") => return (None, Packing { archive: Some(Archive::Zip), ..packing }),
        Some("tar") => return (None, Packing { archive: Some(Archive::Tar), ..packing }),
        _ => return (None, packing),
    };
    (Some(format), packing)
}
