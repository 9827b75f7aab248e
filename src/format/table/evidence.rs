//! What the cells of one column look like, and the type that follows from all of them.

use std::sync::Arc;

use super::convert::{self, Conversion, Spelling, Type};
use super::moment::Order;
use super::number::{self, Point, Shape, Size};
use super::row::{Cell, Mark};

/// Words among numbers or dates are strays, rather than a sign of text, up to this many or one in a hundred.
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
    /// What stands between the parts of a date.
    fn gap(&self) -> char {
        self.text.chars().find(|letter| "/.-".contains(*letter)).unwrap_or('/')
    }

    pub fn new(spot: Spot, text: &str) -> Self {
        Self { file: spot.file.clone(), line: spot.line, text: text.chars().take(40).collect() }
    }
}

impl std::fmt::Display for Example {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:?} on line {} of {}", self.text, self.line, self.file)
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

#[derive(Default)]
pub struct Evidence {
    /// Cells that are neither blank nor placeholders.
    filled: u64,
    words: u64,
    /// One cell that only text keeps whole settles the column.
    keeps_text: bool,
    /// With a decimal dot, and with a comma.
    numbers: Alternatives,
    dispute_has_comma: bool,
    /// Day first, and month first.
    dates: Alternatives,
    short_year: Option<Example>,
    /// A number or date, but not in the format that the user has named.
    misformatted: Option<Example>,
    bools: u64,
    object_ids: u64,
    json: u64,
}

const POINTS: [Point; 2] = [Point::Dot, Point::Comma];
const ORDERS: [Order; 2] = [Order::DayFirst, Order::MonthFirst];

impl Evidence {
    /// Counts a cell that is neither blank nor a placeholder.
    #[inline]
    pub fn add(&mut self, cell: Cell, spot: Spot, spelling: &Spelling, scratch: &mut String) {
        let text = cell.trimmed();
        self.filled += 1;
        // A short integer reads the same in any spelling, and is most cells that are not words.
        let plain = number::plain_size(text);
        if plain == Some(Size::Int32) && spelling.date_pattern.is_none() {
            self.numbers.readings.iter_mut().for_each(|reading| reading.fitting += 1);
            self.numbers.fitting += 1;
            return self
                .dates
                .readings
                .iter_mut()
                .for_each(|reading| reading.count(false, spot, text));
        }
        if plain.is_none() && convert::truth(text).is_some() {
            self.bools += 1;
            return self
                .numbers
                .readings
                .iter_mut()
                .chain(&mut self.dates.readings)
                .for_each(|reading| reading.count(false, spot, text));
        }
        let is_number = self.add_number(cell, plain, spot, spelling, scratch);
        let is_date = self.add_date(cell, is_number, spot, spelling);
        self.numbers.fitting += u64::from(is_number);
        self.dates.fitting += u64::from(is_date);
        let is_json = || {
            (text.starts_with('[')
                || text.starts_with("{\"$")
                || text.starts_with("{\"\"$")
                || text == "{}")
                && convert::json_value(cell).is_some()
        };
        match text {
            _ if is_number || is_date => {}
            _ if text.starts_with("ObjectId(") && convert::object_id(text).is_some() => {
                self.object_ids += 1
            }
            _ if is_json() => self.json += 1,
            _ if (spelling.culture.is_some() || spelling.date_pattern.is_some())
                && super::header::is_value(cell) =>
            {
                self.misformatted.get_or_insert_with(|| Example::new(spot, text));
            }
            _ => {
                self.words += 1;
                self.keeps_text |= convert::has_guard(text) || text.contains(['\n', '\r']);
            }
        }
    }

