//! The values that start with a word, a slash or a single quote: JSON's constants, and what
//! mongosh prints or takes.

use super::fault::{Fault, Problem};
use super::parse::{Parsed, Parser};
use super::wrapper::{self, push};
use crate::format::decimal;
use crate::format::raw::{self, Value, kind};

impl Parser<'_> {
    pub(super) fn shell_value(&mut self, out: &mut Vec<u8>) -> Parsed<u8> {
        match self.peek()? {
            quote @ (b'\'' | b'`') => return self.string_value(quote, out),
            b'/' => return self.regex_literal(out),
            _ => {}
        }
        let from = self.at;
        let constant = match self.word()? {
            b"true" => push(kind::BOOL, &[1], out),
            b"false" => push(kind::BOOL, &[0], out),
            b"null" => Some(kind::NULL),
            b"undefined" => Some(kind::UNDEFINED),
            b"NaN" => push(kind::DOUBLE, &f64::NAN.to_le_bytes(), out),
            b"Infinity" => push(kind::DOUBLE, &f64::INFINITY.to_le_bytes(), out),
            b"" => return self.fail(Problem::Expected("a value")),
            b"new" => {
                self.peek()?;
                None
            }
            _ => {
                self.at = from;
                None
            }
        };
        constant.map_or_else(|| self.constructor(out), Ok)
    }

    /// mongosh prints text with line breaks as `'one\n' + 'two'`.
    pub(super) fn joined_strings(&mut self, out: &mut Vec<u8>) -> Parsed<()> {
        while matches!(self.peek(), Ok(b'+')) {
            self.at += 1;
            let quote @ (b'\'' | b'"' | b'`') = self.peek()? else {
                return self.fail(Problem::Expected("a string"));
            };
            self.string(quote, out)?;
        }
        Ok(())
    }

    fn regex_literal(&mut self, out: &mut Vec<u8>) -> Parsed<u8> {
        let from = self.at;
        let mut in_class = false;
        loop {
            self.at += 1;
            match self.byte(self.at)? {
                b'\\' => self.at += 1,
                b'[' => in_class = true,
                b']' => in_class = false,
                b'/' if !in_class => break,
                b'\n' => return self.fail(Problem::Expected("the / that ends the pattern")),
                _ => {}
            }
        }
        let pattern = str::from_utf8(&self.text[from + 1..self.at]).ok();
        self.at += 1;
        // JavaScript's `g` means nothing to a match, and the server refuses it.
        let options = String::from_utf8_lossy(self.word()?).replace('g', "");
        pattern
            .filter(|_| options.chars().all(|option| "ilmsux".contains(option)))
            .and_then(|pattern| wrapper::push_regex(pattern, &options, out))
            .ok_or_else(|| Fault::boxed(from, Problem::Typed("regular expression".into())))
    }

    fn constructor(&mut self, out: &mut Vec<u8>) -> Parsed<u8> {
        let from = self.at;
        let name = String::from_utf8_lossy(self.word()?);
        let unknown = || Fault::boxed(from, Problem::Word(name.chars().take(40).collect()));
        let start = out.len();
        let mut source = &self.text[..0];
        if self.byte(self.at)? == b'(' || self.text[self.at..].starts_with(b" (") {
            self.peek()?;
            let opened = self.at;
            self.list(b')', out)?;
            source = self.text[opened + 1..self.at - 1].trim_ascii();
        } else if !matches!(&*name, "MinKey" | "MaxKey") {
            // A stream's window may end between a space and the bracket.
            return if &self.text[self.at..] == b" " {
                self.fail(Problem::End)
            } else {
                Err(unknown())
            };
        }
        let arguments: Vec<_> = raw::elements(&out[start..]).map(|(_, value)| value).collect();
        self.scratch.clear();
        let source = str::from_utf8(source).unwrap_or_default();
        let kind = construct(&name, &arguments, source, &mut self.scratch).ok_or_else(|| {
            Fault::boxed(
                from,
                Problem::Typed(format!("call of {name:.40}(): unknown name or wrong arguments")),
            )
        })?;
        out.truncate(start);
        out.extend_from_slice(&self.scratch);
        Ok(kind)
    }
}

