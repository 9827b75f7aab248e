//! `-FIELDS` with a name such as `Cust No.`, which the server would take for a path.

use std::sync::Arc;

use crate::error::Result;
use crate::format::raw;
use crate::pipeline::Stage;

/// Does what a projection of the names would.
struct Pick {
    names: Vec<String>,
    keeps_named: bool,
}

/// `names` are either all to be kept, with `_id`, or all start with `-`.
pub fn stage(names: &[String]) -> Arc<dyn Stage> {
    let keeps_named = names.iter().any(|name| !name.starts_with('-'));
    let mut listed: Vec<_> = names.iter().map(|name| name.trim_prefix('-').to_owned()).collect();
    match names.iter().position(|name| name == "-_id") {
        Some(place) if keeps_named => drop(listed.remove(place)),
        None if keeps_named => listed.push("_id".into()),
        _ => {}
    }
    Arc::new(Pick { names: listed, keeps_named })
}

impl Pick {
    fn put_fields(&self, names: &[&[u8]], container: raw::Value, out: &mut Vec<u8>) {
        let (start, mut count) = (raw::open(out), 0);
        for (key, value) in raw::elements(container.bytes) {
            let is_in_array = container.kind == raw::kind::ARRAY;
            let inside =
                |name: &&'_ [u8]| name.strip_prefix(key)?.strip_prefix(b".").map(<[u8]>::len);
            let below: Vec<_> = match is_in_array {
                true => names.to_vec(),
                false => {
                    names.iter().filter_map(|it| Some(&it[it.len() - inside(it)?..])).collect()
                }
            };
            let is_named = !is_in_array && names.contains(&key);
            let descends = !is_named && !below.is_empty() && value.is_container();
            if !descends && is_named != self.keeps_named {
                continue;
            }
            match is_in_array {
                true => raw::put_index(out, value.kind, count),
                false => raw::put_key(out, value.kind, key),
            }
            count += 1;
            if descends { self.put_fields(&below, value, out) } else { out.extend(value.bytes) }
        }
        raw::close(out, start);
    }
}

impl Stage for Pick {
    fn apply(&self, document: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let names: Vec<_> = self.names.iter().map(String::as_bytes).collect();
        self.put_fields(&names, raw::Value::document(document), out);
        Ok(())
    }
}
