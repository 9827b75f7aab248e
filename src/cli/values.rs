//! The values of flags: numbers, durations, JSON and `file:` URLs.

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::percent_decode_str;

use crate::command::adapter::Listen;
use crate::error::{Error, IoContext, Result};
use crate::format::json::{self, Dialect, OwnedValue, Style};
use crate::mongo::arguments;
use crate::mongo::key::Key;
use crate::mongo::listen::Expect;

use crate::format::text;
use crate::mongo::changes::ClusterTime;
use crate::runtime::retry::RetryPolicy;

/// What a value must look like. It never repeats the value.
pub type Form<T> = std::result::Result<T, &'static str>;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum StyleName {
    Relaxed,
    Exact,
    Canonical,
    Plain,
}

impl From<StyleName> for Style {
    fn from(name: StyleName) -> Self {
        match name {
            StyleName::Relaxed => Self::Relaxed,
            StyleName::Exact => Self::Exact,
            StyleName::Canonical => Self::Canonical,
            StyleName::Plain => Self::Plain,
        }
    }
}

pub fn count(text: &str) -> Form<u64> {
    text.parse::<i64>()
        .ok()
        .and_then(|count| count.try_into().ok())
        .ok_or("expected a whole number, 0 or more")
}

pub fn positive(text: &str) -> Form<NonZeroU64> {
    count(text).ok().and_then(NonZeroU64::new).ok_or("expected a whole number, 1 or more")
}

pub fn threads(text: &str) -> Form<usize> {
    text.parse()
        .ok()
        .filter(|threads| (1..=64).contains(threads))
        .ok_or("expected a number from 1 to 64")
}

pub fn truth(text: &str) -> Form<bool> {
    text.to_lowercase().parse().or(Err("expected true or false"))
}

pub fn separator(text: &str) -> Form<u8> {
    match text.to_lowercase().as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !byte.is_ascii_alphanumeric() && !b"\"\r\n.-".contains(byte) => Ok(*byte),
        _ => Err("expected one punctuation mark, or tab"),
    }
}

pub fn port(text: &str) -> Form<u16> {
    text.parse().ok().filter(|port| *port > 0).ok_or("expected a port from 1 to 65535")
}

pub fn seconds(text: &str) -> Form<Duration> {
    const TEN_YEARS: f64 = 3.2e8;
    let seconds = text.parse().ok().filter(|seconds| (0.0..TEN_YEARS).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds")
}

#[derive(Clone, Copy, Debug)]
pub enum Quantity {
    All,
    AtMost(u64),
}

pub fn quantity(text: &str) -> Form<Quantity> {
    match count(text) {
        Ok(count @ 1..) => Ok(Quantity::AtMost(count)),
        _ if text.eq_ignore_ascii_case("s") => Ok(Quantity::All),
        _ => Err("expected a number from 1 up, or S for all"),
    }
}

pub fn listen(text: &str) -> Form<Listen> {
    match seconds(text) {
        Ok(Duration::ZERO) => Ok(Listen::No),
        Ok(wait) => Ok(Listen::For(wait)),
        _ if text.eq_ignore_ascii_case("s") => Ok(Listen::Forever),
        _ => Err("expected a number of seconds, or S for no end"),
    }
}

/// How long a stream that has caught up may be quiet. `None` is for ever.
pub fn idle_limit(listen: Listen) -> Option<Duration> {
    if listen == Listen::No { Some(Duration::ZERO) } else { listen.limit() }
}

/// A value that may be empty, which other flags take for an unset shell variable.
#[derive(Clone)]
pub struct MayBeEmpty(pub String);

pub fn may_be_empty(text: &str) -> Form<MayBeEmpty> {
    Ok(MayBeEmpty(text.into()))
}

/// `None` is now.
#[derive(Clone, Copy, Debug)]
pub struct Start(pub Option<ClusterTime>);

pub fn start(text: &str) -> Form<Start> {
    let as_pair = || {
        text.split_once(':')
            .and_then(|(seconds, increment)| seconds.parse().ok().zip(increment.parse().ok()))
    };
    let as_date = || {
        Some((u32::try_from(crate::format::date::parse_iso(text.as_bytes())? / 1000).ok()?, 0u32))
    };
    match as_pair().or_else(as_date) {
        Some((seconds, increment)) => {
            Ok(Start(Some(ClusterTime(u64::from(seconds) << 32 | u64::from(increment)))))
        }
        None if text.eq_ignore_ascii_case("now") => Ok(Start(None)),
        None => Err("expected now, a time such as 2024-01-31T09:30:00Z, or seconds:increment"),
    }
}

pub fn expect(text: &str) -> Form<Expect> {
    let expect = text.strip_suffix('+').map_or_else(
        || count(text).map(Expect::Exactly),
        |least| count(least).map(Expect::AtLeast),
    );
    expect.map_err(|_| "expected n, or n+ for at least n")
}

pub fn retry(text: &str) -> Form<RetryPolicy> {
    const FORM: &str = "expected 'retryInterval=SECONDS, maxRetries=N'";
    let mut policy = RetryPolicy::default();
    for setting in text.split(',') {
        let (name, value) = setting.split_once('=').ok_or(FORM)?;
        match name.trim().to_lowercase().as_str() {
            "retryinterval" => {
                policy.interval = Some(seconds(value.trim().trim_end_matches('s')).or(Err(FORM))?)
            }
            "maxretries" => policy.max_retries = Some(value.trim().parse().or(Err(FORM))?),
            _ => return Err(FORM),
        }
    }
    Ok(policy)
}

pub fn named(text: &str) -> Form<(String, String)> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected name=value")
}

