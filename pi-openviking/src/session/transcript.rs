//! A stretch of a session as a model may read it: masked, as the user edited it, and without what was recalled.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use anyhow::Result;

use crate::mask::{self, EnvWords, Sensitivity};
use crate::recording::canonical::{self, Value};
use crate::session::Session;
use crate::session::entry::{self, EntryPart, OutputSource, Speaker};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TranscriptItemKind {
    User,
    Assistant,
    Call,
    Output,
    /// Another extension's message, or Pi's summary of an abandoned branch.
    Aside,
    /// Text that memory already holds. It is never rendered.
    Recalled,
}

#[derive(Debug, Clone)]
pub struct TranscriptItem {
    pub kind: TranscriptItemKind,
    pub text: String,
    /// Set for an image, whose `text` only stands in for it.
    pub image: Option<Image>,
    /// The day of its entry, as `YYYY-MM-DD`.
    pub day: String,
    pub entry_id: String,
}

#[derive(Debug, Clone)]
pub struct Image {
    pub mime_type: String,
    pub base64: String,
}

#[derive(Debug, Default)]
pub struct Transcript {
    pub pieces: Vec<TranscriptItem>,
    /// The entries, in it or before it, that an edit has removed or replaced.
    pub edited: Vec<String>,
    /// For masking what is sent along with it.
    pub env_words: EnvWords,
}

impl Transcript {
    /// The entries at `range` of `branch`, with every `context_edit` of the branch applied.
    pub fn of(session: &Session, branch: &[usize], range: Range<usize>) -> Result<Self> {
        let mut reader =
            TranscriptReader { env_words: entry::env_words(session)?, ..TranscriptReader::default() };
        for line in Self::edits(session, &branch[range.start..])? {
            reader.note_edit(&line);
        }
        // A range may begin between a call and its result.
        let mut steps = branch[range.clone()].iter().filter_map(|&index| session.entries()[index].step());
        if let Some(step) = steps.next() {
            reader.read(&session.line(step)?);
            reader.pieces.clear();
        }
        for &index in &branch[range] {
            reader.read(&session.line(index)?);
        }
        Ok(reader.finish())
    }

    /// The lines of those of `entries` that are edits.
    pub fn edits(session: &Session, entries: &[usize]) -> Result<Vec<String>> {
        entries
            .iter()
            .filter(|&&index| session.entries()[index].is_edit())
            .map(|&index| session.line(index))
            .collect()
    }

    /// As [`Self::of`], for entries that were rebuilt from the server's events.
    pub fn of_lines(lines: &[String], env_words: EnvWords) -> Self {
        let mut reader = TranscriptReader { env_words, ..TranscriptReader::default() };
        for line in lines {
            reader.note_edit(line);
        }
        for line in lines {
            reader.read(line);
        }
        reader.finish()
    }

