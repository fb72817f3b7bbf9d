//! The skills that are installed in a project or for the user, and the manifests that pin them.

pub(crate) mod agent_links;
pub mod approval;
pub mod conflict_marks;
pub mod diff;
mod file_changes;
mod import;
pub mod install;
mod installations;
mod installed_hashes;
mod library_guard;
mod list;
pub mod list_report;
mod local_edits;
mod locked_version;
mod manifest;
mod merge;
mod merge_base_store;
pub(crate) mod origin;
pub mod pi_visibility;
mod pin_resolver;
pub mod pinned_sources;
pub mod pull;
mod pull_plan;
pub mod pull_report;
pub mod remove;
pub mod skills_lock;
mod stage;
pub(crate) mod transaction;
pub mod update;
pub mod update_report;
mod version_history;

use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use shared::folder::Folder;

pub use self::installations::{Installations, find_project};
pub use self::local_edits::InstallState;
pub use self::manifest::{ManifestEntry, SkillManifest};
use crate::Hub;
use crate::agents::SkillFolder;
use crate::index::{SkillIndex, Variant};

/// Holds the lock, the receipts and the staging area. Pi ignores a folder whose name starts with a dot.
const WORK_FOLDER: &str = ".skill-hub.work";

/// A folder of installed skills and its manifest, as read at one moment.
pub struct Installation {
    pub folder: SkillFolder,
    pub manifest: SkillManifest,
    receipts: installed_hashes::Receipts,
    home: PathBuf,
}

impl Installation {
    /// Reads `folder`, first undoing a change that a killed process left half done.
    pub fn open(hub: &Hub, folder: &SkillFolder) -> Result<Self> {
        stage::recover_if_abandoned(hub, folder)?;
        Self::read(hub, folder)
    }

    /// Whether `variant` is installed, rather than a different skill of the same name.
    fn has(&self, hub: &Hub, index: &SkillIndex, variant: &Variant) -> Result<bool> {
        let entry = self.manifest.skills.iter().find(|entry| entry.name == variant.first().record.name);
        let Some(entry) = entry.filter(|entry| self.skill_dir(entry).is_some_and(|dir| dir.exists())) else {
            return Ok(false);
        };
        Ok(match entry.recorded_skill(hub, &index.named(&entry.name)?) {
            Some(upstream) => variant.copy(&upstream).is_some(),
            None => index.docs_named(&entry.name)?.len() == variant.copies.len(),
        })
    }

    fn read(hub: &Hub, folder: &SkillFolder) -> Result<Self> {
        let (manifest, receipts) = (SkillManifest::read(&folder.dir)?, installed_hashes::read(&folder.dir));
        if !manifest.skills.is_empty() {
            hub.remember_install_dir(folder);
        }
        Ok(Self { folder: folder.clone(), manifest, receipts, home: hub.places.home.clone() })
    }

    /// The entries that `names` mean, or all if there are none, as far as they serve the agents in effect.
    fn select(&self, hub: &Hub, names: &[String]) -> Vec<ManifestEntry> {
        let meant: Vec<_> = names.iter().filter_map(|name| self.manifest.find(name)).collect();
        let is_selected = |entry: &&ManifestEntry| {
            (names.is_empty() || meant.contains(entry))
                && (hub.agents.is_empty() || hub.agents.iter().any(|agent| self.serves(hub, entry, agent)))
        };
        self.manifest.skills.iter().filter(is_selected).cloned().collect()
    }

    /// Whether `entry` was taken over from the lock of `skills`.
    fn was_imported(&self, entry: &ManifestEntry) -> bool {
        self.manifest.imported.keys().any(|name| skills_lock::folder_of(name) == entry.folder())
    }

    /// An entry's folder, or `None` if the manifest names an unsafe path.
    pub fn skill_dir(&self, entry: &ManifestEntry) -> Option<PathBuf> {
        skill_dir(&self.folder.dir, entry.folder())
    }

    /// Entries for the unedited skills that we pulled and that someone has since removed from the manifest.
    fn dropped(&self) -> Vec<ManifestEntry> {
        let is_dropped = |folder: &String| {
            self.folder.dir.join(manifest::FILE_NAME).exists()
                && self.manifest.skills.iter().all(|entry| entry.folder() != folder)
        };
        let mut dropped = Vec::new();
        for (folder, hash) in self.receipts.iter().filter(|(folder, _)| is_dropped(folder)) {
            let entry =
                ManifestEntry { name: folder.clone(), hash: Some(hash.clone()), ..ManifestEntry::default() };
            let (state, local) = self.inspect(&entry);
            dropped.extend((state == InstallState::Clean && local.unmanaged.is_empty()).then_some(entry));
        }
        dropped
    }
}

/// Whether an error ends the whole command. Any other error fails only its own skill.
fn is_fatal(error: &anyhow::Error) -> bool {
    error.is::<shared::search::Damaged>() || error.is::<transaction::CannotStage>()
}

/// The path of `folder` in `dir`, unless it leaves `dir` or is hidden. Only its last part may be a link.
fn skill_dir(dir: &Path, folder: &str) -> Option<PathBuf> {
    let folder = Path::new(folder);
    let is_plain =
        |part| matches!(part, Component::Normal(name) if !name.as_encoded_bytes().starts_with(b"."));
    let parent = folder.parent().filter(|_| folder.components().all(is_plain))?;
    let is_behind_link = !parent.as_os_str().is_empty()
        && Folder::trusted(dir).is_ok_and(|skills| skills.descendant(parent).is_err());
    (!is_behind_link).then_some(dir.join(parent).join(folder.file_name()?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::skill::folder_name;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn any_name_gives_a_folder_directly_inside(name in r"[a./\\: 景\x00]{0,200}") {
            let path = skill_dir(Path::new("/skills"), &folder_name(&name, "skill")).unwrap();
            prop_assert_eq!(path.parent(), Some(Path::new("/skills")));
        }
    }
}
