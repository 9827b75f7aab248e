//! `--mask`: replaces personal values. What it makes must stay the same in every release, since
//! users join the results of one run with those of another.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::{Edit, Shaping, Sightings, StageFlag};
use crate::error::{Error, Result};
use crate::format::edit::{Hit, Inside};
use crate::format::json::{Style, Writer};
use crate::format::path::{self, Path};
use crate::format::raw::{self, Value, kind};
use crate::format::{FieldChanges, canonical};

pub const FLAG: StageFlag = StageFlag {
    name: "mask",
    value_name: "PATH=HOW",
    help: "Replace personal values: hash, email, last4, redact or null. May be repeated",
    build,
};

/// A shorter key could be guessed, and then every value that can be guessed could be found.
const MIN_KEY_BYTES: usize = 16;
/// Reserved, so that no mail to a masked address is ever delivered.
const DOMAIN: &[u8] = b"@example.invalid";

#[derive(Clone)]
pub struct MaskKey(Hmac<Sha256>);

impl MaskKey {
    /// A line end after the key does not count, since editors add one.
    pub fn new(file: &[u8]) -> Result<Self> {
        let key = file.strip_suffix(b"\n").map_or(file, |key| key.trim_suffix(b"\r"));
        let hmac = Hmac::new_from_slice(key).ok().filter(|_| key.len() >= MIN_KEY_BYTES);
        hmac.map(Self).ok_or_else(|| {
            Error::usage(format!(
                "the key must have at least {MIN_KEY_BYTES} bytes; `openssl rand -hex 32` makes one"
            ))
        })
    }

    fn digest(&self, value: Value) -> [u8; 32] {
        let mut hmac = self.0.clone();
        canonical::write(value, canonical::Doubles::AsPrinted, &mut |bytes| hmac.update(bytes));
        hmac.finalize().into_bytes().into()
    }

    /// A secret for another `purpose`, from which nothing can be learned of this key.
    pub fn derive(&self, purpose: &str) -> [u8; 32] {
        // No value's bytes start with a zero.
        self.0.clone().chain_update([0]).chain_update(purpose).finalize().into_bytes().into()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    Hash,
    Email,
    Last4,
    Redact,
    Null,
}

struct Mask {
    paths: Vec<Path>,
    methods: Vec<Method>,
    key: MaskKey,
    sightings: Sightings,
}

fn build(values: &[&str], shaping: &mut Shaping) -> Result<()> {
    let (mut paths, mut methods) = (Vec::<Path>::new(), Vec::new());
    let wrong = || Error::usage("--mask takes path=hash, email, last4, redact or null");
    for value in values {
        let (name, method) = path::split_name(value, '=');
        methods.push(match method.ok_or_else(wrong)?.trim().to_lowercase().as_str() {
            "hash" => Method::Hash,
            "email" => Method::Email,
            "last4" => Method::Last4,
            "redact" => Method::Redact,
            "null" => Method::Null,
            _ => return Err(wrong()),
        });
        let path = path::checked("--mask", &name)?;
        if let Some(element) = path.strip_suffix(".#text") {
            return Err(Error::usage(format!(
                "--mask {path} would miss an element with no attributes; mask {element}"
            )));
        }
        if paths.contains(&path) {
            return Err(Error::usage(format!("--mask names {path} twice")));
        }
        paths.push(path);
    }
    let is_keyed = methods.iter().any(|method| matches!(method, Method::Hash | Method::Email));
    shaping.has_random_key = is_keyed && shaping.mask_key.is_none();
    let key = match &shaping.mask_key {
        Some(key) => key.clone(),
        None => MaskKey::new(&rand::random::<[u8; 32]>())?,
    };
    shaping.add_edit(Mask { sightings: Sightings::of(FLAG.name, &paths), paths, methods, key });
    Ok(())
}

impl Mask {
    /// Appends what `value` becomes, and returns its type.
    fn push(&self, method: Method, value: Value, out: &mut Vec<u8>) -> u8 {
        match (method, value.kind) {
            (Method::Null, _) | (_, kind::NULL | kind::UNDEFINED) => return kind::NULL,
            (_, kind::ARRAY) => {
                raw::push_document(out, |out| {
                    raw::elements(value.bytes).for_each(|(key, it)| self.put(method, key, it, out))
                });
                return kind::ARRAY;
            }
            (Method::Hash, kind::OBJECT_ID) => {
                out.extend_from_slice(&self.key.digest(value)[..12]);
                return kind::OBJECT_ID;
            }
            (Method::Hash, kind::BINARY) if let Some((raw::UUID, _)) = value.binary() => {
                let mut id = self.key.digest(value);
                // Version 8, which RFC 9562 leaves to applications.
                (id[6], id[8]) = (id[6] & 0x0F | 0x80, id[8] & 0x3F | 0x80);
                raw::push_binary(out, raw::UUID, &id[..16]);
                return kind::BINARY;
            }
            (Method::Hash | Method::Email, _) => {
                let mut text = [0; 32 + DOMAIN.len()];
                for (pair, byte) in
                    text.as_chunks_mut::<2>().0.iter_mut().zip(&self.key.digest(value)[..16])
                {
                    pair.copy_from_slice(
                        &[byte >> 4, byte & 15].map(|it| b"0123456789abcdef"[usize::from(it)]),
                    );
                }
                text[32..].copy_from_slice(DOMAIN);
                raw::push_string(out, if method == Method::Email { &text } else { &text[..32] });
            }
            (Method::Last4, _) => raw::push_string(out, &last_four(value)),
            (Method::Redact, _) => raw::push_string(out, b"***"),
        }
        kind::STRING
    }

