//! The text of an entry that search may see: masked, and without what a program injected.

use serde::Serialize;

use super::passages::{Passage, PassageKind};
use crate::mask::{EnvWords, Sensitivity};
use crate::session::entry::{self, Entry, EntryPart, OutputSource, Speaker};
use crate::session::{injected, masking};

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
    /// The longest stretches of `text` that are of one kind.
    sections: Vec<Passage>,
}

impl SearchableText {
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
        let mut found =
            Self { role, text: String::new(), env_words: EnvWords::default(), sections: Vec::new() };
        let own_kind = match role {
            TextRole::User => PassageKind::Prompt,
            TextRole::Assistant => PassageKind::Reply,
            TextRole::Output => PassageKind::Output,
            TextRole::Error => PassageKind::Error,
            TextRole::Aside => PassageKind::Musing,
        };
        for part in entry.flat_parts() {
            let kind = match part {
                EntryPart::Thinking(_) => PassageKind::Musing,
                EntryPart::ProviderError(_) => PassageKind::Error,
                EntryPart::ToolCall(_) => PassageKind::Call,
                _ => own_kind,
            };
            let start = found.text.len();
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
            match found.sections.last_mut() {
                Some(last) if last.kind == kind || start == found.text.len() => {
                    last.bytes.end = found.text.len();
                }
                _ => found.sections.push(Passage { kind, bytes: start..found.text.len() }),
            }
        }
        Some(found).filter(|found| !found.text.is_empty())
    }

    /// Masks and appends `text`. `argument` is its name if it is an argument of a tool call.
    fn add(&mut self, argument: Option<&str>, text: &str, sensitivity: Sensitivity) {
        let text = injected::without_blocks(text);
        let text = match argument {
            Some(name) => masking::masked_argument(name, &text, sensitivity, &mut self.env_words),
            None => masking::masked(&text, sensitivity, &mut self.env_words),
        };
        if !text.trim().is_empty() {
            self.text.extend([if self.text.is_empty() { "" } else { "\n" }, text.trim()]);
        }
    }

    pub(super) fn passages(&self) -> impl Iterator<Item = Passage> {
        self.sections.iter().flat_map(|section| section.clone().split(&self.text))
    }
}
