//! The tree of a session's entries, with the position, size and kind of each. It holds no content.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};
use hashbrown::HashTable;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::lines::Line;
use super::others::Links;
use crate::canonical::MAX_DEPTH;

pub(super) const NONE: u32 = u32::MAX;

/// The entry is an assistant message or a tool result. A step is one reply with the results of its calls.
pub(super) const IN_STEP: u32 = 1;
/// Its parent is not the entry on the line before.
pub(super) const OUT_OF_ORDER: u32 = 2;
/// Its events lose something of its line, or damaged lines precede it, so restoring needs the raw lines.
pub(super) const VERBATIM: u32 = 4;
pub(super) const OPENS_TURN: u32 = 8;
pub(super) const OPENS_STEP: u32 = 16;
pub(super) const EDIT: u32 = 32;
pub(super) const COMPACTION: u32 = 64;
pub(super) const MENTIONS_ENV: u32 = 128;
/// The flags from this bit up hold [`TreeEntry::number`].
pub(super) const NUMBER_SHIFT: u32 = 16;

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
    pub(super) id_end: u32,
    pub(super) parent: u32,
    pub(super) turn: u32,
    pub(super) step: u32,
    /// The types of its first and last event, as indices into the tree's `part_types`.
    pub(super) first_part: u32,
    pub(super) last_part: u32,
    pub(super) flags: u32,
    /// The estimated tokens that it occupies in a model's context.
    pub tokens: u32,
}

/// The id of an entry that has none, which lasts until its file is rewritten.
pub fn id_from_offset(offset: u64) -> String {
    format!("byte-{offset}")
}

fn link(index: u32) -> Option<usize> {
    (index != NONE).then_some(index as usize)
}

/// Computes [`TreeEntry::mentions_env`]. A line that `has_calls` may name such a file in more ways than others quote one.
pub(super) fn mentions_env(line: &Line, has_calls: bool) -> bool {
    let is_code =
        |at: usize| line.bytes[..at].ends_with(b"process") && line.bytes[at..].starts_with(b".env.");
    memchr::memmem::find_iter(line.bytes, b".env").any(|at| !is_code(at))
        && (has_calls || crate::mask::names_env_file(&line.text()))
}

impl TreeEntry {
    /// An entry on `line` with no links yet.
    pub(super) fn at(line: &Line) -> Self {
        let (offset, line_hash, length) = (line.offset, xxh3_64(line.bytes), line.bytes.len() as u32);
        Self { offset, line_hash, length, parent: NONE, turn: NONE, step: NONE, ..Self::zeroed() }
    }

    /// Its place among the entries of its record.
    pub fn number(&self) -> usize {
        (self.flags >> NUMBER_SHIFT) as usize
    }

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
    pub(super) entries: Vec<TreeEntry>,
    /// The ids of all entries, concatenated.
    ids: String,
    pub(super) part_types: Vec<String>,
    /// The entries whose parent has not been read yet, by that parent's id.
    pub(super) orphans: BTreeMap<String, Vec<usize>>,
    /// An orphan has found its parent, so turns and steps must be computed again.
    pub(super) has_adopted: bool,
    pub(super) links: Links,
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

    pub(super) fn append(&mut self, id: &str, entry: TreeEntry) {
        self.ids.push_str(id);
        self.entries.push(TreeEntry { id_end: self.ids.len() as u32, ..entry });
        self.register(self.entries.len() - 1);
    }

    pub(super) fn inherit(&mut self, index: usize) {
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
}
