//! Stores a fact or a resource, and says what became of it.

use anyhow::Result;
use serde_json::json;
use shared::Problem;

use super::{Caller, ToolReport};
use crate::openviking::managed_server;

impl Caller<'_> {
    pub fn remember(&self, content: &str, category: &str) -> Result<ToolReport> {
        let stored = self.memory()?.remember(content, category)?;
        let scope = match self.env.config.session_scoped_memory {
            Some(true) => "this session",
            _ if stored.all_projects => "all projects",
            _ => "this project",
        };
        let masked = if stored.masked { "\nA credential in it was masked." } else { "" };
        let text = format!("Remembered for {scope}: {}{masked}", stored.uri);
        Ok(ToolReport { fields: json!(stored), text })
    }

    /// Has the server fetch and index a web page or a repository.
    pub fn add_resource(&self, url: &str, reason: &str, wait: bool) -> Result<ToolReport> {
        // The server's chat model needs the login to summarise the resource, which is stored either way.
        if let Err(error) = managed_server::renew_login(&self.env) {
            self.observer.warn(&Problem::describe(&error).with_hint());
        }
        let uri = self.memory()?.add_resource(url, reason, wait)?;
        let later = if wait { "" } else { "\nThe server indexes it in the background." };
        Ok(ToolReport { fields: json!({ "uri": uri }), text: format!("Added: {uri}{later}") })
    }
}
