//! Writing by a key such as `Cust No.`, which no filter of a write can name. Each batch looks its
//! keys up, and then writes by `_id`.

use std::collections::{HashMap, HashSet};

use super::key::{Fingerprint, identity, put_equals};
use super::lookup;
use super::method::{Method, Mode};
use super::write::{Order, Outcome, Statement, Writer};
use crate::error::Result;
use crate::format::documents::Documents;
use crate::format::json::OwnedValue;
use crate::format::raw;

impl Writer<'_> {
    pub(super) async fn apply_by_literal_key(
        &mut self,
        method: &Method,
        batch: &Documents,
        keys: &[Option<Fingerprint>],
        maybe_stored: bool,
    ) -> Result<Outcome> {
        let all: Vec<_> = (0..batch.len()).collect();
        let key_of: Vec<_> = batch.iter().map(|(it, _)| identity(method.key.values(it))).collect();
        let mut ids: HashMap<&[u8], OwnedValue> = HashMap::new();
        let found = |index: usize, stored: &[u8]| {
            ids.extend(raw::get(stored, "_id").map(|id| (&key_of[index][..], id.into())))
        };
        lookup::stored_for(self.session, self.namespace, method, batch, &all, found).await?;
        let (mut pending, mut outcome) = (all.clone(), Outcome::default());
        pending.retain(|index| method.mode.inserts() || ids.contains_key(&key_of[*index][..]));
        while !pending.is_empty()
            && (self.order != Order::UntilRefusal || outcome.refusals.is_empty())
        {
            let is_stored = |index: &usize| ids.contains_key(&key_of[*index][..]);
            let mut seen = HashSet::new();
            let mut is_new = |index: &usize| !is_stored(index) && seen.insert(&key_of[*index]);
            // In any order, all the new go first. Otherwise each run of one sort goes in turn.
            let new: Vec<_> = match self.order {
                Order::Any => pending.extract_if(.., |index| is_new(index)).collect(),
                _ => {
                    let count = pending.iter().take_while(|index| is_new(index)).count();
                    pending.drain(..count).collect()
                }
            };
            if !new.is_empty() {
                let inserted =
                    self.insert_new(method, batch, keys, &new, maybe_stored, &mut outcome).await;
                inserted.map_err(|error| self.after(&outcome, error))?;
                ids.extend(outcome.created.drain(..).map(|(index, id)| (&key_of[index][..], id)));
                continue;
            }
            let count = pending.iter().take_while(|index| is_stored(index)).count();
            let (run, mut statements) =
                (Vec::from_iter(pending.drain(..count)), Documents::default());
            for index in &run {
                let filter =
                    |out: &mut Vec<u8>| put_equals(out, "_id", ids[&key_of[*index][..]].view());
                statements.push_with(batch.origin(*index), |out| {
                    method.push_statement_for_stored(batch.document(*index), filter, out)
                });
            }
            let kind = if method.mode == Mode::Delete {
                Statement::DeleteOne
            } else {
                Statement::UpdateOne
            };
            let order = if self.order == Order::Any { Order::Kept } else { self.order };
            let mut writer = Writer { session: self.session, namespace: self.namespace, order };
            let written = writer.write_again_if_lost(kind, &statements.documents()).await;
            outcome.absorb(written.map_err(|error| self.after(&outcome, error))?, &run);
        }
        Ok(outcome)
    }
}
