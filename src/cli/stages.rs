//! The flags of the stages, which come from their table.

use clap::{Arg, ArgAction, Command};

use super::flag_names::folded;
use super::line::Line;
use crate::error::Result;
use crate::stage::{STAGES, Shaping};

pub fn with_flags(command: Command) -> Command {
    command.args(STAGES.iter().map(|stage| {
        let flag = Arg::new(stage.name).long(stage.name).action(ArgAction::Append);
        flag.value_name(stage.value_name).help(stage.help).help_heading("Shaping")
    }))
}

pub fn check(line: &Line) -> Result<Shaping> {
    let mut shaping = Shaping::default();
    for stage in STAGES {
        let name = folded(stage.name);
        let values = line.values(&name);
        if !values.is_empty() {
            shaping.stages.push((stage.build)(&values)?);
            shaping.settings += &line.settings(&[&name]);
        }
    }
    Ok(shaping)
}
