use std::path::PathBuf;

use anyhow::Result;
use pi_openviking::background::memory_worker::SessionSteps;
use pi_openviking::context::checkpoint::{CheckpointChain, CheckpointStatus, StoredCheckpoint};
use pi_openviking::openviking::client::{CONNECT_DEADLINE, Server};
use pi_openviking::recording::sync::{SyncOutcome, Syncer};
use pi_openviking::session::{Leaf, discovery};
use serde::Serialize;
use shared::cli::Answer;
use shared::text::count;
use shared::{Observer, Problem};

use super::{Context, table};

/// Show a session's checkpoints, read one, or make those that are due
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    action: Option<CheckpointAction>,
    #[command(flatten)]
    branch: BranchArgs,
}

#[derive(clap::Subcommand)]
enum CheckpointAction {
    /// Show how they stand, and the archive of each (the default)
    List(BranchArgs),
    /// Print a checkpoint, with the archive and hash that it comes from
    Show {
        /// The start of its id or of its archive's [default: the newest]
        #[arg(long)]
        id: Option<String>,
        #[command(flatten)]
        branch: BranchArgs,
    },
    /// Sync the session, make its checkpoints and learn from it now. This calls the server's model
    Run(BranchArgs),
    /// As `run`, with three more attempts for an archive that has used up its own
    Retry(BranchArgs),
}

#[derive(clap::Args)]
struct BranchArgs {
    /// A Pi session file [default: this project's latest]
    file: Option<PathBuf>,
    /// The entry that ends the current branch [default: the last]
    #[arg(long, value_name = "ID")]
    leaf: Option<String>,
}

#[derive(Serialize)]
struct Output {
    #[serde(flatten)]
    standing: CheckpointStatus,
    checkpoints: Vec<StoredCheckpoint>,
    /// What `/viking retry` shows.
    text: String,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let (env, action) = (cx.env()?, self.action.unwrap_or(CheckpointAction::List(self.branch)));
        let (CheckpointAction::List(branch)
        | CheckpointAction::Show { branch, .. }
        | CheckpointAction::Run(branch)
        | CheckpointAction::Retry(branch)) = &action;
        let file =
            branch.file.as_ref().map(|file| cx.places.resolve(file)).or_else(|| discovery::latest(cx.places));
        let file =
            file.ok_or_else(|| Problem::new("noSession", "this project has no session").hint("name a file"))?;
        let leaf = branch.leaf.clone().map_or(Leaf::Last, Leaf::Named);
        let server = match (Server::connect(&env, CONNECT_DEADLINE), &action) {
            (server, CheckpointAction::Run(_) | CheckpointAction::Retry(_)) => Some(server?),
            (server, _) => {
                server.inspect_err(|error| cx.ui.warn(&format!("{error}; this is what was last known"))).ok()
            }
        };
        let mut is_well = true;
        if let (Some(server), CheckpointAction::Run(_) | CheckpointAction::Retry(_)) = (&server, &action) {
            is_well = work(
                cx,
                &SessionSteps { env: &env, server, file: &file, leaf: &leaf },
                matches!(action, CheckpointAction::Retry(_)),
            )?;
        }
        let (session_id, chain) = CheckpointChain::of_file(&env, server.as_ref(), &file, &leaf)?;
        if let CheckpointAction::Show { id, .. } = &action {
            return show(cx, &chain, id.as_deref().unwrap_or_default().trim());
        }
        let standing = chain.status(&env, &session_id);
        let line = |it: &StoredCheckpoint| {
            format!(
                "\n{}  {}  {}",
                it.completed_at, it.checkpoint.checkpoint_id, it.checkpoint.source_archive_id
            )
        };
        let text = table(&rows(&standing)) + &chain.checkpoints.iter().map(line).collect::<String>();
        let output =
            Output { text: shared::text::printable(&text).into(), standing, checkpoints: chain.checkpoints };
        cx.ui.report(&output, |output| output.text.clone())?;
        Ok((is_well && output.standing.pending == 0).into())
    }
}

/// Syncs, then does all that is due. Gives whether nothing failed.
fn work(cx: &Context, desk: &SessionSteps, renew: bool) -> Result<bool> {
    let env = desk.env;
    match (Syncer { env, server: Ok(desk.server.clone()) }).sync(desk.file, desk.leaf, cx.ui)? {
        SyncOutcome::Synced(report) => report.failure.iter().for_each(|failure| cx.ui.warn(&failure.message)),
        SyncOutcome::Excluded(why) => {
            let problem = Problem::new("excluded", format!("this session is not recorded: {why}"));
            return Err(problem.hint("`pi-openviking config` shows where that is set").into());
        }
    }
    desk.finish(renew, cx.ui)
}

fn show(cx: &Context, chain: &CheckpointChain, id: &str) -> Result<Answer> {
    let is_named = |it: &&StoredCheckpoint| {
        it.checkpoint.checkpoint_id.starts_with(id) || it.checkpoint.source_archive_id.starts_with(id)
    };
    let stored = chain.checkpoints.iter().rfind(is_named).ok_or_else(|| {
        Problem::new("notFound", "this branch has no such checkpoint")
            .hint("`pi-openviking checkpoint` lists those that it has")
    })?;
    cx.ui.report(stored, |stored| {
        let checkpoint = &stored.checkpoint;
        let head = table(&[
            ("Checkpoint", checkpoint.checkpoint_id.clone()),
            ("Made", stored.completed_at.clone()),
            ("Event", stored.event_id.clone()),
            ("Archive", checkpoint.source_archive_id.clone()),
            ("Archive hash", checkpoint.source_archive_hash.clone()),
        ]);
        format!("{head}\n\n{}", checkpoint.narrative)
    })?;
    Ok(Answer::Yes)
}

/// As `status` shows them too.
pub fn rows(standing: &CheckpointStatus) -> Vec<(&'static str, String)> {
    let (state, backlog) = (standing.state.replace('_', " "), count(standing.pending, "archive"));
    let summary = format!(
        "{state}: {} made, backlog {backlog} ({} tokens)",
        standing.consumed, standing.backlog_tokens
    );
    let mut rows = vec![("Checkpoints", summary)];
    if let Some(cause) = &standing.cause {
        rows.push(("", format!("cause: {cause}")));
        if standing.state == "failed" {
            rows.push((
                "",
                "hint: fix the cause, then run `pi-openviking checkpoint retry` or `/viking retry`".into(),
            ));
        } else if let Some(setback) = &standing.retry {
            rows.push(("", format!("next try from {}", setback.retry_at)));
            rows.extend(setback.failure.hint.as_ref().map(|hint| ("", format!("hint: {hint}"))));
        }
    }
    rows
}
