//! Comparing the sources and their targets: which there are, their options and indexes, and their bytes.

mod checksum;
mod suspects;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use checksum::{Checksums, FieldOrder};
use suspects::Suspects;

use super::ends::Ends;
use super::mapping::is_internal;
use super::route::{Route, id_of};
use super::side::Side;
use super::target::prepare::several;
use super::target::schema::{self, Part, Schema};
use super::target::view;
use crate::connect::google;
use crate::error::{Error, Kind, Result, plural};
use crate::format::json::{OwnedValue, Style, Writer};
use crate::format::print::print_line;
use crate::format::raw::{self, Value};
use crate::mongo::catalog::Collection;
use crate::mongo::query::{Query, ReadAt};
use crate::mongo::session::{Reply, Session};
use crate::mongo::{Namespace, fetch};
use crate::runtime::trace;

#[derive(Clone, Copy)]
enum Problem {
    Missing,
    Different,
    Extra,
}

/// Prints a line for each difference, and counts them.
#[derive(Default)]
struct Report {
    differences: u64,
}

impl Report {
    /// `part` is a field that says which document, index or option of the collection is meant.
    fn add(
        &mut self,
        target: &Namespace,
        part: Option<(&str, Value)>,
        problem: Problem,
    ) -> Result<()> {
        self.differences += 1;
        let entry = raw::build(|entry| {
            raw::put_string(entry, "collection", target.to_string());
            part.into_iter().for_each(|(name, value)| raw::put(entry, name, value));
            let word = match problem {
                Problem::Missing => "missing",
                Problem::Different => "different",
                Problem::Extra => "extra",
            };
            raw::put_string(entry, "problem", word);
        });
        let mut line = Vec::new();
        Writer::new(Style::Relaxed)
            .document(&entry, &mut line)
            .map_err(|cause| cause.in_document(&entry))?;
        // A reader that has seen enough must not turn differences into success.
        print_line(String::from_utf8_lossy(&line))
            .map_err(|error| error.with_kind(Kind::Expectation))
    }
}

/// A difference in the catalog: the target, the index or option if not the whole of it, and the problem.
type Finding = (Namespace, Option<(Part, String)>, Problem);

fn field_order(ends: &Ends, is_time_series: bool) -> FieldOrder {
    match is_time_series || google::is_firestore(&ends.options.target.uri) {
        true => FieldOrder::IsIgnored,
        false => FieldOrder::Counts,
    }
}

pub(super) async fn are_documents_equal(
    ends: &Ends<'_>,
    route: &Route,
    is_time_series: bool,
    read_at: Option<ReadAt>,
) -> Result<bool> {
    Ok(Checksums::of(ends, route, field_order(ends, is_time_series), read_at).await?.are_equal())
}

/// What was found equal.
pub struct Verified {
    extent: String,
    /// Whether a source has no change events, by which a later write could be seen.
    pub has_eventless_source: bool,
}

impl Verified {
    pub fn announce(self) {
        trace::note(format_args!("no differences among {}", self.extent));
    }
}

/// Fails if anything differs for longer than `patience`.
pub async fn run(ends: &Ends<'_>, patience: Duration) -> Result<Verified> {
    let (sources, targets) = (ends.source_catalog().await?, ends.target_catalog().await?);
    for rule in &ends.options.mapping.rules {
        ends.require_source(&sources, &rule.source.0).await?;
        if !sources.keys().any(|name| rule.source.capture(name).is_some()) {
            return Err(Error::usage(format!(
                "no collection of the source matches {}",
                rule.source.0
            )));
        }
    }
    let (mut report, mut documents, mut collections) = (Report::default(), 0, 0);
    let mut suspects = Suspects::new(ends, field_order(ends, false), patience);
    let mut has_eventless_source = !ends.has_stream();
    for (source, collection) in sources.iter().filter(|(_, it)| !it.is_view()) {
        let Some(route) = ends.route(source)? else { continue };
        collections += 1;
        has_eventless_source |= collection.is_time_series();
        if targets.get(&route.target).is_none_or(Collection::is_view) {
            continue;
        }
        let sums =
            Checksums::of(ends, &route, field_order(ends, collection.is_time_series()), None)
                .await?;
        documents += sums.source_documents;
        match sums.are_equal() {
            true => {}
            false if collection.is_time_series() => {
                report.add(&route.target, None, Problem::Different)?
            }
            false => find_suspects(ends, Rc::new(route), &sums, &mut suspects, &mut report).await?,
        }
    }
    suspects.conclude(&mut report).await?;
    let (started, mut findings) = (Instant::now(), compare_catalogs(ends).await?);
    while !findings.is_empty() && started.elapsed() < patience {
        tokio::time::sleep(patience / 10).await;
        let later = compare_catalogs(ends).await?;
        findings
            .retain(|(target, part, _)| later.iter().any(|it| (&it.0, &it.1) == (target, part)));
    }
    for (target, part, problem) in findings {
        let part = part.map(|(part, name)| {
            (if part == Part::Index { "index" } else { "option" }, OwnedValue::text(&name))
        });
        report.add(&target, part.as_ref().map(|(field, name)| (*field, name.view())), problem)?;
    }
    let extent = format!(
        "{} in {}",
        plural(documents, "source document"),
        plural(collections, "collection")
    );
    if report.differences > 0 {
        return Err(Error::new(
            Kind::Expectation,
            format!("{} among {extent}", plural(report.differences, "difference")),
        ));
    }
    Ok(Verified { extent, has_eventless_source })
}

