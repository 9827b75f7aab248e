//! The mapping held against the two servers: which sources there are, and whether their targets are ready.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::mapping::{Route, SOURCE_ID};
use super::state::State;
use super::{CheckpointPlace, Ignorable, SyncOptions};
use crate::error::{Error, Kind, Result};
use crate::format::raw;
use crate::mongo::classify::{self, code};
use crate::mongo::key::Key;
use crate::mongo::server::Server;
use crate::mongo::session::Session;
use crate::mongo::{Namespace, catalog, indexes};
use crate::pipeline::Summary;
use crate::runtime::trace;

pub struct Routes {
    pub source: Arc<Server>,
    pub target: Arc<Server>,
    is_one_deployment: bool,
    /// The source of each target that is ready.
    ready: HashMap<Namespace, Namespace>,
    /// Targets that remove documents by themselves, perhaps before the source does: capped, or with a TTL index.
    pub capped_or_ttl: HashSet<Namespace>,
}

impl Routes {
    pub async fn new(
        options: &SyncOptions,
        source: &Arc<Server>,
        target: &Arc<Server>,
    ) -> Result<Self> {
        let from = catalog::deployment(&mut Session::start(source).await?).await?;
        let to = catalog::deployment(&mut Session::start(target).await?).await?;
        let routes = Self {
            source: source.clone(),
            target: target.clone(),
            is_one_deployment: from.is_same(&to) || source.hosts == target.hosts,
            ready: HashMap::new(),
            capped_or_ttl: HashSet::new(),
        };
        options
            .mapping
            .rules
            .iter()
            .filter(|rule| !rule.source.is_wild())
            .try_for_each(|rule| routes.find(options, &rule.source.0).map(drop))?;
        Ok(routes)
    }

    pub fn find(&self, options: &SyncOptions, source: &Namespace) -> Result<Option<Route>> {
        let is_checkpoint = self.is_one_deployment
            && matches!(&options.checkpoint, CheckpointPlace::Collection(name) if name == source);
        match options.mapping.route(source).filter(|_| !is_checkpoint) {
            Some(route)
                if self.is_one_deployment && options.mapping.route(&route.target).is_some() =>
            {
                Err(Error::usage(format!(
                    "{source} would be copied to {}, which is the same collection or a source itself",
                    route.target
                )))
            }
            Some(route) if matches!(&options.checkpoint, CheckpointPlace::Collection(name) if *name == route.target) => {
                Err(Error::usage(format!(
                    "{source} would be copied into the checkpoint collection"
                )))
            }
            route => Ok(route),
        }
    }

    /// The route of a source that the state names.
    pub fn named(&self, options: &SyncOptions, source: &str) -> Result<Route> {
        let route =
            source.parse().ok().map(|source| self.find(options, &source)).transpose()?.flatten();
        route.ok_or_else(|| {
            Error::usage(format!("the checkpoint names {source}, which is not mapped"))
        })
    }

    /// The routes of the sources that exist now.
    pub async fn list(&mut self, options: &SyncOptions) -> Result<Vec<Route>> {
        let mut session = Session::for_writing(&self.source).await?;
        for rule in options.mapping.rules.iter().filter(|rule| !rule.source.is_wild()) {
            catalog::require(&mut session, &rule.source.0)
                .await
                .map_err(|error| error.at("the source"))?;
        }
        let mut routes = Vec::new();
        for database in options.mapping.source_databases() {
            for (name, collection) in catalog::list(&mut session, database).await? {
                let Some(route) = self.find(options, &name)? else { continue };
                if !collection.is_view() && !collection.is_time_series() {
                    routes.push(route);
                } else if options.mapping.rules.iter().any(|rule| rule.source.0 == name) {
                    return Err(Error::usage(format!(
                        "{name} is a view or a time series, which has no change stream; `export` and `import` copy it"
                    )));
                } else {
                    trace::error(format_args!(
                        "{name} is not copied: a view or a time series has no change stream"
                    ));
                }
            }
        }
        if routes.is_empty() {
            trace::error("so far no collection matches -COLLECTIONS");
        }
        Ok(routes)
    }

