//! Making targets ready: they exist, they are the ones that the checkpoint knows, and they have
//! their sources' options and indexes.
//!
//! What lets documents in, such as a dropped index, is copied at once. New indexes wait until the
//! stream has caught up, since the source's documents need not have fitted them before.

use std::sync::Arc;

use futures_util::{StreamExt, stream};

use super::Target;
use super::plan::{Outcome, Plan, Planner};
use super::schema::{Difference, Name, Part, Schema};
use crate::connect::google;
use crate::error::{Error, Result};
use crate::format::raw;
use crate::mongo::catalog::{self, Collection};
use crate::mongo::classify::code;
use crate::mongo::key::Key;
use crate::mongo::session::Session;
use crate::mongo::{Namespace, indexes};
use crate::pipeline;
use crate::replica::Replica;
use crate::replica::ends::Catalog;
use crate::replica::options::Ignorable;
use crate::replica::route::{Route, SOURCE_ID};
use crate::replica::side::Side;
use crate::replica::state::{Load, Standing, Tracked};
use crate::runtime::trace;

/// Most of the time of making a collection is spent waiting for the disk, which they can share.
pub const AT_ONCE: usize = 16;
/// An empty collection gets its indexes in a moment, where a build takes several waits for the disk.
const SMALL_COLLECTION: u64 = 10_000;

pub struct Request {
    pub source: Namespace,
    /// What a new target is made like, if not the source as it is now.
    pub like: Option<Collection>,
    /// The indexes that the source has dropped, and the options that it has changed. The target loses
    /// nothing else that the source lacks.
    pub changed: Vec<Name>,
    pub builds_indexes: bool,
}

impl Request {
    pub fn of(source: Namespace) -> Self {
        Self { source, like: None, changed: Vec::new(), builds_indexes: false }
    }
}

/// A target as it was found or made, and what is still to be done to it.
struct Inspected {
    route: Route,
    tracked: Tracked,
    collection: Collection,
    plan: Plan,
    expires: bool,
    builds_indexes: bool,
}

