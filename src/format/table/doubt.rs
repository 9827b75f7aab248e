//! Why a column cannot be typed for certain, and the flags that would type it.

use super::convert::Type;
use super::evidence::Example;
use super::moment::Order;

pub enum Cause {
    /// Most cells are of the type, and these are not. There are this many more.
    Strays(Vec<Example>, u64),
    /// A number or date that is not written as the user has said.
    Misformatted(Example),
    /// The mark in `6,718` could be decimal or stand for thousands.
    Mark(Example),
    /// `1,2` in a file of commas could be a list.
    List(Example),
    /// `1.10` beside `1.1`.
    Twin(Example),
    /// `4.11193E+15` beside long integers.
    Shortened(Example),
    Order(Example),
    ShortYear(Example),
    Unit(Example),
}

pub struct Doubt {
    pub cause: Cause,
    /// The type that the cells would have.
    pub candidate: Type,
    /// Whether the decimal mark must be stated too.
    pub needs_culture: bool,
    /// The orders of day and month that fit the cells, if one must be stated.
    pub orders: Vec<Order>,
}

impl std::fmt::Display for Doubt {
    /// What follows "it".
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.cause {
            Cause::Strays(cells, more) => {
                let most = if self.candidate.is_number() { "numbers" } else { "dates" };
                let cells: Vec<_> = cells.iter().map(Example::to_string).collect();
                write!(f, "holds {most}, but also {}", cells.join(", "))?;
                if *more > 0 { write!(f, " and {more} more") } else { Ok(()) }
            }
            Cause::Misformatted(cell) => {
                write!(f, "has {cell}, which is not written as -CULTURE or -DATEFORMAT says")
            }
            Cause::Mark(cell) => {
                write!(f, "has {cell}, where the mark could be decimal or stand for thousands")
            }
            Cause::List(cell) => write!(f, "has {cell}, which could be a list or a fraction"),
            Cause::Twin(cell) => write!(
                f,
                "has {cell}, and the same fraction with other zeros at its end, which as numbers would be one"
            ),
            Cause::Shortened(cell) => {
                write!(f, "has {cell}, which a spreadsheet may have shortened")
            }
            Cause::Order(cell) => {
                write!(f, "has {cell}, where the day or the month could be first")
            }
            Cause::ShortYear(cell) => write!(f, "has {cell}, a date with no century"),
            Cause::Unit(cell) => write!(f, "holds amounts with a unit, such as {cell}"),
        }
    }
}

impl Doubt {
    /// What to add to the command line, so that the column is typed.
    pub fn advice(&self, column: &str) -> String {
        let typed = match (&self.cause, &self.orders[..]) {
            (Cause::Misformatted(_), _) => {
                return format!("{} says that it is text", type_flag(column, "string"));
            }
            _ if self.needs_culture => format!(
                "{} -CULTURE en-US (as in 1,234.5) or {} -CULTURE de-DE (as in 1.234,5)",
                type_flag(column, &self.candidate.to_string()),
                type_flag(column, "double")
            ),
            (_, []) => type_flag(column, &self.candidate.to_string()),
            (_, orders) => {
                let flag = |order: &Order| type_flag(column, &format!("date({})", order.name()));
                orders.iter().map(flag).collect::<Vec<_>>().join(" or ")
            }
        };
        match self.cause {
            Cause::Strays(..) => format!("{typed} types it, and rejects the rows that do not fit"),
            Cause::Unit(_) => format!("{typed} reads them without it"),
            _ => format!("{typed} types it"),
        }
    }
}

/// The flag that gives a column a type, as a shell must be given it.
pub fn type_flag(column: &str, type_name: &str) -> String {
    let is_plain = !column.contains([',', '=', '"', '(', ')']) && column != "*";
    let name =
        if is_plain { column.into() } else { format!("\"{}\"", column.replace('"', "\"\"")) };
    format!("-COLUMNTYPES '{}={type_name}'", name.replace('\'', r"'\''"))
}
