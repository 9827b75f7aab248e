//! The initial load: each collection in `_id` order, through the pipeline.

use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;

use super::mapping::{Route, SOURCE_ID};
use super::state::{Load, State};
use super::verify::{self, Side};
use super::{Ignorable, Replica, SyncOptions};
use crate::error::{Error, Kind, Result, plural};
use crate::format::documents::FULL_BYTES;
use crate::format::json::describe;
use crate::format::raw::{self, Value};
use crate::mongo::changes::ClusterTime;
use crate::mongo::classify::code;
use crate::mongo::ids::IdSeed;
use crate::mongo::key::{Key, put_equals};
use crate::mongo::method::{Method, Mode};
use crate::mongo::query::{Query, ReadAt};
use crate::mongo::server::Server;
use crate::mongo::session::Session;
use crate::mongo::write::{Order, Statement, Writer, deletion};
use crate::mongo::{catalog, fetch};
use crate::pipeline::{self, Job, OnReject, Reject, Saved, Stage, Stages, Summary, Tracker};
use crate::runtime::progress::Progress;
use crate::runtime::{signal, trace};
use crate::sink::CollectionSink;
use crate::source::{QuerySource, RangePassed};

impl Replica<'_> {
    pub(super) async fn load(&mut self) -> Result<()> {
        while let Some((name, load)) =
            self.state.loads.first_key_value().map(|(name, load)| (name.clone(), load.clone()))
        {
            let route = self.routes.named(self.options, &name)?;
            self.prepare(&route).await?;
            // With no stream to tell of a drop, the rest of a load could come from another collection.
            let binding = format!("the source {name}");
            self.bind(&self.source.clone(), &route.source, &binding).await?;
            let (started, before) = (Instant::now(), self.summary.read);
            if !load.has_begun {
                signal::unless_raised(self.clear_the_way(&route, load.replaces)).await??;
                self.state.loads.insert(name.clone(), Load { has_begun: true, ..load.clone() });
                self.store.save(&self.state).await?;
            }
            self.copy_collection(&route, load).await?;
            self.state.loads.remove(&name);
            self.store.identity().unbind(&binding);
            self.raise_horizon().await?;
            self.store.save(&self.state).await?;
            trace::note(format_args!(
                "loaded {} from {name} into {} in {:.1?}",
                plural(self.summary.read - before, "document"),
                route.target,
                started.elapsed()
            ));
        }
        Ok(())
    }

    /// Afterwards whatever the target holds under a source's key may be overwritten, which a resumed load relies on.
    async fn clear_the_way(&self, route: &Route, replaces: bool) -> Result<()> {
        let (source, target) =
            (Side::source(&self.source, route), Side::target(&self.target, route));
        let is_allowed =
            self.options.upserts || self.options.ignored.contains(&Ignorable::DuplicateKey);
        if !replaces && is_allowed {
            return Ok(());
        }
        let mut session = Session::for_writing(&self.target).await?;
        verify::compare_ids(&target, &source, async |stored: &[u8], is_in_source| {
            let id = raw::get(stored, "_id").unwrap_or(Value::NULL);
            if is_in_source && !replaces {
                let error = Error::refused(format!(
                    "{} already has the document with _id {}",
                    route.target,
                    describe(id)
                ));
                return Err(Ignorable::DuplicateKey.explain(error));
            }
            if !is_in_source && replaces {
                let statement = deletion(|filter| put_equals(filter, "_id", id));
                let mut writer =
                    Writer { session: &mut session, namespace: &route.target, order: Order::Any };
                writer
                    .write_again_if_lost(Statement::DeleteMany, &[&statement])
                    .await?
                    .unless_refused()?;
            }
            Ok(())
        })
        .await
    }

    async fn copy_collection(&mut self, route: &Route, load: Load) -> Result<()> {
        let keeps_extra_documents = self.options.ignored.contains(&Ignorable::DuplicateKey)
            && !self.options.upserts
            && !load.replaces;
        let mut method = Method::inserting(IdSeed::random());
        if (load.has_begun || load.replaces || self.options.upserts) && !keeps_extra_documents {
            let found =
                catalog::describe(&mut Session::for_writing(&self.target).await?, &route.target)
                    .await?;
            let key =
                if route.has_own_key() { Key::of(&["_id", SOURCE_ID]) } else { Key::default() };
            method = Method {
                mode: Mode::Upsert,
                key,
                compares_keys: found.is_none_or(|found| found.is_known_to_lack_collation()),
                ..method
            };
        }
        // A capped collection drops its oldest documents, so its order must be kept, and its load cannot resume by `_id`.
        let original =
            catalog::describe(&mut Session::for_writing(&self.source).await?, &route.source)
                .await?;
        let is_capped = original.is_some_and(|original| original.is_capped());
        let range = (!is_capped).then(|| load.rest.clone());
        let method =
            Method { order: if range.is_some() { Order::Any } else { Order::Kept }, ..method };
        // Nothing that could still be rolled back, and everything from before the stream's start.
        let since = self
            .state
            .position
            .as_ref()
            .and_then(|position| position.time())
            .map(|start| ReadAt::After(ClusterTime(start.0 - 1)));
        let query = Query { read_at: since, ..Query::default() };
        let session = Session::start(&self.source).await?;
        let source = QuerySource {
            ranges: range.into_iter().collect(),
            chunk_bytes: FULL_BYTES,
            ..QuerySource::new(session, &route.source, query)
        };
        let stages = Stages::from_iter(route.has_own_key().then(|| Arc::new(route.clone()) as _));
        let mut sink =
            CollectionSink::new(&self.target, &route.target, method, self.options.threads);
        sink.checks_records = false;
        sink.maybe_stored_below =
            if load.has_begun && keeps_extra_documents { u64::MAX } else { 0 };
        let Self { options, target, state, summary, store, .. } = self;
        let loading = Loading { state, options, target, route, summary, keeps_extra_documents };
        let mut tracker = Tracker::new(Saved::new(loading), Some(store), OnReject::Job)
            .showing(Progress::new(None), "document");
        let loaded = pipeline::run(source, &stages, &mut sink, &mut tracker).await;
        // What was refused is deferred or ignored, and so counts as loaded.
        let done = Summary { rejected: 0, ..tracker.summary() };
        drop(tracker);
        self.summary.add(&done);
        loaded
    }
}

