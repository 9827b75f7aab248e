//! An event as handlers get it.

use crate::format::raw::{self, Value};
use crate::mongo::changes::ClusterTime;

/// The server's name for each field that is renamed or moved to the front.
const KNOWN: [&[u8]; 7] = [
    b"operationType",
    b"ns",
    b"documentKey",
    b"fullDocument",
    b"updateDescription",
    b"clusterTime",
    b"_id",
];

fn names(namespace: Value<'_>) -> [Option<Value<'_>>; 2] {
    ["db", "coll"].map(|key| {
        raw::get(namespace.as_document()?, key).filter(|name| name.kind == raw::kind::STRING)
    })
}

fn dotted(names: [Option<Value>; 2]) -> Option<Vec<u8>> {
    names[0].map(|_| names.iter().flatten().map(|name| name.text()).collect::<Vec<_>>().join(&b'.'))
}

/// Replaces `out` with the event's usual fields, null where it lacks them, and then its others.
pub fn shape(event: &[u8], out: &mut Vec<u8>) {
    let mut found = [Value::NULL; KNOWN.len()];
    let mut others = Vec::new();
    for (key, value) in raw::elements(event) {
        match KNOWN.iter().position(|known| *known == key) {
            Some(index) => found[index] = value,
            None => others.push((key, value)),
        }
    }
    let [operation, namespace, key, document, update, time, token] = found;
    let names = names(namespace);
    let mut joined = Vec::new();
    let full_name = dotted(names).map(|name| {
        raw::push_string(&mut joined, &name);
        Value { kind: raw::kind::STRING, bytes: &joined }
    });
    let usual = [
        ("operationType", operation),
        ("databaseName", names[0].unwrap_or(Value::NULL)),
        ("collectionName", names[1].unwrap_or(Value::NULL)),
        ("namespace", full_name.unwrap_or(Value::NULL)),
        ("namespaceDocument", namespace),
        ("documentKey", key),
        ("fullDocument", document),
        ("updateDescription", update),
        ("clusterTime", time),
        ("resumeToken", token),
    ];
    out.clear();
    raw::push_document(out, |out| {
        // A pipeline's own field of the same name wins.
        let is_free =
            |(name, _): &(&str, Value)| others.iter().all(|(key, _)| *key != name.as_bytes());
        usual.into_iter().filter(is_free).for_each(|(name, value)| raw::put(out, name, value));
        others.iter().for_each(|(key, value)| raw::put(out, key, *value));
    });
}

/// The scalar fields, for a process's environment. What the event lacks is empty.
pub fn variables(event: &[u8]) -> Vec<(&'static str, String)> {
    let text =
        |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or_default()).replace('\0', "");
    let at = |path| {
        text(
            raw::get_path(event, path)
                .filter(|value| value.kind == raw::kind::STRING)
                .map(Value::text),
        )
    };
    let time = raw::get(event, "clusterTime").and_then(ClusterTime::of);
    vec![
        ("MONGOPIPE_OPERATION_TYPE", at("operationType")),
        ("MONGOPIPE_DATABASE_NAME", at("ns.db")),
        ("MONGOPIPE_COLLECTION_NAME", at("ns.coll")),
        (
            "MONGOPIPE_NAMESPACE",
            text(raw::get(event, "ns").and_then(|namespace| dotted(names(namespace))).as_deref()),
        ),
        ("MONGOPIPE_CLUSTER_TIME", time.map_or_default(|time| time.0.to_string())),
        ("MONGOPIPE_RESUME_TOKEN", at("_id._data")),
    ]
}
