//! Which sessions a search covers: by repository, without those that are bypassed or purged.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;

use shared::Observer;

use super::catalog::{SessionCatalog, SessionInfo};
use crate::config::{Env, PurgedSessions, Repository};

/// Which sessions are searched. Bypassed and purged ones never are.
#[derive(Debug, Clone, Copy, Default)]
pub struct SearchScope<'a> {
    pub all_projects: bool,
    /// The id of a session to leave out.
    pub except: Option<&'a str>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Visibility {
    Searched,
    /// Another search may cover the file, so it stays in the index.
    OutOfScope,
    /// The file is bypassed, purged or not a session, so it must leave the index.
    #[default]
    Excluded,
}

/// Decides the visibility of sessions, and caches the decision for each working folder.
pub struct SessionFilter<'a> {
    env: &'a Env,
    scope: SearchScope<'a>,
    repository: Option<Repository>,
    purged: PurgedSessions,
    folders: HashMap<OsString, Visibility>,
}

impl<'a> SessionFilter<'a> {
    pub fn new(env: &'a Env, scope: SearchScope<'a>) -> Self {
        let repository = (!scope.all_projects).then(|| Repository::at(&env.home, &env.places.project));
        Self { env, scope, repository, purged: PurgedSessions::load(&env.home), folders: HashMap::new() }
    }

    /// Brings the catalog's files and their visibility up to date, and returns whether any file changed.
    pub fn refresh(mut self, catalog: &mut SessionCatalog, observer: &dyn Observer) -> bool {
        self.apply(catalog);
        let changed = catalog.reconcile(&self.env.places, observer);
        if changed {
            self.apply(catalog);
        }
        changed
    }

    fn apply(&mut self, catalog: &mut SessionCatalog) {
        for file in &mut catalog.files {
            file.visibility = file.info.as_ref().map_or(Visibility::Excluded, |info| self.of_session(info));
        }
    }

    fn of_session(&mut self, info: &SessionInfo) -> Visibility {
        if self.purged.covers(&info.id, info.parent.as_deref(), info.started.as_deref()) {
            return Visibility::Excluded;
        }
        match self.of_folder(info.cwd.as_deref()) {
            Visibility::Searched if self.scope.except == Some(&info.id) => Visibility::OutOfScope,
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
