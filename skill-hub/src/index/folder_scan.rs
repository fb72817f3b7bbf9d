//! Walks a library's folders for skill files, reusing what the previous scan found where nothing has changed.
//!
//! A folder's stamp changes when an entry is added, removed or renamed, and a file's when it is edited. So
//! one `stat` of each folder and each skill file finds every change, and only changed folders are listed.

use std::borrow::Cow;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use shared::Observer;
use shared::search::SegmentId;

use super::file_status::{ABSENT, Parent, TOO_RECENT};
use crate::library::MAX_DEPTH;
use crate::skill::{self, SKIPPED_FOLDERS};

/// Starting threads takes longer than listing fewer folders than this.
const MIN_PARALLEL_FOLDERS: usize = 128;

/// A folder, or a link that may come to point at one. A tree is a list of them in breadth-first order.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LibraryFolder<'a> {
    #[serde(borrow)]
    pub name: Cow<'a, str>,
    parent: u32,
    pub stamp: u64,
    identity: Option<u64>,
    /// Another path reached the same folder first, so nothing is listed under this one.
    is_alias: bool,
    pub children: Range<u32>,
    #[serde(borrow)]
    pub skill: Option<SkillFile<'a>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SkillFile<'a> {
    #[serde(borrow)]
    pub name: Cow<'a, str>,
    pub stamp: u64,
    pub slot: Slot,
}

/// Whether a skill file is indexed, and as which document.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Slot {
    Unread,
    /// It could not be read, and is tried again on each scan.
    Failed,
    /// It has no frontmatter or no description.
    Skipped,
    Indexed {
        segment: SegmentId,
        doc: u32,
    },
}

/// The path of a folder from the library's root, ending in `/` unless it is the root.
fn folder_path(tree: &[LibraryFolder], at: usize) -> String {
    if at == 0 { String::new() } else { folder_path(tree, tree[at].parent as usize) + &tree[at].name + "/" }
}

/// The path of a folder's skill file from the library's root.
pub fn skill_path(tree: &[LibraryFolder], at: usize) -> String {
    folder_path(tree, at) + tree[at].skill.as_ref().map_or("", |file| &file.name)
}

/// The result of scanning one folder.
#[derive(Default)]
struct FolderScan<'a> {
    stamp: u64,
    identity: Option<u64>,
    skill: Option<SkillFile<'a>>,
    /// Its subfolders, each with its position in the old tree.
    children: Vec<(Cow<'a, str>, Option<u32>)>,
}

pub struct TreeScan<'a, 'o> {
    pub root: &'o Path,
    pub old: &'o [LibraryFolder<'a>],
    /// The positions in `old` of the folders that may have changed. `None` means that any may have.
    pub changed: Option<HashSet<u32>>,
    /// The start of the scan. A file that changed about then gets the stamp [`TOO_RECENT`].
    pub now: Duration,
    pub observer: &'o dyn Observer,
}

