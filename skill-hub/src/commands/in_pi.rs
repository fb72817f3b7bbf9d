//! The hidden commands that the Pi extension calls. Each returns finished text, which the extension only shows.

use std::io::stdin;

use anyhow::Result;
use clap::Subcommand;
use serde_json::{Value, json};
use shared::cli::{Ui, read_stdin};
use shared::text;
use skill_hub::onboarding::{Dialogue, FlagAnswers};
use skill_hub::{Hub, Target};

#[derive(Debug, Subcommand)]
pub enum InPi {
    Start,
    /// The prompt is on stdin.
    Suggest,
    /// Dialogs go out as progress events, and each answer comes back as a line of JSON.
    Setup,
    Status,
    Reindex,
}

struct PiDialogue<'a>(&'a Ui);

impl PiDialogue<'_> {
    fn ask(&self, question: &str, options: Option<&[String]>) -> Result<Option<String>> {
        let title = format!("skill-hub: {question}");
        self.0.event(&json!({ "event": "dialog", "title": title, "options": options }));
        let mut answer = String::new();
        stdin().read_line(&mut answer)?;
        Ok(serde_json::from_str(&answer)?)
    }
}

impl Dialogue for PiDialogue<'_> {
    fn input(&self, question: &str) -> Result<Option<String>> {
        self.ask(question, None)
    }

    fn select(&self, question: &str, options: &[String]) -> Result<Option<usize>> {
        let answer = self.ask(question, Some(options))?;
        Ok(options.iter().position(|option| Some(option) == answer.as_ref()))
    }
}

impl InPi {
    pub fn run(&self, hub: Hub, ui: &Ui) -> Result<()> {
        let shown = |words: String| text::printable(words.trim_end()).into_owned();
        let answer: Value = match self {
            Self::Start => serde_json::to_value(hub.greet()?)?,
            Self::Suggest => json!({ "text": hub.suggest_unasked(&read_stdin()?)? }),
            Self::Setup => {
                let hub = hub.for_new_skills(&Target::default());
                let setup = hub.setup(FlagAnswers::default(), Some(&PiDialogue(ui)))?;
                let skill_path = setup.pulled.as_ref().map(|_| &setup.install_dir);
                json!({ "text": shown(setup.render(hub.places, "/skill-hub-setup")), "status": hub.greet()?.status, "skillPath": skill_path })
            }
            Self::Status => json!({ "text": shown(hub.status()?.render(hub.places)) }),
            Self::Reindex => json!({ "text": shown(hub.reindex()?.render()) }),
        };
        ui.report(&answer, Value::to_string)
    }
}
