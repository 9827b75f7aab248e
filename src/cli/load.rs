//! The flags of `load`.

use std::path::PathBuf;

use clap::Args;
use encoding_rs::{Encoding, UTF_8};
use secrecy::SecretString;

use super::arguments::ArgumentFlags;
use super::connection::{ConnectionFlags, url_or_profile, variable};
use super::query::QueryFlags;
use super::reading::{self, ReadingFlags};
use super::values::{self, MayBeEmpty};
use crate::command::load::{Load, Rows};
use crate::connect::Login;
use crate::error::{Error, Result};
use crate::format::path::{self, Path};
use crate::format::table::convert::Blanks;
use crate::monetdb::link::Address;
use crate::monetdb::sql::{Delimiters, TableName};
use crate::mongo::query::projection_of;
use crate::sink::SqlOptions;
use crate::source::Files;
use crate::stage::Shaping;
use crate::storage;

#[derive(Args)]
pub struct LoadFlags {
    #[command(flatten)]
    table: TableFlags,
    #[command(flatten)]
    connection: ConnectionFlags,
    #[command(flatten)]
    query: QueryFlags,
    #[command(flatten)]
    arguments: ArgumentFlags,
    #[command(flatten)]
    pub reading: ReadingFlags,
}

#[derive(Args)]
#[command(next_help_heading = "MonetDB")]
struct TableFlags {
    /// monetdb://user@host/database, or a profile. The password may be in MONGOPIPE_MONETDB_PASSWORD
    #[arg(long, value_name = "URL|PROFILE")]
    to: Option<SecretString>,
    /// Default: the user's own
    #[arg(long, value_name = "NAME")]
    schema: Option<String>,
    /// The table
    #[arg(long, value_name = "NAME")]
    table: String,
    /// Make the table from the data, if it is not there
    #[arg(long)]
    create: bool,
    /// Empty the table first, in the same transaction
    #[arg(long)]
    truncate: bool,
    /// Let -TRUNCATE leave the table empty
    #[arg(long)]
    allow_empty: bool,
    /// Default: columns match paths by name, with _ for each dot
    #[arg(long, value_name = "COLUMN=PATH,…")]
    map: Vec<String>,
    /// Pass the text of these columns on unconverted
    #[arg(long, value_name = "COLUMNS")]
    format_ok: Option<String>,
    /// Add rows that do not fit to this file, and load the rest
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,
    /// Rows in each COPY. Default 100000
    #[arg(long, value_name = "ROWS", value_parser = values::count)]
    buffer: Option<u64>,
    /// Names keep their case
    #[arg(long)]
    quote_all: bool,
    /// Between the values of COPY. Default |
    #[arg(long, value_name = "TEXT")]
    copy_separator: Option<String>,
    /// Around text. Default "
    #[arg(long, value_name = "CHARACTER", value_parser = values::may_be_empty)]
    enclosure: Option<MayBeEmpty>,
    /// What stands for null. Default NULL
    #[arg(long, value_name = "TEXT", value_parser = values::may_be_empty)]
    null: Option<MayBeEmpty>,
    /// Add each statement and its answer to this file
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Write a script for mclient instead of loading
    #[arg(long, value_name = "FILE")]
    script: Option<PathBuf>,
    /// Default UTF-8
    #[arg(long, value_name = "NAME", value_parser = reading::encoding, requires = "script")]
    script_encoding: Option<&'static Encoding>,
    /// Print the SQL, and change nothing
    #[arg(long)]
    dry_run: bool,
}

fn address(text: &SecretString) -> Result<Address> {
    let profile = url_or_profile(text)?;
    let password =
        profile.login.password.or(variable("MONGOPIPE_MONETDB_PASSWORD").map(Into::into));
    Address::parse(&profile.host.unwrap_or_default(), Login { user: profile.login.user, password })
}

impl TableFlags {
    fn delimiters(&self) -> Result<Delimiters> {
        // Hop has these empty, which could not keep empty text apart from null, so the default stands in.
        let given = |text: &Option<MayBeEmpty>, default: &str| match text {
            Some(MayBeEmpty(text)) if !text.is_empty() => text.clone(),
            _ => default.into(),
        };
        let separator = self.copy_separator.as_deref().unwrap_or("|").replace("\\t", "\t");
        let separator = if separator.eq_ignore_ascii_case("tab") { "\t".into() } else { separator };
        let is_mark = |byte: &u8| {
            (byte.is_ascii_punctuation() || matches!(byte, 1..=9 | 0x1C..=0x1F))
                && !b"\\.+-".contains(byte)
        };
        let enclosure = match given(&self.enclosure, "\"").as_bytes() {
            [mark]
                if is_mark(mark)
                    && !b":;\t".contains(mark)
                    && separator.bytes().all(|byte| is_mark(&byte) && byte != *mark) =>
            {
                *mark
            }
            _ => {
                return Err(Error::usage(
                    "-COPYSEPARATOR takes punctuation or tab, and -ENCLOSURE one other mark; neither can be \\ . + or -",
                ));
            }
        };
        let null = given(&self.null, "NULL");
        if null.bytes().any(|byte| {
            !byte.is_ascii_graphic() || byte == enclosure || separator.as_bytes().contains(&byte)
        }) || null.ends_with('\\')
        {
            return Err(Error::usage(
                "-NULL takes visible ASCII characters, other than the separator's and the enclosure",
            ));
        }
        Ok(Delimiters { separator, enclosure, null })
    }
}

