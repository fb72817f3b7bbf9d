//! Which OpenViking extensions Pi loads: ours, and perhaps still the original's package.

use std::path::PathBuf;

use serde_json::Value;
use shared::Places;
use shared::config::{Layer, Scope};

/// The folder that `install-extension` wrote, if it is there.
pub fn our_extension(places: &Places) -> Option<PathBuf> {
    Some(places.agent_dir.join("extensions").join("pi-openviking"))
        .filter(|dir| dir.join("binary.json").exists())
}

/// A warning if Pi's settings name the original's package.
pub fn package_warning(places: &Places) -> Option<String> {
    let is_original = |source: &&str| {
        let name = source.trim_end_matches('/').rsplit(['/', ':']).next().unwrap_or_default();
        let is_remote =
            ["npm:", "git:", "http:", "https:", "ssh:"].iter().any(|scheme| source.starts_with(scheme));
        is_remote
            && name.split(['@', '#']).next().map(|name| name.trim_end_matches(".git"))
                == Some("pi-openviking")
    };
    let in_file = |(folder, flag): (PathBuf, &str)| {
        let settings = Layer::read_json(folder.join("settings.json"), Scope::User).ok()?;
        let packages = settings.values.get("packages").and_then(Value::as_array)?;
        let source = packages
            .iter()
            .filter_map(|it| it.as_str().or_else(|| it["source"].as_str()))
            .find(is_original)?;
        // The source may be a stranger's text, and goes into a command that the user will paste.
        let is_plain = source.chars().all(|c| c.is_ascii_alphanumeric() || ":/.@-_".contains(c));
        Some(format!(
            "the original pi-openviking package is installed too, and both would run in each session; \
             remove it with `pi remove {flag}{}`",
            if is_plain { source } else { "SOURCE" }
        ))
    };
    [(places.agent_dir.clone(), ""), (places.project.join(".pi"), "-l ")].into_iter().find_map(in_file)
}
