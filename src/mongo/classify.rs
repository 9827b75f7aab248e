//! The one place that decides what a failure from the driver or the server means: its exit code,
//! whether to try again, whether a write may have happened, and whether a record is at fault.
//!
//! It follows the MongoDB driver specifications for retryable reads and writes, transactions,
//! change streams, connection pooling and client backpressure. Where a reply has labels, they decide.

use mongodb::error::{
    ErrorKind, NO_WRITES_PERFORMED, RESUMABLE_CHANGE_STREAM_ERROR, RETRYABLE_ERROR,
    RETRYABLE_WRITE_ERROR, SYSTEM_OVERLOADED_ERROR, TRANSIENT_TRANSACTION_ERROR,
};

use crate::error::{Effect, Error, Kind, Result, Retry};
use crate::format::json;
use crate::format::raw::{self, Value};
use crate::runtime::trace::redact;

/// The server's error codes that the program acts on.
pub mod code {
    pub const UNAUTHORIZED: i32 = 13;
    pub const ILLEGAL_OPERATION: i32 = 20;
    pub const NAMESPACE_NOT_FOUND: i32 = 26;
    pub const INDEX_NOT_FOUND: i32 = 27;
    pub const CURSOR_NOT_FOUND: i32 = 43;
    pub const NAMESPACE_EXISTS: i32 = 48;
    pub const WRITE_CONCERN_TIMEOUT: i32 = 64;
    pub const INVALID_OPTIONS: i32 = 72;
    pub const WRITE_CONFLICT: i32 = 112;
    pub const FAILED_VALIDATION: i32 = 121;
    pub const QUERY_PLAN_KILLED: i32 = 175;
    pub const CURSOR_KILLED: i32 = 237;
    pub const SNAPSHOT_TOO_OLD: i32 = 239;
    pub const SNAPSHOT_UNAVAILABLE: i32 = 246;
    pub const STALE_CHUNK_HISTORY: i32 = 250;
    pub const NO_SUCH_TRANSACTION: i32 = 251;
    pub const TRANSACTION_TOO_LARGE: i32 = 257;
    pub const NOT_IN_TRANSACTION: i32 = 263;
    pub const HISTORY_LOST: i32 = 286;
    pub const TRANSACTION_TIMED_OUT: i32 = 290;
    pub const COLLECTION_UUID_MISMATCH: i32 = 361;
    pub const TEMPORARILY_UNAVAILABLE: i32 = 365;
    pub const TRANSACTION_TOO_LARGE_FOR_CACHE: i32 = 388;
    pub const NOT_WRITABLE_PRIMARY: i32 = 10107;
    pub const DUPLICATE_KEY: i32 = 11000;
    pub const INTERRUPTED: i32 = 11601;
    pub const UNKNOWN_STAGE: i32 = 40324;
}

/// A broken link inside the cluster, a shutdown, or an internal time limit.
const CONNECTION: &[i32] = &[6, 7, 89, 91, 262, 9001, 11600];
/// No primary, here or (133) in a shard; or no majority to read from yet (134).
const ELECTION: &[i32] = &[133, 134, 189, 10107, 11602, 13435, 13436];
/// A full cache (365), the server's rate limiter (462), and Cosmos DB's (16500).
const OVERLOAD: &[i32] = &[365, 462, 16500];
/// `maxTimeMS` and `killOp` can stop a write at any point.
const STOPPED: &[i32] = &[50, 11601];
/// An unknown mode (79), or more members than there are (100). No wait will meet these.
const UNSATISFIABLE_WRITE_CONCERN: &[i32] = &[79, 100];
/// The refusals that one record causes and that other records would not meet.
const ABOUT_A_RECORD: &[&[i32]] = &[
    // A duplicate key, or a validator.
    &[11000, 11001, 12582, 121],
    // A value or a field name that cannot be stored.
    &[2, 9, 14, 15, 22, 52, 53, 55, 56, 57],
    // An update that does not fit the stored document.
    &[28, 40, 66, 40400],
    // A document or a key that is too large.
    &[10003, 10334, 17280, 17419, 17420],
    // A shard key that is missing, is an array, or may not change.
    &[54, 61, 31025],
    // Arrays that an index cannot hold.
    &[171, 201, 16746, 16766, 7246301],
    // Values that a geospatial or a text index cannot hold.
    &[13026, 13027, 13067, 13068, 16754, 16755, 16756, 16804, 16808, 17261, 17262],
];

