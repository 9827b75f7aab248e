//! The lines of a rejects file. Read as a format, each gives its record back: a document as it is,
//! and text by way of the format that it came from.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::Arc;

use base64::engine::general_purpose::STANDARD as BASE64;
use base64::{Engine, write::EncoderWriter};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::documents::Origin;
use super::json::{JSON, Style, UNWRAPPED, Writer};
use super::record::{Body, Record, Records};
use super::table::{CSV, Header};
use super::window::MAX_RECORD_TEXT;
use super::xml::XML;
use super::{Format, Member, Reading, Survey, dump, name, raw, text};
use crate::error::{Error, IoContext, Result};

pub const OPENING: &str = r#"{"version":"#;
const VERSION: u32 = 1;
/// The longest record, in base64, and its reason.
const LONGEST_LINE: u64 = MAX_RECORD_TEXT as u64 / 2 * 3;

pub static REJECTS: Format = Format {
    name: "rejects",
    extensions: &[],
    is_untyped: true,
    is_binary: false,
    survey,
    read,
    encoder: None,
};

pub struct Line<'a> {
    pub run: &'a str,
    pub file: &'a str,
    pub origin: Origin,
    pub reason: &'a str,
    pub body: &'a Body,
}

impl Line<'_> {
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { run, origin: Origin { number, line }, .. } = self;
        let [file, reason] = [self.file, self.reason].map(serde_json::Value::from);
        write!(out, r#"{OPENING}{VERSION},"run":"{run}","number":{},"#, number + 1)?;
        write!(out, r#""file":{file},"line":{line},"reason":{reason},"#)?;
        if let Body::Row { header, .. } = self.body {
            write!(out, r#""header":{},"#, serde_json::Value::from(&**header))?;
        }
        if let Body::Wrapper(_) = self.body {
            out.write_all(br#""wrapper":true,"#)?;
        }
        let (bytes, mut json) = (self.body.bytes(), Vec::new());
        // Escapes would make a run of control characters six times as long.
        let is_mostly_text =
            bytes.len() < 4096 || bytes.iter().filter(|byte| **byte < 9).count() < bytes.len() / 16;
        match (self.body, str::from_utf8(bytes)) {
            (Body::Withheld, _) => out.write_all(br#""withheld":true"#)?,
            (Body::Document(_), _)
                if Writer::new(Style::Exact).document(bytes, &mut json).is_ok() =>
            {
                out.write_all(br#""record":"#)?;
                out.write_all(&json)?;
            }
            (Body::Text(_) | Body::Wrapper(_) | Body::Row { .. }, Ok(text)) if is_mostly_text => {
                out.write_all(br#""text":"#)?;
                serde_json::to_writer(&mut *out, text)?;
            }
            _ => {
                out.write_all(br#""base64":""#)?;
                let mut encoder = EncoderWriter::new(&mut *out, &BASE64);
                encoder.write_all(bytes)?;
                encoder.finish()?.write_all(b"\"")?;
            }
        }
        out.write_all(b"}\n")
    }
}

#[derive(Deserialize)]
struct Stored<'a> {
    version: u32,
    run: &'a str,
    number: u64,
    file: String,
    header: Option<String>,
    #[serde(default)]
    wrapper: bool,
    #[serde(default)]
    withheld: bool,
    #[serde(borrow)]
    record: Option<&'a RawValue>,
    text: Option<String>,
    base64: Option<&'a str>,
}

/// The number, from 1, of the record in a whole line that `run` wrote.
pub fn number_in_run(line: &[u8], run: &str) -> Option<u64> {
    let stored = serde_json::from_slice::<Stored>(line).ok()?;
    (stored.run == run).then_some(stored.number)
}

/// The record in a line, which is read as a file of its own.
struct Original {
    /// Or why it cannot be read.
    format: Result<&'static Format>,
    body: Body,
}

impl Original {
    fn of(line: &[u8], reading: &Reading) -> Self {
        let stored = serde_json::from_slice::<Stored>(line).ok().filter(|it| it.version == VERSION);
        if stored.as_ref().is_some_and(|it| it.withheld) {
            let cause = "--mask kept the record out of the rejects; it is only in its own file";
            return Self { format: Err(Error::input(cause)), body: Body::Withheld };
        }
        let is_wrapper = stored.as_ref().is_some_and(|it| it.wrapper);
        let found = stored.and_then(|Stored { file, header, record, text, base64, .. }| {
            let decoded = || BASE64.decode(base64?).ok();
            let text = record.map(|json| json.get().to_owned()).or(text).map(String::into_bytes);
            Some((text.or_else(decoded)?, record.is_some(), name::by_name(&file).0, header))
        });
        let Some((text, is_json, named, header)) = found else {
            let cause =
                Error::input(format!("it is no whole line of rejects of version {VERSION}"));
            return Self { format: Err(cause), body: Body::Text(line.to_vec()) };
        };
        // Release 0.1 kept no header, so its rows are told by their file's name.
        let is_old_row = named.is_some_and(|format| format.is_untyped && *format != XML);
        let header = header.or(is_old_row.then(String::new)).filter(|_| !is_json);
        let (format, body) = match (header, &reading.layout.header) {
            _ if is_wrapper => {
                let cause = || Error::input("the line has a wrapper around records; give -RECORDS");
                (reading.records.as_ref().map(|_| &JSON).ok_or_else(cause), Body::Wrapper(text))
            }
            _ if raw::validate(&text).is_ok() => (Ok(&dump::BSON), Body::Document(text)),
            (Some(_), Header::Absent(_)) => (Ok(&CSV), Body::Row { text, header: "".into() }),
            (Some(header), _) => {
                let cause = "the line has a row and no header; name the columns with -FIELDS";
                let format = if header.is_empty() { Err(Error::input(cause)) } else { Ok(&CSV) };
                (format, Body::Row { text, header: header.into() })
            }
            (None, _) if text.starts_with(b"<") => (Ok(&XML), Body::Text(text)),
            (None, _) => (Ok(&UNWRAPPED), Body::Text(text)),
        };
        Self { format, body }
    }

    fn member(&self, name: &str, format: &'static Format) -> Member<'_> {
        let [first, second, last] = match &self.body {
            Body::Row { header, .. } => [header, "\n", ""],
            _ if *format == XML => ["<records>", "", "</records>"],
            _ => [""; 3],
        }
        .map(str::as_bytes);
        let bytes = Box::new(first.chain(second).chain(self.body.bytes()).chain(last));
        Member { name: name.into(), format, bytes, number: 0 }
    }
}

fn for_each_line(member: Member, mut visit: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
    let mut source = BufReader::new(text::to_utf8(member.bytes, None).cannot("read")?);
    for number in 1.. {
        let mut line = Vec::new();
        match source.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).cannot("read")? as u64
        {
            0 => break,
            LONGEST_LINE => return Err(Error::input(format!("line {number} is too long"))),
            _ if line.trim_ascii().is_empty() => {}
            _ if number == 1 && memchr::memmem::find(&line, br#""version""#).is_none() => {
                return Err(Error::input("this is not a rejects file"));
            }
            _ => visit(number, line.trim_ascii())?,
        }
    }
    Ok(())
}

fn survey(member: Member, survey: &mut Survey) -> Result<()> {
    // The rows that showed what `2.500` means in their file are not among the rejects.
    survey.columns.may_have_decimal_commas = true;
    let name = member.name.clone();
    for_each_line(member, |_, line| {
        let original = Original::of(line, &survey.reading);
        if let Ok(format) = original.format {
            let remarks = std::mem::take(&mut survey.remarks);
            // What is wrong with one line makes it a reject again when it is read.
            let _ = (format.survey)(original.member(&name, format), survey);
            survey.remarks = remarks;
        }
        Ok(())
    })
}

fn read(member: Member, survey: &Arc<Survey>, records: &mut dyn Records) -> Result<()> {
    let name = member.name.clone();
    for_each_line(member, |number, line| {
        let original = Original::of(line, &survey.reading);
        let mut found = Vec::new();
        let read = original.format.clone().and_then(|format| {
            (format.read)(original.member(&name, format), survey, &mut |_, record: Record| {
                match record {
                    Record::Document(document) => found.push(document.to_vec()),
                    Record::Bad(cause, _) => return Err(Error::input(cause.message)),
                }
                Ok(())
            })
        });
        let cause = match read {
            Ok(()) if found.is_empty() => Error::input("the line holds no record"),
            Ok(()) => {
                return found.iter().try_for_each(|it| records.take(number, Record::Document(it)));
            }
            Err(cause) => cause,
        };
        records.take(number, Record::Bad(cause, original.body))
    })
}
