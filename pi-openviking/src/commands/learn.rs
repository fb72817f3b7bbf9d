//! The `learn` command has a model read sessions now.

use std::path::PathBuf;

use anyhow::{Result, bail};
use chat::ChatUsage;
use itertools::Itertools;
use pi_openviking::background::detached;
use pi_openviking::chat_model::{ModelChoice, Models, Purpose, Spending};
use pi_openviking::config::{Connections, Env};
use pi_openviking::history::{self, SearchScope};
use pi_openviking::memory::learn::{self, LearningReport, UnreadSession};
use pi_openviking::session::discovery::FoundFile;
use pi_openviking::session::{Agent, Leaf, SessionHeader, discovery, lookup};
use pi_openviking::status::rows::describe_usage;
use serde_json::json;
use shared::cli::Answer;
use shared::text::count;
use shared::{Observer, Problem};

use super::{Context, confirm};

/// Have a model read what is new in sessions, and remember what lasts
#[derive(clap::Args)]
pub struct Args {
    /// Session files or ids [default: this project's latest, and its others that wait to be read]
    #[arg(value_name = "SESSION", conflicts_with = "all")]
    files: Vec<PathBuf>,
    /// Read all sessions of Pi and of the connected agents, oldest first, after an estimate
    #[arg(long)]
    all: bool,
    /// Only give the estimate, and call no model
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let env = cx.env()?;
        if !self.dry_run {
            cx.actor().check_is_user("spend tokens on learning")?;
        }
        let (files, skipped) = self.select(cx, &env)?;
        let open = |file: &PathBuf| UnreadSession::open(&env, file, &Leaf::Last, true);
        let chosen = ModelChoice::of(&env);
        if matches!(chosen, ModelChoice::None) && !self.dry_run {
            bail!(
                Problem::new("inactive", "`chatModel` is \"none\"")
                    .hint("set it to \"session\", or name a model")
            );
        }
        // Without a model of the user's choice, they may agree to the session's own for this run.
        let choice = if chosen.is_on() { chosen.clone() } else { ModelChoice::Session };
        let is_of_pi = |file: &PathBuf| SessionHeader::read(file).is_ok();
        let mut estimate = None;
        if self.dry_run || self.all || (!chosen.is_on() && files.iter().any(is_of_pi)) {
            let mut each = files.iter().map(|file| open(file)?.estimate());
            let usage =
                each.fold_ok(ChatUsage { estimated: true, ..ChatUsage::default() }, ChatUsage::plus)?;
            let (left, model) = (
                Spending::load(&env, Purpose::Learning).left(&env, Purpose::Learning),
                choice.name().unwrap_or_default(),
            );
            let cap = (usage.tokens() > left)
                .then(|| format!(", of which `learningTokensPerDay` allows {left} today"));
            let (sessions, cost) = (count(files.len(), "session"), describe_usage(&usage));
            let text = format!("Reading {sessions} with {model} takes {cost}{}", cap.unwrap_or_default());
            if self.dry_run {
                let fields =
                    json!({ "dryRun": true, "sessions": files.len(), "skipped": skipped, "estimate": usage });
                return cx.print(&fields, &format!("{text}.")).map(|()| Answer::Yes);
            } else if !self.yes && usage.calls > 0 {
                confirm(cx.ui, &format!("{text}, which needs your yes"), "Learn?")?;
            } else if usage.calls > 0 {
                cx.ui.info(&format!("{text}."));
            }
            estimate = Some(usage);
        }

