//! Removes skills, for every agent or for some.

use anyhow::{Result, bail};
use itertools::Itertools;
use serde::Serialize;
use shared::Problem;

use super::skills_lock::{self, SkillsLock};
use super::transaction::Transaction;
use super::{InstallState, Installation, Installations, ManifestEntry, agent_links, skill_dir};
use crate::Hub;
use crate::agents::{self, Agent, Scope, SkillFolder};
use crate::index::SkillIndex;
use crate::skill::FILE_NAME;
use crate::skill::bundle::Bundle;

#[derive(Debug, Serialize)]
pub struct RemoveReport {
    pub removed: Vec<String>,
    /// The agents that they were removed for, if not for all.
    pub agents: Vec<&'static Agent>,
}

/// A copy that the remaining agents cannot read where it is, or that only a leaving one should.
struct Move {
    from: SkillFolder,
    to: SkillFolder,
    entry: ManifestEntry,
}

impl Hub<'_> {
    /// Removes all of `names` or none. The user's edits and own files are deleted only with `force`.
    pub fn remove(&self, names: &[String], force: bool) -> Result<RemoveReport> {
        // Check the names before taking a lock, since locking creates a work folder.
        let installations = Installations::open(self, self.scope)?;
        let (hand_made, pinned): (Vec<String>, Vec<String>) = names
            .iter()
            .cloned()
            .partition(|name| installations.find(name).is_none() && self.is_hand_made(name));
        let selected = if pinned.is_empty() { Vec::new() } else { installations.select(self, &pinned)? };
        let entries = selected.iter().flat_map(|(_, entries)| entries.clone()).collect_vec();
        let own = if hand_made.is_empty() { None } else { Some(self.install_dir()?) };
        let folders = own.iter().chain(selected.iter().map(|(it, _)| &it.folder)).cloned().collect_vec();
        self.with_index_of(&self.libraries_for(&entries)?, |index| {
            let (mut changes, mut removed, mut moves) =
                (Transaction::begin_each(self, index, &folders)?, Vec::new(), Vec::new());
            for change in &mut changes {
                let mut entries =
                    if pinned.is_empty() { Vec::new() } else { change.installation.select(self, &pinned) };
                if own.as_ref() == Some(&change.installation.folder) {
                    entries.extend(
                        hand_made
                            .iter()
                            .map(|name| ManifestEntry { name: name.clone(), ..ManifestEntry::default() }),
                    );
                }
                for entry in entries {
                    moves.extend(plan_remove(change, &entry, force)?);
                    removed.push(entry.name);
                }
            }
            changes.into_iter().try_for_each(Transaction::commit)?;
            moves.iter().try_for_each(|it| it.carry_out(self, index, force))?;
            Ok(RemoveReport { removed: removed.into_iter().unique().collect(), agents: self.agents.clone() })
        })
    }

    /// Whether `name` is a skill in `installDir` that no installer has a record of.
    fn is_hand_made(&self, name: &str) -> bool {
        let dir = self.install_dir().ok().and_then(|folder| skill_dir(&folder.dir, name));
        let is_locked =
            |scope| SkillsLock::read(self.places, scope).map_or(true, |lock| lock.in_folder(name).is_some());
        let is_elsewhere =
            || dir.as_ref().is_some_and(|dir| !dir.starts_with(&self.places.project) || dir.is_symlink());
        self.scope == Scope::Project
            && self.agents.is_empty()
            && dir.as_ref().is_some_and(|dir| dir.join(FILE_NAME).exists())
            && !(is_locked(Scope::Project) || (is_elsewhere() && is_locked(Scope::User)))
    }
}

