//! The files of one search index on disk: naming, locking, writing, opening and deleting them.
//!
//! A cache folder holds immutable segments and one catalog, in which the caller lists the segments and
//! what it indexed into each. Readers take no lock. A writer locks, adds segments, then commits a new
//! catalog. If the lock is busy or the disk refuses, new segments stay in memory and give the same answers.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::Damaged;
use super::checksummed_file::{self, ChecksummedFile};
use crate::files::{self, WriteMode};
use crate::lock::Lock;

/// Random, so that a file name is never used again for other contents.
pub type SegmentId = u64;

/// Runs `attempt(false)`, and if that fails with [`Damaged`], `attempt(true)`. The argument is the
/// `rebuild` of [`SegmentCache::new`].
pub fn rebuild_if_damaged<T>(attempt: impl Fn(bool) -> Result<T>) -> Result<T> {
    attempt(false).or_else(|error| if error.is::<Damaged>() { attempt(true) } else { Err(error) })
}

pub struct SegmentCache {
    dir: PathBuf,
    lock_file: PathBuf,
    /// Seeds the catalog's checksums. Combined with a segment's id, it seeds that segment's.
    tag: u64,
    rebuild: bool,
    lock: Option<Lock>,
    /// New segments are held open, because the cache may be deleted before the caller asks for them.
    added: Mutex<HashMap<SegmentId, Result<ChecksummedFile, Damaged>>>,
    has_unsaved_segment: AtomicBool,
}

impl SegmentCache {
    /// Touches no file. Files of another `format`, or of another version of the program, read as damaged.
    /// With `rebuild`, the stored catalog is ignored.
    pub fn new(dir: PathBuf, lock_file: PathBuf, format: u32, rebuild: bool) -> Self {
        let name = dir.file_name().unwrap_or_default().display();
        let tag = xxh3_64(format!("{name} {format} {}", env!("CARGO_PKG_VERSION")).as_bytes());
        let (lock, added, has_unsaved_segment) = Default::default();
        Self { dir, lock_file, tag, rebuild, lock, added, has_unsaved_segment }
    }

    pub fn catalog_path(&self) -> PathBuf {
        self.dir.join("catalog")
    }

    fn segment_path(&self, id: SegmentId) -> PathBuf {
        self.dir.join(format!("{id:016x}.segment"))
    }

    /// The sections that were last committed, or `None` if the caller must index everything.
    pub fn catalog(&self) -> Option<ChecksummedFile> {
        if self.rebuild { None } else { ChecksummedFile::open(&self.catalog_path(), self.tag).ok() }
    }

    /// Opens a stored segment, or hands over one that was just added.
    pub fn open(&self, id: SegmentId) -> Result<ChecksummedFile, Damaged> {
        let added = self.added.lock().unwrap().remove(&id);
        added.unwrap_or_else(|| ChecksummedFile::open(&self.segment_path(id), self.tag ^ id))
    }

    /// Makes this process the only writer until `self` is dropped. Without the lock nothing is written.
    pub fn lock(&mut self, timeout: Duration) -> Result<()> {
        files::create_private_dir(&self.dir)?;
        self.lock = Some(Lock::acquire(&self.lock_file, timeout)?);
        Ok(())
    }

    /// Whether a new catalog would be saved. One that names a segment in memory is of no use to others.
    pub fn can_commit(&self) -> bool {
        self.lock.is_some() && !self.has_unsaved_segment.load(Ordering::Relaxed)
    }

    /// Stores the bytes that `build` makes from a new id and the tag to pack them with. Several threads
    /// may add at once.
    pub fn add(&self, build: impl FnOnce(SegmentId, u64) -> Vec<u8>) {
        let id = RandomState::new().hash_one(0);
        let (path, tag) = (self.segment_path(id), self.tag ^ id);
        let bytes = build(id, tag);
        let is_saved =
            self.lock.is_some() && files::write_atomic(&path, &bytes, WriteMode::Disposable).is_ok();
        let file = if is_saved { ChecksummedFile::open(&path, tag) } else { Err(Damaged) };
        self.has_unsaved_segment.fetch_or(file.is_err(), Ordering::Relaxed);
        let file = file.or_else(|_| ChecksummedFile::in_memory(bytes, tag));
        self.added.lock().unwrap().insert(id, file);
    }

    /// Saves the catalog and deletes nothing, so it is safe while other threads are adding segments.
    /// Gives whether it was saved. A failure is no error, because it only costs the next search time.
    pub fn save_progress(&self, sections: &[&[u8]]) -> bool {
        let bytes = || checksummed_file::pack(self.tag, sections);
        self.can_commit()
            && files::write_atomic(&self.catalog_path(), &bytes(), WriteMode::Disposable).is_ok()
    }

    /// Saves the catalog, then deletes every file but the segments `in_use`. That removes merged segments,
    /// files of an older format and whatever a killed writer left.
    pub fn commit(&self, sections: &[&[u8]], in_use: impl Iterator<Item = SegmentId>) {
        if !self.save_progress(sections) {
            return;
        }
        let mut keep = vec![self.catalog_path(), self.lock_file.clone()];
        keep.extend(in_use.map(|id| self.segment_path(id)));
        let paths = self.dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        for path in paths.filter(|path| !keep.contains(path)) {
            let _ = std::fs::remove_file(path);
        }
    }

    /// Deletes the whole folder, after waiting at most `timeout` for a writer to finish.
    pub fn erase(mut self, timeout: Duration) -> Result<()> {
        if self.dir.exists() {
            self.lock(timeout)?;
            fs_err::remove_dir_all(&self.dir)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_lock_holder_writes_and_a_new_format_replaces_the_old_files() {
        let dir = tempfile::tempdir().unwrap();
        let cache = |format| SegmentCache::new(dir.path().into(), dir.path().join("lock"), format, false);
        let write = |format, text: &[u8]| {
            let mut cache = cache(format);
            let _ = cache.lock(Duration::ZERO);
            let mut id = 0;
            cache.add(|new_id, tag| {
                id = new_id;
                checksummed_file::pack(tag, &[text])
            });
            cache.commit(&[text], [id].into_iter());
            assert_eq!(cache.open(id).unwrap().all::<u8>(0).unwrap(), text);
            (cache, id)
        };
        let (holder, first) = write(1, b"first");
        let (_, second) = write(1, b"second");
        assert_eq!(cache(1).catalog().unwrap().all::<u8>(0).unwrap(), b"first");
        assert!(cache(1).open(first).is_ok() && cache(1).open(second).is_err());
        assert!(cache(2).catalog().is_none() && cache(2).open(first).is_err());
        drop(holder);
        write(2, b"third");
        assert!(cache(1).open(first).is_err());
        assert_eq!(dir.path().read_dir().unwrap().count(), 3, "the catalog, the lock and one segment");
    }
}