/// `a, b.c` as its names.
pub fn names(flag: &str, text: &str) -> Result<Vec<String>> {
    let names: Vec<_> = crate::format::path::split_names(text).collect();
    if names.iter().any(|name| name.is_empty() || name.contains('\0')) {
        return Err(Error::usage(format!("{flag} has an empty name")));
    }
    Ok(names)
}

pub fn is_field_path(text: &str) -> bool {
    text.split('.').all(|name| !name.is_empty() && !name.starts_with('$') && !name.contains(','))
}

/// The value of `-KEY`.
pub fn key(text: &str) -> Result<Key> {
    let paths = names("-KEY", text)?;
    refuse_if(
        !paths.iter().all(|path| is_field_path(path)),
        "-KEY takes field names, such as a,b.c",
    )?;
    Ok(Key(paths.iter().map(|path| crate::format::path::Path::dotted(path)).collect()))
}

/// Whether a value holds a login: a URI, or flags that a misplaced bracket or quote has taken in.
pub fn may_hold_password(text: &str) -> bool {
    let is_password_flag = |word: &str| {
        let name =
            word.trim_start_matches('-').split('=').next().unwrap_or_default().to_lowercase();
        word.starts_with('-') && matches!(name.as_str(), "p" | "pswd" | "password")
    };
    (text.contains('@') && text.contains("://")) || text.split_whitespace().any(is_password_flag)
}

pub fn refuse_if(condition: bool, message: &str) -> Result<()> {
    if condition { Err(Error::usage(message)) } else { Ok(()) }
}

/// Whether a word is JSON or a `file:` URL, rather than a name.
pub fn is_json(word: &str) -> bool {
    let word = word.trim_start_matches('\u{FEFF}').trim_start();
    ["{", "[", "/*", "//"].iter().any(|start| word.starts_with(start))
        || file_url(word, "".as_ref()).is_some()
}

/// The path of a `file:` URL. The adapter's are often relative (`file://q.json`), which the
/// `url` crate would read as a host.
pub fn file_url(text: &str, folder: &Path) -> Option<PathBuf> {
    let rest = text.get(5..).filter(|_| text[..5].eq_ignore_ascii_case("file:"))?;
    let path = rest
        .strip_prefix("//localhost")
        .filter(|path| path.starts_with('/'))
        .or(rest.strip_prefix("//"))
        .unwrap_or(rest);
    let after_drive = |path: &&str| {
        crate::runtime::platform::HAS_DRIVE_LETTERS && path.as_bytes().get(1) == Some(&b':')
    };
    let path = path.strip_prefix('/').filter(after_drive).unwrap_or(path);
    Some(folder.join(&*percent_decode_str(path).decode_utf8_lossy()))
}

/// The value of a flag that takes JSON, or a `file:` URL of JSON.
pub fn json(flag: &str, text: &str, folder: &Path) -> Result<OwnedValue> {
    match file_url(text, folder) {
        Some(path) => json_file(flag, &path),
        None => {
            typed_json(text, Dialect::Query).map_err(|error| Error::usage(error.message).at(flag))
        }
    }
}

pub fn json_file(flag: &str, path: &Path) -> Result<OwnedValue> {
    let place = format!("{flag} {}", path.display());
    let text = text::read_file(path).cannot(format_args!("read {place}"))?;
    parse(&text, Dialect::Query).map_err(|error| Error::usage(error.message).at(place))
}

/// JSON that passed through a shell.
pub fn typed_json(text: &str, dialect: Dialect) -> Result<OwnedValue> {
    let value = parse(text, dialect)?;
    arguments::check_names(value.view()).map(|()| value)
}

pub fn parse(text: &str, dialect: Dialect) -> Result<OwnedValue> {
    if text.trim().is_empty() {
        return Err(Error::usage("it is empty"));
    }
    json::parse_value(text, dialect).map_err(|error| {
        let error = if may_hold_password(text) { error.without_excerpt() } else { error };
        let message = error.to_string();
        if error.is_missing_key() { Error::usage(message) } else { Error::input(message) }
    })
}
