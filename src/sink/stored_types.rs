//! The types that a collection already holds, so that a later file matches an earlier one.

use crate::error::{Kind, Result};
use crate::format::schema::{Schema, Sort};
use crate::format::table::column::{StoredTypes, literal_entry};
use crate::format::table::convert::Type;
use crate::format::table::flatten::Flattener;
use crate::format::{path, raw};
use crate::mongo::classify::code;
use crate::mongo::query::Query;
use crate::mongo::session::Session;
use crate::mongo::{Namespace, fetch};

/// Documents looked at from each end of the collection.
const SAMPLE: u64 = 200;

pub async fn stored_types(session: &mut Session, namespace: &Namespace) -> Result<StoredTypes> {
    // What blank cells were stored as says nothing of the type.
    let mut schema = Schema::new(
        Flattener::discovering(),
        Some(|value| {
            Sort::of(value)
                .filter(|sort| *sort != Sort::EmptyDocument && value.as_str() != Some(""))
        }),
    );
    let mut literal_names = StoredTypes::new();
    let mut note = |document: &[u8]| {
        let names = raw::elements(document).filter_map(|(name, _)| str::from_utf8(name).ok());
        let dotted = names.filter(|name| name.contains('.') && !path::is_literal(name));
        literal_names.extend(dotted.map(literal_entry));
        // A document that makes no row says nothing of a table's columns.
        drop(schema.observe(document))
    };
    for direction in [1, -1] {
        let query = Query {
            sort: Some(bson::rawdoc! { "$natural": direction }.into_bytes()),
            limit: Some(SAMPLE),
            ..Query::default()
        };
        match fetch::visit(session, query.command(namespace), &mut note).await {
            // A user may be allowed to write and not to read.
            Err(error) if error.has_code(code::UNAUTHORIZED) => break,
            // A time series has no natural order.
            Err(error) if error.kind == Kind::Refused && !error.is_transient() => {
                fetch::visit(session, Query { sort: None, ..query }.command(namespace), &mut note)
                    .await?;
                break;
            }
            visited => visited?,
        }
    }
    let types = schema.fields().filter_map(|(path, seen)| match seen.sorts[..] {
        [only] => Some((path.to_owned(), Type::of(only)?)),
        _ => None,
    });
    Ok(types.chain(literal_names).collect())
}
