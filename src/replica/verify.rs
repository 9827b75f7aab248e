//! Comparing a source and its target, a reply at a time.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::mapping::Route;
use crate::error::{Error, Kind, Result, plural};
use crate::format::json::{Style, Writer};
use crate::format::print::print_line;
use crate::format::raw::{self, Value};
use crate::mongo::key::{Fingerprint, any_of, fingerprint_of};
use crate::mongo::query::{Query, ReadAt, projection_of};
use crate::mongo::server::Server;
use crate::mongo::session::Session;
use crate::mongo::{Namespace, fetch};
use crate::runtime::trace;

/// One end of a route.
pub struct Side<'a> {
    server: &'a Arc<Server>,
    namespace: &'a Namespace,
    /// The field that holds the source's `_id`.
    field: &'static str,
}

impl<'a> Side<'a> {
    pub fn source(server: &'a Arc<Server>, route: &'a Route) -> Self {
        Self { server, namespace: &route.source, field: "_id" }
    }

    pub fn target(server: &'a Arc<Server>, route: &'a Route) -> Self {
        Self { server, namespace: &route.target, field: route.id_field() }
    }

    fn only_ids(&self) -> Option<Vec<u8>> {
        Some(projection_of(&[self.field]))
    }

    fn key(&self, document: &[u8]) -> Option<Fingerprint> {
        raw::get(document, self.field).map(fingerprint_of)
    }

    /// Which of `ids` it has.
    pub async fn holding(&self, ids: &[Value<'_>]) -> Result<HashSet<Fingerprint>> {
        let query =
            Query { projection: self.only_ids(), ..Query::matching(any_of(self.field, ids)) };
        let mut found = HashSet::new();
        fetch::visit(
            &mut Session::for_writing(self.server).await?,
            query.command(self.namespace),
            |document| found.extend(self.key(document)),
        )
        .await?;
        Ok(found)
    }

    /// Those of `ids` that it has, and whether that is all of them: it stops soon after `most_bytes`.
    pub async fn documents(
        &self,
        ids: &[Value<'_>],
        read_at: Option<ReadAt>,
        most_bytes: usize,
    ) -> Result<(HashMap<Fingerprint, Vec<u8>>, bool)> {
        let mut session = Session::for_writing(self.server).await?;
        let mut cursor = fetch::open(
            &mut session,
            self.namespace,
            &Query { read_at, ..Query::matching(any_of(self.field, ids)) },
        )
        .await?;
        let (mut found, mut bytes) = (HashMap::new(), 0);
        while let Some(reply) = session.next_reply(&mut cursor).await? {
            found.extend(
                reply
                    .documents()
                    .filter_map(|document| Some((self.key(document)?, document.to_vec()))),
            );
            bytes += reply.bytes().len();
            if bytes > most_bytes / 2 && !reply.is_last() {
                return Ok((found, false));
            }
        }
        Ok((found, true))
    }
}

/// Shows `visit` the ids of each document of `scanned`, and whether `other` has it too.
pub async fn compare_ids(
    scanned: &Side<'_>,
    other: &Side<'_>,
    mut visit: impl AsyncFnMut(&[u8], bool) -> Result<()>,
) -> Result<()> {
    let mut session = Session::for_writing(scanned.server).await?;
    let mut cursor = fetch::open(
        &mut session,
        scanned.namespace,
        &Query { projection: scanned.only_ids(), ..Query::default() },
    )
    .await?;
    while let Some(reply) = session.next_reply(&mut cursor).await? {
        let ids: Vec<_> =
            reply.documents().filter_map(|document| raw::get(document, scanned.field)).collect();
        let held = other.holding(&ids).await?;
        for document in reply.documents() {
            visit(document, scanned.key(document).is_some_and(|key| held.contains(&key))).await?;
        }
    }
    Ok(())
}

pub async fn run(source: &Arc<Server>, target: &Arc<Server>, routes: Vec<Route>) -> Result<()> {
    let (mut compared, mut differences) = (0, 0);
    for route in &routes {
        let mut report = |document: &[u8], problem: &str| {
            differences += 1;
            let mut line = Vec::new();
            let entry = raw::build(|entry| {
                raw::put_string(entry, "collection", route.target.to_string());
                raw::put(entry, "_id", raw::get(document, "_id").unwrap_or(Value::NULL));
                raw::put_string(entry, "problem", problem);
            });
            Writer::new(Style::Relaxed)
                .document(&entry, &mut line)
                .map_err(|cause| cause.in_document(document))?;
            // A reader that has seen enough must not turn differences into success.
            print_line(String::from_utf8_lossy(&line))
                .map_err(|error| error.with_kind(Kind::Expectation))
        };
        let (from, to) = (Side::source(source, route), Side::target(target, route));
        let mut session = Session::for_writing(source).await?;
        let mut cursor = fetch::open(&mut session, &route.source, &Query::default()).await?;
        while let Some(reply) = session.next_reply(&mut cursor).await? {
            let ids: Vec<_> =
                reply.documents().filter_map(|document| raw::get(document, "_id")).collect();
            let (copies, _) = to.documents(&ids, None, usize::MAX).await?;
            for original in reply.documents() {
                let expected = route.convert(original)?;
                match from.key(original).and_then(|key| copies.get(&key)) {
                    None => report(&expected, "missing")?,
                    Some(copy)
                        if !raw::is_same(Value::document(copy), Value::document(&expected)) =>
                    {
                        report(&expected, "different")?
                    }
                    Some(_) => {}
                }
                compared += 1;
            }
        }
        compare_ids(
            &to,
            &from,
            async |copy: &[u8], is_in_source| {
                if is_in_source { Ok(()) } else { report(copy, "extra") }
            },
        )
        .await?;
    }
    let extent = format!(
        "{} in {}",
        plural(compared, "source document"),
        plural(routes.len() as u64, "collection")
    );
    if differences > 0 {
        return Err(Error::new(
            Kind::Expectation,
            format!("{} among {extent}", plural(differences, "difference")),
        ));
    }
    trace::note(format_args!("no differences among {extent}"));
    Ok(())
}
