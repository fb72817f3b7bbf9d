//! Starting Codex confined, and reading its events.
//!
//! The user's `config.toml` loads, since it may name the provider and where the login is kept. Whatever it may
//! turn on is turned off again here.

use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use shared::process::Finished;
use walkdir::WalkDir;

use super::launch::{AgentLaunch, SERVER_NAME};
use super::{AgentProgram, count, failure};
use crate::pi::bridge::records;
use crate::{ChatReply, ChatResult, ChatUsage};

const FEATURES_OFF: [&str; 16] = [
    "apps",
    "browser_use",
    "computer_use",
    "goals",
    "hooks",
    "image_generation",
    "memories",
    "multi_agent",
    "multi_agent_v2",
    "plugins",
    "shell_snapshot",
    "shell_tool",
    "sleep_tool",
    "unbounded_connection_retries",
    "unified_exec",
    "view_image",
];
const SETTINGS: [&str; 13] = [
    // `apply_patch` cannot be turned off. In a merely read-only sandbox, its errors would tell whether any
    // file holds a given line, so this profile also hides all but the system's files.
    "default_permissions='pi-toolkit'",
    "permissions.pi-toolkit.filesystem={':minimal'='read'}",
    "sandbox_mode='read-only'",
    "approval_policy='never'",
    "web_search='disabled'",
    "agents.enabled=false",
    "notify=[]",
    "project_root_markers=[]",
    "project_doc_max_bytes=0",
    "skills.bundled.enabled=false",
    "skills.include_instructions=false",
    "include_environment_context=false",
    "include_permissions_instructions=false",
];
/// How far below a folder of skills Codex looks for them.
const SKILL_DEPTH: usize = 7;

#[derive(Deserialize)]
struct ListedServer {
    name: String,
}

pub fn command(launch: &AgentLaunch) -> Result<Command> {
    let mut servers = json!({});
    for ListedServer { name } in users_servers(launch)? {
        servers[name] = json!({ "enabled": false });
    }
    if let Some(mut server) = launch.server.clone() {
        server["required"] = true.into();
        // Otherwise the model is told only the server's name, and must search for its tools.
        server["omit_tools_from"] = json!(["deferred"]);
        // These locate the user's own list of files that git ignores.
        server["env_vars"] = json!(["XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"]);
        servers[SERVER_NAME] = server;
    }
    let mut command =
        confined(launch, &["exec", "--json", "--ephemeral", "--skip-git-repo-check", "--ignore-rules"]);
    for (key, value) in [
        ("mcp_servers", servers),
        ("skills.config", disabled_skills(launch)),
        ("model_instructions_file", launch.system_prompt_file()?.into()),
    ] {
        command.args(["--config", &format!("{key}={}", toml(&value))]);
    }
    Ok(command)
}

fn confined(launch: &AgentLaunch, arguments: &[&str]) -> Command {
    let mut command = launch.command();
    command.args(arguments);
    command.args(FEATURES_OFF.iter().flat_map(|feature| ["--disable", feature]));
    command.args(SETTINGS.iter().flat_map(|setting| ["--config", setting]));
    command
}

/// Codex can turn MCP servers off only by name.
fn users_servers(launch: &AgentLaunch) -> Result<Vec<ListedServer>> {
    let listed = launch.run(&mut confined(launch, &["mcp", "list", "--json"]), "")?;
    serde_json::from_slice(&listed.into_stdout("`codex mcp list`")?).context("cannot read `codex mcp list`")
}

/// `$name` in a prompt would add the user's skill of that name to it, and skills too go off only one by one.
fn disabled_skills(launch: &AgentLaunch) -> Value {
    let places = launch.places();
    let codex_home = AgentProgram::Codex.home(places);
    let walk = |folder| WalkDir::new(folder).follow_links(true).max_depth(SKILL_DEPTH);
    let entries = [codex_home.join("skills"), places.home.join(".agents/skills")].into_iter().flat_map(walk);
    let skills = entries.flatten().filter(|entry| entry.file_name() == "SKILL.md");
    skills.map(|skill| json!({ "path": skill.path().to_string_lossy(), "enabled": false })).collect()
}

/// `value` as TOML on one line. Texts and truth values are written as in JSON.
fn toml(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(toml).collect::<Vec<_>>().join(",")),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| format!("{}={}", json!(key), toml(value)));
            format!("{{{}}}", fields.collect::<Vec<_>>().join(","))
        }
        plain => plain.to_string(),
    }
}

/// The events do not name the model.
pub fn outcome(finished: &Finished, usage: &mut ChatUsage) -> Option<ChatResult> {
    let mut text = String::new();
    for event in records(&finished.stdout[..]) {
        match event["type"].as_str() {
            Some("item.completed") if event["item"]["type"] == "agent_message" => {
                text = event["item"]["text"].as_str()?.into();
            }
            Some("turn.completed") => {
                let [input, cached, output] = ["input_tokens", "cached_input_tokens", "output_tokens"]
                    .map(|name| count(&event["usage"][name]));
                *usage = usage.plus(ChatUsage { input, cached, output, ..ChatUsage::default() });
                return Some(Ok(ChatReply { text, ..ChatReply::default() }));
            }
            Some("turn.failed") => {
                let message = event["error"]["message"].as_str()?;
                return Some(Err(failure(AgentProgram::Codex, message, status_in(message))));
            }
            _ => {}
        }
    }
    None
}

/// The number in `unexpected status 401 Unauthorized` or `last status: 429 Too Many Requests`.
fn status_in(message: &str) -> Option<u64> {
    let rest = ["unexpected status ", "last status: "].iter().find_map(|label| message.split_once(label))?.1;
    rest.get(..3)?.parse().ok()
}
