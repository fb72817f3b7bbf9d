//! The `skill_hub` tool that models call, through Pi's extension or over MCP.

use std::cell::Cell;
use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::json;
use shared::tool_table::{Question, ToolContext, ToolDefinition, ToolReply, ToolTable, with_warnings};
use shared::{Problem, text};

use crate::inspection::as_rendered;
use crate::project::approval::{self, FlaggedSkill};
use crate::project::pull::PullOptions;
use crate::project::pull_report::Pulled;
use crate::{Hub, Target, command_line, skill};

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
        with_warnings(context.observer, |observer| {
            run(&ToolContext { observer, ..*context }, &libraries, call)
        })
    };
    ToolTable(vec![ToolDefinition {
        label: "Skill Hub",
        ..ToolDefinition::new("skill_hub", description, schema, run)
    }])
}

/// A model can never pass `--force`, so it cannot replace or delete the user's edits.
fn run(context: &ToolContext, libraries: &[PathBuf], call: &HubCall) -> Result<ToolReply> {
    let (places, open) = (context.places, || Hub::open(context.places, libraries, context.observer));
    let hub = match call.action {
        HubAction::Pull => open()?.for_new_skills(&Target::default()),
        HubAction::List | HubAction::Remove => {
            open()?.for_installed(&Target::default(), call.names.as_deref().unwrap_or_default())
        }
        HubAction::Search | HubAction::Info => open()?,
    };
    let names = call.names.as_deref().filter(|names| !names.is_empty());
    let names = names.ok_or_else(|| Problem::new("usage", "this action needs `names`"));
    let text = match call.action {
        HubAction::Search => {
            let query = call.query.as_deref().ok_or_else(|| Problem::new("usage", "search needs `query`"))?;
            let limit =
                call.limit.map_or(hub.settings.default_limit, |limit| limit as usize).clamp(1, MAX_HITS);
            hub.search(query, limit, false)?.render_for_model(places)
        }
        HubAction::Pull => {
            let (names, unapproved) = (names?, Cell::new(None));
            let is_approved = |flagged: &[FlaggedSkill]| {
                let is_approved = context.approved == Some(&approval::token(flagged));
                unapproved.set((!is_approved).then(|| refusal(flagged, names, libraries)));
                Ok(is_approved)
            };
            let pulled =
                hub.pull(names, PullOptions { approval: Some(&is_approved), ..PullOptions::default() });
            if let Some(refusal) = unapproved.take() {
                return Ok(refusal);
            }
            render_pull(&hub, pulled?)?
        }
        HubAction::List => hub.list(false)?.render_briefly(),
        HubAction::Remove => hub.remove(names?, false)?.render(),
        HubAction::Info => {
            let mut infos: Vec<_> = names?.iter().take(5).map(|name| hub.info(name)).try_collect()?;
            for info in &mut infos {
                info.inspection.withhold_hidden_text();
            }
            infos.iter().map(|info| info.render(places)).join("\n")
        }
    };
    let changes_project = matches!(call.action, HubAction::Pull | HubAction::Remove);
    let status = if changes_project { Some(hub.greet()?.status) } else { None };
    let text = text::head(text.trim_end(), REPLY_LIMIT).into();
    Ok(ToolReply { text, details: Some(json!({})), status, question: None })
}

/// The reply to a pull that needs the user's yes, with the command by which they can give it.
fn refusal(flagged: &[FlaggedSkill], names: &[String], libraries: &[PathBuf]) -> ToolReply {
    let flags = libraries
        .iter()
        .map(|dir| format!(" --library {}", command_line::word(&dir.to_string_lossy())))
        .join("");
    let question =
        Question { text: approval::describe(flagged) + "Install?", token: approval::token(flagged) };
    ToolReply {
        text: approval::refusal(flagged, &command_line::pull(names, &flags)),
        question: Some(question),
        ..ToolReply::default()
    }
}

/// The report of a pull, with each skill's text so that it can be used at once.
fn render_pull(hub: &Hub, mut pulled: Pulled) -> Result<String> {
    for skill in &mut pulled.skills {
        skill.inspection.withhold_hidden_text();
    }
    let mut out =
        pulled.render_with(hub.places, &|sibling| format!("pull {}", command_line::word(&sibling.name)));
    let mut budget = if hub.settings.inline_on_pull { INLINE_TOTAL_LIMIT } else { 0 };
    for skill in &pulled.skills {
        let (bytes, path) = (skill::read(&skill.path)?, hub.places.show(&skill.path));
        let whole = as_rendered(&skill::text(&bytes));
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
