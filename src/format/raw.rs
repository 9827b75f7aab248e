//! Raw BSON: walking and building documents as bytes, with no tree and no UTF-8 checks.

/// The largest document that the server stores.
pub const MAX_DOCUMENT_BYTES: usize = 16 * 1024 * 1024;
/// The deepest nesting that the server stores; the document itself is level 1.
pub const MAX_DEPTH: usize = 180;
pub const EMPTY_DOCUMENT: &[u8] = &[5, 0, 0, 0, 0];

/// BSON's element types.
pub mod kind {
    pub const DOUBLE: u8 = 0x01;
    pub const STRING: u8 = 0x02;
    pub const DOCUMENT: u8 = 0x03;
    pub const ARRAY: u8 = 0x04;
    pub const BINARY: u8 = 0x05;
    pub const UNDEFINED: u8 = 0x06;
    pub const OBJECT_ID: u8 = 0x07;
    pub const BOOL: u8 = 0x08;
    pub const DATE: u8 = 0x09;
    pub const NULL: u8 = 0x0A;
    pub const REGEX: u8 = 0x0B;
    pub const DB_POINTER: u8 = 0x0C;
    pub const CODE: u8 = 0x0D;
    pub const SYMBOL: u8 = 0x0E;
    pub const CODE_WITH_SCOPE: u8 = 0x0F;
    pub const INT32: u8 = 0x10;
    pub const TIMESTAMP: u8 = 0x11;
    pub const INT64: u8 = 0x12;
    pub const DECIMAL: u8 = 0x13;
    pub const MAX_KEY: u8 = 0x7F;
    pub const MIN_KEY: u8 = 0xFF;
}

/// The binary subtype whose payload repeats its length.
pub const OLD_BINARY: u8 = 2;
pub const UUID: u8 = 4;

/// One value: its type and exactly the bytes that follow its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value<'a> {
    pub kind: u8,
    pub bytes: &'a [u8],
}

/// The int32 at the start of `bytes`, as a length.
#[inline]
pub fn length_at(bytes: &[u8]) -> Option<usize> {
    usize::try_from(i32::from_le_bytes(*bytes.first_chunk()?)).ok()
}

impl<'a> Value<'a> {
    pub const NULL: Value<'static> = Value { kind: kind::NULL, bytes: &[] };

    pub fn document(bytes: &'a [u8]) -> Self {
        Self { kind: kind::DOCUMENT, bytes }
    }

    /// The value of type `kind` at the start of `rest`, if all of it is there.
    #[inline(always)]
    pub fn read(kind: u8, rest: &'a [u8]) -> Option<Self> {
        let at_least = |least| length_at(rest).filter(|length| *length >= least);
        let length = match kind {
            kind::STRING | kind::CODE | kind::SYMBOL => at_least(1)? + 4,
            kind::DOCUMENT | kind::ARRAY => at_least(5)?,
            kind::INT32 => 4,
            kind::DOUBLE | kind::DATE | kind::TIMESTAMP | kind::INT64 => 8,
            kind::OBJECT_ID => 12,
            kind::BOOL => 1,
            kind::NULL | kind::UNDEFINED | kind::MIN_KEY | kind::MAX_KEY => 0,
            kind::DECIMAL => 16,
            kind::BINARY => length_at(rest)? + 5,
            kind::CODE_WITH_SCOPE => at_least(14)?,
            kind::DB_POINTER => at_least(1)? + 16,
            kind::REGEX => memchr::memchr_iter(0, rest).nth(1)? + 1,
            _ => return None,
        };
        Some(Self { kind, bytes: rest.get(..length)? })
    }

    /// The first `N` bytes. [`Value::read`] has checked that a value of fixed size has them.
    #[inline]
    pub fn fixed<const N: usize>(self) -> [u8; N] {
        self.bytes.first_chunk().copied().unwrap_or([0; N])
    }

