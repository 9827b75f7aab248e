//! Reading files of any format as records. A first pass, the survey, chooses the types of
//! tables and XML and finds what can be refused before anything is written.

mod source;

use std::io::Read;

use encoding_rs::Encoding;
pub use source::{Input, Kind, Member};

use super::name::Format;
use super::path::Path;
use super::record::{Record, Take};
use super::table::column::{Columns, Typing};
use super::table::{self, Layout};
use super::{dump, json, text, xml};
use crate::error::{Error, IoContext, Result};

#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub kind: Kind,
    pub encoding: Option<&'static Encoding>,
    /// Where the records are in JSON or XML.
    pub records: Option<Path>,
    pub layout: Layout,
    pub typing: Typing,
}

/// Inputs that have been surveyed, and can be read.
pub struct Survey {
    pub inputs: Vec<Input>,
    reading: Reading,
    pub columns: Columns,
    nesting: xml::Nesting,
    workbooks: table::SavedRows,
    /// What the user should hear of: titles and members passed over, cells that were tidied.
    pub remarks: Vec<String>,
}

impl Reading {
    fn text<'a>(&self, bytes: Box<dyn Read + 'a>) -> Result<Box<dyn Read + 'a>> {
        text::to_utf8(bytes, self.encoding).cannot("read")
    }

    fn table<'a>(&self, member: Member<'a>) -> Result<table::Source<'a>> {
        Ok(table::Source::Text {
            text: self.text(member.bytes)?,
            prefers_tabs: member.format == Format::Tsv,
        })
    }

    fn json<'a>(&self, bytes: Box<dyn Read + 'a>) -> Result<json::Reader<'a>> {
        let mut reader = json::Reader::new(self.text(bytes)?);
        if !reader.looks_like_json()? {
            return Err(Error::input(
                "this is not JSON; if it is something else, name that, as in -FORMAT csv",
            ));
        }
        Ok(reader)
    }
}

impl Survey {
    pub fn of(inputs: Vec<Input>, reading: Reading) -> Result<Self> {
        let mut workbooks = table::SavedRows::default();
        let mut columns = Columns::new(reading.typing.clone());
        let (mut nesting, mut remarks) = (xml::Nesting::default(), Vec::new());
        for input in inputs.iter().filter(|input| !input.is_stream()) {
            let mut members = 0;
            let passed_over = input.members(|member| {
                members += 1;
                columns.enter(&member.name);
                let name = member.name.clone();
                let remark = |remark| remarks.push(format!("{name}: {remark}"));
                match member.format {
                    Format::Json | Format::JsonLines => reading.json(member.bytes).map(drop),
                    Format::Bson => Ok(()),
                    Format::Xml => xml::survey(
                        reading.text(member.bytes)?,
                        reading.records.as_ref(),
                        &mut nesting,
                        &mut columns,
                        remark,
                    ),
                    Format::Xlsx => table::survey(
                        table::Source::Workbook(
                            source::spool(member.bytes).cannot("read")?,
                            &mut workbooks,
                        ),
                        &reading.layout,
                        &mut columns,
                        remark,
                    ),
                    _ => {
                        table::survey(reading.table(member)?, &reading.layout, &mut columns, remark)
                    }
                }
            })?;
            if members == 0 && !passed_over.is_empty() {
                return Err(Error::input(format!(
                    "{}: its name tells no format; give -FORMAT",
                    passed_over[0]
                )));
            }
            remarks.extend(
                passed_over
                    .iter()
                    .map(|name| format!("{name} is passed over, since its name tells no format")),
            );
        }
        remarks.extend(columns.decide()?);
        Ok(Self { inputs, reading, columns, nesting, workbooks, remarks })
    }

    /// Shows `take` every record, with the name of its file and its line.
    pub fn read(&self, mut take: impl FnMut(&str, u64, Record) -> Result<()>) -> Result<()> {
        let mut workbooks = 0..;
        for input in &self.inputs {
            // Only a reader's own errors are about the file.
            let mut failure = None;
            let read = input.members(|member| {
                let name = member.name.clone();
                self.read_member(member, &mut workbooks, &mut |line, record| {
                    take(&name, line, record).inspect_err(|error| failure = Some(error.clone()))
                })
            });
            read.map_err(|error| failure.unwrap_or(error))?;
        }
        Ok(())
    }

    fn read_member(
        &self,
        member: Member,
        workbooks: &mut std::ops::RangeFrom<usize>,
        take: Take,
    ) -> Result<()> {
        let reading = &self.reading;
        match member.format {
            Format::Json | Format::JsonLines => {
                reading.json(member.bytes)?.records(reading.records.as_ref(), take)
            }
            Format::Bson => dump::records(member.bytes, take),
            Format::Xml => xml::records(
                reading.text(member.bytes)?,
                reading.records.as_ref(),
                &self.nesting,
                &self.columns,
                take,
            ),
            Format::Xlsx => table::records(
                table::Source::Saved(&self.workbooks, workbooks.next().unwrap_or_default()),
                &reading.layout,
                &self.columns,
                take,
            ),
            _ => table::records(reading.table(member)?, &reading.layout, &self.columns, take),
        }
    }
}
