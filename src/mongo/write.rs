//! The writer: statements go out as write commands, and each gets an outcome.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::Namespace;
use super::session::{Command, Session, error_in};
use crate::error::{Error, Kind, Result};
use crate::format::raw::{self, Value, kind};
use crate::trace;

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
}

impl Outcome {
    /// Adds the outcome of some of the statements; `indexes` says which.
    pub fn absorb(&mut self, part: Self, indexes: &[usize]) {
        self.counts += part.counts;
        self.refusals
            .extend(part.refusals.into_iter().map(|(index, error)| (indexes[index], error)));
    }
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
    /// Writes statements of one kind. [`Kind::Lost`] means that some may have been applied;
    /// a caller that cannot find out passes the error through [`Writer::give_up`].
    pub async fn write(&mut self, kind: Statement, statements: &[&[u8]]) -> Result<Outcome> {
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
            let replayable = !matches!(kind, Statement::UpdateMany | Statement::DeleteMany);
            let reply = self.session.write(self.command(kind, part), replayable).await?;
            outcome.counts += kind.counts(reply.as_bytes());
            let mut next = done + part.len();
            for entry in raw::get(reply.as_bytes(), "writeErrors").unwrap_or(Value::NULL).items() {
                let within =
                    raw::get(entry.bytes, "index").and_then(Value::as_integer).unwrap_or_default();
                let index = done + (within as usize).min(part.len() - 1);
                outcome.refusals.push((index, error_in(entry.bytes)));
                match self.order {
                    Order::UntilRefusal => return Ok(outcome),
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
    /// replay it. Also returns whether that happened, which makes the counts those of the last try.
    pub async fn write_again_if_lost(
        &mut self,
        kind: Statement,
        statements: &[&[u8]],
    ) -> Result<(Outcome, bool)> {
        let (mut retries, mut was_resent) = (self.session.retries(), false);
        loop {
            match self.write(kind, statements).await {
                Err(error) if error.kind == Kind::Lost && !self.session.replays_writes() => {
                    was_resent = true;
                    retries.pause(error).await.map_err(|error| self.give_up(error))?;
                }
                outcome => {
                    return outcome
                        .map(|outcome| (outcome, was_resent))
                        .map_err(|error| self.give_up(error));
                }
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

    /// A lost reply leaves a write in doubt, unless a transaction will undo it anyway.
    pub fn give_up(&self, error: Error) -> Error {
        if error.kind == Kind::Lost && !self.session.in_transaction() {
            error.outcome_unknown()
        } else {
            error
        }
    }
}
