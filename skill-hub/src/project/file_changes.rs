//! The smallest set of changes that gives an installed folder a skill's new files.
//!
//! Only files that differ are touched, so whatever else the user keeps there stays as it is, with its modes.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use shared::Problem;
use walkdir::WalkDir;

use crate::skill::bundle::{self, Bundle, BundleFile, mode};

/// What takes the place of a path.
pub enum Replacement<'a> {
    Nothing,
    File(&'a BundleFile),
    /// A file in place of one whose mode it keeps, apart from these added execute bits.
    Revision(&'a BundleFile, u32),
    Folder(Cow<'a, Bundle>),
}

/// The installed folder `dir`, which holds `local`, on its way to holding `next`.
pub struct Rewrite<'a> {
    dir: &'a Path,
    local: &'a Bundle,
    next: &'a Bundle,
    leaving: BTreeSet<&'a str>,
}

/// Where a file goes.
enum Destination<'a> {
    /// To this path, which is the file's own or that of the first folder above it that is missing.
    Free(&'a str),
    /// Something of the user's is at this path.
    Blocked(&'a str),
}

impl<'a> Rewrite<'a> {
    pub fn new(dir: &'a Path, local: &'a Bundle, next: &'a Bundle) -> Self {
        let dropped = local.files.keys().filter(|path| !next.files.contains_key(*path));
        let unread = local.unread.iter().filter(|path| !next.unread.contains(path));
        Self { dir, local, next, leaving: dropped.chain(unread).map(String::as_str).collect() }
    }

    /// The new files that have something of the user's in their way.
    pub fn blocked(&self) -> Vec<String> {
        self.next
            .files
            .keys()
            .filter(|path| matches!(self.way(path), Destination::Blocked(_)))
            .cloned()
            .collect()
    }

    /// Each changed path and its content, deletions first. With `force`, a link in a file's way is replaced.
    pub fn changes(mut self, force: bool) -> Result<Vec<(&'a str, Replacement<'a>)>> {
        for path in self.next.files.keys() {
            match self.way(path) {
                Destination::Blocked(link) if force && self.dir.join(link).is_symlink() => {
                    self.leaving.insert(link);
                }
                Destination::Blocked(yours) => {
                    let message =
                        format!("{} is in the way of the skill's {path}", self.dir.join(yours).display());
                    return Err(Problem::new("conflict", message)
                        .hint("move it, then run this again")
                        .into());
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
            } else if let Destination::Free(top) = self.way(path)
                && let Some(rest) = path[top.len()..].strip_prefix('/')
            {
                if let Replacement::Folder(folder) =
                    incoming.entry(top).or_insert_with(|| Replacement::Folder(Cow::default()))
                {
                    folder.to_mut().files.insert(rest.into(), file.clone());
                }
            } else {
                incoming.insert(path.as_str(), Replacement::File(file));
            }
        }
        let changes: Vec<_> =
            self.leaving.iter().map(|path| (*path, Replacement::Nothing)).chain(incoming).collect();
        for (path, _) in &changes {
            if let Some(folder) = self.dir.join(path).parent().filter(|folder| !mode::is_writable(folder)) {
                let problem = Problem::new("io", format!("{} is read-only", folder.display()));
                return Err(problem.hint("check the permissions of that folder, then run this again").into());
            }
        }
        Ok(changes)
    }

    fn way(&self, path: &'a str) -> Destination<'a> {
        if self.local.files.contains_key(path) {
            return Destination::Free(path);
        }
        let folders = path.match_indices('/').map(|(end, _)| &path[..end]);
        for part in folders.chain([path]) {
            match self.dir.join(part).symlink_metadata() {
                Ok(about) if about.is_dir() && part != path => {}
                Ok(_) if !self.empties(part) => return Destination::Blocked(part),
                _ => return Destination::Free(part),
            }
        }
        Destination::Free(path)
    }

    /// Whether all at and below `path` is leaving. An empty folder never is: it can only be the user's.
    fn empties(&self, path: &str) -> bool {
        // Where letter case does not count, a file that the library renamed is found under its new name.
        let is_renamed = |path: &str| {
            let identity = |path: &str| dunce::canonicalize(self.dir.join(path)).ok();
            self.leaving.iter().any(|old| old.eq_ignore_ascii_case(path) && identity(old) == identity(path))
        };
        let is_leaving = |path: &str| self.leaving.contains(path) || is_renamed(path);
        WalkDir::new(self.dir.join(path)).follow_root_links(false).into_iter().all(|entry| {
            entry.is_ok_and(|entry| {
                let has_content = || entry.path().read_dir().is_ok_and(|mut inside| inside.next().is_some());
                (entry.file_type().is_dir() && has_content())
                    || is_leaving(&bundle::relative(self.dir, entry.path()))
            })
        })
    }
}
