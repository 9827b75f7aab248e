//! Statements. Every name and every text goes through [`name`] or [`text`], and so stays what it is.

use std::fmt::Write;

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    /// As `sys.columns` has them. `digits` is a length, a precision, or one more than a time's decimals.
    pub kind: String,
    pub digits: u32,
    pub scale: u32,
    pub is_nullable: bool,
    pub has_default: bool,
}

#[derive(Clone, Debug)]
pub struct TableName {
    pub schema: Option<String>,
    pub table: String,
}

/// What stands between and around the values of `COPY` data.
#[derive(Clone, Debug)]
pub struct Delimiters {
    pub separator: String,
    pub enclosure: u8,
    pub null: String,
}

pub fn name(name: &str) -> String {
    // The scanner takes a backslash before a quote for an escape, even in a name.
    let is_awkward = |letter: char| letter == '\\' || letter.is_ascii_control();
    if !name.contains(is_awkward) {
        return format!("\"{}\"", name.replace('"', "\"\""));
    }
    let escaped = name.chars().map(|letter| {
        if is_awkward(letter) || letter == '"' {
            format!("\\{:04X}", letter as u32)
        } else {
            letter.into()
        }
    });
    format!("U&\"{}\"", escaped.collect::<String>())
}

pub fn text(text: &str) -> String {
    let mut literal = "E'".to_owned();
    for letter in text.chars() {
        let _ = if matches!(letter, '\'' | '\\') || letter.is_ascii_control() {
            write!(literal, "\\{:03o}", letter as u32)
        } else {
            literal.write_char(letter)
        };
    }
    literal + "'"
}

impl std::fmt::Display for TableName {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{}.", name(schema)))?;
        f.write_str(&name(&self.table))
    }
}

impl Column {
    pub fn type_name(&self) -> String {
        let kind = self.kind.to_uppercase();
        match self.kind.as_str() {
            "decimal" => format!("{kind}({},{})", self.digits, self.scale),
            "char" | "varchar" if self.digits > 0 => format!("{kind}({})", self.digits),
            _ => kind,
        }
    }

    pub fn is_text(&self) -> bool {
        matches!(self.kind.as_str(), "char" | "varchar" | "clob")
    }
}

impl TableName {
    pub fn create(&self, columns: &[Column]) -> String {
        let columns: Vec<_> = columns
            .iter()
            .map(|column| format!("{} {}", name(&column.name), column.type_name()))
            .collect();
        format!("CREATE TABLE {self} ({})", columns.join(", "))
    }

    /// The statement that goes before `count` rows.
    pub fn copy(&self, count: usize, columns: &[&str], delimiters: &Delimiters) -> String {
        let columns = columns.iter().map(|column| name(column)).collect::<Vec<_>>().join(", ");
        let Delimiters { separator, enclosure, null } = delimiters;
        let (separator, enclosure, null) =
            (text(separator), text(&char::from(*enclosure).to_string()), text(null));
        format!(
            "COPY {count} RECORDS INTO {self} ({columns}) FROM STDIN ({columns}) USING DELIMITERS {separator}, E'\\n', {enclosure} NULL AS {null}"
        )
    }

    /// Its columns in order, each with the number of the table's keys.
    pub fn describe(&self) -> String {
        let schema = self.schema.as_deref().map_or("CURRENT_SCHEMA".into(), text);
        format!(
            "SELECT c.name, c.type, c.type_digits, c.type_scale, c.\"null\", c.\"default\" IS NOT NULL, (SELECT COUNT(*) FROM sys.keys k WHERE k.table_id = t.id) \
             FROM sys.columns c JOIN sys.tables t ON c.table_id = t.id JOIN sys.schemas s ON t.schema_id = s.id \
             WHERE s.name = {schema} AND t.name = {} ORDER BY c.number",
            text(&self.table)
        )
    }
}
