//! The names of flags: which spellings mean which flag, and the messages that name one.

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, Command};

use crate::error::{Error, nearest};

fn names(arg: &Arg) -> impl Iterator<Item = &str> {
    arg.get_long().into_iter().chain(arg.get_all_aliases().unwrap_or_default())
}

/// The letters that count in a flag's name. Letter case, hyphens and underscores do not.
pub fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|letter| !matches!(letter, '-' | '_')).map(|it| it.to_ascii_lowercase())
}

pub fn folded(name: &str) -> String {
    letters(name).collect()
}

pub fn adapter_spelling(name: &str) -> String {
    format!("-{}", folded(name).to_uppercase())
}

/// The spellings that help and messages show, shortest first.
pub fn spellings(arg: &Arg) -> Vec<String> {
    let names = arg.get_long().into_iter().chain(arg.get_visible_aliases().unwrap_or_default());
    let mut spellings: Vec<_> = names.map(adapter_spelling).collect();
    spellings.sort_by_key(String::len);
    spellings
}

pub fn find<'a>(command: &'a Command, name: &str) -> Option<&'a Arg> {
    // Only the verbs that stand in for mongo-tools have `--username`; there `-p` is the password.
    let speaks_tools =
        || command.get_arguments().any(|arg| names(arg).any(|name| name == "username"));
    let name = if name == "p" && speaks_tools() { "password" } else { name };
    // `-_id` is a field to leave out or to sort by, whatever flags there are.
    let name = Some(name).filter(|name| !name.starts_with('_'))?;
    command.get_arguments().find(|arg| names(arg).any(|known| letters(known).eq(letters(name))))
}

pub fn unknown(command: &Command, name: &str) -> Error {
    let known: Vec<_> = command
        .get_arguments()
        .filter(|arg| !arg.is_hide_set() || name.len() > 4)
        .flat_map(names)
        .filter(|known| known.len() > 1)
        .map(folded)
        .collect();
    let near = nearest(&folded(name), known.iter().map(String::as_str));
    // mysql's `-pSECRET`, or a password that starts with a dash, must not be echoed.
    let is_a_word =
        letters(name).all(|letter| letter.is_ascii_alphabetic()) && !name.starts_with(['p', 'P']);
    let is_safe = name.len() <= 2 || near.is_some() || is_a_word;
    let shown = if is_safe { format!(" -{name}") } else { String::new() };
    let hint = near.map_or_default(|near| format!("; the nearest is {}", adapter_spelling(near)));
    Error::usage(format!(
        "unknown flag{shown}{hint}. `mongopipe {} --help` lists them",
        command.get_name()
    ))
}

/// clap's complaint in adapter spelling, without the value.
pub fn explain(command: &Command, error: &clap::Error) -> Error {
    let written = |kind| {
        let long = error.get(kind)?.to_string();
        let long = long.trim_start_matches('-').split([' ', '=', ',']).next()?.to_owned();
        spellings(find(command, &long)?)
            .into_iter()
            .find(|spelling| spelling.len() > 2 || long.len() == 1)
    };
    let flag = written(ContextKind::InvalidArg).unwrap_or_else(|| "a flag".into());
    Error::usage(match error.kind() {
        ErrorKind::ArgumentConflict => match written(ContextKind::PriorArg)
            .filter(|other| *other != flag)
        {
            Some(other) => format!("{flag} cannot be used with {other}"),
            None => format!("{flag} is given twice, or with a flag that it cannot be used with"),
        },
        ErrorKind::InvalidValue => {
            format!(
                "{flag} must be one of: {}",
                error.get(ContextKind::ValidValue).map_or_default(ToString::to_string)
            )
        }
        ErrorKind::MissingRequiredArgument => format!("{flag} is needed too"),
        _ => match std::error::Error::source(error) {
            Some(cause) => format!("the value of {flag} is not valid: {cause}"),
            None => format!("{flag}: {}", error.kind()),
        },
    })
}
