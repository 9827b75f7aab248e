//! The user's code as a sink for events, or else standard output. Each batch is one call.

use std::io::Write as _;
use std::sync::Arc;
use std::time::Duration;

use crate::error::{IoContext, Result};
use crate::format::json::{Style, Writer};
use crate::format::print::WRITING;
use crate::format::raw;
use crate::format::record::Body;
use crate::handler::{Call, Handler, event};
use crate::pipeline::{Ack, Batch, Encode, Sink, Write};
use crate::runtime::retry::RetryPolicy;
use crate::runtime::task::off_thread;
use crate::runtime::{platform, signal};

/// How events are written.
#[derive(Clone, Copy)]
pub struct Delivery {
    pub is_raw: bool,
    pub style: Style,
    /// The most events in an array. Without it, each is a line.
    pub burst: Option<usize>,
}

pub struct HandlerSink {
    pub delivery: Delivery,
    pub handler: Option<Handler>,
    pub timeout: Option<Duration>,
    pub retry: RetryPolicy,
}

impl Delivery {
    fn shaped<'a>(self, event: &'a [u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
        if self.is_raw {
            return event;
        }
        event::shape(event, buffer);
        buffer
    }

    fn rejected(self, event: &[u8]) -> Body {
        Body::Document(self.shaped(event, &mut Vec::new()).to_vec())
    }

    pub(super) fn encode(self, batch: &mut Batch) -> Vec<u8> {
        let (mut body, mut buffer) = (Vec::with_capacity(2 * batch.documents.size()), Vec::new());
        let earlier_rejects = batch.rejects.len();
        body.extend(self.burst.map(|_| b'['));
        batch.retain(|event| {
            let start = body.len();
            let written =
                Writer::new(self.style).document(self.shaped(event, &mut buffer), &mut body);
            written.map(|()| body.push(if self.burst.is_some() { b',' } else { b'\n' })).map_err(
                |cause| {
                    body.truncate(start);
                    let key = raw::get(event, "documentKey").and_then(|key| key.as_document());
                    cause.in_document(key.unwrap_or(event))
                },
            )
        });
        for reject in &mut batch.rejects[earlier_rejects..] {
            reject.body = self.rejected(reject.body.bytes());
        }
        if self.burst.is_some() {
            body.pop();
            body.extend_from_slice(b"]\n");
        }
        body
    }
}

impl Sink for HandlerSink {
    type Encoded = Vec<u8>;

    fn encoder(&self) -> Encode<Vec<u8>> {
        let delivery = self.delivery;
        Arc::new(move |batch| Ok(delivery.encode(batch)))
    }

    async fn write(&mut self, batch: Batch, body: Vec<u8>) -> Result<Write> {
        let Some(handler) = &self.handler else {
            let print =
                move || platform::stdout().and_then(|mut out| out.write_all(&body)).cannot(WRITING);
            return off_thread(print).await.map(|()| Write::Done(Ack::default()));
        };
        let variables = match self.delivery.burst {
            Some(_) => vec![("MONGOPIPE_COUNT", batch.documents.len().to_string())],
            None => event::variables(batch.documents.document(0)),
        };
        let mut ack = Ack::default();
        if let Err(cause) =
            handler.call(&Call { body: &body, variables }, self.timeout, self.retry).await
        {
            // A signal cuts the retries short, which is no verdict on the event.
            signal::check()?;
            let reject = |(event, origin)| {
                batch.reject(origin, cause.clone(), self.delivery.rejected(event))
            };
            ack.rejects = batch.documents.iter().map(reject).collect();
        }
        Ok(Write::Done(ack))
    }
}
