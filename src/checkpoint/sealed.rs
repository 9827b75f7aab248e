//! A checkpoint of a scan holds some `_id`s. Where those are masked, it holds them encrypted.

use crate::error::{Error, IoContext, Result};
use crate::format::raw::{self, Value, kind};
use crate::mongo::SavedBson;
use crate::mongo::scan::Range;
use crate::storage::sealed::transform;

/// With no key, it changes nothing.
#[derive(Clone, Copy, Default)]
pub struct Seal(pub Option<[u8; 32]>);

impl Seal {
    /// `{sealed: …}`, with a random counter and then the encrypted bound.
    pub fn close(self, bound: &SavedBson) -> Result<SavedBson> {
        let Some(key) = self.0 else { return Ok(bound.clone()) };
        let counter: u128 = rand::random();
        let secret = transform(&key, counter, 0, &bound.0).cannot("encrypt the checkpoint")?;
        Ok(SavedBson(raw::build(|out| {
            raw::put_key(out, kind::BINARY, "sealed");
            raw::push_binary(out, 0, &[&counter.to_be_bytes()[..], &secret].concat());
        })))
    }

    pub fn open(self, bound: &SavedBson) -> Result<SavedBson> {
        let Some(key) = self.0 else { return Ok(bound.clone()) };
        let parts = raw::get(&bound.0, "sealed").and_then(Value::binary);
        let parts = parts.and_then(|(_, bytes)| bytes.split_first_chunk());
        let clear = parts.and_then(|(counter, secret)| {
            transform(&key, u128::from_be_bytes(*counter), 0, secret).ok()
        });
        let clear = clear.filter(|bound| raw::validate(bound).is_ok());
        clear.map(SavedBson).ok_or_else(|| Error::usage("the checkpoint is damaged"))
    }
}

/// The ranges, with `change` applied to each bound.
pub fn with_bounds(
    ranges: &[Range],
    change: impl Fn(&SavedBson) -> Result<SavedBson>,
) -> Result<Vec<Range>> {
    let changed = |bound: &Option<SavedBson>| bound.as_ref().map(&change).transpose();
    ranges
        .iter()
        .map(|it| Ok(Range { after: changed(&it.after)?, up_to: changed(&it.up_to)? }))
        .collect()
}
