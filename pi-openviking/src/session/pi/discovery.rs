//! Finds Pi's session files.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use shared::config::{ConfigScope, Layer};
use shared::{Observer, Places};

use super::{FileStamp, SessionHeader};

/// Every session file in Pi's own folder and in those that the user moved it to, sorted by path.
pub fn all(places: &Places, observer: &dyn Observer) -> Vec<PathBuf> {
    stamped(places, &[], observer).into_iter().map(|(path, _)| path).collect()
}

/// As [`all`], with each file's stamp, and without the folders in the sorted list `skipped`. Every search
/// starts here, so a file costs one system call, and two threads share the folders.
pub fn stamped(places: &Places, skipped: &[PathBuf], observer: &dyn Observer) -> Vec<(PathBuf, FileStamp)> {
    let mut walk = SessionWalk::default();
    for folder in folders(places).iter().filter(|folder| folder.is_dir()) {
        walk.list(folder, observer);
    }
    let pending = walk.pending.split_off(walk.pending.len().div_ceil(2));
    let other = (!pending.is_empty()).then(|| SessionWalk { pending, ..SessionWalk::default() });
    let walks = std::iter::once(walk).chain(other);
    let mut files = shared::threads::each(walks, |walk| walk.finish(skipped, observer)).into_iter().concat();
    files.sort_by(|left, right| left.0.as_os_str().cmp(right.0.as_os_str()));
    files.dedup_by(|left, right| left.0.as_os_str() == right.0.as_os_str());
    files
}

#[derive(Default)]
struct SessionWalk {
    pending: Vec<PathBuf>,
    files: Vec<(PathBuf, FileStamp)>,
    /// The link targets seen so far. Each is followed once, so that a loop of links ends.
    linked: HashSet<PathBuf>,
}

impl SessionWalk {
    fn finish(mut self, skipped: &[PathBuf], observer: &dyn Observer) -> Vec<(PathBuf, FileStamp)> {
        while let Some(folder) = self.pending.pop() {
            if skipped.binary_search(&folder).is_err() {
                self.list(&folder, observer);
            }
        }
        self.files.sort_unstable_by(|left, right| left.0.as_os_str().cmp(right.0.as_os_str()));
        self.files
    }

    fn list(&mut self, folder: &Path, observer: &dyn Observer) {
        let listed = folder.read_dir().and_then(|mut entries| {
            entries.try_for_each(|entry| entry.map(|entry| self.add(folder, &entry)))
        });
        if let Err(error) = listed {
            observer.warn(&format!("some sessions cannot be listed: {}: {error}", folder.display()));
        }
    }

    fn add(&mut self, folder: &Path, entry: &std::fs::DirEntry) {
        let (path, mut metadata) = (entry.path(), entry.metadata().ok());
        if metadata.as_ref().is_some_and(std::fs::Metadata::is_symlink) {
            let is_new =
                path.canonicalize().is_ok_and(|to| !folder.starts_with(&to) && self.linked.insert(to));
            metadata = path.metadata().ok().filter(|_| is_new);
        }
        match metadata {
            Some(found) if found.is_dir() => self.pending.push(path),
            Some(found) if found.is_file() && is_jsonl(&path) => {
                self.files.push((path, FileStamp::of(&found)));
            }
            _ => {}
        }
    }
}

/// The project's most recently written session.
pub fn latest(places: &Places) -> Option<PathBuf> {
    let project = places.project.to_string_lossy();
    let name = format!("--{}--", project.trim_start_matches(['/', '\\']).replace(['/', '\\', ':'], "-"));
    let mut folders = folders(places);
    folders[0].push(name);
    let listed = folders.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
    let files = listed.map(|entry| entry.path()).filter(|path| is_jsonl(path) && path.is_file());
    let modified = |path: &PathBuf| path.metadata().and_then(|metadata| metadata.modified()).ok();
    let of_project = |header: SessionHeader| header.cwd.as_deref() == Some(&places.project);
    files.sorted_by_cached_key(modified).rfind(|path| SessionHeader::read(path).is_ok_and(of_project))
}

/// The folders that hold sessions, with Pi's default first.
fn folders(places: &Places) -> Vec<PathBuf> {
    let settings = Layer::read_json(places.agent_dir.join("settings.json"), ConfigScope::User).ok();
    let configured = settings.and_then(|layer| layer.get::<String>("sessionDir").ok().flatten());
    let moved = [places.var("PI_CODING_AGENT_SESSION_DIR"), configured.as_deref()];
    let moved = moved.into_iter().flatten().filter(|dir| !dir.is_empty()).map(|dir| places.resolve(dir));
    std::iter::once(places.agent_dir.join("sessions")).chain(moved).collect()
}

pub(super) fn is_jsonl(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("jsonl"))
}