impl Stage for Route {
    fn apply(&self, document: &[u8], out: &mut Vec<u8>) -> Result<()> {
        self.convert(document).map(|converted| out.extend_from_slice(&converted))
    }
}

/// The load of one collection, whose checkpoint is that of the whole replica.
#[derive(Serialize)]
struct Loading<'a> {
    #[serde(flatten)]
    state: &'a mut State,
    #[serde(skip)]
    options: &'a SyncOptions,
    #[serde(skip)]
    target: &'a Arc<Server>,
    #[serde(skip)]
    route: &'a Route,
    #[serde(skip)]
    summary: &'a mut Summary,
    /// Whether a document that the target has already stays as it is.
    #[serde(skip)]
    keeps_extra_documents: bool,
}

impl Job<RangePassed> for Loading<'_> {
    fn advance(&mut self, position: RangePassed) {
        let load = self.state.loads.entry(self.route.source.to_string()).or_default();
        load.rest.after = position.map(|(_, bound)| bound);
    }

    async fn reject(&mut self, rejects: Vec<Reject>) -> Result<()> {
        let route = self.route;
        for Reject { cause, body, .. } in rejects {
            // The route's own refusal names the document already.
            if cause.kind == Kind::Input {
                return Err(cause);
            }
            let id = raw::get(body.bytes(), route.id_field()).unwrap_or(Value::NULL);
            let error =
                cause.at(format_args!("{}: the document with _id {}", route.source, describe(id)));
            let same_id =
                Query::matching(raw::build(|filter| put_equals(filter, route.id_field(), id)));
            let session = &mut Session::for_writing(self.target).await?;
            if self.keeps_extra_documents
                && error.has_code(code::DUPLICATE_KEY)
                && fetch::first(session, &route.target, &same_id).await?.is_some()
            {
                self.options.ignore(Ignorable::DuplicateKey, error, self.summary)?;
            } else {
                self.state.defer(self.options, self.summary, route, id, error)?;
            }
        }
        Ok(())
    }
}
