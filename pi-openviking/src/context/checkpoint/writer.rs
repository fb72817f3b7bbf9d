//! Who writes checkpoints, and when a session is long enough to need them.

use crate::chat_model::ModelChoice;
use crate::config::retry_state::RetryFile;
use crate::config::{ChatModelSetting, Env, state_dir, write_state};
use crate::context::takeover;
use crate::session::Session;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CheckpointWriter {
    Nobody,
    /// The server's own chat model.
    Server,
    /// The model of [`ModelChoice`], which this machine calls.
    Model,
}

impl CheckpointWriter {
    pub fn of(env: &Env) -> Self {
        let is_unset = matches!(env.config.chat_model, ChatModelSetting::Unset);
        match ModelChoice::of(env) {
            ModelChoice::None => Self::Nobody,
            _ if !is_unset => Self::Model,
            ModelChoice::Session if !env.has_server() || server_lacks_model(env) => Self::Model,
            _ if env.has_server() => Self::Server,
            _ => Self::Nobody,
        }
    }

    /// Whether it writes the checkpoints of this branch unasked. The user's own model does so only once takeover is
    /// near, from half of the window that Pi last reported.
    pub fn is_due(self, env: &Env, session: &Session, branch: &[usize]) -> bool {
        if self != Self::Model {
            return self == Self::Server;
        }
        let (window, settings) = (takeover::last_window(env, session.id()), env.config.takeover);
        let tokens: u64 = branch.iter().map(|&index| u64::from(session.entries()[index].tokens)).sum();
        let limit = match settings.context_token_threshold {
            0 => window.usable(),
            chosen => chosen.min(window.usable()),
        };
        settings.enabled
            && window.usable() >= env.config.archive.least_window()
            && tokens + window.prompt_bytes / 4 >= limit / 2
    }
}

const HAS_MODEL: &str = "has-chat-model";

pub(super) fn note_server_has_model(env: &Env) -> anyhow::Result<()> {
    write_state(&state_dir(env).join(HAS_MODEL), b"")
}

/// A server does not say whether it has a chat model, so one that has just failed and never written a checkpoint
/// counts as having none. An outage of a model that works must not move the bill to the user's own.
fn server_lacks_model(env: &Env) -> bool {
    RetryFile::of_model(env).is_pausing() && !state_dir(env).join(HAS_MODEL).exists()
}
