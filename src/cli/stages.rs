//! The flags of every bulk verb: those of the stages, which come from their table, and `--rate`.

use clap::{Arg, ArgAction, Command};

use super::flag_names::folded;
use super::line::Line;
use super::values;
use crate::error::{IoContext, Result};
use crate::stage::{MaskKey, STAGES, Shaping};

pub fn with_flags(command: Command) -> Command {
    let flag = |name| Arg::new(name).long(name).help_heading("Shaping");
    let stages = STAGES.iter().map(|stage| {
        flag(stage.name).action(ArgAction::Append).value_name(stage.value_name).help(stage.help)
    });
    let key = flag("mask-key-file").action(ArgAction::Set).value_name("FILE").requires("mask");
    let rate = flag("rate").action(ArgAction::Set).value_name("N").value_parser(values::positive);
    command
        .args(stages)
        .arg(key.help("The secret of hash and email. Default: a random one"))
        .arg(rate.help("At most N documents a second"))
}

pub fn check(line: &Line) -> Result<Shaping> {
    let mut shaping = Shaping::default();
    shaping.rate = line.value("rate").and_then(|text| values::positive(text).ok());
    if let Some(path) = line.value("maskkeyfile") {
        let bytes = std::fs::read(path).cannot(format_args!("read the key in {path}"))?;
        let key = MaskKey::new(&bytes).map_err(|error| error.at(path))?;
        shaping.settings = format!("key={}\n", hex::encode(key.derive("settings")));
        shaping.mask_key = Some(key);
    }
    for stage in STAGES {
        let name = folded(stage.name);
        let values = line.values(&name);
        if !values.is_empty() {
            (stage.build)(&values, &mut shaping)?;
            shaping.settings += &line.settings(&[&name]);
        }
    }
    Ok(shaping)
}
