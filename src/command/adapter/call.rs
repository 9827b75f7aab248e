//! One GET or PUT, as checked options.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use crate::connect::Target;
use crate::error::{Error, Kind, Result, plural};
use crate::format::print::JsonForm;
use crate::mongo::Namespace;
use crate::mongo::arguments::Arguments;
use crate::mongo::query::Query;
use crate::mongo::update::Update;
use crate::retry::RetryPolicy;

pub struct Call {
    /// The rule that it is, or is nested in; `None` for `get` and `put`.
    pub rule: Option<RulePlace>,
    pub target: Target,
    pub retry: RetryPolicy,
    pub namespace: Namespace,
    pub query: Query,
    /// The query's limit of 1 is only the default, so further matches deserve a word.
    pub has_default_quantity: bool,
    pub action: Action,
    pub answer: Answer,
    pub listen: Listen,
    pub expect: Option<Expect>,
    pub scope: Scope,
    pub dry_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RulePlace {
    pub number: usize,
    pub line: usize,
}

impl std::fmt::Display for RulePlace {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "rule {} (line {})", self.number, self.line)
    }
}

pub enum Action {
    Fetch,
    Insert(Data<Input>),
    Update { update: Data<Update>, one: bool, upsert: bool },
    Delete { one: bool },
}

impl Action {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Fetch => "fetch",
            Self::Insert(_) => "insert",
            Self::Update { .. } => "update",
            Self::Delete { .. } => "delete",
        }
    }
}

pub enum Data<T> {
    Given(T),
    /// The results of the call before this one, a nested GET.
    HandedOver,
}

#[derive(Clone)]
pub struct Input {
    pub source: Source,
    pub arguments: Arguments,
}

#[derive(Clone)]
pub enum Source {
    Text(String),
    File(PathBuf),
    Stdin,
}

/// What a call gives back.
#[derive(Clone, Copy)]
pub enum Answer {
    Documents(JsonForm),
    /// Documents for the next call.
    HandOver,
    /// The number of matches.
    Count,
    /// The counts of a write.
    Summary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listen {
    No,
    For(Duration),
    Forever,
}

impl Listen {
    pub fn limit(self) -> Option<Duration> {
        if let Self::For(limit) = self { Some(limit) } else { None }
    }
}

/// What is undone together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// All the rules of the run.
    Map,
    /// One rule.
    Card,
    /// So many inserted documents.
    Burst(NonZeroU64),
    /// Nothing: there is no transaction.
    Now,
    /// Nothing, and the documents before a malformed one are written too.
    KeepWhatSucceeds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    Exactly(u64),
    AtLeast(u64),
}

impl Expect {
    pub fn allows(self, count: u64) -> bool {
        match self {
            Self::Exactly(wanted) => count == wanted,
            Self::AtLeast(wanted) => count >= wanted,
        }
    }
}

impl Call {
    pub fn writes(&self) -> bool {
        !self.dry_run && (!matches!(self.action, Action::Fetch) || self.query.stores_results())
    }

    pub fn is_get(&self) -> bool {
        !matches!(self.answer, Answer::Summary)
    }

    pub fn acts_on_one(&self) -> bool {
        matches!(self.action, Action::Update { one: true, .. } | Action::Delete { one: true })
    }

    /// A queue operation: change one document and return it.
    pub fn claims(&self) -> bool {
        self.acts_on_one() && self.is_get()
    }

    pub fn check_expectation(&self, count: u64, verb: &str) -> Result<()> {
        let wanted = match self.expect {
            Some(expect) if expect.allows(count) => return Ok(()),
            None => return Ok(()),
            Some(Expect::Exactly(wanted)) => format!("exactly {wanted}"),
            Some(Expect::AtLeast(wanted)) => format!("at least {wanted}"),
        };
        Err(Error::new(
            Kind::Expectation,
            format!("-EXPECT failed: {} {verb}, expected {wanted}", plural(count, "document")),
        ))
    }
}
