//! The index as a cache: every search first brings it up to date with the files that it will search.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use shared::Observer;
use shared::files::{self, WriteMode};
use shared::lock::Lock;
use shared::search::checksummed_file::ChecksummedFile;
use shared::search::{Damaged, Segment};

use super::catalog::{self, IndexedFile, SessionCatalog, SessionInfo};
use super::segment_writer::{self, IndexJob};
use crate::config::Home;
use crate::config::env::Env;
use crate::config::purged::PurgedSessions;
use crate::config::repository::Repository;
use crate::config::state::session_tag;

/// A segment is built from at most about this much, which bounds the memory of a thread.
const LARGEST_BATCH: u64 = 64 << 20;
const SMALLEST_BATCH: u64 = 2 << 20;
const MOST_THREADS: usize = 4;
/// How much a search indexes again to keep the segments few: some 20 ms.
const MERGED_IN_A_SEARCH: u64 = 1 << 20;
/// With more small segments than this, even a search stops to merge them.
const MOST_SMALL_SEGMENTS: usize = 48;
const LOCK_PATIENCE: Duration = Duration::from_mins(2);

/// How much time there is for indexing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IndexingBudget {
    /// A prompt waits: index at most this many bytes, of the newest sessions, and wait for no lock.
    UpTo(u64),
    /// A person waits for the whole answer.
    Complete,
    /// Nobody waits: use one thread, and merge whatever is worth it.
    Background,
}

/// Which sessions are searched. Bypassed and purged ones never are.
#[derive(Debug, Clone, Copy, Default)]
pub struct SearchScope<'a> {
    pub all_projects: bool,
    /// The id of a session to leave out.
    pub except: Option<&'a str>,
    /// If given, just the sessions with these tags.
    pub only: Option<&'a HashSet<String>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Visibility {
    Searched,
    Elsewhere,
    Excluded,
}

/// Tells how each session stands, looking at each folder once.
struct SessionFilter<'a> {
    env: &'a Env,
    scope: SearchScope<'a>,
    repository: Option<Repository>,
    purged: PurgedSessions,
    folders: HashMap<OsString, Visibility>,
}

impl<'a> SessionFilter<'a> {
    fn new(env: &'a Env, scope: SearchScope<'a>) -> Self {
        let repository = (!scope.all_projects).then(|| Repository::at(&env.home, &env.places.project));
        Self { env, scope, repository, purged: PurgedSessions::load(&env.home), folders: HashMap::new() }
    }

    /// Brings the catalog up to date. Gives how each file stands, and whether any changed.
    fn refresh(mut self, catalog: &mut SessionCatalog, observer: &dyn Observer) -> (Vec<Visibility>, bool) {
        let before = self.all(catalog);
        let wanted: Vec<bool> = before.iter().map(|standing| *standing == Visibility::Searched).collect();
        let changed = catalog.reconcile(&self.env.places, &wanted, observer);
        (if changed { self.all(catalog) } else { before }, changed)
    }

    fn all(&mut self, catalog: &SessionCatalog) -> Vec<Visibility> {
        let of =
            |file: &IndexedFile| file.about.as_ref().map_or(Visibility::Excluded, |about| self.one(about));
        catalog.files.iter().map(of).collect()
    }

    fn one(&mut self, about: &SessionInfo) -> Visibility {
        if self.purged.covers(&about.id, about.parent.as_deref(), about.started.as_deref()) {
            return Visibility::Excluded;
        }
        let SearchScope { except, only, .. } = self.scope;
        match self.folder(about.cwd.as_deref()) {
            Visibility::Searched if except == Some(&about.id) => Visibility::Elsewhere,
            Visibility::Searched if only.is_some_and(|tags| !tags.contains(&session_tag(&about.id))) => {
                Visibility::Elsewhere
            }
            standing => standing,
        }
    }

    fn folder(&mut self, folder: Option<&Path>) -> Visibility {
        let key = folder.map(Path::as_os_str).unwrap_or_default();
        if let Some(&known) = self.folders.get(key) {
            return known;
        }
        let is_excluded = match folder {
            Some(folder) => self.env.inactive_in(folder).is_some(),
            None => !self.env.config.bypass_patterns.is_empty(),
        };
        let standing = match &self.repository {
            _ if is_excluded => Visibility::Excluded,
            Some(ours)
                if folder
                    .is_none_or(|folder| !ours.includes(&Repository::of_session(&self.env.home, folder))) =>
            {
                Visibility::Elsewhere
            }
            _ => Visibility::Searched,
        };
        self.folders.insert(key.into(), standing);
        standing
    }
}

/// The sessions of a scope, oldest first, and their segments.
pub struct HistoryIndex {
    pub files: Vec<IndexedFile>,
    pub segments: HashMap<u64, Segment>,
    /// The file of the session that the scope leaves out, and whether it is a fork.
    pub own: Option<(PathBuf, bool)>,
}

