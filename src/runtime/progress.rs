//! The progress bar, shown only on a terminal and only once the work has lasted a moment.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const DELAY: Duration = Duration::from_millis(400);

static QUIET: AtomicBool = AtomicBool::new(false);
static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Silences notes and the bar. Warnings and errors still show.
pub fn be_quiet() {
    QUIET.store(true, Ordering::Relaxed);
}

pub fn is_quiet() -> bool {
    QUIET.load(Ordering::Relaxed)
}

fn show(bar: Option<ProgressBar>) {
    *SHOWN.lock().unwrap_or_else(PoisonError::into_inner) = bar;
}

/// Keeps the bar out of the way while `write` writes to standard error.
pub fn around(write: impl FnOnce()) {
    match &*SHOWN.lock().unwrap_or_else(PoisonError::into_inner) {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

pub struct Progress {
    bar: Option<ProgressBar>,
    started: Instant,
}

impl Progress {
    pub fn is_wanted() -> bool {
        std::io::stderr().is_terminal() && !is_quiet()
    }

    /// `total` is in any unit that [`Progress::set`] then uses.
    pub fn new(total: Option<u64>) -> Self {
        let bar = Self::is_wanted().then(|| {
            let template = if total.is_some() {
                "{bar:30} {percent:>3}%  {msg}, {eta} left"
            } else {
                "{elapsed}  {msg}"
            };
            let style = ProgressStyle::with_template(template)
                .unwrap_or_else(|_| ProgressStyle::default_bar());
            ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden()).with_style(style)
        });
        Self { bar, started: Instant::now() }
    }

    pub fn hidden() -> Self {
        Self { bar: None, started: Instant::now() }
    }

    pub fn set(&self, position: u64, message: impl std::fmt::Display) {
        let Some(bar) = &self.bar else { return };
        if bar.is_hidden() && self.started.elapsed() > DELAY {
            bar.set_draw_target(ProgressDrawTarget::stderr());
            show(Some(bar.clone()));
        }
        bar.set_message(message.to_string());
        bar.set_position(position);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
            show(None);
        }
    }
}
