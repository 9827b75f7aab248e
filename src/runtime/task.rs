//! Work that runs beside the network thread.

use tokio::task::JoinHandle;

use crate::error::{Error, Result};

/// Runs blocking work, such as parsing or file I/O, without stalling the network.
pub async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    joined(tokio::task::spawn_blocking(work)).await
}

pub async fn joined<T>(task: JoinHandle<Result<T>>) -> Result<T> {
    task.await.map_err(|error| Error::local(format!("a worker failed: {error}")))?
}
