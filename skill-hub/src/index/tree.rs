//! The folders of a library, and the sweep that brings a remembered tree up to date.
//!
//! A folder's stamp changes when an entry is added, removed or renamed, and a file's when it is
//! edited. So one `stat` of each folder and each skill file finds every change, and only changed
//! folders are listed. A first scan is a sweep with nothing remembered.

use std::borrow::Cow;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use shared::Observer;

use super::stamp::{self, Parent, Status, UNSETTLED};
use crate::library::{MAX_DEPTH, SKIPPED_FOLDERS};
use crate::skill;

/// Siblings that one thread looks at through one open parent.
const BATCH: usize = 256;

/// A folder, or a link that may become one. A tree is a list of them, level by level.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Folder<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    parent: u32,
    stamp: u64,
    /// Another path reached the same folder first, so nothing is listed under this one.
    is_alias: bool,
    children: Range<u32>,
    #[serde(borrow)]
    pub skill: Option<SkillFile<'a>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SkillFile<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    stamp: u64,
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
        segment: u32,
        doc: u32,
    },
}

/// The path of a folder from the library's root, ending in `/` unless it is the root.
fn folder_path(tree: &[Folder], at: usize) -> String {
    if at == 0 { String::new() } else { folder_path(tree, tree[at].parent as usize) + &tree[at].name + "/" }
}

/// The path of a folder's skill file from the library's root.
pub fn skill_path(tree: &[Folder], at: usize) -> String {
    folder_path(tree, at) + tree[at].skill.as_ref().map_or("", |file| &file.name)
}

/// What was seen at one folder.
#[derive(Default)]
struct Look<'a> {
    stamp: u64,
    identity: Option<u64>,
    skill: Option<SkillFile<'a>>,
    /// Its subfolders, unless they are as remembered.
    listed: Option<Vec<String>>,
}

pub struct Sweep<'a, 'o> {
    pub root: &'o Path,
    pub old: &'o [Folder<'a>],
    pub observer: &'o dyn Observer,
}

impl<'a> Sweep<'a, '_> {
    /// The tree as it is now. Files that are unchanged keep their slots.
    pub fn run(&self) -> Vec<Folder<'a>> {
        let now = stamp::now();
        let mut tree = Vec::with_capacity(self.old.len());
        tree.push(Folder { name: ".".into(), ..Folder::default() });
        // For each folder of the new tree, its entry in the old one.
        let mut was = vec![self.old.first()];
        let mut seen =
            HashSet::with_capacity_and_hasher(self.old.len(), foldhash::fast::RandomState::default());
        let mut level = 0..1;
        for depth in 0..=MAX_DEPTH {
            let looks = self.look_at_level(&tree, &was, level.clone(), now);
            for (at, mut look) in level.clone().zip(looks.into_iter().flatten()) {
                let is_alias = look.identity.is_some_and(|identity| !seen.insert(identity));
                if !is_alias && was[at].is_some_and(|old| old.is_alias) {
                    look = self.look_at_batch(&tree, &[None], at..at + 1, now).remove(0);
                }
                let first = tree.len() as u32;
                if !is_alias && depth < MAX_DEPTH {
                    let known = was[at].map_or(&[][..], |old| {
                        &self.old[old.children.start as usize..old.children.end as usize]
                    });
                    for (name, old) in children(known, look.listed) {
                        tree.push(Folder { name, parent: at as u32, ..Folder::default() });
                        was.push(old);
                    }
                }
                let children = first..tree.len() as u32;
                let folder = &mut tree[at];
                (folder.stamp, folder.is_alias, folder.children) = (look.stamp, is_alias, children);
                folder.skill = look.skill.filter(|_| !is_alias);
            }
            level = level.end..tree.len();
        }
        tree
    }

    fn look_at_level(
        &self,
        tree: &[Folder],
        was: &[Option<&Folder<'a>>],
        level: Range<usize>,
        now: Duration,
    ) -> Vec<Vec<Look<'a>>> {
        let mut start = level.start;
        let batches = tree[level.clone()]
            .chunk_by(|a, b| a.parent == b.parent)
            .flat_map(|siblings| siblings.chunks(BATCH));
        let batches: Vec<Range<usize>> = batches
            .map(|batch| {
                start += batch.len();
                start - batch.len()..start
            })
            .collect();
        let look = |batch: Range<usize>| self.look_at_batch(tree, &was[batch.clone()], batch, now);
        // Starting threads costs more than a small level does.
        if level.len() < BATCH {
            batches.into_iter().map(look).collect()
        } else {
            batches.into_par_iter().map(look).collect()
        }
    }

    fn look_at_batch(
        &self,
        tree: &[Folder],
        was: &[Option<&Folder<'a>>],
        batch: Range<usize>,
        now: Duration,
    ) -> Vec<Look<'a>> {
        let path = self.root.join(folder_path(tree, tree[batch.start].parent as usize));
        let parent = Parent::open(&path);
        let look = |(folder, old): (&Folder, Option<&Folder<'a>>)| {
            let looked = match &parent {
                Ok(parent) => Place { parent, path: &path, name: &folder.name, now }.look(old, self.observer),
                Err(error) => Err(error.kind().into()),
            };
            looked.unwrap_or_else(|error| {
                let place = path.join(&*folder.name);
                if error.kind() != io::ErrorKind::NotFound && (place.is_dir() || !place.is_symlink()) {
                    self.observer.warn(&format!("skipped {}: {error}", place.display()));
                }
                Look { listed: Some(Vec::new()), ..Look::default() }
            })
        };
        tree[batch].iter().zip(was.iter().copied()).map(look).collect()
    }
}

