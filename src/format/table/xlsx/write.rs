//! Writing a workbook of one sheet. The rows stream out, so each text stands in its own cell and
//! not in a table of shared strings.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};

use jiff::tz::TimeZone;
use zip::write::{SimpleFileOptions, StreamWriter, ZipWriter};

use crate::error::{Error, Result};
use crate::format::compress::{Frame, StartFrame};
use crate::format::json::{Unprintable, describe};
use crate::format::print::{Encoder, FileEncoder, Writing};
use crate::format::raw::{self, Value, kind};
use crate::format::table::flatten::Flattener;
use crate::format::table::write::{CellText, UsedColumns};
use crate::format::{date, decimal};

const MAX_ROWS: u64 = 1_048_576;
/// In UTF-16 units.
const MAX_TEXT: usize = 32_767;
/// A sheet shows and keeps no more digits than this.
const MAX_NUMBER: u64 = 999_999_999_999_999;
/// From 1900-03-01, before which spreadsheets disagree, to the end of 9999, in milliseconds.
const DATES: std::ops::RangeInclusive<i64> = -2_203_891_200_000..=253_402_300_799_999;

const MAIN: &str = "http://schemas.openxmlformats.org/spreadsheetml/2006/main";
const PACKAGE: &str = "http://schemas.openxmlformats.org/package/2006";
const RELATIONS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
const DECLARATION: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\" standalone=\"yes\"?>\n";

/// The indexes of the cell formats in [`fixed_parts`].
const DATE_STYLE: &str = r#" s="1""#;
const HEADER_STYLE: &str = r#" s="2""#;
/// Keeps text from becoming a number or a formula when its cell is edited.
const TEXT_STYLE: &str = r#" s="3""#;

