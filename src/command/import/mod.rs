//! `import`: files into a collection.

mod ledger;
mod target;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ledger::Ledger;
use target::Destination;
use tokio::sync::mpsc;

use super::{Files, print_line};
use crate::bulk::{self, Loader, Packer, Parcel, Tracker, Written};
use crate::connect::Target;
use crate::error::{Error, Result, plural};
use crate::format::documents::Origin;
use crate::format::input::Survey;
use crate::mongo::Namespace;
use crate::mongo::key::Key;
use crate::mongo::method::{Method, Mode};
use crate::mongo::server::Server;
use crate::mongo::session::Session;
use crate::mongo::write::Order;
use crate::runtime::progress::Progress;
use crate::runtime::retry::RetryPolicy;
use crate::runtime::task::off_thread;
use crate::runtime::{signal, trace};

pub struct Import {
    pub target: Target,
    pub retry: RetryPolicy,
    pub namespace: Namespace,
    pub files: Files,
    pub mode: Mode,
    pub key: Key,
    pub order: Order,
    pub threads: usize,
    pub creates_index: bool,
    pub replaces: bool,
    pub allows_empty: bool,
    pub rejects: PathBuf,
    pub checkpoint: Option<PathBuf>,
}

pub async fn run(import: Import) -> Result<()> {
    let server = Server::connect(&import.target, import.retry).await?;
    server.require_primary().await?;
    let mut session = Session::for_writing(&server).await?;
    let mut destination = Destination::check(&mut session, &import).await?;
    let files = import.files.clone();
    let inputs = off_thread(move || files.open(false)).await?;
    let mut ledger = Ledger::open(&import, &inputs)?;
    if ledger.state.is_finished {
        trace::note("the checkpoint says that this import has finished; nothing more was written");
        print_line(ledger.summary())?;
        return ledger.verdict();
    }
    // A resumed run must choose the types that the first did, not those of what it stored.
    if !ledger.is_resumed
        && destination.exists()
        && inputs.iter().any(|input| input.may_be_untyped())
    {
        ledger.state.stored_types = bulk::stored_types(&mut session, &import.namespace).await?;
    }
    let mut reading = import.files.reading.clone();
    reading.typing.stored.clone_from(&ledger.state.stored_types);
    reading.typing.replaces_stored = import.replaces;
    let survey = off_thread(move || Survey::of(inputs, reading))
        .await
        .map_err(|error| error.then("Nothing was written"))?;
    super::report_survey(&survey);

    let _shield = signal::Shield::up();
    let written = async {
        let method = destination.prepare(&mut session, &import, &mut ledger).await?;
        if !ledger.state.is_loaded {
            load(&server, &import, &mut destination, method, survey, &mut ledger).await?;
        }
        destination.finish(&mut session, &import, &mut ledger).await
    };
    let written = written.await;
    let saved = ledger.save();
    let written = match written.and(saved) {
        Err(error) => Err(destination.abandon(&mut session, &import, error).await),
        done => done,
    };
    let printed = print_line(ledger.summary());
    written.and(ledger.verdict()).and(printed)
}

/// Reads on a thread of its own, from the record `first` on. Each parcel comes with the bytes read so far.
fn read(survey: Survey, method: Arc<Method>, first: u64) -> mpsc::Receiver<Result<(Parcel, u64)>> {
    let (queue, parcels) = mpsc::channel(1);
    std::thread::spawn(move || {
        let stops = method.order == Order::UntilRefusal;
        let (mut packer, mut number) = (Packer::new(method), 0);
        survey.inputs.iter().for_each(|input| input.position.store(0, Ordering::Relaxed));
        let send = |parcel| {
            let position =
                survey.inputs.iter().map(|input| input.position.load(Ordering::Relaxed)).sum();
            queue.blocking_send(Ok((parcel, position))).map_err(|_| Error::interrupted())
        };
        let read = survey.read(|file, line, record| {
            number += 1;
            if number <= first {
                return Ok(());
            }
            let is_good = packer.add(file, Origin { number: number - 1, line }, record);
            if packer.is_full() || (stops && !is_good) { send(packer.take()) } else { Ok(()) }
        });
        let rest = packer.take();
        // A receiver that has gone has an error of its own.
        let _ = (!rest.is_empty()).then(|| send(rest));
        if let Err(error) = read {
            let _ = queue.blocking_send(Err(error));
        }
    });
    parcels
}

async fn load(
    server: &Arc<Server>,
    import: &Import,
    destination: &mut Destination,
    method: Method,
    survey: Survey,
    ledger: &mut Ledger,
) -> Result<()> {
    let progress = Progress::new(survey.inputs.iter().map(|input| input.size()).sum());
    let method = Arc::new(method);
    let parcels = read(survey, method.clone(), ledger.state.read);
    let loader = Loader::new(server, &destination.namespace, method, import.threads);
    bulk::pump(
        loader,
        parcels,
        &mut Loading {
            server,
            import,
            destination,
            in_doubt_until: ledger.state.sent,
            ledger,
            progress,
        },
    )
    .await
}

struct Loading<'a> {
    server: &'a Arc<Server>,
    import: &'a Import,
    destination: &'a mut Destination,
    ledger: &'a mut Ledger,
    /// An earlier run may have sent the records below this number.
    in_doubt_until: u64,
    progress: Progress,
}

impl Tracker<u64> for Loading<'_> {
    async fn will_send(&mut self, parcel: &Parcel, position: &u64) -> Result<bool> {
        self.progress.set(*position, plural(parcel.end, "record"));
        self.destination.make_room(self.server, self.import, parcel.end).await?;
        self.ledger.will_send(parcel)?;
        Ok(parcel.end - (parcel.len() as u64) < self.in_doubt_until)
    }

    async fn acknowledge(&mut self, written: Result<Written>, _: u64) -> Result<()> {
        self.ledger.acknowledge(written)
    }
}