impl LoadFlags {
    pub fn check(
        self,
        mut shaping: Shaping,
        operands: Vec<String>,
        names_a_collection: bool,
    ) -> Result<Load> {
        let flags = self.table;
        let mut map = Vec::new();
        for text in &flags.map {
            let mut rest = Some(text.as_str());
            while let Some(text) = rest {
                let (pair, _) = path::split_at_mark(text, ',');
                let (column, after) = path::split_name(pair, '=');
                let start = after.map_or(0, |after| pair.len() - after.len());
                let (name, next) = path::split_name(&text[start..], ',');
                map.push((column, Path::dotted(&name)));
                rest = next;
            }
        }
        if map.iter().any(|(column, path)| column.is_empty() || path.is_empty()) {
            return Err(Error::usage(
                "-MAP takes column=path pairs, as in id=no,city=customer.city",
            ));
        }
        let mut query = self.query.check(&self.arguments.check()?)?;
        let has_query = query.filter.is_some()
            || query.pipeline.is_some()
            || query.sort.is_some()
            || query.limit.is_some()
            || query.skip > 0;
        let rows = if operands.is_empty() && (names_a_collection || has_query) {
            values::refuse_if(!self.reading.member.is_empty(), "-MEMBER is for an archive")?;
            if query.stores_results() {
                return Err(Error::usage(
                    "$out and $merge leave nothing to load; run them with `get`",
                ));
            }
            // The server's projection of `a.b` would drop a key that is named so.
            let projects = !map.is_empty()
                && flags.rejects.is_none()
                && shaping.stages.is_empty()
                && !map.iter().any(|(_, it)| it.contains('.'));
            query.projection = query.projection.or(projects.then(|| {
                projection_of(&map.iter().map(|(_, path)| path.clone()).collect::<Vec<_>>())
            }));
            self.query.pick_literal_names(&mut query, &mut shaping)?;
            let connection = self.connection.check()?;
            Rows::Query {
                namespace: connection.namespace()?,
                target: connection.target.into(),
                retry: connection.retry,
                query: query.into(),
            }
        } else if names_a_collection || has_query {
            return Err(Error::usage("`load` reads a collection or files, not both"));
        } else {
            let reading = self
                .reading
                .check(self.query.fields.as_deref().map(reading::list), Blanks::Skip)?;
            Rows::Files(Files { locations: reading::locations(operands)?, reading }.into())
        };
        let encoding = flags.script_encoding.unwrap_or(UTF_8);
        if encoding.output_encoding() != encoding {
            return Err(Error::usage("-SCRIPTENCODING cannot be UTF-16"));
        }
        if flags.to.is_none() && flags.script.is_none() && !flags.dry_run {
            return Err(Error::usage(
                "name the server with -TO, as in monetdb://user@localhost/database",
            ));
        }
        let is_word = |text: &str| {
            !text.is_empty() && text.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
        };
        if !flags.quote_all
            && flags.schema.is_none()
            && flags
                .table
                .split_once('.')
                .is_some_and(|(schema, table)| is_word(schema) && is_word(table))
        {
            return Err(Error::usage(
                "name the schema with -SCHEMA; -QUOTEALL takes a dot as part of the table's name",
            ));
        }
        let fold = |name: &String| if flags.quote_all { name.clone() } else { name.to_lowercase() };
        Ok(Load {
            rows,
            shaping,
            address: flags.to.as_ref().map(address).transpose().map_err(|error| error.at("-TO"))?,
            sql: SqlOptions {
                table: TableName {
                    schema: flags.schema.as_ref().map(fold),
                    table: fold(&flags.table),
                },
                delimiters: flags.delimiters()?,
                buffer_rows: flags.buffer.map_or(100_000, |rows| rows.max(1) as usize),
                map,
                rejects: flags.rejects,
            },
            creates: flags.create,
            truncates: flags.truncate,
            allows_empty: flags.allow_empty,
            keeps_case: flags.quote_all,
            verbatim: flags
                .format_ok
                .map(|names| values::names("-FORMATOK", &names))
                .transpose()?
                .unwrap_or_default(),
            log: flags.log,
            script: flags
                .script
                .map(|path| storage::locate(&path).map(|it| (it, encoding)))
                .transpose()?,
            is_dry_run: flags.dry_run,
        })
    }
}
