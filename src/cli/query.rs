//! The flags that say which documents, and in what shape.

use clap::Args;

use super::arguments::JsonSetting;
use super::values;
use crate::error::{Error, Result};
use crate::format::json::OwnedValue;
use crate::format::path;
use crate::format::raw::{self, Value, kind};
use crate::mongo::arguments::Context;
use crate::mongo::query::{Query, projection_of};
use crate::stage::{Shaping, pick};

#[derive(Args, Clone)]
#[command(next_help_heading = "Query")]
pub struct QueryFlags {
    /// The filter, as JSON or a file: URL. '{}' is all
    #[arg(long, visible_alias = "q", value_name = "JSON")]
    pub query: Option<String>,
    /// Only these fields: a,b.c
    #[arg(long, value_name = "NAMES")]
    pub fields: Option<String>,
    /// The order: a,-b is by a and then by b descending. JSON works too
    #[arg(long, value_name = "NAMES")]
    sort: Option<String>,
    /// Skip the first N
    #[arg(long, value_name = "N", value_parser = values::count)]
    skip: Option<u64>,
    /// At most N; 0 is no limit
    #[arg(long, visible_alias = "lim", value_name = "N", value_parser = values::count)]
    pub limit: Option<u64>,
    /// Aggregation stages, as JSON or a file: URL. They run after -Q
    #[arg(long, value_name = "JSON")]
    pipeline: Option<String>,
    /// The index to use, by its name or its key
    #[arg(long, value_name = "NAME|JSON")]
    hint: Option<String>,
    /// How text is compared, such as de or '{locale: "en", strength: 2}'
    #[arg(long, value_name = "LOCALE|JSON")]
    collation: Option<String>,
}

impl QueryFlags {
    pub fn check(&self, setting: &JsonSetting) -> Result<Query> {
        // A flag's value as JSON, or else in the short form that `short` reads.
        let read = |flag, text: &Option<String>, context, short: fn(&str) -> Result<Vec<u8>>| {
            let read = |text: &str| match values::is_json(text) {
                true => setting.read_document(flag, text, context),
                false => short(text),
            };
            text.as_deref().map(read).transpose()
        };
        let projection = read("-FIELDS", &self.fields, Context::Expression, |names| {
            Ok(projection_of(&values::names("-FIELDS", names)?))
        })?;
        let sort = read("-SORT", &self.sort, Context::Literal, sort_of)?;
        let sort = sort.filter(|sort| sort != raw::EMPTY_DOCUMENT);
        let collation = read("-COLLATION", &self.collation, Context::Literal, |locale| {
            Ok(bson::rawdoc! { "locale": locale }.into_bytes())
        })?;
        let hint = self.hint.as_deref().map(|text| hint_of(text, setting)).transpose()?;
        let filter =
            self.query.as_deref().map(|text| setting.read_document("-Q", text, Context::Query));
        Ok(Query {
            filter: filter.transpose()?,
            pipeline: self.pipeline.as_deref().map(|text| setting.pipeline(text)).transpose()?,
            allows_disk_use: sort.is_some() || self.pipeline.is_some(),
            sort,
            skip: self.skip.unwrap_or(0),
            limit: self.limit.filter(|limit| *limit > 0),
            projection,
            hint,
            collation,
            ..Query::default()
        })
    }

    /// The server would take a name such as `Cust No.` for a path, so a stage then picks the fields.
    pub fn pick_literal_names(&self, query: &mut Query, shaping: &mut Shaping) -> Result<()> {
        let Some(text) = self.fields.as_deref().filter(|text| !values::is_json(text)) else {
            return Ok(());
        };
        let names = values::names("-FIELDS", text)?;
        if names.iter().any(|name| path::is_literal(name.trim_prefix('-'))) {
            query.projection = None;
            shaping.stages.insert(0, pick::stage(&names));
            shaping.settings += &format!("fields={text}\n");
        }
        Ok(())
    }

    /// The check of the filter that only an update or delete needs.
    pub fn check_selects(&self, setting: &JsonSetting) -> Result<()> {
        let Some(text) = &self.query else { return Ok(()) };
        setting.arguments.check_selects(values::json("-Q", text, &setting.folder)?.view())
    }
}

/// `a,-b` as `{a: 1, b: -1}`.
fn sort_of(text: &str) -> Result<Vec<u8>> {
    let mut sort = Vec::new();
    for name in values::names("-SORT", text)? {
        let direction: i32 = if name.starts_with('-') { -1 } else { 1 };
        let path = name.trim_prefix(['-', '+']);
        // `a:-1` and `a desc` would sort by a field of that name, which no document has.
        if path.is_empty() || path.contains([':', ' ', '=']) {
            return Err(Error::usage(
                "-SORT takes names such as a,-b, or JSON such as '{a: 1, b: -1}'",
            ));
        }
        raw::put(&mut sort, path, Value { kind: kind::INT32, bytes: &direction.to_le_bytes() });
    }
    Ok(raw::build(|out| out.extend(sort)))
}

fn hint_of(text: &str, setting: &JsonSetting) -> Result<OwnedValue> {
    if values::is_json(text) {
        let key = setting.read_document("-HINT", text, Context::Literal)?;
        return Ok(OwnedValue { kind: kind::DOCUMENT, bytes: key });
    }
    Ok(OwnedValue::text(text))
}