/// An error as the server sent it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("server error {code}")]
struct ServerError {
    code: i32,
    message: String,
    /// The whole reply, if this is its `writeConcernError`.
    reply: Option<Vec<u8>>,
}

impl Error {
    /// The server's code, if the server sent this error.
    pub fn code(&self) -> Option<i32> {
        self.cause::<ServerError>().map(|cause| cause.code)
    }

    pub fn has_code(&self, code: i32) -> bool {
        self.code() == Some(code)
    }

    fn has_code_among(&self, codes: &[i32]) -> bool {
        self.code().is_some_and(|code| codes.contains(&code))
    }

    /// For the few causes that the server tells apart only in words.
    fn server_says(&self, words: &str) -> bool {
        self.cause::<ServerError>().is_some_and(|cause| cause.message.contains(words))
    }
}

/// The error for a reply of `ok: 0`, or for an entry of `writeErrors`.
fn of_refusal(entry: &[u8]) -> Error {
    let code = raw::get(entry, "code").and_then(Value::as_integer).unwrap_or_default() as i32;
    let message = raw::get(entry, "errmsg")
        .map_or("the server refused".into(), |text| String::from_utf8_lossy(text.text()));
    if code == code::UNAUTHORIZED && message.contains("requires authentication") {
        let advice = "the server requires a login; give -USER and -PSWD, or a profile";
        return Error::new(Kind::Connect, advice);
    }
    let labels = raw::get(entry, "errorLabels").unwrap_or(Value::NULL);
    let has_label = |label| labels.items().any(|item| item.as_str() == Some(label));
    let retry = if ELECTION.contains(&code) {
        Retry::Election
    } else if CONNECTION.contains(&code) {
        Retry::Connection
    } else if has_label(SYSTEM_OVERLOADED_ERROR) || OVERLOAD.contains(&code) {
        Retry::Overload
    } else if has_label(TRANSIENT_TRANSACTION_ERROR)
        || matches!(code, code::WRITE_CONFLICT | code::NO_SUCH_TRANSACTION)
    {
        Retry::Transaction
    } else if has_label(RETRYABLE_WRITE_ERROR) {
        Retry::Connection
    } else if has_label(RESUMABLE_CHANGE_STREAM_ERROR)
        || matches!(code, code::CURSOR_NOT_FOUND | code::CURSOR_KILLED)
    {
        Retry::Cursor
    } else {
        Retry::Never
    };
    let is_connection = matches!(retry, Retry::Election | Retry::Connection);
    let was_not_started = has_label(NO_WRITES_PERFORMED)
        || (has_label(SYSTEM_OVERLOADED_ERROR) && has_label(RETRYABLE_ERROR))
        // A member that loses its office during a write sends this code too, but in other words.
        || (code == code::NOT_WRITABLE_PRIMARY
            && message == "not primary"
            && raw::get(entry, "ok").is_some());
    let may_have_started = is_connection
        || retry == Retry::Overload
        || code == code::WRITE_CONCERN_TIMEOUT
        || [STOPPED, UNSATISFIABLE_WRITE_CONCERN].iter().any(|codes| codes.contains(&code));
    let is_in_doubt =
        (may_have_started && !was_not_started) || raw::get(entry, "writeConcernError").is_some();

    let details = raw::get_path(entry, "errInfo.details")
        .map(|details| format!(": {}", redact::server_message(&json::describe(details))));
    let shown = redact::server_message(&message);
    let text = format!("{shown} (error {code}){}", details.unwrap_or_default());
    Error::new(if is_connection { Kind::Connect } else { Kind::Refused }, text)
        .with_retry(retry)
        .with_effect(if is_in_doubt { Effect::Unknown } else { Effect::None })
        .caused_by(ServerError { code, message: message.into_owned(), reply: None })
}

