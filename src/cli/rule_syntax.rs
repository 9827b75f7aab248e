//! The text of map rules: `GET("MONGO", commands[, data])` and `PUT("MONGO", commands, data)`.
//!
//! Errors give a line and a column and no excerpt, since commands hold passwords.

use super::adapter::Function;
use crate::error::{Error, Result};

const SYMBOLS: [(&str, &str); 5] =
    [("<CR>", "\r"), ("<LF>", "\n"), ("<NL>", "\n"), ("<HT>", "\t"), ("<SP>", " ")];
const MAX_NESTING: usize = 32;

pub struct Rule {
    pub line: usize,
    pub function: Function,
    pub commands: String,
    pub data: Option<RuleData>,
}

pub enum RuleData {
    Text(String),
    Get(Box<Rule>),
}

pub fn parse(text: &str) -> Result<Vec<Rule>> {
    let mut parser = Parser { text, rest: text, line: 1, counted: 0 };
    let mut rules = Vec::new();
    while !parser.skip_space()?.is_empty() {
        parser.eat('=')?;
        rules.push(parser.rule(0)?);
        parser.eat(';')?;
    }
    Ok(rules)
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    /// The line of the offset `counted`.
    line: usize,
    counted: usize,
}

impl<'a> Parser<'a> {
    fn line(&mut self) -> usize {
        let offset = self.text.len() - self.rest.len();
        self.line += self.text[self.counted..offset].matches('\n').count();
        self.counted = offset;
        self.line
    }

    fn error(&mut self, message: impl std::fmt::Display) -> Error {
        let line = self.line();
        let column = self.text[..self.counted].chars().rev().take_while(|c| *c != '\n').count() + 1;
        Error::usage(format!("rules, line {line}, column {column}: {message}"))
    }

    fn skip_space(&mut self) -> Result<&'a str> {
        loop {
            self.rest = self.rest.trim_start();
            let Some(comment) = self.rest.strip_prefix("/*") else { return Ok(self.rest) };
            self.rest = comment
                .split_once("*/")
                .ok_or_else(|| self.error("this comment is never closed"))?
                .1;
        }
    }

    fn eat(&mut self, mark: char) -> Result<bool> {
        let after = self.skip_space()?.strip_prefix(mark);
        self.rest = after.unwrap_or(self.rest);
        Ok(after.is_some())
    }

    fn expect(&mut self, mark: char) -> Result<()> {
        if self.eat(mark)? {
            return Ok(());
        }
        Err(self.error(format_args!(
            "expected {mark} here. Inside text, a quote is written twice: \"\""
        )))
    }

    /// The function or field name that comes next, if any.
    fn name(&mut self) -> Result<&'a str> {
        let rest = self.skip_space()?;
        Ok(&rest[..rest
            .find(|c: char| !c.is_alphanumeric() && !"_:.#".contains(c))
            .unwrap_or(rest.len())])
    }

    fn refuse_name(&mut self, name: &str) -> Error {
        let what = if self.rest[name.len()..].trim_start().starts_with('(') {
            "function"
        } else {
            "map field"
        };
        self.error(format_args!(
            "the {what} {name:.60} cannot be used: a rule is GET or PUT on literal text. \
             Pass values in with -ARG name=text and {{\"$arg\": \"name\"}}"
        ))
    }

    fn rule(&mut self, depth: usize) -> Result<Rule> {
        let name = self.name()?;
        let line = self.line();
        let function = match name.to_uppercase().as_str() {
            "GET" if depth > MAX_NESTING => {
                return Err(self.error(format_args!("rules nest at most {MAX_NESTING} deep")));
            }
            "GET" => Function::Get,
            "PUT" if depth == 0 => Function::Put,
            _ if self.rest[name.len()..].trim_start().starts_with('(') && !name.is_empty() => {
                return Err(self.refuse_name(name));
            }
            _ => return Err(self.error("expected GET( or PUT(")),
        };
        self.rest = &self.rest[name.len()..];
        self.expect('(')?;
        if !matches!(self.joined_text()?.to_uppercase().as_str(), "MONGO" | "MONGODB") {
            return Err(self.error("the first argument must be the adapter's alias, \"MONGO\""));
        }
        self.expect(',')?;
        let commands = self.joined_text()?;
        let data = match self.eat(',')? {
            true if self.name()?.eq_ignore_ascii_case("GET") => {
                Some(RuleData::Get(Box::new(self.rule(depth + 1)?)))
            }
            true => Some(RuleData::Text(self.joined_text()?)),
            false => None,
        };
        self.expect(')')?;
        Ok(Rule { line, function, commands, data })
    }

    /// Strings and symbols joined by `+`.
    fn joined_text(&mut self) -> Result<String> {
        let mut text = String::new();
        loop {
            let name = self.name()?;
            if let Some((symbol, character)) =
                SYMBOLS.iter().find(|(symbol, _)| self.rest.starts_with(symbol))
            {
                self.rest = &self.rest[symbol.len()..];
                text.push_str(character);
            } else if self.rest.starts_with('"') {
                text.push_str(&self.string()?);
            } else if name.is_empty() || may_end_inside_a_password(&text) {
                return Err(self.error("expected text in double quotes. Pass values in with -ARG"));
            } else {
                return Err(self.refuse_name(name));
            }
            if !self.eat('+')? {
                return Ok(text);
            }
        }
    }

    fn string(&mut self) -> Result<String> {
        let mut text = String::new();
        let mut rest = &self.rest[1..];
        loop {
            let (part, after) =
                rest.split_once('"').ok_or_else(|| self.error("this text is never closed"))?;
            text.push_str(part);
            let Some(after) = after.strip_prefix('"') else {
                self.rest = after;
                return Ok(SYMBOLS
                    .iter()
                    .fold(text, |text, (symbol, character)| text.replace(symbol, character)));
            };
            text.push('"');
            rest = after;
        }
    }
}

/// A password with `"+` in it would make its own tail look like a map field.
fn may_end_inside_a_password(text: &str) -> bool {
    let mut words = text.rsplit(char::is_whitespace);
    let (last, before) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    last.contains("://")
        || (!last.is_empty() && before.trim_start_matches('-').starts_with(['p', 'P']))
}
