//! What a model is given without asking: a brief when its session starts, and a block for each prompt.
//!
//! Both come from this machine. A server adds what it finds by meaning, under one deadline, and any failure of it
//! counts as a miss that `status` explains.

mod block;
mod brief;
mod for_prompt;
mod given;
mod handoff;
mod overruling;
mod past_sessions;
mod server_query;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use shared::Problem;
use shared::tool_table::CallerSession;

pub use self::block::{RecallBlock, escape_tags, tokens};
pub use self::brief::brief;
pub use self::for_prompt::for_prompt;
pub use self::server_query::{RecallMisses, try_again};
use crate::config::Env;
use crate::history::{IndexingBudget, OpenedIndex, SearchScope};
use crate::openviking::client::Health;

/// What the caller knows of the server already.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reachability {
    #[default]
    Unknown,
    Down,
    Up(Health),
}

/// How long a request may take.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Urgency {
    /// No prompt is waiting, so there is time to index every past session and to retry a server that timed out.
    Patient,
    /// A prompt of Pi's waits, and Pi shows that.
    #[default]
    Prompt,
    /// Another agent stands still until its hook has answered, so nothing is waited for, not even a server.
    Hook,
}

impl Urgency {
    /// What a waiting prompt leaves unindexed, a background process indexes.
    fn indexing(self) -> IndexingBudget {
        match self {
            Self::Patient => IndexingBudget::Complete,
            Self::Prompt => IndexingBudget::UpTo(4 << 20),
            Self::Hook => IndexingBudget::UpTo(256 << 10),
        }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RecallRequest {
    pub prompt: String,
    pub session_id: Option<String>,
    pub session_file: Option<PathBuf>,
    /// The brief and the blocks that the model has in its context, oldest first.
    pub sent: String,
    /// Blocks from so long ago that their memories may be given again. They still get their corrections.
    pub sent_long_ago: String,
    #[serde(rename = "link")]
    pub reachability: Reachability,
    #[serde(skip)]
    pub urgency: Urgency,
    /// The longest block that the agent passes on whole, if it has a limit.
    #[serde(skip)]
    pub max_bytes: Option<usize>,
    #[serde(skip)]
    pub index: OpenedIndex,
}

impl RecallRequest {
    /// This repository's other sessions.
    fn scope(&self) -> SearchScope<'_> {
        SearchScope { except: self.session_id.as_deref(), ..SearchScope::default() }
    }

    fn session(&self) -> CallerSession {
        CallerSession { id: self.session_id.clone(), file: self.session_file.clone(), leaf: None }
    }

    /// Whether a prompt's block has given the model the entry at `uri`. The brief has only the ends of its turn.
    fn has_sent_excerpt(&self, uri: &str) -> bool {
        self.sent.lines().any(|line| line.starts_with("- [") && line.contains(uri))
    }

    /// Whether the settings leave this request without any memory.
    fn is_barred(&self, env: &Env) -> bool {
        env.inactive_in(&env.places.project).is_some()
            || (env.isolates_sessions() && self.session_id.is_none())
    }

    /// Whether there is a server to ask, though it may be down.
    pub fn has_server(&self, env: &Env) -> bool {
        self.urgency != Urgency::Hook
            && (matches!(self.reachability, Reachability::Up(_)) || env.has_server())
    }
}

#[derive(Debug, Default, Serialize)]
pub struct RecallResult {
    /// The text to inject.
    pub block: Option<String>,
    /// One line that tells the user what the block holds.
    pub summary: Option<String>,
    /// Why the server gave no answer.
    pub miss: Option<Problem>,
}
