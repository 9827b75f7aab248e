//! The `selection` of `ingest`.

use std::path::Path;

use clap::Args;

use super::values;
use crate::error::{Error, Result, suggestion};
use crate::format::raw::{self, Value, kind};
use crate::format::table::convert::Type;
use crate::stage::selection::{Field, Item, Selection, Time, Values, id_part};

const KEYS: [&str; 10] = [
    "valueField",
    "dataFields",
    "indexField",
    "timeField",
    "name",
    "indexFormat",
    "dataType",
    "streamId",
    "selected",
    "dataFilterId",
];

#[derive(Args)]
#[command(next_help_heading = "Time series")]
pub struct SelectionFlags {
    /// Items that each make a reading of a record, as JSON or a file: URL
    #[arg(long, value_name = "JSON")]
    selection: Option<String>,
    /// Default: the input folder's name
    #[arg(long, value_name = "TEXT")]
    friendly_name: Option<String>,
    /// Goes before every stream id
    #[arg(long, value_name = "TEXT")]
    stream_id_prefix: Option<String>,
    /// Default {FriendlyName}.{ValueField}
    #[arg(long, value_name = "PATTERN")]
    default_stream_id_pattern: Option<String>,
}

fn data_type(name: &str) -> Result<Option<Type>, String> {
    Ok(Some(match name.to_lowercase().as_str() {
        "byte" | "sbyte" | "int16" | "uint16" => Type::Int32,
        "uint32" | "uint64" => Type::Int64,
        "float32" | "float64" | "single" => Type::Double,
        "datetime" | "date-time" => Type::Date(None),
        complex if complex.starts_with("timeindexed.") => Type::Double,
        other => return Type::named(other).map_err(|_| format!("the dataType {name} is unknown; there are Boolean, Int32, Int64, Float64, Decimal, String and DateTime")),
    }))
}

/// A name, or a column's number.
fn spelling(value: Value) -> Result<String, String> {
    let number =
        || value.as_integer().filter(|number| *number > 0).map(|number| number.to_string());
    value
        .as_str()
        .filter(|text| !matches!(*text, "" | "0") && !text.contains('\0'))
        .map(str::to_owned)
        .or_else(number)
        .ok_or_else(|| "a field or name is text, or a column number from 1".into())
}

impl SelectionFlags {
    pub fn check(&self, input: &Path) -> Result<Option<Selection>> {
        let Some(text) = &self.selection else { return Ok(None) };
        let list = values::json("selection", text, "".as_ref())?;
        let folder = input.canonicalize().unwrap_or_else(|_| input.to_owned());
        let friendly_name = self.friendly_name.clone().unwrap_or_else(|| {
            folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
        });
        let mut items = Vec::new();
        for (index, item) in list.view().items().enumerate() {
            items.extend(self.item(item, &friendly_name).map_err(|cause| {
                Error::usage(format!("item {} of the selection: {cause}", index + 1))
            })?);
        }
        if items.is_empty() {
            return Err(Error::usage(
                "the selection must be an array with at least one selected item",
            ));
        }
        let selection = Selection(items);
        selection.check().map_err(|cause| Error::usage(cause).at("the selection"))?;
        Ok(Some(selection))
    }

    fn item(&self, item: Value, friendly_name: &str) -> Result<Option<Item>, String> {
        let mut found = [None; KEYS.len()];
        for (key, value) in
            raw::elements(item.as_document().ok_or("it must be an object, in an array")?)
        {
            let key = String::from_utf8_lossy(key);
            let place = KEYS.iter().position(|known| known.eq_ignore_ascii_case(&key));
            found[place
                .ok_or_else(|| format!("the key {key} is unknown{}", suggestion(&key, KEYS)))?] =
                Some(value).filter(|value| value.kind != kind::NULL && value.as_str() != Some(""));
        }
        let [
            value_field,
            data_fields,
            index_field,
            time_field,
            name,
            index_format,
            stated,
            stream_id,
            selected,
            data_filter,
        ] = found;
        match selected {
            Some(selected) if selected.kind != kind::BOOL => {
                return Err("selected is true or false".into());
            }
            Some(selected) if !selected.is_true() => return Ok(None),
            _ => {}
        }
        let text = |value: Option<Value>| value.map(spelling).transpose();
        if let Some(filter) = text(data_filter)? {
            return Err(format!(
                "data filters are not supported; set the dataFilterId {filter:?} to null to store every value"
            ));
        }
        let stated = text(stated)?.map(|name| data_type(&name)).transpose()?.flatten();
        let (label, values) = match (
            text(value_field)?,
            data_fields.filter(|fields| fields.items().next().is_some()),
        ) {
            (Some(field), None) => (field.clone(), Values::One(Field::new(field, stated))),
            (None, Some(fields)) => {
                let named = |(key, field)| {
                    spelling(field).map(|field| {
                        (
                            if fields.kind == kind::ARRAY {
                                field.clone()
                            } else {
                                String::from_utf8_lossy(key).into_owned()
                            },
                            Field::new(field, stated.clone()),
                        )
                    })
                };
                let fields: Vec<_> =
                    raw::elements(fields.bytes).map(named).collect::<Result<_, _>>()?;
                (
                    text(name)?.unwrap_or_else(|| {
                        fields.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join("-")
                    }),
                    Values::Named(fields),
                )
            }
            _ => return Err("it needs a valueField or dataFields, and not both".into()),
        };
        let stream_id = match text(stream_id)? {
            Some(stream_id) => stream_id,
            None => fill(
                self.default_stream_id_pattern.as_deref().unwrap_or("{FriendlyName}.{ValueField}"),
                friendly_name,
                &id_part(&label),
            )?,
        };
        let time = Time::new(text(index_field.or(time_field))?, text(index_format)?.as_deref())?;
        Ok(Some(Item {
            stream_id: format!(
                "{}{stream_id}",
                self.stream_id_prefix.as_deref().unwrap_or_default()
            ),
            time,
            values,
        }))
    }
}

fn fill(pattern: &str, friendly_name: &str, value_field: &str) -> Result<String, String> {
    let mut parts = pattern.split('{');
    let mut id = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        id += &match part.split_once('}') {
            Some((name, rest)) if name.eq_ignore_ascii_case("FriendlyName") => {
                format!("{friendly_name}{rest}")
            }
            Some((name, rest)) if name.eq_ignore_ascii_case("ValueField") => {
                format!("{value_field}{rest}")
            }
            _ => {
                return Err(
                    "defaultStreamIdPattern knows only {FriendlyName} and {ValueField}".into()
                );
            }
        };
    }
    Ok(id)
}
