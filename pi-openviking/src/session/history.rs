//! Where Pi keeps its sessions.

use std::path::{Path, PathBuf};

use shared::config::{Layer, Scope};
use shared::{Observer, Places};
use walkdir::WalkDir;

/// Every session file in Pi's own folder and in those that the user moved it to, sorted by path.
pub fn all(places: &Places, observer: &dyn Observer) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for folder in folders(places).into_iter().filter(|folder| folder.is_dir()) {
        for found in WalkDir::new(folder).follow_links(true) {
            match found {
                Ok(entry) if is_session_file(entry.path()) => files.push(entry.into_path()),
                Ok(_) => {}
                Err(error) => observer.warn(&format!("some sessions cannot be listed: {error}")),
            }
        }
    }
    files.sort();
    files.dedup();
    files
}

/// The session of the project that was written to last.
pub fn latest(places: &Places) -> Option<PathBuf> {
    let project = places.project.to_string_lossy();
    let name = format!("--{}--", project.trim_start_matches(['/', '\\']).replace(['/', '\\', ':'], "-"));
    let mut folders = folders(places);
    folders[0].push(name);
    let listed = folders.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
    let mut files: Vec<_> = listed.map(|entry| entry.path()).filter(|path| is_session_file(path)).collect();
    files.sort_by_cached_key(|path| path.metadata().and_then(|metadata| metadata.modified()).ok());
    let of_project = |header: super::Header| header.cwd.as_deref() == Some(&places.project);
    files.into_iter().rfind(|path| super::Header::read(path).is_ok_and(of_project))
}

/// The default folder comes first.
fn folders(places: &Places) -> Vec<PathBuf> {
    let settings = Layer::read_json(places.agent_dir.join("settings.json"), Scope::User).ok();
    let configured = settings.and_then(|layer| layer.get::<String>("sessionDir").ok().flatten());
    let moved = [places.var("PI_CODING_AGENT_SESSION_DIR"), configured.as_deref()];
    let moved = moved.into_iter().flatten().filter(|dir| !dir.is_empty()).map(|dir| places.resolve(dir));
    std::iter::once(places.agent_dir.join("sessions")).chain(moved).collect()
}

fn is_session_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("jsonl")) && path.is_file()
}
