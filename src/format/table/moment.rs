//! Dates and times as people spell them.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;

use super::culture::Culture;
use crate::format::date;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    DayFirst,
    MonthFirst,
    /// Never inferred: a year of four digits is known wherever it stands.
    YearFirst,
}

impl Order {
    /// As a pattern.
    pub fn name(self) -> &'static str {
        match self {
            Self::DayFirst => "dmy",
            Self::MonthFirst => "mdy",
            Self::YearFirst => "ymd",
        }
    }
}

/// A year of two digits is one of the hundred from this one on, as in POSIX.
pub const FIRST_SHORT_YEAR: i16 = 1969;

/// A clock reading, and its offset from UTC if the text gave one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    clock: DateTime,
    offset: Option<i32>,
    /// Whether the century is a guess.
    pub has_short_year: bool,
}

impl Moment {
    /// A time that the clocks skipped moves forward; one that they repeated is the first.
    pub fn millis(self, zone: Option<&TimeZone>) -> Option<i64> {
        match (self.offset, zone) {
            (None, Some(zone)) => {
                Some(zone.to_timestamp(self.clock).ok()?.as_nanosecond().div_euclid(1_000_000)
                    as i64)
            }
            (offset, _) => Some(date::millis_of(self.clock, offset.unwrap_or(0))),
        }
    }

    /// Moves a year that had two digits into the hundred years from `first` on.
    pub fn in_century_from(self, first: i16) -> Option<Self> {
        if !self.has_short_year {
            return Some(self);
        }
        let year = first + (self.clock.year() - first).rem_euclid(100);
        Some(Self { clock: self.clock.with().year(year).build().ok()?, ..self })
    }

    /// Whether a BSON date, which counts milliseconds, holds all of it.
    pub fn is_exact(self) -> bool {
        self.clock.subsec_nanosecond() % 1_000_000 == 0
    }
}

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

fn starts_name(word: &str, name: &str) -> bool {
    word.len() >= 3 && name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
}

struct Scanner<'a>(&'a str);

#[derive(Clone, Copy)]
enum Part {
    Number { value: i16, digits: usize },
    Month(i16),
}

impl<'a> Scanner<'a> {
    fn run(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let run;
        (run, self.0) =
            self.0.split_at(self.0.find(|letter| !belongs(letter)).unwrap_or(self.0.len()));
        run
    }

