//! Which sessions a search covers: by agent and repository, without those that are bypassed or purged.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;

use shared::Observer;

use super::catalog::{IndexedFile, SessionCatalog};
use crate::canonical::identity::sha256_hex;
use crate::config::{Connections, Env, PurgedSessions, Repository};
use crate::session::Agent;

/// Which sessions are searched. Bypassed and purged ones never are.
#[derive(Debug, Clone, Copy, Default)]
pub struct SearchScope<'a> {
    pub all_projects: bool,
    /// Also the agents that are not connected, whose sessions only the user may see.
    pub all_agents: bool,
    /// Only this agent.
    pub agent: Option<Agent>,
    /// The id of a session to leave out.
    pub except: Option<&'a str>,
    /// The id of the only session to cover.
    pub only: Option<&'a str>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Visibility {
    Searched,
    /// Another search may cover the file, so it stays in the index.
    OutOfScope,
    /// The file is bypassed, purged, a subagent's or not a session, so it must leave the index.
    #[default]
    Excluded,
}

/// Decides the visibility of sessions, and caches the decision for each working folder.
pub struct SessionFilter<'a> {
    env: &'a Env,
    scope: SearchScope<'a>,
    repository: Option<Repository>,
    purged: PurgedSessions,
    connections: Connections,
    agents: Vec<Agent>,
    folders: HashMap<OsString, Visibility>,
}

impl<'a> SessionFilter<'a> {
    pub fn new(env: &'a Env, scope: SearchScope<'a>) -> Self {
        let repository = (!scope.all_projects).then(|| Repository::at(&env.home, &env.places.project));
        let connections = Connections::load(&env.home);
        let is_covered = |&agent: &Agent| {
            (scope.all_agents || connections.includes(agent)) && scope.agent.is_none_or(|only| only == agent)
        };
        let agents = Agent::ALL.into_iter().filter(is_covered).collect();
        Self {
            env,
            scope,
            repository,
            connections,
            agents,
            purged: PurgedSessions::load(&env.home),
            folders: HashMap::new(),
        }
    }

    /// Brings the catalog's files and their visibility up to date, and returns whether any file changed.
    pub fn refresh(mut self, catalog: &mut SessionCatalog, observer: &dyn Observer) -> bool {
        self.apply(catalog);
        let folders = self.connections.session_folders(&self.env.places, &self.agents);
        let changed = catalog.reconcile(self.env, &self.agents, &folders, observer);
        if changed {
            self.apply(catalog);
        }
        changed
    }

    fn apply(&mut self, catalog: &mut SessionCatalog) {
        for file in &mut catalog.files {
            file.visibility = self.of_session(file);
        }
    }

    fn of_session(&mut self, file: &IndexedFile) -> Visibility {
        let Some(info) = file.info.as_ref().filter(|info| !info.is_subagent) else {
            return Visibility::Excluded;
        };
        if self.purged.covers(&info.id, info.parent.as_deref(), info.started.as_deref()) {
            return Visibility::Excluded;
        }
        // An older log of Gemini CLI does not name its project, but lies below a folder named by that path's hash.
        let project = &*self.env.places.project;
        let is_hashed = |project: &&Path| {
            file.path.iter().any(|it| *it == *sha256_hex(project.as_os_str().as_encoded_bytes()))
        };
        let is_left_out = self.scope.except == Some(&info.id)
            || self.scope.only.is_some_and(|id| id != info.id)
            || !self.agents.contains(&file.agent);
        match self.of_folder(info.cwd.as_deref().or_else(|| Some(project).filter(is_hashed))) {
            Visibility::Searched if is_left_out => Visibility::OutOfScope,
            visibility => visibility,
        }
    }

    fn of_folder(&mut self, folder: Option<&Path>) -> Visibility {
        let key = folder.map(Path::as_os_str).unwrap_or_default();
        if let Some(&known) = self.folders.get(key) {
            return known;
        }
        let is_excluded = match folder {
            Some(folder) => self.env.inactive_in(folder).is_some(),
            None => !self.env.config.bypass_patterns.is_empty(),
        };
        let is_in = |ours: &Repository| {
            folder.is_some_and(|folder| ours.includes(&Repository::of_session(&self.env.home, folder)))
        };
        let visibility = match &self.repository {
            _ if is_excluded => Visibility::Excluded,
            Some(ours) if !is_in(ours) => Visibility::OutOfScope,
            _ => Visibility::Searched,
        };
        self.folders.insert(key.into(), visibility);
        visibility
    }
}
