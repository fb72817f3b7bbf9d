//! The skills installed in a project, and everything that changes them.

pub mod diff;
mod file_changes;
pub mod install;
pub mod list;
mod manifest;
mod merge;
pub(crate) mod origin;
mod ownership;
pub mod pi_visibility;
pub mod pull;
mod pulled_files;
mod receipts;
pub mod remove;
mod stage;
mod transaction;
pub mod update;
mod versions;

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use shared::folder::Folder;
use shared::{Problem, links, text};

pub use self::manifest::{ManifestEntry, SkillManifest};
use crate::Hub;
use crate::index::{SkillCatalog, Variant};
use crate::library::Library;
use crate::skill::bundle::{self, Bundle, Hashes};
use crate::skill::{FILE_NAME, Ignores, folder_name};

/// Pi does not look into a folder whose name starts with a dot.
const WORK: &str = ".skill-hub.work";

/// The install folder and its manifest, as read at one moment.
pub struct Project {
    pub dir: PathBuf,
    pub manifest: SkillManifest,
    receipts: receipts::Receipts,
    home: PathBuf,
}

/// How an installed skill compares with what was pulled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum InstallState {
    Clean,
    Edited,
    Missing,
    /// Not edited, but the manifest now pins another version.
    Outdated,
    /// Not edited, but the manifest no longer has it.
    Dropped,
    /// Pulled without a hash, and no longer the same as its source: either side may have changed.
    Unverified,
}

impl InstallState {
    fn may_be_edited(self) -> bool {
        matches!(self, Self::Edited | Self::Unverified)
    }
}

impl Project {
    /// Reads the project, first undoing a change that a killed process left half done.
    pub fn open(hub: &Hub) -> Result<Self> {
        stage::recover_if_abandoned(hub)?;
        Self::read(hub)
    }

    /// For commands that only say whether a skill is installed, and have an answer without that.
    pub(crate) fn open_or_warn(hub: &Hub) -> Option<Self> {
        let warn = |error: &anyhow::Error| hub.observer.warn(&Problem::describe(error).with_hint());
        Self::open(hub).inspect_err(warn).ok()
    }

    /// Whether `variant` is installed, rather than another of its name.
    pub(crate) fn has(&self, hub: &Hub, catalog: &SkillCatalog, variant: &Variant) -> Result<bool> {
        let entry = self.manifest.skills.iter().find(|entry| entry.name == variant.first().record.name);
        let Some(entry) = entry.filter(|entry| self.place(entry).is_some_and(|dir| dir.exists())) else {
            return Ok(false);
        };
        Ok(match entry.recorded_skill(hub, &catalog.named(&entry.name)?) {
            Some(upstream) => variant.copy(&upstream).is_some(),
            None => catalog.docs_named(&entry.name)?.len() == variant.copies.len(),
        })
    }

    /// Whether a skill of this name is there, pulled or made by hand.
    pub(crate) fn has_name(&self, name: &str) -> bool {
        self.manifest.find(name).is_some() || self.dir.join(folder_name(name, "skill")).exists()
    }

    fn read(hub: &Hub) -> Result<Self> {
        let (dir, home) = (hub.settings.install_dir()?, hub.places.home.clone());
        Ok(Self { manifest: SkillManifest::read(dir)?, receipts: receipts::read(dir), dir: dir.into(), home })
    }

    /// The entries that `names` mean, or all of them if there are none.
    fn entries(&self, names: &[String]) -> Result<Vec<ManifestEntry>, Problem> {
        let skills = &self.manifest.skills;
        let mut entries: Vec<ManifestEntry> = if names.is_empty() { skills.clone() } else { Vec::new() };
        for name in names {
            let entry = self.manifest.find(name).ok_or_else(|| self.not_installed(name))?;
            if entries.iter().all(|chosen| chosen.name != entry.name) {
                entries.push(entry.clone());
            }
        }
        Ok(entries)
    }

    fn not_installed(&self, name: &str) -> Problem {
        let near = text::nearest(name, self.manifest.skills.iter().map(|entry| entry.name.as_str()), 3);
        let hint = match place(&self.dir, name).filter(|path| path.exists()) {
            Some(_) => "that folder was not pulled by skill-hub".into(),
            None if near.is_empty() => "`skill-hub list` shows what is installed".into(),
            None => format!("did you mean {}?", near.join(", ")),
        };
        let manifest = self.dir.join(manifest::FILE_NAME);
        Problem::new(
            "unknownSkill",
            format!("\"{}\" is not in {}", text::one_line(name, 100), manifest.display()),
        )
        .hint(hint)
    }

    /// An entry's folder, unless the manifest names a place where no skill may be.
    pub fn place(&self, entry: &ManifestEntry) -> Option<PathBuf> {
        place(&self.dir, entry.folder())
    }

    /// An entry's files as they are now, and how they compare with what was pulled.
    fn inspect(&self, entry: &ManifestEntry) -> (InstallState, Bundle) {
        self.inspect_for(entry, &Hashes::new())
    }

