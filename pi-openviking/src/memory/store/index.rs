//! Looking memories up by word, id or importance, without reading every file.
//!
//! A large scope has one cached segment, which holds hashes and offsets but no text. Files that changed since it
//! was built are indexed in memory, so an edit counts at once, and a small scope needs no cache at all.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::{Range, RangeInclusive};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use shared::search::checksummed_file::ChecksummedFile;
use shared::search::{Damaged, SearchIndex, Segment, SegmentBuilder, SegmentCache, SegmentId, Term};
use xxhash_rust::xxh3::xxh3_64;

use super::markdown::Item;
use super::matching::searchable;
use super::{MemoryStore, items, read};
use crate::memory::record::{DECISION, FIX, PREFERENCE};
use crate::memory::{Memory, Origin, Scope};
use crate::session::FileStamp;

/// Raise it whenever what is indexed, or how it is stored, changes.
const FORMAT: u32 = 1;
/// When the files outside a scope's cache are larger than this, the cache is built again.
const MAX_UNCACHED: u64 = 72 << 10;
/// How many replacements in a row are followed to the current memory.
const LONGEST_CHAIN: usize = 100;

/// How much a memory deserves a place in a brief, from not at all upwards.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Importance {
    Retired,
    Unchecked,
    /// A fix is only of use when its error comes again, and that prompt finds it.
    Fix,
    Fact,
    Decision,
    /// What has changed is what old code and old sessions mislead about.
    Replacement,
    Preference,
    Rule,
    Pinned,
}

impl Importance {
    pub fn of(memory: &Memory) -> Self {
        match &*memory.kind {
            _ if !memory.is_current() => Self::Retired,
            _ if memory.pinned => Self::Pinned,
            _ if memory.origin == Origin::Unchecked => Self::Unchecked,
            PREFERENCE if memory.is_instruction() => Self::Preference,
            _ if memory.is_instruction() => Self::Rule,
            _ if memory.replaces.is_some() => Self::Replacement,
            DECISION | PREFERENCE => Self::Decision,
            FIX => Self::Fix,
            _ => Self::Fact,
        }
    }
}

/// The importance is in the top byte of a document's key, above its time. The lowest bit says that it was learned.
const IMPORTANCE_SHIFT: u32 = 56;

#[derive(Default, Serialize, Deserialize)]
struct Catalog {
    segment: SegmentId,
    files: Vec<CachedFile>,
}

#[derive(Serialize, Deserialize)]
struct CachedFile {
    path: PathBuf,
    stamp: FileStamp,
    docs: Range<u32>,
    flaws: Vec<String>,
}

/// Where a document's item is. The id is kept too, since a copied item gets its own from its place in the file.
#[derive(Serialize, Deserialize)]
struct ItemLocation {
    file: usize,
    bytes: Range<usize>,
    hash: u64,
    id: String,
}

pub struct MemoryIndex {
    pub(super) index: SearchIndex,
    /// For each segment, its first document, its scope and its files.
    segments: Vec<(u32, Scope, Vec<CachedFile>)>,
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

impl MemoryStore {
    /// Runs `look_up` on the index of `scopes`, and once more on a new index if the cached one proves damaged.
    pub fn with_index<T>(&self, scopes: &[Scope], look_up: impl Fn(&MemoryIndex) -> Result<T>) -> Result<T> {
        shared::search::rebuild_if_damaged(|rebuild| {
            let (index, segments, contents, flaws) = Default::default();
            let mut index = MemoryIndex { index, segments, contents, flaws };
            scopes.iter().try_for_each(|scope| index.add_scope(self, scope, rebuild))?;
            look_up(&index)
        })
    }
}

impl MemoryIndex {
    fn add_scope(&mut self, store: &MemoryStore, scope: &Scope, rebuild: bool) -> Result<()> {
        let files = store.files(scope)?;
        let dir = store.cache_dir.join(scope.as_str().replace('/', "_"));
        let mut cache = SegmentCache::new(dir.clone(), dir.with_extension("lock"), FORMAT, rebuild);
        let stored = cache.catalog().and_then(|file| postcard::from_bytes(&file.all::<u8>(0).ok()?).ok());
        let catalog: Catalog = stored.unwrap_or_default();
        let stamps: HashMap<_, _> =
            catalog.files.iter().map(|file| (file.path.as_os_str(), file.stamp)).collect();
        let (unchanged, uncached): (Vec<_>, Vec<_>) =
            files.iter().cloned().partition(|(path, stamp)| stamps.get(path.as_os_str()) == Some(stamp));

        if uncached.iter().map(|(_, stamp)| stamp.length).sum::<u64>() > MAX_UNCACHED {
            let (builder, files) = self.read_files(scope, files)?;
            let mut catalog = Catalog { segment: 0, files };
            // Without the lock the segment stays in memory, and gives the same answers.
            let _ = cache.lock(Duration::ZERO);
            cache.add(|id, tag| {
                catalog.segment = id;
                builder.finish(tag)
            });
            cache.commit(&[&postcard::to_allocvec(&catalog)?], [catalog.segment].into_iter());
            return self.push(cache.open(catalog.segment)?, scope, catalog.files, &[]);
        }
        if !unchanged.is_empty() {
            let (mut files, mut stale) = (catalog.files, Vec::new());
            let unchanged: std::collections::HashSet<_> =
                unchanged.iter().map(|it| it.0.as_os_str()).collect();
            for file in files.iter_mut().filter(|file| !unchanged.contains(file.path.as_os_str())) {
                stale.extend(file.docs.clone());
                file.flaws.clear();
            }
            self.push(cache.open(catalog.segment)?, scope, files, &stale)?;
        }
        if !uncached.is_empty() {
            let (builder, files) = self.read_files(scope, uncached)?;
            self.push(ChecksummedFile::in_memory(builder.finish(0), 0)?, scope, files, &[])?;
        }
        Ok(())
    }

