//! Small workbooks, written as text.

use super::zip_of;

const RELATIONS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
const STYLES: &str = r#"<styleSheet><numFmts><numFmt numFmtId="164" formatCode="00000"/>
    <numFmt numFmtId="165" formatCode="000\-00\-0000"/></numFmts><cellXfs><xf numFmtId="0"/>
    <xf numFmtId="14"/><xf numFmtId="164"/><xf numFmtId="165"/></cellXfs></styleSheet>"#;

/// A number may have `@date`, `@zip` or `@ssn` after it, and a `'` makes it text.
fn cell(text: &str) -> String {
    let (value, style) = text.split_once('@').unwrap_or((text, ""));
    let style = ["", "date", "zip", "ssn"].iter().position(|name| *name == style);
    match (text, style) {
        ("TRUE" | "FALSE", _) => format!(r#"t="b"><v>{}</v>"#, u8::from(text == "TRUE")),
        _ if let Some(formula) = text.strip_prefix('=') => format!("><f>{formula}</f><v>0</v>"),
        _ if text.starts_with('#') => format!(r#"t="e"><v>{text}</v>"#),
        (_, Some(style)) if value.parse::<f64>().is_ok() => {
            format!(r#"s="{style}"><v>{value}</v>"#)
        }
        _ => format!(r#"t="inlineStr"><is><t>{}</t></is>"#, text.trim_prefix('\'')),
    }
}

fn sheet(rows: &[&str]) -> String {
    let row = |(row, line): (&&str, u32)| {
        let cells = row.split('|').zip('A'..).filter(|(text, _)| !text.is_empty());
        let cells =
            cells.map(|(text, column)| format!(r#"<c r="{column}{line}" {}</c>"#, cell(text)));
        format!(r#"<row r="{line}">{}</row>"#, cells.collect::<String>())
    };
    let rows: String = rows.iter().zip(1..).map(row).collect();
    format!("<worksheet><sheetData>{rows}</sheetData></worksheet>")
}

/// Each sheet has a name, and rows with `|` between their cells. One named `Hidden` is hidden.
pub fn of(sheets: &[(&str, &[&str])]) -> Vec<u8> {
    let relation = |id: usize, kind: &str, target: &str| {
        format!(r#"<Relationship Id="r{id}" Type="{RELATIONS}/{kind}" Target="{target}"/>"#)
    };
    let (mut listed, mut relations, mut parts) = (String::new(), String::new(), Vec::new());
    for (id, (name, rows)) in sheets.iter().enumerate() {
        let state = if *name == "Hidden" { "hidden" } else { "visible" };
        listed += &format!(r#"<sheet name="{name}" state="{state}" r:id="r{id}"/>"#);
        relations += &relation(id, "worksheet", &format!("{id}.xml"));
        parts.push((format!("xl/{id}.xml"), sheet(rows)));
    }
    let main = relation(0, "officeDocument", "xl/workbook.xml");
    parts.extend(
        [
            ("_rels/.rels", format!("<Relationships>{main}</Relationships>")),
            (
                "xl/workbook.xml",
                format!(r#"<workbook xmlns:r="{RELATIONS}"><sheets>{listed}</sheets><calcPr fullCalcOnLoad="1"/></workbook>"#),
            ),
            ("xl/_rels/workbook.xml.rels", format!("<Relationships>{relations}</Relationships>")),
            ("xl/styles.xml", STYLES.into()),
        ]
        .map(|(name, xml)| (name.to_owned(), xml)),
    );
    zip_of(&parts.iter().map(|(name, xml)| (name.as_str(), xml.as_bytes())).collect::<Vec<_>>())
}
