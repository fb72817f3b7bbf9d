//! What changed in installed skills since they were pulled, here and in their libraries.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::Result;
use serde::Serialize;

use super::merge::{Base, lines};
use super::{Project, State, origin};
use crate::Hub;
use crate::skill::bundle::{Bundle, File, Hashes};

#[derive(Debug, Serialize)]
pub struct Differences {
    pub skills: Vec<SkillDifference>,
}

#[derive(Debug, Serialize)]
pub struct SkillDifference {
    pub name: String,
    pub state: State,
    /// Since the pull; for an entry without a hash, against the library as it is now.
    pub local: Vec<Change>,
    /// `None` if no library has the skill.
    pub upstream: Option<Vec<Change>>,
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
        self.with_any_catalog(|catalog| {
            let mut skills = Vec::new();
            for entry in &entries {
                let (state, here) = project.inspect(entry)?;
                let there = entry
                    .upstream(self, catalog)?
                    .map(|skill| origin::prepare(self, &skill.path(), &skill.library.root));
                let there = there.transpose()?.map(|(files, _)| files);
                let base = Base::new(self, catalog, entry);
                let since_pull = |now: &Bundle| changes(base.hashes(), &|path| base.file(path), now);
                let local = match (state, &there) {
                    (State::Edited, _) => since_pull(&here),
                    (State::Unverified, Some(there)) => {
                        changes(&there.hashes(), &|path| there.files.get(path).cloned(), &here)
                    }
                    _ => Vec::new(),
                };
                let upstream =
                    there.map(|there| if entry.hash.is_some() { since_pull(&there) } else { Vec::new() });
                skills.push(SkillDifference { name: entry.name.clone(), state, local, upstream });
            }
            Ok(Differences { skills })
        })
    }
}

fn changes(before: &Hashes, old_file: &dyn Fn(&str) -> Option<File>, now: &Bundle) -> Vec<Change> {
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
        let patch = old.zip(new).map(|(old, new)| options.create_patch(&old, &new).to_string());
        Change { path: path.clone(), change, patch }
    };
    paths.into_iter().map(describe).collect()
}

impl Differences {
    pub fn render(&self) -> String {
        let mut out = String::new();
        for SkillDifference { name, state, local, upstream } in &self.skills {
            let side = if *state == State::Edited { "local edits" } else { "differences from the library" };
            for (title, changes) in
                [(side, &local[..]), ("upstream changes", upstream.as_deref().unwrap_or_default())]
            {
                if !changes.is_empty() {
                    let _ = writeln!(out, "== {name}: {title}");
                }
                for Change { path, change, patch } in changes {
                    out += &patch.clone().unwrap_or_else(|| format!("{change} {path}\n"));
                }
            }
            if *state == State::Missing {
                let _ = writeln!(out, "== {name}: its folder is missing; `skill-hub install` restores it");
            }
            if upstream.is_none() {
                let _ = writeln!(
                    out,
                    "== {name}: none of your libraries has it, so upstream changes are unknown"
                );
            }
        }
        if out.is_empty() { "No local edits and no upstream changes.".into() } else { out }
    }
}
