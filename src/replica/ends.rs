//! The mapping held against the two servers: which sources and targets there are, and what their users may do.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bson::rawdoc;

use super::options::{CheckpointPlace, SyncOptions};
use super::route::Route;
use crate::connect::google;
use crate::error::{Error, Kind, Result};
use crate::format::raw::{self, Value};
use crate::mongo::Namespace;
use crate::mongo::catalog::{self, Collection};
use crate::mongo::changes::{ClusterTime, Position, Scope, Watched};
use crate::mongo::classify::{self, code};
use crate::mongo::merged_changes::MergedChanges;
use crate::mongo::query::Query;
use crate::mongo::rights::Rights;
use crate::mongo::server::Server;
use crate::mongo::session::{Pace, Session};
use crate::runtime::retry::RetryPolicy;
use crate::source::MaskedPaths;

/// Server 6.0 brought events for schema changes, raw updates, and `collectionUUID` in commands.
const WIRE_VERSION_6_0: i32 = 17;

pub type Catalog = BTreeMap<Namespace, Collection>;

pub struct Ends<'a> {
    pub options: &'a SyncOptions,
    pub source: Arc<Server>,
    pub target: Arc<Server>,
    pub source_rights: Rights,
    pub target_rights: Rights,
    is_one_deployment: bool,
}

impl<'a> Ends<'a> {
    pub async fn connect(options: &'a SyncOptions) -> Result<Self> {
        // A blip is tried again at once. `-RETRY` paces the fresh starts after that.
        let quick = RetryPolicy {
            interval: None,
            max_retries: options.retry.max_retries.map(|most| most.min(3)),
        };
        let reach = async |endpoint| {
            let server = Server::connect(endpoint, quick).await?;
            let session = &mut Session::start(&server).await?;
            Ok::<_, Error>((
                catalog::deployment(session).await?,
                Rights::of(session).await?,
                server,
            ))
        };
        let (from, source_rights, source) =
            reach(&options.source).await.map_err(|error| error.at("the source"))?;
        let (to, target_rights, target) =
            reach(&options.target).await.map_err(|error| error.at("the target"))?;
        let is_one_deployment = from.is_same(&to) || source.hosts == target.hosts;
        let ends =
            Self { options, source, target, source_rights, target_rights, is_one_deployment };
        for rule in options.mapping.rules.iter().filter(|rule| !rule.source.is_wild()) {
            ends.route(&rule.source.0)?;
        }
        Ok(ends)
    }

    pub fn has_stream(&self) -> bool {
        self.source.has_transactions()
    }

    pub fn is_checkpoint(&self, name: &Namespace) -> bool {
        matches!(&self.options.checkpoint, CheckpointPlace::Collection(checkpoint) if checkpoint == name)
    }

    /// `None` if the mapping leaves it out.
    pub fn route(&self, source: &Namespace) -> Result<Option<Route>> {
        let mapping = &self.options.mapping;
        match mapping
            .destination(source)
            .filter(|_| !(self.is_one_deployment && self.is_checkpoint(source)))
        {
            Some(to) if self.is_one_deployment && mapping.destination(&to.target).is_some() => {
                Err(Error::usage(format!(
                    "{source} would be copied to {}, which is the same collection or a source itself",
                    to.target
                )))
            }
            Some(to) if self.is_checkpoint(&to.target) => Err(Error::usage(format!(
                "{source} would be copied into the checkpoint collection; leave it out with -EXCLUDE"
            ))),
            to => Ok(to.map(|to| Route::new(source, to, self.options))),
        }
    }

    /// The route of a source that the state has in the mapping.
    pub fn known_route(&self, source: &Namespace) -> Result<Route> {
        self.route(source)?.ok_or_else(|| {
            Error::usage(format!("the checkpoint names {source}, which is not mapped"))
        })
    }

    /// Everything in the source's mapped databases.
    pub async fn source_catalog(&self) -> Result<Catalog> {
        let listed = list(&self.source, self.options.mapping.source_databases()).await;
        listed.map_err(|error| error.at("the source"))
    }

    pub async fn target_catalog(&self) -> Result<Catalog> {
        let listed = list(&self.target, self.options.mapping.target_databases()).await;
        listed.map_err(|error| error.at("the target"))
    }

    /// Fails for a name that the source lacks, and for a wildcard in a database that it lacks.
    pub async fn require_source(&self, catalog: &Catalog, name: &Namespace) -> Result<()> {
        let is_wild = name.collection.contains('%');
        if catalog.contains_key(name)
            || (is_wild && catalog.keys().any(|it| it.database == name.database))
        {
            return Ok(());
        }
        let session = &mut Session::for_writing(&self.source).await?;
        catalog::require(session, name).await.map(drop).map_err(|error| error.at("the source"))
    }

    pub async fn describe_source(&self, name: &Namespace) -> Result<Option<Collection>> {
        catalog::describe(&mut Session::for_writing(&self.source).await?, name).await
    }