    fn put(&self, method: Method, key: &[u8], value: Value, out: &mut Vec<u8>) {
        let start = out.len();
        raw::put_key(out, kind::NULL, key);
        out[start] = self.push(method, value, out);
    }
}

/// `****1234`. Of a value that is no longer than four characters, and no text or number, it shows none.
fn last_four(value: Value) -> Vec<u8> {
    let mut number = Vec::new();
    let text = match value.kind {
        kind::INT32 | kind::INT64 | kind::DOUBLE | kind::DECIMAL => {
            let written = Writer::new(Style::Plain).bare_value(value, &mut number);
            written.ok().and(str::from_utf8(&number).ok()).map(|text| text.trim_suffix(".0"))
        }
        _ => value.as_str().map(str::trim),
    };
    let text = text.unwrap_or_default();
    let shown = text.char_indices().nth_back(3).filter(|(start, _)| *start > 0);
    [b"****", shown.map_or("", |(start, _)| &text[start..]).as_bytes()].concat()
}

impl Edit for Mask {
    fn paths(&self) -> &[Path] {
        &self.paths
    }

    fn inside(&self) -> Inside {
        Inside::All
    }

    fn edit(&self, hit: Hit, out: &mut Vec<u8>) -> Result<()> {
        self.sightings.note(hit.path);
        self.put(self.methods[hit.path], hit.key, hit.value, out);
        Ok(())
    }

    fn describe(&self, changes: &mut FieldChanges) {
        changes.masked.extend_from_slice(&self.paths);
    }

    fn warnings(&self) -> Vec<String> {
        self.sightings.warnings()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stage::applied;

    #[test]
    fn each_method_keeps_what_it_says() {
        let masks = ["c=last4", "r=redact", "n=null", "y.2020=redact"];
        let document = "{c: ['4111 1234', 'é123', NumberLong(55554444), 12345.0, {a: '123456'}, null], \
            r: {a: 1}, 'r.x': 1, n: [1], y: [{'2020': 1}]}";
        assert_eq!(
            applied(&FLAG, &masks, document).unwrap(),
            "{c:[****1234,****,****4444,****2345,****,null],r:***,r.x:***,n:null,y:[{2020:***}]}"
        );
    }

    /// The digest is from Python's `hmac`, of the bytes `02 04000000 "Ada" 00`.
    #[test]
    fn hashes_never_change() {
        assert_eq!(
            applied(&FLAG, &["a=hash", "b=email"], "{a: 'Ada', b: 'Ada'}").unwrap(),
            "{a:d6a269f15c3fe19a30c286b2e17b41b0,b:d6a269f15c3fe19a30c286b2e17b41b0@example.invalid}"
        );
    }
}