/// Appends the value of `name(arguments)`. `source` is the text between the brackets.
fn construct(name: &str, arguments: &[Value], source: &str, out: &mut Vec<u8>) -> Option<u8> {
    // A bare number is read from its text, so that NumberDecimal(1.10) keeps its digits.
    let number = || arguments.first().and_then(|value| value.as_str()).unwrap_or(source);
    let subtype = |value: &Value| u8::try_from(value.as_integer()?).ok();
    let from_hex = |value: &Value| hex::decode(value.as_str()?).ok();
    match (name, arguments) {
        ("ObjectId" | "ObjectID", []) => {
            push(kind::OBJECT_ID, &bson::oid::ObjectId::new().bytes(), out)
        }
        ("ObjectId" | "ObjectID", [id]) => {
            push(kind::OBJECT_ID, &wrapper::object_id(id.as_str()?.as_bytes())?, out)
        }
        ("ISODate" | "Date", []) => {
            push(kind::DATE, &crate::runtime::clock::now().to_le_bytes(), out)
        }
        ("ISODate" | "Date", [date]) => wrapper::push_date(*date, out),
        ("NumberInt" | "Int32", [_]) => {
            push(kind::INT32, &number().parse::<i32>().ok()?.to_le_bytes(), out)
        }
        ("NumberLong" | "Long", [_]) => {
            push(kind::INT64, &number().parse::<i64>().ok()?.to_le_bytes(), out)
        }
        ("Double", [_]) => push(kind::DOUBLE, &wrapper::double(number())?.to_le_bytes(), out),
        ("NumberDecimal" | "Decimal128", [_]) => {
            push(kind::DECIMAL, &decimal::parse(number())?, out)
        }
        ("UUID", []) => wrapper::push_binary(raw::UUID, &bson::Uuid::new().bytes(), out),
        ("UUID", [uuid]) => wrapper::push_binary(raw::UUID, &wrapper::uuid(uuid.as_str()?)?, out),
        ("BinData", [code, payload]) | ("Binary.createFromBase64", [payload, code]) => {
            wrapper::push_base64(subtype(code)?, *payload, out)
        }
        ("Binary.createFromBase64", [payload]) => wrapper::push_base64(0, *payload, out),
        ("HexData", [code, payload]) | ("Binary.createFromHexString", [payload, code]) => {
            wrapper::push_binary(subtype(code)?, &from_hex(payload)?, out)
        }
        ("MD5", [payload]) => wrapper::push_binary(5, &from_hex(payload)?, out),
        ("Timestamp", [seconds, increment]) => wrapper::push_timestamp(*seconds, *increment, out),
        ("Timestamp", [both]) => {
            let [seconds, increment] = wrapper::exactly(both.as_document()?, ["t", "i"])?;
            wrapper::push_timestamp(seconds, increment, out)
        }
        ("RegExp" | "BSONRegExp", [pattern]) => wrapper::push_regex(pattern.as_str()?, "", out),
        ("RegExp" | "BSONRegExp", [pattern, options]) => {
            wrapper::push_regex(pattern.as_str()?, options.as_str()?, out)
        }
        ("Code", [code]) => wrapper::push_code(*code, None, out),
        ("Code", [code, scope]) => wrapper::push_code(*code, Some(*scope), out),
        ("BSONSymbol", [text]) if text.kind == kind::STRING => push(kind::SYMBOL, text.bytes, out),
        ("DBRef", [_, _] | [_, _, _]) => {
            let fields = ["$ref", "$id", "$db"].into_iter().zip(arguments);
            raw::push_document(out, |out| {
                fields.for_each(|(key, value)| raw::put(out, key, *value))
            });
            Some(kind::DOCUMENT)
        }
        ("MinKey", []) => Some(kind::MIN_KEY),
        ("MaxKey", []) => Some(kind::MAX_KEY),
        _ => None,
    }
}
