//! Restores and pins the skills that the `skills` installer has locked, and keeps the files that it installed.

use std::path::Path;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use shared::{links, text};

use super::install::{InstallOutcome, RestoredSkill};
use super::locked_version::{LockedVersion, VersionFinder};
use super::pinned_sources::Consent;
use super::skills_lock::{self, LockedSkill, SkillsLock};
use super::transaction::Transaction;
use super::{InstallState, Installations, ManifestEntry, agent_links, origin, version_history};
use crate::agents::{self, Scope, SkillFolder};
use crate::library::{Address, Library, LibrarySource};
use crate::skill::FILE_NAME;
use crate::skill::bundle::Bundle;
use crate::{Hub, command_line};

/// A skill's name in the lock, and its entry there.
type Locked<'l> = (&'l String, &'l LockedSkill);

impl Installations {
    /// The skills of `lock` that `install` would take over: new ones, and those that `skills` has changed since.
    /// A skill that we pinned first stays ours, and one that was taken over and then removed stays removed.
    pub(super) fn to_import<'l>(&self, lock: &'l SkillsLock) -> Vec<Locked<'l>> {
        let is_pending = |(name, locked): &Locked| {
            let imported = self.0.iter().filter_map(|it| it.manifest.imported.get(*name)).collect_vec();
            if imported.is_empty() {
                self.find(name).is_none()
            } else {
                !imported.contains(&&locked.version())
            }
        };
        lock.skills.iter().unique_by(|(name, _)| skills_lock::folder_of(name)).filter(is_pending).collect()
    }

    /// Warns that a command on the pinned skills leaves out those that only `skills` has locked.
    pub(super) fn warn_of_unpinned(&self, hub: &Hub) {
        let count = self.to_import(&SkillsLock::read(hub.places, hub.scope).unwrap_or_default()).len();
        if count > 0 {
            let (skills, flag) = (text::count(count, "skill"), hub.scope.flag());
            hub.observer.warn(&format!("this leaves out {skills} of the `skills` installer; `skill-hub install{flag}` takes them over"));
        }
    }
}

impl Hub<'_> {
    /// The folders with a copy of the skill `name`, first the one where `skills` keeps it. A project's lock says
    /// nothing about a folder outside the project.
    pub(super) fn folders_with_locked(&self, scope: Scope, name: &str) -> Vec<SkillFolder> {
        let (dir, common) =
            (skills_lock::folder_of(name), links::real(&agents::common_folder(self.places, scope)));
        let has_copy = |folder: &SkillFolder| {
            self.lock_covers(folder)
                && !folder.dir.join(&dir).is_symlink()
                && folder.dir.join(&dir).join(FILE_NAME).is_file()
        };
        self.skill_folders(scope)
            .into_iter()
            .filter(has_copy)
            .sorted_by_key(|folder| folder.dir != common)
            .collect()
    }

    fn lock_covers(&self, folder: &SkillFolder) -> bool {
        folder.scope == Scope::User || folder.dir.starts_with(&self.places.project)
    }

    pub(super) fn import_locked(&self, consent: Consent) -> Result<InstallOutcome> {
        let (lock, installations) =
            (SkillsLock::read(self.places, self.scope)?, Installations::open(self, self.scope)?);
        let (mut outcome, mut by_source) = (InstallOutcome::default(), Vec::<(Address, Vec<Locked>)>::new());
        for (name, locked) in installations.to_import(&lock) {
            match locked.address(self.places) {
                Ok(address) => match by_source.iter_mut().find(|(known, _)| known.request == address.request)
                {
                    Some((_, skills)) => skills.push((name, locked)),
                    None => by_source.push((address, vec![(name, locked)])),
                },
                Err(problem) => {
                    outcome.failures.push(anyhow::Error::from(problem).context(cannot_restore([name])));
                }
            }
        }
        for (address, skills) in by_source {
            match self.fetch_locked(&address, consent) {
                Ok(library) => outcome.extend(self.import_from(library, &installations, &skills)?),
                Err(error) => {
                    outcome
                        .failures
                        .push(error.context(cannot_restore(skills.iter().map(|(name, _)| *name))));
                }
            }
        }
        Ok(outcome)
    }

    /// Fetches a locked source. Only one inside the project, or one that the user has approved, needs no question.
    fn fetch_locked(&self, address: &Address, consent: Consent) -> Result<Library> {
        let source = &address.request.source;
        let is_approved = matches!(source, LibrarySource::Folder(root) if self.is_in_project(root))
            || self.approved_sources(&source.public())?.iter().any(|known| known.shown() == source.shown());
        let shown = text::one_line(&source.shown(), 300);
        if !is_approved && !consent(&shown)? {
            bail!(self.unapproved("the source is", &shown));
        }
        self.fetch_source(address, true)?.keep(self)
    }

    /// Takes over `skills`, which are all locked from `library`.
    fn import_from(
        &self,
        library: Library,
        installations: &Installations,
        skills: &[Locked],
    ) -> Result<InstallOutcome> {
        let folder_for = |(name, _): &Locked| {
            let pinned =
                installations.find(name).map(|(it, _)| it.folder.clone()).filter(|it| self.lock_covers(it));
            match pinned.or_else(|| self.folders_with_locked(self.scope, name).into_iter().next()) {
                Some(folder) => Ok(folder),
                None if self.agents.is_empty() => {
                    self.skill_folder(self.scope, &agents::common_folder(self.places, self.scope))
                }
                None => self.destination(),
            }
        };
        let folders: Vec<SkillFolder> = skills.iter().map(folder_for).try_collect()?;
        self.with_index_of(&[library], |index| {
            // The history is fetched before the folders are locked, since that can take minutes.
            let finder = VersionFinder::new(self, index)?;
            let versions = skills.iter().map(|(name, locked)| finder.find(name, locked)).collect_vec();
            let (mut changes, mut outcome) =
                (Transaction::begin_each(self, index, &folders)?, InstallOutcome::default());
            for ((locked, version), folder) in skills.iter().zip(versions).zip(&folders) {
                let imported = version.and_then(|version| {
                    plan_import(Transaction::of(&mut changes, folder), *locked, &version)
                });
                outcome.add(imported.with_context(|| cannot_restore([locked.0])))?;
            }
            changes.into_iter().try_for_each(Transaction::commit).map(|()| outcome)
        })
    }
}

