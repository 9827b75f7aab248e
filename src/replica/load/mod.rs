//! Loading collections: one after another in `_id` order, through one run of the pipeline.

mod sink;
mod source;

use serde::Serialize;
use sink::{AlreadyThere, Filling, LoadSink};
use source::{Collections, Passed, Reading};

use super::options::{Ignorable, SyncOptions};
use super::route::id_of;
use super::side::Side;
use super::state::{Load, State};
use super::status::{Gauge, Phase};
use super::target::prepare::{is_instance, several};
use super::target::schema::unless_unfit;
use super::target::{Refusal, Sequence, Target, Write};
use super::{Replica, verify};
use crate::error::{Error, Kind, Result, plural};
use crate::format::json::describe;
use crate::format::raw::{self, EMPTY_DOCUMENT, Value};
use crate::mongo::changes::ClusterTime;
use crate::mongo::query::ReadAt;
use crate::mongo::session::{Reply, Session};
use crate::mongo::write::{Order, Outcome, Statement, Writer, deletion};
use crate::mongo::{Namespace, catalog};
use crate::pipeline::{self, Job, OnReject, Reject, Saved, Summary, Tracker};
use crate::runtime::progress::Progress;
use crate::runtime::{signal, trace};

/// The horizon while a load is under way. The next start brings it down to the present.
const OPEN_HORIZON: ClusterTime = ClusterTime(i64::MAX as u64);

