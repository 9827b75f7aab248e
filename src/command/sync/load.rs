//! The initial load: each collection in `_id` order, through `import`'s writer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::mapping::{Route, SOURCE_ID};
use super::store::Load;
use super::verify::{self, Side};
use super::{Ignorable, Replica};
use crate::bulk::{self, Loader, Packer, Parcel, Tracker, Written};
use crate::error::{Error, Result, plural};
use crate::format::json::describe;
use crate::format::raw::{self, Value};
use crate::mongo::changes::ClusterTime;
use crate::mongo::classify::code;
use crate::mongo::ids::IdSeed;
use crate::mongo::key::{Key, put_equals};
use crate::mongo::method::{Method, Mode};
use crate::mongo::query::{Query, ReadAt};
use crate::mongo::scan::Range;
use crate::mongo::server::Server;
use crate::mongo::session::{Reply, Session};
use crate::mongo::write::{Order, Statement, Writer};
use crate::mongo::{catalog, fetch};
use crate::rejects::Body;
use crate::runtime::progress::Progress;
use crate::runtime::{signal, trace};

const SAVE_EVERY: Duration = Duration::from_millis(250);

impl Replica<'_> {
    pub(super) async fn load(&mut self) -> Result<()> {
        while let Some((name, load)) =
            self.state.loads.first_key_value().map(|(name, load)| (name.clone(), load.clone()))
        {
            let route = self.routes.named(self.options, &name)?;
            self.routes.prepare(self.options, &route, &mut self.state, &mut self.tally).await?;
            let (started, before) = (Instant::now(), self.tally.loaded);
            if !load.has_begun {
                signal::unless_raised(self.clear_the_way(&route, load.replaces)).await??;
                self.state.loads.insert(name.clone(), Load { has_begun: true, ..load.clone() });
                self.store.save(&self.state).await?;
            }
            self.copy_collection(&route, load).await?;
            self.state.loads.remove(&name);
            self.raise_horizon().await?;
            self.store.save(&self.state).await?;
            trace::note(format_args!(
                "loaded {} from {name} into {} in {:.1?}",
                plural(self.tally.loaded - before, "document"),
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
                let statement = super::plan::delete(|filter| put_equals(filter, "_id", id));
                let mut writer =
                    Writer { session: &mut session, namespace: &route.target, order: Order::Any };
                return writer
                    .write_again_if_lost(Statement::DeleteMany, &[&statement])
                    .await?
                    .refusals
                    .pop()
                    .map_or(Ok(()), |(_, error)| Err(error));
            }
            Ok(())
        })
        .await
    }

    async fn copy_collection(&mut self, route: &Route, load: Load) -> Result<()> {
        let keeps_strangers = self.options.ignored.contains(&Ignorable::DuplicateKey)
            && !self.options.upserts
            && !load.replaces;
        let mut method = Method::inserting(IdSeed::random());
        if (load.has_begun || load.replaces || self.options.upserts) && !keeps_strangers {
            let found =
                catalog::describe(&mut Session::for_writing(&self.target).await?, &route.target)
                    .await?;
            let key = if route.has_own_key() {
                Key(vec!["_id".into(), SOURCE_ID.into()])
            } else {
                Key::default()
            };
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
        let range = Some(load.rest.clone())
            .filter(|_| !original.is_some_and(|original| original.is_capped()));
        let method = Arc::new(Method {
            order: if range.is_some() { Order::Any } else { Order::Kept },
            ..method
        });
        // Nothing that could still be rolled back, and everything from before the stream's start.
        let since = self
            .state
            .position
            .as_ref()
            .and_then(|position| position.time())
            .map(|start| ReadAt::After(ClusterTime(start.0 - 1)));
        let query = Query { read_at: since, ..Query::default() };
        let (queue, parcels) = mpsc::channel(1);
        let loader = Loader::new(&self.target, &route.target, method.clone(), self.options.threads);
        let reading = read(self.source.clone(), route, query, range, Packer::new(method), queue);
        let mut loading = Loading {
            replica: self,
            route,
            keeps_strangers,
            was_begun: load.has_begun,
            has_failed: false,
            saved: Instant::now(),
            progress: Progress::new(None),
        };
        let (read, written) =
            tokio::join!(signal::unless_raised(reading), bulk::pump(loader, parcels, &mut loading));
        written.and(read.flatten())
    }

    async fn count_loaded(
        &mut self,
        route: &Route,
        written: Written,
        keeps_strangers: bool,
    ) -> Result<()> {
        self.tally.counts += written.counts;
        self.tally.loaded += written.records;
        for reject in written.rejects {
            let (Body::Document(document) | Body::Text(document)) = &reject.body;
            let id = raw::get(document, route.id_field()).unwrap_or(Value::NULL);
            let error = reject.cause.at(format_args!(
                "{}: the document with _id {}",
                route.source,
                describe(id)
            ));
            if !error.has_code(code::DUPLICATE_KEY) {
                return Err(error);
            }
            let same_id =
                Query::matching(raw::build(|filter| put_equals(filter, route.id_field(), id)));
            if keeps_strangers
                && fetch::first(
                    &mut Session::for_writing(&self.target).await?,
                    &route.target,
                    &same_id,
                )
                .await?
                .is_some()
            {
                self.tally.pass_over(self.options, Ignorable::DuplicateKey, error)?;
            } else {
                self.defer(route, id, error)?;
            }
        }
        Ok(())
    }
}

