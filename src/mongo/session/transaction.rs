//! Starting and ending a transaction, and deciding whether a failed one runs again.

use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use mongodb::options::{Acknowledgment, ReadPreference};

use super::Session;
use crate::error::{Effect, Error, Result, Retry};
use crate::mongo::classify::{self, code};
use crate::mongo::server::Server;
use crate::runtime::retry::{Retries, RetryPolicy, WaitNotice};
use crate::runtime::{signal, trace};

impl Session {
    /// A session that is one transaction. Dropping it without a commit aborts.
    pub async fn transaction(server: &Arc<Server>) -> Result<Self> {
        let idle = server.idle_transactions.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let mut driver = match idle {
            Some(driver) => driver,
            None => server.client.start_session().causal_consistency(false).await?,
        };
        driver
            .start_transaction()
            .write_concern(server.write_concern.clone())
            .selection_criteria(ReadPreference::Primary.into())
            .await?;
        Ok(Self {
            server: server.clone(),
            driver: Some(driver),
            write_number: None,
            reads_from_primary: true,
            is_unanswered: false,
        })
    }

    /// Commits. After a failure it asks again, until the server either confirms the commit or
    /// proves a rollback. If the retries run out first, the error is in doubt.
    pub async fn commit(mut self) -> Result<()> {
        let started = Instant::now();
        let mut retries = self.server.retry.start();
        // The driver asks again with `w: majority`, which would hide that a stricter concern is unmet.
        let asks_for_majority = self.server.write_concern.w == Some(Acknowledgment::Majority);
        let mut first_refusal = None;
        loop {
            let commit = self.request("commit", async |driver| driver.commit_transaction().await);
            let Err(error) = signal::await_write("commit", commit).await? else { break };
            if classify::proves_rollback(&error) {
                return Err(first_refusal.unwrap_or(error));
            }
            if classify::is_unsatisfiable_write_concern(&error)
                || (error.has_code(code::WRITE_CONCERN_TIMEOUT) && !asks_for_majority)
            {
                return Err(error.with_effect(Effect::Unknown));
            }
            if error.effect == Effect::None && !error.is_transient() {
                first_refusal.get_or_insert_with(|| error.clone());
            }
            retries.pause(error.with_effect(Effect::Unknown)).await?;
        }
        trace::info(format_args!("committed in {:.1?}", started.elapsed()));
        self.release();
        Ok(())
    }

    pub async fn abort(mut self) {
        // An abort would wait behind the command that is still running, which holds its locks meanwhile.
        if let (true, Ok(id)) = (self.is_unanswered, self.id()) {
            Self::kill(&self.server, &id).await;
        }
        // The server aborts an abandoned transaction by itself, so a failure here loses nothing.
        if let Ok(driver) = self.driver() {
            let abort = driver.abort_transaction().into_future();
            if let Ok(Ok(())) = tokio::time::timeout(Duration::from_secs(2), abort).await {
                self.release();
            }
        }
        trace::info(format_args!("rolled back"));
    }

    fn release(&mut self) {
        let mut idle = self.server.idle_transactions.lock().unwrap_or_else(PoisonError::into_inner);
        idle.extend(self.driver.take());
    }

    /// Commits if the work in the transaction succeeded, and otherwise aborts.
    pub async fn end<T>(self, work: Result<T>) -> Result<T> {
        match work {
            Ok(done) => self.commit().await.map(|()| done),
            Err(error) => {
                self.abort().await;
                Err(error)
            }
        }
    }
}

pub struct TransactionRetries {
    retries: Retries,
    /// What to tell a user whose transaction is too large.
    advice: &'static str,
    first_conflict: Option<Instant>,
    conflicts: u32,
    notice: WaitNotice,
    /// The time spent in long transactions that the server rolled back.
    wasted: Duration,
}

impl TransactionRetries {
    /// Another transaction can hold a document for as long as it lives, which is 60 seconds.
    const CONFLICT_PATIENCE: Duration = Duration::from_secs(90);
    /// A shorter transaction that is evicted from the cache is the victim of other work.
    const LONG: Duration = Duration::from_millis(500);
    /// Other clients wait for a transaction's locks, so a long one is not repeated for long.
    const MOST_WASTED: Duration = Duration::from_secs(10);

    pub fn new(policy: RetryPolicy, advice: &'static str) -> Self {
        Self {
            retries: policy.start(),
            advice,
            first_conflict: None,
            conflicts: 0,
            notice: WaitNotice::default(),
            wasted: Duration::ZERO,
        }
    }

    /// Waits for the next try of a transaction that failed at the age of `age`, or gives the error back.
    pub async fn pause(&mut self, error: Error, age: Duration) -> Result<()> {
        if error.is_in_doubt() {
            return Err(error);
        }
        let is_rollback =
            error.retry == Retry::Transaction || error.has_code(code::TRANSACTION_TIMED_OUT);
        if is_rollback && age > Self::LONG {
            self.wasted += age;
        }
        // A transaction that an election rolled back is innocent, and is given one more try.
        let has_wasted_enough =
            self.wasted > Self::MOST_WASTED && (self.wasted > age || age.as_secs() > 55);
        if classify::is_too_large(&error)
            || (classify::was_evicted(&error) && age > Self::LONG)
            || (is_rollback && has_wasted_enough)
        {
            return Err(error.at("this is too much for one transaction").then(self.advice));
        }
        if error.has_code(code::WRITE_CONFLICT) && !classify::was_evicted(&error) {
            self.pause_after_conflict(error).await
        } else if is_rollback || error.is_transient() {
            self.retries.pause(error).await
        } else {
            Err(error)
        }
    }

    async fn pause_after_conflict(&mut self, error: Error) -> Result<()> {
        let waited = self.first_conflict.get_or_insert_with(Instant::now).elapsed();
        if waited > Self::CONFLICT_PATIENCE {
            return Err(error.at("other clients keep writing these documents").then(self.advice));
        }
        self.conflicts += 1;
        trace::verbose(format_args!("write conflict {}; running it again", self.conflicts));
        self.notice.give(waited, &error);
        let pause = Duration::from_millis(rand::random_range(1..=4 << self.conflicts.min(6)));
        signal::unless_raised(tokio::time::sleep(pause)).await
    }
}
