//! The `purge` command removes sessions from the server and the index.

use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use pi_openviking::purge::{
    Purge, PurgeCounts, PurgeOutcome, PurgePlan, PurgeTarget, SessionToPurge, TextMatcher,
};
use pi_openviking::session::Agent;
use serde::Serialize;
use shared::Places;
use shared::cli::Answer;
use shared::text::count;

use super::{Context, confirm, words_or_stdin};

/// Remove a session, or every session that holds a text, from memory, the index and the server, for good
///
/// It shows what will go, asks, and checks afterwards. The agents' own files are never changed.
#[derive(clap::Args)]
#[command(
    override_usage = "pi-openviking purge [OPTIONS] SESSION\n       pi-openviking purge [OPTIONS] --text TEXT"
)]
pub struct Args {
    /// A session's id or file, or the URI of a hit in it
    #[arg(required_unless_present = "text", conflicts_with = "text")]
    session: Option<String>,
    /// The exact text, in any project; `-` reads it from stdin, which keeps it out of the shell's history
    #[arg(long, allow_hyphen_values = true)]
    text: Option<String>,
    /// Only show what would go
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

#[derive(Serialize)]
struct Output<'a> {
    #[serde(flatten)]
    plan: &'a PurgePlan,
    purged: bool,
    #[serde(flatten)]
    outcome: Option<PurgeOutcome>,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let env = cx.env()?;
        let is_by_name = self.session.is_some();
        let target = match self.session {
            Some(name) => PurgeTarget::Session(name),
            None => PurgeTarget::Text(TextMatcher::new(&words_or_stdin(self.text.as_slice())?)?),
        };
        let purge = Purge::new(&env, target, cx.ui);
        let plan = purge.plan()?;
        let (is_empty, shown) = (plan.is_empty(), render_plan(&plan, cx.places));
        if is_empty || self.dry_run {
            cx.ui.report(&Output { plan: &plan, purged: false, outcome: None }, |_| shown)?;
            return Ok((!is_empty).into());
        }
        cx.ui.print(&shown)?;
        if !self.yes {
            let what = count(plan.sessions.len(), "session");
            let consequence =
                format!("This purges {what} and the memories that go with it, and cannot be undone");
            confirm(cx.ui, &consequence, "Purge?")?;
        }
        let outcome = purge.carry_out(&plan)?;
        let (verified, shown) = (outcome.verified, render_outcome(&plan, &outcome, cx.places));
        cx.ui.report(&Output { plan: &plan, purged: true, outcome: Some(outcome) }, |_| shown)?;
        if is_by_name {
            cx.ui.info(
                "What another session recalled or repeated from it stays there; `purge --text` finds that.",
            );
        }
        Ok(verified.into())
    }
}

fn listed(heading: &str, items: impl IntoIterator<Item = String>) -> String {
    let items = items.into_iter().join("\n  ");
    if items.is_empty() { items } else { format!("{heading}\n  {items}\n") }
}

fn files(heading: &str, files: &[PathBuf], places: &Places) -> String {
    listed(heading, files.iter().map(|file| places.show(file)))
}

fn render_plan(plan: &PurgePlan, places: &Places) -> String {
    let describe = |session: &SessionToPurge| {
        let day = shared::text::head(session.started.as_deref().unwrap_or_default(), 10);
        let origin = session
            .cwd
            .as_ref()
            .map(|cwd| format!("{day} in {}, {}", places.show(cwd), session.agent.title()));
        let held = match session.server {
            None => String::new(),
            Some(counts) if counts == PurgeCounts::default() => "\n    not on the server".into(),
            Some(PurgeCounts { events, archives, memories, other }) => format!(
                "\n    events and checkpoints: {events}, archives: {archives}, memories: {memories}, other files: {other}"
            ),
        };
        format!("{}  {}{held}", session.session_id, origin.as_deref().unwrap_or("Pi has no file of it"))
    };
    let mut text = listed("Sessions to purge:", plan.sessions.iter().map(describe));
    text += &listed("Memories and resources to purge:", plan.memories.clone());
    if plan.renews_index {
        text += "The local server's search index keeps deleted text, so the server restarts and indexes the rest again.\n";
    }
    if text.is_empty() {
        text += match plan.server_problem {
            None => "Nothing matches, so there is nothing to purge.\n",
            Some(_) => {
                "No session on this machine matches. Run this again once the server answers: it may hold some.\n"
            }
        };
    }
    let forks = "These forks hold copies of its entries and stay, unless you purge them too:";
    text += &files(forks, &plan.forks, places);
    let problem = plan.server_problem.iter().flat_map(|problem| {
        [Some(problem.message.clone()), problem.hint.as_ref().map(|hint| format!("hint: {hint}"))]
    });
    text + &listed("The server was not asked:", problem.flatten())
}

fn render_outcome(plan: &PurgePlan, outcome: &PurgeOutcome, places: &Places) -> String {
    let mut text = String::from(match (outcome.verified, plan.is_local) {
        (true, false) => {
            "Purged and checked: neither the server nor a search gives any of it, and none is sent again.\n"
        }
        (true, true) => {
            "Purged from memory and the index. Nothing was ever recorded from here, and no server will get it.\n"
        }
        (false, _) => "The purge is not complete. Nothing of it is uploaded or indexed any more.\n",
    });
    let remaining = "The server may still hold these; run this again when it is well:";
    let owners = if plan.sessions.iter().all(|it| it.agent == Agent::Pi) { "Pi's" } else { "The agents'" };
    let pi_files = &format!("{owners} own files were not changed, and these still hold it:");
    let other_files = "These files still hold it. Logs and backups can be deleted:";
    text += &listed(remaining, outcome.remaining.clone());
    text += &files(pi_files, &outcome.pi_files, places);
    text + &files(other_files, &outcome.other_files, places)
}
