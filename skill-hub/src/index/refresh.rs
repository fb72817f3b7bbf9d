//! One library's index on disk, and how it is brought up to date.
//!
//! A folder of the cache holds immutable segments and a `catalog` that names them and remembers the
//! library's tree. Whatever is missing or damaged is read again from the library. Without the lock,
//! or without the right to write, new segments stay in memory and the answer is the same.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use shared::files::{self, WriteMode};
use shared::lock::Lock;
use shared::search::checksummed_file::{self, ChecksummedFile};
use shared::search::{Segment, SegmentBuilder};
use shared::{Observer, threads};
use xxhash_rust::xxh3::xxh3_64;

use super::folder_scan::{self, LibraryFolder, Slot, TreeScan};
use super::{change_check, skill_record};
use crate::library::Library;

/// Raised whenever the same library would be indexed differently.
const FORMAT: u32 = 6;
const SUMMARY: usize = 0;
const TREE: usize = 1;
const CHECKLIST: usize = 2;
/// A segment with fewer live skills is folded into the next one that is written.
const SMALL_SEGMENT: usize = 256;
/// Memory for all builders together.
const BUILD_MEMORY: usize = 96 << 20;
const MAX_BUILDERS: usize = 4;

#[derive(Default, Serialize, Deserialize)]
struct CacheSummary {
    /// Each segment's id and its removed documents.
    segments: Vec<(u32, Vec<u32>)>,
    skipped: usize,
    /// Whether a file could not be read, so that even a snapshot has to be swept again.
    has_failed: bool,
}

/// A library's segments, up to date.
pub struct FreshSegments {
    pub segments: Vec<(Segment, Vec<u32>)>,
    /// Skill files without a description.
    pub skipped: usize,
}

pub struct LibraryCache<'a> {
    library: &'a Library,
    dir: PathBuf,
    tag: u64,
    observer: &'a dyn Observer,
}

/// Where the index of the library at `root` is kept.
pub fn dir_of(cache: &Path, root: &Path) -> PathBuf {
    cache.join("index").join(format!("{:016x}", xxh3_64(root.as_os_str().as_encoded_bytes())))
}

impl<'a> LibraryCache<'a> {
    pub fn new(cache: &Path, library: &'a Library, observer: &'a dyn Observer) -> Self {
        let tag =
            xxh3_64(format!("{FORMAT} {} {}", env!("CARGO_PKG_VERSION"), library.root.display()).as_bytes());
        Self { library, dir: dir_of(cache, &library.root), tag, observer }
    }

    /// With `rebuild`, nothing that is cached is believed.
    pub fn refresh(&self, rebuild: bool) -> Result<FreshSegments> {
        let catalog = ChecksummedFile::open(&self.dir.join("catalog"), self.tag).ok().filter(|_| !rebuild);
        let section = |section| catalog.as_ref().and_then(|catalog| catalog.all::<u8>(section).ok());
        let summary: Option<CacheSummary> =
            section(SUMMARY).and_then(|bytes| postcard::from_bytes(&bytes).ok());
        let listed = summary.iter().flat_map(|summary| &summary.segments);
        let mut open: HashMap<u32, Segment> =
            listed.filter_map(|&(id, _)| Some((id, self.open(id)?))).collect();
        let mut whole = summary.filter(|summary| summary.segments.len() == open.len());
        if let Some(summary) = whole.take_if(|summary| self.library.is_snapshot() && !summary.has_failed) {
            return Ok(assemble(summary, open));
        }

        let changed = section(CHECKLIST).and_then(|list| change_check::changed(&list, &self.library.root));
        if let Some(summary) = whole.take_if(|_| changed.as_ref().is_some_and(HashSet::is_empty)) {
            return Ok(assemble(summary, open));
        }

        let bytes = section(TREE).unwrap_or_default();
        let old: Vec<LibraryFolder> = postcard::from_bytes(&bytes).unwrap_or_default();
        let mut tree =
            TreeScan { root: &self.library.root, old: &old, changed, observer: self.observer }.run();
        if let Some(summary) = whole.filter(|_| tree == old) {
            return Ok(assemble(summary, open));
        }

        // What the sweep refused, such as a dangling link, stays so in a snapshot.
        for slot in slots(&mut tree).filter(|slot| self.library.is_snapshot() && **slot == Slot::Failed) {
            *slot = Slot::Skipped;
        }
        retire(&mut tree, &mut open);
        let lock = self.lock();
        self.index_unread(&mut tree, &mut open, lock.is_some())?;
        let summary = summarise(&tree, &open);
        if lock.is_some() {
            self.save(&summary, &tree)?;
        }
        Ok(assemble(summary, open))
    }

