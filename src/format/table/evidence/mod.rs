//! What the cells of one column look like.

mod verdict;

use std::sync::Arc;

use super::convert::{self, Spelling};
use super::moment::{Moment, Order};
use super::number::{self, Point, Shape, Size};
use super::row::{Cell, Mark};
use super::unit;
use crate::runtime::trace::redact;

/// How many cells a message shows.
const FEW: u64 = 3;
/// After this many words and hardly anything else, a column is text whatever follows.
const SURELY_TEXT: u64 = 1000;

#[derive(Clone, Copy)]
pub struct Spot<'a> {
    pub file: &'a Arc<str>,
    pub line: u64,
}

#[derive(Clone)]
pub struct Example {
    file: Arc<str>,
    line: u64,
    text: String,
}

impl Example {
    pub fn new(spot: Spot, text: &str) -> Self {
        Self { file: spot.file.clone(), line: spot.line, text: redact::quoted(text) }
    }
}

impl std::fmt::Display for Example {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} on line {} of {}", self.text, self.line, self.file)
    }
}

/// The cells under one way of reading them.
#[derive(Default)]
struct Reading {
    fitting: u64,
    /// The first few that do not fit.
    misfits: Vec<Example>,
    size: Size,
    weak: u64,
    has_fractions: bool,
    first_weak: Option<Example>,
}

impl Reading {
    #[inline]
    fn count(&mut self, fits: bool, spot: Spot, text: &str) {
        self.fitting += u64::from(fits);
        if !fits && (self.misfits.len() as u64) < FEW {
            self.misfits.push(Example::new(spot, text));
        }
    }

    #[inline]
    fn count_number(&mut self, shape: Option<Shape>, spot: Spot, text: &str) {
        self.count(matches!(shape, Some(Shape::Number(_) | Shape::Weak(_))), spot, text);
        match shape {
            Some(Shape::Number(size)) => {
                self.size = self.size.with(size);
                self.has_fractions |= size >= Size::Double;
            }
            Some(Shape::Weak(size)) => {
                self.size = self.size.with(size);
                self.weak += 1;
                self.first_weak.get_or_insert_with(|| Example::new(spot, text));
            }
            _ => {}
        }
    }

    fn sure(&self) -> u64 {
        self.fitting - if self.has_fractions { 0 } else { self.weak }
    }
}

/// Two ways of reading the same kind of value, of which the cells may or may not rule out one.
#[derive(Default)]
struct Alternatives {
    readings: [Reading; 2],
    /// A cell that both take, with different results.
    dispute: Option<Example>,
    /// The cells that either takes.
    fitting: u64,
}

impl Alternatives {
    /// The better reading's index, and a cell in doubt if neither is better.
    fn best(&self) -> (usize, Option<&Example>) {
        let [first, second] = self.readings.each_ref().map(|reading| reading.fitting);
        ((second > first).into(), self.dispute.as_ref().filter(|_| first == second))
    }
}

/// The cells that are numbers with a unit. They count among the numbers too.
#[derive(Default)]
struct Amounts {
    /// The first one, and its unit.
    first: Option<(Example, String)>,
    count: u64,
    have_other_units: bool,
}

/// What the rest of a file says of the marks in a column's numbers.
#[derive(Clone, Copy)]
pub struct Marks {
    pub suggest_decimal_commas: bool,
    /// In a file of commas, `"1,2"` is as likely a list as a fraction.
    pub suggest_lists: bool,
}

#[derive(Default)]
pub struct Evidence {
    /// Cells that are neither blank nor placeholders.
    filled: u64,
    words: u64,
    zeros: u64,
    /// One cell that only text keeps whole settles the column.
    keeps_text: bool,
    /// A workbook's text such as `1.10`, and its true numbers.
    has_kept_zero: bool,
    has_native_numbers: bool,
    /// With a decimal dot, and with a comma.
    numbers: Alternatives,
    dispute_has_comma: bool,
    /// A cell such as `1,2`, and whether another such as `-0,5` is surely no list.
    list: Option<Example>,
    has_sure_decimal_comma: bool,
    pub twin: Option<Example>,
    shortened: Option<Example>,
    has_long_integers: bool,
    amounts: Amounts,
    /// Day first, and month first.
    dates: Alternatives,
    pub short_year: Option<Example>,
    /// A number or date, but not in the format that the user has named.
    misformatted: Option<Example>,
    bools: u64,
    object_ids: u64,
    json: u64,
}

