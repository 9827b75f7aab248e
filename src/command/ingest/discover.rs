//! Proposing a selection from sample files.

use std::path::PathBuf;

use serde_json::json;

use crate::command::print_line;
use crate::error::{Error, IoContext, Result};
use crate::folder::Inbox;
use crate::format::input::{Input, Reading, Survey};
use crate::format::name::{self, Format};
use crate::format::raw::kind;
use crate::format::record::Record;
use crate::format::table::flatten::Flattener;
use crate::format::table::moment::{self, Order};

pub struct Discover {
    pub folder: PathBuf,
    pub filter: glob::Pattern,
    pub reading: Reading,
}

/// The widest of the types that a field's values have.
fn widen(known: Option<&'static str>, kind: u8, text: Option<&str>) -> Option<&'static str> {
    const NUMBERS: [&str; 3] = ["Int32", "Int64", "Float64"];
    let found = match kind {
        kind::NULL => return known,
        kind::INT32 => NUMBERS[0],
        kind::INT64 => NUMBERS[1],
        kind::DOUBLE => NUMBERS[2],
        kind::BOOL => "Boolean",
        kind::DATE => "DateTime",
        kind::STRING
            if text.is_some_and(|text| {
                moment::read(text, Order::DayFirst, None)
                    .or(moment::read(text, Order::MonthFirst, None))
                    .is_some()
            }) =>
        {
            "DateTime"
        }
        kind::STRING => "String",
        _ => "",
    };
    let rank = |name| NUMBERS.iter().position(|number| *number == name);
    Some(match known.filter(|known| *known != found) {
        None => found,
        Some(known) => rank(known).zip(rank(found)).map_or("", |(a, b)| NUMBERS[a.max(b)]),
    })
}

pub fn discover(mut options: Discover) -> Result<()> {
    let reading = format!("read {}", options.folder.display());
    let mut paths: Vec<_> = std::fs::read_dir(&options.folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .cannot(reading)?;
    paths.sort();
    options.reading.layout.is_flat = true;
    let mut items = Vec::new();
    for path in paths.iter().filter(|path| path.is_file()) {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if !Inbox::is_wanted(&name, &options.filter) {
            continue;
        }
        let format = options.reading.kind.format.or(name::by_name(&name).0);
        let survey = Survey::of(
            vec![Input::file(path, name.clone(), options.reading.kind, true)?],
            options.reading.clone(),
        )?;
        let (mut columns, mut types) = (Flattener::discovering(), Vec::new());
        survey.read(|_, _, record| {
            let Record::Document(document) = record else { return Ok(()) };
            for (column, cell) in columns.cells(document)?.iter().enumerate() {
                types.resize(types.len().max(column + 1), None);
                types[column] = cell.map_or(types[column], |value| {
                    widen(types[column], value.kind, value.as_str())
                });
            }
            Ok(())
        })?;
        let spell = |path: &str| match (
            format,
            path.strip_prefix("field").and_then(|place| place.parse::<usize>().ok()),
        ) {
            (Some(Format::Json | Format::JsonLines | Format::Bson), _) => format!("$.{path}"),
            (Some(Format::Xml), _) => {
                format!("./{}", path.trim_end_matches(".#text").replace('.', "/"))
            }
            (_, Some(place))
                if options.reading.layout.header
                    == crate::format::table::Header::Absent(Vec::new()) =>
            {
                (place + 1).to_string()
            }
            _ => path.to_owned(),
        };
        let time = types.iter().position(|found| *found == Some("DateTime"));
        let time = time.ok_or_else(|| Error::input(format!("{name} has no field of dates to be the indexField; a culture or a dateFormat may reveal one")))?;
        for (column, path) in
            columns.names().iter().enumerate().filter(|(column, _)| *column != time)
        {
            let item = json!({ "selected": true, "valueField": spell(path), "indexField": spell(&columns.names()[time]), "dataType": types[column].filter(|name| !name.is_empty()) });
            if !items
                .iter()
                .any(|known: &serde_json::Value| known["valueField"] == item["valueField"])
            {
                items.push(item);
            }
        }
    }
    if items.is_empty() {
        return Err(Error::input(format!(
            "{} has no sample with values in it",
            options.folder.display()
        )));
    }
    print_line(format_args!("{:#}", serde_json::Value::from(items)))
}
