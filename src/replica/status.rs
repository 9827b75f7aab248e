//! How a run is doing: the line that it shows, and the record that `--status` reads.
//!
//! The record lies beside the checkpoint and not in it, so that it can be written while a batch, an
//! index build or a silent source holds the run up.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bson::rawdoc;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::mapping::Mapping;
use super::options::CheckpointPlace;
use crate::checkpoint::{Checkpoint, Identity};
use crate::connect::Endpoint;
use crate::error::{Error, IoContext, Kind, Result, plural};
use crate::format::print::print_line;
use crate::format::raw::{self, Value};
use crate::mongo::query::Query;
use crate::mongo::server::Server;
use crate::mongo::session::{Command, Session};
use crate::mongo::{Namespace, fetch};
use crate::runtime::progress::Progress;
use crate::runtime::retry::RetryPolicy;
use crate::runtime::task::off_thread;
use crate::runtime::{metrics, trace};
use crate::storage::local;

const FORMAT_VERSION: u32 = 1;
const BEAT: Duration = Duration::from_secs(1);
/// A run that has missed this many seconds of heartbeats is taken for dead.
const SILENCE: f64 = 5.0;
const BEATS_BETWEEN_LOG_LINES: u64 = 10;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// The checkpoint is not this run's yet.
    #[default]
    Starting,
    Loading,
    /// Following, while a target may still be ahead of the stream.
    CatchingUp,
    Indexing,
    Following,
    Stopped,
    Failed,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Status {
    pub phase: Phase,
    pub collections: usize,
    pub loaded: usize,
    pub indexed: bool,
    /// No target is ahead of the stream.
    pub is_consistent: bool,
}

#[derive(Default)]
pub struct Gauge(Cell<Status>);

impl Gauge {
    pub fn update(&self, change: impl FnOnce(&mut Status)) {
        let mut status = self.0.get();
        change(&mut status);
        self.0.set(status);
    }
}

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    job: String,
    #[serde(flatten)]
    status: Status,
    /// In seconds, at the heartbeat. A standalone source has none.
    lag: Option<f64>,
    /// In milliseconds since 1970.
    heartbeat: i64,
}

/// Where the record is. It is found without asking the source, which may be what has failed.
pub enum Place {
    File(PathBuf),
    /// With the document's `_id`, or `None` for those of every sync there.
    Collection(Namespace, Option<String>),
}

impl Place {
    /// `sync` is the source and the mapping, which a checkpoint that the user has named can do without.
    pub fn of(
        checkpoint: &CheckpointPlace,
        sync: Option<(&Endpoint, &Mapping)>,
        target: &Endpoint,
    ) -> Result<Self> {
        let identity = sync.map(|(source, mapping)| {
            Identity::new(mapping.job(), [source.hosts(), mapping.settings()])
        });
        Ok(match (checkpoint, identity) {
            (CheckpointPlace::File(path), _) => Self::File(local::with_suffix(path, ".status")),
            (CheckpointPlace::Collection(name), identity) => Self::Collection(
                name.clone(),
                identity.map(|it| format!("sync-status-{}", it.settings)),
            ),
            (CheckpointPlace::Default, Some(identity)) => Self::File(
                Checkpoint::default_path(&identity, &target.hosts())?.with_extension("status"),
            ),
            (CheckpointPlace::Default, None) => {
                return Err(Error::usage(
                    "--status needs the sync's checkpoint, or its -FROM and -COLLECTIONS",
                ));
            }
        })
    }
}

pub struct Reporter<'a> {
    gauge: &'a Gauge,
    job: String,
    place: Place,
    /// Its own, so that it never takes one of those that are reserved for the data.
    session: Session,
}

impl<'a> Reporter<'a> {
    pub async fn new(
        gauge: &'a Gauge,
        job: String,
        place: Place,
        target: &Arc<Server>,
    ) -> Result<Self> {
        Ok(Self { gauge, job, place, session: Session::for_writing(target).await? })
    }

    /// Never ends. Shows rate and lag: on a terminal all the time, and in a log now and then.
    pub async fn keep_reporting(&mut self) {
        let (mut beats, mut progress, mut shown) =
            (tokio::time::interval(BEAT), None, (0, std::time::Instant::now()));
        beats.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        for beat in (1..=BEATS_BETWEEN_LOG_LINES).cycle() {
            while self.gauge.0.get().phase == Phase::Starting {
                tokio::time::sleep(BEAT / 50).await;
            }
            beats.tick().await;
            self.write().await;
            let is_following = self.gauge.0.get().phase == Phase::Following;
            progress = is_following.then(|| progress.take().unwrap_or_else(|| Progress::new(None)));
            if let Some(progress) = progress
                .as_ref()
                .filter(|_| Progress::is_wanted() || beat == BEATS_BETWEEN_LOG_LINES)
            {
                let (events, lag) =
                    (metrics::EVENTS.get(), metrics::lag().unwrap_or_default().as_millis());
                let rate = (events - shown.0) as f64 / shown.1.elapsed().as_secs_f64();
                let line = format!(
                    "{} applied, {rate:.0} a second, lag {lag} ms",
                    plural(events, "change")
                );
                if Progress::is_wanted() {
                    progress.set(0, line)
                } else {
                    trace::note(line)
                }
                shown = (events, std::time::Instant::now());
            }
        }
    }

    pub async fn finish(mut self, phase: Phase) {
        if self.gauge.0.get().phase != Phase::Starting {
            self.gauge.update(|status| status.phase = phase);
            self.write().await;
        }
    }

