//! The writer: statements go out as write commands, and each gets an outcome.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::session::{Command, Reach, Session};
use super::{Namespace, classify};
use crate::error::{Effect, Error, Result};
use crate::format::json::OwnedValue;
use crate::format::raw::{self, Value, kind};
use crate::runtime::trace;

/// A command holds 16 MiB and a little more, so a statement larger than this travels alone.
const COMMAND_BYTES: usize = 4 * 1024 * 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub inserted: u64,
    pub matched: u64,
    pub modified: u64,
    pub upserted: u64,
    pub deleted: u64,
}

impl Counts {
    pub fn affected(self) -> u64 {
        self.inserted + self.matched + self.upserted + self.deleted
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.inserted += other.inserted;
        self.matched += other.matched;
        self.modified += other.modified;
        self.upserted += other.upserted;
        self.deleted += other.deleted;
    }
}

impl std::fmt::Display for Counts {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| std::fmt::Error)?)
    }
}

#[derive(Default)]
pub struct Outcome {
    pub counts: Counts,
    /// The statements that the server refused, by their index.
    pub refusals: Vec<(usize, Error)>,
    /// The `_id`s of the documents that upserts have created, by the statement's index.
    pub created: Vec<(usize, OwnedValue)>,
    /// A reply was lost and the statements ran again, so the counts are those of the last try.
    pub was_resent: bool,
}

impl Outcome {
    /// The counts, where any refusal is a failure.
    pub fn unless_refused(mut self) -> Result<Counts> {
        self.refusals.pop().map_or(Ok(self.counts), |(_, refusal)| Err(refusal))
    }

    /// Adds the outcome of some of the statements; `indexes` says which.
    pub fn absorb(&mut self, part: Self, indexes: &[usize]) {
        self.counts += part.counts;
        self.was_resent |= part.was_resent;
        self.created.extend(part.created.into_iter().map(|(index, id)| (indexes[index], id)));
        self.refusals
            .extend(part.refusals.into_iter().map(|(index, error)| (indexes[index], error)));
    }
}

/// A statement that deletes every match of the filter whose fields `filter` writes.
pub fn deletion(filter: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    raw::build(|statement| {
        raw::put_document(statement, "q", filter);
        raw::put_integer(statement, "limit", 0);
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Any,
    /// In order, going on after a refusal.
    Kept,
    /// In order, and nothing after a refusal.
    UntilRefusal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statement {
    Insert,
    UpdateOne,
    UpdateMany,
    DeleteOne,
    DeleteMany,
}

impl Statement {
    /// The command's name and the name of its list.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Insert => ("insert", "documents"),
            Self::UpdateOne | Self::UpdateMany => ("update", "updates"),
            Self::DeleteOne | Self::DeleteMany => ("delete", "deletes"),
        }
    }

    fn reach(self, statements: usize) -> Reach {
        match self {
            Self::UpdateMany | Self::DeleteMany => Reach::Unbounded,
            _ if statements == 1 => Reach::OneDocument,
            _ => Reach::Statements,
        }
    }

    fn counts(self, reply: &[u8]) -> Counts {
        let number = |key| {
            raw::get(reply, key).and_then(Value::as_integer).unwrap_or_default().unsigned_abs()
        };
        let n = number("n");
        match self {
            Self::Insert => Counts { inserted: n, ..Counts::default() },
            Self::DeleteOne | Self::DeleteMany => Counts { deleted: n, ..Counts::default() },
            Self::UpdateOne | Self::UpdateMany => {
                let upserted =
                    raw::get(reply, "upserted").map_or(0, |list| list.items().count() as u64);
                Counts {
                    matched: n.saturating_sub(upserted),
                    modified: number("nModified"),
                    upserted,
                    ..Counts::default()
                }
            }
        }
    }

    /// The server would put the current time in the place of a top-level `Timestamp(0, 0)`.
    fn has_empty_timestamp(self, statement: &[u8]) -> bool {
        let stored = match self {
            Self::Insert => Some(statement),
            _ => raw::get(statement, "u").and_then(Value::as_document),
        };
        let is_empty = |value: Value| value.kind == kind::TIMESTAMP && value.bytes == [0; 8];
        stored.is_some_and(|document| Value::document(document).items().any(is_empty))
    }
}

pub struct Writer<'a> {
    pub session: &'a mut Session,
    pub namespace: &'a Namespace,
    pub order: Order,
}

