//! Starting Gemini CLI confined, and reading its result.
//!
//! It always keeps a session, and adds the lists in the user's settings to any that we give. So it gets a home
//! of its own in the scratch folder, with only the user's login and choice of model.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use shared::config::{ConfigScope, Layer};
use shared::files;
use shared::process::Finished;

use super::launch::{AgentLaunch, SERVER_NAME};
use super::{AgentProgram, count, failure, main_model};
use crate::{ChatFailure, ChatReply, ChatResult, ChatUsage, Remedy};

const LOGIN_FILES: [&str; 4] =
    ["oauth_creds.json", "gemini-credentials.json", "google_accounts.json", "installation_id"];
/// The user's settings that say how to log in, which model to ask, who pays and what Google may collect.
const KEPT_SETTINGS: [(&str, &str); 5] = [
    ("security", "auth"),
    ("model", "name"),
    ("billing", "overageStrategy"),
    ("billing", "vertexAi"),
    ("privacy", "usageStatisticsEnabled"),
];
/// Its exit code when nobody is logged in.
const NOT_LOGGED_IN: i32 = 41;

pub fn command(launch: &AgentLaunch) -> Result<Command> {
    let users_folder = AgentProgram::GeminiCli.home(launch.places());
    let users_home = users_folder.parent().unwrap_or(&users_folder);
    files::create_private_dir(&launch.path(".gemini"))?;
    share_login(users_home, launch)?;
    launch.write(".gemini/settings.json", &settings(users_home, launch)?.to_string())?;
    let policy = format!(
        "[[rule]]\ntoolName = '*'\ndecision = 'deny'\npriority = 900\n\
         [[rule]]\ntoolName = '*'\nmcpName = '{SERVER_NAME}'\ndecision = 'allow'\npriority = 950\n"
    );
    let mut command = launch.command();
    command.args(["--output-format=json", "--approval-mode=default", "--extensions=none"]);
    command.args([
        "--allowed-mcp-server-names",
        SERVER_NAME,
        "--policy",
        &launch.write("policy.toml", &policy)?,
    ]);
    command.env("GEMINI_CLI_HOME", launch.path("")).env("GEMINI_SYSTEM_MD", launch.system_prompt_file()?);
    // The folder to trust is our empty one. A container would not hold our MCP server.
    command.env("GEMINI_CLI_TRUST_WORKSPACE", "true").env("GEMINI_SANDBOX", "false");
    command.env("GEMINI_CLI_NO_RELAUNCH", "true").env("NO_BROWSER", "true");
    // An editor's terminal names the project here, which would put its files within reach of `@file`.
    command.env("GEMINI_CLI_IDE_WORKSPACE_PATH", "");
    Ok(command)
}

fn settings(users_home: &Path, launch: &AgentLaunch) -> Result<Value> {
    let mut settings = json!({
        "general": { "enableAutoUpdate": false, "maxAttempts": 2 },
        "context": { "includeDirectoryTree": false, "memoryBoundaryMarkers": [] },
        "tools": { "core": [] },
        "hooksConfig": { "enabled": false },
        "skills": { "enabled": false },
        "experimental": { "enableAgents": false },
    });
    let users =
        Value::from(Layer::read_json(users_home.join(".gemini/settings.json"), ConfigScope::User)?.values);
    for (section, key) in KEPT_SETTINGS {
        if let Some(value) = users[section].get(key) {
            settings[section][key] = value.clone();
        }
    }
    if let Some(server) = &launch.server {
        settings["mcpServers"][SERVER_NAME] = server.clone();
    }
    Ok(settings)
}

fn share_login(users_home: &Path, launch: &AgentLaunch) -> Result<()> {
    let (users, ours) = (users_home.join(".gemini"), launch.path(".gemini"));
    for name in LOGIN_FILES.into_iter().filter(|name| users.join(name).is_file()) {
        share(&users.join(name), &ours.join(name))?;
    }
    // It loads the first `.env` at or above its working folder, so ours must exist to end that search.
    match [users.join(".env"), users_home.join(".env")].iter().find(|file| file.is_file()) {
        Some(file) => share(file, &ours.join(".env")),
        None => launch.write(".gemini/.env", "").map(drop),
    }
}

/// A link leaves no secret behind if we are killed, but Windows lets few users make one.
fn share(file: &Path, to: &Path) -> Result<()> {
    #[cfg(unix)]
    let shared = std::os::unix::fs::symlink(file, to);
    #[cfg(not(unix))]
    let shared = std::fs::copy(file, to).map(drop);
    shared.with_context(|| format!("cannot pass on {}", file.display()))
}

/// The indented JSON object that ends `output`, after any lines of its log.
fn last_object(output: &str) -> Option<Value> {
    let start = output.rfind("\n{\n").unwrap_or(0);
    serde_json::Deserializer::from_str(&output[start..]).into_iter().next()?.ok()
}

pub fn outcome(finished: &Finished, usage: &mut ChatUsage) -> Option<ChatResult> {
    let result = last_object(&files::decode(&finished.stdout)).or_else(|| last_object(&finished.stderr))?;
    let models = &result["stats"]["models"];
    for (_, model) in models.as_object().into_iter().flatten() {
        let [input, cached, answer, thoughts] =
            ["prompt", "cached", "candidates", "thoughts"].map(|name| count(&model["tokens"][name]));
        let output = answer.saturating_add(thoughts);
        *usage = usage.plus(ChatUsage { input, cached, output, ..ChatUsage::default() });
    }
    if let Some(message) = result["error"]["message"].as_str() {
        let code = &result["error"]["code"];
        let status = if *code == NOT_LOGGED_IN { Some(401) } else { code.as_u64() };
        return Some(Err(failure(AgentProgram::GeminiCli, message, status)));
    }
    let (text, model) = (result["response"].as_str()?, main_model(models, "/tokens/candidates"));
    // It drops a prompt that it reckons too long without a word, and asks no model.
    if text.is_empty() && model.is_none() {
        return Some(Err(ChatFailure::new("the prompt is too long", Remedy::Shorten { tool_tokens: 0 })));
    }
    Some(Ok(ChatReply { text: text.into(), model, ..ChatReply::default() }))
}
