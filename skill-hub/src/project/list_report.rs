//! The installed skills as `list`, `status` and `install --check` show them.

use std::fmt::Write;
use std::path::PathBuf;

use serde::Serialize;
use shared::{Places, text};

use super::InstallState;
use crate::agents::{self, Agent, Scope};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Installed {
    /// The skills of the scope in effect.
    pub skills: Vec<InstalledSkill>,
    /// In a project, the user's skills, which its agents see too.
    pub global_skills: Vec<InstalledSkill>,
    pub costs: Vec<AgentCost>,
    #[serde(skip)]
    pub(super) scope: Scope,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InstalledSkill {
    pub name: String,
    pub state: InstallState,
    /// `skill-hub`, `skills`, or `None` if no record has it.
    pub installer: Option<&'static str>,
    pub source: String,
    pub revision: Option<String>,
    pub pulled_at: String,
    /// The installed `SKILL.md`.
    pub path: Option<PathBuf>,
    /// The agents in use that see it.
    pub agents: Vec<&'static Agent>,
    /// About what it adds to each of their requests.
    pub tokens: usize,
}

#[derive(Debug, Serialize)]
pub struct AgentCost {
    pub agent: &'static Agent,
    pub skills: usize,
    pub tokens: usize,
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
            Self::Unlinked => " (an agent lacks its link)",
            Self::Unpinned => " (locked by `skills`, not pinned yet)",
            Self::Unmanaged => " (not from skill-hub)",
        }
    }
}

impl InstalledSkill {
    /// Its name, state and source.
    fn line(&self) -> String {
        let revision = self.revision.as_deref().map(|revision| format!(" {}", text::head(revision, 12)));
        let (name, source) = (text::one_line(&self.name, 100), text::one_line(&self.source, 200));
        let from = if source.is_empty() { source } else { format!("  from {source}") };
        format!("{name}{}{from}{}", self.state.label(), revision.unwrap_or_default())
    }

    fn details(&self, places: &Places) -> Option<String> {
        let dir = self.path.as_ref().filter(|path| path.exists())?.parent()?;
        let agents = if self.agents.is_empty() { "no agent".into() } else { agents::names(&self.agents) };
        Some(format!("  {}: {} tokens for {agents}\n", text::one_line(&places.show(dir), 300), self.tokens))
    }
}

impl Installed {
    /// Whether every skill is exactly as the manifest says.
    pub fn is_clean(&self) -> bool {
        self.skills.iter().all(|skill| skill.state == InstallState::Clean)
    }

    fn none_installed(&self) -> &'static str {
        match self.scope {
            Scope::Project => "No skills are installed in this project. Search for one, then pull it.\n",
            Scope::User => "No skills are installed globally.\n",
        }
    }

    pub fn render(&self, places: &Places) -> String {
        let rows = |skills: &[InstalledSkill]| -> String {
            skills
                .iter()
                .flat_map(|skill| [skill.line(), "\n".into(), skill.details(places).unwrap_or_default()])
                .collect()
        };
        let mut out = if self.skills.is_empty() { self.none_installed().into() } else { rows(&self.skills) };
        if !self.global_skills.is_empty() {
            let _ = write!(out, "\nIn all of your projects:\n{}", rows(&self.global_skills));
        }
        if self.costs.is_empty() { out } else { format!("{out}\n{}", render_costs(&self.costs)) }
    }

    /// One line a skill, for a model, which needs neither folders nor costs.
    pub fn render_briefly(&self) -> String {
        let lines: String = self.skills.iter().map(|skill| skill.line() + "\n").collect();
        if lines.is_empty() { self.none_installed().into() } else { lines }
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

pub fn render_costs(costs: &[AgentCost]) -> String {
    let line = |AgentCost { agent, skills, tokens }: &AgentCost| {
        format!(
            "{} has {}: about {tokens} tokens in each request.\n",
            agent.name,
            text::count(*skills, "skill")
        )
    };
    let is_costly = costs.iter().any(|cost| cost.tokens > 1000);
    let advice =
        if is_costly { "`skill-hub shelve NAME` keeps a skill searchable at no cost.\n" } else { "" };
    costs.iter().map(line).collect::<String>() + advice
}