/// The server reports a write concern error after it has applied the write.
fn of_write_concern(reply: &[u8]) -> Option<Error> {
    let error = of_refusal(raw::get(reply, "writeConcernError")?.bytes);
    let cause = error.cause::<ServerError>().cloned();
    let cause = cause.map(|cause| ServerError { reply: Some(reply.to_vec()), ..cause });
    let error = cause.into_iter().fold(error, Error::caused_by);
    Some(error.at("the write was not acknowledged").with_effect(Effect::Unknown))
}

/// The reply to a write that the primary applied, and whose write concern was not met.
pub fn unacknowledged_reply(error: &Error) -> Option<&[u8]> {
    error.cause::<ServerError>()?.reply.as_deref()
}

/// The statements that a reply of `ok: 1` refuses, by their index in the command.
pub fn write_errors(reply: &[u8]) -> impl Iterator<Item = (usize, Error)> {
    raw::get(reply, "writeErrors").unwrap_or(Value::NULL).items().map(|entry| {
        let index = raw::get(entry.bytes, "index").and_then(Value::as_integer);
        (index.unwrap_or_default() as usize, of_refusal(entry.bytes))
    })
}

/// Fails if a reply of `ok: 1` leaves the outcome of any statement open.
pub fn check_acknowledged(reply: &[u8]) -> Result<()> {
    let open = write_errors(reply).map(|(_, error)| error).find(Error::is_in_doubt);
    open.or_else(|| of_write_concern(reply)).map_or(Ok(()), Err)
}

/// The error for a command that failed, with the effect that it has if the command writes.
/// The driver's own `Display` appends a dump of the reply, so it is never used.
pub fn of_command(failure: mongodb::error::Error) -> Error {
    let reply = failure.server_response().map(|reply| reply.as_bytes());
    let error = match &*failure.kind {
        ErrorKind::Command(refusal) => {
            let bare = bson::rawdoc! { "code": refusal.code, "errmsg": refusal.message.as_str() };
            return of_refusal(reply.unwrap_or(bare.as_bytes()));
        }
        ErrorKind::Write(_) if let Some(error) = reply.and_then(of_write_concern) => return error,
        ErrorKind::Io(cause) if cause.kind() == std::io::ErrorKind::ConnectionRefused => {
            Error::disconnected(cause.to_string())
        }
        ErrorKind::Io(cause) => lost_reply(format!("the connection broke: {cause}")),
        // When a server stops answering its monitor, the driver interrupts commands in flight.
        ErrorKind::ConnectionPoolCleared { .. } => lost_reply("the server stopped answering"),
        ErrorKind::ServerSelection { .. } => {
            Error::disconnected("no suitable server answered in time")
        }
        ErrorKind::DnsResolve { message, .. } => Error::disconnected(message),
        ErrorKind::Authentication { message, .. }
        | ErrorKind::InvalidTlsConfig { message, .. }
        | ErrorKind::IncompatibleServer { message, .. } => Error::new(Kind::Connect, message),
        ErrorKind::InvalidArgument { message, .. } => Error::usage(message),
        // Such as a reply that cannot be read, which says nothing about the write.
        other => Error::local(other.to_string()).with_effect(Effect::Unknown),
    };
    error.caused_by(failure)
}

/// The command may have been sent, and no answer came.
pub fn lost_reply(message: impl Into<String>) -> Error {
    Error::disconnected(message).with_effect(Effect::Unknown)
}

impl From<mongodb::error::Error> for Error {
    /// For a failure of anything that does not write.
    fn from(failure: mongodb::error::Error) -> Self {
        of_command(failure).with_effect(Effect::None)
    }
}

/// Whether a failed commit proves that the transaction is rolled back. No other answer does,
/// since the driver asks twice and may report only its second answer.
pub fn proves_rollback(commit: &Error) -> bool {
    commit.has_code(code::NO_SUCH_TRANSACTION) && !commit.is_in_doubt()
}

pub fn is_unsatisfiable_write_concern(error: &Error) -> bool {
    error.has_code_among(UNSATISFIABLE_WRITE_CONCERN)
}

/// Whether a refusal is the record's own fault. Only then may the record be rejected.
pub fn is_about_record(refusal: &Error) -> bool {
    ABOUT_A_RECORD.iter().any(|codes| refusal.has_code_among(codes))
}

