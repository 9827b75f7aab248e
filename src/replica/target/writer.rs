//! Writing to the target so that a run that has been superseded changes nothing.
//!
//! Wherever it can, it writes in a transaction, and makes sure of its claim on the checkpoint just
//! before the commit. A new run takes the claim and then ends the old run's sessions. So a
//! transaction that passed the check has either committed by then or is rolled back.

use std::sync::Arc;
use std::time::Instant;

use super::Write;
use super::statements::{Replacing, Sequence, send};
use crate::checkpoint::{Claim, CollectionCheckpoint, Superseded};
use crate::error::{Error, Result};
use crate::format::json::OwnedValue;
use crate::mongo::Namespace;
use crate::mongo::classify::{self, code};
use crate::mongo::server::Server;
use crate::mongo::session::{Session, TransactionRetries};
use crate::mongo::write::Counts;
use crate::replica::side::Parts;

/// Finding a refused document costs several transactions, so more than this in a batch need another remedy.
const FEW_REFUSALS: usize = 16;

/// A document that the target does not take, as things stand.
pub struct Refusal {
    pub source: Namespace,
    pub id: OwnedValue,
    pub error: Error,
}

/// The cause of an error that dropping the target's indexes for a while would cure.
#[derive(Debug, thiserror::Error)]
#[error("the indexes of the target of {0} refuse documents")]
pub struct Crowded(pub Namespace);

#[derive(Default)]
pub struct Written {
    pub counts: Counts,
    pub refusals: Vec<Refusal>,
}

impl Written {
    fn count(&mut self, writes: &[Write]) {
        for write in writes {
            match (write.old, write.new) {
                (None, _) => self.counts.inserted += 1,
                (_, None) => self.counts.deleted += 1,
                _ => self.counts += Counts { matched: 1, modified: 1, ..Counts::default() },
            }
        }
    }

    fn refuse(&mut self, write: &Write, error: Error) -> Result<()> {
        let (route, id) = (&write.target.route, write.source_id());
        let error = route.about(id, error);
        match self.refusals.len() >= FEW_REFUSALS {
            true if error.has_code(code::FAILED_VALIDATION) => return Err(error),
            true if write.target.may_rebuild_indexes => {
                return Err(error.caused_by(Crowded(route.source.clone())));
            }
            _ => self.refusals.push(Refusal { source: route.source.clone(), id: id.into(), error }),
        }
        Ok(())
    }
}

/// A checkpoint, and the part of its state that is to commit with the writes.
pub type Seal<'a> = (&'a CollectionCheckpoint, &'a serde_json::Value);

#[derive(Clone)]
pub struct TargetWriter {
    pub server: Arc<Server>,
    pub claim: Option<Claim>,
}

