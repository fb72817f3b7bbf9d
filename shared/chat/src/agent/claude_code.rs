//! Starting Claude Code confined, and reading its result.

use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use shared::process::Finished;

use super::launch::{AgentLaunch, SERVER_NAME};
use super::{AgentProgram, count, failure, main_model};
use crate::pi::bridge::records;
use crate::{ChatReply, ChatResult, ChatUsage};

const KEY_VARIABLE: &str = "ANTHROPIC_API_KEY";
/// `--safe-mode` would turn off our MCP server too, so each thing is turned off by itself. The user's settings
/// load, since they may hold the way to log in.
const ARGUMENTS: [&str; 8] = [
    "--print",
    "--output-format=json",
    "--no-session-persistence",
    "--setting-sources=user",
    "--tools=",
    "--permission-mode=dontAsk",
    "--strict-mcp-config",
    "--disable-slash-commands",
];

pub fn command(launch: &AgentLaunch) -> Result<Command> {
    let variables = json!({
        // Even with no tools, `@path` in a prompt would attach any file of the user's.
        "CLAUDE_CODE_DISABLE_FILE_MENTIONS": "1",
        "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",
        "CLAUDE_CODE_DISABLE_CLAUDE_MDS": "1",
        "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
        // We retry too, and its own ten retries would hide the reason for minutes.
        "CLAUDE_CODE_MAX_RETRIES": "1",
    });
    // Variables in these settings override both the environment and the user's settings.
    let settings = json!({ "disableAllHooks": true, "env": variables });
    let mut command = launch.command();
    command.args(ARGUMENTS).args(["--settings", &launch.write("settings.json", &settings.to_string())?]);
    command.args(["--system-prompt-file", &launch.system_prompt_file()?]);
    // It keeps a log for each working folder in the cache, and ours is new each time.
    command.env("XDG_CACHE_HOME", launch.path("tmp"));
    if let Some(mut server) = launch.server.clone() {
        server["alwaysLoad"] = true.into();
        let servers =
            launch.write("mcp.json", &json!({ "mcpServers": { SERVER_NAME: server } }).to_string())?;
        command.args([format!("--mcp-config={servers}"), format!("--allowedTools=mcp__{SERVER_NAME}")]);
    }
    if key_hides_subscription(launch)? {
        command.env_remove(KEY_VARIABLE);
    }
    Ok(command)
}

/// Without a terminal, Claude Code bills a key in the environment even if the user has a subscription. A key
/// beside another address stays, since the subscription's login is not meant for that host.
fn key_hides_subscription(launch: &AgentLaunch) -> Result<bool> {
    if launch.places().var(KEY_VARIABLE).is_none() || launch.places().var("ANTHROPIC_BASE_URL").is_some() {
        return Ok(false);
    }
    let mut status = launch.command();
    status.args(["--setting-sources=user", "auth", "status"]).env_remove(KEY_VARIABLE);
    let status: Value = serde_json::from_slice(&launch.run(&mut status, "")?.stdout).unwrap_or_default();
    Ok(status["authMethod"] == "claude.ai")
}

pub fn outcome(finished: &Finished, usage: &mut ChatUsage) -> Option<ChatResult> {
    // With `verbose` in the user's settings, the result is the last of a list of messages.
    let output = records(&finished.stdout[..]).last()?;
    let result = output.as_array().map_or(Some(&output), |messages| messages.last())?;
    let tokens = |name: &str| count(&result["usage"][name]);
    let cached = tokens("cache_read_input_tokens");
    *usage = usage.plus(ChatUsage {
        input: tokens("input_tokens")
            .saturating_add(tokens("cache_creation_input_tokens"))
            .saturating_add(cached),
        cached,
        output: tokens("output_tokens"),
        cost: result["total_cost_usd"].as_f64(),
        ..ChatUsage::default()
    });
    let text = result["result"].as_str().or_else(|| result["errors"][0].as_str())?;
    if result["is_error"] == true {
        return Some(Err(failure(AgentProgram::ClaudeCode, text, result["api_error_status"].as_u64())));
    }
    let model = main_model(&result["modelUsage"], "/outputTokens");
    let cut_off = (result["stop_reason"] == "max_tokens").then(|| "the output limit was reached".into());
    Some(Ok(ChatReply { text: text.into(), cut_off, model, ..ChatReply::default() }))
}
