//! What this machine last put into each skill folder.
//!
//! The manifest travels with the project and may change under us. A folder that still matches its
//! receipt was not edited, however its pin has moved, so it can be replaced or dropped unasked.

use std::collections::BTreeMap;
use std::path::Path;

use shared::files::{self, WriteMode};

use super::work;

/// A digest for each folder.
pub type Receipts = BTreeMap<String, String>;

const FILE_NAME: &str = "receipts.json";

/// Without a receipt a folder that differs from its pin counts as edited, which is the safe side.
pub fn read(dir: &Path) -> Receipts {
    let text = work(dir, FILE_NAME).ok().and_then(|path| files::read_text(&path, 16 << 20).ok()?);
    text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
}

pub fn write(dir: &Path, receipts: &Receipts) -> anyhow::Result<()> {
    files::write_atomic(&work(dir, FILE_NAME)?, &serde_json::to_vec(receipts)?, WriteMode::Disposable)
}
