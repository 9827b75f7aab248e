//! The flags of `get`, `put` and each rule, and the checks that make a [`Call`] of them.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, ValueEnum};

use super::action::ActionFlags;
use super::arguments::ArgumentFlags;
use super::connection::ConnectionFlags;
use super::query::QueryFlags;
use super::values::{self, Quantity, StyleName, refuse_if};
use crate::checkpoint::journal::{InDoubt, Resume};
use crate::command::adapter::{Action, Answer, Call, Listen, RulePlace, Scope};
use crate::connect::Endpoint;
use crate::error::{Error, Result};
use crate::format::print::{JsonForm, Layout};
use crate::mongo::Namespace;
use crate::mongo::listen::Expect;
use crate::mongo::query::projection_of;
use crate::runtime::retry::RetryPolicy;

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

#[derive(Clone, Copy, ValueEnum)]
enum InDoubtName {
    Redo,
    Skip,
}

#[derive(Args)]
pub struct AdapterFlags {
    #[command(flatten)]
    pub connection: ConnectionFlags,
    #[command(flatten)]
    pub call: CallFlags,
}

#[derive(Args, Clone)]
pub struct CallFlags {
    #[command(flatten)]
    query: QueryFlags,
    #[command(flatten)]
    arguments: ArgumentFlags,
    #[command(flatten)]
    results: ResultFlags,
    #[command(flatten)]
    action: ActionFlags,
    #[command(flatten)]
    commit: CommitFlags,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Results")]
struct ResultFlags {
    /// Documents to return; S is all. Default 1, but all with -LIM, -BURST, -PIPELINE or -COUNT
    #[arg(long, visible_alias = "quantity", value_name = "N|S", value_parser = values::quantity)]
    qty: Option<Quantity>,
    /// One array a line, of at most N documents each. With -SCOPE burst, N documents a commit
    #[arg(long, value_name = "N", value_parser = values::count)]
    burst: Option<u64>,
    /// Wait this long for a match, or until -EXPECT holds; S is forever
    #[arg(long, visible_alias = "listen", value_name = "SECONDS|S", value_parser = values::listen)]
    lsn: Option<Listen>,
    /// Bare documents, one a line, instead of an array
    #[arg(long)]
    sdf: bool,
    /// Print only the number of matches
    #[arg(long)]
    count: bool,
    /// Print only this field's value, without quotes, one a line. A missing value is exit 7
    #[arg(long, value_name = "PATH", conflicts_with = "count")]
    value: Option<String>,
    /// Add the _ids of the new documents to the counts of a put
    #[arg(long)]
    ids: bool,
    /// Output style. Default relaxed; exact reads back to the same bytes
    #[arg(long, ignore_case = true)]
    json: Option<StyleName>,
    /// Indent the output
    #[arg(long)]
    pretty: bool,
    /// Unless exactly N (N+: at least N) documents match or are affected, undo and exit 7
    #[arg(long, value_name = "N|N+", value_parser = values::expect)]
    expect: Option<Expect>,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Committing")]
struct CommitFlags {
    /// Commit at once, outside any transaction
    #[arg(long)]
    now: bool,
    /// What a failure undoes: all rules (default), one rule, or -BURST documents. An update or
    /// delete in bursts is a backfill
    #[arg(long, ignore_case = true)]
    scope: Option<ScopeName>,
    /// With commit, keep what succeeded. Default rollback
    #[arg(long, ignore_case = true)]
    on_failure: Option<OnFailure>,
    /// With -SCOPE burst, write at most N documents a second
    #[arg(long, value_name = "N", value_parser = values::positive)]
    rate: Option<NonZeroU64>,
    /// Make a backfill resumable
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// What a resumed backfill does with a burst that may have been applied. Default: exit 8
    #[arg(long, ignore_case = true, requires = "checkpoint")]
    in_doubt: Option<InDoubtName>,
    /// Print what would be matched and written, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Get,
    Put,
}

/// Everything about a call that is not a flag.
pub struct Request {
    pub function: Function,
    pub data: RequestData,
    pub rule: Option<RulePlace>,
    pub is_nested: bool,
}

pub enum RequestData {
    Absent,
    /// A rule's `NONE`.
    None,
    Text(String),
    /// Known only when the rule runs, such as the results of a nested GET.
    Computed,
}

/// Where a call goes. Rules with the same commands share one.
#[derive(Clone)]
pub struct Destination {
    target: Arc<Endpoint>,
    retry: RetryPolicy,
    namespace: Namespace,
}

impl Destination {
    pub fn of(flags: ConnectionFlags) -> Result<Self> {
        let connection = flags.check()?;
        let namespace = connection.namespace()?;
        Ok(Self { target: connection.target.into(), retry: connection.retry, namespace })
    }
}

impl CallFlags {
    pub fn into_call(self, destination: Destination, request: Request) -> Result<Call> {
        let Self { query: query_flags, arguments, results, action, commit } = self;
        let Destination { target, retry, namespace } = destination;
        let setting = arguments.check()?;
        let mut query = query_flags.check(&setting)?;
        let (rule, answer) = (request.rule, results.answer(&request)?);
        let action = action.check(request, &query, &setting)?;
        let changes = matches!(action, Action::Update { .. } | Action::Delete { .. });
        if changes {
            query_flags.check_selects(&setting)?;
        }

        let implies_all = query_flags.limit.is_some()
            || results.burst.is_some()
            || query.pipeline.is_some()
            || results.count;
        if let Some(Quantity::AtMost(quantity)) = results.qty {
            query.limit = Some(query.limit.map_or(quantity, |limit| limit.min(quantity)));
        }
        if let (Answer::Values(path), Action::Fetch, None) = (&answer, &action, &query.pipeline) {
            query.projection.get_or_insert_with(|| projection_of(std::slice::from_ref(path)));
        }
        let call = Call {
            rule,
            target,
            retry,
            namespace,
            query,
            has_default_quantity: results.qty.is_none() && !implies_all,
            arguments: setting.arguments,
            answer,
            listen: results.lsn.unwrap_or(Listen::No),
            expect: results.expect,
            scope: commit.scope(results.burst.and_then(NonZeroU64::new), &action)?,
            action,
            rate: commit.rate,
            resume: commit.checkpoint.map(|checkpoint| Resume {
                checkpoint,
                in_doubt: commit.in_doubt.map(|name| match name {
                    InDoubtName::Redo => InDoubt::Redo,
                    InDoubtName::Skip => InDoubt::Skip,
                }),
            }),
            dry_run: commit.dry_run,
        };
        check_combination(&call).map(|()| call)
    }
}

fn check_combination(call: &Call) -> Result<()> {
    let (inserts, listens) =
        (matches!(call.action, Action::Insert { .. }), call.listen != Listen::No);
    let in_bursts = matches!(call.scope, Scope::Burst(_));
    for (is_wrong, message) in [
        (listens && inserts, "-LSN waits for a match, which an insert does not need"),
        (
            listens && call.query.stores_results(),
            "-LSN cannot wait on a pipeline that stores its results",
        ),
        (
            in_bursts && call.expect.is_some(),
            "-EXPECT could not undo the bursts that -SCOPE burst has committed",
        ),
        (
            in_bursts && matches!(call.action, Action::Update { upsert: true, .. }),
            "-SCOPE burst visits the documents that match, so it cannot take -UPSERT",
        ),
        (call.rate.is_some() && !in_bursts, "-RATE needs a write with -SCOPE burst -BURST n"),
        (
            call.resume.is_some() && (!in_bursts || inserts),
            "-CHECKPOINT needs -UPDATE or -DELETE with -SCOPE burst -BURST n; `import` \
             resumes inserts",
        ),
        (
            matches!(call.answer, Answer::Values(_)) && call.deletes() && !call.claims(),
            "-DELETE returns a document only with -ONE, so -VALUE has nothing to print",
        ),
    ] {
        refuse_if(is_wrong, message)?;
    }
    Ok(())
}

impl ResultFlags {
    fn answer(&self, request: &Request) -> Result<Answer> {
        let style = self.json.unwrap_or(StyleName::Relaxed).into();
        let is_put = request.function == Function::Put;
        let is_bare = self.count || self.value.is_some();
        refuse_if(is_put && is_bare, "-COUNT and -VALUE belong to get")?;
        refuse_if(!is_put && self.ids, "-IDS belongs to put")?;
        refuse_if(
            request.is_nested && is_bare,
            "a nested GET hands over documents, so it cannot take -COUNT or -VALUE",
        )?;
        Ok(match &self.value {
            _ if is_put => Answer::Summary { ids: self.ids.then_some(style) },
            _ if request.is_nested => Answer::HandOver,
            _ if self.count => Answer::Count,
            Some(path) => {
                refuse_if(
                    !values::is_field_path(path),
                    "-VALUE takes one field name, such as a.b",
                )?;
                Answer::Values(path.clone())
            }
            None => {
                let bursts = self.burst.and_then(NonZeroU64::new).map(Layout::Bursts);
                let layout = if self.sdf { Layout::Lines } else { bursts.unwrap_or(Layout::Array) };
                Answer::Documents(JsonForm { style, layout, pretty: self.pretty })
            }
        })
    }
}

impl CommitFlags {
    fn scope(&self, burst: Option<NonZeroU64>, action: &Action) -> Result<Scope> {
        let has_bursts = matches!(
            action,
            Action::Insert { .. }
                | Action::Update { one: false, .. }
                | Action::Delete { one: false }
        );
        Ok(match self.scope {
            _ if self.on_failure == Some(OnFailure::Commit) => Scope::KeepWhatSucceeds,
            _ if self.now => Scope::Now,
            Some(ScopeName::Burst) if has_bursts => {
                Scope::Burst(burst.ok_or_else(|| Error::usage("-SCOPE burst needs -BURST n"))?)
            }
            Some(ScopeName::Burst | ScopeName::Card) => Scope::Card,
            Some(ScopeName::Map) | None => Scope::Map,
        })
    }
}
