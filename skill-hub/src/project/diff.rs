//! What changed in installed skills since they were pulled, here and in their libraries.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::Result;
use serde::Serialize;
use shared::Problem;

use super::merge::{MergeBase, is_quick, lines};
use super::{InstallState, ManifestEntry, Project, origin, versions};
use crate::Hub;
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
    /// Since the pull.
    pub local: Vec<Change>,
    /// From the library's files to ours, where the version that was pulled is not at hand.
    pub direct: Vec<Change>,
    /// `None` if no library has the skill, or it cannot be read there.
    pub upstream: Option<Vec<Change>>,
    /// Whether `upstream` could be a step back rather than forward.
    pub may_be_older: bool,
    /// Why the library's version could not be read.
    pub error: Option<Problem>,
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub path: String,
    /// `added`, `changed` or `deleted`.
    pub change: &'static str,
    /// A unified diff, where both versions are text at hand.
    pub patch: Option<String>,
}

impl Hub<'_> {
    pub fn diff(&self, names: &[String]) -> Result<Differences> {
        let project = Project::open(self)?;
        let entries = project.entries(names)?;
        project.with_sources(self, |catalog| {
            let mut skills = Vec::new();
            for entry in &entries {
                let (state, here) = project.inspect(entry);
                let skill = entry.upstream(self, catalog)?;
                let (there, error) =
                    match skill.as_ref().map(|skill| origin::prepare(self, skill)).transpose() {
                        Ok(there) => (there.map(|(files, _)| files), None),
                        Err(error) => (None, Some(Problem::describe(&error))),
                    };
                let may_be_older = skill.zip(there.as_ref()).is_some_and(|(skill, files)| {
                    versions::may_go_back(
                        self,
                        &skill,
                        entry,
                        &ManifestEntry::pin(self, &skill, files, Some(entry)),
                    )
                });
                let base = MergeBase::new(self, catalog, entry);
                let since_pull = |now: &Bundle| changes(base.hashes(), &|path| base.file(path), now);
                let local = if state == InstallState::Edited { since_pull(&here) } else { Vec::new() };
                let against =
                    |there: &Bundle| changes(&there.hashes(), &|path| there.files.get(path).cloned(), &here);
                let mut direct = there.as_ref().map(against).unwrap_or_default();
                let lacks_base =
                    |path: &str| local.iter().any(|edit| edit.path == path && edit.patch.is_none());
                direct.retain(|change| {
                    state == InstallState::Unverified || (change.patch.is_some() && lacks_base(&change.path))
                });
                let upstream =
                    there.map(|there| if entry.hash.is_some() { since_pull(&there) } else { Vec::new() });
                skills.push(SkillDifference {
                    name: entry.name.clone(),
                    state,
                    local,
                    direct,
                    upstream,
                    may_be_older,
                    error,
                });
            }
            Ok(Differences { skills })
        })
    }
}

fn changes(before: &Hashes, old_file: &dyn Fn(&str) -> Option<BundleFile>, now: &Bundle) -> Vec<Change> {
    let after = now.hashes();
    let paths: BTreeSet<&String> =
        before.keys().chain(after.keys()).filter(|path| before.get(*path) != after.get(*path)).collect();
    let describe = |path: &String| {
        let (change, old, new) = match (before.contains_key(path), after.contains_key(path)) {
            (false, _) => ("added", Some(String::new()), now.files.get(path).and_then(lines)),
            (_, false) => ("deleted", old_file(path).as_ref().and_then(lines), Some(String::new())),
            _ => ("changed", old_file(path).as_ref().and_then(lines), now.files.get(path).and_then(lines)),
        };
        let mut options = diffy::DiffOptions::new();
        options.set_original_filename(format!("a/{path}")).set_modified_filename(format!("b/{path}"));
        let patch = old
            .zip(new)
            .filter(|(old, new)| is_quick(old, new))
            .map(|(old, new)| options.create_patch(&old, &new).to_string());
        Change { path: path.clone(), change, patch }
    };
    paths.into_iter().map(describe).collect()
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
            let sides = [
                ("local edits", &local[..]),
                (theirs, upstream.as_deref().unwrap_or_default()),
                (
                    "from the library's to yours, as the version that was pulled is not on this machine",
                    &direct[..],
                ),
            ];
            for (title, changes) in sides {
                if !changes.is_empty() {
                    let _ = writeln!(out, "== {name}: {title}");
                }
                for Change { path, change, patch } in changes {
                    out += &patch.clone().unwrap_or_else(|| format!("{change} {path}\n"));
                }
            }
            if matches!(state, InstallState::Missing | InstallState::Outdated) {
                let _ = writeln!(
                    out,
                    "== {name}{}: `skill-hub install` brings the pinned version",
                    state.remark()
                );
            }
            if let Some(error) = error {
                let _ = writeln!(out, "== {name}: upstream changes are unknown: {}", error.with_hint());
            } else if upstream.is_none() {
                let _ = writeln!(
                    out,
                    "== {name}: none of your libraries has it, so upstream changes are unknown"
                );
            }
        }
        if out.is_empty() { "No local edits and no upstream changes.".into() } else { out }
    }
}
