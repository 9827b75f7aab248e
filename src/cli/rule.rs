//! `rule`: each call in the map rules is read as a `get` or `put` command line.

use std::collections::HashMap;
use std::path::Path;

use clap::Command;

use super::adapter::{AdapterFlags, CallFlags, Destination, Function, Request, RequestData};

use super::line::Line;
use super::rule_syntax::{self, WrittenCall};
use super::{Verb, words};
use crate::command::adapter::{Call, Expression, Rule, RulePlace};
use crate::error::{Error, IoContext, Result};
use crate::format::text;

pub fn parse(mut defaults: Line) -> Result<Vec<Rule<Call>>> {
    let file = defaults.take("file");
    let folder = file.as_deref().and_then(|file| Path::new(file).parent()?.to_str());
    if let Some(folder) = folder.filter(|folder| !folder.is_empty()) {
        defaults.set_default("mapdir", folder.to_owned());
    }
    defaults.start_trace("rule")?;
    let mut command = Verb::Get.command();
    defaults.parse::<AdapterFlags>(&mut command)?;
    let text = match (file.as_deref(), &defaults.operands[..]) {
        (Some("-"), []) => text::read_all(std::io::stdin()).cannot("read standard input")?,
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
    let mut checker = Checker { command, defaults, known: HashMap::new() };
    let check = |Rule { place, body }| {
        let body = checker.check(body, place, false);
        Ok(Rule { place, body: body.map_err(|error| place.iter().fold(error, Error::at))? })
    };
    rules.into_iter().map(check).collect()
}

struct Checker {
    command: Command,
    defaults: Line,
    /// Commands that have been read before. A generated file repeats a few, thousands of times.
    known: HashMap<String, (Line, Destination, CallFlags)>,
}

impl Checker {
    fn check(
        &mut self,
        expression: Expression<WrittenCall>,
        rule: Option<RulePlace>,
        is_nested: bool,
    ) -> Result<Expression<Call>> {
        Ok(match expression {
            Expression::Call { call: WrittenCall { function, commands }, data } => {
                let (destination, flags) = self.read(commands, function, rule)?;
                let (data, computed) = match data.map(|data| *data) {
                    None => (RequestData::Absent, None),
                    Some(Expression::Text(text)) if text.0.is_empty() => (RequestData::None, None),
                    Some(Expression::Text(text)) if let Some(text) = text.as_literal() => {
                        (RequestData::Text(text), None)
                    }
                    Some(data) => {
                        (RequestData::Computed, Some(self.check(data, rule, true)?.into()))
                    }
                };
                let call =
                    flags.into_call(destination, Request { function, data, rule, is_nested })?;
                Expression::Call { call, data: computed }
            }
            Expression::Valid { tried, otherwise } => Expression::Valid {
                tried: self.check(*tried, rule, is_nested)?.into(),
                otherwise: self.check(*otherwise, rule, is_nested)?.into(),
            },
            Expression::Fail(text) => Expression::Fail(text),
            Expression::Text(text) => Expression::Text(text),
            Expression::Failed(error) => Expression::Failed(error),
        })
    }

    fn read(
        &mut self,
        commands: String,
        function: Function,
        rule: Option<RulePlace>,
    ) -> Result<(Destination, CallFlags)> {
        let title = rule.map_or_default(|rule| format!("{rule}: {function:?}"));
        if let Some((line, destination, flags)) = self.known.get(&commands) {
            line.start_trace(&title)?;
            return Ok((destination.clone(), flags.clone()));
        }
        let mut line = Line::read(&self.command, words::split(&commands)?);
        line.inherit(&self.defaults);
        line.start_trace(&title)?;
        let AdapterFlags { connection, call: flags } = line.parse(&mut self.command)?;
        if !line.operands.is_empty() {
            return Err(Error::usage(
                "the commands have a word that belongs to no flag; data is the third argument",
            ));
        }
        line.pin_clock();
        let destination = Destination::of(connection)?;
        self.known.insert(commands, (line, destination.clone(), flags.clone()));
        Ok((destination, flags))
    }
}
