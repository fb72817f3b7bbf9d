//! Resolves what a user calls a session: its file, its id, or a prefix of its id.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use itertools::Itertools;
use shared::observer::Silent;
use shared::{Places, Problem};

use super::discovery::SessionFolder;
use super::{SessionHeader, discovery};

/// The file that `name` means.
pub fn file(places: &Places, name: &Path) -> Result<PathBuf> {
    let path = places.resolve(name);
    let found = if path.exists() { Some(path) } else { find_by_id(places, name)? };
    Ok(found.ok_or_else(|| {
        Problem::new("notFound", format!("there is no session file or id `{}`", name.display()))
            .hint("give a .jsonl file from Pi's `sessions` folder, or the id that `status` shows")
    })?)
}

/// As [`file`], but the id may also be that of a session in `others`, the folders of other agents.
pub fn any_file(places: &Places, others: &[SessionFolder], name: &Path) -> Result<PathBuf> {
    file(places, name).or_else(|error| {
        let logs = discovery::stamped(others, &[], &Silent).into_iter();
        let sessions =
            logs.filter_map(|it| Some((SessionHeader::read_as(it.agent, &it.path).ok()?.id, it.path)));
        let found = match_prefix(name.to_str().unwrap_or_default(), sessions, |it| &it.0)?;
        found.map(|it| it.1).ok_or(error)
    })
}

/// The id that `name` means. A prefix must match only one session, among local files and `recorded` ids.
pub fn id(
    places: &Places,
    name: &str,
    recorded: impl FnOnce() -> Result<BTreeSet<String>>,
) -> Result<String> {
    let (path, name) = (places.resolve(name), name.trim());
    let found = if path.is_file() { Some(path.clone()) } else { find_by_id(places, Path::new(name))? };
    let local = found.and_then(|file| SessionHeader::read_any(&file).ok()).map(|header| header.id);
    Ok(match local {
        Some(id) if path.is_file() || id == name || !id.starts_with(name) => id,
        None if discovery::is_jsonl(Path::new(name)) => id_in_name(Path::new(name)).into(),
        _ => {
            let mut ids = recorded()?;
            ids.extend(local);
            match_prefix(name, ids, |id| id)?.unwrap_or_else(|| name.into())
        }
    })
}

/// Pi names a file `<time>_<id>.jsonl`.
fn id_in_name(file: &Path) -> &str {
    let stem = file.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default();
    stem.split_once('_').map_or(stem, |(_, id)| id)
}

fn find_by_id(places: &Places, name: &Path) -> Result<Option<PathBuf>> {
    match_prefix(name.to_str().unwrap_or_default(), discovery::all(places, &Silent), |file| id_in_name(file))
}

/// The item whose id is `name`, or else the only one whose id begins with it.
fn match_prefix<T>(name: &str, all: impl IntoIterator<Item = T>, id: fn(&T) -> &str) -> Result<Option<T>> {
    let mut found = all.into_iter().filter(|it| !name.is_empty() && id(it).starts_with(name)).collect_vec();
    if let Some(exact) = found.iter().position(|it| id(it) == name) {
        return Ok(Some(found.swap_remove(exact)));
    }
    if found.len() > 1 {
        let problem = Problem::new("ambiguous", format!("{} session ids begin with `{name}`", found.len()));
        bail!(problem.hint("give more of the id, or the file"));
    }
    Ok(found.pop())
}
