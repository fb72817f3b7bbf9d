//! The hidden commands: `attend`, `guard` and `takeover`, which the Pi extension runs and which answer in JSON, and
//! `catch-up`, which other commands leave running.

use std::io::{self, BufRead};
use std::path::PathBuf;

use anyhow::Result;
use embeddings::Pace;
use pi_openviking::background::{detached, recorder};
use pi_openviking::config::Exclusion;
use pi_openviking::context::takeover::{ModelWindow, PendingCompaction, SessionTakeover};
use pi_openviking::history::SearchScope;
use pi_openviking::meaning;
use pi_openviking::openviking::managed_server::doctor;
use pi_openviking::session::Leaf;
use pi_openviking::{history, tools};
use serde_json::{Value, json};
use shared::Observer;
use shared::cli::{Answer, read_stdin};

use super::Context;

#[derive(clap::Subcommand)]
pub enum Command {
    /// For the extension: record one session until stdin ends
    #[command(hide = true)]
    Attend {
        #[arg(long)]
        session_id: String,
        /// The session's file, unless Pi keeps none
        #[arg(long)]
        file: Option<PathBuf>,
    },
    /// For the extension: say whether a tool call, whose input is on stdin, takes a viking:// URI for a file
    #[command(hide = true)]
    Guard { tool: String },
    /// For the extension: what a request or a compaction is to be made of. The question is JSON on stdin
    #[command(hide = true)]
    Takeover,
    /// Copy memories to and from the server, and learn from the sessions that have ended
    #[command(hide = true)]
    CatchUp {
        #[arg(long)]
        session_id: Option<String>,
        /// The file of the session that has just ended. Without it nothing is learned
        #[arg(long)]
        ended: Option<PathBuf>,
        /// The file of another agent's session that goes on
        #[arg(long, conflicts_with = "ended")]
        open: Option<PathBuf>,
        /// Also do what the recorder does beside a Pi
        #[arg(long)]
        after_hook: bool,
    },
    /// Make the missing vectors of memories and of this repository's sessions, as a background process
    #[command(hide = true)]
    Embed {
        #[arg(long)]
        all_projects: bool,
        #[arg(long)]
        all_agents: bool,
    },
}

impl Command {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let answer = match self {
            Self::Attend { session_id, file } => json!({ "inactive": attend(cx, &session_id, file)? }),
            Self::Guard { tool } => {
                let input = serde_json::from_str(&read_stdin()?).unwrap_or_default();
                json!({ "objection": tools::guard::objection(&tool, &input) })
            }
            Self::Embed { all_projects, all_agents } => {
                let scope = SearchScope { all_projects, all_agents, ..SearchScope::default() };
                json!(meaning::embed_missing(&cx.env()?, scope, Pace::Background, cx.ui)?)
            }
            Self::Takeover => takeover(cx)?,
            Self::CatchUp { session_id, ended, open, after_hook: true } => {
                let log = ended.as_deref().or(open.as_deref());
                json!(detached::after_hook(&cx.env()?, session_id.as_deref(), log, ended.is_some())?)
            }
            Self::CatchUp { session_id, ended, .. } => {
                json!(detached::run(&cx.env()?, session_id.as_deref(), ended.as_deref())?)
            }
        };
        cx.ui.report(&answer, |_| String::new()).map(|()| Answer::Yes)
    }
}

/// Records a session beside a running Pi. Returns why the extension is off, if it is.
fn attend(cx: &Context, session_id: &str, file: Option<PathBuf>) -> Result<Option<Exclusion>> {
    let env = cx.env()?;
    if let Some(exclusion) = env.inactive_in(&cx.places.project) {
        return Ok(Some(exclusion));
    }
    doctor::original_package_warning(cx.places).inspect(|warning| cx.ui.warn(warning));
    let lines = io::BufReader::new(io::stdin()).lines().map_while(Result::ok);
    let requests = lines.filter_map(|line| serde_json::from_str(&line).ok());
    let file = file.map(|file| cx.places.resolve(file));
    let (indexed, own) = (env.clone(), session_id.to_owned());
    std::thread::spawn(move || {
        history::prepare(&indexed, Some(&own));
        meaning::start_embedding(&indexed, SearchScope::default());
    });
    let ending = recorder::run(env, session_id, file, requests, |notice| {
        cx.ui.event(notice);
    });
    if ending != recorder::ExitReason::Uninstalled {
        return Ok(None);
    }
    cx.ui.warn("its settings and data were deleted, so this session is no longer recorded");
    Ok(Some(Exclusion::Disabled))
}

#[derive(serde::Deserialize)]
struct TakeoverInput {
    file: PathBuf,
    leaf: Option<String>,
    window: ModelWindow,
    compacting: Option<PendingCompaction>,
}

/// Tells the extension where a checkpoint replaces history.
fn takeover(cx: &Context) -> Result<Value> {
    let TakeoverInput { file, leaf, window, compacting } = serde_json::from_str(&read_stdin()?)?;
    let env = cx.env()?;
    if env.inactive_in(&cx.places.project).is_some() || !file.exists() {
        return Ok(json!({}));
    }
    let takeover = SessionTakeover::open(&env, &file, &Leaf::Reported(leaf))?;
    Ok(match compacting {
        Some(compacting) => json!({ "compacted": takeover.compaction(window, compacting)? }),
        None => {
            json!({ "view": takeover.view(window, cx.ui)?, "hasCheckpoints": takeover.has_checkpoints() })
        }
    })
}
