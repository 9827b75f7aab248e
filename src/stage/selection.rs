//! A selection makes `{streamId, timestamp, value}` readings of a record.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::Error;
use crate::format::Reading;
use crate::format::json::{Style, Writer, describe};
use crate::format::path::{Path, Test};
use crate::format::raw::{self, Value, kind};
use crate::format::table::convert::{Conversion, Spelling, Type};
use crate::format::table::moment::{Order, Pattern};
use crate::format::table::number::Point;
use crate::format::table::row::{Cell, Mark};
use crate::pipeline::Stage;
use crate::runtime::trace::redact;

/// A CSV header, a column number, a JSONPath or an XPath.
#[derive(Clone, Debug)]
pub struct Field {
    written: String,
    /// As a path from the record, and then with the steps left off that lead down to a record.
    paths: Vec<Path>,
    pub stated: Option<Type>,
}

#[derive(Clone, Debug)]
pub enum Time {
    Text(Field),
    /// Since 1970, in units of this many milliseconds.
    Epoch(Field, i64),
    /// When the file was taken.
    Arrival,
}

#[derive(Clone, Debug)]
pub enum Values {
    One(Field),
    Named(Vec<(String, Field)>),
}

#[derive(Clone, Debug)]
pub struct Item {
    pub stream_id: String,
    pub time: Time,
    pub values: Values,
}

#[derive(Clone, Debug)]
pub struct Selection(pub Vec<Item>);

impl Field {
    pub fn new(written: String, stated: Option<Type>) -> Self {
        Self { paths: Self::paths(&written), written, stated }
    }

    fn paths(written: &str) -> Vec<Path> {
        let steps = written.parse::<Path>().map_or_default(|path| path.steps);
        let below_records =
            steps.iter().rposition(|step| step.test == Test::Any).map(|last| last + 1);
        let starts = [Some(0), below_records.or(written.starts_with(['/', '.']).then_some(2))];
        starts
            .into_iter()
            .flatten()
            .filter(|start| *start < steps.len())
            .map(|start| Path::of(steps[start..].to_vec()))
            .collect()
    }

    pub fn is_column_number(&self) -> bool {
        self.written.parse::<usize>().is_ok()
    }

    /// The path up to its last `*`, which is where the records are.
    fn records(&self) -> Option<Path> {
        let steps = &self.paths.first()?.steps;
        Some(Path::of(
            steps[..=steps
                .iter()
                .rposition(|step| step.test == Test::Any)
                .filter(|last| *last > 0)?]
                .to_vec(),
        ))
    }

    fn find<'a>(&self, record: &'a [u8]) -> Option<Value<'a>> {
        let found = raw::get(record, &self.written)
            .or_else(|| self.paths.iter().find_map(|path| path.find(record)))?;
        Some(found.as_document().and_then(|element| raw::get(element, "#text")).unwrap_or(found))
            .filter(|value| value.kind != kind::NULL)
    }

    /// Appends the value as its stated type. A table's cell has that already; JSON's may not.
    fn put(
        &self,
        key: &str,
        value: Value,
        spelling: &Spelling,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let Some(target) = self.stated.clone().filter(|stated| {
            Type::of_value(value).is_none_or(|found| {
                std::mem::discriminant(&found) != std::mem::discriminant(stated)
            })
        }) else {
            raw::put(out, key, value);
            return Ok(());
        };
        let mut json = Vec::new();
        let text = value.as_str().or_else(|| {
            Writer::new(Style::Plain)
                .value(value, &mut json)
                .ok()
                .and_then(|()| Some(str::from_utf8(&json).ok()?.trim_matches('"')))
        });
        let cell = Cell {
            raw: text.unwrap_or_default(),
            mark: if value.kind == kind::STRING || matches!(target, Type::Date(_)) {
                Mark::Quoted
            } else {
                Mark::Native
            },
        };
        let order = spelling.culture.and_then(|culture| culture.order);
        if let (Type::Date(pattern), None) = (&target, order) {
            let [first, second] = [Order::DayFirst, Order::MonthFirst]
                .map(|order| spelling.moment(cell, pattern.as_ref(), order));
            let is_free = pattern.is_none() && spelling.date_pattern.is_none();
            if first != second || is_free && first.is_some_and(|moment| moment.has_short_year) {
                return Err(format!(
                    "{} in {} can be read in several ways; give a culture or an indexFormat",
                    redact::unless_masking(describe(value)),
                    self.written
                ));
            }
        }
        let conversion = Conversion {
            target,
            point: spelling.culture.map_or(Point::Dot, |culture| culture.point),
            order: order.unwrap_or(Order::DayFirst),
            is_stated: true,
            unit: None,
        };
        let start = out.len();
        raw::put_key(out, kind::NULL, key);
        out[start] = conversion.push(cell, spelling, &mut String::new(), out).ok_or_else(|| {
            format!(
                "{} in {} is no {}",
                redact::unless_masking(describe(value)),
                self.written,
                conversion.target
            )
        })?;
        Ok(())
    }
}

