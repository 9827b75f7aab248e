//! The type of one column, which is decided on all of its rows. If they leave it in doubt, it is text.

use super::convert::{self, Blanks, Conversion, Spelling, Type};
use super::doubt::{Cause, Doubt, type_flag};
use super::evidence::{Evidence, Example, Marks, Spot};
use super::moment::{FIRST_SHORT_YEAR, Order};
use super::number::{self, Point};
use super::row::{Cell, Mark};
use super::twins::Twins;
use crate::error::{Error, Result};
use crate::format::Remarks;
use crate::format::raw::{self, kind};
use crate::runtime::trace::redact;

/// A type that the cells have no say in.
pub enum Stated {
    ByUser(Type),
    ByTarget(Type),
}

/// What all the columns of a file share during the first pass.
#[derive(Default)]
pub struct Scratch {
    text: String,
    value: Vec<u8>,
    twins: Twins,
}

pub struct Column {
    pub name: String,
    stated: Option<Type>,
    stored: Option<Type>,
    /// Only the user can say that `12%` is 12.
    may_drop_unit: bool,
    /// The target holds exact numbers or codes here, which `4.11193E+15` must not replace.
    rejects_shortened: bool,
    /// The first cell that is not of the stored type.
    misfit: Option<Example>,
    evidence: Evidence,
    has_brackets: bool,
    /// The cells with spaces around them, with a `'` before a formula, with an error, and with `n/a`.
    odd_cells: [u64; 4],
    conversion: Conversion,
}

impl Column {
    pub fn new(name: &str, stated: Option<Stated>, stored: Option<Type>) -> Self {
        let (by_user, by_target) = match stated {
            Some(Stated::ByUser(stated)) => (Some(stated), None),
            Some(Stated::ByTarget(required)) => (None, Some(required)),
            None => (None, None),
        };
        let is_exact = |it: &Type| matches!(it, Type::Text | Type::Int32 | Type::Int64);
        Self {
            name: name.to_owned(),
            may_drop_unit: by_user.is_some(),
            rejects_shortened: by_target.as_ref().or(stored.as_ref()).is_some_and(is_exact),
            stated: by_user.or(by_target),
            stored,
            misfit: None,
            evidence: Evidence::default(),
            has_brackets: false,
            odd_cells: [0; 4],
            conversion: Conversion::TEXT,
        }
    }

    /// `number` tells it from the other columns.
    #[inline]
    pub fn observe(
        &mut self,
        number: usize,
        cell: Cell,
        spot: Spot,
        spelling: &Spelling,
        scratch: &mut Scratch,
    ) {
        let Self { stated, stored, misfit, evidence, odd_cells, .. } = self;
        let text = cell.trimmed();
        if text.is_empty() {
            return;
        }
        odd_cells[0] += u64::from(cell.mark == Mark::Bare && text.len() < cell.raw.len());
        odd_cells[1] += u64::from(convert::has_guard(text) && cell.mark != Mark::Text);
        self.has_brackets |= text.starts_with(['[', '{']);
        let known = stated.as_ref().or(stored.as_ref());
        if known.map_or(evidence.is_surely_text(), |it| matches!(it, Type::Text | Type::Masked))
            || self.rejects_shortened && number::is_shortened(cell)
        {
            return;
        }
        if convert::is_placeholder(text) {
            return odd_cells[if convert::is_error(text) { 2 } else { 3 }] += 1;
        }
        if let Some(Type::Date(Some(pattern))) = stated {
            let moment = spelling.moment(cell, Some(pattern), Order::DayFirst);
            return evidence.add_stated_date(moment, spot, text);
        }
        let may_be_fraction = evidence.add(cell, spot, spelling, &mut scratch.text);
        if may_be_fraction && stated.is_none() && evidence.twin.is_none() {
            evidence.twin = scratch.twins.add(number, text, spot);
        }
        // The cells alone would make these text, so each is tried.
        if let (Some(target @ (Type::ObjectId | Type::Uuid | Type::Bool)), None) = (stored, &misfit)
        {
            scratch.value.clear();
            let conversion = Conversion { target: target.clone(), ..Conversion::TEXT };
            if conversion.push(cell, spelling, &mut scratch.text, &mut scratch.value).is_none() {
                *misfit = Some(Example::new(spot, text));
            }
        }
    }

    pub fn point(&self) -> Option<Point> {
        self.evidence.point()
    }

    pub fn may_be_json(&self) -> bool {
        self.has_brackets
    }

