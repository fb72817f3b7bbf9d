//! The session for which an agent's hook last ran in each folder.
//!
//! An MCP call names no session, so the server takes it to be from this one. `status` shows the newest.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use shared::Places;
use shared::tool_table::CallerSession;

use crate::config::{Home, read_state, session_tag, write_state};
use crate::session::Agent;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastTurn {
    pub session_id: String,
    pub file: Option<PathBuf>,
    pub at: String,
    /// Why the hook gave nothing.
    pub failure: Option<String>,
}

fn folder(places: &Places, agent: Agent) -> PathBuf {
    Home::new(places).agents().join(agent.name())
}

fn path(places: &Places, agent: Agent) -> PathBuf {
    folder(places, agent).join(session_tag(&places.project.to_string_lossy()))
}

impl LastTurn {
    pub(super) fn save(&self, places: &Places, agent: Agent) -> Result<()> {
        write_state(&path(places, agent), &serde_json::to_vec(self)?)
    }

    pub fn session(places: &Places, agent: Agent) -> CallerSession {
        let last = read_state::<Self>(&path(places, agent));
        last.map(|it| CallerSession { id: Some(it.session_id), file: it.file, leaf: None })
            .unwrap_or_default()
    }

    /// The newest in any folder.
    pub(super) fn newest(places: &Places, agent: Agent) -> Option<Self> {
        let files = folder(places, agent).read_dir().ok()?.flatten();
        files.filter_map(|file| read_state::<Self>(&file.path())).max_by(|a, b| a.at.cmp(&b.at))
    }
}
