//! One entry of a session, in a form that does not depend on the agent that wrote it.
//!
//! [`super::Agent::entries`] makes it from a record of a log, and it borrows from that record. Nothing in it is
//! masked yet.

use std::borrow::Cow;

use crate::canonical::Value;
use crate::mask::Sensitivity;

/// Programs that take a command as text, and do not run it.
const TEXT_PROGRAMS: [&str; 8] = ["grep", "rg", "git", "gh", "echo", "printf", "sed", "awk"];
/// Our subcommands that print memories or past sessions.
const READING_COMMANDS: [&str; 5] = ["search", "recall", "read", "archive", "memory"];

#[derive(Debug, PartialEq)]
pub struct Entry<'a> {
    pub id: Option<Cow<'a, str>>,
    pub parent_id: Option<Cow<'a, str>>,
    /// The time in ISO 8601.
    pub time: Option<Cow<'a, str>>,
    pub speaker: Speaker,
    /// At most one part is a tool result, because all of an entry is masked by one [`OutputSource`].
    pub parts: Vec<EntryPart<'a>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Speaker {
    User,
    Assistant,
    /// A tool that the model called, or the shell when the user ran a command.
    Tool,
    Extension {
        is_shown: bool,
    },
    /// The agent program, as when it sums up, applies an edit or changes the model.
    Agent,
    /// Our own tools and injected blocks, whose text is already stored elsewhere.
    Memory,
    /// An entry that the user keeps out of the model's context, whoever wrote it.
    Excluded,
}

#[derive(Debug, PartialEq)]
pub enum EntryPart<'a> {
    Text(Cow<'a, str>),
    Thinking(Cow<'a, str>),
    ProviderError(Cow<'a, str>),
    Image {
        mime_type: Cow<'a, str>,
        base64: Cow<'a, str>,
    },
    ToolCall(ToolCall<'a>),
    ToolResult(ToolResult<'a>),
    /// A command that the user ran. Its output is the tool result that follows.
    ShellCommand(Cow<'a, str>),
    /// A title or summary. `repeats` is true if it sums up entries that are still on its branch, and false
    /// for the summary of an abandoned branch.
    Summary {
        text: Cow<'a, str>,
        repeats: bool,
    },
    /// The user replaced the content of an earlier entry, or with `None` removed that entry.
    Edit {
        target_id: Cow<'a, str>,
        replacement: Option<Vec<Self>>,
    },
    /// The user went back to before the entry with this id, which leaves it and all after it on another branch.
    Rewind(Cow<'a, str>),
}

#[derive(Debug, PartialEq)]
pub struct ToolCall<'a> {
    pub id: Cow<'a, str>,
    pub tool: Cow<'a, str>,
    pub arguments: Value<'a>,
    pub source: OutputSource,
}

impl<'a> ToolCall<'a> {
    pub fn new(id: Cow<'a, str>, tool: Cow<'a, str>, arguments: Value<'a>) -> Self {
        // An agent puts the name of the MCP server before that of our tool.
        let ours = tool.rfind("viking_").filter(|_| tool.starts_with("mcp"));
        let tool = ours.map(|at| tool[at..].to_owned().into()).unwrap_or(tool);
        let first_of = |keys: &[&str]| keys.iter().find_map(|key| arguments.text(key));
        let (path, command) =
            (first_of(&["path", "file_path", "absolute_path"]), first_of(&["command", "cmd"]));
        let runs_command = command.is_some();
        // A path or command decides alone, so that a file whose text mentions `.env` is not taken for one.
        let subject = path.or(command).unwrap_or_else(|| arguments.to_text().into());
        let mut source = OutputSource::of_command(&subject);
        source.is_memory = is_ours(&tool) || (runs_command && source.is_memory);
        Self { id, tool, arguments, source }
    }
}

#[derive(Debug, PartialEq)]
pub struct ToolResult<'a> {
    /// The output of a user's shell command answers no call.
    pub call_id: Option<Cow<'a, str>>,
    pub failed: bool,
    pub content: Vec<EntryPart<'a>>,
}

impl<'a> Entry<'a> {
    /// The parts in order, with a tool result replaced by its content.
    pub fn flat_parts(&self) -> impl Iterator<Item = &EntryPart<'a>> {
        self.parts.iter().flat_map(|part| match part {
            EntryPart::ToolResult(result) => &result.content[..],
            other => std::slice::from_ref(other),
        })
    }

    pub fn tool_result(&self) -> Option<&ToolResult<'a>> {
        self.parts.iter().find_map(|part| if let EntryPart::ToolResult(it) = part { Some(it) } else { None })
    }

    /// The id of the tool call that this entry answers.
    pub fn answered_call(&self) -> Option<&str> {
        self.tool_result()?.call_id.as_deref()
    }

    /// The id of the entry that this one replaces or removes.
    pub fn edit_target(&self) -> Option<&str> {
        if let [EntryPart::Edit { target_id, .. }] = &self.parts[..] { Some(target_id) } else { None }
    }

    /// Whether it holds more than what we recalled. A log with no such entry is no session.
    pub fn has_own_content(&self) -> bool {
        self.speaker != Speaker::Memory && !self.parts.is_empty()
    }

    /// The source of each tool call's output, by call id.
    pub fn call_sources(&self) -> impl Iterator<Item = (String, OutputSource)> {
        self.parts.iter().filter_map(|part| match part {
            EntryPart::ToolCall(call) => Some((call.id.to_string(), call.source)),
            _ => None,
        })
    }
}

/// What a call or command reveals about its output, which decides how that output is masked and used.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct OutputSource {
    pub sensitivity: Sensitivity,
    /// The output is what our own tools found or recalled, so it must not be indexed or learned again.
    pub is_memory: bool,
}

impl OutputSource {
    pub fn of_command(command: &str) -> Self {
        let runs_us = |part: &str| {
            let Some((before, after)) = part.split_once("pi-openviking ") else { return false };
            // `grep 'pi-openviking search' docs` merely mentions us.
            !before.split_whitespace().next().is_some_and(|program| TEXT_PROGRAMS.contains(&program))
                && after.split_whitespace().take(4).any(|word| READING_COMMANDS.contains(&word))
        };
        let is_memory =
            command.contains("pi-openviking") && command.split([';', '&', '|', '(', '\n']).any(runs_us);
        Self { sensitivity: Sensitivity::of(command), is_memory }
    }

    /// How to mask the call itself. `gh auth token` prints a bare secret, but does not contain one.
    pub fn call_sensitivity(self) -> Sensitivity {
        if self.sensitivity == Sensitivity::EnvFile { Sensitivity::EnvFile } else { Sensitivity::Ordinary }
    }
}

/// Whether the name of a tool or of a message type is ours or the original extension's.
pub fn is_ours(name: &str) -> bool {
    ["viking_", "openviking", "ov-"].iter().any(|start| name.starts_with(start))
}
