//! A drop folder: finding settled files, claiming them, moving them away and purging them later.
//! Nothing here knows what is in a file.

mod claim;
mod inbox;
mod moved;
mod place;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use claim::{Claim, Claimed, Earlier, Fate};
pub use inbox::Inbox;
pub use moved::{Outbox, Review};

use crate::error::{Error, IoContext, Result};

/// Network shares send no events.
const RESCAN: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Folders {
    pub input: PathBuf,
    pub output: PathBuf,
    pub errors: PathBuf,
    pub filter: glob::Pattern,
    pub settle_time: Duration,
    pub purge_delay: Option<Duration>,
}

impl Folders {
    /// Inside the input folder, so that claiming a file is a rename.
    pub fn state(&self) -> PathBuf {
        self.input.join(".mongopipe")
    }

    /// Where a file waits for its writer if it changed while it was read, or had to be copied.
    fn originals(&self) -> PathBuf {
        self.state().join("originals")
    }

    fn is_original(&self, path: &Path) -> bool {
        path.parent() == Some(&self.originals())
    }

    /// Makes what is missing, and turns the paths into ones that can be compared.
    pub fn prepare(mut self) -> Result<Self> {
        self.input = self
            .input
            .canonicalize()
            .cannot(format_args!("read the input folder {}", self.input.display()))?;
        for folder in [&self.state(), &self.output] {
            // Tried now, since a file that cannot be moved would hold up all the others.
            std::fs::create_dir_all(folder)
                .and_then(|()| tempfile::tempfile_in(folder))
                .cannot(format_args!("write in {}", folder.display()))?;
        }
        self.output = self.output.canonicalize().cannot("find the output folder")?;
        if self.output == self.input
            || self.errors.canonicalize().is_ok_and(|errors| errors == self.input)
        {
            return Err(Error::usage(
                "the output and error folders must differ from the input folder, or each file would be taken again",
            ));
        }
        Ok(self)
    }
}

/// The entries of a folder, which may not exist yet.
fn entries(folder: &Path) -> Result<Vec<std::fs::DirEntry>> {
    match std::fs::read_dir(folder) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries
            .and_then(Iterator::collect)
            .cannot(format_args!("read the folder {}", folder.display())),
    }
}
