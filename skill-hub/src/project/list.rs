//! Lists the installed skills, with the state of each.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use shared::text;

use super::{InstallState, Project, pi_visibility};
use crate::Hub;
use crate::skill::FILE_NAME;

#[derive(Debug, Serialize)]
pub struct Installed {
    pub skills: Vec<InstalledSkill>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InstalledSkill {
    pub name: String,
    pub state: InstallState,
    pub source: String,
    pub revision: Option<String>,
    pub pulled_at: String,
    /// The installed `SKILL.md`.
    pub path: Option<PathBuf>,
}

impl Hub<'_> {
    pub fn list(&self) -> Result<Installed> {
        let project = Project::open(self)?;
        pi_visibility::warn_if_hidden(self, &project.dir, &project.manifest);
        let dropped = project.dropped();
        let skills = project.manifest.skills.iter().chain(&dropped).map(|entry| InstalledSkill {
            name: entry.name.clone(),
            state: if dropped.contains(entry) { InstallState::Dropped } else { project.inspect(entry).0 },
            source: entry.source.clone(),
            revision: entry.revision.clone(),
            pulled_at: entry.pulled_at.clone(),
            path: project.skill_dir(entry).map(|dir| dir.join(FILE_NAME)),
        });
        Ok(Installed { skills: skills.collect() })
    }
}

impl InstallState {
    /// The label that follows a skill's name in a list.
    pub fn label(self) -> &'static str {
        match self {
            Self::Clean => "",
            Self::Edited => " (edited)",
            Self::Missing => " (missing)",
            Self::Outdated => " (behind its pin)",
            Self::Dropped => " (no longer in the manifest)",
            Self::Unverified => " (differs from its source)",
        }
    }
}

impl Installed {
    /// Whether every skill is exactly as the manifest says.
    pub fn is_clean(&self) -> bool {
        self.skills.iter().all(|skill| skill.state == InstallState::Clean)
    }

    pub fn render(&self) -> String {
        if self.skills.is_empty() {
            return "No skills are installed in this project. Search for one, then pull it.".into();
        }
        let line = |skill: &InstalledSkill| {
            let revision = skill.revision.as_deref().map(|revision| format!(" {}", text::head(revision, 12)));
            let (name, source) = (text::one_line(&skill.name, 100), text::one_line(&skill.source, 200));
            let from = if source.is_empty() { source } else { format!("  from {source}") };
            format!("{name}{}{from}{}\n", skill.state.label(), revision.unwrap_or_default())
        };
        self.skills.iter().map(line).collect()
    }

    /// The verdict of `install --check`.
    pub fn render_check(&self) -> String {
        if self.is_clean() {
            return format!("Checked {}: as the manifest says.", text::count(self.skills.len(), "skill"));
        }
        let drifted = self.skills.iter().filter(|skill| skill.state != InstallState::Clean);
        let lines: String = drifted.flat_map(|skill| [&skill.name, skill.state.label(), "\n"]).collect();
        lines + "`skill-hub install` brings unedited skills in line, and `skill-hub diff` shows edits."
    }
}
