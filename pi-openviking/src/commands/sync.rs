//! The `sync` command uploads sessions to the server.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use itertools::Itertools;
use pi_openviking::config::Env;
use pi_openviking::context::checkpoint;
use pi_openviking::memory::replica::ReplicaPart;
use pi_openviking::openviking::client::{CONNECT_DEADLINE, ModelCalls};
use pi_openviking::recording::sync::{SyncJournal, SyncOutcome, SyncReport, Syncer};
use pi_openviking::session::{Leaf, SessionHeader, discovery, lookup};
use pi_openviking::status::rows::entries;
use serde::Serialize;
use shared::cli::{Answer, Ui};
use shared::text::count;
use shared::{Observer, Problem};

use super::{Context, confirm, events};

/// Store sessions on the server, sending only what it lacks
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true))]
pub struct Args {
    /// Session files or ids
    #[arg(value_name = "SESSION", group = "which")]
    files: Vec<PathBuf>,
    /// Import all of your Pi history
    #[arg(long, group = "which")]
    all: bool,
    /// Finish the sessions that an outage or an early exit left behind
    #[arg(long, group = "which")]
    behind: bool,
    /// The entry that ends the branch to archive [default: the last]
    #[arg(long, value_name = "ID", conflicts_with_all = ["all", "behind"])]
    leaf: Option<String>,
    /// Show what would be sent, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// Import even if the server will call its models for it
    #[arg(long, short)]
    yes: bool,
    /// The file and leaf are those of a running Pi, and may not be on disk yet
    #[arg(long, hide = true)]
    live: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Output {
    sessions: Vec<SyncReport>,
    skipped: Vec<SkippedFile>,
    dry_run: bool,
    /// The calls that a real run would cause. Only a dry run that reaches the server has it.
    estimated_model_calls: Option<ModelCalls>,
}

#[derive(Serialize)]
struct SkippedFile {
    file: PathBuf,
    /// `excluded` by the user's settings, or the kind of the error.
    kind: &'static str,
    reason: String,
}

const EXCLUDED: &str = "excluded";

impl Output {
    fn skip(&mut self, file: &Path, kind: &'static str, reason: impl Into<String>) {
        self.skipped.push(SkippedFile { file: file.into(), kind, reason: reason.into() });
    }

    fn skip_unreadable(&mut self, file: &Path, error: &anyhow::Error, ui: &Ui) {
        let Problem { kind, message, hint } = Problem::describe(error);
        ui.warn(&hint.map_or_else(|| message.clone(), |hint| format!("{message}; {hint}")));
        self.skip(file, kind, message);
    }
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let env = cx.env()?;
        let mut output = Output { dry_run: self.dry_run, ..Output::default() };
        let files = self.select(cx, &env, &mut output)?;
        if !files.is_empty() {
            if !self.dry_run && !self.all {
                // The files are enrolled before connecting, so that they catch up later if this run is interrupted.
                files.iter().try_for_each(|file| SyncJournal::enrol(&env, file))?;
            }
            let mut syncer = Syncer::connect(&env, CONNECT_DEADLINE);
            if self.all && !self.dry_run && !self.yes {
                self.confirm_import(cx, &mut syncer, &files)?;
            }
            // Without a server an import is only previewed. Catching up later would skip the question of cost.
            let dry = self.dry_run || (self.all && syncer.server.is_err());
            let done = self.sync_files(cx, &mut syncer, &files, dry)?;
            output = Output { skipped: output.skipped.into_iter().chain(done.skipped).collect(), ..done };
        }
        // The record of one session is often synced in a loop, where the requests for memories would add up.
        if !self.dry_run && (self.files.is_empty() || self.live) {
            copy_memories(cx, &env, &output);
        }
        // One cause, such as a wrong key, gives a different message for each route, so only the first is shown.
        let mut causes = HashSet::new();
        for failure in output.sessions.iter().filter_map(|report| report.failure.as_ref()) {
            if causes.insert((&failure.kind, &failure.hint)) || failure.kind == "conflict" {
                cx.ui.warn(&failure.with_hint());
            }
        }
        cx.print(&output, &render(cx, &output))?;
        let succeeded =
            |report: &SyncReport| if self.dry_run { report.failure.is_none() } else { report.is_complete() };
        let all_were_read = output.skipped.iter().all(|it| it.kind == EXCLUDED);
        Ok((all_were_read && output.sessions.iter().all(succeeded)).into())
    }

    /// The files that may be uploaded. An unreadable one that the user named fails the run before any upload.
    fn select(&self, cx: &Context, env: &Env, output: &mut Output) -> Result<Vec<PathBuf>> {
        if self.leaf.is_some() && self.files.len() > 1 {
            bail!(Problem::new("usage", "--leaf belongs to one session").hint("give one FILE"));
        }
        let candidates = match (self.all, self.behind) {
            (true, _) => discovery::all(cx.places, cx.ui),
            (_, true) => SyncJournal::behind(env),
            _ if self.live => {
                self.files.iter().map(|file| cx.places.resolve(file)).filter(|file| file.exists()).collect()
            }
            _ => self.files.iter().map(|file| lookup::file(cx.places, file)).collect::<Result<_>>()?,
        };
        let mut files = Vec::new();
        for file in candidates {
            match SessionHeader::read(&file) {
                Ok(header) => match env.exclusion(&header)? {
                    None => files.push(file),
                    Some(exclusion) => output.skip(&file, EXCLUDED, exclusion.to_string()),
                },
                Err(error) if self.files.is_empty() => output.skip_unreadable(&file, &error, cx.ui),
                Err(error) => return Err(error),
            }
        }
        Ok(files)
    }

