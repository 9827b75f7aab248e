//! BSON files: documents end to end, as mongodump writes them.

use std::io::Read;

use super::print::Encoder;
use super::raw;
use super::record::{Record, Take};
use super::window::{MAX_RECORD_TEXT, Window};
use crate::error::{Error, Result};

pub struct DumpEncoder;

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
pub fn records(source: Box<dyn Read + '_>, take: Take) -> Result<()> {
    for_each(source, |number, document| match raw::validate(document) {
        Ok(()) => take(number, Record::Document(document)),
        Err(invalid) => {
            take(number, Record::Malformed { text: document, reason: invalid.to_string() })
        }
    })
}
