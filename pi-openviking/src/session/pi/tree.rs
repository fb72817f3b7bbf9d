//! The tree of a session's entries, with the position, size and kind of each. It holds no content.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};
use hashbrown::HashTable;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::to_events::{self, EventParts};
use crate::canonical::{MAX_DEPTH, Parsed};
use crate::session::lines::Line;

const NONE: u32 = u32::MAX;

/// The entry is an assistant message or a tool result. A step is one reply with the results of its calls.
const IN_STEP: u32 = 1;
/// Its parent is not the entry on the line before.
const OUT_OF_ORDER: u32 = 2;
/// Its events lose something of its line, or damaged lines precede it, so restoring needs the raw lines.
const VERBATIM: u32 = 4;
const OPENS_TURN: u32 = 8;
const OPENS_STEP: u32 = 16;
const EDIT: u32 = 32;
const COMPACTION: u32 = 64;
const MENTIONS_ENV: u32 = 128;

/// What the tree knows of one entry. It is plain data, so that 50,000 load from the cache in one copy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct TreeEntry {
    /// Where its line begins in the file.
    pub offset: u64,
    pub(super) line_hash: u64,
    /// The sum of its events' weights, in estimated tokens.
    pub weight: u64,
    pub(super) length: u32,
    pub event_count: u32,
    id_end: u32,
    parent: u32,
    turn: u32,
    step: u32,
    /// The types of its first and last event, as indices into the tree's `part_types`.
    pub(super) first_part: u32,
    pub(super) last_part: u32,
    flags: u32,
    /// The estimated tokens that it occupies in a model's context.
    pub tokens: u32,
}

/// The id of an entry that has none, which lasts until Pi opens its file and rewrites it.
pub fn id_from_offset(offset: u64) -> String {
    format!("byte-{offset}")
}

fn link(index: u32) -> Option<usize> {
    (index != NONE).then_some(index as usize)
}

impl TreeEntry {
    pub fn parent(&self) -> Option<usize> {
        link(self.parent)
    }

    /// The user message that opened its turn.
    pub fn turn(&self) -> Option<usize> {
        link(self.turn)
    }

    /// The assistant message that opened its step, if it is such a message or a tool result.
    pub fn step(&self) -> Option<usize> {
        link(self.step).filter(|_| self.flags & IN_STEP != 0)
    }

    /// Whether it is a message of the user's, which opens a turn.
    pub fn is_prompt(&self) -> bool {
        self.flags & OPENS_TURN != 0
    }

    pub fn is_reply(&self) -> bool {
        self.flags & OPENS_STEP != 0
    }

    pub fn is_tool_result(&self) -> bool {
        self.flags & (IN_STEP | OPENS_STEP) == IN_STEP
    }

    /// Whether it removes an earlier entry from the model's context, or replaces its content.
    pub fn is_edit(&self) -> bool {
        self.flags & EDIT != 0
    }

    pub fn is_compaction(&self) -> bool {
        self.flags & COMPACTION != 0
    }

    /// Whether it may name a `.env` file in a call, or quote one in a result or a prompt. Only such entries
    /// are read to collect `.env` values.
    pub fn mentions_env(&self) -> bool {
        self.flags & MENTIONS_ENV != 0
    }

    /// Whether a restored file needs more than its events to put it back as it was.
    pub fn needs_note(&self) -> bool {
        self.flags & (OUT_OF_ORDER | VERBATIM) != 0
    }

    pub fn needs_raw_lines(&self) -> bool {
        self.flags & VERBATIM != 0
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LineDamage {
    NotJson,
    TooDeep,
    Incomplete,
    DuplicateId,
}

impl std::fmt::Display for LineDamage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::NotJson => f.write_str("it is torn, or not JSON"),
            Self::TooDeep => write!(f, "it nests deeper than {MAX_DEPTH} levels"),
            Self::Incomplete => f.write_str("it lacks an id, a type or a timestamp"),
            Self::DuplicateId => f.write_str("an earlier entry has its id"),
        }
    }
}

/// Every entry of a session in file order.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SessionTree {
    #[serde(skip)]
    entries: Vec<TreeEntry>,
    /// The ids of all entries, concatenated.
    ids: String,
    pub(super) part_types: Vec<String>,
    /// The entries whose parent has not been read yet, by that parent's id.
    pub(super) orphans: BTreeMap<String, Vec<usize>>,
    /// An orphan has found its parent, so turns and steps must be computed again.
    has_adopted: bool,
    #[serde(skip)]
    by_id: HashTable<u32>,
}

