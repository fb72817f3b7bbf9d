//! Reading and browsing memories. Every text that comes back is masked.

use anyhow::{Result, ensure};
use shared::Problem;

use super::permissions::{CheckedUri, Permission, refused};
use super::{DetailLevel, FileStat, ServerMemory};
use crate::openviking::client::{UNREACHABLE, is_within};

/// What the store gave for `uri`, or the error that there is nothing there.
pub(super) fn found<T>(answer: Option<T>, uri: &str) -> Result<T> {
    let missing = || Problem::new("notFound", format!("there is nothing at {uri}"));
    Ok(answer.ok_or_else(|| missing().hint("search or browse for the right URI"))?)
}

impl ServerMemory<'_> {
    /// The full URI and its text. A file has only one level, since the server only summarises folders.
    pub fn read(&self, uri: &str, level: DetailLevel) -> Result<(String, String)> {
        let CheckedUri { uri, access, store } = self.locate(uri)?;
        ensure!(access > Permission::List, refused(&uri, "is a folder above several projects"));
        // Most URIs are files that are wanted whole, so that is tried first. It fails for a folder.
        let whole = match store.read(&uri, DetailLevel::Full) {
            Err(error) if Problem::describe(&error).kind == UNREACHABLE => return Err(error),
            whole => whole.and_then(|text| found(text, &uri)),
        };
        let is_dir = whole.is_err() && found(store.stat(&uri)?, &uri)?.is_dir;
        let wants_summary = is_dir || (level != DetailLevel::Full && !uri.contains("/memories/"));
        let level = if level == DetailLevel::Full { DetailLevel::Overview } else { level };
        let text = match if wants_summary { store.read(&uri, level)? } else { None } {
            Some(summary) => summary,
            None if is_dir => self.list(Some(&uri))?.iter().map(|file| file.uri.clone() + "\n").collect(),
            None => whole?,
        };
        Ok((uri, self.masked(&text)))
    }

    /// Lists a folder, or without one the folders that this project uses.
    pub fn list(&self, folder: Option<&str>) -> Result<Vec<FileStat>> {
        let Some(folder) = folder else {
            let folders = [self.project(), self.resources(), self.preferences(), self.root.clone()];
            return Ok(folders.map(|uri| FileStat { uri, is_dir: true, ..FileStat::default() }).into());
        };
        let CheckedUri { uri, store, .. } = self.locate(folder)?;
        // The project's own folders are created with their first file, and are shown as empty until then.
        let is_ours = self.targets(false).iter().any(|target| is_within(target, &uri));
        let mut files = found(store.list(&uri, false)?.or_else(|| is_ours.then(Vec::new)), &uri)?;
        files.retain(|file| {
            !is_within(&file.uri, &self.root) || self.access(file.uri.trim_end_matches('/')).is_ok()
        });
        files.sort_by(|a, b| a.uri.cmp(&b.uri));
        Ok(files)
    }

    pub fn stat(&self, uri: &str) -> Result<FileStat> {
        let CheckedUri { uri, store, .. } = self.locate(uri)?;
        let file = found(store.stat(&uri)?, &uri)?;
        Ok(FileStat { uri, ..file })
    }
}
