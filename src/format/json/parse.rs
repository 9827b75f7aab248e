//! The JSON reader: text in, BSON out, in one pass.
//!
//! Every scanner reports [`Problem::End`] when it meets the end of the text, so that a stream
//! can tell a record that is cut off from one that is wrong.

use super::fault::{Fault, Position, Problem, SyntaxError};
use super::scan::{PASS_NON_ASCII, copy_plain};
use super::wrapper;
use crate::format::raw::{self, Invalid, MAX_DEPTH, MAX_DOCUMENT_BYTES, Value, kind};
use crate::format::{date, decimal};

pub type Parsed<T> = Result<T, Box<Fault>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// `{"$regex": …, "$options": …}` is Extended JSON v1's regular expression.
    Data,
    /// It is the query operator.
    Query,
}

/// Wrappers nest up to three objects around a value that is stored flat.
const WRAPPER_DEPTH: usize = 3;
/// A binary is larger as base64 than it will be when stored.
const MAX_UNFINISHED_BYTES: usize = 2 * MAX_DOCUMENT_BYTES;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnedValue {
    pub kind: u8,
    pub bytes: Vec<u8>,
}

impl OwnedValue {
    pub fn text(text: &str) -> Self {
        let mut bytes = Vec::new();
        raw::push_string(&mut bytes, text.as_bytes());
        Self { kind: kind::STRING, bytes }
    }

    /// `what` names it in the error.
    pub fn into_document(self, what: &str) -> crate::error::Result<Vec<u8>> {
        if self.kind != kind::DOCUMENT {
            let message = format!("{what} must be a JSON document, such as {{\"name\": 1}}");
            return Err(crate::error::Error::usage(message));
        }
        Ok(self.bytes)
    }

    pub fn view(&self) -> Value<'_> {
        Value { kind: self.kind, bytes: &self.bytes }
    }
}

impl From<Value<'_>> for OwnedValue {
    fn from(value: Value) -> Self {
        Self { kind: value.kind, bytes: value.bytes.to_vec() }
    }
}

/// Parses text that holds exactly one value.
pub fn parse_value(text: &str, dialect: Dialect) -> Result<OwnedValue, SyntaxError> {
    let text = text.trim_start_matches('\u{FEFF}');
    // The newline ends a final number, word or comment.
    let source = [text.as_bytes(), b"\n"].concat();
    let mut bytes = Vec::new();
    let mut parser = Parser::new(&source, dialect, 0);
    let parsed = parser.value(&mut bytes).and_then(|kind| {
        let value = OwnedValue { kind, bytes };
        if value.view().is_container() {
            parser.check_limits(&value.bytes)?;
        }
        match parser.peek() {
            Ok(_) => parser.fail(Problem::Expected("the end of the text")),
            Err(_) => Ok(value),
        }
    });
    parsed.map_err(|fault| fault.locate(text.as_bytes(), Position::START))
}

