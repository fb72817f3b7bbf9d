//! The libraries, the index and the project at a glance, and rebuilding the index.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Result;
use embeddings::ModelStatus;
use itertools::Itertools;
use serde::Serialize;
use shared::{Places, text};

use crate::Hub;
use crate::index::{Freshness, SkillIndex};
use crate::project::list_report::{self, AgentCost, InstalledSkill};
use crate::project::pi_visibility;
use crate::registry::report::{self, Libraries};
use crate::vectors::{self, Coverage};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HubStatus {
    #[serde(flatten)]
    pub libraries: Libraries,
    #[serde(flatten)]
    pub index: IndexStatus,
    pub install_dir: PathBuf,
    pub installed: Vec<InstalledSkill>,
    pub global_skills: Vec<InstalledSkill>,
    pub costs: Vec<AgentCost>,
    pub trust: Option<&'static str>,
}

#[derive(Debug, Serialize)]
pub struct IndexStatus {
    pub skills: usize,
    /// Skill files without a description.
    pub skipped: usize,
    pub embeddings: Option<Coverage>,
    pub model: ModelStatus,
}

impl IndexStatus {
    fn of(hub: &Hub, index: &SkillIndex) -> Self {
        let embeddings = vectors::coverage(hub, index);
        Self {
            skills: index.search.count(),
            skipped: index.skipped,
            embeddings,
            model: ModelStatus::check(hub.places),
        }
    }

    pub fn render(&self) -> String {
        let mut out = format!("Indexed {}", text::count(self.skills, "skill"));
        if self.skipped > 0 {
            let _ =
                write!(out, "; skipped {} (`skill-hub check` says why)", text::count(self.skipped, "file"));
        }
        match &self.embeddings {
            Some(Coverage { model, url: Some(url), cached, needed }) => {
                out + &format!(".\nEmbeddings: {model} at {url}, {cached} of {needed} cached.")
            }
            Some(Coverage { model, cached, needed, .. }) if self.model.problem.is_none() => {
                out + &format!(
                    ".\nSearch by meaning: {model}, which has read {cached} of {needed} different skills."
                )
            }
            _ => out + &format!(".\nSearch by meaning: {}.", self.model.render("skill-hub")),
        }
    }
}

impl Hub<'_> {
    pub fn status(&self) -> Result<HubStatus> {
        let install_dir = self.settings.install_dir()?;
        if let Err(error) = self.libraries() {
            self.observer.warn(&shared::Problem::describe(&error).with_hint());
        }
        self.with_any_index(|index| {
            let installed = self.list(true)?;
            Ok(HubStatus {
                libraries: report::rows(self, index)?,
                index: IndexStatus::of(self, index),
                install_dir: install_dir.into(),
                installed: installed.skills,
                global_skills: installed.global_skills,
                costs: installed.costs,
                trust: pi_visibility::advice(self, install_dir),
            })
        })
    }

    /// Reads every skill again, and embeds those that have no vector yet.
    pub fn reindex(&self) -> Result<IndexStatus> {
        let index =
            SkillIndex::open(&self.cache_dir(), &self.libraries()?, Freshness::Rebuilt, self.observer)?;
        self.embed_now(&index)?;
        Ok(IndexStatus::of(self, &index))
    }
}

impl HubStatus {
    pub fn render(&self, places: &Places) -> String {
        let libraries: String = self.libraries.render().lines().flat_map(|line| ["  ", line, "\n"]).collect();
        let mut out = format!("Libraries:\n{libraries}{}\n", self.index.render());
        let folder = |skill: &InstalledSkill| Some(places.show(skill.path.as_ref()?.parent()?.parent()?));
        let install_dir = places.show(&self.install_dir);
        let skills = self.installed.iter().chain(&self.global_skills);
        let by_folder =
            skills.map(|skill| (folder(skill).unwrap_or_else(|| install_dir.clone()), skill)).collect_vec();
        for dir in std::iter::once(&install_dir).chain(by_folder.iter().map(|(dir, _)| dir)).unique() {
            let here = by_folder.iter().filter(|(folder, _)| folder == dir);
            let names =
                here.map(|(_, skill)| text::one_line(&skill.name, 100) + skill.state.label()).join(", ");
            let _ = writeln!(out, "Installed in {dir}: {}", if names.is_empty() { "none" } else { &names });
        }
        (out + &list_report::render_costs(&self.costs) + self.trust.unwrap_or_default()).trim_end().into()
    }
}