    pub fn decide(
        &mut self,
        marks: Marks,
        spelling: &Spelling,
        replaces_stored: bool,
        remarks: &mut Remarks,
    ) -> Result<()> {
        let name = &self.name;
        let as_text = || format!("{} keeps every cell as text", type_flag(name, "string"));
        let binding = self.stored.as_ref().filter(|_| !replaces_stored);
        let refusal = |stored: &Type, cause: String| {
            Error::input(format!(
                "the column {name} has the type {stored} in the collection, but {cause}"
            ))
        };
        let settled = self
            .type_of_cells(marks)
            .and_then(|target| self.evidence.settle(target, marks, spelling));
        self.conversion = match (settled, binding) {
            (Ok(Conversion { target, .. }), Some(stored))
                if target != *stored && !(target.is_number() && stored.is_number()) =>
            {
                let example = self.misfit.as_ref().map_or_default(|it| format!(", such as {it}"));
                return Err(refusal(stored, format!("cells of the type {target} here{example}"))
                    .then(format_args!(
                        "{} rejects the rows that do not fit, and {}",
                        type_flag(name, &stored.to_string()),
                        as_text()
                    )));
            }
            (Ok(conversion), _) => conversion,
            (Err(doubt), Some(stored)) => {
                let advice = format!("{}. {}", doubt.advice(name), as_text());
                return Err(refusal(stored, format!("here it {doubt}")).then(advice));
            }
            (Err(doubt), None) if self.stated.is_some() => {
                let advice = doubt.advice(name);
                return Err(Error::input(format!("the column {name} {doubt}")).then(advice));
            }
            (Err(doubt), None) => {
                let text =
                    format!("the column {name} stays text: it {doubt}. {}", doubt.advice(name));
                match doubt.cause {
                    Cause::Unit(_) => remarks.note(text),
                    _ => remarks.warn(text),
                }
                Conversion::TEXT
            }
        };
        self.conversion.is_stated = self.stated.is_some();
        if let Some(unit) = self.evidence.unit().filter(|_| self.may_drop_unit)
            && self.conversion.target.is_number()
        {
            remarks.note(format!("the amounts of the column {name} are read without their {unit}"));
            self.conversion.unit = Some(unit.into());
        }
        if let (Type::Date(_), Some(cell), None) =
            (&self.conversion.target, &self.evidence.short_year, spelling.first_short_year)
        {
            remarks.warn(format!(
                "the column {name} has {cell}: a year of two digits is taken to be from {FIRST_SHORT_YEAR} to {}. -CENTURY YEAR sets the first of those years",
                FIRST_SHORT_YEAR + 99
            ));
        }
        Ok(())
    }

    /// The stated type, else the stored one if the cells fit it, else their own.
    fn type_of_cells(&self, marks: Marks) -> Result<Type, Box<Doubt>> {
        let (None, Some(stored)) = (&self.stated, &self.stored) else {
            return self.stated.clone().map_or_else(|| self.evidence.infer(marks), Ok);
        };
        if self.evidence.is_empty()
            || (matches!(stored, Type::ObjectId | Type::Uuid | Type::Bool) && self.misfit.is_none())
        {
            return Ok(stored.clone());
        }
        let marks = Marks { suggest_lists: marks.suggest_lists && !stored.is_number(), ..marks };
        // The server compares numbers across types, so one that does not fit takes a wider type.
        Ok(match (stored, self.evidence.infer(marks)?) {
            (Type::Int64 | Type::Double, Type::Int32) => stored.clone(),
            (Type::Double, Type::Int64) if self.evidence.fits_doubles() => Type::Double,
            (Type::Decimal, found) if found.is_number() => Type::Decimal,
            (_, found) => found,
        })
    }

    pub fn target(&self) -> &Type {
        &self.conversion.target
    }

    /// The type that later files must match, if the cells have shown one.
    pub fn found_type(&self) -> Option<Type> {
        let target = self.target();
        (!self.evidence.is_empty() && *target != Type::Json).then(|| target.clone())
    }

    /// Those of [`Column::odd_cells`] that are not stored as they are written.
    pub fn changed_cells(&self, spelling: &Spelling) -> [u64; 4] {
        let [spaces, guards, errors, placeholders] = self.odd_cells;
        match self.target() {
            Type::Text | Type::Masked if spelling.raw_text => [0; 4],
            Type::Text | Type::Masked => [spaces, guards, 0, 0],
            _ => [0, 0, errors, placeholders],
        }
    }

    #[inline]
    pub fn put(
        &self,
        key: &[u8],
        cell: Cell,
        spelling: &Spelling,
        scratch: &mut String,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let Self { name, conversion, .. } = self;
        let fault =
            |what: &str| format!("{} in the column {name} {what}", redact::quoted(cell.trimmed()));
        let is_blank = match conversion.target {
            Type::Text | Type::Masked => {
                cell.mark == Mark::Bare
                    && if spelling.raw_text { cell.raw.is_empty() } else { cell.is_blank() }
            }
            _ => cell.is_blank() || convert::is_placeholder(cell.trimmed()),
        };
        match spelling.blanks {
            _ if cell.mark == Mark::Missing => {}
            _ if self.rejects_shortened && number::is_shortened(cell) => {
                let flag = type_flag(name, "string");
                return Err(fault(&format!(
                    "was shortened by a spreadsheet; {flag} keeps it as it is"
                )));
            }
            _ if !is_blank => {
                let start = out.len();
                raw::put_key(out, kind::NULL, key);
                let pushed = conversion.push(cell, spelling, scratch, out);
                out[start] =
                    pushed.ok_or_else(|| fault(&format!("is no {}", conversion.target)))?;
            }
            Blanks::Skip => {}
            Blanks::Null => raw::put_key(out, kind::NULL, key),
            Blanks::Text => raw::put_string(out, key, ""),
        }
        Ok(())
    }
}
