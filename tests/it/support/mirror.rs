//! Whether one database is an exact copy of another, by the driver's own reading.

use std::collections::{BTreeMap, BTreeSet};

use bson::RawDocumentBuf;
use futures_util::TryStreamExt;
use mongodb::Database;

use super::{Document, block_on, doc};

/// Each collection by its name, with its options, its indexes and its documents.
fn contents(database: &Database) -> BTreeMap<String, BTreeSet<Vec<u8>>> {
    let all = |command: Document| -> Vec<Document> {
        block_on(async { database.run_cursor_command(command).await?.try_collect().await }).unwrap()
    };
    let in_order = |what: &str, document: &Document| {
        let mut fields: Vec<_> = document.clone().into_iter().collect();
        fields.sort_by(|a, b| a.0.cmp(&b.0));
        // The server states these defaults only once `collMod` has been near them.
        fields.retain(|(name, value)| {
            let text = value.to_string();
            !matches!(
                (&**name, &*text),
                ("validationLevel", "\"strict\"") | ("validationAction", "\"error\"")
            )
        });
        doc! { what: Document::from_iter(fields) }
    };
    let mut contents = BTreeMap::new();
    for entry in all(doc! { "listCollections": 1 }) {
        let name = entry.get_str("name").unwrap();
        if name.starts_with("system.") || name.starts_with("tmp") || name == "checkpoints" {
            continue;
        }
        let mut parts = vec![in_order("options", entry.get_document("options").unwrap())];
        let mut documents: Vec<RawDocumentBuf> = Vec::new();
        if entry.get_str("type").unwrap() != "view" {
            for mut index in all(doc! { "listIndexes": name }) {
                // `collMod` stores the number with another type than `createIndexes` does.
                if let Ok(seconds) = index.get_i64("expireAfterSeconds") {
                    index.insert("expireAfterSeconds", seconds as i32);
                }
                parts.push(in_order("index", &index));
            }
            let collection = database.collection::<RawDocumentBuf>(name);
            documents =
                block_on(async { collection.find(doc! {}).await?.try_collect().await }).unwrap();
        }
        parts.push(doc! { "count": documents.len() as i64 });
        let parts = parts.iter().map(|part| part.to_vec().unwrap());
        let documents = documents.into_iter().map(RawDocumentBuf::into_bytes);
        contents.insert(name.to_owned(), parts.chain(documents).collect());
    }
    contents
}

/// The first few things that only one of the two has.
pub fn differences(source: &Database, target: &Database) -> Vec<String> {
    let (source, target, none) = (contents(source), contents(target), BTreeSet::new());
    let mut found = Vec::new();
    for (side, own, other) in [("source", &source, &target), ("target", &target, &source)] {
        for (name, parts) in own {
            for part in parts.difference(other.get(name).unwrap_or(&none)).take(3) {
                let part = Document::from_reader(&part[..]).unwrap();
                found.push(format!("only in the {side}'s {name}: {:.600}", part.to_string()));
            }
        }
    }
    found
}
