//! The scratch folder that one call to an agent runs in, and what all three agents are given there.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use shared::process::{self, Finished, ProcessLimits};
use shared::{Places, files};
use tempfile::TempDir;

use super::program::search_path;
use super::{AgentRoute, ToolServerInput};
use crate::ChatRequest;

/// The name of our MCP server. It has no separator, since each agent joins it to a tool's name in its own way.
pub const SERVER_NAME: &str = "projectview";
/// Codex's events repeat every tool result.
const LARGEST_OUTPUT: usize = 64 << 20;
const WITH_TOOLS: &str = "Your working folder is empty, and you cannot write or run anything. Read the project \
    with the tools of `projectview`, giving paths relative to its root.";
const WITHOUT_TOOLS: &str = "You have no access to files or commands.";

pub struct AgentLaunch<'a> {
    route: &'a AgentRoute,
    request: &'a ChatRequest<'a>,
    scratch: TempDir,
    /// The `command` and `args` of our MCP server, if this call has tools.
    pub server: Option<Value>,
}

impl<'a> AgentLaunch<'a> {
    pub(super) fn prepare(route: &'a AgentRoute, request: &'a ChatRequest<'a>) -> Result<Self> {
        let scratch = tempfile::tempdir().context("cannot create a scratch folder")?;
        let mut launch = Self { route, request, scratch, server: None };
        files::create_private_dir(&launch.path("work"))?;
        files::create_private_dir(&launch.path("tmp"))?;
        if let Some(server) = route.settings.tools.as_ref().filter(|_| request.tools) {
            let input = ToolServerInput { settings: &server.settings, tokens: request.tool_tokens };
            let file = launch.write("tools.json", &serde_json::to_string(&input)?)?;
            let command = server.program.to_string_lossy();
            launch.server = Some(json!({ "command": command, "args": [server.subcommand, file] }));
        }
        Ok(launch)
    }

    pub fn places(&self) -> &Places {
        &self.route.places
    }

    /// A path in the part of the scratch folder that only the user can enter.
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.scratch.path().join("private").join(relative)
    }

    /// Writes a file beside the working folder, where a prompt's `@file` cannot reach it. Gives its path.
    pub fn write(&self, relative: &str, text: &str) -> Result<String> {
        let path = self.path(relative);
        std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path.to_string_lossy().into_owned())
    }

    /// The file whose text replaces the agent's own system prompt, which is about editing code.
    pub fn system_prompt_file(&self) -> Result<String> {
        let about_tools = if self.server.is_some() { WITH_TOOLS } else { WITHOUT_TOOLS };
        self.write("system.md", &format!("{}\n\n{about_tools}", self.request.system))
    }

    /// The agent's program, in the empty working folder.
    pub fn command(&self) -> Command {
        let (mut command, work) = (Command::new(&self.route.path), self.path("work"));
        // The program may be a script, whose interpreter is looked up on PATH too.
        command.current_dir(&work).env("PWD", work).env("PATH", search_path(self.places()));
        // Gemini CLI leaves a report of each error, with the prompt, among the temporary files.
        command.envs(["TMPDIR", "TEMP", "TMP"].map(|name| (name, self.path("tmp"))));
        command
    }

    pub fn run(&self, command: &mut Command, input: &str) -> Result<Finished> {
        let limits = ProcessLimits { deadline: self.request.time_left(), output: LARGEST_OUTPUT };
        process::run(command, input.as_bytes(), limits)
    }
}
