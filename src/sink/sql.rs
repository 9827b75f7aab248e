//! A MonetDB table as a sink. Rows gather into `COPY` statements, all in one transaction.

use std::ops::Range;
use std::sync::Arc;

use tokio::task::JoinHandle;

use crate::error::{Error, Result};
use crate::format::documents::Documents;
use crate::format::json::describe;
use crate::format::path::Path;
use crate::format::raw;
use crate::format::record::Body;
use crate::monetdb::link::{Link, RowRefused};
use crate::monetdb::rows::{LeftOut, Misfit, RowEncoder};
use crate::monetdb::sql::{Column, Delimiters, TableName};
use crate::pipeline::{Ack, Batch, Encode, Reject, Sink, Write};
use crate::runtime::task::{joined, off_thread};

const BUFFER_BYTES: usize = 8 * 1024 * 1024;
const MOST_STATEMENTS: usize = 64;

#[derive(Clone)]
pub struct SqlOptions {
    pub table: TableName,
    pub delimiters: Delimiters,
    pub buffer_rows: usize,
    /// Columns and their paths.
    pub map: Vec<(String, Path)>,
    pub rejects: Option<std::path::PathBuf>,
}

/// The rows of one `COPY`.
#[derive(Default)]
struct Statement {
    left_out: LeftOut,
    data: Vec<u8>,
    /// Where each row ends in `data`.
    ends: Vec<usize>,
    /// The rows as they came, and their files, if the server may refuse one.
    documents: Documents,
    files: Vec<Arc<str>>,
}

/// Dropping it without a commit closes the connection, which rolls back.
struct Transaction {
    link: Link,
    columns: Vec<Column>,
    options: SqlOptions,
    done: Ack,
}

pub struct SqlSink {
    encoder: RowEncoder,
    options: SqlOptions,
    server_may_refuse: bool,
    buffer: Vec<Statement>,
    /// The rows and the bytes in `buffer`.
    buffered: (usize, usize),
    /// It sends one buffer while the next fills.
    sending: Option<JoinHandle<Result<Transaction>>>,
}

impl SqlSink {
    pub const ADVICE: &str = "-REJECTS FILE sets such rows aside and loads the rest";

    /// Starts the transaction, with the statements of `preamble`.
    pub fn begin(
        mut link: Link,
        preamble: Vec<String>,
        columns: Vec<Column>,
        encoder: RowEncoder,
        options: &SqlOptions,
        server_may_refuse: bool,
    ) -> Self {
        let own = options.clone();
        let sending = Some(tokio::task::spawn_blocking(move || {
            link.run("START TRANSACTION", b"")?;
            preamble.iter().try_for_each(|statement| link.run(statement, b"").map(drop))?;
            Ok(Transaction { link, columns, options: own, done: Ack::default() })
        }));
        Self {
            encoder,
            options: options.clone(),
            server_may_refuse,
            buffer: Vec::new(),
            buffered: (0, 0),
            sending,
        }
    }

    /// The mapped paths that no document has had.
    pub fn unused_paths(&self) -> Vec<&str> {
        let paths = self.options.map.iter().zip(&self.encoder.is_used);
        paths.filter(|(_, is_used)| !**is_used).map(|((_, path), _)| &**path).collect()
    }

    async fn transaction(&mut self) -> Result<Transaction> {
        joined(self.sending.take().ok_or_else(|| Error::local("the transaction has ended"))?).await
    }

    /// Starts on the buffer, and adds what became of the one before to `ack`.
    async fn send(&mut self, ack: &mut Ack) -> Result<()> {
        let mut transaction = self.transaction().await?;
        ack.counts += std::mem::take(&mut transaction.done.counts);
        ack.rejects.append(&mut transaction.done.rejects);
        let statements = std::mem::take(&mut self.buffer);
        self.buffered = (0, 0);
        self.sending = Some(tokio::task::spawn_blocking(move || {
            for statement in statements {
                let copy = match statement.documents.is_empty() {
                    true => Transaction::copy,
                    false => Transaction::copy_around_refusals,
                };
                copy(&mut transaction, &statement, 0..statement.ends.len())?;
            }
            Ok(transaction)
        }));
        Ok(())
    }

    pub async fn commit(mut self) -> Result<()> {
        let link = self.transaction().await?.link;
        off_thread(|| link.commit()).await
    }

    /// Waits for the statement that is under way, so that a script's temporary file is removed.
    pub async fn roll_back(mut self) {
        let _ = self.transaction().await;
    }
}