fn id_at<'a>(entries: &[TreeEntry], ids: &'a str, index: usize) -> &'a str {
    let start = index.checked_sub(1).map_or(0, |before| entries[before].id_end);
    &ids[start as usize..entries[index].id_end as usize]
}

impl SessionTree {
    /// Completes a deserialised tree. The cache stores its entries as raw bytes, which load faster.
    pub(super) fn set_entries(&mut self, entries: Vec<TreeEntry>) {
        (self.by_id, self.entries) = (HashTable::with_capacity(entries.capacity()), entries);
        (0..self.entries.len()).for_each(|index| self.register(index));
    }

    pub fn entries(&self) -> &[TreeEntry] {
        &self.entries
    }

    pub fn id(&self, index: usize) -> &str {
        id_at(&self.entries, &self.ids, index)
    }

    pub fn find(&self, id: &str) -> Option<usize> {
        let found = self.by_id.find(xxh3_64(id.as_bytes()), |&index| self.id(index as usize) == id);
        found.map(|&index| index as usize)
    }

    /// The path from a root to `leaf`.
    pub fn branch(&self, leaf: Option<usize>) -> Vec<usize> {
        let mut path: Vec<_> = std::iter::successors(leaf, |&index| self.entries[index].parent()).collect();
        path.reverse();
        path
    }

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
        let is_code =
            |at: usize| line.bytes[..at].ends_with(b"process") && line.bytes[at..].starts_with(b".env.");
        let names_env = || memchr::memmem::find_iter(line.bytes, b".env").any(|at| !is_code(at));
        let mentions_env = match role.as_deref() {
            Some("assistant" | "bashExecution") => names_env(),
            Some("toolResult" | "user") => names_env() && crate::mask::names_env_file(&line.text()),
            _ => false,
        };
        let flag = |set: bool, flag: u32| if set { flag } else { 0 };
        let parts = EventParts::of(value);
        self.ids.push_str(&id);
        let entry = TreeEntry {
            offset: line.offset,
            line_hash: xxh3_64(line.bytes),
            weight: parts.values.iter().map(to_events::weight).sum(),
            length: line.bytes.len() as u32,
            event_count: parts.values.len() as u32,
            id_end: self.ids.len() as u32,
            parent: parent.map_or(NONE, |at| at as u32),
            turn: NONE,
            step: NONE,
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
            tokens: super::tokens::of_entry(value),
        };
        self.entries.push(entry);
        self.register(index);
        self.inherit(index);
        for orphan in self.orphans.remove(&*id).unwrap_or_default() {
            if self.branch(Some(index))[0] != orphan {
                (self.entries[orphan].parent, self.has_adopted) = (index as u32, true);
            }
        }
        Ok(())
    }

    fn inherit(&mut self, index: usize) {
        let parent = self.entries[index].parent().map(|parent| self.entries[parent]);
        let (turn, step) = parent.map_or((NONE, NONE), |parent| (parent.turn, parent.step));
        let entry = &mut self.entries[index];
        (entry.turn, entry.step) = match entry.flags & (OPENS_TURN | OPENS_STEP) {
            OPENS_TURN => (index as u32, NONE),
            OPENS_STEP => (turn, index as u32),
            _ => (turn, step),
        };
    }

    /// Computes turns and steps again if a child came before its parent.
    pub(super) fn update_turns(&mut self) {
        if std::mem::take(&mut self.has_adopted) {
            self.parents_first().into_iter().for_each(|index| self.inherit(index));
        }
    }

    /// Every index, each after its parent's. For a file that Pi wrote, that is file order.
    pub fn parents_first(&self) -> Vec<usize> {
        let (mut order, mut seen) = (Vec::with_capacity(self.entries.len()), vec![false; self.entries.len()]);
        for index in 0..self.entries.len() {
            let start = order.len();
            let lineage = std::iter::successors(Some(index), |&at| self.entries[at].parent());
            order.extend(lineage.take_while(|&at| !std::mem::replace(&mut seen[at], true)));
            order[start..].reverse();
        }
        order
    }

    fn register(&mut self, index: usize) {
        let hash = |&index: &u32| xxh3_64(id_at(&self.entries, &self.ids, index as usize).as_bytes());
        self.by_id.insert_unique(hash(&(index as u32)), index as u32, hash);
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
