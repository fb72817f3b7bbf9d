//! A range of a session as a model may read it: masked, with the user's edits, and without recalled text.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use anyhow::Result;
use itertools::Itertools;

use super::entry::{Entry, EntryPart, OutputSource, Speaker};
use super::masking::{self, masked, masked_json};
use super::{Session, read_entry};
use crate::mask::{self, EnvWords};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TranscriptItemKind {
    User,
    Assistant,
    Call,
    Output,
    /// Another extension's message, or the summary of an abandoned branch.
    Aside,
    /// Text that memory already holds. It is never rendered.
    Recalled,
}

#[derive(Debug, Clone)]
pub struct TranscriptItem {
    pub kind: TranscriptItemKind,
    pub text: String,
    /// The image, if this item is one. Its `text` is then a placeholder.
    pub image: Option<Image>,
    /// The time of its entry, in ISO 8601.
    pub time: String,
    /// It is the output of a tool or command that failed.
    pub failed: bool,
    pub entry_id: String,
}

#[derive(Debug, Clone)]
pub struct Image {
    pub mime_type: String,
    pub base64: String,
}

#[derive(Debug, Default)]
pub struct Transcript {
    pub items: Vec<TranscriptItem>,
    /// The session's `.env` values, for masking any other text that is sent with the transcript.
    pub env_words: EnvWords,
}

impl Transcript {
    /// The entries at `range` of `branch`, with every edit of the branch applied.
    pub fn of(session: &Session, branch: &[usize], range: Range<usize>) -> Result<Self> {
        let edit_lines = session.edit_lines(&branch[range.start..])?;
        let edits: Vec<_> = edit_lines.iter().filter_map(|line| read_entry(line)).collect();
        let mut reader = TranscriptReader::new(&edits, masking::env_words(session)?);
        // A range may begin between a call and its result, and masking the result takes the call.
        let within: HashSet<usize> = branch[range.clone()].iter().copied().collect();
        let steps = branch[range.clone()].iter().filter_map(|&index| session.entries()[index].step());
        for step in steps.filter(|step| !within.contains(step)).unique() {
            session.with_entry(step, |entry| reader.read(entry))?;
        }
        reader.items.clear();
        for &index in &branch[range] {
            session.with_entry(index, |entry| reader.read(entry))?;
        }
        Ok(reader.finish())
    }

    /// All of `entries`, with the edits among them applied.
    pub fn of_entries(entries: &[Entry], env_words: EnvWords) -> Self {
        let mut reader = TranscriptReader::new(entries, env_words);
        for entry in entries {
            reader.read(entry);
        }
        reader.finish()
    }

    /// The transcript as text, with a paragraph for each item.
    pub fn render(&self) -> String {
        self.items.iter().filter_map(TranscriptItem::paragraph).collect::<Vec<_>>().join("\n\n")
    }
}

impl TranscriptItem {
    /// Its speaker, a colon and its text. `None` for what memory already holds.
    pub fn paragraph(&self) -> Option<String> {
        let speaker = match self.kind {
            TranscriptItemKind::User => "USER",
            TranscriptItemKind::Assistant => "ASSISTANT",
            TranscriptItemKind::Call => "TOOL CALL",
            TranscriptItemKind::Output => "TOOL OUTPUT",
            TranscriptItemKind::Aside => "NOTE",
            TranscriptItemKind::Recalled => return None,
        };
        Some(format!("{speaker}: {}", self.text))
    }
}

/// The two ends of `text`, in about `limit` bytes.
pub fn without_middle(text: &str, limit: usize) -> String {
    shared::text::without_middle(text, limit, (limit * 2 / 3, " […] ", limit / 3), char::len_utf8)
}

struct TranscriptReader<'e> {
    /// The new content of each edited entry by its id, or `None` if the entry was removed.
    edits: HashMap<&'e str, Option<&'e [EntryPart<'e>]>>,
    call_sources: HashMap<String, OutputSource>,
    items: Vec<TranscriptItem>,
    env_words: EnvWords,
}

impl<'e> TranscriptReader<'e> {
    fn new(entries: &'e [Entry], env_words: EnvWords) -> Self {
        let edits = entries.iter().flat_map(|entry| &entry.parts).filter_map(|part| match part {
            EntryPart::Edit { target_id, replacement } => Some((&**target_id, replacement.as_deref())),
            _ => None,
        });
        Self { edits: edits.collect(), call_sources: HashMap::new(), items: Vec::new(), env_words }
    }

    /// Masks the `.env` values last, because an entry may repeat one that only a later entry reveals.
    fn finish(self) -> Transcript {
        let Self { mut items, env_words, .. } = self;
        for item in &mut items {
            if let Cow::Owned(masked) = env_words.mask(&item.text) {
                item.text = masked;
            }
        }
        Transcript { items, env_words }
    }