    /// All of it as text, a paragraph for each piece.
    pub fn render(&self) -> String {
        self.pieces.iter().filter_map(TranscriptItem::paragraph).collect::<Vec<_>>().join("\n\n")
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

#[derive(Default)]
struct TranscriptReader {
    /// By entry id, the JSON of its new content, or `None` if it was removed.
    edits: HashMap<String, Option<String>>,
    calls: HashMap<String, OutputSource>,
    day: String,
    entry_id: String,
    pieces: Vec<TranscriptItem>,
    env_words: EnvWords,
}

impl TranscriptReader {
    fn finish(mut self) -> Transcript {
        for piece in &mut self.pieces {
            if let Cow::Owned(masked) = self.env_words.mask(&piece.text) {
                piece.text = masked;
            }
        }
        Transcript {
            pieces: self.pieces,
            edited: self.edits.into_keys().collect(),
            env_words: self.env_words,
        }
    }

    fn note_edit(&mut self, line: &str) {
        if line.contains("\"context_edit\"")
            && let Ok(canonical::Parsed { value: entry, .. }) = canonical::parse(line)
            && entry.text("type").as_deref() == Some("context_edit")
            && let Some(target) = entry.text("targetId")
        {
            let content = entry.get("replacement").map(|new| new.get("content").unwrap_or(new).to_text());
            self.edits.insert(target.into(), content.filter(|content| content != "null"));
        }
    }

    fn read(&mut self, line: &str) {
        let Ok(canonical::Parsed { value: entry, .. }) = canonical::parse(line) else { return };
        self.day = entry.text("timestamp").unwrap_or_default().chars().take(10).collect();
        self.entry_id = entry.text("id").unwrap_or_default().into();
        self.calls.extend(entry::sources(&entry).unwrap_or_default());
        let edit = self.edits.get(&self.entry_id).cloned();
        let replaced = edit.as_ref().map(|new| Some(canonical::parse(new.as_deref()?).ok()?.value));
        let parts: Vec<EntryPart> = match &replaced {
            Some(None) => return,
            Some(new) => entry::content_parts(new.as_ref()).collect(),
            None => entry::parts(&entry).collect(),
        };
        let kind = match entry::voice(&entry) {
            Some(Speaker::User) => TranscriptItemKind::User,
            Some(Speaker::Assistant) => TranscriptItemKind::Assistant,
            Some(Speaker::Output { .. }) => TranscriptItemKind::Output,
            Some(Speaker::Extension { .. } | Speaker::BranchSummary) => TranscriptItemKind::Aside,
            Some(Speaker::Memory) => TranscriptItemKind::Recalled,
            Some(Speaker::Excluded) => {
                return self.push(TranscriptItemKind::Aside, mask::EXCLUDED, OutputSource::default());
            }
            Some(Speaker::Recap) | None => return,
        };
        let mut source =
            entry::answered_call(&entry).and_then(|id| self.calls.get(&*id).copied()).unwrap_or_default();
        for part in parts {
            match part {
                EntryPart::Text(text) => self.push(kind, &text, source),
                EntryPart::Unspoken(_) => {}
                EntryPart::Command(command) => {
                    source = OutputSource::of_command(&command);
                    let command = entry::masked(&command, source.call_topic(), &mut self.env_words);
                    self.push_masked(TranscriptItemKind::Call, &format!("bash {command}"));
                }
                EntryPart::Image { mime_type, base64 } => {
                    self.push(kind, "[an image]", source);
                    let piece = self.pieces.last_mut().expect("one was just added");
                    piece.image = Some(Image { mime_type: mime_type.into(), base64: base64.into() });
                }
                EntryPart::Call(call) => {
                    if let Some(fact) =
                        call.arguments.text("content").filter(|_| call.tool == "viking_remember")
                    {
                        self.push(TranscriptItemKind::Recalled, &fact, source);
                    } else {
                        let arguments = self.masked_json("", call.arguments, call.source().call_topic());
                        self.push_masked(TranscriptItemKind::Call, &format!("{} {arguments}", call.tool));
                    }
                }
            }
        }
    }

    fn push(&mut self, kind: TranscriptItemKind, text: &str, source: OutputSource) {
        let kind = if source.is_memory && kind == TranscriptItemKind::Output {
            TranscriptItemKind::Recalled
        } else {
            kind
        };
        let text = entry::masked(text, source.topic, &mut self.env_words);
        self.push_masked(kind, &text);
    }

    fn push_masked(&mut self, kind: TranscriptItemKind, text: &str) {
        if !text.trim().is_empty() {
            let (day, entry_id) = (self.day.clone(), self.entry_id.clone());
            self.pieces.push(TranscriptItem { kind, text: text.trim().into(), image: None, day, entry_id });
        }
    }

    /// A call's arguments as JSON. Each string is masked before it is escaped, so that it reads as in a file.
    fn masked_json(&mut self, name: &str, value: &Value, topic: Sensitivity) -> String {
        match value {
            Value::Array(items) => {
                let items: Vec<_> = items.iter().map(|item| self.masked_json(name, item, topic)).collect();
                format!("[{}]", items.join(","))
            }
            Value::Object(members) => {
                let member = |(key, member): &(Cow<str>, Value)| {
                    let text = self.masked_json(&entry::member_name(value, key), member, topic);
                    format!("{}:{text}", serde_json::json!(mask::secrets(key)))
                };
                format!("{{{}}}", members.iter().map(member).collect::<Vec<_>>().join(","))
            }
            Value::String(text) => {
                let text = text.unescaped();
                serde_json::json!(entry::masked_argument(name, &text, topic, &mut self.env_words)).to_string()
            }
            Value::Atom(atom) => {
                entry::masked_argument(name, atom, Sensitivity::Ordinary, &mut self.env_words).into()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn transcript(entries: &serde_json::Value) -> Transcript {
        let lines: Vec<_> = entries.as_array().unwrap().iter().map(ToString::to_string).collect();
        Transcript::of_lines(&lines, EnvWords::default())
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
