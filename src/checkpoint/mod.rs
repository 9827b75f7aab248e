//! Where a job keeps how far it has come: in a file, or in a document that commits with its writes.

mod collection;
mod file;
mod identity;
pub mod journal;
pub mod sealed;

use std::path::Path;

pub use collection::{BACKFILLS, CollectionCheckpoint};
pub use file::{Checkpoint, parse, pin_clock, to_text};
pub use identity::Identity;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Result;
use crate::mongo::session::Session;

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

    /// Takes the checkpoint over and reads it.
    pub async fn claim<S: DeserializeOwned>(&mut self) -> Result<Option<S>> {
        match self {
            Self::File(checkpoint) => checkpoint.read(),
            Self::Collection(checkpoint) => checkpoint.claim().await,
        }
    }

    /// Takes the checkpoint over to start the same job afresh.
    pub async fn claim_unread(&mut self) -> Result<()> {
        match self {
            Self::File(checkpoint) if checkpoint.is_for_another_job()? => {
                checkpoint.read::<serde::de::IgnoredAny>().map(drop)
            }
            Self::File(_) => Ok(()),
            Self::Collection(checkpoint) => checkpoint.take_over().await.map(drop),
        }
    }

    pub async fn save<S: Serialize>(&mut self, state: &S) -> Result<()> {
        match self {
            Self::File(checkpoint) => checkpoint.save(state),
            Self::Collection(checkpoint) => checkpoint.save(state).await,
        }
    }

    /// A transaction that has saved `state`, if the checkpoint can be part of one.
    pub async fn begin<S: Serialize>(&mut self, state: &S) -> Result<Option<Session>> {
        let Self::Collection(checkpoint) = self else { return Ok(None) };
        let mut transaction = checkpoint.begin().await?;
        checkpoint.save_in(&mut transaction, state).await?;
        Ok(Some(transaction))
    }

    pub async fn remove(self) -> Result<()> {
        match self {
            Self::File(checkpoint) => checkpoint.remove(),
            Self::Collection(checkpoint) => checkpoint.remove().await,
        }
    }
}
