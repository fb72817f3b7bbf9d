//! Decides whether a folder in the install folder belongs to a library, in which case no command may change it.
//!
//! It does if it contains a library or a target of a library's link, or lies inside a library. A project may
//! itself be a library, so a pulled copy inside one still counts as a copy while its source exists.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use anyhow::Result;
use walkdir::WalkDir;

use super::{Installation, ManifestEntry, version_history};
use crate::Hub;
use crate::index::{LibrarySkill, SkillIndex};
use crate::library::{LibrarySource, MAX_DEPTH, known_folders};
use crate::skill::bundle::{self, Bundle};
use crate::skill::{self, FILE_NAME, Skill};

fn real(path: &Path) -> Option<PathBuf> {
    dunce::canonicalize(path).ok()
}

/// Whether `dir` is the folder of `skill` itself, once the links to both are resolved.
pub fn is_folder_of(dir: &Path, skill: &LibrarySkill) -> bool {
    let file = skill.path();
    let homes = [file.parent().and_then(real), real(&file).and_then(|file| Some(file.parent()?.into()))];
    real(dir).is_some_and(|dir| homes.contains(&Some(dir)))
}

/// Remembers the library of `skill`, so that its folders stay protected after it is no longer configured.
pub fn remember_source(hub: &Hub, skill: &LibrarySkill) {
    if !skill.library.is_snapshot() {
        known_folders::remember(hub, &skill.library.root);
        let root = real(&skill.library.root).unwrap_or_default();
        let file = real(&skill.path());
        if let Some(dir) = file.as_deref().and_then(Path::parent).filter(|dir| !dir.starts_with(root)) {
            known_folders::remember(hub, dir);
        }
    }
}

fn link_targets(root: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = WalkDir::new(root).max_depth(2 * MAX_DEPTH).into_iter();
    let entries = entries.filter_entry(|entry| !skill::is_skipped(entry));
    entries.flatten().filter(walkdir::DirEntry::path_is_symlink).filter_map(|link| real(link.path()))
}

pub struct Ownership<'a> {
    hub: &'a Hub<'a>,
    index: &'a SkillIndex,
    current: Vec<PathBuf>,
    earlier: Vec<PathBuf>,
    /// The target of each link in a library folder, with that library.
    links: OnceCell<Vec<(PathBuf, PathBuf)>>,
}

impl<'a> Ownership<'a> {
    pub fn new(hub: &'a Hub, index: &'a SkillIndex) -> Result<Self> {
        let mut current = known_folders::current(hub)?;
        current.extend(index.libraries.iter().map(|library| library.root.clone()));
        Ok(Self { hub, index, current, earlier: known_folders::remembered(hub), links: OnceCell::new() })
    }

    /// The library that owns `folder`, whose files are `local`. A `forced` change is checked more strictly.
    pub fn owner(
        &self,
        installation: &Installation,
        folder: &str,
        local: &Bundle,
        forced: bool,
    ) -> Result<Option<PathBuf>> {
        let path = installation.folder.dir.join(folder);
        let Some(dir) = real(&path) else { return Ok(None) };
        let entry = installation.manifest.skills.iter().find(|entry| entry.folder() == folder);
        if let Some(root) = self.pulled_onto_itself(&path, &dir, entry) {
            return Ok(Some(root));
        }
        let is_copy = !path.is_symlink()
            && (entry.is_some() || installation.receipts.contains_key(folder))
            && self.source_exists(&dir, folder, entry)?;
        let owns_now = |root: &Path| {
            // Under --force, a pulled copy inside a library counts as the library's, since its edits may be
            // work on that library. The exception is a library that contains the whole project.
            let is_managed_copy = is_copy && (!forced || self.hub.places.project.starts_with(root));
            root.starts_with(&dir) || (dir.starts_with(root) && !is_managed_copy)
        };
        let owned_earlier =
            |root: &Path| if dir.starts_with(root) { !is_copy } else { root.starts_with(&dir) };
        let first = |roots: &[PathBuf], owns: &dyn Fn(&Path) -> bool| {
            roots.iter().find(|root| real(root).is_some_and(|root| owns(&root))).cloned()
        };
        if let Some(root) = first(&self.current, &owns_now).or_else(|| first(&self.earlier, &owned_earlier)) {
            return Ok(Some(root));
        }
        // Finding every link means walking the libraries, so do it only if the user's files could be deleted.
        let is_as_pulled =
            || local.unmanaged.is_empty() && entry.is_some_and(|it| it.files == local.hashes());
        let may_lose_files = forced && !path.is_symlink() && !is_as_pulled();
        Ok(self.linking_to(&dir, local)?.or_else(|| may_lose_files.then(|| self.linking_into(&dir))?))
    }

