//! Amounts with a unit, such as `$1234.50`, `12%` and `5 kg`.

const CURRENCY_SIGNS: &str = "$€£¥₹₩₽₺₪₫₴₦₱฿¢";
const OTHER_SIGNS: &str = "%‰°µΩ";
/// Letters that touch a number are a unit only if they are one of these, since `20a` is no amount.
const COMMON_UNITS: &str = "mm cm km m2 m3 ft mi mg kg lb lbs oz ml ms sec min hPa kPa bar psi mV \
    mA kW kWh Hz kHz MHz rpm ppm dB kB MB GB TB km/h m/s mph degC EUR USD GBP CHF kr zł";

const UNIT_NAMES: &str =
    "celsius,deg C,degrees,kelvin,meters,metres,percent,seconds,tonnes,UTC,volts";

pub fn is_currency(unit: &str) -> bool {
    unit.contains(|letter| CURRENCY_SIGNS.contains(letter))
}

fn is_common(unit: &str) -> bool {
    is_currency(unit)
        || unit.contains(|letter| OTHER_SIGNS.contains(letter))
        || COMMON_UNITS.split(' ').any(|common| common == unit)
}

/// Whether a cell on its own names a unit.
pub fn is_unit(text: &str) -> bool {
    let is_bracketed = text.strip_circumfix('(', ')').or(text.strip_circumfix('[', ']')).is_some();
    let is_symbol = matches!(text, "s" | "m" | "g" | "h" | "l" | "V" | "W" | "K" | "Pa");
    let is_name = UNIT_NAMES.split(',').any(|name| name.eq_ignore_ascii_case(text));
    let has_digits = text.trim_end_matches(['2', '3']).contains(|it: char| it.is_ascii_digit());
    text.chars().count() <= 12
        && !has_digits
        && (is_bracketed || is_symbol || is_name || is_common(text))
}

/// The unit of an amount, and the amount without it. That may still be no number.
pub fn split(text: &str) -> Option<(&str, String)> {
    let is_digit = |letter: char| letter.is_ascii_digit();
    let first = text.find(is_digit).filter(|_| text.len() <= 40)?;
    // The digit of `m2` is no part of the number.
    let last = text.trim_suffix("m2").trim_suffix("m3").rfind(is_digit)?;
    let is_outside = |letter: char| letter.is_whitespace() || "-−+().,".contains(letter);
    let (before, after) =
        (text[..first].trim_matches(is_outside), text[last + 1..].trim_matches(is_outside));
    let unit = match (before, after) {
        (unit, "") if is_currency(unit) || unit.len() == 3 && is_common(unit) => unit,
        ("", unit) if is_common(unit) || text[last + 1..].starts_with(char::is_whitespace) => unit,
        _ => return None,
    };
    let place = text.substr_range(unit).filter(|_| (1..=5).contains(&unit.chars().count()))?;
    Some((unit, [text[..place.start].trim_end(), text[place.end..].trim_start()].concat()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_comes_off_either_end() {
        for (text, unit, bare) in [
            ("$1,234.50", "$", "1,234.50"),
            ("-$5", "$", "-5"),
            ("(US$ 5.00)", "US$", "(5.00)"),
            ("1.234,50\u{A0}€", "€", "1.234,50"),
            ("EUR -5", "EUR", "-5"),
            ("12%", "%", "12"),
            ("80 m2", "m2", "80"),
            ("5 pcs", "pcs", "5"),
        ] {
            assert_eq!(split(text), Some((unit, bare.into())), "{text}");
        }
        for text in ["20a", "A20", "SKU 12", "5", "$5 each", "12 Main Street", "m2", "$"] {
            assert_eq!(split(text), None, "{text}");
        }
    }
}
