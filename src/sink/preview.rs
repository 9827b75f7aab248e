//! A sink that writes nothing, and notes what writing its records to a collection would do.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use serde::Serialize;

use crate::error::{Error, Result};
use crate::format::difference::{self, Change};
use crate::format::raw;
use crate::format::record::Body;
use crate::mongo::key::Fingerprint;
use crate::mongo::method::{Method, Mode, put_without_id};
use crate::mongo::session::Session;
use crate::mongo::{Namespace, lookup};
use crate::pipeline::{Ack, Batch, Encode, Sink, Write};

const FIRST_RECORDS: usize = 3;
/// Memory stays bounded: a later key is not known again, and a later path is not listed.
pub const REMEMBERED_KEYS: usize = 900_000;
const REMEMBERED_PATHS: usize = 20_000;

/// How many documents would gain, change or lose each field.
#[derive(Default, Serialize)]
pub struct Fields {
    pub added: BTreeMap<String, u64>,
    pub changed: BTreeMap<String, u64>,
    pub removed: BTreeMap<String, u64>,
}

#[derive(Default, Serialize)]
pub struct Forecast {
    pub inserted: u64,
    pub changed: u64,
    pub unchanged: u64,
    pub deleted: u64,
    pub skipped: u64,
    pub fields: Fields,
}

pub struct Preview<'a> {
    session: &'a mut Session,
    /// `None` if the records would find nothing there.
    namespace: Option<Namespace>,
    method: Arc<Method>,
    pub forecast: Forecast,
    pub first_records: Vec<Vec<u8>>,
    /// The paths of the records' values.
    paths: HashSet<Vec<u8>>,
    /// By each key that would have a document by now: a digest of its last record.
    earlier: HashMap<Fingerprint, u64>,
    digests: RandomState,
}

fn count(paths: &mut BTreeMap<String, u64>, path: &[u8]) {
    let (path, has_room) = (String::from_utf8_lossy(path), paths.len() < REMEMBERED_PATHS);
    match paths.get_mut(&*path) {
        Some(count) => *count += 1,
        None => paths.extend(has_room.then(|| (path.into_owned(), 1))),
    }
}

impl<'a> Preview<'a> {
    pub fn new(session: &'a mut Session, namespace: Option<Namespace>, method: Method) -> Self {
        let (forecast, first_records, paths, earlier, digests) = Default::default();
        Self {
            session,
            namespace,
            method: method.into(),
            forecast,
            first_records,
            paths,
            earlier,
            digests,
        }
    }

    pub fn has_forgotten_keys(&self) -> bool {
        self.earlier.len() >= REMEMBERED_KEYS
    }

    /// The fields that documents would lose, and that no record and none of `columns` has.
    pub fn erased(&self, columns: &[String]) -> Vec<(&str, u64)> {
        let is_known = |path: &str| {
            let mut ends = path.match_indices('.').map(|(dot, _)| dot).chain([path.len()]);
            self.paths.contains(path.as_bytes())
                || ends.any(|end| columns.iter().any(|it| *it == path[..end]))
        };
        let removed = self.forecast.fields.removed.iter();
        removed.filter(|(path, _)| !is_known(path)).map(|(path, count)| (&**path, *count)).collect()
    }
}

