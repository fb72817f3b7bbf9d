//! Changes several skills and the manifest atomically, and refuses to touch a folder that belongs to a library.

use std::borrow::Cow;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use shared::Problem;

use super::file_changes::{Replacement, Rewrite};
use super::library_guard::Ownership;
use super::pi_visibility::warn_if_hidden;
use super::stage::Stage;
use super::{ManifestEntry, Project, SkillManifest, installed_hashes, merge_base_store};
use crate::Hub;
use crate::index::SkillIndex;
use crate::skill::WHOLE_FOLDER;
use crate::skill::bundle::Bundle;

/// Marks an error after which the transaction must be dropped, since a skill may be staged in part.
#[derive(Debug)]
pub struct CannotStage;

impl std::fmt::Display for CannotStage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("cannot prepare the change")
    }
}

/// A project that is locked against other changes, and the changes planned for it.
pub struct Transaction<'a> {
    pub hub: &'a Hub<'a>,
    pub index: &'a SkillIndex,
    pub project: Project,
    ownership: Ownership<'a>,
    next: SkillManifest,
    receipts: installed_hashes::Receipts,
    stage: Stage,
}

impl<'a> Transaction<'a> {
    pub fn begin(hub: &'a Hub, index: &'a SkillIndex) -> Result<Self> {
        let stage = Stage::lock(hub, Duration::from_mins(2))?;
        if !stage.work.is_file(".gitignore")? {
            stage.work.replace(".gitignore", ["*\n"])?;
        }
        stage.clean_up()?;
        let project = Project::read(hub)?;
        let (next, receipts) = (project.manifest.clone(), project.receipts.clone());
        Ok(Self { hub, index, project, ownership: Ownership::new(hub, index)?, next, receipts, stage })
    }

    /// Plans to put `entry` in the manifest, and stores its files as the base for later merges.
    pub fn record(&mut self, entry: ManifestEntry, pulled: &Bundle) {
        merge_base_store::store(self.hub, pulled);
        self.receipts.extend(entry.hash.clone().map(|hash| (entry.folder().into(), hash)));
        if !self.next.skills.contains(&entry) {
            self.next.put(entry);
        }
    }

    pub fn remove_entry(&mut self, name: &str) {
        self.next.skills.retain(|entry| entry.name != name);
    }

    /// Plans to replace the files `local` in `folder` with `next`. Unmanaged files stay.
    pub fn write(&mut self, folder: &str, local: &Bundle, next: &Bundle, force: bool) -> Result<()> {
        let dir = self.check_folder(folder, local, force)?;
        if !dir.exists() || local.unread.iter().any(|path| path == WHOLE_FOLDER) {
            let whole = Replacement::Folder(Cow::Borrowed(next));
            return self.stage.add(folder, None, &whole).context(CannotStage);
        }
        for (path, content) in Rewrite::new(&dir, local, next).changes(force)? {
            self.stage.add(folder, Some(path), &content).context(CannotStage)?;
        }
        Ok(())
    }

    /// Plans to delete all of `folder`, which holds `local`.
    pub fn delete(&mut self, folder: &str, local: &Bundle, force: bool) -> Result<()> {
        self.check_folder(folder, local, force)?;
        self.receipts.remove(folder);
        self.stage.add(folder, None, &Replacement::Nothing).context(CannotStage)
    }

    /// The library that `folder` belongs to, if any.
    pub fn owner(&self, folder: &str, local: &Bundle, force: bool) -> Result<Option<PathBuf>> {
        self.ownership.owner(&self.project, folder, local, force)
    }

    pub fn refuse_library_folder(&self, folder: &str, local: &Bundle, force: bool) -> Result<()> {
        let Some(library) = self.owner(folder, local, force)? else { return Ok(()) };
        let dir = self.project.dir.join(folder);
        let message = format!("{} holds files of the library {}", dir.display(), library.display());
        let hint =
            "they may be the only copy, so no command changes them; move or delete the folder yourself";
        Err(Problem::new("conflict", message).hint(hint).into())
    }

    /// The path of `folder`, unless it is unsafe, belongs to a library, or is already part of this change.
    fn check_folder(&self, folder: &str, local: &Bundle, force: bool) -> Result<PathBuf> {
        let dir = self.project.dir.join(self.stage.target(folder, None)?);
        if self.stage.steps.iter().any(|step| step.folder == folder) {
            let message = format!("two of these skills belong in the one folder \"{folder}\"");
            return Err(Problem::new("conflict", message).hint("choose one of them").into());
        }
        self.refuse_library_folder(folder, local, force)?;
        Ok(dir)
    }

    pub fn commit(self) -> Result<()> {
        if !self.stage.steps.is_empty() || self.next != self.project.manifest {
            self.stage.swap(&self.next.to_bytes()?)?;
        }
        if self.receipts != self.project.receipts {
            // The change is valid without receipts, so a failure is ignored.
            let _ = installed_hashes::write(&self.stage.work, &self.receipts);
        }
        warn_if_hidden(self.hub, &self.project.dir, &self.next);
        Ok(())
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        // What cannot be undone now stays for the next command, which reports it.
        let _ = self.stage.clean_up();
    }
}
