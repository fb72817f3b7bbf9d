//! Which other agents the user has connected. Each has a file in `agents/`, which is also the user's consent.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use shared::Places;
use shared::files::{self, WriteMode};

use super::{Home, read_state};
use crate::session::Agent;
use crate::session::discovery::{self, SessionFolder};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Connection {
    pub version: u8,
    /// The agent's own folder. A variable may have moved it, and other agents do not pass that variable on.
    pub home: PathBuf,
    pub hooks_file: PathBuf,
    pub servers_file: PathBuf,
    /// Our binary, as it was registered.
    pub program: PathBuf,
    /// The agent's own program may be run to learn from its sessions.
    pub learns: bool,
    /// The files, and the objects and lists in them, that were there and empty before. `disconnect` leaves these.
    #[serde(default)]
    pub found_empty: Vec<String>,
}

pub struct Connections(Vec<(Agent, Connection)>);

fn path(home: &Home, agent: Agent) -> PathBuf {
    home.agents().join(agent.name()).with_extension("json")
}

impl Connections {
    /// An agent whose file is damaged counts as not connected.
    pub fn load(home: &Home) -> Self {
        Self(
            Agent::OTHERS
                .into_iter()
                .filter_map(|agent| Some((agent, read_state(&path(home, agent))?)))
                .collect(),
        )
    }

    /// Stores a connection, or with `None` ends it.
    pub fn save(home: &Home, agent: Agent, connection: Option<&Connection>) -> Result<()> {
        let Some(connection) = connection else { return files::remove(&path(home, agent)) };
        files::create_private_dir(&home.agents())?;
        files::write_through_link(&path(home, agent), &serde_json::to_vec(connection)?, WriteMode::Secret)
    }

    pub fn get(&self, agent: Agent) -> Option<&Connection> {
        self.0.iter().find(|it| it.0 == agent).map(|it| &it.1)
    }

    /// Whether models may be given this agent's sessions.
    pub fn includes(&self, agent: Agent) -> bool {
        agent == Agent::Pi || self.get(agent).is_some()
    }

    /// The folders in which `agents` keep their sessions.
    pub fn session_folders(&self, places: &Places, agents: &[Agent]) -> Vec<SessionFolder> {
        let of_agent = |&agent: &Agent| {
            if agent == Agent::Pi {
                return discovery::pi_folders(places);
            }
            let homes = std::iter::once(agent.home(places)).chain(self.get(agent).map(|it| it.home.clone()));
            homes.flat_map(|home| discovery::folders_in(agent, &home)).collect()
        };
        agents.iter().flat_map(of_agent).collect()
    }
}
