//! How often and how soon to try again, and telling the user about a long wait.

use std::fmt::Display;
use std::pin::pin;
use std::time::{Duration, Instant};

use crate::error::{Error, Result, Retry};
use crate::runtime::{metrics, signal, trace};

const DEFAULT_RETRIES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// With default settings, a replica set elects a new primary within about twelve seconds.
const ELECTION_PATIENCE: Duration = Duration::from_secs(20);
const ELECTION_POLL: Duration = Duration::from_millis(500);
/// A longer wait is explained on standard error.
const LONG_WAIT: Duration = Duration::from_secs(4);
const REMINDER: Duration = Duration::from_secs(60);

/// What the user said; the defaults are a few quick tries with back-off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RetryPolicy {
    pub interval: Option<Duration>,
    pub max_retries: Option<u32>,
}

impl RetryPolicy {
    pub const NEVER: Self = Self { interval: None, max_retries: Some(0) };

    /// For what must outlast an outage, unless the user has set a limit.
    pub fn endless_by_default(self) -> Self {
        Self { max_retries: self.max_retries.or(Some(u32::MAX)), ..self }
    }

    pub fn start(self) -> Retries {
        Retries { policy: self, made: 0, first_failure: None, notice: WaitNotice::default() }
    }

    /// The pause before another try, after `made` retries over `elapsed`. `None` if there is to be none.
    fn next_pause(self, retry: Retry, made: u32, elapsed: Duration) -> Option<Duration> {
        let awaits_election =
            retry == Retry::Election && self.max_retries.is_none() && elapsed < ELECTION_PATIENCE;
        if made >= self.max_retries.unwrap_or(DEFAULT_RETRIES) && !awaits_election {
            return None;
        }
        let back_off = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(made)).min(LONGEST_PAUSE);
        Some(self.interval.unwrap_or_else(|| match retry {
            _ if awaits_election => back_off.min(ELECTION_POLL),
            // The jitter keeps the clients of an overloaded server from returning together.
            Retry::Overload => back_off.mul_f64(rand::random_range(0.5..1.5)),
            _ => back_off,
        }))
    }
}

pub struct Retries {
    policy: RetryPolicy,
    made: u32,
    first_failure: Option<Instant>,
    notice: WaitNotice,
}

impl Retries {
    /// Waits for the next try, or gives the error back if there is to be none.
    pub async fn pause(&mut self, error: Error) -> Result<()> {
        self.pause_at_least(Duration::ZERO, error).await
    }

    pub async fn pause_at_least(&mut self, least: Duration, error: Error) -> Result<()> {
        let elapsed = self.first_failure.get_or_insert_with(Instant::now).elapsed();
        let Some(pause) = self.policy.next_pause(error.retry, self.made, elapsed) else {
            return Err(error);
        };
        let pause = pause.max(least);
        self.made = self.made.saturating_add(1);
        metrics::ERRORS.add(1);
        trace::verbose(format_args!("retry {} in {pause:?} after: {error}", self.made));
        self.notice.give(elapsed + pause, &error);
        signal::unless_raised(tokio::time::sleep(pause)).await.map_err(|_| error)
    }
}

/// Says why a loop of retries is taking long: after a few seconds, and then once a minute.
#[derive(Default)]
pub struct WaitNotice {
    given: Option<Instant>,
}

impl WaitNotice {
    pub fn give(&mut self, waited: Duration, cause: &Error) {
        if waited > LONG_WAIT && self.given.is_none_or(|given| given.elapsed() > REMINDER) {
            self.given = Some(Instant::now());
            trace::note(format_args!("waiting to try again after: {}", cause.first_line()));
        }
    }
}

/// Runs `work`, and says what it is waiting for if that takes more than a few seconds.
pub async fn explain_wait<T>(awaited: impl Display, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    match tokio::time::timeout(LONG_WAIT, &mut work).await {
        Ok(done) => done,
        Err(_) => {
            trace::note(format_args!("waiting for {awaited}"));
            work.await
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_election_is_awaited_unless_the_user_has_set_a_limit() {
        let (default, soon) = (RetryPolicy::default(), Duration::from_secs(5));
        assert_eq!(default.next_pause(Retry::Connection, 2, soon), Some(FIRST_PAUSE * 4));
        assert_eq!(default.next_pause(Retry::Connection, 5, soon), None);
        assert_eq!(default.next_pause(Retry::Election, 9, soon), Some(ELECTION_POLL));
        assert_eq!(default.next_pause(Retry::Election, 9, ELECTION_PATIENCE), None);
        assert_eq!(RetryPolicy::NEVER.next_pause(Retry::Election, 0, soon), None);
    }
}