const POINTS: [Point; 2] = [Point::Dot, Point::Comma];
const ORDERS: [Order; 2] = [Order::DayFirst, Order::MonthFirst];

impl Evidence {
    /// Counts a cell that is neither blank nor a placeholder. Returns whether it may be a fraction.
    #[inline]
    pub fn add(
        &mut self,
        cell: Cell,
        spot: Spot,
        spelling: &Spelling,
        scratch: &mut String,
    ) -> bool {
        let text = cell.trimmed();
        self.filled += 1;
        self.has_native_numbers |= cell.mark == Mark::Native;
        // A short integer reads the same in any spelling, and is most cells that are not words.
        let plain = number::plain_size(text);
        if plain == Some(Size::Int32) && spelling.date_pattern.is_none() {
            self.numbers.readings.iter_mut().for_each(|reading| reading.fitting += 1);
            self.numbers.fitting += 1;
            self.zeros += u64::from(text == "0");
            self.dates.readings.iter_mut().for_each(|reading| reading.count(false, spot, text));
            return false;
        }
        if plain.is_none() && convert::truth(text).is_some() {
            self.bools += 1;
            let readings = self.numbers.readings.iter_mut().chain(&mut self.dates.readings);
            readings.for_each(|reading| reading.count(false, spot, text));
            return false;
        }
        let mut shapes = shapes_of(cell, plain, spelling, scratch);
        let is_bare_number = shapes.iter().any(Option::is_some);
        let is_date = self.add_date(cell, is_bare_number, spot, spelling);
        let amount = (!is_bare_number && !is_date).then(|| unit::split(text)).flatten();
        if let Some((unit, bare)) = &amount {
            shapes = shapes_of(Cell { raw: bare, ..cell }, None, spelling, scratch);
            if shapes.iter().any(Option::is_some) {
                self.amounts.add(unit, spot, text);
            }
        }
        let is_number = shapes.iter().any(Option::is_some);
        self.add_number(cell, shapes, spot);
        self.numbers.fitting += u64::from(is_number);
        self.dates.fitting += u64::from(is_date);
        if !is_number && !is_date {
            self.add_other(cell, spot, spelling);
        }
        is_bare_number
    }

    /// Counts a cell of a column whose pattern of dates is stated.
    pub fn add_stated_date(&mut self, moment: Option<Moment>, spot: Spot, text: &str) {
        self.filled += 1;
        if moment.is_some_and(|moment| moment.has_short_year) {
            self.short_year.get_or_insert_with(|| Example::new(spot, text));
        }
    }

    fn add_number(&mut self, cell: Cell, shapes: [Option<Shape>; 2], spot: Spot) {
        let text = cell.trimmed();
        let example = || Example::new(spot, text);
        self.keeps_text |= shapes.contains(&Some(Shape::Code));
        for (reading, shape) in self.numbers.readings.iter_mut().zip(shapes) {
            reading.count_number(shape, spot, text);
        }
        self.has_long_integers |=
            matches!(shapes[0], Some(Shape::Number(Size::Int53 | Size::Int64)));
        match shapes {
            [None, None] => return,
            _ if cell.mark == Mark::Native => return,
            [Some(_), Some(_)] if text.contains(['.', ',']) => {
                self.dispute_has_comma |= text.contains(',');
                self.numbers.dispute.get_or_insert_with(example);
            }
            [None, Some(_)] => {
                let is_item = |it: &str| !it.starts_with('0') && it.parse::<u64>().is_ok();
                self.has_sure_decimal_comma |= !text.split(',').all(is_item);
                self.list.get_or_insert_with(example);
            }
            // Someone who has stored `1.10` as text does not mean 1.1.
            _ => {
                let is_padded = || text.ends_with('0') && text.contains('.') && !text.contains(',');
                self.has_kept_zero |= cell.mark == Mark::Text && is_padded();
            }
        }
        if number::is_shortened(cell) {
            self.shortened.get_or_insert_with(example);
        }
    }

