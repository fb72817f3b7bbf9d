//! A model behind another coding agent's program, with the user's own login: Claude Code, Codex or Gemini CLI.
//!
//! The project may be a stranger's, and these programs run the hooks and servers of the folder that they start
//! in. So each starts in an empty folder with its own tools off, and sees the project only through a
//! [`ToolServer`].

mod claude_code;
mod codex;
mod gemini_cli;
mod launch;
mod program;

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use shared::Places;
use shared::process::{Finished, ProcessEnd};
use shared::provider_error::{ErrorCause, ProviderError};

use self::launch::AgentLaunch;
pub use self::program::AgentProgram;
use crate::{ChatFailure, ChatRequest, ChatResult, ChatUsage, Route, RouteInfo};

#[derive(Clone, Debug)]
pub struct AgentSettings {
    program: AgentProgram,
    /// `None` leaves the choice to the program.
    model: Option<String>,
    /// The model's only tools. Without them it has none.
    pub tools: Option<ToolServer>,
}

/// An MCP server on stdin and stdout, which is started as `program subcommand FILE`. The file holds a
/// [`ToolServerInput`], since the agents rewrite `$NAME` in a server's arguments and withhold most variables.
#[derive(Clone, Debug)]
pub struct ToolServer {
    pub program: PathBuf,
    pub subcommand: &'static str,
    pub settings: Value,
}

#[derive(Serialize, Deserialize)]
pub struct ToolServerInput<Settings> {
    pub settings: Settings,
    /// The tokens that all results together may add to the prompt.
    pub tokens: usize,
}

impl AgentSettings {
    /// The error is the rest of a sentence about `model`.
    pub(crate) fn new(program: AgentProgram, model: Option<&str>) -> Result<Self, String> {
        // The name goes on a command line, and may come from a stranger's stored meeting.
        let is_name = |model: &str| {
            model.starts_with(|c: char| c.is_ascii_alphanumeric())
                && model.chars().all(|c| c.is_ascii_alphanumeric() || "._-:/@[]".contains(c))
        };
        if !model.is_none_or(is_name) {
            return Err(format!("must be the name of one of {}'s models", program.title()));
        }
        Ok(Self { program, model: model.map(str::to_owned), tools: None })
    }

    /// Reads `NAME` or `NAME:MODEL`.
    pub fn from_reference(reference: &str) -> Result<Self, String> {
        let program =
            AgentProgram::of_reference(reference).ok_or_else(|| format!("{reference} is no agent"))?;
        let model = reference.split_once(':').map(|(_, model)| model);
        Self::new(program, model).map_err(|why| format!("what follows `{}:` {why}", program.name()))
    }

    /// `NAME` or `NAME:MODEL`.
    pub(crate) fn reference(&self) -> String {
        let name = self.program.name();
        self.model.as_ref().map_or_else(|| name.into(), |model| format!("{name}:{model}"))
    }
}

pub(crate) struct AgentRoute {
    settings: AgentSettings,
    path: PathBuf,
    places: Places,
}

impl AgentRoute {
    /// Checks that the program exists, without running it.
    pub fn find(settings: &AgentSettings, places: &Places) -> Result<Self, String> {
        let (title, command) = (settings.program.title(), settings.program.command());
        let missing = || format!("{title} is not installed: PATH has no `{command}` outside the project");
        let path = settings.program.find(places).ok_or_else(missing)?;
        Ok(Self { settings: settings.clone(), path, places: places.clone() })
    }

    /// The error is a failure to start the program.
    fn ask(&self, request: &ChatRequest, usage: &mut ChatUsage) -> Result<ChatResult> {
        let launch = AgentLaunch::prepare(self, request)?;
        let (mut command, outcome): (_, fn(&Finished, &mut ChatUsage) -> Option<ChatResult>) =
            match self.settings.program {
                AgentProgram::ClaudeCode => (claude_code::command(&launch)?, claude_code::outcome),
                AgentProgram::Codex => (codex::command(&launch)?, codex::outcome),
                AgentProgram::GeminiCli => (gemini_cli::command(&launch)?, gemini_cli::outcome),
            };
        command.args(self.settings.model.iter().map(|model| format!("--model={model}")));
        // A leading slash would make the prompt one of the program's own commands.
        let opening = if request.prompt.trim_start().starts_with('/') { "Message:\n" } else { "" };
        let finished = launch.run(&mut command, &format!("{opening}{}", request.prompt))?;
        usage.calls += 1;
        let outcome = matches!(finished.end, ProcessEnd::Exited(_)).then(|| outcome(&finished, usage));
        let outcome = outcome.flatten().unwrap_or_else(|| Err(ChatFailure::permanent(finished.describe())));
        // Gemini CLI's advice names files in the home that we lent it, where the user's own are meant.
        let lent = launch.path(".gemini").to_string_lossy().into_owned();
        Ok(outcome
            .map_err(|failure| ChatFailure { reason: failure.reason.replace(&lent, "~/.gemini"), ..failure }))
    }
}

impl Route for AgentRoute {
    fn info(&self) -> RouteInfo {
        RouteInfo { window: Some(self.settings.program.window()), ..RouteInfo::default() }
    }

    fn call(&self, request: &ChatRequest, usage: &mut ChatUsage) -> ChatResult {
        self.ask(request, usage).unwrap_or_else(|error| Err(ChatFailure::permanent(format!("{error:#}"))))
    }
}

/// An error in the words of `program`, with the provider's HTTP status if the program passes it on.
fn failure(program: AgentProgram, message: &str, status: Option<u64>) -> ChatFailure {
    let error = match status.and_then(|status| u16::try_from(status).ok()).filter(|&status| status >= 400) {
        Some(status) => ProviderError::new(status, message, None),
        None => ProviderError::relayed(message),
    };
    match error.cause {
        ErrorCause::BadKey => {
            ChatFailure::permanent(format!("{}; run `{}` to log in", error.message, program.login()))
        }
        // The program sends a system message whatever we give it.
        ErrorCause::SystemMessage => ChatFailure::permanent(error.message),
        _ => error.into(),
    }
}

/// A number of tokens in a program's output.
fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

/// The name of the model that wrote most. A program also calls a small model for its own chores.
fn main_model(models: &Value, output_pointer: &str) -> Option<String> {
    let output = |model: &Value| model.pointer(output_pointer).map_or(0, count);
    models.as_object()?.iter().max_by_key(|(_, model)| output(model)).map(|(name, _)| name.clone())
}