impl Replica<'_> {
    pub(super) async fn load(&mut self) -> Result<()> {
        if !self.state.has_loads() {
            return Ok(());
        }
        self.show(Some(Phase::Loading));
        // Nothing that could still be rolled back, and everything from before the stream's position.
        let read_at = self.ends.now().await?.map(ReadAt::After);
        let names = self.state.names_where(|it| it.is_copied() && it.load.is_some());
        names.iter().for_each(|name| self.state.mark_ahead(name, read_at.map(|_| OPEN_HORIZON)));
        let names = self.still_there(names).await?;
        let targets: Vec<_> =
            names.iter().filter_map(|name| self.targets.get(name).cloned()).collect();
        let server = &self.ends.target;
        let empty = several(
            targets.iter().map(async |it| Side::target(server, &it.route).is_empty().await),
        )
        .await?;
        self.save_changes().await?;
        let mut readings = Vec::new();
        for (target, is_empty) in targets.into_iter().zip(empty) {
            let filling = self.clear_the_way(&target, is_empty, read_at).await?;
            let load = self.state.tracked(&target.route.source).load.get_or_insert_default();
            if filling.is_some() {
                load.has_begun = true;
            }
            let rest = load.rest.clone();
            match filling {
                Some(filling) => readings.push(Reading { target, rest, filling }),
                None => self.state.tracked(&target.route.source).load = None,
            }
        }
        self.save().await?;
        self.copy(readings, read_at).await?;
        // A source that was renamed before its turn has read as empty.
        self.still_there(names).await?;
        self.state.horizon = self.ends.now().await?;
        self.save().await
    }

    /// Those of the sources that are the collections that the state knows. The others wait for the
    /// stream to tell what became of them.
    async fn still_there(&mut self, mut names: Vec<Namespace>) -> Result<Vec<Namespace>> {
        let sources = self.ends.source_catalog().await?;
        let is_gone = |name: &mut Namespace| {
            let known =
                self.state.collections.get(name).and_then(|tracked| tracked.source_uuid.clone());
            !sources.get(name).is_some_and(|found| is_instance(found, &known))
        };
        for name in names.extract_if(.., is_gone).collect::<Vec<_>>() {
            let tracked = self.state.tracked(&name);
            if !self.ends.has_stream() {
                tracked.fill_gaps();
                self.save().await?;
                let cause =
                    format!("the source {name} is not the one that the checkpoint was made with");
                return Err(Error::usage(cause).then("-RELOAD loads afresh"));
            }
            (tracked.is_incomplete, tracked.load) = (true, None);
        }
        Ok(names)
    }

    /// Afterwards whatever the target holds under a source's key may be overwritten, which a resumed
    /// load relies on. Gives how to fill the target, or `None` if it needs nothing.
    async fn clear_the_way(
        &mut self,
        target: &Target,
        is_empty: bool,
        read_at: Option<ReadAt>,
    ) -> Result<Option<Filling>> {
        let (options, tracked) = (self.options, self.state.tracked(&target.route.source));
        let Load { has_begun, overwrites, replaces, .. } = tracked.load.clone().unwrap_or_default();
        if is_empty {
            tracked.load.iter_mut().for_each(|load| load.rest = Default::default());
            return Ok(Some(Filling::Insert));
        }
        tracked.has_foreign_documents |= !has_begun && !overwrites && !replaces;
        if target.keeps_natural_order() && (replaces || !tracked.has_foreign_documents) {
            return self.empty_unless_equal(target, read_at).await;
        }
        let overwrites = overwrites || replaces || options.upserts;
        if target.is_time_series {
            let cause = format!("the time series {} has documents of its own", target.route.target);
            return Err(Error::refused(cause).then("-RELOAD replaces them"));
        }
        if !overwrites && options.ignored.contains(&Ignorable::DuplicateKey) {
            return Ok(Some(Filling::KeepStored { is_resumed: has_begun }));
        }
        if !has_begun && (replaces || !overwrites) {
            self.look_through(target, replaces, read_at).await?;
        }
        Ok(Some(Filling::Overwrite))
    }

    /// With `deletes`, deletes the target's documents that the source lacks. Otherwise fails if it has one of them.
    async fn look_through(
        &self,
        target: &Target,
        deletes: bool,
        read_at: Option<ReadAt>,
    ) -> Result<()> {
        let route = &target.route;
        let take = async |reply: Reply| {
            signal::check()?;
            let source_id = |stored| raw::get(stored, route.id_field());
            let ids: Vec<_> = reply.documents().filter_map(source_id).collect();
            let mut held =
                Side::source(&self.ends.source, route, read_at).holds(&ids).await?.into_iter();
            let (shared, extra): (Vec<_>, Vec<_>) = reply
                .documents()
                .partition(|stored| source_id(stored).and_then(|_| held.next()) == Some(true));
            if let Some(stored) = shared.first().filter(|_| !deletes) {
                let cause = format!(
                    "{} already has the document with _id {}",
                    route.target,
                    describe(id_of(stored))
                );
                return Err(Ignorable::DuplicateKey.explain(Error::refused(cause)));
            }
            if deletes && !extra.is_empty() {
                self.require_same_source(&route.source).await?;
                let writes: Vec<_> = extra
                    .into_iter()
                    .map(|old| Write { target, old: Some(old), new: None })
                    .collect();
                self.writer.write(&writes, Sequence::Grouped).await?;
            }
            Ok(())
        };
        Side::target(&self.ends.target, route).ids_only().scan(take).await
    }

    /// A source that has just been dropped must not be taken for one that is empty.
    async fn require_same_source(&self, source: &Namespace) -> Result<()> {
        match self.is_same_source(source).await? {
            true => Ok(()),
            false => Err(super::start_over(format!("{source} was dropped or renamed"))),
        }
    }

    pub(super) async fn is_same_source(&self, source: &Namespace) -> Result<bool> {
        let known =
            self.state.collections.get(source).and_then(|tracked| tracked.source_uuid.clone());
        Ok(self
            .ends
            .describe_source(source)
            .await?
            .is_some_and(|found| is_instance(&found, &known)))
    }

    /// A capped collection drops its oldest documents, and a time series has no key, so neither can be patched up.
    async fn empty_unless_equal(
        &self,
        target: &Target,
        read_at: Option<ReadAt>,
    ) -> Result<Option<Filling>> {
        let route = &target.route;
        if verify::are_documents_equal(self.ends, route, target.is_time_series, read_at).await? {
            return Ok(None);
        }
        self.require_same_source(&route.source).await?;
        let work = async {
            let session = &mut Session::for_writing(&self.ends.target).await?;
            let mut writer = Writer { session, namespace: &route.target, order: Order::Any };
            let emptied = writer.write(Statement::DeleteMany, &[&deletion(|_| {})]).await;
            match unless_unfit(emptied.and_then(Outcome::unless_refused))? {
                // Server 5.0 deletes from neither.
                Some(_) if self.options.may_create() => {
                    catalog::drop_guarded(session, &route.target, &target.uuid_guard).await?;
                    Err(super::start_over(format!(
                        "{} had to be dropped to be loaded again",
                        route.target
                    )))
                }
                refusal => refusal.map_or(Ok(()), Err),
            }
        };
        self.writer.outside_transaction(&[&route.target], work).await?;
        Ok(Some(Filling::Insert))
    }

    async fn copy(&mut self, readings: Vec<Reading>, read_at: Option<ReadAt>) -> Result<()> {
        let Self { options, ends, gauge, state, summary, store, writer, .. } = self;
        let mut sink =
            LoadSink::new(writer.clone(), &readings, options.threads, state.collections.len());
        let source = Collections { server: &ends.source, readings: &readings, read_at };
        let loading = Loading {
            state,
            options,
            gauge,
            readings: &readings,
            summary,
            documents: 0,
            twins: Vec::new(),
        };
        let mut tracker = Tracker::new(Saved::new(loading), Some(store), OnReject::Job)
            .showing(Progress::new(None), "document")
            .limited_to(options.shaping.rate);
        let loaded = pipeline::run(source, &[], &mut sink, &mut tracker).await;
        // What was refused is deferred or ignored, and so counts as loaded.
        let done = Summary { rejected: 0, ..tracker.summary() };
        let twins = std::mem::take(&mut tracker.saved.job.twins);
        drop(tracker);
        self.summary.add(&done);
        loaded?;
        let stages = self.options.shaping.stages.iter().filter(|_| done.read > 0);
        stages.flat_map(|stage| stage.warnings()).for_each(trace::warn);
        twins.into_iter().try_for_each(|twin| twin.give_up(self.options, &mut self.summary))
    }
}

