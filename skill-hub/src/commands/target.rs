//! The flags that say where skills are installed, and the questions that a terminal can ask about it.

use anyhow::Result;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use shared::cli::Ui;
use skill_hub::Target;
use skill_hub::agents::{AGENTS, Agent, Scope};

#[derive(Debug, Clone, Copy, Args)]
pub struct ScopeArgs {
    /// For all of your projects
    #[arg(long, short)]
    global: bool,
    /// For this project, whatever default you chose in `setup`
    #[arg(long, short, conflicts_with = "global")]
    project: bool,
}

#[derive(Debug, Args)]
pub struct TargetArgs {
    #[command(flatten)]
    scope: ScopeArgs,
    /// For this agent; may be repeated
    #[arg(long = "agent", short, value_name = "NAME", value_delimiter = ',', ignore_case = true, value_parser = agent_names())]
    agents: Vec<&'static Agent>,
}

fn agent_names() -> impl TypedValueParser<Value = &'static Agent> {
    PossibleValuesParser::new(AGENTS.iter().map(|agent| agent.name))
        .map(|name| Agent::named(&name).expect("a listed name"))
}

impl ScopeArgs {
    pub fn scope(self) -> Option<Scope> {
        self.global.then_some(Scope::User).or(self.project.then_some(Scope::Project))
    }
}

impl TargetArgs {
    pub fn target(&self) -> Target {
        Target { scope: self.scope.scope(), agents: self.agents.clone() }
    }
}

/// `target` as flags, each after a space, for a command that the user is told to run.
pub fn as_flags(target: &Target) -> String {
    let scope =
        target.scope.map_or("", |scope| if scope == Scope::User { " --global" } else { " --project" });
    target.agents.iter().fold(scope.into(), |flags, agent| flags + " --agent " + agent.name)
}

/// Lets the user tick some of `options`, and gives their positions.
pub fn pick(ui: &Ui, question: &str, options: &[String], is_ticked: bool) -> Result<Vec<usize>> {
    ui.info(&format!("{question} (Space ticks one, A ticks all, Enter goes on)"));
    let prompt = dialoguer::MultiSelect::new().items(options).defaults(&vec![is_ticked; options.len()]);
    let ticked = prompt.max_length(15).interact_opt()?.unwrap_or_default();
    let names = ticked.iter().filter_map(|&at| options[at].split([' ', ':']).next()).collect::<Vec<_>>();
    ui.info(&shared::text::one_line(&format!("Chose {}: {}", names.len(), names.join(", ")), 300));
    Ok(ticked)
}
