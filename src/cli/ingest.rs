//! The flags of `ingest`, which are also the keys of its configuration file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, Command};

use super::connection::ConnectionFlags;
use super::flag_names::folded;
use super::line::Line;
use super::metrics::MetricsFlag;
use super::reading::{self, ReadingFlags};
use super::selection;
use super::values::{self, Form};
use crate::command::Job;
use crate::command::ingest::{self, Discover, Ingest};
use crate::error::{Error, Result, suggestion};
use crate::folder::Folders;
use crate::format::json::{Style, Writer};
use crate::format::raw::{self, kind};
use crate::format::table::convert::Blanks;
use crate::format::table::{CSV, Header, TSV};
use crate::stage::{STAGES, Shaping};
use crate::storage;

/// The keys of AVEVA's data source, and then those of `import`'s that a folder may need.
const KEYS: [&str; 37] = [
    "inputDirectory",
    "outputDirectory",
    "errorDirectory",
    "discoveryDirectory",
    "fileNameFilter",
    "format",
    "compression",
    "encoding",
    "hasHeader",
    "fieldSeparator",
    "lineSeparator",
    "culture",
    "timeZone",
    "friendlyName",
    "streamIdPrefix",
    "defaultStreamIdPattern",
    "purgeDelay",
    "settleTime",
    "selection",
    "member",
    "records",
    "sheet",
    "skipRows",
    "skipAfterHeader",
    "skipFooter",
    "quotes",
    "century",
    "strict",
    "maskKeyFile",
    "fields",
    "blanks",
    "columnTypes",
    "dateFormat",
    "ragged",
    "rawText",
    "database",
    "collection",
];

