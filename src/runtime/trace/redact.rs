//! Keeping the user's values out of messages, and out of the server's, which echo them.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

const MASK: &str = "***";

/// The values of the run's `-ARG` and `-ARGJSON` flags, as text.
static PRIVATE_VALUES: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Set in a run that masks. A record that cannot be read may have its clear values anywhere, so no
/// message then quotes any part of an input.
static IS_MASKING: AtomicBool = AtomicBool::new(false);

pub fn start_masking() {
    IS_MASKING.store(true, Relaxed);
}

pub fn is_masking() -> bool {
    IS_MASKING.load(Relaxed)
}

/// Something from an input, for a message.
pub fn unless_masking(text: impl std::fmt::Display) -> String {
    if is_masking() { MASK.into() } else { text.to_string() }
}

/// The start of a cell or a line, for a message.
pub fn quoted(text: &str) -> String {
    unless_masking(format_args!("{:?}", text.chars().take(60).collect::<String>()))
}

/// Keeps a value out of every message from now on.
pub fn hide(value: &str) {
    PRIVATE_VALUES.lock().unwrap_or_else(PoisonError::into_inner).push(value.to_owned());
}

/// A stored value as JSON, for a message. It is masked if it holds a private value.
pub fn stored_value(json: String) -> String {
    let values = PRIVATE_VALUES.lock().unwrap_or_else(PoisonError::into_inner);
    let is_shown = |value: &String| {
        let quoted = serde_json::Value::from(value.as_str()).to_string();
        !value.is_empty() && without_value(&json, &quoted[1..quoted.len() - 1]) != json
    };
    if values.iter().any(is_shown) { MASK.into() } else { json }
}

/// A message of the server's, with no command dump, session id or private value.
pub fn server_message(message: &str) -> String {
    let message = without_command(message);
    if is_masking() {
        return before_values(&message);
    }
    let mut values = PRIVATE_VALUES.lock().unwrap_or_else(PoisonError::into_inner);
    if values.is_empty() {
        return message;
    }
    // The longest goes first, so that hiding one value does not break up another that holds it.
    values.sort_by(|a, b| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));
    values.dedup();
    without_values(&message, &values)
}

/// The words of a message up to the first place at which the server may echo a value.
fn before_values(message: &str) -> String {
    let cause = message.rsplit(":: caused by :: ").next().unwrap_or(message);
    // The first word may be a code, such as E11000.
    let start = cause.find([' ', ':', '\'', '"']).unwrap_or(0);
    let is_plain = |letter: char| letter.is_ascii_alphabetic() || " $_-,.".contains(letter);
    let end = cause[start..].find(|letter| !is_plain(letter));
    // Where a value has no quotes, the mark may stand inside it.
    let whole_words = |end: usize| match cause[start + end..].starts_with(':') {
        true => &cause[..start + end],
        false => cause[..start + end].rsplit_once(' ').map_or("", |(words, _)| words),
    };
    end.map_or(cause.into(), |end| format!("{} {MASK}", whole_words(end)))
}

fn without_command(message: &str) -> String {
    let mut text = match message.split_once("command { ") {
        Some((before, dump)) => {
            format!("{before}command {}", dump.split(':').next().unwrap_or_default())
        }
        None => message.to_owned(),
    };
    // A session id is a UUID, followed in some messages by a hash of the user's name.
    if text.to_lowercase().contains("session") || text.contains("lsid") {
        let is_id = |word: &&str| word.len() >= 36 && word.contains(['-', '=']);
        let ids: Vec<_> = text
            .split(|letter: char| !letter.is_ascii_alphanumeric() && !"-+/=".contains(letter))
            .filter(is_id)
            .map(str::to_owned)
            .collect();
        ids.iter().for_each(|id| text = text.replace(id, MASK));
    }
    text
}

/// The server escapes, truncates and reformats what it echoes, so a search for the values is not
/// enough. Documents and quoted text are dropped as well, unless the text is a plain name.
fn without_values(message: &str, values: &[String]) -> String {
    let mut text = message.to_owned();
    for value in values.iter().filter(|value| !value.is_empty()) {
        text = without_value(&text, value);
    }
    for (open, close) in [('{', '}'), ('[', ']')] {
        if let Some(start) = text.find(open) {
            let end =
                text.rfind(close).filter(|end| *end > start).map_or(text.len(), |end| end + 1);
            text.replace_range(start..end, &format!("{open}{MASK}{close}"));
        }
    }
    let is_name = |part: &str| {
        let name = part.trim_end_matches('.');
        name.chars().all(|letter| letter.is_alphanumeric() || "_.$*".contains(letter))
            && (name.len() < 4
                || !values.iter().any(|value| value.to_lowercase().contains(&name.to_lowercase())))
    };
    for quote in ['"', '\''] {
        let (Some(start), Some(end)) = (text.find(quote), text.rfind(quote)) else { continue };
        if start < end && !text[start + 1..end].split(quote).step_by(2).all(is_name) {
            text.replace_range(start + 1..end, MASK);
        }
    }
    text
}

/// A short value is hidden only where it stands alone, or it would take other words apart.
fn without_value(text: &str, word: &str) -> String {
    if word.len() >= 4 {
        return text.replace(word, MASK);
    }
    let is_inside = |neighbour: Option<char>| {
        neighbour.is_some_and(|letter| letter.is_alphanumeric() || letter == '_')
    };
    let mut result = text.to_owned();
    for (start, _) in text.rmatch_indices(word) {
        let end = start + word.len();
        if !is_inside(text[..start].chars().next_back()) && !is_inside(text[end..].chars().next()) {
            result.replace_range(start..end, MASK);
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_and_sessions_are_never_shown() {
        for (message, shown) in [
            (
                r#"not authorized on d to execute command { insert: "c", lsid: { id: 1 } }"#,
                "not authorized on d to execute command insert",
            ),
            (
                "No transaction on session 8ef7f235-eacb-4752-b71c-6c6c7e27ffb9 - 47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=",
                "No transaction on session *** - ***",
            ),
        ] {
            assert_eq!(without_command(message), shown);
        }
    }

    #[test]
    fn values_are_hidden_however_the_server_writes_them() {
        let values = ["top\"secret\" word".to_owned(), "longsecret".to_owned(), "1".to_owned()];
        for (message, shown) in [
            (r#"E11000 index: t_1 dup key: { t: "0x41" }"#, "E11000 index: t_1 dup key: {***}"),
            ("cannot parse 'longsecret' in 'n'", "cannot parse '***' in 'n'"),
            (r#"unknown zone: "top\"secret\" word""#, r#"unknown zone: "***""#),
            (r#"too long: "longsec...""#, r#"too long: "***""#),
            ("it is 1, in the field 'total'", "it is ***, in the field 'total'"),
        ] {
            assert_eq!(without_values(message, &values), shown);
        }
    }
}
