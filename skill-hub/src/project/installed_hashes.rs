//! Remembers the hash of what this machine last installed in each skill folder.
//!
//! A `git pull` can change the manifest. A folder that still matches its receipt was not edited, whatever the
//! manifest now pins, so it can be replaced or removed without asking.

use std::collections::BTreeMap;
use std::path::Path;

use shared::files::WriteMode;
use shared::folder::Folder;

use super::WORK_FOLDER;

/// A hash for each folder.
pub type Receipts = BTreeMap<String, String>;

const FILE_NAME: &str = "receipts.json";

/// Without a receipt a folder that differs from its pin counts as edited, which is the safe side.
pub fn read(dir: &Path) -> Receipts {
    let read =
        || Folder::trusted(dir).ok()?.child(WORK_FOLDER).ok()??.read_bytes(FILE_NAME, 16 << 20).ok()?;
    read().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

pub fn write(work: &Folder, receipts: &Receipts) -> anyhow::Result<()> {
    work.replace_with(FILE_NAME, WriteMode::Disposable, |out| Ok(serde_json::to_writer(out, receipts)?))
}
