//! What can go wrong. An error holds three separate facts: its [`Kind`], whether a [`Retry`] may
//! help, and its [`Effect`] on stored data. For MongoDB, `mongo::classify` decides all three.

use std::fmt::Display;
use std::io;
use std::sync::Arc;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Local I/O, or a handler.
    Local,
    Usage,
    /// The server cannot be reached or logged in to, or the connection broke.
    Connect,
    Input,
    /// The server answered with an error.
    Refused,
    Rejects,
    Expectation,
    Interrupted,
    /// The reader of standard output has gone, which ends a read quietly.
    ClosedPipe,
}

/// Why another try may succeed. Whether one is safe depends on the [`Effect`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    Never,
    /// The connection broke, or no server was available.
    Connection,
    /// The replica set has no primary at the moment.
    Election,
    /// The server is overloaded, or is throttling this client.
    Overload,
    /// The server rolled the transaction back, and the whole of it can run again.
    Transaction,
    /// The cursor is gone, and a new one can continue from a saved position.
    Cursor,
}

/// What a failed write has done to stored data, beyond the counts that were reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// Proven to be nothing.
    None,
    /// The server has stopped working on it, and some documents may stay changed.
    Partial,
    /// It may have been applied, and may even still be running.
    Unknown,
}

type Cause = Arc<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: Kind,
    pub retry: Retry,
    pub effect: Effect,
    /// For people. Code decides by the other fields.
    pub message: String,
    /// The lower-level error. It is never shown, since it may quote a secret.
    #[source]
    cause: Option<Cause>,
}

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { kind, retry: Retry::Never, effect: Effect::None, message, cause: None }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(Kind::Usage, message)
    }

    pub fn input(message: impl Into<String>) -> Self {
        Self::new(Kind::Input, message)
    }

    pub fn local(message: impl Into<String>) -> Self {
        Self::new(Kind::Local, message)
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(Kind::Refused, message)
    }

    /// A failure to reach the server that may pass.
    pub fn disconnected(message: impl Into<String>) -> Self {
        Self::new(Kind::Connect, message).with_retry(Retry::Connection)
    }

    pub fn interrupted() -> Self {
        Self::new(Kind::Interrupted, "interrupted")
    }

    pub fn with_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    pub fn with_retry(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }

    pub fn with_effect(self, effect: Effect) -> Self {
        Self { effect, ..self }
    }

    /// Adds the effect of an earlier try, which a later failure does not undo.
    pub fn after(self, earlier: Effect) -> Self {
        Self { effect: self.effect.max(earlier), ..self }
    }

    /// The failure to report of two: the earlier, unless only this one has an unknown outcome.
    pub fn or_earlier(self, earlier: Option<Self>) -> Self {
        earlier.filter(|earlier| earlier.is_in_doubt() || !self.is_in_doubt()).unwrap_or(self)
    }

    pub fn with_message(self, message: impl Into<String>) -> Self {
        Self { message: message.into(), ..self }
    }

    pub fn caused_by(self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { cause: Some(Arc::new(cause)), ..self }
    }

    pub fn cause<T: std::error::Error + 'static>(&self) -> Option<&T> {
        self.cause.as_deref()?.downcast_ref()
    }

    /// Says where it happened, before the cause.
    pub fn at(self, place: impl Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    /// Adds a line after the cause: what state things are in, or what to do next.
    pub fn then(self, line: impl Display) -> Self {
        Self { message: format!("{}\n{line}", self.message), ..self }
    }

    /// Whether the same command may succeed a little later.
    pub fn is_transient(&self) -> bool {
        matches!(self.retry, Retry::Connection | Retry::Election | Retry::Overload)
    }

    /// Whether a read may go on with a new cursor.
    pub fn allows_new_cursor(&self) -> bool {
        self.is_transient() || self.retry == Retry::Cursor
    }

    pub fn is_in_doubt(&self) -> bool {
        self.effect == Effect::Unknown
    }

    pub fn first_line(&self) -> &str {
        self.message.lines().next().unwrap_or_default()
    }

    pub fn exit_code(&self) -> i32 {
        match self.kind {
            _ if self.is_in_doubt() => 8,
            Kind::ClosedPipe => 0,
            Kind::Local => 1,
            Kind::Usage => 2,
            Kind::Connect => 3,
            Kind::Input => 4,
            Kind::Refused => 5,
            Kind::Rejects => 6,
            Kind::Expectation => 7,
            Kind::Interrupted => 130,
        }
    }

    /// The message that ends a run, with the effect that nothing has resolved.
    pub fn report(&self) -> String {
        let effect = match self.effect {
            Effect::None => "",
            Effect::Partial => {
                "\nThere was no transaction: any documents written before the failure stay changed, \
                 and not all of them are counted"
            }
            Effect::Unknown => {
                "\nThe write may or may not have been applied; look before running it again"
            }
        };
        format!("{}{effect}", self.message)
    }
}

pub trait IoContext<T> {
    /// Turns an I/O error into "cannot `action`: cause".
    fn cannot(self, action: impl Display) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn cannot(self, action: impl Display) -> Result<T> {
        self.map_err(|error| {
            let kind = match error.kind() {
                io::ErrorKind::BrokenPipe => Kind::ClosedPipe,
                io::ErrorKind::InvalidData => Kind::Input,
                _ => Kind::Local,
            };
            Error::new(kind, format!("cannot {action}: {error}")).caused_by(error)
        })
    }
}

/// "1 document", "2 documents".
pub fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The candidate that `name` is probably a misspelling or an abbreviation of.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let length = name.chars().count();
    let allowed_edits = (length / 3).clamp(1, 3);
    let near = candidates.into_iter().filter_map(|candidate| {
        let folded = candidate.to_lowercase();
        let edits = strsim::damerau_levenshtein(&name, &folded);
        let is_abbreviation = length >= 3 && folded.starts_with(&name);
        (is_abbreviation || (edits <= allowed_edits && edits < length))
            .then_some((edits, candidate))
    });
    near.min_by_key(|(edits, _)| *edits).map(|(_, candidate)| candidate)
}

/// "; the nearest is X", or nothing if no candidate is near.
pub fn suggestion<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(name, candidates).map_or_default(|near| format!("; the nearest is {near}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubt_outweighs_the_kind_and_survives_a_later_failure() {
        let error = Error::refused("no").after(Effect::Unknown).after(Effect::None).at("rule 1");
        assert_eq!(error.exit_code(), 8);
        assert!(error.report().starts_with("rule 1: no\nThe write may or may not"));
        assert_eq!(error.with_effect(Effect::Partial).exit_code(), 5);
    }

    #[test]
    fn only_a_near_name_is_suggested() {
        let names = ["drop", "delete", "qty", "database"];
        for (name, near) in [
            ("dryrun", None),
            ("QYT", Some("qty")),
            ("del", Some("delete")),
            ("databse", Some("database")),
            ("x", None),
        ] {
            assert_eq!(nearest(name, names), near, "{name}");
        }
    }
}
