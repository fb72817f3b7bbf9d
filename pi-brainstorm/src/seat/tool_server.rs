//! The reading tools as an MCP server, through which Claude Code, Codex and Gemini CLI see the project.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use chat::agent::{ToolServer, ToolServerInput};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use shared::tool_table::{ToolDefinition, ToolReply, ToolTable};
use shared::{Places, Problem};

use super::pi_agent::ToolOutput;
use super::project_view::{self, ProjectView};
use crate::config::{Participant, READING_TOOLS};

/// The agent starts the server in another folder and with few of our variables, so it is told our places.
#[derive(Serialize, Deserialize)]
struct ServerSettings {
    project: PathBuf,
    home: PathBuf,
    agent_dir: PathBuf,
    tools: Vec<String>,
}

/// How an agent starts the server with the tools of `who`. It is `None` for a seat without any.
pub fn for_seat(who: &Participant, places: &Places) -> Result<Option<ToolServer>> {
    let tools: Vec<String> = super::granted_tools(who).into_iter().map(str::to_owned).collect();
    if let Some(tool) = tools.iter().find(|tool| !READING_TOOLS.contains(&tool.as_str())) {
        anyhow::bail!("an `agent` can have only the tools {}, and not {tool}", READING_TOOLS.join(", "));
    }
    if tools.is_empty() {
        return Ok(None);
    }
    let Places { project, home, agent_dir, .. } = places.clone();
    let settings = serde_json::to_value(ServerSettings { project, home, agent_dir, tools })?;
    Ok(Some(ToolServer { program: std::env::current_exe()?, subcommand: "seat-tools", settings }))
}

/// The tools that the file `input` grants.
pub fn table(input: &Path, places: &Places) -> Result<ToolTable> {
    let input = std::fs::read(input).with_context(|| format!("cannot read {}", input.display()))?;
    let ToolServerInput::<ServerSettings> { settings, tokens } = serde_json::from_slice(&input)?;
    let mut places = places.in_project(&settings.project);
    (places.home, places.agent_dir) = (settings.home, settings.agent_dir);
    let (project, room) = (ProjectView::new(&places), Arc::new(Mutex::new(tokens)));
    let granted = READING_TOOLS.into_iter().filter(|name| settings.tools.iter().any(|tool| tool == name));
    Ok(ToolTable(granted.map(|name| definition(name, project.clone(), room.clone())).collect()))
}

/// `room` is the tokens that are left for the results of all tools.
fn definition(name: &'static str, project: ProjectView, room: Arc<Mutex<usize>>) -> ToolDefinition {
    let (description, schema) = project_view::description_and_schema(name);
    let tool = ToolDefinition::new(name, description, schema, move |_, arguments: &Value| {
        let text = project.run_tool(name, arguments).map_err(|why| Problem::new("refused", why))?;
        let mut room = room.lock().unwrap();
        let output = ToolOutput { text, room: *room }.fitted();
        *room = output.room;
        Ok(ToolReply { text: output.text, ..ToolReply::default() })
    });
    tool.read_only()
}
