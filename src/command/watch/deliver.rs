//! Handing events over in order, on a thread of its own. The position passes an event only once it has succeeded.

use std::fs::File;
use std::io::Write;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::{State, Watch, event};
use crate::checkpoint::Checkpoint;
use crate::error::{Error, IoContext, Result};
use crate::format::documents::Origin;
use crate::format::json::Writer;
use crate::format::print::WRITING;
use crate::handler::Call;
use crate::mongo::changes::{ClusterTime, Page, Position};
use crate::rejects::{Body, Reject, Rejects};
use crate::runtime::{platform, signal, trace};

/// A kill repeats the events of at most about this long.
const SAVE_EVERY: Duration = Duration::from_millis(100);
/// Lines for standard output are gathered up to this size, and never past the end of a page.
const CHUNK: usize = 128 * 1024;

pub struct Delivery {
    watch: Watch,
    runtime: Handle,
    stdout: File,
    checkpoint: Option<Checkpoint>,
    rejects: Option<Rejects>,
    position: Position,
    saved: (Position, Instant),
    count: u64,
    last_event: Instant,
    /// When the run began. Until the stream is there, silence only means that the server is still searching.
    present: ClusterTime,
    shaped: Vec<u8>,
    body: Vec<u8>,
}

impl Delivery {
    /// Saves `position` at once, so that a kill before the first event loses nothing.
    pub fn new(
        watch: Watch,
        checkpoint: Option<Checkpoint>,
        position: Position,
        present: ClusterTime,
    ) -> Result<Self> {
        checkpoint
            .iter()
            .try_for_each(|checkpoint| checkpoint.save(&State { position: position.clone() }))?;
        Ok(Self {
            rejects: watch
                .rejects
                .as_deref()
                .map(|path| Rejects::new(path, Rejects::new_run(), false))
                .transpose()?,
            watch,
            runtime: Handle::current(),
            stdout: platform::stdout().cannot(WRITING)?,
            checkpoint,
            saved: (position.clone(), Instant::now()),
            position,
            count: 0,
            last_event: Instant::now(),
            present,
            shaped: Vec::new(),
            body: Vec::new(),
        })
    }

    pub fn run(mut self, mut pages: mpsc::Receiver<Page>) -> Result<()> {
        let mut outcome = Ok(ControlFlow::Continue(()));
        while matches!(outcome, Ok(ControlFlow::Continue(())))
            && let Some(page) = pages.blocking_recv()
        {
            outcome = self.page(page);
        }
        let saved = self.save();
        saved.and(outcome.map(drop))?;
        self.rejects.map_or(Ok(()), |rejects| rejects.verdict(rejects.count(), "event"))
    }

    fn save(&mut self) -> Result<()> {
        self.rejects.as_mut().map_or(Ok(()), Rejects::sync)?;
        if let Some(checkpoint) = self.checkpoint.as_ref().filter(|_| self.position != self.saved.0)
        {
            checkpoint.save(&State { position: self.position.clone() })?;
            self.saved = (self.position.clone(), Instant::now());
        }
        Ok(())
    }

    fn pass(&mut self, position: Option<Position>) -> Result<()> {
        self.position = position.unwrap_or_else(|| self.position.clone());
        if self.saved.1.elapsed() >= SAVE_EVERY { self.save() } else { Ok(()) }
    }

    fn page(&mut self, page: Page) -> Result<ControlFlow<()>> {
        let events = page.events.documents();
        let allowed = self.watch.quantity.map_or(u64::MAX, |quantity| quantity - self.count);
        let mut rest = &events[..allowed.min(events.len() as u64) as usize];
        while !rest.is_empty() {
            signal::check()?;
            let taken;
            (taken, rest) = rest.split_at(self.deliver(rest)?);
            self.count += taken.len() as u64;
            self.last_event = Instant::now();
            self.pass(taken.last().and_then(|last| Position::after(last)))?;
        }
        if self.watch.quantity == Some(self.count) {
            return Ok(ControlFlow::Break(()));
        }
        let is_quiet =
            events.is_empty() && !page.is_invalidated && page.end.time() >= Some(self.present);
        self.pass(Some(page.end))?;
        if page.is_invalidated {
            trace::note(if self.watch.keeps_alive {
                "a drop or rename invalidated the stream; going on after it"
            } else {
                "a drop or rename ended the stream"
            });
        }
        let is_idle = self
            .watch
            .idle_limit
            .is_some_and(|limit| is_quiet && self.last_event.elapsed() >= limit);
        Ok(if is_idle || (page.is_invalidated && !self.watch.keeps_alive) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        })
    }

    /// Delivers or rejects the first few of `events`, and returns how many.
    fn deliver(&mut self, events: &[&[u8]]) -> Result<usize> {
        let (count, outcome) = match self.write_body(events) {
            Err(error) => (1, Err(error)),
            Ok(count) => match &self.watch.handler {
                None => return self.stdout.write_all(&self.body).cannot(WRITING).map(|()| count),
                Some(handler) => {
                    let variables = if self.watch.burst.is_some() {
                        vec![("MONGOPIPE_COUNT", count.to_string())]
                    } else {
                        event::variables(events[0])
                    };
                    (
                        count,
                        self.runtime.block_on(handler.call(
                            &Call { body: &self.body, variables },
                            self.watch.handler_timeout,
                            self.watch.retry,
                        )),
                    )
                }
            },
        };
        let Err(cause) = outcome else { return Ok(count) };
        // A signal cuts the retries short, which is no verdict on the event.
        signal::check()?;
        let Some(rejects) = &mut self.rejects else {
            let next =
                if self.checkpoint.is_some() { "A restart begins with this event. " } else { "" };
            return Err(
                cause.then(format_args!("{next}-REJECTS FILE sets such events aside and goes on"))
            );
        };
        for (event, number) in events[..count].iter().zip(self.count..) {
            let body =
                Body::Document(as_delivered(event, self.watch.is_raw, &mut self.shaped).to_vec());
            rejects.add(&Reject {
                file: "the stream".into(),
                origin: Origin { number, line: 0 },
                cause: cause.clone(),
                body,
            })?;
        }
        Ok(count)
    }

    /// Puts as many events in the body as belong there. Fails only if the first cannot be written.
    fn write_body(&mut self, events: &[&[u8]]) -> Result<usize, Error> {
        let Watch { burst, handler, is_raw, style, .. } = &self.watch;
        let most = burst.unwrap_or(if handler.is_some() { 1 } else { usize::MAX });
        self.body.clear();
        self.body.extend(burst.map(|_| b'['));
        let mut count = 0;
        for event in events.iter().take(most) {
            let before = self.body.len();
            if let Err(cause) = Writer::new(*style)
                .document(as_delivered(event, *is_raw, &mut self.shaped), &mut self.body)
            {
                if count == 0 {
                    return Err(cause.in_document(
                        crate::format::raw::get(event, "documentKey")
                            .and_then(|key| key.as_document())
                            .unwrap_or(event),
                    ));
                }
                self.body.truncate(before);
                break;
            }
            self.body.push(if burst.is_some() { b',' } else { b'\n' });
            count += 1;
            if burst.is_none() && self.body.len() >= CHUNK {
                break;
            }
        }
        if burst.is_some() {
            self.body.pop();
            self.body.extend_from_slice(b"]\n");
        }
        Ok(count)
    }
}

fn as_delivered<'a>(event: &'a [u8], is_raw: bool, shaped: &'a mut Vec<u8>) -> &'a [u8] {
    if is_raw {
        return event;
    }
    event::shape(event, shaped);
    shaped
}