/// Whether work that can continue from a checkpoint, and can check what it has written, should do so.
pub fn can_resume(error: &Error) -> bool {
    error.retry != Retry::Never
        || error.has_code(code::INTERRUPTED)
        || (error.is_in_doubt() && !is_unsatisfiable_write_concern(error))
}

/// Whether the server says that a transaction needs more room than it has.
pub fn is_too_large(error: &Error) -> bool {
    matches!(
        error.code(),
        Some(code::TRANSACTION_TOO_LARGE | code::TRANSACTION_TOO_LARGE_FOR_CACHE)
    )
}

/// Whether the storage engine rolled a transaction back to free its cache.
pub fn was_evicted(error: &Error) -> bool {
    error.has_code(code::TEMPORARILY_UNAVAILABLE)
        || (error.has_code(code::WRITE_CONFLICT) && error.server_says("oldest pinned transaction"))
}

pub fn is_unknown_stage(error: &Error, stage: &str) -> bool {
    error.has_code(code::UNKNOWN_STAGE) && error.server_says(stage)
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    fn reply(code: i32, message: &str, labels: &[&str]) -> Error {
        let labels: bson::RawArrayBuf = labels.iter().copied().collect();
        let reply = rawdoc! { "ok": 0, "code": code, "errmsg": message, "errorLabels": labels };
        of_refusal(reply.as_bytes())
    }

    #[test]
    fn codes_and_labels_decide_each_fact() {
        let overloaded = [SYSTEM_OVERLOADED_ERROR, RETRYABLE_ERROR];
        for (error, exit_code, retry) in [
            (reply(11000, "", &[]), 5, Retry::Never),
            (reply(371, "", &[]), 5, Retry::Never),
            (reply(11601, "", &[]), 8, Retry::Never),
            (reply(64, "", &[]), 8, Retry::Never),
            (reply(11602, "", &[]), 8, Retry::Election),
            (reply(10107, "not primary", &[]), 3, Retry::Election),
            (reply(10107, "Not primary while writing to d.c", &[]), 8, Retry::Election),
            (reply(91, "", &[RETRYABLE_WRITE_ERROR, NO_WRITES_PERFORMED]), 3, Retry::Connection),
            (reply(9999, "", &[RETRYABLE_WRITE_ERROR]), 8, Retry::Connection),
            (reply(9999, "", &overloaded), 5, Retry::Overload),
            (reply(9999, "", &overloaded[..1]), 8, Retry::Overload),
            (reply(24, "", &[TRANSIENT_TRANSACTION_ERROR]), 5, Retry::Transaction),
            (reply(317, "", &[RESUMABLE_CHANGE_STREAM_ERROR]), 5, Retry::Cursor),
            (reply(317, "", &[]), 5, Retry::Never),
        ] {
            assert_eq!((error.exit_code(), error.retry), (exit_code, retry), "{error}");
        }
    }

    #[test]
    fn only_listed_refusals_are_about_a_record() {
        for (code, expected) in
            [(11000, true), (121, true), (371, false), (133, false), (16500, false), (9999, false)]
        {
            assert_eq!(is_about_record(&reply(code, "", &[])), expected, "{code}");
        }
    }

    #[test]
    fn a_reply_of_ok_can_leave_the_outcome_open() {
        let entry = |code: i32| rawdoc! { "index": 0, "code": code, "errmsg": "not primary" };
        let refusing = |code| rawdoc! { "ok": 1, "writeErrors": [entry(11000), entry(code)] };
        assert!(check_acknowledged(refusing(121).as_bytes()).is_ok());
        for open in [refusing(133), refusing(10107), rawdoc! { "writeConcernError": entry(100) }] {
            assert!(check_acknowledged(open.as_bytes()).unwrap_err().is_in_doubt());
        }
    }

    #[test]
    fn a_missing_transaction_proves_a_rollback_only_if_acknowledged() {
        let unacknowledged = rawdoc! { "ok": 0, "code": 251, "writeConcernError": { "code": 64 } };
        assert!(proves_rollback(&reply(251, "", &[])));
        assert!(!proves_rollback(&of_refusal(unacknowledged.as_bytes())));
        assert!(!proves_rollback(&reply(462, "", &[SYSTEM_OVERLOADED_ERROR, RETRYABLE_ERROR])));
    }
}
