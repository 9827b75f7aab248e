//! Files without a name, which are gone when the process ends.

use tempfile::SpooledTempFile;

const IN_MEMORY: usize = 4 * 1024 * 1024;
pub const USING_IT: &str = "use a temporary file (TMPDIR says where)";

/// In memory while it is small.
pub fn spooled() -> SpooledTempFile {
    SpooledTempFile::new(IN_MEMORY)
}
