//! Remembers every folder that has been used as a library on this machine, so that none is written into.
//!
//! Such a folder may hold the only copy of its skills, even after `library remove` or a single `--library`.

use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::Result;
use shared::files::{self, WriteMode};
use xxhash_rust::xxh3::xxh3_64;

use super::libraries_file;
use crate::Hub;

fn folder(hub: &Hub) -> PathBuf {
    hub.data_dir().join("known")
}

/// Remembers `root`, and its target if it is a link. Each path has a file of its own, so no lock is needed.
pub fn remember(hub: &Hub, root: &Path) {
    let real = dunce::canonicalize(root).ok();
    let identity = identity(root).unwrap_or_default();
    for path in std::iter::once(root).chain(real.as_deref()).filter_map(Path::to_str) {
        let file = folder(hub).join(format!("{:016x}{identity}", xxh3_64(path.as_bytes())));
        if !file.exists() {
            // A home that cannot be written to must not stop a pull.
            let _ = files::write_atomic(&file, path.as_bytes(), WriteMode::Secret);
        }
    }
}

/// An id that survives a rename: the inode and the creation time, since an inode number alone gets reused.
fn identity(root: &Path) -> Option<String> {
    let metadata = root.metadata().ok()?;
    #[cfg(unix)]
    let inode = std::os::unix::fs::MetadataExt::ino(&metadata);
    #[cfg(not(unix))]
    let inode = 0;
    Some(format!("-{inode:x}-{:x}", metadata.created().ok()?.duration_since(UNIX_EPOCH).ok()?.as_nanos()))
}

/// Every folder that [`remember`] was given.
pub fn remembered(hub: &Hub) -> Vec<PathBuf> {
    read(hub, "")
}

/// Every path under which the folder that is now at `root` was remembered.
pub fn paths_of(hub: &Hub, root: &Path) -> Vec<PathBuf> {
    identity(root).map(|identity| read(hub, &identity)).unwrap_or_default()
}

/// The paths in the files whose names have this `ending`.
fn read(hub: &Hub, ending: &str) -> Vec<PathBuf> {
    let files = folder(hub).read_dir().into_iter().flatten().flatten();
    let files = files.filter(|file| file.file_name().to_string_lossy().ends_with(ending));
    let paths = files.filter_map(|file| std::fs::read_to_string(file.path()).ok()).map(PathBuf::from);
    paths.filter(|path| path.is_absolute()).collect()
}

/// The folders that are libraries now, including the configured ones that `--library` replaces for this run.
pub fn current(hub: &Hub) -> Result<Vec<PathBuf>> {
    let added = libraries_file::load(hub)?.into_iter().map(|added| added.library(hub).root);
    Ok(hub.settings.folders.iter().chain(&hub.settings.set_aside).cloned().chain(added).collect())
}