    /// Whether the skill that was pulled into `dir` still exists somewhere else.
    fn source_exists(&self, dir: &Path, folder: &str, entry: Option<&ManifestEntry>) -> Result<bool> {
        let mut others = self.index.named(entry.map_or(folder, ManifestEntry::library_name))?;
        others.retain(|skill| !is_folder_of(dir, skill));
        let Some(entry) = entry else { return Ok(!others.is_empty()) };
        let location =
            PathBuf::from(version_history::last_location(self.hub, entry).unwrap_or(entry.source.clone()));
        let is_source =
            |skill: &LibrarySkill| entry.id == Some(skill.id()) || entry.is_located_at(self.hub, skill);
        let is_outside = |file: PathBuf| real(&file).is_some_and(|file| !file.starts_with(dir));
        Ok(LibrarySource::from_public(&entry.source).is_some()
            || others.iter().any(is_source)
            || (location.is_absolute() && skill::file_in(&location).is_some_and(is_outside)))
    }

    /// The library outside `dir` that has a link to anything in it.
    fn linking_into(&self, dir: &Path) -> Option<PathBuf> {
        let links = self.links.get_or_init(|| {
            let folders = self.index.libraries.iter().filter(|library| !library.is_snapshot());
            let roots = folders.filter_map(|library| real(&library.root));
            roots.flat_map(|root| link_targets(&root).map(move |target| (target, root.clone()))).collect()
        });
        let link = links.iter().find(|(target, root)| target.starts_with(dir) && !dir.starts_with(root));
        link.map(|(_, root)| root.clone())
    }

    /// The library in which `dir` is the source of its own entry. Version 0.1.0 could pull a skill onto itself.
    fn pulled_onto_itself(&self, path: &Path, dir: &Path, entry: Option<&ManifestEntry>) -> Option<PathBuf> {
        let was_pulled_from =
            |root: &&Path| version_history::was_pulled_from(self.hub, root, &bundle::relative(root, path));
        let Some(entry) = entry else { return path.ancestors().find(was_pulled_from).map(Into::into) };
        let holds_it = |root: &PathBuf| {
            real(&root.join(entry.path.as_deref().unwrap_or_default())).as_deref() == Some(dir)
        };
        if !entry.source.starts_with("folder:") {
            return Some(self.hub.places.resolve(&entry.source)).filter(holds_it);
        }
        let around = path.ancestors().filter(was_pulled_from).map(PathBuf::from);
        let roots = self.current.iter().chain(&self.earlier).cloned().chain(around);
        roots.filter(|root| LibrarySource::Folder(root.clone()).public() == entry.source).find(holds_it)
    }

    /// The library that reaches a skill file in `dir` through a link.
    fn linking_to(&self, dir: &Path, local: &Bundle) -> Result<Option<PathBuf>> {
        for (path, file) in &local.files {
            let path = dir.join(path);
            if path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(FILE_NAME))
                && let Ok(Skill { name, .. }) = Skill::parse(&skill::text(&file.bytes), &path)
                && let Some(linked) = self.index.named(&name)?.iter().find(|skill| {
                    real(&skill.path()).as_ref() == Some(&path)
                        && real(&skill.library.root).is_some_and(|root| !dir.starts_with(root))
                })
            {
                return Ok(Some(linked.library.root.clone()));
            }
        }
        Ok(None)
    }
}
