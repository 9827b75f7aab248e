//! Output files whose names have `{date}`, `{time}` or `{n}` in them.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;

use super::local::{Finished, Replacement};
use super::{Output, Storage};
use crate::error::{Error, Result};
use crate::runtime::clock;

const NUMBER: &str = "{n}";

#[derive(Clone)]
pub struct Template {
    pub text: String,
    pub zone: TimeZone,
}

impl Template {
    pub fn is_numbered(&self) -> bool {
        self.text.contains(NUMBER)
    }

    pub fn is_dated(&self) -> bool {
        self.text.contains("{date}") || self.text.contains("{time}")
    }

    /// With the date and the time filled in.
    pub fn now(&self) -> Self {
        let now = jiff::Timestamp::from_millisecond(clock::now()).unwrap_or_default();
        let now = self.zone.to_datetime(now);
        let text = self.text.replace("{date}", &now.date().to_string());
        // Windows takes no colon in a name.
        Self { text: text.replace("{time}", &now.strftime("%H%M%S").to_string()), ..self.clone() }
    }

    /// The zeros make the names sort in their order.
    fn numbered(&self, number: u64) -> PathBuf {
        self.text.replace(NUMBER, &format!("{number:04}")).into()
    }

    /// The highest `{n}` among the files that are there.
    fn last_number(&self) -> Option<u64> {
        let pattern = glob::Pattern::escape(&self.text).replace(NUMBER, "[0-9]*");
        // `glob` may write the start of a path in another way, so the digits are found from the end.
        let (_, end) = self.text.rsplit_once(NUMBER)?;
        let number_of = |path: PathBuf| {
            let start = path.to_str()?.strip_suffix(end)?;
            let digits = start.len() - start.trim_end_matches(|it: char| it.is_ascii_digit()).len();
            let numbers =
                (4..=digits).filter_map(|count| start[start.len() - count..].parse().ok());
            numbers.filter(|number| self.numbered(*number).exists()).max()
        };
        glob::glob(&pattern).ok()?.flatten().filter_map(number_of).max()
    }

    /// The name that follows the files that are there.
    pub fn next_numbered(&self) -> PathBuf {
        self.numbered(self.last_number().map_or(1, |last| last.saturating_add(1)))
    }

    /// A name that no file has. One with no `{n}` that is taken gains a number before its extensions.
    pub fn free_name(&self) -> PathBuf {
        let path = self.next_numbered();
        if self.is_numbered() || !path.exists() {
            return path;
        }
        let name = self.text.rfind(std::path::is_separator).map_or(0, |slash| slash + 1);
        let dot = self.text[name..].find('.').map_or(self.text.len(), |dot| name + dot);
        // This mark sorts after the dot, so the later file follows the first.
        let text = format!("{}_{NUMBER}{}", &self.text[..dot], &self.text[dot..]);
        let series = Self { text, ..self.clone() };
        series.numbered(series.last_number().map_or(2, |last| last.saturating_add(1)))
    }
}

/// The numbered parts of one output, which appear together once the last is whole.
pub struct Parts {
    template: Template,
    first: PathBuf,
}

impl Parts {
    pub fn new(template: Template) -> Result<Self> {
        if let Some(last) = template.last_number() {
            return Err(Error::usage(format!(
                "{} is there already, and the parts of two exports must not mix",
                template.numbered(last).display()
            ))
            .then("Remove the earlier parts, or give these another name, as {time} does"));
        }
        Ok(Self { first: template.numbered(1), template })
    }
}

impl Storage for Parts {
    fn name(&self) -> String {
        self.template.text.clone()
    }

    fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn create(&self) -> io::Result<Box<dyn Output>> {
        let current = Replacement::of_nothing(&self.first)?;
        Ok(Box::new(PartsOutput { template: self.template.clone(), finished: Vec::new(), current }))
    }

    fn local_path(&self) -> Option<&Path> {
        Some(&self.first)
    }
}

struct PartsOutput {
    template: Template,
    finished: Vec<Finished>,
    current: Replacement,
}

impl Write for PartsOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.current.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Output for PartsOutput {
    fn next_part(&mut self) -> io::Result<()> {
        let path = self.template.numbered(self.finished.len() as u64 + 2);
        let full = std::mem::replace(&mut self.current, Replacement::of_nothing(&path)?);
        self.finished.push(full.finish()?);
        Ok(())
    }

    fn commit(mut self: Box<Self>) -> io::Result<()> {
        self.finished.push(self.current.finish()?);
        self.finished.into_iter().try_for_each(Finished::put_in_place)
    }
}

/// Starts a file that appears once it is whole, and never in the place of another.
pub fn create_new(path: &Path) -> io::Result<Box<dyn Output>> {
    Ok(Box::new(Replacement::of_nothing(path)?))
}
