//! What an entry says, as search may see it: masked, and without what a program injected.

use std::borrow::Cow;

use serde::Serialize;

use crate::canonical::Value;
use crate::mask::{self, EnvWords};
use crate::transcript::{Source, parts};

/// Long entries are ranked in passages, so that words count more where they stand close together.
const PASSAGE_BYTES: usize = 3000;
/// Elements that we, or Pi, put into a message.
const INJECTED: [&str; 3] = ["openviking-context", "openviking-checkpoint", "skill name="];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    User,
    Assistant,
    /// What a tool or a shell command printed.
    Output,
    /// The same, where it failed.
    Error,
    /// A summary, a session's name, or an extension's card.
    Note,
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(["user", "assistant", "output", "error", "note"][*self as usize])
    }
}

#[derive(Debug)]
pub struct Said {
    pub role: Role,
    pub text: String,
    /// What it read from a `.env` file or wrote to one, which other entries may repeat.
    pub env_words: EnvWords,
}

fn is_true(holder: &Value, key: &str) -> bool {
    matches!(holder.get(key), Some(Value::Atom(atom)) if atom == "true")
}

/// Our tools only repeat what is stored elsewhere.
fn is_ours(name: Option<Cow<str>>) -> bool {
    name.is_some_and(|name| ["viking_", "openviking", "ov-"].iter().any(|start| name.starts_with(start)))
}

fn strings(value: &Value, each: &mut dyn FnMut(&str)) {
    match value {
        Value::String(text) => each(&text.unescaped()),
        Value::Array(items) => items.iter().for_each(|item| strings(item, each)),
        Value::Object(members) => members.iter().for_each(|member| strings(&member.1, each)),
        Value::Atom(_) => {}
    }
}

fn names_env_file(call: &Value) -> bool {
    call.get("arguments").is_some() && Source::of_call(call).is_env_file
}

/// The ids of an assistant message's calls that name a `.env` file. `None` for any other entry.
pub fn env_calls(entry: &Value) -> Option<Vec<String>> {
    let message = entry.get("message").filter(|it| it.text("role").as_deref() == Some("assistant"))?;
    let calls = parts(message.get("content")).iter().filter(|part| names_env_file(part));
    Some(calls.map(|call| call.text("id").unwrap_or_default().into_owned()).collect())
}

/// The call that a tool result answers.
pub fn answered_call<'v>(entry: &'v Value) -> Option<Cow<'v, str>> {
    entry.get("message")?.text("toolCallId")
}

impl Said {
    pub fn note(text: String) -> Self {
        Self { role: Role::Note, text, env_words: EnvWords::default() }
    }

    /// `from_env_file` says that the entry answers one of the [`env_calls`].
    pub fn of(entry: &Value, from_env_file: bool) -> Option<Self> {
        let mut said = Self::note(String::new());
        let holder = entry.get("message").unwrap_or(entry);
        match &*holder.text("role").or_else(|| entry.text("type"))? {
            "user" => said.add_content(Role::User, holder, false),
            "assistant" => {
                said.add_content(Role::Assistant, holder, false);
                said.add(&holder.text("errorMessage").unwrap_or_default(), false);
            }
            "toolResult" if !is_ours(holder.text("toolName")) => {
                let role = if is_true(holder, "isError") { Role::Error } else { Role::Output };
                said.add_content(role, holder, from_env_file);
            }
            "bashExecution" if !is_true(holder, "excludeFromContext") => {
                let command = holder.text("command").unwrap_or_default();
                said.role =
                    if holder.count("exitCode").unwrap_or(0) == 0 { Role::Output } else { Role::Error };
                for text in [&command, &holder.text("output").unwrap_or_default()] {
                    said.add(text, mask::names_env_file(&command));
                }
            }
            "custom_message" if is_true(entry, "display") && !is_ours(entry.text("customType")) => {
                said.add_content(Role::Note, entry, false);
            }
            "compaction" | "branch_summary" => said.add(&entry.text("summary")?, false),
            "session_info" => said.add(&entry.text("name")?, false),
            _ => {}
        }
        // Output that names hits is a search of ours, run in a shell.
        let is_echo = matches!(said.role, Role::Output | Role::Error) && said.text.contains(super::SCHEME);
        Some(said).filter(|said| !said.text.is_empty() && !is_echo)
    }

