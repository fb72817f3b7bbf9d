//! The logs of Claude Code, Codex and Gemini CLI, with one reader for each.
//!
//! These formats change between releases, so a reader takes the records that it knows and passes over the rest.

pub(super) mod claude_code;
pub(super) mod codex;
pub(super) mod gemini_cli;
mod to_tree;

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use shared::Problem;
use walkdir::{DirEntry, WalkDir};

pub(super) use self::to_tree::Links;
use super::entry::{Entry, EntryPart, Speaker, ToolResult};
use super::lines::Lines;
use super::{Agent, SessionHeader};
use crate::canonical;
use crate::mask::Sensitivity;

/// How far into a log its first entry may begin.
const SEARCHED_BYTES: u64 = 16 << 20;

/// The agent that wrote a file which is not Pi's. Claude Code's logs have no header to tell them by.
pub(super) fn agent_of(path: &Path) -> Result<Agent> {
    ensure!(path.is_file(), "it is not a regular file");
    let of_line = |line: &str| {
        let json = canonical::parse(line).ok()?.value;
        let has = |key| json.get(key).is_some();
        Some(match () {
            () if has("payload") || has("instructions") => Agent::Codex,
            () if has("projectHash") || (has("id") && has("content")) => Agent::GeminiCli,
            () => Agent::ClaudeCode,
        })
    };
    Ok(if gemini_cli::is_document(path) { None } else { find_line(path, of_line)? }
        .unwrap_or(Agent::GeminiCli))
}

/// Fails for a log in which nothing can be read, which includes that of a session that never got a prompt.
pub(super) fn read_header(agent: Agent, path: &Path) -> Result<SessionHeader> {
    let unreadable =
        || Problem::new("notSession", format!("{} has no message of {}", path.display(), agent.title()));
    ensure!(fs_err::metadata(path)?.is_file(), unreadable());
    let header = match agent {
        Agent::Pi => None,
        Agent::ClaudeCode => claude_code::header(path)?,
        Agent::Codex => codex::header(path)?,
        Agent::GeminiCli => gemini_cli::header(path)?,
    };
    Ok(SessionHeader { agent, ..header.ok_or_else(unreadable)? })
}

/// The logs of a session's subagents and its long outputs, which are in a folder of its id beside its own log.
pub fn side_files(log: &Path, session_id: &str) -> impl Iterator<Item = PathBuf> + use<> {
    // An id comes from a file, and must not lead out of that folder.
    let folder = Path::new(session_id).file_name().map(|name| log.with_file_name(name));
    let found = folder.into_iter().flat_map(|folder| WalkDir::new(folder).max_depth(4)).flatten();
    found.filter(|it| it.file_type().is_file()).map(DirEntry::into_path)
}

/// What `read` makes of the first line that it accepts, near the beginning of a log.
fn find_line<T>(path: &Path, mut read: impl FnMut(&str) -> Option<T>) -> Result<Option<T>> {
    let mut lines = Lines::open(path, 0..u64::MAX, 16 << 10)?;
    while let Some(line) = lines.next()?.filter(|line| line.offset < SEARCHED_BYTES) {
        if let Some(found) = read(&line.text()) {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// `text` without the spans from `<tag>` to `</tag>`. One that is not closed stays, since a user may have typed it.
fn without_spans<'a>(mut text: Cow<'a, str>, tags: &[&str]) -> Cow<'a, str> {
    for tag in tags.iter().filter(|tag| text.contains(**tag)).collect::<Vec<_>>() {
        let (opening, closing) = (format!("<{tag}>"), format!("</{tag}>"));
        let (mut kept, mut rest) = (String::new(), &*text);
        while let Some((before, inside)) = rest.split_once(&opening)
            && let Some((_, after)) = inside.split_once(&closing)
        {
            kept.push_str(before);
            rest = after;
        }
        text = (kept + rest).into();
    }
    text
}

fn between<'t>(text: &'t str, opening: &str, closing: &str) -> Option<&'t str> {
    Some(text.split_once(opening)?.1.split_once(closing)?.0)
}

/// `None` for a blank text.
fn text_part(text: Cow<'_, str>) -> Option<EntryPart<'_>> {
    (!text.trim().is_empty()).then_some(EntryPart::Text(text))
}

/// The part for what our hook gave the model, or `None` if `text` is another hook's.
fn recalled(text: &str) -> Option<EntryPart<'static>> {
    text.contains("openviking-context").then(|| EntryPart::Text(text.to_owned().into()))
}

/// The parts of an entry for a command that the user ran.
fn user_command(command: &str, output: &str) -> Vec<EntryPart<'static>> {
    let content = text_part(output.to_owned().into()).into_iter().collect();
    vec![
        EntryPart::ShellCommand(command.to_owned().into()),
        EntryPart::ToolResult(ToolResult { call_id: None, failed: false, content }),
    ]
}

/// Attached files are left out. But a reply may repeat a value of a `.env` file, which can only be masked if it was
/// seen, so such a file counts as read by the user.
fn attached_env_file(path: &str, text: &str) -> Vec<EntryPart<'static>> {
    let command = format!("cat {path}");
    if Sensitivity::of(&command) == Sensitivity::EnvFile { user_command(&command, text) } else { Vec::new() }
}

/// The entries of a record that holds a message and the `results` of tools, each of which is an entry of its own.
fn with_results<'a>(message: Entry<'a>, results: Vec<ToolResult<'a>>) -> Vec<Entry<'a>> {
    let (first, id, time) =
        (usize::from(!message.parts.is_empty()), message.id.clone(), message.time.clone());
    let result = |(number, result)| Entry {
        id: id.clone().map(|id| if number == 0 { id } else { format!("{id}-{number}").into() }),
        parent_id: None,
        time: time.clone(),
        speaker: Speaker::Tool,
        parts: vec![EntryPart::ToolResult(result)],
    };
    std::iter::once(message).chain((first..).zip(results).map(result)).collect()
}
