//! Opening the index of past sessions, after indexing whatever is new in the sessions to be searched.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use shared::Observer;
use shared::observer::Silent;
use shared::search::{
    Damaged, MergePolicy, Postings, Segment, SegmentCache, SegmentId, Term, rebuild_if_damaged,
};

use super::catalog::{IndexedFile, SessionCatalog};
use super::scope::{SearchScope, SessionFilter, Visibility};
use super::segment_writer::{self, IndexJob};
use crate::config::Env;
use crate::session::Agent;

/// Raise it whenever what is indexed, or how it is stored, changes.
const FORMAT: u32 = 14;
/// A segment is built from at most about this many bytes, which bounds the memory of a thread.
const MAX_BATCH: u64 = 64 << 20;
const MIN_BATCH: u64 = 2 << 20;
const MAX_THREADS: usize = 4;
/// In bytes of session files. Indexing 1 MiB again adds some 20 ms to a search.
const MERGE_POLICY: MergePolicy =
    MergePolicy { floor: 0, ordinary_limit: 1 << 20, full_limit: MAX_BATCH, max_small_segments: 48 };
const LOCK_TIMEOUT: Duration = Duration::from_mins(2);

/// How much time there is for indexing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IndexingBudget {
    /// A prompt waits: index at most this many bytes, of the newest sessions, and wait for no lock.
    UpTo(u64),
    /// A person waits for the whole answer.
    Complete,
    /// Nobody waits: use one thread, and do a full merge.
    Background,
}

/// The sessions of a scope, oldest first, and their segments.
pub struct HistoryIndex {
    pub files: Vec<IndexedFile>,
    pub segments: HashMap<SegmentId, Segment>,
    /// The file and agent of the session that the scope leaves out, and whether it may be a fork.
    pub current_session: Option<(PathBuf, Agent, bool)>,
}

/// The lock is outside the folder so that it outlives [`erase`].
fn cache(env: &Env, rebuild: bool) -> SegmentCache {
    SegmentCache::new(env.cache_dir().join("past"), env.cache_dir().join("past.lock"), FORMAT, rebuild)
}

/// Deletes the whole index, once no other process is writing it.
pub fn erase(env: &Env) -> Result<()> {
    cache(env, false).erase(LOCK_TIMEOUT)
}

/// The known files that some search may cover: not those that are bypassed, purged, or gone from `scope`'s folders.
pub(super) fn searchable_files(env: &Env, scope: SearchScope) -> Vec<PathBuf> {
    let mut catalog = SessionCatalog::load(&cache(env, false));
    SessionFilter::new(env, scope).refresh(&mut catalog, &Silent);
    catalog
        .files
        .into_iter()
        .filter(|file| file.visibility != Visibility::Excluded)
        .map(|file| file.path)
        .collect()
}

/// The sessions of which the index holds anything.
pub fn session_ids(env: &Env) -> Vec<String> {
    let files = SessionCatalog::load(&cache(env, false)).files.into_iter();
    files.filter(|file| !file.chunks.is_empty()).filter_map(|file| Some(file.info?.id)).collect()
}

/// The files of the sessions in `scope`, without indexing them.
pub fn sessions(env: &Env, scope: SearchScope, observer: &dyn Observer) -> Vec<IndexedFile> {
    let mut catalog = SessionCatalog::load(&cache(env, false));
    SessionFilter::new(env, scope).refresh(&mut catalog, observer);
    catalog.into_searched_files()
}

/// How many sessions an agent has, in all projects, and how many logs in which nothing can be read.
pub fn count_logs(env: &Env) -> impl Fn(Agent) -> (usize, usize) {
    let mut catalog = SessionCatalog::load(&cache(env, false));
    let scope = SearchScope { all_projects: true, all_agents: true, ..SearchScope::default() };
    SessionFilter::new(env, scope).refresh(&mut catalog, &Silent);
    move |agent| {
        let own = || catalog.files.iter().filter(|file| file.agent == agent);
        (own().filter(|file| file.is_searched()).count(), own().filter(|file| file.info.is_none()).count())
    }
}

