//! The input files of `import` and `load`.

use std::io::IsTerminal;
use std::path::PathBuf;

use crate::error::Result;
use crate::format::input::{Input, Reading, Survey};
use crate::runtime::trace;

#[derive(Clone)]
pub struct Files {
    /// None, or `-`, is standard input.
    pub paths: Vec<PathBuf>,
    pub reading: Reading,
    /// `reading` as the user spelt it, for a checkpoint to tell whether it has changed.
    pub spelt: String,
}

impl Files {
    pub fn open(&self, is_read_again: bool) -> Result<Vec<Input>> {
        let stdin = || {
            if std::io::stdin().is_terminal() {
                trace::note("reading standard input; Ctrl-D ends it");
            }
            Input::stdin(self.reading.kind, is_read_again)
        };
        if self.paths.is_empty() {
            return Ok(vec![stdin()?]);
        }
        let open = |path: &PathBuf| {
            if path.as_os_str() == "-" {
                stdin()
            } else {
                Input::file(path, path.display().to_string(), self.reading.kind, is_read_again)
            }
        };
        self.paths.iter().map(open).collect()
    }
}

pub fn report_survey(survey: &Survey) {
    survey.remarks.iter().for_each(trace::note);
    survey
        .columns
        .describe()
        .into_iter()
        .for_each(|types| trace::note(format_args!("column types: {types}")));
}
