//! Matches manifest entries with library skills, by source names and paths that are valid on any machine.

use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;
use shared::observer::Silent;
use shared::{Problem, clock, text};

use super::{ManifestEntry, version_history};
use crate::Hub;
use crate::index::{LibrarySkill, SkillIndex};
use crate::library::{Library, LibrarySource, Pin};
use crate::skill::bundle::{self, Bundle, Hashes};
use crate::skill::{self, FILE_NAME, Ignores, folder_name};

/// A skill's `source` and `path` as a manifest has them.
fn origin(hub: &Hub, skill: &LibrarySkill) -> (String, String) {
    let root = &skill.library.root;
    match &skill.library.pin {
        Some(pin) => {
            (pin.source.public(), format!("{}/{}", pin.subfolder, skill.folder()).trim_matches('/').into())
        }
        None => (folder_source(hub, root), skill.folder().into()),
    }
}

/// The library folder `root` as a manifest's `source`.
pub fn folder_source(hub: &Hub, root: &Path) -> String {
    if hub.is_versioned_with_manifest(root) {
        format!("./{}", bundle::relative(&hub.places.project, root))
    } else {
        LibrarySource::Folder(root.into()).public()
    }
}

/// Where a library has `skill`: a folder's full path, or a source with the path in it.
pub fn location(hub: &Hub, skill: &LibrarySkill) -> String {
    match &skill.library.pin {
        Some(pin) if origin(hub, skill).1.is_empty() => pin.source.shown(),
        Some(pin) => format!("{} ({})", pin.source.shown(), origin(hub, skill).1),
        None => skill.path().parent().unwrap_or(&skill.library.root).display().to_string(),
    }
}

impl ManifestEntry {
    /// Makes the entry that pins `skill` with the installed `files`. It replaces `old`, if there is one,
    /// and keeps its folder, its agents and a name that the user gave.
    pub(super) fn pin(hub: &Hub, skill: &LibrarySkill, files: &Bundle, old: Option<&ManifestEntry>) -> Self {
        let ((source, path), files) = (origin(hub, skill), files.hashes());
        let renamed = old.filter(|old| old.source_name.is_some());
        let name = renamed.map_or(&skill.record.name, |old| &old.name).clone();
        let dir = old.map_or_else(|| folder_name(&name, "skill"), |old| old.folder().into());
        let entry = Self {
            source,
            pulled_at: old.map(|old| old.pulled_at.clone()).unwrap_or_default(),
            source_name: renamed.map(|_| skill.record.name.clone()),
            agents: old.map(|old| old.agents.clone()).unwrap_or_default(),
            path: Some(path),
            id: Some(skill.id()),
            revision: skill.library.pin.as_ref().map(|pin| pin.revision.clone()),
            reference: skill.library.pin.as_ref().and_then(|pin| pin.reference.clone()),
            dir: (dir != name).then_some(dir),
            hash: Some(bundle::folder_hash(&files)),
            other: old.map(|old| old.other.clone()).unwrap_or_default(),
            files,
            name,
        };
        if Some(&entry) == old { entry } else { Self { pulled_at: clock::now(), ..entry } }
    }

    /// Whether `skill` is a version of this entry's skill, rather than another of the same name.
    pub(super) fn came_from(&self, hub: &Hub, index: &SkillIndex, skill: &LibrarySkill) -> Result<bool> {
        Ok((self.path.is_none() || self.is_located_at(hub, skill))
            && self.upstream(hub, index)?.is_some_and(|upstream| upstream.path() == skill.path()))
    }

    /// Whether `skill` is in this entry's library, and either is at the recorded path or may have moved,
    /// because no skill is at that path any more.
    pub(super) fn is_located_at(&self, hub: &Hub, skill: &LibrarySkill) -> bool {
        let ((source, path), Some(recorded)) = (origin(hub, skill), &self.path) else { return false };
        let is_at_path = path == *recorded;
        // Several libraries can share a name such as `folder:skills`. Such a name is trusted only for a pin
        // from another machine, since our own pins have a recorded location.
        let is_named = || {
            let is_unique = source.starts_with("./") || LibrarySource::from_public(&source).is_some();
            source == self.source
                && (is_unique || (is_at_path && version_history::last_location(hub, self).is_none()))
        };
        (is_at_path || skill::file_in(&skill.library.source_root().join(recorded)).is_none())
            && (is_named() || version_history::at_recorded_path(hub, skill.library, self).is_some())
    }