    fn add_number(
        &mut self,
        cell: Cell,
        plain: Option<Size>,
        spot: Spot,
        spelling: &Spelling,
        scratch: &mut String,
    ) -> bool {
        let text = cell.trimmed();
        let mut read = |point| match plain {
            Some(size) if point == Point::Dot => Some(Shape::Number(size)),
            // A dot that is not followed by three digits groups no thousands.
            Some(Size::Double) if text.len() < 4 || text.as_bytes()[text.len() - 4] != b'.' => None,
            // Most dates are told from numbers at a glance.
            _ if text.bytes().take(14).any(|byte| matches!(byte, b'/' | b':')) => None,
            _ => number::read(text, point, scratch),
        };
        let shapes = match (cell.mark, spelling.culture) {
            (Mark::Native, _) => [read(Point::Dot); 2],
            (_, Some(culture)) => {
                POINTS.map(|point| (point == culture.point).then(|| read(point)).flatten())
            }
            (_, None) => POINTS.map(read),
        };
        // Someone who has stored `1.10` as text does not mean 1.1.
        let has_kept_zero =
            cell.mark == Mark::Text && plain == Some(Size::Double) && text.ends_with('0');
        self.keeps_text |= has_kept_zero || shapes.contains(&Some(Shape::Code));
        for (reading, shape) in self.numbers.readings.iter_mut().zip(shapes) {
            reading.count_number(shape, spot, text);
        }
        if shapes.iter().all(Option::is_some)
            && cell.mark != Mark::Native
            && text.contains(['.', ','])
        {
            self.dispute_has_comma |= text.contains(',');
            self.numbers.dispute.get_or_insert_with(|| Example::new(spot, text));
        }
        shapes.iter().any(Option::is_some)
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
        if moments.iter().flatten().any(|other| *other != moment) {
            self.dates.dispute.get_or_insert_with(|| Example::new(spot, text));
        }
        true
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

    /// The type that the cells have, or why there is no telling.
    pub fn infer(&self) -> Result<Type, String> {
        let numbers = &self.numbers.readings[self.numbers.best().0];
        let dates = &self.dates.readings[self.dates.best().0];
        if let Some(cell) =
            self.misformatted.as_ref().filter(|_| self.words == 0 && !self.keeps_text)
        {
            return Err(format!(
                "has {cell}, which is not written as -CULTURE or -DATEFORMAT says"
            ));
        }
        let (target, reading, what) = match self.filled {
            _ if self.is_empty() || self.is_surely_text() => return Ok(Type::Text),
            all if all == self.bools => return Ok(Type::Bool),
            all if all == self.object_ids => return Ok(Type::ObjectId),
            all if all == self.json => return Ok(Type::Json),
            _ if dates.sure() >= numbers.sure() => (Type::Date(None), dates, "dates"),
            _ => match numbers.size {
                Size::Int32 => (Type::Int32, numbers, "numbers"),
                Size::Int53 | Size::Int64 => (Type::Int64, numbers, "numbers"),
                Size::Double => (Type::Double, numbers, "numbers"),
                Size::Decimal => (Type::Decimal, numbers, "numbers"),
            },
        };
        let strays = self.filled - reading.sure();
        if strays == 0 {
            return Ok(target);
        }
        // Cells that only the other spelling takes are no sign of text.
        let alternatives = if target.is_number() { &self.numbers } else { &self.dates };
        let mixes_spellings = reading.fitting < self.filled && alternatives.fitting == self.filled;
        if !mixes_spellings && (strays * 2 > reading.sure() || strays > FEW.max(self.filled / 100))
        {
            return Ok(Type::Text);
        }
        let shown: Vec<_> = reading
            .misfits
            .iter()
            .chain(reading.first_weak.iter().filter(|_| !reading.has_fractions))
            .map(Example::to_string)
            .collect();
        let more = if strays > shown.len() as u64 {
            format!(" and {} more", strays - shown.len() as u64)
        } else {
            String::new()
        };
        Err(format!("holds {what}, but also {}{more}", shown.join(", ")))
    }

    /// The spelling of a column of this type. `commas_elsewhere` says that the rest of the file suggests decimal commas.
    pub fn settle(
        &self,
        target: Type,
        is_stated: bool,
        commas_elsewhere: bool,
    ) -> Result<Conversion, String> {
        let ((point, number_in_doubt), (order, date_in_doubt)) =
            (self.numbers.best(), self.dates.best());
        let is_free_date = target == Type::Date(None);
        match (number_in_doubt, date_in_doubt, &self.short_year) {
            (Some(cell), ..)
                if target.is_number() && (self.dispute_has_comma || commas_elsewhere) =>
            {
                Err(format!(
                    "has {cell}, where the mark could be decimal or stand for thousands; say which, as in -CULTURE en-US or -CULTURE de-DE"
                ))
            }
            (.., Some(cell)) if is_free_date => Err(format!(
                "has {cell}, a date with no century; give its pattern, as in -DATEFORMAT dd{0}MM{0}yy",
                cell.gap()
            )),
            (_, Some(cell), _) if is_free_date => Err(format!(
                "has {cell}, where the day or the month could be first; say which, with -CULTURE, or as in -DATEFORMAT dd{0}MM{0}yyyy or MM{0}dd{0}yyyy",
                cell.gap()
            )),
            _ => Ok(Conversion { target, point: POINTS[point], order: ORDERS[order], is_stated }),
        }
    }
}
