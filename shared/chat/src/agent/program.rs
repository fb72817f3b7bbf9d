//! The agents that can be asked, and where their programs are.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use shared::links::real;
use shared::{Places, git};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AgentProgram {
    ClaudeCode,
    Codex,
    GeminiCli,
}

impl AgentProgram {
    pub const ALL: [Self; 3] = [Self::ClaudeCode, Self::Codex, Self::GeminiCli];

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|program| program.name().eq_ignore_ascii_case(name))
    }

    /// The agent of `NAME` or `NAME:MODEL`.
    pub fn of_reference(reference: &str) -> Option<Self> {
        Self::named(reference.split(':').next()?)
    }

    /// Its name in a config and on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude-code",
            Self::Codex => "codex",
            Self::GeminiCli => "gemini-cli",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::ClaudeCode => "Claude Code",
            Self::Codex => "Codex",
            Self::GeminiCli => "Gemini CLI",
        }
    }

    /// The folder of its settings and sessions, which a variable of its own may move.
    pub fn home(self, places: &Places) -> PathBuf {
        let moved = |variable, usual| places.resolve(places.var(variable).unwrap_or(usual));
        match self {
            Self::ClaudeCode => moved("CLAUDE_CONFIG_DIR", "~/.claude"),
            Self::Codex => moved("CODEX_HOME", "~/.codex"),
            Self::GeminiCli => moved("GEMINI_CLI_HOME", "~").join(".gemini"),
        }
    }

    pub(super) fn command(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude",
            Self::Codex => "codex",
            Self::GeminiCli => "gemini",
        }
    }

    pub(super) fn login(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude auth login",
            Self::Codex => "codex login",
            Self::GeminiCli => "gemini",
        }
    }

    /// The smallest context window among its usual models, since the program picks the model.
    pub(super) fn window(self) -> usize {
        match self {
            Self::ClaudeCode => 200_000,
            Self::Codex => 272_000,
            Self::GeminiCli => 1_048_576,
        }
    }

    /// Its program on PATH.
    pub fn find(self, places: &Places) -> Option<PathBuf> {
        which::which_in(self.command(), Some(search_path(places)), &places.home).ok()
    }
}

/// PATH without the entries through which a project could supply a program: relative ones, and those inside
/// it, such as the `node_modules/.bin` that `npm run` adds. A project that holds the home folder is the user's.
pub(super) fn search_path(places: &Places) -> OsString {
    let is_users = git::holds_home(&places.project, &places.home);
    let is_in_project =
        |dir: &Path| dir.starts_with(&places.project) || real(dir).starts_with(&places.project);
    let entries = std::env::split_paths(places.var("PATH").unwrap_or_default());
    let trusted = entries.filter(|dir| dir.is_absolute() && (is_users || !is_in_project(dir)));
    std::env::join_paths(trusted).unwrap_or_default()
}
