//! Copies skills from the libraries into the project.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use shared::{Places, Problem};

use super::transaction::Transaction;
use super::{Entry, Project, history, origin, trust};
use crate::index::{Catalog, Found, Variant};
use crate::skill::FILE_NAME;
use crate::skill::bundle::Bundle;
use crate::{Hub, usage};

#[derive(Debug, Serialize)]
pub struct Pulled {
    pub skills: Vec<PulledSkill>,
    /// What stands between these skills and Pi.
    pub trust: Option<&'static str>,
}

#[derive(Debug, Serialize)]
pub struct PulledSkill {
    pub name: String,
    /// `installed`, `updated` or `unchanged`.
    pub status: &'static str,
    /// The installed `SKILL.md`.
    pub path: PathBuf,
    /// Whether the copy differs from the library's so that Pi loads it.
    pub repaired: bool,
}

impl Hub<'_> {
    /// Installs all of `names` or none. Only with `force` is anything of the user's replaced.
    pub fn pull(&self, names: &[String], force: bool) -> Result<Pulled> {
        let project = Project::open(self)?;
        let skills = self.with_catalog(|catalog| {
            let mut chosen: Vec<Found> = Vec::new();
            for name in names {
                let (skill, ids) = self.choose(catalog, Some(&project), name)?;
                if ids.len() > 1 {
                    let (count, shown) = (ids.len(), ids[1..ids.len().min(6)].join(", "));
                    self.observer.warn(&format!(
                        "{count} different skills have this name; taking {}. Others: {shown}",
                        ids[0]
                    ));
                }
                if chosen.iter().all(|other| other.path() != skill.path()) {
                    chosen.push(skill);
                }
            }
            let mut change = Transaction::begin(self)?;
            let mut pulled: Vec<PulledSkill> = Vec::new();
            for skill in &chosen {
                let planned = self.plan_pull(&mut change, skill, force)?;
                if pulled.iter().any(|other| other.path == planned.path) {
                    let message = format!("two of these skills belong in {}", planned.path.display());
                    return Err(Problem::new("conflict", message).hint("choose one of them").into());
                }
                pulled.push(planned);
            }
            change.commit(self)?;
            Ok(pulled)
        })?;
        usage::record_pull(self, skills.iter().map(|skill| skill.name.clone()).collect());
        Ok(Pulled { skills, trust: trust::advice(self, &project.dir) })
    }

    /// The skill that `wanted` means: of several, the one that is installed, or else the first.
    /// In that last case, the ids of all of them too.
    pub(crate) fn choose<'c>(
        &self,
        catalog: &'c Catalog,
        project: Option<&Project>,
        wanted: &str,
    ) -> Result<(Found<'c>, Vec<String>)> {
        let found = catalog.resolve(wanted, self)?;
        let entry = project.and_then(|project| project.manifest.find(&found[0].first().record.name));
        let upstream = entry.map(|entry| entry.upstream(self, catalog)).transpose()?.flatten();
        Ok(match upstream.filter(|skill| found.iter().any(|variant| variant.copy(skill).is_some())) {
            Some(installed) => (installed, Vec::new()),
            None => (found[0].first().clone(), found.iter().map(Variant::id).collect()),
        })
    }

    fn plan_pull(&self, change: &mut Transaction, skill: &Found, force: bool) -> Result<PulledSkill> {
        let project = &change.project;
        let (files, repaired) = origin::prepare(self, &skill.path(), &skill.library.root)?;
        let same_name = |old: &&Entry| {
            old.name.to_lowercase() == skill.record.name.to_lowercase() && project.place(old).is_some()
        };
        let old = project.manifest.skills.iter().find(same_name);
        let entry = Entry::pin(self, skill, &files, old);
        let dir = project.dir.join(entry.folder());
        let local = Bundle::of_installed(&dir)?;
        let is_step_back = |old: &Entry| {
            (&old.source, &old.path) == (&entry.source, &entry.path)
                && history::may_go_back(self, skill, old, &entry)
        };
        // A model pulls an installed skill just to read it, which must not undo a teammate's update.
        if !force && old.is_some_and(is_step_back) {
            let problem = Problem::new(
                "conflict",
                format!("your library's {} may be older than the pinned one", entry.name),
            )
            .hint(
                "`skill-hub install` brings the pinned version, and `skill-hub pull --force` the library's",
            );
            if !dir.join(FILE_NAME).exists() {
                return Err(problem.into());
            }
            self.observer.warn(&problem.with_hint());
            return Ok(PulledSkill {
                name: entry.name,
                status: "unchanged",
                path: dir.join(FILE_NAME),
                repaired: false,
            });
        }
        if !force {
            origin::refuse_pointers(&entry.name, &files, old)?;
        }
        history::note(self, skill, &entry);
        let status = match &local {
            None => "installed",
            Some(local) if local.hashes() == entry.files && !local.lacks_modes_of(&files) => "unchanged",
            Some(_) => "updated",
        };
        if let Some(local) = local.filter(|_| status == "updated" && !force) {
            let old = old.ok_or_else(|| {
                Problem::new(
                    "conflict",
                    format!("{} holds a skill that was not pulled under this name", dir.display()),
                )
                .hint("rename that folder to keep it, or replace it with `skill-hub pull --force`")
            })?;
            project.protect(old, project.state_of(old, &local.hashes()), "pull")?;
        }
        if status != "unchanged" {
            change.replace(entry.folder(), Some(&files))?;
        }
        let name = entry.name.clone();
        change.record(self, entry, &files);
        Ok(PulledSkill { name, status, path: dir.join(FILE_NAME), repaired })
    }
}

impl PulledSkill {
    pub fn render(&self, places: &Places) -> String {
        let repaired = if self.repaired { " (repaired so that Pi loads it)" } else { "" };
        format!(
            "{} {} in {}{repaired}",
            self.status,
            self.name,
            places.show(self.path.parent().unwrap_or(&self.path))
        )
    }
}

impl Pulled {
    pub fn render(&self, places: &Places) -> String {
        let mut out = String::new();
        for line in self.skills.iter().map(|skill| skill.render(places)).chain(self.trust.map(Into::into)) {
            let _ = writeln!(out, "{line}");
        }
        out
    }
}
