//! Stores a fact or a resource, and says what became of it.

use anyhow::Result;
use serde_json::json;
use shared::Problem;

use super::{Caller, ToolReport};
use crate::memory::{Actor, KINDS, Memory, NewMemory, Remembered, Scope};
use crate::openviking::managed_server;

impl Caller<'_> {
    pub fn remember(&self, new: &NewMemory) -> Result<ToolReport> {
        let Remembered { memory, retired, similar, masked, flaws } =
            self.memory()?.remember(new, self.actor)?;
        for flaw in &flaws {
            self.observer.warn(flaw);
        }
        let all_projects = memory.scope == Scope::preferences();
        let scope = match memory.scope.session_tag() {
            Some(_) => "this session",
            None if all_projects => "all projects",
            None => "this project",
        };
        let mut lines = vec![format!("Remembered for {scope}: {}", memory.uri())];
        if !KINDS.contains(&&*memory.kind) {
            lines.push(format!(
                "Its kind `{}` counts as a fact. The others are: {}.",
                memory.kind,
                KINDS.join(", ")
            ));
        }
        lines.extend(masked.then(|| "A credential in it was masked.".into()));
        lines.extend(retired.iter().map(|memory| format!("Retired {}", memory.headline())));
        if !similar.is_empty() {
            let how = if self.actor == Actor::User { "--replaces ID" } else { "`replaces` set to its id" };
            lines.push(format!("These are similar. If it contradicts one, remember it again with {how}:"));
            lines.extend(similar.iter().map(|memory| format!("  {}", memory.headline())));
        }
        let listed =
            |all: &[Memory]| all.iter().map(|it| json!({ "id": it.id, "text": it.text })).collect::<Vec<_>>();
        let fields = json!({
            "id": memory.id, "uri": memory.uri(), "similar": listed(&similar), "retired": listed(&retired),
            "allProjects": all_projects, "masked": masked,
        });
        Ok(ToolReport { fields, text: lines.join("\n") })
    }

    /// Has the server fetch and index a web page or a repository.
    pub fn add_resource(&self, url: &str, reason: &str, wait: bool) -> Result<ToolReport> {
        // The server's chat model needs the login to summarise the resource, which is stored either way.
        if let Err(error) = managed_server::renew_login(&self.env) {
            self.observer.warn(&Problem::describe(&error).with_hint());
        }
        let uri = self.server()?.add_resource(url, reason, wait)?;
        let later = if wait { "" } else { "\nThe server indexes it in the background." };
        Ok(ToolReport { fields: json!({ "uri": uri }), text: format!("Added: {uri}{later}") })
    }
}
