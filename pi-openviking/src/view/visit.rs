//! What every screen starts from: the chosen project, its settings, and the frame around the screen.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;
use itertools::Itertools;
use shared::Observer;
use shared::tool_table::CallerSession;

use super::{Query, Site, links};
use crate::config::{Env, Repository};
use crate::history::session_list::{self, EVERYWHERE, ListedSession, Project};
use crate::memory::Actor;
use crate::tools::Caller;

/// The value of the field `project` that stands for every project. Any other is a folder.
pub const ALL_PROJECTS: &str = "all";

/// One request.
pub struct Visit<'s> {
    pub site: &'s Site,
    pub query: Query,
    /// The settings are read for each request, so that a folder that is bypassed later is hidden at once.
    pub env: Env,
    pub notices: Notices,
    sessions: OnceCell<Vec<ListedSession>>,
}

/// Collects what a command would print on stderr.
#[derive(Default)]
pub struct Notices(Mutex<Vec<String>>);

impl Observer for Notices {
    fn warn(&self, message: &str) {
        self.0.lock().unwrap().push(message.into());
    }

    fn info(&self, message: &str) {
        self.warn(message);
    }
}

impl Notices {
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut *self.0.lock().unwrap()).into_iter().unique().take(10).collect()
    }
}

/// The header of a screen.
pub struct Frame {
    pub title: String,
    /// The address of the tab that the screen belongs to.
    pub tab: &'static str,
    /// The value of the field `project`.
    pub project: String,
    pub projects: Vec<ProjectChoice>,
    pub notices: Vec<String>,
}

pub struct ProjectChoice {
    pub key: String,
    pub name: String,
    pub folder: String,
    pub sessions: usize,
}

impl<'s> Visit<'s> {
    pub fn new(site: &'s Site, query: Query) -> Result<Self> {
        let (started, notices) = (&site.env, Notices::default());
        let folder = query.get("project").map(Path::new).filter(|folder| folder.is_absolute());
        let places = started.places.in_project(folder.unwrap_or(&started.places.project));
        let env = Env::load(&places, started.log.clone(), &notices)?;
        Ok(Self { site, query, env, notices, sessions: OnceCell::new() })
    }

    pub fn is_all_projects(&self) -> bool {
        self.query.text("project") == ALL_PROJECTS
    }

    pub fn folder(&self) -> String {
        self.env.places.project.to_string_lossy().into()
    }

    /// The value of the field `project` that leads back to this choice.
    pub fn project(&self) -> String {
        if self.is_all_projects() { ALL_PROJECTS.into() } else { self.folder() }
    }

    /// The user.
    pub fn caller(&self) -> Caller<'_> {
        let session = CallerSession { id: self.env.default_session_id(), ..Default::default() };
        Caller {
            env: self.env.clone(),
            observer: &self.notices,
            session,
            is_model: false,
            actor: Actor::User,
        }
    }

    /// The sessions of all projects.
    pub fn sessions(&self) -> &[ListedSession] {
        self.sessions.get_or_init(|| session_list::list(&self.env, EVERYWHERE, &self.notices))
    }

    /// The projects that have sessions, and those in `folders`.
    pub fn projects(&self, folders: &[&Path]) -> Vec<ProjectChoice> {
        let mut projects = session_list::projects(&self.env, self.sessions());
        for &folder in folders {
            let (repository, folder) =
                (Repository::of_session(&self.env.home, folder), PathBuf::from(folder));
            match projects.iter_mut().find(|known| known.repository.key == repository.key) {
                Some(known) => known.folder = folder,
                None => projects.insert(0, Project { repository, folder, sessions: 0 }),
            }
        }
        let last_part =
            |it: &Project| it.repository.name.rsplit(['/', '\\']).next().unwrap_or_default().to_owned();
        let namesakes = projects.iter().map(last_part).counts();
        let choice = |project: &Project| ProjectChoice {
            key: project.repository.key.clone(),
            name: Some(last_part(project))
                .filter(|name| !name.is_empty() && namesakes[name] == 1)
                .unwrap_or_else(|| project.repository.name.clone()),
            folder: project.folder.to_string_lossy().into(),
            sessions: project.sessions,
        };
        projects.iter().map(choice).collect()
    }

    /// Call this last, since it takes the notices.
    pub fn frame(&self, tab: &'static str, title: &str) -> Frame {
        self.frame_in(&self.env.places.project, tab, title)
    }

    /// As [`Self::frame`], for a screen that belongs to the project in `folder`.
    pub fn frame_in(&self, folder: &Path, tab: &'static str, title: &str) -> Frame {
        let projects = self.projects(&[&self.site.env.places.project, folder]);
        let project =
            if self.is_all_projects() { ALL_PROJECTS.into() } else { folder.to_string_lossy().into() };
        Frame { title: title.into(), tab, project, projects, notices: self.notices.take() }
    }
}

impl Frame {
    /// A frame that reads nothing, and so cannot fail.
    pub fn bare(title: &str) -> Self {
        Self {
            title: title.into(),
            tab: "",
            project: String::new(),
            projects: Vec::new(),
            notices: Vec::new(),
        }
    }

    pub fn link(&self, screen: &str) -> String {
        links::link(screen, &[("project", &self.project)])
    }
}
