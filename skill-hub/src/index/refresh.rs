//! Bringing one library's index up to date: new and edited skill files are read into new segments.
//!
//! The cache's catalog remembers the library's folders, and which document each skill file became.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use shared::search::{MergePolicy, Segment, SegmentBuilder, SegmentCache, SegmentId, SegmentSize};
use shared::{Observer, threads};
use xxhash_rust::xxh3::xxh3_64;

use super::folder_scan::{self, LibraryFolder, Slot, TreeScan};
use super::{change_check, file_status, skill_record};
use crate::library::Library;

/// Raise it whenever the same library would be indexed differently.
const FORMAT: u32 = 9;
// The sections of the catalog. A search of an unchanged library never reads the tree.
const SUMMARY: usize = 0;
const TREE: usize = 1;
const CHANGE_CHECKS: usize = 2;
/// Memory for all threads' builders together.
const BUILD_MEMORY: usize = 96 << 20;
/// Checking a folder of this many skills takes under a millisecond, so it is never skipped.
const ALWAYS_CHECKED: usize = 300;
const MAX_THREADS: usize = 4;
const MIN_SKILLS_PER_THREAD: usize = 1024;

pub type OpenSegments = HashMap<SegmentId, Segment>;

#[derive(Default, Serialize, Deserialize)]
pub struct CacheSummary {
    /// Each segment's tombstones: its documents whose skill file has since changed or gone.
    pub tombstones: Vec<(SegmentId, Vec<u32>)>,
    /// How many skill files have no description.
    pub skipped: usize,
    /// Whether a file could not be read, so that even a snapshot has to be scanned again.
    has_failed: bool,
}

/// How far a stored index is trusted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    /// The index of a large folder is taken as it is. The caller checks the skills that it uses.
    Stored,
    /// Each folder and skill file is checked for changes.
    Checked,
    /// The stored index is ignored.
    Rebuilt,
}

/// Where the index of `library` is kept.
pub fn dir_of(cache: &Path, library: &Library) -> PathBuf {
    let (hash, kind) =
        (xxh3_64(library.root.as_os_str().as_encoded_bytes()), if library.searched { "" } else { "-names" });
    cache.join("index").join(format!("{hash:016x}{kind}"))
}

/// Returns the library's segments.
pub fn refresh(
    cache_dir: &Path,
    library: &Library,
    freshness: Freshness,
    observer: &dyn Observer,
) -> Result<(CacheSummary, OpenSegments)> {
    let (root, dir) = (&library.root, dir_of(cache_dir, library));
    let mut cache = SegmentCache::new(dir.clone(), dir.join("lock"), FORMAT, freshness == Freshness::Rebuilt);
    let catalog = cache.catalog();
    let section = |section| catalog.as_ref()?.all::<u8>(section).ok();
    let summary: Option<CacheSummary> = section(SUMMARY).and_then(|bytes| postcard::from_bytes(&bytes).ok());
    let listed = summary.iter().flat_map(|summary| &summary.tombstones);
    let mut segments: OpenSegments =
        listed.filter_map(|&(id, _)| Some((id, cache.open(id).and_then(Segment::open).ok()?))).collect();
    let mut intact = summary.filter(|summary| summary.tombstones.len() == segments.len());
    let is_large = || segments.values().map(|segment| segment.rows().len()).sum::<usize>() > ALWAYS_CHECKED;
    let is_trusted = freshness == Freshness::Stored && is_large();
    if let Some(summary) =
        intact.take_if(|summary| is_trusted || (library.is_snapshot() && !summary.has_failed))
    {
        return Ok((summary, segments));
    }

    let changed = section(CHANGE_CHECKS).and_then(|checks| change_check::changed(&checks, root));
    if let Some(summary) = intact.take_if(|_| changed.as_ref().is_some_and(HashSet::is_empty)) {
        return Ok((summary, segments));
    }

    let bytes = section(TREE).unwrap_or_default();
    let old: Vec<LibraryFolder> = postcard::from_bytes(&bytes).unwrap_or_default();
    let mut tree = TreeScan { root, old: &old, changed, now: file_status::now(), observer }.run();
    if let Some(summary) = intact.filter(|_| tree == old) {
        return Ok((summary, segments));
    }

    // A snapshot never changes, so a file that the scan refused, such as a dangling link, needs no retry.
    for slot in slots(&mut tree).filter(|slot| library.is_snapshot() && **slot == Slot::Failed) {
        *slot = Slot::Skipped;
    }
    drop_merged_segments(&mut tree, &mut segments);
    // Indexing in memory is no slower than waiting for another process to do the same.
    let _ = cache.lock(Duration::ZERO);
    for (at, slot) in index_unread(&cache, library, &tree, observer) {
        tree[at].skill.as_mut().expect("an unread file").slot = slot;
        if let Slot::Indexed { segment, .. } = slot
            && !segments.contains_key(&segment)
        {
            segments.insert(segment, Segment::open(cache.open(segment)?)?);
        }
    }
    let summary = summarise(&mut tree, &segments);
    if cache.can_commit() {
        let sections =
            [postcard::to_allocvec(&summary)?, postcard::to_allocvec(&tree)?, change_check::encode(&tree)?];
        cache.commit(&sections.each_ref().map(Vec::as_slice), segments.keys().copied());
    }
    Ok((summary, segments))
}