    fn add_content(&mut self, role: Role, holder: &Value, from_env_file: bool) {
        self.role = role;
        for part in parts(holder.get("content")) {
            if let Value::String(text) = part {
                self.add(&text.unescaped(), from_env_file);
            } else if let Some(text) = part.text("text").or_else(|| part.text("thinking")) {
                self.add(&text, from_env_file);
            } else if let Some(arguments) = part.get("arguments").filter(|_| !is_ours(part.text("name"))) {
                self.add(&part.text("name").unwrap_or_default(), false);
                self.add_arguments(arguments, names_env_file(part));
            }
        }
    }

    /// Each value follows its name, since that is how a password is known.
    fn add_arguments(&mut self, arguments: &Value, for_env_file: bool) {
        match arguments {
            Value::Array(items) => items.iter().for_each(|item| self.add_arguments(item, for_env_file)),
            Value::Object(members) => {
                for (name, value) in members {
                    let Value::String(text) = value else {
                        self.add_arguments(value, for_env_file);
                        continue;
                    };
                    let text = text.unescaped();
                    let is_secret = text.len() < 512
                        && mask::secrets(&format!("{name}: \"{text}\""))
                            .ends_with(&format!(": \"{}\"", mask::MASK));
                    self.add(if is_secret { mask::MASK } else { &text }, for_env_file);
                }
            }
            other => strings(other, &mut |text| self.add(text, for_env_file)),
        }
    }

    fn add(&mut self, text: &str, from_env_file: bool) {
        // A colour code would join the word that follows it.
        let is_coloured = memchr::memchr(0x1b, text.as_bytes()).is_some();
        let text = if is_coloured { console::strip_ansi_codes(text) } else { text.into() };
        let text = without_injected(&text);
        if from_env_file {
            self.env_words.collect(&text);
        }
        let text = if from_env_file { mask::env_file(&text) } else { mask::secrets(&text) };
        let text = text.trim();
        if !text.is_empty() && !self.text.is_empty() {
            self.text.push('\n');
        }
        self.text.push_str(text);
    }

    /// The text in pieces that end at a line's end where they can.
    pub fn passages(&self) -> impl Iterator<Item = &str> {
        let mut rest = &self.text[..];
        std::iter::from_fn(move || {
            let mut end = rest.floor_char_boundary(PASSAGE_BYTES);
            if end < rest.len() {
                let last = |byte| memchr::memrchr(byte, &rest.as_bytes()[..end]).filter(|&at| at > end / 2);
                end = last(b'\n').or_else(|| last(b' ')).map_or(end, |at| at + 1);
            }
            let passage;
            (passage, rest) = rest.split_at(end);
            Some(passage).filter(|passage| !passage.is_empty())
        })
    }
}

fn without_injected(text: &str) -> Cow<'_, str> {
    let (mut kept, mut copied) = (String::new(), 0);
    let mut elements = INJECTED.to_vec();
    for at in memchr::memchr_iter(b'<', text.as_bytes()) {
        let rest = &text[at + 1..];
        let Some(which) = elements.iter().position(|name| at >= copied && rest.starts_with(name)) else {
            continue;
        };
        let closing = format!("</{}>", elements[which].trim_end_matches(" name="));
        if let Some(end) = rest.find(&closing) {
            kept.push_str(&text[copied..at]);
            copied = at + 1 + end + closing.len();
        } else {
            elements.remove(which);
        }
    }
    if copied == 0 { text.into() } else { (kept + &text[copied..]).into() }
}

/// What a passage calls itself, such as `TypeError` or `fix`, before a colon at its very start.
pub fn label(passage: &str) -> &str {
    let head = &passage[..passage.floor_char_boundary(40)];
    let before = head.split_once(": ").or_else(|| head.split_once('：')).map_or("", |split| split.0);
    if before.contains('\n') || before.matches(' ').count() > 1 { "" } else { before }
}

/// Whether a passage ends on a question, which the next one then answers.
pub fn asks(passage: &str) -> bool {
    passage[passage.ceil_char_boundary(passage.len().saturating_sub(80))..].contains(['?', '？'])
}
