//! The start of a run: holding the checkpoint against the command line and the servers.

use super::Replica;
use super::ends::Catalog;
use super::mapping::Mapping;
use super::options::{Ignorable, OnDrop, Start};
use super::side::Side;
use super::state::{Chore, Load, Setup, Standing, State, Tracked, deferred_source};
use super::status::Phase;
use super::target::prepare::{self, Request};
use super::target::view;
use super::time_series::warn_of_time_series;
use crate::checkpoint::Identity;
use crate::error::{Error, Result};
use crate::mongo::Namespace;
use crate::mongo::catalog::Collection;
use crate::mongo::changes::{ClusterTime, Position};
use crate::mongo::session::reserved;
use crate::runtime::{metrics, trace};

impl Replica<'_> {
    pub(super) async fn resume(&mut self) -> Result<()> {
        let saved = self.take_over().await?;
        // Taken before anything is listed or read, so that there is no gap.
        let present = self.ends.present().await?;
        let sources = self.ends.source_catalog().await?;
        let is_untouched =
            |it: &Tracked| it.target_uuid.is_none() && it.load == Some(Load::default());
        let has_begun =
            |state: &State| !state.has_loads() || !state.collections.values().all(is_untouched);
        let earlier = match saved.filter(has_begun) {
            Some(state) if !self.is_reloading() => {
                self.state = state;
                Some(self.go_on(&sources, present).await?)
            }
            replaced => {
                self.clear_up_after(replaced.unwrap_or_default(), &sources).await?;
                self.begin_afresh(present)?;
                None
            }
        };
        self.take_in_sources(&sources, earlier.as_ref(), present).await?;
        if self.options.changes_only && self.state.has_loads() {
            return Err(Error::usage(
                "the checkpoint's initial load has not finished; run without -CHANGESONLY",
            ));
        }
        if let Some(time) = self.state.position.as_ref().and_then(Position::time) {
            metrics::set_current_as_of(time.instant());
        }
        self.state.setup = Some(self.setup());
        self.state.sessions =
            reserved::reserve(&self.ends.target, prepare::AT_ONCE.max(self.options.threads) + 2)
                .await?;
        self.save().await?;
        self.show(Some(Phase::Loading));
        self.do_chore().await?;
        self.repair_after_earlier_runs().await?;
        self.targets.clear();
        let is_written = |it: &Tracked| it.standing == Standing::Followed;
        self.copy_views(&sources).await?;
        self.prepare(self.state.names_where(is_written).into_iter().map(Request::of).collect())
            .await
    }

    pub(super) fn setup(&self) -> Setup {
        let digest = |bytes: &[u8]| {
            if bytes.is_empty() {
                String::new()
            } else {
                Identity::new(String::new(), [bytes]).settings
            }
        };
        Setup {
            mapping: self.options.mapping.clone(),
            hosts: format!("{} {}", self.ends.source.hosts, self.ends.target.hosts),
            shaping: digest(self.options.shaping.settings.as_bytes()),
            filter: digest(self.options.filter.as_deref().unwrap_or_default()),
        }
    }

    pub(super) fn is_reloading(&self) -> bool {
        self.options.start == Start::Reload && !self.has_saved
    }

    /// A reload skips the events since the checkpoint, so it drops here what they would have dropped.
    async fn clear_up_after(&self, replaced: State, sources: &Catalog) -> Result<()> {
        let follows = self.options.on_drop == OnDrop::Follow;
        if let Some(chore) = replaced.chore.filter(|_| follows) {
            self.perform(&chore).await?;
        }
        for (source, tracked) in replaced.collections {
            let target = |mapping: &Mapping| mapping.destination(&source).map(|to| to.target);
            let earlier = replaced.setup.as_ref().and_then(|setup| target(&setup.mapping));
            let Some(target) =
                target(&self.options.mapping).filter(|it| Some(it) == earlier.as_ref())
            else {
                continue;
            };
            let found = sources.get(&source);
            if tracked.standing == Standing::View && !found.is_some_and(Collection::is_view) {
                view::copy(self.ends, &self.writer, &self.ends.known_route(&source)?, None).await?;
            } else if tracked.is_copied() && follows && found.is_none_or(Collection::is_view) {
                self.perform(&Chore::Drop { target, uuid: tracked.target_uuid }).await?;
            }
        }
        Ok(())
    }

    fn begin_afresh(&mut self, present: Option<ClusterTime>) -> Result<()> {
        if self.options.changes_only && self.options.changes_from.is_none() {
            return Err(Error::usage("-CHANGESONLY needs a checkpoint to go on from, or -START"));
        }
        let start = present.map(|now| self.options.changes_from.flatten().unwrap_or(now.next()));
        self.state = State { position: start.map(Position::At), ..State::default() };
        Ok(())
    }

    /// Adapts a saved state to this run, and gives the setup that it was saved with.
    async fn go_on(&mut self, sources: &Catalog, present: Option<ClusterTime>) -> Result<Setup> {
        let setup = self.setup();
        let earlier = match self.state.setup.take() {
            Some(earlier) => earlier,
            None => {
                self.migrate(sources).await?;
                Setup { shaping: String::new(), filter: String::new(), ..setup.clone() }
            }
        };
        if earlier.shaping != setup.shaping {
            return Err(Error::usage(
                "the checkpoint was made with another -QUERY or other shaping flags",
            )
            .then("Give the same ones, or -RELOAD to make the targets fit these"));
        }
        let reached = self.state.position.as_ref().and_then(Position::time);
        self.state.earlier_mappings.retain(|(until, _)| Some(*until) >= reached);
        let replaced = present.filter(|_| earlier.mapping != setup.mapping);
        self.state.earlier_mappings.extend(replaced.map(|now| (now, earlier.mapping.clone())));
        // A time series is loaded from its start, and only once the stream has caught up.
        for tracked in
            self.state.collections.values_mut().filter(|it| it.standing == Standing::TimeSeries)
        {
            tracked.load = None;
        }
        if let Some(time) = self.state.written_until.take() {
            let followed = self.state.names_where(|it| it.standing == Standing::Followed);
            followed.iter().for_each(|source| self.state.mark_ahead(source, Some(time)));
        }
        // What made the target refuse a document may have been put right at the source since.
        self.state.horizon =
            if self.state.deferred.is_empty() { self.state.horizon.min(present) } else { present };
        for source in self.state.names_where(|it| it.standing != Standing::Paused) {
            let (before, now) =
                (earlier.mapping.destination(&source), setup.mapping.destination(&source));
            match now.filter(|now| Some(now) != before.as_ref()) {
                Some(now) if before.is_some_and(|before| before.target == now.target) => {
                    let cause = format!("the checkpoint has {source} with other key columns");
                    return Err(Error::usage(cause).then("-RELOAD loads afresh"));
                }
                Some(_) => self.forget(&source),
                None if setup.mapping.destination(&source).is_none() => self.pause(&source),
                None if earlier.filter != setup.filter
                    && self.state.tracked(&source).standing == Standing::Followed =>
                {
                    self.compare_afresh(&source)?
                }
                None => {}
            }
        }
        let has_ended = !self.state.has_loads()
            && self.state.deferred.is_empty()
            && self.state.sessions.is_empty();
        let had_stream = self.state.position.is_some();
        let repeats = !had_stream && (has_ended || self.options.start == Start::Merge);
        if !self.has_saved && (repeats || had_stream != present.is_some()) {
            self.state.position = present.map(|now| Position::At(now.next()));
            self.copy_again(sources).await?;
        }
        Ok(earlier)
    }

    /// Version 1 has no record of each collection, and is for this very mapping.
    async fn migrate(&mut self, sources: &Catalog) -> Result<()> {
        let targets = self.ends.target_catalog().await?;
        for (source, collection) in
            sources.iter().filter(|(_, it)| !it.is_view() && !it.is_time_series())
        {
            let Some(route) = self.ends.route(source)? else { continue };
            let is_gone = !targets.contains_key(&route.target)
                && self.options.creates
                && !self.options.changes_only;
            let load = self.state.loads.remove(source).or(is_gone.then(Load::default));
            *self.state.tracked(source) = Tracked {
                source_uuid: collection.uuid_text().filter(|_| load.is_some()),
                is_schema_due: self.state.indexes_due.remove(source),
                has_foreign_documents: !is_gone,
                load,
                ..Tracked::default()
            };
        }
        (self.state.loads, self.state.indexes_due) = Default::default();
        self.state
            .deferred
            .retain(|it| deferred_source(it).is_some_and(|it| sources.contains_key(&it)));
        // Its resume token may be of another version than this run's, and then does not sort among them.
        self.state.written_until =
            self.state.horizon.max(self.state.position.as_ref().and_then(Position::time));
        Ok(())
    }

    pub(super) fn forget(&mut self, source: &Namespace) {
        self.state.collections.remove(source);
        self.state.forget_deferred(source);
        self.targets.remove(source);
        self.refused_schemas.remove(source);
    }

    fn pause(&mut self, source: &Namespace) {
        let Tracked { standing, target_uuid, has_foreign_documents, has_own_validator, .. } =
            self.state.tracked(source).clone();
        self.forget(source);
        if standing != Standing::View {
            let paused = Tracked {
                standing: Standing::Paused,
                has_missed_changes: true,
                target_uuid,
                has_foreign_documents,
                has_own_validator,
                ..Tracked::default()
            };
            *self.state.tracked(source) = paused;
        }
    }

    /// Without a stream there is no telling what the source has deleted since the last copy.
    async fn copy_again(&mut self, sources: &Catalog) -> Result<()> {
        let only_adds =
            self.options.ignored.contains(&Ignorable::DuplicateKey) && !self.options.upserts;
        for source in self.state.names_where(|it| it.standing == Standing::Followed) {
            let route = self.ends.known_route(&source)?;
            let Some(collection) = sources.get(&source) else {
                self.pause(&source);
                continue;
            };
            let overwrites = self.options.start == Start::Merge;
            if !overwrites
                && !only_adds
                && !Side::target(&self.ends.target, &route).is_empty().await?
            {
                let cause = format!(
                    "{source} has been copied before, and a standalone server does not tell what has changed since"
                );
                return Err(Error::usage(cause).then(
                    "-RELOAD makes the target equal to it again; --merge overwrites, and keeps what the source has deleted",
                ));
            }
            let tracked = self.state.tracked(&source);
            (tracked.source_uuid, tracked.load) =
                (collection.uuid_text(), Some(Load { overwrites, ..Load::default() }));
        }
        Ok(())
    }

    /// Has the sources loaded that the stream will not tell of from their beginning.
    async fn take_in_sources(
        &mut self,
        sources: &Catalog,
        earlier: Option<&Setup>,
        present: Option<ClusterTime>,
    ) -> Result<()> {
        let options = self.options;
        let is_new_rule = |rule: &_| {
            earlier.is_none_or(|it| !it.mapping.rules.contains(rule)) || present.is_none()
        };
        for rule in options.mapping.rules.iter().filter(|rule| is_new_rule(rule)) {
            // A following run can wait for a wildcard's first collection.
            if !rule.source.is_wild() || (options.ends_when_caught_up() && !options.changes_only) {
                self.ends.require_source(sources, &rule.source.0).await?;
            }
        }
        let mut routes = Vec::new();
        for (source, collection) in sources.iter().filter(|(_, it)| !it.is_view()) {
            let Some(route) = self.ends.route(source)? else { continue };
            let was_mapped = earlier.is_some()
                && self.state.was_mapped_at(source, ClusterTime::default(), &options.mapping);
            let standing = self.state.collections.get(source).map(|tracked| tracked.standing);
            if collection.is_time_series() {
                self.note_time_series(source);
            } else if standing == Some(Standing::Paused)
                || (standing.is_none() && !(was_mapped && present.is_some()))
            {
                self.take_in(source, collection, earlier.is_none())?;
            }
            routes.push(route);
        }
        for (source, _) in sources.iter().filter(|(_, it)| it.is_view() && options.creates) {
            if self.ends.route(source)?.is_some() {
                let view = || Tracked { standing: Standing::View, ..Tracked::default() };
                self.state.collections.entry(source.clone()).or_insert_with(view);
            }
        }
        if routes.is_empty() && !self.has_saved {
            trace::warn("so far no collection matches -COLLECTIONS");
        }
        if (self.state.has_loads() || earlier.is_none()) && !self.has_saved {
            self.ends.check_masks(&routes).await?;
        }
        Ok(())
    }

    fn take_in(
        &mut self,
        source: &Namespace,
        collection: &Collection,
        is_first_run: bool,
    ) -> Result<()> {
        let (options, reloads) = (self.options, self.is_reloading());
        let tracked = self.state.tracked(source);
        tracked.standing = Standing::Followed;
        if options.changes_only && is_first_run {
            return Ok(());
        }
        tracked.source_uuid = collection.uuid_text();
        match options.start {
            _ if reloads => tracked.load = Some(Load::mirror()),
            _ if tracked.target_uuid.is_some() => self.compare_afresh(source)?,
            start => {
                tracked.load = Some(Load { overwrites: start == Start::Merge, ..Load::default() })
            }
        }
        Ok(())
    }

    /// For a target that may hold documents which no event will delete.
    fn compare_afresh(&mut self, source: &Namespace) -> Result<()> {
        let tracked = self.state.tracked(source);
        if tracked.has_foreign_documents && self.options.start != Start::Merge {
            let cause = format!(
                "{source} must be compared afresh, but its target held documents before the first run, \
                 and those cannot be told from outdated copies"
            );
            return Err(Error::usage(cause).then("-RELOAD deletes both, and --merge keeps both"));
        }
        tracked.has_foreign_documents |= self.options.start == Start::Merge;
        tracked.load_again();
        Ok(())
    }

    fn note_time_series(&mut self, source: &Namespace) {
        if self.is_reloading() {
            self.state.tracked(source).standing = Standing::TimeSeries;
        }
        if !self.copies_time_series() && !self.has_saved {
            warn_of_time_series(source);
        }
    }
}
