//! The collection that an import writes to: its key's index, and the staging collection of `-DROP`.

use serde::{Deserialize, Serialize};

use super::collection::{FEW_RECORDS, Replaced, TEMPORARY_INDEX, check_same};
use super::{CollectionSink, Preview};
use crate::checkpoint::{Identity, Store};
use crate::error::{Error, Kind, Result, plural};
use crate::format::path::{self, Path};
use crate::format::raw::{self, EMPTY_DOCUMENT};
use crate::format::table::column::{Columns, StoredTypes};
use crate::mongo::catalog::{self, Collection};
use crate::mongo::ids::IdSeed;
use crate::mongo::key::Key;
use crate::mongo::method::{Method, Mode};
use crate::mongo::session::Session;
use crate::mongo::write::Order;
use crate::mongo::{Namespace, indexes, staging};
use crate::pipeline::{Job, Tracker};

/// Above this many documents, a scan for each record takes minutes.
const LARGE: u64 = 10_000;

/// The same for a scan for each batch.
const HUGE: u64 = 1_000_000;

pub struct WriteOptions {
    pub namespace: Namespace,
    pub mode: Mode,
    pub key: Key,
    pub order: Order,
    pub threads: usize,
    pub creates_index: bool,
    pub replaces: bool,
    pub allows_empty: bool,
    pub is_resumable: bool,
}

/// What an import keeps in its checkpoint.
#[derive(Serialize, Deserialize)]
pub struct Importing {
    pub seed: IdSeed,
    /// A resumed run must choose the types that the first did, not those of what it stored.
    pub stored_types: StoredTypes,
    /// False in the checkpoints of release 0.1.
    #[serde(default)]
    pub numbers_every_value: bool,
    /// Only the staging collection's rename is left.
    pub is_loaded: bool,
    pub is_finished: bool,
}

impl Job<()> for Importing {
    const ANNOUNCES: bool = true;
}

type Tracking<'a> = Tracker<'a, (), Importing>;

pub struct Destination<'a> {
    options: &'a WriteOptions,
    /// Where the records go.
    namespace: Namespace,
    found: Option<Collection>,
    /// What tells that collection from another of its name, if it is staged or has a checkpoint.
    instance: Option<Vec<String>>,
    indexes: Vec<Vec<u8>>,
    key: Key,
    literal_names: Vec<String>,
    key_is_unique: bool,
    lacks_index: bool,
}

impl<'a> Destination<'a> {
    /// Refuses what cannot work, before any input is read.
    pub async fn check(session: &mut Session, options: &'a WriteOptions) -> Result<Self> {
        let WriteOptions { namespace, key, .. } = options;
        let found = catalog::describe(session, namespace).await?;
        let is_keyed = options.mode != Mode::Insert;
        match &found {
            Some(found) if options.replaces => {
                staging::check_replaceable(session, namespace, found).await?
            }
            Some(found) if found.is_view() || (is_keyed && found.is_time_series()) => {
                return Err(Error::usage(format!(
                    "{namespace} is a view, which takes no records, or a time series, which takes only inserts"
                )));
            }
            None if !options.mode.inserts() => drop(catalog::require(session, namespace).await?),
            _ => {}
        }
        let has_other_key = is_keyed && !key.is_id();
        let indexes = if found.is_some() && (options.replaces || has_other_key) {
            indexes::list(session, namespace).await?
        } else {
            Vec::new()
        };
        let lacks_index = has_other_key
            && !key.is_literal()
            && !indexes.iter().any(|index| indexes::serves(index, key));
        if lacks_index
            && found.is_some()
            && !options.creates_index
            && !options.replaces
            && catalog::estimate_count(session, namespace).await? > LARGE
        {
            return Err(Error::usage(format!(
                "{namespace} has no index on {}, so each record would scan it",
                key.0.join(", ")
            ))
            .then("-CREATEINDEX makes one"));
        }
        let key_is_unique =
            !has_other_key || indexes.iter().any(|index| indexes::makes_unique(index, key));
        if options.mode == Mode::Delete && options.is_resumable && !key_is_unique {
            return Err(Error::usage(
                "-CHECKPOINT needs a unique index on the key of -MODE delete, or a resumed run could delete a second document for a record",
            ));
        }
        Ok(Self {
            namespace: namespace.clone(),
            found,
            indexes,
            key: key.clone(),
            literal_names: Vec::new(),
            key_is_unique,
            lacks_index,
            options,
            instance: None,
        })
    }

    pub fn exists(&self) -> bool {
        self.found.is_some()
    }

