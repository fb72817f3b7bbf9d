//! Who uses a tool or its command, and the memory that they may reach.

use anyhow::Result;
use shared::Observer;
use shared::tool_table::CallerSession;

use crate::config::Env;
use crate::memory::{Memory, ServerContact};
use crate::openviking::client::CONNECT_DEADLINE;

pub struct Caller<'a> {
    pub env: Env,
    pub observer: &'a dyn Observer,
    pub session: CallerSession,
    /// A model reads only this repository's sessions, and nothing that was removed or forgotten.
    pub is_model: bool,
}

impl Caller<'_> {
    pub fn memory(&self) -> Result<Memory<'_>> {
        // The extension passes on the server's last health report, which saves a request.
        let health = self.env.places.var("PI_OPENVIKING_HEALTH").and_then(|it| serde_json::from_str(it).ok());
        let contact = health.map_or(ServerContact::Within(CONNECT_DEADLINE, None), ServerContact::Reported);
        Memory::open(&self.env, contact, &self.env.places.project, &self.session)
    }

    pub(super) fn check_active(&self) -> Result<()> {
        Ok(Memory::check_active(&self.env, &self.env.places.project)?)
    }
}
