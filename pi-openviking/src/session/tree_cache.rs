//! Caches the tree of a long session between runs, so that a turn parses only the lines that it added.
//!
//! Pi may rewrite a file in place. So a cached tree is used only while the header and a sample of the lines
//! are unchanged, and each line that is read later is checked against its hash again.

use std::io::Read;
use std::path::{Path, PathBuf};

use shared::files::{self, WriteMode};
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_64_with_seed};

use super::file::ScanProgress;
use super::{FileStamp, Session, SessionTree, TreeEntry};
use crate::canonical::identity::sha256_hex;

/// The seed of the checksum. Raise it whenever [`TreeEntry`], or how it is computed, changes.
const FORMAT: u64 = 8;
/// The cache is rewritten once this much of the file is not in it. Less than that parses in a millisecond.
const CACHE_AFTER_BYTES: u64 = 256 << 10;
const SAMPLED_LINES: usize = 16;
/// Spare capacity for the entries that follow the cached ones, so that adding them does not reallocate.
const HEADROOM: usize = 1024;

/// The hash of the session's header line, and the state of the file when it was cached. A cache file holds
/// a checksum, the length of this tuple, the tuple in postcard's format, and the tree's raw entries.
type CachedTree = (u64, FileStamp, ScanProgress, SessionTree);

pub(super) fn path(dir: &Path, session_file: &Path) -> PathBuf {
    dir.join(format!("{}.tree", sha256_hex(session_file.as_os_str().as_encoded_bytes())))
}

impl Session {
    /// Takes the cached tree if that still describes the file.
    pub(super) fn load_cache(&mut self) {
        let Some((header_hash, then, progress, tree)) = self.cache.as_deref().and_then(read) else { return };
        let now = self.stamp;
        let only_grew = now == then || (now.length > then.length && now.file == then.file);
        let step = tree.entries().len().div_ceil(SAMPLED_LINES).max(1);
        if only_grew
            && header_hash == xxh3_64(self.header.line.as_bytes())
            && tree.entries().iter().rev().step_by(step).all(|entry| self.read_checked(entry).is_ok())
        {
            (self.tree, self.progress) = (tree, progress);
        }
    }

    /// Completes the tree, and caches it if enough was read after `cached_end`. Errors are ignored, because a
    /// missing cache costs only time.
    pub(super) fn update_cache(&mut self, cached_end: u64) {
        self.tree.update_turns();
        let is_due = self.progress.end - cached_end >= CACHE_AFTER_BYTES;
        let Some(path) = self.cache.as_ref().filter(|_| is_due) else { return };
        let cached = (xxh3_64(self.header.line.as_bytes()), self.stamp, &self.progress, &self.tree);
        let Ok(encoded) = postcard::to_allocvec(&cached) else { return };
        let length = (encoded.len() as u64).to_le_bytes();
        let mut bytes = [&[0; 8][..], &length, &encoded, bytemuck::cast_slice(self.entries())].concat();
        let checksum = xxh3_64_with_seed(&bytes[16..], FORMAT);
        bytes[..8].copy_from_slice(&checksum.to_le_bytes());
        let _ = files::write_atomic(path, &bytes, WriteMode::Disposable);
    }
}

fn read(path: &Path) -> Option<CachedTree> {
    let mut file = std::fs::File::open(path).ok()?;
    let mut words = [[0; 8]; 2];
    file.read_exact(words.as_flattened_mut()).ok()?;
    let [checksum, length] = words.map(u64::from_le_bytes);
    let entry_bytes = file.metadata().ok()?.len().checked_sub(length.checked_add(16)?)?;
    let count = entry_bytes as usize / size_of::<TreeEntry>();
    let (mut encoded, mut entries) = (vec![0; length as usize], bytemuck::zeroed_vec(count + HEADROOM));
    entries.truncate(count);
    let mut hasher = Xxh3::with_seed(FORMAT);
    for bytes in [&mut encoded[..], bytemuck::cast_slice_mut(&mut entries)] {
        file.read_exact(bytes).ok()?;
        hasher.update(bytes);
    }
    let sound = (hasher.digest() == checksum).then_some(&encoded)?;
    let mut cached: CachedTree = postcard::from_bytes(sound).ok()?;
    cached.3.set_entries(entries);
    Some(cached)
}
