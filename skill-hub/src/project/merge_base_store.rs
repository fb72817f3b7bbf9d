//! Stores pulled text files by hash in the user's data folder, as the base for diffs and merges.
//!
//! A library folder keeps no history. Without the base, `diff` and `update` can tell which files changed, but
//! not which lines.

use std::path::PathBuf;

use shared::files::{self, WriteMode};
use shared::folder::Folder;

use super::merge::{TEXT_LIMIT, is_mergeable};
use crate::Hub;
use crate::skill::bundle::{self, Bundle, BundleFile, Hashes};

fn dir(hub: &Hub) -> PathBuf {
    hub.data_dir().join("pulled")
}

/// Stores the text files of `bundle`, and the list of its files as a text file of its own.
pub fn store(hub: &Hub, bundle: &Bundle) {
    let listing = BundleFile { bytes: bundle::listing(&bundle.hashes()).into_bytes(), mode: 0o666 };
    for file in bundle.files.values().chain([&listing]).filter(|file| is_mergeable(file)) {
        let path = dir(hub).join(file.hash());
        if !path.exists() {
            let _ = files::write_atomic(&path, &file.bytes, WriteMode::Disposable);
        }
    }
}

/// The files of the version whose folder has `hash`, which is the hash of their list.
pub fn files_of(hub: &Hub, hash: &str) -> Option<Hashes> {
    let listing = String::from_utf8(get(hub, hash.strip_prefix("sha256:")?)?.bytes).ok()?;
    listing.lines().map(|line| line.split_once("  ").map(|(hash, path)| (path.into(), hash.into()))).collect()
}

/// The file with this hash. The hash comes from the manifest, which may be a stranger's.
pub fn get(hub: &Hub, hash: &str) -> Option<BundleFile> {
    let bytes = Folder::trusted(&dir(hub)).ok()?.read_bytes(hash, TEXT_LIMIT).ok()??;
    let file = BundleFile { bytes, mode: 0o666 };
    (file.hash() == hash).then_some(file)
}
