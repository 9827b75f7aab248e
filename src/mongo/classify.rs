//! The one place that decides what a failure from the driver or the server means.

use mongodb::error::{ErrorKind, TRANSIENT_TRANSACTION_ERROR, WriteFailure};

use crate::error::{Error, Kind};

/// The server's error codes that the program acts on.
pub mod code {
    pub const UNAUTHORIZED: i32 = 13;
    pub const ILLEGAL_OPERATION: i32 = 20;
    pub const NAMESPACE_NOT_FOUND: i32 = 26;
    pub const INDEX_NOT_FOUND: i32 = 27;
    pub const CURSOR_NOT_FOUND: i32 = 43;
    pub const NAMESPACE_EXISTS: i32 = 48;
    pub const NO_MATCHING_DOCUMENT: i32 = 47;
    pub const INVALID_OPTIONS: i32 = 72;
    pub const WRITE_CONFLICT: i32 = 112;
    pub const FAILED_VALIDATION: i32 = 121;
    pub const CURSOR_KILLED: i32 = 237;
    pub const SNAPSHOT_TOO_OLD: i32 = 239;
    pub const SNAPSHOT_UNAVAILABLE: i32 = 246;
    pub const STALE_CHUNK_HISTORY: i32 = 250;
    pub const NO_SUCH_TRANSACTION: i32 = 251;
    pub const TRANSACTION_TOO_LARGE: i32 = 257;
    pub const NOT_IN_TRANSACTION: i32 = 263;
    pub const HISTORY_LOST: i32 = 286;
    pub const TRANSACTION_TIMED_OUT: i32 = 290;
    pub const TEMPORARILY_UNAVAILABLE: i32 = 365;
    pub const TRANSACTION_TOO_LARGE_FOR_CACHE: i32 = 388;
    pub const DUPLICATE_KEY: i32 = 11000;
    pub const INTERRUPTED: i32 = 11601;
    pub const UNKNOWN_STAGE: i32 = 40324;
}

/// A broken link, a shutdown or a change of primary, as the retryable reads and writes
/// specifications list them.
const LOST: [i32; 13] = [6, 7, 89, 91, 134, 189, 262, 9001, 10107, 11600, 11602, 13435, 13436];

/// The error that a code and message in a reply stand for.
pub fn from_reply(code: i32, message: &str) -> Error {
    let message = if message.is_empty() { "the server refused" } else { message };
    if code == code::UNAUTHORIZED && message.contains("requires authentication") {
        return Error::new(
            Kind::Connect,
            "the server requires a login; give -USER and -PSWD, or a profile",
        );
    }
    let kind = if LOST.contains(&code) { Kind::Lost } else { Kind::Refused(code) };
    Error::new(kind, format!("{message} (error {code})"))
}

/// Whether the same command may work on a new connection or a new primary.
pub fn is_passing(error: &Error) -> bool {
    matches!(error.kind, Kind::Lost | Kind::Unreachable)
}

/// Fails for a refusal that any record would have met, and that is no reason to reject this one:
/// no right, no time, no space, a killed operation, a server under strain or a dropped collection.
pub fn check_is_about_record(refusal: &Error) -> Result<(), Error> {
    const ABOUT_THE_SERVER: [i32; 14] =
        [13, 24, 26, 50, 73, 112, 146, 166, 175, 251, 365, 8000, 11601, 14031];
    match refusal.kind {
        Kind::Refused(code) if !ABOUT_THE_SERVER.contains(&code) => Ok(()),
        _ => Err(refusal.clone()),
    }
}

impl From<mongodb::error::Error> for Error {
    /// The driver's own `Display` appends a dump of the reply, so only the kind is shown.
    fn from(failure: mongodb::error::Error) -> Self {
        let error = match &*failure.kind {
            ErrorKind::Command(refusal) => from_reply(refusal.code, &refusal.message),
            ErrorKind::Write(WriteFailure::WriteConcernError(refusal)) => {
                from_reply(refusal.code, &refusal.message)
            }
            ErrorKind::Io(cause) => Self::new(Kind::Lost, format!("the connection broke: {cause}")),
            ErrorKind::ServerSelection { .. } => {
                Self::new(Kind::Unreachable, "no suitable server answered in time")
            }
            ErrorKind::ConnectionPoolCleared { .. } => {
                Self::new(Kind::Unreachable, "the connection broke")
            }
            ErrorKind::DnsResolve { message, .. } => Self::new(Kind::Unreachable, message),
            ErrorKind::Authentication { message, .. }
            | ErrorKind::InvalidTlsConfig { message, .. }
            | ErrorKind::IncompatibleServer { message, .. } => Self::new(Kind::Connect, message),
            ErrorKind::InvalidArgument { message, .. } => Self::usage(message),
            other => Self::local(other.to_string()),
        };
        match error.kind {
            Kind::Refused(code) if failure.contains_label(TRANSIENT_TRANSACTION_ERROR) => {
                error.with_kind(Kind::RolledBack(code))
            }
            _ => error,
        }
    }
}
