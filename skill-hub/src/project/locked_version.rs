//! Finds the version of a skill that the lock of `skills` means. It records a hash of the files, and no commit.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use itertools::Itertools;
use shared::Problem;
use shared::observer::Silent;

use super::skills_lock::{self, LockedSkill, hashed_files, is_left_out};
use super::{ManifestEntry, origin};
use crate::Hub;
use crate::index::{LibrarySkill, SkillIndex};
use crate::library::LibrarySource;
use crate::library::git::History;
use crate::skill::bundle::Bundle;
use crate::skill::{self, Ignores};

/// Looks for locked skills in the one library of an index, and in its history if it is a repository.
pub struct VersionFinder<'a> {
    hub: &'a Hub<'a>,
    skills: Vec<LibrarySkill<'a>>,
    history: OnceCell<Option<History>>,
}

pub struct LockedVersion<'a> {
    /// The skill as its source has it today.
    pub skill: LibrarySkill<'a>,
    /// The skill file of this version, and the top of the source's files around it.
    file: PathBuf,
    root: PathBuf,
    /// The earlier commit that has this version, if it is not today's.
    commit: Option<String>,
    /// Whether this is known to be the locked version. If that was not found, this is today's.
    pub is_locked: bool,
    /// Whether today's version is known to differ from the locked one.
    pub has_moved_on: bool,
}

impl<'a> VersionFinder<'a> {
    pub fn new(hub: &'a Hub, index: &'a SkillIndex) -> Result<Self> {
        Ok(Self { hub, skills: index.all()?, history: OnceCell::new() })
    }

    pub fn find(&self, name: &str, locked: &LockedSkill) -> Result<LockedVersion<'a>> {
        let has_hash = |dir: &Path| locked.has_hash_of(&hashed_files(dir));
        let folder = skills_lock::folder_of(name);
        let mut namesakes =
            self.skills.iter().filter(|it| skills_lock::folder_of(&it.record.name) == folder).collect_vec();
        let gone = Problem::new("unavailable", "its source no longer has it");
        ensure!(
            !namesakes.is_empty(),
            gone.hint("remove it with `npx skills remove`, or add it from where it is now")
        );
        namesakes.sort_by_key(|skill| Some(&skill.record.file) != locked.skill_path.as_ref());
        let matching = namesakes.iter().find(|skill| has_hash(&skill.library.root.join(skill.folder())));
        let skill = (*matching.unwrap_or(&namesakes[0])).clone();
        let (is_locked, has_moved_on) =
            (matching.is_some(), matching.is_none() && locked.content_hash().is_some());
        let today = LockedVersion {
            file: skill.path(),
            root: skill.library.root.clone(),
            skill,
            commit: None,
            is_locked,
            has_moved_on,
        };
        if is_locked || locked.version().is_empty() {
            return Ok(today);
        }
        let Some(history) = self.history(&today.skill) else { return Ok(today) };
        let folder = locked
            .skill_path
            .as_deref()
            .map_or(today.skill.folder(), |path| path.rsplit_once('/').unwrap_or_default().0);
        for (age, commit) in history.commits_of(folder)?.into_iter().enumerate() {
            let is_it = match locked.content_hash() {
                Some(_) => history.export(&commit, folder).is_ok_and(|root| has_hash(&root.join(folder))),
                None => history.tree_id(&commit, folder) == Some(locked.version()),
            };
            if is_it
                && let Ok(root) = history.export(&commit, "")
                && let Some(file) = skill::file_in(&root.join(folder))
            {
                let has_moved_on = has_moved_on || age > 0;
                return Ok(LockedVersion {
                    file,
                    root,
                    commit: Some(commit),
                    is_locked: true,
                    has_moved_on,
                    ..today
                });
            }
        }
        Ok(today)
    }

    fn history(&self, skill: &LibrarySkill) -> Option<&History> {
        let fetch = || {
            let pin = skill.library.pin.as_ref()?;
            let LibrarySource::Git(url) = &pin.source else { return None };
            let warn = |error| {
                self.hub
                    .observer
                    .warn(&format!("cannot look for the locked versions in the history: {error:#}"));
            };
            History::fetch(url, pin.reference.as_deref()).map_err(warn).ok()
        };
        self.history.get_or_init(fetch).as_ref()
    }
}

impl LockedVersion<'_> {
    /// Its files, as they would be installed for `entry`.
    pub fn prepare(&self, hub: &Hub, entry: &ManifestEntry) -> Result<Bundle> {
        let ignores = if self.commit.is_some() { Ignores::default() } else { self.skill.ignores(hub) };
        Ok(origin::prepare_at(hub, &self.file, &self.root, ignores, entry)?.0)
    }

    /// The entry that pins it with `files`, and is otherwise `like`.
    pub fn pin(&self, hub: &Hub, files: &Bundle, like: &ManifestEntry) -> ManifestEntry {
        let entry = ManifestEntry::pin(hub, &self.skill, files, Some(like));
        let Some(commit) = self.commit.clone() else { return entry };
        let path = self.file.parent().map(|dir| skill::bundle::relative(&self.root, dir));
        ManifestEntry { revision: Some(commit), id: None, path, ..entry }
    }

    /// Whether `local` is just what `skills` installs of it.
    pub fn is_installed_as(&self, local: &Bundle) -> bool {
        let Ok(source) = Bundle::of_library(&self.file, &self.root, Ignores::default(), &Silent) else {
            return false;
        };
        let (ours, mut theirs) = (local.hashes(), source.hashes());
        let is_unread =
            |path: &str| local.unmanaged.iter().any(|unmanaged| Path::new(path).starts_with(unmanaged));
        theirs.retain(|path, _| ours.contains_key(path) || !(is_left_out(path) || is_unread(path)));
        ours == theirs
    }

    /// Whether the installed folder `dir` has the hash of `locked`, with or without what `skills` leaves out.
    pub fn locks(&self, locked: &LockedSkill, dir: &Path) -> bool {
        let left_out = hashed_files(self.file.parent().unwrap_or(&self.root))
            .into_iter()
            .filter(|(path, _)| is_left_out(path));
        let installed = hashed_files(dir);
        locked.has_hash_of(&installed) || locked.has_hash_of(&left_out.chain(installed).collect())
    }
}
