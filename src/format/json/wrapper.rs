//! Extended JSON's `$` wrappers, v2 and v1. An object is parsed like any other and then looked
//! at here, so its keys may come in any order. The writer asks the same question of stored
//! documents, to refuse those that would read back as something else.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;

use super::fault::Problem;
use super::parse::Dialect;
use crate::format::raw::{self, Value, kind};
use crate::format::{date, decimal};

/// The keys that mark a wrapper, with the form that each one takes.
const FORMS: [(&str, &str); 16] = [
    ("$numberInt", r#"{"$numberInt": "42"}"#),
    ("$numberLong", r#"{"$numberLong": "42"}"#),
    ("$numberDouble", r#"{"$numberDouble": "4.2"}"#),
    ("$oid", r#"{"$oid": "24 hex digits"}"#),
    ("$date", r#"{"$date": "2024-01-31T09:30:00Z"}"#),
    ("$numberDecimal", r#"{"$numberDecimal": "up to 34 digits"}"#),
    ("$binary", r#"{"$binary": {"base64": "…", "subType": "00"}}"#),
    ("$uuid", r#"{"$uuid": "8-4-4-4-12 hex digits"}"#),
    ("$timestamp", r#"{"$timestamp": {"t": 1, "i": 2}}"#),
    ("$regularExpression", r#"{"$regularExpression": {"pattern": "…", "options": ""}}"#),
    ("$code", r#"{"$code": "…", "$scope": {}}"#),
    ("$symbol", r#"{"$symbol": "…"}"#),
    ("$dbPointer", r#"{"$dbPointer": {"$ref": "…", "$id": {"$oid": "…"}}}"#),
    ("$minKey", r#"{"$minKey": 1}"#),
    ("$maxKey", r#"{"$maxKey": 1}"#),
    ("$undefined", r#"{"$undefined": true}"#),
];
const OLD_REGEX: (&str, &str) = ("$regex", r#"{"$regex": "…", "$options": ""}"#);

fn form_of(document: &[u8], dialect: Dialect) -> Option<(&'static str, &'static str)> {
    let marked = raw::elements(document)
        .find_map(|(key, _)| FORMS.iter().find(|(marker, _)| marker.as_bytes() == key).copied());
    marked.or_else(|| {
        let parts = exactly(document, ["$regex", "$options"])?;
        let is_old_regex = parts.iter().all(|part| part.kind == kind::STRING);
        (is_old_regex && dialect == Dialect::Data).then_some(OLD_REGEX)
    })
}

/// Whether this subdocument, written as JSON, would not read back as a document.
pub fn looks_like_wrapper(document: &[u8]) -> bool {
    form_of(document, Dialect::Data).is_some()
}

/// If `document` is a wrapper, appends the value that it stands for and returns its type.
pub fn unwrap(document: &[u8], dialect: Dialect, out: &mut Vec<u8>) -> Result<Option<u8>, Problem> {
    let Some((marker, form)) = form_of(document, dialect) else { return Ok(None) };
    convert(marker, document, out)
        .map(Some)
        .ok_or_else(|| Problem::Typed(format!("{marker}; its form is {form}")))
}

/// The values of a document that has these keys and no others.
pub fn exactly<'a, const N: usize>(document: &'a [u8], keys: [&str; N]) -> Option<[Value<'a>; N]> {
    let mut values = [Value::NULL; N];
    for (value, key) in values.iter_mut().zip(keys) {
        *value = raw::get(document, key)?;
    }
    (raw::elements(document).count() == N).then_some(values)
}

fn convert(marker: &str, document: &[u8], out: &mut Vec<u8>) -> Option<u8> {
    let Some([value]) = exactly(document, [marker]) else {
        return convert_pair(marker, document, out);
    };
    match marker {
        "$numberInt" => push(kind::INT32, &value.as_str()?.parse::<i32>().ok()?.to_le_bytes(), out),
        "$numberLong" => {
            push(kind::INT64, &value.as_str()?.parse::<i64>().ok()?.to_le_bytes(), out)
        }
        "$numberDouble" => push(kind::DOUBLE, &double(value.as_str()?)?.to_le_bytes(), out),
        "$numberDecimal" => push(kind::DECIMAL, &decimal::parse(value.as_str()?)?, out),
        "$oid" => push(kind::OBJECT_ID, &object_id(value.as_str()?.as_bytes())?, out),
        "$date" => push_date(value, out),
        "$uuid" => push_binary(raw::UUID, &uuid(value.as_str()?)?, out),
        "$binary" => {
            let [payload, subtype] = exactly(value.as_document()?, ["base64", "subType"])?;
            push_base64(hex_subtype(subtype)?, payload, out)
        }
        "$timestamp" => {
            let [seconds, increment] = exactly(value.as_document()?, ["t", "i"])?;
            push_timestamp(seconds, increment, out)
        }
        "$regularExpression" => {
            let [pattern, options] = exactly(value.as_document()?, ["pattern", "options"])?;
            push_regex(pattern.as_str()?, options.as_str()?, out)
        }
        "$code" => push_code(value, None, out),
        "$symbol" if value.kind == kind::STRING => push(kind::SYMBOL, value.bytes, out),
        "$dbPointer" => {
            let [name, id] = exactly(value.as_document()?, ["$ref", "$id"])?;
            let sound = name.kind == kind::STRING && id.kind == kind::OBJECT_ID;
            sound.then(|| push(kind::DB_POINTER, &[name.bytes, id.bytes].concat(), out))?
        }
        "$minKey" if value.as_integer() == Some(1) => Some(kind::MIN_KEY),
        "$maxKey" if value.as_integer() == Some(1) => Some(kind::MAX_KEY),
        "$undefined" if value.is_true() => Some(kind::UNDEFINED),
        _ => None,
    }
}

/// The wrappers that have two keys.
fn convert_pair(marker: &str, document: &[u8], out: &mut Vec<u8>) -> Option<u8> {
    match marker {
        "$binary" => {
            let [payload, subtype] = exactly(document, ["$binary", "$type"])?;
            push_base64(hex_subtype(subtype)?, payload, out)
        }
        "$regex" => {
            let [pattern, options] = exactly(document, ["$regex", "$options"])?;
            push_regex(pattern.as_str()?, options.as_str()?, out)
        }
        "$code" => {
            let [code, scope] = exactly(document, ["$code", "$scope"])?;
            push_code(code, Some(scope), out)
        }
        _ => None,
    }
}

pub fn push(kind: u8, bytes: &[u8], out: &mut Vec<u8>) -> Option<u8> {
    out.extend_from_slice(bytes);
    Some(kind)
}

pub fn push_date(value: Value, out: &mut Vec<u8>) -> Option<u8> {
    let millis = value.as_integer().or_else(|| date::parse_iso(value.as_str()?.as_bytes()))?;
    push(kind::DATE, &millis.to_le_bytes(), out)
}

pub fn push_binary(subtype: u8, payload: &[u8], out: &mut Vec<u8>) -> Option<u8> {
    raw::push_binary(out, subtype, payload);
    Some(kind::BINARY)
}

pub fn push_base64(subtype: u8, payload: Value, out: &mut Vec<u8>) -> Option<u8> {
    push_binary(subtype, &BASE64.decode(payload.as_str()?).ok()?, out)
}

pub fn push_timestamp(seconds: Value, increment: Value, out: &mut Vec<u8>) -> Option<u8> {
    for part in [increment, seconds] {
        out.extend_from_slice(&u32::try_from(part.as_integer()?).ok()?.to_le_bytes());
    }
    Some(kind::TIMESTAMP)
}

pub fn push_regex(pattern: &str, options: &str, out: &mut Vec<u8>) -> Option<u8> {
    if pattern.contains('\0') || options.contains('\0') || !options.is_ascii() {
        return None;
    }
    let mut options = options.as_bytes().to_vec();
    options.sort_unstable();
    push(kind::REGEX, &[pattern.as_bytes(), &[0], &options, &[0]].concat(), out)
}

pub fn push_code(code: Value, scope: Option<Value>, out: &mut Vec<u8>) -> Option<u8> {
    code.as_str()?;
    let Some(scope) = scope else { return push(kind::CODE, code.bytes, out) };
    let length = (4 + code.bytes.len() + scope.as_document()?.len()) as i32;
    push(kind::CODE_WITH_SCOPE, &[&length.to_le_bytes(), code.bytes, scope.bytes].concat(), out)
}

fn hex_subtype(value: Value) -> Option<u8> {
    u8::from_str_radix(value.as_str()?, 16).ok()
}

#[inline]
pub fn object_id(digits: &[u8]) -> Option<[u8; 12]> {
    let mut id = [0; 12];
    hex::decode_to_slice(digits, &mut id).ok().map(|()| id)
}

pub fn uuid(text: &str) -> Option<Vec<u8>> {
    let groups: Vec<_> = text.split('-').map(str::len).collect();
    (groups == [8, 4, 4, 4, 12] || groups == [32])
        .then(|| hex::decode(text.replace('-', "")).ok())?
}

/// A double, unless the text is a finite number too large for one.
pub fn double(text: &str) -> Option<f64> {
    let double: f64 = text.parse().ok()?;
    (double.is_finite() || !text.contains(|c: char| c.is_ascii_digit())).then_some(double)
}