    fn read(&mut self, entry: &Entry) {
        use TranscriptItemKind as Kind;
        self.call_sources.extend(entry.call_sources());
        let parts: Vec<&EntryPart> = match self.edits.get(entry.id.as_deref().unwrap_or_default()) {
            Some(None) => return,
            Some(Some(replacement)) => replacement.iter().collect(),
            None => entry.flat_parts().collect(),
        };
        let kind = match (entry.speaker, &entry.parts[..]) {
            (Speaker::User, _) => Kind::User,
            (Speaker::Assistant, _) => Kind::Assistant,
            (Speaker::Tool, _) => Kind::Output,
            (Speaker::Extension { .. }, _)
            | (Speaker::Agent, [EntryPart::Summary { repeats: false, .. }]) => Kind::Aside,
            (Speaker::Memory, _) => Kind::Recalled,
            (Speaker::Excluded, _) => return self.push(entry, Kind::Aside, mask::EXCLUDED, None),
            (Speaker::Agent, _) => return,
        };
        let mut source =
            entry.answered_call().and_then(|id| self.call_sources.get(id).copied()).unwrap_or_default();
        for part in parts {
            let kind = if source.is_memory && kind == Kind::Output { Kind::Recalled } else { kind };
            let (words, mut image) = (&mut self.env_words, None);
            let (kind, text) = match part {
                EntryPart::Text(text) | EntryPart::Summary { text, .. } => {
                    (kind, masked(text, source.sensitivity, words))
                }
                EntryPart::Image { mime_type, base64 } => {
                    image = Some(Image { mime_type: mime_type.to_string(), base64: base64.to_string() });
                    (kind, "[an image]".into())
                }
                EntryPart::ShellCommand(command) => {
                    source = OutputSource::of_command(command);
                    (Kind::Call, format!("bash {}", masked(command, source.call_sensitivity(), words)).into())
                }
                EntryPart::ToolCall(call) => {
                    let fact = (call.tool == "viking_remember").then(|| call.arguments.text("content"));
                    if let Some(fact) = fact.flatten() {
                        (Kind::Recalled, masked(&fact, source.sensitivity, words).into_owned().into())
                    } else {
                        let json = masked_json("", &call.arguments, call.source.call_sensitivity(), words);
                        (Kind::Call, format!("{} {json}", call.tool).into())
                    }
                }
                _ => continue,
            };
            self.push(entry, kind, text.trim(), image);
        }
    }

    fn push(&mut self, entry: &Entry, kind: TranscriptItemKind, text: &str, image: Option<Image>) {
        if !text.is_empty() {
            let [time, entry_id] =
                [&entry.time, &entry.id].map(|it| it.as_deref().unwrap_or_default().into());
            let failed = entry.tool_result().is_some_and(|result| result.failed);
            self.items.push(TranscriptItem { kind, text: text.into(), image, time, failed, entry_id });
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn transcript(entries: &serde_json::Value) -> Transcript {
        let lines: Vec<_> = entries.as_array().unwrap().iter().map(ToString::to_string).collect();
        let entries: Vec<_> = lines.iter().filter_map(|line| read_entry(line)).collect();
        Transcript::of_entries(&entries, EnvWords::default())
    }

    #[test]
    fn secrets_removed_entries_and_recalled_text_are_left_out() {
        let call = |id, name, arguments| json!({ "type": "toolCall", "id": id, "name": name, "arguments": arguments });
        let calls = [call("e", "read", json!({ "path": ".env" })), call("v", "viking_search", json!({}))];
        let entries = json!([
            { "id": "1", "message": { "role": "user", "content": "first wording" } },
            { "id": "2", "message": { "role": "user", "content": "removed" } },
            { "type": "custom_message", "customType": "openviking-recall", "content": "recalled" },
            { "type": "custom", "customType": "ov-observation", "data": { "content": "recalled" } },
            { "message": { "role": "assistant", "content": calls } },
            { "message": { "role": "toolResult", "toolCallId": "e", "content": [{ "text": "HOST=db.inner" }] } },
            { "message": { "role": "toolResult", "toolCallId": "v", "content": [{ "text": "recalled" }] } },
            { "message": { "role": "bashExecution", "command": "a", "output": "b", "excludeFromContext": true } },
            { "type": "context_edit", "targetId": "1", "replacement": { "content": "second wording" } },
            { "type": "context_edit", "targetId": "2", "replacement": null },
        ]);
        let expected = [
            "USER: second wording",
            "TOOL CALL: read {\"path\":\".env\"}",
            "TOOL CALL: viking_search {}",
            "TOOL OUTPUT: HOST=[masked]",
            &format!("NOTE: {}", mask::EXCLUDED),
        ];
        assert_eq!(transcript(&entries).render(), expected.join("\n\n"));
    }
}
