//! Entries as a person reads them: masked, with the user's edits applied, and each result beside its call.

use std::collections::HashMap;

use anyhow::Result;
use shared::text::one_line;

use super::entry::{Entry, EntryPart, OutputSource, Speaker, ToolCall};
use super::masking::{self, masked, masked_argument, masked_json, member_name};
use super::{Agent, Session, injected};
use crate::canonical::Value;
use crate::mask::{EnvWords, MASK, Sensitivity};

/// The kinds of image that every browser shows, and that cannot hold a script.
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// What is shown besides the conversation itself. The default, none of it, is for a session that is shared.
#[derive(Debug, Clone, Copy, Default)]
pub struct Extras {
    /// Recall blocks, what our own tools found, and whatever else was given to the model unseen.
    pub recalled: bool,
    /// The commands that the user ran with `!!`.
    pub excluded: bool,
    /// What the user removed or replaced.
    pub removed: bool,
    pub other_branches: bool,
    pub images: bool,
}

impl Extras {
    pub const ALL: Self =
        Self { recalled: true, excluded: true, removed: true, other_branches: true, images: true };
}

#[derive(Debug)]
pub struct DisplayedEntry {
    pub index: usize,
    pub id: String,
    pub time: Option<String>,
    pub speaker: Speaker,
    pub follows_gap: bool,
    pub parts: Vec<DisplayedPart>,
    /// What it said before the user replaced or removed it.
    pub removed: Vec<DisplayedPart>,
}

#[derive(Debug)]
pub enum DisplayedPart {
    Text(String),
    Thinking(String),
    ProviderError(String),
    /// Its `data:` URL.
    Image(String),
    Call(DisplayedCall),
    Recalled(String),
    /// A skill's text, or an extension's message that Pi did not show.
    Injected(String),
    Compaction(String),
    BranchSummary(String),
    SessionName(String),
    /// Something that is left out, in the words that stand for it.
    Omitted(&'static str),
}

/// A tool call or a command of the user's. A result whose call is not in view is one with no tool.
#[derive(Debug, Default)]
pub struct DisplayedCall {
    call_id: Option<String>,
    pub tool: String,
    /// Each name and value. The members of a list of edits are listed as if they were arguments.
    pub arguments: Vec<(String, String)>,
    /// The id of the entry that holds the output, if that is another than the call's.
    pub result_id: Option<String>,
    pub failed: bool,
    pub output: Vec<DisplayedPart>,
}

pub struct DisplayReader<'s> {
    session: &'s Session,
    extras: Extras,
    env_words: EnvWords,
    /// The last edit of each edited entry. `None` hides an entry that only another branch has edited.
    edits: HashMap<usize, Option<usize>>,
}

impl<'s> DisplayReader<'s> {
    pub fn new(session: &'s Session, branch: &[usize], extras: Extras) -> Result<Self> {
        let mut edits = HashMap::new();
        for index in (0..session.entries().len()).filter(|_| !extras.removed) {
            edits.extend(session.edit_target(index)?.map(|target| (target, None)));
        }
        for &index in branch {
            edits.extend(session.edit_target(index)?.map(|target| (target, Some(index))));
        }
        Ok(Self { session, extras, env_words: masking::env_words(session)?, edits })
    }

    /// The entries at `indices`, without the results that have joined their calls.
    pub fn read(&mut self, indices: &[usize]) -> Result<Vec<DisplayedEntry>> {
        let mut entries: Vec<DisplayedEntry> = Vec::new();
        let (session, mut sources) = (self.session, HashMap::new());
        for &index in indices {
            // A result is masked by what its call did, and that call may lie before `indices`.
            let step = session.entries()[index].step().filter(|step| !indices.contains(step));
            if let Some(step) = step {
                session.with_entry(step, |step| sources.extend(step.call_sources()))?;
            }
            let mut entry = session.with_entry(index, |entry| {
                sources.extend(entry.call_sources());
                let source = entry.answered_call().and_then(|id| sources.get(id).copied());
                self.entry(index, entry, source.unwrap_or_default())
            })??;
            if let ([DisplayedPart::Call(result)], []) = (&mut entry.parts[..], &entry.removed[..])
                && result.tool.is_empty()
                && let Some(call) = unanswered_call(&mut entries, result)
            {
                (call.failed, call.output) = (result.failed, std::mem::take(&mut result.output));
                call.result_id = Some(entry.id);
            } else {
                entries.push(entry);
            }
        }
        Ok(entries)
    }

