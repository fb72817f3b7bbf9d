//! Takes skills out of the project.

use anyhow::Result;
use serde::Serialize;

use super::transaction::Transaction;
use super::{Entry, Project, place};
use crate::Hub;
use crate::skill::FILE_NAME;

#[derive(Debug, Serialize)]
pub struct Removed {
    pub removed: Vec<String>,
}

impl Hub<'_> {
    /// Removes all of `names` or none. Only with `force` do edits or a hand-made skill go.
    pub fn remove(&self, names: &[String], force: bool) -> Result<Removed> {
        // Checked before the lock is taken, which would create the install folder.
        targets(&Project::open(self)?, names, force)?;
        let mut change = Transaction::begin(self)?;
        let entries = targets(&change.project, names, force)?;
        for entry in &entries {
            if !force {
                change.project.protect(entry, change.project.inspect(entry)?.0, "remove")?;
            }
            if change.project.place(entry).is_some() {
                change.replace(entry.folder(), None)?;
            } else {
                self.observer.warn(&format!(
                    "\"{}\" names no folder among the skills; only its entry is removed",
                    entry.folder()
                ));
            }
            change.forget(&entry.name);
        }
        change.commit(self)?;
        Ok(Removed { removed: entries.into_iter().map(|entry| entry.name).collect() })
    }
}

fn targets(project: &Project, names: &[String], force: bool) -> Result<Vec<Entry>> {
    let is_hand_made = |name: &String| {
        project.manifest.find(name).is_none()
            && place(&project.dir, name).is_some_and(|dir| dir.join(FILE_NAME).exists())
    };
    let (hand_made, pulled): (Vec<String>, Vec<String>) =
        names.iter().cloned().partition(|name| force && is_hand_made(name));
    let mut entries = if pulled.is_empty() { Vec::new() } else { project.entries(&pulled)? };
    entries.extend(hand_made.into_iter().map(|name| Entry { name, ..Entry::default() }));
    Ok(entries)
}

impl Removed {
    pub fn render(&self) -> String {
        self.removed.iter().flat_map(|name| ["removed ", name, "\n"]).collect()
    }
}