    fn read_files(
        &mut self,
        scope: &Scope,
        files: Vec<(PathBuf, FileStamp)>,
    ) -> Result<(SegmentBuilder, Vec<CachedFile>)> {
        let (mut builder, mut cached, mut count) = (SegmentBuilder::default(), Vec::new(), 0);
        for (file, (path, stamp)) in files.into_iter().enumerate() {
            let (content, first, mut flaws) = (read(&path)?, count, Vec::new());
            for Item { memory, bytes } in items(scope, &path, stamp, &content, &mut flaws) {
                let time = memory.date.parse::<jiff::Timestamp>().map_or(0, |it| it.as_millisecond().max(0));
                let key = (Importance::of(&memory) as u64) << IMPORTANCE_SHIFT
                    | (time as u64) << 1
                    | u64::from(memory.origin == Origin::Learned);
                let mut labels = vec![id_label(&memory.id), text_label(&memory.text)];
                labels.extend(memory.replaces.as_deref().map(successor_label));
                let (body, hash) =
                    (searchable(&memory, &mut labels), xxh3_64(content[bytes.clone()].as_bytes()));
                let record = postcard::to_allocvec(&ItemLocation { file, bytes, hash, id: memory.id })?;
                count = builder.add(key, ["", "", "", &body], &labels, &record) + 1;
            }
            self.contents.get_mut().insert(path.clone(), content);
            cached.push(CachedFile { path, stamp, docs: first..count, flaws });
        }
        Ok((builder, cached))
    }

    fn push(
        &mut self,
        file: ChecksummedFile,
        scope: &Scope,
        files: Vec<CachedFile>,
        stale: &[u32],
    ) -> Result<()> {
        self.flaws.extend(files.iter().flat_map(|file| file.flaws.clone()));
        self.segments.push((self.index.rows().len() as u32, scope.clone(), files));
        self.index.push(Segment::open(file)?, stale);
        Ok(())
    }

    /// Reads a document's memory from its file.
    pub(super) fn memory(&self, doc: u32) -> Result<Memory> {
        let (_, scope, files) = self.segments.iter().rfind(|it| it.0 <= doc).ok_or(Damaged)?;
        let at: ItemLocation = postcard::from_bytes(&self.index.record(doc)?).map_err(|_| Damaged)?;
        let CachedFile { path, stamp, .. } = files.get(at.file).ok_or(Damaged)?;
        let mut contents = self.contents.borrow_mut();
        if !contents.contains_key(path) {
            contents.insert(path.clone(), read(path)?);
        }
        let text = contents[path].get(at.bytes).filter(|text| xxh3_64(text.as_bytes()) == at.hash);
        let item = items(scope, path, *stamp, text.ok_or(Damaged)?, &mut Vec::new()).pop().ok_or(Damaged)?;
        Ok(Memory { id: at.id, ..item.memory })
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

    pub(super) fn has_importance(&self, doc: u32, range: &RangeInclusive<Importance>) -> bool {
        let importance = self.index.rows()[doc as usize].key >> IMPORTANCE_SHIFT;
        (*range.start() as u64..=*range.end() as u64).contains(&importance)
    }

    pub fn count_current(&self) -> usize {
        self.index
            .docs()
            .filter(|&doc| self.has_importance(doc, &(Importance::Unchecked..=Importance::Pinned)))
            .count()
    }

    /// A number that grows with the time at which a document's memory was said.
    pub(super) fn time(&self, doc: u32) -> u64 {
        self.index.rows()[doc as usize].key & ((1 << IMPORTANCE_SHIFT) - 1)
    }

    /// The memories in a range of importance: the most important first, and among equals the newest.
    /// Learned ones alternate with the others, so that neither a large import nor months of learning take all the room.
    pub fn by_importance(&self, range: RangeInclusive<Importance>) -> impl Iterator<Item = Result<Memory>> {
        let docs = self.index.docs().filter(|&doc| self.has_importance(doc, &range));
        let docs = docs.sorted_unstable_by_key(|&doc| (self.index.rows()[doc as usize].key, doc));
        let (learned, others): (Vec<_>, Vec<_>) =
            docs.rev().partition(|&doc| self.index.rows()[doc as usize].key & 1 == 1);
        others.into_iter().interleave(learned).map(|doc| self.memory(doc))
    }
}