    fn digits(&mut self) -> &'a str {
        let digits;
        (digits, self.0) = self.0.split_at(self.0.bytes().take_while(u8::is_ascii_digit).count());
        digits
    }

    fn spaces(&mut self) {
        self.run(char::is_whitespace);
    }

    fn eat(&mut self, word: &str) -> bool {
        let found = self.0.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        self.0 = &self.0[if found { word.len() } else { 0 }..];
        found
    }

    fn pair(&mut self) -> Option<i8> {
        Some(self.digits()).filter(|digits| digits.len() == 2)?.parse().ok()
    }

    fn part(&mut self, culture: Option<&Culture>) -> Option<Part> {
        let digits = self.digits();
        if !digits.is_empty() {
            if self.0.starts_with(char::is_alphabetic) {
                ["st", "nd", "rd", "th"].iter().any(|ending| self.eat(ending));
            }
            return Some(Part::Number { value: digits.parse().ok()?, digits: digits.len() });
        }
        let word = self.run(char::is_alphabetic);
        let in_culture = |names: &&[&str]| {
            names
                .iter()
                .position(|name| name.trim_end_matches('.').to_lowercase() == word.to_lowercase())
        };
        let month = culture.and_then(|culture| culture.months.iter().find_map(in_culture));
        Some(Part::Month(
            month.or_else(|| MONTHS.iter().position(|name| starts_name(word, name)))? as i16 + 1,
        ))
    }

    fn date(&mut self, order: Order, culture: Option<&Culture>) -> Option<(Date, bool)> {
        let start = self.0;
        let word = self.run(|letter| letter.is_ascii_alphabetic());
        if DAYS.iter().any(|day| starts_name(word, day)) {
            self.run(|letter| ", ".contains(letter));
        } else {
            self.0 = start;
        }
        let is_gap = |letter| "-/., ".contains(letter);
        let (first, gap, second, next_gap, third) = (
            self.part(culture)?,
            self.run(is_gap),
            self.part(culture)?,
            self.run(is_gap),
            self.part(culture)?,
        );
        use Part::{Month, Number};
        let is_numeric = gap == next_gap && ["-", "/", ".", ". "].contains(&gap);
        let (year, year_digits, month, day) = match (first, second, third) {
            (
                Number { value: year, digits: 2 },
                Month(month) | Number { value: month, .. },
                Number { value: day, digits: ..=2 },
            ) if order == Order::YearFirst => (year, 2, month, day),
            (
                Number { value: year, digits: 4 },
                Month(month),
                Number { value: day, digits: ..=2 },
            ) => (year, 4, month, day),
            (Number { value: day, digits: ..=2 }, Month(month), Number { value: year, digits })
            | (Month(month), Number { value: day, digits: ..=2 }, Number { value: year, digits }) => {
                (year, digits, month, day)
            }
            _ if !is_numeric => return None,
            // `2024.1.5` is likelier a version.
            (
                Number { value: year, digits: 4 },
                Number { value: month, digits: width @ ..=2 },
                Number { value: day, digits: ..=2 },
            ) if gap != "." || width == 2 => (year, 4, month, day),
            (
                Number { value: a, digits: width @ ..=2 },
                Number { value: b, digits: next_width @ ..=2 },
                Number { value: year, digits },
            ) if gap != "." || digits == 4 || width + next_width == 4 => match order {
                Order::DayFirst => (year, digits, b, a),
                Order::MonthFirst => (year, digits, a, b),
                Order::YearFirst => return None,
            },
            _ => return None,
        };
        let year = match year_digits {
            4 => year,
            2 => year + if year < 69 { 2000 } else { 1900 },
            _ => return None,
        };
        Some((
            Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()?,
            year_digits == 2,
        ))
    }

    fn time(&mut self) -> Option<Time> {
        let mut hour: i8 = Some(self.digits()).filter(|digits| digits.len() <= 2)?.parse().ok()?;
        let minute = self.eat(":").then(|| self.pair())??;
        let second = if self.eat(":") { self.pair()? } else { 0 };
        let mut nanos = 0;
        if self.eat(".") || self.eat(",") {
            let fraction = Some(self.digits()).filter(|digits| digits.len() <= 9)?;
            nanos = fraction.parse::<i32>().ok()? * 10i32.pow(9 - fraction.len() as u32);
        }
        self.spaces();
        for (half, shift) in [("am", 0), ("pm", 12)] {
            if self.eat(half) {
                hour = Some(hour).filter(|hour| (1..=12).contains(hour))? % 12 + shift;
            }
        }
        Time::new(hour, minute, second, nanos).ok()
    }

    fn offset(&mut self) -> Option<Option<i32>> {
        self.spaces();
        let is_utc = ["z", "utc", "gmt"].iter().any(|name| self.eat(name));
        let sign = if self.eat("+") {
            1
        } else if self.eat("-") {
            -1
        } else {
            return Some(is_utc.then_some(0));
        };
        let digits = self.digits();
        let (hours, minutes): (i32, i32) = match digits.len() {
            4 => (digits[..2].parse().ok()?, digits[2..].parse().ok()?),
            1 | 2 => (digits.parse().ok()?, if self.eat(":") { self.pair()?.into() } else { 0 }),
            _ => return None,
        };
        (hours < 24 && minutes < 60).then_some(Some(sign * (hours * 3600 + minutes * 60)))
    }
}

/// A date of three parts, with an optional time and offset. `order` counts only where it must.
pub fn read(text: &str, order: Order, culture: Option<&Culture>) -> Option<Moment> {
    if !(6..=60).contains(&text.len()) {
        return None;
    }
    let mut scanner = Scanner(text);
    let (mut day, has_short_year) = scanner.date(order, culture)?;
    let (mut time, mut offset) = (Time::midnight(), None);
    if scanner.eat("t") || !scanner.run(|letter| letter == ',' || letter.is_whitespace()).is_empty()
    {
        // Loggers write the midnight that ends a day so.
        if scanner.eat("24:00:00") || scanner.eat("24:00") {
            day = day.tomorrow().ok()?;
        } else {
            time = scanner.time()?;
        }
        offset = scanner.offset()?;
    }
    scanner.0.is_empty().then_some(Moment { clock: day.to_datetime(time), offset, has_short_year })
}

