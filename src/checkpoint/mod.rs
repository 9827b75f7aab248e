//! Where a job keeps how far it has come: in a file, or in a document that commits with its writes.

mod claim;
mod collection;
mod file;
mod identity;
pub mod journal;
pub mod sealed;

use std::path::Path;

pub use claim::{Claim, Superseded};
pub use collection::{BACKFILLS, CollectionCheckpoint};
pub use file::{Checkpoint, parse, pin_clock, to_text};
pub use identity::Identity;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

/// Unique, and in the order of time.
pub fn new_run_id() -> String {
    bson::oid::ObjectId::new().to_hex()
}

pub enum Store {
    File(Checkpoint),
    Collection(Box<CollectionCheckpoint>),
}

impl Store {
    /// Takes the file's lock, and gives the state that was saved last.
    pub fn open<S: DeserializeOwned>(path: &Path, identity: Identity) -> Result<(Self, Option<S>)> {
        Checkpoint::open(path, identity).map(|(file, state)| (Self::File(file), state))
    }

    pub fn identity(&mut self) -> &mut Identity {
        match self {
            Self::File(checkpoint) => &mut checkpoint.identity,
            Self::Collection(checkpoint) => &mut checkpoint.identity,
        }
    }

    /// The state in a collection, which another run may still own. A file is this run's already.
    pub async fn peek<S: DeserializeOwned>(&self) -> Result<Option<S>> {
        let Self::Collection(checkpoint) = self else { return Ok(None) };
        Ok(file::state_in(&checkpoint.peek().await?))
    }

    /// Takes the checkpoint over and reads it.
    pub async fn claim<S: DeserializeOwned>(&mut self) -> Result<Option<S>> {
        match self {
            Self::File(checkpoint) => checkpoint.read(),
            Self::Collection(checkpoint) => checkpoint.claim().await,
        }
    }

    /// Takes the checkpoint over to start the same job afresh, and reads what it can of it.
    pub async fn claim_to_replace<S: DeserializeOwned>(&mut self) -> Result<Option<S>> {
        match self {
            Self::File(checkpoint) => checkpoint.read_to_replace(),
            Self::Collection(checkpoint) => Ok(file::state_in(&checkpoint.take_over().await?)),
        }
    }

    /// For a job whose settings may change: makes its own the checkpoint that it had with other
    /// settings, which is one for the same deployments whose state `is_related`. A file that the
    /// user has named is not looked for in its folder.
    pub async fn inherit<S: DeserializeOwned>(
        &mut self,
        searches_folder: bool,
        is_related: impl Fn(&S) -> bool,
    ) -> Result<()> {
        let identity = self.identity().clone();
        let inherit = |text: &[u8]| {
            file::state_in(text).filter(&is_related).and_then(|_| file::reassigned(text, &identity))
        };
        match self {
            Self::File(checkpoint) => checkpoint.inherit(searches_folder, inherit),
            Self::Collection(checkpoint) => checkpoint.inherit(inherit).await,
        }
    }

    /// A file needs none: its lock keeps a second run out for as long as the first lives.
    pub fn claim_of_collection(&self) -> Option<Claim> {
        match self {
            Self::File(_) => None,
            Self::Collection(checkpoint) => Some(checkpoint.claim.clone()),
        }
    }

    pub async fn save<S: Serialize>(&mut self, state: &S) -> Result<()> {
        match self {
            Self::File(checkpoint) => checkpoint.save(state),
            Self::Collection(checkpoint) => checkpoint.save(state).await,
        }
    }

    pub async fn remove(self) -> Result<()> {
        match self {
            Self::File(checkpoint) => checkpoint.remove(),
            Self::Collection(checkpoint) => checkpoint.remove().await,
        }
    }
}

fn only_one(mut checkpoints: Vec<String>) -> Result<Option<String>> {
    if checkpoints.len() > 1 {
        return Err(Error::usage(format!(
            "this job overlaps those of several checkpoints: {}",
            checkpoints.join(", ")
        ))
        .then("Remove all but one of them, and give -RELOAD"));
    }
    Ok(checkpoints.pop())
}