    /// Where this was pulled from, for a message.
    pub(super) fn shown_origin(&self, hub: &Hub, index: &SkillIndex) -> Result<String> {
        let upstream =
            self.upstream(hub, index)?.filter(|skill| version_history::ever_held(hub, skill, self));
        let path = self.path.as_deref().filter(|path| !path.is_empty()).map(|path| format!(" ({path})"));
        Ok(
            match upstream
                .map(|skill| location(hub, &skill))
                .or_else(|| version_history::last_location(hub, self))
            {
                Some(location) => hub.places.show(Path::new(&location)),
                None => text::one_line(&format!("{}{}", self.source, path.unwrap_or_default()), 300),
            },
        )
    }

    /// The skill that this was pulled from, as its library has it now, even if it or the library has moved.
    /// `None` if in doubt, since an update must never bring a different skill of the same name.
    pub fn upstream<'a>(&self, hub: &Hub, index: &'a SkillIndex) -> Result<Option<LibrarySkill<'a>>> {
        let mut namesakes = index.named(self.library_name())?;
        // One source can be here at several refs. The ref that the pin follows hides the others.
        let is_followed = |pin: &Pin| pin.source.public() == self.source && pin.reference == self.reference;
        if index
            .libraries
            .iter()
            .any(|library| !library.searched && library.pin.as_ref().is_some_and(is_followed))
        {
            let is_other_ref = |pin: &Pin| pin.source.public() == self.source && !is_followed(pin);
            namesakes.retain(|skill| !skill.library.pin.as_ref().is_some_and(is_other_ref));
        }
        let moved = || {
            let installed = hub.all_skill_folders().iter().map(|it| it.dir.join(self.folder())).collect_vec();
            let is_candidate = |skill: &&LibrarySkill| {
                !installed.iter().any(|dir| skill.path().starts_with(dir)) && self.is_located_at(hub, skill)
            };
            let mut candidates = namesakes.iter().filter(is_candidate);
            let first = candidates.next()?;
            candidates.all(|other| other.fingerprint == first.fingerprint).then(|| first.clone())
        };
        Ok(self.recorded_skill(hub, &namesakes).or_else(moved))
    }

    /// Whether its source is here, is no older than the pin, and has no skill of its name.
    pub(super) fn is_gone(&self, hub: &Hub, index: &SkillIndex) -> Result<bool> {
        let is_its_source = |library: &&Library| match &library.pin {
            Some(pin) if LibrarySource::from_public(&self.source).is_some() => {
                let has_path =
                    Path::new(self.path.as_deref().unwrap_or_default()).starts_with(&pin.subfolder);
                pin.source.public() == self.source && has_path && pin.fetched_at >= self.pulled_at
            }
            None if self.source.starts_with("./") => folder_source(hub, &library.root) == self.source,
            _ => version_history::at_recorded_path(hub, library, self).is_some(),
        };
        let namesakes = index.named(self.library_name())?;
        let lacks_it = |library: &Library| namesakes.iter().all(|skill| skill.library.root != library.root);
        Ok(index.libraries.iter().filter(is_its_source).any(lacks_it))
    }

    /// Among skills of this name, the one at the recorded path, or the one whose skill file is unchanged.
    pub(super) fn recorded_skill<'a>(
        &self,
        hub: &Hub,
        namesakes: &[LibrarySkill<'a>],
    ) -> Option<LibrarySkill<'a>> {
        let Some(path) = &self.path else {
            let source = Path::new(&self.source);
            return namesakes.iter().find(|skill| skill.path().parent() == Some(source)).cloned();
        };
        let in_source = namesakes.iter().filter(|skill| origin(hub, skill).0 == self.source).collect_vec();
        // Two library folders can share a name, so several skills can have the same source and path.
        let in_place = in_source.iter().copied().filter(|skill| origin(hub, skill).1 == *path).collect_vec();
        let by_history =
            in_place.iter().find(|it| in_place.len() > 1 && version_history::ever_held(hub, it, self));
        let is_as_pulled = |skill: &&LibrarySkill| self.id == Some(skill.id());
        let by_id = in_place.iter().find(|skill| is_as_pulled(skill));
        let only = in_place.first().filter(|_| in_place.iter().map(|skill| skill.fingerprint).all_equal());
        let moved = || in_source.iter().copied().find(is_as_pulled);
        // A teammate's copy of a local library may have another name.
        let is_local = self.source.starts_with("folder:") || self.source.starts_with("repository:");
        let elsewhere = || namesakes.iter().find(is_as_pulled).filter(|_| is_local);
        by_history.or(by_id).or(only).copied().or_else(moved).or_else(elsewhere).cloned()
    }
}

