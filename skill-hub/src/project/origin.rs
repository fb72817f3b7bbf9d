//! The link between a library's skill and a manifest's entry, in terms that hold on any machine.

use std::path::{Path, PathBuf};

use anyhow::Result;
use shared::observer::Silent;
use shared::{Problem, clock, text};

use super::{Entry, history};
use crate::Hub;
use crate::index::{Catalog, Found};
use crate::library::{Source, known};
use crate::skill::bundle::{self, Bundle, Hashes};
use crate::skill::{FILE_NAME, Ignores, folder_name};

/// A skill's `source` and `path` as a manifest has them.
fn origin(hub: &Hub, skill: &Found) -> (String, String) {
    let root = &skill.library.root;
    match &skill.library.pin {
        Some(pin) => {
            (pin.source.public(), format!("{}/{}", pin.subfolder, skill.folder()).trim_matches('/').into())
        }
        None if root.starts_with(&hub.places.project) => {
            (format!("./{}", bundle::relative(&hub.places.project, root)), skill.folder().into())
        }
        None => (Source::Folder(root.clone()).public(), skill.folder().into()),
    }
}

/// Where a library has `skill`, for a message.
pub fn shown_origin(hub: &Hub, skill: &Found) -> String {
    match &skill.library.pin {
        Some(pin) => format!("{} ({})", pin.source.shown(), origin(hub, skill).1),
        None => hub.places.show(&skill.library.root.join(skill.folder())),
    }
}

impl Entry {
    /// The entry for `skill`, whose files as installed are `files`, in place of `old` if there is one.
    pub(super) fn pin(hub: &Hub, skill: &Found, files: &Bundle, old: Option<&Entry>) -> Self {
        let ((source, path), name, files) = (origin(hub, skill), skill.record.name.clone(), files.hashes());
        let dir = old.map_or_else(|| folder_name(&name, "skill"), |old| old.folder().into());
        let entry = Self {
            source,
            pulled_at: old.map(|old| old.pulled_at.clone()).unwrap_or_default(),
            path: Some(path),
            id: Some(skill.id()),
            revision: skill.library.pin.as_ref().map(|pin| pin.revision.clone()),
            reference: skill.library.pin.as_ref().and_then(|pin| pin.reference.clone()),
            dir: (dir != name).then_some(dir),
            hash: Some(bundle::digest(&files)),
            other: old.map(|old| old.other.clone()).unwrap_or_default(),
            files,
            name,
        };
        if Some(&entry) == old { entry } else { Self { pulled_at: clock::now(), ..entry } }
    }

    /// Whether `skill`, which `next` pins, is this entry's skill in some version, and not another of its name.
    pub(super) fn continues_as(
        &self,
        hub: &Hub,
        catalog: &Catalog,
        skill: &Found,
        next: &Self,
    ) -> Result<bool> {
        let is_in_place = self.path.is_none() || (&self.source, &self.path) == (&next.source, &next.path);
        Ok(self.hash == next.hash
            || (is_in_place
                && self.upstream(hub, catalog)?.is_some_and(|upstream| upstream.path() == skill.path())
                && (history::held(hub, skill, self) || self.known_folder(hub).is_none())))
    }

    /// The library folder on this machine that was seen to hold what this pins.
    fn known_folder(&self, hub: &Hub) -> Option<PathBuf> {
        let path = self.path.as_deref().filter(|_| self.source.starts_with("folder:"))?;
        let is_named = |root: &PathBuf| Source::Folder(root.clone()).public() == self.source;
        let mut roots = known::noted(hub).into_iter().filter(is_named);
        Some(roots.find(|root| history::folder_held(hub, root, path, self))?.join(path))
            .filter(|dir| dir.exists())
    }

    /// Where this was pulled from, for a message.
    pub(super) fn shown_origin(&self, hub: &Hub, catalog: &Catalog) -> Result<String> {
        let upstream = self.upstream(hub, catalog)?.filter(|skill| history::held(hub, skill, self));
        let path = self.path.as_deref().filter(|path| !path.is_empty()).map(|path| format!(" ({path})"));
        Ok(match (upstream, self.known_folder(hub)) {
            (Some(skill), _) => shown_origin(hub, &skill),
            (_, Some(dir)) => hub.places.show(&dir),
            _ => text::one_line(&format!("{}{}", self.source, path.unwrap_or_default()), 300),
        })
    }

