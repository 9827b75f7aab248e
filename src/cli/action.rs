//! What a `get`, `put` or rule does, going by its flags and its data.

use std::io::Read;

use clap::Args;

use super::adapter::{Function, Request, RequestData};
use super::arguments::JsonSetting;
use super::values::{self, refuse_if};
use crate::command::adapter::{Action, Data, Source};
use crate::error::{Error, IoContext, Result};
use crate::format::json::{Dialect, OwnedValue};
use crate::format::raw::kind;
use crate::format::text;
use crate::format::window::MAX_RECORD_TEXT;
use crate::mongo::arguments::Context;
use crate::mongo::query::Query;
use crate::mongo::update::Update;

#[derive(Args, Clone)]
#[command(next_help_heading = "Writing")]
pub struct ActionFlags {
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
    /// Replace the document that has the same values in these fields, or else insert
    #[arg(long, value_name = "NAMES", conflicts_with_all = ["update", "delete"])]
    key: Option<String>,
    /// Which array elements $[name] in an update stands for, such as '[{"name.qty": 0}]'
    #[arg(long, value_name = "JSON")]
    array_filters: Option<String>,
}

/// The DATA among a command line's operands. A stray word is not shown: it may be half a password.
pub fn data_among(mut operands: Vec<String>) -> Result<RequestData> {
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
            "there are words that belong to no flag; put JSON, and values with spaces, in \
             single quotes",
        ));
    } else if is_path {
        return Err(Error::usage(
            "DATA names a file; write file://PATH, or send it on standard input",
        ));
    } else if data.as_deref().is_some_and(|data| !is_data(data)) {
        return Err(Error::usage(
            "a word belongs to no flag and is not DATA, which is JSON, a file: URL, or - \
             for standard input",
        )
        .then("Put JSON, and values with spaces, in single quotes"));
    }
    Ok(data.map_or(RequestData::Absent, RequestData::Text))
}

impl ActionFlags {
    pub fn check(&self, request: Request, query: &Query, setting: &JsonSetting) -> Result<Action> {
        let (is_put, in_rule) = (request.function == Function::Put, request.rule.is_some());
        let data = self.data(request, setting)?;
        // A three-argument GET says what it does by its data.
        let implies_update = match &data {
            Some(Data::Given(Source::Stdin) | Data::HandedOver) | None => false,
            Some(Data::Given(source)) => in_rule && !is_put && source.starts_with_operators(),
        };
        let (updates, one) = (self.update || implies_update, self.one);
        let changes = updates || self.delete;
        let writes = changes || data.is_some();
        for (is_wrong, message) in [
            (
                changes && query.filter.is_none(),
                "an update or delete needs -Q; -Q '{}' means every document",
            ),
            (self.upsert && !updates, "-UPSERT needs -UPDATE"),
            (self.array_filters.is_some() && !updates, "-ARRAYFILTERS needs -UPDATE"),
            (self.key.is_some() && (changes || !writes), "-KEY needs documents to put"),
            (
                one && !changes,
                "-ONE needs -UPDATE or -DELETE; a plain get returns one document already",
            ),
            (
                writes && (query.skip > 0 || query.pipeline.is_some()),
                "a write cannot take -SKIP or -PIPELINE; narrow it with -Q",
            ),
        ] {
            refuse_if(is_wrong, message)?;
        }
        match data {
            _ if self.delete => Ok(Action::Delete { one }),
            Some(data) if updates => {
                let update = match data {
                    Data::HandedOver => Data::HandedOver,
                    Data::Given(source) => Data::Given(read_update(&source, one, setting)?),
                };
                let array_filters = self.array_filters.as_deref();
                let array_filters =
                    array_filters.map(|text| read_array_filters(text, setting)).transpose()?;
                Ok(Action::Update { update, one, upsert: self.upsert, array_filters })
            }
            None if updates => Err(Error::usage(
                "-UPDATE needs DATA as the last argument, or - for standard input",
            )),
            None => Ok(Action::Fetch),
            Some(_) if !is_put && !in_rule => Err(Error::usage(
                "get takes DATA only with -UPDATE. Give a query with -Q, or insert with `put`",
            )),
            Some(_) if is_put && query.filter.is_some() => Err(Error::usage(
                "a put with -Q needs -UPDATE or -DELETE; an insert takes no query",
            )),
            Some(_) if is_put && (query.collation.is_some() || query.hint.is_some()) => {
                Err(Error::usage(
                    "-COLLATION and -HINT belong to a query, which an insert does not have",
                ))
            }
            Some(data) => {
                Ok(Action::Insert { data, key: self.key.as_deref().map(values::key).transpose()? })
            }
        }
    }

