//! Builds the tree of another agent's session.
//!
//! An entry follows the one before it, unless the user went back. Claude Code's own links are not followed, because
//! they lead through records that are left out, and put the results of parallel calls on branches of their own.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::gemini_cli;
use crate::mask::Sensitivity;
use crate::session::entry::{Entry, EntryPart, Speaker};
use crate::session::lines::{self, Line};
use crate::session::tree::{IN_STEP, MENTIONS_ENV, NONE, NUMBER_SHIFT, OPENS_STEP, OPENS_TURN, mentions_env};
use crate::session::{Session, SessionTree, TreeEntry, id_from_offset};

/// What later entries are linked by.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Links {
    /// The entry of each call that has no result yet, by the call's id.
    open_calls: BTreeMap<String, u32>,
    /// The first prompt that named each parent. A second one was typed in its place.
    prompts: BTreeMap<String, u32>,
    /// The offset of each record that a later copy replaced, and that of the copy.
    replaced: Vec<(u64, u64)>,
}

impl Session {
    /// Whether a record from `offset` on is a later copy of one before it.
    pub fn replaces_before(&self, offset: u64) -> bool {
        self.tree.links.replaced.iter().any(|&(old, new)| old < offset && offset <= new)
    }

    pub(in crate::session) fn scan_other(&mut self) -> Result<()> {
        let (agent, start, end, tree) =
            (self.header.agent, self.progress.end, self.stamp.length, &mut self.tree);
        agent.each_record(&self.path, start..end, |record| {
            for (number, entry) in (0..).zip(agent.entries(&record.text())) {
                tree.push_other(record, number, &entry);
            }
            Ok(())
        })?;
        self.progress.end = end;
        // The agent may still be writing a line that has no ending.
        if !gemini_cli::is_document(&self.path)
            && lines::read_at(&self.file, end.saturating_sub(1), 1)? == b"\n"
        {
            self.update_cache(start);
        }
        Ok(())
    }
}

impl SessionTree {
    /// An entry whose id is known is a later copy, and takes the place of the earlier one.
    fn push_other(&mut self, record: &Line, number: u32, entry: &Entry) {
        let id = entry.id.clone().unwrap_or_else(|| id_from_offset(record.offset).into());
        let copy_of = self.find(&id);
        let index = copy_of.unwrap_or(self.entries.len()) as u32;
        let role = match entry.speaker {
            Speaker::User => OPENS_TURN,
            Speaker::Assistant => OPENS_STEP | IN_STEP,
            _ if entry.tool_result().is_some() => IN_STEP,
            _ => 0,
        };
        let uses_env_file = entry.parts.iter().any(|part| match part {
            EntryPart::ToolCall(call) => call.source.sensitivity == Sensitivity::EnvFile,
            EntryPart::ShellCommand(command) => Sensitivity::of(command) == Sensitivity::EnvFile,
            _ => false,
        });
        let flags = role
            | if uses_env_file || mentions_env(record, false) { MENTIONS_ENV } else { 0 }
            | number << NUMBER_SHIFT;
        let node = TreeEntry { flags, tokens: tokens(entry), ..TreeEntry::at(record) };
        self.links.open_calls.extend(entry.call_sources().map(|(call, _)| (call, index)));
        let call = entry.answered_call().and_then(|call| self.links.open_calls.remove(call));
        if let Some(earlier) = copy_of.map(|at| &mut self.entries[at]) {
            self.links.replaced.push((earlier.offset, record.offset));
            let TreeEntry { id_end, parent, turn, step, .. } = *earlier;
            *earlier = TreeEntry { id_end, parent, turn, step, ..node };
            return;
        }
        let replaced = match (&entry.parts[..], &entry.parent_id) {
            ([EntryPart::Rewind(target)], _) => self.find(target),
            (_, Some(parent)) if entry.speaker == Speaker::User => {
                Some(*self.links.prompts.entry(parent.to_string()).or_insert(index))
                    .filter(|&it| it != index)
                    .map(|it| it as usize)
            }
            _ => None,
        };
        let parent = replaced.map_or(index.checked_sub(1).unwrap_or(NONE), |at| self.entries[at].parent);
        self.append(&id, TreeEntry { parent, ..node });
        self.inherit(index as usize);
        if role == IN_STEP {
            self.entries[index as usize].step = call.unwrap_or(NONE);
        }
    }
}

/// An estimate, by which learning cuts a session into stretches.
fn tokens(entry: &Entry) -> u32 {
    let bytes = entry.flat_parts().map(|part| match part {
        EntryPart::Text(text) | EntryPart::Thinking(text) => text.len(),
        EntryPart::ToolCall(call) => call.arguments.text_len(),
        _ => 0,
    });
    bytes.sum::<usize>().div_ceil(4) as u32
}
