//! Writes several parcels at once, and hands them back in the order of the input.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::Parcel;
use crate::error::{Error, Result};
use crate::mongo::Namespace;
use crate::mongo::key::Fingerprint;
use crate::mongo::method::Method;
use crate::mongo::server::Server;
use crate::mongo::session::Session;
use crate::mongo::write::{Counts, Order, Writer};
use crate::rejects::Reject;
use crate::runtime::signal;

/// The driver holds several copies of what is in flight, so large records go fewer at a time.
const BYTES_IN_FLIGHT: usize = 8 * 1024 * 1024;

/// A parcel that the server has acknowledged.
pub struct Written {
    pub counts: Counts,
    pub records: u64,
    /// The reader's and the server's, in order.
    pub rejects: Vec<Reject>,
}

struct InFlight {
    task: JoinHandle<Result<Written>>,
    keys: HashSet<Fingerprint>,
    bytes: usize,
}

pub struct Loader {
    server: Arc<Server>,
    namespace: Arc<Namespace>,
    method: Arc<Method>,
    threads: usize,
    in_flight: VecDeque<InFlight>,
}

impl Loader {
    pub const DEFAULT_THREADS: usize = 4;

    pub fn new(
        server: &Arc<Server>,
        namespace: &Namespace,
        method: Arc<Method>,
        threads: usize,
    ) -> Self {
        let threads = if method.order == Order::Any && method.compares_keys { threads } else { 1 };
        Self {
            server: server.clone(),
            namespace: Arc::new(namespace.clone()),
            method,
            threads,
            in_flight: VecDeque::new(),
        }
    }

    fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    /// Whether `parcel` can start now. It waits for any parcel that has one of its keys, so that the last wins.
    fn has_room_for(&self, parcel: &Parcel) -> bool {
        let bytes =
            self.in_flight.iter().map(|other| other.bytes).sum::<usize>() + parcel.batch.size();
        let shares_key =
            |other: &InFlight| parcel.keys.iter().flatten().any(|key| other.keys.contains(key));
        self.is_idle()
            || (self.in_flight.len() < self.threads
                && bytes <= BYTES_IN_FLIGHT
                && !self.in_flight.iter().any(shares_key))
    }

    /// `maybe_stored` says that an earlier run may have written some of it.
    fn start(&mut self, mut parcel: Parcel, maybe_stored: bool) {
        let (server, namespace, method) =
            (self.server.clone(), self.namespace.clone(), self.method.clone());
        let (keys, bytes) = (parcel.keys.iter().flatten().copied().collect(), parcel.batch.size());
        let task = tokio::spawn(async move {
            let records = parcel.len() as u64;
            let mut session = Session::for_writing(&server).await?;
            let mut writer =
                Writer { session: &mut session, namespace: &namespace, order: method.order };
            let mut outcome = writer
                .apply(
                    &method,
                    &parcel.batch,
                    &parcel.keys,
                    maybe_stored && !parcel.batch.is_empty(),
                )
                .await?;
            for (index, cause) in std::mem::take(&mut outcome.refusals) {
                if !crate::mongo::classify::is_about_record(&cause) {
                    return Err(writer.after(&outcome, cause));
                }
                parcel.refuse(index, cause, &method);
            }
            parcel.rejects.sort_by_key(|reject| reject.origin);
            Ok(Written { counts: outcome.counts, records, rejects: parcel.rejects })
        });
        self.in_flight.push_back(InFlight { task, keys, bytes });
    }

    /// Waits for the oldest parcel; `None` if there is none. It may be cancelled and called again.
    async fn next(&mut self) -> Option<Result<Written>> {
        let done = (&mut self.in_flight.front_mut()?.task).await;
        self.in_flight.pop_front();
        Some(done.unwrap_or_else(|error| Err(Error::local(format!("a writer failed: {error}")))))
    }
}

/// What hangs on the parcels of a run. `T` is whatever the reader sends along with each.
pub(crate) trait Tracker<T> {
    /// Returns whether an earlier run may have stored some of it.
    async fn will_send(&mut self, parcel: &Parcel, tag: &T) -> Result<bool>;

    /// Called in the order of the input, also for parcels after one that has failed.
    async fn acknowledge(&mut self, written: Result<Written>, tag: T) -> Result<()>;
}

/// Writes parcels until they end, something fails or a signal comes. Nothing is in flight when it returns.
pub(crate) async fn pump<T>(
    mut loader: Loader,
    mut parcels: mpsc::Receiver<Result<(Parcel, T)>>,
    tracker: &mut impl Tracker<T>,
) -> Result<()> {
    let (mut waiting, mut tags, mut has_more, mut failure) =
        (None::<(Parcel, T)>, VecDeque::new(), true, None);
    loop {
        if let Some((parcel, tag)) =
            waiting.take_if(|(parcel, _)| failure.is_none() && loader.has_room_for(parcel))
        {
            match tracker.will_send(&parcel, &tag).await {
                Ok(maybe_stored) => {
                    loader.start(parcel, maybe_stored);
                    tags.push_back(tag);
                }
                Err(error) => failure = Some(error),
            }
        }
        if loader.is_idle() && (failure.is_some() || (!has_more && waiting.is_none())) {
            return failure.map_or(Ok(()), Err);
        }
        let reads = has_more && failure.is_none();
        tokio::select! {
            () = signal::raised(), if reads => failure = Some(Error::interrupted()),
            next = parcels.recv(), if reads && waiting.is_none() => match next {
                Some(Ok(next)) => waiting = Some(next),
                Some(Err(error)) => failure = Some(error),
                None => has_more = false,
            },
            Some(written) = loader.next() => if let Some(tag) = tags.pop_front() && let Err(error) = tracker.acknowledge(written, tag).await {
                // An unknown outcome outweighs whatever else went wrong.
                failure = failure.filter(|_| !error.is_in_doubt()).or(Some(error));
            },
        }
    }
}
