//! Adds a line of Pi's file to the tree of its session.

use super::to_events::{self, EventParts};
use super::tokens;
use crate::canonical::Parsed;
use crate::session::lines::Line;
use crate::session::tree::{
    COMPACTION, EDIT, IN_STEP, MENTIONS_ENV, NONE, OPENS_STEP, OPENS_TURN, OUT_OF_ORDER, VERBATIM,
    mentions_env,
};
use crate::session::{LineDamage, SessionTree, TreeEntry, id_from_offset};

impl SessionTree {
    /// Adds the entry on `line`. As in Pi, an entry whose parent is not in the file is a root, and in a file that
    /// `lacks_ids` each follows the one before.
    pub(super) fn push(
        &mut self,
        line: &Line,
        json: &Parsed,
        after_damage: bool,
        lacks_ids: bool,
    ) -> Result<(), LineDamage> {
        let value = &json.value;
        let id = value.text("id").or_else(|| lacks_ids.then(|| id_from_offset(line.offset).into()));
        let (Some(id), Some(kind), Some(_)) = (id, value.text("type"), value.text("timestamp")) else {
            return Err(LineDamage::Incomplete);
        };
        if self.find(&id).is_some() {
            return Err(LineDamage::DuplicateId);
        }
        let index = self.entries.len();
        let before = || Some(self.id(index.checked_sub(1).filter(|_| lacks_ids)?).to_owned().into());
        let named_parent = value.text("parentId").or_else(before);
        let follows_parent = named_parent.as_deref() == index.checked_sub(1).map(|before| self.id(before));
        let parent = named_parent.as_deref().and_then(|id| self.find(id));
        if let Some(missing) = named_parent.filter(|_| parent.is_none()) {
            self.orphans.entry(missing.into_owned()).or_default().push(index);
        }
        let role = to_events::role(value);
        // Canonical JSON sorts the sections of a system prompt, whose order matters.
        let has_sections = |key| value.get(key).is_some_and(|it| it.get("sections").is_some());
        let verbatim = json.lossy || after_damage || has_sections("message") || has_sections("systemMessage");
        let mentions_env = match role.as_deref() {
            Some("assistant" | "bashExecution") => mentions_env(line, true),
            Some("toolResult" | "user") => mentions_env(line, false),
            _ => false,
        };
        let flag = |set: bool, flag: u32| if set { flag } else { 0 };
        let parts = EventParts::of(value);
        let entry = TreeEntry {
            weight: parts.values.iter().map(to_events::weight).sum(),
            event_count: parts.values.len() as u32,
            parent: parent.map_or(NONE, |at| at as u32),
            first_part: self.intern(&parts.part_type(0)),
            last_part: self.intern(&parts.part_type(parts.values.len() - 1)),
            flags: flag(!follows_parent, OUT_OF_ORDER)
                | flag(verbatim, VERBATIM)
                | flag(kind == "context_edit", EDIT)
                | flag(mentions_env, MENTIONS_ENV)
                | flag(kind == "compaction", COMPACTION)
                | match role.as_deref() {
                    Some("user") => OPENS_TURN,
                    Some("assistant") => OPENS_STEP | IN_STEP,
                    Some("toolResult") => IN_STEP,
                    _ => 0,
                },
            tokens: tokens::of_entry(value),
            ..TreeEntry::at(line)
        };
        self.append(&id, entry);
        self.inherit(index);
        for orphan in self.orphans.remove(&*id).unwrap_or_default() {
            if self.branch(Some(index))[0] != orphan {
                (self.entries[orphan].parent, self.has_adopted) = (index as u32, true);
            }
        }
        Ok(())
    }

    /// Pi has a handful of part types. Searching only the first 32 avoids quadratic time on a file with many.
    fn intern(&mut self, part_type: &str) -> u32 {
        let known = self.part_types.iter().take(32).position(|known| known == part_type);
        known.unwrap_or_else(|| {
            self.part_types.push(part_type.into());
            self.part_types.len() - 1
        }) as u32
    }
}
