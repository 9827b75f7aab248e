//! Putting a file in another folder, never over another file, on any file system.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::path::{Path, PathBuf};

use crate::storage::local;

/// `name` in `folder`, or if that is taken a name with the time before its extensions.
pub fn free_name(folder: &Path, name: &str) -> PathBuf {
    /// File systems allow 255 bytes, and a stamp and an ending may be added.
    const LONGEST: usize = 200;
    let (stem, extensions) =
        name.split_at(name.find('.').filter(|dot| name.len() - dot < 30).unwrap_or(name.len()));
    let stamped = || {
        format!(
            "{}-{}{extensions}",
            &stem[..stem.floor_char_boundary(LONGEST - extensions.len())],
            jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%6f")
        )
    };
    let mut path = folder.join(if name.len() > 255 { stamped() } else { name.to_owned() });
    while path.symlink_metadata().is_ok() {
        path = folder.join(stamped());
    }
    path
}

fn have_same_bytes(a: &Path, b: &Path) -> io::Result<bool> {
    let (mut a, mut b) = (BufReader::new(File::open(a)?), BufReader::new(File::open(b)?));
    loop {
        let (left, right) = (a.fill_buf()?, b.fill_buf()?);
        let count = left.len().min(right.len());
        if count == 0 || left[..count] != right[..count] {
            return Ok(left.is_empty() && right.is_empty());
        }
        a.consume(count);
        b.consume(count);
    }
}

fn link_or_copy(source: &Path, path: &Path) -> io::Result<()> {
    match std::fs::hard_link(source, path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            let (mut original, mut copy) = (File::open(source)?, local::temporary_beside(path)?);
            io::copy(&mut original, &mut copy)?;
            let metadata = original.metadata()?;
            copy.as_file().set_permissions(metadata.permissions())?;
            copy.as_file().set_modified(metadata.modified()?)?;
            copy.as_file().sync_all()?;
            copy.persist_noclobber(path).map(drop).map_err(io::Error::from)
        }
        linked => linked,
    }
}

/// Makes `source` appear at `planned` as well, and returns where it is. `planned` was free when
/// it was chosen, so an equal file there is from an earlier try.
pub fn place(source: &Path, planned: &Path) -> io::Result<PathBuf> {
    let mut path = planned.to_owned();
    loop {
        match link_or_copy(source, &path) {
            Err(error)
                if error.kind() == ErrorKind::AlreadyExists
                    && !have_same_bytes(source, &path).unwrap_or(false) =>
            {
                path = free_name(
                    planned.parent().unwrap_or(planned),
                    &planned.file_name().unwrap_or_default().to_string_lossy(),
                );
            }
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => return Ok(path),
        }
    }
}
