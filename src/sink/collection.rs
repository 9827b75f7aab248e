//! A collection as a sink. It writes several batches at once.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, OnceLock};

use crate::error::{Error, Result};
use crate::format::raw::{self, Invalid, MAX_DOCUMENT_BYTES};
use crate::format::record::Body;
use crate::mongo::ids::ID_BYTES;
use crate::mongo::key::Fingerprint;
use crate::mongo::method::{Method, Mode, put_without_id};
use crate::mongo::server::Server;
use crate::mongo::session::Session;
use crate::mongo::write::{Order, Writer};
use crate::mongo::{Namespace, catalog, classify, indexes};
use crate::pipeline::{Ack, Batch, Encode, Sink, Write};
use crate::runtime::trace;

/// A collection with no index on the key gets one once this many records have come.
pub(super) const FEW_RECORDS: u64 = 1000;
pub(super) const TEMPORARY_INDEX: &str = "mongopipe_import_key";

/// For each document. Inserts have none.
type Keys = Vec<Option<Fingerprint>>;

pub struct CollectionSink {
    server: Arc<Server>,
    namespace: Namespace,
    method: Arc<Method>,
    threads: usize,
    /// False for documents that a server has stored, which are written as they are.
    pub checks_records: bool,
    /// An earlier run may have stored the records below this number.
    pub maybe_stored_below: u64,
    /// Whether it is to make [`TEMPORARY_INDEX`], should it get many records.
    pub(super) lacks_index: bool,
    /// The keys of the latest batches, from the oldest.
    recent_keys: VecDeque<HashSet<Fingerprint>>,
    batches: u64,
    /// Which collection of its name the first batch went to.
    instance: Arc<OnceLock<Option<Vec<String>>>>,
}

impl CollectionSink {
    pub const DEFAULT_THREADS: usize = 4;

    pub fn new(
        server: &Arc<Server>,
        namespace: &Namespace,
        method: Method,
        threads: usize,
    ) -> Self {
        Self {
            server: server.clone(),
            namespace: namespace.clone(),
            threads: if method.order == Order::Any && method.compares_keys { threads } else { 1 },
            method: method.into(),
            checks_records: true,
            maybe_stored_below: 0,
            lacks_index: false,
            recent_keys: VecDeque::new(),
            batches: 0,
            instance: Arc::default(),
        }
    }

    async fn create_temporary_index(&mut self) -> Result<()> {
        let paths = &self.method.key.0;
        self.lacks_index = false;
        trace::note(format_args!(
            "indexing {} for this run; -CREATEINDEX would keep the index",
            paths.join(", ")
        ));
        let session = &mut Session::for_writing(&self.server).await?;
        indexes::create(session, &self.namespace, &[indexes::on(paths, Some(TEMPORARY_INDEX))])
            .await
    }
}

/// The record's key, if it is written by one. Fails with the reason to reject it.
pub(super) fn check_record(method: &Method, record: &[u8]) -> Result<Option<Fingerprint>> {
    if record.len() + ID_BYTES > MAX_DOCUMENT_BYTES && raw::get(record, "_id").is_none() {
        return Err(Error::input(Invalid::TooBig.to_string()));
    }
    method.check(record).map_err(Error::input)
}

pub(super) async fn check_same(
    session: &mut Session,
    namespace: &Namespace,
    instance: &Option<Vec<String>>,
) -> Result<()> {
    if catalog::instance(session, namespace).await? == *instance {
        return Ok(());
    }
    Err(Error::refused(format!("{namespace} was dropped or replaced while it was being written"))
        .caused_by(Replaced))
}

#[derive(Debug, thiserror::Error)]
#[error("the collection was replaced")]
pub(super) struct Replaced;

impl Sink for CollectionSink {
    type Encoded = Keys;

    fn encoder(&self) -> Encode<Keys> {
        let (method, checks_records) = (self.method.clone(), self.checks_records);
        Arc::new(move |batch| {
            let (mut keys, is_keyed) = (Vec::new(), method.mode != Mode::Insert);
            batch.retain(|document| {
                let key = match checks_records {
                    false => is_keyed.then(|| method.key.fingerprint(document).ok()).flatten(),
                    true => check_record(&method, document)?,
                };
                keys.extend(is_keyed.then_some(key));
                Ok(())
            });
            Ok(keys)
        })
    }

    /// A batch waits for any that has one of its keys, so that the last record wins.
    fn has_room_for(&mut self, keys: &Keys, unacknowledged: usize) -> bool {
        let mut in_flight = self.recent_keys.iter().rev().take(unacknowledged);
        unacknowledged < self.threads
            && !in_flight.any(|other| keys.iter().flatten().any(|key| other.contains(key)))
    }

    async fn write(&mut self, mut batch: Batch, keys: Keys) -> Result<Write> {
        let [first, last] =
            [0, batch.documents.len() - 1].map(|it| batch.documents.origin(it).number);
        if self.lacks_index && last >= FEW_RECORDS {
            self.create_temporary_index().await?;
        }
        self.recent_keys.push_back(keys.iter().flatten().copied().collect());
        self.recent_keys.drain(..self.recent_keys.len().saturating_sub(self.threads));
        let (server, namespace, method) =
            (self.server.clone(), self.namespace.clone(), self.method.clone());
        let instance = (self.batches == 0).then(|| self.instance.clone());
        self.batches += 1;
        let maybe_stored = first < self.maybe_stored_below;
        if method.mode == Mode::Insert {
            batch.documents = method.seed.give_ids(batch.documents);
        }
        Ok(Write::Started(Box::pin(async move {
            let session = &mut Session::for_writing(&server).await?;
            let mut writer = Writer { session, namespace: &namespace, order: method.order };
            let mut outcome = writer.apply(&method, &batch.documents, &keys, maybe_stored).await?;
            let mut rejects = Vec::new();
            for (index, cause) in std::mem::take(&mut outcome.refusals) {
                if !classify::is_about_record(&cause) {
                    return Err(writer.after(&outcome, cause));
                }
                // A reject is the record as it was read.
                let (origin, document) =
                    (batch.documents.origin(index), batch.documents.document(index));
                let document = match raw::get(document, "_id") {
                    Some(id) if id.bytes == method.seed.id(origin.number) => {
                        raw::build(|out| put_without_id(document, out))
                    }
                    _ => document.to_vec(),
                };
                rejects.push(batch.reject(origin, cause, Body::Document(document)));
            }
            // A failure to look says nothing of the write, and only takes the later check away.
            if let Some(instance) = instance
                && let Ok(found) = catalog::instance(session, &namespace).await
            {
                instance.get_or_init(|| found);
            }
            Ok(Ack { counts: outcome.counts, rejects })
        })))
    }

    /// The next insert after a drop makes the collection again, with none of the earlier records.
    async fn flush(&mut self) -> Result<Ack> {
        if let Some(first @ Some(_)) = self.instance.get().filter(|_| self.batches > 1) {
            check_same(&mut Session::for_writing(&self.server).await?, &self.namespace, first)
                .await?;
        }
        Ok(Ack::default())
    }
}