    fn add_date(&mut self, cell: Cell, is_number: bool, spot: Spot, spelling: &Spelling) -> bool {
        let text = cell.trimmed();
        let stated = spelling.culture.and_then(|culture| culture.order);
        let read = |order| spelling.moment(cell, None, order);
        let moments = match stated {
            _ if is_number && spelling.date_pattern.is_none() => [None; 2],
            Some(stated) => ORDERS.map(|order| (order == stated).then(|| read(order)).flatten()),
            None if text.as_bytes().get(4) == Some(&b'-')
                && text.as_bytes()[..4].iter().all(u8::is_ascii_digit) =>
            {
                [read(Order::DayFirst); 2]
            }
            None => ORDERS.map(read),
        };
        for (reading, moment) in self.dates.readings.iter_mut().zip(moments) {
            reading.count(moment.is_some(), spot, text);
        }
        let Some(moment) = moments[0].or(moments[1]) else { return false };
        self.keeps_text |= !moment.is_exact();
        if moment.has_short_year {
            self.short_year.get_or_insert_with(|| Example::new(spot, text));
        }
        // Every country that writes dates with dots puts the day first.
        let has_dots = || text.chars().find(|letter| "./-".contains(*letter)) == Some('.');
        if moments.iter().flatten().any(|other| *other != moment) && !has_dots() {
            self.dates.dispute.get_or_insert_with(|| Example::new(spot, text));
        }
        true
    }

    /// Counts a cell that is no number and no date.
    fn add_other(&mut self, cell: Cell, spot: Spot, spelling: &Spelling) {
        let text = cell.trimmed();
        let may_be_json = ["[", "{\"$", "{\"\"$", "{}"].iter().any(|it| text.starts_with(it));
        let has_format = spelling.culture.is_some() || spelling.date_pattern.is_some();
        if text.starts_with("ObjectId(") && convert::object_id(text).is_some() {
            self.object_ids += 1;
        } else if may_be_json && convert::json_value(cell).is_some() {
            self.json += 1;
        } else if has_format && super::header::is_value(cell) {
            self.misformatted.get_or_insert_with(|| Example::new(spot, text));
        } else {
            self.words += 1;
            self.keeps_text |= convert::has_guard(text) || text.contains(['\n', '\r']);
        }
    }

    /// Whether more cells cannot change the verdict.
    #[inline]
    pub fn is_surely_text(&self) -> bool {
        self.keeps_text || (self.words >= SURELY_TEXT && self.words > self.filled / 2)
    }

    pub fn is_empty(&self) -> bool {
        self.filled == 0
    }

    pub fn fits_doubles(&self) -> bool {
        self.numbers.readings[self.numbers.best().0].size <= Size::Int53
    }

    /// The decimal mark that this column's numbers can only have.
    pub fn point(&self) -> Option<Point> {
        let [dot, comma] =
            self.numbers.readings.each_ref().map(|reading| reading.fitting == self.filled);
        (!self.keeps_text && dot != comma).then_some(if dot { Point::Dot } else { Point::Comma })
    }

    /// The unit that all the amounts have. Beside `12%`, a bare `0.5` may be on another scale.
    pub fn unit(&self) -> Option<&str> {
        let (_, unit) = self.amounts.first.as_ref().filter(|_| !self.amounts.have_other_units)?;
        let is_everywhere = self.amounts.count + self.zeros == self.numbers.fitting;
        (is_everywhere || unit::is_currency(unit)).then_some(unit)
    }
}

impl Amounts {
    fn add(&mut self, unit: &str, spot: Spot, text: &str) {
        let (_, first) = self.first.get_or_insert_with(|| (Example::new(spot, text), unit.into()));
        self.have_other_units |= first != unit;
        self.count += 1;
    }
}

/// The cell as a number with each of [`POINTS`]. `plain` is its [`number::plain_size`].
#[inline]
fn shapes_of(
    cell: Cell,
    plain: Option<Size>,
    spelling: &Spelling,
    scratch: &mut String,
) -> [Option<Shape>; 2] {
    let text = cell.trimmed();
    let mut read = |point| match plain {
        Some(size) if point == Point::Dot => Some(Shape::Number(size)),
        // A dot that is not followed by three digits groups no thousands.
        Some(Size::Double) if text.len() < 4 || text.as_bytes()[text.len() - 4] != b'.' => None,
        // Most dates are told from numbers at a glance.
        _ if text.bytes().take(14).any(|byte| matches!(byte, b'/' | b':')) => None,
        _ => number::read(text, point, scratch),
    };
    match (cell.mark, spelling.culture) {
        (Mark::Native, _) => [read(Point::Dot); 2],
        (_, Some(culture)) => POINTS.map(|point| (point == culture.point).then(|| read(point))?),
        (_, None) => POINTS.map(read),
    }
}