        detached::fetch_first(&env, None);
        let (models, mut report) =
            (Models::new(&env, Purpose::Learning, choice, None), LearningReport::default());
        let (mut read, mut failure) = (0, None);
        for (done, file) in (1..).zip(&files) {
            match open(file).and_then(|session| session.read_now(&models, &mut report)) {
                Ok(()) => read += 1,
                Err(error) => {
                    let problem = failure.insert(Problem::describe(&error));
                    cx.ui.warn(&format!("{}: {}", cx.places.show(file), problem.with_hint()));
                    if models.would_fail_again(problem) {
                        break;
                    }
                }
            }
            cx.ui.progress("Learning", done, files.len() as u64);
        }
        if !report.changed.is_empty() {
            detached::copy_later(&env, None, true);
        }
        let fields = json!({
            "dryRun": false, "sessions": read, "pending": files.len() - read, "skipped": skipped, "estimate": estimate,
            "memories": report.changed.iter().map(super::memory::shown).collect_vec(),
            "rejected": report.rejected, "usage": report.usage, "failure": failure,
        });
        cx.print(&fields, &render(&report, read, files.len() - read))?;
        Ok(failure.is_none().into())
    }

    /// The sessions with unread text, oldest first, and how many others the settings or their format bar. A session
    /// that the user named is an error in that case.
    fn select(&self, cx: &Context, env: &Env) -> Result<(Vec<PathBuf>, usize)> {
        let connections = Connections::load(&env.home);
        let connected = Agent::ALL.into_iter().filter(|&agent| connections.includes(agent)).collect_vec();
        let candidates: Vec<PathBuf> = if self.all {
            let found = discovery::stamped(&connections.session_folders(cx.places, &connected), &[], cx.ui)
                .into_iter();
            // Other agents leave logs without a message, which are not worth a warning.
            let is_session =
                |it: &FoundFile| it.agent == Agent::Pi || SessionHeader::read_as(it.agent, &it.path).is_ok();
            found.filter(is_session).map(|it| it.path).collect()
        } else if self.files.is_empty() {
            let due = learn::due_sessions(env).into_iter();
            let own =
                due.filter(|(_, header)| header.cwd.as_ref() == Some(&cx.places.project)).map(|it| it.0);
            let learned =
                Agent::OTHERS.into_iter().filter(|&agent| ModelChoice::for_agent(env, agent).is_on());
            let latest_of = |agent| {
                let scope = SearchScope { agent: Some(agent), ..SearchScope::default() };
                history::newest_session_files(env, scope, cx.ui).into_iter().next()
            };
            own.chain(discovery::latest(cx.places)).chain(learned.filter_map(latest_of)).collect()
        } else {
            let others = connections.session_folders(cx.places, &Agent::OTHERS);
            self.files.iter().map(|file| lookup::any_file(cx.places, &others, file)).try_collect()?
        };
        let (mut files, mut skipped) = (Vec::new(), 0);
        for file in candidates.into_iter().unique() {
            match UnreadSession::open(env, &file, &Leaf::Last, true) {
                Ok(session) => files.extend((!session.is_empty()).then_some(file)),
                Err(error)
                    if !self.files.is_empty()
                        || (!self.all && SessionHeader::read_as(Agent::Pi, &file).is_ok()) =>
                {
                    return Err(error);
                }
                Err(error) => {
                    skipped += 1;
                    if Problem::describe(&error).kind != "excluded" {
                        cx.ui.warn(&format!("{error:#}"));
                    }
                }
            }
        }
        files.sort_by_cached_key(|file| {
            SessionHeader::read_any(file).ok().and_then(|header| header.timestamp)
        });
        Ok((files, skipped))
    }
}

fn render(report: &LearningReport, read: usize, pending: usize) -> String {
    if read + pending == 0 {
        return "There is nothing new to read.".into();
    }
    let mut lines = report.changed.iter().map(learn::describe_change).collect_vec();
    lines.extend(report.rejected.iter().map(|it| format!("- not kept, since {}: {}", it.reason, it.text)));
    let left = if pending > 0 { format!("; {pending} not read") } else { String::new() };
    let (changes, cost) = (count(report.changed.len(), "change"), describe_usage(&report.usage));
    lines.push(format!("Read {}{left}: {changes} ({cost}).", count(read, "session")));
    lines.join("\n")
}

/// Learns from one session for `checkpoint run`, if the user has chosen a model. A failure is only a warning there.
pub fn after_checkpoints(cx: &Context, env: &Env, file: &std::path::Path, leaf: &Leaf) -> bool {
    let (choice, mut report) = (ModelChoice::of(env), LearningReport::default());
    if !choice.is_on() || env.config.learning_tokens_per_day == 0 {
        return true;
    }
    let read = UnreadSession::open(env, file, leaf, true)
        .and_then(|it| it.read_now(&Models::new(env, Purpose::Learning, choice, None), &mut report));
    if !report.changed.is_empty() {
        detached::copy_later(env, None, true);
    }
    read.inspect_err(|error| cx.ui.warn(&Problem::describe(error).with_hint())).is_ok()
}
