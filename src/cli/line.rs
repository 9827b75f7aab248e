//! The step before clap: adapter spellings become `--name=value`, going by clap's own definitions.
//!
//! No message made here repeats a value or an unexpected argument, since either may be a password.

use std::any::TypeId;
use std::collections::VecDeque;
use std::path::PathBuf;

use clap::{Arg, Command, FromArgMatches};

use super::flag_names::{adapter_spelling, explain, find, folded, letters, unknown};
use super::{values, words};
use crate::error::{Error, Result};
use crate::runtime::trace::{self, Level, Opening};

/// The flags whose values the trace leaves out, by their folded names.
const PRIVATE: [&str; 12] = [
    "from",
    "to",
    "host",
    "pswdfile",
    "p",
    "password",
    "sslpemkeypassword",
    "arg",
    "argjson",
    "header",
    "post",
    "exec",
];

#[derive(Clone)]
struct Flag {
    /// Its long name, folded. Checkpoints hash this, so it must stay the same in every release.
    name: String,
    value: Option<String>,
}

#[derive(Clone)]
struct Trace {
    level: Level,
    opening: Opening,
    file: Option<String>,
}

/// The words of a command line, sorted out.
#[derive(Clone, Default)]
pub struct Line {
    flags: Vec<Flag>,
    /// The folded names as they were written, since two of mongoimport's mean more than ours.
    spellings: Vec<String>,
    pub operands: Vec<String>,
    trace: Option<Trace>,
    pub wants_help: bool,
    /// The first mistake. Reading goes on past it, so that the trace can still be opened.
    mistake: Option<Error>,
}

/// A name after any number of dashes, with or without `=value`.
fn split_flag(word: &str) -> Option<(&str, Option<&str>)> {
    let bare =
        Some(word.strip_prefix('-')?.trim_start_matches('-')).filter(|bare| !bare.is_empty())?;
    Some(bare.split_once('=').map_or((bare, None), |(name, value)| (name, Some(value))))
}

/// `T`, `TV+`, `T+E`, `TRACEVERBOSE`…
fn trace_flag(name: &str) -> Option<Trace> {
    let name = folded(name).to_uppercase();
    let rest = name.strip_prefix("TRACE").or_else(|| name.strip_prefix('T'))?;
    let level = rest.strip_prefix('+').or_else(|| rest.strip_suffix('+'));
    let opening = if level.is_some() { Opening::Append } else { Opening::Replace };
    let level = match level.unwrap_or(rest) {
        "" => Level::Info,
        "V" | "VERBOSE" => Level::Verbose,
        "E" | "ERROR" => Level::Error,
        _ => return None,
    };
    Some(Trace { level, opening, file: None })
}

/// Whether the word after a trace flag is the trace's file, and not a flag, data, a rule or a URI.
fn names_a_trace(word: &str) -> bool {
    !word.starts_with(['-', '\''])
        && !values::is_json(word)
        && !word.contains(['"', '\n'])
        && !word.contains("://")
}

fn spells_flag(command: &Command, word: &str) -> bool {
    split_flag(word)
        .is_some_and(|(name, _)| find(command, name).is_some() || trace_flag(name).is_some())
}

/// Windows `cmd` passes single quotes on.
fn without_cmd_quotes(word: String) -> String {
    let inner = word.strip_circumfix('\'', '\'');
    inner.filter(|inner| inner.starts_with(['{', '['])).map_or_else(|| word.clone(), str::to_owned)
}

impl Line {
    pub fn read(command: &Command, words: Vec<String>) -> Self {
        let mut line = Self {
            wants_help: words.len() == 1 && words[0].eq_ignore_ascii_case("-h"),
            ..Self::default()
        };
        let is_sole = words.len() == 1;
        let mut words = VecDeque::from(words);
        let mut may_split = true;
        while let Some(word) = words.pop_front() {
            let first = word.split_whitespace().next().unwrap_or_default();
            let is_whole_line =
                first != word && spells_flag(command, first) && (is_sole || !first.contains('='));
            let read = if is_whole_line && std::mem::take(&mut may_split) {
                words::split(&word)
                    .map(|parts| parts.into_iter().rev().for_each(|part| words.push_front(part)))
            } else if word == "--" {
                line.operands.extend(words.drain(..));
                Ok(())
            } else if let Some((name, value)) = split_flag(&word) {
                line.read_flag(command, name, value.map(str::to_owned), &mut words)
            } else {
                line.operands.push(without_cmd_quotes(word));
                Ok(())
            };
            line.mistake = line.mistake.or(read.err());
        }
        line
    }

