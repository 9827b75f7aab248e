//! Work that runs beside other work.

use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::error::{Error, Result};

/// Runs blocking work, such as file I/O, without stalling the network.
pub async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    joined(tokio::task::spawn_blocking(work)).await
}

pub async fn joined<T>(task: JoinHandle<Result<T>>) -> Result<T> {
    task.await.map_err(|error| Error::local(format!("a worker failed: {error}")))?
}

/// Runs `work`, and meanwhile lets `other` get as far as it can.
pub async fn alongside<T>(work: impl Future<Output = T>, other: impl Future) -> T {
    let other = async {
        other.await;
        std::future::pending().await
    };
    tokio::select! {
        biased;
        never = other => never,
        done = work => done,
    }
}

/// The items that blocking code makes on a thread of its own, one ahead of their reader.
pub struct Producer<T>(mpsc::Receiver<T>);

impl<T: Send + 'static> Producer<T> {
    /// `produce` hands each item to a function, which fails once the reader has gone.
    pub fn start(produce: impl FnOnce(&dyn Fn(T) -> Result<()>) + Send + 'static) -> Self {
        let (queue, items) = mpsc::channel(1);
        tokio::task::spawn_blocking(move || {
            produce(&|item| queue.blocking_send(item).map_err(|_| Error::interrupted()))
        });
        Self(items)
    }

    pub async fn next(&mut self) -> Option<T> {
        self.0.recv().await
    }
}