    /// The data that the call uses. A delete uses none.
    fn data(&self, request: Request, setting: &JsonSetting) -> Result<Option<Data<Source>>> {
        const ONLY_THE_QUERY: &str = "-DELETE deletes every match of -Q and would ignore \
         the data; select the documents with -Q";
        let is_put = request.function == Function::Put;
        let source = |text: String| match values::file_url(&text, &setting.folder) {
            _ if text == "-" => Source::Stdin,
            Some(path) => Source::File(path),
            None => Source::Text(text),
        };
        Ok(Some(Data::Given(match request.data {
            // The adapter's GET needs a third argument to delete, and ignores it.
            _ if self.delete && !is_put => return Ok(None),
            RequestData::Computed if self.delete => return Err(Error::usage(ONLY_THE_QUERY)),
            RequestData::Text(text) if self.delete => {
                return refuse_if(source(text).has_fields()?, ONLY_THE_QUERY).map(|()| None);
            }
            _ if self.delete => return Ok(None),
            RequestData::Computed => return Ok(Some(Data::HandedOver)),
            RequestData::Text(text) if text.trim().is_empty() => {
                return Err(Error::usage("the data is empty. Is a shell variable not set?")
                    .then("To write nothing, give [], or NONE in a rule"));
            }
            RequestData::Text(text) => match source(text) {
                // A GET looks at its data before reading it, and a pipe can be read only once.
                Source::File(path) if !is_put && !path.is_file() => Source::Text(
                    text::read_file(&path).cannot(format_args!("read {}", path.display()))?,
                ),
                source => source,
            },
            RequestData::Absent | RequestData::None if !is_put => return Ok(None),
            RequestData::None if self.update => return Ok(None),
            RequestData::None => Source::Text("[]".into()),
            RequestData::Absent if request.rule.is_some() => {
                return Err(Error::usage("PUT needs its data as a third argument"));
            }
            RequestData::Absent => Source::Stdin,
        })))
    }
}

fn read_update(source: &Source, one: bool, setting: &JsonSetting) -> Result<Update> {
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
    // The clock is pinned where there is a checkpoint, which is bound to the update.
    refuse_if(
        crate::runtime::clock::pinned().is_some()
            && parse(&text, Dialect::Data)? != parse(&text, Dialect::Data)?,
        "with -CHECKPOINT, ObjectId() and UUID() need a value, or a resumed run would write \
         another",
    )?;
    let context = if update.is_pipeline() { Context::Expression } else { Context::Literal };
    let update = Update(setting.arguments.fill(update.0.view(), context)?);
    update.check_reach(one).map(|()| update)
}

fn read_array_filters(text: &str, setting: &JsonSetting) -> Result<OwnedValue> {
    let flag = "-ARRAYFILTERS";
    let filters = values::json(flag, text, &setting.folder)?;
    refuse_if(filters.kind != kind::ARRAY, "-ARRAYFILTERS must be a JSON array of filters")?;
    setting.arguments.check_selects(filters.view())?;
    setting.arguments.fill(filters.view(), Context::Query).map_err(|error| error.at(flag))
}
