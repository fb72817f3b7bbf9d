//! Every folder that has served as a library on this machine.
//!
//! Its skills may be their only copies, also after it has left the list or when `--library` named it just once.

use std::path::{Path, PathBuf};

use anyhow::Result;
use shared::files::{self, Care};
use xxhash_rust::xxh3::xxh3_64;

use super::added;
use crate::Hub;

fn folder(hub: &Hub) -> PathBuf {
    hub.data_dir().join("known")
}

/// Notes `root`, and where it leads if it is a link. Each has a file of its own, so no lock is needed.
pub fn note(hub: &Hub, root: &Path) {
    let real = dunce::canonicalize(root).ok();
    for path in std::iter::once(root).chain(real.as_deref()).filter_map(Path::to_str) {
        let file = folder(hub).join(format!("{:016x}", xxh3_64(path.as_bytes())));
        if !file.exists() {
            // A home that cannot be written to must not stop a pull.
            let _ = files::write_atomic(&file, path.as_bytes(), Care::Secret);
        }
    }
}

/// The folders that were noted.
pub fn noted(hub: &Hub) -> Vec<PathBuf> {
    let files = folder(hub).read_dir().into_iter().flatten().flatten();
    let paths = files.filter_map(|file| std::fs::read_to_string(file.path()).ok()).map(PathBuf::from);
    paths.filter(|path| path.is_absolute()).collect()
}

/// The folders that are libraries now, with those that `--library` has set aside for this run.
pub fn current(hub: &Hub) -> Result<Vec<PathBuf>> {
    let added = added::load(hub)?.into_iter().map(|added| added.library(hub).root);
    Ok(hub.settings.folders.iter().chain(&hub.settings.set_aside).cloned().chain(added).collect())
}
