//! Looking memories up by id, text or importance, without reading every file.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use shared::search::{Damaged, SearchIndex, Segment, Term};
use xxhash_rust::xxh3::xxh3_64;

use super::importance::SortKey;
use super::segments::{IndexedFile, ItemLocation, ScopeIndexer};
use super::{Importance, MemoryStore, items, read};
use crate::memory::{Memory, Scope};

/// How many replacements in a row are followed to the current memory.
const LONGEST_CHAIN: usize = 100;

#[derive(Default)]
pub struct MemoryIndex {
    pub(super) index: SearchIndex,
    pub(super) scopes: Vec<Scope>,
    /// For each segment, its first document, its scope and its files.
    segments: Vec<(u32, Scope, Vec<IndexedFile>)>,
    contents: RefCell<HashMap<PathBuf, String>>,
    /// A message for each item that cannot be read.
    pub flaws: Vec<String>,
}

fn id_label(id: &str) -> Term {
    Term::label(id)
}

fn successor_label(id: &str) -> Term {
    Term::label(&format!("replaces {id}"))
}

fn text_label(text: &str) -> Term {
    Term::label(&format!("text {}", typed_alike(text)))
}

/// `text` without what two people would type differently: blanks, the first capital and the full stop. Any other
/// difference may matter, as between `order` and `orders`.
pub fn typed_alike(text: &str) -> String {
    let words = text.trim().trim_end_matches(['.', '。']).split_whitespace().join(" ");
    let (first, rest) = words.split_at(words.ceil_char_boundary(1));
    first.to_lowercase() + rest
}

/// The labels by which a memory is looked up.
pub(super) fn labels(memory: &Memory) -> Vec<Term> {
    let successor = memory.replaces.as_deref().map(successor_label);
    [id_label(&memory.id), text_label(&memory.text)].into_iter().chain(successor).collect()
}

impl MemoryStore {
    /// Runs `look_up` on the index of `scopes`, and once more on a new index if the cached one proves damaged.
    pub fn with_index<T>(&self, scopes: &[Scope], look_up: impl Fn(&MemoryIndex) -> Result<T>) -> Result<T> {
        shared::search::rebuild_if_damaged(|rebuild| {
            let mut all = MemoryIndex { scopes: scopes.into(), ..MemoryIndex::default() };
            for scope in scopes {
                let contents = all.contents.get_mut();
                for open in (ScopeIndexer { store: self, scope, rebuild, contents }).open()? {
                    let (current, stale): (Vec<_>, Vec<_>) =
                        open.files.iter().partition(|file| file.is_current);
                    all.flaws.extend(current.iter().flat_map(|file| file.flaws.clone()));
                    let stale_docs = stale.iter().flat_map(|file| file.docs.clone()).collect_vec();
                    all.segments.push((all.index.rows().len() as u32, scope.clone(), open.files));
                    all.index.push(Segment::open(open.segment)?, &stale_docs);
                }
            }
            look_up(&all)
        })
    }
}

impl MemoryIndex {
    /// Reads a document's memory from its file.
    pub(super) fn memory(&self, doc: u32) -> Result<Memory> {
        let (_, scope, files) = self.segments.iter().rfind(|it| it.0 <= doc).ok_or(Damaged)?;
        let at: ItemLocation = postcard::from_bytes(&self.index.record(doc)?).map_err(|_| Damaged)?;
        let IndexedFile { path, stamp, .. } = files.get(at.file).ok_or(Damaged)?;
        let mut contents = self.contents.borrow_mut();
        if !contents.contains_key(path) {
            contents.insert(path.clone(), read(path)?);
        }
        let text = contents[path].get(at.bytes.clone()).filter(|text| xxh3_64(text.as_bytes()) == at.hash);
        let text = text.ok_or(Damaged)?;
        // An item without a comment takes its heading into its text, so all that precedes it is read too.
        let text = if text.trim_end().ends_with("-->") { text } else { &contents[path][..at.bytes.end] };
        let item = items(scope, path, *stamp, text, &mut Vec::new()).pop().ok_or(Damaged)?;
        Ok(Memory { id: at.id, ..item.memory })
    }

    pub(super) fn scope_of(&self, doc: u32) -> Option<&Scope> {
        self.segments.iter().rfind(|it| it.0 <= doc).map(|it| &it.1)
    }

    fn labelled(&self, label: Term) -> Result<Vec<Memory>> {
        self.index.postings(label)?.iter().map(|posting| self.memory(posting.doc)).collect()
    }

    /// The memory with this id, which may be retired or a tombstone.
    pub fn by_id(&self, id: &str) -> Result<Option<Memory>> {
        Ok(self.labelled(id_label(id))?.into_iter().next())
    }

    /// The current and retired memories that have this text.
    pub fn by_text(&self, text: &str) -> Result<Vec<Memory>> {
        Ok(self.labelled(text_label(text))?.into_iter().filter(|memory| !memory.forgotten).collect())
    }

    /// `memory` if it is current, or else the current memory that has taken its place.
    pub fn current_of(&self, mut memory: Memory) -> Result<Option<Memory>> {
        for _ in 0..LONGEST_CHAIN {
            if memory.is_current() {
                return Ok(Some(memory));
            }
            let successors = self.labelled(successor_label(&memory.id))?;
            let Some(next) = successors.into_iter().max_by(|a, b| a.date.cmp(&b.date)) else { break };
            memory = next;
        }
        Ok(None)
    }

    pub(super) fn key(&self, doc: u32) -> SortKey {
        SortKey(self.index.rows()[doc as usize].key)
    }

    pub fn count_current(&self) -> usize {
        self.index
            .docs()
            .filter(|&doc| self.key(doc).is_within(&(Importance::Unchecked..=Importance::Pinned)))
            .count()
    }

    /// The memories in a range of importance: the most important first, and among equals the newest.
    /// Learned ones alternate with the others, so that neither a large import nor months of learning take all the room.
    pub fn by_importance(&self, range: RangeInclusive<Importance>) -> impl Iterator<Item = Result<Memory>> {
        let docs = self.index.docs().filter(|&doc| self.key(doc).is_within(&range));
        let docs = docs.sorted_unstable_by_key(|&doc| (self.key(doc), doc));
        let (learned, others): (Vec<_>, Vec<_>) = docs.rev().partition(|&doc| self.key(doc).is_learned());
        others.into_iter().interleave(learned).map(|doc| self.memory(doc))
    }
}
