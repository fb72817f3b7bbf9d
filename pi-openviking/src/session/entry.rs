//! What an entry of Pi's file says, and who says it. A transcript and the index of past sessions
//! each take their own choice of that.

use std::borrow::Cow;
use std::collections::HashMap;

use anyhow::Result;

use crate::mask::{self, EnvWords, Sensitivity, uncoloured};
use crate::recording::canonical::{self, Value};
use crate::session::Session;

/// Programs that take a command as text, and do not run it.
const TEXT_PROGRAMS: [&str; 8] = ["grep", "rg", "git", "gh", "echo", "printf", "sed", "awk"];
const READING_COMMANDS: [&str; 4] = ["search", "recall", "read", "archive"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Speaker {
    User,
    Assistant,
    /// A tool's result, or a command that the user ran.
    Output {
        failed: bool,
    },
    Extension {
        is_shown: bool,
    },
    BranchSummary,
    /// A compaction's summary or the session's name, which only repeat the branch.
    Recap,
    /// What we injected or our tools gave, which is stored elsewhere.
    Memory,
    /// Pi keeps it out of the context.
    Excluded,
}

pub enum EntryPart<'v, 'a> {
    Text(Cow<'v, str>),
    /// Thinking, or a provider's error.
    Unspoken(Cow<'v, str>),
    /// What the user ran in a shell.
    Command(Cow<'v, str>),
    Image {
        mime_type: Cow<'v, str>,
        base64: Cow<'v, str>,
    },
    Call(ToolCall<'v, 'a>),
}

pub struct ToolCall<'v, 'a> {
    pub id: Cow<'v, str>,
    pub tool: Cow<'v, str>,
    pub arguments: &'v Value<'a>,
}

impl ToolCall<'_, '_> {
    /// What it acts on. A file whose content merely mentions `.env` is not one.
    fn subject(&self) -> Cow<'_, str> {
        let named = ["path", "command"].iter().find_map(|key| self.arguments.text(key));
        named.unwrap_or_else(|| self.arguments.to_text().into())
    }

    pub fn source(&self) -> OutputSource {
        let source = OutputSource::of_command(&self.subject());
        OutputSource { is_memory: is_ours(&self.tool) || (self.tool == "bash" && source.is_memory), ..source }
    }
}

/// Where an output comes from, which decides how it is treated.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct OutputSource {
    pub topic: Sensitivity,
    /// It is what our own tools found or recalled, which is stored elsewhere.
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
        Self { topic: Sensitivity::of(command), is_memory }
    }

    /// The topic of the call itself. Only its output can be a secret with no name beside it.
    pub fn call_topic(self) -> Sensitivity {
        if self.topic == Sensitivity::EnvFile { Sensitivity::EnvFile } else { Sensitivity::Ordinary }
    }
}

/// Whether a tool or a type of message is ours or the original's.
pub fn is_ours(name: &str) -> bool {
    ["viking_", "openviking", "ov-"].iter().any(|start| name.starts_with(start))
}

fn message<'v, 'a>(entry: &'v Value<'a>) -> &'v Value<'a> {
    entry.get("message").unwrap_or(entry)
}

/// `None` if the entry says nothing.
pub fn voice(entry: &Value) -> Option<Speaker> {
    let message = message(entry);
    let is_set = |key| matches!(message.get(key), Some(Value::Atom(atom)) if atom == "true");
    let names_us = |key| message.text(key).is_some_and(|name| is_ours(&name));
    Some(match &*message.text("role").or_else(|| entry.text("type"))? {
        _ if is_set("excludeFromContext") => Speaker::Excluded,
        "user" => Speaker::User,
        "assistant" => Speaker::Assistant,
        "system" => Speaker::Memory,
        "custom" if entry.get("message").is_none() => return None,
        _ if names_us("toolName") || names_us("customType") => Speaker::Memory,
        "toolResult" => Speaker::Output { failed: is_set("isError") },
        "bashExecution" => Speaker::Output { failed: message.count("exitCode").unwrap_or(0) != 0 },
        "custom" | "custom_message" => Speaker::Extension { is_shown: is_set("display") },
        "branch_summary" => Speaker::BranchSummary,
        "compaction" | "session_info" => Speaker::Recap,
        _ => return None,
    })
}

/// Of a system message, that is only our own section.
pub fn parts<'v, 'a>(entry: &'v Value<'a>) -> impl Iterator<Item = EntryPart<'v, 'a>> {
    let message = message(entry);
    let content = match message.text("role").as_deref() {
        Some("system") => message.get("sections").and_then(|sections| sections.get("openviking")),
        _ => ["content", "output", "summary", "name"].iter().find_map(|key| message.get(key)),
    };
    let command = message.text("command").map(EntryPart::Command);
    command
        .into_iter()
        .chain(content_parts(content))
        .chain(message.text("errorMessage").map(EntryPart::Unspoken))
}

/// The parts of a message's `content`.
pub fn content_parts<'v, 'a>(content: Option<&'v Value<'a>>) -> impl Iterator<Item = EntryPart<'v, 'a>> {
    let all = match content {
        Some(Value::Array(parts)) => &parts[..],
        other => other.map(std::slice::from_ref).unwrap_or_default(),
    };
    all.iter().filter_map(|part| {
        Some(if let Value::String(text) = part {
            EntryPart::Text(text.unescaped())
        } else if let Some(arguments) = part.get("arguments") {
            EntryPart::Call(ToolCall {
                id: part.text("id").unwrap_or_default(),
                tool: part.text("name")?,
                arguments,
            })
        } else if let Some(base64) = part.text("data") {
            EntryPart::Image { mime_type: part.text("mimeType")?, base64 }
        } else {
            part.text("text")
                .map(EntryPart::Text)
                .or_else(|| part.text("thinking").map(EntryPart::Unspoken))?
        })
    })
}

pub fn calls<'v, 'a>(entry: &'v Value<'a>) -> impl Iterator<Item = ToolCall<'v, 'a>> {
    parts(entry).filter_map(|part| if let EntryPart::Call(call) = part { Some(call) } else { None })
}

/// The source of each call of an assistant's message, by the call's id. `None` for any other entry.
pub fn sources(entry: &Value) -> Option<HashMap<String, OutputSource>> {
    let by_id = || calls(entry).map(|call| (call.id.to_string(), call.source())).collect();
    (voice(entry) == Some(Speaker::Assistant)).then(by_id)
}

/// The call that a tool result answers.
pub fn answered_call<'v>(entry: &'v Value) -> Option<Cow<'v, str>> {
    entry.get("message")?.text("toolCallId")
}

