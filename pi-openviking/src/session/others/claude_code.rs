//! Reads Claude Code's log, in which each block of a message has a line of its own.

use std::borrow::Cow;
use std::path::Path;

use anyhow::Result;

use super::{attached_env_file, between, find_line, recalled, text_part, with_results, without_spans};
use crate::canonical::{self, Value};
use crate::session::SessionHeader;
use crate::session::entry::{Entry, EntryPart, Speaker, ToolCall, ToolResult};

/// The tags around what the program or an editor adds to a message.
const INJECTED: [&str; 6] = [
    "system-reminder",
    "ide_opened_file",
    "ide_selection",
    "ide_diagnostics",
    "user-prompt-submit-hook",
    "session-start-hook",
];
/// How the texts begin that the program writes in the user's name.
const NOT_TYPED: [&str; 4] =
    ["<command-", "<local-command-", "<task-notification>", "[Request interrupted by user"];
/// The call id for a command that the user ran with `!`. Its output is on the next line.
const USER_COMMAND: &str = "user-command";

pub fn header(path: &Path) -> Result<Option<SessionHeader>> {
    // A fork's first lines may still name the session that they were copied from.
    let id = path.file_stem().unwrap_or_default().to_string_lossy();
    find_line(path, |line| {
        let json = canonical::parse(line).ok()?.value;
        let is_subagent = json.is_true("isSidechain");
        let is_message = json.get("message").is_some() && json.get("uuid").is_some();
        (is_message && (is_subagent || entries(line)?.iter().any(|it| !it.parts.is_empty()))).then(|| {
            SessionHeader {
                id: json.text("sessionId").filter(|_| !is_uuid(&id)).unwrap_or(id.clone()).into(),
                cwd: json.text("cwd").map(|cwd| (*cwd).into()),
                timestamp: json.text("timestamp").map(Into::into),
                is_subagent,
                ..SessionHeader::default()
            }
        })
    })
}

fn is_uuid(name: &str) -> bool {
    name.len() == 36 && name.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
}

pub fn entries(line: &str) -> Option<Vec<Entry<'_>>> {
    let mut json = canonical::parse(line).ok()?.value;
    let is_notice =
        json.get("origin").is_some_and(|it| it.text("kind").as_deref() == Some("task-notification"));
    if is_notice || json.is_true("isMeta") {
        return None;
    }
    let (id, parent_id, time) =
        (json.take_text("uuid"), json.take_text("parentUuid"), json.take_text("timestamp"));
    let mut entry = Entry { id, parent_id, time, speaker: Speaker::Agent, parts: Vec::new() };
    let summary = |text| EntryPart::Summary { text, repeats: true };
    entry.speaker = match &*json.take_text("type")? {
        "summary" => return Some(vec![Entry { parts: vec![summary(json.take_text("summary")?)], ..entry }]),
        "attachment" => {
            let mut attachment = json.remove("attachment")?;
            if attachment.text("type").as_deref() == Some("hook_additional_context") {
                let texts = attachment.take_items("content").into_iter();
                let parts = texts.filter_map(|it| {
                    if let Value::String(it) = it { recalled(&it.unescaped()) } else { None }
                });
                return Some(vec![Entry { speaker: Speaker::Memory, parts: parts.collect(), ..entry }]);
            }
            let read = attachment.get("content").and_then(|it| it.get("file")).unwrap_or(&attachment);
            let text = without_line_numbers(read.text("content").or_else(|| read.text("snippet"))?);
            let parts = attached_env_file(&attachment.text("filename")?, &text);
            return Some(vec![Entry { speaker: Speaker::Tool, parts, ..entry }]);
        }
        "user" if json.is_true("isCompactSummary") => Speaker::Agent,
        "user" => Speaker::User,
        "assistant" => Speaker::Assistant,
        _ => return None,
    };
    let mut results = Vec::new();
    for part in blocks(json.remove("message")?.remove("content")?) {
        match (part, entry.speaker) {
            (EntryPart::ToolResult(result), _) => results.push(result),
            (EntryPart::Text(text), Speaker::Agent) => entry.parts.push(summary(text)),
            (EntryPart::Text(text), _) if json.is_true("isApiErrorMessage") => {
                entry.parts.push(EntryPart::ProviderError(text));
            }
            (EntryPart::Text(text), Speaker::User)
                if NOT_TYPED.iter().any(|it| text.trim_start().starts_with(it)) => {}
            (EntryPart::Text(text), Speaker::User) if text.starts_with("<bash-input>") => {
                let command = Value::string(between(&text, "<bash-input>", "</bash-input>")?);
                let call = ToolCall::new(
                    USER_COMMAND.into(),
                    "Bash".into(),
                    Value::Object(vec![("command".into(), command)]),
                );
                entry.speaker = Speaker::Tool;
                entry.parts.push(EntryPart::ToolCall(call));
            }
            (EntryPart::Text(text), Speaker::User) if text.starts_with("<bash-std") => {
                let streams = [("<bash-stdout>", "</bash-stdout>"), ("<bash-stderr>", "</bash-stderr>")];
                let texts = streams.iter().filter_map(|(opening, closing)| between(&text, opening, closing));
                let content = texts.filter_map(|text| text_part(text.to_owned().into())).collect();
                results.push(ToolResult { call_id: Some(USER_COMMAND.into()), failed: false, content });
            }
            (part, _) => entry.parts.push(part),
        }
    }
    let mut entries = with_results(entry, results);
    // A subagent's entries are read only for the `.env` values that they reveal.
    for entry in entries.iter_mut().filter(|_| json.is_true("isSidechain")) {
        entry.speaker = Speaker::Excluded;
    }
    Some(entries)
}

