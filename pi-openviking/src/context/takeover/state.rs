//! What takeover remembers between requests, in `~/.pi/openviking/active-context/`. It holds no content.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::config::{Env, read_state, write_state};
use crate::recording::sync::state_key;

/// The model's limits, and the size of the system prompt with the tool definitions.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ModelWindow {
    pub context_window: u64,
    pub max_tokens: u64,
    pub prompt_bytes: u64,
}

impl ModelWindow {
    pub fn usable(self) -> u64 {
        self.context_window.saturating_sub(self.max_tokens)
    }
}

/// The original extension's state file, which names the checkpoint that replaces the history.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ActiveContextFile {
    pub checkpoint_id: String,
    pub raw_tail_start_event_id: String,
}

/// The checkpoint that the model has been getting, and the id of the leaf at which it first got it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ActiveCheckpoint {
    pub checkpoint_id: String,
    pub since: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TakeoverState {
    /// The window of the last request.
    pub window: ModelWindow,
    pub epoch: Option<ActiveCheckpoint>,
    #[serde(skip)]
    pub context: Option<ActiveContextFile>,
}

/// The two state files of a session: the original extension's, and ours beside it.
pub fn paths(env: &Env, session_id: &str) -> [PathBuf; 2] {
    let user = env.storage_user(session_id).unwrap_or("default".into());
    let key = state_key("pi-openviking/active-context", env, &user, session_id);
    ["json", "epoch.json"].map(|ending| env.home.join("active-context").join(format!("{key}.{ending}")))
}

fn write(path: &Path, value: &impl Serialize) -> Result<()> {
    write_state(path, format!("{}\n", serde_json::to_string(value)?).as_bytes())
}

impl TakeoverState {
    pub fn load(env: &Env, session_id: &str) -> Self {
        let [context, own] = paths(env, session_id);
        Self { context: read_state(&context), ..read_state(&own).unwrap_or_default() }
    }

    pub fn save(&self, env: &Env, session_id: &str, before: &Self) -> Result<()> {
        let [context, own] = paths(env, session_id);
        match &self.context {
            now if *now == before.context => {}
            Some(now) => write(&context, now)?,
            None => fs_err::remove_file(context)?,
        }
        if (self.window, &self.epoch) == (before.window, &before.epoch) { Ok(()) } else { write(&own, self) }
    }
}