/// Reads something from the entry at `index`.
pub fn read<T>(session: &Session, index: usize, take: impl FnOnce(&Value) -> Option<T>) -> Result<Option<T>> {
    let line = session.line(index)?;
    Ok(canonical::parse(&line).ok().and_then(|parsed| take(&parsed.value)))
}

/// What a session read from `.env` files or wrote to them, on any branch, and the credentials of its folder.
pub fn env_words(session: &Session) -> Result<EnvWords> {
    let mut words = EnvWords::of_folder(session.header.cwd.as_deref());
    // By step, the calls whose results are such a file.
    let mut asked: HashMap<Option<usize>, Vec<Cow<str>>> = HashMap::new();
    for (index, entry) in session.entries().iter().enumerate() {
        let may_answer = entry.is_tool_result() && asked.contains_key(&entry.step());
        if !may_answer && !entry.mentions_env() {
            continue;
        }
        read(session, index, |value| {
            let calls = asked.get(&entry.step());
            let mut is_env_file =
                answered_call(value).zip(calls).is_some_and(|(id, calls)| calls.contains(&id));
            for part in parts(value) {
                match part {
                    EntryPart::Command(command) if Sensitivity::of(&command) == Sensitivity::EnvFile => {
                        is_env_file = true;
                        words.collect(&command);
                    }
                    EntryPart::Call(call) if call.source().topic == Sensitivity::EnvFile => {
                        each_string("", call.arguments, &mut |name, text| words.collect_argument(name, text));
                        asked.entry(entry.step()).or_default().push(call.id.into_owned().into());
                    }
                    EntryPart::Text(text) => collect_env_values(&text, is_env_file, &mut words),
                    _ => {}
                }
            }
            Some(())
        })?;
    }
    Ok(words)
}

/// Hands `each` every string in `value`, unescaped, with the name that it stands under.
pub fn each_string(name: &str, value: &Value, each: &mut impl FnMut(&str, &str)) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| each_string(name, item, each)),
        Value::Object(members) => {
            for (key, member) in members {
                each_string(&member_name(value, key), member, each);
            }
        }
        Value::String(text) => each(name, &text.unescaped()),
        Value::Atom(_) => {}
    }
}

/// The name of the member `key`. In `{"name": "DB_PASSWORD", "value": "x"}`, the value's is `DB_PASSWORD`.
pub fn member_name<'v>(object: &'v Value, key: &'v str) -> Cow<'v, str> {
    let label = (key == "value").then(|| object.text("name").or_else(|| object.text("key")));
    label.flatten().unwrap_or(key.into())
}

/// Takes in all of a text that comes from a `.env` file, or else what it quotes from one.
fn collect_env_values(text: &str, is_env_file: bool, env_words: &mut EnvWords) {
    let text = uncoloured(text);
    if is_env_file {
        env_words.collect(&text);
    } else {
        mask::quoted_env_text(&text).for_each(|quoted| env_words.collect(quoted));
    }
}

/// `text` without colour codes and credentials. The values of a `.env` file go into `env_words`.
pub fn masked<'t>(text: &'t str, topic: Sensitivity, env_words: &mut EnvWords) -> Cow<'t, str> {
    collect_env_values(text, topic == Sensitivity::EnvFile, env_words);
    mask::about(topic, text)
}

/// As [`masked`], for the string under `name` in a call's arguments.
pub fn masked_argument<'t>(
    name: &str,
    text: &'t str,
    topic: Sensitivity,
    env_words: &mut EnvWords,
) -> Cow<'t, str> {
    if topic == Sensitivity::EnvFile {
        env_words.collect_argument(name, text);
    }
    if mask::is_secret_member(name, text) { mask::MASK.into() } else { masked(text, topic, env_words) }
}