/// Runs them side by side, and lets all of them end before it reports a failure.
pub async fn several<T>(
    works: impl IntoIterator<Item = impl Future<Output = Result<T>>>,
) -> Result<Vec<T>> {
    stream::iter(works).buffered(AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
}

impl Replica<'_> {
    /// Each request is for a source that the state tracks.
    pub(in crate::replica) async fn prepare(&mut self, requests: Vec<Request>) -> Result<()> {
        if requests.is_empty() {
            return Ok(());
        }
        let (mut sources, mut targets) = (Catalog::new(), Catalog::new());
        if let [Request { source, .. }] = &requests[..] {
            let target = self.ends.known_route(source)?.target;
            sources.extend(self.ends.describe_source(source).await?.map(|it| (source.clone(), it)));
            targets.extend(self.ends.describe_target(&target).await?.map(|it| (target, it)));
        } else {
            (sources, targets) =
                (self.ends.source_catalog().await?, self.ends.target_catalog().await?);
        }
        self.check_one_source_each()?;
        let inspected =
            several(requests.iter().map(|request| self.inspect(request, &sources, &targets)))
                .await?;
        let mut ready = Vec::new();
        for (Request { source, .. }, inspected) in requests.iter().zip(inspected) {
            self.targets.remove(source);
            match inspected {
                Some(inspected) => {
                    *self.state.tracked(source) = inspected.tracked.clone();
                    ready.push(inspected);
                }
                None => self.pause_for_want_of_a_target(source)?,
            }
        }
        // A load that a change calls for is on record before the change hides the need for it.
        self.save_changes().await?;
        let outcomes = several(ready.iter().map(|inspected| self.adjust(inspected))).await?;
        for (inspected, Outcome { lacks_indexes, refusals }) in ready.into_iter().zip(outcomes) {
            let source = inspected.route.source.clone();
            let is_due = self.report_refusals(&inspected, refusals)? || lacks_indexes;
            let tracked = self.state.tracked(&source);
            tracked.is_schema_due = is_due || (tracked.is_schema_due && !inspected.builds_indexes);
            tracked.load.iter_mut().for_each(|load| load.resets_schema = false);
            tracked.has_missed_changes = false;
            self.targets.insert(source, Arc::new(self.target_of(inspected)));
        }
        Ok(())
    }

    fn check_one_source_each(&self) -> Result<()> {
        let mut seen = std::collections::HashMap::new();
        for source in self.state.names_where(Tracked::is_copied) {
            let Some(to) = self.options.mapping.destination(&source) else { continue };
            if let Some(other) = seen.insert(to.target.clone(), source.clone()) {
                return Err(Error::usage(format!(
                    "both {other} and {source} would be copied to {}",
                    to.target
                )));
            }
        }
        Ok(())
    }

    pub(in crate::replica) fn pause_for_want_of_a_target(
        &mut self,
        source: &Namespace,
    ) -> Result<()> {
        let error = Error::refused(format!(
            "the target has no collection {}",
            self.ends.known_route(source)?.target
        ));
        self.options.ignore(Ignorable::TableNotFound, error, &mut self.summary)?;
        self.state.forget_deferred(source);
        *self.state.tracked(source) = Tracked { standing: Standing::Paused, ..Tracked::default() };
        Ok(())
    }

    /// `None` if there is no target, and none may be made.
    async fn inspect(
        &self,
        request: &Request,
        sources: &Catalog,
        targets: &Catalog,
    ) -> Result<Option<Inspected>> {
        let route = self.ends.known_route(&request.source)?;
        let mut tracked = self.state.collections.get(&route.source).cloned().unwrap_or_default();
        // Another collection may have the name by now. The stream will tell of that in its turn.
        let original = sources
            .get(&route.source)
            .filter(|it| !it.is_view() && is_instance(it, &tracked.source_uuid));
        let source = &mut Session::for_writing(&self.ends.source).await?;
        let wanted = match original {
            Some(original) => Schema::read(source, &route.source, original).await?,
            None => None,
        };
        let (like, found) = (request.like.as_ref().or(original), targets.get(&route.target));
        self.check_target(&route, &mut tracked, original, found).await?;
        let resets = tracked.load.as_ref().is_some_and(|load| load.resets_schema);
        let kept = found.filter(|found| {
            !(resets && self.options.may_create() && must_be_made_again(found, like))
        });
        let collection = match kept {
            Some(found) => found.clone(),
            None if self.options.may_create() => self.create(&route, like, found.is_some()).await?,
            None => return Ok(None),
        };
        // A time series has no UUID to be known again by.
        let is_known = tracked.target_uuid.is_some()
            || (collection.is_time_series() && tracked.load.is_none());
        let is_first_sight = kept.is_some() && !is_known && !resets;
        if is_first_sight {
            let validator =
                |it: &Collection| raw::get(it.options(), "validator").map(|it| it.bytes.to_vec());
            tracked.has_own_validator |= !tracked.has_missed_changes
                && validator(&collection).is_some_and(|own| Some(own) != like.and_then(validator));
            tracked.has_foreign_documents |=
                !Side::target(&self.ends.target, &route).is_empty().await?;
        }
        tracked.target_uuid = collection.uuid_text();
        let session = &mut Session::for_writing(&self.ends.target).await?;
        let has = match kept {
            Some(found) => Schema::read(session, &route.target, found).await?.unwrap_or_default(),
            None => Schema::new(collection.options(), &[]),
        };
        let expires = has.expires() || wanted.as_ref().is_some_and(Schema::expires);
        let planner = Planner {
            route: &route,
            tracked: &tracked,
            changed: &request.changed,
            shaping: pipeline::changes_of(&self.options.shaping.stages),
            knows_options: collection.has_known_options()
                && original.is_some_and(Collection::has_known_options),
            is_first_sight,
        };
        let plan = planner.plan(session, wanted.unwrap_or_else(|| has.clone()), &has).await?;
        tracked.is_schema_due |= request.changed.iter().any(|(part, _)| *part == Part::Index);
        if kept.is_some() && plan.has_cost_documents() {
            tracked.fill_gaps();
        }
        let key = Key::of(&[SOURCE_ID]);
        if route.has_own_key && !has.indexes().any(|index| indexes::serves(index, &key)) {
            indexes::create(session, &route.target, &[indexes::on(&key.0, None)]).await?;
        }
        let may_be_indexed_first =
            kept.is_none() && tracked.load.is_some() && route.is_verbatim() && !plan.is_empty();
        let builds_indexes = request.builds_indexes
            || (may_be_indexed_first
                && catalog::estimate_count(source, &route.source).await? <= SMALL_COLLECTION);
        Ok(Some(Inspected { route, tracked, collection, plan, expires, builds_indexes }))
    }

    /// Has a target that has gone loaded again, and refuses one that is not what it should be.
    async fn check_target(
        &self,
        route: &Route,
        tracked: &mut Tracked,
        original: Option<&Collection>,
        found: Option<&Collection>,
    ) -> Result<()> {
        let (source, target) = (&route.source, &route.target);
        let mut needed = vec!["find", "insert", "update", "remove", "listIndexes"];
        needed.extend(
            ["createIndex"].iter().filter(|_| found.is_none() && self.options.may_create()),
        );
        self.ends.target_rights.require(&needed, target).map_err(|error| error.at("the target"))?;
        self.ends
            .source_rights
            .require(&["find", "listIndexes"], source)
            .map_err(|error| error.at("the source"))?;
        // Two routers of one cluster know nothing else in common.
        let uuids = [original, found].map(|it| it.and_then(Collection::uuid_text));
        if source == target
            && self.ends.source.is_router()
            && uuids[0].is_some()
            && uuids[0] == uuids[1]
        {
            return Err(Error::usage(format!(
                "the source and the target of {source} are the same collection"
            )));
        }
        if found.is_some_and(Collection::is_view)
            && tracked.load.as_ref().is_none_or(|load| !load.resets_schema)
        {
            return Err(Error::refused(format!(
                "{source} is a collection, but {target} is a view"
            )));
        }
        if tracked.target_uuid.is_none()
            || found.is_some_and(|it| is_instance(it, &tracked.target_uuid))
        {
            return Ok(());
        }
        let is_replaced_anyway = tracked.load.as_ref().is_some_and(|load| load.resets_schema);
        if found.is_some()
            && !is_replaced_anyway
            && !Side::target(&self.ends.target, route).is_empty().await?
        {
            let cause =
                format!("the target {target} is not the one that the checkpoint was made with");
            return Err(Error::usage(cause).then("-RELOAD loads afresh"));
        }
        if self.options.changes_only {
            return Err(Error::usage(format!(
                "the target {target} was dropped; run without -CHANGESONLY to load it again"
            )));
        }
        trace::note(format_args!("the target {target} was dropped"));
        let load = if is_replaced_anyway { Load::mirror() } else { Load::default() };
        let Tracked { standing, is_incomplete, .. } = *tracked;
        let source_uuid = tracked.source_uuid.take();
        *tracked = Tracked {
            standing,
            source_uuid,
            is_incomplete,
            load: Some(load),
            ..Tracked::default()
        };
        Ok(())
    }

    async fn create(
        &self,
        route: &Route,
        like: Option<&Collection>,
        replaces: bool,
    ) -> Result<Collection> {
        let work = async {
            let session = &mut Session::for_writing(&self.ends.target).await?;
            if replaces {
                catalog::drop(session, &route.target).await?;
            }
            catalog::create(session, &route.target, like).await?;
            catalog::describe(session, &route.target)
                .await?
                .ok_or_else(|| crate::replica::start_over("a new target was dropped"))
        };
        self.writer.outside_transaction(&[&route.target], work).await
    }

    async fn adjust(
        &self,
        Inspected { route, plan, builds_indexes, .. }: &Inspected,
    ) -> Result<Outcome> {
        if let Some(outcome) = plan.without_writes(*builds_indexes) {
            return Ok(outcome);
        }
        let work = async {
            let session = &mut Session::for_writing(&self.ends.target).await?;
            plan.carry_out(session, route, *builds_indexes).await
        };
        self.writer.outside_transaction(&[&route.target], work).await
    }

    /// What the target will not take is no reason to stop the data. Returns whether to try again:
    /// the source may have made a unique index just now, after changes that are still to come.
    fn report_refusals(
        &mut self,
        Inspected { route, tracked, .. }: &Inspected,
        refusals: Vec<Error>,
    ) -> Result<bool> {
        if refusals.is_empty() {
            self.refused_schemas.remove(&route.source);
            return Ok(false);
        }
        let is_duplicate = |error: &Error| error.has_code(code::DUPLICATE_KEY);
        let is_first = self.refused_schemas.insert(route.source.clone());
        if is_first && self.ends.has_stream() && refusals.iter().any(is_duplicate) {
            return Ok(true);
        }
        for error in refusals {
            trace::error(&error);
            // A plain copy would fit the source's index, so the target has strayed.
            if is_duplicate(&error) && route.is_verbatim() && !tracked.has_foreign_documents {
                let error =
                    Error::refused(format!("{} has documents that its source lacks", route.target));
                self.options.ignore(Ignorable::DuplicateKey, error, &mut self.summary)?;
            }
        }
        Ok(false)
    }

    fn target_of(
        &self,
        Inspected { route, tracked, collection, expires, .. }: Inspected,
    ) -> Target {
        let (server, is_firestore) =
            (&self.ends.target, google::is_firestore(&self.options.target.uri));
        let may_bypass =
            self.ends.target_rights.surely_allow("bypassDocumentValidation", &route.target);
        Target {
            uuid_guard: self.ends.uuid_guard(&collection),
            bypasses_validation: may_bypass && !is_firestore && !tracked.has_own_validator,
            allows_transactions: server.has_transactions() && collection.allows_transactions(),
            is_capped: collection.is_capped(),
            is_time_series: collection.is_time_series(),
            expires,
            may_rebuild_indexes: route.is_verbatim()
                && !tracked.has_foreign_documents
                && !self.rebuilt.contains(&route.source),
            route,
        }
    }

    /// Drops the target's indexes that the source has too, until the stream has caught up.
    pub(in crate::replica) async fn rebuild_indexes(&mut self, source: &Namespace) -> Result<()> {
        self.rebuilt.insert(source.clone());
        let session = &mut Session::for_writing(&self.ends.source).await?;
        let mut listed = indexes::list(session, source).await?;
        listed.retain(|index| indexes::is_secondary(index));
        // Unique ones are the usual cause. The others refuse only values that they cannot hold.
        if listed.iter().any(|index| indexes::is_unique(index)) {
            listed.retain(|index| indexes::is_unique(index));
        }
        let changed =
            listed.iter().map(|index| (Part::Index, indexes::name_of(index).to_owned())).collect();
        self.prepare(vec![Request { changed, ..Request::of(source.clone()) }]).await
    }
}

/// Whether the target differs from `like` in what no `collMod` can change.
fn must_be_made_again(found: &Collection, like: Option<&Collection>) -> bool {
    let options = |collection: &Collection| Schema::new(collection.options(), &[]);
    like.filter(|like| like.has_known_options()).is_some_and(|like| {
        options(like).differences(&options(found)).iter().any(Difference::is_fixed)
    })
}

/// A user who may not see UUIDs cannot tell one collection from another.
pub fn is_instance(collection: &Collection, uuid: &Option<String>) -> bool {
    collection.uuid_text().zip(uuid.as_ref()).is_none_or(|(found, known)| found == *known)
}