impl Time {
    pub fn new(field: Option<String>, format: Option<&str>) -> Result<Self, String> {
        let name = format.map(str::to_lowercase);
        let field = |stated| {
            field
                .map(|written| Field::new(written, Some(stated)))
                .ok_or("it needs an indexField, or the indexFormat Adapter")
        };
        Ok(match name.as_deref() {
            Some("adapter") => Self::Arrival,
            Some("unixtimeseconds") => Self::Epoch(field(Type::Double)?, 1000),
            Some("unixtimemilliseconds") => Self::Epoch(field(Type::Double)?, 1),
            _ => Self::Text(field(Type::Date(
                format
                    .map(str::parse::<Pattern>)
                    .transpose()
                    .map_err(|error| format!("indexFormat: {error}"))?,
            ))?),
        })
    }
}

impl Item {
    fn value_fields(&self) -> Vec<&Field> {
        match &self.values {
            Values::One(field) => vec![field],
            Values::Named(fields) => fields.iter().map(|(_, field)| field).collect(),
        }
    }

    fn push(
        &self,
        record: &[u8],
        spelling: &Spelling,
        arrival: i64,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let start = raw::open(out);
        raw::put_string(out, "streamId", &self.stream_id);
        let time_in = |field: &Field| {
            field.find(record).ok_or_else(|| format!("it has no time in {}", field.written))
        };
        let put_date = |millis: i64, out: &mut Vec<u8>| {
            raw::put(out, "timestamp", Value { kind: kind::DATE, bytes: &millis.to_le_bytes() })
        };
        match &self.time {
            Time::Arrival => put_date(arrival, out),
            Time::Text(field) => field.put("timestamp", time_in(field)?, spelling, out)?,
            Time::Epoch(field, unit) => {
                let mut number = Vec::new();
                field.put("", time_in(field)?, spelling, &mut number)?;
                let millis = (f64::from_le_bytes(*number.last_chunk().unwrap_or(&[0; 8]))
                    * *unit as f64)
                    .round() as i64;
                put_date(
                    Some(millis)
                        .filter(|millis| crate::format::date::FOUR_DIGIT_YEARS.contains(millis))
                        .ok_or_else(|| format!("the time in {} is out of range", field.written))?,
                    out,
                );
            }
        }
        let put_found = |key: &str, field: &Field, out: &mut Vec<u8>| {
            field.find(record).map_or(Ok(()), |value| field.put(key, value, spelling, out))
        };
        match &self.values {
            Values::One(field) => put_found("value", field, out)?,
            Values::Named(fields) => {
                raw::put_key(out, kind::DOCUMENT, "value");
                let start = raw::open(out);
                fields.iter().try_for_each(|(name, field)| put_found(name, field, out))?;
                raw::close(out, start);
            }
        }
        raw::close(out, start);
        Ok(())
    }
}

impl Selection {
    /// Refuses paths that could only ever find the wrong value, or none.
    pub fn check(&self) -> Result<(), String> {
        let is_rooted = |field: &&Field| {
            ["$.", "$[", "/", "./"].iter().any(|start| field.written.starts_with(start))
        };
        let records = self.fields().find_map(Field::records);
        for field in self.fields().filter(is_rooted) {
            field.written.parse::<Path>().map_err(|error| format!("{}: {error}", field.written))?;
            if field.written.starts_with('$') && field.records() != records {
                return Err(format!(
                    "{} is outside the records that a path with * names; all the fields must be inside one record",
                    field.written
                ));
            }
        }
        Ok(())
    }

