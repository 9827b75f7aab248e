//! `import`: files into a collection.

mod checks;

use std::path::PathBuf;

use crate::checkpoint::{Identity, Store};
use crate::connect::Endpoint;
use crate::error::{Error, Result, plural};
use crate::format::table::{Header, Quotes};
use crate::mongo::ids::IdSeed;
use crate::mongo::listen::Expect;
use crate::mongo::server::Server;
use crate::mongo::session::Session;
use crate::mongo::write::Order;
use crate::pipeline::{self, Count, OnReject, Rejects, Saved, Tracker};
use crate::runtime::progress::Progress;
use crate::runtime::retry::RetryPolicy;
use crate::runtime::{signal, trace};
use crate::sink::{self, Destination, Importing, WriteOptions};
use crate::source::{FileSource, Files, Input, Inputs, Passes};
use crate::stage::Shaping;

const SUMMARY: &[Count] = &[Count::Writes, Count::Read, Count::Skipped, Count::Rejected];

pub struct Import {
    pub target: Endpoint,
    pub retry: RetryPolicy,
    pub files: Files,
    /// The flags that say how the files are read, which a resumed run must repeat.
    pub reading_flags: String,
    pub shaping: Shaping,
    pub write: WriteOptions,
    pub rejects: PathBuf,
    pub checkpoint: Option<PathBuf>,
    /// The mode is upsert only because there is a key.
    pub is_mode_implied: bool,
    pub expect: Option<Expect>,
    pub is_dry_run: bool,
}

impl Import {
    /// Whether it could erase fields without the user's having said so.
    fn may_erase(&self, destination: &Destination) -> bool {
        self.is_mode_implied && destination.keeps_documents()
    }
}

fn identity(import: &Import, inputs: &[Input]) -> Result<Identity> {
    let WriteOptions { namespace, mode, key, replaces, .. } = &import.write;
    let mut settings = vec![
        format!("{} {} {replaces}", mode.stored_name(), key.0.join(",")).into_bytes(),
        format!("{}{}", import.reading_flags, import.shaping.settings).into_bytes(),
    ];
    settings.extend(inputs.iter().map(Input::digest).collect::<Result<Vec<_>>>()?);
    let mut identity = Identity::new(format!("import into {namespace}"), settings);
    let layout = &import.files.reading.layout;
    let names = if let Header::Absent(names) = &layout.header { &names[..] } else { &[] };
    let formats = inputs.iter().map(|input| input.format.name);
    let digest = Identity::new(String::new(), formats.chain(names.iter().map(String::as_str)));
    identity
        .bind("the format of the files, or the list of their columns,", vec![digest.settings])?;
    identity.bind(
        "the setting of --useArrayIndexFields",
        vec![layout.numbers_are_indexes.to_string()],
    )?;
    identity
        .bind("the choice of --type or -FORMAT", vec![layout.is_like_mongoimport.to_string()])?;
    Ok(identity)
}

pub async fn run(import: Import) -> Result<()> {
    let server = Server::connect(&import.target, import.retry).await?;
    server.require_primary().await?;
    let session = &mut Session::for_writing(&server).await?;
    let mut destination = Destination::check(session, &import.write).await?;
    let stages = &import.shaping.stages;
    let is_checked_first = import.expect.is_some() || import.may_erase(&destination);
    let passes = if is_checked_first && !import.is_dry_run { Passes::Several } else { Passes::One };
    let inputs = import.files.open(passes, stages).await?;
    let (mut store, saved) = match &import.checkpoint {
        Some(path) => {
            let identity = identity(&import, &inputs)?.on("the deployment", session).await?;
            Store::open::<Saved<Importing>>(path, identity)
                .map(|(store, saved)| (Some(store), saved))?
        }
        None => (None, None),
    };
    let is_resumed = saved.is_some();
    let mut saved = saved.unwrap_or_else(|| {
        Saved::new(Importing {
            seed: IdSeed::random(),
            stored_types: Default::default(),
            numbers_every_value: true,
            is_loaded: false,
            is_finished: false,
        })
    });
    if !is_resumed && destination.exists() && inputs.iter().any(Input::may_be_untyped) {
        saved.job.stored_types = sink::stored_types(session, &import.write.namespace).await?;
    }
    let rejects = Rejects::new(&import.rejects, &saved.run)?;
    let on_reject = match import.write.order {
        Order::UntilRefusal => {
            OnReject::Stop("Every record before it is written, and none after it".into())
        }
        _ => OnReject::Keep(if is_resumed { rejects.resume()? } else { rejects }),
    };
    let mut reading = import.files.reading.clone();
    reading.typing.stored.clone_from(&saved.job.stored_types);
    reading.typing.replaces_stored = import.write.replaces;
    reading.skips_values_without_records = !saved.job.numbers_every_value;
    // Release 0.1 took every quote, and its checkpoint counts the rows that it found so.
    if !saved.job.numbers_every_value {
        reading.layout.quotes = Quotes::Always;
    }
    let mut tracker =
        Tracker::new(saved, store.as_mut(), on_reject).limited_to(import.shaping.rate);
    if is_resumed {
        destination.open(session, &mut tracker).await?;
        if tracker.saved.job.is_finished {
            trace::note(
                "the checkpoint says that this import has finished; nothing more was written",
            );
            return tracker.summary().print(SUMMARY).and(tracker.verdict());
        }
        trace::note(format_args!(
            "resuming after {}",
            plural(tracker.saved.summary.read, "record")
        ));
    }
    let checked = async {
        let inputs = Inputs::survey_and_report(inputs, reading, stages).await?;
        destination.adopt_names(session, &inputs.survey.columns).await?;
        if import.is_dry_run {
            checks::dry_run(&import, session, &destination, &inputs).await?;
        } else if !is_resumed {
            checks::before_writing(&import, session, &mut destination, &inputs).await?;
        }
        Ok(inputs)
    };
    let inputs = checked.await.map_err(|error: Error| error.then("Nothing was written"))?;
    if import.is_dry_run {
        return Ok(());
    }

    let _shield = signal::Shield::up();
    let mut tracker = tracker.showing(Progress::new(inputs.size()), "record");
    let written = async {
        if !is_resumed {
            destination.open(session, &mut tracker).await?;
        }
        if !tracker.saved.job.is_loaded {
            let sink = &mut destination.sink(session, &tracker).await?;
            pipeline::run(FileSource::of(inputs), stages, sink, &mut tracker).await?;
        }
        destination.finish(session, &mut tracker).await
    };
    let written = match written.await {
        Err(error) => Err(destination.abandon(session, error).await),
        Ok(()) => tracker.verdict(),
    };
    written.and(tracker.summary().print(SUMMARY))
}