/// A folder's subfolders, each with its old entry.
fn children<'a, 'o>(
    known: &'o [Folder<'a>],
    listed: Option<Vec<String>>,
) -> Vec<(Cow<'a, str>, Option<&'o Folder<'a>>)> {
    let Some(names) = listed else { return known.iter().map(|old| (old.name.clone(), Some(old))).collect() };
    let known: HashMap<&str, &Folder> = known.iter().map(|old| (&*old.name, old)).collect();
    names
        .into_iter()
        .map(|name| {
            let old = known.get(&*name).copied();
            (name.into(), old)
        })
        .collect()
}

/// One folder about to be looked at: `name` in the open `parent`, which is at `path`.
struct Place<'p> {
    parent: &'p Parent,
    path: &'p Path,
    name: &'p str,
    now: Duration,
}

impl Place<'_> {
    fn look<'a>(&self, old: Option<&Folder<'a>>, observer: &dyn Observer) -> io::Result<Look<'a>> {
        let status = self.parent.status(self.name, self.now)?;
        if !status.is_dir {
            return Err(io::ErrorKind::NotFound.into());
        }
        let old_file = old.and_then(|old| old.skill.as_ref());
        let (listed, file_name) =
            if old.is_some_and(|old| old.stamp == status.stamp && old.stamp != UNSETTLED) {
                (None, old_file.map(|file| file.name.clone()))
            } else {
                let (folders, file_name) = list(&self.path.join(self.name), observer)?;
                (Some(folders), file_name.map(Cow::Owned))
            };
        let skill = file_name.map(|name| {
            let relative = [self.name, "/", &name].concat();
            let old = old_file.filter(|old| old.name == name);
            let found = self.parent.status(&relative, self.now);
            let (stamp, slot) = found
                .and_then(|file| slot(&file, old, || self.path.join(&relative)))
                .unwrap_or_else(|error| {
                    observer.warn(&format!("skipped {}: {error}", self.path.join(&relative).display()));
                    (UNSETTLED, Slot::Failed)
                });
            SkillFile { name, stamp, slot }
        });
        Ok(Look { stamp: status.stamp, identity: Some(status.identity), skill, listed })
    }
}

fn slot(file: &Status, old: Option<&SkillFile>, path: impl Fn() -> PathBuf) -> io::Result<(u64, Slot)> {
    if !file.is_file || file.size > skill::FILE_LIMIT {
        return Err(io::Error::other("not a file of at most 4 MiB"));
    }
    let slot = match old {
        Some(old) if old.slot == Slot::Failed => std::fs::File::open(path()).map(|_| Slot::Unread)?,
        Some(old) if old.stamp == file.stamp && old.stamp != UNSETTLED => old.slot,
        _ => Slot::Unread,
    };
    Ok((file.stamp, slot))
}

/// A folder's subfolders and links in name order, and the name of its skill file.
fn list(path: &Path, observer: &dyn Observer) -> io::Result<(Vec<String>, Option<String>)> {
    let (mut folders, mut file) = (Vec::new(), None::<String>);
    for entry in std::fs::read_dir(path)? {
        let entry = entry?;
        let kind = entry.file_type()?;
        match entry.file_name().into_string() {
            // Capitals sort first, so the exact name wins.
            Ok(name) if !kind.is_dir() && name.eq_ignore_ascii_case(skill::FILE_NAME) => {
                file = file.into_iter().chain([name]).min();
            }
            Ok(name) if (kind.is_dir() || kind.is_symlink()) && !SKIPPED_FOLDERS.contains(&&*name) => {
                folders.push(name);
            }
            Err(_) if kind.is_dir() => {
                observer.warn(&format!("skipped {}: the name is not UTF-8", entry.path().display()));
            }
            _ => {}
        }
    }
    folders.sort_unstable();
    Ok((folders, file))
}
