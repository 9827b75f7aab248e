//! What a call gives back, once it has written.

use super::call::{Action, Answer};
use super::operation::Operation;
use super::results::{Output, Results};
use crate::error::{Error, Kind, Result};
use crate::format::json::{self, Style};
use crate::format::print::Accept;
use crate::format::raw::{self, Value};
use crate::mongo::fetch;
use crate::mongo::listen::Expect;
use crate::mongo::update::Update;

impl Operation<'_> {
    /// Checks the write's counts, then fetches or says whatever the call answers with.
    /// With `hold`, nothing is printed yet.
    pub async fn answer(&mut self, update: Option<&Update>, hold: bool) -> Result<()> {
        let call = self.call;
        if !call.only_reads() {
            self.check_expectation(self.done.counts.affected(), "affected")?;
        }
        if call.dry_run && !call.only_reads() && !call.hands_over() {
            self.done.output = Output::line(self.describe_dry_run(update))?;
            return Ok(());
        }
        let runs_query = match call.action {
            _ if call.claims() => call.dry_run,
            Action::Fetch => call.only_reads(),
            Action::Insert { .. } | Action::Update { .. } => true,
            Action::Delete { .. } => false,
        };
        let matches = match call.answer {
            // It is printed from the counts, also after a failure.
            Answer::Summary { .. } => return Ok(()),
            Answer::HandOver if call.moves() => return Ok(()),
            Answer::Count => {
                self.done.returned = if runs_query {
                    fetch::count(self.session, &call.namespace, &call.query).await?
                } else {
                    self.done.counts.affected()
                };
                self.done.output = Output::line(self.done.returned)?;
                self.done.returned
            }
            Answer::Documents(_) | Answer::Values(_) | Answer::HandOver => {
                self.return_documents(runs_query, hold).await?
            }
        };
        if call.only_reads() {
            self.done.found_nothing = matches == 0;
            let verb = if self.done.has_more { "match" } else { "returned" };
            self.check_expectation(matches, verb)?;
        }
        self.check_nothing_is_missing(matches)
    }

    /// Returns the number of matches, as far as `-EXPECT` needs it.
    async fn return_documents(&mut self, runs_query: bool, hold: bool) -> Result<u64> {
        let call = self.call;
        let is_checked = call.expect.is_some() || matches!(call.answer, Answer::Values(_));
        let mut results = Results::new(call, hold || is_checked)?;
        if let Some(claimed) = &self.done.claimed {
            results.accept(claimed)?;
        }
        if runs_query {
            let mut query = call.query.clone();
            // A second match is fetched only to learn that there is one.
            if call.has_default_quantity || call.claims() {
                (results.shown, query.limit) = (1, Some(2));
            }
            results = fetch::fetch(self.session, &call.namespace, &query, results).await?;
        }
        let found = results.found;
        self.done.has_more = found > results.shown && !call.claims();
        self.done.returned = found.min(results.shown);
        self.done.output = results.finish()?;
        let needs_count = call.only_reads()
            && call.expect.is_some_and(|expect| !matches!(expect, Expect::AtLeast(0..=2)));
        if self.done.has_more && needs_count {
            return fetch::count(self.session, &call.namespace, &call.query).await;
        }
        Ok(found)
    }

    fn check_nothing_is_missing(&self, matches: u64) -> Result<()> {
        let call = self.call;

        match &call.answer {
            Answer::HandOver if self.done.has_more => Err(Error::usage(
                "the nested GET matches several documents, and by default hands over only \
                 the first",
            )
            .then("Add -QTY S to it for all of them, or -QTY 1 for the first")),
            Answer::Values(path) if matches == 0 && call.returns_one() && call.expect.is_none() => {
                Err(Error::new(
                    Kind::Expectation,
                    format!("no document matches, so {path} has no value"),
                ))
            }
            _ => Ok(()),
        }
    }

    fn describe_dry_run(&self, update: Option<&Update>) -> String {
        let (call, counts) = (self.call, self.done.counts);
        let changed = [("matched", counts.matched), ("upserted", counts.upserted)];
        let numbers = match call.action {
            Action::Fetch => vec![],
            Action::Insert { key: None, .. } => vec![("inserted", counts.inserted)],
            Action::Insert { .. } => [&[("inserted", counts.inserted)], &changed[..]].concat(),
            Action::Update { .. } => changed.to_vec(),
            Action::Delete { .. } => vec![("matched", counts.deleted), ("deleted", counts.deleted)],
        };
        let plan = raw::build(|plan| {
            raw::put_bool(plan, "dryRun", true);
            raw::put_string(plan, "operation", call.action.name());
            raw::put_string(plan, "namespace", call.namespace.to_string());
            call.query
                .filter
                .iter()
                .for_each(|filter| raw::put(plan, "query", Value::document(filter)));
            if let Some(stages) = &call.query.pipeline {
                raw::put_array(plan, "pipeline", stages.iter().map(|stage| Value::document(stage)));
            }
            update.iter().for_each(|update| raw::put(plan, "update", update.0.view()));
            numbers.iter().for_each(|(name, number)| raw::put_integer(plan, name, *number as i64));
        });
        let mut text = Vec::new();
        // It was parsed from JSON or fetched, and at worst a fetched text is cut short here.
        let _ = json::Writer::new(Style::Relaxed).document(&plan, &mut text);
        String::from_utf8_lossy_owned(text)
    }
}