    fn segment_file(&self, id: u32) -> (PathBuf, u64) {
        (self.dir.join(format!("{id:08x}")), self.tag ^ u64::from(id) << 32)
    }

    fn open(&self, id: u32) -> Option<Segment> {
        let (path, tag) = self.segment_file(id);
        ChecksummedFile::open(&path, tag).and_then(Segment::open).ok()
    }

    fn lock(&self) -> Option<Lock> {
        Lock::try_acquire(&self.dir.join("lock")).ok().flatten()
    }

    /// Reads every unread skill file into new segments, on several threads if there are many.
    fn index_unread(
        &self,
        tree: &mut [LibraryFolder],
        open: &mut HashMap<u32, Segment>,
        on_disk: bool,
    ) -> Result<()> {
        let is_unread = |at: &usize| tree[*at].skill.as_ref().is_some_and(|file| file.slot == Slot::Unread);
        let unread: Vec<usize> = (0..tree.len()).filter(is_unread).collect();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let builders = (unread.len() / (4 * SMALL_SEGMENT)).clamp(1, cores.min(MAX_BUILDERS));
        let next = AtomicUsize::new(0);
        let take = || {
            let done = next.fetch_add(1, Ordering::Relaxed);
            if done.is_multiple_of(2048) && done > 0 && done < unread.len() {
                self.observer.progress("Indexing", done as u64, unread.len() as u64);
            }
            unread.get(done).map(|&at| (at, folder_scan::skill_path(tree, at)))
        };
        let built = threads::each(0..builders, |_| self.build(&take, BUILD_MEMORY / builders, on_disk));
        if unread.len() > 2048 {
            self.observer.progress("Indexing", unread.len() as u64, unread.len() as u64);
        }
        for built in built {
            let BuiltSegments { slots, segments } = built?;
            open.extend(segments);
            for (at, slot) in slots {
                tree[at].skill.as_mut().expect("an unread file").slot = slot;
            }
        }
        Ok(())
    }

    fn build(
        &self,
        take: &impl Fn() -> Option<(usize, String)>,
        memory: usize,
        on_disk: bool,
    ) -> Result<BuiltSegments> {
        let mut built = BuiltSegments::default();
        let mut files = std::iter::from_fn(take).peekable();
        while files.peek().is_some() {
            let (mut builder, segment) = (SegmentBuilder::default(), RandomState::new().hash_one(0) as u32);
            while let Some((at, path)) = files.next_if(|_| builder.size() < memory) {
                let slot = match skill_record::add(&mut builder, &self.library.root, &path) {
                    Ok(doc) => doc.map_or(Slot::Skipped, |doc| Slot::Indexed { segment, doc }),
                    Err(error) => {
                        self.observer.warn(&format!("skipped a skill: {error:#}"));
                        Slot::Failed
                    }
                };
                built.slots.push((at, slot));
            }
            let (path, tag) = self.segment_file(segment);
            let bytes = builder.finish(tag);
            let saved = on_disk && files::write_atomic(&path, &bytes, WriteMode::Disposable).is_ok();
            let opened = saved.then(|| self.open(segment)).flatten();
            built.segments.push((
                segment,
                opened.map_or_else(|| Segment::open(ChecksummedFile::in_memory(bytes, tag)?), Ok)?,
            ));
        }
        Ok(built)
    }

