//! Where statements go: to a server, into a script, or just onto the screen.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use encoding_rs::Encoding;
use monetdb::{Connection, Cursor, CursorError, Parameters};
use secrecy::{ExposeSecret, SecretString};

use super::sql::{Column, TableName};
use crate::connect::Login;
use crate::error::{Effect, Error, IoContext, Kind, Result};
use crate::format::print::WRITING;
use crate::runtime::trace;
use crate::storage::Output;

/// A MonetDB server and a login. It has no `Debug` on purpose.
pub struct Address {
    parameters: Parameters,
    /// The host, port and database, which are safe to show.
    place: String,
}

impl Address {
    /// `fallback` is for what the URL does not have. No error repeats any of the URL.
    pub fn parse(url: &SecretString, fallback: Login) -> Result<Self> {
        let invalid = || {
            Error::usage(
                "expected a URL such as monetdb://user@host:50000/database; the characters @ : / ? # % of a password must be percent-encoded",
            )
        };
        let mut url = url::Url::parse(url.expose_secret().trim_start_matches("mapi:"))
            .map_err(|_| invalid())?;
        if url.scheme() == "monetdbs" {
            return Err(Error::usage("TLS to MonetDB is not supported; use a tunnel"));
        }
        let decoded = |text: &str| {
            percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
        };
        let user = Some(decoded(url.username())).filter(|user| !user.is_empty()).or(fallback.user);
        let password = url.password().map(|text| decoded(text).into()).or(fallback.password);
        // A URL with no host has no login either.
        let _ = (url.set_username(""), url.set_password(None));
        let mut parameters = Parameters::from_url(url.as_str())
            .ok()
            .filter(|_| {
                url.scheme() == "monetdb" && !url.path().contains('@') && url.fragment().is_none()
            })
            .ok_or_else(invalid)?;
        let has = |parameters: &Parameters, name| !parameters.is_default(name);
        if let Some(user) = user.filter(|_| !has(&parameters, monetdb::parms::Parm::User)) {
            parameters.set_user(&user).map_err(|_| invalid())?;
        }
        if let Some(password) =
            password.filter(|_| !has(&parameters, monetdb::parms::Parm::Password))
        {
            parameters.set_password(password.expose_secret()).map_err(|_| invalid())?;
        }
        if !has(&parameters, monetdb::parms::Parm::User)
            || !has(&parameters, monetdb::parms::Parm::Password)
        {
            return Err(Error::usage(
                "MonetDB needs a user, as in monetdb://user@host/database, and a password, in the URL, the profile or MONGOPIPE_MONETDB_PASSWORD",
            ));
        }
        Ok(Self {
            parameters,
            place: url[url::Position::BeforeHost..url::Position::AfterPath].to_owned(),
        })
    }
}

pub struct Database {
    connection: Connection,
    log: Option<File>,
}

fn failure(error: CursorError) -> Error {
    match error {
        CursorError::Server(message) => {
            let error = Error::refused(format!("MonetDB: {:.500}", message.trim()));
            let is_about_row =
                ["constraint", "Failed to import"].iter().any(|words| message.contains(words));
            if is_about_row { error.caused_by(RowRefused) } else { error }
        }
        other => Error::disconnected(format!("the connection to MonetDB broke: {other}")),
    }
}

/// The cause of a `COPY` that failed because of one of its rows.
#[derive(Debug, thiserror::Error)]
#[error("a row was refused")]
pub struct RowRefused;

impl Database {
    pub fn connect(address: &Address, log: Option<&Path>) -> Result<Self> {
        let log = log
            .map(|path| {
                crate::runtime::platform::owner_only(File::options().create(true).append(true))
                    .open(path)
                    .cannot(format_args!("write {}", path.display()))
            })
            .transpose()?;
        let connection = Connection::new(address.parameters.clone()).map_err(|error| {
            Error::new(
                Kind::Connect,
                format!("cannot connect to MonetDB at {}: {error}", address.place),
            )
        })?;
        Ok(Self { connection, log })
    }

    /// Runs a statement, with the rows that follow a `COPY`.
    fn run(&mut self, statement: &str, rows: &str) -> Result<Cursor> {
        let mut cursor = self.connection.cursor();
        let outcome = cursor
            .execute(&[statement, if rows.is_empty() { "" } else { ";\n" }, rows].concat())
            .map(|()| cursor.affected_rows())
            .map_err(failure);
        let answer = match &outcome {
            Ok(count) => count.map_or("ok".into(), |count| format!("ok, {count} rows")),
            Err(error) => error.message.replace('\n', " "),
        };
        trace::verbose(format_args!("{statement}: {answer}"));
        // As with the trace, a full disk must not fail the work, least of all after its commit.
        let _ = self
            .log
            .as_mut()
            .map(|log| log.write_all(format!("{statement};\n-- {answer}\n").as_bytes()));
        outcome.map(|_| cursor)
    }

    /// The table's columns, and whether it has keys. No columns if there is no such table.
    pub fn describe(&mut self, table: &TableName) -> Result<(Vec<Column>, bool)> {
        let (mut cursor, mut columns, mut has_keys) =
            (self.run(&table.describe(), "")?, Vec::new(), false);
        let mut read = || {
            while cursor.next_row()? {
                let (text, number, truth) = (
                    |at| cursor.get_str(at).map(|text| text.unwrap_or_default().to_owned()),
                    |at| cursor.get_u32(at).map(Option::unwrap_or_default),
                    |at| cursor.get_bool(at).map(Option::unwrap_or_default),
                );
                columns.push(Column {
                    name: text(0)?,
                    kind: text(1)?,
                    digits: number(2)?,
                    scale: number(3)?,
                    is_nullable: truth(4)?,
                    has_default: truth(5)?,
                });
                has_keys = number(6)? > 0;
            }
            Ok(())
        };
        read().map_err(failure)?;
        Ok((columns, has_keys))
    }
}

pub enum Link {
    Server(Box<Database>),
    Script(Box<dyn Output>, &'static Encoding),
    /// Prints each statement without its rows.
    DryRun,
}

impl Link {
    /// Returns how many rows it affected, if a server says. The one in the `monetdbe` wheel does not.
    pub fn run(&mut self, statement: &str, rows: &[u8]) -> Result<Option<i64>> {
        let rows = simdutf8::basic::from_utf8(rows)
            .map_err(|_| Error::input("a row is not valid UTF-8"))?;
        match self {
            Self::Server(database) => {
                database.run(statement, rows).map(|cursor| cursor.affected_rows())
            }
            Self::DryRun => {
                writeln!(std::io::stdout(), "{statement};").cannot(WRITING).map(|()| None)
            }
            Self::Script(file, encoding) => {
                for text in [statement, ";\n", rows] {
                    let (bytes, _, has_unmappable) = encoding.encode(text);
                    if has_unmappable {
                        return Err(Error::input(format!(
                            "the data has a character that {} lacks; leave -SCRIPTENCODING at UTF-8",
                            encoding.name()
                        )));
                    }
                    file.write_all(&bytes).cannot("write the script")?;
                }
                Ok(None)
            }
        }
    }

    pub fn commit(mut self) -> Result<()> {
        self.run("COMMIT", b"").map_err(|error| {
            if error.is_transient() { error.with_effect(Effect::Unknown) } else { error }
        })?;
        if let Self::Script(file, _) = self {
            file.commit().cannot("write the script")
        } else {
            Ok(())
        }
    }
}
