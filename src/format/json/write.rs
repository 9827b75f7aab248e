//! The JSON writer: BSON in, text out, in one pass.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::scan::{PASS_NON_ASCII, STOP_AT_NON_ASCII, copy_plain};
use super::wrapper;
use crate::error::Error;
use crate::format::date::{self, FOUR_DIGIT_YEARS};
use crate::format::decimal;
use crate::format::raw::{self, Value, kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Relaxed,
    /// Relaxed, but whatever would not read back as the same bytes is wrapped.
    Exact,
    Canonical,
    /// No `$` wrappers.
    Plain,
}

impl Style {
    /// As checkpoints have it.
    pub fn stored_name(self) -> &'static str {
        match self {
            Self::Relaxed => "Relaxed",
            Self::Exact => "Exact",
            Self::Canonical => "Canonical",
            Self::Plain => "Plain",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unprintable {
    #[error("holds text that is not valid UTF-8")]
    Encoding,
    #[error("holds a subdocument that would read back as an Extended JSON type")]
    Lookalike,
    #[error("is malformed BSON")]
    Malformed,
}

impl Unprintable {
    /// The error for a stored document that text cannot carry.
    pub fn in_document(self, document: &[u8]) -> Error {
        let id =
            raw::get(document, "_id").map_or("no _id".into(), |id| format!("_id {}", describe(id)));
        Error::input(format!(
            "the document with {id} {self}. `export -FORMAT bson` keeps it exactly"
        ))
    }
}

type Written = Result<(), Unprintable>;

/// Beyond anything that the server sends, and well within the stack.
const MAX_DEPTH: usize = 400;

/// A value as short JSON for a message.
pub fn describe(value: Value) -> String {
    let mut out = Vec::new();
    // Whatever was written before a fault is still the best description there is.
    let _ = Writer::new(Style::Relaxed).value(value, &mut out);
    let text = crate::runtime::trace::redact::stored_value(String::from_utf8_lossy_owned(out));
    match text.char_indices().nth(300) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text,
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Writer {
    style: Style,
}

impl Writer {
    pub fn new(style: Style) -> Self {
        Self { style }
    }

    /// Appends a record. Unlike a subdocument, it is never mistaken for a wrapper.
    pub fn document(self, document: &[u8], out: &mut Vec<u8>) -> Written {
        self.object(document, 0, out).map(drop)
    }

    pub fn value(self, value: Value, out: &mut Vec<u8>) -> Written {
        self.element(value.kind, value.bytes, 0, out).map(drop)
    }

    /// Appends a value as a shell wants it: text as it is, and no quotes around an id or a date.
    pub fn bare_value(self, value: Value, out: &mut Vec<u8>) -> Written {
        if matches!(value.kind, kind::STRING | kind::SYMBOL | kind::CODE) {
            let text = simdutf8::basic::from_utf8(value.text()).or(Err(Unprintable::Encoding))?;
            out.extend_from_slice(text.as_bytes());
            return Ok(());
        }
        let start = out.len();
        self.value(value, out)?;
        if let [b'"', text @ .., b'"'] = &out[start..]
            && !text.contains(&b'\\')
        {
            out.pop();
            out.remove(start);
        }
        Ok(())
    }

    /// Writes the document at the start of `source`; returns whether a key starts with `$`.
    /// `source` may run on past the document, which lets strings be copied in whole chunks.
    fn object(self, source: &[u8], depth: usize, out: &mut Vec<u8>) -> Result<bool, Unprintable> {
        let mut has_dollar_key = false;
        let mut rest = source.get(4..).ok_or(Unprintable::Malformed)?;
        let mut opening = *b"{\"";
        while let [kind @ 1..=0xFF, key @ ..] = rest {
            out.extend_from_slice(&opening);
            opening[0] = b',';
            has_dollar_key |= key.first() == Some(&b'$');
            let value = key.get(write_key(key, out)? + 1..).ok_or(Unprintable::Malformed)?;
            out.extend_from_slice(b"\":");
            rest = &value[self.element(*kind, value, depth, out)?..];
        }
        if opening[0] == b'{' {
            out.push(b'{');
        }
        out.push(b'}');
        Ok(has_dollar_key)
    }

    fn array(self, source: &[u8], depth: usize, out: &mut Vec<u8>) -> Written {
        let mut rest = source.get(4..).ok_or(Unprintable::Malformed)?;
        let mut opening = b'[';
        while let [kind @ 1..=0xFF, key @ ..] = rest {
            out.push(opening);
            opening = b',';
            let key_length =
                key.iter().position(|byte| *byte == 0).ok_or(Unprintable::Malformed)?;
            let value = &key[key_length + 1..];
            rest = &value[self.element(*kind, value, depth, out)?..];
        }
        if opening == b'[' {
            out.push(b'[');
        }
        out.push(b']');
        Ok(())
    }

    /// Writes the value at the start of `source` and returns its length there.
    #[inline(always)]
    fn element(
        self,
        kind: u8,
        source: &[u8],
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<usize, Unprintable> {
        // Each arm reads with a constant type, so that the type is dispatched on only once.
        let read = |kind| Value::read(kind, source).ok_or(Unprintable::Malformed);
        let value = match kind {
            kind::STRING => {
                let value = read(kind::STRING)?;
                out.push(b'"');
                write_text(&source[4..], value.bytes.len() - 5, out)?;
                out.push(b'"');
                value
            }
            kind::INT32 if self.style != Style::Canonical => {
                let value = read(kind::INT32)?;
                write_integer(i32::from_le_bytes(value.fixed()), out);
                value
            }
            kind::DOUBLE => {
                let value = read(kind::DOUBLE)?;
                self.double(f64::from_le_bytes(value.fixed()), out);
                value
            }
            kind::DOCUMENT | kind::ARRAY if depth >= MAX_DEPTH => {
                return Err(Unprintable::Malformed);
            }
            kind::DOCUMENT => {
                let value = read(kind::DOCUMENT)?;
                if self.object(source, depth + 1, out)? {
                    self.refuse_lookalike(value)?;
                }
                value
            }
            kind::ARRAY => {
                self.array(source, depth + 1, out)?;
                read(kind::ARRAY)?
            }
            _ => {
                let value = read(kind)?;
                self.other(value, depth, out)?;
                value
            }
        };
        Ok(value.bytes.len())
    }

    #[cold]
    fn refuse_lookalike(self, document: Value) -> Written {
        let promises_round_trip = matches!(self.style, Style::Exact | Style::Canonical);
        if promises_round_trip && wrapper::looks_like_wrapper(document.bytes) {
            return Err(Unprintable::Lookalike);
        }
        Ok(())
    }

    #[inline(always)]
    fn double(self, number: f64, out: &mut Vec<u8>) {
        let mut buffer = zmij::Buffer::new();
        if number.is_finite() && self.style != Style::Canonical {
            return out.extend_from_slice(buffer.format_finite(number).as_bytes());
        }
        self.wrapped(b"{\"$numberDouble\":\"", out, |out| {
            let text = match number {
                f64::INFINITY => "Infinity",
                f64::NEG_INFINITY => "-Infinity",
                _ if number.is_nan() => "NaN",
                _ => buffer.format_finite(number),
            };
            match text.split_once('e') {
                None => out.extend_from_slice(text.as_bytes()),
                Some((digits, exponent)) => {
                    let sign = if exponent.starts_with(['-', '+']) { "" } else { "+" };
                    out.extend_from_slice(format!("{digits}E{sign}{exponent}").as_bytes());
                }
            }
        });
    }

    /// Text that needs no escapes, inside a one-key wrapper or, in the plain style, alone.
    #[inline(always)]
    fn wrapped(self, opening: &[u8], out: &mut Vec<u8>, text: impl FnOnce(&mut Vec<u8>)) {
        if self.style == Style::Plain {
            out.push(b'"');
            text(out);
            out.push(b'"');
        } else {
            out.extend_from_slice(opening);
            text(out);
            out.extend_from_slice(b"\"}");
        }
    }

    fn other(self, value: Value, depth: usize, out: &mut Vec<u8>) -> Written {
        match value.kind {
            kind::BOOL if value.bytes == [0] => out.extend_from_slice(b"false"),
            kind::BOOL => out.extend_from_slice(b"true"),
            kind::NULL => out.extend_from_slice(b"null"),
            kind::OBJECT_ID => self.object_id(value.fixed(), out),
            kind::DATE => self.date(i64::from_le_bytes(value.fixed()), out),
            kind::INT32 => self.wrapped(b"{\"$numberInt\":\"", out, |out| {
                write_integer(i32::from_le_bytes(value.fixed()), out);
            }),
            kind::INT64 => {
                let number = i64::from_le_bytes(value.fixed());
                let would_shrink = self.style == Style::Exact && i32::try_from(number).is_ok();
                if would_shrink || self.style == Style::Canonical {
                    self.wrapped(b"{\"$numberLong\":\"", out, |out| write_integer(number, out));
                } else {
                    write_integer(number, out);
                }
            }
            kind::DECIMAL if self.style == Style::Plain && decimal::is_finite(value.fixed()) => {
                decimal::write(value.fixed(), out)
            }
            kind::DECIMAL => self
                .wrapped(b"{\"$numberDecimal\":\"", out, |out| decimal::write(value.fixed(), out)),
            kind::BINARY => self.binary(value, out)?,
            kind::TIMESTAMP => {
                let (seconds, increment) = value.timestamp();
                self.around("$timestamp", out, |out| {
                    out.extend_from_slice(b"{\"t\":");
                    write_integer(seconds, out);
                    out.extend_from_slice(b",\"i\":");
                    write_integer(increment, out);
                    out.push(b'}');
                    Ok(())
                })?;
            }
            _ => self.rare(value, depth, out)?,
        }
        Ok(())
    }

    #[inline(always)]
    fn object_id(self, id: [u8; 12], out: &mut Vec<u8>) {
        self.wrapped(b"{\"$oid\":\"", out, |out| out.extend_from_slice(&hex_digits(id)));
    }

    fn date(self, millis: i64, out: &mut Vec<u8>) {
        let as_text = match self.style {
            Style::Canonical => false,
            Style::Plain => FOUR_DIGIT_YEARS.contains(&millis),
            Style::Relaxed | Style::Exact => (0..=*FOUR_DIGIT_YEARS.end()).contains(&millis),
        };
        if as_text {
            let with_fraction = millis % 1000 != 0 || self.style == Style::Plain;
            self.wrapped(b"{\"$date\":\"", out, |out| date::write_iso(millis, with_fraction, out));
        } else if self.style == Style::Plain {
            write_integer(millis, out);
        } else {
            self.wrapped(b"{\"$date\":{\"$numberLong\":\"", out, |out| write_integer(millis, out));
            out.push(b'}');
        }
    }

    fn binary(self, value: Value, out: &mut Vec<u8>) -> Written {
        let (subtype, payload) = value.binary().ok_or(Unprintable::Malformed)?;
        if self.style == Style::Plain
            && subtype == raw::UUID
            && let Ok(uuid) = payload.try_into()
        {
            return write_string(bson::Uuid::from_bytes(uuid).to_string().as_bytes(), out);
        }
        let plain = self.style == Style::Plain;
        out.extend_from_slice(if plain { b"\"" } else { b"{\"$binary\":{\"base64\":\"" });
        let start = out.len();
        out.resize(start + payload.len().div_ceil(3) * 4, 0);
        BASE64.encode_slice(payload, &mut out[start..]).map_err(|_| Unprintable::Malformed)?;
        out.push(b'"');
        if !plain {
            out.extend_from_slice(format!(",\"subType\":\"{subtype:02x}\"}}}}").as_bytes());
        }
        Ok(())
    }

    /// JSON from `inner`, inside a one-key wrapper or, in the plain style, alone.
    fn around(
        self,
        marker: &str,
        out: &mut Vec<u8>,
        inner: impl FnOnce(&mut Vec<u8>) -> Written,
    ) -> Written {
        if self.style == Style::Plain {
            return inner(out);
        }
        for part in ["{\"", marker, "\":"] {
            out.extend_from_slice(part.as_bytes());
        }
        inner(out)?;
        out.push(b'}');
        Ok(())
    }

    #[cold]
    fn rare(self, value: Value, depth: usize, out: &mut Vec<u8>) -> Written {
        let plain = self.style == Style::Plain;
        let mut constant = |wrapped: &str, bare: &str| {
            out.extend_from_slice(if plain { bare } else { wrapped }.as_bytes());
            Ok(())
        };
        match value.kind {
            kind::UNDEFINED => constant(r#"{"$undefined":true}"#, "null"),
            kind::MIN_KEY => constant(r#"{"$minKey":1}"#, r#""MinKey""#),
            kind::MAX_KEY => constant(r#"{"$maxKey":1}"#, r#""MaxKey""#),
            kind::SYMBOL => self.around("$symbol", out, |out| write_string(value.text(), out)),
            kind::CODE => self.around("$code", out, |out| write_string(value.text(), out)),
            kind::REGEX => {
                let (pattern, options) = value.regex();
                let mut options = options.to_vec();
                options.sort_unstable();
                if plain {
                    return write_string(&[b"/", pattern, b"/", &options].concat(), out);
                }
                let parts = raw::build(|parts| {
                    raw::put_string(parts, "pattern", pattern);
                    raw::put_string(parts, "options", &options);
                });
                self.around("$regularExpression", out, |out| self.document(&parts, out))
            }
            kind::CODE_WITH_SCOPE => {
                let (code, scope) = value.code_and_scope().ok_or(Unprintable::Malformed)?;
                let parts = raw::build(|parts| {
                    raw::put(parts, if plain { "code" } else { "$code" }, code);
                    raw::put(parts, if plain { "scope" } else { "$scope" }, scope);
                });
                self.object(&parts, depth, out).map(drop)
            }
            kind::DB_POINTER => {
                let (name, id) = value.bytes.split_at(value.bytes.len() - 12);
                let parts = raw::build(|parts| {
                    raw::put(
                        parts,
                        if plain { "ref" } else { "$ref" },
                        Value { kind: kind::STRING, bytes: name },
                    );
                    raw::put(
                        parts,
                        if plain { "id" } else { "$id" },
                        Value { kind: kind::OBJECT_ID, bytes: id },
                    );
                });
                self.around("$dbPointer", out, |out| self.document(&parts, out))
            }
            _ => Err(Unprintable::Malformed),
        }
    }
}

#[inline(always)]
pub fn hex_digits(id: [u8; 12]) -> [u8; 24] {
    let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'a' - 10 };
    std::array::from_fn(|at| digit(if at % 2 == 0 { id[at / 2] >> 4 } else { id[at / 2] & 15 }))
}

#[inline(always)]
fn write_integer(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

fn write_string(text: &[u8], out: &mut Vec<u8>) -> Written {
    out.push(b'"');
    write_awkward_text(text, out)?;
    out.push(b'"');
    Ok(())
}

/// Writes the NUL-terminated key at the start of `source` and returns its length.
#[inline(always)]
fn write_key(source: &[u8], out: &mut Vec<u8>) -> Result<usize, Unprintable> {
    let plain = copy_plain::<STOP_AT_NON_ASCII>(source, b'"', out);
    if source.get(plain) == Some(&0) {
        return Ok(plain);
    }
    let length = memchr::memchr(0, source).ok_or(Unprintable::Malformed)?;
    write_awkward_text(&source[plain..length], out).map(|()| length)
}

/// Writes the first `length` bytes of `source`. BSON puts a NUL after them, which stops the copy.
#[inline(always)]
fn write_text(source: &[u8], length: usize, out: &mut Vec<u8>) -> Written {
    let plain = copy_plain::<STOP_AT_NON_ASCII>(source, b'"', out);
    if plain == length {
        return Ok(());
    }
    write_awkward_text(source.get(plain..length).ok_or(Unprintable::Malformed)?, out)
}

/// Writes text that may need escapes and may not be UTF-8.
fn write_awkward_text(mut text: &[u8], out: &mut Vec<u8>) -> Written {
    simdutf8::basic::from_utf8(text).map_err(|_| Unprintable::Encoding)?;
    loop {
        let plain = copy_plain::<PASS_NON_ASCII>(text, b'"', out);
        let [byte, rest @ ..] = &text[plain..] else { return Ok(()) };
        match byte {
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', *byte]),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            _ => {
                let low = b"0123456789abcdef"[usize::from(byte & 15)];
                out.extend_from_slice(&[b'\\', b'u', b'0', b'0', b'0' + (byte >> 4), low]);
            }
        }
        text = rest;
    }
}