    /// Asks the user to confirm an import if the server would call its models for it.
    fn confirm_import(&self, cx: &Context, syncer: &mut Syncer, files: &[PathBuf]) -> Result<()> {
        let Ok(server) = syncer.server.clone() else { return Ok(()) };
        if server.dialect().model_calls(1) == ModelCalls::default() {
            return Ok(());
        }
        let preview = self.sync_files(cx, syncer, files, true)?;
        let Some(cost) = preview.estimated_model_calls.and_then(estimate) else { return Ok(()) };
        confirm(cx.ui, &format!("OpenViking {} {cost}", server.health.version), "Import anyway?")
    }

    fn sync_files(&self, cx: &Context, syncer: &mut Syncer, files: &[PathBuf], dry: bool) -> Result<Output> {
        let mut output = Output { dry_run: self.dry_run, ..Output::default() };
        let leaf = match self.leaf.clone() {
            leaf if self.live => Leaf::Reported(leaf),
            leaf => leaf.map_or(Leaf::Last, Leaf::Named),
        };
        let size = |file: &PathBuf| file.metadata().map_or(0, |metadata| metadata.len().div_ceil(1024));
        let label = if dry { "Comparing (KiB)" } else { "Recording (KiB)" };
        let mut bar =
            FileProgress { ui: cx.ui, label, before: 0, size: 0, total: files.iter().map(size).sum() };
        for file in files {
            (bar.before, bar.size) = (bar.before + bar.size, size(file));
            let outcome = if dry {
                syncer.preview(file, &leaf).map(|report| SyncOutcome::Synced(report.into()))
            } else {
                syncer.sync(file, &leaf, &bar)
            };
            match outcome {
                Ok(SyncOutcome::Synced(report)) => {
                    if dry == self.dry_run && !self.live {
                        events::warn_of_damage(cx, file, &report.damaged_lines);
                    }
                    if let Some(server) = syncer.server.as_ref().ok().filter(|_| !dry)
                        && let Err(error) = checkpoint::upload(syncer.env, server, file, &leaf)
                    {
                        cx.ui.warn(&format!("its checkpoints were not copied: {error:#}"));
                    }
                    output.sessions.push(*report);
                }
                Ok(SyncOutcome::Excluded(exclusion)) => output.skip(file, EXCLUDED, exclusion.to_string()),
                Err(error) if files.len() > 1 => output.skip_unreadable(file, &error, cx.ui),
                Err(error) => return Err(error),
            }
            bar.progress("", 1, 1);
        }
        cx.ui.progress(label, bar.total, bar.total);
        let events = output.sessions.iter().map(|report| report.pending_events).sum();
        let server = syncer.server.as_ref().ok().filter(|_| dry);
        output.estimated_model_calls = server.map(|server| server.dialect().model_calls(events));
        Ok(output)
    }
}

/// Brings the replica of the memories up to date as well. The exit code stays that of the sessions.
fn copy_memories(cx: &Context, env: &Env, output: &Output) {
    let has_failed = output.sessions.iter().any(|report| report.failure.is_some());
    let is_barred = env.uploads_off().is_some() || (output.sessions.is_empty() && !output.skipped.is_empty());
    if env.has_server()
        && !has_failed
        && !is_barred
        && let Err(error) = ReplicaPart::of(env, None).connect().and_then(|replica| replica.sync(false))
    {
        cx.ui.warn(&format!("memories were not copied: {}", Problem::describe(&error).with_hint()));
    }
}

/// Maps one file's progress onto a bar for all files.
struct FileProgress<'u> {
    ui: &'u Ui,
    label: &'static str,
    before: u64,
    size: u64,
    total: u64,
}

impl Observer for FileProgress<'_> {
    fn warn(&self, message: &str) {
        self.ui.warn(message);
    }

    fn progress(&self, _: &str, done: u64, total: u64) {
        let done = self.before + self.size * done / total.max(1);
        if done < self.total {
            self.ui.progress(self.label, done, self.total);
        }
    }
}

/// Describes the model calls, if there are any.
fn estimate(ModelCalls { chat, embedding }: ModelCalls) -> Option<String> {
    let calls = format!("{chat} chat and {embedding} embedding calls");
    (chat + embedding > 0).then(|| format!("will make up to about {calls} for this import; 0.5.2 makes none"))
}

fn render(cx: &Context, output: &Output) -> String {
    let sum = |of: fn(&SyncReport) -> usize| output.sessions.iter().map(of).sum::<usize>();
    let (sent, pending) = (sum(|report| report.sent), sum(|report| report.pending));
    let mut lines = Vec::new();
    for report in output.sessions.iter().filter(|report| output.sessions.len() > 1 && report.pending > 0) {
        lines.push(format!("{}: {} pending", cx.places.show(&report.file), entries(report.pending)));
    }
    let sessions = count(output.sessions.len(), "session");
    match (output.sessions.len(), output.dry_run) {
        (0, _) if output.skipped.is_empty() => lines.push("There is nothing to record.".into()),
        (0, _) => {}
        (_, true) => lines.push(format!("Would record {} of {sessions}.", entries(pending))),
        (1, _) => lines.push(format!("Recorded {}; {pending} pending.", entries(sent))),
        _ => lines.push(format!("Recorded {} of {sessions}; {pending} pending.", entries(sent))),
    }
    lines.extend(output.estimated_model_calls.and_then(estimate).map(|cost| format!("The server {cost}.")));
    let skipped = output.skipped.iter();
    let reasons = skipped.map(|it| if it.kind == EXCLUDED { &it.reason } else { "see the warnings above" });
    for (n, reason) in reasons.sorted().dedup_with_count() {
        let each = if n > 1 && reason.starts_with("it") { ", each because" } else { ":" };
        lines.push(format!("Skipped {}{each} {reason}.", count(n, "session")));
    }
    lines.join("\n")
}
