//! Everything that differs between Unix and Windows.

use std::collections::HashSet;
use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use system::*;
use tokio::process::{Child, Command};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Interrupt,
    Terminate,
}

/// Has glibc keep buffers of up to `kept_bytes` in one heap for reuse, and give larger ones back
/// at once. By default each batch pays for its page faults again, a tenth of an export's time, and
/// each thread keeps a heap of its own, which takes 16 MiB documents from 120 to 200 MB.
#[cfg_attr(not(all(target_os = "linux", target_env = "gnu")), expect(unused_variables))]
pub fn tune_allocator(kept_bytes: i32) {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (setting, value) in [
        (libc::M_ARENA_MAX, 1),
        (libc::M_MMAP_THRESHOLD, kept_bytes),
        (libc::M_TRIM_THRESHOLD, 2 * kept_bytes),
    ] {
        // SAFETY: `mallopt` takes two integers, and no other thread has started yet.
        unsafe { libc::mallopt(setting, value) };
    }
}

/// A process that is killed with its descendants if it is dropped while it runs.
pub struct ProcessTree(pub Child);

impl Drop for ProcessTree {
    fn drop(&mut self) {
        if let Some(id) = self.0.id() {
            kill_tree(id);
        }
    }
}

/// The files inside `folders` that another process has open for writing. Only Linux tells, and
/// only of the processes that this user may inspect.
pub fn open_for_writing(folders: &[&Path]) -> HashSet<PathBuf> {
    let entries = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten();
    let is_other = |process: &std::fs::DirEntry| {
        let id = process.file_name().to_str().and_then(|name| name.parse::<u32>().ok());
        id.is_some_and(|id| id != std::process::id())
    };
    let processes = entries("/proc".into()).filter(is_other);
    let written = |descriptor: std::fs::DirEntry| {
        // Following the link could hang on a lost share. Its own mode is that of the opening.
        let path = descriptor.path().read_link().ok()?;
        let is_inside = folders.iter().any(|folder| path.starts_with(folder));
        (is_inside && !descriptor.metadata().ok()?.permissions().readonly()).then_some(path)
    };
    processes.flat_map(|process| entries(process.path().join("fd"))).filter_map(written).collect()
}

#[cfg(unix)]
mod system {
    use std::os::fd::AsFd;
    use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};

    use rustix::process;
    use tokio::signal::unix::{SignalKind, signal};

    use super::*;

    pub const HAS_DRIVE_LETTERS: bool = false;

    /// Makes a file that `options` creates readable by its owner only.
    pub fn owner_only(options: &mut OpenOptions) -> &mut OpenOptions {
        options.mode(0o600)
    }

    /// Gives a temporary file the permissions of any new file.
    pub fn with_usual_permissions(builder: &mut tempfile::Builder) {
        builder.permissions(PermissionsExt::from_mode(0o666));
    }

    /// Makes the names in a folder durable.
    pub fn sync_folder(folder: &Path) -> io::Result<()> {
        File::open(folder)?.sync_all()
    }

    /// Unlike the time of modification, no copying tool can set this back.
    pub fn last_change(file: &Metadata) -> io::Result<SystemTime> {
        Ok(SystemTime::UNIX_EPOCH
            + std::time::Duration::new(file.ctime().unsigned_abs(), file.ctime_nsec() as u32))
    }

    /// Tells a file from another that has taken its name.
    pub fn file_number(file: &Metadata) -> u64 {
        file.ino()
    }

    /// Standard output without the line buffering that `io::Stdout` adds.
    pub fn stdout() -> io::Result<File> {
        io::stdout().as_fd().try_clone_to_owned().map(File::from)
    }

    /// Standard error or standard output, if `path` names the same file.
    pub fn standard_stream_at(path: &Path) -> Option<File> {
        let identity = |file: Metadata| (file.dev(), file.ino());
        let named = identity(path.metadata().ok()?);
        let streams = [io::stderr().as_fd().try_clone_to_owned().map(File::from), stdout()];
        streams
            .into_iter()
            .flatten()
            .find(|stream| stream.metadata().is_ok_and(|file| identity(file) == named))
    }

    pub fn on_signals(raise: fn(Signal)) -> io::Result<()> {
        for (kind, name) in [
            (SignalKind::interrupt(), Signal::Interrupt),
            (SignalKind::terminate(), Signal::Terminate),
        ] {
            let mut signals = signal(kind)?;
            tokio::spawn(async move {
                while signals.recv().await.is_some() {
                    raise(name);
                }
            });
        }
        Ok(())
    }

    /// In a process group of its own, so that Ctrl-C lets it finish and a timeout reaches its children.
    pub fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]).process_group(0);
        command
    }

    pub(super) fn kill_tree(id: u32) {
        if let Some(group) = process::Pid::from_raw(id.cast_signed()) {
            // It may have ended by itself just now.
            let _ = process::kill_process_group(group, process::Signal::KILL);
        }
    }
}

#[cfg(windows)]
mod system {
    use std::os::windows::io::AsHandle;

    use super::*;

    pub const HAS_DRIVE_LETTERS: bool = true;

    /// A file takes the access rules of its folder.
    pub fn owner_only(options: &mut OpenOptions) -> &mut OpenOptions {
        options
    }

    pub fn with_usual_permissions(_: &mut tempfile::Builder) {}

    /// A copy keeps the old time of modification, but is created anew.
    pub fn last_change(file: &Metadata) -> io::Result<SystemTime> {
        Ok(file.modified()?.max(file.created()?))
    }

    pub fn file_number(file: &Metadata) -> u64 {
        std::os::windows::fs::MetadataExt::creation_time(file)
    }

    /// NTFS journals names by itself.
    pub fn sync_folder(_: &Path) -> io::Result<()> {
        Ok(())
    }

    pub fn stdout() -> io::Result<File> {
        io::stdout().as_handle().try_clone_to_owned().map(File::from)
    }

    /// No path names a standard stream here.
    pub fn standard_stream_at(_: &Path) -> Option<File> {
        None
    }

    pub fn on_signals(raise: fn(Signal)) -> io::Result<()> {
        let mut signals = tokio::signal::windows::ctrl_c()?;
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                raise(Signal::Interrupt);
            }
        });
        Ok(())
    }

    pub fn shell(script: &str) -> Command {
        const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
        let mut command = Command::new("cmd");
        command.arg("/C").raw_arg(script).creation_flags(CREATE_NEW_PROCESS_GROUP);
        command
    }

    pub(super) fn kill_tree(id: u32) {
        // It may have ended by itself just now.
        let _ = std::process::Command::new("taskkill")
            .args(["/F", "/T", "/PID", &id.to_string()])
            .output();
    }
}
