//! Text files as they were pulled, by hash, in the user's own folder.
//!
//! A library folder keeps no history, so this is what lets `diff` show, and `update` merge, the
//! lines that each side changed. Without it they still tell which files changed, and lose nothing.

use shared::files::{self, WriteMode};
use shared::root::Root;

use crate::Hub;
use crate::skill::bundle::{Bundle, BundleFile};

/// Larger files are compared, but not line by line.
pub const TEXT_LIMIT: u64 = 1 << 20;

fn root(hub: &Hub) -> Root {
    Root::new(hub.data_dir().join("pulled"))
}

pub fn keep(hub: &Hub, bundle: &Bundle) {
    for file in bundle.files.values().filter(|file| file.bytes.len() as u64 <= TEXT_LIMIT && file.is_text()) {
        if let Some(path) = root(hub).join(file.hash()).ok().filter(|path| !path.exists()) {
            let _ = files::write_atomic(&path, &file.bytes, WriteMode::Disposable);
        }
    }
}

pub fn get(hub: &Hub, hash: &str) -> Option<BundleFile> {
    let file = BundleFile { bytes: std::fs::read(root(hub).join(hash).ok()?).ok()?, mode: 0o666 };
    (file.hash() == hash).then_some(file)
}
