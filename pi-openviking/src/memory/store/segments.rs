//! Indexing the files of one scope, with a cache that holds hashes and offsets but no text.
//!
//! Files that changed since they were cached are indexed in memory, so an edit counts at once, and a small scope
//! needs no cache at all.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use shared::search::checksummed_file::ChecksummedFile;
use shared::search::{MergePolicy, SegmentBuilder, SegmentCache, SegmentId, SegmentSize};
use xxhash_rust::xxh3::xxh3_64;

use super::importance::SortKey;
use super::markdown::Item;
use super::matching::searchable;
use super::{FULL_FILE, MemoryStore, index, items, read};
use crate::memory::Scope;
use crate::session::FileStamp;

/// Raise it whenever what is indexed, or how it is stored, changes.
const FORMAT: u32 = 4;
/// When the files outside the cache are larger than this, they are added to it. The file that is being filled
/// changes all the time, and fits below it.
const MAX_UNCACHED: u64 = FULL_FILE as u64 + (8 << 10);
/// A segment is built from about this many bytes at most, which bounds the time and memory that it takes.
const SEGMENT_BYTES: u64 = 768 << 10;
const MERGE_POLICY: MergePolicy =
    MergePolicy { floor: 0, ordinary_limit: SEGMENT_BYTES, full_limit: SEGMENT_BYTES, max_small_segments: 6 };

type Catalog = Vec<(SegmentId, Vec<IndexedFile>)>;

#[derive(Serialize, Deserialize)]
pub(super) struct IndexedFile {
    pub path: PathBuf,
    pub stamp: FileStamp,
    pub docs: Range<u32>,
    pub flaws: Vec<String>,
    /// The file has not changed since it was indexed.
    pub is_current: bool,
}

/// Where a document's item is. The id is kept too, since a copied item gets its own from its place in the file.
#[derive(Serialize, Deserialize)]
pub(super) struct ItemLocation {
    pub file: usize,
    pub bytes: Range<usize>,
    pub hash: u64,
    pub id: String,
}

pub(super) struct OpenSegment {
    pub segment: ChecksummedFile,
    pub files: Vec<IndexedFile>,
}

pub(super) struct ScopeIndexer<'a> {
    pub store: &'a MemoryStore,
    pub scope: &'a Scope,
    /// The cache has proved damaged or out of date, and is ignored.
    pub rebuild: bool,
    /// Gets the text of the files that a writer may change before their memories are read.
    pub contents: &'a mut HashMap<PathBuf, String>,
}

fn bytes<'f>(files: impl Iterator<Item = &'f IndexedFile>) -> u64 {
    files.map(|file| file.stamp.length).sum()
}

impl ScopeIndexer<'_> {
    /// Segments that together hold each file of the scope once, as it is now.
    pub fn open(mut self) -> Result<Vec<OpenSegment>> {
        let dir = self.store.cache_dir.join(self.scope.as_str().replace('/', "_"));
        let mut cache = SegmentCache::new(dir.clone(), dir.with_extension("lock"), FORMAT, self.rebuild);
        let stored = cache.catalog().and_then(|file| postcard::from_bytes(&file.all::<u8>(0).ok()?).ok());
        let mut catalog: Catalog = stored.unwrap_or_default();
        let listed = self.store.files(self.scope)?.into_iter();
        let mut uncached: HashMap<_, _> =
            listed.map(|(path, stamp)| (path.into_os_string(), stamp)).collect();
        for file in catalog.iter_mut().flat_map(|(_, files)| files) {
            let path = file.path.as_os_str();
            file.is_current = uncached.get(path) == Some(&file.stamp) && uncached.remove(path).is_some();
        }
        catalog.retain(|(_, files)| files.iter().any(|file| file.is_current));
        let uncached = uncached.into_iter().map(|(path, stamp)| (PathBuf::from(path), stamp));
        let mut uncached = uncached.sorted_by(|a, b| a.0.cmp(&b.0)).collect_vec();
        if uncached.iter().map(|(_, stamp)| stamp.length).sum::<u64>() > MAX_UNCACHED {
            // Without the lock new segments stay in memory, and give the same answers.
            let _ = cache.lock(Duration::ZERO);
            self.add_to_cache(&cache, &mut catalog, std::mem::take(&mut uncached))?;
        }
        let open = |(id, files)| anyhow::Ok(OpenSegment { segment: cache.open(id)?, files });
        let mut segments: Vec<_> = catalog.into_iter().map(open).try_collect()?;
        if !uncached.is_empty() {
            let (builder, files) = self.index(uncached, true)?;
            segments.push(OpenSegment { segment: ChecksummedFile::in_memory(builder.finish(0), 0)?, files });
        }
        Ok(segments)
    }

    fn add_to_cache(
        &mut self,
        cache: &SegmentCache,
        catalog: &mut Catalog,
        new: Vec<(PathBuf, FileStamp)>,
    ) -> Result<()> {
        let size = |(id, files): &(SegmentId, Vec<IndexedFile>)| SegmentSize {
            live: bytes(files.iter().filter(|it| it.is_current)),
            total: bytes(files.iter()),
            id: *id,
        };
        let new_bytes = new.iter().map(|(_, stamp)| stamp.length).sum();
        let merged = MERGE_POLICY.select(catalog.iter().map(size).collect(), new_bytes, false);
        let again = catalog.extract_if(.., |(id, _)| merged.contains(id)).flat_map(|(_, files)| files);
        let all =
            again.filter(|file| file.is_current).map(|file| (file.path, file.stamp)).chain(new).collect_vec();
        let mut offset = 0;
        let batch_of = |(_, stamp): &(PathBuf, FileStamp)| {
            offset += stamp.length;
            (offset - stamp.length) / SEGMENT_BYTES
        };
        for (_, batch) in &all.into_iter().chunk_by(batch_of) {
            let (builder, files) = self.index(batch.collect(), self.rebuild)?;
            cache.add(|id, tag| {
                catalog.push((id, files));
                builder.finish(tag)
            });
        }
        cache.commit(&[&postcard::to_allocvec(catalog)?], catalog.iter().map(|(id, _)| *id));
        Ok(())
    }

    fn index(
        &mut self,
        files: Vec<(PathBuf, FileStamp)>,
        keeps_text: bool,
    ) -> Result<(SegmentBuilder, Vec<IndexedFile>)> {
        let (mut builder, mut indexed, mut count) = (SegmentBuilder::default(), Vec::new(), 0);
        for (file, (path, stamp)) in files.into_iter().enumerate() {
            let (content, first, mut flaws) = (read(&path)?, count, Vec::new());
            for Item { memory, bytes, .. } in items(self.scope, &path, stamp, &content, &mut flaws) {
                let (key, mut labels) = (SortKey::of(&memory), index::labels(&memory));
                let (body, hash) =
                    (searchable(&memory, &mut labels), xxh3_64(content[bytes.clone()].as_bytes()));
                builder.add_doc_value(xxh3_64(memory.text.as_bytes()));
                let record = postcard::to_allocvec(&ItemLocation { file, bytes, hash, id: memory.id })?;
                count = builder.add(key.0, ["", "", "", &body], &labels, &record) + 1;
            }
            self.contents.extend(keeps_text.then(|| (path.clone(), content)));
            indexed.push(IndexedFile { path, stamp, docs: first..count, flaws, is_current: true });
        }
        Ok((builder, indexed))
    }
}
