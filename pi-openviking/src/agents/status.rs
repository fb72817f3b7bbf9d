//! Whether the connection to each other agent works, as far as its settings and our last hook tell.

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use shared::Problem;

use super::LastTurn;
use super::codex_config::{CodexConfig, PlacedHook};
use super::json_settings::JsonSettings;
use super::plan::read_settings;
use super::registration::{self, HookEvent, SERVER};
use crate::chat_model::ModelChoice;
use crate::config::{Connection, Connections, Env};
use crate::history;
use crate::session::Agent;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentStatus {
    pub agent: Agent,
    pub connected: bool,
    pub works: bool,
    pub problems: Vec<Problem>,
    /// When a hook last ran for a prompt or a session's start.
    pub last_hook: Option<String>,
    /// The model or program that learns from its sessions.
    pub learns_with: Option<String>,
    pub sessions: usize,
    /// How many of its logs have no message that can be read.
    pub unreadable: usize,
}

impl AgentStatus {
    /// The agents that are connected or have logs.
    pub fn all(env: &Env) -> Vec<Self> {
        let (connections, count_logs) = (Connections::load(&env.home), history::count_logs(env));
        let of_agent = |agent: Agent| {
            let (connection, last) = (connections.get(agent), LastTurn::newest(&env.places, agent));
            let checked =
                connection.map(|it| check(agent, it).unwrap_or_else(|error| vec![Problem::describe(&error)]));
            let mut problems = checked.unwrap_or_default();
            let failure = last.as_ref().and_then(|it| it.failure.as_ref()).filter(|_| connection.is_some());
            problems.extend(
                failure.map(|why| Problem::new("hookFailed", format!("its last hook failed: {why}"))),
            );
            let learns_with = match ModelChoice::for_agent(env, agent) {
                _ if env.uploads_off().is_some() => None,
                ModelChoice::Session => Some(format!("{} itself", agent.title())),
                other => other.name().map(Into::into),
            };
            let (connected, (sessions, unreadable)) = (connection.is_some(), count_logs(agent));
            let (works, last_hook) = (connected && problems.is_empty(), last.map(|it| it.at));
            Self { agent, connected, works, problems, last_hook, learns_with, sessions, unreadable }
        };
        Agent::OTHERS
            .into_iter()
            .map(of_agent)
            .filter(|it| it.connected || it.sessions + it.unreadable > 0)
            .collect()
    }
}

/// Our hook for `event` in an agent's `settings`.
fn find_hook(agent: Agent, settings: &Value, event: HookEvent) -> Option<PlacedHook<'_>> {
    let event = event.name(agent);
    settings["hooks"][event].as_array()?.iter().enumerate().find_map(|(group, listed)| {
        let (number, hook) = listed["hooks"]
            .as_array()?
            .iter()
            .enumerate()
            .find(|it| registration::is_our_hook(agent, it.1))?;
        Some(PlacedHook { event, group, number, hook })
    })
}

fn check(
    agent: Agent,
    Connection { hooks_file, servers_file, program, .. }: &Connection,
) -> Result<Vec<Problem>> {
    let (hooks_text, servers_text) = (
        read_settings(hooks_file)?.0.unwrap_or_default(),
        read_settings(servers_file)?.0.unwrap_or_default(),
    );
    let settings = JsonSettings::parse(hooks_file, &hooks_text)?.value();
    let hooks = HookEvent::ALL.map(|event| find_hook(agent, &settings, event));
    let command = registration::hook_command(agent, program);
    let mut are_hooks_off = settings["disableAllHooks"] == true
        || settings["hooksConfig"]["enabled"] == false
        || settings["hooksConfig"]["disabled"]
            .as_array()
            .is_some_and(|names| names.iter().any(|name| *name == *command || *name == "pi-openviking"));
    let (server, is_server_off, is_trusted) = if agent == Agent::Codex {
        let config = CodexConfig::parse(servers_file, &servers_text)?;
        are_hooks_off = config.is_off(&["features", "hooks"]);
        (
            config.program().map(Into::into),
            config.is_server_off(),
            hooks.iter().flatten().all(|hook| config.trusts(hooks_file, hook)),
        )
    } else {
        let servers = JsonSettings::parse(servers_file, &servers_text)?.value();
        let lists_it =
            |key| servers["mcp"][key].as_array().map(|names| names.iter().any(|name| name == SERVER));
        let is_off = lists_it("excluded") == Some(true) || lists_it("allowed") == Some(false);
        (servers["mcpServers"][SERVER]["command"].as_str().map(str::to_owned), is_off, true)
    };

    let again = format!("run `pi-openviking connect {}` again", agent.name());
    let (hooks_file, servers_file) = (hooks_file.display(), servers_file.display());
    let has_hooks = hooks.iter().all(|found| found.as_ref().is_some_and(|it| it.hook["command"] == *command));
    let checks = [
        (
            !JsonSettings::is_too_loose(&hooks_text),
            "config",
            format!("{} cannot read {hooks_file}", agent.title()),
            "remove each comma that follows a last item",
        ),
        (program.is_file(), "programMissing", format!("{} is gone", program.display()), &*again),
        (has_hooks, "hookMissing", format!("{hooks_file} lacks a hook"), &again),
        (
            server.as_deref() == program.to_str(),
            "serverMissing",
            format!("{servers_file} lacks the MCP server"),
            &again,
        ),
        (
            !are_hooks_off,
            "hooksOff",
            "its settings turn hooks off".into(),
            "turn them on there, or the model is given no memory unasked",
        ),
        (
            !is_server_off,
            "serverOff",
            format!("its settings turn the MCP server `{SERVER}` off"),
            "turn it on there, or the model has no viking tools",
        ),
        (
            is_trusted,
            "needsApproval",
            "the hooks wait for your approval".into(),
            registration::approvals(agent)[0],
        ),
    ];
    Ok(checks
        .into_iter()
        .filter(|it| !it.0)
        .map(|(_, kind, message, hint)| Problem::new(kind, message).hint(hint))
        .collect())
}