fn cannot_restore<'n>(names: impl IntoIterator<Item = &'n String>) -> String {
    format!("cannot restore {}", text::one_line(&names.into_iter().join(", "), 300))
}

fn plan_import(
    change: &mut Transaction,
    (name, locked): Locked,
    version: &LockedVersion,
) -> Result<RestoredSkill> {
    let (hub, skill, folder) = (change.hub, &version.skill, change.installation.folder.clone());
    let old = change.installation.manifest.find(name).cloned();
    let new = ManifestEntry {
        name: skill.record.name.clone(),
        dir: Some(skills_lock::folder_of(name)),
        ..ManifestEntry::default()
    };
    let mut like = old.clone().unwrap_or(new);
    like.agents = agent_links::recorded(
        &[change.installation.agents_of(hub, &like), hub.agents.clone()].concat(),
        &like.agents,
    );
    let mut files = version.prepare(hub, &like)?;
    origin::refuse_lfs_pointers(name, &files, None)?;
    let mut entry = version.pin(hub, &files, &like);
    let (state, local) = change.installation.inspect_for(old.as_ref().unwrap_or(&entry), &entry.files);

    let mut instead =
        if version.is_locked { "the locked version is pinned" } else { "what is there now is pinned" };
    let status = if state == InstallState::Missing || (old.is_some() && !state.may_be_edited()) {
        change.write(entry.folder(), &local, &files, false)?;
        "installed"
    } else if version.is_installed_as(&local) {
        // What `skills` left out or did not repair is added, so that a teammate gets the same files.
        let mut completed = local.clone();
        completed.files.extend(files.files.clone());
        change.write(entry.folder(), &local, &completed, false)?;
        "pinned"
    } else if version.is_locked {
        "edited"
    } else if version.locks(locked, &folder.dir.join(entry.folder())) {
        instead = "your copy matches the hash and is pinned, but no clone can restore it until you run `skill-hub update`";
        entry =
            ManifestEntry { revision: None, id: None, ..ManifestEntry::pin(hub, skill, &local, Some(&like)) };
        files = local;
        "pinned"
    } else {
        // A pin without a hash keeps an update from taking either side's changes for the other's.
        instead = "your copy differs from both, and stays; `skill-hub diff` shows how";
        entry = ManifestEntry { revision: None, id: None, hash: None, files: [].into(), ..entry };
        "edited"
    };
    if version.has_moved_on {
        let source = hub.places.show(Path::new(&origin::location(hub, skill)));
        let lock = hub.places.show(&skills_lock::path(hub.places, folder.scope));
        hub.observer.warn(&format!("{name}: {source} differs from its hash in {lock}; {instead}"));
    }
    for other in hub.folders_with_locked(folder.scope, name).iter().filter(|other| **other != folder) {
        let (copy, agent) =
            (other.dir.join(entry.folder()), other.readers(hub).first().map_or("NAME", |agent| agent.name));
        let pull = command_line::pull(
            std::slice::from_ref(&entry.name),
            &format!(" --agent {agent}{}", folder.scope.flag()),
        );
        let advice = if Bundle::of_installed(&copy, None)
            .is_some_and(|copy| copy.unmanaged.is_empty() && version.is_installed_as(&copy))
        {
            format!("to share the pinned one, delete it and run `{pull}`")
        } else {
            "it has changes of its own".into()
        };
        hub.observer.warn(&format!(
            "{} is a second copy, which stays and gets no updates; {advice}",
            hub.places.show(&copy)
        ));
    }
    version_history::record(hub, skill, &entry, old.as_ref());
    change.link(&entry, &[])?;
    change.record_import(name, locked.version());
    change.record(entry, &files);
    Ok(RestoredSkill { name: skill.record.name.clone(), status, differs_from_lock: version.has_moved_on })
}
