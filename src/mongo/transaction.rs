//! Whether a failed transaction is run again.

use std::time::{Duration, Instant};

use super::classify::{code, is_passing};
use crate::error::{Error, Kind, Result};
use crate::retry::{Retries, RetryPolicy};
use crate::trace;

pub struct TransactionRetries {
    retries: Retries,
    first_conflict: Option<Instant>,
    conflicts: u32,
}

impl TransactionRetries {
    /// Another transaction can hold a document for as long as it lives.
    const CONFLICT_PATIENCE: Duration = Duration::from_secs(90);
    /// The server's default lifetime is 60 s; one that expired would only expire again.
    const NEAR_LIFETIME: Duration = Duration::from_secs(55);

    pub fn new(policy: RetryPolicy) -> Self {
        Self { retries: policy.start(), first_conflict: None, conflicts: 0 }
    }

    /// Waits for the next try of a transaction that failed at the age of `age`, or gives the error back.
    pub async fn pause(&mut self, error: Error, age: Duration) -> Result<()> {
        let too_big = |error: Error| {
            error
                .at("this is too much for one transaction")
                .then("Use `import` for a large load, or -NOW to write without a transaction")
        };
        match error.kind {
            Kind::RolledBack(code::WRITE_CONFLICT) | Kind::Refused(code::WRITE_CONFLICT) => {
                if self.first_conflict.get_or_insert_with(Instant::now).elapsed()
                    > Self::CONFLICT_PATIENCE
                {
                    // Servers before 6.2 report a transaction that outgrows their cache in this way too.
                    return Err(error.then("If nothing else writes there, this is too much for one transaction: use `import` or -NOW"));
                }
                self.conflicts += 1;
                trace::verbose(format_args!(
                    "write conflict {}; running the transaction again",
                    self.conflicts
                ));
                let pause =
                    Duration::from_millis(rand::random_range(1..=4 << self.conflicts.min(6)));
                crate::signal::unless_raised(tokio::time::sleep(pause)).await
            }
            Kind::Refused(code) | Kind::RolledBack(code) => match code {
                code::TRANSACTION_TOO_LARGE
                | code::TRANSACTION_TOO_LARGE_FOR_CACHE
                | code::TEMPORARILY_UNAVAILABLE => Err(too_big(error)),
                code::NO_SUCH_TRANSACTION | code::TRANSACTION_TIMED_OUT
                    if age > Self::NEAR_LIFETIME =>
                {
                    Err(too_big(error))
                }
                code::NO_SUCH_TRANSACTION | code::TRANSACTION_TIMED_OUT => {
                    self.retries.pause(error).await.map_err(too_big)
                }
                _ if error.kind == Kind::RolledBack(code) => self.retries.pause(error).await,
                _ => Err(error),
            },
            _ if is_passing(&error) => self.retries.pause(error).await,
            _ => Err(error),
        }
    }
}
