//! `agents sync`: writes or checks the agent files.

use anyhow::Result;
use clap::Subcommand;
use pi_brainstorm::agent_files::{self, AgentFile, SyncAction};
use pi_brainstorm::config::BrainstormConfig;
use pi_brainstorm::roster::Roster;
use serde_json::json;
use shared::Places;
use shared::cli::{Answer, Ui};

#[derive(Debug, Subcommand)]
pub enum Agents {
    /// Write an agent file for each participant of your own config; files without our marker are never touched
    Sync {
        /// Write nothing, and exit with 1 if a file is missing or out of date
        #[arg(long)]
        check: bool,
    },
}

impl Agents {
    pub fn run(&self, places: &Places, ui: &Ui) -> Result<Answer> {
        let &Self::Sync { check } = self;
        // These files apply to every project, so no project's config has a say in them.
        let config = BrainstormConfig::of_user(places, ui)?;
        let files = agent_files::plan(&Roster::new(places, &config, None, ui).choose(&[])?, places)?;
        if !check {
            agent_files::apply(&files)?;
        }
        let line = |file: &AgentFile| {
            let what = match (file.action, check) {
                (SyncAction::Create, true) => "missing",
                (SyncAction::Create, false) => "created",
                (SyncAction::Update, true) => "outdated",
                (SyncAction::Update, false) => "updated",
                (SyncAction::Unchanged, _) => "unchanged",
                (SyncAction::Unmanaged, _) => "yours",
            };
            format!("{what:10}{}\n", places.show(&file.path))
        };
        ui.report(&json!({ "agents": files }), |_| match files.as_slice() {
            [] => "No participant is reached through Pi, so none needs an agent file.".into(),
            all => all.iter().map(line).collect(),
        })?;
        Ok((!check || !files.iter().any(AgentFile::needs_writing)).into())
    }
}
