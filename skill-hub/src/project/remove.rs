//! Removes skills, for every agent or for some.

use anyhow::{Result, bail, ensure};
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

/// A copy that leaves a folder which a leaving agent reads, for that of one who stays.
struct Move {
    from: SkillFolder,
    to: SkillFolder,
    entry: ManifestEntry,
}

impl Hub<'_> {
    /// Removes all of `names`, or none if one is refused. The user's edits and own files are deleted only with `force`.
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
        let (libraries, own_names) = (
            self.libraries_for(&entries)?,
            entries.iter().map(|entry| entry.library_name().into()).collect_vec(),
        );
        self.with_index_for(&libraries, (!force).then_some(&own_names), |index| {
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
            if self.agents.is_empty() {
                let folders = self.skill_folders(self.scope);
                for left in
                    folders.iter().flat_map(SkillFolder::skills).filter(|it| removed.contains(&it.name))
                {
                    self.observer.warn(&format!(
                        "{} stays, since skill-hub did not put it there",
                        self.places.show(&left.dir)
                    ));
                }
            }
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
    let (state, local) = change.installation.inspect(entry);
    let (is_theirs, lock) =
        (change.is_from_skills(entry, &local), hub.places.show(&skills_lock::path(hub.places, folder.scope)));
    let is_imported = change.installation.was_imported(entry);
    if is_theirs && is_imported && !force {
        let problem = Problem::new(
            "conflict",
            format!("{} was installed by `skills`, and {lock} still lists it", entry.name),
        );
        bail!(problem.hint("delete that file if you have moved over, or use `skill-hub remove --force`"));
    }
    let is_anothers = is_theirs && !is_imported;
    let mut staying = if hub.agents.is_empty() || is_anothers {
        Vec::new()
    } else {
        change.installation.agents_of(hub, entry)
    };
    staying.retain(|agent| !hub.agents.contains(agent));
    let next = ManifestEntry { agents: agent_links::recorded(&staying, &entry.agents), ..entry.clone() };
    let is_read_by_leaving =
        |folder: &SkillFolder| hub.agents.iter().any(|agent| folder.is_read_by(agent, hub));
    // A copy that is left to no agent stays only in a folder of the user's own choice, which no agent owns.
    let is_kept = !staying.is_empty() || folder.owner(hub).is_none();
    if !hub.agents.is_empty() && !is_anothers && is_kept && !is_read_by_leaving(&folder) {
        return change.narrow(next).map(|()| None);
    }
    if !staying.is_empty() {
        let homes: Vec<_> =
            staying.iter().map(|agent| hub.folder_for_agent(folder.scope, agent)).try_collect()?;
        if let Some(shared) = homes.iter().find(|home| is_read_by_leaving(home)) {
            let (leaving, dir) = (agents::names(&hub.agents), hub.places.show(&shared.dir));
            hub.observer.warn(&format!(
                "{leaving} will still see {}, since another agent needs it in {dir}",
                entry.name
            ));
        }
        if homes.contains(&folder) {
            return change.narrow(next).map(|()| None);
        }
        change.refuse_library_folder(entry.folder(), &local, force)?;
        refuse_if_left_behind(&change.installation, entry, &local, force && local.unread.is_empty())?;
        let planned = Move { from: folder, to: homes[0].clone(), entry: next };
        if !planned.has_arrived(hub)? {
            change.installation.link_changes(hub, entry.folder(), &staying, false)?;
            let there = planned.to.dir.join(entry.folder());
            let in_the_way = Problem::new("conflict", format!("{} is in the way", there.display()));
            ensure!(
                there.symlink_metadata().is_err()
                    || change.installation.links_to(hub, entry.folder()).contains(&there),
                in_the_way.hint("`skill-hub shelve` moves a skill out of the way")
            );
        }
        return Ok(Some(planned));
    }
    if change.installation.skill_dir(entry).is_none() {
        hub.observer.warn(&format!(
            "\"{}\" names no folder among the skills; only its entry is removed",
            entry.folder()
        ));
    } else if is_anothers {
        hub.observer
            .warn(&format!("{lock} says that `skills` installed {}, so only our pin is removed", entry.name));
    } else {
        change.delete(entry.folder(), &local, force)?;
        if !force && let Err(error) = refuse_if_user_files(&change.installation, entry, state, &local) {
            // This error suggests --force, so first refuse what --force cannot do either.
            change.refuse_library_folder(entry.folder(), &local, true)?;
            return Err(error);
        }
    }
    change.remove_entry(&entry.name);
    Ok(None)
}

impl Move {
    /// Whether an interrupted move has made the new copy already.
    fn has_arrived(&self, hub: &Hub) -> Result<bool> {
        let files = |folder| anyhow::Ok(Installation::open(hub, folder)?.inspect(&self.entry).1.hashes());
        Ok(Installation::open(hub, &self.to)?.manifest.skills.contains(&self.entry)
            && files(&self.to)? == files(&self.from)?)
    }

    /// Copies the skill, deletes the old copy, and then links it. After a kill in between, the same command
    /// finishes the move, or else `install` mends the links.
    fn carry_out(&self, hub: &Hub, index: &SkillIndex, force: bool) -> Result<()> {
        let Self { from, to, entry } = self;
        let (state, files) = Installation::open(hub, from)?.inspect(entry);
        let mut arrival = Transaction::begin(hub, index, to)?;
        if state != InstallState::Missing {
            let (_, there) = arrival.installation.inspect(entry);
            arrival.write(entry.folder(), &there, &files, false)?;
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
        let agents = agents::for_names(&self.agents);
        self.removed.iter().flat_map(|name| ["removed ", name, &agents, "\n"]).collect()
    }
}
