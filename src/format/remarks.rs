//! What the user should be told about an input.

use crate::runtime::trace;

#[derive(Default)]
pub struct Remarks {
    notes: Vec<String>,
    /// Where the reading may not be the one that was meant. `-STRICT` refuses these.
    pub warnings: Vec<String>,
}

impl Remarks {
    pub fn note(&mut self, text: String) {
        self.notes.push(text);
    }

    pub fn warn(&mut self, text: String) {
        self.warnings.push(text);
    }

    /// Adds the remarks on one file.
    pub fn add_of(&mut self, file: &str, other: Self) {
        let placed = |text| format!("{file}: {text}");
        self.notes.extend(other.notes.into_iter().map(placed));
        self.warnings.extend(other.warnings.into_iter().map(placed));
    }

    pub fn report(&self) {
        self.notes.iter().for_each(trace::note);
        self.warnings.iter().for_each(trace::warn);
    }
}
