//! Context takeover: near the window's limit, a checkpoint stands in for the history that it covers.
//!
//! It works from Pi's file and this machine's copies of the checkpoints, so a request never waits for a
//! server. It only names entries: the messages themselves stay Pi's, with the user's edits applied.

mod archives;
mod block;
mod candidates;
mod compaction;
#[cfg(test)]
mod properties;
mod request;
mod splice;
mod state;

use std::path::Path;

use anyhow::Result;
use shared::Observer;

pub use self::archives::archive_text;
use self::candidates::Situation;
pub use self::compaction::{Compacted, Compacting};
pub use self::request::Standing;
pub use self::splice::Splice;
use self::state::State;
pub use self::state::{Window, paths};
use crate::config::env::Env;
use crate::context::checkpoint::{Chain, summarised_edits};
use crate::session::outline::Outline;
use crate::session::{Leaf, Session};

/// A session at one moment.
pub struct Moment<'a> {
    env: &'a Env,
    session: Session,
    branch: Vec<usize>,
    state: State,
}

impl<'a> Moment<'a> {
    pub fn open(env: &'a Env, file: &Path, leaf: &Leaf) -> Result<Self> {
        let session = env.open_session(file)?;
        Ok(Self { env, branch: session.branch(leaf)?, state: State::load(env, session.id()), session })
    }

    fn with<T>(&self, window: Window, decide: impl FnOnce(&Situation) -> Result<T>) -> Result<T> {
        let (env, id) = (self.env, self.session.id());
        let outline = Outline::of(&self.session, &self.branch)?;
        let chain = Chain::load(env, &self.session, &self.branch, None)?;
        let (settings, state) =
            ((env.config.takeover, env.config.archive), State { window, ..self.state.clone() });
        decide(&Situation::new(&outline, &chain, settings, &state, |archive| {
            summarised_edits(env, id, archive)
        }))
    }

    /// The view for the request that Pi is about to make. A move is stored before it is made.
    pub fn view(&self, window: Window, observer: &dyn Observer) -> Result<Option<Splice>> {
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

    pub fn compaction(&self, window: Window, compacting: Compacting) -> Result<Option<Compacted<Splice>>> {
        let compacted = self.with(window, |it| {
            Ok(match it.for_compaction(compacting)? {
                Some(Compacted::Resume(view)) => Some(Compacted::Resume(Splice::of(it.outline, view)?)),
                Some(Compacted::Answer(answer)) => Some(Compacted::Answer(answer)),
                None => None,
            })
        })?;
        let outcome = if matches!(compacted, Some(Compacted::Answer(_))) { "checkpoint" } else { "pi" };
        self.env.log.for_session(self.session.id()).decision("compaction", outcome, &[]);
        Ok(compacted)
    }

    /// What the next request would get, with the model of the last one.
    pub fn standing(&self) -> Result<Standing> {
        self.with(self.state.window, |it| Ok(it.for_request()?.1))
    }
}