/// A stated spelling: in strftime's notation, or only the [name](Order::name) of an order.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Pattern(String);

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error(
    "expected dmy, mdy, ymd, or a pattern with a year, a month (MM; mm is minutes) and a day, such as dd.MM.yyyy HH:mm, %d.%m.%Y or 02.01.2006"
)]
pub struct NotAPattern;

/// Longer fields come before those that they start with.
const DOTNET: &str = "yyyy=%Y YYYY=%Y yy=%y YY=%y MMMM=%B MMM=%b MM=%m M=%m dddd=%A ddd=%a dd=%d DD=%d d=%d HH=%H H=%H hh=%I h=%I mm=%M m=%M ss=%S s=%S tt=%p zzz=%:z zz=%:::z K=%:z .f=%.f .F=%.f .S=%.f f=%f S=%f";
const GO: &str = "2006=%Y January=%B Jan=%b Monday=%A Mon=%a Z07:00=%:z -07:00=%:z Z0700=%z -0700=%z .000=%.f .999=%.f 01=%m 02=%d 03=%I 04=%M 05=%S 06=%y 15=%H _2=%d 1=%m 2=%d 3=%I 4=%M 5=%S PM=%p pm=%p";

impl std::str::FromStr for Pattern {
    type Err = NotAPattern;

    /// From strftime's, Go's or .NET's notation.
    fn from_str(mut text: &str) -> Result<Self, NotAPattern> {
        let as_order = Self(text.to_lowercase());
        if as_order.order().is_some() {
            return Ok(as_order);
        }
        let fields = if text.contains('%') {
            ""
        } else if text.contains(|letter: char| letter.is_ascii_digit()) {
            GO
        } else {
            DOTNET
        };
        let mut pattern = String::new();
        while let Some(letter) = text.chars().next() {
            let field = fields
                .split(' ')
                .filter_map(|pair| pair.split_once('='))
                .find(|(field, _)| text.starts_with(field));
            let literal = text.strip_prefix('\'').and_then(|rest| rest.split_once('\''));
            let (piece, rest) = match (field, literal) {
                (Some((field, code)), _) if code.ends_with('f') => {
                    (code, text[1..].trim_start_matches(|letter| field.ends_with(letter)))
                }
                (Some((field, code)), _) => (code, &text[field.len()..]),
                (None, Some(quoted)) => quoted,
                (None, None) => text.split_at(letter.len_utf8()),
            };
            pattern.push_str(if piece == "\\" { "" } else { piece });
            text = rest;
        }
        let has = |codes: &str| {
            codes.chars().any(|code| {
                pattern.contains(&format!("%{code}")) || pattern.contains(&format!("%-{code}"))
            })
        };
        let is_whole = has("FDs") || (has("Yy") && (has("j") || has("mbB") && has("de")));
        is_whole.then_some(Self(pattern)).ok_or(NotAPattern)
    }
}

impl Pattern {
    fn order(&self) -> Option<Order> {
        [Order::DayFirst, Order::MonthFirst, Order::YearFirst]
            .into_iter()
            .find(|order| order.name() == self.0)
    }

    pub fn read(&self, text: &str, culture: Option<&Culture>) -> Option<Moment> {
        if let Some(order) = self.order() {
            return read(text, order, culture);
        }
        let as_offset = text.strip_suffix('Z').filter(|_| self.0.ends_with('z')).map(|clock| {
            format!("{clock}{}", if self.0.ends_with(":z") { "+00:00" } else { "+0000" })
        });
        let parts =
            jiff::fmt::strtime::parse(&self.0, as_offset.as_deref().unwrap_or(text)).ok()?;
        let (clock, offset) = match parts.timestamp() {
            Some(instant) => (TimeZone::UTC.to_datetime(instant), Some(0)),
            None => (
                parts.to_datetime().ok()?,
                parts
                    .offset()
                    .map(|offset| offset.seconds())
                    .or(self.0.ends_with('Z').then_some(0)),
            ),
        };
        let has_short_year = ["%y", "%-y", "%D"].iter().any(|code| self.0.contains(code));
        // `%Y` would take the `18` of `3/27/18` for the year 18.
        let lacks_digits = clock.year() < 100 && !text.contains(&format!("{:04}", clock.year()));
        (!lacks_digits).then_some(Moment { clock, offset, has_short_year })
    }
}
