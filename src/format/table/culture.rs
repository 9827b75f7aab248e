//! How a country spells numbers and dates, from the GNU C library's locale tables.

use pure_rust_locales::{Locale, locale_match};

use super::moment::Order;
use super::number::Point;

#[derive(Clone, Copy, Debug)]
pub struct Culture {
    pub point: Point,
    /// `None` where the year comes first.
    pub order: Option<Order>,
    /// Full names and short ones.
    pub months: [&'static [&'static str]; 2],
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("expected a language and country, such as de-DE or en-US")]
pub struct UnknownCulture;

impl std::str::FromStr for Culture {
    type Err = UnknownCulture;

    fn from_str(name: &str) -> Result<Self, UnknownCulture> {
        let (language, country) = name.split_once(['-', '_']).unwrap_or((name, name));
        let locale = Locale::try_from(
            format!("{}_{}", language.to_lowercase(), country.to_uppercase()).as_str(),
        )
        .or(Err(UnknownCulture))?;
        let pattern =
            locale_match!(locale => LC_TIME::D_FMT).replace("%e", "%d").replace("%-", "%");
        let place = |field| pattern.find(field);
        let order = match (place("%d"), place("%m").or(place("%b")), place("%Y").or(place("%y"))) {
            (Some(day), _, Some(year)) if year < day => None,
            (Some(day), Some(month), _) => {
                Some(if day < month { Order::DayFirst } else { Order::MonthFirst })
            }
            _ => None,
        };
        Ok(Self {
            point: if locale_match!(locale => LC_NUMERIC::DECIMAL_POINT) == "," {
                Point::Comma
            } else {
                Point::Dot
            },
            order,
            months: [
                locale_match!(locale => LC_TIME::MON),
                locale_match!(locale => LC_TIME::ABMON),
            ],
        })
    }
}
