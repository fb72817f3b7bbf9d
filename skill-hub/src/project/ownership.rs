//! Whether a folder among the project's skills is a library's own, which no command may change.
//!
//! It is if it holds a library, or a skill that a library links to, or if it lies inside a library. A copy that
//! was pulled from elsewhere stays ours even there, since a project may itself be a library.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Entry, Project, history};
use crate::Hub;
use crate::index::{Catalog, Found};
use crate::library::{Source, known};
use crate::skill::bundle::{self, Bundle};
use crate::skill::{self, FILE_NAME, Skill};

fn real(path: &Path) -> Option<PathBuf> {
    dunce::canonicalize(path).ok()
}

/// Whether `dir` is the very folder of `skill`, by whatever links the two are reached.
pub fn is_folder_of(dir: &Path, skill: &Found) -> bool {
    let file = skill.path();
    let homes = [file.parent().and_then(real), real(&file).and_then(|file| Some(file.parent()?.into()))];
    real(dir).is_some_and(|dir| homes.contains(&Some(dir)))
}

/// Notes the library that `skill` is taken from, so that its folders stay safe when it is no longer in use.
pub fn note_source(hub: &Hub, skill: &Found) {
    if !skill.library.is_snapshot() {
        known::note(hub, &skill.library.root);
        let root = real(&skill.library.root).unwrap_or_default();
        if let Some(dir) =
            real(&skill.path()).as_deref().and_then(Path::parent).filter(|dir| !dir.starts_with(root))
        {
            known::note(hub, dir);
        }
    }
}

pub struct Ownership<'a> {
    hub: &'a Hub<'a>,
    catalog: &'a Catalog,
    current: Vec<PathBuf>,
    noted: Vec<PathBuf>,
}

impl<'a> Ownership<'a> {
    pub fn new(hub: &'a Hub, catalog: &'a Catalog) -> Result<Self> {
        let mut current = known::current(hub)?;
        current.extend(catalog.libraries.iter().map(|library| library.root.clone()));
        Ok(Self { hub, catalog, current, noted: known::noted(hub) })
    }

    /// The library that owns `folder`, whose files are `local`, against a change that may be `forced`.
    pub fn owner(
        &self,
        project: &Project,
        folder: &str,
        local: &Bundle,
        forced: bool,
    ) -> Result<Option<PathBuf>> {
        let place = project.dir.join(folder);
        let Some(dir) = real(&place) else { return Ok(None) };
        let entry = project.manifest.skills.iter().find(|entry| entry.folder() == folder);
        if let Some(root) = self.pulled_onto_itself(&place, &dir, entry) {
            return Ok(Some(root));
        }
        let is_copy = !place.is_symlink() && (entry.is_some() || project.receipts.contains_key(folder));
        let owns_now = |root: &Path| {
            // The edits that --force discards may be work on the library, unless that is just the whole project.
            let stays_ours = is_copy && (!forced || self.hub.places.project.starts_with(root));
            root.starts_with(&dir) || (dir.starts_with(root) && !stays_ours)
        };
        let owned_once = |root: &Path| if dir.starts_with(root) { !is_copy } else { root.starts_with(&dir) };
        let first = |roots: &[PathBuf], owns: &dyn Fn(&Path) -> bool| {
            roots.iter().find(|root| real(root).is_some_and(|root| owns(&root))).cloned()
        };
        match first(&self.current, &owns_now).or_else(|| first(&self.noted, &owned_once)) {
            None => self.linking_to(&dir, local),
            root => Ok(root),
        }
    }

    /// The library in which `dir` is its own entry's source. The first release made such entries.
    fn pulled_onto_itself(&self, place: &Path, dir: &Path, entry: Option<&Entry>) -> Option<PathBuf> {
        let was_pulled_from = |root: &&Path| history::knows(self.hub, root, &bundle::relative(root, place));
        let Some(entry) = entry else { return place.ancestors().find(was_pulled_from).map(Into::into) };
        let holds_it = |root: &PathBuf| {
            real(&root.join(entry.path.as_deref().unwrap_or_default())).as_deref() == Some(dir)
        };
        if !entry.source.starts_with("folder:") {
            return Some(self.hub.places.resolve(&entry.source)).filter(holds_it);
        }
        let around = place.ancestors().filter(was_pulled_from).map(PathBuf::from);
        let roots = self.current.iter().chain(&self.noted).cloned().chain(around);
        roots.filter(|root| Source::Folder(root.clone()).public() == entry.source).find(holds_it)
    }

    /// The library that reaches a skill file in `dir` through a link.
    fn linking_to(&self, dir: &Path, local: &Bundle) -> Result<Option<PathBuf>> {
        for (path, file) in &local.files {
            let path = dir.join(path);
            if path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(FILE_NAME))
                && let Ok(Skill { name, .. }) = Skill::parse(&skill::text(&file.bytes), &path)
                && let Some(linked) = self.catalog.named(&name)?.iter().find(|skill| {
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
