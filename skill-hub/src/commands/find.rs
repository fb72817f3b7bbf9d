//! The commands that find a skill in the libraries: `search`, `suggest`, `info` and `show`.

use std::io::IsTerminal;

use anyhow::Result;
use clap::Subcommand;
use clap::builder::RangedU64ValueParser;
use shared::cli::{Answer, Ui, bold, dim};
use skill_hub::Hub;
use skill_hub::library::Address;
use skill_hub::settings::MAX_LIMIT;

#[derive(Debug, Subcommand)]
pub enum FindCommand {
    /// Find skills by what they do, in English or Chinese
    Search {
        /// Keywords, a need in your own words, or a whole task
        #[arg(required = true)]
        query: Vec<String>,
        /// Show at most N skills [default: `defaultLimit`, or 8]
        #[arg(long, short = 'n', value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_LIMIT as u64))]
        limit: Option<usize>,
    },
    /// Name up to three skills that would clearly help with a prompt, or stay silent
    Suggest {
        /// What you would ask the agent
        #[arg(required = true)]
        prompt: Vec<String>,
    },
    /// Show a skill's description, licence, needs, files and what it grants, runs or hides, before you pull it
    Info {
        /// A name as `search` shows it, or the path of a library's skill
        name: String,
    },
    /// Print a skill's text, with invisible characters made visible
    Show {
        /// A name as `search` or `list` shows it, or the path of a library's skill
        name: String,
        /// Another of its files, as `info` lists them
        #[arg(default_value = "SKILL.md")]
        file: String,
        /// Take it from this source, written as for `add`, and install nothing
        #[arg(long, value_name = "SOURCE")]
        from: Option<String>,
    },
}

impl FindCommand {
    pub fn run(&self, hub: &Hub, ui: &Ui) -> Result<Answer> {
        let found_any = match self {
            Self::Search { query, limit } => {
                // A user at a terminal can wait for embedding, since they see a progress bar and can stop it.
                let may_wait = std::io::stderr().is_terminal();
                let limit = limit.unwrap_or(hub.settings.default_limit);
                let found = hub.search(&query.join(" "), limit, may_wait)?;
                ui.report(&found, |found| found.render(hub.places, bold, dim))?;
                if found.results.is_empty() && !ui.is_json() {
                    ui.info(
                        "No skill matches. Try other words, or see what is searched with `skill-hub status`.",
                    );
                }
                !found.results.is_empty()
            }
            Self::Suggest { prompt } => {
                let found = hub.suggest(&prompt.join(" "))?;
                ui.report(&found, |found| found.suggestion().unwrap_or_default())?;
                !found.results.is_empty()
            }
            Self::Info { name } => {
                ui.report(&hub.info(name)?, |info| info.render(hub.places)).map(|()| true)?
            }
            Self::Show { name, file, from } => {
                let shown = match from {
                    Some(source) => hub.show_from(&Address::parse(source, hub.places)?, name, file),
                    None => hub.show(name, file),
                };
                ui.report(&shown?, |shown| shown.text.clone()).map(|()| true)?
            }
        };
        Ok(found_any.into())
    }
}
