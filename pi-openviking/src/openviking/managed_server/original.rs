//! Which OpenViking extensions Pi loads: ours, and perhaps still the original's package.

use std::path::PathBuf;

use anyhow::Result;
use shared::Places;

use super::remove;

const MARKER: &str = "binary.json";

fn folder(places: &Places) -> PathBuf {
    places.agent_dir.join("extensions").join("pi-openviking")
}

/// The folder that `install-extension` wrote, if it is there.
fn our_extension(places: &Places) -> Option<PathBuf> {
    Some(folder(places)).filter(|dir| dir.join(MARKER).exists())
}

/// Removes that folder so that, wherever this stops, Pi loads none of it and it is still known as ours.
pub(super) fn remove_extension(places: &Places) -> Result<Option<PathBuf>> {
    // An empty one is what the last step left.
    let _ = std::fs::remove_dir(folder(places));
    let Some(dir) = our_extension(places) else { return Ok(None) };
    if dir.is_symlink() {
        return Ok(remove(&dir)?.then_some(dir));
    }
    remove(&dir.join("index.ts"))?;
    for entry in dir.read_dir()?.flatten().filter(|entry| entry.file_name() != MARKER) {
        remove(&entry.path())?;
    }
    Ok(remove(&dir)?.then_some(dir))
}

/// A warning if Pi's settings name the original's package.
pub fn package_warning(places: &Places) -> Option<String> {
    shared::original::installed("pi-openviking", places).map(|problem| problem.with_hint())
}
