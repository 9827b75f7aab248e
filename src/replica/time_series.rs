//! Time series have no change events and no key, so a run that ends compares and copies them whole.

use super::Replica;
use super::options::Start;
use super::state::{Load, Standing, Tracked};
use super::target::prepare::Request;
use crate::error::Result;
use crate::mongo::session::Session;
use crate::mongo::{Namespace, catalog};
use crate::runtime::trace;

pub fn warn_of_time_series(source: &Namespace) {
    trace::warn(format_args!(
        "{source} is not followed: a time series has no change events. -ONCE and --cutover copy it"
    ));
}

impl Replica<'_> {
    pub(super) fn copies_time_series(&self) -> bool {
        self.options.ends_when_caught_up() && !self.options.changes_only
    }

    /// Has each loaded afresh. This comes once the stream has caught up, so that the drop of an
    /// earlier collection of its name has been dealt with.
    pub(super) async fn take_in_time_series(&mut self) -> Result<()> {
        let mut sources = self.ends.source_catalog().await?;
        sources.retain(|_, collection| collection.is_time_series());
        // No event tells of one that goes with its database, or that `$out` replaces.
        for source in self.state.names_where(|it| it.standing == Standing::TimeSeries) {
            let (route, found) =
                (self.ends.known_route(&source)?, self.buckets_uuid(&source).await?);
            let known = self.state.tracked(&source).source_uuid.clone();
            if !sources.contains_key(&source) || found.zip(known).is_some_and(|(a, b)| a != b) {
                self.stop_at(&route, "dropped or replaced")?;
                self.let_go(&route);
                self.save_changes().await?;
                self.do_chore().await?;
            }
        }
        let mut requests = Vec::new();
        for source in sources.into_keys() {
            let Some(route) = self.ends.route(&source)? else { continue };
            let source_uuid = self.buckets_uuid(&source).await?;
            let known = self.state.collections.get(&source);
            let load = match known.map(|it| (it.standing, it.has_foreign_documents)) {
                Some((Standing::Followed | Standing::View, _)) => continue,
                Some((Standing::Orphaned, _)) => {
                    let target = route.target;
                    trace::warn(format_args!(
                        "{source} is not copied, since {target} is kept as it was"
                    ));
                    continue;
                }
                Some((Standing::TimeSeries | Standing::Paused, false)) => Load::mirror(),
                _ if self.options.start == Start::Reload => Load::mirror(),
                _ => Load::default(),
            };
            let standing = Standing::TimeSeries;
            *self.state.tracked(&source) =
                Tracked { standing, source_uuid, load: Some(load), ..Tracked::default() };
            requests.push(Request::of(source));
        }
        self.prepare(requests).await
    }

    async fn buckets_uuid(&self, source: &Namespace) -> Result<Option<String>> {
        let session = &mut Session::for_writing(&self.ends.source).await?;
        Ok(catalog::instance(session, source).await?.and_then(|mut uuids| uuids.pop()))
    }
}
