//! The ways that a user names a session: by its file, its id, or the beginning of its id.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use shared::observer::Silent;
use shared::{Places, Problem};

use super::{SessionHeader, discovery};

/// The file that `name` means.
pub fn file(places: &Places, name: &Path) -> Result<PathBuf> {
    let path = places.resolve(name);
    let found = if path.exists() { Some(path) } else { in_history(places, name)? };
    Ok(found.ok_or_else(|| {
        Problem::new("notFound", format!("there is no session file or id `{}`", name.display()))
            .hint("give a .jsonl file from Pi's `sessions` folder, or the id that `status` shows")
    })?)
}

/// The id that `name` means. The beginning of one must fit no other, here or among the `recorded` ones.
pub fn id(
    places: &Places,
    name: &str,
    recorded: impl FnOnce() -> Result<BTreeSet<String>>,
) -> Result<String> {
    let (path, name) = (places.resolve(name), name.trim());
    let found = if path.is_file() { Some(path.clone()) } else { in_history(places, Path::new(name))? };
    let local = found.and_then(|file| SessionHeader::read_any(&file).ok()).map(|header| header.id);
    Ok(match local {
        Some(id) if path.is_file() || id == name || !id.starts_with(name) => id,
        None if discovery::is_jsonl(Path::new(name)) => id_in_name(Path::new(name)).into(),
        _ => {
            let mut ids = recorded()?;
            ids.extend(local);
            only(name, ids, |id| id)?.unwrap_or_else(|| name.into())
        }
    })
}

/// Pi names a file `<time>_<id>.jsonl`.
fn id_in_name(file: &Path) -> &str {
    let stem = file.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default();
    stem.split_once('_').map_or(stem, |(_, id)| id)
}

fn in_history(places: &Places, name: &Path) -> Result<Option<PathBuf>, Problem> {
    only(name.to_str().unwrap_or_default(), discovery::all(places, &Silent), |file| id_in_name(file))
}

/// The one of `all` whose id is `name`, or else begins with it.
fn only<T>(name: &str, all: impl IntoIterator<Item = T>, id: fn(&T) -> &str) -> Result<Option<T>, Problem> {
    let mut found: Vec<T> =
        all.into_iter().filter(|it| !name.is_empty() && id(it).starts_with(name)).collect();
    if let Some(exact) = found.iter().position(|it| id(it) == name) {
        return Ok(Some(found.swap_remove(exact)));
    }
    if found.len() > 1 {
        let problem = Problem::new("ambiguous", format!("{} session ids begin with `{name}`", found.len()));
        return Err(problem.hint("give more of the id, or the file"));
    }
    Ok(found.pop())
}