/// The loads, whose checkpoint is that of the whole replica.
#[derive(Serialize)]
struct Loading<'a> {
    #[serde(flatten)]
    state: &'a mut State,
    #[serde(skip)]
    options: &'a SyncOptions,
    #[serde(skip)]
    gauge: &'a Gauge,
    #[serde(skip)]
    readings: &'a [Reading],
    #[serde(skip)]
    summary: &'a mut Summary,
    /// Of the current collection.
    #[serde(skip)]
    documents: u64,
    /// The ids that two shards have, and that there was no room to defer.
    #[serde(skip)]
    twins: Vec<Refusal>,
}

impl Job<Passed> for Loading<'_> {
    fn advance(&mut self, passed: Passed) {
        let route = &self.readings[passed.reading].target.route;
        self.documents += passed.documents;
        for id in passed.twins {
            if !self.state.defer(&route.source, id.view()) && self.twins.is_empty() {
                self.twins.push(Refusal::of_twins(route, id.view()));
            }
        }
        let load = &mut self.state.tracked(&route.source).load;
        match passed.took {
            None => load.get_or_insert_default().rest.after = passed.last,
            Some(time) => {
                *load = None;
                self.gauge.update(|status| status.loaded += 1);
                let documents = plural(std::mem::take(&mut self.documents), "document");
                trace::note(format_args!(
                    "loaded {documents} from {} into {} in {time:.1?}",
                    route.source, route.target
                ));
            }
        }
    }

    async fn reject(&mut self, rejects: Vec<Reject>) -> Result<()> {
        for Reject { file, cause, body, .. } in rejects {
            match file.parse() {
                _ if cause.cause::<AlreadyThere>().is_some() => {
                    self.options.ignore(Ignorable::DuplicateKey, cause, self.summary)?
                }
                // A stage's own refusal is final.
                Ok(source) if cause.kind != Kind::Input => {
                    let id = raw::get(body.bytes(), "_id")
                        .unwrap_or(Value::document(EMPTY_DOCUMENT))
                        .into();
                    Refusal { source, id, error: cause }.defer(
                        self.state,
                        self.options,
                        self.summary,
                    )?
                }
                _ => return Err(cause),
            }
        }
        Ok(())
    }
}
