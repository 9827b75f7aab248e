//! One call at work on a session. Updates and deletes are here; inserts and answers have a file each.

use super::backfill;
use super::call::{Call, Scope};
use super::results::{Output, Results};
use crate::error::{Effect, Error, Kind, Result, plural};
use crate::format::documents::Origin;
use crate::format::raw::{self, Value};
use crate::format::spool::Spool;
use crate::mongo::classify::{self, code};
use crate::mongo::fetch;
use crate::mongo::session::{Reach, Session};
use crate::mongo::update::{self, Change};
use crate::mongo::write::{Counts, Order, Writer};

/// What a call has done so far. It is kept up to date, so that a failure can report it.
#[derive(Default)]
pub struct Done {
    pub counts: Counts,
    /// The number that `-EXPECT` was last checked against.
    pub counted: u64,
    pub returned: u64,
    /// A document `{_id: …}` for each that was created, if the call lists them.
    pub ids: Option<Spool>,
    pub output: Output,
    /// A claimed document, which may exist nowhere else.
    pub claimed: Option<Vec<u8>>,
    /// The default quantity has left matches out.
    pub has_more: bool,
    /// Nothing matched, so the collection's name may be mistyped.
    pub found_nothing: bool,
    /// An earlier run of this backfill may have written, and this one cannot tell what.
    pub has_unknown_past: bool,
}

pub struct Operation<'a> {
    pub call: &'a Call,
    pub session: &'a mut Session,
    /// The server and the collection have transactions.
    pub can_roll_back: bool,
    pub done: &'a mut Done,
}

impl Operation<'_> {
    pub(super) fn writer(&mut self) -> Writer<'_> {
        let namespace = &self.call.namespace;
        Writer { session: self.session, namespace, order: Order::UntilRefusal }
    }

    pub(super) fn note_id(&mut self, id: Value) -> Result<()> {
        if self.call.id_style().is_none() {
            return Ok(());
        }
        let document = raw::build(|out| raw::put(out, "_id", id));
        self.done.ids.get_or_insert_default().push(&document, Origin::default())
    }

    pub(super) fn check_expectation(&mut self, count: u64, verb: &str) -> Result<()> {
        self.done.counted = count;
        self.call.check_expectation(count, verb)
    }

    pub async fn change(&mut self, change: Change<'_>) -> Result<()> {
        let call = self.call;
        let foreseen = self.check_matches(change).await?;
        if call.moves() {
            let results = Results::new(call, true)?;
            let results =
                fetch::fetch(self.session, &call.namespace, &call.matches(), results).await?;
            (self.done.returned, self.done.output) = (results.found, results.finish()?);
        }
        match (foreseen, call.scope) {
            (Some(foreseen), _) if call.dry_run => self.done.counts = foreseen,
            _ if call.claims() => {
                let claimed = self.writer().claim(&call.query, change).await;
                // The reply to an unacknowledged pop may hold the only copy of the document.
                let unacknowledged =
                    claimed.as_ref().err().and_then(classify::unacknowledged_reply);
                self.done.claimed = unacknowledged.and_then(update::claimed_in);
                (self.done.counts, self.done.claimed) = claimed?;
            }
            (_, Scope::Burst(size)) => backfill::run(self, change, size).await?,
            _ => {
                let outcome = self.writer().change(&call.query, change, call.acts_on_one()).await?;
                self.done.counts = outcome.counts;
                outcome.created.iter().try_for_each(|(_, id)| self.note_id(id.view()))?;
            }
        }
        self.done.found_nothing = self.done.counts.affected() == 0;
        // Both saw one snapshot, so only a query that depends on chance or on the time gets here.
        if call.moves() && self.done.counts.deleted != self.done.returned {
            return Err(Error::new(
                Kind::Expectation,
                "the query matched other documents when deleting than when reading",
            ));
        }
        Ok(())
    }

    /// Counts the matches first, where a guard or a dry run needs that, and gives the counts to expect.
    async fn check_matches(&mut self, change: Change<'_>) -> Result<Option<Counts>> {
        let call = self.call;
        let one = call.acts_on_one();
        // `get -UPDATE` applies its limit to the query that follows.
        let requeries = call.is_get() && matches!(change, Change::Update { .. });
        let bound = call.query.limit.filter(|_| !one && !requeries);
        // A write of one that is expected to affect one can only fail by doing nothing.
        let may_overshoot = call.expect.is_some_and(|expect| !(one && expect.allows(1)));
        let cannot_undo = may_overshoot && !self.session.in_transaction();
        if bound.is_none() && !cannot_undo && !call.dry_run {
            return Ok(None);
        }
        let matched = fetch::count(self.session, &call.namespace, &call.matches()).await?;
        if let Some(bound) = bound.filter(|bound| matched > *bound) {
            return Err(Error::usage(format!(
                "{} match, more than the {bound} that -QTY or -LIM allows",
                plural(matched, "document")
            ))
            .then("This write acts on every match. Narrow -Q, raise the limit, or use -ONE"));
        }
        let foreseen = match change {
            Change::Delete => Counts { deleted: matched, ..Counts::default() },
            Change::Update { upsert, .. } => {
                Counts { matched, upserted: (upsert && matched == 0).into(), ..Counts::default() }
            }
        };
        self.done.found_nothing = foreseen.affected() == 0;
        self.check_expectation(foreseen.affected(), "would be affected")?;
        Ok(Some(foreseen))
    }

    /// A pipeline that ends in `$out` or `$merge` is a write, and is never sent twice.
    pub async fn store_results(&mut self) -> Result<()> {
        let query = &self.call.query;
        let stored =
            self.session.write(query.command(&self.call.namespace), Reach::Unbounded).await;
        // `$out` replaces its collection at the very end, but `$merge` writes as it goes.
        let may_have_merged = |error: &Error| {
            query.stage_among(&["$merge"]).is_some()
                && error.kind == Kind::Refused
                && !error.has_code(code::UNAUTHORIZED)
        };
        match stored {
            Err(error) if may_have_merged(&error) => Err(error.after(Effect::Partial)),
            stored => stored.map(drop),
        }
    }
}
