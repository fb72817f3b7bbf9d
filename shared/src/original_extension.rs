//! Detects the TypeScript original of a tool among Pi's packages. Pi does not start while two extensions
//! register the same tool name, so the original must be removed before ours is installed.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::config::{ConfigScope, Layer};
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
        // The repository is the last part before a ref, which may itself hold a slash.
        let path = source.split_once("//").map_or(source, |(_, rest)| rest);
        let path = path.split_once('/').map_or(path, |(_host, path)| path);
        return is_named(tool, path.split(['@', '#']).next().unwrap_or_default().trim_end_matches('/'));
    }
    let path = if source.starts_with('~') { places.resolve(source) } else { folder.join(source) };
    // An entry may name a file such as `src/index.ts` inside the package.
    let package = path.ancestors().take(3).map(|dir| dir.join("package.json")).find(|file| file.is_file());
    package.is_some_and(|package| names_original(tool, package))
}

fn names_original(tool: &str, package: PathBuf) -> bool {
    let name = Layer::read_json(package, ConfigScope::Project)
        .ok()
        .and_then(|package| package.get::<String>("name").ok()?);
    name.is_some_and(|name| is_named(tool, &name))
}

/// What to tell the user if their own or the project's Pi settings load `tool`'s original.
pub fn installed(tool: &str, places: &Places) -> Option<Problem> {
    let folders = [(places.agent_dir.clone(), ""), (places.project.join(".pi"), "-l ")];
    let hint = folders.iter().find_map(|(folder, flag)| {
        in_settings(tool, folder, flag, places).or_else(|| copied(tool, folder))
    })?;
    Some(
        Problem::new("conflict", format!("Pi loads the original of {tool}, and cannot start with both"))
            .hint(hint),
    )
}

/// How to remove an original that the settings in `folder` name.
fn in_settings(tool: &str, folder: &Path, flag: &str, places: &Places) -> Option<String> {
    let settings = Layer::read_json(folder.join("settings.json"), ConfigScope::User).ok()?;
    let find = |key: &str| {
        let entries = settings.values.get(key).and_then(Value::as_array)?.iter();
        let mut sources = entries.filter_map(|entry| entry.as_str().or_else(|| entry["source"].as_str()));
        sources.find(|source| is_original(tool, source, folder, places))
    };
    // Pi stores a folder relative to its settings, and `pi remove` finds it only by its full path.
    let in_full = |source: &str| {
        if source.starts_with('.') {
            places.resolve(folder.join(source)).display().to_string()
        } else {
            source.into()
        }
    };
    // The source may be a stranger's text, and must not go into a command that the user will paste.
    let is_plain =
        |source: &String| source.chars().all(|c| c.is_ascii_alphanumeric() || ":/.@-_".contains(c));
    let command = find("packages")
        .map(in_full)
        .filter(is_plain)
        .map(|source| format!("remove it with `pi remove {flag}{source}`"));
    let by_hand = |source| format!("delete \"{source}\" from {}", settings.path.display());
    command.or_else(|| find("packages").or_else(|| find("extensions")).map(by_hand))
}

/// How to remove an original that was copied into the `extensions` of `folder`.
fn copied(tool: &str, folder: &Path) -> Option<String> {
    let mut dirs = folder.join("extensions").read_dir().ok()?.flatten().map(|entry| entry.path());
    dirs.find(|dir| names_original(tool, dir.join("package.json")))
        .map(|dir| format!("move {} out of `extensions`", dir.display()))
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
                && is("skill-hub", "git:example.com/a/pi-skill-hub@feature/x")
        );
        assert!(is("pi-brainstorm", "https://example.com/a/pi-brainstorm.git"));
        assert!(
            !is("pi-openviking", "npm:@pi-toolkit-rs/pi-openviking@0.1.0") && !is("skill-hub", "npm:other")
        );
    }
}
