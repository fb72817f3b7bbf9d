//! The ways that a user names a session: by its file, its id, or the beginning of its id.

use std::path::{Path, PathBuf};

use anyhow::Result;
use shared::observer::Silent;
use shared::{Places, Problem};

use super::{Header, history};

/// The file that `name` means.
pub fn file(places: &Places, name: &Path) -> Result<PathBuf> {
    let path = places.resolve(name);
    let found = if path.exists() { Some(path) } else { in_history(places, name)? };
    Ok(found.ok_or_else(|| {
        Problem::new("notFound", format!("there is no session file or id `{}`", name.display()))
            .hint("give a .jsonl file from Pi's `sessions` folder, or the id that `status` shows")
    })?)
}

/// The id that `name` means. Its file may be gone, and then its whole id or its file's name is needed.
pub fn id(places: &Places, name: &str) -> Result<String> {
    let (path, name) = (places.resolve(name), Path::new(name.trim()));
    let found = if path.is_file() { Some(path) } else { in_history(places, name)? };
    Ok(match found.and_then(|file| Header::read_any(&file).ok()) {
        Some(header) => header.id,
        None if history::is_jsonl(name) => id_in_name(name).into(),
        None => name.to_string_lossy().into(),
    })
}

/// Pi names a file `<time>_<id>.jsonl`.
fn id_in_name(file: &Path) -> &str {
    let stem = file.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default();
    stem.split_once('_').map_or(stem, |(_, id)| id)
}

fn in_history(places: &Places, name: &Path) -> Result<Option<PathBuf>, Problem> {
    let Some(name) = name.to_str().filter(|name| !name.is_empty()) else { return Ok(None) };
    let mut files = history::all(places, &Silent);
    files.retain(|file| id_in_name(file).starts_with(name));
    if let Some(exact) = files.iter().position(|file| id_in_name(file) == name) {
        return Ok(Some(files.swap_remove(exact)));
    }
    if files.len() > 1 {
        let problem = Problem::new("ambiguous", format!("{} session ids begin with `{name}`", files.len()));
        return Err(problem.hint("give more of the id, or the file"));
    }
    Ok(files.pop())
}
