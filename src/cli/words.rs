//! Splitting a command line that came as one string.
//!
//! Backslashes mean nothing here, so Windows paths pass. JSON runs to its matching bracket
//! whatever quotes are in it, because map rules wrap double quotes around more double quotes.

use crate::error::{Error, Result};

pub fn split(line: &str) -> Result<Vec<String>> {
    let mut words = Vec::new();
    let mut rest = line.trim_start();
    while !rest.is_empty() {
        let mut word = String::new();
        let mut at_value = true;
        while let Some(next) = rest.chars().next().filter(|next| !next.is_whitespace()) {
            let length = match next {
                '"' | '\'' if at_value => {
                    let length = quoted_length(&rest[1..], next)?;
                    word.push_str(&rest[1..=length]);
                    length + 2
                }
                _ => {
                    let json = at_value.then(|| json_length(rest)).flatten();
                    let length = json.unwrap_or(next.len_utf8());
                    word.push_str(&rest[..length]);
                    length
                }
            };
            // `name='a b'` and `name={"a": 1}` group too; the quote in `it's` does not.
            at_value = next == '=';
            rest = &rest[length..];
        }
        words.push(word);
        rest = rest.trim_start();
    }
    Ok(words)
}

/// The length of `text` before its closing `quote`.
fn quoted_length(text: &str, quote: char) -> Result<usize> {
    let mut json = 0;
    while let Some(length) = json_length(text[json..].trim_start()) {
        json = text.len() - text[json..].trim_start().len() + length;
    }
    let unclosed = || Error::usage(format!("a {quote} in the command line is never closed"));
    text[json..].find(quote).map(|length| json + length).ok_or_else(unclosed)
}

/// The length of the object or array at the start of `text`, if its brackets balance.
fn json_length(text: &str) -> Option<usize> {
    if !text.starts_with(['{', '[']) {
        return None;
    }
    let mut depth = 0;
    // The byte that ends the string or regular expression that we are in.
    let mut closer = None;
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (closer, byte) {
            (Some(_), b'\\') => drop(bytes.next()),
            (Some(end), _) if byte == end => closer = None,
            (Some(_), _) => {}
            (None, b'"' | b'\'' | b'/') => closer = Some(byte),
            (None, b'{' | b'[') => depth += 1,
            (None, b'}' | b']') if depth == 1 => return Some(at + 1),
            (None, b'}' | b']') => depth -= 1,
            (None, _) => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    #[test]
    fn quotes_and_brackets_group_words() {
        let cases: [(&str, &[&str]); 8] = [
            ("  -DB zoo\n-C 'my staff' ", &["-DB", "zoo", "-C", "my staff"]),
            (r#"-Q "{"a": "} x"}" -SDF"#, &["-Q", r#"{"a": "} x"}"#, "-SDF"]),
            ("-Q '{a: 'it'}' -SDF", &["-Q", "{a: 'it'}", "-SDF"]),
            ("-Q {a: /[}]'/, b: [1, 2]} x", &["-Q", "{a: /[}]'/, b: [1, 2]}", "x"]),
            (r"-T C:\logs\a.mtr -H [::1]:27017", &["-T", r"C:\logs\a.mtr", "-H", "[::1]:27017"]),
            (
                r#"-ARG n='a b' -ARGJSON j={"a": 1}"#,
                &["-ARG", "n=a b", "-ARGJSON", r#"j={"a": 1}"#],
            ),
            ("-PSWD it's -Q ''", &["-PSWD", "it's", "-Q", ""]),
            (r#""{"a": 1} {"a": 2}""#, &[r#"{"a": 1} {"a": 2}"#]),
        ];
        for (line, words) in cases {
            assert_eq!(super::split(line).unwrap(), words, "{line}");
        }
    }
}
