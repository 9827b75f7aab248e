//! The user's code that `watch` hands events to.

pub mod event;
mod post;
mod process;

use std::time::Duration;

pub use post::Webhook;

use crate::error::{Error, Result};
use crate::runtime::retry::RetryPolicy;
use crate::runtime::trace;

pub enum Handler {
    /// A shell command.
    Process(String),
    Post(Webhook),
}

pub struct Call<'a> {
    pub body: &'a [u8],
    /// For a process's environment.
    pub variables: Vec<(&'static str, String)>,
}

struct Failure {
    cause: String,
    /// The handler is only busy, and asks for this pause.
    busy_for: Option<Duration>,
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self { cause, busy_for: None }
    }
}

impl Handler {
    /// Tells the checkpoints of two handlers on one stream apart.
    pub fn name(&self) -> &str {
        match self {
            Self::Process(command) => command,
            Self::Post(endpoint) => endpoint.url(),
        }
    }

    /// Tries until it succeeds or the retries run out. Being busy uses none up, unless the user has set their number.
    pub async fn call(
        &self,
        call: &Call<'_>,
        timeout: Option<Duration>,
        policy: RetryPolicy,
    ) -> Result<()> {
        let (mut retries, mut waits) = (policy.start(), policy.endless_by_default().start());
        loop {
            let attempt = async {
                match self {
                    Self::Process(command) => process::run(command, call).await,
                    Self::Post(endpoint) => endpoint.send(call.body).await,
                }
            };
            let limit = timeout.unwrap_or(Duration::MAX);
            let timed_out =
                |_| Err(format!("it was still running after {limit:?} (-HANDLERTIMEOUT)").into());
            let Err(Failure { cause, busy_for }) =
                tokio::time::timeout(limit, attempt).await.unwrap_or_else(timed_out)
            else {
                return Ok(());
            };
            let error = Error::local(format!("the handler failed: {cause}"));
            trace::info(format_args!("{error}"));
            match busy_for {
                Some(pause) => waits.pause_at_least(pause, error).await?,
                None => retries.pause(error).await?,
            }
        }
    }
}