    /// The text of a string, symbol or code value, not checked to be UTF-8.
    #[inline]
    pub fn text(self) -> &'a [u8] {
        self.bytes.get(4..self.bytes.len().saturating_sub(1)).unwrap_or_default()
    }

    pub fn as_str(self) -> Option<&'a str> {
        (self.kind == kind::STRING).then(|| str::from_utf8(self.text()).ok())?
    }

    pub fn as_integer(self) -> Option<i64> {
        match self.kind {
            kind::INT32 => Some(i32::from_le_bytes(self.fixed()).into()),
            kind::INT64 => Some(i64::from_le_bytes(self.fixed())),
            _ => None,
        }
    }

    pub fn as_document(self) -> Option<&'a [u8]> {
        (self.kind == kind::DOCUMENT).then_some(self.bytes)
    }

    pub fn is_true(self) -> bool {
        self.kind == kind::BOOL && self.bytes == [1]
    }

    pub fn is_container(self) -> bool {
        matches!(self.kind, kind::DOCUMENT | kind::ARRAY)
    }

    /// The values of an array, or of a document.
    pub fn items(self) -> impl Iterator<Item = Value<'a>> {
        let body = if self.is_container() { self.bytes } else { EMPTY_DOCUMENT };
        elements(body).map(|(_, value)| value)
    }

    /// A binary's subtype and payload.
    pub fn binary(self) -> Option<(u8, &'a [u8])> {
        let (&subtype, payload) = self.bytes.get(4..)?.split_first()?;
        if subtype != OLD_BINARY {
            return Some((subtype, payload));
        }
        let inner = payload.get(4..)?;
        (length_at(payload)? == inner.len()).then_some((subtype, inner))
    }

    /// A regular expression's pattern and options.
    pub fn regex(self) -> (&'a [u8], &'a [u8]) {
        let mut parts = self.bytes.split(|byte| *byte == 0);
        (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
    }

    /// The code, as a string value, and the scope of a code-with-scope value.
    pub fn code_and_scope(self) -> Option<(Self, Self)> {
        let code = Self::read(kind::STRING, self.bytes.get(4..)?)?;
        let rest = self.bytes.get(4 + code.bytes.len()..)?;
        let scope = Self::read(kind::DOCUMENT, rest)?;
        (scope.bytes.len() == rest.len()).then_some((code, scope))
    }

    /// A timestamp's seconds and increment.
    pub fn timestamp(self) -> (u32, u32) {
        let both = u64::from_le_bytes(self.fixed());
        ((both >> 32) as u32, both as u32)
    }
}

/// The keys and values of a document, which must be well formed (see [`validate`]).
pub struct Elements<'a> {
    rest: &'a [u8],
}

#[inline]
pub fn elements(document: &[u8]) -> Elements<'_> {
    Elements { rest: document.get(4..).unwrap_or_default() }
}

impl<'a> Iterator for Elements<'a> {
    type Item = (&'a [u8], Value<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let (&kind, after_kind) = self.rest.split_first()?;
        // Keys are too short to repay a call to memchr.
        let key_length = after_kind.iter().position(|byte| *byte == 0)?;
        let after_key = &after_kind[key_length + 1..];
        let value = Value::read(kind, after_key)?;
        self.rest = &after_key[value.bytes.len()..];
        Some((&after_kind[..key_length], value))
    }
}

pub fn get<'a>(document: &'a [u8], key: &str) -> Option<Value<'a>> {
    elements(document).find(|(name, _)| *name == key.as_bytes()).map(|(_, value)| value)
}

/// The value at a dotted path through subdocuments.
pub fn get_path<'a>(document: &'a [u8], path: &str) -> Option<Value<'a>> {
    path.split('.').try_fold(Value::document(document), |at, key| get(at.as_document()?, key))
}

pub fn first_key(document: &[u8]) -> Option<&[u8]> {
    elements(document).next().map(|(key, _)| key)
}

/// The documents of a buffer that holds them end to end.
pub fn documents(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let document = Value::read(kind::DOCUMENT, bytes)?.bytes;
        bytes = &bytes[document.len()..];
        Some(document)
    })
}

/// Equal in names, types and values. The order of fields does not count.
pub fn is_same(a: Value, b: Value) -> bool {
    if a == b || a.kind != b.kind || !a.is_container() {
        return a == b;
    }
    let [mut left, mut right] = [a, b].map(|value| elements(value.bytes).collect::<Vec<_>>());
    if a.kind == kind::DOCUMENT {
        left.sort_by_key(|(key, _)| *key);
        right.sort_by_key(|(key, _)| *key);
    }
    left.len() == right.len()
        && left.iter().zip(right).all(|(a, b)| a.0 == b.0 && is_same(a.1, b.1))
}

/// Starts a document or array; pass the result to [`close`].
#[inline]
pub fn open(out: &mut Vec<u8>) -> usize {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    start
}

#[inline]
pub fn close(out: &mut Vec<u8>, start: usize) {
    out.push(0);
    let length = out.len() - start;
    set_length(out, start, length);
}

#[inline]
pub fn set_length(out: &mut [u8], at: usize, length: usize) {
    // Callers stop at MAX_DOCUMENT_BYTES or soon after, far below the range of an int32.
    out[at..at + 4].copy_from_slice(&(length as i32).to_le_bytes());
}

#[inline]
pub fn put_key(out: &mut Vec<u8>, kind: u8, key: impl AsRef<[u8]>) {
    out.push(kind);
    out.extend_from_slice(key.as_ref());
    out.push(0);
}

