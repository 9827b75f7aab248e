//! Making targets ready: they exist, they are the ones that the checkpoint knows, and they have
//! their sources' options and indexes.
//!
//! What lets documents in, such as a dropped index, is copied at once. New indexes wait until the
//! stream has caught up, since the source's documents need not have fitted them before.

use std::sync::Arc;

use futures_util::{StreamExt, stream};

use super::Target;
use super::schema::{self, Difference, Name, Part, Schema};
use crate::connect::google;
use crate::error::{Error, Result};
use crate::format::raw;
use crate::mongo::catalog::{self, Collection};
use crate::mongo::classify::code;
use crate::mongo::key::Key;
use crate::mongo::session::Session;
use crate::mongo::{Namespace, indexes};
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
    differences: Vec<Difference>,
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
        for (inspected, (lacks_indexes, refusals)) in ready.into_iter().zip(outcomes) {
            let source = inspected.route.source.clone();
            let is_due = self.report_refusals(&inspected, refusals)? || lacks_indexes;
            let tracked = self.state.tracked(&source);
            tracked.is_schema_due = is_due || (tracked.is_schema_due && !inspected.builds_indexes);
            tracked.load.iter_mut().for_each(|load| load.resets_schema = false);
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
        let mut wanted = match original {
            Some(original) => {
                Schema::read(
                    &mut Session::for_writing(&self.ends.source).await?,
                    &route.source,
                    original,
                )
                .await?
            }
            None => None,
        };
        let like = request.like.as_ref().or(original);
        let resets = tracked.load.as_ref().is_some_and(|load| load.resets_schema);
        let found = targets.get(&route.target);
        self.check_target(&route, &mut tracked, original, found).await?;
        let must_go = |found: &Collection| {
            let options = |it: &Collection| Schema::new(it.options(), &[]);
            let differences = like
                .filter(|it| it.has_known_options())
                .map(|it| options(it).differences(&options(found)));
            resets
                && self.options.may_create()
                && differences.iter().flatten().any(Difference::is_fixed)
        };
        let (collection, has, is_new) = match found.filter(|found| !must_go(found)) {
            Some(found) => {
                let session = &mut Session::for_writing(&self.ends.target).await?;
                (
                    found.clone(),
                    Schema::read(session, &route.target, found).await?.unwrap_or_default(),
                    false,
                )
            }
            None if self.options.may_create() => {
                let made = self.create(&route, like, found.is_some()).await?;
                (made.clone(), Schema::new(made.options(), &[]), true)
            }
            None => return Ok(None),
        };
        let is_first_sight = tracked.target_uuid.is_none() && !is_new && !resets;
        if is_first_sight {
            let validator =
                |it: &Collection| raw::get(it.options(), "validator").map(|it| it.bytes.to_vec());
            tracked.has_own_validator =
                validator(&collection).is_some_and(|own| Some(own) != like.and_then(validator));
            tracked.has_foreign_documents |= tracked.load.is_none()
                && !Side::target(&self.ends.target, &route).is_empty().await?;
        }
        tracked.target_uuid = collection.uuid_text();
        let expires = has.expires() || wanted.as_ref().is_some_and(Schema::expires);
        let knows_options =
            collection.has_known_options() && original.is_some_and(Collection::has_known_options);
        let wanted = wanted.get_or_insert_with(|| has.clone());
        // The source may have made the index again since, but its documents did not always fit it.
        for name in request.changed.iter().filter(|(part, _)| *part == Part::Index) {
            wanted.remove(name);
            tracked.is_schema_due = true;
        }
        let mut differences = wanted.differences(&has);
        let is_asked = |it: &Difference| request.changed.contains(&it.key());
        let (mut asked, mut others): (Vec<_>, Vec<_>) = differences.drain(..).partition(is_asked);
        others.retain(|it| it.wanted.is_some() || resets || it.is_fixed());
        schema::excuse_own_indexes(
            &mut Session::for_writing(&self.ends.target).await?,
            &route,
            &mut others,
        )
        .await?;
        differences.append(&mut asked);
        differences.append(&mut others);
        let keeps = |it: &Difference| {
            !knows_options || (tracked.has_own_validator && schema::VALIDATION.contains(&&*it.name))
        };
        differences.retain(|it| it.part == Part::Index || !keeps(it));
        if differences.iter().any(|it| !it.is_fixed() && it.has_cost_documents()) && !is_new {
            tracked.fill_gaps();
        }
        let key = Key::of(&[SOURCE_ID]);
        if route.has_own_key && !has.indexes().any(|index| indexes::serves(index, &key)) {
            let session = &mut Session::for_writing(&self.ends.target).await?;
            indexes::create(session, &route.target, &[indexes::on(&key.0, None)]).await?;
        }
        let may_be_indexed_first =
            is_new && tracked.load.is_some() && route.is_verbatim() && !differences.is_empty();
        let builds_indexes =
            request.builds_indexes || (may_be_indexed_first && self.is_small(&route).await?);
        Ok(Some(Inspected { route, tracked, collection, differences, expires, builds_indexes }))
    }

    async fn is_small(&self, route: &Route) -> Result<bool> {
        let session = &mut Session::for_writing(&self.ends.source).await?;
        Ok(catalog::estimate_count(session, &route.source).await? <= SMALL_COLLECTION)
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
        let Tracked { standing, since, is_incomplete, .. } = *tracked;
        let source_uuid = tracked.source_uuid.take();
        *tracked = Tracked {
            standing,
            source_uuid,
            since,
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

    /// Returns whether indexes are still to be built, and what the target has refused.
    async fn adjust(
        &self,
        Inspected { route, differences, builds_indexes, .. }: &Inspected,
    ) -> Result<(bool, Vec<Error>)> {
        if !*builds_indexes
            && differences.iter().all(|it| it.part == Part::Index && it.found.is_none())
            || differences.is_empty()
        {
            return Ok((!differences.is_empty(), Vec::new()));
        }
        let work = async {
            let (session, target) =
                (&mut Session::for_writing(&self.ends.target).await?, &route.target);
            let (mut missing, mut refusals) = (Vec::new(), Vec::new());
            for difference in differences {
                let what = format!("{target} does not get the source's {}", difference.name);
                if difference.is_fixed() {
                    refusals.push(
                        Error::refused(what)
                            .then("Only a new collection can; -RELOAD -CREATE makes one"),
                    );
                    continue;
                }
                let relaxed =
                    difference.relax(session, target).await.map(|index| missing.extend(index));
                match schema::unless_unfit(relaxed)?.map(|error| error.at(what)) {
                    Some(error) if difference.has_cost_documents() => {
                        return Err(error.then("It would go on deleting documents. Make the change there, and run this again"));
                    }
                    refusal => refusals.extend(refusal),
                }
            }
            if *builds_indexes {
                refusals.append(
                    &mut schema::build(session, target, &std::mem::take(&mut missing)).await?,
                );
            }
            Ok((!missing.is_empty(), refusals))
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

/// A user who may not see UUIDs cannot tell one collection from another.
pub fn is_instance(collection: &Collection, uuid: &Option<String>) -> bool {
    collection.uuid_text().zip(uuid.as_ref()).is_none_or(|(found, known)| found == *known)
}
