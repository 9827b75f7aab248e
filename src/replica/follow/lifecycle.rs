//! Collections that come, change, go, and are renamed.

use std::collections::BTreeMap;

use super::queue::{Fields, namespace_in};
use crate::error::{Error, Result};
use crate::format::raw::{self, Value};
use crate::mongo::catalog::{self, Collection};
use crate::mongo::changes::ClusterTime;
use crate::mongo::merged_changes::Event;
use crate::mongo::session::Session;
use crate::mongo::{Namespace, indexes};
use crate::replica::Replica;
use crate::replica::options::OnDrop;
use crate::replica::route::Route;
use crate::replica::state::{Chore, Load, Standing, Tracked};
use crate::replica::target::prepare::{Request, is_instance};
use crate::replica::target::schema::{self, Part};
use crate::replica::target::view;
use crate::replica::time_series::warn_of_time_series;
use crate::runtime::trace;

impl Replica<'_> {
    /// The route of a name in an event, unless the name was not mapped at the event's time.
    pub(super) fn route_at(&self, namespace: Value, time: ClusterTime) -> Result<Option<Route>> {
        let was_mapped =
            |source: &Namespace| self.state.was_mapped_at(source, time, &self.options.mapping);
        namespace_in(namespace)
            .filter(was_mapped)
            .map_or(Ok(None), |source| self.ends.route(&source))
    }

    /// Notes what an event of `route` means for its collection, and asks for the target to be prepared if need be.
    pub(super) async fn note(
        &mut self,
        route: &Route,
        event: &Fields<'_>,
        requests: &mut BTreeMap<Namespace, Request>,
    ) -> Result<()> {
        let source = &route.source;
        let description = event.description.as_document().unwrap_or(raw::EMPTY_DOCUMENT);
        let is_creation = event.operation == b"create";
        if view::is_of_time_series(description) {
            if is_creation && !self.options.ends_when_caught_up() {
                warn_of_time_series(source);
            }
            return Ok(());
        }
        if raw::get(description, "viewOn").is_some() {
            return self.follow_view(route, Some(description)).await;
        }
        let standing_of =
            |replica: &Self| replica.state.collections.get(source).map(|it| it.standing);
        // A time series that went with its database has had no event of its own.
        if is_creation && standing_of(self) == Some(Standing::TimeSeries) {
            self.stop_at(route, "dropped")?;
            self.let_go(route);
            self.save_changes().await?;
            self.do_chore().await?;
        }
        let standing = standing_of(self);
        match standing {
            Some(Standing::View) => self.follow_view(route, None).await?,
            Some(Standing::TimeSeries) => return Ok(()),
            Some(Standing::Paused) if !is_creation => {
                return self.pause_for_want_of_a_target(source);
            }
            _ => {}
        }
        let (tracked, mut changed) = (self.state.tracked(source), Vec::new());
        tracked.source_uuid = catalog::uuid_text(event.uuid.bytes)
            .or(tracked.source_uuid.take().filter(|_| standing == Some(Standing::Followed)));
        let is_new = standing != Some(Standing::Followed);
        if standing == Some(Standing::Paused) {
            tracked.load_again();
        }
        tracked.standing = Standing::Followed;
        match event.operation {
            b"dropIndexes" => {
                let dropped = raw::get(description, "indexes").unwrap_or(Value::NULL).items();
                changed.extend(
                    dropped.map(|index| (Part::Index, indexes::name_of(index.bytes).to_owned())),
                );
            }
            b"modify" => {
                let fields =
                    raw::elements(description).filter_map(|(name, _)| str::from_utf8(name).ok());
                changed.extend(
                    fields.map(|name| (Part::Option, schema::option_changed_by(name).to_owned())),
                );
            }
            b"createIndexes" => tracked.is_schema_due = true,
            _ => {}
        }
        if is_new || !changed.is_empty() {
            let request =
                requests.entry(source.clone()).or_insert_with(|| Request::of(source.clone()));
            request.changed.append(&mut changed);
            // By now the source may have another name, so only the event has its options.
            if is_creation {
                let options = raw::elements(description).filter(|(name, _)| *name != b"idIndex");
                request.like = Some(Collection::with_options(&raw::build(|out| {
                    options.for_each(|(name, value)| raw::put(out, name, value))
                })));
            }
        }
        Ok(())
    }

    /// Deals with a drop or a rename, and moves the position past it.
    pub(super) async fn pass_barrier(&mut self, event: &Event) -> Result<()> {
        let fields = Fields::of(&event.bytes);
        let (old, new) =
            (self.route_at(fields.namespace, event.time)?, self.route_at(fields.to, event.time)?);
        let old = match old {
            Some(route) => self.has_copy(&route, &fields).await?.then_some(route),
            None => None,
        };
        let replaces = new
            .as_ref()
            .and_then(|it| self.state.collections.get(&it.source))
            .is_some_and(Tracked::is_copied);
        let fate = if fields.operation == b"drop" { "dropped" } else { "renamed" };
        old.iter().try_for_each(|route| self.stop_at(route, fate))?;
        new.iter()
            .filter(|_| replaces)
            .try_for_each(|route| self.stop_at(route, "replaced by a rename"))?;
        let mut request = new.as_ref().map(|route| Request::of(route.source.clone()));
        let renamed = match old.as_ref().zip(new.as_ref()) {
            Some((old, new)) if self.can_rename(old, new, replaces).await? => Some((old, new)),
            _ => None,
        };
        if let Some(((old, new), request)) = renamed.zip(request.as_mut()) {
            let tracked = self.state.tracked(&old.source).clone();
            [old, new].iter().for_each(|route| self.forget(&route.source));
            let (target, to) = (old.target.clone(), new.target.clone());
            self.state.chore =
                Some(Chore::Rename { target, uuid: tracked.target_uuid.clone(), to });
            *self.state.tracked(&new.source) = tracked;
            // Under its old name the source could no longer be asked for its options.
            request.changed = schema::CHANGEABLE.map(|name| (Part::Option, name.into())).into();
        } else {
            old.iter().for_each(|route| self.let_go(route));
            if let Some(route) = &new {
                self.take_in_renamed(route, catalog::uuid_text(fields.uuid.bytes), replaces)
                    .await?;
            }
        }
        self.state.position = Some(event.position.clone());
        self.save_changes().await?;
        self.do_chore().await?;
        self.prepare(Vec::from_iter(request)).await
    }

    /// Whether the target has a copy of this source's documents. A view is simply dropped.
    async fn has_copy(&mut self, route: &Route, event: &Fields<'_>) -> Result<bool> {
        let is_collection = event.uuid != Value::NULL;
        match self.state.collections.get(&route.source).map(|tracked| tracked.standing) {
            Some(Standing::Followed | Standing::TimeSeries) => Ok(true),
            Some(Standing::Orphaned | Standing::Paused) => Ok(false),
            Some(Standing::View) => self.follow_view(route, None).await.map(|()| false),
            // A checkpoint of version 1 has no record of a source that has gone since. That is
            // reason enough to stop, but not to drop what may be the target's own.
            None => Ok(self.options.on_drop == OnDrop::Stop
                && is_collection
                && self.ends.describe_target(&route.target).await?.is_some_and(|it| !it.is_view())),
        }
    }

    /// Fails unless `--on-drop` says how to go on.
    pub(in crate::replica) fn stop_at(
        &self,
        Route { source, target, .. }: &Route,
        fate: &str,
    ) -> Result<()> {
        if self.options.on_drop != OnDrop::Stop {
            return Ok(());
        }
        let is_incomplete =
            self.state.collections.get(source).is_some_and(|tracked| tracked.is_incomplete);
        let state = if is_incomplete {
            "lacks changes that could no longer be read"
        } else {
            "is left as it was just before"
        };
        Err(Error::refused(format!("the source {source} was {fate}; {target} {state}"))
            .then("--on-drop follow does the same to the target, and --on-drop keep leaves it; either goes on from here. -RELOAD loads afresh"))
    }

    /// Whether renaming the old target gives exactly the new one.
    async fn can_rename(&self, old: &Route, new: &Route, replaces: bool) -> Result<bool> {
        let keys = |route: &Route| {
            self.options.mapping.destination(&route.source).map(|to| to.key_columns)
        };
        let is_exact = |it: &Tracked| {
            it.standing == Standing::Followed
                && !it.is_ahead
                && !it.is_incomplete
                && it.load.is_none()
        };
        Ok(self.options.on_drop == OnDrop::Follow
            && self.state.collections.get(&old.source).is_some_and(is_exact)
            && old.target.database == new.target.database
            && keys(old) == keys(new)
            // A stage may have put the source's name into the documents.
            && self.options.shaping.stages.iter().all(|stage| stage.for_source("").is_none())
            && (replaces || self.ends.describe_target(&new.target).await?.is_none()))
    }

    /// The source has gone from under its name.
    pub(in crate::replica) fn let_go(&mut self, Route { source, target, .. }: &Route) {
        let Tracked { target_uuid, has_own_validator, is_incomplete, .. } =
            self.state.tracked(source).clone();
        self.forget(source);
        if self.options.on_drop == OnDrop::Follow {
            self.state.chore = Some(Chore::Drop { target: target.clone(), uuid: target_uuid });
            return;
        }
        let flaw =
            if is_incomplete { ", without changes that could no longer be read" } else { "" };
        trace::warn(format_args!(
            "the source {source} was dropped or renamed, and {target} is kept{flaw}"
        ));
        *self.state.tracked(source) = Tracked {
            standing: Standing::Orphaned,
            has_missed_changes: true,
            has_foreign_documents: true,
            overwrites: true,
            has_own_validator,
            ..Tracked::default()
        };
    }

    /// A collection has been given this name, and its documents have had no events under it.
    async fn take_in_renamed(
        &mut self,
        route: &Route,
        source_uuid: Option<String>,
        replaces: bool,
    ) -> Result<()> {
        let standing = self.state.collections.get(&route.source).map(|tracked| tracked.standing);
        if standing == Some(Standing::View) {
            self.follow_view(route, None).await?;
        }
        let keeps = (replaces || standing == Some(Standing::Orphaned))
            && self.options.on_drop != OnDrop::Follow;
        let load = match keeps {
            false if replaces || standing == Some(Standing::Orphaned) => Load::mirror(),
            _ => Load { overwrites: keeps, ..Load::default() },
        };
        self.forget(&route.source);
        *self.state.tracked(&route.source) = Tracked {
            source_uuid,
            load: Some(load),
            has_foreign_documents: keeps,
            has_missed_changes: keeps,
            overwrites: keeps,
            ..Tracked::default()
        };
        Ok(())
    }

    /// Does what the state says is still to be done to the target.
    pub(in crate::replica) async fn do_chore(&mut self) -> Result<()> {
        let Some(chore) = self.state.chore.clone() else { return Ok(()) };
        self.perform(&chore).await?;
        self.state.chore = None;
        self.save().await
    }

    pub(in crate::replica) async fn perform(&self, chore: &Chore) -> Result<()> {
        let (Chore::Drop { target, uuid } | Chore::Rename { target, uuid, .. }) = chore;
        let found = self.ends.describe_target(target).await?;
        let Some(found) = found.filter(|found| is_instance(found, uuid)) else { return Ok(()) };
        let guard = self.ends.uuid_guard(&found);
        let session = &mut Session::for_writing(&self.ends.target).await?;
        match chore {
            Chore::Drop { .. } => {
                let work = catalog::drop_guarded(session, target, &guard);
                self.writer.outside_transaction(&[target], work).await?;
                trace::note(format_args!("dropped {target}, since its source has gone"));
            }
            Chore::Rename { to, .. } => {
                let work = catalog::rename(session, target, to, &guard);
                self.writer.outside_transaction(&[target, to], work).await?;
                trace::note(format_args!("renamed {target} to {to}, as its source was"));
            }
        }
        Ok(())
    }
}