/// Plans to take `entry` from the agents in effect. If that needs its copy moved, the move is left to the caller.
fn plan_remove(change: &mut Transaction, entry: &ManifestEntry, force: bool) -> Result<Option<Move>> {
    let (hub, folder) = (change.hub, change.installation.folder.clone());
    let mut staying =
        if hub.agents.is_empty() { Vec::new() } else { change.installation.agents_of(hub, entry) };
    staying.retain(|agent| !hub.agents.contains(agent));
    let readers = |agents: &[&'static Agent]| {
        agents.iter().copied().filter(|agent| folder.is_read_by(agent, hub)).collect_vec()
    };
    let is_copy_leaving = hub.agents.is_empty() || !readers(&hub.agents).is_empty();
    let next = ManifestEntry { agents: agent_links::recorded(&staying, &entry.agents), ..entry.clone() };
    if !is_copy_leaving || !readers(&staying).is_empty() {
        if is_copy_leaving {
            let (leaving, staying) =
                (agents::names(&readers(&hub.agents)), agents::names(&readers(&staying)));
            let dir = hub.places.show(&folder.dir);
            hub.observer
                .warn(&format!("{leaving} will still see {}, since {staying} needs it in {dir}", entry.name));
        }
        return change.narrow(next).map(|()| None);
    }
    let (state, local) = change.installation.inspect(entry);
    if let Some(agent) = staying.first() {
        change.refuse_library_folder(entry.folder(), &local, force)?;
        refuse_if_left_behind(&change.installation, entry, &local, force && local.unread.is_empty())?;
        let to = hub.skill_folder(folder.scope, &agent.install_folder(hub.places, folder.scope))?;
        change.installation.link_changes(hub, entry.folder(), &staying, false)?;
        return Ok(Some(Move { from: folder, to, entry: next }));
    }
    let is_theirs = change.is_from_skills(entry, &local);
    let lock = hub.places.show(&skills_lock::path(hub.places, folder.scope));
    if change.installation.skill_dir(entry).is_none() {
        hub.observer.warn(&format!(
            "\"{}\" names no folder among the skills; only its entry is removed",
            entry.folder()
        ));
    } else if is_theirs && !change.installation.was_imported(entry) {
        hub.observer.warn(&format!(
            "{} stays, since {lock} says that `skills` installed it; only our pin is removed",
            entry.name
        ));
    } else {
        change.delete(entry.folder(), &local, force)?;
        if !force && let Err(error) = refuse_if_user_files(&change.installation, entry, state, &local) {
            // This error suggests --force, so first refuse what --force cannot do either.
            change.refuse_library_folder(entry.folder(), &local, true)?;
            return Err(error);
        }
        if is_theirs && !force {
            let problem = Problem::new(
                "conflict",
                format!("{} was installed by `skills`, and {lock} still lists it", entry.name),
            );
            bail!(problem.hint("delete that file if you have moved over, or use `skill-hub remove --force`"));
        }
    }
    change.remove_entry(&entry.name);
    Ok(None)
}

impl Move {
    /// Copies the skill, deletes the old copy, and then links it. After a kill in between, `install` mends the links.
    fn carry_out(&self, hub: &Hub, index: &SkillIndex, force: bool) -> Result<()> {
        let Self { from, to, entry } = self;
        let (state, files) = Installation::open(hub, from)?.inspect(entry);
        let mut arrival = Transaction::begin(hub, index, to)?;
        if state != InstallState::Missing {
            let (_, link) = arrival.installation.inspect(entry);
            arrival.write(entry.folder(), &link, &files, false)?;
        }
        arrival.record(entry.clone(), &Bundle::default());
        arrival.commit()?;
        let mut departure = Transaction::begin(hub, index, from)?;
        departure.delete(entry.folder(), &files, force)?;
        departure.remove_entry(&entry.name);
        departure.commit()?;
        let mut linking = Transaction::begin(hub, index, to)?;
        linking.link(entry, &[])?;
        linking.commit()
    }
}

/// Refuses to delete the folder of `entry` if it holds anything of the user's.
fn refuse_if_user_files(
    installation: &Installation,
    entry: &ManifestEntry,
    state: InstallState,
    local: &Bundle,
) -> Result<()> {
    if installation.manifest.find(&entry.name).is_none() {
        let message =
            format!("{} is not in the manifest", installation.folder.dir.join(entry.folder()).display());
        let hint = "that folder was not pulled by skill-hub; `skill-hub remove --force` deletes it";
        bail!(Problem::new("unknownSkill", message).hint(hint));
    }
    installation.refuse_if_edited(entry, state, local, "remove")?;
    refuse_if_left_behind(installation, entry, local, false)
}

/// Refuses, unless `force`, a folder with files that are no part of `local`.
fn refuse_if_left_behind(
    installation: &Installation,
    entry: &ManifestEntry,
    local: &Bundle,
    force: bool,
) -> Result<()> {
    let Some(path) = local.unread.iter().chain(&local.unmanaged).next().filter(|_| !force) else {
        return Ok(());
    };
    let message = format!(
        "{} holds {path}, which was not pulled",
        installation.folder.dir.join(entry.folder()).display()
    );
    bail!(
        Problem::new("conflict", message)
            .hint("move that away, or delete it too with `skill-hub remove --force`")
    )
}

impl RemoveReport {
    pub fn render(&self) -> String {
        let agents = if self.agents.is_empty() {
            String::new()
        } else {
            format!(" for {}", agents::names(&self.agents))
        };
        self.removed.iter().flat_map(|name| ["removed ", name, &agents, "\n"]).collect()
    }
}
