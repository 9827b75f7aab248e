//! How often and how soon to try again.

use std::time::Duration;

use crate::error::{Error, Result};
use crate::{signal, trace};

const DEFAULT_RETRIES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// What the user said; the defaults are a few quick tries with back-off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RetryPolicy {
    pub interval: Option<Duration>,
    pub max_retries: Option<u32>,
}

impl RetryPolicy {
    /// For what must outlast an outage, unless the user has set a limit.
    pub fn endless_by_default(self) -> Self {
        Self { max_retries: self.max_retries.or(Some(u32::MAX)), ..self }
    }

    pub fn start(self) -> Retries {
        Retries { policy: self, made: 0 }
    }
}

pub struct Retries {
    policy: RetryPolicy,
    made: u32,
}

impl Retries {
    /// Waits for the next try, or gives the error back if there is to be none.
    pub async fn pause(&mut self, error: Error) -> Result<()> {
        self.pause_at_least(Duration::ZERO, error).await
    }

    pub async fn pause_at_least(&mut self, least: Duration, error: Error) -> Result<()> {
        if self.made >= self.policy.max_retries.unwrap_or(DEFAULT_RETRIES) {
            return Err(error);
        }
        let back_off =
            FIRST_PAUSE.saturating_mul(2u32.saturating_pow(self.made)).min(LONGEST_PAUSE);
        let pause = self.policy.interval.unwrap_or(back_off).max(least);
        self.made += 1;
        trace::verbose(format_args!("retry {} in {pause:?} after: {error}", self.made));
        signal::unless_raised(tokio::time::sleep(pause)).await.map_err(|_| error)
    }
}
