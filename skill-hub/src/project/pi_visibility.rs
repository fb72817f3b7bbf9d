//! Warns when Pi will not load the project's skills: the project is not trusted, or an ignore file hides them.

use std::path::Path;

use serde_json::Value;
use shared::files;

use super::{ManifestEntry, SkillManifest, skill_dir};
use crate::{Hub, skill};

/// What the user should know if Pi does not trust the project whose skills are in `install_dir`.
pub fn advice(hub: &Hub, install_dir: &Path) -> Option<&'static str> {
    let project = &hub.places.project;
    [".pi", ".agents"].iter().find(|dir| install_dir.starts_with(project.join(dir)))?;
    let read = |name: &str| -> Option<Value> {
        serde_json::from_str(&files::read_text(&hub.places.agent_dir.join(name), 16 << 20).ok()??).ok()
    };
    let saved = read("trust.json")
        .and_then(|saved| project.ancestors().find_map(|dir| saved.get(dir.to_str()?)?.as_bool()));
    let fallback = || match read("settings.json")?.get("defaultProjectTrust")?.as_str()? {
        "always" => Some(true),
        "never" => Some(false),
        _ => None,
    };
    match saved.or_else(fallback) {
        Some(true) => None,
        Some(false) => {
            Some("Pi is set not to trust this project, so it sees these skills only when run with --approve.")
        }
        None => Some(
            "Pi has no saved trust for this project yet: it will ask, and until then headless runs need --approve to see its skills.",
        ),
    }
}

/// A user may ignore the skill folders to keep them out of git, but Pi obeys that ignore file too.
pub(super) fn warn_if_hidden(hub: &Hub, dir: &Path, manifest: &SkillManifest) {
    let hiding_file = |entry: &ManifestEntry| {
        skill_dir(dir, entry.folder()).and_then(|_| skill::hiding_ignore_file(dir, entry.folder()))
    };
    if let Some(file) = manifest.skills.iter().find_map(hiding_file) {
        let advice = "move its rules to the .gitignore at the project's root";
        hub.observer.warn(&format!("{} hides installed skills from Pi; {advice}", file.display()));
    }
}
