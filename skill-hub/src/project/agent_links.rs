//! The links by which other agents reach the one copy of a skill.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use shared::{Problem, files, links};

use super::{Installation, ManifestEntry};
use crate::Hub;
use crate::agents::{AGENTS, Agent, SkillFolder};

/// A link to make or to remove, as a journal records it.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct LinkChange {
    pub link: PathBuf,
    copy: PathBuf,
    is_new: bool,
}

/// Whether `link` leads straight to `copy`, which need not exist.
pub fn leads_to(link: &Path, copy: &Path) -> bool {
    let place = |path: &Path| Some(links::real(path.parent()?).join(path.file_name()?));
    let target = link.read_link().ok().zip(link.parent()).map(|(target, dir)| dir.join(target));
    target.is_some_and(|target| place(&target) == place(copy))
}

/// Makes `link` lead to the folder `target`. Windows needs a privilege for a symbolic link, and none for a junction.
pub fn make(link: &Path, target: &Path) -> Result<()> {
    let dir = link.parent().context("a link has a folder")?;
    fs_err::create_dir_all(dir)?;
    #[cfg(unix)]
    let made = std::os::unix::fs::symlink(target, link);
    #[cfg(windows)]
    let made = junction::create(dir.join(target), link);
    made.and_then(|()| files::sync_dir(dir))
        .with_context(|| format!("cannot make the link {}", link.display()))
}

/// Removes `link` itself. To Windows, a link to a folder is a folder.
pub fn remove(link: &Path) -> io::Result<()> {
    if cfg!(windows) { fs_err::remove_dir(link) } else { fs_err::remove_file(link) }
}

impl LinkChange {
    pub fn apply(&self) -> Result<()> {
        self.set(self.is_new)
    }

    /// Undoes the change, if it is one that we could have made. A project's journal may come from a stranger.
    pub fn undo(&self, hub: &Hub, folder: &SkillFolder) -> Result<()> {
        let is_in = |folder: &SkillFolder| {
            self.link.parent() == Some(&folder.dir) && self.link.file_name() == self.copy.file_name()
        };
        let is_ours = hub.skill_folders(folder.scope).iter().any(is_in)
            && links::real_below(&links::real(&folder.dir), &self.copy).is_some();
        if is_ours { self.set(!self.is_new) } else { Ok(()) }
    }

    fn set(&self, is_wanted: bool) -> Result<()> {
        if is_wanted && self.link.symlink_metadata().is_err() {
            // A relative link survives a clone, and a move of the project.
            let relative = self.link.parent().and_then(|dir| pathdiff::diff_paths(&self.copy, dir));
            make(&self.link, &relative.unwrap_or_else(|| self.copy.clone()))?;
        } else if !is_wanted && leads_to(&self.link, &self.copy) {
            remove(&self.link)?;
        }
        Ok(())
    }
}

impl ManifestEntry {
    /// The agents that it names. One that only a later release knows is left out.
    pub(crate) fn known_agents(&self) -> Vec<&'static Agent> {
        self.agents.iter().filter_map(|name| Agent::named(name)).collect()
    }
}

impl Installation {
    fn copy_of(&self, folder: &str) -> PathBuf {
        links::real(&self.folder.dir).join(folder)
    }

    /// The links to the skill in `folder` that are in the agents' folders now.
    pub(crate) fn links_to(&self, hub: &Hub, folder: &str) -> Vec<PathBuf> {
        let (copy, name) = (self.copy_of(folder), Path::new(folder).file_name().unwrap_or_default());
        let places = hub.skill_folders(self.folder.scope).into_iter().map(|folder| folder.dir.join(name));
        places.filter(|link| leads_to(link, &copy)).collect()
    }

    /// Where `agents` need a link to the skill in `folder`. One link serves every agent that reads its folder.
    pub(super) fn links_for(
        &self,
        hub: &Hub,
        folder: &str,
        agents: &[&Agent],
    ) -> Result<Vec<PathBuf>, Problem> {
        let mut served = vec![self.folder.clone()];
        for agent in agents {
            if !served.iter().any(|folder| folder.is_read_by(agent, hub)) {
                served.push(hub.folder_for_agent(self.folder.scope, agent)?);
            }
        }
        let name = Path::new(folder).file_name().unwrap_or_default();
        Ok(served[1..].iter().map(|folder| folder.dir.join(name)).collect())
    }

    /// Whether one of `agents`, or of those that `entry` names, lacks its link.
    pub(super) fn lacks_links(&self, hub: &Hub, entry: &ManifestEntry, agents: &[&'static Agent]) -> bool {
        let changes =
            self.link_changes(hub, entry.folder(), &[&entry.known_agents(), agents].concat(), false);
        changes.map_or(true, |changes| !changes.is_empty())
    }

    /// What gives `agents` the skill in `folder`. With `only`, every other link to it goes.
    pub(super) fn link_changes(
        &self,
        hub: &Hub,
        folder: &str,
        agents: &[&Agent],
        only: bool,
    ) -> Result<Vec<LinkChange>, Problem> {
        let (copy, wanted) = (self.copy_of(folder), self.links_for(hub, folder, agents)?);
        let change = |link: &PathBuf, is_new| LinkChange { link: link.clone(), copy: copy.clone(), is_new };
        let mut changes = Vec::new();
        for link in wanted.iter().filter(|link| !leads_to(link, &copy)) {
            if link.symlink_metadata().is_ok() {
                let message =
                    format!("{} is there already, and is no link to {}", link.display(), copy.display());
                let hint = "`skill-hub shelve` moves a skill out of the way, and --as installs this one under another name";
                return Err(Problem::new("conflict", message).hint(hint));
            }
            changes.push(change(link, true));
        }
        let existing = if only { self.links_to(hub, folder) } else { Vec::new() };
        changes.extend(existing.iter().filter(|link| !wanted.contains(link)).map(|link| change(link, false)));
        Ok(changes)
    }

    /// The agents that `entry` was installed for: those that it names, else the one whose folder has it, and
    /// one for each further link, such as `install --agent` or another installer makes.
    pub(super) fn agents_of(&self, hub: &Hub, entry: &ManifestEntry) -> Vec<&'static Agent> {
        let mut agents = entry.known_agents();
        agents.extend(self.folder.owner(hub).filter(|_| entry.agents.is_empty()));
        for link in self.links_to(hub, entry.folder()) {
            let folder = SkillFolder { dir: link.parent().unwrap_or(&link).into(), scope: self.folder.scope };
            if !agents.iter().any(|agent| folder.is_read_by(agent, hub)) {
                agents.extend(folder.owner(hub).or_else(|| folder.readers(hub).first().copied()));
            }
        }
        agents
    }

    /// Whether `agent` sees the skill of `entry`, or is meant to.
    pub(super) fn serves(&self, hub: &Hub, entry: &ManifestEntry, agent: &Agent) -> bool {
        let has_link = || {
            let name = Path::new(entry.folder()).file_name().unwrap_or_default();
            agent
                .folders(hub.places, self.folder.scope)
                .any(|dir| leads_to(&dir.join(name), &self.copy_of(entry.folder())))
        };
        entry.known_agents().contains(&agent) || self.folder.is_read_by(agent, hub) || has_link()
    }
}

/// The names of `agents` for a manifest, in the table's order, followed by those of `old` that we do not know.
pub(super) fn recorded(agents: &[&Agent], old: &[String]) -> Vec<String> {
    let known = AGENTS.iter().filter(|agent| agents.contains(agent)).map(|agent| agent.name.into());
    known.chain(old.iter().filter(|name| Agent::named(name).is_none()).cloned()).collect_vec()
}
