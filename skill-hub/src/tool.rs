//! The `skill_hub` tool that models call, through Pi's extension or over MCP.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::json;
use shared::tool_table::{ToolContext, ToolDefinition, ToolReply, ToolTable, with_warnings};
use shared::{Observer, Places, Problem, text};

use crate::project::pull::Pulled;
use crate::{Hub, skill};

const INLINE_LIMIT: usize = 12_000;
const INLINE_TOTAL_LIMIT: usize = 40_000;
const MAX_HITS: usize = 50;
const REPLY_LIMIT: usize = 50_000;

#[derive(Debug, Deserialize)]
struct HubCall {
    action: HubAction,
    query: Option<String>,
    names: Option<Vec<String>>,
    limit: Option<f64>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum HubAction {
    Search,
    Pull,
    List,
    Remove,
    Info,
}

/// The table of the one tool. `libraries` replace the configured ones, unless there are none.
pub fn table(libraries: &[PathBuf]) -> ToolTable {
    let description = "A large library of skills (expert instructions). For a specialised task that no listed \
        skill covers, search by query, then pull by names to install and read. Also list, remove, info.";
    let properties = json!({
        "action": { "type": "string", "enum": ["search", "pull", "list", "remove", "info"] },
        "query": { "type": "string" },
        "names": { "type": "array", "items": { "type": "string" } },
        "limit": { "type": "number" },
    });
    let schema = json!({ "type": "object", "properties": properties, "required": ["action"] });
    let libraries = libraries.to_vec();
    let run = move |context: &ToolContext, call: &HubCall| {
        with_warnings(|observer| run(context.places, &libraries, observer, call))
    };
    ToolTable(vec![ToolDefinition {
        label: "Skill Hub",
        ..ToolDefinition::new("skill_hub", description, schema, run)
    }])
}

/// A model can never pass `--force`, so it cannot replace or delete the user's edits.
fn run(places: &Places, libraries: &[PathBuf], observer: &dyn Observer, call: &HubCall) -> Result<ToolReply> {
    let hub = Hub::open(places, libraries, observer)?;
    let names = call.names.as_deref().filter(|names| !names.is_empty());
    let names = names.ok_or_else(|| Problem::new("usage", "this action needs `names`"));
    let text = match call.action {
        HubAction::Search => {
            let query = call.query.as_deref().ok_or_else(|| Problem::new("usage", "search needs `query`"))?;
            let limit =
                call.limit.map_or(hub.settings.default_limit, |limit| limit as usize).clamp(1, MAX_HITS);
            hub.search(query, limit, false)?.render_for_model(places)
        }
        HubAction::Pull => render_pull(&hub, &hub.pull(names?, false)?)?,
        HubAction::List => hub.list()?.render(),
        HubAction::Remove => hub.remove(names?, false)?.render(),
        HubAction::Info => {
            let infos: Vec<_> = names?.iter().take(5).map(|name| hub.info(name)).try_collect()?;
            infos.iter().map(|info| info.render(places)).join("\n")
        }
    };
    let changes_project = matches!(call.action, HubAction::Pull | HubAction::Remove);
    let status = if changes_project { Some(hub.greet()?.status) } else { None };
    let text = text::printable(text::head(text.trim_end(), REPLY_LIMIT)).into_owned();
    Ok(ToolReply { text, details: Some(json!({})), status, question: None })
}

/// The report of a pull, with each skill's text so that it can be used at once.
fn render_pull(hub: &Hub, pulled: &Pulled) -> Result<String> {
    let mut out = pulled.render(hub.places);
    let mut budget = if hub.settings.inline_on_pull { INLINE_TOTAL_LIMIT } else { 0 };
    for skill in &pulled.skills {
        let (bytes, path) = (skill::read(&skill.path)?, hub.places.show(&skill.path));
        let whole = skill::text(&bytes);
        let part = text::head(&whole, budget.min(INLINE_LIMIT));
        budget -= part.chars().count();
        let _ = match part.len() {
            0 => writeln!(out, "Read {path} to use it."),
            length if length < whole.len() => {
                writeln!(out, "\n--- {path} ---\n{part}\n--- cut short; read the file for the rest ---")
            }
            _ => writeln!(out, "\n--- {path} ---\n{}\n--- end ---", part.trim_end()),
        };
    }
    Ok(out)
}
