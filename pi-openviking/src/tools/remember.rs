//! Stores a fact, and says which sessions will recall it.

use anyhow::Result;
use serde_json::json;

use super::{Caller, ToolReport};

pub const DEFAULT_CATEGORY: &str = "general";

pub fn remember(caller: &Caller, content: &str, category: &str) -> Result<ToolReport> {
    let stored = caller.memory()?.remember(content, category)?;
    let scope = match caller.env.config.session_scoped_memory {
        Some(true) => "this session",
        _ if stored.all_projects => "all projects",
        _ => "this project",
    };
    let masked = if stored.masked { "\nA credential in it was masked." } else { "" };
    Ok(ToolReport { fields: json!(stored), text: format!("Remembered for {scope}: {}{masked}", stored.uri) })
}
