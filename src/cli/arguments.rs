//! `-ARG` and `-ARGJSON`: values from outside, and the JSON that they are filled into.
//!
//! No message made here repeats a value.

use std::collections::HashMap;
use std::path::PathBuf;

use clap::Args;

use super::values;
use crate::error::Result;
use crate::format::json::{self, OwnedValue};
use crate::format::raw::{self, kind};
use crate::format::table::literal::{self, Literal, json_value};
use crate::mongo::arguments::{Argument, Arguments, Context};
use crate::runtime::trace::redact;

#[derive(Args, Clone)]
#[command(next_help_heading = "Query")]
pub struct ArgumentFlags {
    /// Fill {"$arg": "name"} with text, or with a value of a type: int, long, double, decimal, bool,
    /// objectid, uuid, date (also now or now-30d) and the others of -COLUMNTYPES. May repeat
    #[arg(long, value_name = "NAME[:TYPE]=TEXT", value_parser = values::named)]
    arg: Vec<(String, String)>,
    /// Fill {"$arg": "name"} with a JSON value. May repeat
    #[arg(long, value_name = "NAME=JSON", value_parser = values::named)]
    arg_json: Vec<(String, String)>,
    /// Base of relative file: URLs and trace paths. Default: the rule file's folder, else this one
    #[arg(long, value_name = "FOLDER")]
    map_dir: Option<PathBuf>,
}

/// What JSON on a command line is read with.
pub struct JsonSetting {
    pub arguments: Arguments,
    pub folder: PathBuf,
}

impl ArgumentFlags {
    pub fn check(self) -> Result<JsonSetting> {
        let mut arguments = HashMap::new();
        for (name, text) in self.arg {
            let (name, type_name) = name.split_once(':').unwrap_or((&name, "string"));
            let argument = match literal::typed(type_name, text) {
                Ok(Literal::Text(text)) => Argument::Text(text),
                Ok(Literal::Typed(value)) => Argument::Json(value),
                Err(error) => return Err(error.at(format_args!("-ARG {name}"))),
            };
            arguments.insert(name.to_owned(), argument);
        }
        for (name, text) in self.arg_json {
            let value =
                json_value(&text).map_err(|error| error.at(format_args!("-ARGJSON {name}")))?;
            arguments.insert(name, Argument::Json(value));
        }
        for argument in arguments.values() {
            match argument {
                Argument::Text(text) => redact::hide(text),
                Argument::Json(value) => hide(value.view()),
            }
        }
        Ok(JsonSetting {
            arguments: Arguments(arguments),
            folder: self.map_dir.unwrap_or_default(),
        })
    }
}

/// Keeps each part of a value out of messages.
fn hide(value: raw::Value) {
    if value.is_container() {
        return value.items().for_each(hide);
    }
    // The server prints dates in milliseconds.
    if value.kind == kind::DATE {
        redact::hide(&i64::from_le_bytes(value.fixed()).to_string());
    }
    let mut text = Vec::new();
    // What cannot be printed is not echoed either.
    let _ = json::Writer::new(json::Style::Plain).bare_value(value, &mut text);
    redact::hide(&String::from_utf8_lossy(&text));
}

impl JsonSetting {
    pub fn document(&self, flag: &str, value: OwnedValue, context: Context) -> Result<Vec<u8>> {
        self.arguments
            .fill(value.view(), context)
            .map_err(|error| error.at(flag))?
            .into_document(flag)
    }

    pub fn read_document(&self, flag: &str, text: &str, context: Context) -> Result<Vec<u8>> {
        self.document(flag, values::json(flag, text, &self.folder)?, context)
    }

    /// An array of stages, or one stage.
    pub fn pipeline(&self, text: &str) -> Result<Vec<Vec<u8>>> {
        let flag = "-PIPELINE";
        let value = values::json(flag, text, &self.folder)?;
        let stages = if value.kind == raw::kind::ARRAY {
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
