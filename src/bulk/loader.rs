//! Writes several parcels at once, and hands them back in the order of the input.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use tokio::task::JoinHandle;

use super::Parcel;
use crate::error::{Error, Result};
use crate::mongo::Namespace;
use crate::mongo::key::Fingerprint;
use crate::mongo::keyed::Method;
use crate::mongo::server::Server;
use crate::mongo::session::Session;
use crate::mongo::write::{Counts, Order, Writer};
use crate::rejects::Reject;

/// The driver holds several copies of what is in flight, so large records go fewer at a time.
const BYTES_IN_FLIGHT: usize = 8 * 1024 * 1024;

/// A parcel that the server has acknowledged.
pub struct Written {
    pub counts: Counts,
    pub records: u64,
    /// The reader's and the server's, in order.
    pub rejects: Vec<Reject>,
    pub end: u64,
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

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    /// Whether `parcel` can start now. It waits for any parcel that has one of its keys, so that the last wins.
    pub fn has_room_for(&self, parcel: &Parcel) -> bool {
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
    pub fn start(&mut self, mut parcel: Parcel, maybe_stored: bool) {
        let (server, namespace, method) =
            (self.server.clone(), self.namespace.clone(), self.method.clone());
        let (keys, bytes) = (parcel.keys.iter().flatten().copied().collect(), parcel.batch.size());
        let task = tokio::spawn(async move {
            let records = parcel.len() as u64;
            let mut session = Session::for_writing(&server).await?;
            let mut writer =
                Writer { session: &mut session, namespace: &namespace, order: method.order };
            let outcome = writer
                .apply(
                    &method,
                    &parcel.batch,
                    &parcel.keys,
                    maybe_stored && !parcel.batch.is_empty(),
                )
                .await?;
            for (index, cause) in outcome.refusals {
                crate::mongo::classify::check_is_about_record(&cause)?;
                parcel.refuse(index, cause, &method);
            }
            parcel.rejects.sort_by_key(|reject| reject.origin);
            Ok(Written {
                counts: outcome.counts,
                records,
                rejects: parcel.rejects,
                end: parcel.end,
            })
        });
        self.in_flight.push_back(InFlight { task, keys, bytes });
    }

    /// Waits for the oldest parcel; `None` if there is none. It may be cancelled and called again.
    pub async fn next(&mut self) -> Option<Result<Written>> {
        let done = (&mut self.in_flight.front_mut()?.task).await;
        self.in_flight.pop_front();
        Some(done.unwrap_or_else(|error| Err(Error::local(format!("a writer failed: {error}")))))
    }
}
