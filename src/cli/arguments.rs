//! `-ARG` and `-ARGJSON`: values from outside, and the JSON that they are filled into.
//!
//! No message made here repeats a value.

use std::collections::HashMap;
use std::path::PathBuf;

use clap::Args;

use super::values;
use crate::error::{Error, Result};
use crate::format::json::{self, Dialect, OwnedValue};
use crate::format::raw::{self, kind};
use crate::format::table::convert::{Conversion, Spelling, Type};
use crate::format::table::moment::Order;
use crate::format::table::number::Point;
use crate::format::table::row::{Cell, Mark};
use crate::mongo::arguments::{Argument, Arguments, Context};
use crate::runtime::clock;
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
            let argument =
                typed(type_name, text).map_err(|error| error.at(format_args!("-ARG {name}")))?;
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

fn json_value(text: &str) -> Result<OwnedValue> {
    json::parse_value(text, Dialect::Data)
        .map_err(|error| Error::usage(error.without_excerpt().to_string()))
}

fn typed(type_name: &str, text: String) -> Result<Argument> {
    let target = match Type::named(type_name).map_err(|error| Error::usage(error.to_string()))? {
        Some(Type::Text) => return Ok(Argument::Text(text)),
        _ if text.trim().is_empty() => {
            return Err(Error::usage("the value is empty. Is a shell variable not set?"));
        }
        Some(Type::Json) => return json_value(&text).map(Argument::Json),
        Some(target) => target,
        // `auto` is a number or a truth value where JSON would read one.
        None => {
            let is_scalar = |value: &OwnedValue| {
                value.kind == kind::BOOL
                    || Type::of_value(value.view()).is_some_and(|it| it.is_number())
            };
            let scalar = json_value(&text).ok().filter(is_scalar);
            return Ok(scalar.map_or(Argument::Text(text), Argument::Json));
        }
    };
    if let (Type::Date(_), Some(millis)) = (&target, relative_time(&text)) {
        return Ok(Argument::Json(OwnedValue {
            kind: kind::DATE,
            bytes: millis.to_le_bytes().into(),
        }));
    }
    let read = |order| {
        let conversion =
            Conversion { target: target.clone(), point: Point::Dot, order, is_stated: true };
        let (cell, mut bytes) = (Cell { raw: &text, mark: Mark::Bare }, Vec::new());
        let kind = conversion.push(cell, &Spelling::default(), &mut String::new(), &mut bytes)?;
        Some(OwnedValue { kind, bytes })
    };
    // A column shows by its other cells what `1,234` or `01/02/2024` means. One value cannot.
    match (read(Order::DayFirst), read(Order::MonthFirst)) {
        _ if target.is_number() && text.contains(',') => {
            Err(Error::usage("write the number with a decimal point and no commas"))
        }
        (Some(a), Some(b)) if a != b => {
            Err(Error::usage("the day and the month could be either way round; write 2024-01-31"))
        }
        (a, b) => a
            .or(b)
            .map(Argument::Json)
            .ok_or_else(|| Error::usage(format!("the value is not of the type {target}"))),
    }
}

/// `now`, `now-30d` or `now+2h`, in milliseconds since 1970.
fn relative_time(text: &str) -> Option<i64> {
    // The unit keeps its letter case: elsewhere `M` is a month, which must not become a minute.
    let (_, offset) =
        text.trim().split_at_checked(3).filter(|(word, _)| word.eq_ignore_ascii_case("now"))?;
    // All the arguments of a run see one instant.
    static NOW: std::sync::LazyLock<i64> = std::sync::LazyLock::new(clock::now);
    if offset.is_empty() {
        return Some(*NOW);
    }
    let units = [('s', 1_000), ('m', 60_000), ('h', 3_600_000), ('d', 86_400_000)];
    let (count, millis) =
        units.iter().find_map(|(unit, millis)| Some((offset.strip_suffix(*unit)?, *millis)))?;
    let count: i64 = Some(count).filter(|count| count.starts_with(['-', '+']))?.parse().ok()?;
    NOW.checked_add(count.checked_mul(millis)?)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relative_times_count_from_one_instant() {
        let now = relative_time("now").unwrap();
        for (text, offset) in
            [("now-30d", -2_592_000_000), ("NOW+2h", 7_200_000), ("now-90s", -90_000)]
        {
            assert_eq!(relative_time(text), Some(now + offset), "{text}");
        }
        for text in ["now-", "now30d", "now-1w", "now-6M", "now-99999999999999999d", "nowé"] {
            assert_eq!(relative_time(text), None, "{text}");
        }
    }
}