fn folder(env: &Env) -> PathBuf {
    env.cache_dir().join("past")
}

fn lock(env: &Env, patience: Duration) -> Result<Lock> {
    Home::make_private(&folder(env))?;
    Lock::acquire(&env.cache_dir().join("past.lock"), patience)
}

/// Deletes the whole index, once no other process is writing it.
pub fn erase(env: &Env) -> Result<()> {
    if folder(env).exists() {
        let _lock = lock(env, LOCK_PATIENCE)?;
        fs_err::remove_dir_all(folder(env))?;
    }
    Ok(())
}

/// The sessions of which the index holds anything.
pub fn session_ids(env: &Env) -> Vec<String> {
    let indexed = SessionCatalog::load(&folder(env)).files.into_iter().filter(|file| !file.pieces.is_empty());
    indexed.filter_map(|file| Some(file.about?.id)).collect()
}

/// The files of the sessions in `scope`, without indexing them.
pub fn sessions(env: &Env, scope: SearchScope, observer: &dyn Observer) -> Vec<IndexedFile> {
    let mut catalog = SessionCatalog::load(&folder(env));
    let (standings, _) = SessionFilter::new(env, scope).refresh(&mut catalog, observer);
    searched(catalog, &standings)
}

fn searched(catalog: SessionCatalog, standings: &[Visibility]) -> Vec<IndexedFile> {
    let (mut files, mut standings) = (catalog.files, standings.iter());
    files.retain(|_| standings.next() == Some(&Visibility::Searched));
    let started = |file: &'_ IndexedFile| file.about.as_ref().and_then(|about| about.started.clone());
    files.sort_by_cached_key(started);
    files
}

impl HistoryIndex {
    /// With `afresh`, nothing that the cache holds is believed.
    pub fn open(
        env: &Env,
        scope: SearchScope,
        effort: IndexingBudget,
        afresh: bool,
        observer: &dyn Observer,
    ) -> Result<Self, Damaged> {
        let dir = folder(env);
        let load = || if afresh { SessionCatalog::default() } else { SessionCatalog::load(&dir) };
        let mut catalog = load();
        let (mut standings, changed) = SessionFilter::new(env, scope).refresh(&mut catalog, observer);
        let is_due = |(file, standing): (&IndexedFile, &Visibility)| match standing {
            Visibility::Searched => file.gaps().next().is_some(),
            Visibility::Elsewhere => false,
            Visibility::Excluded => !file.pieces.is_empty(),
        };
        let mut unsaved = HashMap::new();
        if changed || effort == IndexingBudget::Background || catalog.files.iter().zip(&standings).any(is_due)
        {
            let mut held = lock(env, Duration::ZERO);
            // Another process may have done the work, or purged a session, since the first look.
            let waits = held.is_err() && !matches!(effort, IndexingBudget::UpTo(_));
            if waits {
                held = lock(env, LOCK_PATIENCE);
            }
            if held.is_ok() && (waits || (!afresh && !catalog.is_latest(&dir))) {
                catalog = load();
                (standings, _) = SessionFilter::new(env, scope).refresh(&mut catalog, observer);
            }
            let jobs = plan(&mut catalog, &standings, effort, held.is_ok());
            let dir = held.is_ok().then_some(&*dir);
            unsaved = run(&mut catalog, jobs, effort, dir, observer);
            if let Some(dir) = dir.filter(|_| unsaved.is_empty()) {
                catalog.save(dir);
                catalog.sweep(dir);
            }
        }

        let own = catalog.files.iter().find_map(|file| {
            let about = file.about.as_ref().filter(|about| Some(&*about.id) == scope.except)?;
            Some((file.path.clone(), about.parent.is_some()))
        });
        let files = searched(catalog, &standings);
        let mut segments = HashMap::new();
        for id in files.iter().flat_map(|file| &file.pieces).map(|piece| piece.segment) {
            if let std::collections::hash_map::Entry::Vacant(slot) = segments.entry(id) {
                slot.insert(Segment::open_without_rows(match unsaved.remove(&id) {
                    Some(bytes) => ChecksummedFile::in_memory(bytes, catalog::tag(id))?,
                    None => ChecksummedFile::open(&catalog::segment_path(&dir, id), catalog::tag(id))?,
                })?);
            }
        }
        Ok(Self { files, segments, own })
    }
}

