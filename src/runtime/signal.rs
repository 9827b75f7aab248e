//! SIGINT and SIGTERM. The first cancels the run, unless a [`Shield`] is up; the second always does.

use std::pin::pin;
use std::sync::{LazyLock, Once};
use std::time::Duration;

use tokio::sync::watch;

use crate::error::{Effect, Error, IoContext, Kind, Result};
use crate::runtime::platform::{self, Signal};
use crate::runtime::trace;

/// After a second signal, the time that a run gets to stop its write and say what it has done.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Default)]
struct State {
    first: Option<Signal>,
    repeated: bool,
    shields: usize,
    /// Writes that have been sent and not answered.
    open_writes: usize,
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
    platform::on_signals(raise).cannot("listen for signals")
}

/// For work that runs until it is told to stop, SIGTERM is a normal end.
pub fn as_orderly_stop(outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(error)
            if error.kind == Kind::Interrupted
                && !error.is_in_doubt()
                && received() == Some(Signal::Terminate) =>
        {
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

/// Waits for the answer to a write, under a [`Shield`]. At a first signal it says what it is
/// waiting for. At a second it gives up, with the outcome unknown.
pub async fn await_write<T>(name: &str, answer: impl Future<Output = T>) -> Result<T> {
    static EXPLAINED: Once = Once::new();
    let mut signals = pin!(async {
        raised().await;
        // Most writes end too soon to need an explanation.
        let repeated = || until(|state| state.repeated);
        if tokio::time::timeout(Duration::from_millis(100), repeated()).await.is_err() {
            EXPLAINED.call_once(|| {
                trace::warn(format_args!(
                    "waiting for the server to finish the {name}, so that its outcome is known; \
                     a second signal stops it at once"
                ))
            });
            repeated().await;
        }
    });
    STATE.send_modify(|state| state.open_writes += 1);
    tokio::select! {
        biased;
        answer = answer => {
            STATE.send_modify(|state| state.open_writes -= 1);
            Ok(answer)
        }
        () = &mut signals => Err(Error::interrupted().with_effect(Effect::Unknown)),
    }
}

/// Completes, with the run's error, when the run is to be dropped wherever it stands.
pub async fn cancelled() -> Error {
    until(|state| state.repeated || (state.first.is_some() && state.shields == 0)).await;
    if STATE.borrow().open_writes == 0 {
        return Error::interrupted();
    }
    tokio::time::sleep(GRACE).await;
    Error::interrupted().with_effect(Effect::Unknown)
}
