//! Reads the plugins of a Claude Code marketplace, so that a plugin's name can stand for its skills.

use std::path::Path;

use itertools::Itertools;
use serde_json::Value;
use shared::config::{ConfigScope, Layer};
use shared::{Observer, links};

const OTHER_PARTS: [&str; 4] = ["commands", "agents", "hooks", ".mcp.json"];

pub struct Plugin {
    pub name: String,
    /// The folders that are its skills or hold them, from the top of the source.
    pub folders: Vec<String>,
    /// The other things that it has, which only Claude Code installs.
    pub other_parts: Vec<&'static str>,
    /// Where its files are, if that is another source.
    pub elsewhere: Option<String>,
}

/// The manifest `name` of the plugin in `folder`. One that cannot be read gets a warning, since its skills still work.
fn read(root: &Path, folder: &str, name: &str, observer: &dyn Observer) -> Value {
    let root = links::real(root);
    let file = links::real_below(&root, &root.join(folder).join(".claude-plugin").join(name))
        .filter(|file| file.is_file());
    let warn = |error| observer.warn(&format!("plugins cannot be named: {error}"));
    file.and_then(|file| Layer::read_json(file, ConfigScope::Project).map_err(warn).ok())
        .map(|layer| layer.values)
        .unwrap_or_default()
        .into()
}

fn joined(parts: &[&str]) -> String {
    parts.iter().flat_map(|path| path.split('/')).filter(|part| !matches!(*part, "" | ".")).join("/")
}

/// `skills` may be one path or a list of them.
fn listed(manifest: &Value) -> Vec<&str> {
    let skills = &manifest["skills"];
    skills.as_array().into_iter().flatten().chain([skills]).filter_map(Value::as_str).collect()
}

/// The plugins that the source at `root` lists, or itself if it is one.
pub fn plugins(root: &Path, observer: &dyn Observer) -> Vec<Plugin> {
    let (marketplace, own) =
        (read(root, "", "marketplace.json", observer), read(root, "", "plugin.json", observer));
    let top = marketplace["metadata"]["pluginRoot"].as_str().unwrap_or_default();
    let plugin = |entry: &Value, top: &str| {
        let (name, source) = (entry["name"].as_str()?.into(), &entry["source"]);
        if source.is_object() {
            let place = ["repo", "url", "package"].iter().find_map(|key| source[key].as_str());
            return Some(Plugin {
                name,
                folders: Vec::new(),
                other_parts: Vec::new(),
                elsewhere: Some(place.unwrap_or("another source").into()),
            });
        }
        let base = joined(&[top, source.as_str().unwrap_or_default()]);
        let manifest = read(root, &base, "plugin.json", observer);
        let mut folders = listed(entry);
        // Plugins that share the top folder also share its `skills`, so there a list is all that one has.
        if folders.is_empty() || !base.is_empty() {
            folders.extend(listed(&manifest));
        }
        if folders.is_empty() || !base.is_empty() {
            folders.push(if root.join(&base).join("skills").is_dir() { "skills" } else { "" });
        }
        Some(Plugin {
            name,
            folders: folders.iter().map(|folder| joined(&[&base, folder])).collect(),
            other_parts: OTHER_PARTS
                .into_iter()
                .filter(|part| root.join(&base).join(part).exists())
                .collect(),
            elsewhere: None,
        })
    };
    let entries = marketplace["plugins"].as_array().into_iter().flatten();
    entries
        .filter_map(|entry| plugin(entry, top))
        .chain(plugin(&own, ""))
        .unique_by(|it| it.name.clone())
        .collect()
}
