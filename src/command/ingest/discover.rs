//! Proposing a selection from sample files.

use std::path::PathBuf;

use serde_json::json;

use crate::error::{Error, IoContext, Result};
use crate::folder::Inbox;
use crate::format::print::print_line;
use crate::format::raw::Value;
use crate::format::schema::{Schema, Sort};
use crate::format::table::flatten::Flattener;
use crate::format::table::moment::{self, Order};
use crate::format::xml::XML;
use crate::format::{Reading, name};
use crate::sink;
use crate::source::{FileSource, Input, Inputs, Passes};
use crate::storage::local;

pub struct Discover {
    pub folder: PathBuf,
    pub filter: glob::Pattern,
    pub reading: Reading,
}

/// JSON has its dates as text.
fn sort_of(value: Value) -> Option<Sort> {
    let is_date = |text| {
        [Order::DayFirst, Order::MonthFirst]
            .iter()
            .any(|it| moment::read(text, *it, None).is_some())
    };
    if value.as_str().is_some_and(is_date) { Some(Sort::Date) } else { Sort::of(value) }
}

/// The `dataType` that holds all of these.
fn data_type(sorts: &[Sort]) -> Option<&'static str> {
    Some(match sorts {
        [Sort::Int] => "Int32",
        [.., Sort::Long] => "Int64",
        [.., Sort::Double] => "Float64",
        [Sort::Bool] => "Boolean",
        [Sort::Date] => "DateTime",
        [Sort::Text] => "String",
        _ => return None,
    })
}

pub async fn discover(mut options: Discover) -> Result<()> {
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
        let input =
            Input::new(local::file(path), name.clone(), options.reading.kind, Passes::Several)?;
        let source = FileSource::of(
            Inputs::survey(vec![input], options.reading.clone(), &Vec::new())?.into(),
        );
        let schema =
            sink::survey(source, &[], Schema::new(Flattener::discovering(), Some(sort_of))).await?;
        let types: Vec<_> = schema.fields().map(|(_, seen)| data_type(&seen.sorts)).collect();
        let columns = schema.paths;
        let written = |path: &str| match (
            format,
            path.strip_prefix("field").and_then(|place| place.parse::<usize>().ok()),
        ) {
            (Some(format), _) if !format.is_untyped => format!("$.{path}"),
            (Some(format), _) if *format == XML => {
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
            let item = json!({ "selected": true, "valueField": written(path), "indexField": written(&columns.names()[time]), "dataType": types[column] });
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
