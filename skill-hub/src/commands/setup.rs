//! The `setup` command, which runs onboarding in a terminal.

use anyhow::Result;
use clap::Args;
use shared::cli::Ui;
use skill_hub::Hub;
use skill_hub::onboarding::{Dialogue, FlagAnswers};

/// Say what this project is, and choose from the skills that fit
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
    pub fn run(&self, hub: &Hub, ui: &Ui) -> Result<()> {
        let description = (!self.description.is_empty()).then(|| self.description.join(" "));
        let given = FlagAnswers { description, all: self.all, skip: self.skip };
        let setup = hub.setup(given, ui.can_prompt().then_some(&TerminalDialogue(ui)))?;
        ui.report(&setup, |setup| setup.render(hub.places, "`skill-hub setup`"))
    }
}
