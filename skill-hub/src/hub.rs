//! The context that every operation is given: folders, settings, the agents to act for, and an observer.

use std::path::{Path, PathBuf};

use anyhow::Result;
use shared::{Observer, Places, links};

use crate::agents::{AGENTS, Agent, Scope};
use crate::settings::HubSettings;

pub struct Hub<'a> {
    pub places: &'a Places,
    pub settings: HubSettings,
    pub observer: &'a dyn Observer,
    pub scope: Scope,
    /// The agents to act for. With none, new skills go to `installDir`, and other commands cover every agent.
    pub agents: Vec<&'static Agent>,
}

/// The scope and agents that the user named, if any.
#[derive(Debug, Clone, Default)]
pub struct Target {
    pub scope: Option<Scope>,
    pub agents: Vec<&'static Agent>,
}

impl<'a> Hub<'a> {
    /// Loads the settings. `libraries`, unless empty, replaces every configured and added library.
    pub fn open(places: &'a Places, libraries: &[PathBuf], observer: &'a dyn Observer) -> Result<Self> {
        let settings = HubSettings::load(places, libraries, observer)?;
        Ok(Self { places, settings, observer, scope: Scope::Project, agents: Vec::new() })
    }

    /// Acts for `target` as it is.
    pub fn for_target(self, target: &Target) -> Self {
        // The table's order decides whose folder holds the copy, so the order of the flags does not.
        let agents = AGENTS.iter().filter(|agent| target.agents.contains(agent)).collect();
        Self { scope: target.scope.unwrap_or_default(), agents, ..self }
    }

    /// Installs new skills for `target`, with the user's defaults for what it leaves open.
    pub fn for_new_skills(self, target: &Target) -> Self {
        let Target { scope, agents } = self.settings.default_target.clone();
        let agents = if target.agents.is_empty() { agents } else { target.agents.clone() };
        self.for_target(&Target { scope: target.scope.or(scope), agents })
    }

    /// Whether a manifest names the library folder `root` by its path, since a clone of the project has both.
    pub(crate) fn is_versioned_with_manifest(&self, root: &Path) -> bool {
        self.scope == Scope::Project && root.starts_with(&self.places.project)
    }

    /// Whether `dir` is the project or lies in it, once its links are followed.
    pub(crate) fn is_in_project(&self, dir: &Path) -> bool {
        dir == self.places.project || links::real_below(&self.places.project, dir).is_some()
    }

    /// The user's own data: added libraries, the shelf, the usage log, and skills as they were pulled.
    pub(crate) fn data_dir(&self) -> PathBuf {
        self.places.agent_dir.join("skill-hub")
    }

    pub(crate) fn cache_dir(&self) -> PathBuf {
        self.places.cache.join("skill-hub")
    }
}