/// Drops the segments that should go, and gives what is to be indexed.
fn plan(
    catalog: &mut SessionCatalog,
    standings: &[Visibility],
    effort: IndexingBudget,
    can_save: bool,
) -> Vec<IndexJob> {
    let with = |wanted: Visibility| move |(_, standing): &(&IndexedFile, &Visibility)| **standing == wanted;
    let excluded = catalog.files.iter().zip(standings).filter(with(Visibility::Excluded));
    let mut doomed: Vec<u64> =
        excluded.flat_map(|(file, _)| &file.pieces).map(|piece| piece.segment).collect();
    doomed.extend(catalog.live_bytes().into_iter().filter(|live| live.1 == 0).map(|live| live.0));
    catalog.drop_segments(&doomed);

    let new = catalog.files.iter().zip(standings).filter(with(Visibility::Searched));
    let new = new.flat_map(|(file, _)| file.gaps()).map(|gap| gap.end - gap.start).sum();
    let merged = if can_save { to_merge(catalog, new, effort) } else { Vec::new() };
    let is_wanted = |(file, standing): (&IndexedFile, &Visibility)| {
        *standing == Visibility::Searched || file.pieces.iter().any(|piece| merged.contains(&piece.segment))
    };
    let mut wanted: Vec<usize> =
        (0..standings.len()).filter(|&at| is_wanted((&catalog.files[at], &standings[at]))).collect();
    catalog.drop_segments(&merged);

    let mut room = u64::MAX;
    if let IndexingBudget::UpTo(bytes) = effort {
        wanted.sort_by_key(|&at| std::cmp::Reverse(catalog.files[at].stamp.modified));
        room = bytes;
    }
    let mut jobs = Vec::new();
    for at in wanted {
        let file = &catalog.files[at];
        for bytes in file.gaps() {
            if let Some(left) = room.checked_sub(bytes.end - bytes.start) {
                jobs.push(IndexJob { file: at, path: file.path.clone(), bytes });
                room = left;
            }
        }
    }
    jobs
}

/// The segments to build again along with `new` bytes. Each joins at least half its own size, so a byte
/// is indexed a logarithmic number of times.
fn to_merge(catalog: &SessionCatalog, new: u64, effort: IndexingBudget) -> Vec<u64> {
    let mut live: Vec<(u64, u64)> = catalog.live_bytes().into_iter().map(|(id, bytes)| (bytes, id)).collect();
    live.sort_unstable();
    let small = live.iter().filter(|segment| segment.0 < LARGEST_BATCH / 4).count();
    let is_thorough = match effort {
        IndexingBudget::UpTo(_) => return Vec::new(),
        IndexingBudget::Complete => small > MOST_SMALL_SEGMENTS,
        IndexingBudget::Background => true,
    };
    let limit = if is_thorough { LARGEST_BATCH } else { MERGED_IN_A_SEARCH };
    let (mut total, mut merged) = (new, Vec::new());
    for (at, &(bytes, id)) in live.iter().enumerate() {
        let is_wasteful = is_thorough && bytes * 2 < catalog.segments[&id];
        let has_peer = is_thorough
            && live
                .get(at + 1)
                .is_some_and(|next| next.0 <= 2 * bytes && next.0 + bytes <= limit - total.min(limit));
        if is_wasteful || ((bytes <= 2 * total || has_peer) && total + bytes <= limit) {
            merged.push(id);
            total += bytes;
        }
    }
    merged
}

/// Builds the segments, saving the catalog after each so that an interrupted run is not lost.
/// Gives the bytes of those that could not be written to `dir`.
fn run(
    catalog: &mut SessionCatalog,
    jobs: Vec<IndexJob>,
    effort: IndexingBudget,
    dir: Option<&Path>,
    observer: &dyn Observer,
) -> HashMap<u64, Vec<u8>> {
    let total: u64 = jobs.iter().map(|job| job.bytes.end - job.bytes.start).sum();
    let threads = if effort == IndexingBudget::Background || total < SMALLEST_BATCH {
        1
    } else {
        std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_THREADS))
    };
    let rounds = total.div_ceil(LARGEST_BATCH * threads as u64).max(1);
    let batches = segment_writer::batches(jobs, total.div_ceil(rounds * threads as u64).max(SMALLEST_BATCH));
    let helpers = threads.min(batches.len()).saturating_sub(1);
    let (batches, state, done) =
        (Mutex::new(batches.into_iter()), Mutex::new((catalog, HashMap::new())), AtomicU64::new(0));
    let report = |bytes: u64| {
        if total > 8 * SMALLEST_BATCH {
            let done = done.fetch_add(bytes, Ordering::Relaxed) + bytes;
            observer.progress("Indexing sessions (MiB)", done >> 20, total >> 20);
        }
    };
    let work = || {
        while let Some(batch) = { batches.lock().unwrap().next() } {
            let id = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0);
            let built = segment_writer::segment(id, &batch, &report, observer);
            let write = |dir| {
                files::write_atomic(&catalog::segment_path(dir, id), &built.bytes, WriteMode::Disposable)
            };
            let is_saved = dir.is_some_and(|dir| write(dir).is_ok());
            let (catalog, unsaved) = &mut *state.lock().unwrap();
            catalog.add(id, built.pieces);
            if !is_saved {
                unsaved.insert(id, built.bytes);
            } else if let Some(dir) = dir.filter(|_| unsaved.is_empty() && rounds > 1) {
                catalog.save(dir);
            }
        }
    };
    shared::threads::each(0..=helpers, |_| work());
    state.into_inner().unwrap().1
}
