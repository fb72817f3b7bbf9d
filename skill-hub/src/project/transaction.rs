//! Changes several skills, their links and the manifest atomically, and refuses to touch a folder that belongs to a library.

use std::borrow::Cow;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use itertools::Itertools;
use shared::Problem;

use super::file_changes::{Replacement, Rewrite};
use super::library_guard::Ownership;
use super::pi_visibility::warn_if_hidden;
use super::skills_lock::SkillsLock;
use super::stage::Stage;
use super::{Installation, ManifestEntry, SkillManifest, installed_hashes, merge_base_store};
use crate::Hub;
use crate::agents::{Agent, SkillFolder};
use crate::index::SkillIndex;
use crate::skill::WHOLE_FOLDER;
use crate::skill::bundle::{self, Bundle};

/// Marks an error after which the transaction must be dropped, since a skill may be staged in part.
#[derive(Debug)]
pub struct CannotStage;

impl std::fmt::Display for CannotStage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("cannot prepare the change")
    }
}

/// A folder of skills that is locked against other changes, and the changes planned for it.
pub struct Transaction<'a> {
    pub hub: &'a Hub<'a>,
    pub index: &'a SkillIndex,
    pub installation: Installation,
    ownership: Ownership<'a>,
    next: SkillManifest,
    receipts: installed_hashes::Receipts,
    /// `None` if it is damaged, when it may list any skill.
    skills_lock: Option<SkillsLock>,
    stage: Stage<'a>,
}

impl<'a> Transaction<'a> {
    pub fn begin(hub: &'a Hub, index: &'a SkillIndex, folder: &SkillFolder) -> Result<Self> {
        let stage = Stage::lock(hub, folder, Duration::from_mins(2))?;
        stage.clean_up()?;
        let installation = Installation::read(hub, folder)?;
        let (next, receipts) = (installation.manifest.clone(), installation.receipts.clone());
        let skills_lock = SkillsLock::read(hub.places, folder.scope).ok();
        Ok(Self {
            hub,
            index,
            installation,
            ownership: Ownership::new(hub, index)?,
            next,
            receipts,
            skills_lock,
            stage,
        })
    }

    /// Begins one for each of `folders`, in an order that all processes share, so that none waits on the other.
    pub fn begin_each(hub: &'a Hub, index: &'a SkillIndex, folders: &[SkillFolder]) -> Result<Vec<Self>> {
        let folders = folders.iter().sorted_by_key(|folder| &folder.dir).dedup();
        folders.map(|folder| Self::begin(hub, index, folder)).collect()
    }

