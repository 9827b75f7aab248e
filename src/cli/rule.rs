//! `rule`: map rules become a list of calls, each nested GET just before the call that uses it.

use std::path::Path;

use clap::Command;

use super::adapter::{AdapterFlags, Function, Request};
use super::line::Line;
use super::rule_syntax::{self, Rule, RuleData};
use super::{Verb, words};
use crate::command::adapter::{Action, Call, Data, RulePlace};
use crate::error::{Error, IoContext, Result};
use crate::format::text;

pub fn parse(mut defaults: Line) -> Result<Vec<Call>> {
    let file = defaults.take("file");
    let folder = file.as_deref().and_then(|file| Path::new(file).parent()?.to_str());
    if let Some(folder) = folder.filter(|folder| !folder.is_empty()) {
        defaults.set_default("mapdir", folder.to_owned());
    }
    defaults.start_trace("rule")?;
    let mut command = Verb::Get.command();
    defaults.parse::<AdapterFlags>(&mut command)?;
    let text = match (file.as_deref(), &defaults.operands[..]) {
        (Some("-"), []) => {
            std::io::read_to_string(std::io::stdin()).cannot("read standard input")?
        }
        (Some(file), []) => text::read_file(Path::new(file)).cannot(format_args!("read {file}"))?,
        (None, [text]) => text.clone(),
        _ => {
            return Err(Error::usage(
                "give the rules as one argument in single quotes, or with -FILE",
            ));
        }
    };
    let rules = rule_syntax::parse(&text)?;
    if rules.is_empty() {
        return Err(Error::usage("there are no rules"));
    }
    let mut list = CallList { command, defaults, calls: Vec::new() };
    for (index, rule) in rules.into_iter().enumerate() {
        let place = RulePlace { number: index + 1, line: rule.line };
        list.add(rule, place, false).map_err(|error| error.at(place))?;
    }
    Ok(list.calls)
}

struct CallList {
    command: Command,
    defaults: Line,
    calls: Vec<Call>,
}

impl CallList {
    fn add(&mut self, rule: Rule, place: RulePlace, is_nested: bool) -> Result<()> {
        let mut line = Line::read(&self.command, words::split(&rule.commands)?);
        line.inherit(&self.defaults);
        line.start_trace(&format!("{place}: {:?}", rule.function))?;
        let flags: AdapterFlags = line.parse(&mut self.command)?;
        if !line.operands.is_empty() {
            return Err(Error::usage(
                "the commands have a word that belongs to no flag; data is the third argument",
            ));
        }
        let data = match rule.data {
            Some(RuleData::Get(nested)) => {
                self.add(*nested, place, true).map(|()| Some(Data::HandedOver))?
            }
            Some(RuleData::Text(text)) => Some(Data::Given(text)),
            None => None,
        };
        let lacks_data = rule.function == Function::Put && data.is_none();
        let data = if lacks_data { Some(Data::Given(String::new())) } else { data };
        let call = flags.into_call(Request {
            function: rule.function,
            data,
            rule: Some(place),
            is_nested,
        })?;
        if lacks_data && !matches!(call.action, Action::Delete { .. }) {
            return Err(Error::usage("PUT needs its data as a third argument"));
        }
        self.calls.push(call);
        Ok(())
    }
}