/// The files of the sessions in `scope`, the one that was last written to first.
pub fn newest_session_files(env: &Env, scope: SearchScope, observer: &dyn Observer) -> Vec<PathBuf> {
    newest_first(&sessions(env, scope, observer))
}

fn newest_first(files: &[IndexedFile]) -> Vec<PathBuf> {
    // The sort is stable, and files that were copied or restored together keep the order of their sessions.
    files
        .iter()
        .sorted_by_key(|file| file.stamp.modified / 2_000_000)
        .rev()
        .map(|file| file.path.clone())
        .collect()
}

/// The index as the first search of a request opened it, which saves the later ones checking every file again.
/// All of them must have one scope.
#[derive(Clone, Default)]
pub struct OpenedIndex(Arc<Mutex<Option<HistoryIndex>>>);

impl OpenedIndex {
    pub(super) fn with<T>(
        &self,
        (env, scope, budget): (&Env, SearchScope, IndexingBudget),
        observer: &dyn Observer,
        read: impl Fn(&HistoryIndex) -> Result<T, Damaged>,
    ) -> Result<T> {
        let attempt = |rebuild| {
            let opened = self.0.lock().unwrap().take();
            let index =
                opened.map_or_else(|| HistoryIndex::open(env, scope, budget, rebuild, observer), Ok)?;
            read(&index).inspect(|_| *self.0.lock().unwrap() = Some(index))
        };
        // A failure may only mean that another process replaced a segment, so retry before rebuilding.
        rebuild_if_damaged(|rebuild| {
            Ok(attempt(rebuild).or_else(|error| if rebuild { Err(error) } else { attempt(false) })?)
        })
    }

    /// As [`newest_session_files`].
    pub fn newest_session_files(
        &self,
        env: &Env,
        scope: SearchScope,
        budget: IndexingBudget,
    ) -> Vec<PathBuf> {
        self.with((env, scope, budget), &Silent, |index| Ok(newest_first(&index.files))).unwrap_or_default()
    }
}

impl HistoryIndex {
    /// With `rebuild`, the stored index is ignored.
    pub fn open(
        env: &Env,
        scope: SearchScope,
        budget: IndexingBudget,
        rebuild: bool,
        observer: &dyn Observer,
    ) -> Result<Self, Damaged> {
        let mut cache = cache(env, rebuild);
        let mut catalog = SessionCatalog::load(&cache);
        let changed = SessionFilter::new(env, scope).refresh(&mut catalog, observer);
        let is_outdated = |file: &IndexedFile| match file.visibility {
            Visibility::Searched => file.gaps().next().is_some(),
            Visibility::OutOfScope => false,
            Visibility::Excluded => !file.chunks.is_empty(),
        };
        if changed || budget == IndexingBudget::Background || catalog.files.iter().any(is_outdated) {
            let has_waited = cache.lock(Duration::ZERO).is_err()
                && !matches!(budget, IndexingBudget::UpTo(_))
                && cache.lock(LOCK_TIMEOUT).is_ok();
            // Another process may have done the work, or purged a session, since the catalog was loaded.
            if has_waited || (cache.can_commit() && !catalog.is_latest(&cache)) {
                catalog = SessionCatalog::load(&cache);
                SessionFilter::new(env, scope).refresh(&mut catalog, observer);
            }
            catalog.index_gaps(env, budget, &cache, observer);
            if cache.can_commit()
                && let Ok(bytes) = postcard::to_allocvec(&catalog)
            {
                cache.commit(&[&bytes], catalog.segments.keys().copied());
            }
        }

        let current_session = catalog.files.iter().find_map(|file| {
            (Some(&*file.info.as_ref()?.id) == scope.except)
                .then(|| (file.path.clone(), file.agent, file.is_fork()))
        });
        let (files, mut segments) = (catalog.into_searched_files(), HashMap::new());
        for id in files.iter().flat_map(IndexedFile::segments).unique() {
            segments.insert(id, Segment::open_without_rows(cache.open(id)?)?);
        }
        Ok(Self { files, segments, current_session })
    }

