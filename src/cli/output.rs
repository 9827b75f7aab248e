//! The flags that name output files, for `export` and `watch`.

use jiff::tz::TimeZone;

use super::values::Form;
use crate::storage::series::Template;

/// Bytes, or a number with `K`, `M` or `G`, which count in 1024s.
pub fn size(text: &str) -> Form<u64> {
    let text = text.to_uppercase();
    let text = text.trim_suffix('B').trim_suffix('I');
    let power = ['K', 'M', 'G', 'T'].iter().position(|unit| text.ends_with(*unit));
    let number: Option<f64> = text[..text.len() - usize::from(power.is_some())].trim().parse().ok();
    let bytes = number.map(|number| number * 1024f64.powi(power.map_or(0, |it| it as i32 + 1)));
    bytes
        .filter(|bytes| (1.0..1e18).contains(bytes))
        .map(|it| it as u64)
        .ok_or("expected a size such as 100M")
}

pub fn template(text: &str, zone: Option<&TimeZone>) -> Template {
    Template { text: text.to_owned(), zone: zone.cloned().unwrap_or(TimeZone::UTC) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_with_any_usual_unit() {
        for (text, bytes) in [("500", 500), ("2k", 2048), ("1.5 MB", 3 << 19), ("1GiB", 1 << 30)] {
            assert_eq!(size(text), Ok(bytes));
        }
        assert!(["0", "-1M", "M", "5X", "nan"].iter().all(|text| size(text).is_err()));
    }
}
