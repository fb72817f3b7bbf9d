//! The `setup` command, which runs onboarding in a terminal.

use anyhow::Result;
use clap::Args;
use serde_json::json;
use shared::cli::Ui;
use skill_hub::onboarding::{Dialogue, FlagAnswers};
use skill_hub::{Hub, Target, settings};

use super::target::{self, TargetArgs};

/// Choose where skills go, say what this project is, and choose from the skills that fit
#[derive(Debug, Args)]
pub struct SetupArgs {
    /// What the project is [default: ask]
    description: Vec<String>,
    /// Install every candidate without asking
    #[arg(long, visible_alias = "yes")]
    all: bool,
    /// Install nothing, and stop Pi from asking in this project
    #[arg(long, conflicts_with_all = ["all", "description"])]
    skip: bool,
    #[command(flatten, next_help_heading = "Make it the default that new skills are installed")]
    target: TargetArgs,
}

struct TerminalDialogue<'a>(&'a Ui);

impl Dialogue for TerminalDialogue<'_> {
    fn input(&self, question: &str) -> Result<Option<String>> {
        Ok(Some(dialoguer::Input::new().with_prompt(question).allow_empty(true).interact()?))
    }

    fn select(&self, question: &str, options: &[String]) -> Result<Option<usize>> {
        self.0.info(question);
        Ok(dialoguer::Select::new().items(options).default(0).interact_opt()?)
    }
}

impl SetupArgs {
    pub fn run(&self, mut hub: Hub, ui: &Ui) -> Result<()> {
        let (dialogue, target) = (TerminalDialogue(ui), self.target.target());
        let dialogue: Option<&dyn Dialogue> = ui.can_prompt().then_some(&dialogue);
        let is_given = target.scope.is_some() || !target.agents.is_empty();
        let chosen = match dialogue {
            _ if is_given => Some(Target { scope: Some(target.scope.unwrap_or_default()), ..target }),
            Some(dialogue) if self.description.is_empty() && !self.skip && !self.all => {
                hub.ask_default_target(dialogue)?
            }
            _ => None,
        };
        if let Some(chosen) = chosen {
            settings::save_default_target(hub.places, &chosen)?;
            let saved = format!("From now on, `add` and `pull` act as with{}.", target::as_flags(&chosen));
            if is_given && self.description.is_empty() && !self.skip {
                return ui.report(&json!({ "scope": chosen.scope, "agents": chosen.agents }), |_| saved);
            }
            ui.info(&saved);
            hub.settings.default_target = chosen;
        }
        let hub = hub.for_new_skills(&Target::default());
        let description = (!self.description.is_empty()).then(|| self.description.join(" "));
        let setup = hub.setup(FlagAnswers { description, all: self.all, skip: self.skip }, dialogue)?;
        ui.report(&setup, |setup| setup.render(hub.places, "`skill-hub setup`"))?;
        if !self.all && !self.skip && hub.settings.embeddings.is_none() {
            embeddings::command::offer(hub.places, ui);
            // If this fails, the next search starts it or says why it cannot.
            let _ = hub.start_embedding();
        }
        Ok(())
    }
}
