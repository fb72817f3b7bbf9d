//! The agents whose sessions are read.

use std::borrow::Cow;
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};

use anyhow::Result;
use chat::agent::AgentProgram;
use serde::{Deserialize, Serialize};
use shared::Places;

use super::entry::Entry;
use super::lines::{Line, Lines};
use super::others::{claude_code, codex, gemini_cli};
use super::pi;

/// A record with more entries is cut there, since an entry's number is stored in two bytes.
const MOST_ENTRIES: usize = u16::MAX as usize;

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Agent {
    #[default]
    Pi,
    #[value(alias = "claude")]
    ClaudeCode,
    Codex,
    #[value(alias = "gemini")]
    GeminiCli,
}

impl Agent {
    pub const ALL: [Self; 4] = [Self::Pi, Self::ClaudeCode, Self::Codex, Self::GeminiCli];
    pub const OTHERS: [Self; 3] = [Self::ClaudeCode, Self::Codex, Self::GeminiCli];

    fn program(self) -> Option<AgentProgram> {
        match self {
            Self::Pi => None,
            Self::ClaudeCode => Some(AgentProgram::ClaudeCode),
            Self::Codex => Some(AgentProgram::Codex),
            Self::GeminiCli => Some(AgentProgram::GeminiCli),
        }
    }

    /// Its name on the command line and in JSON.
    pub fn name(self) -> &'static str {
        self.program().map_or("pi", AgentProgram::name)
    }

    pub fn title(self) -> &'static str {
        self.program().map_or("Pi", AgentProgram::title)
    }

    /// The folder of its settings and sessions.
    pub fn home(self, places: &Places) -> PathBuf {
        self.program().map_or_else(|| places.agent_dir.clone(), |program| program.home(places))
    }

    pub fn is_on_path(self, places: &Places) -> bool {
        self.program().is_none_or(|program| program.find(places).is_some())
    }

    /// Calls `visit` with each record within `bytes` of a log. A record is a line, or one of a list of messages.
    pub fn each_record(
        self,
        path: &Path,
        bytes: Range<u64>,
        mut visit: impl FnMut(&Line) -> Result<()>,
    ) -> Result<()> {
        self.each_record_until(path, bytes, |record| visit(record).map(ControlFlow::Continue))
    }

    /// As [`Self::each_record`], until `visit` breaks.
    pub fn each_record_until(
        self,
        path: &Path,
        bytes: Range<u64>,
        mut visit: impl FnMut(&Line) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut goes_on = |whole: &Line| -> Result<bool> {
            let listed =
                if self == Self::GeminiCli { gemini_cli::listed_messages(whole) } else { Vec::new() };
            for record in listed.iter().chain(listed.is_empty().then_some(whole)) {
                if bytes.contains(&record.offset) && visit(record)?.is_break() {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        if self == Self::GeminiCli && gemini_cli::is_document(path) {
            return goes_on(&Line { offset: 0, bytes: &gemini_cli::read_document(path)?, index: 0 })
                .map(drop);
        }
        let mut lines = Lines::open(path, bytes.clone(), 32 << 10)?;
        while lines.next()?.map_or(Ok(false), |line| goes_on(&line))? {}
        Ok(())
    }

    /// The entries of a record. One that is unknown, torn or not part of the conversation has none.
    pub fn entries(self, record: &str) -> Vec<Entry<'_>> {
        let entries = match self {
            Self::Pi => pi::read_entry(record).map(|entry| vec![entry]),
            Self::ClaudeCode => claude_code::entries(record),
            Self::Codex => codex::entry(record).map(|entry| vec![entry]),
            Self::GeminiCli => gemini_cli::entries(record),
        };
        let mut entries = entries.unwrap_or_default();
        entries.retain(|entry| self == Self::Pi || !entry.parts.is_empty());
        entries.truncate(MOST_ENTRIES);
        entries
    }

    pub fn entry(self, record: &str, number: usize) -> Option<Entry<'_>> {
        self.entries(record).into_iter().nth(number)
    }

    /// The shell command that opens a session again.
    pub fn resume_command(self, id: &str, file: &Path, cwd: Option<&Path>) -> String {
        let id = shell_word(id);
        match (self, cwd) {
            (Self::Pi, _) => format!("pi --session {}", shell_word(&file.to_string_lossy())),
            (Self::ClaudeCode, _) => format!("claude --resume {id}"),
            (Self::Codex, _) => format!("codex resume {id}"),
            // It finds a session only from that session's project.
            (Self::GeminiCli, Some(cwd)) => {
                format!("cd {} && gemini --resume {id}", shell_word(&cwd.to_string_lossy()))
            }
            (Self::GeminiCli, None) => format!("gemini --resume {id}"),
        }
    }
}

/// `text` as one word of a shell command.
pub fn shell_word(text: &str) -> Cow<'_, str> {
    match text.chars().all(|c| c.is_alphanumeric() || "/:._-".contains(c)) {
        true => text.into(),
        false if cfg!(windows) => format!("\"{text}\"").into(),
        false => format!("'{}'", text.replace('\'', "'\\''")).into(),
    }
}
