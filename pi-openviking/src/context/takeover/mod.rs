//! Context takeover: near the window's limit, a checkpoint replaces the history that it covers.
//!
//! It works from Pi's file and this machine's copies of the checkpoints, so a request never waits for a
//! server. It only names entries: the messages themselves stay Pi's, with the user's edits applied.

mod archive_text;
mod block;
mod candidates;
mod compaction;
#[cfg(test)]
mod property_tests;
mod request;
mod splice;
mod state;

use std::path::Path;

use anyhow::Result;
use shared::Observer;

pub use self::archive_text::archive_text;
use self::candidates::TakeoverFacts;
pub use self::compaction::{CompactionAnswer, PendingCompaction};
pub use self::request::TakeoverStatus;
pub use self::splice::Splice;
use self::state::TakeoverState;
pub use self::state::{ModelWindow, paths};
use crate::config::Env;
use crate::context::checkpoint::{CheckpointChain, summarised_edits};
use crate::session::pi::outline::Outline;
use crate::session::{Leaf, Session};

/// A session's branch and takeover state, as they were when it was opened.
pub struct SessionSnapshot<'a> {
    env: &'a Env,
    session: Session,
    branch: Vec<usize>,
    state: TakeoverState,
}

impl<'a> SessionSnapshot<'a> {
    pub fn open(env: &'a Env, file: &Path, leaf: &Leaf) -> Result<Self> {
        let session = env.open_session(file)?;
        let (branch, state) = (session.branch(leaf)?, TakeoverState::load(env, session.id()));
        Ok(Self { env, session, branch, state })
    }

    fn with_facts<T>(
        &self,
        window: ModelWindow,
        decide: impl FnOnce(&TakeoverFacts) -> Result<T>,
    ) -> Result<T> {
        let (env, id) = (self.env, self.session.id());
        let outline = Outline::of(&self.session, &self.branch)?;
        let chain = CheckpointChain::load(env, &self.session, &self.branch, None)?;
        let (settings, state) =
            ((env.config.takeover, env.config.archive), TakeoverState { window, ..self.state.clone() });
        decide(&TakeoverFacts::new(&outline, &chain, settings, &state, |archive| {
            summarised_edits(env, id, archive)
        }))
    }

    /// The view for the request that Pi is about to make. A switch of checkpoint is saved before Pi gets it.
    pub fn view(&self, window: ModelWindow, observer: &dyn Observer) -> Result<Option<Splice>> {
        // Pi has not written its leaf yet, so nothing is known about this request.
        if self.branch.is_empty() {
            return Ok(None);
        }
        let (view, status, state) = self.with_facts(window, |facts| {
            let (view, status, state) = facts.for_request()?;
            Ok((view.map(|view| Splice::of(facts.outline, view)).transpose()?, status, state))
        })?;
        // Without saved state the next request may switch early, which is better than sending the whole
        // history now.
        if let Err(error) = state.save(self.env, self.session.id(), &self.state) {
            observer.warn(&format!("{error:#}"));
        }
        let moved = state.epoch != self.state.epoch;
        let data = [("eligibility", status.eligibility.into()), ("moved", moved.into())];
        self.env.log.for_session(self.session.id()).decision("takeover", status.sees, &data);
        Ok(view)
    }

    pub fn compaction(
        &self,
        window: ModelWindow,
        pending: PendingCompaction,
    ) -> Result<Option<CompactionAnswer<Splice>>> {
        let answer = self.with_facts(window, |facts| {
            Ok(match facts.for_compaction(pending)? {
                Some(CompactionAnswer::Resume(view)) => {
                    Some(CompactionAnswer::Resume(Splice::of(facts.outline, view)?))
                }
                Some(CompactionAnswer::Answer(answer)) => Some(CompactionAnswer::Answer(answer)),
                None => None,
            })
        })?;
        let outcome = if matches!(answer, Some(CompactionAnswer::Answer(_))) { "checkpoint" } else { "pi" };
        self.env.log.for_session(self.session.id()).decision("compaction", outcome, &[]);
        Ok(answer)
    }

    /// What the next request would get, assuming the same model as the last one.
    pub fn status(&self) -> Result<TakeoverStatus> {
        self.with_facts(self.state.window, |facts| Ok(facts.for_request()?.1))
    }
}