    /// As [`Self::inspect`], also reading the ignored files that `incoming` would replace.
    fn inspect_for(&self, entry: &ManifestEntry, incoming: &Hashes) -> (InstallState, Bundle) {
        let read = |dir: &Path, ignores| {
            Bundle::of_installed(dir, ignores).map(|local| (self.state_of(entry, &local.hashes()), local))
        };
        let found = self.place(entry).and_then(|dir| {
            let ignores = Ignores::in_folder(&dir.join(FILE_NAME), &self.dir, &self.home)
                .except(&entry.files)
                .except(incoming);
            let (state, local) = read(&dir, Some(ignores))?;
            // An earlier pin, of which a receipt keeps only the digest, may have had files that are ignored here.
            let is_in_doubt = state.may_be_edited() && !local.unmanaged.is_empty();
            let whole = is_in_doubt.then(|| read(&dir, None)).flatten();
            whole.filter(|(state, _)| !state.may_be_edited()).or(Some((state, local)))
        });
        found.unwrap_or((InstallState::Missing, Bundle::default()))
    }

    fn state_of(&self, entry: &ManifestEntry, local: &Hashes) -> InstallState {
        let digest = bundle::digest(local);
        match &entry.hash {
            Some(hash) if *hash == digest => InstallState::Clean,
            Some(_) if self.receipts.get(entry.folder()) == Some(&digest) => InstallState::Outdated,
            Some(_) => InstallState::Edited,
            None if origin::unpinned_source(entry, local, &self.home)
                .is_some_and(|source| source.hashes() == *local) =>
            {
                InstallState::Clean
            }
            None => InstallState::Unverified,
        }
    }

    /// Folders that hold just what we pulled, and whose entry someone else has removed.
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
    fn with_sources<T>(&self, hub: &Hub, work: impl Fn(&SkillCatalog) -> Result<T>) -> Result<T> {
        let (mut libraries, project) = (hub.wanted_libraries()?, &hub.places.project);
        for entry in self.manifest.skills.iter().filter(|entry| entry.source.starts_with("./")) {
            let root = hub.places.resolve(&entry.source);
            let is_inside = root == *project || links::real_below(project, &root).is_some();
            if is_inside && libraries.iter().all(|library| library.root != root) {
                libraries.push(Library::folder(root));
            }
        }
        libraries.retain(|library| library.root.is_dir());
        hub.with_catalog_of(&libraries, work)
    }

    /// Why a skill in `state`, whose files are `local`, may not be replaced or deleted unasked.
    fn protect(
        &self,
        entry: &ManifestEntry,
        state: InstallState,
        local: &Bundle,
        command: &str,
    ) -> Result<(), Problem> {
        let why = match state {
            InstallState::Clean | InstallState::Missing | InstallState::Outdated | InstallState::Dropped => {
                return Ok(());
            }
            InstallState::Edited => format!("has local edits in {}", changed_files(entry, local)),
            InstallState::Unverified => "differs from its source and may have local edits".into(),
        };
        let hint = format!("`skill-hub diff` shows them; `skill-hub {command} --force` discards them");
        Err(Problem::new("conflict", format!("{} {why}", self.dir.join(entry.folder()).display())).hint(hint))
    }
}

/// The files of `local` that are not as `entry` pins them, for a message.
fn changed_files(entry: &ManifestEntry, local: &Bundle) -> String {
    let now = local.hashes();
    let paths: BTreeSet<&String> = now.keys().chain(entry.files.keys()).collect();
    let changed = paths.into_iter().filter(|path| now.get(*path) != entry.files.get(*path));
    text::one_line(&changed.map(String::as_str).collect::<Vec<_>>().join(", "), 300)
}

/// What follows a hint at `pull --force`, if that would cost the user an edit.
fn loss_by_force(entry: &ManifestEntry, state: InstallState, local: &Bundle) -> Option<String> {
    match state {
        InstallState::Edited => {
            Some(format!("`pull --force` discards your edits in {}", changed_files(entry, local)))
        }
        InstallState::Unverified => Some("`pull --force` discards any edits of yours".into()),
        _ => None,
    }
}

/// Whether an error ends a command, where any other costs only the skill that it came from.
fn stops_all(error: &anyhow::Error) -> bool {
    error.is::<shared::search::Damaged>() || error.is::<transaction::CannotStage>()
}

/// `folder` below `dir`, if it stays there and is not hidden. Only its last part may be a link.
fn place(dir: &Path, folder: &str) -> Option<PathBuf> {
    let folder = Path::new(folder);
    let plain = folder
        .components()
        .all(|part| matches!(part, Component::Normal(name) if !name.as_encoded_bytes().starts_with(b".")));
    let parent = folder.parent().filter(|_| plain)?;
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
            let path = place(Path::new("/skills"), &folder_name(&name, "skill")).unwrap();
            prop_assert_eq!(path.parent(), Some(Path::new("/skills")));
        }
    }
}