impl<'a> TreeScan<'a, '_> {
    /// The tree as it is now. Files that are unchanged keep their slots.
    pub fn run(&self) -> Vec<LibraryFolder<'a>> {
        let root = Parent::open(self.root);
        let mut tree = Vec::with_capacity(self.old.len());
        tree.push(LibraryFolder { name: ".".into(), ..LibraryFolder::default() });
        // For each folder of the new tree, its position in the old one.
        let mut old_positions = vec![self.old.first().map(|_| 0)];
        // The folders above the library count as already seen, or a link to one would bring in the user's
        // whole disk.
        let real = dunce::canonicalize(self.root).unwrap_or_default();
        let identity = |dir: &Path| Some(root.as_ref().ok()?.status(dir.to_str()?, self.now).ok()?.identity);
        let mut seen: HashSet<u64> = real.ancestors().skip(1).filter_map(identity).collect();
        let mut level = 0..1;
        for depth in 0..=MAX_DEPTH {
            let stale: Vec<usize> =
                level.clone().filter(|&at| self.unchanged(old_positions[at]).is_none()).collect();
            let scan = |&at: &usize| {
                let (path, old) =
                    (folder_path(&tree, at), old_positions[at].map(|old| &self.old[old as usize]));
                let root = root.as_ref().map_err(|error| io::Error::from(error.kind()));
                root.and_then(|root| self.scan_dir(root, &path, old))
                    .unwrap_or_else(|error| self.unreadable(&path, &error))
            };
            let scans: Vec<FolderScan> = if stale.len() < MIN_PARALLEL_FOLDERS {
                stale.iter().map(scan).collect()
            } else {
                stale.par_iter().map(scan).collect()
            };
            let mut scans = scans.into_iter();
            for at in level.clone() {
                let reused = self.unchanged(old_positions[at]).map(|old| self.reuse(old));
                let FolderScan { stamp, identity, skill, children } =
                    reused.or_else(|| scans.next()).expect("a scan of each stale folder");
                let is_alias = identity.is_some_and(|identity| !seen.insert(identity));
                let first = tree.len() as u32;
                if depth == MAX_DEPTH && !is_alias && !children.is_empty() {
                    let why = format_args!("it is more than {MAX_DEPTH} folders deep");
                    self.skip(&(folder_path(&tree, at) + &children[0].0), why);
                }
                for (name, old) in children.into_iter().filter(|_| !is_alias && depth < MAX_DEPTH) {
                    tree.push(LibraryFolder { name, parent: at as u32, ..LibraryFolder::default() });
                    old_positions.push(old);
                }
                let (children, skill) = (first..tree.len() as u32, skill.filter(|_| !is_alias));
                let named = std::mem::take(&mut tree[at]);
                tree[at] = LibraryFolder { stamp, identity, is_alias, children, skill, ..named };
            }
            level = level.end..tree.len();
        }
        tree
    }

    /// The old folder, if it needs no new scan. An alias always does: the other path may have gone.
    fn unchanged(&self, old: Option<u32>) -> Option<&LibraryFolder<'a>> {
        let old = old.filter(|old| self.changed.as_ref().is_some_and(|changed| !changed.contains(old)))?;
        Some(&self.old[old as usize]).filter(|old| !old.is_alias)
    }

    fn reuse(&self, old: &LibraryFolder<'a>) -> FolderScan<'a> {
        let child = |at: u32| (self.old[at as usize].name.clone(), Some(at));
        let children = old.children.clone().map(child).collect();
        FolderScan { stamp: old.stamp, identity: old.identity, skill: old.skill.clone(), children }
    }

    fn scan_dir(&self, root: &Parent, path: &str, old: Option<&LibraryFolder>) -> io::Result<FolderScan<'a>> {
        let status = root.status(path.strip_suffix('/').unwrap_or("."), self.now)?;
        if !status.is_dir {
            return Ok(FolderScan { stamp: status.stamp, ..FolderScan::default() });
        }
        let entries = self.root.join(path).read_dir()?.collect::<io::Result<Vec<_>>>()?;
        let file = skill::file_among(&entries);
        let known = old.into_iter().flat_map(|old| old.children.clone());
        let known: HashMap<&str, u32> = known.map(|at| (&*self.old[at as usize].name, at)).collect();
        let mut children = Vec::new();
        for entry in entries {
            let kind = entry.file_type()?;
            match entry.file_name().into_string() {
                Ok(name) if SKIPPED_FOLDERS.contains(&&*name) || Some(&name) == file.as_ref() => {}
                Ok(name) if kind.is_dir() || kind.is_symlink() => {
                    let old = known.get(&*name).copied();
                    children.push((name.into(), old));
                }
                Err(name) if kind.is_dir() => {
                    self.skip(&format!("{path}{}", name.display()), "the name is not UTF-8");
                }
                _ => {}
            }
        }
        children.sort_unstable();
        let skill = file.map(|name| {
            let old = old.and_then(|old| old.skill.as_ref()).filter(|old| old.name == name);
            let path = [path, &name].concat();
            let (stamp, slot) = self.scan_file(root, &path, old).unwrap_or_else(|error| {
                self.skip(&path, error);
                (TOO_RECENT, Slot::Failed)
            });
            SkillFile { name: name.into(), stamp, slot }
        });
        Ok(FolderScan { stamp: status.stamp, identity: Some(status.identity), skill, children })
    }

    fn scan_file(&self, root: &Parent, path: &str, old: Option<&SkillFile>) -> io::Result<(u64, Slot)> {
        let file = root.status(path, self.now)?;
        if !file.is_file || file.size > skill::FILE_LIMIT {
            return Err(io::Error::other("not a file of at most 4 MiB"));
        }
        let slot = match old {
            Some(old) if old.slot == Slot::Failed => {
                std::fs::File::open(self.root.join(path)).map(|_| Slot::Unread)?
            }
            Some(old) if old.stamp == file.stamp && old.stamp != TOO_RECENT => old.slot,
            _ => Slot::Unread,
        };
        Ok((file.stamp, slot))
    }

    /// A dangling link gets no warning. Any other error does, and the folder is tried again on each scan.
    fn unreadable(&self, path: &str, error: &io::Error) -> FolderScan<'a> {
        let place = self.root.join(path.trim_end_matches('/'));
        if error.kind() == io::ErrorKind::NotFound || (place.is_symlink() && !place.is_dir()) {
            return FolderScan { stamp: ABSENT, ..FolderScan::default() };
        }
        self.skip(path, error);
        FolderScan::default()
    }

    fn skip(&self, path: &str, why: impl std::fmt::Display) {
        self.observer.warn(&format!("skipped {}: {why}", self.root.join(path).display()));
    }
}
