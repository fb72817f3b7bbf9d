//! What is registered with each agent, and where.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use shared::Places;

use crate::session::{Agent, shell_word};

/// The name of our MCP server in an agent's settings.
pub const SERVER: &str = "viking";
/// A hook takes milliseconds, so this only limits the wait for a disk that hangs.
const TIMEOUT_SECONDS: u64 = 10;
/// The variables that we read. Codex passes on to a server only those that it is told to.
pub const VARIABLES: [&str; 14] = [
    "XDG_CACHE_HOME",
    "PI_CODING_AGENT_DIR",
    "PI_CODING_AGENT_SESSION_DIR",
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "GEMINI_CLI_HOME",
    "OPENVIKING_URL",
    "OPENVIKING_BASE_URL",
    "OPENVIKING_API_KEY",
    "OPENVIKING_BEARER_TOKEN",
    "OPENVIKING_ACCOUNT",
    "OPENVIKING_USER",
    "OPENVIKING_CLI_CONFIG_FILE",
    "OPENVIKING_CONFIG_FILE",
];

/// The moments at which a hook is run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HookEvent {
    SessionStart,
    Prompt,
    TurnEnd,
    SessionEnd,
}

impl HookEvent {
    pub const ALL: [Self; 4] = [Self::SessionStart, Self::Prompt, Self::TurnEnd, Self::SessionEnd];

    pub fn name(self, agent: Agent) -> &'static str {
        match (self, agent) {
            (Self::SessionStart, _) => "SessionStart",
            (Self::Prompt, Agent::GeminiCli) => "BeforeAgent",
            (Self::Prompt, _) => "UserPromptSubmit",
            (Self::TurnEnd, Agent::GeminiCli) => "AfterAgent",
            (Self::TurnEnd, _) => "Stop",
            (Self::SessionEnd, _) => "SessionEnd",
        }
    }
}

/// The file of an agent's hooks, and that of its MCP servers.
pub fn settings_files(agent: Agent, places: &Places) -> (PathBuf, PathBuf) {
    let home = agent.home(places);
    match agent {
        Agent::ClaudeCode => {
            let beside = if places.var("CLAUDE_CONFIG_DIR").is_some() { &home } else { &places.home };
            (home.join("settings.json"), beside.join(".claude.json"))
        }
        Agent::Codex => (home.join("hooks.json"), home.join("config.toml")),
        Agent::GeminiCli | Agent::Pi => (home.join("settings.json"), home.join("settings.json")),
    }
}

pub fn hook_command(agent: Agent, program: &Path) -> String {
    let program = program.to_string_lossy();
    if cfg!(windows) {
        // Each of the shells that the agents use there takes forward slashes. PowerShell runs a quoted path only after `&`.
        let word = shell_word(&program.replace('\\', "/")).into_owned();
        let call = if word.starts_with('"') && agent != Agent::ClaudeCode { "& " } else { "" };
        return format!("{call}{word} hook {}", agent.name());
    }
    // Gemini CLI would refuse every prompt once the binary is gone, and the shell exits with 127.
    format!("{} hook {} || true", shell_word(&program), agent.name())
}

/// The entry of a hook in its group's list.
pub fn hook(agent: Agent, event: HookEvent, program: &Path) -> Value {
    let timeout = match (agent, event) {
        (Agent::GeminiCli, _) => TIMEOUT_SECONDS * 1000,
        // Codex allows no more here.
        (Agent::Codex, HookEvent::SessionEnd) => 3,
        _ => TIMEOUT_SECONDS,
    };
    let mut hook = json!({ "type": "command", "command": hook_command(agent, program), "timeout": timeout });
    if agent == Agent::GeminiCli {
        // Without a name it shows the whole command while the hook runs.
        hook["name"] = "pi-openviking".into();
    }
    hook
}

/// Whether a hook's entry is ours, from whatever folder the binary was registered.
pub fn is_our_hook(agent: Agent, hook: &Value) -> bool {
    let command = hook["command"].as_str().unwrap_or_default().trim_end_matches(" || true");
    command.strip_suffix(&format!(" hook {}", agent.name())).is_some_and(is_our_program)
}

pub fn is_our_program(command: &str) -> bool {
    command.rsplit(['/', '\\']).next().is_some_and(|name| name.starts_with("pi-openviking"))
}

/// Whether `connect` registered a server. One that the user added by hand lacks our second argument.
pub fn is_our_server(command: Option<&str>, second_argument: Option<&str>) -> bool {
    command.is_some_and(is_our_program) && second_argument == Some("--agent")
}

pub fn server_arguments(agent: Agent) -> [&'static str; 3] {
    ["mcp", "--agent", agent.name()]
}

/// The server's entry in a JSON file.
pub fn server(agent: Agent, program: &Path, places: &Places) -> Value {
    let mut server = json!({ "command": program.to_string_lossy(), "args": server_arguments(agent) });
    // Gemini CLI withholds a variable whose name looks like a secret's, unless the entry names it.
    let is_secret = |name: &&&str| name.ends_with("_KEY") || name.ends_with("_TOKEN");
    for name in VARIABLES
        .iter()
        .filter(is_secret)
        .filter(|name| agent == Agent::GeminiCli && places.var(name).is_some())
    {
        server["env"][name] = format!("${name}").into();
    }
    server
}

/// What the agent asks of the user before the connection works fully.
pub fn approvals(agent: Agent) -> &'static [&'static str] {
    match agent {
        Agent::Pi => &[],
        Agent::ClaudeCode => &[
            "Claude Code asks before it first uses each viking tool. With `claude -p`, add `--allowedTools mcp__viking`.",
        ],
        Agent::Codex => &[
            "Codex runs no hook until you trust it: start `codex`, open /hooks, and trust the four of pi-openviking.",
            "Codex asks before it uses a viking tool that changes memory.",
        ],
        Agent::GeminiCli => &[
            "Gemini CLI starts the server only in folders that you trust, and asks before it uses a viking tool.",
            "With `gemini -p`, the tools are offered only if you add `\"trust\": true` to the server `viking`.",
        ],
    }
}
