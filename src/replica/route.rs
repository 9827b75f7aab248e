//! One source collection and its target, and what a document becomes on the way.

use std::sync::Arc;

use super::mapping::Destination;
use super::options::SyncOptions;
use crate::error::{Error, Result};
use crate::format::json::{Style, Writer, describe};
use crate::format::path::Path;
use crate::format::raw::{self, Value, kind};
use crate::mongo::Namespace;
use crate::mongo::method::put_without_id;
use crate::pipeline::{self, Stage, Stages};

/// Where a target keeps the source's `_id` when it has its own. A delete event carries nothing else.
pub const SOURCE_ID: &str = "_sourceId";

#[derive(Clone)]
pub struct Route {
    pub source: Namespace,
    pub target: Namespace,
    /// Only the source documents that match it are copied.
    pub filter: Option<Vec<u8>>,
    /// The user's, and then the one for the key columns.
    stages: Stages,
    /// Whether the user has stages, after which there is no telling what a document was.
    pub is_shaped: bool,
    pub has_own_key: bool,
}

impl Route {
    pub fn new(source: &Namespace, destination: Destination, options: &SyncOptions) -> Self {
        let Destination { target, key_columns, key_separator } = destination;
        let for_source = |stage: &Arc<dyn Stage>| {
            stage.for_source(&source.to_string()).unwrap_or_else(|| stage.clone())
        };
        let mut stages: Stages = options.shaping.stages.iter().map(for_source).collect();
        let (is_shaped, has_own_key) = (!stages.is_empty(), !key_columns.is_empty());
        if has_own_key {
            let columns = key_columns.iter().map(|name| Path::dotted(name)).collect();
            stages.push(Arc::new(KeyColumns { columns, separator: key_separator.into() }));
        }
        Self {
            source: source.clone(),
            target,
            filter: options.filter.clone(),
            stages,
            is_shaped,
            has_own_key,
        }
    }

    /// Whether documents arrive as they are.
    pub fn is_verbatim(&self) -> bool {
        self.stages.is_empty()
    }

    /// The target's field that holds the source's `_id`.
    pub fn id_field(&self) -> &'static str {
        if self.has_own_key { SOURCE_ID } else { "_id" }
    }

    /// The documents that the target holds for one of the source's.
    pub fn convert(&self, document: Vec<u8>) -> Result<Vec<Vec<u8>>> {
        if self.is_verbatim() {
            return Ok(vec![document]);
        }
        let mut converted = Vec::new();
        self.apply(&document, &mut converted)?;
        Ok(raw::documents(&converted).map(<[u8]>::to_vec).collect())
    }

    /// The source's document that `stored` was made from, if that can be told.
    pub fn original(&self, stored: &[u8]) -> Option<Vec<u8>> {
        match self.has_own_key {
            _ if self.is_shaped => None,
            false => Some(stored.to_vec()),
            true => raw::get(stored, SOURCE_ID).map(|id| {
                raw::build(|out| {
                    raw::put(out, "_id", id);
                    raw::elements(stored)
                        .filter(|(name, _)| *name != b"_id" && *name != SOURCE_ID.as_bytes())
                        .for_each(|(name, value)| raw::put(out, name, value));
                })
            }),
        }
    }

    /// Says which document an error is about.
    pub fn about(&self, id: Value, error: Error) -> Error {
        error.at(format_args!("{}: the document with _id {}", self.source, describe(id)))
    }
}

pub fn id_of(document: &[u8]) -> Value<'_> {
    raw::get(document, "_id").unwrap_or(Value::NULL)
}

impl Stage for Route {
    fn apply(&self, document: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let mut buffers = Default::default();
        pipeline::reshape(&self.stages, document, &mut buffers)
            .map_err(|error| self.about(id_of(document), error))?;
        out.extend_from_slice(&buffers[0]);
        Ok(())
    }
}

/// Makes the `_id` of these columns, and keeps the source's in [`SOURCE_ID`].
struct KeyColumns {
    columns: Vec<Path>,
    separator: String,
}

impl Stage for KeyColumns {
    fn apply(&self, document: &[u8], out: &mut Vec<u8>) -> Result<()> {
        if raw::get(document, SOURCE_ID).is_some() {
            return Err(Error::input(format!(
                "it has a field {SOURCE_ID}, which keycolumns needs for itself"
            )));
        }
        let text = |column: &Path| {
            let text = column.find(document).and_then(key_text);
            text.ok_or_else(|| {
                Error::input(format!("it has no single value in the key column {column}"))
            })
        };
        let parts: Vec<_> = self.columns.iter().map(text).collect::<Result<_>>()?;
        let key = parts.join(&self.separator);
        if parts.len() > 1 && !key.split(&self.separator).eq(parts.iter().map(String::as_str)) {
            let cause = format!("it holds the key separator {:?} in a key column", self.separator);
            return Err(Error::input(cause).then("Choose another with -KEYSEPARATOR"));
        }
        raw::push_document(out, |out| {
            raw::put_string(out, "_id", key);
            put_without_id(document, out);
            raw::put(out, SOURCE_ID, id_of(document));
        });
        Ok(())
    }
}

/// Not `bare_value`, which escapes a symbol, code or a regex differently: these keys are stored.
fn key_text(value: Value) -> Option<String> {
    if value.kind == kind::STRING {
        return value.as_str().map(str::to_owned);
    }
    let mut text = Vec::new();
    Writer::new(Style::Plain).value(value, &mut text).ok().filter(|()| {
        !value.is_container() && !matches!(value.kind, kind::NULL | kind::UNDEFINED)
    })?;
    Some(String::from_utf8(text).ok()?.trim_matches('"').to_owned())
}
