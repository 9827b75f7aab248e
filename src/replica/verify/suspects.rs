//! Comparing single documents, again and again if changes may be under way.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_128;

use super::checksum::FieldOrder;
use super::{Problem, Report};
use crate::error::Result;
use crate::format::json::OwnedValue;
use crate::replica::ends::Ends;
use crate::replica::route::{Route, id_of};
use crate::replica::side::{Parts, Room, Side};

/// So many are checked again together.
const MOST_SUSPECTS: usize = 50_000;
/// How many times its patience a check goes on while the target's documents keep changing.
const PATIENCE_IN_MOTION: u32 = 10;

/// A source id under which the two ends have been seen to differ.
struct Suspect {
    route: Rc<Route>,
    id: OwnedValue,
    /// The hashes of the versions that the source was seen to have. A target with one of them is only behind.
    versions: HashSet<u128>,
    /// The hash of what the target had last.
    stored: u128,
    /// By the target's `_id`. Empty once the two have agreed.
    problems: Vec<(OwnedValue, Problem)>,
}

pub struct Suspects<'a> {
    ends: &'a Ends<'a>,
    order: FieldOrder,
    /// How long a document may stay behind.
    patience: Duration,
    waiting: Vec<Suspect>,
}

impl<'a> Suspects<'a> {
    pub fn new(ends: &'a Ends<'a>, order: FieldOrder, patience: Duration) -> Self {
        Self { ends, order, patience, waiting: Vec::new() }
    }

    pub async fn add(
        &mut self,
        route: &Rc<Route>,
        ids: Vec<OwnedValue>,
        report: &mut Report,
    ) -> Result<()> {
        let suspect = |id| Suspect {
            route: route.clone(),
            id,
            versions: HashSet::new(),
            stored: 0,
            problems: Vec::new(),
        };
        let mut suspects: Vec<_> = ids.into_iter().map(suspect).collect();
        self.compare(&mut suspects).await?;
        self.waiting.append(&mut suspects);
        if self.waiting.len() >= MOST_SUSPECTS { self.conclude(report).await } else { Ok(()) }
    }

    /// Reports those that still differ once the target has had its time.
    pub async fn conclude(&mut self, report: &mut Report) -> Result<()> {
        let (mut waiting, started) = (std::mem::take(&mut self.waiting), Instant::now());
        let mut last_motion = started;
        while !waiting.is_empty()
            && last_motion.elapsed() < self.patience
            && started.elapsed() < self.patience * PATIENCE_IN_MOTION
        {
            // A document that never rests must be seen in many versions before one matches.
            tokio::time::sleep((last_motion.elapsed() / 10).min(self.patience / 10)).await;
            if self.compare(&mut waiting).await? {
                last_motion = Instant::now();
            }
        }
        for Suspect { route, problems, .. } in waiting {
            problems.iter().try_for_each(|(id, problem)| {
                report.add(&route.target, Some(("_id", id.view())), *problem)
            })?;
        }
        Ok(())
    }

    /// Takes out those that agree. Returns whether any has changed in the target since the last look.
    async fn compare(&self, suspects: &mut Vec<Suspect>) -> Result<bool> {
        let mut has_moved = false;
        for alike in suspects.chunk_by_mut(|a, b| Rc::ptr_eq(&a.route, &b.route)) {
            let (route, ids) =
                (alike[0].route.clone(), Vec::from_iter(alike.iter().map(|it| it.id.clone())));
            let ids: Vec<_> = ids.iter().map(OwnedValue::view).collect();
            let (mut parts, mut alike) = (Parts::of(&ids), alike.iter_mut());
            while let Some(ids) = parts.next() {
                let (source, target) = (
                    Side::source(&self.ends.source, &route, None),
                    Side::target(&self.ends.target, &route),
                );
                let room = &mut Room::for_ids(ids.len());
                let Some((mut originals, mut copies)) =
                    source.documents(ids, room).await?.zip(target.documents(ids, room).await?)
                else {
                    parts.halve(ids);
                    continue;
                };
                for (id, suspect) in ids.iter().zip(&mut alike) {
                    let wanted: Result<Vec<_>> =
                        originals.take(*id).into_iter().map(|it| route.convert(it)).collect();
                    has_moved |= suspect.judge(&wanted?.concat(), &copies.take(*id), self.order);
                }
            }
        }
        suspects.retain(|suspect| !suspect.problems.is_empty());
        Ok(has_moved)
    }
}

impl Suspect {
    fn judge(&mut self, wanted: &[Vec<u8>], stored: &[Vec<u8>], order: FieldOrder) -> bool {
        let hash = |documents: &[Vec<u8>]| {
            documents.iter().fold(0u128, |sum, it| sum.wrapping_add(xxh3_128(&order.normal(it))))
        };
        let is_an_earlier_version = self.versions.contains(&hash(stored));
        self.versions.insert(hash(wanted));
        self.problems.clear();
        let mut left: Vec<_> = stored.iter().filter(|_| !is_an_earlier_version).collect();
        for document in wanted.iter().filter(|_| !is_an_earlier_version) {
            let key = crate::mongo::key::identity([Some(id_of(document))]);
            let has_key = |it: &&Vec<u8>| crate::mongo::key::identity([Some(id_of(it))]) == key;
            match left.iter().position(has_key).map(|at| left.swap_remove(at)) {
                Some(copy) if order.normal(copy) == order.normal(document) => {}
                Some(_) => self.problems.push((id_of(document).into(), Problem::Different)),
                None => self.problems.push((id_of(document).into(), Problem::Missing)),
            }
        }
        self.problems.extend(left.into_iter().map(|copy| (id_of(copy).into(), Problem::Extra)));
        std::mem::replace(&mut self.stored, hash(stored)) != self.stored
    }
}
