//! The `shelve` command.

use anyhow::{Result, bail};
use clap::Args;
use itertools::Itertools;
use shared::cli::Ui;
use shared::{Problem, text};
use skill_hub::Hub;
use skill_hub::agents::Scope;

use super::target::{self, ScopeArgs};

/// Move skills out of the agents' folders into a library, where search finds them and they cost no context
#[derive(Debug, Args)]
pub struct ShelveArgs {
    /// Names as `list` shows them [default: ask]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Every skill of this project, or with --global all of yours; with --undo, both
    #[arg(long, conflicts_with = "names")]
    all: bool,
    /// Put them back where they were
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    scope: ScopeArgs,
}

impl ShelveArgs {
    pub fn run(&self, hub: &Hub, ui: &Ui) -> Result<()> {
        let scope = self.scope.scope().or((self.all && !self.undo).then_some(Scope::Project));
        let mut names = self.names.clone();
        if names.is_empty() {
            let (all, lines): (Vec<String>, Vec<String>) = if self.undo {
                hub.shelved(scope).into_iter().map(|name| (name.clone(), text::one_line(&name, 100))).unzip()
            } else {
                let line = |name: &str, tokens| format!("{} ({tokens} tokens)", text::one_line(name, 100));
                hub.shelvable(scope)?
                    .iter()
                    .map(|skill| (skill.name.clone(), line(&skill.name, skill.tokens)))
                    .unzip()
            };
            if self.all || all.is_empty() {
                names = all;
            } else if ui.can_prompt() {
                names = target::pick(ui, "Which skills?", &lines, false)?
                    .into_iter()
                    .map(|at| all[at].clone())
                    .collect_vec();
            } else {
                bail!(Problem::new("usage", "no skill is named").hint("give their names, or --all"));
            }
        }
        let report = if self.undo { hub.unshelve(&names, scope) } else { hub.shelve(&names, scope) }?;
        ui.report(&report, |report| report.render(hub.places))
    }
}
