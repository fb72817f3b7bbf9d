//! Commands that look into the libraries.

use std::io::IsTerminal;

use anyhow::Result;
use clap::Args;
use clap::builder::RangedU64ValueParser;
use shared::cli::{Answer, Ui, bold, dim};
use skill_hub::Hub;
use skill_hub::settings::MAX_LIMIT;

/// Find skills by what they do, in English or Chinese
#[derive(Debug, Args)]
pub struct SearchArgs {
    /// Keywords, a need in your own words, or a whole task
    #[arg(required = true)]
    query: Vec<String>,
    /// Show at most N skills [default: `defaultLimit`, or 8]
    #[arg(long, short = 'n', value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_LIMIT as u64))]
    limit: Option<usize>,
}

impl SearchArgs {
    pub fn run(&self, hub: &Hub, ui: &Ui) -> Result<Answer> {
        // Someone at a terminal sees a progress bar, and can stop it.
        let patient = std::io::stderr().is_terminal();
        let found =
            hub.search(&self.query.join(" "), self.limit.unwrap_or(hub.settings.default_limit), patient)?;
        ui.report(&found, |found| found.render(hub.places, bold, dim))?;
        if found.results.is_empty() && !ui.is_json() {
            ui.note("No skill matches. Try other words, or see what is searched with `skill-hub status`.");
        }
        Ok((!found.results.is_empty()).into())
    }
}

/// Name up to three skills that would clearly help with a prompt, or stay silent
#[derive(Debug, Args)]
pub struct SuggestArgs {
    /// What you would ask the agent
    #[arg(required = true)]
    prompt: Vec<String>,
}

impl SuggestArgs {
    pub fn run(&self, hub: &Hub, ui: &Ui) -> Result<Answer> {
        let found = hub.suggest(&self.prompt.join(" "))?;
        ui.report(&found, |found| found.suggestion().unwrap_or_default())?;
        Ok((!found.results.is_empty()).into())
    }
}

/// Show a skill's description, files, scripts and size, before you pull it
#[derive(Debug, Args)]
pub struct InfoArgs {
    /// A name as `search` shows it, or the path of a library's skill
    name: String,
}

impl InfoArgs {
    pub fn run(&self, hub: &Hub, ui: &Ui) -> Result<()> {
        ui.report(&hub.info(&self.name)?, |info| info.render(hub.places))
    }
}