impl Writer<'_> {
    /// Writes statements of one kind.
    pub async fn write(&mut self, kind: Statement, statements: &[&[u8]]) -> Result<Outcome> {
        self.write_with(kind, statements, &[]).await
    }

    /// `options` are further elements for each command.
    pub async fn write_with(
        &mut self,
        kind: Statement,
        statements: &[&[u8]],
        options: &[u8],
    ) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        let mut done = 0;
        // What follows a refusal is sent again, so where refusals are many the commands get short.
        let mut most = usize::MAX;
        while done < statements.len() {
            let mut size = 0;
            let fitting = statements[done..].iter().take(most).take_while(|statement| {
                size += statement.len();
                size <= COMMAND_BYTES
            });
            let part = &statements[done..done + fitting.count().max(1)];
            let mut command = self.command(kind, part);
            command.body.extend_from_slice(options);
            let written = self.session.write(command, kind.reach(part.len()));
            let reply = written.await.map_err(|error| self.after(&outcome, error))?;
            for entry in raw::get(reply.as_bytes(), "upserted").unwrap_or(Value::NULL).items() {
                let index = raw::get(entry.bytes, "index").and_then(Value::as_integer);
                let created = index.zip(raw::get(entry.bytes, "_id"));
                outcome
                    .created
                    .extend(created.map(|(index, id)| (done + index as usize, id.into())));
            }
            outcome.counts += kind.counts(reply.as_bytes());
            let mut next = done + part.len();
            for (within, refusal) in classify::write_errors(reply.as_bytes()) {
                let index = done + within.min(part.len() - 1);
                outcome.refusals.push((index, refusal));
                match self.order {
                    Order::UntilRefusal => return Ok(outcome),
                    // The server has rolled it back.
                    _ if self.session.in_transaction() => return Ok(outcome),
                    _ if self.stops_at_refusal(kind) => next = index + 1,
                    _ => {}
                }
            }
            most =
                if next < done + part.len() { 2 * (next - done) } else { most.saturating_mul(2) };
            done = next;
        }
        trace::verbose(format_args!(
            "wrote {} statements to {}: {}",
            statements.len(),
            self.namespace,
            outcome.counts
        ));
        Ok(outcome)
    }

    /// Writes statements that do no harm twice, again if a reply is lost and the server cannot
    /// replay it.
    pub async fn write_again_if_lost(
        &mut self,
        kind: Statement,
        statements: &[&[u8]],
    ) -> Result<Outcome> {
        let (mut retries, mut effect) = (self.session.retries(), Effect::None);
        loop {
            match self.write(kind, statements).await {
                Ok(outcome) => {
                    return Ok(Outcome { was_resent: effect == Effect::Unknown, ..outcome });
                }
                Err(error) if self.session.should_repeat(&error) => {
                    effect = Effect::Unknown;
                    retries.pause(error).await?;
                }
                Err(error) => return Err(error.after(effect)),
            }
        }
    }

    /// A server stores the inserts of one command in their order whatever it is told, so only
    /// other statements pay a round trip for each refusal.
    fn stops_at_refusal(&self, kind: Statement) -> bool {
        self.order == Order::UntilRefusal
            || (self.order == Order::Kept && kind != Statement::Insert)
    }

    fn command(&self, kind: Statement, statements: &[&[u8]]) -> Command {
        let (name, list) = kind.names();
        let mut command = Command::on(self.namespace, name);
        command
            .body
            .reserve(statements.iter().map(|statement| statement.len() + 8).sum::<usize>() + 256);
        raw::put_array(
            &mut command.body,
            list,
            statements.iter().map(|statement| Value::document(statement)),
        );
        raw::put_bool(&mut command.body, "ordered", self.stops_at_refusal(kind));
        // Sent only when needed, since older servers refuse the field.
        if statements.iter().any(|statement| kind.has_empty_timestamp(statement)) {
            raw::put_bool(&mut command.body, "bypassEmptyTsReplacement", true);
        }
        command
    }

    /// Marks an error that ends a series of commands, whose `earlier` counts are lost with it.
    pub fn after(&self, earlier: &Outcome, error: Error) -> Error {
        let has_written = earlier.counts.affected() > 0 && !self.session.in_transaction();
        error.after(if has_written { Effect::Partial } else { Effect::None })
    }
}
