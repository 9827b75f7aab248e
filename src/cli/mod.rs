//! From words to checked, typed options. Nothing below this module sees a flag.

mod action;
mod adapter;
mod arguments;
mod connection;
mod database_command;
mod export;
mod flag_names;
mod generate;
mod help;
mod import;
mod ingest;
mod line;
mod load;
mod metrics;
mod output;
mod query;
mod reading;
mod rule;
pub mod rule_syntax;
mod selection;
mod stages;
mod sync;
mod sync_mapping;
mod tools;
mod values;
mod watch;
pub mod words;

use std::ffi::OsString;

use adapter::{AdapterFlags, Destination, Function, Request};
use clap::{Arg, Args, Command};
use line::Line;

use crate::command::Job;
use crate::command::adapter::{Expression, Rule};
use crate::error::{Error, Result, nearest};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Get,
    Put,
    Rule,
    Command,
    Export,
    Import,
    Watch,
    Sync,
    Ingest,
    Load,
}

const VERBS: [(&str, Verb); 10] = [
    ("get", Verb::Get),
    ("put", Verb::Put),
    ("rule", Verb::Rule),
    ("command", Verb::Command),
    ("export", Verb::Export),
    ("import", Verb::Import),
    ("watch", Verb::Watch),
    ("sync", Verb::Sync),
    ("ingest", Verb::Ingest),
    ("load", Verb::Load),
];

impl Verb {
    fn name(self) -> &'static str {
        VERBS.iter().find(|(_, verb)| *verb == self).map_or("", |(name, _)| name)
    }

    fn named(name: &str) -> Result<Self> {
        let found = VERBS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, verb)| *verb).ok_or_else(|| {
            let near = nearest(name, VERBS.map(|(name, _)| name));
            let hint = near.map_or_default(|near| format!("; the nearest is `{near}`"));
            Error::usage(format!(
                "the first word must be a verb{hint}. `mongopipe --help` lists them"
            ))
        })
    }

    /// Built only for the verb that runs, to keep start-up short.
    fn command(self) -> Command {
        let bare = Command::new(self.name()).no_binary_name(true).disable_help_flag(true);
        let (command, about, usage) = match self {
            Self::Get => (
                AdapterFlags::augment_args(bare),
                "Fetch documents as JSON; update, delete or claim them",
                "Usage: mongopipe get -DB NAME -C NAME [FLAGS] [DATA]\n\n  \
                 mongopipe get -DB zoo -C staff -Q '{job: \"vet\"}' -QTY S\n  \
                 mongopipe get -DB zoo -C jobs -Q '{}' -SORT '{_id: 1}' -ONE -DELETE -LSN 30",
            ),
            Self::Put => (
                AdapterFlags::augment_args(bare),
                "Insert, update or delete documents, all or nothing",
                "Usage: mongopipe put -DB NAME -C NAME [FLAGS] [DATA]\n\
                 DATA is JSON, a file: URL, or - for standard input, which is the default.\n\n  \
                 mongopipe put -DB zoo -C staff '[{name: \"Ada\", job: \"vet\"}]'\n  \
                 mongopipe put -DB zoo -C staff -Q '{job: \"vet\"}' -UPDATE '{$inc: {salary: 2000}}'",
            ),
            Self::Rule => (
                AdapterFlags::augment_args(
                    bare.arg(
                        Arg::new("file")
                            .long("file")
                            .value_name("FILE")
                            .action(clap::ArgAction::Set)
                            .help("Read the rules from a file"),
                    ),
                ),
                "Run GET(...) and PUT(...) map rules in one transaction",
                "Usage: mongopipe rule [FLAGS] TEXT | -FILE FILE\nFlags are defaults for each rule.\n\n  \
                 mongopipe rule -DB zoo 'GET(\"MONGO\", \"-C staff -Q {job: 1} -SDF\")'",
            ),
            Self::Command => (
                database_command::CommandFlags::augment_args(bare)
                    .mut_arg("collection", |arg| arg.hide(true)),
                "Run one database command and print its reply",
                "Usage: mongopipe command -DB NAME [FLAGS] JSON\n\
                 JSON may also be a file: URL, or - for standard input.\n\n  \
                 mongopipe command -DB admin -TIMEOUT 60 '{replSetInitiate: {}}'\n  \
                 mongopipe command -DB shop '{listIndexes: \"orders\"}'",
            ),
            Self::Export => (
                stages::with_flags(tools::with_aliases(export::ExportFlags::augment_args(bare))),
                "Write a collection to JSON, CSV, TSV, BSON or xlsx",
                "Usage: mongopipe export -DB NAME -C NAME [FLAGS]\nmongoexport's flags work too.\n\n  \
                 mongopipe export -DB shop -C orders -Q '{paid: true}' -OUT orders.jsonl.zst\n  \
                 mongopipe export -DB shop -C orders -OUT orders.csv",
            ),
            Self::Import => (
                stages::with_flags(tools::with_aliases(import::ImportFlags::augment_args(bare))),
                "Load JSON, CSV, TSV, BSON, XML or xlsx files into a collection",
                "Usage: mongopipe import -DB NAME -C NAME [FLAGS] [FILE…]\nmongoimport's flags work too. With no file it reads standard input.\n\n  \
                 mongopipe import -DB shop -C orders orders.jsonl.zst\n  \
                 mongopipe import -DB shop -C orders -MODE upsert -KEY no orders-*.csv",
            ),
            Self::Watch => (
                watch::WatchFlags::augment_args(bare),
                "Print each change, or run a command or a webhook for it",
                "Usage: mongopipe watch -DB NAME [-C NAME] [FLAGS]\n\n  \
                 mongopipe watch -DB shop -C orders -FULLDOC lookup -EXEC ./ship.sh\n  \
                 mongopipe watch -DB shop -BURST 100 -POST https://example.com/hook",
            ),
            Self::Sync => (
                stages::with_flags(sync::SyncFlags::augment_args(bare)),
                "Copy collections to MongoDB or Firestore, and keep them current",
                "Usage: mongopipe sync -FROM URI -H URI -COLLECTIONS MAPPING [FLAGS]\nHere -RETRY defaults to 'retryInterval=60, maxRetries=3'.\n\n  \
                 mongopipe sync -FROM mongodb://old -H new -COLLECTIONS 'shop.%,shop.%' -CREATE",
            ),
            Self::Ingest => (
                stages::with_flags(ingest::IngestFlags::augment_args(bare)),
                "Load each file that arrives in a folder, once, and move it away",
                "Usage: mongopipe ingest -DB NAME -C NAME [FLAGS]\n\n  \
                 mongopipe ingest -DB plant -C readings -CONFIG source.json\n  \
                 mongopipe ingest -DB shop -C orders -INPUTDIRECTORY in -OUTPUTDIRECTORY done -ONCE",
            ),
            Self::Load => (
                stages::with_flags(load::LoadFlags::augment_args(bare)),
                "Bulk-load a query's results or files into MonetDB, all or nothing",
                "Usage: mongopipe load [-DB NAME -C NAME | FILE…] -TO URL -TABLE NAME [FLAGS]\n\n  \
                 mongopipe load -DB shop -C orders -TO monetdb://me@localhost/dw -TABLE orders -CREATE\n  \
                 mongopipe load orders.csv -TO monetdb://me@localhost/dw -TABLE orders -TRUNCATE",
            ),
        };
        command.about(about).before_help(usage)
    }
}