#[derive(Args)]
pub struct IngestFlags {
    #[command(flatten)]
    metrics: MetricsFlag,
    #[command(flatten)]
    connection: ConnectionFlags,
    #[command(flatten)]
    folder: FolderFlags,
    #[command(flatten)]
    pub reading: ReadingFlags,
    #[command(flatten)]
    selection: selection::SelectionFlags,
    /// Default: true with no -CONFIG, or where the selection names columns
    #[arg(long, value_name = "true|false", value_parser = values::truth, help_heading = "Tables")]
    has_header: Option<bool>,
    /// The names of the columns, where there is no header
    #[arg(long, value_name = "NAMES", help_heading = "Tables")]
    fields: Option<String>,
    /// All three are recognised, so it changes nothing.
    #[arg(long, hide = true, value_parser = ["\n", "\r", "\r\n", "\\n", "\\r", "\\r\\n"])]
    line_separator: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Folder")]
struct FolderFlags {
    /// A JSON file of these settings. Flags win over it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where files arrive
    #[arg(long, value_name = "FOLDER")]
    input_directory: Option<PathBuf>,
    /// Where they go once they are stored
    #[arg(long, value_name = "FOLDER")]
    output_directory: Option<PathBuf>,
    /// For unreadable files and rejected records. Default: failed, in the output folder
    #[arg(long, value_name = "FOLDER")]
    error_directory: Option<PathBuf>,
    /// The samples for -DISCOVER
    #[arg(long, value_name = "FOLDER")]
    discovery_directory: Option<PathBuf>,
    /// Only names like this, such as '*.csv'
    #[arg(long, value_name = "PATTERN")]
    file_name_filter: Option<String>,
    /// Take a file once it has not changed for this long. Default 5
    #[arg(long, value_name = "SECONDS", value_parser = span)]
    settle_time: Option<Duration>,
    /// Delete processed files after this long. Default 10.00:00:00, ten days; null keeps them
    #[arg(long, value_name = "D.HH:MM:SS", value_parser = delay)]
    purge_delay: Option<Delay>,
    /// Drain the folder and exit
    #[arg(long)]
    once: bool,
    /// Print a selection for the samples, and store nothing
    #[arg(long)]
    discover: bool,
}

#[derive(Clone, Copy)]
struct Delay(Option<Duration>);

/// Seconds, or .NET's `d.hh:mm:ss`.
fn span(text: &str) -> Form<Duration> {
    let as_span = || {
        let [hours, minutes, seconds] = text.split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (days, hours) = hours.split_once('.').unwrap_or(("0", hours));
        let [days, hours, minutes] =
            [days, hours, minutes].map(|part| part.parse::<u16>().ok().map(u64::from));
        Some(
            Duration::from_secs(days? * 86_400 + hours? * 3600 + minutes? * 60)
                + values::seconds(seconds).ok()?,
        )
    };
    values::seconds(text.trim_end_matches(['s', ' ']))
        .ok()
        .or_else(as_span)
        .ok_or("expected seconds, or a span such as 00:00:05")
}

fn delay(text: &str) -> Form<Delay> {
    match span(text) {
        _ if text.eq_ignore_ascii_case("null") => Ok(Delay(None)),
        // To .NET a bare number is days, and to the other flags seconds. Files are not deleted on a guess.
        Ok(delay) if text.contains([':', 's']) || delay.is_zero() => Ok(Delay(Some(delay))),
        _ => Err("expected days.hours:minutes:seconds, such as 10.00:00:00, or null"),
    }
}

/// Adds the settings of the configuration file to `line`, where it has no flag for them.
pub fn add_config(line: &mut Line, command: &Command) -> Result<()> {
    let Some(path) = line.value("config").map(PathBuf::from) else { return Ok(()) };
    let config = values::json_file("-CONFIG", &path)?;
    let wrong = |cause: String| Error::usage(cause).at(path.display());
    let settings =
        config.view().as_document().ok_or_else(|| wrong("it must be one JSON object".into()))?;
    let (keys, mut seen) =
        (KEYS.into_iter().chain(STAGES.iter().map(|stage| stage.name)), Vec::new());
    for (key, value) in raw::elements(settings) {
        let key = String::from_utf8_lossy(key);
        let known = keys.clone().find(|known| folded(known) == folded(&key));
        let known = known.ok_or_else(|| {
            wrong(format!("the key {key} is unknown{}", suggestion(&key, keys.clone())))
        })?;
        if seen.contains(&known) {
            return Err(wrong(format!("the key {known} is there twice")));
        }
        seen.push(known);
        if (known == "member" || !KEYS.contains(&known)) && value.kind == kind::ARRAY {
            let patterns = raw::elements(value.bytes).map(|(_, pattern)| pattern.as_str());
            let patterns: Option<Vec<_>> = patterns.collect();
            line.set_defaults(
                &folded(known),
                patterns.ok_or_else(|| wrong(format!("{known} takes text")))?,
            );
            continue;
        }
        let mut json = Vec::new();
        Writer::new(Style::Relaxed)
            .value(value, &mut json)
            .map_err(|cause| wrong(format!("{key} {cause}")))?;
        let text = match value.as_str() {
            Some("") => continue,
            _ if value.kind == kind::NULL && known != "purgeDelay" => continue,
            Some(relative)
                if (known.ends_with("Directory") || known.ends_with("File"))
                    && storage::scheme_of(relative).is_none() =>
            {
                path.parent().unwrap_or(Path::new("")).join(relative).display().to_string()
            }
            Some(url)
                if let Some(file) =
                    values::file_url(url, path.parent().unwrap_or(Path::new(""))) =>
            {
                format!("file:{}", file.display().to_string().replace('%', "%25"))
            }
            Some(text) => text.to_owned(),
            None => String::from_utf8_lossy_owned(json),
        };
        line.set_default_of(command, known, text);
    }
    line.start_masking();
    Ok(())
}

impl IngestFlags {
    pub fn check(self, shaping: Shaping, operands: &[String]) -> Result<Job> {
        if !operands.is_empty() {
            return Err(Error::usage(
                "there is an unexpected argument; put the value of -FILENAMEFILTER in quotes",
            ));
        }
        let flags = self.folder;
        let folders = [
            &flags.input_directory,
            &flags.output_directory,
            &flags.error_directory,
            &flags.discovery_directory,
        ];
        if let Some(scheme) =
            folders.into_iter().flatten().find_map(|it| storage::scheme_of(it.to_str()?))
        {
            return Err(Error::usage(format!(
                "`ingest` takes local folders, not {scheme}:// URLs; mount the share"
            )));
        }
        let mut reading =
            self.reading.check(self.fields.as_deref().map(reading::list), Blanks::Skip)?;
        reading.kind.default_format = Some(&CSV);
        reading.typing.stated_is_optional = true;
        // The file is purged in the end, with any sheet that was not read.
        reading.layout.needs_named_sheet = !flags.discover;
        shaping.check_resumable("`ingest`")?;
        let wildcards = flags
            .file_name_filter
            .as_deref()
            .filter(|filter| *filter != "*.*")
            .unwrap_or("*")
            .split('*')
            .map(glob::Pattern::escape)
            .collect::<Vec<_>>()
            .join("*");
        let filter = glob::Pattern::new(&wildcards.replace("[?]", "?"))
            .map_err(|_| Error::usage("fileNameFilter takes a name with single * wildcards"))?;
        let is_stated = self.has_header.is_some() || reading.layout.header != Header::Find;
        match self.has_header {
            Some(true) => reading.layout.header = Header::Present,
            Some(false) if self.fields.is_none() => {
                reading.layout.header = Header::Absent(Vec::new())
            }
            _ => {}
        }
        let needed = |folder: Option<PathBuf>, key: &str| {
            folder.ok_or_else(|| {
                Error::usage(format!("give -{}, or {key} in the -CONFIG file", key.to_uppercase()))
            })
        };
        if flags.discover {
            return Ok(Job::Discover(
                Discover {
                    folder: needed(flags.discovery_directory, "discoveryDirectory")?,
                    filter,
                    reading,
                }
                .into(),
            ));
        }
        let (input, output) = (
            needed(flags.input_directory, "inputDirectory")?,
            needed(flags.output_directory, "outputDirectory")?,
        );
        let selection = self.selection.check(&input)?;
        if let Some(selection) = &selection {
            selection.narrow(&mut reading);
            if !is_stated
                && flags.config.is_some()
                && selection.fields().all(|field| field.is_column_number())
            {
                reading.layout.header = Header::Absent(Vec::new());
            }
        }
        let may_be_csv = [None, Some(&CSV), Some(&TSV)].contains(&reading.kind.format);
        let header_is_unstated =
            may_be_csv && !is_stated && flags.config.is_some() && selection.is_none();
        if header_is_unstated
            && (reading.kind.format.is_some() || wildcards.to_lowercase().contains(".csv"))
        {
            return Err(ingest::header_is_unstated());
        }
        let folders = Folders {
            errors: flags.error_directory.unwrap_or_else(|| output.join("failed")),
            input,
            output,
            filter,
            settle_time: flags.settle_time.unwrap_or(Duration::from_secs(5)),
            purge_delay: flags
                .purge_delay
                .map_or(Some(Duration::from_secs(10 * 86_400)), |delay| delay.0),
        };
        let connection = self.connection.check()?;
        Ok(Job::Ingest(
            Ingest {
                namespace: connection.namespace()?,
                target: connection.target,
                retry: connection.retry,
                folders,
                reading,
                header_is_unstated,
                selection,
                stages: shaping.stages,
                rate: shaping.rate,
                metrics: self.metrics.address,
                once: flags.once,
            }
            .into(),
        ))
    }
}
