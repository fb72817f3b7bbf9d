//! Stores pulled text files by hash in the user's data folder, as the base for diffs and merges.
//!
//! A library folder keeps no history. Without the base, `diff` and `update` can tell which files changed, but
//! not which lines.

use std::path::PathBuf;

use shared::files::{self, WriteMode};
use shared::folder::Folder;

use super::merge::{TEXT_LIMIT, is_mergeable};
use crate::Hub;
use crate::skill::bundle::{Bundle, BundleFile};

fn dir(hub: &Hub) -> PathBuf {
    hub.data_dir().join("pulled")
}

pub fn store(hub: &Hub, bundle: &Bundle) {
    for file in bundle.files.values().filter(|file| is_mergeable(file)) {
        let path = dir(hub).join(file.hash());
        if !path.exists() {
            let _ = files::write_atomic(&path, &file.bytes, WriteMode::Disposable);
        }
    }
}

/// The file with this hash. The hash comes from the manifest, which may be a stranger's.
pub fn get(hub: &Hub, hash: &str) -> Option<BundleFile> {
    let bytes = Folder::trusted(&dir(hub)).ok()?.read_bytes(hash, TEXT_LIMIT).ok()??;
    let file = BundleFile { bytes, mode: 0o666 };
    (file.hash() == hash).then_some(file)
}
