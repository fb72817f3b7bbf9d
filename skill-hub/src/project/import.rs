//! Restores and pins the skills that the `skills` installer has locked, and keeps the files that it installed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use shared::observer::Silent;
use shared::{Problem, links, text};

use super::install::{InstallOutcome, RestoredSkill};
use super::skills_lock::{self, LEFT_OUT, LockedSkill, SkillsLock, computed_hash, hashed_files};
use super::transaction::Transaction;
use super::{InstallState, Installations, ManifestEntry, agent_links, origin, version_history};
use crate::Hub;
use crate::agents::{self, Scope, SkillFolder};
use crate::index::{LibrarySkill, SkillIndex};
use crate::library::{Address, Library, LibrarySource};
use crate::registry::Consent;
use crate::skill::bundle::Bundle;
use crate::skill::{FILE_NAME, Ignores};

impl Installations {
    /// The skills of `lock` that `install` would take over: new ones, and those that `skills` has changed since.
    /// A skill that we pinned first stays ours, and one that was taken over and then removed stays removed.
    pub(super) fn to_import<'l>(&self, lock: &'l SkillsLock) -> Vec<(&'l String, &'l LockedSkill)> {
        let is_pending = |(name, locked): &(&String, &LockedSkill)| {
            let imported = self.0.iter().filter_map(|it| it.manifest.imported.get(*name)).collect_vec();
            if imported.is_empty() {
                self.find(name).is_none()
            } else {
                !imported.contains(&&locked.version())
            }
        };
        lock.skills.iter().filter(is_pending).collect()
    }
}

impl Hub<'_> {
    /// The folder in which `skills` has put its copy of the skill `name`.
    pub(super) fn folder_with_locked(&self, scope: Scope, name: &str) -> Option<SkillFolder> {
        let (dir, common) =
            (skills_lock::folder_of(name), links::real(&agents::common_folder(self.places, scope)));
        let has_copy = |folder: &SkillFolder| {
            !folder.dir.join(&dir).is_symlink() && folder.dir.join(&dir).join(FILE_NAME).is_file()
        };
        self.skill_folders(scope).into_iter().filter(has_copy).find_or_first(|folder| folder.dir == common)
    }

    pub(super) fn import_locked(&self, consent: Consent) -> Result<InstallOutcome> {
        let mut outcome = InstallOutcome::default();
        let lock = SkillsLock::read(self.places, self.scope)?;
        let mut by_source: Vec<(Address, Vec<_>)> = Vec::new();
        for (name, locked) in Installations::open(self, self.scope)?.to_import(&lock) {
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
            let library = match self.fetch_locked(&address, consent) {
                Ok(library) => library,
                Err(error) => {
                    outcome
                        .failures
                        .push(error.context(cannot_restore(skills.iter().map(|(name, _)| *name))));
                    continue;
                }
            };
            for (name, locked) in skills {
                let imported = self
                    .with_index_of(std::slice::from_ref(&library), |index| self.import(index, name, locked));
                outcome.add(imported.with_context(|| cannot_restore([name])))?;
            }
        }
        Ok(outcome)
    }

    /// Fetches a locked source. Only one inside the project, or one that the user has approved, needs no question.
    fn fetch_locked(&self, address: &Address, consent: Consent) -> Result<Library> {
        let source = &address.request.source;
        let is_inside = |root: &PathBuf| {
            *root == self.places.project || links::real_below(&self.places.project, root).is_some()
        };
        let is_approved = matches!(source, LibrarySource::Folder(root) if is_inside(root))
            || self.approved_sources(&source.public())?.iter().any(|known| known.shown() == source.shown());
        let shown = text::one_line(&source.shown(), 300);
        if !is_approved && !consent(&shown)? {
            let problem = Problem::new("consent", format!("the source is {shown}, which you have not added"));
            bail!(problem.hint("if you trust that source, run `skill-hub install --yes`"));
        }
        self.fetch_source(address, true)?.keep(self)
    }

    fn import(&self, index: &SkillIndex, name: &str, locked: &LockedSkill) -> Result<RestoredSkill> {
        let skill = locked_skill(index, name, locked)?;
        let installations = Installations::open(self, self.scope)?;
        let earlier = installations.find(name).map(|(it, _)| it.folder.clone());
        let folder = match earlier.or_else(|| self.folder_with_locked(self.scope, name)) {
            Some(folder) => folder,
            None if self.agents.is_empty() => {
                self.skill_folder(self.scope, &agents::common_folder(self.places, self.scope))?
            }
            None => self.destination()?,
        };
        let mut change = Transaction::begin(self, index, &folder)?;
        let old = change.installation.manifest.find(name).cloned();
        let mut like = old.clone().unwrap_or_else(|| ManifestEntry {
            name: skill.record.name.clone(),
            dir: Some(skills_lock::folder_of(name)),
            ..ManifestEntry::default()
        });
        let agents = [change.installation.agents_of(self, &like), self.agents.clone()].concat();
        like.agents = agent_links::recorded(&agents, &like.agents);
        let (mut files, _) = origin::prepare(self, &skill, Some(&like))?;
        origin::refuse_lfs_pointers(name, &files, None)?;
        let mut entry = ManifestEntry::pin(self, &skill, &files, Some(&like));
        let (state, local) = change.installation.inspect_for(old.as_ref().unwrap_or(&entry), &entry.files);

        let (source_dir, local_dir) =
            (skill.library.root.join(skill.folder()), folder.dir.join(entry.folder()));
        let is_locked =
            |files| locked.computed_hash.is_some() && computed_hash(&files) == locked.computed_hash;
        let differs = locked.computed_hash.is_some() && !is_locked(hashed_files(&source_dir));
        let is_local_locked = || {
            let left_out = hashed_files(&source_dir).into_iter().filter(|(path, _)| is_left_out(path));
            is_locked(hashed_files(&local_dir))
                || is_locked(left_out.chain(hashed_files(&local_dir)).collect())
        };
        let status = if state == InstallState::Missing || (old.is_some() && !state.may_be_edited()) {
            change.write(entry.folder(), &local, &files, false)?;
            "installed"
        } else if is_plain_copy(&local, &skill) {
            // What `skills` left out or did not repair is added, so that a teammate gets the same files.
            let mut completed = local.clone();
            completed.files.extend(files.files.clone());
            change.write(entry.folder(), &local, &completed, false)?;
            "pinned"
        } else if (differs && is_local_locked()) || locked.computed_hash.is_none() {
            // The installed files are the locked version, and the source has moved on. They stay until an update.
            entry = ManifestEntry {
                revision: None,
                id: None,
                ..ManifestEntry::pin(self, &skill, &local, Some(&like))
            };
            files = local;
            "pinned"
        } else {
            "edited"
        };
        if differs {
            let (source, lock) = (
                self.places.show(Path::new(&origin::location(self, &skill))),
                self.places.show(&skills_lock::path(self.places, self.scope)),
            );
            let taken = match status {
                "pinned" if entry.id.is_none() => {
                    "your copy matches it and stays; `skill-hub outdated` shows what is new"
                }
                "edited" => "so does your copy, which stays; `skill-hub diff` shows how the two differ",
                _ => "what is there now is installed and pinned",
            };
            self.observer.warn(&format!("{name}: {source} differs from its hash in {lock}; {taken}"));
        }
        version_history::record(self, &skill, &entry, old.as_ref());
        change.link(&entry, &[])?;
        change.record_import(name, locked.version());
        change.record(entry, &files);
        change.commit()?;
        Ok(RestoredSkill { name: skill.record.name.clone(), status, differs_from_lock: differs })
    }
}

