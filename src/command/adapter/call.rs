//! One GET or PUT, as checked options.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::rule::RulePlace;
use crate::checkpoint::journal::Resume;
use crate::connect::Endpoint;
use crate::error::{Error, Kind, Result, plural};
use crate::format::json::{OwnedValue, Style};
use crate::format::print::JsonForm;
use crate::mongo::Namespace;
use crate::mongo::arguments::Arguments;
use crate::mongo::key::Key;
use crate::mongo::listen::Expect;
use crate::mongo::query::Query;
use crate::mongo::update::Update;
use crate::runtime::retry::RetryPolicy;

pub struct Call {
    /// The rule that it is, or is nested in; `None` for `get` and `put`.
    pub rule: Option<RulePlace>,
    pub target: Arc<Endpoint>,
    pub retry: RetryPolicy,
    pub namespace: Namespace,
    pub query: Query,
    /// No flag says how many documents are wanted, so one is returned.
    pub has_default_quantity: bool,
    pub action: Action,
    /// For the data. The query and a given update are filled already.
    pub arguments: Arguments,
    pub answer: Answer,
    pub listen: Listen,
    pub expect: Option<Expect>,
    pub scope: Scope,
    /// The most documents a second that bursts may write.
    pub rate: Option<NonZeroU64>,
    pub resume: Option<Resume>,
    pub dry_run: bool,
}

pub enum Action {
    Fetch,
    /// With a key, each document replaces the one that has its key, if there is one.
    Insert {
        data: Data<Source>,
        key: Option<Key>,
    },
    Update {
        update: Data<Update>,
        one: bool,
        upsert: bool,
        array_filters: Option<OwnedValue>,
    },
    Delete {
        one: bool,
    },
}

impl Action {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Fetch => "fetch",
            Self::Insert { key: None, .. } => "insert",
            Self::Insert { key: Some(_), .. } => "upsert",
            Self::Update { .. } => "update",
            Self::Delete { .. } => "delete",
        }
    }
}

pub enum Data<T> {
    Given(T),
    /// The value of the rule's third argument, such as the results of a nested GET.
    HandedOver,
}

#[derive(Clone)]
pub enum Source {
    Text(String),
    File(PathBuf),
    Stdin,
}

/// What a call gives back.
#[derive(Clone)]
pub enum Answer {
    Documents(JsonForm),
    /// The value at this path of each document.
    Values(String),
    /// Documents for the call that it is nested in.
    HandOver,
    /// The number of matches.
    Count,
    /// The counts of a write, and in this style the `_id`s of the documents that it created.
    Summary {
        ids: Option<Style>,
    },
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
    /// So many documents.
    Burst(NonZeroU64),
    /// Nothing: there is no transaction.
    Now,
    /// Nothing, and the documents before a malformed one are written too.
    KeepWhatSucceeds,
}

impl Call {
    pub fn writes(&self) -> bool {
        !self.dry_run && !self.only_reads()
    }

    pub fn only_reads(&self) -> bool {
        matches!(self.action, Action::Fetch) && !self.query.stores_results()
    }

    pub fn is_get(&self) -> bool {
        !matches!(self.answer, Answer::Summary { .. })
    }

    pub fn hands_over(&self) -> bool {
        matches!(self.answer, Answer::HandOver)
    }

    /// Whether it has a line on standard output. A `PUT` rule has one only if it lists ids.
    pub fn prints(&self) -> bool {
        match self.answer {
            Answer::HandOver => false,
            Answer::Summary { ids } => ids.is_some() || self.rule.is_none() || self.dry_run,
            Answer::Documents(_) | Answer::Values(_) | Answer::Count => true,
        }
    }

    pub fn id_style(&self) -> Option<Style> {
        if let Answer::Summary { ids } = self.answer { ids } else { None }
    }

    pub fn acts_on_one(&self) -> bool {
        matches!(self.action, Action::Update { one: true, .. } | Action::Delete { one: true })
    }

    /// A queue operation: change one document and return it.
    pub fn claims(&self) -> bool {
        self.acts_on_one() && self.is_get()
    }

    pub fn returns_one(&self) -> bool {
        self.has_default_quantity || self.claims() || self.query.limit == Some(1)
    }

    /// Whether it updates, replaces or deletes, rather than only adding documents.
    pub fn changes_stored(&self) -> bool {
        self.writes() && !matches!(self.action, Action::Fetch | Action::Insert { key: None, .. })
    }

    pub fn deletes(&self) -> bool {
        matches!(self.action, Action::Delete { .. })
    }

    /// A nested `GET` that deletes every match and hands them all over.
    pub fn moves(&self) -> bool {
        self.deletes() && self.hands_over() && !self.acts_on_one()
    }

    /// The query for the documents that the call acts on. A write does so whatever its limit is.
    pub fn matches(&self) -> Query {
        let limit =
            if self.only_reads() { self.query.limit } else { self.acts_on_one().then_some(1) };
        Query { limit, ..self.query.clone() }
    }

    /// Adds the rule's place to an error.
    pub fn locate(&self, error: Error) -> Error {
        self.rule.iter().fold(error, Error::at)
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
