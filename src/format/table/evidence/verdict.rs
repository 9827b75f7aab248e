//! The type that follows from a column's evidence.

use super::{Evidence, Example, Marks, ORDERS, POINTS};
use crate::format::table::convert::{Conversion, Spelling, Type};
use crate::format::table::doubt::{Cause, Doubt};
use crate::format::table::number::Size;

impl Evidence {
    /// The type that the cells have, or why there is no telling.
    pub fn infer(&self, marks: Marks) -> Result<Type, Box<Doubt>> {
        let (point, _) = self.numbers.best();
        let (numbers, dates) =
            (&self.numbers.readings[point], &self.dates.readings[self.dates.best().0]);
        let is_text = self.is_surely_text() || self.has_kept_zero && !self.has_native_numbers;
        let (target, reading, alternatives) = match self.filled {
            _ if self.is_empty() || is_text => return Ok(Type::Text),
            all if all == self.bools => return Ok(Type::Bool),
            all if all == self.object_ids => return Ok(Type::ObjectId),
            all if all == self.json => return Ok(Type::Json),
            _ if dates.sure() >= numbers.sure() => (Type::Date(None), dates, &self.dates),
            _ => (numbers.size.into(), numbers, &self.numbers),
        };
        let is_number = target.is_number();
        let has_odd_units = is_number && self.amounts.count > 0 && self.unit().is_none();
        let fitting =
            reading.sure() - if has_odd_units { self.amounts.count.min(reading.sure()) } else { 0 };
        let strays = self.filled - fitting;
        // Cells that only the other spelling takes are no sign of text.
        let mixes_spellings = reading.fitting < self.filled && alternatives.fitting == self.filled;
        let first_amount = self.amounts.first.as_ref().map(|(cell, _)| cell);
        let may_be_list = point == 1 && marks.suggest_lists && !self.has_sure_decimal_comma;
        let cause = match (&self.misformatted, &self.twin, &self.shortened, &self.list) {
            (Some(cell), ..) if self.words == 0 => Cause::Misformatted(cell.clone()),
            _ if strays > fitting && !mixes_spellings => return Ok(Type::Text),
            _ if strays > 0 => {
                let weak = reading.first_weak.iter().filter(|_| !reading.has_fractions);
                let odd = first_amount.filter(|_| has_odd_units);
                let shown: Vec<_> =
                    reading.misfits.iter().chain(weak).chain(odd).cloned().collect();
                let more = strays.saturating_sub(shown.len() as u64);
                Cause::Strays(shown, more)
            }
            _ if !is_number => return Ok(target),
            _ if let Some(cell) = first_amount => Cause::Unit(cell.clone()),
            (_, Some(cell), ..) => Cause::Twin(cell.clone()),
            (.., Some(cell), _) if self.has_long_integers => Cause::Shortened(cell.clone()),
            (.., Some(cell)) if may_be_list => Cause::List(cell.clone()),
            _ => return Ok(target),
        };
        Err(self.doubt(cause, target, marks))
    }

    fn disputed_number(&self, marks: Marks) -> Option<&Example> {
        self.numbers.best().1.filter(|_| self.dispute_has_comma || marks.suggest_decimal_commas)
    }

    fn doubt(&self, cause: Cause, candidate: Type, marks: Marks) -> Box<Doubt> {
        let (order, dispute) = self.dates.best();
        let orders = match dispute {
            _ if candidate.is_number() => Vec::new(),
            Some(_) => ORDERS.into(),
            None => Vec::from_iter(self.short_year.as_ref().map(|_| ORDERS[order])),
        };
        let needs_culture = candidate.is_number() && self.disputed_number(marks).is_some();
        Box::new(Doubt { cause, candidate, needs_culture, orders })
    }

    /// How the cells are read as `target`, or why there is no telling.
    pub fn settle(
        &self,
        target: Type,
        marks: Marks,
        spelling: &Spelling,
    ) -> Result<Conversion, Box<Doubt>> {
        let ((point, _), (order, disputed_date)) = (self.numbers.best(), self.dates.best());
        let is_free_date = target == Type::Date(None) && spelling.date_pattern.is_none();
        let cause = match (self.disputed_number(marks), &self.short_year, disputed_date) {
            (Some(cell), ..) if target.is_number() => Cause::Mark(cell.clone()),
            (_, Some(cell), _) if is_free_date => Cause::ShortYear(cell.clone()),
            (.., Some(cell)) if is_free_date => Cause::Order(cell.clone()),
            _ => {
                let (point, order) = (POINTS[point], ORDERS[order]);
                return Ok(Conversion { target, point, order, ..Conversion::TEXT });
            }
        };
        Err(self.doubt(cause, target, marks))
    }
}

impl From<Size> for Type {
    fn from(size: Size) -> Self {
        match size {
            Size::Int32 => Self::Int32,
            Size::Int53 | Size::Int64 => Self::Int64,
            Size::Double => Self::Double,
            Size::Decimal => Self::Decimal,
        }
    }
}
