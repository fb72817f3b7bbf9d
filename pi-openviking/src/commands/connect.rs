//! `connect` and `disconnect`, which share the memory with another agent and stop doing so.

use anyhow::Result;
use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use itertools::Itertools;
use pi_openviking::agents::{ConnectionPlan, FileChange};
use pi_openviking::chat_model::ModelChoice;
use pi_openviking::config::{Connections, Env, Home};
use pi_openviking::session::Agent;
use serde_json::json;
use shared::cli::Answer;
use shared::{Observer, Places};

use super::{Context, confirm};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Share the memory with Claude Code, Codex or Gemini CLI, by adding hooks and an MCP server to its settings
    Connect {
        #[arg(value_parser = other_agent(), ignore_case = true)]
        agent: Agent,
        /// Do not ask before changing its settings
        #[arg(long, short)]
        yes: bool,
        /// Let its own program learn from its sessions, which spends its tokens
        #[arg(long)]
        learn: bool,
    },
    /// Take out of an agent's settings what `connect` added, and stop giving its sessions to models
    Disconnect {
        #[arg(value_parser = other_agent(), ignore_case = true)]
        agent: Agent,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
}

pub fn other_agent() -> impl TypedValueParser<Value = Agent> {
    PossibleValuesParser::new(Agent::OTHERS.iter().filter_map(Agent::to_possible_value))
        .try_map(|name| Agent::from_str(&name, true))
}

impl Command {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        match self {
            Self::Connect { agent, yes, learn } => connect(cx, agent, yes, learn),
            Self::Disconnect { agent, yes } => disconnect(cx, agent, yes),
        }
    }
}

fn render_changes(heading: &str, changes: &[FileChange], places: &Places) -> String {
    let file =
        |it: &FileChange| format!("{heading} {}:\n  {}\n", places.show(&it.file), it.entries.join("\n  "));
    changes.iter().map(file).join("")
}

/// Shows the plan, and fails unless the user agrees to it.
fn agree(cx: &Context, plan: &str, yes: bool, question: &str) -> Result<()> {
    if cx.ui.is_json() {
        cx.ui.info(plan);
    } else {
        cx.ui.print(plan)?;
    }
    if yes { Ok(()) } else { confirm(cx.ui, "This needs your yes", question) }
}

fn connect(cx: &Context, agent: Agent, yes: bool, learn: bool) -> Result<Answer> {
    cx.actor().check_is_user("share sessions with another agent")?;
    let (env, title) = (cx.env()?, agent.title());
    let mut plan = ConnectionPlan::connect(cx.places, agent, &own_path(cx.places)?)?;
    let choice = ModelChoice::of(&env);
    let named = choice.name().filter(|_| !matches!(choice, ModelChoice::Session));
    let shown = format!(
        "{}{title}'s model will be given your memories, and excerpts from the sessions of Pi and of every connected agent.\n\
         Their models will be given excerpts from the sessions of {title}, past ones too.{}",
        render_changes("To add to", &plan.changes, cx.places),
        named
            .map(|model| format!("\nYour chat model, {model}, will learn from its new sessions."))
            .unwrap_or_default()
    );
    agree(cx, &shown, yes, &format!("Connect {title}?"))?;
    let may_use_own = matches!(choice.or_session(), ModelChoice::Session);
    if learn || (may_use_own && !yes && !plan.learns() && offer_learning(cx, &env, agent)?) {
        plan.allow_learning();
    }
    let plan = plan.apply()?;

    let choice = ModelChoice::for_agent(&env, agent);
    let mut lines = vec![format!("Connected {title}. Start it again if it is running.")];
    lines.extend(plan.approvals.iter().map(|&line| line.into()));
    lines.extend(match choice {
        ModelChoice::Session if agent.is_on_path(cx.places) => {
            Some(format!("{title} itself will learn from its sessions."))
        }
        ModelChoice::Session => {
            Some(format!("{title} itself will learn from its sessions, once its program is on PATH."))
        }
        ModelChoice::Declined => {
            Some("Nothing is learned from its sessions. `--learn` turns that on.".into())
        }
        ModelChoice::None => {
            Some("Nothing is learned from its sessions, since `chatModel` is \"none\".".into())
        }
        _ => None,
    });
    let mut fields = json!(plan);
    (fields["connected"], fields["learns"]) = (true.into(), choice.is_on().into());
    cx.print(&fields, &lines.join("\n")).map(|()| Answer::Yes)
}

fn offer_learning(cx: &Context, env: &Env, agent: Agent) -> Result<bool> {
    cx.ui.info(&format!(
        "{} itself can learn memories from its sessions, with your login. That takes one call when a session ends and \
         more for a long one, and at most {} tokens a day for all learning.",
        agent.title(),
        env.config.learning_tokens_per_day
    ));
    cx.ui.confirm("Let it learn?")
}

/// The full path of this binary. A link to it on PATH is preferred, since a package manager keeps that across upgrades.
fn own_path(places: &Places) -> Result<std::path::PathBuf> {
    let real = dunce::canonicalize(std::env::current_exe()?)?;
    let folders = std::env::split_paths(places.var("PATH").unwrap_or_default()).filter(|it| it.is_absolute());
    let mut links = folders.filter_map(|folder| Some(folder.join(real.file_name()?)));
    Ok(links.find(|link| shared::links::real(link) == real).unwrap_or(real.clone()))
}

fn disconnect(cx: &Context, agent: Agent, yes: bool) -> Result<Answer> {
    let (mut plan, title) = (ConnectionPlan::disconnect(cx.places, agent)?, agent.title());
    let mut text = format!("{title} is not connected.");
    if !plan.changes.is_empty() || Connections::load(&Home::new(cx.places)).includes(agent) {
        let shown = render_changes("To remove from", &plan.changes, cx.places);
        agree(
            cx,
            &format!("{shown}This will stop giving the sessions of {title} to models."),
            yes,
            &format!("Disconnect {title}?"),
        )?;
        plan = plan.apply()?;
        text = format!("Disconnected {title}. The memories that came from it stay.");
    }
    let mut fields = json!(plan);
    fields["connected"] = false.into();
    for problem in &plan.left {
        cx.ui.warn(&format!("our entries may be left: {}", problem.with_hint()));
    }
    cx.print(&fields, &[&*text].iter().chain(plan.approvals).join("\n")).map(|()| plan.left.is_empty().into())
}
