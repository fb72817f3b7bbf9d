//! Reads Gemini CLI's log. It is a journal, in which a message is written again as its calls progress. Older
//! versions keep one JSON document instead.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::value::RawValue;
use shared::files;

use super::{attached_env_file, find_line, text_part, user_command, with_results, without_spans};
use crate::canonical::identity::sha256_hex;
use crate::canonical::{self, Value};
use crate::config::read_state;
use crate::session::SessionHeader;
use crate::session::entry::{Entry, EntryPart, Speaker, ToolCall, ToolResult};
use crate::session::lines::{self, LINE_LIMIT, Line};

/// The files that a prompt names with `@` follow this line.
const ATTACHMENTS: &str = "--- Content from referenced files ---";

/// The first line of a journal, an older version's document, or a `$set` that changes either.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Conversation<'a> {
    session_id: String,
    project_hash: String,
    start_time: Option<String>,
    kind: String,
    #[serde(borrow)]
    messages: Vec<&'a RawValue>,
    #[serde(borrow, rename = "$set")]
    set: Option<Box<Self>>,
}

impl<'a> Conversation<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)).ok()
    }

    /// A log that has lost its first line goes by its file's name.
    fn header(&self, path: &Path) -> SessionHeader {
        let name = || path.file_stem().unwrap_or_default().to_string_lossy().into();
        SessionHeader {
            id: Some(self.session_id.clone()).filter(|id| !id.is_empty()).unwrap_or_else(name),
            cwd: project_folder(path, &self.project_hash),
            timestamp: self.start_time.clone(),
            is_subagent: self.kind == "subagent",
            ..SessionHeader::default()
        }
    }
}

/// Whether the file is one JSON document, which is rewritten and never appended to.
pub fn is_document(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "json")
}

pub fn read_document(path: &Path) -> Result<Vec<u8>> {
    files::read_limited(fs_err::File::open(path)?, LINE_LIMIT, path.display())
}

pub fn header(path: &Path) -> Result<Option<SessionHeader>> {
    let is_message = |record: &str| entries(record).is_some_and(|all| all.iter().any(Entry::has_own_content));
    let mut header = None;
    let mut read = |record: &str| {
        let conversation = Conversation::parse(record.as_bytes())?;
        let is_subagent = header.get_or_insert_with(|| conversation.header(path)).is_subagent;
        let listed = conversation
            .set
            .as_deref()
            .unwrap_or(&conversation)
            .messages
            .iter()
            .any(|it| is_message(it.get()));
        (is_subagent || listed || is_message(record)).then_some(())
    };
    let found =
        if is_document(path) { read(&lines::decode(&read_document(path)?)) } else { find_line(path, read)? };
    Ok(found.and(header))
}

/// A log holds only the hash of its folder, so the folder is looked up beside it.
fn project_folder(log: &Path, hash: &str) -> Option<PathBuf> {
    #[derive(Deserialize)]
    struct Registry {
        projects: HashMap<String, String>,
    }
    let own = log.parent()?.parent()?;
    let marked = files::read_text(&own.join(".project_root"), 1 << 16).ok().flatten();
    let registered = || {
        let Registry { projects } = read_state(&own.parent()?.with_file_name("projects.json"))?;
        projects
            .into_iter()
            .find(|(folder, name)| own.ends_with(name) || sha256_hex(folder) == hash)
            .map(|it| it.0)
    };
    marked.filter(|it| !it.trim().is_empty()).or_else(registered).map(|folder| folder.trim().into())
}

/// Each message of a list is a record of its own, so that reading one does not parse them all.
pub fn listed_messages<'a>(whole: &Line<'a>) -> Vec<Line<'a>> {
    let has_list = memchr::memmem::find(whole.bytes, b"\"messages\"").is_some();
    let conversation = has_list.then(|| Conversation::parse(whole.bytes)).flatten().unwrap_or_default();
    let record = |message: &&'a RawValue| {
        let bytes = message.get().as_bytes();
        Line {
            offset: whole.offset + (bytes.as_ptr().addr() - whole.bytes.as_ptr().addr()) as u64,
            bytes,
            index: whole.index,
        }
    };
    conversation.set.as_deref().unwrap_or(&conversation).messages.iter().map(record).collect()
}

/// A `$patch` is passed over: it reshapes or shortens what is written already, or drops it from the model's context.
pub fn entries(record: &str) -> Option<Vec<Entry<'_>>> {
    let mut json = canonical::parse(record).ok()?.value;
    let (id, time) = (json.take_text("id"), json.take_text("timestamp"));
    let mut entry = Entry { id, parent_id: None, time, speaker: Speaker::Agent, parts: Vec::new() };
    if let Some(target) = json.take_text("$rewindTo") {
        return Some(vec![Entry { parts: vec![EntryPart::Rewind(target)], ..entry }]);
    }
    let mut results = Vec::new();
    match &*json.take_text("type")? {
        "user" => {
            // `content` has attached files and the expansion of a custom command, where the other has what was typed.
            let (sent, shown) = (parts(json.remove("content")), parts(json.remove("displayContent")));
            if let Some(parts) = shell_command(&sent) {
                return Some(vec![Entry { speaker: Speaker::Tool, parts, ..entry }]);
            }
            let (attached, recalled) = (attached_env_files(&sent), recalled_parts(&sent));
            (entry.speaker, entry.parts) =
                (Speaker::User, typed(if shown.is_empty() { sent } else { shown }));
            let (id, time) = (entry.id.clone().unwrap_or_default(), entry.time.clone());
            let read = |(number, parts)| {
                let id = Some(format!("{id}-{number}").into());
                Entry { id, parent_id: None, time: time.clone(), speaker: Speaker::Tool, parts }
            };
            let given = Entry {
                id: Some(format!("{id}-recalled").into()),
                parent_id: None,
                time: time.clone(),
                speaker: Speaker::Memory,
                parts: recalled,
            };
            return Some(
                std::iter::once(entry).chain((1..).zip(attached).map(read)).chain([given]).collect(),
            );
        }
        "gemini" => {
            entry.speaker = Speaker::Assistant;
            for mut thought in json.take_items("thoughts") {
                let text =
                    ["subject", "description"].iter().filter_map(|key| thought.take_text(key)).join(": ");
                entry.parts.push(EntryPart::Thinking(text.into()));
            }
            entry.parts.extend(parts(json.remove("content")));
            for mut call in json.take_items("toolCalls") {
                let (id, tool) =
                    (call.take_text("id").unwrap_or_default(), call.take_text("name").unwrap_or_default());
                results.extend(result(&mut call, id.clone()));
                let arguments = call.remove("args").unwrap_or(Value::Object(Vec::new()));
                entry.parts.push(EntryPart::ToolCall(ToolCall::new(id, tool, arguments)));
            }
        }
        _ => return None,
    }
    Some(with_results(entry, results))
}

