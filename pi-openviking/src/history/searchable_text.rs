//! The text of an entry that search may see: masked, and without what a program injected.

use std::borrow::Cow;

use serde::Serialize;

use crate::mask::{EnvWords, Sensitivity};
use crate::session::entry::{self, Entry, EntryPart, OutputSource, Speaker};
use crate::session::masking;

/// Long entries are ranked in passages, so that words count more when they are close together.
const PASSAGE_BYTES: usize = 3000;
/// The opening tags of the blocks that we or Pi inject into a message.
const INJECTED_TAGS: [&str; 3] = ["openviking-context", "openviking-checkpoint", "skill name="];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum TextRole {
    User,
    Assistant,
    /// What a tool or a shell command printed.
    Output,
    /// The output of a tool or shell command that failed.
    Error,
    /// A summary, a session's name, or an extension's card.
    #[serde(rename = "note")]
    Aside,
}

impl std::fmt::Display for TextRole {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(["user", "assistant", "output", "error", "note"][*self as usize])
    }
}

#[derive(Debug)]
pub struct SearchableText {
    pub role: TextRole,
    pub text: String,
    /// The values that the entry read from a `.env` file or wrote to one, which other entries may repeat.
    pub env_words: EnvWords,
}

impl SearchableText {
    /// Wraps a text that is already masked.
    pub fn new(role: TextRole, text: String) -> Self {
        Self { role, text, env_words: EnvWords::default() }
    }

    /// `source` is that of the call which the entry answers. `None` if the entry has nothing to search.
    pub fn of(entry: &Entry, mut source: OutputSource) -> Option<Self> {
        let role = match entry.speaker {
            Speaker::User => TextRole::User,
            Speaker::Assistant => TextRole::Assistant,
            Speaker::Tool if entry.tool_result().is_some_and(|result| result.failed) => TextRole::Error,
            Speaker::Tool => TextRole::Output,
            Speaker::Extension { is_shown: true } | Speaker::Agent => TextRole::Aside,
            Speaker::Extension { is_shown: false } | Speaker::Memory | Speaker::Excluded => return None,
        };
        let mut found = Self::new(role, String::new());
        for part in entry.flat_parts() {
            match part {
                EntryPart::Text(_) if source.is_memory => {}
                EntryPart::Text(text)
                | EntryPart::Thinking(text)
                | EntryPart::ProviderError(text)
                | EntryPart::Summary { text, .. } => found.add(None, text, source.sensitivity),
                EntryPart::ShellCommand(command) => {
                    source = OutputSource::of_command(command);
                    found.add(None, command, source.call_sensitivity());
                }
                EntryPart::ToolCall(call) if !entry::is_ours(&call.tool) => {
                    found.add(None, &call.tool, Sensitivity::Ordinary);
                    masking::each_string("", &call.arguments, &mut |name, text| {
                        found.add(Some(name), text, call.source.call_sensitivity());
                    });
                }
                _ => {}
            }
        }
        Some(found).filter(|found| !found.text.is_empty())
    }

    /// Masks and appends `text`. `argument` is its name if it is an argument of a tool call.
    fn add(&mut self, argument: Option<&str>, text: &str, sensitivity: Sensitivity) {
        let text = without_injected(text);
        let text = match argument {
            Some(name) => masking::masked_argument(name, &text, sensitivity, &mut self.env_words),
            None => masking::masked(&text, sensitivity, &mut self.env_words),
        };
        if !text.trim().is_empty() {
            self.text.extend([if self.text.is_empty() { "" } else { "\n" }, text.trim()]);
        }
    }

    /// The text in passages, each of which ends at a line break or a space where possible.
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
    let mut tags = INJECTED_TAGS.to_vec();
    for at in memchr::memchr_iter(b'<', text.as_bytes()) {
        let rest = &text[at + 1..];
        let Some(which) = tags.iter().position(|name| at >= copied && rest.starts_with(name)) else {
            continue;
        };
        let closing = format!("</{}>", tags[which].trim_end_matches(" name="));
        if let Some(end) = rest.find(&closing) {
            kept.push_str(&text[copied..at]);
            copied = at + 1 + end + closing.len();
        } else {
            tags.remove(which);
        }
    }
    if copied == 0 { text.into() } else { (kept + &text[copied..]).into() }
}

/// The word or two before a colon at the very start of a passage, such as `TypeError` or `fix`.
pub fn label(passage: &str) -> &str {
    let head = &passage[..passage.floor_char_boundary(40)];
    let before = head.split_once(": ").or_else(|| head.split_once('：')).map_or("", |split| split.0);
    if before.contains('\n') || before.matches(' ').count() > 1 { "" } else { before }
}

/// Whether a passage ends on a question, which the next one then answers.
pub fn asks(passage: &str) -> bool {
    passage[passage.ceil_char_boundary(passage.len().saturating_sub(80))..].contains(['?', '？'])
}