    /// The skill that this was pulled from, as its library has it now, or unchanged in another place.
    /// Where that is in doubt there is none: an update must never bring another skill of the name.
    pub fn upstream<'a>(&self, hub: &Hub, catalog: &'a Catalog) -> Result<Option<Found<'a>>> {
        let namesakes = catalog.named(&self.name)?;
        let Some(path) = &self.path else {
            return Ok(namesakes
                .into_iter()
                .find(|skill| skill.path().parent() == Some(Path::new(&self.source))));
        };
        let in_source: Vec<&Found> =
            namesakes.iter().filter(|skill| origin(hub, skill).0 == self.source).collect();
        // Two library folders can have one name, so even a place can hold several skills.
        let in_place: Vec<&Found> =
            in_source.iter().copied().filter(|skill| origin(hub, skill).1 == *path).collect();
        let witnessed =
            in_place.iter().copied().find(|skill| in_place.len() > 1 && history::held(hub, skill, self));
        let is_as_pulled = |skill: &&Found| self.id == Some(skill.id());
        let only = in_place
            .first()
            .copied()
            .filter(|first| in_place.iter().all(|skill| skill.fingerprint == first.fingerprint));
        // A teammate's copy of a local library may have another name.
        let is_local = self.source.starts_with("folder:") || self.source.starts_with("repository:");
        let elsewhere = || namesakes.iter().find(is_as_pulled).filter(|_| is_local);
        let moved = || in_source.iter().copied().find(is_as_pulled);
        Ok(witnessed
            .or(in_place.iter().copied().find(is_as_pulled))
            .or(only)
            .or_else(moved)
            .or_else(elsewhere)
            .cloned())
    }
}

/// The files of the skill at `file` in the library at `root`, as they lie there.
pub fn read(hub: &Hub, file: &Path, root: &Path, ignores: Ignores) -> Result<Bundle> {
    // The project's own skills may be a stranger's, and so may the choice of a library around them.
    let project = &hub.places.project;
    let is_around = project.starts_with(dunce::canonicalize(root)?)
        && dunce::canonicalize(file.parent().unwrap_or(root))?.starts_with(project);
    Bundle::of_library(file, if is_around { project } else { root }, ignores, hub.observer)
}

/// A library's skill as it would be installed, and whether Pi needed it repaired.
pub fn prepare(hub: &Hub, skill: &Found) -> Result<(Bundle, bool)> {
    prepare_at(hub, &skill.path(), &skill.library.root, skill.ignores())
}

/// As [`prepare`], for the skill at `file` in the library at `root`.
pub fn prepare_at(hub: &Hub, file: &Path, root: &Path, ignores: Ignores) -> Result<(Bundle, bool)> {
    let mut files = read(hub, file, root, ignores)?;
    let repaired = files.make_loadable(file)?;
    if files.files.get(FILE_NAME).is_some_and(|main| str::from_utf8(&main.bytes).is_err()) {
        hub.observer
            .warn(&format!("{} is not UTF-8, so a model will read it garbled; convert it", file.display()));
    }
    Ok((files, repaired))
}

/// The files that Git LFS left as stand-ins for their content, apart from those that `pinned` has accepted.
pub fn lfs_pointers<'a>(files: &'a Bundle, pinned: Option<&Entry>) -> Vec<&'a str> {
    let is_new = |(path, file): &(&String, &bundle::File)| {
        file.bytes.starts_with(b"version https://git-lfs.github.com/spec/")
            && pinned.is_none_or(|pinned| pinned.files.get(*path) != Some(&file.hash()))
    };
    files.files.iter().filter(is_new).map(|(path, _)| &**path).collect()
}

/// Refuses the files of the skill `name` if they have such a stand-in.
pub fn refuse_pointers(name: &str, files: &Bundle, pinned: Option<&Entry>) -> Result<(), Problem> {
    let Some(path) = lfs_pointers(files, pinned).into_iter().next() else { return Ok(()) };
    Err(Problem::new("unavailable", format!("{name} is incomplete: {path} is only a Git LFS pointer")).hint(
        "clone the library with Git LFS, and add that folder in its place; `skill-hub pull --force` takes the pointer",
    ))
}

/// The folder that pi-skill-hub copied for `entry`, as it is now. Only to compare with `local`.
pub fn unpinned_source(entry: &Entry, local: &Hashes) -> Option<Bundle> {
    let dir = Path::new(&entry.source);
    let file = Some(dir.join(FILE_NAME)).filter(|file| dir.is_absolute() && file.is_file())?;
    Bundle::of_library(&file, dir, Ignores::in_folder(&file, dir).except(local), &Silent).ok()
}
