//! Context takeover: near the window's limit, a checkpoint stands in for the history that it covers.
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
use crate::config::env::Env;
use crate::context::checkpoint::{CheckpointChain, summarised_edits};
use crate::session::pi::outline::Outline;
use crate::session::{Leaf, Session};

/// A session at one moment.
pub struct SessionSnapshot<'a> {
    env: &'a Env,
    session: Session,
    branch: Vec<usize>,
    state: TakeoverState,
}

impl<'a> SessionSnapshot<'a> {
    pub fn open(env: &'a Env, file: &Path, leaf: &Leaf) -> Result<Self> {
        let session = env.open_session(file)?;
        Ok(Self {
            env,
            branch: session.branch(leaf)?,
            state: TakeoverState::load(env, session.id()),
            session,
        })
    }

    fn with<T>(&self, window: ModelWindow, decide: impl FnOnce(&TakeoverFacts) -> Result<T>) -> Result<T> {
        let (env, id) = (self.env, self.session.id());
        let outline = Outline::of(&self.session, &self.branch)?;
        let chain = CheckpointChain::load(env, &self.session, &self.branch, None)?;
        let (settings, state) =
            ((env.config.takeover, env.config.archive), TakeoverState { window, ..self.state.clone() });
        decide(&TakeoverFacts::new(&outline, &chain, settings, &state, |archive| {
            summarised_edits(env, id, archive)
        }))
    }

    /// The view for the request that Pi is about to make. A move is stored before it is made.
    pub fn view(&self, window: ModelWindow, observer: &dyn Observer) -> Result<Option<Splice>> {
        // Pi's leaf is not on disk, so nothing is known of this request.
        if self.branch.is_empty() {
            return Ok(None);
        }
        let (view, standing, state) = self.with(window, |it| {
            let (view, standing, state) = it.for_request()?;
            Ok((view.map(|view| Splice::of(it.outline, view)).transpose()?, standing, state))
        })?;
        // Without its state the next request may move early, which is less harm than the whole history now.
        if let Err(error) = state.save(self.env, self.session.id(), &self.state) {
            observer.warn(&format!("{error:#}"));
        }
        let data = [
            ("eligibility", standing.eligibility.into()),
            ("moved", (state.epoch != self.state.epoch).into()),
        ];
        self.env.log.for_session(self.session.id()).decision("takeover", standing.sees, &data);
        Ok(view)
    }

    pub fn compaction(
        &self,
        window: ModelWindow,
        compacting: PendingCompaction,
    ) -> Result<Option<CompactionAnswer<Splice>>> {
        let compacted = self.with(window, |it| {
            Ok(match it.for_compaction(compacting)? {
                Some(CompactionAnswer::Resume(view)) => {
                    Some(CompactionAnswer::Resume(Splice::of(it.outline, view)?))
                }
                Some(CompactionAnswer::Answer(answer)) => Some(CompactionAnswer::Answer(answer)),
                None => None,
            })
        })?;
        let outcome =
            if matches!(compacted, Some(CompactionAnswer::Answer(_))) { "checkpoint" } else { "pi" };
        self.env.log.for_session(self.session.id()).decision("compaction", outcome, &[]);
        Ok(compacted)
    }

    /// What the next request would get, with the model of the last one.
    pub fn standing(&self) -> Result<TakeoverStatus> {
        self.with(self.state.window, |it| Ok(it.for_request()?.1))
    }
}
