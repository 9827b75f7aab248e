//! BSON files: documents end to end, as mongodump writes them.

use std::io::Read;

use super::print::{Encoder, FileEncoder};
use super::record::{Body, Record, Records, Take, Undecoded};
use super::window::{MAX_RECORD_TEXT, Window};
use super::{Format, raw};
use crate::error::{Error, Result};

pub static BSON: Format = Format {
    name: "bson",
    extensions: &["bson"],
    is_untyped: false,
    is_binary: true,
    survey: |_, _| Ok(()),
    read: |member, _, records| read(member.bytes, records),
    encoder: Some(|_| Box::new(DumpEncoder)),
};

pub struct DumpEncoder;

impl FileEncoder for DumpEncoder {
    fn fork(&self) -> Box<dyn FileEncoder> {
        Box::new(Self)
    }

    fn settings(&self) -> String {
        "bson".into()
    }
}

impl Encoder for DumpEncoder {
    fn document(&mut self, document: &[u8], out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(document);
        Ok(())
    }
}

/// Shows each document to `visit`, with its number from 1. Only its length has been checked.
pub fn for_each(
    source: Box<dyn Read + '_>,
    mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut window = Window::new(source);
    for number in 1.. {
        let head = window.fill(4)?;
        if head.is_empty() {
            break;
        }
        let length = raw::length_at(head).filter(|length| (5..MAX_RECORD_TEXT).contains(length));
        let document = match length {
            Some(length) => {
                window.fill(length)?.get(..length).filter(|document| document.ends_with(&[0]))
            }
            None => None,
        };
        let Some(document) = document else {
            let cause = if number == 1 {
                "this is not a BSON file"
            } else {
                "the file is cut off or damaged"
            };
            return Err(Error::input(format!("document {number}: {cause}")));
        };
        let length = document.len();
        visit(number, document)?;
        window.consume(length);
    }
    Ok(())
}

/// A record's "line" is its number.
fn read(source: Box<dyn Read + '_>, records: &mut dyn Records) -> Result<()> {
    let (mut first, mut count, mut bytes) = (1, 0, Vec::new());
    let mut defer = |count: usize, bytes: Vec<u8>| {
        let (numbers, size) = (first.., bytes.len());
        first += count as u64;
        let decode = move |take: Take| {
            numbers
                .zip(raw::documents(&bytes))
                .try_for_each(|(number, it)| take(number, checked(it)))
        };
        records.defer(Undecoded { records: count, bytes: size, decode: Box::new(decode) })
    };
    let read = for_each(source, |_, document| {
        bytes.extend_from_slice(document);
        count += 1;
        match Undecoded::is_full(count, bytes.len()) {
            true => defer(std::mem::take(&mut count), std::mem::take(&mut bytes)),
            false => Ok(()),
        }
    });
    defer(count, bytes).and(read)
}

fn checked(document: &[u8]) -> Record<'_> {
    match raw::validate(document) {
        Ok(()) => Record::Document(document),
        Err(invalid) => {
            Record::Bad(Error::input(invalid.to_string()), Body::Text(document.to_vec()))
        }
    }
}
