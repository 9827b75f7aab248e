//! Taking the checkpoint over, and dealing with what earlier runs and other clients do to the target.

use super::options::CheckpointPlace;
use super::state::{Setup, State};
use super::target::prepare::is_instance;
use super::target::schema::unless_unfit;
use super::{Replica, start_over};
use crate::error::Result;
use crate::format::raw;
use crate::mongo::key::any_of;
use crate::mongo::session::{Session, reserved};
use crate::mongo::write::{Order, Statement, Writer, deletion};
use crate::mongo::{Namespace, catalog, fetch};
use crate::runtime::trace;

impl Replica<'_> {
    /// Makes the checkpoint this run's, and ends what earlier ones have left running. Gives its state.
    pub(super) async fn take_over(&mut self) -> Result<Option<State>> {
        let (target, setup) = (&self.ends.target, self.setup());
        // A transaction of theirs may hold the checkpoint itself.
        let holders = match self.has_saved {
            true => self.state.sessions.clone(),
            false => self.store.peek::<State>().await?.map_or_default(|state| state.sessions),
        };
        reserved::end(target, &holders).await?;
        if !self.has_saved {
            let is_default = matches!(self.options.checkpoint, CheckpointPlace::Default);
            let shares_a_pair = |state: &State| {
                let Some(earlier) =
                    state.setup.as_ref().filter(|it| !is_default || it.hosts == setup.hosts)
                else {
                    return false;
                };
                let target =
                    |setup: &Setup, source| setup.mapping.destination(source).map(|to| to.target);
                let mut copied =
                    state.collections.iter().filter(|(_, tracked)| tracked.is_copied());
                copied.any(|(source, _)| {
                    target(earlier, source).is_some_and(|it| Some(it) == target(&setup, source))
                })
            };
            self.store.inherit(is_default, shares_a_pair).await?;
        }
        let saved: Option<State> = if self.is_reloading() {
            self.store.claim_to_replace().await?
        } else {
            self.store.claim().await?
        };
        trace::info(format_args!("took over the checkpoint"));
        let Some(state) = saved else { return Ok(None) };
        reserved::end(target, &state.sessions).await?;
        if !state.sessions.is_empty() && self.writer.claim.is_none() {
            self.await_majority(&state).await?;
        }
        Ok(Some(state))
    }

    /// What an earlier run wrote without an answer could still be rolled back after this one has seen
    /// it. Even a write that changes nothing waits until a majority has all that came before it.
    async fn await_majority(&self, state: &State) -> Result<()> {
        let Some(to) =
            state.collections.keys().find_map(|source| self.options.mapping.destination(source))
        else {
            return Ok(());
        };
        let none = any_of("_id", &[]);
        let statement =
            deletion(|out| raw::elements(&none).for_each(|(key, test)| raw::put(out, key, test)));
        let session = &mut Session::for_writing(&self.ends.target).await?;
        let mut writer = Writer { session, namespace: &to.target, order: Order::Any };
        unless_unfit(writer.write_again_if_lost(Statement::DeleteMany, &[&statement]).await)
            .map(drop)
    }

    /// A superseded run may have written outside a transaction after all, and has then said where.
    pub(super) async fn repair_after_earlier_runs(&mut self) -> Result<()> {
        let Some(claim) = self.writer.claim.clone() else { return Ok(()) };
        for name in claim.check().await? {
            let Ok(target) = name.parse::<Namespace>() else { continue };
            let leads_there = |source: &&Namespace| {
                self.options.mapping.destination(source).is_some_and(|to| to.target == target)
            };
            match self.state.collections.keys().find(leads_there).cloned() {
                Some(source) if self.state.tracked(&source).is_copied() => {
                    let tracked = self.state.tracked(&source);
                    tracked.load_again();
                    tracked.load.iter_mut().for_each(|load| load.resets_schema |= load.replaces);
                    self.save().await?;
                }
                None if self.options.may_create() => self.drop_if_empty(&target).await?,
                _ => {}
            }
            claim.forget(&name).await?;
        }
        Ok(())
    }

    async fn drop_if_empty(&self, target: &Namespace) -> Result<()> {
        let session = &mut Session::for_writing(&self.ends.target).await?;
        let is_view = catalog::describe(session, target).await?.is_some_and(|it| it.is_view());
        if is_view || fetch::first(session, target, &Default::default()).await?.is_none() {
            catalog::drop(session, target).await?;
        }
        Ok(())
    }

    /// Starts over if a target has been dropped, or disturbed by a superseded run.
    pub(super) async fn check_targets(&self) -> Result<()> {
        if let Some(claim) = &self.writer.claim
            && let Some(name) = claim.check().await?.first()
        {
            return Err(start_over(format!("an earlier run has written to {name}")));
        }
        let found = self.ends.target_catalog().await?;
        for (source, target) in &self.targets {
            let (name, tracked) = (&target.route.target, self.state.collections.get(source));
            if !found
                .get(name)
                .zip(tracked)
                .is_some_and(|(found, tracked)| is_instance(found, &tracked.target_uuid))
            {
                return Err(start_over(format!("{name} was dropped or replaced")));
            }
        }
        Ok(())
    }
}