fn blocks(content: Value) -> Vec<EntryPart> {
    match content {
        Value::Array(blocks) => blocks.into_iter().filter_map(block).collect(),
        other => block(other).into_iter().collect(),
    }
}

fn block(mut block: Value) -> Option<EntryPart> {
    if let Value::String(text) = block {
        return text_part(without_spans(text.into_unescaped(), &INJECTED));
    }
    match &*block.take_text("type")? {
        "text" => text_part(without_spans(block.take_text("text")?, &INJECTED)),
        "thinking" => block.take_text("thinking").map(EntryPart::Thinking),
        "image" => {
            let mut source = block.remove("source")?;
            Some(EntryPart::Image {
                mime_type: source.take_text("media_type")?,
                base64: source.take_text("data")?,
            })
        }
        "tool_use" => Some(EntryPart::ToolCall(ToolCall::new(
            block.take_text("id")?,
            block.take_text("name")?,
            block.remove("input")?,
        ))),
        "tool_result" => {
            let mut content = block.remove("content").map(blocks).unwrap_or_default();
            content.retain_mut(|part| match part {
                EntryPart::Text(text) => {
                    *text = without_line_numbers(std::mem::take(text));
                    true
                }
                other => matches!(other, EntryPart::Image { .. }),
            });
            let (call_id, failed) = (block.take_text("tool_use_id"), block.is_true("is_error"));
            Some(EntryPart::ToolResult(ToolResult { call_id, failed, content }))
        }
        _ => None,
    }
}

/// `Read` and `Edit` number the lines of a file, and masking knows a setting or a key by how its line begins.
fn without_line_numbers(text: Cow<'_, str>) -> Cow<'_, str> {
    fn unnumbered(line: &str) -> Option<&str> {
        let number = line.trim_start_matches(' ');
        let rest = number.trim_start_matches(|c: char| c.is_ascii_digit());
        rest.strip_prefix(['\t', '→']).filter(|_| rest.len() < number.len())
    }
    // An edit's result has one sentence before the lines.
    if text.lines().take(2).all(|line| unnumbered(line).is_none()) {
        return text;
    }
    text.split_inclusive('\n').map(|line| unnumbered(line).unwrap_or(line)).collect::<String>().into()
}
