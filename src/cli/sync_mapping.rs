//! The mapping of `sync`: `-COLLECTIONS` and `-EXCLUDE`.

use super::values;
use crate::error::{Error, Result};
use crate::mongo::Namespace;
use crate::replica::mapping::{Mapping, Pattern, Rule};

pub fn parse(
    collections: &str,
    exclude: &[String],
    key_separator: Option<String>,
) -> Result<Mapping> {
    let pairs = collections.split(';').filter(|pair| !pair.trim().is_empty());
    let rules: Vec<_> = pairs.map(rule).collect::<Result<_>>()?;
    let repeats = |(index, rule): (usize, &Rule)| {
        rules[..index].iter().any(|earlier| earlier.source == rule.source)
    };
    if rules.is_empty() || rules.iter().enumerate().any(repeats) {
        return Err(Error::usage(
            "-COLLECTIONS must name each source once; a second target needs a second sync",
        ));
    }
    let names = exclude.iter().flat_map(|names| names.split([',', ';']));
    let excluded = names.map(|name| pattern("-EXCLUDE", name)).collect::<Result<_>>()?;
    Ok(Mapping { rules, excluded, key_separator: key_separator.unwrap_or_else(|| ":".into()) })
}

fn pattern(flag: &str, text: &str) -> Result<Pattern> {
    let name =
        text.trim().parse::<Namespace>().ok().filter(|name| {
            !name.database.contains('%') && name.collection.matches('%').count() <= 1
        });
    name.map(Pattern).ok_or_else(|| {
        Error::usage(format!(
            "{flag} takes names such as shop.orders or shop.%, with at most one % after the dot"
        ))
    })
}

fn rule(text: &str) -> Result<Rule> {
    let flag = "-COLLECTIONS";
    let (source, rest) = text.split_once(',').ok_or_else(|| {
        Error::usage(
            "-COLLECTIONS takes pairs of source and target, as in 'shop.a,prod.a;shop.%,prod.%'",
        )
    })?;
    let (target, key_columns) = match rest.to_ascii_lowercase().find("keycolumns") {
        Some(at)
            if let Some(names) = rest[at + "keycolumns".len()..]
                .trim()
                .strip_prefix('(')
                .and_then(|names| names.strip_suffix(')')) =>
        {
            (&rest[..at], values::names("keycolumns", names)?)
        }
        _ if rest.contains([',', '(']) => {
            return Err(Error::usage(
                "in -COLLECTIONS, a ; goes between pairs, and only keycolumns(x,y) may follow a target",
            ));
        }
        _ => (rest, Vec::new()),
    };
    Ok(Rule { source: pattern(flag, source)?, target: pattern(flag, target)?, key_columns })
}
