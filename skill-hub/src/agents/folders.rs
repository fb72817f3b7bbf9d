//! Lists the folders that hold installed skills, and says which agents read each.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use shared::files::{self, WriteMode};
use shared::{Problem, links};
use xxhash_rust::xxh3::xxh3_64;

use super::{AGENTS, Agent, Scope, common_folder};
use crate::{Hub, settings};

/// A folder of installed skills. It need not exist yet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SkillFolder {
    /// With its links resolved, unless it is the user's own `installDir`.
    pub dir: PathBuf,
    pub scope: Scope,
}

/// `dir` with its links resolved, as far as it exists.
fn real(dir: &Path) -> PathBuf {
    dir.ancestors()
        .last()
        .and_then(|top| links::real_below(&links::real(top), dir))
        .unwrap_or_else(|| dir.into())
}

impl SkillFolder {
    pub fn is_read_by(&self, agent: &Agent, hub: &Hub) -> bool {
        let (dir, exists) = (LazyCell::new(|| real(&self.dir)), self.dir.exists());
        // The user's `installDir` may be a folder in their home, so both scopes count.
        let mut folders =
            agent.folders(hub.places, Scope::Project).chain(agent.folders(hub.places, Scope::User));
        folders.any(|folder| folder == self.dir || ((!exists || folder.exists()) && real(&folder) == *dir))
    }

    pub fn readers(&self, hub: &Hub) -> Vec<&'static Agent> {
        AGENTS.iter().filter(|agent| self.is_read_by(agent, hub)).collect()
    }

    /// The first agent whose skills are put here.
    pub fn owner(&self, hub: &Hub) -> Option<&'static Agent> {
        AGENTS.iter().find(|agent| real(&agent.install_folder(hub.places, self.scope)) == real(&self.dir))
    }
}

impl Hub<'_> {
    /// `dir` as a folder of `scope`. A project's links may not lead it out of the project.
    pub(crate) fn skill_folder(&self, scope: Scope, dir: &Path) -> Result<SkillFolder, Problem> {
        let dir = match dir.strip_prefix(&self.places.project) {
            Ok(inside) if scope == Scope::Project => settings::confine(self.places, inside, None)?,
            _ => real(dir),
        };
        Ok(SkillFolder { dir, scope })
    }

    /// The folder of `scope` where skills for `agent` are put.
    pub(crate) fn folder_for_agent(&self, scope: Scope, agent: &Agent) -> Result<SkillFolder, Problem> {
        self.skill_folder(scope, &agent.install_folder(self.places, scope))
    }

    /// The folder that `installDir` names.
    pub(crate) fn install_dir(&self) -> Result<SkillFolder, Problem> {
        Ok(SkillFolder { dir: self.settings.install_dir()?.into(), scope: Scope::Project })
    }

    /// Where the one copy of a new skill goes, for the scope and agents in effect.
    pub(crate) fn destination(&self) -> Result<SkillFolder, Problem> {
        let common = common_folder(self.places, self.scope);
        let folders = self.agents.iter().map(|agent| agent.install_folder(self.places, self.scope));
        match folders.find_or_first(|folder| *folder == common) {
            Some(dir) => self.skill_folder(self.scope, &dir),
            None if self.scope == Scope::User => self.folder_for_agent(self.scope, super::PI),
            None => self.install_dir(),
        }
    }

    /// The folders of `scope` that exist: those of every agent, and each `installDir` that the project has had.
    pub(crate) fn skill_folders(&self, scope: Scope) -> Vec<SkillFolder> {
        let of_agents = AGENTS.iter().flat_map(|agent| agent.folders(self.places, scope)).unique();
        let earlier = if scope == Scope::Project { self.earlier_install_dirs() } else { Vec::new() };
        let others = of_agents
            .chain(earlier)
            .filter(|dir| dir.is_dir())
            .filter_map(|dir| self.skill_folder(scope, &dir).ok());
        let current = self.install_dir().ok().filter(|folder| scope == Scope::Project && folder.dir.is_dir());
        current.into_iter().chain(others).unique_by(|folder| links::real(&folder.dir)).collect()
    }

    /// The folders of the project, then the user's.
    pub(crate) fn all_skill_folders(&self) -> Vec<SkillFolder> {
        let both = [Scope::Project, Scope::User].into_iter().flat_map(|scope| self.skill_folders(scope));
        both.unique_by(|folder| links::real(&folder.dir)).collect()
    }

    fn install_dirs_file(&self) -> PathBuf {
        let project = xxh3_64(self.places.project.as_os_str().as_encoded_bytes());
        self.data_dir().join("install-dirs").join(format!("{project:016x}.json"))
    }

    fn earlier_install_dirs(&self) -> Vec<PathBuf> {
        std::fs::read(self.install_dirs_file())
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .unwrap_or_default()
    }

    /// Remembers `folder` if only `installDir` leads to it, so that its skills still show when that changes.
    pub(crate) fn remember_install_dir(&self, folder: &SkillFolder) {
        let is_an_agents = || {
            AGENTS.iter().flat_map(|it| it.folders(self.places, Scope::Project)).any(|dir| dir == folder.dir)
        };
        if self.install_dir().is_ok_and(|current| current == *folder) && !is_an_agents() {
            let known = self.earlier_install_dirs();
            if !known.contains(&folder.dir) {
                let list =
                    serde_json::to_vec(&[known, vec![folder.dir.clone()]].concat()).unwrap_or_default();
                // A home that cannot be written to must not stop a pull.
                let _ = files::write_atomic(&self.install_dirs_file(), &list, WriteMode::Durable);
            }
        }
    }
}