/// A `functionCall` or `functionResponse` among them is a second copy, and is left out.
fn parts(content: Option<Value>) -> Vec<EntryPart> {
    fn part(mut part: Value) -> Option<EntryPart> {
        if let Value::String(text) = part {
            text_part(text.into_unescaped())
        } else if let Some(mut image) = part.remove("inlineData") {
            Some(EntryPart::Image {
                mime_type: image.take_text("mimeType")?,
                base64: image.take_text("data")?,
            })
        } else if part.is_true("thought") {
            part.take_text("text").map(EntryPart::Thinking)
        } else {
            text_part(part.take_text("text")?)
        }
    }
    match content {
        Some(Value::Array(all)) => all.into_iter().filter_map(part).collect(),
        other => other.and_then(part).into_iter().collect(),
    }
}

/// A command that the user ran with `!` is written as a message of theirs.
fn shell_command(prompt: &[EntryPart]) -> Option<Vec<EntryPart<'static>>> {
    let EntryPart::Text(text) = prompt.first()? else { return None };
    let run = text.strip_prefix("I ran the following shell command:\n```sh\n")?;
    let (command, output) = run.split_once("\n```\n\nThis produced the following result:\n```\n")?;
    Some(user_command(command, output.trim_end().trim_end_matches("```")))
}

fn attached_env_files(prompt: &[EntryPart]) -> Vec<Vec<EntryPart<'static>>> {
    let text = prompt
        .iter()
        .filter_map(|it| if let EntryPart::Text(text) = it { Some(text) } else { None })
        .join("\n");
    let attached = text.split_once(ATTACHMENTS).map_or("", |it| it.1).split("--- End of content ---").next();
    let files =
        attached.unwrap_or_default().split("\nContent from @").filter_map(|file| file.split_once(":\n"));
    files.map(|(path, text)| attached_env_file(path, text)).filter(|parts| !parts.is_empty()).collect()
}

/// What our hook added to a prompt. The program escapes the angle brackets in it.
fn recalled_parts(prompt: &[EntryPart]) -> Vec<EntryPart<'static>> {
    let of_part = |part: &EntryPart| {
        let EntryPart::Text(text) = part else { return None };
        let added = super::between(text, "<hook_context>", "</hook_context>")?;
        super::recalled(&added.replace("&lt;", "<").replace("&gt;", ">"))
    };
    prompt.iter().filter_map(of_part).collect()
}

/// A prompt without what the program added to it.
fn typed(parts: Vec<EntryPart>) -> Vec<EntryPart> {
    let mut kept = Vec::new();
    for part in parts {
        let EntryPart::Text(text) = part else {
            kept.push(part);
            continue;
        };
        let text = without_spans(text, &["hook_context", "session_context", "state_snapshot"]);
        if let Some((prompt, _)) = text.split_once(ATTACHMENTS) {
            kept.extend(text_part(prompt.to_owned().into()));
            break;
        }
        kept.extend(text_part(text));
    }
    kept
}

/// `None` while the call has no result. A call may list the responses to the others of its message too.
fn result<'a>(call: &mut Value<'a>, id: Cow<'a, str>) -> Option<ToolResult<'a>> {
    let responses = call.take_items("result").into_iter().filter_map(|mut it| it.remove("functionResponse"));
    let mut response =
        responses.find_or_first(|it| it.text("id").is_some_and(|own| own == id))?.remove("response")?;
    let error = response.take_text("error");
    let mut failed = error.is_some() || call.text("status").as_deref() == Some("error");
    let text = error.or_else(|| response.take_text("output")).unwrap_or_default();
    // Masking knows a setting by how its line begins, so what stands before the output goes.
    let inside = text.trim_start_matches("<untrusted_context>\n").trim_end_matches("\n</untrusted_context>");
    let printed = inside
        .strip_prefix("Output: ")
        .or_else(|| Some(inside.strip_prefix("Command: ")?.split_once("\nOutput: ")?.1));
    let is_failure = |line: &str| {
        line.strip_prefix("Exit Code: ").is_some_and(|code| code.parse().is_ok_and(|it: i64| it != 0))
    };
    failed |= printed.is_some_and(|printed| printed.lines().rev().take(5).any(is_failure));
    let shown =
        printed.map_or(inside, |it| it.rsplit_once("\nProcess Group PGID: ").map_or(it, |split| split.0));
    let text = if shown.len() == text.len() { text } else { shown.to_owned().into() };
    Some(ToolResult { call_id: Some(id), failed, content: text_part(text).into_iter().collect() })
}