fn cannot_restore<'n>(names: impl IntoIterator<Item = &'n String>) -> String {
    format!("cannot restore {}", text::one_line(&names.into_iter().join(", "), 300))
}

fn is_left_out(path: &str) -> bool {
    path.rsplit('/').next() == Some(LEFT_OUT)
}

/// The skill that the lock means: of those with its name, the one at its path or with its hash, else the first.
fn locked_skill<'a>(index: &'a SkillIndex, name: &str, locked: &LockedSkill) -> Result<LibrarySkill<'a>> {
    let mut named = index.all()?;
    named.retain(|skill| skills_lock::folder_of(&skill.record.name) == skills_lock::folder_of(name));
    let gone = Problem::new("unavailable", "its source no longer has it")
        .hint("remove it with `npx skills remove`, or add it from where it is now");
    ensure!(!named.is_empty(), gone);
    let at_path = named.iter().position(|skill| Some(&skill.record.file) == locked.skill_path.as_ref());
    let has_hash = |skill: &LibrarySkill| {
        computed_hash(&hashed_files(&skill.library.root.join(skill.folder()))) == locked.computed_hash
    };
    let at = at_path.or_else(|| named.iter().position(|skill| named.len() == 1 || has_hash(skill)));
    Ok(named.swap_remove(at.unwrap_or(0)))
}

/// Whether `local` is just what `skills` would install of `skill` today.
fn is_plain_copy(local: &Bundle, skill: &LibrarySkill) -> bool {
    let Ok(source) = Bundle::of_library(&skill.path(), &skill.library.root, Ignores::default(), &Silent)
    else {
        return false;
    };
    let (ours, mut theirs) = (local.hashes(), source.hashes());
    theirs.retain(|path, _| {
        ours.contains_key(path)
            || !(is_left_out(path) || local.unmanaged.iter().any(|it| Path::new(path).starts_with(it)))
    });
    ours == theirs
}
