//! Who uses a tool or its command, and the memory that they may reach.

use anyhow::Result;
use shared::Observer;
use shared::tool_table::CallerSession;

use crate::config::Env;
use crate::memory::server::{ServerContact, ServerMemory};
use crate::memory::{Actor, ProjectMemory};
use crate::openviking::client::CONNECT_DEADLINE;

pub struct Caller<'a> {
    pub env: Env,
    pub observer: &'a dyn Observer,
    pub session: CallerSession,
    /// A model reads only this repository's sessions, and nothing that was removed or forgotten.
    pub is_model: bool,
    /// Who changes memories. A user who names a session to read as it does is still the user here.
    pub actor: Actor,
}

impl Caller<'_> {
    pub fn memory(&self) -> Result<ProjectMemory<'_>> {
        ProjectMemory::open(&self.env, &self.env.places.project, &self.session)
    }

    /// As [`Self::memory`], or the memories of every project as one.
    pub fn memory_of(&self, all_projects: bool) -> Result<ProjectMemory<'_>> {
        if all_projects {
            self.actor.check_is_user("see the memories of other projects")?;
        }
        if all_projects && self.env.config.enabled {
            ProjectMemory::of_all_projects(&self.env)
        } else {
            self.memory()
        }
    }

    pub(super) fn server(&self) -> Result<ServerMemory<'_>> {
        // The extension passes on the server's last health report, which saves a request.
        let health = self.env.places.var("PI_OPENVIKING_HEALTH").and_then(|it| serde_json::from_str(it).ok());
        let contact = health.map_or(ServerContact::Within(CONNECT_DEADLINE, None), ServerContact::Reported);
        ServerMemory::open(&self.env, contact, &self.env.places.project, &self.session)
    }

    pub(super) fn check_active(&self) -> Result<()> {
        Ok(self.env.check_active(&self.env.places.project)?)
    }
}
