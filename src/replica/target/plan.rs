//! Which of the differences between two schemas the target is to be rid of, and doing that.

use super::schema::{self, Difference, Name, Part, Schema};
use crate::error::{Error, Result};
use crate::format::FieldChanges;
use crate::mongo::session::Session;
use crate::replica::route::Route;
use crate::replica::state::Tracked;
use crate::runtime::trace;

pub struct Planner<'a> {
    pub route: &'a Route,
    pub tracked: &'a Tracked,
    /// The indexes that the source has dropped, and the options that it has changed.
    pub changed: &'a [Name],
    pub shaping: FieldChanges,
    /// A user who may not list collections is not shown their options.
    pub knows_options: bool,
    /// Whether this target is new to the sync, though it was there before.
    pub is_first_sight: bool,
}

#[derive(Default)]
pub struct Plan {
    changes: Vec<Difference>,
    /// Why the target does not get other parts of the source's schema.
    withheld: Vec<Error>,
}

impl Planner<'_> {
    pub async fn plan(
        &self,
        session: &mut Session,
        mut wanted: Schema,
        found: &Schema,
    ) -> Result<Plan> {
        // The source may have made the index again since, but its documents did not always fit it.
        self.changed
            .iter()
            .filter(|(part, _)| *part == Part::Index)
            .for_each(|name| wanted.remove(name));
        let is_asked = |it: &Difference| self.changed.contains(&it.key());
        let (asked, mut others): (Vec<_>, Vec<_>) =
            wanted.differences(found).into_iter().partition(is_asked);
        others.retain(|it| it.wanted.is_some() || it.is_fixed() || self.may_remove(it));
        schema::excuse_own_indexes(session, self.route, &mut others).await?;
        let is_targets_own = |it: &Difference| {
            let is_own_validator =
                self.tracked.has_own_validator && schema::VALIDATION.contains(&&*it.name);
            it.part == Part::Option && (!self.knows_options || is_own_validator)
        };
        let mut plan = Plan::default();
        for difference in asked.into_iter().chain(others).filter(|it| !is_targets_own(it)) {
            let refusal =
                |reason| Error::refused(format!("{}: {reason}", lack(self.route, &difference)));
            match self.reason_to_withhold(&difference) {
                Some(reason)
                    if self.tracked.has_missed_changes && difference.has_cost_documents() =>
                {
                    return Err(refusal(reason));
                }
                Some(reason) => plan.withheld.push(refusal(reason)),
                None => plan.changes.push(difference),
            }
        }
        Ok(plan)
    }

    /// For what only the target has, and no event has asked to remove.
    fn may_remove(&self, difference: &Difference) -> bool {
        let resets = self.tracked.load.as_ref().is_some_and(|load| load.resets_schema);
        if resets || (self.tracked.has_missed_changes && difference.restricts_documents()) {
            return true;
        }
        if self.is_first_sight && difference.has_cost_documents() {
            let (target, name) = (&self.route.target, &difference.name);
            trace::warn(format_args!(
                "{target} has a TTL of its own ({name}), which deletes documents that the source keeps"
            ));
        }
        false
    }

    fn reason_to_withhold(&self, difference: &Difference) -> Option<&'static str> {
        let mut filled =
            self.shaping.renamed.iter().flatten().map(|(_, new)| new).chain(&self.shaping.added);
        if difference.is_fixed() {
            Some("only a new collection can, which -RELOAD -CREATE makes")
        } else if !difference.would_cost_documents() {
            None
        } else if self.tracked.has_foreign_documents {
            Some(
                "it would delete documents that the target held before; set it there by hand if that is meant",
            )
        } else {
            let is_filled = difference
                .indexed_field()
                .is_some_and(|field| filled.any(|path| path.covers(field)));
            is_filled.then_some("shaping puts other dates into its field")
        }
    }
}

fn lack(route: &Route, difference: &Difference) -> String {
    let part = if difference.part == Part::Index { "index" } else { "option" };
    format!("{} does not follow its source in the {part} {}", route.target, difference.name)
}

/// What is left when a plan has been carried out.
pub struct Outcome {
    pub lacks_indexes: bool,
    pub refusals: Vec<Error>,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// Whether the target may have removed documents that it is to have from now on.
    pub fn has_cost_documents(&self) -> bool {
        self.changes.iter().any(Difference::has_cost_documents)
    }

    /// The outcome, if nothing need be written for it.
    pub fn without_writes(&self, builds_indexes: bool) -> Option<Outcome> {
        let waits =
            |it: &Difference| !builds_indexes && it.part == Part::Index && it.found.is_none();
        let outcome = Outcome { lacks_indexes: !self.is_empty(), refusals: self.withheld.clone() };
        self.changes.iter().all(waits).then_some(outcome)
    }

    pub async fn carry_out(
        &self,
        session: &mut Session,
        route: &Route,
        builds_indexes: bool,
    ) -> Result<Outcome> {
        let (mut missing, mut refusals) = (Vec::new(), self.withheld.clone());
        for difference in &self.changes {
            let relaxed =
                difference.relax(session, &route.target).await.map(|index| missing.extend(index));
            match schema::unless_unfit(relaxed)?.map(|error| error.at(lack(route, difference))) {
                Some(error) if difference.has_cost_documents() => {
                    return Err(error.then("It would go on deleting documents. Make the change there, and run this again"));
                }
                refusal => refusals.extend(refusal),
            }
        }
        if builds_indexes {
            refusals.append(
                &mut schema::build(session, &route.target, &std::mem::take(&mut missing)).await?,
            );
        }
        Ok(Outcome { lacks_indexes: !missing.is_empty(), refusals })
    }
}
