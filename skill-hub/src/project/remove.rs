//! Removes skills from the project.

use anyhow::Result;
use serde::Serialize;
use shared::Problem;

use super::transaction::Transaction;
use super::{InstallState, ManifestEntry, Project, skill_dir};
use crate::Hub;
use crate::skill::FILE_NAME;
use crate::skill::bundle::Bundle;

#[derive(Debug, Serialize)]
pub struct RemoveReport {
    pub removed: Vec<String>,
}

impl Hub<'_> {
    /// Removes all of `names` or none. The user's edits and own files are deleted only with `force`.
    pub fn remove(&self, names: &[String], force: bool) -> Result<RemoveReport> {
        // Check the names before taking the lock, since locking creates the install folder.
        let project = Project::open(self)?;
        targets(&project, names)?;
        project.with_sources(self, |catalog| {
            let mut change = Transaction::begin(self, catalog)?;
            let entries = targets(&change.project, names)?;
            for entry in &entries {
                let (state, local) = change.project.inspect(entry);
                if change.project.skill_dir(entry).is_some() {
                    change.delete(entry.folder(), &local, force)?;
                } else {
                    self.observer.warn(&format!(
                        "\"{}\" names no folder among the skills; only its entry is removed",
                        entry.folder()
                    ));
                }
                if !force && let Err(problem) = refuse_if_user_files(&change.project, entry, state, &local) {
                    // This error suggests --force, so first refuse what --force cannot do either.
                    change.refuse_library_folder(entry.folder(), &local, true)?;
                    return Err(problem.into());
                }
                change.remove_entry(&entry.name);
            }
            change.commit(self)?;
            Ok(RemoveReport { removed: entries.into_iter().map(|entry| entry.name).collect() })
        })
    }
}

/// Refuses to delete the folder of `entry` if it holds anything of the user's.
fn refuse_if_user_files(
    project: &Project,
    entry: &ManifestEntry,
    state: InstallState,
    local: &Bundle,
) -> Result<(), Problem> {
    if project.manifest.find(&entry.name).is_none() {
        let hint = "that folder was not pulled by skill-hub; `skill-hub remove --force` deletes it";
        return Err(project.not_installed(&entry.name).hint(hint));
    }
    project.refuse_if_edited(entry, state, local, "remove")?;
    let dir = project.dir.join(entry.folder());
    let Some(path) = local.unmanaged.first() else { return Ok(()) };
    let problem = Problem::new("conflict", format!("{} holds {path}, which was not pulled", dir.display()));
    Err(problem.hint("move that away, or delete it too with `skill-hub remove --force`"))
}

fn targets(project: &Project, names: &[String]) -> Result<Vec<ManifestEntry>> {
    let is_hand_made = |name: &String| {
        project.manifest.find(name).is_none()
            && skill_dir(&project.dir, name).is_some_and(|dir| dir.join(FILE_NAME).exists())
    };
    let (hand_made, pulled): (Vec<String>, Vec<String>) = names.iter().cloned().partition(is_hand_made);
    let mut entries = if pulled.is_empty() { Vec::new() } else { project.entries(&pulled)? };
    entries.extend(hand_made.into_iter().map(|name| ManifestEntry { name, ..ManifestEntry::default() }));
    Ok(entries)
}

impl RemoveReport {
    pub fn render(&self) -> String {
        self.removed.iter().flat_map(|name| ["removed ", name, "\n"]).collect()
    }
}
