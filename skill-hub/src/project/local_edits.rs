//! Tells whether an installed skill was edited since it was pulled.

use std::collections::BTreeSet;
use std::path::Path;

use itertools::Itertools;
use serde::Serialize;
use shared::{Problem, text};

use super::{Installation, ManifestEntry, merge_base_store, origin};
use crate::Hub;
use crate::skill::bundle::{self, Bundle, Hashes};
use crate::skill::{FILE_NAME, Ignores};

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
    /// As pinned, but an agent's link to it is missing.
    Unlinked,
    /// Installed by `skills`, whose lock `install` has not taken over yet.
    Unpinned,
    /// In an agent's folder, and in no manifest.
    Unmanaged,
}

impl InstallState {
    pub(super) fn may_be_edited(self) -> bool {
        matches!(self, Self::Edited | Self::Unverified)
    }
}

impl Installation {
    /// An entry's files as they are now, and how they compare with what was pulled.
    pub(super) fn inspect(&self, entry: &ManifestEntry) -> (InstallState, Bundle) {
        self.inspect_for(entry, &Hashes::new())
    }

    /// As [`Self::inspect`], also reading the ignored files that `incoming` would replace.
    pub(super) fn inspect_for(&self, entry: &ManifestEntry, incoming: &Hashes) -> (InstallState, Bundle) {
        let read = |dir: &Path, ignores| {
            Bundle::of_installed(dir, ignores).map(|local| (self.state_of(entry, &local.hashes()), local))
        };
        let found = self.skill_dir(entry).and_then(|dir| {
            let ignores = Ignores::in_folder(&dir.join(FILE_NAME), &self.folder.dir, &self.home);
            let (state, local) = read(&dir, Some(ignores.except(&entry.files).except(incoming)))?;
            // An earlier pin may have had files that are now ignored. A receipt holds only their hash, so
            // compare again with the ignored files included.
            let needs_full_read = state.may_be_edited() && !local.unmanaged.is_empty();
            let whole = needs_full_read.then(|| read(&dir, None)).flatten();
            whole.filter(|(state, _)| !state.may_be_edited()).or(Some((state, local)))
        });
        found.unwrap_or((InstallState::Missing, Bundle::default()))
    }

    /// The version to compare the files of `entry` with. That is its pin, unless a teammate has moved the pin
    /// while the user's edits kept `install` from following. Then it is the version that the edits started from.
    pub(super) fn base_version(
        &self,
        hub: &Hub,
        entry: &ManifestEntry,
        state: InstallState,
    ) -> ManifestEntry {
        let earlier = self
            .receipts
            .get(entry.folder())
            .filter(|_| state == InstallState::Edited)
            .filter(|hash| entry.hash.as_ref().is_some_and(|pinned| pinned != *hash));
        let files = earlier.and_then(|hash| merge_base_store::files_of(hub, hash));
        files.map_or_else(
            || entry.clone(),
            |files| ManifestEntry { hash: earlier.cloned(), files, ..entry.clone() },
        )
    }

    fn state_of(&self, entry: &ManifestEntry, local: &Hashes) -> InstallState {
        let current = bundle::folder_hash(local);
        match &entry.hash {
            Some(hash) if *hash == current => InstallState::Clean,
            Some(_) if self.receipts.get(entry.folder()) == Some(&current) => InstallState::Outdated,
            Some(_) => InstallState::Edited,
            None if origin::matches_unpinned_source(entry, local, &self.home) => InstallState::Clean,
            None => InstallState::Unverified,
        }
    }

    /// Refuses to let `command` replace or delete a skill that may have local edits.
    pub(super) fn refuse_if_edited(
        &self,
        entry: &ManifestEntry,
        state: InstallState,
        local: &Bundle,
        command: &str,
    ) -> Result<(), Problem> {
        let why = match state {
            InstallState::Edited => format!("has local edits in {}", edited_files(entry, local)),
            InstallState::Unverified => "differs from its source and may have local edits".into(),
            _ => return Ok(()),
        };
        let hint = format!("`skill-hub diff` shows them; `skill-hub {command} --force` discards them");
        Err(Problem::new("conflict", format!("{} {why}", self.folder.dir.join(entry.folder()).display()))
            .hint(hint))
    }
}

/// The paths that were added, changed or deleted between two versions of a skill, in order.
pub(super) fn changed_paths<'a>(before: &'a Hashes, after: &'a Hashes) -> BTreeSet<&'a str> {
    let paths = before.keys().chain(after.keys());
    paths.filter(|path| before.get(*path) != after.get(*path)).map(String::as_str).collect()
}

/// The files of `local` that differ from what `entry` pins, as a list for a message.
fn edited_files(entry: &ManifestEntry, local: &Bundle) -> String {
    text::one_line(&changed_paths(&entry.files, &local.hashes()).iter().join(", "), 300)
}

/// The warning to add to a hint at `pull --force`, if that would discard edits.
pub(super) fn force_warning(entry: &ManifestEntry, state: InstallState, local: &Bundle) -> Option<String> {
    let edits = match state {
        InstallState::Edited => format!("your edits in {}", edited_files(entry, local)),
        InstallState::Unverified => "any edits of yours".into(),
        _ => return None,
    };
    Some(format!("`pull --force` discards {edits}"))
}
