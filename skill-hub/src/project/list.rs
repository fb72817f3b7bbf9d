//! Lists the skills in the agents' folders, with the state of each and what they cost.

use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use shared::{Problem, http, links};

use super::list_report::{AgentCost, Installed, InstalledSkill};
use super::skills_lock::{self, LockedSkill, SkillsLock};
use super::{InstallState, Installation, Installations, ManifestEntry, SkillManifest, pi_visibility, stage};
use crate::Hub;
use crate::agents::found::FoundSkill;
use crate::agents::{self, AGENTS, Agent, Scope};
use crate::skill::FILE_NAME;

impl InstalledSkill {
    fn new(name: &str, state: InstallState, dir: Option<PathBuf>) -> Self {
        let (source, revision, pulled_at, agents, tokens) = Default::default();
        let path = dir.map(|dir| dir.join(FILE_NAME));
        Self { name: name.into(), state, installer: None, source, revision, pulled_at, path, agents, tokens }
    }

    fn of_lock(self, locked: &LockedSkill) -> Self {
        Self { installer: Some("skills"), source: http::without_credentials(&locked.source), ..self }
    }
}

impl Hub<'_> {
    /// The skills of `scope` that a manifest or a lock asks for. `entries_of` says which of a manifest's count, and
    /// each of those needs a link for `linked` besides its own agents.
    fn recorded_skills(
        &self,
        scope: Scope,
        lock: &SkillsLock,
        entries_of: impl Fn(&Installation) -> Vec<ManifestEntry>,
        linked: &[&'static Agent],
    ) -> Result<Vec<InstalledSkill>> {
        let (installations, mut skills) = (Installations::open(self, scope)?, Vec::new());
        let pending = installations.to_import(lock);
        for installation @ Installation { folder, manifest, .. } in &installations.0 {
            pi_visibility::warn_if_hidden(self, &folder.dir, manifest);
            let dropped = installation.dropped();
            for entry in entries_of(installation).iter().chain(&dropped) {
                let state = match installation.inspect(entry).0 {
                    _ if dropped.contains(entry) => InstallState::Dropped,
                    InstallState::Clean
                        if pending.iter().any(|(name, _)| manifest.find(name) == Some(entry)) =>
                    {
                        InstallState::Outdated
                    }
                    InstallState::Clean if installation.lacks_links(self, entry, linked) => {
                        InstallState::Unlinked
                    }
                    state => state,
                };
                skills.push(InstalledSkill {
                    installer: Some("skill-hub"),
                    source: entry.source.clone(),
                    revision: entry.revision.clone(),
                    pulled_at: entry.pulled_at.clone(),
                    ..InstalledSkill::new(&entry.name, state, installation.skill_dir(entry))
                });
            }
        }
        for (name, locked) in pending.into_iter().filter(|(name, _)| installations.find(name).is_none()) {
            let dir = self
                .folders_with_locked(scope, name)
                .first()
                .map(|folder| folder.dir.join(skills_lock::folder_of(name)));
            let state = if dir.is_some() { InstallState::Unpinned } else { InstallState::Missing };
            skills.push(InstalledSkill::new(name, state, dir).of_lock(locked));
        }
        Ok(skills)
    }

    /// The skills that `install` is about, and no others.
    pub fn check_installed(&self) -> Result<Installed> {
        let skills = self.recorded_skills(
            self.scope,
            &SkillsLock::read(self.places, self.scope)?,
            |it| it.manifest.skills.clone(),
            &self.agents,
        )?;
        Ok(Installed { skills, global_skills: Vec::new(), costs: Vec::new(), scope: self.scope })
    }

    /// Every skill of the scope in effect, and with `with_global` in a project, the user's too.
    pub fn list(&self, with_global: bool) -> Result<Installed> {
        let with_global = with_global && self.scope == Scope::Project;
        let folders = if with_global { self.all_skill_folders() } else { self.skill_folders(self.scope) };
        folders.iter().try_for_each(|folder| stage::recover_if_abandoned(self, folder))?;
        let mut found: Vec<(FoundSkill, Vec<&'static Agent>)> = Vec::new();
        let mut in_use =
            if self.agents.is_empty() { agents::installed(self.places) } else { self.agents.clone() };
        for folder in &folders {
            let pinned = SkillManifest::read(&folder.dir).map(|manifest| manifest.skills).unwrap_or_default();
            in_use.extend(
                pinned.iter().flat_map(ManifestEntry::known_agents).filter(|_| self.agents.is_empty()),
            );
            let (readers, skills) = (folder.readers(self), folder.skills());
            // An agent that the project has skills for counts, even if it has not run on this machine.
            if self.agents.is_empty()
                && !skills.is_empty()
                && !readers.iter().any(|agent| in_use.contains(agent))
            {
                in_use.extend(readers.first());
            }
            found.extend(skills.into_iter().map(|skill| (skill, readers.clone())));
        }
        let in_use = AGENTS.iter().filter(|agent| in_use.contains(agent)).collect_vec();
        let cost = |&agent: &&'static Agent| {
            let seen = found.iter().filter(|(_, readers)| readers.contains(&agent)).map(|(skill, _)| skill);
            let seen = seen.unique_by(|skill| &skill.name).collect_vec();
            (!seen.is_empty()).then(|| AgentCost {
                agent,
                skills: seen.len(),
                tokens: seen.iter().map(|it| it.tokens).sum(),
            })
        };
        let skills = self.listed(self.scope, &found, &in_use)?;
        let mut global_skills = Vec::new();
        if with_global {
            let warn = |error: anyhow::Error| self.observer.warn(&Problem::describe(&error).with_hint());
            global_skills = self.listed(Scope::User, &found, &in_use).map_err(warn).unwrap_or_default();
            // The user's `installDir`, or their home as the project, makes a folder belong to both scopes.
            global_skills.retain(|global| {
                global.path.is_none() || skills.iter().all(|skill| skill.path != global.path)
            });
        }
        Ok(Installed {
            skills,
            global_skills,
            costs: in_use.iter().filter_map(cost).collect(),
            scope: self.scope,
        })
    }

    /// The recorded skills of `scope` and the others among `found`, each with its agents and its cost.
    fn listed(
        &self,
        scope: Scope,
        found: &[(FoundSkill, Vec<&'static Agent>)],
        in_use: &[&'static Agent],
    ) -> Result<Vec<InstalledSkill>> {
        let warn = |error: anyhow::Error| self.observer.warn(&Problem::describe(&error).with_hint());
        let lock = SkillsLock::read(self.places, scope).map_err(warn).unwrap_or_default();
        let mut skills = self.recorded_skills(scope, &lock, |it| it.select(self, &[]), &[])?;
        let real_dir = |skill: &InstalledSkill| Some(links::real(skill.path.as_ref()?.parent()?));
        let mut rows: foldhash::HashMap<PathBuf, usize> =
            skills.iter().enumerate().filter_map(|(at, it)| Some((real_dir(it)?, at))).collect();
        let in_scope = found.iter().filter(|(skill, _)| skill.folder.scope == scope);
        // A skill is shown where its files are, and its links only add agents.
        for (skill, readers) in in_scope.sorted_by_key(|(skill, _)| skill.dir != skill.real_dir) {
            let at = *rows.entry(skill.real_dir.clone()).or_insert_with(|| {
                let row = InstalledSkill::new(&skill.name, InstallState::Unmanaged, Some(skill.dir.clone()));
                let locked = lock.in_folder(&skill.dir.file_name().unwrap_or_default().to_string_lossy());
                skills.push(locked.into_iter().fold(row, |row, (_, locked)| row.of_lock(locked)));
                skills.len() - 1
            });
            let row = &mut skills[at];
            row.agents = in_use
                .iter()
                .copied()
                .filter(|agent| readers.contains(agent) || row.agents.contains(agent))
                .collect();
            row.tokens = row.tokens.max(skill.tokens);
        }
        skills.retain(|skill| {
            self.agents.is_empty()
                || !skill.agents.is_empty()
                || skill.installer == Some("skill-hub")
                || skill.path.is_none()
        });
        Ok(skills)
    }
}