    /// How the prompt at `index` begins, if it has any text.
    pub fn headline(&mut self, index: usize) -> Result<Option<String>> {
        let parts = self.read(&[index])?.into_iter().flat_map(|entry| entry.parts);
        let mut texts = parts.filter_map(|it| if let DisplayedPart::Text(it) = it { Some(it) } else { None });
        Ok(texts.next().map(|text| one_line(shared::text::head(&text, 400), 100)))
    }

    pub fn masked(&mut self, text: &str) -> String {
        self.text(text, Sensitivity::Ordinary)
    }

    fn entry(&mut self, index: usize, entry: &Entry, source: OutputSource) -> Result<DisplayedEntry> {
        let (mut parts, mut removed) = (Vec::new(), Vec::new());
        if entry.speaker != Speaker::Excluded || self.extras.excluded {
            parts = self.parts(index, entry.speaker, &entry.parts, source);
        }
        // A tool's result goes with the reply that called it.
        let step = self.session.entries()[index].step().filter(|step| self.edits.contains_key(step));
        if let Some(edit) =
            self.edits.get(&index).copied().or(step.map(|_| None)).filter(|_| !parts.is_empty())
        {
            let session = self.session;
            let replace = |edit: &Entry| match &edit.parts[..] {
                [EntryPart::Edit { replacement: Some(new), .. }] => {
                    self.parts(index, entry.speaker, new, source)
                }
                _ => Vec::new(),
            };
            let replacement = edit.map(|edit| session.with_entry(edit, replace)).transpose()?;
            removed = std::mem::replace(&mut parts, replacement.unwrap_or_default());
            removed.retain(|_| self.extras.removed);
        }
        let (id, time) = (self.session.tree.id(index).into(), entry.time.as_deref().map(Into::into));
        Ok(DisplayedEntry {
            index,
            id,
            time,
            speaker: entry.speaker,
            follows_gap: self.session.follows_gap(index),
            parts,
            removed,
        })
    }

    fn parts(
        &mut self,
        index: usize,
        speaker: Speaker,
        parts: &[EntryPart],
        mut source: OutputSource,
    ) -> Vec<DisplayedPart> {
        use DisplayedPart as Part;
        let mut shown = Vec::new();
        for part in parts {
            match part {
                EntryPart::Text(text) => shown.extend(self.said(speaker, text, source)),
                EntryPart::Thinking(text) if text.trim().is_empty() => {}
                EntryPart::Thinking(text) => shown.push(Part::Thinking(self.masked(text))),
                EntryPart::ProviderError(text) => shown.push(Part::ProviderError(self.masked(text))),
                EntryPart::Image { mime_type, base64 } => shown.push(match () {
                    () if !self.extras.images => Part::Omitted("An image is left out."),
                    () if !IMAGE_TYPES.contains(&&**mime_type) => Part::Omitted("An image cannot be shown."),
                    () => Part::Image(format!("data:{mime_type};base64,{base64}")),
                }),
                EntryPart::ToolCall(call) => shown.push(Part::Call(self.call(call))),
                EntryPart::ShellCommand(command) => {
                    source = OutputSource::of_command(command);
                    let arguments = vec![("command".into(), self.text(command, source.call_sensitivity()))];
                    let tool = if speaker == Speaker::Excluded { "!!" } else { "!" }.into();
                    shown.push(Part::Call(DisplayedCall { tool, arguments, ..DisplayedCall::default() }));
                }
                EntryPart::ToolResult(result) => {
                    source.is_memory |= speaker == Speaker::Memory;
                    let command = shown.pop_if(|last| matches!(last, Part::Call(_)));
                    let call =
                        if let Some(Part::Call(call)) = command { call } else { DisplayedCall::default() };
                    let output = self.parts(index, Speaker::Tool, &result.content, source);
                    let (call_id, failed) = (result.call_id.as_deref().map(Into::into), result.failed);
                    shown.push(Part::Call(DisplayedCall { call_id, failed, output, ..call }));
                }
                EntryPart::Summary { text, repeats } => shown.push(self.summary(index, text, *repeats)),
                EntryPart::Edit { .. } | EntryPart::Rewind(_) => {}
            }
        }
        shown
    }

