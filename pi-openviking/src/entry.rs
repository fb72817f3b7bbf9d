//! What an entry of Pi's file says, and who says it. A transcript and the index of past sessions
//! each take their own choice of that.

use std::borrow::Cow;
use std::collections::HashMap;

use anyhow::Result;

use crate::canonical::{self, Value};
use crate::mask::{self, EnvWords};
use crate::session::Session;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Voice {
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

pub enum Part<'v, 'a> {
    Text(Cow<'v, str>),
    /// Thinking, or a provider's error.
    Unspoken(Cow<'v, str>),
    /// What the user ran in a shell.
    Command(Cow<'v, str>),
    Image {
        mime_type: Cow<'v, str>,
        base64: Cow<'v, str>,
    },
    Call(Call<'v, 'a>),
}

pub struct Call<'v, 'a> {
    pub id: Cow<'v, str>,
    pub tool: Cow<'v, str>,
    pub arguments: &'v Value<'a>,
}

impl Call<'_, '_> {
    /// What it acts on. A file whose content merely mentions `.env` is not one.
    pub fn subject(&self) -> Cow<'_, str> {
        let named = ["path", "command"].iter().find_map(|key| self.arguments.text(key));
        named.unwrap_or_else(|| self.arguments.to_text().into())
    }

    pub fn names_env_file(&self) -> bool {
        mask::names_env_file(&self.subject())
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
pub fn voice(entry: &Value) -> Option<Voice> {
    let message = message(entry);
    let is_set = |key| matches!(message.get(key), Some(Value::Atom(atom)) if atom == "true");
    let names_us = |key| message.text(key).is_some_and(|name| is_ours(&name));
    Some(match &*message.text("role").or_else(|| entry.text("type"))? {
        _ if is_set("excludeFromContext") => Voice::Excluded,
        "user" => Voice::User,
        "assistant" => Voice::Assistant,
        "system" => Voice::Memory,
        "custom" if entry.get("message").is_none() => return None,
        _ if names_us("toolName") || names_us("customType") => Voice::Memory,
        "toolResult" => Voice::Output { failed: is_set("isError") },
        "bashExecution" => Voice::Output { failed: message.count("exitCode").unwrap_or(0) != 0 },
        "custom" | "custom_message" => Voice::Extension { is_shown: is_set("display") },
        "branch_summary" => Voice::BranchSummary,
        "compaction" | "session_info" => Voice::Recap,
        _ => return None,
    })
}

/// Of a system message, that is only our own section.
pub fn parts<'v, 'a>(entry: &'v Value<'a>) -> impl Iterator<Item = Part<'v, 'a>> {
    let message = message(entry);
    let content = match message.text("role").as_deref() {
        Some("system") => message.get("sections").and_then(|sections| sections.get("openviking")),
        _ => ["content", "output", "summary", "name"].iter().find_map(|key| message.get(key)),
    };
    let command = message.text("command").map(Part::Command);
    command.into_iter().chain(content_parts(content)).chain(message.text("errorMessage").map(Part::Unspoken))
}

/// The parts of a message's `content`.
pub fn content_parts<'v, 'a>(content: Option<&'v Value<'a>>) -> impl Iterator<Item = Part<'v, 'a>> {
    let all = match content {
        Some(Value::Array(parts)) => &parts[..],
        other => other.map(std::slice::from_ref).unwrap_or_default(),
    };
    all.iter().filter_map(|part| {
        Some(if let Value::String(text) = part {
            Part::Text(text.unescaped())
        } else if let Some(arguments) = part.get("arguments") {
            Part::Call(Call { id: part.text("id").unwrap_or_default(), tool: part.text("name")?, arguments })
        } else if let Some(base64) = part.text("data") {
            Part::Image { mime_type: part.text("mimeType")?, base64 }
        } else {
            part.text("text").map(Part::Text).or_else(|| part.text("thinking").map(Part::Unspoken))?
        })
    })
}

pub fn calls<'v, 'a>(entry: &'v Value<'a>) -> impl Iterator<Item = Call<'v, 'a>> {
    parts(entry).filter_map(|part| if let Part::Call(call) = part { Some(call) } else { None })
}

/// The ids of an assistant message's calls that name a `.env` file. `None` for any other entry.
pub fn env_calls(entry: &Value) -> Option<Vec<String>> {
    let ids = || calls(entry).filter(Call::names_env_file).map(|call| call.id.into_owned()).collect();
    (voice(entry) == Some(Voice::Assistant)).then(ids)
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
                    Part::Command(command) if mask::names_env_file(&command) => {
                        is_env_file = true;
                        words.collect(&command);
                    }
                    Part::Call(call) if call.names_env_file() => {
                        collect_strings("", call.arguments, &mut words);
                        asked.entry(entry.step()).or_default().push(call.id.into_owned().into());
                    }
                    Part::Text(text) if is_env_file => words.collect(&uncoloured(&text)),
                    Part::Text(text) => {
                        mask::quoted_env_lines(&uncoloured(&text)).for_each(|line| words.collect(line));
                    }
                    _ => {}
                }
            }
            Some(())
        })?;
    }
    Ok(words)
}

fn collect_strings(name: &str, value: &Value, words: &mut EnvWords) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect_strings(name, item, words)),
        Value::Object(members) => {
            for (name, member) in members {
                collect_strings(name, member, words);
            }
        }
        Value::String(text) => words.collect_argument(name, &text.unescaped()),
        Value::Atom(_) => {}
    }
}

/// A colour code would join the word that follows it.
fn uncoloured(text: &str) -> Cow<'_, str> {
    if memchr::memchr(0x1b, text.as_bytes()).is_some() {
        console::strip_ansi_codes(text)
    } else {
        text.into()
    }
}

/// Hands `each` the text without colour codes and credentials, unless nothing is left. The values of a
/// `.env` file go into `env_words`.
pub fn masked(text: &str, from_env_file: bool, env_words: &mut EnvWords, each: impl FnOnce(&str)) {
    let text = uncoloured(text);
    if from_env_file {
        env_words.collect(&text);
    } else {
        mask::quoted_env_lines(&text).for_each(|line| env_words.collect(line));
    }
    let text = if from_env_file { mask::env_file(&text) } else { mask::secrets(&text) };
    if !text.trim().is_empty() {
        each(text.trim());
    }
}
