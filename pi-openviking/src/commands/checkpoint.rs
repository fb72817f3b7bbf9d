//! The `checkpoint` command lists, shows or makes a session's checkpoints.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Result, bail};
use pi_openviking::background::checkpoint_worker::{SessionSteps, StepCause};
use pi_openviking::chat_model::{ModelChoice, Models, Purpose};
use pi_openviking::context::checkpoint::{CheckpointChain, CheckpointWriter, StoredCheckpoint};
use pi_openviking::openviking::client::{CONNECT_DEADLINE, Server};
use pi_openviking::recording::sync::{SyncOutcome, Syncer};
use pi_openviking::session::{Leaf, SessionHeader, discovery};
use pi_openviking::status::rows::checkpoint_rows;
use serde_json::json;
use shared::cli::Answer;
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
    /// Sync the session, make its checkpoints and learn from it now. This calls a model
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
        let retries = matches!(action, CheckpointAction::Retry(_));
        let runs = retries || matches!(action, CheckpointAction::Run(_));
        let server = match Server::connect(&env, CONNECT_DEADLINE) {
            Err(_) if !env.has_server() => None,
            Err(error) if runs && CheckpointWriter::of(&env) == CheckpointWriter::Server => {
                return Err(error);
            }
            connected => connected
                .inspect_err(|error| cx.ui.warn(&format!("{error}; this is what was last known")))
                .ok(),
        };
        let models = Models::new(&env, Purpose::Checkpoints, ModelChoice::of(&env), None);
        let steps = SessionSteps {
            env: &env,
            server: server.as_ref(),
            file: &file,
            leaf: &leaf,
            cause: StepCause::Command(&models),
        };
        let succeeded = !runs || sync_and_finish(cx, &steps, retries)?;
        let (chain, status) = CheckpointChain::of_file(&env, server.as_ref(), &file, &leaf)?;
        if let CheckpointAction::Show { id, .. } = &action {
            return show(cx, &chain, id.as_deref().unwrap_or_default().trim());
        }

        let mut text = table(&checkpoint_rows(&status));
        for StoredCheckpoint { completed_at, checkpoint, .. } in &chain.checkpoints {
            write!(text, "\n{completed_at}  {}  {}", checkpoint.checkpoint_id, checkpoint.source_archive_id)?;
        }
        let mut fields = json!(status);
        fields["checkpoints"] = json!(chain.checkpoints);
        cx.print(&fields, &text)?;
        Ok((succeeded && matches!(status.state, "caught_up" | "not_needed")).into())
    }
}

/// Syncs the session, then makes its checkpoints and learns from it. Returns whether nothing failed.
fn sync_and_finish(cx: &Context, steps: &SessionSteps, renew: bool) -> Result<bool> {
    let env = steps.env;
    if let Some(why) = env.exclusion(&SessionHeader::read(steps.file)?)? {
        let problem = Problem::new("excluded", format!("this session is not recorded: {why}"));
        bail!(problem.hint("`pi-openviking config` shows where that is set"));
    }
    if let Some(server) = steps.server
        && let SyncOutcome::Synced(report) =
            (Syncer { env, server: Ok(server.clone()) }).sync(steps.file, steps.leaf, cx.ui)?
    {
        report.failure.iter().for_each(|failure| cx.ui.warn(&failure.message));
    }
    // The session's own model may step in for a server that has none.
    if CheckpointWriter::of(env) == CheckpointWriter::Model
        || matches!(ModelChoice::of(env), ModelChoice::Session)
    {
        cx.actor().check_is_user("spend tokens on checkpoints")?;
    }
    let has_checkpoints = steps.finish(renew, cx.ui)?;
    Ok(super::learn::after_checkpoints(cx, env, steps.file, steps.leaf) && has_checkpoints)
}

fn show(cx: &Context, chain: &CheckpointChain, id: &str) -> Result<Answer> {
    let is_named = |it: &&StoredCheckpoint| {
        it.checkpoint.checkpoint_id.starts_with(id) || it.checkpoint.source_archive_id.starts_with(id)
    };
    let stored = chain.checkpoints.iter().rfind(is_named).ok_or_else(|| {
        Problem::new("notFound", "this branch has no such checkpoint")
            .hint("`pi-openviking checkpoint` lists those that it has")
    })?;
    let checkpoint = &stored.checkpoint;
    let head = table(&[
        ("Checkpoint", checkpoint.checkpoint_id.clone()),
        ("Made", stored.completed_at.clone()),
        ("Event", stored.event_id.clone()),
        ("Archive", checkpoint.source_archive_id.clone()),
        ("Archive hash", checkpoint.source_archive_hash.clone()),
    ]);
    cx.ui.report(stored, |_| format!("{head}\n\n{}", checkpoint.narrative))?;
    Ok(Answer::Yes)
}
