//! What `load` reads: a query, or files.

use super::send::Message;
use crate::command::{Files, report_survey};
use crate::connect::Target;
use crate::error::{Error, Result};
use crate::format::documents::{Accept, Origin};
use crate::format::input::Survey;
use crate::format::record::Record;
use crate::format::table::convert::Type;
use crate::mongo::query::Query;
use crate::mongo::server::Server;
use crate::mongo::session::Session;
use crate::mongo::{Namespace, catalog, fetch};
use crate::rejects::{Body, Reject};
use crate::runtime::retry::RetryPolicy;
use crate::runtime::task::off_thread;

pub enum Source {
    Query { target: Box<Target>, retry: RetryPolicy, namespace: Namespace, query: Box<Query> },
    Files(Box<Files>),
}

pub enum Item<'a> {
    Document(&'a [u8], Origin),
    Other(Message),
}

pub trait Rows: Send + 'static {
    fn take(&mut self, item: Item) -> Result<()>;
}

struct Numbering<R> {
    rows: R,
    count: u64,
}

impl<R: Rows> Accept for Numbering<R> {
    fn accept(&mut self, document: &[u8]) -> Result<()> {
        self.count += 1;
        self.rows.take(Item::Document(document, Origin { number: self.count - 1, line: 0 }))
    }
}

impl Source {
    /// The zone of times that have no offset.
    pub fn zone(&self) -> jiff::tz::TimeZone {
        let stated = if let Self::Files(files) = self {
            files.reading.typing.spelling.zone.clone()
        } else {
            None
        };
        stated.unwrap_or(jiff::tz::TimeZone::UTC)
    }

    /// `types` are for the columns of tables, where the user has stated none.
    pub async fn read<R: Rows>(&self, types: &[(String, Option<Type>)], mut rows: R) -> Result<R> {
        match self {
            Self::Query { target, retry, namespace, query } => {
                let mut session = Session::start(&Server::connect(target, *retry).await?).await?;
                catalog::require(&mut session, namespace).await?;
                rows.take(Item::Other(Message::File(0, namespace.to_string().into())))?;
                Ok(fetch::fetch(&mut session, namespace, query, Numbering { rows, count: 0 })
                    .await?
                    .rows)
            }
            Self::Files(files) => {
                let mut files = files.clone();
                files.reading.typing.stated.extend_from_slice(types);
                files.reading.typing.stated_is_optional |= !types.is_empty();
                off_thread(move || read_files(*files, &mut rows).map(|()| rows)).await
            }
        }
    }
}

fn read_files(files: Files, rows: &mut impl Rows) -> Result<()> {
    let survey = Survey::of(files.open(false)?, files.reading)?;
    report_survey(&survey);
    let (mut number, mut current) = (0, String::new());
    survey.read(|file, line, record| {
        if file != current {
            file.clone_into(&mut current);
            rows.take(Item::Other(Message::File(number, file.into())))?;
        }
        let origin = Origin { number, line };
        number += 1;
        let (reason, body) = match record {
            Record::Document(document) => return rows.take(Item::Document(document, origin)),
            Record::Malformed { text, reason } => (reason, Body::Text(text.to_vec())),
            Record::Unfit { document, reason } => (reason, Body::Document(document.to_vec())),
        };
        rows.take(Item::Other(Message::Reject(Reject {
            file: file.into(),
            origin,
            cause: Error::input(reason),
            body,
        })))
    })
}