    /// The segment and number of each document of `file` that was indexed with `label`.
    pub fn labelled_docs(&self, file: usize, label: Term) -> Result<Vec<(SegmentId, u32)>, Damaged> {
        let mut found = Vec::new();
        for chunk in &self.files[file].chunks {
            let list = self.segments[&chunk.segment].encoded_postings(label)?;
            let docs = Postings::new(&list).map(|posting| posting.doc);
            found.extend(docs.filter(|doc| chunk.docs.contains(doc)).map(|doc| (chunk.segment, doc)));
        }
        Ok(found)
    }
}

impl SessionCatalog {
    /// Drops the segments that are excluded, empty or to be merged, and returns the byte ranges to index.
    fn plan_jobs(&mut self, budget: IndexingBudget, can_commit: bool) -> Vec<IndexJob> {
        let excluded = self.files.iter().filter(|file| file.visibility == Visibility::Excluded);
        let mut dropped: Vec<SegmentId> = excluded.flat_map(IndexedFile::segments).collect();
        dropped.extend(self.segment_sizes().iter().filter(|size| size.live == 0).map(|size| size.id));
        self.drop_segments(&dropped);

        let mut merged = Vec::new();
        if can_commit && !matches!(budget, IndexingBudget::UpTo(_)) {
            let gaps = self.files.iter().filter(|file| file.is_searched()).flat_map(IndexedFile::gaps);
            let new = gaps.map(|gap| gap.end - gap.start).sum();
            merged = MERGE_POLICY.select(self.segment_sizes(), new, budget == IndexingBudget::Background);
        }
        let is_wanted =
            |file: &IndexedFile| file.is_searched() || file.segments().any(|id| merged.contains(&id));
        let mut wanted: Vec<usize> = self.files.iter().positions(is_wanted).collect();
        self.drop_segments(&merged);

        let mut bytes_left = u64::MAX;
        if let IndexingBudget::UpTo(bytes) = budget {
            wanted.sort_by_key(|&at| std::cmp::Reverse(self.files[at].stamp.modified));
            bytes_left = bytes;
        }
        let mut jobs = Vec::new();
        for at in wanted {
            let file = &self.files[at];
            for bytes in file.gaps() {
                if let Some(left) = bytes_left.checked_sub(bytes.end - bytes.start) {
                    jobs.push(IndexJob { file: at, agent: file.agent, path: file.path.clone(), bytes });
                    bytes_left = left;
                }
            }
        }
        jobs
    }

    /// Builds the missing segments. A long run saves the catalog after each, in case it is interrupted.
    fn index_gaps(
        &mut self,
        env: &Env,
        budget: IndexingBudget,
        cache: &SegmentCache,
        observer: &dyn Observer,
    ) {
        let jobs = self.plan_jobs(budget, cache.can_commit());
        let total: u64 = jobs.iter().map(|job| job.bytes.end - job.bytes.start).sum();
        let is_serial = budget == IndexingBudget::Background || total < MIN_BATCH;
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let threads = if is_serial { 1 } else { cores().min(MAX_THREADS) };
        let rounds = total.div_ceil(MAX_BATCH * threads as u64).max(1);
        let batches = segment_writer::batches(jobs, total.div_ceil(rounds * threads as u64).max(MIN_BATCH));
        let threads = threads.min(batches.len());
        let (batches, catalog, done) = (Mutex::new(batches.into_iter()), Mutex::new(self), AtomicU64::new(0));
        let report = |bytes: u64| {
            if total > 8 * MIN_BATCH {
                let done = done.fetch_add(bytes, Ordering::Relaxed) + bytes;
                observer.progress("Indexing sessions (MiB)", done >> 20, total >> 20);
            }
        };
        shared::threads::each(0..threads, |_| {
            while let Some(batch) = { batches.lock().unwrap().next() } {
                let chunks = segment_writer::write(env, cache, &batch, &report, observer);
                let mut catalog = catalog.lock().unwrap();
                catalog.add(chunks);
                if rounds > 1
                    && let Ok(bytes) = postcard::to_allocvec(&**catalog)
                {
                    cache.save_progress(&[&bytes]);
                }
            }
        });
    }
}