    fn read_flag(
        &mut self,
        command: &Command,
        name: &str,
        attached: Option<String>,
        words: &mut VecDeque<String>,
    ) -> Result<()> {
        if name.eq_ignore_ascii_case("help") || name == "?" {
            self.wants_help = true;
            return Ok(());
        }
        if let Some(trace) = trace_flag(name) {
            let file = attached.or_else(|| words.pop_front_if(|word| names_a_trace(word)));
            if file.as_ref().is_some_and(|file| file.trim().is_empty()) {
                return Err(Error::usage(
                    "the word after -T is empty. Is a shell variable not set?",
                ));
            }
            self.trace = Some(Trace { file, ..trace });
            return Ok(());
        }
        let arg = find(command, name).ok_or_else(|| unknown(command, name))?;
        let (shown, long) = (adapter_spelling(name), arg.get_long().unwrap_or_default());
        self.spellings.push(folded(name));
        let name = folded(long);
        let value = match attached {
            None if !arg.get_action().takes_values() => None,
            Some(_) if !arg.get_action().takes_values() => {
                return Err(Error::usage(format!("{shown} takes no value")));
            }
            Some(value) => Some(value),
            None => {
                Some(words.pop_front_if(|word| !spells_flag(command, word)).ok_or_else(|| {
                    Error::usage(format!("{shown} needs a value. Is a shell variable empty?")).then(
                        format_args!("To pass a value that spells a flag, write --{long}=VALUE"),
                    )
                })?)
            }
        };
        if value.as_ref().is_some_and(|value| value.is_empty())
            && arg.get_value_parser().type_id() != TypeId::of::<values::MayBeEmpty>()
        {
            return Err(Error::usage(format!(
                "the value of {shown} is empty. Is a shell variable not set?"
            )));
        }
        let is_private = PRIVATE.contains(&name.as_str());
        self.flags.push(Flag {
            name,
            value: if is_private { value } else { value.map(without_cmd_quotes) },
        });
        Ok(())
    }

    fn has(&self, name: &str) -> bool {
        self.flags.iter().any(|flag| flag.name == name)
    }

    pub fn has_spelling(&self, folded_name: &str) -> bool {
        self.spellings.iter().any(|spelling| spelling == folded_name)
    }

    /// With a mask, keeps the values of records out of every message from now on.
    pub fn start_masking(&self) {
        if self.has("mask") {
            trace::redact::start_masking();
        }
    }

