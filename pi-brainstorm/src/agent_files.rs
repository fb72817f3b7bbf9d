//! Writes the agent files in `<agent dir>/agents/` that subagent extensions use. Meetings need none.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use shared::Places;
use shared::files::{self, WriteMode};
use shared::folder::LARGEST_FILE;

use crate::config::{Participant, Via};
use crate::record::names;

/// A file that holds this is ours to overwrite; any other is the user's.
const MARKER: &str = "<!-- managed-by: pi-brainstorm -->";
const AGENTS: &str = "agents";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum SyncAction {
    Create,
    Update,
    Unchanged,
    /// The file has no marker, and is never touched.
    Unmanaged,
}

#[derive(Debug, Serialize)]
pub struct AgentFile {
    pub name: String,
    pub path: PathBuf,
    pub action: SyncAction,
    #[serde(skip)]
    text: String,
}

impl AgentFile {
    pub fn needs_writing(&self) -> bool {
        matches!(self.action, SyncAction::Create | SyncAction::Update)
    }
}

/// What a sync would do. Only a participant that is reached through Pi can be a Pi agent.
pub fn plan(participants: &[Participant], places: &Places) -> Result<Vec<AgentFile>> {
    let file = |participant: &Participant| {
        let path = places.agent_dir.join(AGENTS).join(format!("{}.md", participant.agent_name));
        let text = render(participant);
        let action = match files::read_text(&path, LARGEST_FILE)? {
            None => SyncAction::Create,
            Some(old) if !old.contains(MARKER) => SyncAction::Unmanaged,
            Some(old) if old.trim_end().lines().eq(text.trim_end().lines()) => SyncAction::Unchanged,
            Some(_) => SyncAction::Update,
        };
        Ok(AgentFile { path, name: participant.agent_name.clone(), action, text })
    };
    participants.iter().filter(|participant| participant.via == Via::Pi).map(file).collect()
}

pub fn apply(files: &[AgentFile]) -> Result<()> {
    let mut outdated = files.iter().filter(|file| file.needs_writing());
    outdated
        .try_for_each(|file| files::write_through_link(&file.path, file.text.as_bytes(), WriteMode::Durable))
}

fn render(who: &Participant) -> String {
    let name = &who.display_name;
    let mut tools = who.access.tools();
    for tool in ["meeting_append_entry", "meeting_read_index", "meeting_read_entry"] {
        if !tools.contains(&tool) {
            tools.push(tool);
        }
    }
    let description = who.description.clone().unwrap_or_else(|| format!("{name} brainstorming consultant."));
    let duties = match who.what_you_do.as_slice() {
        [] => format!("- Bring {name}'s view to a discussion between several models"),
        duties => format!("- {}", duties.join("\n- ")),
    };
    // A JSON string is also a quoted YAML string.
    let (agent, description, model) = (json!(who.agent_name), json!(description), json!(who.model));
    let title = who.role_title.as_ref().map(|title| format!(" - {}", names::line(title))).unwrap_or_default();
    let tools = tools.join(", ");
    let blocks = [
        format!("---\nname: {agent}\ndescription: {description}\ntools: {tools}\nmodel: {model}\n---"),
        MARKER.into(),
        format!("# {name} Brainstormer{title}"),
        who.role_prompt.trim_end().into(),
        format!("## What You Do\n{duties}"),
        "## What You Do Not Do\n- Change the project: you only read it\n- Hand your work to another agent\n\
         - Reply at length when asked to use meeting_append_entry: the entry holds your full text"
            .into(),
        "## Worker Preamble\nDo the work yourself, with your own tools, and start no further agents.\n"
            .into(),
    ];
    blocks.join("\n\n")
}
