//! The rejects file: a JSON line for each record that was set aside, whole. It is only ever appended to.

use std::fs::{File, OpenOptions};
use std::io::{BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use crate::error::{Error, IoContext, Kind, Result, plural};
use crate::format::documents::Origin;
use crate::format::json::{Style, Writer};
use crate::runtime::trace;
use crate::storage::local;

/// Every line starts so; the number is the format's version.
const OPENING: &str = r#"{"version":1,"run":"#;
const SHOWN: u64 = 5;

pub enum Body {
    Document(Vec<u8>),
    /// As it stands in the file.
    Text(Vec<u8>),
}

pub struct Reject {
    pub file: Arc<str>,
    pub origin: Origin,
    pub cause: Error,
    pub body: Body,
}

impl Reject {
    /// The cause, with the record's place before it.
    pub fn error(&self) -> Error {
        match self.origin.line {
            0 => self.cause.clone().at(format_args!(
                "{}, record {}",
                self.file,
                self.origin.number + 1
            )),
            line if self.cause.message.starts_with(&format!("line {line},")) => {
                self.cause.clone().at(&self.file)
            }
            line => self.cause.clone().at(format_args!("{}: line {line}", self.file)),
        }
    }

    fn line(&self, run: &str) -> Vec<u8> {
        let quoted = |text: &str| serde_json::Value::from(text);
        let Origin { number, line } = self.origin;
        let mut out = format!(
            r#"{OPENING}"{run}","number":{},"file":{},"line":{line},"reason":{},"#,
            number + 1,
            quoted(&self.file),
            quoted(&self.cause.message)
        )
        .into_bytes();
        let mut json = br#""record":"#.to_vec();
        out.extend(match &self.body {
            Body::Document(document)
                if Writer::new(Style::Exact).document(document, &mut json).is_ok() =>
            {
                json
            }
            Body::Text(text) if let Ok(text) = str::from_utf8(text) => {
                format!(r#""text":{}"#, quoted(text)).into_bytes()
            }
            Body::Document(bytes) | Body::Text(bytes) => {
                format!(r#""base64":"{}""#, BASE64.encode(bytes)).into_bytes()
            }
        });
        out.extend_from_slice(b"}\n");
        out
    }
}

pub struct Rejects {
    path: PathBuf,
    /// Tells this run's lines from others in the same file.
    run: String,
    /// Opened at the first reject.
    file: Option<BufWriter<File>>,
    /// The records below this number that an earlier try rejected are in the file already.
    written_before: u64,
    count: u64,
}

impl Rejects {
    /// Refuses a path that holds something else. `run` is the same for each try of a resumed job.
    pub fn new(path: &Path, run: String, is_resumed: bool) -> Result<Self> {
        let mut written_before = 0;
        if path.is_file() {
            let reading = format!("read {}", path.display());
            let mut lines = BufReader::new(File::open(path).cannot(&reading)?);
            let head = lines.fill_buf().cannot(&reading)?;
            if !head.is_empty() && !head.starts_with(br#"{"version":"#) {
                return Err(Error::usage(format!(
                    "{} is not a rejects file, so it was left alone; name another with -REJECTS",
                    path.display()
                )));
            }
            let own = format!(r#"{OPENING}"{run}","#);
            for line in lines.split(b'\n').take_while(|_| is_resumed) {
                #[derive(serde::Deserialize)]
                struct Numbered {
                    number: u64,
                }
                let line = line.cannot(&reading)?;
                // A kill can leave half a line, and that record is written again.
                if line.starts_with(own.as_bytes())
                    && let Ok(Numbered { number }) = serde_json::from_slice(&line)
                {
                    written_before = number;
                }
            }
        }
        Ok(Self { path: path.to_owned(), run, file: None, written_before, count: 0 })
    }

    pub fn new_run() -> String {
        bson::oid::ObjectId::new().to_hex()
    }

    fn writing(&self) -> String {
        format!("write the rejects to {}", self.path.display())
    }

    fn open(&self) -> std::io::Result<BufWriter<File>> {
        let mut file = crate::runtime::platform::owner_only(
            OpenOptions::new().read(true).append(true).create(true),
        )
        .open(&self.path)?;
        if file.metadata()?.is_file() {
            let mut last = [b'\n'];
            if file.seek(SeekFrom::End(-1)).is_ok() {
                file.read_exact(&mut last)?;
            }
            file.write_all(if last == *b"\n" { b"" } else { b"\n" })?;
            local::sync_folder_of(&self.path)?;
        }
        Ok(BufWriter::with_capacity(64 * 1024, file))
    }

    pub fn add(&mut self, reject: &Reject) -> Result<()> {
        self.count += 1;
        if self.count <= SHOWN {
            trace::error(format_args!("rejected: {:.600}", reject.error().message));
        }
        if reject.origin.number < self.written_before {
            return Ok(());
        }
        let mut file = self.file.take().map_or_else(|| self.open(), Ok).cannot(self.writing())?;
        file.write_all(&reject.line(&self.run))
            .cannot(self.writing())
            .map_err(|error| error.with_kind(Kind::Local))?;
        self.file = Some(file);
        Ok(())
    }

    /// Makes what has been added durable. A checkpoint may pass a reject only after this.
    pub fn sync(&mut self) -> Result<()> {
        let writing = self.writing();
        let Some(file) = &mut self.file else { return Ok(()) };
        let is_file = file.get_ref().metadata().is_ok_and(|metadata| metadata.is_file());
        file.flush()
            .and_then(|()| if is_file { file.get_ref().sync_data() } else { Ok(()) })
            .cannot(writing)
            .map_err(|error| error.with_kind(Kind::Local))
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// How a run ends that has set `count` records aside in all.
    pub fn verdict(&self, count: u64, noun: &str) -> Result<()> {
        match count {
            0 => Ok(()),
            _ => Err(Error::new(
                Kind::Rejects,
                format!("{} rejected and kept in {}", plural(count, noun), self.path.display()),
            )),
        }
    }
}