    /// The one of `changes`, from [`Self::begin_each`], that is for `folder`.
    pub fn of<'c>(changes: &'c mut [Self], folder: &SkillFolder) -> &'c mut Self {
        changes.iter_mut().find(|change| change.installation.folder == *folder).expect("one for each folder")
    }

    /// Plans to put `entry` in the manifest, and stores its files as the base for later merges.
    pub fn record(&mut self, entry: ManifestEntry, pulled: &Bundle) {
        merge_base_store::store(self.hub, pulled);
        // A receipt lets us delete a folder unasked, so one that `skills` made never gets its first.
        let is_ours = self.receipts.contains_key(entry.folder())
            || !self.installation.folder.dir.join(entry.folder()).is_dir()
            || !self.is_locked_here(entry.folder());
        self.receipts
            .extend(entry.hash.clone().filter(|_| is_ours).map(|hash| (entry.folder().into(), hash)));
        self.set_entry(entry);
    }

    /// Plans to put `entry` in the manifest.
    pub fn set_entry(&mut self, entry: ManifestEntry) {
        if !self.next.skills.contains(&entry) {
            self.next.put(entry);
        }
    }

    /// Notes that the lock of `skills` had `version` of the skill `name` when it was taken over.
    pub fn record_import(&mut self, name: &str, version: String) {
        self.next.imported.insert(name.into(), version);
    }

    /// Whether the lock of `skills` lists a skill whose copy is `folder` here.
    fn is_locked_here(&self, folder: &str) -> bool {
        let here = &self.installation.folder;
        self.skills_lock.as_ref().is_none_or(|lock| lock.in_folder(folder).is_some())
            && self.hub.folders_with_locked(here.scope, folder).first() == Some(here)
    }

    /// Whether `local`, the files in the folder of `entry`, were put there by `skills` and not by us.
    pub fn is_from_skills(&self, entry: &ManifestEntry, local: &Bundle) -> bool {
        self.is_locked_here(entry.folder())
            && self.receipts.get(entry.folder()) != Some(&bundle::folder_hash(&local.hashes()))
    }

    /// Plans the links that the agents of `entry` and `more` lack, and gives how many those are.
    pub fn link(&mut self, entry: &ManifestEntry, more: &[&'static Agent]) -> Result<usize> {
        self.stage.target(entry.folder(), None)?;
        let changes = self.installation.link_changes(
            self.hub,
            entry.folder(),
            &[&entry.known_agents(), more].concat(),
            false,
        )?;
        let count = changes.len();
        self.stage.links.extend(changes);
        Ok(count)
    }

    /// Plans to keep the skill of `entry` for its agents alone, by removing all other links to it.
    pub fn narrow(&mut self, entry: ManifestEntry) -> Result<()> {
        self.stage.links.extend(self.installation.link_changes(
            self.hub,
            entry.folder(),
            &entry.known_agents(),
            true,
        )?);
        self.set_entry(entry);
        Ok(())
    }

    pub fn remove_entry(&mut self, name: &str) {
        if let Some(entry) = self.installation.manifest.find(name) {
            self.receipts.remove(entry.folder());
        }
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

    /// Plans to delete all of `folder`, which holds `local`, and the links to it.
    pub fn delete(&mut self, folder: &str, local: &Bundle, force: bool) -> Result<()> {
        self.check_folder(folder, local, force)?;
        self.receipts.remove(folder);
        self.stage.links.extend(self.installation.link_changes(self.hub, folder, &[], true)?);
        self.stage.add(folder, None, &Replacement::Nothing).context(CannotStage)
    }

    /// The library that `folder` belongs to, if any.
    pub fn owner(&self, folder: &str, local: &Bundle, force: bool) -> Result<Option<PathBuf>> {
        self.ownership.owner(&self.installation, folder, local, force)
    }

    pub fn refuse_library_folder(&self, folder: &str, local: &Bundle, force: bool) -> Result<()> {
        let Some(library) = self.owner(folder, local, force)? else { return Ok(()) };
        let dir = self.installation.folder.dir.join(folder);
        let message = format!("{} holds files of the library {}", dir.display(), library.display());
        let hint =
            "they may be the only copy, so no command changes them; move or delete the folder yourself";
        Err(Problem::new("conflict", message).hint(hint).into())
    }

    /// The path of `folder`, unless it is unsafe, belongs to a library, or is already part of this change.
    fn check_folder(&self, folder: &str, local: &Bundle, force: bool) -> Result<PathBuf> {
        let dir = self.installation.folder.dir.join(self.stage.target(folder, None)?);
        if self.stage.steps.iter().any(|step| step.folder == folder) {
            let message = format!("two of these skills belong in the one folder \"{folder}\"");
            return Err(Problem::new("conflict", message).hint("choose one of them").into());
        }
        self.refuse_library_folder(folder, local, force)?;
        Ok(dir)
    }

    pub fn commit(self) -> Result<()> {
        if !self.stage.steps.is_empty()
            || !self.stage.links.is_empty()
            || self.next != self.installation.manifest
        {
            self.stage.swap(&self.next.to_bytes()?)?;
        }
        if self.receipts != self.installation.receipts {
            // The change is valid without receipts, so a failure is ignored.
            let _ = installed_hashes::write(&self.stage.work, &self.receipts);
        }
        self.hub.remember_install_dir(&self.installation.folder);
        warn_if_hidden(self.hub, &self.installation.folder.dir, &self.next);
        Ok(())
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        // What cannot be undone now stays for the next command, which reports it.
        let _ = self.stage.clean_up();
    }
}
