//! `command`: one database command, sent once and as it is.

use std::time::Duration;

use crate::connect::Endpoint;
use crate::error::{Effect, Error, IoContext, Kind, Result, plural};
use crate::format::print::{Accept, JsonEncoder, JsonForm, Layout, Printer, WRITING};
use crate::format::raw::{self, Value};
use crate::mongo::query::Query;
use crate::mongo::server::Server;
use crate::mongo::session::{Command, Session};
use crate::mongo::{classify, fetch};
use crate::runtime::retry::RetryPolicy;
use crate::runtime::signal::{self, Shield};

/// The commands that only read, and answer with a cursor.
const CURSOR_COMMANDS: [&str; 6] = [
    "aggregate",
    "checkMetadataConsistency",
    "find",
    "listCollections",
    "listIndexes",
    "listSearchIndexes",
];
/// Other common commands that only read. Any that is in neither list may write.
const READ_COMMANDS: [&str; 13] = [
    "buildInfo",
    "collStats",
    "count",
    "currentOp",
    "dbHash",
    "dbStats",
    "distinct",
    "explain",
    "hello",
    "listDatabases",
    "ping",
    "replSetGetStatus",
    "serverStatus",
];
const FIRST_ELECTION: Duration = Duration::from_secs(60);

pub struct DatabaseCommand {
    pub target: Endpoint,
    pub retry: RetryPolicy,
    pub database: String,
    pub document: Vec<u8>,
    pub form: JsonForm,
}

pub async fn run(mut options: DatabaseCommand) -> Result<()> {
    // Otherwise the driver would send it again to an overloaded server.
    options.target.uri.retry_writes = Some(false);
    let server = Server::connect_to_any(&options.target, options.retry).await?;
    let mut session = Session::start(&server).await?;
    let document = &options.document[..];
    let mut command = Command::from_document(&options.database, document);
    let name = command.name.to_string();
    let stages = raw::get(document, "pipeline").unwrap_or(Value::NULL).items();
    let pipeline = Some(stages.map(|stage| stage.bytes.to_vec()).collect());
    let is_explained = raw::get(document, "explain").is_some_and(Value::is_true);
    let stores_results = name == "aggregate"
        && !is_explained
        && Query { pipeline, ..Query::default() }.stores_results();
    if name == "aggregate" && !is_explained && raw::get(document, "cursor").is_none() {
        raw::put_document(&mut command.body, "cursor", |_| ());
    }
    let as_read = |error: Error| as_refusal(error.with_effect(Effect::None));
    if CURSOR_COMMANDS.contains(&name.as_str()) && !is_explained && !stores_results {
        let cursor = session.open_once(command, fetch::PACE).await.map_err(as_read)?;
        let printed = fetch::drain(&mut session, cursor, printer(options.form)?).await?;
        return printed.finish().map(drop);
    }
    if READ_COMMANDS.contains(&name.as_str()) || is_explained {
        let reply = session.send(command).await.map_err(as_read)?;
        return print_reply(reply.as_bytes(), options.form);
    }
    let _shield = Shield::up();
    let reply = session.write_once(command).await.map_err(as_refusal)?;
    let printed = match stores_results {
        true => printer(options.form).and_then(Printer::finish).map(drop),
        false => print_reply(reply.as_bytes(), options.form),
    };
    check_write(reply.as_bytes())?;
    // The next line of a script would otherwise meet a set that has no primary yet.
    if name == "replSetInitiate" {
        let patience = options.target.startup_wait.unwrap_or_default().max(FIRST_ELECTION);
        signal::unless_raised(server.await_first_election(patience)).await??;
    }
    printed
}

/// Any answer of `ok: 0` is a refusal here, also one that other verbs would wait out.
fn as_refusal(error: Error) -> Error {
    if error.code().is_some() { error.with_kind(Kind::Refused) } else { error }
}

fn check_write(reply: &[u8]) -> Result<()> {
    classify::check_acknowledged(reply)?;
    if let Some((index, error)) = classify::write_errors(reply).next() {
        return Err(error.at(format_args!("statement {}", index + 1)));
    }
    // `bulkWrite` lists its errors in a cursor.
    match raw::get(reply, "nErrors").and_then(Value::as_integer) {
        Some(count @ 1..) => {
            Err(Error::refused(format!("the server refused {}", plural(count as u64, "statement"))))
        }
        _ => Ok(()),
    }
}

fn printer(form: JsonForm) -> Result<Printer<std::fs::File>> {
    Ok(Printer::new(JsonEncoder::new(form), crate::runtime::platform::stdout().cannot(WRITING)?))
}

fn print_reply(reply: &[u8], form: JsonForm) -> Result<()> {
    // These are for the driver, and the first holds a signature.
    let is_bookkeeping = |key: &[u8]| matches!(key, b"$clusterTime" | b"operationTime");
    let reply = raw::build(|out| {
        let fields = raw::elements(reply).filter(|(key, _)| !is_bookkeeping(key));
        fields.for_each(|(key, value)| raw::put(out, key, value));
    });
    let mut printer = printer(JsonForm { layout: Layout::Lines, ..form })?;
    printer.accept(&reply)?;
    printer.finish().map(drop)
}
