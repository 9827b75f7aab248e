//! Completion scripts and man pages, made from clap's definitions.

use clap::{Command, ValueEnum};

use crate::command::Job;
use crate::error::{Error, IoContext, Result};

pub fn completions(mut program: Command, words: &[String]) -> Result<Job> {
    let shell = words
        .first()
        .filter(|_| words.len() == 1)
        .and_then(|name| clap_complete::Shell::from_str(name, true).ok());
    let shell = shell.ok_or_else(|| {
        Error::usage("name one shell: mongopipe completions bash|zsh|fish|powershell|elvish")
    })?;
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut program, "mongopipe", &mut script);
    Ok(Job::Show(script))
}

pub fn man_pages(program: Command, words: &[String]) -> Result<Job> {
    let folder = words.first().filter(|folder| words.len() == 1 && !folder.starts_with('-'));
    let folder = folder
        .ok_or_else(|| Error::usage("name one folder: mongopipe man /usr/local/share/man/man1"))?;
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(program, folder))
        .cannot(format_args!("write in {folder}"))?;
    Ok(Job::Show(Vec::new()))
}
