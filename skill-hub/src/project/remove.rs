//! Removes skills from the project.

use anyhow::{Result, bail};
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
        project.removable(names)?;
        project.with_sources(self, |index| {
            let mut change = Transaction::begin(self, index)?;
            let entries = change.project.removable(names)?;
            for entry in &entries {
                let (state, local) = change.project.inspect(entry);
                if change.project.skill_dir(entry).is_some() {
                    change.delete(entry.folder(), &local, force)?;
                } else {
                    let why = "names no folder among the skills; only its entry is removed";
                    self.observer.warn(&format!("\"{}\" {why}", entry.folder()));
                }
                if !force && let Err(error) = change.project.refuse_if_user_files(entry, state, &local) {
                    // This error suggests --force, so first refuse what --force cannot do either.
                    change.refuse_library_folder(entry.folder(), &local, true)?;
                    return Err(error);
                }
                change.remove_entry(&entry.name);
            }
            change.commit()?;
            Ok(RemoveReport { removed: entries.into_iter().map(|entry| entry.name).collect() })
        })
    }
}

impl Project {
    /// The entries that `names` mean, with a bare one for each skill that was made by hand.
    fn removable(&self, names: &[String]) -> Result<Vec<ManifestEntry>> {
        let is_skill =
            |name: &str| skill_dir(&self.dir, name).is_some_and(|dir| dir.join(FILE_NAME).exists());
        let is_hand_made = |name: &String| self.manifest.find(name).is_none() && is_skill(name);
        let (hand_made, pulled): (Vec<String>, Vec<String>) = names.iter().cloned().partition(is_hand_made);
        let mut entries = if pulled.is_empty() { Vec::new() } else { self.entries(&pulled)? };
        entries.extend(hand_made.into_iter().map(|name| ManifestEntry { name, ..ManifestEntry::default() }));
        Ok(entries)
    }

    /// Refuses to delete the folder of `entry` if it holds anything of the user's.
    fn refuse_if_user_files(&self, entry: &ManifestEntry, state: InstallState, local: &Bundle) -> Result<()> {
        if self.manifest.find(&entry.name).is_none() {
            let hint = "that folder was not pulled by skill-hub; `skill-hub remove --force` deletes it";
            bail!(self.not_installed(&entry.name).hint(hint));
        }
        self.refuse_if_edited(entry, state, local, "remove")?;
        let Some(path) = local.unmanaged.first() else { return Ok(()) };
        let dir = self.dir.join(entry.folder());
        let message = format!("{} holds {path}, which was not pulled", dir.display());
        let hint = "move that away, or delete it too with `skill-hub remove --force`";
        bail!(Problem::new("conflict", message).hint(hint))
    }
}

impl RemoveReport {
    pub fn render(&self) -> String {
        self.removed.iter().flat_map(|name| ["removed ", name, "\n"]).collect()
    }
}