/// The key of an array's element.
#[inline]
pub fn put_index(out: &mut Vec<u8>, kind: u8, index: usize) {
    if index < 10 {
        out.extend_from_slice(&[kind, b'0' + index as u8, 0]);
    } else {
        put_key(out, kind, itoa::Buffer::new().format(index));
    }
}

#[inline]
pub fn put(out: &mut Vec<u8>, key: impl AsRef<[u8]>, value: Value) {
    put_key(out, value.kind, key);
    out.extend_from_slice(value.bytes);
}

/// Adds a subdocument whose elements `fill` writes.
pub fn put_document(out: &mut Vec<u8>, key: impl AsRef<[u8]>, fill: impl FnOnce(&mut Vec<u8>)) {
    put_key(out, kind::DOCUMENT, key);
    push_document(out, fill);
}

pub fn put_array<'a>(
    out: &mut Vec<u8>,
    key: impl AsRef<[u8]>,
    values: impl IntoIterator<Item = Value<'a>>,
) {
    put_key(out, kind::ARRAY, key);
    push_array(out, values);
}

pub fn put_string(out: &mut Vec<u8>, key: impl AsRef<[u8]>, text: impl AsRef<[u8]>) {
    put_key(out, kind::STRING, key);
    push_string(out, text.as_ref());
}

pub fn put_integer(out: &mut Vec<u8>, key: impl AsRef<[u8]>, number: i64) {
    put(out, key, Value { kind: kind::INT64, bytes: &number.to_le_bytes() });
}

pub fn put_bool(out: &mut Vec<u8>, key: impl AsRef<[u8]>, truth: bool) {
    put(out, key, Value { kind: kind::BOOL, bytes: &[truth.into()] });
}

pub fn push_document(out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>)) {
    let start = open(out);
    fill(out);
    close(out, start);
}

pub fn push_array<'a>(out: &mut Vec<u8>, values: impl IntoIterator<Item = Value<'a>>) {
    push_document(out, |out| {
        for (index, value) in values.into_iter().enumerate() {
            put_index(out, value.kind, index);
            out.extend_from_slice(value.bytes);
        }
    });
}

#[inline]
pub fn push_string(out: &mut Vec<u8>, text: &[u8]) {
    out.extend_from_slice(&(text.len() as i32 + 1).to_le_bytes());
    out.extend_from_slice(text);
    out.push(0);
}

pub fn push_binary(out: &mut Vec<u8>, subtype: u8, payload: &[u8]) {
    let length = payload.len() as i32;
    let repeats_length = subtype == OLD_BINARY;
    out.extend_from_slice(&(length + if repeats_length { 4 } else { 0 }).to_le_bytes());
    out.push(subtype);
    if repeats_length {
        out.extend_from_slice(&length.to_le_bytes());
    }
    out.extend_from_slice(payload);
}

/// A new document whose elements `fill` writes.
pub fn build(fill: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    push_document(&mut out, fill);
    out
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("the BSON is malformed")]
    Malformed,
    #[error("the document is nested deeper than the {MAX_DEPTH} levels that MongoDB stores")]
    TooDeep,
    #[error("the document is larger than the 16 MiB that MongoDB stores")]
    TooBig,
}

/// Checks bytes from outside. Text may be any bytes, as the server allows.
pub fn validate(document: &[u8]) -> Result<(), Invalid> {
    if document.len() > MAX_DOCUMENT_BYTES {
        return Err(Invalid::TooBig);
    }
    validate_level(document, 1)
}

fn validate_level(document: &[u8], depth: usize) -> Result<(), Invalid> {
    if depth > MAX_DEPTH {
        return Err(Invalid::TooDeep);
    }
    let mut walk = elements(document);
    for (_, value) in walk.by_ref() {
        let sound = match value.kind {
            kind::DOCUMENT | kind::ARRAY => {
                validate_level(value.bytes, depth + 1).map(|()| true)?
            }
            kind::STRING | kind::CODE | kind::SYMBOL => value.bytes.ends_with(&[0]),
            kind::DB_POINTER => value.bytes[value.bytes.len() - 13] == 0,
            kind::BOOL => value.bytes[0] <= 1,
            kind::BINARY => value.binary().is_some(),
            kind::CODE_WITH_SCOPE => {
                let (code, scope) = value.code_and_scope().ok_or(Invalid::Malformed)?;
                validate_level(scope.bytes, depth + 1)?;
                code.bytes.ends_with(&[0])
            }
            _ => true,
        };
        if !sound {
            return Err(Invalid::Malformed);
        }
    }
    let whole = walk.rest == [0] && length_at(document) == Some(document.len());
    if whole { Ok(()) } else { Err(Invalid::Malformed) }
}
