//! Work that runs beside other work.

use tokio::sync::{mpsc, oneshot};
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

type Step<S> = Box<dyn FnOnce(Result<S>) -> Result<S> + Send>;

/// A thread that owns some state, and runs blocking steps on it in their order. With a step queued
/// ahead, it never waits for the network thread to be scheduled.
pub struct Worker<S>(std::sync::mpsc::Sender<Step<S>>);

impl<S: Send + 'static> Worker<S> {
    pub fn start(state: S) -> Self {
        let (queue, steps) = std::sync::mpsc::channel::<Step<S>>();
        tokio::task::spawn_blocking(move || {
            let mut state = Ok(state);
            for step in steps {
                state = step(state);
            }
        });
        Self(queue)
    }

    /// Queues the step at once. If it fails, the state is dropped and every later step fails alike.
    pub fn run<T: Send + 'static, F: FnOnce(&mut S) -> Result<T> + Send + 'static>(
        &self,
        step: F,
    ) -> impl Future<Output = Result<T>> + use<S, T, F> {
        self.queue(|mut state| step(&mut state).map(|done| (Some(state), done)))
    }

    /// Gives the state to a last step.
    pub async fn finish<T: Send + 'static>(
        &self,
        step: impl FnOnce(S) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.queue(|state| step(state).map(|done| (None, done))).await
    }

    fn queue<T: Send + 'static, F: FnOnce(S) -> Result<(Option<S>, T)> + Send + 'static>(
        &self,
        step: F,
    ) -> impl Future<Output = Result<T>> + use<S, T, F> {
        let (answer, outcome) = oneshot::channel();
        let ended = || Error::local("the worker has ended");
        // A step that is never run drops its answer, which the caller is told below.
        let _ = self.0.send(Box::new(move |state| {
            let (next, done) = match state.and_then(step) {
                Ok((next, done)) => (next.ok_or_else(ended), Ok(done)),
                Err(error) => (Err(error.clone()), Err(error)),
            };
            let _ = answer.send(done);
            next
        }));
        async move { outcome.await.unwrap_or_else(|_| Err(ended())) }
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

/// Runs `produce` on a thread of its own and gives each item that it makes to `consume`, on this
/// one. For blocking code whose two halves take about as long.
pub fn side_by_side<T: Send, R: Send>(
    produce: impl FnOnce(&dyn Fn(T) -> Result<()>) -> Result<R> + Send,
    consume: impl FnMut(T) -> Result<()>,
) -> Result<R> {
    let (queue, items) = std::sync::mpsc::sync_channel(1);
    std::thread::scope(|scope| {
        let producer = scope
            .spawn(move || produce(&|item| queue.send(item).map_err(|_| Error::interrupted())));
        items.into_iter().try_for_each(consume)?;
        producer.join().map_err(|_| Error::local("a worker failed"))?
    })
}
