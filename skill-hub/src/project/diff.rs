//! Shows what changed in installed skills since they were pulled, both locally and in their libraries.

use std::fmt::Write;

use anyhow::Result;
use serde::Serialize;
use shared::Problem;

use super::merge::{MergeBase, is_quick_to_diff, lines};
use super::pinned_sources::Refetch;
use super::{
    InstallState, Installation, Installations, ManifestEntry, local_edits::changed_paths, origin,
    version_history,
};
use crate::Hub;
use crate::index::SkillIndex;
use crate::inspection::revealed;
use crate::skill::bundle::{Bundle, BundleFile, Hashes};

#[derive(Debug, Serialize)]
pub struct Differences {
    pub skills: Vec<SkillDifference>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SkillDifference {
    pub name: String,
    pub state: InstallState,
    /// The user's edits since the pull.
    pub local: Vec<Change>,
    /// The changes from the library's files to ours, given if the pulled version is not on this machine.
    pub direct: Vec<Change>,
    /// The library's changes since the pull. `None` if no library has the skill, or it cannot be read.
    pub upstream: Option<Vec<Change>>,
    /// Whether the library's version may be older than the pinned one.
    pub may_be_older: bool,
    /// Why the library's version could not be read.
    pub error: Option<Problem>,
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub path: String,
    /// `added`, `changed` or `deleted`.
    pub change: &'static str,
    /// A unified diff, if both versions are available and are text.
    pub patch: Option<String>,
}

impl Hub<'_> {
    pub fn diff(&self, names: &[String]) -> Result<Differences> {
        let installations = Installations::open(self, self.scope)?;
        installations.warn_of_unpinned(self);
        let mut skills = Vec::new();
        for (installation, entries) in installations.select(self, names)? {
            let mut failures = self.fetch_sources(&entries, Refetch::Missing)?;
            let differences: Vec<_> = self.with_index_of(&self.libraries_for(&entries)?, |index| {
                entries.iter().map(|entry| SkillDifference::of(self, installation, index, entry)).collect()
            })?;
            skills.extend(
                differences
                    .into_iter()
                    .map(|it| SkillDifference { error: it.error.or(failures.remove(&it.name)), ..it }),
            );
        }
        Ok(Differences { skills })
    }
}

impl SkillDifference {
    fn of(hub: &Hub, installation: &Installation, index: &SkillIndex, entry: &ManifestEntry) -> Result<Self> {
        let (state, ours) = installation.inspect(entry);
        let skill = entry.upstream(hub, index)?;
        let (theirs, error) = match skill.as_ref().map(|skill| origin::prepare(hub, skill, entry)).transpose()
        {
            Ok(theirs) => (theirs.map(|(files, _)| files), None),
            Err(error) => (None, Some(Problem::describe(&error))),
        };
        let may_be_older = skill.zip(theirs.as_ref()).is_some_and(|(skill, files)| {
            let next = ManifestEntry::pin(hub, &skill, files, Some(entry));
            version_history::may_be_downgrade(hub, &skill, entry, &next)
        });
        let entry = &installation.base_version(hub, entry, state);
        let base = MergeBase::new(hub, index, entry);
        let since_pull = |now: &Bundle| changes(&entry.files, &|path| base.file(path), now);
        let local = if state == InstallState::Edited { since_pull(&ours) } else { Vec::new() };
        let to_ours = |from: &Bundle| changes(&from.hashes(), &|path| from.files.get(path).cloned(), &ours);
        let mut direct = theirs.as_ref().map(to_ours).unwrap_or_default();
        let lacks_base = |path: &str| local.iter().any(|edit| edit.path == path && edit.patch.is_none());
        direct.retain(|change| {
            state == InstallState::Unverified || (change.patch.is_some() && lacks_base(&change.path))
        });
        let upstream = theirs.map(|files| if entry.hash.is_some() { since_pull(&files) } else { Vec::new() });
        Ok(Self { name: entry.name.clone(), state, local, direct, upstream, may_be_older, error })
    }
}

fn changes(before: &Hashes, old_file: &dyn Fn(&str) -> Option<BundleFile>, now: &Bundle) -> Vec<Change> {
    let after = now.hashes();
    let describe = |path: &str| {
        let (change, old, new) = match (before.contains_key(path), after.contains_key(path)) {
            (false, _) => ("added", Some(String::new()), now.files.get(path).and_then(lines)),
            (_, false) => ("deleted", old_file(path).as_ref().and_then(lines), Some(String::new())),
            _ => ("changed", old_file(path).as_ref().and_then(lines), now.files.get(path).and_then(lines)),
        };
        let mut options = diffy::DiffOptions::new();
        options.set_original_filename(format!("a/{path}")).set_modified_filename(format!("b/{path}"));
        let texts = old.zip(new).filter(|(old, new)| is_quick_to_diff(old, new));
        let patch = texts.map(|(old, new)| options.create_patch(&old, &new).to_string());
        Change { path: path.into(), change, patch }
    };
    changed_paths(before, &after).into_iter().map(describe).collect()
}

impl Differences {
    pub fn render(&self) -> String {
        let mut out = String::new();
        for SkillDifference { name, state, local, direct, upstream, may_be_older, error } in &self.skills {
            let theirs = if *may_be_older {
                "from the pin to your library's, which may be older"
            } else {
                "upstream changes"
            };
            let no_base =
                "from the library's to yours, as the version that was pulled is not on this machine";
            let upstream_changes = upstream.as_deref().unwrap_or_default();
            let sections = [("local edits", &local[..]), (theirs, upstream_changes), (no_base, direct)];
            for (title, changes) in sections {
                if !changes.is_empty() {
                    let _ = writeln!(out, "== {name}: {title}");
                }
                for Change { path, change, patch } in changes {
                    out += &revealed(&patch.clone().unwrap_or_else(|| format!("{change} {path}\n")));
                }
            }
            if matches!(state, InstallState::Missing | InstallState::Outdated) {
                let label = state.label();
                let _ = writeln!(out, "== {name}{label}: `skill-hub install` brings the pinned version");
            }
            if let Some(error) = error {
                let _ = writeln!(out, "== {name}: upstream changes are unknown: {}", error.with_hint());
            } else if upstream.is_none() {
                let why = "none of your libraries has it";
                let _ = writeln!(out, "== {name}: {why}, so upstream changes are unknown");
            }
        }
        if out.is_empty() { "No local edits and no upstream changes.".into() } else { out }
    }
}
