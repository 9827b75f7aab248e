//! The counters of a run, and serving them in Prometheus's text format.

use std::convert::Infallible;
use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use tokio::net::TcpListener;

use crate::error::{IoContext, Result};

/// A client that has not had its answer by then loses its connection.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Counter {
    name: &'static str,
    help: &'static str,
    count: AtomicU64,
}

impl Counter {
    const fn new(name: &'static str, help: &'static str) -> Self {
        Self { name, help, count: AtomicU64::new(0) }
    }

    pub fn add(&self, count: u64) {
        self.count.fetch_add(count, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.count.load(Relaxed)
    }
}

pub static EVENTS: Counter = Counter::new("events_total", "Changes that were applied or delivered");
pub static DOCUMENTS: Counter =
    Counter::new("documents_loaded_total", "Documents that were loaded");
pub static ERRORS: Counter = Counter::new(
    "errors_total",
    "Failures that were retried or ignored, and rejected records and files",
);

/// In milliseconds since 1970. Zero until it is known.
static CURRENT_AS_OF: AtomicI64 = AtomicI64::new(0);

/// Records that all that the source did before `time` has been dealt with. The lag grows from there
/// by itself, so a source that has fallen silent does not look current.
pub fn set_current_as_of(time: Timestamp) {
    CURRENT_AS_OF.fetch_max(time.as_millisecond(), Relaxed);
}

/// Runs a wait for new work, during which there is no lag.
pub async fn while_current<T>(wait: impl Future<Output = T>) -> T {
    CURRENT_AS_OF.store(i64::MAX, Relaxed);
    let done = wait.await;
    CURRENT_AS_OF.store(Timestamp::now().as_millisecond(), Relaxed);
    done
}

pub fn lag() -> Option<Duration> {
    let since = Some(CURRENT_AS_OF.load(Relaxed)).filter(|time| *time > 0)?;
    Some(Duration::from_millis((Timestamp::now().as_millisecond() - since).max(0).unsigned_abs()))
}

fn text() -> String {
    let counters =
        [&EVENTS, &DOCUMENTS, &ERRORS].map(|it| (it.name, "counter", it.help, it.get() as f64));
    let lag = lag()
        .map(|lag| ("lag_seconds", "gauge", "How far it is behind its source", lag.as_secs_f64()));
    let mut text = String::new();
    for (name, kind, help, value) in lag.into_iter().chain(counters) {
        let name = format!("mongopipe_{name}");
        // Writing to a string cannot fail.
        let _ = writeln!(text, "# HELP {name} {help}.\n# TYPE {name} {kind}\n{name} {value}");
    }
    text
}

fn answer(path: &str) -> Response<String> {
    let mut response = Response::new(String::new());
    if matches!(path, "/" | "/metrics") {
        *response.body_mut() = text();
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4"));
    } else {
        *response.status_mut() = StatusCode::NOT_FOUND;
    }
    response
}

/// Serves them at `HOST:PORT`, if one is given, for as long as the program runs.
pub async fn serve(address: Option<&str>) -> Result<()> {
    let Some(address) = address else { return Ok(()) };
    let listener =
        TcpListener::bind(address).await.cannot(format_args!("serve metrics at {address}"))?;
    tokio::spawn(async move {
        loop {
            // Such a failure, as for want of file descriptors, must not end the run.
            let Ok((client, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            };
            let service = service_fn(|request| {
                std::future::ready(Ok::<_, Infallible>(answer(request.uri().path())))
            });
            let connection = http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(client), service);
            tokio::spawn(tokio::time::timeout(PATIENCE, connection));
        }
    });
    Ok(())
}