    /// The same, with `tag[1]` read as XPath has it: from 1.
    pub fn for_xml(&self) -> Self {
        let mut selection = self.clone();
        for item in &mut selection.0 {
            let mut fields = match &mut item.values {
                Values::One(field) => vec![field],
                Values::Named(fields) => fields.iter_mut().map(|(_, field)| field).collect(),
            };
            if let Time::Text(field) | Time::Epoch(field, _) = &mut item.time {
                fields.push(field);
            }
            fields
                .into_iter()
                .filter(|field| field.written.ends_with(']') && !field.written.contains(['/', '$']))
                .for_each(|field| field.paths = Field::paths(&format!("./{}", field.written)));
        }
        selection
    }

    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.0.iter().flat_map(|item| {
            let time = if let Time::Text(field) | Time::Epoch(field, _) = &item.time {
                Some(field)
            } else {
                None
            };
            item.value_fields().into_iter().chain(time)
        })
    }

    /// Has only the selected columns read and typed, so that no other can fail a file.
    pub fn narrow(&self, reading: &mut Reading) {
        reading.records = reading.records.take().or_else(|| self.fields().find_map(Field::records));
        for field in self.fields() {
            if !reading.layout.picked.contains(&field.written) {
                reading.layout.picked.push(field.written.clone());
            }
            // A column that is wanted in two types is read as it is, and converted for each.
            let mut wishes = self
                .fields()
                .filter(|other| other.written == field.written)
                .map(|other| other.stated.clone());
            let stated = wishes
                .try_fold(field.stated.clone(), |agreed, wish| {
                    Some(if wish == agreed { wish } else { wish.and(Some(Type::Text)) })
                        .filter(Option::is_some)
                })
                .flatten();
            let in_xml = field
                .paths
                .iter()
                .map(Path::to_string)
                .flat_map(|name| [format!("{name}.#text"), name]);
            reading
                .typing
                .stated
                .extend(in_xml.chain([field.written.clone()]).map(|name| (name, stated.clone())));
        }
        reading.typing.stated.push(("*".into(), Some(Type::Text)));
    }
}

/// A selection at work on one file.
pub struct Readings {
    selection: Selection,
    spelling: Spelling,
    /// When the file was taken, in milliseconds since 1970.
    arrival: i64,
    /// Whether each item has found a value.
    is_used: Vec<AtomicBool>,
}

impl Readings {
    pub fn new(selection: Selection, spelling: Spelling, arrival: i64) -> Self {
        Self {
            is_used: selection.0.iter().map(|_| false.into()).collect(),
            selection,
            spelling,
            arrival,
        }
    }

    /// Each item's stream id, and whether it has found a value.
    pub fn streams(&self) -> impl Iterator<Item = (&str, bool)> {
        let items = self.selection.0.iter().zip(&self.is_used);
        items.map(|(item, is_used)| (item.stream_id.as_str(), is_used.load(Relaxed)))
    }
}

impl Stage for Readings {
    fn apply(&self, record: &[u8], out: &mut Vec<u8>) -> Result<(), Error> {
        for (item, is_used) in self.selection.0.iter().zip(&self.is_used) {
            if item.value_fields().iter().any(|field| field.find(record).is_some()) {
                is_used.store(true, Relaxed);
                item.push(record, &self.spelling, self.arrival, out).map_err(Error::input)?;
            }
        }
        Ok(())
    }
}

/// A field as part of a stream id, by the rules of AVEVA's adapter.
pub fn id_part(field: &str) -> String {
    let replaced =
        field.chars().filter(|letter| !"*'\"?`".contains(*letter)).map(|letter| match letter {
            ';' | '|' | '\\' => '-',
            '{' | '[' => '(',
            '}' | ']' => ')',
            other => other,
        });
    replaced.collect()
}
