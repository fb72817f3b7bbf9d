//! Which OpenViking extensions Pi loads: ours, and perhaps still the original's package.

use std::path::PathBuf;

use shared::Places;

/// The folder that `install-extension` wrote, if it is there.
pub fn our_extension(places: &Places) -> Option<PathBuf> {
    Some(places.agent_dir.join("extensions").join("pi-openviking"))
        .filter(|dir| dir.join("binary.json").exists())
}

/// A warning if Pi's settings name the original's package.
pub fn package_warning(places: &Places) -> Option<String> {
    shared::original::installed("pi-openviking", places).map(|problem| problem.with_hint())
}
