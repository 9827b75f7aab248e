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
use crate::batch::{Origin, off_thread};
use crate::bulk::{self, Loader, Packer, Parcel};
use crate::connect::Target;
use crate::error::{Error, Kind, Result, plural};
use crate::format::input::Survey;
use crate::mongo::Namespace;
use crate::mongo::key::Key;
use crate::mongo::keyed::{Method, Mode};
use crate::mongo::server::Server;
use crate::mongo::session::Session;
use crate::mongo::write::Order;
use crate::progress::Progress;
use crate::retry::RetryPolicy;
use crate::{signal, trace};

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
    let (method, in_doubt_until) = (Arc::new(method), ledger.state.sent);
    let mut parcels = read(survey, method.clone(), ledger.state.read);
    let mut loader = Loader::new(server, &destination.namespace, method, import.threads);
    let (mut waiting, mut has_more, mut failure) = (None::<Parcel>, true, None);
    loop {
        if let Some(parcel) =
            waiting.take_if(|parcel| failure.is_none() && loader.has_room_for(parcel))
        {
            match destination
                .make_room(server, import, parcel.end)
                .await
                .and_then(|()| ledger.will_send(&parcel))
            {
                Ok(()) => {
                    let maybe_stored = parcel.end - (parcel.len() as u64) < in_doubt_until;
                    loader.start(parcel, maybe_stored);
                }
                Err(error) => failure = Some(error),
            }
        }
        let reads = has_more && failure.is_none();
        if loader.is_idle() && (failure.is_some() || (!has_more && waiting.is_none())) {
            return failure.map_or(Ok(()), Err);
        }
        tokio::select! {
            () = signal::raised(), if reads => failure = Some(Error::interrupted()),
            next = parcels.recv(), if reads && waiting.is_none() => match next {
                Some(Ok((parcel, position))) => {
                    progress.set(position, plural(parcel.end, "record"));
                    waiting = Some(parcel);
                }
                Some(Err(error)) => failure = Some(error),
                None => has_more = false,
            },
            Some(written) = loader.next() => if let Err(error) = ledger.acknowledge(written) {
                // An unknown outcome outweighs whatever else went wrong.
                failure = failure.filter(|_| error.kind != Kind::OutcomeUnknown).or(Some(error));
            },
        }
    }
}
