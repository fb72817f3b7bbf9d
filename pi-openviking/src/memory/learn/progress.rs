//! How far each session has been read, and the stretches that are left. The files are in `learning/read/`.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use shared::files;

use super::due::{clear_due, is_due};
use crate::chat_model::TOKENS_PER_CALL;
use crate::config::retry_state::RetryFile;
use crate::config::{Env, read_state, session_tag, write_state};
use crate::memory::Memory;
use crate::session::{Agent, Session, SessionHeader};

/// A stretch ends with its turn, unless that would make it longer than this.
const LONGEST_STRETCH: u64 = 30_000;
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// The last entry that was read, on each branch.
    read: Vec<String>,
    /// The result of the last call until it is in the store, so that a kill does not cost that call again.
    pub unsaved: Vec<Memory>,
}

fn path(env: &Env, session_id: &str) -> PathBuf {
    env.home.learning().join("read").join(format!("{}.json", session_tag(session_id)))
}

impl Progress {
    /// A fork in Pi has its parent's entries under the same ids, so it starts from where its parent was read to.
    pub fn load(env: &Env, header: &SessionHeader) -> Self {
        let of_parent = || {
            let parent =
                SessionHeader::read_any(header.parent.as_ref().filter(|_| header.agent == Agent::Pi)?)
                    .ok()?;
            Some(Self { unsaved: Vec::new(), ..read_state(&path(env, &parent.id))? })
        };
        read_state(&path(env, &header.id)).or_else(of_parent).unwrap_or_default()
    }

    pub fn save(&self, env: &Env, session_id: &str) -> Result<()> {
        write_state(&path(env, session_id), &serde_json::to_vec(self)?)
    }

    pub fn mark_read(&mut self, session: &Session, branch: &[usize]) {
        self.read.retain(|id| session.tree.find(id).is_none_or(|index| !branch.contains(&index)));
        self.read.extend(branch.last().map(|&index| session.tree.id(index).to_owned()));
    }

    /// The positions on `branch` that are unread, in a range for each call. The last few tokens wait until the
    /// session `is_over`.
    pub fn stretches(&self, session: &Session, branch: &[usize], is_over: bool) -> Vec<Range<usize>> {
        let shared_with = |id: &String| {
            let other = session.tree.branch(session.tree.find(id));
            other.iter().zip(branch).take_while(|(a, b)| a == b).count()
        };
        let first = self.read.iter().map(shared_with).max().unwrap_or(0);
        let (mut stretches, mut start, mut tokens) = (Vec::new(), first, 0);
        for (at, &index) in branch.iter().enumerate().skip(first) {
            let entry = &session.entries()[index];
            if tokens >= LONGEST_STRETCH || (tokens >= TOKENS_PER_CALL && entry.is_prompt()) {
                stretches.push(start..at);
                (start, tokens) = (at, 0);
            }
            tokens += u64::from(entry.tokens);
        }
        if start < branch.len() && (is_over || tokens >= TOKENS_PER_CALL) {
            stretches.push(start..branch.len());
        }
        stretches
    }
}

/// Deletes what learning keeps of a purged session.
pub fn erase_session(env: &Env, session_id: &str) -> Result<()> {
    RetryFile::of_learning(env, session_id).clear();
    clear_due(env, session_id).and(files::remove(&path(env, session_id)))
}

/// Whether a model has read a session to its end, so that the memories have all that it decided.
pub fn has_been_read(env: &Env, session_id: &str) -> bool {
    path(env, session_id).exists() && !is_due(env, session_id)
}
