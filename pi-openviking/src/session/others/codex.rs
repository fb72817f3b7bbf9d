//! Reads Codex's log. Its `response_item` lines are the conversation, and the other kinds repeat them.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use walkdir::{DirEntry, WalkDir};

use super::{between, find_line, recalled, text_part, user_command};
use crate::canonical::{self, Value};
use crate::session::SessionHeader;
use crate::session::entry::{Entry, EntryPart, OutputSource, Speaker, ToolCall, ToolResult};

/// How the texts begin that the program writes in the user's name, in logs that do not label them.
const NOT_TYPED: [&str; 11] = [
    "# AGENTS.md instructions",
    "<environment_context>",
    "<user_instructions>",
    "<subagent_notification>",
    "<turn_aborted>",
    "<user_shell_command>",
    "<user_action>",
    "<hook_prompt",
    "<skill>",
    "<image",
    "</image>",
];
/// The editor extension puts its open files before this line, and the prompt after it.
const REQUEST_HEADING: &str = "## My request for Codex:";
/// A file's name ends with its session's id, which is this long.
const ID_LENGTH: usize = 36;

pub fn header(path: &Path) -> Result<Option<SessionHeader>> {
    let (mut header, stem) =
        (SessionHeader::default(), path.file_stem().unwrap_or_default().to_string_lossy());
    let found = find_line(path, |line| {
        let json = canonical::parse(line).ok()?.value;
        // The earliest logs have neither a payload nor, on their first line, a type.
        let (kind, body) = (json.text("type"), json.get("payload").unwrap_or(&json));
        if header.id.is_empty() && kind.as_deref().is_none_or(|kind| kind == "session_meta") {
            header.id = body.text("id").unwrap_or_default().into();
            header.parent = body.text("forked_from_id").and_then(|id| find_log(path, &id));
            header.is_subagent = body
                .get("source")
                .is_some_and(|it| it.get("subagent").is_some() || it.get("internal").is_some());
        }
        let cwd = || {
            body.text("cwd")
                .or_else(|| between(line, "<cwd>", "</cwd>").map(|it| it.replace("\\\\", "\\").into()))
        };
        header.cwd = header.cwd.take().or_else(|| cwd().map(|cwd| (*cwd).into()));
        header.timestamp = header.timestamp.take().or_else(|| json.text("timestamp").map(Into::into));
        (header.is_subagent || entry(line).is_some_and(|it| it.has_own_content())).then_some(())
    })?;
    if header.id.is_empty() {
        header.id = stem[stem.ceil_char_boundary(stem.len().saturating_sub(ID_LENGTH))..].into();
    }
    Ok(found.map(|()| header))
}

/// The log of the session `id`, in the Codex folder that holds the log `near`.
fn find_log(near: &Path, id: &str) -> Option<PathBuf> {
    let home = near
        .ancestors()
        .find(|it| it.ends_with("sessions") || it.ends_with("archived_sessions"))?
        .parent()?;
    let name = format!("{id}.jsonl");
    let logs =
        ["sessions", "archived_sessions"].into_iter().flat_map(|it| WalkDir::new(home.join(it)).max_depth(4));
    logs.flatten()
        .find(|it| it.file_name().as_encoded_bytes().ends_with(name.as_bytes()))
        .map(DirEntry::into_path)
}

pub fn entry(line: &str) -> Option<Entry<'_>> {
    let mut json = canonical::parse(line).ok()?.value;
    let (id, time) = (json.count("ordinal").map(|it| it.to_string().into()), json.take_text("timestamp"));
    let mut item = match json.remove("payload") {
        Some(payload) => (json.text("type")? == "response_item").then_some(payload)?,
        None => json,
    };
    let (speaker, parts) = match &*item.take_text("type")? {
        "message" => match &*item.take_text("role")? {
            "user" => shell_command(&item)
                .map_or_else(|| (Speaker::User, typed(item)), |parts| (Speaker::Tool, parts)),
            "assistant" => {
                (Speaker::Assistant, item.take_items("content").into_iter().filter_map(block).collect())
            }
            "developer" => {
                let blocks = item.take_items("content");
                (Speaker::Memory, blocks.iter().filter_map(|it| recalled(&it.text("text")?)).collect())
            }
            _ => return None,
        },
        "reasoning" => {
            let texts = item.take_items("summary").into_iter().filter_map(|mut it| it.take_text("text"));
            (Speaker::Assistant, texts.map(EntryPart::Thinking).collect())
        }
        kind @ ("function_call" | "custom_tool_call" | "local_shell_call" | "web_search_call") => {
            (Speaker::Assistant, vec![EntryPart::ToolCall(call(kind, item)?)])
        }
        "function_call_output" | "custom_tool_call_output" => {
            (Speaker::Tool, vec![EntryPart::ToolResult(result(item)?)])
        }
        _ => return None,
    };
    Some(Entry { id, parent_id: None, time, speaker, parts })
}

fn block(mut block: Value) -> Option<EntryPart> {
    if let Some(url) = block.text("image_url") {
        let (mime_type, base64) = url.strip_prefix("data:")?.split_once(";base64,")?;
        return Some(EntryPart::Image {
            mime_type: mime_type.to_owned().into(),
            base64: base64.to_owned().into(),
        });
    }
    text_part(block.take_text("text")?)
}

