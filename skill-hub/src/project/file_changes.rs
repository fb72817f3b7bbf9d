//! Works out the smallest set of file changes that turns an installed skill into a new version.
//!
//! Only files that differ are touched, so the user's other files stay as they are, with their modes.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, bail};
use shared::Problem;
use walkdir::WalkDir;

use crate::skill::bundle::{self, Bundle, BundleFile, mode};

/// The new content of a path.
pub enum Replacement<'a> {
    Nothing,
    File(&'a BundleFile),
    /// A new version of a file. It keeps the old file's mode, and gains these execute bits.
    Revision(&'a BundleFile, u32),
    Folder(Cow<'a, Bundle>),
}

/// Compares `local`, the files installed in `dir`, with the new version `next`.
pub struct Rewrite<'a> {
    dir: &'a Path,
    local: &'a Bundle,
    next: &'a Bundle,
    removed: BTreeSet<&'a str>,
}

/// Whether a new file can be written.
enum Destination<'a> {
    /// It can. This is the file's own path, or that of the first missing folder above it.
    Free(&'a str),
    /// It cannot, since a file, folder or link of the user's is at this path.
    Blocked(&'a str),
}

impl<'a> Rewrite<'a> {
    pub fn new(dir: &'a Path, local: &'a Bundle, next: &'a Bundle) -> Self {
        let dropped = local.files.keys().filter(|path| !next.files.contains_key(*path));
        let unread = local.unread.iter().filter(|path| !next.unread.contains(path));
        Self { dir, local, next, removed: dropped.chain(unread).map(String::as_str).collect() }
    }

    /// The new files whose paths are blocked by something of the user's.
    pub fn blocked(&self) -> Vec<String> {
        let is_blocked = |path: &&'a String| matches!(self.destination(path), Destination::Blocked(_));
        self.next.files.keys().filter(is_blocked).cloned().collect()
    }

    /// Each changed path and its content, deletions first. With `force`, a link that blocks a file is replaced.
    pub fn changes(mut self, force: bool) -> Result<Vec<(&'a str, Replacement<'a>)>> {
        for path in self.next.files.keys() {
            match self.destination(path) {
                Destination::Blocked(link) if force && self.dir.join(link).is_symlink() => {
                    self.removed.insert(link);
                }
                Destination::Blocked(obstacle) => {
                    let obstacle = self.dir.join(obstacle);
                    let message = format!("{} is in the way of the skill's {path}", obstacle.display());
                    bail!(Problem::new("conflict", message).hint("move it, then run this again"));
                }
                Destination::Free(_) => {}
            }
        }
        let mut incoming = BTreeMap::new();
        for (path, file) in &self.next.files {
            if let Some(old) = self.local.files.get(path) {
                let gained = self.local.missing_execute_bits(old, file);
                if gained != 0 || old.hash() != file.hash() {
                    incoming.insert(path.as_str(), Replacement::Revision(file, gained));
                }
            } else if let Destination::Free(top) = self.destination(path)
                && let Some(rest) = path[top.len()..].strip_prefix('/')
            {
                let content = incoming.entry(top).or_insert_with(|| Replacement::Folder(Cow::default()));
                if let Replacement::Folder(folder) = content {
                    folder.to_mut().files.insert(rest.into(), file.clone());
                }
            } else {
                incoming.insert(path.as_str(), Replacement::File(file));
            }
        }
        let changes: Vec<_> =
            self.removed.iter().map(|path| (*path, Replacement::Nothing)).chain(incoming).collect();
        for (path, _) in &changes {
            if let Some(folder) = self.dir.join(path).parent().filter(|folder| !mode::is_writable(folder)) {
                let problem = Problem::new("io", format!("{} is read-only", folder.display()));
                bail!(problem.hint("check the permissions of that folder, then run this again"));
            }
        }
        Ok(changes)
    }

    fn destination(&self, path: &'a str) -> Destination<'a> {
        if self.local.files.contains_key(path) {
            return Destination::Free(path);
        }
        let folders = path.match_indices('/').map(|(end, _)| &path[..end]);
        for part in folders.chain([path]) {
            match self.dir.join(part).symlink_metadata() {
                Ok(metadata) if metadata.is_dir() && part != path => {}
                Ok(_) if !self.is_removed_entirely(part) => return Destination::Blocked(part),
                _ => return Destination::Free(part),
            }
        }
        Destination::Free(path)
    }

    /// Whether everything at and below `path` is being removed. An empty folder never is: only the user makes
    /// one.
    fn is_removed_entirely(&self, path: &str) -> bool {
        // On a case-insensitive file system, a file whose name only changed case is found under its new name.
        let is_renamed = |path: &str| {
            let identity = |path: &str| dunce::canonicalize(self.dir.join(path)).ok();
            self.removed.iter().any(|old| old.eq_ignore_ascii_case(path) && identity(old) == identity(path))
        };
        let is_removed = |path: &str| self.removed.contains(path) || is_renamed(path);
        WalkDir::new(self.dir.join(path)).follow_root_links(false).into_iter().all(|entry| {
            entry.is_ok_and(|entry| {
                let has_content = || entry.path().read_dir().is_ok_and(|mut inside| inside.next().is_some());
                (entry.file_type().is_dir() && has_content())
                    || is_removed(&bundle::relative(self.dir, entry.path()))
            })
        })
    }
}