    /// A record that cannot be written makes the run look dead, which errs on the safe side.
    async fn write(&mut self) {
        let mut status = self.gauge.0.get();
        if status.phase == Phase::Following && !status.is_consistent {
            status.phase = Phase::CatchingUp;
        }
        let (lag, heartbeat) =
            (metrics::lag().map(|lag| lag.as_secs_f64()), Timestamp::now().as_millisecond());
        let text = serde_json::json!(Record {
            version: FORMAT_VERSION,
            job: self.job.clone(),
            status,
            lag,
            heartbeat
        })
        .to_string();
        let written = match &self.place {
            Place::File(path) => {
                let path = path.clone();
                off_thread(move || {
                    local::write_whole(&path, text.as_bytes()).cannot("write the status")
                })
                .await
            }
            Place::Collection(namespace, id) => {
                let statement = rawdoc! { "q": { "_id": id.as_deref().unwrap_or_default() }, "u": { "status": text }, "upsert": true };
                let mut command = Command::on(namespace, "update");
                raw::put_array(
                    &mut command.body,
                    "updates",
                    [Value::document(statement.as_bytes())],
                );
                tokio::time::timeout(BEAT, self.session.send(command))
                    .await
                    .map_or(Ok(()), |sent| sent.map(drop))
            }
        };
        written.unwrap_or_else(|error| {
            trace::verbose(format_args!("the status was not written: {error}"))
        });
    }
}

pub struct StatusOptions {
    pub place: Place,
    pub target: Endpoint,
    pub max_lag: Option<Duration>,
}

/// `--status`.
pub async fn print(options: StatusOptions) -> Result<()> {
    let texts = match &options.place {
        Place::File(path) => match std::fs::read(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
            text => vec![text.cannot(format_args!("read {}", path.display()))?],
        },
        Place::Collection(namespace, id) => {
            let filter = id.as_deref().map_or_else(
                || rawdoc! { "status": { "$exists": true } },
                |id| rawdoc! { "_id": id },
            );
            let session = &mut Session::for_writing(
                &Server::connect(&options.target, RetryPolicy::default()).await?,
            )
            .await?;
            let documents =
                fetch::all(session, Query::matching(filter.into_bytes()).command(namespace))
                    .await?;
            documents
                .iter()
                .filter_map(|it| Some(raw::get(it, "status")?.text().to_vec()))
                .collect()
        }
    };
    if texts.is_empty() {
        let kind = if options.max_lag.is_some() { Kind::Expectation } else { Kind::Usage };
        return Err(Error::new(
            kind,
            "no sync has run with this checkpoint, -FROM and -COLLECTIONS",
        ));
    }
    let mut verdict = Ok(());
    for text in texts {
        let record =
            serde_json::from_slice::<Record>(&text).ok().filter(|it| it.version <= FORMAT_VERSION);
        let record = record
            .ok_or_else(|| Error::usage("the status is damaged, or is from a later mongopipe"))?;
        let (line, shortfall) = record.judge(Timestamp::now().as_millisecond(), options.max_lag);
        print_line(line)?;
        verdict = verdict
            .and(shortfall.map_or(Ok(()), |cause| Err(Error::new(Kind::Expectation, cause))));
    }
    verdict
}

#[derive(Serialize)]
struct Line<'a> {
    job: &'a str,
    phase: Phase,
    alive: bool,
    collections: usize,
    loaded: usize,
    indexed: bool,
    lag: Option<f64>,
    heartbeat: String,
}

impl Record {
    /// The line to print, and why the run does not meet `max_lag`.
    fn judge(&self, now: i64, max_lag: Option<Duration>) -> (String, Option<String>) {
        let Status { phase, collections, loaded, indexed, is_consistent } = self.status;
        let silence = (now - self.heartbeat).max(0) as f64 / 1000.0;
        let alive = silence < SILENCE && !matches!(phase, Phase::Stopped | Phase::Failed);
        // Until the next heartbeat is overdue, the run is presumed to keep up as it did.
        let unknown = if alive { (silence - 1.5 * BEAT.as_secs_f64()).max(0.0) } else { silence };
        let lag = self.lag.map(|lag| ((lag + unknown) * 1000.0).round() / 1000.0);
        let heartbeat = Timestamp::from_millisecond(self.heartbeat).unwrap_or_default().to_string();
        let line =
            Line { job: &self.job, phase, alive, collections, loaded, indexed, lag, heartbeat };
        let shortfall = max_lag.and_then(|most| match lag {
            _ if !alive => Some("the sync is not running".into()),
            _ if loaded < collections || phase == Phase::Loading => {
                Some("the sync is still loading".into())
            }
            _ if !is_consistent => Some("the sync is still catching up".into()),
            _ if !indexed => Some("the target lacks indexes or options of the source".into()),
            Some(lag) if lag <= most.as_secs_f64() => None,
            lag => Some(format!("the sync is {} s behind", lag.unwrap_or(f64::INFINITY))),
        });
        (serde_json::to_string(&line).unwrap_or_default(), shortfall)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_run_falls_behind_and_is_then_taken_for_dead() {
        let status = Status {
            phase: Phase::Following,
            collections: 1,
            loaded: 1,
            indexed: true,
            is_consistent: true,
        };
        let record =
            Record { version: 1, job: String::new(), status, lag: Some(0.1), heartbeat: 0 };
        let shortfall = |now| record.judge(now, Some(Duration::from_secs(1))).1;
        assert_eq!(shortfall(1400), None);
        assert_eq!(shortfall(4000).unwrap(), "the sync is 2.6 s behind");
        assert_eq!(shortfall(9000).unwrap(), "the sync is not running");
    }
}
