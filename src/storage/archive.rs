//! The members of zip and tar archives. What would lose a member is an error.

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Read};

use glob::Pattern;

use super::Seekable;
use crate::error::{Error, Result};

pub enum Archive<'a> {
    Zip(&'a mut dyn Seekable),
    Tar(&'a mut dyn Read),
}

/// What the user's patterns say of a member. With no patterns, all are matched.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Choice {
    Excluded,
    Matched,
    /// By a pattern with no wildcard.
    Named,
}

/// A pattern is for the member's whole path, or for its last part.
fn choice(pattern: &Pattern, path: &str) -> Choice {
    let names = [path, path.trim_start_matches("./"), file_name(path)];
    if names.contains(&pattern.as_str()) {
        Choice::Named
    } else if names.iter().any(|name| pattern.matches(name)) {
        Choice::Matched
    } else {
        Choice::Excluded
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Archive<'_> {
    /// Shows `pick` the path of every member but folders, and `visit` the bytes of those it picks.
    pub fn walk<T>(
        self,
        name: &str,
        patterns: &[Pattern],
        mut pick: impl FnMut(&str, Choice) -> Result<Option<T>>,
        mut visit: impl FnMut(T, Box<dyn Read + '_>) -> Result<()>,
    ) -> Result<()> {
        let refused = |cause: &dyn Display| Error::input(format!("{name}: {cause}"));
        let damaged =
            |error: &dyn Display| refused(&format_args!("the archive cannot be read: {error}"));
        let mut unmatched: Vec<_> = patterns.iter().collect();
        // `obstacle` is what the member is, if its bytes are not its data.
        let mut pick = |path: &[u8], obstacle: Option<&str>| {
            let path = String::from_utf8_lossy(path);
            unmatched.retain(|pattern| choice(pattern, &path) == Choice::Excluded);
            let best = patterns.iter().map(|pattern| choice(pattern, &path)).max();
            match (pick(&path, best.unwrap_or(Choice::Matched))?, obstacle) {
                (Some(_), Some(obstacle)) => Err(refused(&format_args!(
                    "{path:?} is {obstacle}; unpack the archive, or pick other members with -MEMBER"
                ))),
                (picked, _) => Ok(picked),
            }
        };
        match self {
            Self::Zip(source) => {
                let mut zip = zip::ZipArchive::new(source).map_err(|error| damaged(&error))?;
                if zip.has_duplicate_names() {
                    return Err(refused(&"two members have one name, so one hides the other"));
                }
                if zip.offset() > 0 {
                    return Err(refused(&"other data, such as another zip, precedes the archive"));
                }
                for index in 0..zip.len() {
                    let entry = zip.by_index_data(index).map_err(|error| damaged(&error))?;
                    let obstacle = entry.is_symlink().then_some("a symbolic link");
                    if !entry.is_dir()
                        && let Some(picked) = pick(entry.name_raw(), obstacle)?
                    {
                        let bytes = zip.by_index(index).map_err(|error| damaged(&error))?;
                        visit(picked, Box::new(bytes))?;
                    }
                }
            }
            Self::Tar(source) => {
                let mut source = BufReader::new(source);
                // Another archive may follow the zeros that end one, and a checksum follows the last.
                loop {
                    let mut tar = tar::Archive::new(Unfinished(&mut source));
                    for entry in tar.entries().map_err(|error| damaged(&error))? {
                        let mut entry = entry.map_err(|error| damaged(&error))?;
                        let obstacle = match entry.header().entry_type().as_byte() {
                            // Folders, global attributes and volume labels.
                            b'5' | b'D' | b'g' | b'V' => continue,
                            _ if is_pax_sparse(&mut entry) => Some("a sparse file in pax format"),
                            // Regular, contiguous and GNU sparse files.
                            b'0' | b'7' | b'S' => None,
                            b'1' => Some("a hard link"),
                            b'2' => Some("a symbolic link"),
                            _ => Some("not a regular file"),
                        };
                        if let Some(picked) = pick(&entry.path_bytes(), obstacle)? {
                            visit(picked, Box::new(entry))?;
                        }
                    }
                    if !has_more_than_zeros(&mut source).map_err(|error| damaged(&error))? {
                        break;
                    }
                }
            }
        }
        unmatched.first().map_or(Ok(()), |pattern| {
            Err(refused(&format_args!("no member matches -MEMBER {pattern}")))
        })
    }
}

/// The tar crate would give such a file's map of holes as its data.
fn is_pax_sparse(entry: &mut tar::Entry<impl Read>) -> bool {
    let mut attributes = entry.pax_extensions().ok().flatten().into_iter().flatten().flatten();
    attributes.any(|attribute| attribute.key_bytes().starts_with(b"GNU.sparse."))
}

/// Skips zeros, up to the next other byte.
fn has_more_than_zeros(source: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let bytes = source.fill_buf()?;
        match bytes.iter().take_while(|byte| **byte == 0).count() {
            0 => return Ok(!bytes.is_empty()),
            zeros => source.consume(zeros),
        }
    }
}

/// A tar before its end mark. The tar crate would take a cut for the end of a member, or of all.
struct Unfinished<R>(R);

impl<R: Read> Read for Unfinished<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => Err(io::Error::other("it is cut off before its end mark")),
            count => Ok(count),
        }
    }
}