impl Forecast {
    /// Counts a record whose key has a document. Fails with the server's reason to refuse it.
    fn add_match(&mut self, method: &Method, stored: &[u8], record: &[u8]) -> Result<(), String> {
        let mode = method.mode;
        if mode == Mode::Insert {
            return Err(DUPLICATE.into());
        } else if mode == Mode::Delete {
            self.deleted += 1;
            return Ok(());
        }
        let (replaces, mut changes) = (mode == Mode::Upsert, Vec::new());
        difference::compare(stored, record, &mut |change, path| {
            let is_key = || method.key.0.iter().any(|key| key.as_bytes() == path);
            changes.extend(
                (replaces || change != Change::Removed && !is_key())
                    .then(|| (change, path.to_vec())),
            )
        });
        if let Some((_, path)) = changes.iter().find(|(it, _)| *it == Change::Nested && !replaces) {
            let path = String::from_utf8_lossy(path);
            return Err(format!(
                "the stored {path} is no subdocument, so nothing can be merged into it"
            ));
        }
        // To the server another order of the fields is a change too.
        let body = |document| raw::build(|out| put_without_id(document, out));
        let is_same = changes.is_empty() && (!replaces || body(stored) == body(record));
        *if is_same { &mut self.unchanged } else { &mut self.changed } += 1;
        let Fields { added, changed, removed } = &mut self.fields;
        for (change, path) in changes {
            match change {
                Change::Added => count(added, &path),
                Change::Changed | Change::Nested => count(changed, &path),
                Change::Removed => count(removed, &path),
            }
        }
        Ok(())
    }
}

const DUPLICATE: &str = "duplicate key: its _id is taken";

impl Sink for Preview<'_> {
    type Encoded = Vec<Option<Fingerprint>>;

    fn encoder(&self) -> Encode<Self::Encoded> {
        let method = self.method.clone();
        Arc::new(move |batch| {
            let mut keys = Vec::new();
            batch.retain(|record| {
                let key = super::collection::check_record(&method, record)?;
                // An insert has no key, but its `_id` must be free.
                keys.push(key.or_else(|| method.key.fingerprint(record).ok()));
                Ok(())
            });
            Ok(keys)
        })
    }

    async fn write(&mut self, batch: Batch, keys: Self::Encoded) -> Result<Write> {
        let Self { session, namespace, method, forecast, paths, earlier, .. } = self;
        let (records, mode) = (&batch.documents, method.mode);
        let wanted = FIRST_RECORDS - self.first_records.len();
        self.first_records.extend(records.iter().take(wanted).map(|(it, _)| it.to_vec()));
        for (record, _) in records.iter().filter(|_| mode == Mode::Upsert) {
            difference::leaves(record, &mut Vec::new(), &mut |path, _| {
                if paths.len() < REMEMBERED_PATHS && !paths.contains(path) {
                    paths.insert(path.to_vec());
                }
            });
        }
        let mut outcomes: Vec<Option<Result<(), String>>> = vec![None; records.len()];
        let is_first = |index: &usize| keys[*index].is_some_and(|key| !earlier.contains_key(&key));
        let asked: Vec<_> = (0..records.len()).filter(is_first).collect();
        if let Some(namespace) = namespace {
            let found = |index: usize, stored: &[u8]| {
                outcomes[index] = Some(forecast.add_match(method, stored, records.document(index)))
            };
            lookup::stored_for(session, namespace, method, records, &asked, found).await?;
        }
        let mut ack = Ack::default();
        for (((record, origin), key), outcome) in records.iter().zip(keys).zip(outcomes) {
            let digest = self.digests.hash_one(record);
            let last = key.and_then(|key| earlier.get(&key));
            let has_document = outcome.is_some() || mode.inserts();
            let mut count = |count: fn(&mut Forecast) -> &mut u64| {
                *count(forecast) += 1;
                Ok(())
            };
            let outcome = outcome.unwrap_or_else(|| match (last, mode) {
                (Some(_), Mode::Insert) => Err(DUPLICATE.into()),
                (_, Mode::Delete) | (None, Mode::Update) => count(|it| &mut it.skipped),
                (Some(last), _) if *last == digest => count(|it| &mut it.unchanged),
                (Some(_), _) => count(|it| &mut it.changed),
                (None, _) => count(|it| &mut it.inserted),
            });
            let is_kept = last.is_some() || has_document && earlier.len() < REMEMBERED_KEYS;
            earlier.extend(key.filter(|_| is_kept).map(|key| (key, digest)));
            if let Err(cause) = outcome {
                ack.rejects.push(batch.reject(origin, Error::input(cause), Body::Withheld));
            }
        }
        Ok(Write::Done(ack))
    }
}
