//! The collection that an import writes to: its key's index, and the staging twin of `-DROP`.

use std::sync::Arc;

use super::Import;
use super::ledger::Ledger;
use crate::error::{Error, Result};
use crate::mongo::catalog::{self, Collection};
use crate::mongo::method::{Method, Mode};
use crate::mongo::server::Server;
use crate::mongo::session::Session;
use crate::mongo::{Namespace, indexes, staging};
use crate::runtime::trace;

/// Above this many documents, a scan for each record takes minutes.
const LARGE: u64 = 10_000;
const TEMPORARY_INDEX: &str = "mongopipe_import_key";

pub struct Destination {
    /// Where the records go.
    pub namespace: Namespace,
    found: Option<Collection>,
    indexes: Vec<Vec<u8>>,
    key_is_unique: bool,
    lacks_index: bool,
    has_temporary_index: bool,
}

impl Destination {
    /// Refuses what cannot work, before any input is read.
    pub async fn check(session: &mut Session, import: &Import) -> Result<Self> {
        let Import { namespace, key, .. } = import;
        let found = catalog::describe(session, namespace).await?;
        let is_keyed = import.mode != Mode::Insert;
        match &found {
            Some(found) if import.replaces => {
                staging::check_replaceable(session, namespace, found).await?
            }
            Some(found) if found.is_view() || (is_keyed && found.is_time_series()) => {
                return Err(Error::usage(format!(
                    "{namespace} is a view, which takes no records, or a time series, which takes only inserts"
                )));
            }
            None if import.mode == Mode::Delete => {
                drop(catalog::require(session, namespace).await?)
            }
            _ => {}
        }
        let has_other_key = is_keyed && !key.is_id();
        let indexes = if found.is_some() && (import.replaces || has_other_key) {
            indexes::list(session, namespace).await?
        } else {
            Vec::new()
        };
        let lacks_index = has_other_key && !indexes.iter().any(|index| indexes::serves(index, key));
        if lacks_index
            && found.is_some()
            && !import.creates_index
            && !import.replaces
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
        if import.mode == Mode::Delete && import.checkpoint.is_some() && !key_is_unique {
            return Err(Error::usage(
                "-CHECKPOINT needs a unique index on the key of -MODE delete, or a resumed run could delete a second document for a record",
            ));
        }
        let has_temporary_index =
            indexes.iter().any(|index| indexes::name_of(index) == TEMPORARY_INDEX);
        Ok(Self {
            namespace: namespace.clone(),
            found,
            indexes,
            key_is_unique,
            lacks_index,
            has_temporary_index,
        })
    }

    pub fn exists(&self) -> bool {
        self.found.is_some()
    }

    pub async fn prepare(
        &mut self,
        session: &mut Session,
        import: &Import,
        ledger: &mut Ledger,
    ) -> Result<Method> {
        if import.replaces {
            self.namespace = staging::namespace_for(&import.namespace, &ledger.state.run);
            if ledger.state.sent == 0 && !ledger.state.is_loaded {
                ledger.save()?;
                catalog::create(session, &self.namespace, self.found.as_ref()).await?;
                indexes::copy(session, &self.namespace, &self.indexes).await?;
            } else if !ledger.state.is_loaded
                && catalog::describe(session, &self.namespace).await?.is_none()
            {
                return Err(Error::usage(format!(
                    "the staging collection {} is gone; remove the checkpoint to start afresh",
                    self.namespace
                )));
            }
        }
        if self.lacks_index && import.creates_index && !ledger.state.is_loaded {
            indexes::create(session, &self.namespace, &[indexes::on(&import.key.0, None)]).await?;
            self.lacks_index = false;
        }
        Ok(Method {
            mode: import.mode,
            key: import.key.clone(),
            order: import.order,
            seed: ledger.state.seed,
            compares_keys: import.mode == Mode::Insert
                || self.found.as_ref().is_none_or(Collection::is_known_to_lack_collation),
            key_is_unique: self.key_is_unique,
        })
    }

    /// A collection that was small enough to scan may not stay so. It gets an index for this run alone.
    pub async fn make_room(
        &mut self,
        server: &Arc<Server>,
        import: &Import,
        records: u64,
    ) -> Result<()> {
        if self.lacks_index && records > LARGE / 10 {
            (self.lacks_index, self.has_temporary_index) = (false, true);
            trace::note(format_args!(
                "indexing {} for this run; -CREATEINDEX would keep the index",
                import.key.0.join(", ")
            ));
            indexes::create(
                &mut Session::for_writing(server).await?,
                &self.namespace,
                &[indexes::on(&import.key.0, Some(TEMPORARY_INDEX))],
            )
            .await?;
        }
        Ok(())
    }

    pub async fn finish(
        &mut self,
        session: &mut Session,
        import: &Import,
        ledger: &mut Ledger,
    ) -> Result<()> {
        let was_loaded = ledger.state.is_loaded;
        if std::mem::take(&mut self.has_temporary_index) && !was_loaded {
            indexes::drop(session, &self.namespace, TEMPORARY_INDEX).await?;
        }
        if import.replaces {
            ledger.verdict()?;
            if ledger.state.read == 0 && !import.allows_empty {
                return Err(Error::input(
                    "there are no records; -ALLOWEMPTY lets -DROP empty the collection",
                ));
            }
            ledger.state.is_loaded = true;
            ledger.save()?;
            if !was_loaded || catalog::describe(session, &self.namespace).await?.is_some() {
                staging::promote(session, &self.namespace, &import.namespace).await?;
            }
            self.namespace = import.namespace.clone();
        }
        ledger.state.is_finished = true;
        Ok(())
    }

    /// Tidies up after `error`, and adds what state things are in.
    pub async fn abandon(&mut self, session: &mut Session, import: &Import, error: Error) -> Error {
        use crate::error::Kind::{Input, Rejects};
        let can_resume = import.checkpoint.is_some() && !matches!(error.kind, Input | Rejects);
        let is_staged = self.namespace != import.namespace;
        let tidied = match () {
            () if can_resume => Ok(()),
            () if is_staged => catalog::drop(session, &self.namespace).await,
            () if self.has_temporary_index => {
                indexes::drop(session, &self.namespace, TEMPORARY_INDEX).await
            }
            () => Ok(()),
        };
        let mut error = if is_staged && !error.is_in_doubt() {
            error.then(format_args!("{} is as it was", import.namespace))
        } else {
            error
        };
        if tidied.is_err() && is_staged {
            error = error.then(format_args!(
                "The staging collection {} is left, and may be dropped",
                self.namespace
            ));
        }
        if can_resume { error.then("The same command goes on from the checkpoint") } else { error }
    }
}
