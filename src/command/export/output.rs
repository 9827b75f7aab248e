//! Where an export goes. A file appears whole or not at all.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};

use crate::error::{IoContext, Result};
use crate::format::compress::Compressor;
use crate::format::documents::Accept;
use crate::format::dump::{self, DumpEncoder};
use crate::format::name::Compression;
use crate::format::print::{Encoder, JsonEncoder, JsonForm, Printer, WRITING};
use crate::format::table::flatten::Flattener;
use crate::format::table::write::{CsvEncoder, CsvForm};
use crate::storage::local::{self, Replacement};
use crate::storage::temporary::USING_IT;

#[derive(Clone, Debug)]
pub enum Form {
    Json(JsonForm),
    /// With no fields, the columns are every path in any document.
    Csv(CsvForm, Option<Vec<String>>),
    Bson,
}

#[derive(Clone)]
pub struct Shape {
    pub form: Form,
    pub compression: Option<Compression>,
}

type FilePrinter = Printer<Box<dyn Encoder>, Compressor<File>>;

impl Shape {
    /// Until the last document the columns are not known, so the documents are set aside as BSON.
    fn is_staged(&self) -> bool {
        matches!(self.form, Form::Csv(_, None))
    }

    fn printer(&self, file: File, written: u64) -> Result<FilePrinter> {
        let encoder: Box<dyn Encoder> = match &self.form {
            Form::Json(form) => Box::new(JsonEncoder::new(*form, written)),
            Form::Csv(form, Some(fields)) => {
                Box::new(CsvEncoder::new(*form, Flattener::of(fields)?, written))
            }
            Form::Csv(_, None) | Form::Bson => Box::new(DumpEncoder),
        };
        Ok(Printer::new(
            encoder,
            Compressor::new(file, self.compression.filter(|_| !self.is_staged())),
        ))
    }
}

enum Destination {
    /// Standard output, a pipe or a device.
    Stream(File),
    File(Replacement),
}

impl Destination {
    fn open(path: Option<&Path>) -> Result<Self> {
        match path {
            None => crate::runtime::platform::stdout().map(Self::Stream).cannot(WRITING),
            Some(path)
                if path.metadata().is_ok_and(|found| !found.is_file())
                    || path.starts_with("/dev") =>
            {
                File::options()
                    .append(true)
                    .open(path)
                    .map(Self::Stream)
                    .cannot(format_args!("write {}", path.display()))
            }
            Some(path) => Replacement::start(path)
                .map(Self::File)
                .cannot(format_args!("write {}", path.display())),
        }
    }

    fn handle(&self) -> Result<File> {
        match self {
            Self::Stream(file) => file.try_clone(),
            Self::File(replacement) => replacement.file().try_clone(),
        }
        .cannot(WRITING)
    }
}

enum Way {
    Direct(Destination),
    /// By way of a file that outlives a kill.
    Resumable {
        partial: PathBuf,
        path: PathBuf,
    },
}

pub struct Output {
    shape: Shape,
    printer: FilePrinter,
    /// The columns of the staged documents.
    columns: Option<Flattener>,
    way: Way,
    pub count: u64,
}

impl Output {
    pub fn open(path: Option<&Path>, shape: Shape) -> Result<Self> {
        let destination = Destination::open(path)?;
        let file = if shape.is_staged() {
            tempfile::tempfile().cannot(USING_IT)?
        } else {
            destination.handle()?
        };
        Ok(Self {
            printer: shape.printer(file, 0)?,
            columns: shape.is_staged().then(Flattener::discovering),
            shape,
            way: Way::Direct(destination),
            count: 0,
        })
    }

    /// Goes on with `partial`, whose first `length` bytes hold `count` documents.
    pub fn resume(
        path: &Path,
        partial: &Path,
        shape: Shape,
        length: u64,
        count: u64,
    ) -> Result<Self> {
        let way = Way::Resumable { partial: partial.to_owned(), path: path.to_owned() };
        // Tried now, so that a wrong path does not wait for the end.
        Destination::open(Some(path))?;
        let writing = format!("write {}", partial.display());
        let file = crate::runtime::platform::owner_only(
            File::options().read(true).append(true).create(true),
        )
        .open(partial)
        .cannot(&writing)?;
        file.set_len(length).and_then(|()| local::sync_folder_of(partial)).cannot(&writing)?;
        let mut columns = shape.is_staged().then(Flattener::discovering);
        if let Some(columns) = &mut columns {
            dump::for_each(Box::new(&file), |_, document| columns.cells(document).map(drop))?;
        }
        Ok(Self { printer: shape.printer(file, count)?, columns, shape, way, count })
    }

    #[inline]
    pub fn write(&mut self, document: &[u8]) -> Result<()> {
        self.count += 1;
        if let Some(columns) = &mut self.columns {
            columns.cells(document)?;
        }
        self.printer.accept(document)
    }

    /// Makes all that is written durable, and returns its length.
    pub fn sync(&mut self) -> Result<u64> {
        let file = self.printer.drain()?.end_frame().cannot(WRITING)?;
        file.sync_data()
            .and_then(|()| file.metadata())
            .map(|metadata| metadata.len())
            .cannot(WRITING)
    }

    /// Returns what the user should hear of.
    pub fn finish(self) -> Result<Vec<String>> {
        let close = |printer: FilePrinter| {
            let (encoder, mut output) = printer.finish()?;
            let file = output
                .end_frame()
                .and_then(|file| file.flush().and_then(|()| file.try_clone()))
                .cannot(WRITING)?;
            Ok::<_, crate::error::Error>((encoder.remarks(), file))
        };
        let (mut remarks, mut file) = close(self.printer)?;
        let (destination, partial) = match self.way {
            Way::Direct(destination) => (destination, None),
            Way::Resumable { partial, path } => (Destination::open(Some(&path))?, Some(partial)),
        };
        let mut finished = partial.as_deref();
        if let (Some(columns), Form::Csv(form, _)) = (self.columns, self.shape.form) {
            let mut printer: FilePrinter = Printer::new(
                Box::new(CsvEncoder::new(form, columns, 0)),
                Compressor::new(destination.handle()?, self.shape.compression),
            );
            file.rewind().cannot(USING_IT)?;
            dump::for_each(Box::new(&file), |_, document| printer.accept(document))?;
            (remarks, finished) = (close(printer)?.0, None);
        }
        if let Destination::File(replacement) = destination {
            replacement.finish(finished).cannot(WRITING)?;
        }
        if let (Some(staged), None) = (&partial, finished) {
            std::fs::remove_file(staged).cannot(WRITING)?;
        }
        Ok(remarks)
    }
}
