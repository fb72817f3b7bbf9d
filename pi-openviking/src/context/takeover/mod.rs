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
use self::compaction::CompactionAnswer::{Answer, Resume};
pub use self::compaction::{CompactionAnswer, PendingCompaction};
pub use self::request::TakeoverStatus;
pub use self::splice::Splice;
use self::state::TakeoverState;
pub use self::state::{ModelWindow, paths};
use crate::config::Env;
use crate::context::checkpoint::{self, CheckpointChain, summarised_edits};
use crate::session::pi::outline::Outline;
use crate::session::{Leaf, Session};

/// The window of the model that last answered in this session, which is all zeroes before its first request.
pub fn last_window(env: &Env, session_id: &str) -> ModelWindow {
    TakeoverState::load(env, session_id).window
}

/// A session's branch and takeover state, as they were when it was opened.
pub struct SessionTakeover<'a> {
    env: &'a Env,
    session: Session,
    branch: Vec<usize>,
    state: TakeoverState,
}

impl<'a> SessionTakeover<'a> {
    pub fn open(env: &'a Env, file: &Path, leaf: &Leaf) -> Result<Self> {
        let session = env.open_session(file)?;
        let (branch, state) = (session.branch(leaf)?, TakeoverState::load(env, session.id()));
        Ok(Self { env, session, branch, state })
    }

    fn facts(&self, window: ModelWindow) -> Result<TakeoverFacts<'_>> {
        let (env, state) = (self.env, TakeoverState { window, ..self.state.clone() });
        let outline = Outline::of(&self.session, &self.branch)?;
        let chain = CheckpointChain::load(env, &self.session, &self.branch, None)?;
        let edits = |archive_id: &str| summarised_edits(env, self.session.id(), archive_id);
        Ok(TakeoverFacts::new(outline, chain, (env.config.takeover, env.config.archive), state, edits))
    }

    /// The view for the request that Pi is about to make. A switch of checkpoint is saved before Pi gets it.
    pub fn view(&self, window: ModelWindow, observer: &dyn Observer) -> Result<Option<Splice>> {
        // Pi has not written its leaf yet, so nothing is known about this request.
        if self.branch.is_empty() {
            return Ok(None);
        }
        let facts = self.facts(window)?;
        let (view, status, state) = facts.for_request()?;
        let view = view.map(|view| Splice::of(&facts.outline, view)).transpose()?;
        // Without saved state the next request may switch early. Sending the whole history now is worse.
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
        let facts = self.facts(window)?;
        let (outcome, answer) = match facts.for_compaction(pending)? {
            Some(Answer(answer)) => ("checkpoint", Some(Answer(answer))),
            Some(Resume(view)) => ("pi", Some(Resume(Splice::of(&facts.outline, view)?))),
            None => ("pi", None),
        };
        self.env.log.for_session(self.session.id()).decision("compaction", outcome, &[]);
        Ok(answer)
    }

    /// Whether there is a checkpoint, and so may soon be a part of the session that the model has to ask for.
    pub fn has_checkpoints(&self) -> bool {
        checkpoint::folder(self.env, self.session.id()).exists()
    }

    /// What the next request would get, assuming the same model as the last one.
    pub fn status(&self) -> Result<TakeoverStatus> {
        Ok(self.facts(self.state.window)?.for_request()?.1)
    }
}