    /// `name` is a folded name, here and below.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.flags.iter().find(|flag| flag.name == name)?.value.as_deref()
    }

    pub fn values(&self, name: &str) -> Vec<&str> {
        self.flags
            .iter()
            .filter(|flag| flag.name == name)
            .filter_map(|flag| flag.value.as_deref())
            .collect()
    }

    /// The flags among `names` and their values, in the order of `names`.
    pub fn settings(&self, names: &[&str]) -> String {
        let flags =
            names.iter().flat_map(|name| self.flags.iter().filter(move |flag| flag.name == *name));
        flags
            .map(|flag| format!("{}={}\n", flag.name, flag.value.as_deref().unwrap_or_default()))
            .collect()
    }

    /// Takes a flag out and returns its value.
    pub fn take(&mut self, name: &str) -> Option<String> {
        let place = self.flags.iter().position(|flag| flag.name == name)?;
        self.flags.remove(place).value
    }

    pub fn set_default(&mut self, name: &str, value: String) {
        self.set_defaults(name, vec![&value]);
    }

    /// The same for a flag that may be repeated.
    pub fn set_defaults(&mut self, name: &str, values: Vec<&str>) {
        if self.value(name).is_none() {
            let flag = |value: &str| Flag { name: name.into(), value: Some(value.into()) };
            self.flags.extend(values.into_iter().map(flag));
        }
    }

    /// The same for any spelling of a flag. One that takes no value is set by `true`.
    pub fn set_default_of(&mut self, command: &Command, spelling: &str, value: String) {
        let Some(arg) = find(command, spelling) else { return };
        let name = &folded(arg.get_long().unwrap_or_default());
        if arg.get_action().takes_values() {
            self.set_default(name, value);
        } else if value == "true" && !self.has(name) {
            self.flags.push(Flag { name: name.to_owned(), value: None });
        }
    }

    /// Adds the flags of `defaults` that this line does not have itself.
    pub fn inherit(&mut self, defaults: &Self) {
        let is_port =
            |flag: &Flag| flag.value.as_ref().is_some_and(|value| value.parse::<u16>().is_ok());
        let replaces = |own: &Flag, default: &Flag| match (own.name.as_str(), default.name.as_str())
        {
            ("arg" | "argjson", _) => false,
            // One `-P` may be the port and the other the password.
            ("p", "p") => is_port(own) == is_port(default),
            ("password" | "pswdfile", "p") => !is_port(default),
            ("password" | "pswdfile", "password" | "pswdfile") => true,
            (own, default) => own == default,
        };
        let inherited = defaults
            .flags
            .iter()
            .filter(|default| !self.flags.iter().any(|own| replaces(own, default)));
        // Defaults go first, so that of two arguments with one name the line's own wins.
        self.flags = inherited.chain(&self.flags).cloned().collect();
    }

    /// With a checkpoint, makes `now` in the line's JSON mean what it did in the first run.
    pub fn pin_clock(&self) {
        if let Some(path) = self.value("checkpoint") {
            crate::checkpoint::pin_clock(path.as_ref());
        }
    }

    /// Opens the trace, if the line asks for one, and traces the line. Also acts on `-QUIET`.
    pub fn start_trace(&self, verb: &str) -> Result<()> {
        self.start_masking();
        if self.has("quiet") {
            crate::runtime::progress::be_quiet();
        }
        if let Some(Trace { level, opening, file }) = &self.trace {
            let folder = PathBuf::from(self.value("mapdir").unwrap_or_default());
            let file = file.as_deref().unwrap_or("m4mongo.mtr");
            // In `import -T+ orders.csv`, the file was meant as the input.
            let is_named_like_data = crate::format::name::by_name(file) != Default::default();
            let opening = match opening {
                Opening::Append if is_named_like_data => Opening::AppendToTrace,
                opening => *opening,
            };
            trace::open(&folder.join(file), *level, opening)?;
        }
        trace::info(format_args!("{verb}{self}"));
        Ok(())
    }

    /// Has clap check and type the flags.
    pub fn parse<T: FromArgMatches>(&self, command: &mut Command) -> Result<T> {
        self.mistake.clone().map_or(Ok(()), Err)?;
        let longs = || command.get_arguments().filter_map(Arg::get_long);
        let declared =
            |name: &str| longs().find(|long| letters(long).eq(name.chars())).unwrap_or_default();
        let words = self.flags.iter().map(|Flag { name, value }| match value {
            Some(value) => format!("--{}={value}", declared(name)),
            None => format!("--{}", declared(name)),
        });
        let words: Vec<_> = words.collect();
        let parsed = command
            .try_get_matches_from_mut(words)
            .and_then(|mut matches| T::from_arg_matches_mut(&mut matches));
        parsed.map_err(|error| explain(command, &error))
    }
}

impl std::fmt::Display for Line {
    /// For the trace. Values are left out after a mistake, when they may have slipped out of place.
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        for Flag { name, value } in &self.flags {
            write!(f, " -{}", name.to_uppercase())?;
            match value {
                Some(value)
                    if PRIVATE.contains(&name.as_str())
                        || self.has("mask")
                            && matches!(&**name, "query" | "pipeline" | "fields")
                        || self.mistake.is_some()
                        || values::may_hold_password(value) =>
                {
                    f.write_str(" ***")?;
                }
                Some(value) => write!(f, " {value:.500}")?,
                None => {}
            }
        }
        Ok(())
    }
}
