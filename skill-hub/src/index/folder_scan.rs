//! The folders of a library, and the sweep that brings a remembered tree up to date.
//!
//! A folder's stamp changes when an entry is added, removed or renamed, and a file's when it is
//! edited. So one `stat` of each folder and each skill file finds every change, and only changed
//! folders are listed. A first scan is a sweep with nothing remembered.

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

use super::file_status::{self, ABSENT, Parent, UNSETTLED};
use crate::library::MAX_DEPTH;
use crate::skill::{self, SKIPPED_FOLDERS};

/// Starting threads costs more than listing fewer folders does.
const MANY: usize = 128;

/// A folder, or a link that may become one. A tree is a list of them, level by level.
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

/// What the index has made of a skill file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Slot {
    Unread,
    /// It could not be read, and is tried again on each sweep.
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

/// What was seen at one folder.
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
    /// Where `old` may be out of date, if that is known.
    pub changed: Option<HashSet<u32>>,
    pub observer: &'o dyn Observer,
}

impl<'a> TreeScan<'a, '_> {
    /// The tree as it is now. Files that are unchanged keep their slots.
    pub fn run(&self) -> Vec<LibraryFolder<'a>> {
        let (root, now) = (Parent::open(self.root), file_status::now());
        let mut tree = Vec::with_capacity(self.old.len());
        tree.push(LibraryFolder { name: ".".into(), ..LibraryFolder::default() });
        // For each folder of the new tree, its position in the old one.
        let mut was = vec![self.old.first().map(|_| 0)];
        // A link to a folder above the library would bring in the user's whole disk.
        let real = dunce::canonicalize(self.root).unwrap_or_default();
        let identity = |dir: &Path| Some(root.as_ref().ok()?.status(dir.to_str()?, now).ok()?.identity);
        let mut seen: HashSet<u64> = real.ancestors().skip(1).filter_map(identity).collect();
        let mut level = 0..1;
        for depth in 0..=MAX_DEPTH {
            let stale: Vec<usize> = level.clone().filter(|&at| self.trusted(was[at]).is_none()).collect();
            let look = |&at: &usize| {
                let (path, old) = (folder_path(&tree, at), was[at].map(|old| &self.old[old as usize]));
                let root = root.as_ref().map_err(|error| io::Error::from(error.kind()));
                root.and_then(|root| self.look(root, &path, old, now))
                    .unwrap_or_else(|error| self.unreadable(&path, &error))
            };
            let looks: Vec<FolderScan> = if stale.len() < MANY {
                stale.iter().map(look).collect()
            } else {
                stale.par_iter().map(look).collect()
            };
            let mut looks = looks.into_iter();
            for at in level.clone() {
                let look = self.trusted(was[at]).map(|old| self.recall(old)).or_else(|| looks.next());
                let FolderScan { stamp, identity, skill, children } =
                    look.expect("a look at each stale folder");
                let is_alias = identity.is_some_and(|identity| !seen.insert(identity));
                let first = tree.len() as u32;
                if depth == MAX_DEPTH && !is_alias && !children.is_empty() {
                    let why = format_args!("it is more than {MAX_DEPTH} folders deep");
                    self.skip(&(folder_path(&tree, at) + &children[0].0), why);
                }
                for (name, old) in children.into_iter().filter(|_| !is_alias && depth < MAX_DEPTH) {
                    tree.push(LibraryFolder { name, parent: at as u32, ..LibraryFolder::default() });
                    was.push(old);
                }
                let (children, skill) = (first..tree.len() as u32, skill.filter(|_| !is_alias));
                tree[at] = LibraryFolder {
                    stamp,
                    identity,
                    is_alias,
                    children,
                    skill,
                    ..std::mem::take(&mut tree[at])
                };
            }
            level = level.end..tree.len();
        }
        tree
    }

    /// An old folder that needs no look. An alias does, since it may now be the only way in.
    fn trusted(&self, old: Option<u32>) -> Option<&LibraryFolder<'a>> {
        let old = old.filter(|old| self.changed.as_ref().is_some_and(|changed| !changed.contains(old)))?;
        Some(&self.old[old as usize]).filter(|old| !old.is_alias)
    }

    fn recall(&self, old: &LibraryFolder<'a>) -> FolderScan<'a> {
        let children = old.children.clone().map(|at| (self.old[at as usize].name.clone(), Some(at)));
        let children = children.collect();
        FolderScan { stamp: old.stamp, identity: old.identity, skill: old.skill.clone(), children }
    }

    fn look(
        &self,
        root: &Parent,
        path: &str,
        old: Option<&LibraryFolder>,
        now: Duration,
    ) -> io::Result<FolderScan<'a>> {
        let status = root.status(path.strip_suffix('/').unwrap_or("."), now)?;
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
            let (stamp, slot) = self.look_at_file(root, &path, old, now).unwrap_or_else(|error| {
                self.skip(&path, error);
                (UNSETTLED, Slot::Failed)
            });
            SkillFile { name: name.into(), stamp, slot }
        });
        Ok(FolderScan { stamp: status.stamp, identity: Some(status.identity), skill, children })
    }

    fn look_at_file(
        &self,
        root: &Parent,
        path: &str,
        old: Option<&SkillFile>,
        now: Duration,
    ) -> io::Result<(u64, Slot)> {
        let file = root.status(path, now)?;
        if !file.is_file || file.size > skill::FILE_LIMIT {
            return Err(io::Error::other("not a file of at most 4 MiB"));
        }
        let slot = match old {
            Some(old) if old.slot == Slot::Failed => {
                std::fs::File::open(self.root.join(path)).map(|_| Slot::Unread)?
            }
            Some(old) if old.stamp == file.stamp && old.stamp != UNSETTLED => old.slot,
            _ => Slot::Unread,
        };
        Ok((file.stamp, slot))
    }

    /// A link that leads nowhere is not worth a word. Anything else is, and is tried again each time.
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
