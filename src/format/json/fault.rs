//! Why JSON did not parse, and where.

use crate::format::raw::Invalid;
use crate::format::text::NOT_UTF8;
use crate::runtime::trace::redact;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    /// The text ran out. A stream reads more and tries again.
    #[error("the text ends in the middle of a value")]
    End,
    #[error("expected {0}")]
    Expected(&'static str),
    #[error(
        "a field name is missing. If the shell replaced a $word, put the JSON in single quotes"
    )]
    MissingKey,
    #[error("a string is not closed on its line, or holds a control character")]
    OpenString,
    #[error("invalid escape; a backslash is written \\\\")]
    Escape,
    #[error("half of a surrogate pair is not a character")]
    Surrogate,
    #[error("a field name or regular expression cannot hold a NUL character")]
    Nul,
    #[error("invalid number")]
    Number,
    #[error("the number fits no BSON type exactly; quote it to keep it as text")]
    NumberRange,
    #[error("invalid {0}")]
    Typed(String),
    #[error("unknown word {0}; text needs quotes")]
    Word(String),
    #[error("{NOT_UTF8}")]
    Encoding,
    #[error(transparent)]
    Limit(#[from] Invalid),
}

/// A problem at an offset in the text that was being parsed.
#[derive(Clone, Debug)]
pub struct Fault {
    pub at: usize,
    pub problem: Problem,
}

impl Fault {
    /// Boxed, so that the parser's results fit in registers.
    #[cold]
    pub fn boxed(at: usize, problem: impl Into<Problem>) -> Box<Self> {
        Box::new(Self { at, problem: problem.into() })
    }

    /// Places the fault in `text`, which starts at `origin`.
    pub fn locate(self, text: &[u8], origin: Position) -> SyntaxError {
        let at = self.at.min(text.len());
        let line_start = memchr::memrchr(b'\n', &text[..at]).map_or(0, |newline| newline + 1);
        let line_end = memchr::memchr(b'\n', &text[at..]).map_or(text.len(), |length| at + length);
        let around = &text[line_start.max(at.saturating_sub(30))..line_end.min(at + 20)];
        let excerpt = String::from_utf8_lossy(around)
            .trim_matches(['\u{FFFD}', ' ', '\r', '\t'])
            .replace(char::is_control, " ");
        let Position { line, column } = origin.after(&text[..at]);
        let error = SyntaxError { problem: self.problem, line, column, excerpt };
        if redact::is_masking() { error.without_excerpt() } else { error }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Position {
    pub line: u64,
    pub column: u64,
}

impl Position {
    pub const START: Self = Self { line: 1, column: 1 };

    #[inline]
    pub fn after(self, text: &[u8]) -> Self {
        let characters =
            |text: &[u8]| text.iter().filter(|byte| **byte & 0xC0 != 0x80).count() as u64;
        match memchr::memrchr(b'\n', text) {
            None => Self { line: self.line, column: self.column + characters(text) },
            Some(last) => Self {
                line: self.line + 1 + memchr::memchr_iter(b'\n', &text[..last]).count() as u64,
                column: 1 + characters(&text[last + 1..]),
            },
        }
    }
}

#[derive(Clone, Debug)]
pub struct SyntaxError {
    problem: Problem,
    pub line: u64,
    column: u64,
    excerpt: String,
}

impl std::error::Error for SyntaxError {}

impl std::fmt::Display for SyntaxError {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "line {}, column {}: {}", self.line, self.column, self.problem)?;
        if self.excerpt.is_empty() { Ok(()) } else { write!(f, " (near `{}`)", self.excerpt) }
    }
}

impl SyntaxError {
    /// The place alone, for text that may hold a secret.
    pub fn without_excerpt(self) -> Self {
        let problem = match self.problem {
            Problem::Word(_) => Problem::Expected("a value; text needs quotes"),
            Problem::Typed(_) => Problem::Typed("typed value".into()),
            other => other,
        };
        Self { problem, excerpt: String::new(), ..self }
    }

    /// Whether it looks like the work of a shell rather than of whoever wrote the data.
    pub fn is_missing_key(&self) -> bool {
        self.problem == Problem::MissingKey
    }
}