pub struct Parser<'a> {
    pub(super) text: &'a [u8],
    pub(super) at: usize,
    dialect: Dialect,
    depth: usize,
    maybe_too_deep: bool,
    /// Where the document began in the output.
    origin: usize,
    pub(super) scratch: Vec<u8>,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a [u8], dialect: Dialect, origin: usize) -> Self {
        Self { text, at: 0, dialect, depth: 0, maybe_too_deep: false, origin, scratch: Vec::new() }
    }

    pub(super) fn fail<T>(&self, problem: impl Into<Problem>) -> Parsed<T> {
        Err(Fault::boxed(self.at, problem))
    }

    #[inline(always)]
    pub(super) fn byte(&self, at: usize) -> Parsed<u8> {
        self.text.get(at).copied().ok_or_else(|| Fault::boxed(self.text.len(), Problem::End))
    }

    /// The next byte that is not white space or a comment.
    #[inline(always)]
    pub(super) fn peek(&mut self) -> Parsed<u8> {
        match self.byte(self.at)? {
            ..=b' ' | b'/' => self.skip_space(),
            byte => Ok(byte),
        }
    }

    fn skip_space(&mut self) -> Parsed<u8> {
        loop {
            match self.byte(self.at)? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                b'/' => {
                    let closer: &[u8] = match self.byte(self.at + 1)? {
                        b'/' => b"\n",
                        b'*' => b"*/",
                        _ => return Ok(b'/'),
                    };
                    let Some(length) = memchr::memmem::find(&self.text[self.at + 2..], closer)
                    else {
                        return self.fail(Problem::End);
                    };
                    self.at += 2 + length + closer.len();
                }
                byte => return Ok(byte),
            }
        }
    }

    #[inline(always)]
    pub(super) fn expect(&mut self, byte: u8, name: &'static str) -> Parsed<()> {
        if self.peek()? != byte {
            return self.fail(Problem::Expected(name));
        }
        self.at += 1;
        Ok(())
    }

    /// Parses a record, which starts at the current position. It is never taken for a wrapper.
    pub fn document(&mut self, out: &mut Vec<u8>) -> Parsed<()> {
        if self.peek()? != b'{' {
            return self.fail(Problem::Expected("a document, which starts with {"));
        }
        let from = self.at;
        self.members(out)?;
        let source = &self.text[from..self.at];
        // Delimiters are ASCII, so one check of the source covers every string in it.
        if simdutf8::basic::from_utf8(source).is_err() {
            let valid = str::from_utf8(source).map_or_else(|error| error.valid_up_to(), str::len);
            return Err(Fault::boxed(from + valid, Problem::Encoding));
        }
        self.check_limits(&out[self.origin..])
    }

    fn check_limits(&self, document: &[u8]) -> Parsed<()> {
        if self.maybe_too_deep || document.len() > MAX_DOCUMENT_BYTES {
            raw::validate(document).or_else(|invalid| self.fail(invalid))?;
        }
        Ok(())
    }

    /// Appends the next value and returns its type.
    #[inline(always)]
    pub(super) fn value(&mut self, out: &mut Vec<u8>) -> Parsed<u8> {
        match self.peek()? {
            b'"' => self.string_value(b'"', out),
            b'0'..=b'9' | b'-' | b'+' | b'.' => self.number(out),
            b'{' => self.object(out),
            b'[' => self.list(b']', out).map(|()| kind::ARRAY),
            _ => self.shell_value(out),
        }
    }

    #[inline(always)]
    fn enter(&mut self, out: &mut Vec<u8>) -> Parsed<usize> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            self.maybe_too_deep = true;
            if self.depth > MAX_DEPTH + WRAPPER_DEPTH {
                return self.fail(Invalid::TooDeep);
            }
        }
        self.at += 1;
        Ok(raw::open(out))
    }

    #[inline(always)]
    fn leave(&mut self, start: usize, out: &mut Vec<u8>) {
        self.at += 1;
        self.depth -= 1;
        raw::close(out, start);
    }

    /// Steps over the comma after a member, if one is due.
    #[inline(always)]
    fn after_member(&mut self, closer: u8, out: &[u8]) -> Parsed<()> {
        if out.len() - self.origin > MAX_UNFINISHED_BYTES {
            return self.fail(Invalid::TooBig);
        }
        match self.peek()? {
            b',' => self.at += 1,
            byte if byte == closer => {}
            _ => {
                return self.fail(Problem::Expected(match closer {
                    b'}' => "a comma or }",
                    b']' => "a comma or ]",
                    _ => "a comma or )",
                }));
            }
        }
        Ok(())
    }

    fn object(&mut self, out: &mut Vec<u8>) -> Parsed<u8> {
        if let Some(kind) = self.common_wrapper(out) {
            return Ok(kind);
        }
        let (from, start) = (self.at, out.len());
        if !self.members(out)? {
            return Ok(kind::DOCUMENT);
        }
        self.scratch.clear();
        match wrapper::unwrap(&out[start..], self.dialect, &mut self.scratch) {
            Ok(None) => Ok(kind::DOCUMENT),
            Ok(Some(kind)) => {
                out.truncate(start);
                out.extend_from_slice(&self.scratch);
                Ok(kind)
            }
            Err(problem) => Err(Fault::boxed(from, problem)),
        }
    }

    /// A short cut for ids and dates as exports spell them, which most documents have.
    #[inline(always)]
    fn common_wrapper(&mut self, out: &mut Vec<u8>) -> Option<u8> {
        let rest = self.text[self.at..].strip_prefix(b"{\"$")?;
        if let Some(rest) = rest.strip_prefix(b"oid\":\"") {
            let digits = rest.get(..26)?.strip_suffix(b"\"}")?;
            out.extend_from_slice(&wrapper::object_id(digits)?);
            self.at += 35;
            return Some(kind::OBJECT_ID);
        }
        let rest = rest.strip_prefix(b"date\":\"")?;
        let length = memchr::memchr(b'"', rest)?;
        let millis =
            rest[length..].starts_with(b"\"}").then(|| date::parse_iso(&rest[..length]))??;
        out.extend_from_slice(&millis.to_le_bytes());
        self.at += length + 12;
        Some(kind::DATE)
    }

    /// Appends an object as a document. Returns whether any key starts with `$`.
    fn members(&mut self, out: &mut Vec<u8>) -> Parsed<bool> {
        let start = self.enter(out)?;
        let mut has_dollar_key = false;
        while self.peek()? != b'}' {
            let kind_at = out.len();
            out.push(0);
            self.key(out)?;
            out.push(0);
            has_dollar_key |= out[kind_at + 1] == b'$';
            self.expect(b':', "a colon after the field name")?;
            out[kind_at] = self.value(out)?;
            self.after_member(b'}', out)?;
        }
        self.leave(start, out);
        Ok(has_dollar_key)
    }

    /// Appends the values from an opening bracket up to `closer` as an array.
    pub(super) fn list(&mut self, closer: u8, out: &mut Vec<u8>) -> Parsed<()> {
        let start = self.enter(out)?;
        let mut index = 0;
        while self.peek()? != closer {
            let kind_at = out.len();
            raw::put_index(out, 0, index);
            out[kind_at] = self.value(out)?;
            self.after_member(closer, out)?;
            index += 1;
        }
        self.leave(start, out);
        Ok(())
    }

    /// Appends the text of the field name at the current position.
    #[inline(always)]
    pub(super) fn key(&mut self, out: &mut Vec<u8>) -> Parsed<()> {
        let (from, start) = (self.at, out.len());
        let escaped = match self.byte(from)? {
            b'"' => self.string(b'"', out)?,
            b'\'' => self.string(b'\'', out)?,
            b':' => return self.fail(Problem::MissingKey),
            _ => {
                let word = self.word()?;
                if word.is_empty() {
                    return self.fail(Problem::Expected("a field name or }"));
                }
                out.extend_from_slice(word);
                false
            }
        };
        if escaped && out[start..].contains(&0) {
            return Err(Fault::boxed(from, Problem::Nul));
        }
        Ok(())
    }

    /// A bare key or the name of a constant or constructor.
    pub(super) fn word(&mut self) -> Parsed<&'a [u8]> {
        let from = self.at;
        while let b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'$' | b'.' | 0x80.. =
            self.byte(self.at)?
        {
            self.at += 1;
        }
        Ok(&self.text[from..self.at])
    }

    #[inline(always)]
    pub(super) fn string_value(&mut self, quote: u8, out: &mut Vec<u8>) -> Parsed<u8> {
        let start = raw::open(out);
        self.string(quote, out)?;
        // At the end of the text, whatever reads on will say so.
        if matches!(self.peek(), Ok(b'+')) {
            self.joined_strings(out)?;
        }
        out.push(0);
        let length = out.len() - start - 4;
        raw::set_length(out, start, length);
        Ok(kind::STRING)
    }

    /// Appends the text of the string at the current position. Returns whether it had escapes.
    #[inline(always)]
    pub(super) fn string(&mut self, quote: u8, out: &mut Vec<u8>) -> Parsed<bool> {
        self.at += 1;
        self.at += copy_plain::<PASS_NON_ASCII>(&self.text[self.at..], quote, out);
        if self.byte(self.at)? == quote {
            self.at += 1;
            return Ok(false);
        }
        self.escaped_string(quote, out).map(|()| true)
    }

    fn escaped_string(&mut self, quote: u8, out: &mut Vec<u8>) -> Parsed<()> {
        loop {
            match self.byte(self.at)? {
                b'\\' => self.escape(out)?,
                b'\t' => {
                    out.push(b'\t');
                    self.at += 1;
                }
                byte if byte == quote => {
                    self.at += 1;
                    return Ok(());
                }
                ..b' ' => return self.fail(Problem::OpenString),
                _ => self.at += copy_plain::<PASS_NON_ASCII>(&self.text[self.at..], quote, out),
            }
        }
    }

    #[inline(always)]
    fn escape(&mut self, out: &mut Vec<u8>) -> Parsed<()> {
        let byte = match self.byte(self.at + 1)? {
            byte @ (b'"' | b'\\' | b'/' | b'\'' | b'`') => byte,
            b'n' => b'\n',
            b't' => b'\t',
            b'r' => b'\r',
            b'b' => 8,
            b'f' => 12,
            b'v' => 11,
            letter @ (b'u' | b'x') => {
                let character = self.coded_character(if letter == b'u' { 4 } else { 2 })?;
                out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                return Ok(());
            }
            _ => return self.fail(Problem::Escape),
        };
        out.push(byte);
        self.at += 2;
        Ok(())
    }

    fn coded_character(&mut self, digits: usize) -> Parsed<char> {
        let from = self.at;
        let mut code = self.code_unit(digits)?;
        if (0xD800..0xDC00).contains(&code)
            && self.byte(self.at)? == b'\\'
            && self.byte(self.at + 1)? == b'u'
            && let low @ 0xDC00..0xE000 = self.code_unit(4)?
        {
            code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
        }
        char::from_u32(code).ok_or_else(|| Fault::boxed(from, Problem::Surrogate))
    }

    #[inline(always)]
    fn code_unit(&mut self, digits: usize) -> Parsed<u32> {
        let mut code = 0;
        for at in self.at + 2..self.at + 2 + digits {
            match char::from(self.byte(at)?).to_digit(16) {
                Some(digit) => code = code * 16 + digit,
                None => return self.fail(Problem::Escape),
            }
        }
        self.at += 2 + digits;
        Ok(code)
    }

    /// Steps over digits, adding them to `mantissa`, and returns how many there were.
    #[inline(always)]
    fn digits(&mut self, mantissa: &mut u64) -> Parsed<usize> {
        let mut at = self.at;
        while let digit @ 0..10 = self.byte(at)?.wrapping_sub(b'0') {
            *mantissa = mantissa.wrapping_mul(10).wrapping_add(digit.into());
            at += 1;
        }
        Ok(at - std::mem::replace(&mut self.at, at))
    }

    #[inline(always)]
    fn number(&mut self, out: &mut Vec<u8>) -> Parsed<u8> {
        const POWERS_OF_TEN: [f64; 16] =
            [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];
        let from = self.at;
        let first = self.byte(from)?;
        let negative = first == b'-';
        self.at += usize::from(negative || first == b'+');
        let mut mantissa = 0;
        let whole = self.digits(&mut mantissa)?;
        // 007 is octal to the shell, and a code with leading zeros to everyone else.
        if whole > 1 && self.text[self.at - whole] == b'0' {
            return Err(Fault::boxed(from, Problem::Number));
        }
        let has_point = self.byte(self.at)? == b'.';
        self.at += usize::from(has_point);
        let fraction = if has_point { self.digits(&mut mantissa)? } else { 0 };
        if !(1..=15).contains(&(whole + fraction)) || self.byte(self.at)? | 0x20 == b'e' {
            return self.long_number(from, has_point, out);
        }
        if !has_point {
            let magnitude = mantissa as i64;
            return Ok(push_integer(if negative { -magnitude } else { magnitude }, out));
        }
        // Both operands are exact doubles, so the one division rounds correctly.
        let magnitude = mantissa as f64 / POWERS_OF_TEN[fraction];
        out.extend_from_slice(&(if negative { -magnitude } else { magnitude }).to_le_bytes());
        Ok(kind::DOUBLE)
    }

    /// Finishes a number that has many digits or an exponent, or is a signed `Infinity`.
    fn long_number(&mut self, from: usize, has_point: bool, out: &mut Vec<u8>) -> Parsed<u8> {
        let has_exponent = self.byte(self.at)? | 0x20 == b'e';
        if has_exponent {
            self.at += 1 + usize::from(matches!(self.byte(self.at + 1)?, b'+' | b'-'));
            self.digits(&mut 0)?;
        }
        let is_infinite = self.byte(self.at)? == b'I' && self.word()? == b"Infinity";
        let text = str::from_utf8(&self.text[from..self.at]).unwrap_or_default();
        let fault = |problem| Fault::boxed(from, problem);
        let double: f64 = text.parse().map_err(|_| fault(Problem::Number))?;
        if has_point || has_exponent || is_infinite {
            let is_zero = || {
                text.split(['e', 'E'])
                    .take(1)
                    .all(|digits| !digits.contains(|c| matches!(c, '1'..='9')))
            };
            if (double.is_infinite() && !is_infinite) || (double == 0.0 && !is_zero()) {
                return Err(fault(Problem::NumberRange));
            }
            if is_infinite || stands_for(text, double) {
                out.extend_from_slice(&double.to_le_bytes());
                return Ok(kind::DOUBLE);
            }
        } else if let Ok(integer) = text.parse() {
            return Ok(push_integer(integer, out));
        }
        let decimal = decimal::parse(text).ok_or_else(|| fault(Problem::NumberRange))?;
        out.extend_from_slice(&decimal);
        Ok(kind::DECIMAL)
    }
}

/// Whether a number is one that a program has printed from `double`. Up to 17 digits that is
/// taken for granted. Past them, the double must give the same digits back.
fn stands_for(text: &str, double: f64) -> bool {
    const DOUBLE_DIGITS: usize = 17;
    fn digits(text: &str) -> impl Iterator<Item = u8> {
        let mantissa = text.bytes().take_while(|byte| byte | 0x20 != b'e');
        mantissa.filter(u8::is_ascii_digit).skip_while(|digit| *digit == b'0')
    }
    // One character of a text this short is its point or exponent mark.
    if text.len() <= DOUBLE_DIGITS + 1 {
        return true;
    }
    let count = digits(text).count();
    // No double has more digits than this, and the formatter takes only so many.
    let printed = || format!("{:.*e}", count.min(800) - 1, double);
    count <= DOUBLE_DIGITS || digits(text).eq(digits(&printed()))
}

#[inline(always)]
fn push_integer(integer: i64, out: &mut Vec<u8>) -> u8 {
    if let Ok(small) = i32::try_from(integer) {
        out.extend_from_slice(&small.to_le_bytes());
        kind::INT32
    } else {
        out.extend_from_slice(&integer.to_le_bytes());
        kind::INT64
    }
}