/// Reads the files of the skill at `file` in the library at `root`, without repairs.
pub fn read(hub: &Hub, file: &Path, root: &Path, ignores: Ignores) -> Result<Bundle> {
    // A skill inside the project may be a stranger's, so its links must stay in the project even if the library
    // is a folder above it.
    let project = &hub.places.project;
    let is_around = project.starts_with(dunce::canonicalize(root)?)
        && dunce::canonicalize(file.parent().unwrap_or(root))?.starts_with(project);
    Bundle::of_library(file, if is_around { project } else { root }, ignores, hub.observer)
}

/// A library's skill as it would be installed under the name of `entry`, and whether Pi needed it repaired.
pub fn prepare(hub: &Hub, skill: &LibrarySkill, entry: &ManifestEntry) -> Result<(Bundle, bool)> {
    prepare_at(hub, &skill.path(), &skill.library.root, skill.ignores(hub), entry)
}

/// As [`prepare`], for the skill at `file` in the library at `root`.
pub fn prepare_at(
    hub: &Hub,
    file: &Path,
    root: &Path,
    ignores: Ignores,
    entry: &ManifestEntry,
) -> Result<(Bundle, bool)> {
    let mut files = read(hub, file, root, ignores)?;
    let repaired = files.make_loadable(file)?;
    if entry.source_name.is_some()
        && let Some(main) = files.files.get_mut(FILE_NAME)
    {
        let renamed = skill::renamed(&skill::text(&main.bytes), &entry.name);
        main.bytes = renamed.context("a skill has frontmatter")?.into_bytes();
    }
    if files.files.get(FILE_NAME).is_some_and(|main| str::from_utf8(&main.bytes).is_err()) {
        hub.observer
            .warn(&format!("{} is not UTF-8, so a model will read it garbled; convert it", file.display()));
    }
    Ok((files, repaired))
}

/// The files that are Git LFS pointers instead of content, except those that `pinned` already accepts.
pub fn lfs_pointers<'a>(files: &'a Bundle, pinned: Option<&ManifestEntry>) -> Vec<&'a str> {
    let is_new = |(path, file): &(&String, &bundle::BundleFile)| {
        file.bytes.starts_with(b"version https://git-lfs.github.com/spec/")
            && pinned.is_none_or(|pinned| pinned.files.get(*path) != Some(&file.hash()))
    };
    files.files.iter().filter(is_new).map(|(path, _)| &**path).collect()
}

/// Refuses the skill `name` if [`lfs_pointers`] finds any.
pub fn refuse_lfs_pointers(name: &str, files: &Bundle, pin: Option<&ManifestEntry>) -> Result<(), Problem> {
    let Some(path) = lfs_pointers(files, pin).into_iter().next() else { return Ok(()) };
    Err(Problem::new("unavailable", format!("{name} is incomplete: {path} is only a Git LFS pointer")).hint(
        "clone the library with Git LFS, and add that folder in its place; `skill-hub pull --force` takes the pointer",
    ))
}

/// Whether `local` equals the folder that pi-skill-hub copied for `entry`. That program recorded no hash.
pub fn matches_unpinned_source(entry: &ManifestEntry, local: &Hashes, home: &Path) -> bool {
    let (dir, file) = (Path::new(&entry.source), Path::new(&entry.source).join(FILE_NAME));
    let read = || Bundle::of_library(&file, dir, Ignores::in_folder(&file, dir, home).except(local), &Silent);
    dir.is_absolute() && file.is_file() && read().is_ok_and(|source| source.hashes() == *local)
}
