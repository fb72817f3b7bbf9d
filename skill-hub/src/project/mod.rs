//! Reads the skills that are installed in a project, and its manifest.

pub mod diff;
mod file_changes;
pub mod install;
mod installed_hashes;
mod library_guard;
pub mod list;
mod local_edits;
mod manifest;
mod merge;
mod merge_base_store;
pub(crate) mod origin;
pub mod pi_visibility;
pub mod pull;
pub mod remove;
mod stage;
mod transaction;
pub mod update;
mod version_history;

use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use shared::folder::Folder;
use shared::{Problem, links, text};

pub use self::local_edits::InstallState;
pub use self::manifest::{ManifestEntry, SkillManifest};
use crate::Hub;
use crate::index::{SkillIndex, Variant};
use crate::library::Library;
use crate::skill::folder_name;

/// Holds the lock, the receipts and the staging area. Pi ignores a folder whose name starts with a dot.
const WORK_FOLDER: &str = ".skill-hub.work";

/// The install folder and its manifest, as read at one moment.
pub struct Project {
    pub dir: PathBuf,
    pub manifest: SkillManifest,
    receipts: installed_hashes::Receipts,
    home: PathBuf,
}

impl Project {
    /// Reads the project, first undoing a change that a killed process left half done.
    pub fn open(hub: &Hub) -> Result<Self> {
        stage::recover_if_abandoned(hub)?;
        Self::read(hub)
    }

    /// As [`Self::open`], for commands that only mark skills as installed and can do without.
    pub(crate) fn open_or_warn(hub: &Hub) -> Option<Self> {
        let warn = |error: &anyhow::Error| hub.observer.warn(&Problem::describe(error).with_hint());
        Self::open(hub).inspect_err(warn).ok()
    }

    /// Whether `variant` is installed, rather than a different skill of the same name.
    pub(crate) fn has(&self, hub: &Hub, index: &SkillIndex, variant: &Variant) -> Result<bool> {
        let entry = self.manifest.skills.iter().find(|entry| entry.name == variant.first().record.name);
        let Some(entry) = entry.filter(|entry| self.skill_dir(entry).is_some_and(|dir| dir.exists())) else {
            return Ok(false);
        };
        Ok(match entry.recorded_skill(hub, &index.named(&entry.name)?) {
            Some(upstream) => variant.copy(&upstream).is_some(),
            None => index.docs_named(&entry.name)?.len() == variant.copies.len(),
        })
    }

    /// Whether a skill of this name is there, pulled or made by hand.
    pub(crate) fn has_name(&self, name: &str) -> bool {
        self.manifest.find(name).is_some() || self.dir.join(folder_name(name, "skill")).exists()
    }

    fn read(hub: &Hub) -> Result<Self> {
        let (dir, home) = (hub.settings.install_dir()?, hub.places.home.clone());
        Ok(Self {
            manifest: SkillManifest::read(dir)?,
            receipts: installed_hashes::read(dir),
            dir: dir.into(),
            home,
        })
    }

    /// The entries that `names` mean, or all of them if there are none.
    fn entries(&self, names: &[String]) -> Result<Vec<ManifestEntry>, Problem> {
        if names.is_empty() {
            return Ok(self.manifest.skills.clone());
        }
        let find = |name: &String| self.manifest.find(name).ok_or_else(|| self.not_installed(name));
        let found: Vec<_> = names.iter().map(find).try_collect()?;
        Ok(found.into_iter().unique_by(|entry| &entry.name).cloned().collect())
    }

    fn not_installed(&self, name: &str) -> Problem {
        let near = text::nearest(name, self.manifest.skills.iter().map(|entry| entry.name.as_str()), 3);
        let hint = match skill_dir(&self.dir, name).filter(|path| path.exists()) {
            Some(_) => "that folder was not pulled by skill-hub".into(),
            None if near.is_empty() => "`skill-hub list` shows what is installed".into(),
            None => format!("did you mean {}?", near.join(", ")),
        };
        let manifest = self.dir.join(manifest::FILE_NAME);
        let message = format!("\"{}\" is not in {}", text::one_line(name, 100), manifest.display());
        Problem::new("unknownSkill", message).hint(hint)
    }

    /// An entry's folder, or `None` if the manifest names an unsafe path.
    pub fn skill_dir(&self, entry: &ManifestEntry) -> Option<PathBuf> {
        skill_dir(&self.dir, entry.folder())
    }

    /// Entries for the unedited skills that we pulled and that someone has since removed from the manifest.
    fn dropped(&self) -> Vec<ManifestEntry> {
        let is_dropped = |folder: &String| {
            self.dir.join(manifest::FILE_NAME).exists()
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

    /// Runs `work` on the libraries in use, and on the project's own folders that the manifest names.
    fn with_sources<T>(&self, hub: &Hub, work: impl Fn(&SkillIndex) -> Result<T>) -> Result<T> {
        let (mut libraries, project) = (hub.wanted_libraries()?, &hub.places.project);
        for entry in self.manifest.skills.iter().filter(|entry| entry.source.starts_with("./")) {
            let root = hub.places.resolve(&entry.source);
            let is_inside = root == *project || links::real_below(project, &root).is_some();
            if is_inside && libraries.iter().all(|library| library.root != root) {
                libraries.push(Library::folder(root));
            }
        }
        libraries.retain(|library| library.root.is_dir());
        hub.with_index_of(&libraries, work)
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

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn any_name_gives_a_folder_directly_inside(name in r"[a./\\: 景\x00]{0,200}") {
            let path = skill_dir(Path::new("/skills"), &folder_name(&name, "skill")).unwrap();
            prop_assert_eq!(path.parent(), Some(Path::new("/skills")));
        }
    }
}