    /// Learns which names with dots the tables have, and refuses a key of such a name where it cannot work.
    pub async fn adopt_names(&mut self, session: &mut Session, columns: &Columns) -> Result<()> {
        let literal = columns.names().filter(|it| columns.is_literal(it) && !path::is_literal(it));
        self.literal_names = literal.map(str::to_owned).collect();
        for path in &mut self.key.0 {
            if self.literal_names.iter().any(|name| **name == **path) {
                *path = Path::literal(path);
            }
        }
        if !self.key.is_literal() {
            return Ok(());
        }
        self.lacks_index = false;
        let namespace = &self.options.namespace;
        let cause = match &self.found {
            _ if self.options.creates_index => "no index can be made on it".into(),
            Some(found) if !found.is_known_to_lack_collation() => {
                format!("{namespace} may have a collation")
            }
            Some(_)
                if !self.options.replaces
                    && catalog::estimate_count(session, namespace).await? > HUGE =>
            {
                format!("each batch would scan all of {namespace}")
            }
            _ => return Ok(()),
        };
        Err(Error::usage(format!("the key has a dot in its name, and {cause}"))
            .then("--rename gives the field a name without one"))
    }

    /// Whether records may meet stored documents.
    pub fn keeps_documents(&self) -> bool {
        self.exists() && !self.options.replaces
    }

    fn method(&self, seed: IdSeed) -> Method {
        let WriteOptions { mode, order, .. } = *self.options;
        Method {
            mode,
            key: self.key.clone(),
            order,
            seed,
            compares_keys: mode == Mode::Insert
                || self.found.as_ref().is_none_or(Collection::is_known_to_lack_collation),
            key_is_unique: self.key_is_unique,
            literal_names: self.literal_names.clone(),
        }
    }