pub fn parse(arguments: impl Iterator<Item = OsString>) -> Result<Job> {
    let words: Result<Vec<_>, _> = arguments.map(OsString::into_string).collect();
    let mut words = words.map_err(|_| Error::usage("an argument is not valid UTF-8"))?;
    let show = |text: String| Ok(Job::Show(text.into_bytes()));
    let overview = || help::overview(VERBS.iter().map(|(_, verb)| verb.command()));
    if words.is_empty() {
        return Err(Error::usage("a verb is needed").then(overview().trim_end()));
    }
    let first = words.remove(0);
    let verb = match (first.trim_start_matches('-').to_lowercase().as_str(), &words[..]) {
        ("help" | "h" | "?", []) => return show(overview()),
        ("help", [verb]) => return show(help::of_verb(&Verb::named(verb)?.command())),
        ("version" | "v", []) => return show(format!("mongopipe {}\n", env!("CARGO_PKG_VERSION"))),
        ("completions", shell) => return generate::completions(program(), shell),
        ("man", folder) => return generate::man_pages(program(), folder),
        _ => Verb::named(&first)?,
    };
    let mut command = verb.command();
    let mut line = Line::read(&command, words);
    if line.wants_help {
        return show(help::of_verb(&command));
    }
    if verb != Verb::Rule {
        line.start_trace(verb.name())?;
    }
    if matches!(verb, Verb::Get | Verb::Put | Verb::Export | Verb::Import) {
        line.pin_clock();
    }
    match verb {
        Verb::Rule => rule::parse(line).map(Job::Adapter),
        Verb::Command => Ok(Job::Command(
            line.parse::<database_command::CommandFlags>(&mut command)?
                .check(&line.operands)?
                .into(),
        )),
        Verb::Export => {
            let flags = line.parse::<export::ExportFlags>(&mut command);
            match flags.and_then(|flags| flags.check(stages::check(&line)?, line.operands.clone()))
            {
                Err(error) if line.value("out").is_none_or(|out| out == "-") => {
                    Ok(Job::RefusedExport(error))
                }
                export => Ok(Job::Export(export?.into())),
            }
        }
        Verb::Import => {
            let mut flags = line.parse::<import::ImportFlags>(&mut command)?;
            flags.reading.is_like_mongoimport = line.has_spelling("type");
            Ok(Job::Import(flags.check(stages::check(&line)?, &line)?.into()))
        }
        Verb::Watch => Ok(Job::Watch(
            line.parse::<watch::WatchFlags>(&mut command)?.check(&line.operands)?.into(),
        )),
        Verb::Sync => {
            line.parse::<sync::SyncFlags>(&mut command)?.check(stages::check(&line)?, &line)
        }
        Verb::Ingest => {
            ingest::add_config(&mut line, &command)?;
            let mut flags = line.parse::<ingest::IngestFlags>(&mut command)?;
            flags.reading.is_like_mongoimport = line.has_spelling("type");
            flags.check(stages::check(&line)?, &line.operands)
        }
        Verb::Load => {
            let names_a_collection =
                ["collection", "database", "profile"].iter().any(|flag| line.value(flag).is_some());
            let mut flags = line.parse::<load::LoadFlags>(&mut command)?;
            flags.reading.is_like_mongoimport = line.has_spelling("type");
            Ok(Job::Load(
                flags.check(stages::check(&line)?, line.operands, names_a_collection)?.into(),
            ))
        }
        Verb::Get | Verb::Put => {
            let AdapterFlags { connection, call } = line.parse(&mut command)?;
            let function = if verb == Verb::Get { Function::Get } else { Function::Put };
            let data = action::data_among(line.operands)?;
            let request = Request { function, data, rule: None, is_nested: false };
            let call = call.into_call(Destination::of(connection)?, request)?;
            Ok(Job::Adapter(vec![Rule {
                place: None,
                body: Expression::Call { call, data: None },
            }]))
        }
    }
}

fn program() -> Command {
    let program = Command::new("mongopipe")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"));
    program.disable_help_subcommand(true).subcommands(VERBS.map(|(_, verb)| verb.command()))
}
