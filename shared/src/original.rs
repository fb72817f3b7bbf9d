//! Finds the TypeScript original of a tool among Pi's packages. Pi does not start while two
//! extensions register one tool, so the original has to go before ours comes.

use std::path::Path;

use serde_json::Value;

use crate::config::{Layer, Scope};
use crate::{Places, Problem};

/// Whether `name`, of a package or a repository, is that of `tool`'s original.
fn is_named(tool: &str, name: &str) -> bool {
    let bare = name.rsplit('/').next().unwrap_or_default().trim_end_matches(".git");
    !name.starts_with("@pi-toolkit-rs/")
        && (bare == tool || (tool == "skill-hub" && matches!(bare, "pi-skill-hub" | "pi-skill-managerhub")))
}

/// Whether `source`, an entry of the settings in `folder`, is `tool`'s original.
fn is_original(tool: &str, source: &str, folder: &Path, places: &Places) -> bool {
    if let Some(package) = source.strip_prefix("npm:") {
        let version = package.match_indices('@').map(|(at, _)| at).find(|&at| at > 0);
        return is_named(tool, &package[..version.unwrap_or(package.len())]);
    }
    if ["git:", "http:", "https:", "ssh:"].iter().any(|scheme| source.starts_with(scheme)) {
        let last = source.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        return is_named(tool, last.split(['@', '#']).next().unwrap_or_default());
    }
    let dir = if source.starts_with('~') { places.resolve(source) } else { folder.join(source) };
    let name = Layer::read_json(dir.join("package.json"), Scope::Project)
        .ok()
        .and_then(|package| package.get::<String>("name").ok()?);
    name.is_some_and(|name| is_named(tool, &name))
}

/// What to tell the user if their own or the project's Pi settings load `tool`'s original.
pub fn installed(tool: &str, places: &Places) -> Option<Problem> {
    [(places.agent_dir.clone(), ""), (places.project.join(".pi"), "-l ")].into_iter().find_map(
        |(folder, flag)| {
            let settings = Layer::read_json(folder.join("settings.json"), Scope::User).ok()?;
            let find = |key: &str| {
                let entries = settings.values.get(key).and_then(Value::as_array)?.iter();
                let mut sources =
                    entries.filter_map(|entry| entry.as_str().or_else(|| entry["source"].as_str()));
                sources.find(|source| is_original(tool, source, &folder, places))
            };
            let (source, is_package) = find("packages")
                .map(|source| (source, true))
                .or_else(|| Some((find("extensions")?, false)))?;
            // The source may be a stranger's text, and must not go into a command that the user will paste.
            let is_plain = source.chars().all(|c| c.is_ascii_alphanumeric() || ":/.@-_".contains(c));
            let hint = if is_package && is_plain && !source.starts_with('.') {
                format!("remove it with `pi remove {flag}{source}`")
            } else {
                format!("delete its entry from {}", settings.path.display())
            };
            Some(
                Problem::new(
                    "conflict",
                    format!("Pi loads the original of {tool}, and cannot start with both"),
                )
                .hint(hint),
            )
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn originals_are_told_from_our_own_packages() {
        let places = Places::new("/h".into(), "/p".into(), [].into());
        let is = |tool, source| is_original(tool, source, Path::new("/h"), &places);
        assert!(
            is("skill-hub", "npm:pi-skill-managerhub@0.1.3")
                && is("skill-hub", "git:example.com/a/pi-skill-hub@v1")
        );
        assert!(is("pi-brainstorm", "https://example.com/a/pi-brainstorm.git"));
        assert!(
            !is("pi-openviking", "npm:@pi-toolkit-rs/pi-openviking@0.1.0") && !is("skill-hub", "npm:other")
        );
    }
}