fn fixed_parts() -> [(&'static str, String); 5] {
    let relations = |targets: &[(&str, &str)]| {
        let relation = |(number, (kind, target)): (usize, &(&str, &str))| {
            format!(
                r#"<Relationship Id="rId{}" Type="{RELATIONS}/{kind}" Target="{target}"/>"#,
                number + 1
            )
        };
        let all: String = targets.iter().enumerate().map(relation).collect();
        format!(r#"<Relationships xmlns="{PACKAGE}/relationships">{all}</Relationships>"#)
    };
    let content = |(part, kind): (&str, &str)| {
        format!(
            r#"<Override PartName="/xl/{part}.xml" ContentType="application/vnd.openxmlformats-officedocument.spreadsheetml.{kind}+xml"/>"#
        )
    };
    let contents =
        [("workbook", "sheet.main"), ("styles", "styles"), ("worksheets/sheet1", "worksheet")];
    let types = format!(
        r#"<Types xmlns="{PACKAGE}/content-types"><Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/><Default Extension="xml" ContentType="application/xml"/>{}</Types>"#,
        contents.map(content).concat()
    );
    let workbook = format!(
        r#"<workbook xmlns="{MAIN}" xmlns:r="{RELATIONS}"><bookViews><workbookView/></bookViews><sheets><sheet name="Sheet1" sheetId="1" r:id="rId1"/></sheets></workbook>"#
    );
    let styles = [
        r#"<numFmts count="1"><numFmt numFmtId="164" formatCode="yyyy\-mm\-dd\ hh:mm:ss"/></numFmts>"#,
        r#"<fonts count="2"><font><sz val="11"/><name val="Calibri"/></font><font><b/><sz val="11"/><name val="Calibri"/></font></fonts>"#,
        r#"<fills count="2"><fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/></fill></fills>"#,
        r#"<borders count="1"><border><left/><right/><top/><bottom/><diagonal/></border></borders>"#,
        r#"<cellStyleXfs count="1"><xf numFmtId="0" fontId="0" fillId="0" borderId="0"/></cellStyleXfs>"#,
        r#"<cellXfs count="4"><xf numFmtId="0" fontId="0" fillId="0" borderId="0" xfId="0"/>"#,
        r#"<xf numFmtId="164" fontId="0" fillId="0" borderId="0" xfId="0" applyNumberFormat="1"/>"#,
        r#"<xf numFmtId="0" fontId="1" fillId="0" borderId="0" xfId="0" applyFont="1" quotePrefix="1"/>"#,
        r#"<xf numFmtId="0" fontId="0" fillId="0" borderId="0" xfId="0" quotePrefix="1"/></cellXfs>"#,
        r#"<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles>"#,
    ];
    [
        ("[Content_Types].xml", types),
        ("_rels/.rels", relations(&[("officeDocument", "xl/workbook.xml")])),
        ("xl/workbook.xml", workbook),
        (
            "xl/_rels/workbook.xml.rels",
            relations(&[("worksheet", "worksheets/sheet1.xml"), ("styles", "styles.xml")]),
        ),
        (
            "xl/styles.xml",
            format!(r#"<styleSheet xmlns="{MAIN}">{}</styleSheet>"#, styles.concat()),
        ),
    ]
}

/// The zip writer finishes its archive when it is dropped. It writes here and not to the output, so
/// that a failed export does not look whole.
#[derive(Clone, Default)]
struct Packed(Arc<Mutex<Vec<u8>>>);

impl Write for Packed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Packed {
    fn move_to(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut bytes = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        out.write_all(&bytes).map(|()| bytes.clear())
    }
}

/// The package around the sheet.
struct Workbook {
    zip: ZipWriter<StreamWriter<Packed>>,
    packed: Packed,
    sheet_bytes: u64,
}

impl Workbook {
    fn start() -> io::Result<Box<dyn Frame>> {
        let packed = Packed::default();
        let mut zip = ZipWriter::new_stream(packed.clone());
        let options = SimpleFileOptions::default()
            .compression_method(zip::CompressionMethod::Deflated)
            .compression_level(Some(2));
        for (name, xml) in fixed_parts() {
            zip.start_file(name, options)?;
            write!(zip, "{DECLARATION}{xml}")?;
        }
        zip.start_file("xl/worksheets/sheet1.xml", options)?;
        Ok(Box::new(Self { zip, packed, sheet_bytes: 0 }))
    }
}

impl Frame for Workbook {
    fn write(&mut self, bytes: &[u8], out: &mut dyn Write) -> io::Result<()> {
        self.sheet_bytes += bytes.len() as u64;
        if self.sheet_bytes >= u32::MAX.into() {
            let cause = "a sheet holds 4 GiB of XML; --max-size starts further files";
            return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        }
        self.zip.write_all(bytes).and_then(|()| self.packed.move_to(out))
    }

    fn finish(self: Box<Self>, out: &mut dyn Write) -> io::Result<()> {
        self.zip.finish()?;
        self.packed.move_to(out)
    }
}

#[derive(Clone)]
pub struct SheetEncoder {
    flattener: Flattener,
    has_header: bool,
    used: UsedColumns,
    text: CellText,
}

impl SheetEncoder {
    pub fn for_file(writing: &Writing) -> Box<dyn FileEncoder> {
        let flattener = writing.columns.clone().unwrap_or_else(Flattener::discovering);
        let (used, text) = (UsedColumns::of(&flattener), CellText::new(writing));
        Box::new(Self { flattener, has_header: writing.has_header, used, text })
    }
}

fn push_number(attributes: &str, digits: &[u8], out: &mut Vec<u8>) {
    [b"<c", attributes.as_bytes(), b"><v>", digits, b"</v></c>"]
        .into_iter()
        .for_each(|it| out.extend(it));
}

fn push_text(style: &str, text: &str, out: &mut Vec<u8>) {
    let opening = br#" t="inlineStr"><is><t xml:space="preserve">"#;
    [b"<c", style.as_bytes(), opening].into_iter().for_each(|it| out.extend(it));
    let is_special =
        |letter| matches!(letter, ..' ' | '&' | '<' | '>' | '_' | '\u{FFFE}' | '\u{FFFF}');
    let mut copied = 0;
    for (place, letter) in text.match_indices(is_special) {
        let looks_escaped = || match text.as_bytes()[place..].first_chunk::<7>() {
            Some([b'_', b'x', digits @ .., b'_']) => digits.iter().all(u8::is_ascii_hexdigit),
            _ => false,
        };
        let escaped = match letter {
            "\t" | "\n" => continue,
            "_" if !looks_escaped() => continue,
            "&" => "&amp;".into(),
            "<" => "&lt;".into(),
            ">" => "&gt;".into(),
            "\r" => "&#13;".into(),
            // XML has no way to write these, so spreadsheets have their own.
            _ => letter.encode_utf16().map(|unit| format!("_x{unit:04X}_")).collect::<String>(),
        };
        out.extend_from_slice(&text.as_bytes()[copied..place]);
        out.extend_from_slice(escaped.as_bytes());
        copied = place + letter.len();
    }
    out.extend_from_slice(&text.as_bytes()[copied..]);
    out.extend_from_slice(b"</t></is></c>");
}

/// Days since the end of 1899, on the clocks of `zone`. `None` for a time that they show twice.
fn serial(millis: i64, zone: Option<&TimeZone>) -> Option<f64> {
    let offset = zone.map_or(Some(0), |zone| date::offset_at(millis, zone))?;
    let local = millis.checked_add(i64::from(offset) * 1000).filter(|it| DATES.contains(it))?;
    let is_repeated = |zone: &TimeZone| {
        date::clock_of(local).is_none_or(|clock| zone.to_ambiguous_timestamp(clock).is_ambiguous())
    };
    (!zone.is_some_and(is_repeated)).then(|| (local + 25_569 * 86_400_000) as f64 / 86_400_000.0)
}

/// Whether a sheet gives the number back as it is.
fn is_kept_as_number(value: Value) -> bool {
    match value.kind {
        kind::DOUBLE => {
            let number = f64::from_le_bytes(value.fixed()).abs();
            // A fraction is kept as the double that it is. A whole number this long may be a code.
            number == 0.0 || number.is_normal() && !(1e15..1e21).contains(&number) && number < 1e307
        }
        kind::DECIMAL => decimal::parts(value.fixed()).is_some_and(|(digits, exponent)| {
            digits.unsigned_abs() <= MAX_NUMBER.into() && (-290..=0).contains(&exponent)
        }),
        _ => value.as_integer().is_some_and(|integer| integer.unsigned_abs() <= MAX_NUMBER),
    }
}

/// Returns false if the cell cannot hold all of it.
fn push_cell(value: Value, text: &mut CellText, out: &mut Vec<u8>) -> Result<bool, Unprintable> {
    match value.kind {
        kind::NULL | kind::UNDEFINED => out.extend_from_slice(b"<c/>"),
        kind::BOOL => push_number(r#" t="b""#, if value.is_true() { b"1" } else { b"0" }, out),
        kind::DATE if let Some(days) = serial(i64::from_le_bytes(value.fixed()), text.zone()) => {
            push_number(DATE_STYLE, zmij::Buffer::new().format(days).as_bytes(), out)
        }
        _ if is_kept_as_number(value) => push_number("", text.of(value)?, out),
        _ => {
            let text =
                simdutf8::basic::from_utf8(text.of(value)?).or(Err(Unprintable::Encoding))?;
            if text.len() > MAX_TEXT && text.encode_utf16().count() > MAX_TEXT {
                return Ok(false);
            }
            push_text(TEXT_STYLE, text, out);
        }
    }
    Ok(true)
}

impl Encoder for SheetEncoder {
    fn before(&mut self, number: u64, out: &mut Vec<u8>) {
        if number > 0 {
            return;
        }
        let pane = r#"<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/>"#;
        let pane = if self.has_header { pane } else { "" };
        // At the usual width a date would show as ####.
        let opening = format!(
            r#"{DECLARATION}<worksheet xmlns="{MAIN}"><sheetViews><sheetView workbookViewId="0">{pane}</sheetView></sheetViews><sheetFormatPr defaultColWidth="19" defaultRowHeight="15"/><sheetData>"#
        );
        out.extend_from_slice(opening.as_bytes());
        if self.has_header {
            out.extend_from_slice(b"<row>");
            self.flattener.names().iter().for_each(|name| push_text(HEADER_STYLE, name, out));
            out.extend_from_slice(b"</row>");
        }
    }

    fn document(&mut self, document: &[u8], out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(b"<row>");
        let (cells, mut end) = (self.flattener.cells(document)?, out.len());
        for (column, cell) in cells.iter().enumerate() {
            let fits = push_cell(cell.unwrap_or(Value::NULL), &mut self.text, out);
            let name = &cells.names()[column];
            if !fits.map_err(|cause| cause.in_document(document))? || name.len() > MAX_TEXT {
                let id = raw::get(document, "_id")
                    .map_or_default(|id| format!(" with _id {}", describe(id)));
                return Err(Error::input(format!(
                    "{name:.100} of the document{id} has more than the {MAX_TEXT} characters that a cell holds"
                ))
                .then("Leave it out with --omit, or write CSV"));
            }
            if cell.is_some() {
                self.used.note(column);
                end = out.len();
            }
        }
        out.truncate(end);
        out.extend_from_slice(b"</row>");
        Ok(())
    }

    fn finish(&mut self, count: u64, out: &mut Vec<u8>) {
        self.before(count, out);
        out.extend_from_slice(b"</sheetData></worksheet>");
    }
}

impl FileEncoder for SheetEncoder {
    fn fork(&self) -> Box<dyn FileEncoder> {
        Box::new(self.clone())
    }

    fn settings(&self) -> String {
        format!(
            "xlsx {} {}",
            self.text.style.stored_name(),
            serde_json::json!(self.flattener.names())
        )
    }

    fn container(&self) -> Option<StartFrame> {
        Some(Workbook::start)
    }

    fn max_documents(&self) -> u64 {
        MAX_ROWS - u64::from(self.has_header)
    }

    fn remarks(&self) -> Vec<String> {
        self.used.remarks(&self.flattener).collect()
    }
}
