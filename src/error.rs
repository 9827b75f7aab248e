//! What can go wrong, and the exit code that each kind of failure gets.

use std::fmt::Display;
use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Local I/O, or a handler.
    Local,
    Usage,
    /// A connection or login that trying again will not mend.
    Connect,
    /// No server was available, so the command was never sent.
    Unreachable,
    /// The connection broke or the primary changed. The command may have run.
    Lost,
    Input,
    /// The server said no, with this error code.
    Refused(i32),
    /// The server rolled the transaction back with this code; running it again may work.
    RolledBack(i32),
    /// The server gave up on a write of many documents, and some may stay changed.
    RefusedMidway,
    Rejects,
    Expectation,
    OutcomeUnknown,
    Interrupted,
    /// The reader of standard output has gone, which ends a read quietly.
    ClosedPipe,
}

impl Kind {
    pub fn exit_code(self) -> i32 {
        match self {
            Self::ClosedPipe => 0,
            Self::Local => 1,
            Self::Usage => 2,
            Self::Connect | Self::Unreachable | Self::Lost => 3,
            Self::Input => 4,
            Self::Refused(_) | Self::RolledBack(_) | Self::RefusedMidway => 5,
            Self::Rejects => 6,
            Self::Expectation => 7,
            Self::OutcomeUnknown => 8,
            Self::Interrupted => 130,
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: Kind,
    pub message: String,
}

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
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

    pub fn interrupted() -> Self {
        Self::new(Kind::Interrupted, "interrupted")
    }

    pub fn with_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    pub fn outcome_unknown(self) -> Self {
        self.with_kind(Kind::OutcomeUnknown)
            .then("The write may or may not have been applied; look before running it again")
    }

    /// Says where it happened, before the cause.
    pub fn at(self, place: impl Display) -> Self {
        Self::new(self.kind, format!("{place}: {}", self.message))
    }

    /// Adds a line after the cause: what state things are in, or what to do next.
    pub fn then(self, line: impl Display) -> Self {
        Self::new(self.kind, format!("{}\n{line}", self.message))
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
            Error::new(kind, format!("cannot {action}: {error}"))
        })
    }
}

/// "1 document", "2 documents".
pub fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The candidate that `name` is most likely a misspelling of.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let likeness = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        strsim::jaro_winkler(&name, &candidate)
            + strsim::normalized_damerau_levenshtein(&name, &candidate)
    };
    candidates.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}