fn slots<'t>(tree: &'t mut [LibraryFolder]) -> impl Iterator<Item = &'t mut Slot> {
    tree.iter_mut().filter_map(|folder| Some(&mut folder.skill.as_mut()?.slot))
}

/// Drops the segments that are empty or to be merged. Their skills become unread, like those of a lost segment.
fn drop_merged_segments(tree: &mut [LibraryFolder], segments: &mut OpenSegments) {
    let (mut live, mut new) = (HashMap::<SegmentId, u64>::default(), 0);
    for slot in slots(tree) {
        new += u64::from(*slot == Slot::Unread);
        if let Slot::Indexed { segment, .. } = slot {
            *live.entry(*segment).or_default() += 1;
        }
    }
    segments.retain(|id, _| live.contains_key(id));
    let size = |id, total: usize| SegmentSize { id, live: live[&id], total: total as u64 };
    let sizes = segments.iter().map(|(&id, segment)| size(id, segment.rows().len())).collect_vec();
    // Nothing merges in the background, so a search must clear the tombstones once they are the majority.
    let full = sizes.iter().map(|it| it.total).sum::<u64>() > sizes.iter().map(|it| 2 * it.live).sum();
    let max_small_segments = 16 + tree.len() / 8192;
    let policy = MergePolicy { floor: 256, ordinary_limit: 512, full_limit: 32_768, max_small_segments };
    let merged = policy.select(sizes, new, full);
    segments.retain(|id, _| !merged.contains(id));
    for slot in slots(tree) {
        if matches!(slot, Slot::Indexed { segment, .. } if !segments.contains_key(segment)) {
            *slot = Slot::Unread;
        }
    }
}

/// Reads every unread skill file into new segments. Returns each file's position in `tree` and its new slot.
fn index_unread(
    cache: &SegmentCache,
    library: &Library,
    tree: &[LibraryFolder],
    observer: &dyn Observer,
) -> Vec<(usize, Slot)> {
    let is_unread = |at: &usize| tree[*at].skill.as_ref().is_some_and(|file| file.slot == Slot::Unread);
    let unread: Vec<usize> = (0..tree.len()).filter(is_unread).collect();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    // A thread's segment makes every later search slower, which does not matter where there is no search.
    let per_thread = if library.searched { MIN_SKILLS_PER_THREAD } else { 32 };
    let threads = (unread.len() / per_thread).clamp(1, cores.min(MAX_THREADS));
    let taken = AtomicUsize::new(0);
    let take_next = || {
        let done = taken.fetch_add(1, Ordering::Relaxed);
        if done.is_multiple_of(2048) && done > 0 && done < unread.len() {
            observer.progress("Indexing", done as u64, unread.len() as u64);
        }
        unread.get(done).copied()
    };
    let slots = threads::each(0..threads, |_| {
        let (mut files, mut slots) = (std::iter::from_fn(take_next).peekable(), Vec::new());
        while files.peek().is_some() {
            cache.add(|segment, tag| {
                let mut builder = SegmentBuilder::default();
                while let Some(at) = files.next_if(|_| builder.size() < BUILD_MEMORY / threads) {
                    let file = folder_scan::skill_path(tree, at);
                    let slot = match skill_record::add(&mut builder, library, &file) {
                        Ok(doc) => doc.map_or(Slot::Skipped, |doc| Slot::Indexed { segment, doc }),
                        Err(error) => {
                            observer.warn(&format!("skipped a skill: {error:#}"));
                            Slot::Failed
                        }
                    };
                    slots.push((at, slot));
                }
                builder.finish(tag)
            });
        }
        slots
    });
    if unread.len() > 2048 {
        observer.progress("Indexing", unread.len() as u64, unread.len() as u64);
    }
    slots.concat()
}

fn summarise(tree: &mut [LibraryFolder], segments: &OpenSegments) -> CacheSummary {
    let mut live: HashMap<SegmentId, Vec<bool>> =
        segments.iter().map(|(&id, segment)| (id, vec![false; segment.rows().len()])).collect();
    let mut summary = CacheSummary::default();
    for slot in slots(tree) {
        match *slot {
            Slot::Indexed { segment, doc } => {
                live.get_mut(&segment).expect("an open segment")[doc as usize] = true;
            }
            Slot::Skipped => summary.skipped += 1,
            Slot::Unread | Slot::Failed => summary.has_failed = true,
        }
    }
    let tombstones = |live: Vec<bool>| live.iter().positions(|live| !live).map(|doc| doc as u32).collect();
    summary.tombstones = live.into_iter().map(|(id, live)| (id, tombstones(live))).collect();
    summary
}