    pub fn preview<'s>(&self, session: &'s mut Session) -> Preview<'s> {
        // A time series takes any `_id` again.
        let has_keys =
            self.keeps_documents() && !self.found.as_ref().is_some_and(Collection::is_time_series);
        Preview::new(
            session,
            has_keys.then(|| self.namespace.clone()),
            self.method(IdSeed::random()),
        )
    }

    /// What a preview does not show.
    pub async fn caveats(&self, session: &mut Session) -> Result<Vec<String>> {
        let (Some(found), namespace) = (&self.found, &self.namespace) else {
            return Ok(Vec::new());
        };
        let mut caveats = Vec::new();
        if self.options.replaces {
            let count = plural(catalog::estimate_count(session, namespace).await?, "document");
            caveats.push(format!("it would drop the {count} of {namespace}"));
        }
        if self.options.mode == Mode::Delete && !self.key_is_unique {
            caveats.push(
                "the key is not unique, so a record that repeats one may delete another document"
                    .into(),
            );
        }
        let is_other_unique = |index: &Vec<u8>| {
            raw::get(index, "unique").is_some_and(raw::Value::is_true)
                && !indexes::makes_unique(index, &self.key)
        };
        let indexes = indexes::list(session, namespace).await?;
        if indexes.iter().any(is_other_unique) || raw::get(found.options(), "validator").is_some() {
            caveats.push(format!(
                "the validator or the unique indexes of {namespace} may reject more"
            ));
        }
        Ok(caveats)
    }

    /// Makes the index of `-CREATEINDEX`.
    pub async fn create_wanted_index(&mut self, session: &mut Session) -> Result<()> {
        if self.lacks_index && self.options.creates_index {
            indexes::create(session, &self.namespace, &[indexes::on(&self.key.0, None)]).await?;
        }
        Ok(())
    }

    pub fn check_not_emptied(&self, records: u64) -> Result<()> {
        if records == 0 && self.options.replaces && !self.options.allows_empty {
            return Err(Error::input(
                "there are no records; -ALLOWEMPTY lets -DROP empty the collection",
            ));
        }
        Ok(())
    }

    /// Finds the collection that has the records of earlier tries, or makes the one for the first.
    pub async fn open(&mut self, session: &mut Session, tracker: &mut Tracking<'_>) -> Result<()> {
        let (options, saved) = (self.options, &tracker.saved);
        if !options.replaces && !options.is_resumable {
            return Ok(());
        }
        let (has_begun, is_loaded) = (saved.sent > 0 || saved.job.is_loaded, saved.job.is_loaded);
        let has_stored = saved.summary.counts.affected() > 0;
        if options.replaces {
            self.namespace = staging::namespace_for(&options.namespace, &saved.run);
        }
        if !has_begun && (options.replaces || !self.exists()) {
            // Saved first, so that a later run knows the staging collection's name.
            tracker.store().into_iter().for_each(|store| store.identity().unbind(&self.binding()));
            tracker.save().await?;
            catalog::create(session, &self.namespace, self.found.as_ref()).await?;
            indexes::copy(session, &self.namespace, &self.indexes).await?;
        }
        self.instance = catalog::instance(session, &self.namespace).await?;
        // A rename keeps the UUID, so the binding shows whether it was the staging collection's.
        if is_loaded && self.instance.is_none() {
            self.namespace = options.namespace.clone();
            self.instance = catalog::instance(session, &self.namespace).await?;
        }
        let instance = match &self.instance {
            None if has_stored || options.replaces => {
                return Err(Error::usage(format!(
                    "{} is gone, with the records that the checkpoint counts; remove the checkpoint to start afresh",
                    self.namespace
                )));
            }
            instance => instance.clone().unwrap_or_default(),
        };
        let Some(identity) = tracker.store().map(Store::identity) else { return Ok(()) };
        if self.namespace != options.namespace {
            let name = format!("the set of options and indexes of {}", options.namespace);
            identity.bind(&name, vec![self.definition()])?;
        }
        identity.bind(&self.binding(), instance)
    }

    /// A digest of the options and indexes that a staging collection is given.
    fn definition(&self) -> String {
        let options = self.found.as_ref().map_or(EMPTY_DOCUMENT, Collection::options);
        let indexes = self.indexes.iter().filter(|index| indexes::name_of(index) != "_id_");
        Identity::new(String::new(), indexes.map(Vec::as_slice).chain([options])).settings
    }

    fn binding(&self) -> String {
        format!("the collection {}", self.options.namespace)
    }

    pub async fn sink(
        &mut self,
        session: &mut Session,
        tracker: &Tracking<'_>,
    ) -> Result<CollectionSink> {
        let WriteOptions { threads, creates_index, .. } = *self.options;
        self.create_wanted_index(session).await?;
        let method = self.method(tracker.saved.job.seed);
        let mut sink = CollectionSink::new(&session.server, &self.namespace, method, threads);
        (sink.maybe_stored_below, sink.lacks_index) =
            (tracker.saved.sent, self.lacks_index && !creates_index);
        Ok(sink)
    }

    /// This run has made one if it has read enough `records`, and an earlier run may have left one.
    async fn drop_temporary_index(&self, session: &mut Session, records: u64) -> Result<()> {
        let is_made = self.lacks_index && !self.options.creates_index && records > FEW_RECORDS;
        if is_made || self.indexes.iter().any(|index| indexes::name_of(index) == TEMPORARY_INDEX) {
            indexes::drop(session, &self.namespace, TEMPORARY_INDEX).await?;
        }
        Ok(())
    }

    pub async fn finish(
        &mut self,
        session: &mut Session,
        tracker: &mut Tracking<'_>,
    ) -> Result<()> {
        let options = self.options;
        if self.instance.is_some() {
            check_same(session, &self.namespace, &self.instance).await?;
        }
        self.drop_temporary_index(session, tracker.saved.summary.read).await?;
        if self.namespace != options.namespace {
            tracker.verdict()?;
            self.check_not_emptied(tracker.saved.summary.read)?;
            if Self::check(session, options).await?.definition() != self.definition() {
                return Err(Error::usage(format!(
                    "the options or indexes of {} have changed during the import, and -DROP would lose that",
                    options.namespace
                )));
            }
            tracker.saved.job.is_loaded = true;
            tracker.save().await?;
            staging::promote(session, &self.namespace, &options.namespace).await?;
            self.namespace = options.namespace.clone();
        }
        tracker.saved.job.is_finished = true;
        tracker.save().await
    }

    /// Tidies up after `error`, and adds what state things are in.
    pub async fn abandon(&mut self, session: &mut Session, mut error: Error) -> Error {
        let can_resume = self.options.is_resumable
            && self.instance.is_some()
            && error.cause::<Replaced>().is_none()
            && !matches!(error.kind, Kind::Input | Kind::Rejects | Kind::Usage);
        let is_staged = self.namespace != self.options.namespace;
        let tidied = match is_staged {
            _ if can_resume => Ok(()),
            true => catalog::drop(session, &self.namespace).await,
            false => self.drop_temporary_index(session, u64::MAX).await,
        };
        if is_staged && !error.is_in_doubt() {
            error = error.then(format_args!("{} is as it was", self.options.namespace));
        }
        if is_staged && tidied.is_err() {
            error = error.then(format_args!(
                "The staging collection {} is left, and may be dropped",
                self.namespace
            ));
        }
        if can_resume { error.then("The same command goes on from the checkpoint") } else { error }
    }
}