/// Each parcel comes with the range that is left after it.
async fn read(
    source: Arc<Server>,
    route: &Route,
    query: Query,
    range: Option<Range>,
    mut packer: Packer,
    parcels: mpsc::Sender<Result<(Parcel, Range)>>,
) -> Result<()> {
    let (queue, mut replies) = mpsc::channel::<Reply>(1);
    let fetching = async move {
        let Some(range) = range else {
            let mut session = Session::start(&source).await?;
            let cursor = fetch::open(&mut session, &route.source, &query).await?;
            return fetch::forward(&mut session, cursor, &queue, |reply| reply).await.map(drop);
        };
        range.forward(&source, &route.source, &query, &queue, |reply| reply).await
    };
    let packing = async move {
        while let Some(reply) = replies.recv().await {
            let mut documents = reply.documents().peekable();
            while let Some(document) = documents.next() {
                packer.add_stored(&route.convert(document)?);
                if (packer.is_full() || documents.peek().is_none())
                    && parcels.send(Ok((packer.take(), Range::after(document)))).await.is_err()
                {
                    return Err(Error::interrupted());
                }
            }
        }
        Ok(())
    };
    tokio::try_join!(fetching, packing).map(drop)
}

struct Loading<'a, 'r> {
    replica: &'a mut Replica<'r>,
    route: &'a Route,
    /// Whether a document that the target has already stays as it is.
    keeps_strangers: bool,
    was_begun: bool,
    has_failed: bool,
    saved: Instant,
    progress: Progress,
}

impl Tracker<Range> for Loading<'_, '_> {
    async fn will_send(&mut self, _: &Parcel, _: &Range) -> Result<bool> {
        Ok(self.was_begun && self.keeps_strangers)
    }

    async fn acknowledge(&mut self, written: Result<Written>, rest: Range) -> Result<()> {
        // The checkpoint must not pass a parcel that has failed.
        if std::mem::replace(&mut self.has_failed, true) {
            return written.map(drop);
        }
        let Self { replica, route, .. } = self;
        replica.count_loaded(route, written?, self.keeps_strangers).await?;
        self.progress
            .set(0, format_args!("{}: {}", route.source, plural(replica.tally.loaded, "document")));
        replica.state.loads.entry(route.source.to_string()).or_default().rest = rest;
        if self.saved.elapsed() > SAVE_EVERY {
            self.saved = Instant::now();
            replica.store.save(&replica.state).await?;
        }
        self.has_failed = false;
        Ok(())
    }
}
