//! Views, which have no documents of their own, and are copied as their definitions.

use super::TargetWriter;
use super::schema::Schema;
use crate::error::Result;
use crate::format::raw::{self, Value};
use crate::mongo::Namespace;
use crate::mongo::catalog::{self, Collection};
use crate::mongo::session::Session;
use crate::replica::Replica;
use crate::replica::ends::{Catalog, Ends};
use crate::replica::route::Route;
use crate::replica::state::Standing;
use crate::runtime::trace;

/// The view's options, with the collections that it reads under their names in the target.
pub fn translated(ends: &Ends, route: &Route, options: &[u8]) -> Vec<u8> {
    let rename = |name: &str| {
        let source = Namespace { collection: name.into(), ..route.source.clone() };
        let target = ends.options.mapping.destination(&source)?.target;
        (target.database == route.target.database).then_some(target.collection)
    };
    raw::build(|out| put_renamed(b"", options, &rename, out))
}

/// `parent` is the name of the field that holds `fields`.
fn put_renamed(
    parent: &[u8],
    fields: &[u8],
    rename: &impl Fn(&str) -> Option<String>,
    out: &mut Vec<u8>,
) {
    for (key, value) in raw::elements(fields) {
        let names_a_collection = matches!(
            (parent, key),
            (b"", b"viewOn")
                | (b"$lookup" | b"$graphLookup", b"from")
                | (b"$unionWith", b"coll")
                | (_, b"$unionWith")
        );
        match value.as_str().filter(|_| names_a_collection).and_then(rename) {
            Some(name) => raw::put_string(out, key, name),
            None if value.is_container() => {
                raw::put_key(out, value.kind, key);
                raw::push_document(out, |out| put_renamed(key, value.bytes, rename, out));
            }
            None => raw::put(out, key, value),
        }
    }
}

/// Makes the target a view with the source's `options`, or with `None` drops the view that it is.
pub async fn copy(
    ends: &Ends<'_>,
    writer: &TargetWriter,
    route: &Route,
    options: Option<&[u8]>,
) -> Result<()> {
    let wanted = options.map(|options| translated(ends, route, options));
    let found = ends.describe_target(&route.target).await?;
    let differs =
        |wanted, found| !Schema::new(wanted, &[]).differences(&Schema::new(found, &[])).is_empty();
    match (&wanted, &found) {
        (Some(_), Some(found)) if !found.is_view() => {
            trace::error(format_args!(
                "the view {} is not copied, since {} is a collection",
                route.source, route.target
            ));
            return Ok(());
        }
        (Some(wanted), Some(found)) if !differs(wanted, found.options()) => return Ok(()),
        (None, found) if !found.as_ref().is_some_and(Collection::is_view) => return Ok(()),
        _ => {}
    }
    // Changing it in place would take the right to `collMod`.
    let work = async {
        let session = &mut Session::for_writing(&ends.target).await?;
        if found.is_some() {
            catalog::drop(session, &route.target).await?;
        }
        match wanted {
            Some(wanted) => {
                catalog::create(session, &route.target, Some(&Collection::with_options(&wanted)))
                    .await
            }
            None => Ok(()),
        }
    };
    writer.outside_transaction(&[&route.target], work).await
}

/// Whether these options are those of the view by which a time series is read.
pub fn is_of_time_series(options: &[u8]) -> bool {
    raw::get(options, "viewOn")
        .and_then(Value::as_str)
        .is_some_and(|name| name.starts_with("system.buckets."))
        || raw::get(options, "timeseries").is_some()
}

impl Replica<'_> {
    pub(in crate::replica) async fn copy_views(&mut self, sources: &Catalog) -> Result<()> {
        let gone = self.state.names_where(|it| it.standing == Standing::View);
        for source in
            gone.iter().filter(|source| !sources.get(source).is_some_and(Collection::is_view))
        {
            self.follow_view(&self.ends.known_route(source)?, None).await?;
        }
        for (source, view) in sources.iter().filter(|(_, it)| it.is_view()) {
            if let Some(route) = self.ends.route(source)? {
                self.follow_view(&route, Some(view.options())).await?;
            }
        }
        Ok(())
    }

    /// Copies a view with these options, or with `None` its drop.
    pub(in crate::replica) async fn follow_view(
        &mut self,
        route: &Route,
        options: Option<&[u8]>,
    ) -> Result<()> {
        let source = &route.source;
        match self.state.collections.get(source).map(|tracked| tracked.standing) {
            None if !self.options.creates => {
                options.iter().for_each(|_| {
                    trace::warn(format_args!("the view {source} is not copied without -CREATE"))
                });
                return Ok(());
            }
            None | Some(Standing::View) => {}
            // A collection has had the name, and its target is not a view's to replace.
            Some(_) => return Ok(()),
        }
        copy(self.ends, &self.writer, route, options).await?;
        match options {
            Some(_) => self.state.tracked(source).standing = Standing::View,
            None => self.forget(source),
        }
        Ok(())
    }
}