    /// The parts that a text becomes. A prompt may have injected blocks within it.
    fn said(&mut self, speaker: Speaker, text: &str, source: OutputSource) -> Vec<DisplayedPart> {
        let is_unseen = matches!(speaker, Speaker::Memory | Speaker::Extension { is_shown: false });
        if !self.extras.recalled && (is_unseen || source.is_memory) {
            return Vec::from_iter(
                source.is_memory.then_some(DisplayedPart::Omitted("Memories are left out.")),
            );
        }
        let is_prompt = speaker == Speaker::User;
        let own =
            if is_prompt || !self.extras.recalled { injected::without_blocks(text) } else { text.into() };
        let wrap = match speaker {
            Speaker::Memory => DisplayedPart::Recalled,
            _ if is_unseen => DisplayedPart::Injected,
            _ => DisplayedPart::Text,
        };
        let mut parts =
            Vec::from_iter((!own.trim().is_empty()).then(|| wrap(self.text(&own, source.sensitivity))));
        for block in if is_prompt { injected::blocks(text) } else { Vec::new() } {
            match &text[block] {
                skill if skill.starts_with("<skill") => {
                    parts.push(DisplayedPart::Injected(self.masked(skill)));
                }
                recalled => parts.extend(self.said(Speaker::Memory, recalled, source)),
            }
        }
        parts
    }

    fn summary(&mut self, index: usize, text: &str, repeats: bool) -> DisplayedPart {
        let is_name =
            self.session.header.agent == Agent::Pi && !self.session.entries()[index].is_compaction();
        // A summary builds on the one before it, so even one that was made after the edit may repeat the entry.
        let follows_edited = self.edits.keys().any(|&target| target < index);
        match () {
            () if repeats && is_name => DisplayedPart::SessionName(self.masked(text)),
            () if !repeats && !self.extras.other_branches => {
                DisplayedPart::Omitted("The summary of another branch is left out.")
            }
            () if follows_edited && !self.extras.removed => {
                DisplayedPart::Omitted("A summary is left out, as it may repeat a removed entry.")
            }
            () if repeats => DisplayedPart::Compaction(self.masked(text)),
            () => DisplayedPart::BranchSummary(self.masked(text)),
        }
    }

    fn call(&mut self, call: &ToolCall) -> DisplayedCall {
        let mut arguments = Vec::new();
        self.add_arguments(&call.arguments, call.source.call_sensitivity(), &mut arguments);
        let tool = if call.tool.is_empty() { "tool".into() } else { self.masked(&call.tool) };
        DisplayedCall { call_id: Some(call.id.to_string()), tool, arguments, ..DisplayedCall::default() }
    }

    fn add_arguments(&mut self, object: &Value, sensitivity: Sensitivity, all: &mut Vec<(String, String)>) {
        let Value::Object(members) = object else {
            let named = Value::Object(vec![("input".into(), object.clone())]);
            return self.add_arguments(&named, sensitivity, all);
        };
        for (key, member) in members {
            let (name, words) = (member_name(object, key), &mut self.env_words);
            let text = match member {
                Value::Array(edits) if key == "edits" => {
                    for edit in edits {
                        self.add_arguments(edit, sensitivity, all);
                    }
                    continue;
                }
                Value::String(text) => masked_argument(&name, &text.unescaped(), sensitivity, words).into(),
                other => masked_json(&name, other, sensitivity, words),
            };
            all.push((self.masked(key), self.env_words.mask(&text).into()));
        }
    }

    fn text(&mut self, text: &str, sensitivity: Sensitivity) -> String {
        let text = masked(text, sensitivity, &mut self.env_words);
        // Markdown shows `\_` as `_`, which may join the halves of a token.
        let joined = text.contains("\\_").then(|| self.env_words.hide(&text.replace("\\_", "_")));
        joined.filter(|it| it.contains(MASK)).unwrap_or_else(|| self.env_words.mask(&text).into())
    }
}

/// The latest call that `result` answers.
fn unanswered_call<'e>(
    entries: &'e mut [DisplayedEntry],
    result: &DisplayedCall,
) -> Option<&'e mut DisplayedCall> {
    let mut calls =
        entries.iter_mut().rev().flat_map(|entry| &mut entry.parts).filter_map(|part| match part {
            DisplayedPart::Call(call) if !call.tool.is_empty() => Some(call),
            _ => None,
        });
    calls.find(|call| call.result_id.is_none() && call.call_id.is_some() && call.call_id == result.call_id)
}