fn naming_id(cause: Error, document: &[u8]) -> Error {
    raw::get(document, "_id")
        .into_iter()
        .fold(cause, |cause, id| cause.at(format_args!("_id {}", describe(id))))
}

impl Sink for SqlSink {
    type Encoded = RowEncoder;

    fn encoder(&self) -> Encode<RowEncoder> {
        let blank = self.encoder.clone();
        Arc::new(move |batch| {
            let (mut encoder, mut failure) = (blank.clone(), None);
            encoder.data.reserve(batch.documents.size());
            batch.retain(|document| match encoder.add(document) {
                Err(Misfit::Row(reason)) => Err(naming_id(Error::input(reason), document)),
                Err(Misfit::Table(error)) => {
                    failure.get_or_insert(error);
                    Ok(())
                }
                Ok(()) => Ok(()),
            });
            failure.map_or(Ok(encoder), Err)
        })
    }

    /// Nothing is stored before the commit, so a row is acknowledged once it is in the buffer.
    async fn write(&mut self, batch: Batch, encoded: RowEncoder) -> Result<Write> {
        self.encoder.is_used.iter_mut().zip(encoded.is_used).for_each(|(ever, now)| *ever |= now);
        let (mut ack, mut start) = (Ack::default(), 0);
        for ((end, left_out), (document, origin)) in
            encoded.rows.into_iter().zip(batch.documents.iter())
        {
            let place =
                self.buffer.iter().position(|it| it.left_out == left_out).unwrap_or_else(|| {
                    self.buffer.push(Statement { left_out, ..Statement::default() });
                    self.buffer.len() - 1
                });
            let (statement, row) = (&mut self.buffer[place], &encoded.data[start..end]);
            statement.data.extend_from_slice(row);
            statement.ends.push(statement.data.len());
            (start, self.buffered) = (end, (self.buffered.0 + 1, self.buffered.1 + row.len()));
            if self.server_may_refuse {
                statement.documents.push(document, origin);
                statement.files.push(batch.file_of(origin));
                self.buffered.1 += document.len();
            }
            if self.buffered.0 >= self.options.buffer_rows
                || self.buffered.1 >= BUFFER_BYTES
                || self.buffer.len() >= MOST_STATEMENTS
            {
                self.send(&mut ack).await?;
            }
        }
        Ok(Write::Done(ack))
    }

    async fn flush(&mut self) -> Result<Ack> {
        let mut ack = Ack::default();
        self.send(&mut ack).await?;
        self.send(&mut ack).await.map(|()| ack)
    }
}

impl Transaction {
    fn copy(&mut self, statement: &Statement, rows: Range<usize>) -> Result<()> {
        let listed = self
            .columns
            .iter()
            .enumerate()
            .filter(|(index, _)| !statement.left_out.contains(index));
        let names: Vec<_> = listed.map(|(_, column)| column.name.as_str()).collect();
        let start = rows.start.checked_sub(1).map_or(0, |before| statement.ends[before]);
        let stored = self.link.run(
            &self.options.table.copy(rows.len(), &names, &self.options.delimiters),
            &statement.data[start..statement.ends[rows.end - 1]],
        )?;
        if let Some(stored) = stored.filter(|stored| *stored != rows.len() as i64) {
            return Err(Error::local(format!("MonetDB stored {stored} of {} rows", rows.len())));
        }
        self.done.counts.inserted += rows.len() as u64;
        Ok(())
    }

    /// The server does not say which row breaks a key, so a refused range is halved until it is one row.
    fn copy_around_refusals(&mut self, statement: &Statement, rows: Range<usize>) -> Result<()> {
        self.link.run("SAVEPOINT before_copy", b"")?;
        let cause = match self.copy(statement, rows.clone()) {
            Ok(()) => return self.link.run("RELEASE SAVEPOINT before_copy", b"").map(drop),
            Err(error) if error.cause::<RowRefused>().is_some() => error,
            Err(error) => return Err(error),
        };
        self.link.run("ROLLBACK TO SAVEPOINT before_copy", b"")?;
        if rows.len() > 1 {
            let middle = rows.start + rows.len() / 2;
            self.copy_around_refusals(statement, rows.start..middle)?;
            return self.copy_around_refusals(statement, middle..rows.end);
        }
        let (document, origin) =
            (statement.documents.document(rows.start), statement.documents.origin(rows.start));
        let (file, body) = (statement.files[rows.start].clone(), Body::Document(document.to_vec()));
        let reject = Reject { file, origin, cause: naming_id(cause, document), body };
        if self.options.rejects.is_none() {
            return Err(reject.error().then(SqlSink::ADVICE));
        }
        self.done.rejects.push(reject);
        Ok(())
    }
}
