//! The flags of `get`, `put` and each rule, and the checks that make a [`Call`] of them.

use std::io::Read;
use std::num::NonZeroU64;

use clap::{Args, ValueEnum};

use super::connection::ConnectionFlags;
use super::query::{ArgumentFlags, JsonSetting, QueryFlags};
use super::values::{self, Quantity, StyleName};
use crate::command::adapter::{
    Action, Answer, Call, Data, Expect, Input, Listen, RulePlace, Scope, Source,
};
use crate::error::{Error, IoContext, Result};
use crate::format::json::Dialect;
use crate::format::print::{JsonForm, Layout};
use crate::format::window::MAX_RECORD_TEXT;
use crate::mongo::arguments::Context;
use crate::mongo::query::Query;
use crate::mongo::update::Update;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum ScopeName {
    Map,
    Card,
    Burst,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum OnFailure {
    Rollback,
    Commit,
}

#[derive(Args)]
pub struct AdapterFlags {
    #[command(flatten)]
    connection: ConnectionFlags,
    #[command(flatten)]
    query: QueryFlags,
    #[command(flatten)]
    arguments: ArgumentFlags,
    #[command(flatten)]
    results: ResultFlags,
    #[command(flatten)]
    write: WriteFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Results")]
struct ResultFlags {
    /// Documents to return; S is all. Default 1, but all with -LIM, -BURST, -PIPELINE or -COUNT
    #[arg(long, visible_alias = "quantity", value_name = "N|S", value_parser = values::quantity)]
    qty: Option<Quantity>,
    /// One array a line, of at most N documents each
    #[arg(long, value_name = "N", value_parser = values::count)]
    burst: Option<u64>,
    /// Wait this long for a match; S is forever
    #[arg(long, visible_alias = "listen", value_name = "SECONDS|S", value_parser = values::listen)]
    lsn: Option<Listen>,
    /// Bare documents, one a line, instead of an array
    #[arg(long)]
    sdf: bool,
    /// Print only the number of matches
    #[arg(long)]
    count: bool,
    /// Output style. Default relaxed; exact reads back to the same bytes
    #[arg(long, ignore_case = true)]
    json: Option<StyleName>,
    /// Indent the output
    #[arg(long)]
    pretty: bool,
    /// Unless exactly N (N+: at least N) documents are returned or affected, undo and exit 7
    #[arg(long, value_name = "N|N+", value_parser = values::expect)]
    expect: Option<Expect>,
}

#[derive(Args)]
#[command(next_help_heading = "Writing")]
struct WriteFlags {
    /// Apply DATA to every match of -Q: operators, a pipeline, or with -ONE a replacement
    #[arg(long, conflicts_with = "delete")]
    update: bool,
    /// Delete every match of -Q
    #[arg(long)]
    delete: bool,
    /// Only the first match. With get, return it: a queue
    #[arg(long)]
    one: bool,
    /// Insert if nothing matches
    #[arg(long)]
    upsert: bool,
    /// Commit at once, outside any transaction
    #[arg(long)]
    now: bool,
    /// What a failure undoes: all rules (default), one rule, or -BURST documents
    #[arg(long, ignore_case = true)]
    scope: Option<ScopeName>,
    /// With commit, keep what succeeded. Default rollback
    #[arg(long, ignore_case = true)]
    onfailure: Option<OnFailure>,
    /// Print what would be matched and written, and change nothing
    #[arg(long)]
    dryrun: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Get,
    Put,
}

/// Everything about a call that is not a flag.
pub struct Request {
    pub function: Function,
    pub data: Option<Data<String>>,
    pub rule: Option<RulePlace>,
    pub is_nested: bool,
}

/// The DATA among a command line's operands. A stray word is not shown: it may be half a password.
pub fn data_among(mut operands: Vec<String>) -> Result<Option<String>> {
    let data = operands.pop();
    let is_data = |data: &str| {
        let data = data.trim_start_matches('\u{FEFF}').trim_start();
        matches!(data, "" | "-")
            || data.starts_with(['{', '[', '/'])
            || data.to_lowercase().starts_with("file:")
    };
    let is_path = data.as_deref().is_some_and(|data| std::path::Path::new(data).is_file());
    if !operands.is_empty() {
        return Err(Error::usage(
            "there are words that belong to no flag; put JSON, and values with spaces, in single quotes",
        ));
    } else if is_path {
        return Err(Error::usage(
            "DATA names a file; write file://PATH, or send it on standard input",
        ));
    } else if data.as_deref().is_some_and(|data| !is_data(data)) {
        return Err(Error::usage(
            "a word belongs to no flag and is not DATA, which is JSON, a file: URL, or - for standard input").then("Put JSON, and values with spaces, in single quotes"));
    }
    Ok(data)
}

fn refuse_if(condition: bool, message: &str) -> Result<()> {
    if condition { Err(Error::usage(message)) } else { Ok(()) }
}

impl AdapterFlags {
    pub fn into_call(self, request: Request) -> Result<Call> {
        let Self { connection, query: query_flags, arguments, results, write } = self;
        let connection = connection.check()?;
        let namespace = connection.namespace()?;
        let setting = arguments.check()?;
        let mut query = query_flags.check(&setting)?;
        let Request { function, rule, is_nested, .. } = request;
        let action = write.action(request, &query, setting)?;

        let implies_all = query_flags.limit.is_some()
            || results.burst.is_some()
            || query.pipeline.is_some()
            || results.count;
        let has_default_quantity = results.qty.is_none() && !implies_all;
        if let Some(Quantity::AtMost(quantity)) = results.qty {
            query.limit = Some(query.limit.map_or(quantity, |limit| limit.min(quantity)));
        }
        let listen = results.lsn.unwrap_or(Listen::No);
        let burst = results.burst.and_then(NonZeroU64::new);
        let inserts = matches!(action, Action::Insert(_));
        refuse_if(
            inserts && listen != Listen::No,
            "-LSN waits for a match, which an insert does not need",
        )?;
        refuse_if(
            query.stores_results() && listen != Listen::No,
            "-LSN cannot wait on a pipeline that stores its results",
        )?;
        refuse_if(
            is_nested && results.count,
            "a nested GET hands over documents, so it cannot take -COUNT",
        )?;
        refuse_if(function == Function::Put && results.count, "-COUNT belongs to get")?;
        let scope = write.scope(burst, inserts)?;
        refuse_if(
            matches!(scope, Scope::Burst(_)) && results.expect.is_some(),
            "-EXPECT could not undo the bursts that -SCOPE burst has committed",
        )?;

        let layout =
            if results.sdf { Layout::Lines } else { burst.map_or(Layout::Array, Layout::Bursts) };
        let style = results.json.unwrap_or(StyleName::Relaxed).into();
        let answer = match function {
            Function::Put => Answer::Summary,
            Function::Get if is_nested => Answer::HandOver,
            Function::Get if results.count => Answer::Count,
            Function::Get => Answer::Documents(JsonForm { style, layout, pretty: results.pretty }),
        };
        Ok(Call {
            rule,
            target: connection.target,
            retry: connection.retry,
            namespace,
            query,
            has_default_quantity,
            action,
            answer,
            listen,
            expect: results.expect,
            scope,
            dry_run: write.dryrun,
        })
    }
}

impl WriteFlags {
    fn scope(&self, burst: Option<NonZeroU64>, inserts: bool) -> Result<Scope> {
        Ok(match self.scope {
            _ if self.onfailure == Some(OnFailure::Commit) => Scope::KeepWhatSucceeds,
            _ if self.now => Scope::Now,
            Some(ScopeName::Burst) if inserts => {
                Scope::Burst(burst.ok_or_else(|| Error::usage("-SCOPE burst needs -BURST n"))?)
            }
            Some(ScopeName::Burst | ScopeName::Card) => Scope::Card,
            Some(ScopeName::Map) | None => Scope::Map,
        })
    }

    fn action(&self, request: Request, query: &Query, setting: JsonSetting) -> Result<Action> {
        let is_put = request.function == Function::Put;
        let in_rule = request.rule.is_some();
        let data = match request.data {
            Some(Data::HandedOver) => Some(Data::HandedOver),
            Some(Data::Given(text)) if text == "-" => Some(Data::Given(Source::Stdin)),
            Some(Data::Given(text)) => Some(Data::Given(
                values::file_url(&text, &setting.folder).map_or(Source::Text(text), Source::File),
            )),
            None => is_put.then_some(Data::Given(Source::Stdin)),
        };
        // A three-argument GET says what it does by its data.
        let implies_update = in_rule
            && !is_put
            && !self.delete
            && matches!(&data, Some(Data::Given(source @ (Source::Text(_) | Source::File(_)))) if source.starts_with_operators());
        let (updates, one) = (self.update || implies_update, self.one);
        let changes = updates || self.delete;
        refuse_if(
            changes && query.filter.is_none(),
            "an update or delete needs -Q; -Q '{}' means every document",
        )?;
        refuse_if(self.upsert && !updates, "-UPSERT needs -UPDATE")?;
        refuse_if(
            one && !changes,
            "-ONE needs -UPDATE or -DELETE; a plain get returns one document already",
        )?;
        let writes = changes || data.is_some();
        let action = match data {
            _ if self.delete => Action::Delete { one },
            Some(Data::HandedOver) if updates => {
                Action::Update { update: Data::HandedOver, one, upsert: self.upsert }
            }
            Some(Data::Given(source)) if updates => {
                let update = read_update(&source, &setting)?;
                update.check_reach(one)?;
                Action::Update { update: Data::Given(update), one, upsert: self.upsert }
            }
            None if updates => {
                return Err(Error::usage(
                    "-UPDATE needs DATA as the last argument, or - for standard input",
                ));
            }
            None => Action::Fetch,
            Some(_) if !is_put && !in_rule => {
                return Err(Error::usage(
                    "get takes DATA only with -UPDATE. Give a query with -Q, or insert with `put`",
                ));
            }
            Some(_) if is_put && query.filter.is_some() => {
                return Err(Error::usage(
                    "a put with -Q needs -UPDATE or -DELETE; an insert takes no query",
                ));
            }
            Some(Data::HandedOver) => Action::Insert(Data::HandedOver),
            Some(Data::Given(source)) => {
                Action::Insert(Data::Given(Input { source, arguments: setting.arguments }))
            }
        };
        refuse_if(
            writes && (query.skip > 0 || query.pipeline.is_some()),
            "a write cannot take -SKIP or -PIPELINE; narrow it with -Q",
        )?;
        Ok(action)
    }
}

fn read_update(source: &Source, setting: &JsonSetting) -> Result<Update> {
    let mut text = String::new();
    source
        .open()?
        .take(MAX_RECORD_TEXT as u64)
        .read_to_string(&mut text)
        .cannot(format_args!("read {source}"))?;
    let parse = if let Source::Text(_) = source { values::typed_json } else { values::parse };
    let update = parse(&text, Dialect::Data)
        .and_then(|value| Update::new(value.view()))
        .map_err(|error| error.at("the update"))?;
    let context = if update.is_pipeline() { Context::Expression } else { Context::Literal };
    setting.arguments.fill(update.0.view(), context).map(Update)
}
