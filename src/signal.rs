//! SIGINT and SIGTERM. The first cancels the run, unless a [`Shield`] is up; the second always does.

use std::sync::LazyLock;

use tokio::sync::watch;

use crate::error::{Error, IoContext, Kind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Interrupt,
    Terminate,
}

#[derive(Default)]
struct State {
    first: Option<Signal>,
    repeated: bool,
    shields: usize,
}

static STATE: LazyLock<watch::Sender<State>> = LazyLock::new(watch::Sender::default);

fn raise(signal: Signal) {
    STATE.send_modify(|state| {
        state.repeated = state.first.is_some();
        state.first.get_or_insert(signal);
    });
}

/// Takes over the signals. Call it inside the runtime.
pub fn listen() -> Result<()> {
    crate::platform::on_signals(raise).cannot("listen for signals")
}

/// For work that runs until it is told to stop, SIGTERM is a normal end.
pub fn as_orderly_stop(outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(error) if error.kind == Kind::Interrupted && received() == Some(Signal::Terminate) => {
            Ok(())
        }
        outcome => outcome,
    }
}

/// Held by work that must end in a known state. Its holder calls [`check`] or [`raised`].
pub struct Shield(());

impl Shield {
    pub fn up() -> Self {
        STATE.send_modify(|state| state.shields += 1);
        Self(())
    }
}

impl Drop for Shield {
    fn drop(&mut self) {
        STATE.send_modify(|state| state.shields -= 1);
    }
}

pub fn received() -> Option<Signal> {
    STATE.borrow().first
}

pub fn check() -> Result<()> {
    received().map_or(Ok(()), |_| Err(Error::interrupted()))
}

async fn until(condition: impl FnMut(&State) -> bool) {
    // The sender is a static, so the channel never closes.
    let _ = STATE.subscribe().wait_for(condition).await;
}

/// Completes once a signal has come.
pub async fn raised() {
    until(|state| state.first.is_some()).await;
}

/// Runs `work` unless a signal comes first. For waits inside shielded code.
pub async fn unless_raised<T>(work: impl Future<Output = T>) -> Result<T> {
    tokio::select! {
        biased;
        () = raised() => Err(Error::interrupted()),
        done = work => Ok(done),
    }
}

/// Completes when the run is to be dropped wherever it stands.
pub async fn cancelled() {
    until(|state| state.repeated || (state.first.is_some() && state.shields == 0)).await;
}