/// A command that the user ran with `!` is written as a message of theirs.
fn shell_command(message: &Value) -> Option<Vec<EntryPart<'static>>> {
    let Value::Array(blocks) = message.get("content")? else { return None };
    let text = blocks.first()?.text("text").filter(|text| text.starts_with("<user_shell_command>"))?;
    let result = text.split_once("<result>")?.1.rsplit_once("</result>")?.0;
    Some(user_command(
        between(&text, "<command>", "</command>")?.trim(),
        result.split_once("Output:").map_or(result, |it| it.1),
    ))
}

/// The blocks of a user's message that the program did not add.
fn typed(mut message: Value) -> Vec<EntryPart> {
    let labels = message
        .get_mut("internal_chat_message_metadata_passthrough")
        .map(|it| it.take_items("content_item_kinds"));
    let mut labels = labels.into_iter().flatten();
    let own = |content| {
        let label = labels
            .next()
            .and_then(|it| if let Value::String(it) = it { Some(it.into_unescaped()) } else { None });
        match (block(content)?, label.as_deref().filter(|label| *label != "unknown")) {
            (EntryPart::Text(text), None) if NOT_TYPED.iter().any(|it| text.trim_start().starts_with(it)) => {
                None
            }
            (EntryPart::Text(text), None | Some("user.text")) => {
                let request =
                    text.split_once(REQUEST_HEADING).filter(|_| text.trim_start().starts_with("# "));
                text_part(request.map(|it| it.1.to_owned().into()).unwrap_or(text))
            }
            (EntryPart::Text(_), _) => None,
            (image, _) => Some(image),
        }
    };
    message.take_items("content").into_iter().filter_map(own).collect()
}

fn call<'a>(kind: &str, mut item: Value<'a>) -> Option<ToolCall<'a>> {
    let id = item.take_text("call_id").unwrap_or_default();
    let tool = item.take_text("name").unwrap_or_else(|| kind.trim_end_matches("_call").to_owned().into());
    let free_form = |text: &str| Value::Object(vec![("input".into(), Value::string(text))]);
    let mut arguments = match (item.text("arguments"), item.text("input")) {
        (Some(text), _) => {
            canonical::parse(&text).map_or_else(|_| free_form(&text), |it| it.value.into_owned())
        }
        (_, Some(text)) => free_form(&text),
        _ => item.remove("action")?,
    };
    // An older shell tool takes words, of which the last is usually a script for `bash -lc`.
    if let Some(Value::Array(words)) = arguments.get("command") {
        let words = words
            .iter()
            .filter_map(|it| if let Value::String(it) = it { Some(it.unescaped()) } else { None });
        let words = words.collect_vec();
        let script = words.iter().position(|word| word == "-lc" || word == "-c").filter(|&at| at == 1);
        let command = Value::string(&words[script.map_or(0, |at| at + 1)..].join(" "));
        arguments.insert("command", command);
    }
    let mut call = ToolCall::new(id, tool, arguments);
    match call.arguments.text("input") {
        // The files that a patch names decide, as a path does.
        Some(patch) if call.tool == "apply_patch" => {
            call.source = OutputSource::of_command(
                &patch
                    .lines()
                    .filter_map(|it| it.strip_prefix("*** ")?.split_once(": "))
                    .map(|it| it.1)
                    .join(" "),
            );
        }
        // A script may call our tools or run our command.
        Some(script) => {
            call.source.is_memory |=
                script.contains("__viking_") || OutputSource::of_command(&script).is_memory;
        }
        None => {}
    }
    Some(call)
}

fn result(mut item: Value) -> Option<ToolResult> {
    let mut content: Vec<_> = match item.remove("output")? {
        Value::Array(blocks) => blocks.into_iter().filter_map(block).collect(),
        Value::String(text) => text_part(text.into_unescaped()).into_iter().collect(),
        mut other => other.take_text("content").and_then(text_part).into_iter().collect(),
    };
    let mut failed = false;
    if let Some(EntryPart::Text(text)) = content.first_mut()
        && let Some((printed, exit_code)) = command_output(text)
    {
        (*text, failed) = (Cow::Owned(printed), exit_code != 0);
    }
    Some(ToolResult { call_id: item.take_text("call_id"), failed, content })
}

/// What a command printed, and its exit code. These are wrapped in JSON, or follow a few lines of figures.
fn command_output(text: &str) -> Option<(String, i64)> {
    if text.starts_with("{\"output\"") {
        let json = canonical::parse(text).ok()?.value;
        let exit_code = json.get("metadata")?.get("exit_code")?.to_text().parse().ok()?;
        return Some((json.text("output").unwrap_or_default().into(), exit_code));
    }
    let has_figures = ["Chunk ID: ", "Exit code: ", "Wall time: "].iter().any(|it| text.starts_with(it));
    let (figures, printed) = text.split_once("\nOutput:").filter(|_| has_figures)?;
    let labels = ["Exit code: ", "Process exited with code "];
    let exit_code =
        figures.lines().find_map(|line| labels.iter().find_map(|it| line.strip_prefix(it))?.parse().ok());
    Some((printed.trim_start_matches('\n').into(), exit_code.unwrap_or(0)))
}