    /// Has [`Routes::prepare`] look at the target again.
    pub fn forget(&mut self, route: &Route) {
        self.ready.remove(&route.target);
    }

    /// Sees to it that the target exists. Returns false if it does not, and the user ignores that.
    pub(super) async fn prepare(
        &mut self,
        options: &SyncOptions,
        route: &Route,
        state: &mut State,
        summary: &mut Summary,
    ) -> Result<bool> {
        match self.ready.get(&route.target) {
            Some(other) if *other != route.source => {
                return Err(Error::usage(format!(
                    "both {other} and {} would be copied to {}",
                    route.source, route.target
                )));
            }
            Some(_) => return Ok(true),
            None => {}
        }
        let mut session = Session::for_writing(&self.target).await?;
        let original =
            catalog::describe(&mut Session::for_writing(&self.source).await?, &route.source)
                .await?;
        let is_capped = original.as_ref().is_some_and(|original| original.is_capped());
        match catalog::describe(&mut session, &route.target).await? {
            // Two routers of one cluster know nothing else in common.
            Some(found)
                if route.source == route.target
                    && self.source.is_router()
                    && original
                        .as_ref()
                        .is_some_and(|original| original.uuid() == found.uuid()) =>
            {
                return Err(Error::usage(format!(
                    "the source and the target of {} are the same collection",
                    route.source
                )));
            }
            Some(_) => {}
            None if options.creates => {
                catalog::create(&mut session, &route.target, original.as_ref()).await?
            }
            None => {
                let error =
                    Error::refused(format!("the target has no collection {}", route.target));
                return options.ignore(Ignorable::TableNotFound, error, summary).map(|()| false);
            }
        }
        // A kill may have come between making a target and noting it, so any that has no index of its own is due.
        let has = indexes::list(&mut session, &route.target).await?;
        let is_bare =
            has.iter().all(|index| matches!(indexes::name_of(index), "_id_" | "_sourceId_1"));
        let wanted =
            if options.creates && is_bare { self.source_indexes(route).await? } else { Vec::new() };
        if is_capped
            || has
                .iter()
                .chain(&wanted)
                .any(|index| raw::get(index, "expireAfterSeconds").is_some())
        {
            self.capped_or_ttl.insert(route.target.clone());
        }
        if wanted.len() > 1 {
            state.indexes_due.insert(route.source.to_string());
        }
        let key = Key::of(&[SOURCE_ID]);
        if route.has_own_key() && !has.iter().any(|index| indexes::serves(index, &key)) {
            indexes::create(&mut session, &route.target, &[indexes::on(&key.0, None)]).await?;
        }
        self.ready.insert(route.target.clone(), route.source.clone());
        Ok(true)
    }

    async fn source_indexes(&self, route: &Route) -> Result<Vec<Vec<u8>>> {
        match indexes::list(&mut Session::for_writing(&self.source).await?, &route.source).await {
            // Its drop is still to come in the stream.
            Err(error) if error.has_code(code::NAMESPACE_NOT_FOUND) => Ok(Vec::new()),
            found => found,
        }
    }

    /// An index that the target does not support, or has in another form, is no reason to stop the data.
    pub async fn copy_indexes(&self, route: &Route) -> Result<()> {
        let mut session = Session::for_writing(&self.target).await?;
        for index in self.source_indexes(route).await? {
            match indexes::copy(&mut session, &route.target, std::slice::from_ref(&index)).await {
                Err(error) if error.kind == Kind::Refused && !classify::can_resume(&error) => {
                    trace::error(format_args!(
                        "the index {} is not made on {}: {error}",
                        indexes::name_of(&index),
                        route.target
                    ))
                }
                created => created?,
            }
        }
        Ok(())
    }
}
