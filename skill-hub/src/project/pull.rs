//! Copies skills from the libraries into the project.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use shared::{Places, Problem};

use super::transaction::Transaction;
use super::{Entry, Project, origin, trust};
use crate::index::{Catalog, Found};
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
                let (skill, others) = self.choose(catalog, Some(&project), name)?;
                if !others.is_empty() {
                    let (id, count, shown) =
                        (skill.variant_id(), others.len() + 1, others[..others.len().min(5)].join(", "));
                    self.observer.warn(&format!(
                        "{count} different skills have this name; taking {id}. Others: {shown}"
                    ));
                }
                if chosen.iter().all(|other| other.fingerprint != skill.fingerprint) {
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
            change.commit()?;
            Ok(pulled)
        })?;
        usage::record_pull(self, skills.iter().map(|skill| skill.name.clone()).collect());
        Ok(Pulled { skills, trust: trust::advice(self, &project.dir) })
    }

    /// The skill that `wanted` means: of several, the one that is installed, or else the first.
    /// In that last case, the ids of the others too.
    pub(crate) fn choose<'c>(
        &self,
        catalog: &'c Catalog,
        project: Option<&Project>,
        wanted: &str,
    ) -> Result<(Found<'c>, Vec<String>)> {
        let found = catalog.resolve(wanted, self)?;
        let entry = project.and_then(|project| project.manifest.find(&found[0].record.name));
        let upstream =
            entry.map(|entry| entry.upstream(self, catalog)).transpose()?.flatten().map(|skill| skill.path());
        Ok(match found.iter().find(|skill| Some(skill.path()) == upstream) {
            Some(installed) => (installed.clone(), Vec::new()),
            None => (found[0].clone(), found[0].variants_among(&found).map(Found::variant_id).collect()),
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
        let status = match &local {
            None => "installed",
            Some(local) if local.hashes() == entry.files && !local.lacks_modes_of(&files) => "unchanged",
            Some(_) => "updated",
        };
        if status == "updated" && !force {
            let old = old.ok_or_else(|| {
                Problem::new(
                    "conflict",
                    format!("{} holds a skill that was not pulled under this name", dir.display()),
                )
                .hint("rename that folder to keep it, or replace it with `skill-hub pull --force`")
            })?;
            project.protect(old, project.inspect(old)?.0, "pull")?;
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
