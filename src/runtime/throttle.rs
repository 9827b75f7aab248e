//! Holding work to a number of documents a second.

use std::num::NonZeroU64;
use std::time::Duration;

use tokio::time::Instant;

use crate::error::Result;
use crate::runtime::{retry, signal};

pub struct Throttle {
    rate: Option<NonZeroU64>,
    next: Instant,
}

impl Throttle {
    pub fn new(rate: Option<NonZeroU64>) -> Self {
        Self { rate, next: Instant::now() }
    }

    /// How many documents to take at once: a tenth of a second's worth, and at most `usual`.
    pub fn burst(&self, usual: usize) -> usize {
        self.rate.map_or(usual, |rate| (rate.get() / 10).clamp(1, usual as u64) as usize)
    }

    /// Waits until `count` more documents may start. Time that slow work has lost is not made up.
    pub async fn admit(&mut self, count: u64) -> Result<()> {
        let Some(rate) = self.rate else { return Ok(()) };
        let start = self.next.max(Instant::now());
        self.next = start + Duration::from_secs_f64(count as f64 / rate.get() as f64);
        let pause = tokio::time::sleep_until(start);
        signal::unless_raised(retry::explain_wait("-RATE to allow the next burst", pause)).await
    }
}
