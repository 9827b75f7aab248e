//! The flags that say which documents, and in what shape.

use std::collections::HashMap;
use std::path::PathBuf;

use clap::Args;

use super::values;
use crate::error::{Error, Result};
use crate::format::json::{Dialect, OwnedValue};
use crate::format::raw::kind;
use crate::mongo::arguments::{Argument, Arguments, Context};
use crate::mongo::query::{Query, projection_of};

#[derive(Args)]
#[command(next_help_heading = "Query")]
pub struct ArgumentFlags {
    /// Fill {"$arg": "name"} with text, which always stays text. May repeat
    #[arg(long, value_name = "NAME=TEXT", value_parser = values::named)]
    arg: Vec<(String, String)>,
    /// Fill {"$arg": "name"} with a JSON value. May repeat
    #[arg(long, value_name = "NAME=JSON", value_parser = values::named)]
    argjson: Vec<(String, String)>,
    /// Base of relative file: URLs and trace paths. Default: the rule file's folder, else this one
    #[arg(long, value_name = "FOLDER")]
    mapdir: Option<PathBuf>,
}

/// What JSON on a command line is read with.
pub struct JsonSetting {
    pub arguments: Arguments,
    pub folder: PathBuf,
}

impl ArgumentFlags {
    pub fn check(self) -> Result<JsonSetting> {
        let mut arguments: HashMap<_, _> =
            self.arg.into_iter().map(|(name, text)| (name, Argument::Text(text))).collect();
        for (name, text) in self.argjson {
            let value = values::parse(&text, Dialect::Data)
                .map_err(|error| Error::usage(format!("-ARGJSON {name}: {error}")))?;
            arguments.insert(name, Argument::Json(value));
        }
        Ok(JsonSetting { arguments: Arguments(arguments), folder: self.mapdir.unwrap_or_default() })
    }
}

impl JsonSetting {
    pub fn document(&self, flag: &str, value: OwnedValue, context: Context) -> Result<Vec<u8>> {
        let value = self.arguments.fill(value.view(), context).map_err(|error| error.at(flag))?;
        if value.kind != kind::DOCUMENT {
            return Err(Error::usage(format!(
                "{flag} must be a JSON document, such as {{\"name\": 1}}"
            )));
        }
        Ok(value.bytes)
    }

    fn read_document(
        &self,
        flag: &str,
        text: Option<&str>,
        context: Context,
    ) -> Result<Option<Vec<u8>>> {
        text.map(|text| self.document(flag, values::json(flag, text, &self.folder)?, context))
            .transpose()
    }

    /// An array of stages, or one stage.
    pub fn pipeline(&self, text: &str) -> Result<Vec<Vec<u8>>> {
        let flag = "-PIPELINE";
        let value = values::json(flag, text, &self.folder)?;
        let stages = if value.kind == kind::ARRAY {
            value.view().items().map(OwnedValue::from).collect()
        } else {
            vec![value]
        };
        stages
            .into_iter()
            .map(|stage| self.document("each stage of -PIPELINE", stage, Context::Expression))
            .collect()
    }
}

#[derive(Args)]
#[command(next_help_heading = "Query")]
pub struct QueryFlags {
    /// The filter, as JSON or a file: URL. '{}' is all
    #[arg(long, visible_alias = "q", value_name = "JSON")]
    pub query: Option<String>,
    /// Only these fields: a,b.c
    #[arg(long, value_name = "NAMES")]
    pub fields: Option<String>,
    /// The order, such as '{placed: -1}'
    #[arg(long, value_name = "JSON")]
    sort: Option<String>,
    /// Pass over the first N
    #[arg(long, value_name = "N", value_parser = values::count)]
    skip: Option<u64>,
    /// At most N; 0 is no limit
    #[arg(long, visible_alias = "lim", value_name = "N", value_parser = values::count)]
    pub limit: Option<u64>,
    /// Aggregation stages, as JSON or a file: URL. They run after -Q
    #[arg(long, value_name = "JSON")]
    pipeline: Option<String>,
}

impl QueryFlags {
    pub fn check(&self, setting: &JsonSetting) -> Result<Query> {
        let projection = match self.fields.as_deref() {
            Some(names) if !names.starts_with('{') => {
                Some(projection_of(&values::names("-FIELDS", names)?))
            }
            json => setting.read_document("-FIELDS", json, Context::Expression)?,
        };
        let sort = setting.read_document("-SORT", self.sort.as_deref(), Context::Literal)?;
        Ok(Query {
            filter: setting.read_document("-Q", self.query.as_deref(), Context::Query)?,
            pipeline: self.pipeline.as_deref().map(|text| setting.pipeline(text)).transpose()?,
            sort: sort.filter(|sort| sort != crate::format::raw::EMPTY_DOCUMENT),
            skip: self.skip.unwrap_or(0),
            limit: self.limit.filter(|limit| *limit > 0),
            projection,
            read_at: None,
        })
    }
}