impl TargetWriter {
    /// Writes all that a transaction can hold in one, or returns `None` having written none of that.
    pub async fn write_whole(
        &self,
        writes: &[Write<'_>],
        seal: Option<Seal<'_>>,
    ) -> Result<Option<Written>> {
        let (atomic, others): (Vec<_>, Vec<_>) =
            writes.iter().copied().partition(|it| it.target.allows_transactions);
        let mut written = Written::default();
        self.write_directly(&others, Sequence::Grouped, &mut written).await?;
        if !written.refusals.is_empty() || self.transact_either_way(&atomic, seal).await?.is_some()
        {
            return Ok(None);
        }
        written.count(&atomic);
        Ok(Some(written))
    }

    /// Writes all that the target takes. The order of `writes` is kept only outside a transaction,
    /// where a reader can see it.
    pub async fn write(&self, writes: &[Write<'_>], sequence: Sequence) -> Result<Written> {
        let (mut atomic, others): (Vec<_>, Vec<_>) =
            writes.iter().copied().partition(|it| it.target.allows_transactions);
        let mut written = Written::default();
        self.write_directly(&others, sequence, &mut written).await?;
        atomic.sort_by_key(|write| (write.new.is_some(), write.old.is_none()));
        let mut parts = Parts::of(&atomic);
        while let Some(part) = parts.next() {
            match (self.transact_either_way(part, None).await?, part) {
                (None, _) => written.count(part),
                (Some(error), [only]) if classify::is_about_record(&error) => {
                    written.refuse(only, error)?
                }
                (Some(_), [_]) => self.write_directly(part, sequence, &mut written).await?,
                (Some(_), _) => parts.halve(part),
            }
        }
        Ok(written)
    }

    /// Returns why these writes cannot be one transaction, if they cannot.
    async fn transact_either_way(
        &self,
        writes: &[Write<'_>],
        seal: Option<Seal<'_>>,
    ) -> Result<Option<Error>> {
        let may_swap =
            writes.len() > 1 && writes.iter().any(|it| it.old.is_some() && it.new.is_some());
        match self.transact(writes, Replacing::InPlace, seal).await? {
            Some(error) if may_swap && error.has_code(code::DUPLICATE_KEY) => {
                self.transact(writes, Replacing::ByDeleting, seal).await
            }
            outcome => Ok(outcome),
        }
    }

    async fn transact(
        &self,
        writes: &[Write<'_>],
        replacing: Replacing,
        seal: Option<Seal<'_>>,
    ) -> Result<Option<Error>> {
        if writes.is_empty() && seal.is_none() {
            return Ok(None);
        }
        let mut retries = TransactionRetries::new(self.server.retry, "Give a smaller -BATCHPOLICY");
        loop {
            let (started, mut transaction) =
                (Instant::now(), Session::transaction(&self.server).await?);
            let work = async {
                if let Some((_, refusal)) =
                    send(&mut transaction, writes, replacing, Sequence::Grouped).await?.pop()
                {
                    return Err(refusal);
                }
                match seal {
                    Some((checkpoint, patch)) => checkpoint.patch_in(&mut transaction, patch).await,
                    None => self.check_claim().await,
                }
            };
            let work = work.await;
            let Err(error) = transaction.end(work).await else { return Ok(None) };
            if let Err(error) = retries.pause(error, started.elapsed()).await {
                let is_unfit = classify::is_about_record(&error)
                    || classify::is_too_large(&error)
                    || classify::was_evicted(&error)
                    || error.has_code(code::NOT_IN_TRANSACTION);
                return if is_unfit && !error.is_in_doubt() { Ok(Some(error)) } else { Err(error) };
            }
        }
    }

    async fn write_directly(
        &self,
        writes: &[Write<'_>],
        sequence: Sequence,
        written: &mut Written,
    ) -> Result<()> {
        if writes.is_empty() {
            return Ok(());
        }
        let mut targets: Vec<_> = writes.iter().map(|write| &write.target.route.target).collect();
        targets.dedup();
        let work = async {
            let session = &mut Session::for_writing(&self.server).await?;
            let refused = send(session, writes, Replacing::InPlace, sequence).await?;
            let again: Vec<_> = refused.iter().map(|(index, _)| writes[*index]).collect();
            let mut still = send(session, &again, Replacing::ByDeleting, Sequence::Grouped).await?;
            // An outdated document is better than none, where its values are still free.
            let undo = |(index, _): &(usize, Error)| Write {
                old: None,
                new: again[*index].old,
                ..again[*index]
            };
            send(
                session,
                &Vec::from_iter(still.iter().map(undo)),
                Replacing::InPlace,
                Sequence::Grouped,
            )
            .await?;
            still.iter_mut().for_each(|(index, _)| *index = refused[*index].0);
            Ok(still)
        };
        let mut is_written = vec![true; writes.len()];
        for (index, error) in self.outside_transaction(&targets, work).await? {
            is_written[index] = false;
            written.refuse(&writes[index], error)?;
        }
        written.count(&Vec::from_iter(
            writes.iter().zip(is_written).filter(|(_, it)| *it).map(|(write, _)| *write),
        ));
        Ok(())
    }

    /// Runs work that no transaction can hold. If another run has taken over by the end of it, that
    /// one is told to repair these targets.
    pub async fn outside_transaction<T>(
        &self,
        targets: &[&Namespace],
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let Some(claim) = &self.claim else { return work.await };
        claim.check().await?;
        let outcome = work.await;
        if let Err(error) = claim.check().await {
            for target in
                targets.iter().filter(|_| error.cause::<Superseded>().is_some()).collect::<Vec<_>>()
            {
                claim.confess(&target.to_string()).await?;
            }
            return Err(error);
        }
        outcome
    }

    async fn check_claim(&self) -> Result<()> {
        match &self.claim {
            Some(claim) => claim.check().await.map(drop),
            None => Ok(()),
        }
    }
}
