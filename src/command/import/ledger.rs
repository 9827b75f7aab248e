//! What an import has done so far. Counts, rejects and the checkpoint advance together, over
//! the records that the server has acknowledged in order.

use std::io::Read;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Import;
use crate::bulk::{Parcel, Written};
use crate::checkpoint::{Checkpoint, Identity};
use crate::error::{Error, IoContext, Result, plural};
use crate::format::input::Input;
use crate::format::table::column::StoredTypes;
use crate::mongo::ids::IdSeed;
use crate::mongo::write::{Counts, Order};
use crate::rejects::Rejects;
use crate::runtime::trace;

const SAVE_EVERY: Duration = Duration::from_millis(250);
/// How many parcels one save announces, so that few need a save of their own.
const ANNOUNCED_PARCELS: u64 = 16;

#[derive(Clone, Serialize, Deserialize)]
pub struct State {
    pub run: String,
    pub seed: IdSeed,
    pub stored_types: StoredTypes,
    /// The records below this number are written or rejected.
    pub read: u64,
    /// None from this number on has been sent.
    pub sent: u64,
    pub counts: Counts,
    pub rejected: u64,
    /// Only the staging collection's rename is left.
    pub is_loaded: bool,
    pub is_finished: bool,
}

pub struct Ledger {
    pub state: State,
    pub is_resumed: bool,
    checkpoint: Option<Checkpoint>,
    saved: Instant,
    rejects: Rejects,
    stops: bool,
    /// Set once a parcel has failed. Later ones count in the summary, but a checkpoint may not pass the gap.
    at_gap: Option<State>,
}

fn identity(import: &Import, inputs: &[Input]) -> Result<Identity> {
    let mut settings = vec![
        format!("{:?} {} {}", import.mode, import.key.0.join(","), import.replaces).into_bytes(),
        import.files.spelt.clone().into_bytes(),
    ];
    for input in inputs {
        let reading = format!("read {}", input.name);
        let mut file = input.reopen().cannot(&reading)?.ok_or_else(|| {
            Error::usage("-CHECKPOINT resumes files, and cannot read a pipe again")
        })?;
        let (mut digest, mut buffer) = (Sha256::new(), vec![0; 256 * 1024]);
        while let count @ 1.. = file.read(&mut buffer).cannot(&reading)? {
            digest.update(&buffer[..count]);
        }
        settings.push(digest.finalize().to_vec());
    }
    Ok(Identity::new(format!("import into {}", import.namespace), settings))
}

impl Ledger {
    pub fn open(import: &Import, inputs: &[Input]) -> Result<Self> {
        let opened = import
            .checkpoint
            .as_ref()
            .map(|path| Checkpoint::open::<State>(path, identity(import, inputs)?))
            .transpose()?;
        let (checkpoint, saved) =
            opened.map_or((None, None), |(checkpoint, saved)| (Some(checkpoint), saved));
        let is_resumed = saved.is_some();
        let state = saved.unwrap_or_else(|| State {
            run: Rejects::new_run(),
            seed: IdSeed::random(),
            stored_types: StoredTypes::new(),
            read: 0,
            sent: 0,
            counts: Counts::default(),
            rejected: 0,
            is_loaded: false,
            is_finished: false,
        });
        if is_resumed && !state.is_finished {
            trace::note(format_args!("resuming after {}", plural(state.read, "record")));
        }
        let rejects = Rejects::new(&import.rejects, state.run.clone(), is_resumed)?;
        Ok(Self {
            state,
            is_resumed,
            checkpoint,
            saved: Instant::now(),
            rejects,
            stops: import.order == Order::UntilRefusal,
            at_gap: None,
        })
    }

    pub fn save(&mut self) -> Result<()> {
        self.rejects.sync()?;
        self.saved = Instant::now();
        self.checkpoint.as_ref().map_or(Ok(()), |checkpoint| {
            checkpoint.save(self.at_gap.as_ref().unwrap_or(&self.state))
        })
    }

    /// Lets a later run know that these records may be stored.
    pub fn will_send(&mut self, parcel: &Parcel) -> Result<()> {
        if parcel.end <= self.state.sent || self.checkpoint.is_none() {
            return Ok(());
        }
        self.state.sent = parcel.end + ANNOUNCED_PARCELS * parcel.len() as u64;
        self.save()
    }

    pub fn acknowledge(&mut self, written: Result<Written>) -> Result<()> {
        let before = (self.state.read, self.state.counts, self.state.rejected);
        let outcome = written.and_then(|written| self.count(written));
        if outcome.is_err() {
            let (read, counts, rejected) =
                if self.stops { (self.state.read, self.state.counts, 0) } else { before };
            self.at_gap.get_or_insert_with(|| State {
                read,
                counts,
                rejected,
                ..self.state.clone()
            });
        }
        outcome?;
        if self.checkpoint.is_some() && self.saved.elapsed() > SAVE_EVERY {
            self.save()
        } else {
            Ok(())
        }
    }

    fn count(&mut self, written: Written) -> Result<()> {
        self.state.counts += written.counts;
        if let Some(first) = written.rejects.first().filter(|_| self.stops) {
            self.state.read = first.origin.number;
            return Err(first.error().then("Every record before it is written, and none after it"));
        }
        self.state.read += written.records;
        self.state.rejected += written.rejects.len() as u64;
        // Past a gap, a resumed run rejects them again, in their order.
        let is_kept = self.at_gap.is_none() || self.checkpoint.is_none();
        written.rejects.iter().filter(|_| is_kept).try_for_each(|reject| self.rejects.add(reject))
    }

    /// Skipped records are deletes that found nothing.
    pub fn summary(&self) -> String {
        let State { read, counts, rejected, .. } = &self.state;
        let skipped = read.saturating_sub(counts.affected() + rejected);
        format!(
            r#"{},"read":{read},"skipped":{skipped},"rejected":{rejected}}}"#,
            counts.to_string().trim_end_matches('}')
        )
    }

    pub fn verdict(&self) -> Result<()> {
        self.rejects.verdict(self.state.rejected, "record")
    }
}