    pub async fn describe_target(&self, name: &Namespace) -> Result<Option<Collection>> {
        catalog::describe(&mut Session::for_writing(&self.target).await?, name).await
    }

    /// The element that makes a command fail if this target has been dropped or replaced.
    pub fn uuid_guard(&self, target: &Collection) -> Vec<u8> {
        let (mut guard, bytes) = (Vec::new(), target.uuid());
        let is_known = self.target.wire_version >= WIRE_VERSION_6_0
            && !google::is_firestore(&self.options.target.uri);
        if is_known && !bytes.is_empty() && !target.is_time_series() {
            raw::put(&mut guard, "collectionUUID", Value { kind: raw::kind::BINARY, bytes });
        }
        guard
    }

    /// Fails for a masked path that no document of these sources has, since a typo would leak.
    pub async fn check_masks(&self, routes: &[Route]) -> Result<()> {
        let mut paths = MaskedPaths::of(&self.options.shaping.stages);
        // The first few documents of each mostly settle it.
        for (limit, route) in
            [Some(100), None].into_iter().flat_map(|limit| routes.iter().map(move |it| (limit, it)))
        {
            paths.search(&self.source, &route.source, &Query { limit, ..Query::default() }).await?;
        }
        paths.verdict()
    }

    /// The source's time, if it has a stream.
    pub async fn now(&self) -> Result<Option<ClusterTime>> {
        match self.has_stream() {
            true => {
                ClusterTime::now(&mut Session::for_writing(&self.source).await?).await.map(Some)
            }
            false => Ok(None),
        }
    }

    /// A time no earlier than any write that the source has acknowledged, through whichever router.
    pub async fn present(&self) -> Result<Option<ClusterTime>> {
        if self.source.is_router()
            && let Some(now) = self.now().await?
        {
            self.open_stream(Position::At(now.next())).await?;
        }
        self.now().await
    }

    /// The fewest streams that cover the mapping and that the user may open.
    pub fn stream_scopes(&self) -> Result<Vec<Scope>> {
        const ACTIONS: [&str; 2] = ["find", "changeStream"];
        let (mapping, rights) = (&self.options.mapping, &self.source_rights);
        let may_watch =
            |database| ACTIONS.iter().all(|action| rights.may_allow(action, database, ""));
        let databases = mapping.source_databases();
        if databases.len() > 1 && may_watch("") {
            return Ok(vec![Scope::Cluster]);
        }
        let (whole, in_part): (Vec<_>, Vec<_>) =
            databases.into_iter().partition(|name| may_watch(name));
        let mut scopes: Vec<_> =
            whole.into_iter().map(|name| Scope::Database(name.into())).collect();
        for rule in mapping.rules.iter().filter(|rule| in_part.contains(&&*rule.source.0.database))
        {
            let mut name = rule.source.0.clone();
            if rule.source.is_wild() {
                name.collection.clear();
            }
            rights.require(&ACTIONS, &name).map_err(|error| error.at("the source"))?;
            scopes.push(Scope::Collection(name));
        }
        Ok(scopes)
    }

    pub async fn open_stream(&self, start: Position) -> Result<MergedChanges> {
        let options = self.options;
        // A reply holds what is waiting, up to a batch. The end of a transaction shows only in the
        // next one, so the wait is short.
        let wait = Duration::from_millis(if options.ends_when_caught_up() { 10 } else { 50 });
        let open = async |flags: &[u8]| {
            let watched = |scope| Watched {
                scope,
                options: flags.get(4..flags.len() - 1).unwrap_or_default().to_vec(),
                stages: vec![options.mapping.filter()],
                pace: Pace { batch_size: options.batch_events.max(100), wait: Some(wait) },
                retry: self.source.retry,
            };
            let watched = self.stream_scopes()?.into_iter().map(watched).collect();
            MergedChanges::open(&self.source, watched, start.clone()).await
        };
        // A server that refuses an option gives fewer details, and more documents are then looked up.
        let detailed = [
            rawdoc! { "showExpandedEvents": true, "showRawUpdateDescription": true },
            rawdoc! { "showExpandedEvents": true },
        ];
        for flags in detailed.iter().filter(|_| self.source.wire_version >= WIRE_VERSION_6_0) {
            match open(flags.as_bytes()).await {
                Err(error)
                    if error.kind == Kind::Refused
                        && !classify::can_resume(&error)
                        && !error.has_code(code::HISTORY_LOST) => {}
                opened => return opened,
            }
        }
        open(rawdoc! {}.as_bytes()).await
    }
}

async fn list(server: &Arc<Server>, databases: Vec<&str>) -> Result<Catalog> {
    let (mut session, mut all) = (Session::for_writing(server).await?, Catalog::new());
    for database in databases {
        all.extend(catalog::list(&mut session, database).await?);
    }
    Ok(all)
}