    /// Writes the catalog and deletes what it does not name. A failure only costs the next search time.
    fn save(&self, summary: &CacheSummary, tree: &[LibraryFolder]) -> Result<()> {
        let sections =
            [postcard::to_allocvec(summary)?, postcard::to_allocvec(tree)?, change_check::of(tree)?];
        let bytes = checksummed_file::pack(self.tag, &sections.each_ref().map(Vec::as_slice));
        if files::write_atomic(&self.dir.join("catalog"), &bytes, WriteMode::Disposable).is_ok() {
            let mut keep: Vec<PathBuf> =
                summary.segments.iter().map(|&(id, _)| self.segment_file(id).0).collect();
            keep.extend(["catalog", "lock"].map(|name| self.dir.join(name)));
            for entry in self
                .dir
                .read_dir()
                .into_iter()
                .flatten()
                .flatten()
                .filter(|entry| !keep.contains(&entry.path()))
            {
                let _ = std::fs::remove_file(entry.path());
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct BuiltSegments {
    /// By position in the tree.
    slots: Vec<(usize, Slot)>,
    segments: Vec<(u32, Segment)>,
}

fn slots<'t>(tree: &'t mut [LibraryFolder]) -> impl Iterator<Item = &'t mut Slot> {
    tree.iter_mut().filter_map(|folder| Some(&mut folder.skill.as_mut()?.slot))
}

/// Drops segments that are small, mostly removed or too many, and marks their skills unread.
fn retire(tree: &mut [LibraryFolder], open: &mut HashMap<u32, Segment>) {
    let mut live: HashMap<u32, usize> = HashMap::default();
    let mut any_unread = false;
    for slot in slots(tree) {
        any_unread |= *slot == Slot::Unread;
        if let Slot::Indexed { segment, .. } = slot {
            *live.entry(*segment).or_default() += 1;
        }
    }
    let smallest = if open.len() > 16 + tree.len() / 8192 {
        32 * SMALL_SEGMENT
    } else if any_unread {
        SMALL_SEGMENT
    } else {
        1
    };
    open.retain(|id, segment| {
        live.get(id).is_some_and(|&live| live >= smallest && live * 2 >= segment.rows().len())
    });
    for slot in slots(tree)
        .filter(|slot| matches!(slot, Slot::Indexed { segment, .. } if !open.contains_key(segment)))
    {
        *slot = Slot::Unread;
    }
}

fn summarise(tree: &[LibraryFolder], open: &HashMap<u32, Segment>) -> CacheSummary {
    let mut live: HashMap<u32, Vec<bool>> =
        open.iter().map(|(&id, segment)| (id, vec![false; segment.rows().len()])).collect();
    let (mut skipped, mut has_failed) = (0, false);
    for file in tree.iter().filter_map(|folder| folder.skill.as_ref()) {
        match file.slot {
            Slot::Indexed { segment, doc } => {
                live.get_mut(&segment).expect("an open segment")[doc as usize] = true;
            }
            Slot::Skipped => skipped += 1,
            Slot::Unread | Slot::Failed => has_failed = true,
        }
    }
    let removed =
        |live: Vec<bool>| (0..).zip(live).filter_map(|(doc, live)| (!live).then_some(doc)).collect();
    CacheSummary {
        segments: live.into_iter().map(|(id, live)| (id, removed(live))).collect(),
        skipped,
        has_failed,
    }
}

fn assemble(summary: CacheSummary, mut open: HashMap<u32, Segment>) -> FreshSegments {
    let segments =
        summary.segments.into_iter().filter_map(|(id, removed)| Some((open.remove(&id)?, removed)));
    FreshSegments { segments: segments.collect(), skipped: summary.skipped }
}