/// Reads the ids of both ends again, and hands over those under which the sums differ.
async fn find_suspects(
    ends: &Ends<'_>,
    route: Rc<Route>,
    sums: &Checksums,
    suspects: &mut Suspects<'_>,
    report: &mut Report,
) -> Result<()> {
    let source = || Side::source(&ends.source, &route, None);
    let at_source = async |reply: Reply| {
        let ids = reply.documents().map(id_of).filter(|id| sums.may_differ(*id));
        let mut ids: Vec<_> = ids.map(OwnedValue::from).collect();
        ids.dedup();
        suspects.add(&route, ids, report).await
    };
    source().ids_only().scan(at_source).await?;
    let at_target = async |reply: Reply| {
        let mut ids = Vec::new();
        for copy in reply.documents() {
            match raw::get(copy, route.id_field()) {
                Some(id) => ids.extend(sums.may_differ(id).then_some(id)),
                None => report.add(&route.target, Some(("_id", id_of(copy))), Problem::Extra)?,
            }
        }
        ids.dedup();
        let held = source().holds(&ids).await?;
        let extra = ids.into_iter().zip(held).filter(|(_, is_held)| !is_held);
        suspects.add(&route, extra.map(|(id, _)| id.into()).collect(), report).await
    };
    Side::target(&ends.target, &route).ids_only().scan(at_target).await
}

async fn compare_catalogs(ends: &Ends<'_>) -> Result<Vec<Finding>> {
    let (sources, targets) = (ends.source_catalog().await?, ends.target_catalog().await?);
    let mut pairs = Vec::new();
    for (source, collection) in &sources {
        pairs.extend(
            ends.route(source)?.map(|route| (targets.get(&route.target), route, collection)),
        );
    }
    let compared =
        pairs.iter().map(|(copy, route, original)| compare_schemas(ends, route, original, *copy));
    let mut findings = several(compared).await?.concat();
    let expected: BTreeSet<_> = pairs.iter().map(|(_, route, _)| &route.target).collect();
    for name in
        targets.keys().filter(|name| !expected.contains(name) && !is_internal(&name.collection))
    {
        if ends.options.mapping.leads_to(name) && !holds_checkpoints(ends, name).await? {
            findings.push((name.clone(), None, Problem::Extra));
        }
    }
    Ok(findings)
}

async fn compare_schemas(
    ends: &Ends<'_>,
    route: &Route,
    original: &Collection,
    copy: Option<&Collection>,
) -> Result<Vec<Finding>> {
    let Some(copy) = copy else { return Ok(vec![(route.target.clone(), None, Problem::Missing)]) };
    let (source, target) = (
        &mut Session::for_writing(&ends.source).await?,
        &mut Session::for_writing(&ends.target).await?,
    );
    let wanted = match original.is_view() {
        true => Some(Schema::new(&view::translated(ends, route, original.options()), &[])),
        false => Schema::read(source, &route.source, original).await?,
    };
    let found = Schema::read(target, &route.target, copy).await?;
    let mut differences = wanted.unwrap_or_default().differences(&found.unwrap_or_default());
    schema::excuse_own_indexes(target, route, &mut differences).await?;
    if !original.has_known_options() || !copy.has_known_options() {
        trace::warn(format_args!(
            "the options of {} are not compared without the right listCollections",
            route.source
        ));
        differences.retain(|it| it.part == Part::Index);
    }
    let finding = |it: schema::Difference| {
        let problem = match (&it.wanted, &it.found) {
            (_, None) => Problem::Missing,
            (None, _) => Problem::Extra,
            _ => Problem::Different,
        };
        (route.target.clone(), Some(it.key()), problem)
    };
    Ok(differences.into_iter().map(finding).collect())
}

/// The command line of a check need not name the checkpoint collection, so it is also known by its contents.
async fn holds_checkpoints(ends: &Ends<'_>, name: &Namespace) -> Result<bool> {
    let first =
        fetch::first(&mut Session::for_writing(&ends.target).await?, name, &Query::default())
            .await?;
    let is_ours = |it: Vec<u8>| {
        id_of(&it).as_str().is_some_and(|id| id.starts_with("sync-"))
            && ["run", "status"].iter().any(|key| raw::get(&it, key).is_some())
    };
    Ok(ends.is_checkpoint(name) || first.is_some_and(is_ours))
}
